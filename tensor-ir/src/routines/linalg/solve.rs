//! General systems. This routine has no code: it is there so that derivatives of every order reuse one factorisation.

use tensor_abi::DType;

use super::is_system;
use super::lu::Lu;
use super::triangular::SolveTriangular;
use crate::dim::Dim;
use crate::graph::{Callee, Combine, Differentiated, Graph, Id, MapOp, Node, Routine, Shape};
use crate::routines::{Binding, Setting};

/// Takes `A [B, N, N]`, `Y [B, N, M]` and the first two results of [`Lu`] for `A`. Gives the `X` with `A X = Y`, or with
/// `Aᵀ X = Y` if `transposed`. Only the gradient goes to `A` itself.
#[derive(Debug, PartialEq)]
pub struct Solve {
    transposed: bool,
}

pub const SOLVE: Binding = Binding {
    name: "solve_factored",
    with_options: |options| match *options {
        [Setting::Bool(transposed)] => Ok(Callee::new(Solve { transposed })),
        _ => Err("it takes whether the matrix is transposed".into()),
    },
};

impl Routine for Solve {
    fn name(&self) -> &'static str {
        "solve"
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        vec![("transposed", self.transposed.to_string())]
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        let type_of = |node: &Node| (node.dtype, node.shape.clone());
        match operands {
            [a, y, factors, order]
                if is_system(a, y) && Lu.results(&[a])[..2] == [type_of(factors), type_of(order)] =>
            {
                Ok(())
            }
            _ => Err("this is no system of equations".into()),
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        vec![(DType::F32, operands[1].shape.clone())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let &[_, y, transposed_factors, order] = operands else { unreachable!("it was checked") };
        let shape = g.shape(y);
        let order = g.reshape(order, [shape[0].clone(), shape[1].clone(), Dim::ONE]);
        let order = g.broadcast(order, &shape);
        // The ones lie on the diagonal of `L`, which is the upper triangle of the transpose.
        let both = |g: &mut Graph, factors: Id, y: Id| {
            let half = SolveTriangular { upper: false, unit: !self.transposed }.call(g, factors, y);
            SolveTriangular { upper: true, unit: self.transposed }.call(g, factors, half)
        };
        if self.transposed {
            let x = both(g, transposed_factors, y);
            vec![g.scatter(Combine::Replace, y, order, x, 1)]
        } else {
            let (factors, y) = (g.transpose(transposed_factors), g.gather(y, order, 1));
            vec![both(g, factors, y)]
        }
    }

    /// `dY = A⁻ᵀ dX`, and `dA = -dY Xᵀ`.
    fn gradient(&self, g: &mut Graph, call: Differentiated<'_>) -> Option<Vec<Option<Id>>> {
        let (x, mut operands) = (call.results[0], call.operands.to_vec());
        operands[1] = call.d_results[0]?;
        let dy = g.call(Callee::new(Solve { transposed: !self.transposed }), &operands)[0];
        let (left, right) = if self.transposed { (x, dy) } else { (dy, x) };
        let right = g.transpose(right);
        let product = g.matmul(left, right);
        Some(vec![Some(g.map(MapOp::Neg, &[product])), Some(dy)])
    }

    fn is_batched(&self, _: usize) -> bool {
        true
    }
}
