//! Linear algebra, and what its routines share. Each takes batches of `f32` matrices, `[B, N, ..]`.
//!
//! The CPU's code is in `tensor_numerics::linalg`. Each decomposition is the textbook's algorithm, as a loop over the
//! diagonal whose every step works on the whole matrix.

pub mod cholesky;
pub mod lu;
pub mod solve;
pub mod triangular;

use tensor_abi::DType;

use crate::dim::Dim;
use crate::graph::{Graph, Grid, Id, MapOp, Node, OpenScan, ReduceOp, Steps, Stored, cast, formula};

/// About how many multiplications and additions `faer` does in a cycle, and the cycles that the smallest call takes.
const OPERATIONS_A_CYCLE: i64 = 16;
const CYCLES_A_CALL: i64 = 256;

fn is_square(a: &Node) -> bool {
    a.dtype == DType::F32 && a.shape.len() == 3 && a.shape[1] == a.shape[2]
}

/// Whether `b` has right-hand sides for each matrix of `a`.
fn is_system(a: &Node, b: &Node) -> bool {
    is_square(a) && b.dtype == DType::F32 && b.shape.len() == 3 && b.shape[..2] == a.shape[..2]
}

/// The strides of batch, row and column, if the CPU's code can read the operand by them.
fn strides(operand: &Stored<'_>) -> Option<Vec<Dim>> {
    (0..3).map(|axis| operand.layout.stride(axis).filter(|_| operand.dtype == DType::F32)).collect()
}

fn accepts(operand: &Stored<'_>) -> bool {
    strides(operand).is_some()
}

fn work(calls: &Dim, operations_each: Dim) -> Dim {
    calls * (operations_each.div_floor(&OPERATIONS_A_CYCLE.into()) + CYCLES_A_CALL)
}

/// A task is a matrix. Its scratch has room for three words a row, and for `faer` to align them.
fn factorisation(a: &Stored<'_>) -> Grid {
    let (batches, n) = (&a.node.shape[0], &a.node.shape[1]);
    let scratch = n * 12 + 512;
    let sizes = [vec![n.clone(), scratch.clone()], strides(a).expect("it accepts no other layout")].concat();
    Grid { tasks: batches.clone(), work: work(batches, n * n * n), scratch, sizes }
}

/// Each element's position along `axis`.
fn positions(g: &mut Graph, shape: &[Dim], axis: usize) -> Id {
    let mut line = vec![Dim::ONE; shape.len() - axis];
    line[0] = shape[axis].clone();
    let positions = g.iota(shape[axis].clone());
    let positions = g.reshape(positions, line);
    g.broadcast(positions, shape)
}

/// The slice of `x` at the position `at` of `axis`, with that axis kept.
fn line(g: &mut Graph, x: Id, axis: usize, at: Id) -> Id {
    let mut shape = g.shape(x).to_vec();
    shape[axis] = Dim::ONE;
    let indices = g.broadcast(at, &shape);
    g.gather(x, indices, axis)
}

/// `x`, less each element of a column times each of a row.
fn less_product(g: &mut Graph, x: Id, column: Id, row: Id) -> Id {
    let [column, row] = [column, row].map(|line| g.broadcast(line, &g.shape(x)));
    formula!(g, x: Sub(x, Mul(column, row)))
}

/// `x`, but all NaN in each matrix for which some element of `is_fault` is true.
fn unless_any(g: &mut Graph, x: Id, is_fault: Id) -> Id {
    let faults = cast(g, is_fault, DType::F32);
    let count = g.reduce(ReduceOp::Sum, faults, &[1, 2]);
    let (count, nan) = (g.broadcast(count, &g.shape(x)), g.full_like(x, f32::NAN));
    formula!(g, x: Select(Eq(count, 0.0), x, nan))
}

/// Where the row and the column of a matrix of this shape compare so.
fn triangle(g: &mut Graph, shape: &[Dim], comparison: MapOp) -> Id {
    let (rows, columns) = (positions(g, shape, 1), positions(g, shape, 2));
    g.map(comparison, &[rows, columns])
}

/// A loop over `0..length`. `step` gives the next carries and perhaps a line, `[B, 1, M]` or `[B, M, 1]`. The result is
/// the last carries, and then the lines as the rows of `[B, length, M]`.
fn sweep(
    g: &mut Graph,
    (length, reverse): (&Dim, bool),
    initial: &[Id],
    step: impl FnOnce(&mut Graph, &[Id], Id) -> (Vec<Id>, Option<Id>),
) -> Vec<Id> {
    let (mut open, steps) = (OpenScan::default(), g.iota(length.clone()));
    let carry: Vec<Id> = initial.iter().map(|&x| open.add_carry(g, x)).collect();
    let at = open.add_sequence(g, steps);
    let (next, line) = step(g, &carry, at);
    open.next = next;
    if let Some(line) = line {
        let shape = g.shape(line);
        open.ys.push(g.reshape(line, [shape[0].clone(), &shape[1] * &shape[2]]));
    }
    let mut fields = open.close(g, length.clone(), reverse, Steps::All);
    for stacked in &mut fields[initial.len()..] {
        *stacked = g.permute(*stacked, &[1, 0, 2]);
    }
    fields
}
