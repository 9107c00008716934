//! Traces a loop: rounds of several vectors, then of one, then a last one under a mask.
#![allow(unsafe_op_in_unsafe_fn, reason = "`Traced` only records, so its functions are unsafe in name alone")]

use core::ops::Range;
use std::collections::HashMap;
use std::vec::Vec;

use tensor_abi::{ALIGNMENT, DType};
use tensor_ir::graph::{ClosedOp, MapOp, ReduceOp, Scalar};
use tensor_kernels::blocks::integer::{AFTER, AT, BEFORE};
use tensor_kernels::math;
use tensor_kernels::simd::{Arithmetic, Isa, round_to_bf16};

use super::registers::{pressure, vector_registers};
use super::trace::{self, Access, Node, Op, Traced as S, Value, record};
use super::{Argument, MOST_REDUCTIONS, Request};
use crate::backends::block::form::{Compound, Input, Instruction, Operation, Storage, Temp};

/// Four independent vectors hide the latency of any instruction but a division.
const MOST_VECTORS: usize = 4;
/// A longer round has work enough to overlap, and would crowd the cache of decoded instructions.
const MOST_OPERATIONS: usize = 256;

/// How often a section runs.
#[derive(Clone, Copy)]
pub(super) enum Times {
    Once,
    /// While this many elements are left, which it then has done.
    While(usize),
    IfAnyLeft,
}

/// A traced loop.
pub(super) struct Sections {
    pub nodes: Vec<Node>,
    /// The nodes of each, in the order in which they run.
    pub sections: Vec<(Times, Range<usize>)>,
    pub arguments: Vec<Argument>,
    pub results: usize,
}

struct Tracer<'a> {
    request: &'a Request<'a>,
    lanes: usize,
    arguments: Vec<Argument>,
    reductions: Vec<(ReduceOp, Temp)>,
    /// How many sets of accumulators the vectors of a round share.
    chains: usize,
    /// What is in a register, for each vector of the round.
    values: HashMap<(Temp, usize), Value>,
    /// The lanes that count, in the last round.
    mask: Option<Value>,
}

pub(super) fn trace(request: &Request) -> Sections {
    let lanes = super::lanes(request.isa).expect("only an instruction set with wide code has loops");
    let reductions = Instruction::reductions(request.body);
    let (arguments, values) = (Vec::new(), HashMap::new());
    let mut tracer = Tracer { request, lanes, arguments, reductions, chains: 1, values, mask: None };
    // SAFETY: `Traced` only records.
    let sections = unsafe { tracer.sections() };
    Sections { nodes: trace::take_nodes(), sections, arguments: tracer.arguments, results: tracer.reductions.len() }
}

unsafe fn map(op: MapOp, x: &[Value]) -> Value {
    use ClosedOp::*;
    let (a, b, c) = (x[0], x[x.len() / 2], x[x.len() - 1]);
    match op.closed() {
        Neg => S::neg(a),
        Abs => S::abs(a),
        Floor => S::floor(a),
        Ceil => S::ceil(a),
        Round => S::round(a),
        Sqrt => S::sqrt(a),
        Exp => math::exp::<S>(a),
        Expm1 => math::expm1::<S>(a),
        Log => math::log::<S>(a),
        Log1p => math::log1p::<S>(a),
        Tanh => math::tanh::<S>(a),
        Erf => math::erf::<S>(a),
        Add => S::add(a, b),
        Sub => S::sub(a, b),
        Mul => S::mul(a, b),
        Div => S::div(a, b),
        Max => S::maximum(a, b),
        Min => S::minimum(a, b),
        Lt => S::lt(a, b),
        Le => S::le(a, b),
        Eq => S::eq(a, b),
        Ne => S::ne(a, b),
        And => S::mask_and(a, b),
        Or => S::mask_or(a, b),
        Xor => S::mask_xor(a, b),
        Fma => S::fma(a, b, c),
        Select => S::select(a, b, c),
        Sin | Cos | Pow | Rem | Hash | Uniform | Not | Cast => unreachable!("no loop holds {op:?}"),
    }
}

fn carry(carried: Value, new: Value) {
    record(Op::Carry, &[carried, new], false);
}

impl Tracer<'_> {
    fn section(&mut self, fill: impl FnOnce(&mut Self)) -> Range<usize> {
        let start = trace::with_nodes(<[Node]>::len);
        fill(self);
        start..trace::with_nodes(<[Node]>::len)
    }

    unsafe fn sections(&mut self) -> Vec<(Times, Range<usize>)> {
        let (&Request { length, divisor, isa, .. }, lanes) = (self.request, self.lanes);
        let single = self.section(|this| this.round(1));
        // Half of the registers are left for constants.
        let fitting = vector_registers(isa) / 2 / trace::with_nodes(|nodes| pressure(nodes, single.clone())).max(1);
        let needed = length.map_or(MOST_VECTORS, |length| length / lanes);
        let vectors = fitting.min(needed).min(MOST_OPERATIONS / single.len().max(1)).clamp(1, MOST_VECTORS);
        self.chains = if vectors * self.reductions.len() <= MOST_REDUCTIONS { vectors } else { 1 };

        let mut sections = std::vec![(Times::Once, self.section(|this| this.begin()))];
        if vectors > 1 {
            sections.push((Times::While(vectors * lanes), self.section(|this| this.round(vectors))));
        }
        let leaves_none = match length {
            Some(length) => length < lanes || vectors > 1 && length % (vectors * lanes) < lanes,
            None => vectors > 1 && divisor.is_multiple_of(vectors * lanes),
        };
        if !leaves_none {
            sections.push((Times::While(lanes), single));
        }
        if !divisor.is_multiple_of(lanes) {
            let last = self.section(|this| {
                this.mask = Some(S::lt(record(Op::LaneNumbers, &[], false), this.word(Argument::Rest, false)));
                this.round(1);
            });
            sections.push((Times::IfAnyLeft, last));
        }
        sections.push((Times::Once, self.section(|this| this.end())));
        sections
    }

    fn accumulator(&self, reduction: usize, chain: usize) -> Value {
        record(Op::Carried(1 + reduction * MOST_VECTORS + chain), &[], false)
    }

    /// The number within the block of each element of a round's first vector, if any instruction asks for it.
    fn positions(&self) -> Option<Value> {
        let asks = |own: &Instruction| matches!(own.operation, Operation::Compound(Compound::Position(_)));
        self.request.body.iter().any(asks).then(|| record(Op::Carried(0), &[], false))
    }

    unsafe fn begin(&mut self) {
        if let Some(positions) = self.positions() {
            carry(positions, record(Op::LaneNumbers, &[], false));
        }
        for (number, (op, _)) in self.reductions.iter().enumerate() {
            let Scalar::Float(identity) = op.identity(DType::F32) else { unreachable!("it is cast to a float") };
            for chain in 0..self.chains {
                carry(self.accumulator(number, chain), S::splat(identity));
            }
        }
    }

    unsafe fn end(&mut self) {
        for (number, (op, _)) in self.reductions.iter().enumerate() {
            let mut total = self.accumulator(number, 0);
            for chain in 1..self.chains {
                total = map(op.combine(), &[total, self.accumulator(number, chain)]);
            }
            for distance in [8, 4, 2, 1].into_iter().filter(|&distance| distance < self.lanes) {
                total = map(op.combine(), &[total, trace::swap_lanes(total, distance, self.lanes)]);
            }
            record(Op::Result(number), &[total], false);
        }
    }

    /// The vectors take turns instruction by instruction, so that the CPU sees their chains side by side.
    unsafe fn round(&mut self, vectors: usize) {
        self.values.clear();
        for &stream in self.request.ahead.iter().filter(|_| self.mask.is_none()).collect::<Vec<_>>() {
            let bytes = self.lanes * self.request.function.dtype(stream).size();
            for vector in (0..vectors).filter(|vector| (vector * bytes).is_multiple_of(ALIGNMENT)) {
                record(Op::Fetch(self.access(stream, vector)), &[], false);
            }
        }
        for instruction in self.request.body {
            for vector in 0..vectors {
                self.instruction(instruction, vector);
            }
        }
        if let Some(positions) = self.positions() {
            carry(positions, S::add(positions, S::splat((vectors * self.lanes) as f32)));
        }
    }

    unsafe fn instruction(&mut self, instruction: &Instruction, vector: usize) {
        let Instruction { operation, output, ref operands } = *instruction;
        if let Operation::Compound(Compound::Position(relations)) = operation {
            let value = self.position(relations, operands, vector);
            return self.define(output, vector, value);
        }
        let x: Vec<Value> = operands.iter().map(|&operand| self.operand(operand, vector)).collect();
        let value = match operation {
            Operation::Map(op) => map(op, &x),
            Operation::Compound(Compound::Logistic) => math::logistic::<S>(x[0]),
            Operation::Compound(Compound::ExpOfDifference) => math::exp::<S>(S::sub(x[0], x[1])),
            Operation::Compound(Compound::SubtractProduct) => S::fma(S::neg(x[0]), x[1], x[2]),
            Operation::Compound(Compound::SubtractFromProduct) => S::fma(x[0], x[1], S::neg(x[2])),
            Operation::Convert if self.request.function.dtype(operands[0]) == DType::Bool => {
                S::select(x[0], S::splat(1.0), S::splat(0.0))
            }
            Operation::Reduce(op) => {
                let number = self.reductions.iter().take_while(|reduction| reduction.1 != output).count();
                let old = self.accumulator(number, vector % self.chains);
                let new = map(op.combine(), &[x[0], old]);
                return carry(old, self.mask.map_or(new, |mask| S::select(mask, new, old)));
            }
            // A copy, or a conversion that the load or the store does.
            _ => x[0],
        };
        self.define(output, vector, value);
    }

    /// Positions within a block are exact as floats, and so is any distance that is near enough to matter.
    unsafe fn position(&mut self, relations: usize, operands: &[Temp], vector: usize) -> Value {
        let bound = self.word(Argument::Distance { start: operands[0], bound: operands[1] }, false);
        let first = self.positions().expect("this instruction asks for them");
        let own = if vector == 0 { first } else { S::add(first, S::splat((vector * self.lanes) as f32)) };
        match relations {
            BEFORE => S::lt(own, bound),
            AT => S::eq(own, bound),
            AFTER => S::gt(own, bound),
            _ if relations == BEFORE | AT => S::le(own, bound),
            _ if relations == AT | AFTER => S::ge(own, bound),
            _ => S::ne(own, bound),
        }
    }

    fn argument(&mut self, argument: Argument) -> usize {
        let function = self.request.function;
        let start = |view: Temp| match function.place(view) {
            Storage::Memory { address, .. } => Some((address, function.dtype(view))),
            _ => None,
        };
        // Views that differ only in their offsets, as the taps of a filter do, share an address.
        let is_same = |known: &Argument| match (*known, argument) {
            (Argument::Address(a), Argument::Address(b)) => start(a) == start(b),
            (a, b) => a == b,
        };
        self.arguments.iter().position(is_same).unwrap_or_else(|| {
            self.arguments.push(argument);
            self.arguments.len() - 1
        })
    }

    fn word(&mut self, argument: Argument, is_mask: bool) -> Value {
        record(Op::Argument(self.argument(argument)), &[], is_mask)
    }

    fn access(&mut self, temp: Temp, vector: usize) -> Access {
        let dtype = self.request.function.dtype(temp);
        let (base, offset) = match self.request.function.place(temp) {
            Storage::Memory { offset, .. } => (Some(self.argument(Argument::Address(temp))), i64::from(offset)),
            Storage::Slot(slot) => (None, (self.request.slot)(slot) as i64),
            Storage::Uniform => unreachable!("a uniform temporary is an argument"),
        };
        Access { base, offset: offset + (vector * self.lanes * dtype.size()) as i64, dtype }
    }

    /// The mask of an access. Where AVX2 has none, [`supports`](super::supports) has seen to it that none is needed.
    fn mask_of(&self, dtype: DType) -> Option<Value> {
        self.mask.filter(|_| dtype == DType::F32 || self.request.isa == Isa::Avx512)
    }

    unsafe fn operand(&mut self, temp: Temp, vector: usize) -> Value {
        let (function, dtype) = (self.request.function, self.request.function.dtype(temp));
        if let Some(&value) = self.values.get(&(temp, vector)) {
            return value;
        } else if function.place(temp) == Storage::Uniform {
            return match function.input(temp) {
                Some(Input::Const([a, b, c, d, ..])) if dtype == DType::F32 => {
                    S::splat(f32::from_ne_bytes([a, b, c, d]))
                }
                _ => self.word(Argument::Uniform(temp), dtype == DType::Bool),
            };
        }
        let loaded = record(Op::Load(self.access(temp, vector)), self.mask_of(dtype).as_slice(), false);
        let value = match dtype {
            DType::BF16 => S::int_shl(loaded, 16),
            DType::Bool => S::lt(S::splat(0.0), S::from_int(loaded)),
            _ => loaded,
        };
        self.values.insert((temp, vector), value);
        value
    }

    unsafe fn define(&mut self, temp: Temp, vector: usize, value: Value) {
        let (place, dtype) = (self.request.function.place(temp), self.request.function.dtype(temp));
        // A 16-bit float is rounded by its store, and so is always read back from there.
        if !dtype.is_half() {
            self.values.insert((temp, vector), value);
        }
        if dtype.is_half() || matches!(place, Storage::Memory { .. }) || (self.request.escapes)(temp) {
            let bits = match dtype {
                DType::BF16 => round_to_bf16::<S>(value),
                DType::Bool => S::select(value, S::int_splat(1), S::int_splat(0)),
                _ => value,
            };
            record(Op::Store(self.access(temp, vector)), &[&[bits], self.mask_of(dtype).as_slice()].concat(), false);
        }
    }
}
