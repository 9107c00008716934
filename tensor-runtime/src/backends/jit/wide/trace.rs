//! Operations on whole registers, each defining one value, and an [`Arithmetic`] that records them.
//!
//! The elementary functions of `tensor-kernels` run on it, so the JIT's `exp` is theirs, instruction for instruction.
#![allow(unsafe_op_in_unsafe_fn, reason = "recording an operation asks nothing of the CPU")]

use core::cell::RefCell;
use std::collections::HashMap;
use std::vec::Vec;

use iced_x86::Code::{self, *};
use tensor_abi::DType;
use tensor_kernels::simd::Arithmetic;

/// An index into the nodes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Value(pub usize);

/// An instruction in AVX2 and in AVX-512.
pub(super) type Codes = [Code; 2];

/// The elements at the loop's counter, `offset` bytes on, from the address that is argument `base` or else in the frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Access {
    pub base: Option<usize>,
    pub offset: i64,
    pub dtype: DType,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Op {
    /// These bits in every lane.
    Constant(u32),
    /// 0.0, 1.0, 2.0 and so on.
    LaneNumbers,
    /// This word in every lane.
    Argument(usize),
    /// A register that keeps its contents from round to round.
    Carried(usize),
    /// `(carried, new contents)`.
    Carry,
    /// An instruction that takes the result, the operands and perhaps an immediate, in that order.
    Apply(Codes, Option<u8>),
    Fma,
    Select,
    /// `(mask?)`. It gives an `f16` as a float, and other narrow types as their bits.
    Load(Access),
    /// `(value, mask?)`, the reverse.
    Store(Access),
    Fetch(Access),
    /// Hands lane 0 of its operand to the caller.
    Result(usize),
}

impl Op {
    /// Whether it can be had at any time from memory that never changes.
    pub fn is_invariant(self) -> bool {
        matches!(self, Op::Constant(_) | Op::LaneNumbers | Op::Argument(_))
    }

    /// Whether it is computed where it stands, and not before the loop or where it is needed.
    pub fn is_in_order(self) -> bool {
        !self.is_invariant() && !matches!(self, Op::Carried(_))
    }
}

pub(super) struct Node {
    pub op: Op,
    pub operands: Vec<Value>,
    pub is_mask: bool,
}

#[derive(Default)]
struct Trace {
    nodes: Vec<Node>,
    /// The nodes that stand only once.
    shared: HashMap<(Op, bool), Value>,
}

std::thread_local! {
    /// The functions of `Arithmetic` take no `self` to keep it in.
    static TRACE: RefCell<Trace> = RefCell::default();
}

pub(super) fn record(op: Op, operands: &[Value], is_mask: bool) -> Value {
    TRACE.with_borrow_mut(|trace| {
        let new = Value(trace.nodes.len());
        let value = if op.is_in_order() { new } else { *trace.shared.entry((op, is_mask)).or_insert(new) };
        if value == new {
            trace.nodes.push(Node { op, operands: operands.to_vec(), is_mask });
        }
        value
    })
}

/// Looks at the nodes so far.
pub(super) fn with_nodes<T>(look: impl FnOnce(&[Node]) -> T) -> T {
    TRACE.with_borrow(|trace| look(&trace.nodes))
}

/// Ends the trace.
pub(super) fn take_nodes() -> Vec<Node> {
    TRACE.take().nodes
}

fn vector(codes: Codes, operands: &[Value]) -> Value {
    record(Op::Apply(codes, None), operands, false)
}

fn with_immediate(codes: Codes, operands: &[Value], immediate: u32) -> Value {
    record(Op::Apply(codes, Some(immediate as u8)), operands, false)
}

fn logic(codes: Codes, a: Value, b: Value) -> Value {
    record(Op::Apply(codes, None), &[a, b], true)
}

/// The predicates are those of Intel's manual under `CMPPS`.
fn compare(predicate: u8, a: Value, b: Value) -> Value {
    let codes = [VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae];
    record(Op::Apply(codes, Some(predicate)), &[a, b], true)
}

/// Mode 0 is to the nearest, 1 down and 2 up. Bit 3 keeps it from signalling.
fn round(mode: u32, a: Value) -> Value {
    with_immediate([VEX_Vroundps_ymm_ymmm256_imm8, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae], &[a], mode | 8)
}

/// Exchanges each lane with the one that is `distance` away, a power of two.
pub(super) fn swap_lanes(a: Value, distance: usize, lanes: usize) -> Value {
    let within = [VEX_Vpermilps_ymm_ymmm256_imm8, EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8];
    let across = [VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8];
    // Two bits choose the source of each of four lanes, or of four groups of them.
    let (neighbours, pairs) = (0b10_11_00_01, 0b01_00_11_10);
    match (distance, lanes) {
        (1, _) => with_immediate(within, &[a], neighbours),
        (2, _) => with_immediate(within, &[a], pairs),
        (4, 8) => with_immediate(across, &[a, a], 1),
        (4, _) => with_immediate(across, &[a, a], neighbours),
        _ => with_immediate(across, &[a, a], pairs),
    }
}

/// `extreme` of two operands, or NaN where either is. It gives its second operand where they are equal or unordered.
unsafe fn with_nan(extreme: unsafe fn(Value, Value) -> Value, a: Value, b: Value) -> Value {
    let number = |value: Value| match with_nodes(|nodes| nodes[value.0].op) {
        Op::Constant(bits) => Some(f32::from_bits(bits)).filter(|number| !number.is_nan()),
        _ => None,
    };
    match (number(a), number(b)) {
        (Some(_), _) => extreme(a, b),
        // Only zeros are equal and yet differ.
        (_, Some(constant)) if constant != 0.0 => extreme(b, a),
        _ => Traced::select(Traced::eq(a, a), extreme(a, b), a),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Traced;

macro_rules! operations {
    ($($name:ident($($argument:ident $(: $type:ty)?),*) = $value:expr;)*) => {
        $(unsafe fn $name($($argument: operations!(@type $($type)?)),*) -> Value { $value })*
    };
    (@type) => { Value };
    (@type $type:ty) => { $type };
}

const AND: Codes = [VEX_Vandps_ymm_ymm_ymmm256, EVEX_Vandps_zmm_k1z_zmm_zmmm512b32];
const OR: Codes = [VEX_Vorps_ymm_ymm_ymmm256, EVEX_Vorps_zmm_k1z_zmm_zmmm512b32];
const XOR: Codes = [VEX_Vxorps_ymm_ymm_ymmm256, EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32];

impl Arithmetic for Traced {
    type Float = Value;
    type Int = Value;
    type Mask = Value;

    operations! {
        splat(x: f32) = record(Op::Constant(x.to_bits()), &[], false);
        add(a, b) = vector([VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er], &[a, b]);
        sub(a, b) = vector([VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er], &[a, b]);
        mul(a, b) = vector([VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er], &[a, b]);
        div(a, b) = vector([VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er], &[a, b]);
        neg(a) = vector(XOR, &[a, Self::int_splat(i32::MIN)]);
        abs(a) = vector(AND, &[a, Self::int_splat(i32::MAX)]);
        sqrt(a) = vector([VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er], &[a]);
        fma(a, b, c) = record(Op::Fma, &[a, b, c], false);
        round(a) = round(0, a);
        floor(a) = round(1, a);
        ceil(a) = round(2, a);
        max(a, b) = vector([VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae], &[a, b]);
        min(a, b) = vector([VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae], &[a, b]);
        maximum(a, b) = with_nan(Self::max, a, b);
        minimum(a, b) = with_nan(Self::min, a, b);

        eq(a, b) = compare(0x00, a, b);
        ne(a, b) = compare(0x04, a, b);
        lt(a, b) = compare(0x11, a, b);
        le(a, b) = compare(0x12, a, b);
        select(mask, a, b) = record(Op::Select, &[mask, a, b], false);
        mask_and(a, b) = logic([AND[0], VEX_Kandw_kr_kr_kr], a, b);
        mask_or(a, b) = logic([OR[0], VEX_Korw_kr_kr_kr], a, b);
        mask_xor(a, b) = logic([XOR[0], VEX_Kxorw_kr_kr_kr], a, b);

        to_bits(a) = a;
        from_bits(a) = a;
        from_int(a) = vector([VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er], &[a]);
        int_splat(x: i32) = record(Op::Constant(x as u32), &[], false);
        int_add(a, b) = vector([VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32], &[a, b]);
        int_sub(a, b) = vector([VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32], &[a, b]);
        int_and(a, b) = vector(AND, &[a, b]);
        int_or(a, b) = vector(OR, &[a, b]);
        int_shl(a, n: u32) = with_immediate([VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8], &[a], n);
        int_shr(a, n: u32) = with_immediate([VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8], &[a], n);
        int_sar(a, n: u32) = with_immediate([VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8], &[a], n);
    }
}
