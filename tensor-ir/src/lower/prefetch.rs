//! Fetches a row kernel's next row while it works on this one.
//!
//! A row is read in its first sweep and written in its last. Left alone, memory would stand idle during the sweeps
//! between them, and the arithmetic during those two.

use tensor_abi::DType;

use crate::dim::{Dim, Var};
use crate::kernel::{Expr, Memory, Stmt, Sweep};

/// The fewest elements to look ahead, which covers the latency of memory.
const DISTANCE: i64 = 256;

pub fn plan(block: &mut [Stmt], buffers: &[DType]) {
    for stmt in block {
        if let Stmt::For { body, .. } = stmt {
            plan_row(body, buffers);
        }
    }
}

fn plan_row(row: &mut [Stmt], buffers: &[DType]) {
    // The first thing that a loop over rows binds is the row's number.
    let Some(number) = row.iter().find_map(|stmt| if let Stmt::Bind(var, _) = stmt { Some(*var) } else { None }) else {
        return;
    };
    let mut sweeps: Vec<&mut Sweep> =
        row.iter_mut().filter_map(|stmt| if let Stmt::Sweep(sweep) = stmt { Some(sweep) } else { None }).collect();
    let Some(length) = sweeps.first().map(|first| first.length.clone()) else { return };
    sweeps.retain(|sweep| sweep.vector && sweep.length == length);
    if sweeps.len() < 2 {
        return;
    }
    let mut streams: Vec<(usize, Dim)> = Vec::new();
    for sweep in &sweeps {
        for (buffer, start) in sweep.body.iter().filter_map(|stmt| stream(stmt, sweep.var, number, &length)) {
            if buffers[buffer].is_float() && streams.iter().all(|(seen, _)| *seen != buffer) {
                streams.push((buffer, start));
            }
        }
    }
    let Some(busiest) = sweeps.into_iter().max_by_key(|sweep| cost(sweep)) else { return };
    let ahead = Dim::from(busiest.var) + if length.estimate() < DISTANCE { DISTANCE.into() } else { length };
    busiest.ahead = streams.into_iter().map(|(buffer, start)| (buffer, start + &ahead)).collect();
}

/// The buffer that `stmt` walks through row after row, and the index at which this row starts.
fn stream(stmt: &Stmt, column: Var, row: Var, length: &Dim) -> Option<(usize, Dim)> {
    let (Stmt::Let(_, Expr::Load(Memory::Buffer(buffer), index)) | Stmt::Store(Memory::Buffer(buffer), index, _)) =
        stmt
    else {
        return None;
    };
    let start = Dim::from(row) * length;
    (*index == &start + Dim::from(column)).then_some((*buffer, start))
}

fn cost(sweep: &Sweep) -> i64 {
    sweep.body.iter().map(|stmt| if let Stmt::Let(_, Expr::Map(op, _)) = stmt { op.cost() } else { 1 }).sum()
}
