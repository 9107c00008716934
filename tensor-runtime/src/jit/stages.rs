//! Divides a sweep between Cranelift's own loops and the precompiled routines.

use core::ops::Range;
use std::vec::Vec;

use tensor_abi::DType;
use tensor_ir::graph::MapOp;
use tensor_kernels::simd::Isa;

use crate::eager::form::{Function, Instruction, Operation};

/// What runs over a whole block before the next stage starts.
pub(super) enum Stage {
    /// One loop over these instructions, with their temporaries in registers.
    Loop(Range<usize>),
    /// The routine of this instruction.
    Call(usize),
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

pub(super) fn divide(function: &Function, body: &[Instruction], elements: usize, isa: Isa) -> Vec<Stage> {
    let _ = (elements, isa);
    let least: usize = std::env::var("LEAST").map_or(2, |x| x.parse().unwrap());
    let (mut stages, mut at) = (Vec::new(), 0);
    while at < body.len() {
        let run = body[at..].iter().take_while(|instruction| has_lanes(function, instruction)).count();
        stages.push(if run >= least { Stage::Loop(at..at + run) } else { Stage::Call(at) });
        at += if run >= least { run } else { 1 };
    }
    stages
}
