//! Translates a function's loops, its integers and its calls.

use std::collections::HashMap;
use std::string::String;
use std::vec::Vec;
use std::{format, vec};

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F32X4, I8, I16, I32, I32X4, I64};
use cranelift_codegen::ir::{
    self, AbiParam, BlockArg, ExternalName, InstBuilder, MemFlagsData, SigRef, Signature, StackSlotData, StackSlotKind,
    Value,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use tensor_abi::{DType, Repr};
use tensor_ir::graph::MapOp;
use tensor_ir::kernel::{Kernel, Stmt};
use tensor_kernels::blocks::{CONTINUES, WHOLE_FETCH, fetch_flags};
use tensor_kernels::simd::Isa;

use super::fetch::{self, Fetch};
use super::stages::{self, Stage};
use super::wide::{self, Loop};
use crate::backends::block::form::{Function, Input, Instruction, Operation, Statement, Storage, Sweep, Temp};
use crate::backends::block::{lower::lower, placement};

/// So few elements take less time one by one than a call of a loop or a routine does.
const UNROLLED: i64 = 4;

/// Puts a wide loop where the function can call it, and gives the name to call it by.
pub(super) type Link<'a> = dyn FnMut(Loop, &mut ir::Function) -> ExternalName + 'a;

/// Fills `output`, and returns each of its calls with the name of the routine.
pub(super) fn translate(
    kernel: &Kernel,
    statements: &[Stmt],
    isa: Isa,
    target: &dyn TargetIsa,
    output: &mut ir::Function,
    link: &mut Link,
) -> Vec<(ir::Inst, String)> {
    let function = &lower(kernel, statements, UNROLLED);
    let signature =
        |words| Signature { params: vec![AbiParam::new(I64); words], ..Signature::new(target.default_call_conv()) };
    output.signature = signature(2);
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(output, &mut context);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let (arguments, task) = (builder.block_params(entry)[0], builder.block_params(entry)[1]);

    // The stack is aligned to less than a wide vector, so the frame starts at the first cache line of its slot.
    let words = (function.temps.len() * size_of::<i64>()).next_multiple_of(64);
    let slot = builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 4));
    let unaligned = builder.ins().stack_addr(I64, slot, 63);
    let frame = builder.ins().band_imm_s(unaligned, -64);

    let routine = builder.import_signature(signature(6));
    let cells = function.cells.iter().map(|&region| (region, builder.declare_var(F32X4))).collect();
    let mut translator = Translator {
        builder,
        function,
        isa,
        link: &mut |code, caller| link(code, caller),
        frame,
        words,
        frame_bytes: words + function.slot_bytes,
        routine,
        values: HashMap::new(),
        constants: HashMap::new(),
        cells,
        routines: Vec::new(),
    };
    for &(temp, input) in &function.inputs {
        match input {
            Input::Const(bytes) => drop(translator.constants.insert(temp, bytes)),
            Input::Argument(position) => translator.load_uniform(temp, arguments, position * size_of::<usize>()),
            Input::Task(offset) => translator.load_uniform(temp, task, offset),
        }
    }
    translator.steps(&function.steps);
    translator.builder.ins().return_(&[]);
    translator.builder.func.sized_stack_slots[slot].size = translator.frame_bytes as u32 + 64;
    translator.builder.seal_all_blocks();
    translator.builder.finalize(target.frontend_config());
    translator.routines
}

/// The block of a sweep that is being run; for an instruction outside sweeps, its one element.
#[derive(Clone, Copy)]
pub(super) struct Block {
    /// The number of its first element, unless that is always 0.
    pub start: Option<Value>,
    pub length: Value,
    pub known_length: Option<usize>,
    /// A number that always divides `length`.
    pub divisor: usize,
    pub capacity: usize,
}

pub(super) struct Translator<'a> {
    pub builder: FunctionBuilder<'a>,
    pub function: &'a Function,
    pub isa: Isa,
    pub link: &'a mut Link<'a>,
    pub frame: Value,
    /// The bytes of the frame before its slots, and in all.
    pub words: usize,
    pub frame_bytes: usize,
    routine: SigRef,
    /// The uniform temporaries. An `f32` is in every lane of a vector, and a `bool` is a mask.
    pub values: HashMap<Temp, Value>,
    /// These are made where they are used, which takes no register in between.
    constants: HashMap<Temp, [u8; 8]>,
    /// The variable that stands for each region of one float.
    cells: HashMap<usize, Variable>,
    routines: Vec<(ir::Inst, String)>,
}

pub(super) fn memory() -> MemFlagsData {
    MemFlagsData::new().with_notrap()
}

impl Translator<'_> {
    fn integer(&mut self, value: usize) -> Value {
        self.builder.ins().iconst(I64, value as i64)
    }

    fn constant(&self, temp: Temp) -> Option<i64> {
        self.constants.get(&temp).map(|bytes| i64::from_ne_bytes(*bytes))
    }

    pub fn uniform(&mut self, temp: Temp) -> Value {
        let Some(&bytes @ [a, b, c, d, ..]) = self.constants.get(&temp) else { return self.values[&temp] };
        match self.function.dtype(temp).repr() {
            Repr::F32 => self.lanes_of([a, b, c, d], F32X4),
            Repr::Bool => self.lanes_of([a.wrapping_neg(); 4], I32X4),
            Repr::F16 | Repr::BF16 | Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 => {
                self.builder.ins().iconst(I64, i64::from_ne_bytes(bytes))
            }
        }
    }

    pub fn lanes_of(&mut self, lane: [u8; 4], vector: ir::Type) -> Value {
        let constant = self.builder.func.dfg.constants.insert(lane.repeat(4).into());
        self.builder.ins().vconst(vector, constant)
    }

    /// One element, in the form of a uniform temporary.
    pub fn load_one(&mut self, dtype: DType, address: Value, offset: i32) -> Value {
        let element = if dtype == DType::F32 { F32 } else { [I8, I16, I32, I64][dtype.size().ilog2() as usize] };
        let value = self.builder.ins().load(element, memory(), address, offset);
        match dtype {
            DType::F32 => self.builder.ins().splat(F32X4, value),
            DType::Bool => self.mask_of(value),
            _ => value,
        }
    }

    pub fn store_one(&mut self, dtype: DType, mut value: Value, address: Value, offset: i32) {
        if matches!(dtype, DType::F32 | DType::Bool) {
            value = self.builder.ins().extractlane(value, 0);
        }
        if dtype == DType::Bool {
            let bit = self.builder.ins().band_imm_s(value, 1);
            value = self.builder.ins().ireduce(I8, bit);
        }
        self.builder.ins().store(memory(), value, address, offset);
    }

    fn mask_of(&mut self, byte: Value) -> Value {
        let word = self.builder.ins().bmask(I32, byte);
        self.builder.ins().splat(I32X4, word)
    }

    fn load_uniform(&mut self, temp: Temp, address: Value, offset: usize) {
        let value = self.load_one(self.function.dtype(temp), address, offset as i32);
        self.values.insert(temp, value);
    }

    /// Where the block's first element lies, as a base and an offset. A uniform temporary has a word of the frame.
    pub fn address(&mut self, temp: Temp, block: Block) -> (Value, i32) {
        match self.function.place(temp) {
            Storage::Uniform => (self.frame, (temp.0 * size_of::<i64>()) as i32),
            Storage::Slot(slot) => (self.frame, (self.words + slot * block.capacity) as i32),
            Storage::Memory { address, offset, advances, .. } => {
                let base = self.uniform(address);
                let Some(start) = block.start.filter(|_| advances) else { return (base, offset) };
                (self.element(base, start, self.function.dtype(temp)), offset)
            }
        }
    }

    pub fn element(&mut self, base: Value, index: Value, dtype: DType) -> Value {
        let bytes = self.builder.ins().ishl_imm_s(index, i64::from(dtype.size().ilog2()));
        self.builder.ins().iadd(base, bytes)
    }

    /// Runs `body` for each multiple of `step` from `first` up to `limit`, with `state` carried through the rounds.
    /// `first` must be below `limit` unless the loop is `guarded`.
    pub fn repeat(
        &mut self,
        (first, limit, step): (Value, Value, usize),
        guarded: bool,
        state: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (head, exit) = (self.builder.create_block(), self.builder.create_block());
        let counter = self.builder.append_block_param(head, I64);
        let [carried, results] = [head, exit].map(|block| {
            let types: Vec<_> = state.iter().map(|&value| self.builder.func.dfg.value_type(value)).collect();
            types.into_iter().map(|dtype| self.builder.append_block_param(block, dtype)).collect::<Vec<_>>()
        });
        let branch = |builder: &mut FunctionBuilder, counter: Value, state: &[Value], tested: bool| {
            let arguments: Vec<_> = [counter].iter().chain(state).map(|&value| BlockArg::Value(value)).collect();
            if tested {
                let more = builder.ins().icmp(IntCC::SignedLessThan, counter, limit);
                builder.ins().brif(more, head, &arguments, exit, &arguments[1..]);
            } else {
                builder.ins().jump(head, &arguments);
            }
        };
        branch(&mut self.builder, first, state, guarded);
        self.builder.switch_to_block(head);
        let state = body(self, counter, &carried);
        let next = self.builder.ins().iadd_imm_s(counter, step as i64);
        branch(&mut self.builder, next, &state, true);
        self.builder.switch_to_block(exit);
        results
    }

    fn steps(&mut self, steps: &[Statement]) {
        for step in steps {
            match step {
                Statement::Once(instruction) => self.once(instruction),
                Statement::For { counter, count, body } => {
                    let range = (self.integer(0), self.uniform(*count), 1);
                    self.repeat(range, true, &[], |this, i, _| {
                        this.values.insert(*counter, i);
                        this.steps(body);
                        Vec::new()
                    });
                }
                Statement::Sweep(sweep) => self.sweep(sweep),
            }
        }
    }

    fn cell(&self, view: Temp) -> Option<Variable> {
        let Storage::Memory { region, .. } = self.function.place(view) else { return None };
        self.cells.get(&region).copied()
    }

    fn once(&mut self, instruction: &Instruction) {
        let Instruction { operation, output, ref operands } = *instruction;
        let block = Block { start: None, length: self.integer(1), known_length: Some(1), divisor: 1, capacity: 1 };
        let dtype = self.function.dtype(output);
        let value = if let Some(cell) = self.cell(operands[0]) {
            self.builder.use_var(cell)
        } else if let Some(cell) = self.cell(output) {
            let value = self.uniform(operands[0]);
            return self.builder.def_var(cell, value);
        } else if operation == Operation::Copy && self.function.place(output) == Storage::Uniform {
            let (address, offset) = self.address(operands[0], block);
            self.load_one(dtype, address, offset)
        } else if operation == Operation::Copy {
            let (value, (address, offset)) = (self.uniform(operands[0]), self.address(output, block));
            return self.store_one(dtype, value, address, offset);
        } else if stages::has_lanes(self.function, instruction) {
            let operands: Vec<_> = operands.iter().map(|&operand| self.uniform(operand)).collect();
            self.compute(operation, &operands)
        } else if let Some(value) = self.integer_operation(instruction) {
            value
        } else {
            self.call(instruction, block, &[]);
            let (address, offset) = self.address(output, block);
            self.load_one(dtype, address, offset)
        };
        self.values.insert(output, value);
    }

    /// The operations that indices are made of.
    fn integer_operation(&mut self, instruction: &Instruction) -> Option<Value> {
        let types = (self.function.operand_type(instruction), self.function.dtype(instruction.output));
        let a = self.uniform(instruction.operands[0]);
        let &[_, second] = &instruction.operands[..] else {
            return match (instruction.operation, types) {
                (Operation::Convert, (DType::I32, DType::I64)) => Some(self.builder.ins().sextend(I64, a)),
                (Operation::Convert, (DType::I64, DType::F32)) => {
                    let float = self.builder.ins().fcvt_from_sint(F32, a);
                    Some(self.builder.ins().splat(F32X4, float))
                }
                _ => None,
            };
        };
        let b = self.uniform(second);
        let op = match (instruction.operation, types.0) {
            (Operation::FloorDiv, _) => return self.floor_div(a, self.constant(second)),
            (Operation::Map(op), DType::I64) => op,
            _ => return None,
        };
        let condition = match op {
            MapOp::Add => return Some(self.builder.ins().iadd(a, b)),
            MapOp::Sub => return Some(self.builder.ins().isub(a, b)),
            MapOp::Mul => return Some(self.builder.ins().imul(a, b)),
            MapOp::Max => return Some(self.builder.ins().smax(a, b)),
            MapOp::Min => return Some(self.builder.ins().smin(a, b)),
            MapOp::Lt => IntCC::SignedLessThan,
            MapOp::Le => IntCC::SignedLessThanOrEqual,
            MapOp::Eq => IntCC::Equal,
            MapOp::Ne => IntCC::NotEqual,
            _ => return None,
        };
        let truth = self.builder.ins().icmp(condition, a, b);
        Some(self.mask_of(truth))
    }

    fn floor_div(&mut self, a: Value, known: Option<i64>) -> Option<Value> {
        let divisor = known.filter(|&divisor| divisor > 0)?;
        if divisor.count_ones() == 1 {
            return Some(self.builder.ins().sshr_imm_s(a, i64::from(divisor.ilog2())));
        }
        // For a negative `a`, the quotient is the complement of that of its complement.
        let sign = self.builder.ins().sshr_imm_s(a, 63);
        let magnitude = self.builder.ins().bxor(a, sign);
        // A product with the reciprocal, rounded up, is exact below 2^63 (Granlund and Montgomery, 1994).
        let shift = divisor.ilog2();
        let reciprocal = self.builder.ins().iconst(I64, (1u128 << (64 + shift)).div_ceil(divisor as u128) as i64);
        let product = self.builder.ins().umulhi(magnitude, reciprocal);
        let quotient = self.builder.ins().sshr_imm_s(product, i64::from(shift));
        Some(self.builder.ins().bxor(quotient, sign))
    }

    fn call(&mut self, instruction: &Instruction, block: Block, fetches: &[Fetch]) {
        let mut arguments = vec![block.length];
        for (position, &temp) in [instruction.output].iter().chain(&instruction.operands).enumerate() {
            let (base, offset) = self.address(temp, block);
            if position > 0 && self.function.place(temp) == Storage::Uniform {
                let value = self.uniform(temp);
                self.store_one(self.function.dtype(temp), value, base, offset);
            }
            arguments.push(if offset == 0 { base } else { self.builder.ins().iadd_imm_s(base, i64::from(offset)) });
        }
        let mut constant_flags = self.function.flags(instruction);
        for fetch in fetches {
            constant_flags |= fetch_flags(arguments.len() - 2, fetch.count);
            let scaled = self.builder.ins().imul_imm_s(block.length, fetch.first as i64);
            let first = self.builder.ins().sshr_imm_s(scaled, i64::from(WHOLE_FETCH.ilog2()));
            let (base, offset) = self.address(fetch.stream, block);
            let base = self.builder.ins().iadd_imm_s(base, i64::from(offset));
            arguments.push(self.element(base, first, self.function.dtype(fetch.stream)));
        }
        arguments.resize(5, arguments[1]);
        let mut flags = self.integer(constant_flags);
        if let (Operation::Reduce(_), Some(start)) = (instruction.operation, block.start) {
            let continued = self.integer(constant_flags | CONTINUES);
            flags = self.builder.ins().select(start, continued, flags);
        }
        arguments.push(flags);
        let callee = self.integer(self.function.routines(instruction).get(self.isa) as usize);
        let call = self.builder.ins().call_indirect(self.routine, callee, &arguments);
        let name = format!("{:?} {}", instruction.operation, self.function.operand_type(instruction)).to_lowercase();
        let words: Vec<&str> =
            name.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        self.routines.push((call, words.join("_")));
    }

    fn sweep(&mut self, sweep: &Sweep) {
        let known = self.constant(sweep.length).map(|length| length.max(0) as usize);
        let (zero, length) = (self.integer(0), self.uniform(sweep.length));
        let length = if known.is_some_and(|known| known > 0) { length } else { self.builder.ins().smax(length, zero) };
        let divisor = known.filter(|&length| length > 0).map_or(1, |length| 1 << length.trailing_zeros().min(6));
        let stages = match wide::lanes(self.isa) {
            Some(_) => stages::divide_wide(self.function, &sweep.body, divisor, self.isa),
            None => stages::divide(self.function, &sweep.body, known.unwrap_or(usize::MAX).min(sweep.block), self.isa),
        };
        let wide_loops = stages.iter().filter_map(|stage| if let Stage::Wide(run) = stage { Some(run) } else { None });
        let fetcher = wide_loops.max_by_key(|run| run.len());
        let (last_uses, fetches) = (placement::last_uses(&sweep.body), fetch::share(self.function, sweep, &stages));
        let run = |this: &mut Self, block: Block| {
            this.values.insert(sweep.start, block.start.unwrap_or(zero));
            let mut results = Vec::new();
            for stage in &stages {
                let escapes = |temp| last_uses.get(&temp).is_some_and(|&last| last >= stage.looped().end);
                match stage {
                    Stage::Call(at) => this.call(&sweep.body[*at], block, &fetches[*at]),
                    Stage::Loop(run) => results.extend(this.fused(&sweep.body[run.clone()], block, &escapes)),
                    Stage::Wide(run) => {
                        let ahead = if Some(run) == fetcher { &sweep.ahead[..] } else { &[] };
                        results.extend(this.wide(&sweep.body[run.clone()], block, &escapes, ahead));
                    }
                }
            }
            results
        };
        let reductions = Instruction::reductions(stages.iter().flat_map(|stage| &sweep.body[stage.looped()]));

        let results = if known.is_some_and(|length| length <= sweep.block) {
            run(self, Block { start: None, length, known_length: known, divisor, capacity: sweep.block })
        } else {
            let totals: Vec<_> = reductions.iter().map(|&(op, _)| self.empty_total(op)).collect();
            let totals = self.repeat((zero, length, sweep.block), false, &totals, |this, start, totals| {
                let (rest, capacity) = (this.builder.ins().isub(length, start), this.integer(sweep.block));
                let length = this.builder.ins().smin(rest, capacity);
                let parts =
                    run(this, Block { start: Some(start), length, known_length: None, divisor, capacity: sweep.block });
                (0..parts.len()).map(|i| this.add_to_total(reductions[i].0, totals[i], parts[i])).collect()
            });
            reductions.iter().zip(totals).map(|(&(op, _), total)| self.finish_total(op, total)).collect()
        };
        self.values.extend(reductions.iter().map(|reduction| reduction.1).zip(results));
        for (_, output) in Instruction::reductions(&sweep.body).into_iter().filter(|own| !reductions.contains(own)) {
            self.load_uniform(output, self.frame, output.0 * size_of::<i64>());
        }
    }
}
