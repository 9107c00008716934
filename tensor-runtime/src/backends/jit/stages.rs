//! Divides a sweep between loops and the precompiled routines.

use core::ops::Range;
use std::collections::HashMap;
use std::vec::Vec;

use tensor_abi::{DType, LANES};
use tensor_ir::graph::{MapOp, ReduceOp};
use tensor_kernels::simd::Isa;

use super::wide::{self, MOST_REDUCTIONS};
use crate::backends::block::form::{Function, Instruction, Operation, Storage, Temp};
use crate::backends::block::placement;

/// What runs over a whole block before the next stage starts.
pub(super) enum Stage {
    /// One loop over these instructions, with their temporaries in registers.
    Loop(Range<usize>),
    /// The same, in the CPU's widest registers.
    Wide(Range<usize>),
    /// The routine of this instruction.
    Call(usize),
}

impl Stage {
    /// The instructions that it runs in a loop.
    pub fn looped(&self) -> Range<usize> {
        match self {
            Stage::Loop(run) | Stage::Wide(run) => run.clone(),
            Stage::Call(_) => 0..0,
        }
    }
}

/// Whether `lanes` can translate it.
pub(super) fn has_lanes(function: &Function, instruction: &Instruction) -> bool {
    use MapOp::*;
    let types = instruction.operands.iter().chain([&instruction.output]).map(|&temp| function.dtype(temp));
    types.into_iter().all(|dtype| matches!(dtype, DType::F32 | DType::Bool))
        && matches!(
            instruction.operation,
            Operation::Copy
                | Operation::Convert
                | Operation::Reduce(_)
                | Operation::Map(
                    Neg | Abs
                        | Sqrt
                        | Add
                        | Sub
                        | Mul
                        | Div
                        | Max
                        | Min
                        | And
                        | Or
                        | Xor
                        | Lt
                        | Le
                        | Eq
                        | Ne
                        | Select
                        | Fma
                )
        )
}

/// In tenths of a cycle: starting a call and a loop, and a loop's load or store of sixteen floats and of sixteen `bool`s.
const CALL: usize = 120;
const LOOP: usize = 30;
const FLOATS: usize = 16;
const MASKS: usize = 40;

/// Estimates, in tenths of a cycle, of what sixteen elements take in a routine and in Cranelift's loop.
fn costs(instruction: &Instruction, isa: Isa) -> (usize, usize) {
    let (arithmetic, narrow) = match instruction.operation {
        Operation::Map(MapOp::Div) => (40, 120),
        Operation::Map(MapOp::Sqrt) => (60, 180),
        Operation::Map(MapOp::Max | MapOp::Min) | Operation::Reduce(ReduceOp::Max | ReduceOp::Min) => (15, 40),
        Operation::Copy => (12, 0),
        _ => (12, 12),
    };
    let registers = if isa == Isa::Neon { 4 } else { LANES };
    (arithmetic * registers, narrow)
}

/// What a loop over `body[run]` spends on the temporaries that it reads from memory or leaves there.
fn traffic(function: &Function, body: &[Instruction], run: Range<usize>, last_uses: &HashMap<Temp, usize>) -> usize {
    let (mut known, mut cost) = (Vec::new(), 0);
    let mut access = |temp| cost += if function.dtype(temp) == DType::Bool { MASKS } else { FLOATS };
    for instruction in &body[run.clone()] {
        for &temp in instruction.operands.iter().filter(|&&temp| function.place(temp) != Storage::Uniform) {
            if !known.contains(&temp) {
                known.push(temp);
                access(temp);
            }
        }
        let output = instruction.output;
        known.push(output);
        if matches!(function.place(output), Storage::Memory { .. }) || last_uses.get(&output) >= Some(&run.end) {
            access(output);
        }
    }
    cost
}

/// A wide loop beats the routines wherever it can be had, so each takes all that it can. `divisor` divides the length.
pub(super) fn divide_wide(function: &Function, body: &[Instruction], divisor: usize, isa: Isa) -> Vec<Stage> {
    let (mut stages, mut reductions) = (Vec::new(), 0);
    for (at, instruction) in body.iter().enumerate() {
        let own = usize::from(matches!(instruction.operation, Operation::Reduce(_)));
        reductions += own;
        match stages.last_mut() {
            _ if !wide::supports(function, instruction, isa, divisor) => stages.push(Stage::Call(at)),
            Some(Stage::Wide(run)) if reductions <= MOST_REDUCTIONS => run.end += 1,
            _ => {
                stages.push(Stage::Wide(at..at + 1));
                reductions = own;
            }
        }
    }
    stages
}

/// Without wide loops, the cheapest way to run `body` over blocks of about this many `elements`.
pub(super) fn divide(function: &Function, body: &[Instruction], elements: usize, isa: Isa) -> Vec<Stage> {
    /// The longest loop that is considered, which keeps the search linear.
    const LONGEST: usize = 32;
    // What starting a stage costs, spread over the block.
    let start = |tenths: usize| tenths * LANES / elements.max(1);
    let last_uses = placement::last_uses(body);
    // For each position, the least cost of all before it, and the last stage of that way.
    let mut best: Vec<(usize, Option<Stage>)> = std::vec![(0, None)];
    for end in 1..=body.len() {
        let call = best[end - 1].0 + costs(&body[end - 1], isa).0 + start(CALL);
        let (mut choice, mut arithmetic) = ((call, Some(Stage::Call(end - 1))), 0);
        for first in (0..end).rev().take(LONGEST).take_while(|&first| has_lanes(function, &body[first])) {
            arithmetic += costs(&body[first], isa).1;
            let cost = best[first].0 + arithmetic + traffic(function, body, first..end, &last_uses) + start(LOOP);
            if cost < choice.0 {
                choice = (cost, Some(Stage::Loop(first..end)));
            }
        }
        best.push(choice);
    }
    let (mut stages, mut end) = (Vec::new(), body.len());
    while let Some(stage) = best[end].1.take() {
        end = match &stage {
            Stage::Call(at) => *at,
            Stage::Loop(run) | Stage::Wide(run) => run.start,
        };
        stages.push(stage);
    }
    stages.reverse();
    stages
}
