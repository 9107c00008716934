//! Triangular systems.

use tensor_abi::DType;

use super::{accepts, is_system, less_product, line, strides, sweep, triangle, unless_any, work};
use crate::graph::{Callee, CpuCode, Differentiated, Graph, Grid, Id, MapOp, Node, Routine, Shape, Stored, formula};
use crate::routines::{Binding, Setting};

/// Takes `A [B, N, N]` and `Y [B, N, M]`, and gives the `X` with `A X = Y`: all NaN if the diagonal has a zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SolveTriangular {
    /// Which triangle of `A` is read.
    pub upper: bool,
    /// Whether the diagonal is taken to be ones, and is not read.
    pub unit: bool,
}

pub const SOLVE_TRIANGULAR: Binding = Binding {
    name: "substitute",
    with_options: |options| match *options {
        [Setting::Bool(upper), Setting::Bool(unit)] => Ok(Callee::new(SolveTriangular { upper, unit })),
        _ => Err("the kind of triangle must be known while compiling".into()),
    },
};

/// The columns of one task: enough that reading the whole triangle is a small part of its time.
const TASK_COLUMNS: i64 = 256;

impl SolveTriangular {
    pub(super) fn call(self, g: &mut Graph, a: Id, y: Id) -> Id {
        g.call(Callee::new(self), &[a, y])[0]
    }
}

impl Routine for SolveTriangular {
    fn name(&self) -> &'static str {
        "solve_triangular"
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        vec![("upper", self.upper.to_string()), ("unit", self.unit.to_string())]
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        if matches!(operands, [a, y] if is_system(a, y)) {
            Ok(())
        } else {
            Err("this is no system of equations".into())
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        vec![(DType::F32, operands[1].shape.clone())]
    }

    /// Each step solves one row and takes it out of all rows. That spoils only those that are solved already.
    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let (a, shape) = (operands[0], g.shape(operands[0]));
        let x = sweep(g, (&shape[1], self.upper), &operands[1..], |g, rest, at| {
            let (column, mut row) = (line(g, a, 2, at), line(g, rest[0], 1, at));
            if !self.unit {
                let pivot = line(g, column, 1, at);
                let pivot = g.broadcast(pivot, &g.shape(row));
                row = g.map(MapOp::Div, &[row, pivot]);
            }
            (vec![less_product(g, rest[0], column, row)], Some(row))
        })[1];
        if self.unit {
            return vec![x];
        }
        let on_diagonal = triangle(g, &shape, MapOp::Eq);
        let is_fault = formula!(g, a: And(on_diagonal, Eq(a, 0.0)));
        vec![unless_any(g, x, is_fault)]
    }

    /// `dY = A⁻ᵀ dX`, and `dA` is the triangle of `-dY Xᵀ` that is read.
    fn gradient(&self, g: &mut Graph, call: Differentiated<'_>) -> Option<Vec<Option<Id>>> {
        let (a, dx) = (call.operands[0], call.d_results[0]?);
        let [a_transposed, x_transposed] = [a, call.results[0]].map(|matrix| g.transpose(matrix));
        let dy = SolveTriangular { upper: !self.upper, ..*self }.call(g, a_transposed, dx);
        let product = g.matmul(dy, x_transposed);
        let is_above = triangle(g, &g.shape(a), if self.upper == self.unit { MapOp::Lt } else { MapOp::Le });
        let is_read = if self.upper { is_above } else { g.map(MapOp::Not, &[is_above]) };
        Some(vec![Some(formula!(g, a: Select(is_read, Neg(product), 0.0))), Some(dy)])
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

impl CpuCode for SolveTriangular {
    fn function(&self) -> &'static str {
        "linalg::solve_triangular"
    }

    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let [batches, n, m] = [0, 1, 2].map(|axis| &operands[1].node.shape[axis]);
        let mut sizes = vec![n.clone(), m.clone(), TASK_COLUMNS.into()];
        sizes.extend([self.upper, self.unit].map(|flag| i64::from(flag).into()));
        sizes.extend(operands.iter().flat_map(|operand| strides(operand).expect("it accepts no other layout")));
        Grid {
            tasks: batches * m.div_ceil(&TASK_COLUMNS.into()),
            work: work(batches, n * n * m),
            scratch: 0.into(),
            sizes,
        }
    }

    fn serves_gpus(&self) -> bool {
        true
    }
}
