//! The Cholesky factorisation.

use tensor_abi::DType;

use super::triangular::SolveTriangular;
use super::{accepts, factorisation, is_square, less_product, line, positions, sweep, triangle, unless_any};
use crate::graph::{Callee, CpuCode, Differentiated, Graph, Grid, Id, MapOp, Node, Routine, Shape, Stored, formula};
use crate::routines::Binding;

/// Takes symmetric matrices `A`, and reads their lower triangles. Gives the upper triangular `U` with `A = Uᵀ U`, or
/// all NaN for a matrix that is not positive definite.
#[derive(Debug, PartialEq)]
pub struct Cholesky;

pub const CHOLESKY: Binding = Binding { name: "upper_cholesky", with_options: |_| Ok(Callee::new(Cholesky)) };

impl Routine for Cholesky {
    fn name(&self) -> &'static str {
        "cholesky"
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        if matches!(operands, [a] if is_square(a)) { Ok(()) } else { Err("it takes square matrices of floats".into()) }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        vec![(DType::F32, operands[0].shape.clone())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let shape = g.shape(operands[0]);
        let factor = sweep(g, (&shape[1], false), operands, |g, rest, at| {
            let column = line(g, rest[0], 2, at);
            let (pivot, own) = (line(g, column, 1, at), g.shape(column));
            let (pivot, at, rows) = (g.broadcast(pivot, &own), g.broadcast(at, &own), positions(g, &own, 1));
            let column = formula!(g, column: Select(Le(at, rows), Div(column, Sqrt(pivot)), 0.0));
            let row = g.transpose(column);
            (vec![less_product(g, rest[0], column, row)], Some(column))
        })[1];
        let on_diagonal = triangle(g, &shape, MapOp::Eq);
        let is_fault = formula!(g, factor: And(on_diagonal, Not(Lt(0.0, factor))));
        vec![unless_any(g, factor, is_fault)]
    }

    /// `U⁻¹ S U⁻ᵀ`, where the symmetric `S` has half the upper triangle of `dU Uᵀ`. It is the gradient among symmetric
    /// matrices, as PyTorch's is.
    fn gradient(&self, g: &mut Graph, call: Differentiated<'_>) -> Option<Vec<Option<Id>>> {
        let (factor, d_factor) = (call.results[0], call.d_results[0]?);
        let (is_upper, transposed) = (triangle(g, &g.shape(factor), MapOp::Le), g.transpose(factor));
        // The zeros below the diagonal are constants, whatever gradient they are sent.
        let d_factor = formula!(g, factor: Select(is_upper, d_factor, 0.0));
        let product = g.matmul(d_factor, transposed);
        let mirrored = g.transpose(product);
        let middle = formula!(g, factor: Mul(Select(is_upper, product, mirrored), 0.5));
        let solver = SolveTriangular { upper: true, unit: false };
        let half = solver.call(g, factor, middle);
        let half = g.transpose(half);
        Some(vec![Some(solver.call(g, factor, half))])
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

impl CpuCode for Cholesky {
    fn function(&self) -> &'static str {
        "linalg::cholesky"
    }

    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        factorisation(&operands[0])
    }

    fn serves_gpus(&self) -> bool {
        true
    }
}
