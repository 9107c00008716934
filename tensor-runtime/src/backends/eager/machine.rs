//! Runs the block form. A frame holds one word for each temporary, and then the slots.
#![allow(unsafe_op_in_unsafe_fn, reason = "every function here has the one contract of `Machine::run`")]

use core::mem::MaybeUninit;
use std::vec::Vec;

use tensor_abi::{ALIGNMENT, DType, Task, floor_div};
use tensor_ir::graph::MapOp;
use tensor_kernels::blocks::{CONTINUES, Routine};
use tensor_kernels::simd::Isa;

use crate::backends::block::form::{self, Function, Input, Instruction, Operation, Storage, Temp};

/// A frame up to this size lies on the stack. Only a kernel of thousands of statements needs more.
const STACK_LINES: usize = (32 << 10) / ALIGNMENT;

#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it is reached through the frame's pointer")] [u8; ALIGNMENT]);

/// The address `words[base] + offset + start * step`. A negative offset has wrapped.
#[derive(Clone, Copy, Default)]
struct Argument {
    base: usize,
    offset: usize,
    step: usize,
}

struct Call {
    routine: Routine,
    /// The output, then the inputs.
    operands: [Argument; 4],
    flags: usize,
}

enum Bytecode {
    /// Index arithmetic is too frequent to pay for a call. Each has its output, then its operands.
    Add([Temp; 3]),
    Mul([Temp; 3]),
    FloorDiv([Temp; 3]),
    Once(Call),
    For {
        counter: Temp,
        count: Temp,
        body: Vec<Bytecode>,
    },
    Sweep {
        length: Temp,
        start: Temp,
        block: usize,
        body: Vec<Call>,
    },
}

pub(super) struct Machine {
    inputs: Vec<(Temp, Input)>,
    steps: Vec<Bytecode>,
    /// The word that holds the frame's own address.
    frame: usize,
    lines: usize,
}

struct Assembler<'a> {
    function: &'a Function,
    isa: Isa,
    frame: usize,
    slots: usize,
}

impl Assembler<'_> {
    fn operand(&self, temp: Temp, block: usize) -> Argument {
        match self.function.place(temp) {
            Storage::Uniform => Argument { base: self.frame, offset: temp.0 * size_of::<i64>(), step: 0 },
            Storage::Slot(slot) => Argument { base: self.frame, offset: self.slots + slot * block, step: 0 },
            Storage::Memory { address, offset, advances, .. } => {
                let step = usize::from(advances) * self.function.dtype(temp).size();
                Argument { base: address.0, offset: offset as usize, step }
            }
        }
    }

    fn call(&self, instruction: &Instruction, block: usize) -> Call {
        let mut operands = [self.operand(instruction.output, block); 4];
        for (operand, &temp) in operands[1..].iter_mut().zip(&instruction.operands) {
            *operand = self.operand(temp, block);
        }
        let routine = self.function.routines(instruction).get(self.isa);
        Call { routine, operands, flags: self.function.flags(instruction) }
    }

    fn once(&self, instruction: &Instruction) -> Bytecode {
        let Instruction { operation, output, operands } = instruction;
        match (operation, self.function.dtype(*output), &operands[..]) {
            (Operation::Map(MapOp::Add), DType::I64, &[a, b]) => Bytecode::Add([*output, a, b]),
            (Operation::Map(MapOp::Mul), DType::I64, &[a, b]) => Bytecode::Mul([*output, a, b]),
            (Operation::FloorDiv, _, &[a, b]) => Bytecode::FloorDiv([*output, a, b]),
            _ => Bytecode::Once(self.call(instruction, 1)),
        }
    }

    fn steps(&self, steps: &[form::Statement]) -> Vec<Bytecode> {
        let step = |step: &form::Statement| match *step {
            form::Statement::Once(ref instruction) => self.once(instruction),
            form::Statement::For { counter, count, ref body } => {
                Bytecode::For { counter, count, body: self.steps(body) }
            }
            form::Statement::Sweep(form::Sweep { length, start, block, ref body, .. }) => {
                let body = body.iter().map(|instruction| self.call(instruction, block)).collect();
                Bytecode::Sweep { length, start, block, body }
            }
        };
        steps.iter().map(step).collect()
    }
}

impl Machine {
    pub fn new(function: &Function, isa: Isa) -> Machine {
        let frame = function.temps.len();
        let slots = ((frame + 1) * size_of::<i64>()).next_multiple_of(ALIGNMENT);
        let steps = Assembler { function, isa, frame, slots }.steps(&function.steps);
        Machine { inputs: function.inputs.clone(), steps, frame, lines: (slots + function.slot_bytes) / ALIGNMENT }
    }

    /// # Safety
    ///
    /// The instruction set is available, and `arguments` and `task` are those of a launch of this kernel.
    pub unsafe fn run(&self, arguments: *const usize, task: &Task) {
        let mut stack = MaybeUninit::<[Line; STACK_LINES]>::uninit();
        let mut heap = Vec::<Line>::with_capacity(if self.lines > STACK_LINES { self.lines } else { 0 });
        let words: *mut i64 =
            if self.lines > STACK_LINES { heap.as_mut_ptr().cast() } else { stack.as_mut_ptr().cast() };
        *words.add(self.frame) = words.expose_provenance() as i64;
        task.scratch.expose_provenance();
        for &(temp, input) in &self.inputs {
            *words.add(temp.0) = match input {
                Input::Const(bytes) => i64::from_ne_bytes(bytes),
                Input::Argument(position) => *arguments.add(position) as i64,
                Input::Task(offset) => *core::ptr::from_ref(task).byte_add(offset).cast::<usize>() as i64,
            };
        }
        Frame(words).run(&self.steps);
    }
}

#[derive(Clone, Copy)]
struct Frame(*mut i64);

impl Frame {
    #[inline(always)]
    unsafe fn get(self, temp: Temp) -> i64 {
        *self.0.add(temp.0)
    }

    #[inline(always)]
    unsafe fn set(self, temp: Temp, value: i64) {
        *self.0.add(temp.0) = value;
    }

    #[inline(always)]
    unsafe fn call(self, call: &Call, start: usize, n: usize) {
        let address = |position: usize| {
            let Argument { base, offset, step } = call.operands[position];
            core::ptr::with_exposed_provenance_mut::<u8>(
                (*self.0.add(base) as usize).wrapping_add(offset).wrapping_add(start * step),
            )
        };
        let flags = call.flags | if start > 0 { CONTINUES } else { 0 };
        (call.routine)(n, address(0), address(1), address(2), address(3), flags);
    }

    unsafe fn run(self, steps: &[Bytecode]) {
        for step in steps {
            match *step {
                Bytecode::Add([output, a, b]) => self.set(output, self.get(a).wrapping_add(self.get(b))),
                Bytecode::Mul([output, a, b]) => self.set(output, self.get(a).wrapping_mul(self.get(b))),
                Bytecode::FloorDiv([output, a, b]) => self.set(output, floor_div(self.get(a), self.get(b))),
                Bytecode::Once(ref call) => self.call(call, 0, 1),
                Bytecode::For { counter, count, ref body } => {
                    for i in 0..self.get(count) {
                        self.set(counter, i);
                        self.run(body);
                    }
                }
                Bytecode::Sweep { length, start, block, ref body } => {
                    let (length, mut first) = (self.get(length).max(0) as usize, 0);
                    loop {
                        self.set(start, first as i64);
                        for call in body {
                            self.call(call, first, block.min(length - first));
                        }
                        first += block;
                        if first >= length {
                            break;
                        }
                    }
                }
            }
        }
    }
}
