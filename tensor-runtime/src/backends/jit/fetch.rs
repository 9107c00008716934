//! Shares out what a sweep with no wide loop fetches into the cache among its routines: Cranelift's loops cannot fetch.
//!
//! Each routine gets a share that follows its time, so that memory is busy throughout and never swamped.

use std::vec;
use std::vec::Vec;

use tensor_abi::DType;
use tensor_ir::graph::MapOp;
use tensor_kernels::blocks::WHOLE_FETCH;

use super::stages::Stage;
use crate::backends::block::form::{Compound, Function, Instruction, Operation, Sweep, Temp};

/// A part of a block of `stream`, in units of which the block has [`WHOLE_FETCH`].
#[derive(Clone, Copy)]
pub(super) struct Fetch {
    pub stream: Temp,
    pub first: usize,
    pub count: usize,
}

/// The relative time of a routine that can fetch.
fn time(function: &Function, instruction: &Instruction) -> Option<usize> {
    let cost = match instruction.operation {
        Operation::Map(op) => op.cost(),
        Operation::Compound(Compound::Logistic | Compound::ExpOfDifference) => MapOp::Exp.cost(),
        Operation::Convert => 1,
        _ => return None,
    };
    (instruction.operands.len() < 3 && function.operand_type(instruction) == DType::F32).then_some(cost as usize + 2)
}

/// For each instruction, what its spare operands fetch.
pub(super) fn share(function: &Function, sweep: &Sweep, stages: &[Stage]) -> Vec<Vec<Fetch>> {
    let timed = |stage: &Stage| match *stage {
        Stage::Call(at) => Some((time(function, &sweep.body[at])?, at)),
        Stage::Loop(_) | Stage::Wide(_) => None,
    };
    let has_wide_loop = stages.iter().any(|stage| matches!(stage, Stage::Wide(_)));
    let mut calls: Vec<_> = stages.iter().filter(|_| !has_wide_loop).filter_map(timed).collect();
    // The many quick ones come last, and take up what the others had no operand for.
    calls.sort_by_key(|&(time, _)| core::cmp::Reverse(time));
    let (whole, total) = (sweep.ahead.len() * WHOLE_FETCH, calls.iter().map(|call| call.0).sum::<usize>());
    let (mut fetches, mut elapsed, mut fetched) = (vec![Vec::new(); sweep.body.len()], 0, 0);
    for (time, at) in calls {
        elapsed += time;
        let due = whole * elapsed / total;
        while fetched < due && sweep.body[at].operands.len() + fetches[at].len() < 3 {
            let (stream, first) = (sweep.ahead[fetched / WHOLE_FETCH], fetched % WHOLE_FETCH);
            // A small remainder would waste the next routine's operand.
            let (wanted, rest) = (due - fetched, WHOLE_FETCH - first);
            let count = if wanted + WHOLE_FETCH / 4 > rest { rest } else { wanted };
            fetches[at].push(Fetch { stream, first, count });
            fetched += count;
        }
    }
    fetches
}
