//! Brings reductions into the forms that kernels run.

use super::rewriter::Rewriter;
use crate::dim::Dim;
use crate::graph::{Id, Node, Op, ReduceOp, is_short_reduction};

impl Rewriter<'_> {
    pub fn reduce(&mut self, op: ReduceOp, x: Id, axes: Vec<usize>) -> Id {
        let mut shape = self.graph[x].shape.to_vec();
        for &axis in axes.iter() {
            shape[axis] = Dim::ONE;
        }
        self.unary(Op::Reduce { op, axes }, x, shape)
    }

    /// Leaves only reductions that are short, or whose axes have nothing but axes of 1 between them.
    pub fn normalize_reduction(&mut self, node: &Node) -> Option<Id> {
        let Op::Reduce { op, axes } = &node.op else { return None };
        let (x, shape) = (node.inputs[0], self.graph.shape(node.inputs[0]));
        let long: Vec<usize> = axes.iter().copied().filter(|&axis| !shape[axis].is(1)).collect();
        if long.is_empty() {
            return Some(x);
        } else if long.iter().any(|&axis| shape[axis].as_const().is_some_and(|extent| extent <= 0)) {
            return Some(self.constant(op.identity(node.dtype), node.dtype, node.shape.clone()));
        } else if long.len() < axes.len() {
            return Some(self.reduce(*op, x, long));
        } else if let Op::Permute(_) = self.graph[x].op
            && self.simplifies()
        {
            return None;
        }
        let split = long.windows(2).rposition(|pair| shape[pair[0] + 1..pair[1]].iter().any(|kept| !kept.is(1)))? + 1;
        (!is_short_reduction(&shape, axes)).then(|| {
            let inner = self.reduce(*op, x, long[split..].to_vec());
            self.reduce(*op, inner, long[..split].to_vec())
        })
    }

    /// Reduces in the order in which the elements lie.
    pub fn simplify_reduction(&mut self, node: &Node) -> Option<Id> {
        let input = self.graph[node.inputs[0]].clone();
        let (Op::Reduce { op, axes }, Op::Permute(order)) = (&node.op, &input.op) else { return None };
        let mut axes: Vec<usize> = axes.iter().map(|&axis| order[axis]).collect();
        axes.sort_unstable();
        let reduced = self.reduce(*op, input.inputs[0], axes);
        Some(self.permute(reduced, order))
    }
}
