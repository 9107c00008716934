//! Inner loops in AVX2 or AVX-512, which Cranelift cannot emit. Its code calls each as a function.
//!
//! `rounds` traces the instructions of a sweep into operations on whole registers, `registers` assigns those, and
//! `assemble` encodes the result.

mod assemble;
mod registers;
mod rounds;
mod trace;

use std::string::String;
use std::vec::Vec;

use tensor_abi::DType;
use tensor_ir::graph::MapOp;
use tensor_kernels::simd::Isa;

use crate::backends::block::form::{Function, Instruction, Operation, Storage, Temp};

/// Each takes a register for the whole loop, and AVX2 has sixteen.
pub(super) const MOST_REDUCTIONS: usize = 6;

/// A loop is called by the System V convention, with the frame, the number of elements and this many addresses.
const ADDRESS_REGISTERS: usize = 4;

/// What the caller must give a loop.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Argument {
    /// A uniform `f32`, or a uniform `bool` as a word of equal bits.
    Uniform(Temp),
    /// Where the block begins in the memory of this view, leaving out the view's constant offset.
    Address(Temp),
    /// `bound - start`, as an `f32`.
    Distance { start: Temp, bound: Temp },
    /// The elements after the last whole vector, as an `f32`.
    Rest,
}

/// What to compile.
pub(super) struct Request<'a> {
    pub function: &'a Function,
    pub isa: Isa,
    pub body: &'a [Instruction],
    /// Whether a temporary is read after the loop.
    pub escapes: &'a dyn Fn(Temp) -> bool,
    /// Memory to fetch into the cache meanwhile.
    pub ahead: &'a [Temp],
    /// The number of elements, if it is always the same; and a number that always divides it.
    pub length: Option<usize>,
    pub divisor: usize,
    /// The offset in the frame of a slot's first element.
    pub slot: &'a dyn Fn(usize) -> usize,
    /// The frame is free from this offset on, which is a multiple of 64.
    pub free: usize,
}

pub(super) struct Loop {
    instructions: Vec<iced_x86::Instruction>,
    /// Each has a word of the frame, from `Request::free` on. Those of the reductions' results follow.
    pub arguments: Vec<Argument>,
    /// The numbers of the arguments that are passed in registers instead.
    pub in_registers: Vec<usize>,
    /// The end of what it uses of the frame.
    pub frame_bytes: usize,
}

impl Loop {
    pub fn new(request: &Request) -> Loop {
        assemble::assemble(request, rounds::trace(request))
    }

    pub fn bytes(&self) -> Result<Vec<u8>, iced_x86::IcedError> {
        assemble::encode(&self.instructions)
    }

    pub fn listing(&self) -> String {
        assemble::listing(&self.instructions)
    }
}

/// The floats in a register, where there is wide code.
pub(super) fn lanes(isa: Isa) -> Option<usize> {
    match isa {
        Isa::Avx512 => Some(16),
        Isa::Avx2 => Some(8),
        Isa::Neon | Isa::Portable => None,
    }
}

/// Whether a loop can hold this instruction, if `divisor` divides its length.
pub(super) fn supports(function: &Function, instruction: &Instruction, isa: Isa, divisor: usize) -> bool {
    let Some(lanes) = lanes(isa) else { return false };
    // AVX2 masks only loads and stores of four bytes a lane. A slot is padded, and needs no mask.
    let can_reach = |temp: &Temp| {
        let is_exact = matches!(function.place(*temp), Storage::Memory { .. });
        function.dtype(*temp) == DType::F32 || !is_exact || isa == Isa::Avx512 || divisor.is_multiple_of(lanes)
    };
    let temps = || instruction.operands.iter().chain([&instruction.output]);
    let has_types = |others: &[DType]| {
        temps().map(|&temp| function.dtype(temp)).all(|dtype| dtype == DType::F32 || others.contains(&dtype))
    };
    temps().all(can_reach)
        && match instruction.operation {
            // These branch on their operands' values.
            Operation::Map(MapOp::Sin | MapOp::Cos | MapOp::Pow | MapOp::Rem) => false,
            Operation::Map(_) | Operation::Copy | Operation::Reduce(_) => has_types(&[DType::Bool]),
            Operation::Convert => has_types(&[DType::Bool, DType::F16, DType::BF16]),
            Operation::Compound(_) => true,
            Operation::FloorDiv
            | Operation::Count
            | Operation::LoadStrided
            | Operation::StoreStrided
            | Operation::Gather
            | Operation::Scatter => false,
        }
}
