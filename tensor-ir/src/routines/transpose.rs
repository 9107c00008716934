//! Makes a contiguous copy of a view whose elements lie side by side along another axis than its last.

use tensor_abi::DType;

use crate::dim::Dim;
use crate::graph::{CpuCode, Graph, Grid, Id, Layout, Node, Routine, Run, Shape, Stored, strides};

/// The runs, besides the two that change places, that the CPU's code steps through.
const OUTER_RUNS: usize = 3;
/// A task's rows and columns. What it reads and writes stays in the first-level cache.
const TASK_SHAPE: [i64; 2] = [64, 64];
/// Its code moves squares of this side, and a thinner matrix would leave them mostly empty.
const SQUARE: i64 = 16;

/// The identity on `f32`. Only the optimizer calls it, where loops over vectors would read across the grain.
#[derive(Debug, PartialEq)]
pub struct Transpose;

impl Transpose {
    /// Whether it would copy elements that lie like this faster than a loop does.
    pub fn suits(layout: &Layout) -> bool {
        Transpose::rows_of(&layout.runs()).is_some()
    }

    /// The run along which elements lie side by side, unless it is the last.
    fn rows_of(runs: &[Run]) -> Option<usize> {
        let (last, others) = runs.split_last().filter(|(_, others)| others.len() <= OUTER_RUNS + 1)?;
        let is_long = |(extent, _): &Run| extent.as_const().is_none_or(|extent| extent >= SQUARE);
        let repeats = runs.iter().any(|(_, stride)| stride.is(0));
        others.iter().position(|run| run.1.is(1) && is_long(run) && is_long(last) && !last.1.is(1) && !repeats)
    }
}

impl Routine for Transpose {
    fn name(&self) -> &'static str {
        "transpose"
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        if matches!(operands, [x] if x.dtype == DType::F32) {
            Ok(())
        } else {
            Err("it takes one tensor of `f32`".into())
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        vec![(DType::F32, operands[0].shape.clone())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        vec![g.reshape(operands[0], g.shape(operands[0]))]
    }

    fn accepts(&self, _: usize, operand: &Stored<'_>) -> bool {
        operand.is_plain() || operand.dtype == DType::F32 && Transpose::suits(&operand.layout)
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        Some(self)
    }
}

impl CpuCode for Transpose {
    fn function(&self) -> &'static str {
        "transpose"
    }

    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let (mut runs, count) = (operands[0].layout.runs(), operands[0].node.count());
        // An operand that has been made contiguous meanwhile is a single row.
        let rows = Transpose::rows_of(&runs).unwrap_or_else(|| {
            runs = vec![(Dim::ONE, Dim::ONE), (count.clone(), Dim::ONE)];
            0
        });
        // For each run: its extent, and its strides in the operand and in the result.
        let extents: Vec<Dim> = runs.iter().map(|(extent, _)| extent.clone()).collect();
        let mut runs: Vec<[Dim; 3]> =
            runs.into_iter().zip(strides(&extents)).map(|((extent, from), to)| [extent, from, to]).collect();
        let (columns, rows) = (runs.remove(runs.len() - 1), runs.remove(rows));
        runs.resize(OUTER_RUNS, [Dim::ONE, Dim::ZERO, Dim::ZERO]);
        let [height, width] = TASK_SHAPE.map(Dim::from);
        Grid {
            tasks: Dim::product(runs.iter().map(|run| &run[0]))
                * rows[0].div_ceil(&height)
                * columns[0].div_ceil(&width),
            work: count.div_floor(&2.into()),
            scratch: Dim::ZERO,
            sizes: [height, width].into_iter().chain([rows, columns].into_iter().chain(runs).flatten()).collect(),
        }
    }
}
