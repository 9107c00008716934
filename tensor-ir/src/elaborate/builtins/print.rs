//! `print`, and the token that keeps prints in order and inside their closures; see [`Op::Print`].

use tensor_abi::DType;

use crate::dim::Dim;
use crate::elaborate::elaborator::{Elaborator, Outcome};
use crate::elaborate::trees::leaves;
use crate::elaborate::value::Value;
use crate::graph::{Id, MapOp, Op, Scalar};

/// The token of a closure that prints.
#[derive(Clone, Copy)]
pub(super) struct Token {
    /// The placeholder that its first print waits for.
    pub entry: Id,
    /// What its last print gives.
    pub exit: Id,
}

impl Elaborator<'_> {
    pub(super) fn print(&mut self, tree: &Value, label: &Value) -> Outcome<Value> {
        if self.trace.closures.iter().any(|closure| closure.transformation == "with_grad") {
            refuse!(self, "nothing can be printed inside the closure of `with_grad`; print the result of `grad`");
        }
        let (tree, mut named) = (self.materialised(tree)?, Vec::new());
        let label = if let Value::Text(label) = label { &**label } else { "" };
        self.named_leaves(&tree.clone().into(), label, false, &mut named);
        for ((path, _), leaf) in named.into_iter().zip(leaves(&tree)) {
            let own = self.graph[leaf.id].origin.name.clone().filter(|_| label.is_empty());
            let inputs = [self.token(), self.stored(leaf)];
            self.trace.token = Some(self.graph.add_like(Op::Print(own.unwrap_or_else(|| path.into())), &inputs));
        }
        Ok(Value::unit())
    }

    /// What the next print waits for.
    pub(super) fn token(&mut self) -> Id {
        self.trace.token.unwrap_or_else(|| self.graph.constant(Scalar::Int(0), DType::I64, []))
    }

    /// Traces the body of a loop or a `vmap` with a token of its own, which it gives if the body prints.
    pub(super) fn with_own_token<T>(
        &mut self,
        trace: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<(T, Option<Token>)> {
        let entry = self.graph.placeholder(DType::I64, []);
        let outer = self.trace.token.replace(entry);
        let result = trace(self);
        let exit = std::mem::replace(&mut self.trace.token, outer).filter(|&exit| exit != entry);
        Ok((result?, exit.map(|exit| Token { entry, exit })))
    }

    /// The token of each row of a `vmap`: its number, counted across the rows of any `vmap` around this one.
    pub(super) fn row_tokens(&mut self, length: &Dim) -> Id {
        let (outer, g) = (self.token(), &mut self.graph);
        let rows = g.size(length.clone());
        let first = g.map(MapOp::Mul, &[outer, rows]);
        let (first, own) = (g.broadcast(first, std::slice::from_ref(length)), g.iota(length.clone()));
        g.map(MapOp::Add, &[first, own])
    }

    /// Makes the next print wait for those of a `vmap`, whose rows end with `tokens`.
    pub(super) fn after_rows(&mut self, tokens: Id) {
        let inputs = [self.token(), tokens];
        self.trace.token = Some(self.graph.add_like(Op::After, &inputs));
    }
}
