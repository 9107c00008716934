//! The LU factorisation. It is never differentiated: `solve` has the gradient of what is done with it.

use tensor_abi::DType;

use super::{accepts, factorisation, is_square, less_product, line, positions, sweep};
use crate::dim::Dim;
use crate::graph::{
    Callee, CpuCode, Graph, Grid, Id, MapOp, Node, ReduceOp, Routine, Scalar, Shape, Stored, formula, spread,
};
use crate::routines::Binding;

/// Takes matrices `A`, and finds `L U = A[order]` by partial pivoting. Gives the transpose of the factors, with `L`
/// below the diagonal, `i64 [B, N]` for the order, and the order's sign `[B]`.
///
/// A singular matrix has a zero on the diagonal, and perhaps NaN after it.
#[derive(Debug, PartialEq)]
pub struct Lu;

pub const LU: Binding = Binding { name: "transposed_lu", with_options: |_| Ok(Callee::new(Lu)) };

impl Routine for Lu {
    fn name(&self) -> &'static str {
        "lu"
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        if matches!(operands, [a] if is_square(a)) { Ok(()) } else { Err("it takes square matrices of floats".into()) }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        let shape = &operands[0].shape;
        vec![(DType::F32, shape.clone()), (DType::I64, shape[..2].into()), (DType::F32, shape[..1].into())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let shape = g.shape(operands[0]);
        let tall = [shape[0].clone(), shape[1].clone(), Dim::ONE];
        let rows = positions(g, &tall, 1);
        let sign = g.constant(Scalar::Float(1.0), DType::F32, [shape[0].clone(), Dim::ONE, Dim::ONE]);
        let last = sweep(g, (&shape[1], false), &[operands[0], rows, sign], |g, carry, at| {
            let (&[a, order, sign], here) = (carry, g.broadcast(at, &tall)) else { unreachable!("three were given") };
            let column = line(g, a, 2, at);
            let best = pivot_row(g, column, rows, here);
            let swapped = formula!(g, rows: Select(Eq(rows, here), best, Select(Eq(rows, best), here, rows)));
            let everywhere = g.broadcast(swapped, &shape);
            let (a, order) = (g.gather(a, everywhere, 1), g.gather(order, swapped, 1));
            let stays = g.map(MapOp::Eq, &[best, here]);
            let stays = line(g, stays, 1, at);
            (vec![eliminated(g, a, at), order, formula!(g, sign: Select(stays, sign, Neg(sign)))], None)
        });
        vec![g.transpose(last[0]), g.reshape(last[1], &shape[..2]), g.reshape(last[2], &shape[..1])]
    }

    fn is_batched(&self, _: usize) -> bool {
        true
    }

    fn accepts(&self, _: usize, operand: &Stored<'_>) -> bool {
        accepts(operand)
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        Some(self)
    }
}

/// The first of the rows from `here` on whose element of `column` is largest. A NaN counts as 0.
fn pivot_row(g: &mut Graph, column: Id, rows: Id, here: Id) -> Id {
    let sizes = formula!(g, column: Select(Lt(rows, here), Neg(1.0), Select(Eq(column, column), Abs(column), 0.0)));
    let (largest, last) = (spread(g, ReduceOp::Max, sizes, &[1]), spread(g, ReduceOp::Max, rows, &[1]));
    let candidates = formula!(g, rows: Select(Eq(sizes, largest), rows, last));
    spread(g, ReduceOp::Min, candidates, &[1])
}

/// Takes row `at` out of the rows below it, and leaves the multiples of it in column `at`.
fn eliminated(g: &mut Graph, a: Id, at: Id) -> Id {
    let (shape, column, row) = (g.shape(a), line(g, a, 2, at), line(g, a, 1, at));
    let pivot = line(g, column, 1, at);
    let pivot = g.broadcast(pivot, &g.shape(column));
    let multiples = g.map(MapOp::Div, &[column, pivot]);
    let rest = less_product(g, a, multiples, row);
    let [multiples, at] = [multiples, at].map(|x| g.broadcast(x, &shape));
    let (rows, columns) = (positions(g, &shape, 1), positions(g, &shape, 2));
    formula!(g, a: Select(And(Lt(at, rows), Le(at, columns)), Select(Eq(at, columns), multiples, rest), a))
}

impl CpuCode for Lu {
    fn function(&self) -> &'static str {
        "linalg::lu"
    }

    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        factorisation(&operands[0])
    }

    fn serves_gpus(&self) -> bool {
        true
    }
}
