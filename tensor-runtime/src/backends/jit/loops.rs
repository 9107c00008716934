//! Calls the wide loops from Cranelift's code.

use std::vec;
use std::vec::Vec;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, I64};
use cranelift_codegen::ir::{AbiParam, ExtFuncData, InstBuilder, Signature, Value};
use cranelift_codegen::isa::CallConv;
use tensor_abi::DType;

use super::control::{Block, Translator, memory};
use super::wide::{self, Argument, Loop, Request};
use crate::backends::block::form::{Instruction, Temp};

impl Translator<'_> {
    /// Runs `body` over the block in one wide loop, and returns the result of each of its reductions there.
    pub fn wide(
        &mut self,
        body: &[Instruction],
        block: Block,
        escapes: &dyn Fn(Temp) -> bool,
        ahead: &[Temp],
    ) -> Vec<Value> {
        let (function, isa, words, free) = (self.function, self.isa, self.words, self.words + self.function.slot_bytes);
        let (length, divisor, slot) = (block.known_length, block.divisor, &|slot| words + slot * block.capacity);
        let code = Loop::new(&Request { function, isa, body, escapes, ahead, length, divisor, slot, free });
        self.frame_bytes = self.frame_bytes.max(code.frame_bytes);
        let word = |number: usize| (free + number * size_of::<i64>()) as i32;

        let mut passed = vec![self.frame; 2 + code.in_registers.len()];
        passed[1] = block.length;
        for (number, &argument) in code.arguments.iter().enumerate() {
            let value = self.argument(argument, block);
            match code.in_registers.iter().position(|&own| own == number) {
                Some(register) => passed[2 + register] = value,
                None => drop(self.builder.ins().store(memory(), value, self.frame, word(number))),
            }
        }
        let params = vec![AbiParam::new(I64); passed.len()];
        let signature = self.builder.import_signature(Signature { params, ..Signature::new(CallConv::SystemV) });
        let (first_result, name) = (code.arguments.len(), (self.link)(code, self.builder.func));
        let callee = self.builder.import_function(ExtFuncData { name, signature, colocated: false, patchable: false });
        self.builder.ins().call(callee, &passed);
        let results = first_result..first_result + Instruction::reductions(body).len();
        results.map(|number| self.load_one(DType::F32, self.frame, word(number))).collect()
    }

    fn argument(&mut self, argument: Argument, block: Block) -> Value {
        match argument {
            Argument::Uniform(temp) => {
                let lanes = self.uniform(temp);
                self.builder.ins().extractlane(lanes, 0)
            }
            Argument::Address(view) => self.address(view, block).0,
            Argument::Distance { start, bound } => {
                // `start` is never negative, so only a very low bound could wrap; any that is before it will do.
                let (start, bound) = (self.uniform(start), self.uniform(bound));
                let (distance, before) = (self.builder.ins().isub(bound, start), self.builder.ins().iconst(I64, -1));
                let is_before = self.builder.ins().icmp(IntCC::SignedLessThan, bound, start);
                let distance = self.builder.ins().select(is_before, before, distance);
                self.builder.ins().fcvt_from_sint(F32, distance)
            }
            Argument::Rest => {
                let lanes = wide::lanes(self.isa).unwrap_or(1);
                let rest = self.builder.ins().band_imm_s(block.length, lanes as i64 - 1);
                self.builder.ins().fcvt_from_sint(F32, rest)
            }
        }
    }
}
