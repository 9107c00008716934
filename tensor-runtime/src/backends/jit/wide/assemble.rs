//! Writes a loop's instructions. It is a leaf function that touches neither the stack nor any register that its caller
//! may keep, so it needs no prologue.

use core::cmp::Reverse;
use std::string::String;
use std::vec::Vec;
use std::{format, vec};

use iced_x86::Code::{self, *};
use iced_x86::{
    BlockEncoder, BlockEncoderOptions, FastFormatter, IcedError, Instruction, InstructionBlock, MemoryOperand, OpKind,
    Register as X86,
};
use tensor_abi::{ALIGNMENT, DType};
use tensor_kernels::simd::Isa;

use super::registers::{self, Action, Register};
use super::rounds::{Sections, Times};
use super::trace::{Access, Codes, Node, Op};
use super::{ADDRESS_REGISTERS, Argument, Loop, Request};

/// The arguments, in the order of System V.
const FRAME: X86 = X86::RDI;
const LENGTH: X86 = X86::RSI;
const ADDRESSES: [X86; ADDRESS_REGISTERS] = [X86::RDX, X86::RCX, X86::R8, X86::R9];
/// The number of the round's first element, and the greatest for which a whole round is left.
const COUNTER: X86 = X86::R10;
const LIMIT: X86 = X86::R11;
/// Holds an address that came in the frame.
const SPARE: X86 = X86::RAX;

const LOAD: Codes = [VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512];
const STORE: Codes = [VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm];
const BROADCAST: Codes = [VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32];

/// Labels are the `ip` of the instruction that they stand before. Those of constants start here.
const FIRST_CONSTANT: u64 = 0x100;

struct Assembler<'a> {
    nodes: &'a [Node],
    is_512: bool,
    /// The offsets in the frame of the arguments, the results and the spills.
    arguments: usize,
    results: usize,
    spills: usize,
    in_registers: Vec<usize>,
    /// The argument that `SPARE` holds.
    spare: Option<usize>,
    /// They follow the code.
    constants: Vec<Vec<u32>>,
    instructions: Vec<Instruction>,
}

pub(super) fn assemble(request: &Request, traced: Sections) -> Loop {
    let (nodes, assignment) = (&traced.nodes, registers::assign(&traced, request.isa));
    let accesses = |number: usize| {
        let is_own = |node: &&Node| matches!(node.op, Op::Load(own) | Op::Store(own) if own.base == Some(number));
        nodes.iter().filter(is_own).count()
    };
    let mut in_registers: Vec<usize> = (0..traced.arguments.len()).collect();
    in_registers.retain(|&number| matches!(traced.arguments[number], Argument::Address(_)));
    in_registers.sort_by_cached_key(|&number| Reverse(accesses(number)));
    in_registers.truncate(ADDRESS_REGISTERS);

    let results = request.free + traced.arguments.len() * size_of::<i64>();
    let spills = (results + traced.results * size_of::<i64>()).next_multiple_of(ALIGNMENT);
    let mut assembler = Assembler {
        nodes,
        is_512: request.isa == Isa::Avx512,
        arguments: request.free,
        results,
        spills,
        in_registers,
        spare: None,
        constants: Vec::new(),
        instructions: Vec::new(),
    };
    assembler.push(Instruction::with2(Xor_r64_rm64, COUNTER, COUNTER));
    assembler.actions(&assignment.entry);
    for ((number, &(times, _)), actions) in (0..).zip(&traced.sections).zip(&assignment.sections) {
        assembler.section(times, [2 * number + 1, 2 * number + 2], actions);
    }
    // The caller may use SSE, which is slow beside the upper halves of wide registers.
    assembler.instructions.extend([VEX_Vzeroupper, Retnq].map(Instruction::with));
    for (label, words) in (FIRST_CONSTANT..).zip(core::mem::take(&mut assembler.constants)) {
        assembler.label(label);
        assembler.instructions.extend(words.into_iter().map(Instruction::with_declare_dword_1));
    }
    let Assembler { instructions, in_registers, .. } = assembler;
    Loop {
        instructions,
        arguments: traced.arguments,
        in_registers,
        frame_bytes: spills + assignment.places * ALIGNMENT,
    }
}

pub(super) fn encode(instructions: &[Instruction]) -> Result<Vec<u8>, IcedError> {
    Ok(BlockEncoder::encode(64, InstructionBlock::new(instructions, 0), BlockEncoderOptions::NONE)?.code_buffer)
}

/// The instructions as comments of Cranelift's text form.
pub(super) fn listing(instructions: &[Instruction]) -> String {
    let (mut formatter, mut text) = (FastFormatter::new(), String::new());
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_use_hex_prefix(true);
    for instruction in instructions {
        if instruction.code() == Zero_bytes {
            text += &format!(";   {:#X}:", instruction.ip());
        } else {
            text += ";       ";
            formatter.format(instruction, &mut text);
        }
        text.push('\n');
    }
    text
}

fn in_frame(offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(FRAME, offset as i64)
}

fn xmm(register: Register) -> X86 {
    X86::XMM0 + register.number as u32
}

impl Assembler<'_> {
    fn push(&mut self, instruction: Result<Instruction, IcedError>) {
        self.instructions.push(instruction.expect("the operands are of the kinds that the instruction takes"));
    }

    fn label(&mut self, label: u64) {
        let mut nothing = Instruction::with(Zero_bytes);
        nothing.set_ip(label);
        self.instructions.push(nothing);
        self.spare = None;
    }

    fn code(&self, codes: Codes) -> Code {
        codes[usize::from(self.is_512)]
    }

    fn name(&self, register: Register) -> X86 {
        let first = match register.is_mask {
            true => X86::K0,
            false if self.is_512 => X86::ZMM0,
            false => X86::YMM0,
        };
        first + register.number as u32
    }

    fn section(&mut self, times: Times, [head, exit]: [u64; 2], actions: &[Action]) {
        match times {
            Times::Once => return self.actions(actions),
            Times::While(elements) => {
                let limit = MemoryOperand::with_base_displ(LENGTH, -(elements as i64));
                self.push(Instruction::with2(Lea_r64_m, LIMIT, limit));
                self.branch(Jg_rel32_64, LIMIT, exit);
                self.label(head);
                self.actions(actions);
                self.push(Instruction::with2(Add_rm64_imm8, COUNTER, elements as i32));
                self.branch(Jle_rel32_64, LIMIT, head);
            }
            Times::IfAnyLeft => {
                self.branch(Jge_rel32_64, LENGTH, exit);
                self.actions(actions);
            }
        }
        self.label(exit);
    }

    fn branch(&mut self, condition: Code, bound: X86, label: u64) {
        self.push(Instruction::with2(Cmp_r64_rm64, COUNTER, bound));
        self.push(Instruction::with_branch(condition, label));
    }

    fn actions(&mut self, actions: &[Action]) {
        for action in actions {
            match *action {
                Action::Run(value, output, ref operands) => self.run(self.nodes[value.0].op, output, operands),
                Action::Spill(register, place) => {
                    let code = if register.is_mask { VEX_Kmovw_m16_kr } else { self.code(STORE) };
                    self.push(Instruction::with2(code, in_frame(self.spills + place * ALIGNMENT), self.name(register)));
                }
                Action::Reload(register, place) => self.read(LOAD, register, in_frame(self.spills + place * ALIGNMENT)),
            }
        }
    }

    fn read(&mut self, codes: Codes, output: Register, memory: MemoryOperand) {
        let code = if output.is_mask { VEX_Kmovw_kr_km16 } else { self.code(codes) };
        self.push(Instruction::with2(code, self.name(output), memory));
    }

    fn constant(&mut self, words: Vec<u32>) -> MemoryOperand {
        let number = self.constants.iter().position(|known| *known == words).unwrap_or_else(|| {
            self.constants.push(words);
            self.constants.len() - 1
        });
        MemoryOperand::with_base_displ(X86::RIP, FIRST_CONSTANT as i64 + number as i64)
    }

    fn word(&self, argument: usize) -> MemoryOperand {
        in_frame(self.arguments + argument * size_of::<i64>())
    }

    fn memory(&mut self, access: Access) -> MemoryOperand {
        let base = match access.base {
            None => FRAME,
            Some(number) if let Some(at) = self.in_registers.iter().position(|&own| own == number) => ADDRESSES[at],
            Some(number) => {
                if self.spare.replace(number) != Some(number) {
                    self.push(Instruction::with2(Mov_r64_rm64, SPARE, self.word(number)));
                }
                SPARE
            }
        };
        // A size of 1 lets the encoder choose the shortest displacement.
        MemoryOperand::with_base_index_scale_displ_size(base, COUNTER, access.dtype.size() as u32, access.offset, 1)
    }

    fn apply(&mut self, codes: Codes, registers: &[Register], immediate: Option<u8>) {
        let mut instruction = Instruction::default();
        instruction.set_code(self.code(codes));
        for (position, &register) in (0..).zip(registers) {
            instruction.set_op_kind(position, OpKind::Register);
            instruction.set_op_register(position, self.name(register));
        }
        if let Some(immediate) = immediate {
            instruction.set_op_kind(registers.len() as u32, OpKind::Immediate8);
            instruction.set_immediate8(immediate);
        }
        self.instructions.push(instruction);
    }

    /// Puts the last instruction under one of AVX-512's masks.
    fn mask_last(&mut self, mask: Option<&Register>, zeroes_others: bool) {
        if let (Some(mask), Some(last)) = (mask.map(|&mask| self.name(mask)), self.instructions.last_mut()) {
            last.set_op_mask(mask);
            last.set_zeroing_masking(zeroes_others);
        }
    }

    fn run(&mut self, op: Op, output: Register, x: &[Register]) {
        match op {
            Op::Constant(bits) => {
                let memory = self.constant(vec![bits]);
                self.read(BROADCAST, output, memory);
            }
            Op::LaneNumbers => {
                let memory = self.constant((0..16u8).map(|lane| f32::from(lane).to_bits()).collect());
                self.read(LOAD, output, memory);
            }
            Op::Argument(number) => self.read(BROADCAST, output, self.word(number)),
            Op::Carried(_) => unreachable!("it never leaves its register"),
            Op::Carry => self.apply(LOAD, x, None),
            Op::Apply(codes, immediate) => self.apply(codes, &[&[output], x].concat(), immediate),
            Op::Fma => self.fma(output, x),
            Op::Select if self.is_512 => {
                self.apply([EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32; 2], &[output, x[2], x[1]], None);
                self.mask_last(Some(&x[0]), false);
            }
            Op::Select => self.apply([VEX_Vblendvps_ymm_ymm_ymmm256_ymm; 2], &[output, x[2], x[1], x[0]], None),
            Op::Load(access) => self.load(access, output, x.first()),
            Op::Store(access) => self.store(access, x[0], x.get(1), output),
            Op::Fetch(access) => {
                let memory = self.memory(access);
                self.push(Instruction::with1(Prefetcht0_m8, memory));
            }
            Op::Result(number) => {
                let code = self.code([VEX_Vmovss_m32_xmm, EVEX_Vmovss_m32_k1_xmm]);
                self.push(Instruction::with2(code, in_frame(self.results + number * size_of::<i64>()), xmm(x[0])));
            }
        }
    }

    /// The instruction overwrites an operand, and has a form for a factor and one for the addend.
    fn fma(&mut self, output: Register, x: &[Register]) {
        if let Some(factor) = x[..2].iter().position(|&factor| factor == output) {
            let codes = [VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er];
            return self.apply(codes, &[output, x[1 - factor], x[2]], None);
        }
        if output != x[2] {
            self.apply(LOAD, &[output, x[2]], None);
        }
        let codes = [VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er];
        self.apply(codes, &[output, x[0], x[1]], None);
    }

    fn load(&mut self, access: Access, output: Register, mask: Option<&Register>) {
        let memory = self.memory(access);
        if let (Some(&mask), false) = (mask, self.is_512) {
            let (output, mask) = (self.name(output), self.name(mask));
            return self.push(Instruction::with3(VEX_Vmaskmovps_ymm_ymm_m256, output, mask, memory));
        }
        let codes = match access.dtype {
            DType::F32 => LOAD,
            DType::F16 => [VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae],
            DType::BF16 => [VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256],
            DType::Bool => [VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128],
            other => unreachable!("no loop loads {other}"),
        };
        self.read(codes, output, memory);
        self.mask_last(mask, true);
    }

    fn store(&mut self, access: Access, value: Register, mask: Option<&Register>, spare: Register) {
        let (memory, name) = (self.memory(access), self.name(value));
        let instruction = match (access.dtype, self.is_512) {
            (DType::F32, false) if let Some(&mask) = mask => {
                return self.push(Instruction::with3(VEX_Vmaskmovps_m256_ymm_ymm, memory, self.name(mask), name));
            }
            (DType::F32, _) => Instruction::with2(self.code(STORE), memory, name),
            (DType::F16, _) => {
                // The immediate asks for rounding to the nearest.
                let codes = [VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae];
                Instruction::with3(self.code(codes), memory, name, 0)
            }
            (DType::BF16, true) => Instruction::with2(EVEX_Vpmovdw_ymmm256_k1z_zmm, memory, name),
            (DType::Bool, true) => Instruction::with2(EVEX_Vpmovdb_xmmm128_k1z_zmm, memory, name),
            (DType::BF16 | DType::Bool, false) => {
                // Packing works within each half, so the low quarter of each is then brought together.
                self.apply([VEX_Vpackusdw_ymm_ymm_ymmm256; 2], &[spare, value, value], None);
                self.apply([VEX_Vpermq_ymm_ymmm256_imm8; 2], &[spare, spare], Some(0b10_00));
                if access.dtype == DType::BF16 {
                    Instruction::with2(VEX_Vmovdqu_xmmm128_xmm, memory, xmm(spare))
                } else {
                    self.apply([VEX_Vpackuswb_ymm_ymm_ymmm256; 2], &[spare, spare, spare], None);
                    Instruction::with2(VEX_Vmovq_xmmm64_xmm, memory, xmm(spare))
                }
            }
            (other, _) => unreachable!("no loop stores {other}"),
        };
        self.push(instruction);
        self.mask_last(mask, false);
    }
}
