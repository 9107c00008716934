//! Translates arithmetic on floats and masks, four lanes at a time. A single element fills all four.

use std::collections::HashMap;
use std::vec::Vec;

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F32X4, F64, I8X16, I32, I32X4};
use cranelift_codegen::ir::{Endianness, InstBuilder, MemFlagsData, Type, Value};
use tensor_abi::DType;
use tensor_ir::graph::{MapOp, ReduceOp, Scalar};
use tensor_kernels::simd::Isa;

use super::control::{Block, Translator, memory};
use crate::backends::block::form::{Instruction, Operation, Storage, Temp};

const WIDTH: usize = 4;

/// The vectors that one round of a loop covers, each with accumulators of its own.
const UNROLL: usize = 4;

/// One loop over a block.
struct Run<'a> {
    body: &'a [Instruction],
    /// The uniform operands, and the address of each temporary that is read from or written to memory.
    uniforms: HashMap<Temp, Value>,
    addresses: HashMap<Temp, (Value, i32)>,
}

impl Translator<'_> {
    fn cast(&mut self, to: Type, value: Value) -> Value {
        self.builder.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    fn select(&mut self, mask: Value, a: Value, b: Value) -> Value {
        let mask = self.cast(F32X4, mask);
        self.builder.ins().bitselect(mask, a, b)
    }

    /// Cranelift's `fmax` and `fmin` are slow on x86, where a comparison and a selection make one instruction.
    fn extreme(&mut self, op: MapOp, a: Value, b: Value) -> Value {
        let (low, high) = if op == MapOp::Max { (b, a) } else { (a, b) };
        let beats = self.builder.ins().fcmp(FloatCC::LessThan, low, high);
        let extreme = self.select(beats, a, b);
        let nan = self.builder.ins().fcmp(FloatCC::Unordered, a, a);
        let nan = self.cast(F32X4, nan);
        self.builder.ins().bor(extreme, nan)
    }

    pub fn compute(&mut self, operation: Operation, operands: &[Value]) -> Value {
        let (a, b, c) = (operands[0], operands[operands.len() / 2], operands[operands.len() - 1]);
        let op = match operation {
            Operation::Map(op) => op,
            Operation::Convert => {
                let (mask, one) = (self.cast(F32X4, a), self.lanes_of(1f32.to_ne_bytes(), F32X4));
                return self.builder.ins().band(mask, one);
            }
            _ => return a,
        };
        let ins = self.builder.ins();
        match op {
            MapOp::Neg => ins.fneg(a),
            MapOp::Abs => ins.fabs(a),
            MapOp::Sqrt => ins.sqrt(a),
            MapOp::Add => ins.fadd(a, b),
            MapOp::Sub => ins.fsub(a, b),
            MapOp::Mul => ins.fmul(a, b),
            MapOp::Div => ins.fdiv(a, b),
            MapOp::And => ins.band(a, b),
            MapOp::Or => ins.bor(a, b),
            MapOp::Xor => ins.bxor(a, b),
            MapOp::Lt => ins.fcmp(FloatCC::LessThan, a, b),
            MapOp::Le => ins.fcmp(FloatCC::LessThanOrEqual, a, b),
            MapOp::Eq => ins.fcmp(FloatCC::Equal, a, b),
            MapOp::Ne => ins.fcmp(FloatCC::NotEqual, a, b),
            // It must round as the routines do, or a value would depend on which of the two computed it.
            MapOp::Fma if self.isa == Isa::Portable => {
                let product = ins.fmul(a, b);
                self.builder.ins().fadd(product, c)
            }
            MapOp::Fma => ins.fma(a, b, c),
            MapOp::Max | MapOp::Min => self.extreme(op, a, b),
            MapOp::Select => self.select(a, b, c),
            _ => unreachable!("{op:?} has only a routine"),
        }
    }

    fn load_vector(&mut self, dtype: DType, address: Value, offset: i32) -> Value {
        if dtype == DType::F32 {
            return self.builder.ins().load(F32X4, memory(), address, offset);
        }
        let bytes = self.builder.ins().load(I32, memory(), address, offset);
        let bytes = self.builder.ins().scalar_to_vector(I32X4, bytes);
        let bytes = self.cast(I8X16, bytes);
        let halves = self.builder.ins().uwiden_low(bytes);
        let words = self.builder.ins().uwiden_low(halves);
        self.builder.ins().ineg(words)
    }

    fn store_vector(&mut self, dtype: DType, mut value: Value, address: Value, offset: i32) {
        if dtype == DType::Bool {
            let words = self.builder.ins().ineg(value);
            let halves = self.builder.ins().snarrow(words, words);
            let bytes = self.builder.ins().snarrow(halves, halves);
            let bytes = self.cast(I32X4, bytes);
            value = self.builder.ins().extractlane(bytes, 0);
        }
        self.builder.ins().store(memory(), value, address, offset);
    }

    fn identity(&mut self, op: ReduceOp) -> Value {
        let Scalar::Float(identity) = op.identity(DType::F32) else { unreachable!("it is cast to a float") };
        self.lanes_of(identity.to_ne_bytes(), F32X4)
    }

    fn combine(&mut self, op: ReduceOp, a: Value, b: Value) -> Value {
        self.compute(Operation::Map(op.combine()), &[a, b])
    }

    /// The result over no blocks. A sum is kept as `f64`, so that its error does not grow with its length.
    pub fn empty_total(&mut self, op: ReduceOp) -> Value {
        if op == ReduceOp::Sum { self.builder.ins().f64const(0.0) } else { self.identity(op) }
    }

    pub fn add_to_total(&mut self, op: ReduceOp, total: Value, part: Value) -> Value {
        if op != ReduceOp::Sum {
            return self.combine(op, total, part);
        }
        let part = self.builder.ins().extractlane(part, 0);
        let part = self.builder.ins().fpromote(F64, part);
        self.builder.ins().fadd(total, part)
    }

    pub fn finish_total(&mut self, op: ReduceOp, total: Value) -> Value {
        if op != ReduceOp::Sum {
            return total;
        }
        let sum = self.builder.ins().fdemote(F32, total);
        self.builder.ins().splat(F32X4, sum)
    }

    /// Combines the lanes, and leaves the result in each.
    fn across(&mut self, op: ReduceOp, mut value: Value) -> Value {
        for distance in [8, 4] {
            let order: Vec<u8> = (0..16).map(|byte| byte ^ distance).collect();
            let order = self.builder.func.dfg.immediates.push(order.into());
            let bytes = self.cast(I8X16, value);
            let swapped = self.builder.ins().shuffle(bytes, bytes, order);
            let swapped = self.cast(F32X4, swapped);
            value = self.combine(op, value, swapped);
        }
        // Zeros of either sign compare equal, so the lanes may still differ.
        let first = self.builder.ins().extractlane(value, 0);
        self.builder.ins().splat(F32X4, first)
    }

    /// The body on the vector that lies `vector` vectors past element `index`, or without it on that one element.
    fn round(&mut self, run: &Run, index: Value, vector: Option<usize>, accumulators: &[Value]) -> Vec<Value> {
        let (mut values, mut results) = (run.uniforms.clone(), Vec::new());
        let address = |this: &mut Self, temp: Temp| {
            let (dtype, (base, offset)) = (this.function.dtype(temp), run.addresses[&temp]);
            (dtype, this.element(base, index, dtype), offset + (vector.unwrap_or(0) * WIDTH * dtype.size()) as i32)
        };
        for instruction in run.body {
            let mut operands = Vec::new();
            for &temp in &instruction.operands {
                operands.push(*values.entry(temp).or_insert_with(|| match (address(self, temp), vector) {
                    ((dtype, base, offset), Some(_)) => self.load_vector(dtype, base, offset),
                    ((dtype, base, offset), None) => self.load_one(dtype, base, offset),
                }));
            }
            if let Operation::Reduce(op) = instruction.operation {
                results.push(self.combine(op, accumulators[results.len()], operands[0]));
                continue;
            }
            let value = self.compute(instruction.operation, &operands);
            values.insert(instruction.output, value);
            if run.addresses.contains_key(&instruction.output) {
                match (address(self, instruction.output), vector) {
                    ((dtype, base, offset), Some(_)) => self.store_vector(dtype, value, base, offset),
                    ((dtype, base, offset), None) => self.store_one(dtype, value, base, offset),
                }
            }
        }
        results
    }

    /// Runs `body` over the block in one loop, and returns the result of each of its reductions there.
    pub fn fused(&mut self, body: &[Instruction], block: Block, escapes: &dyn Fn(Temp) -> bool) -> Vec<Value> {
        let mut run = Run { body, uniforms: HashMap::new(), addresses: HashMap::new() };
        for (at, instruction) in body.iter().enumerate() {
            let defined = |temp| body[..at].iter().any(|earlier| earlier.output == temp);
            for &temp in instruction.operands.iter().filter(|&&temp| !defined(temp)) {
                if self.function.place(temp) == Storage::Uniform {
                    run.uniforms.entry(temp).or_insert_with(|| self.uniform(temp));
                } else {
                    run.addresses.entry(temp).or_insert_with(|| self.address(temp, block));
                }
            }
            if escapes(instruction.output) || matches!(self.function.place(instruction.output), Storage::Memory { .. })
            {
                run.addresses.insert(instruction.output, self.address(instruction.output, block));
            }
        }
        let ops: Vec<_> = Instruction::reductions(body).into_iter().map(|reduction| reduction.0).collect();
        let identities: Vec<_> = ops.iter().map(|&op| self.identity(op)).collect();

        // Accumulators beyond about half of the registers would be spilled.
        let chains = if ops.len() > 2 { 2 } else { UNROLL };
        let step = WIDTH * UNROLL;
        let zero = self.builder.ins().iconst(cranelift_codegen::ir::types::I64, 0);
        let whole = self.builder.ins().band_imm_s(block.length, -(step as i64));
        let state = self.repeat((zero, whole, step), true, &identities.repeat(chains), |this, index, state| {
            let mut state = state.to_vec();
            for vector in 0..UNROLL {
                let chain = &mut state[vector % chains * ops.len()..][..ops.len()];
                chain.copy_from_slice(&this.round(&run, index, Some(vector), chain));
            }
            state
        });
        let mut results = Vec::new();
        for (position, &op) in ops.iter().enumerate() {
            let mut parts: Vec<_> = state[position..].iter().copied().step_by(ops.len()).collect();
            while parts.len() > 1 {
                parts = parts.chunks(2).map(|pair| self.combine(op, pair[0], pair[1])).collect();
            }
            results.push(self.across(op, parts[0]));
        }
        if block.divisor.is_multiple_of(step) {
            return results;
        }
        self.repeat((whole, block.length, 1), true, &results, |this, index, state| this.round(&run, index, None, state))
    }
}
