//! The logical vector as four NEON registers.

use core::arch::aarch64::*;
use core::arch::asm;

use super::{Arithmetic, Isa, LANES, Simd, methods, round_to_bf16};

#[derive(Clone, Copy, Debug)]
pub struct Neon;

type F = [float32x4_t; 4];
type I = [uint32x4_t; 4];
/// All ones in a true lane.
type M = [uint32x4_t; 4];

/// Applies an intrinsic to each register of its operands, followed by any operand that all share.
macro_rules! each {
    ($function:expr, $($operand:ident),* $(; $shared:expr)?) => {[
        $function($($operand[0]),* $(, $shared)?),
        $function($($operand[1]),* $(, $shared)?),
        $function($($operand[2]),* $(, $shared)?),
        $function($($operand[3]),* $(, $shared)?),
    ]};
}

macro_rules! reduce {
    ($a:ident, $combine:ident) => {{
        let four = $combine($combine($a[0], $a[2]), $combine($a[1], $a[3]));
        let two = $combine(four, vextq_f32::<2>(four, four));
        vgetq_lane_f32::<0>($combine(two, vdupq_laneq_f32::<1>(two)))
    }};
}

#[inline(always)]
unsafe fn signed(a: I) -> [int32x4_t; 4] {
    each!(vreinterpretq_s32_u32, a)
}

#[inline(always)]
unsafe fn unsigned(a: [int32x4_t; 4]) -> I {
    each!(vreinterpretq_u32_s32, a)
}

#[inline(always)]
unsafe fn load_halves(from: *const u16) -> [uint16x4_t; 4] {
    from.cast::<[uint16x4_t; 4]>().read_unaligned()
}

#[inline(always)]
unsafe fn store_halves(to: *mut u16, halves: [uint16x4_t; 4]) {
    to.cast::<[uint16x4_t; 4]>().write_unaligned(halves)
}

#[inline(always)]
unsafe fn widen_f16(half: uint16x4_t) -> float32x4_t {
    let wide;
    asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) half, options(pure, nomem, nostack));
    wide
}

#[inline(always)]
unsafe fn narrow_f16(wide: float32x4_t) -> uint16x4_t {
    let half;
    asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) half, in(vreg) wide, options(pure, nomem, nostack));
    half
}

#[inline(always)]
unsafe fn mask_bytes(a: M) -> uint8x16_t {
    let words = each!(vmovn_u32, a);
    vcombine_u8(vmovn_u16(vcombine_u16(words[0], words[1])), vmovn_u16(vcombine_u16(words[2], words[3])))
}

impl Arithmetic for Neon {
    type Float = F;
    type Int = I;
    type Mask = M;

    methods! {
        fn splat(x: f32) -> F { [vdupq_n_f32(x); 4] }
        fn add(a: F, b: F) -> F { each!(vaddq_f32, a, b) }
        fn sub(a: F, b: F) -> F { each!(vsubq_f32, a, b) }
        fn mul(a: F, b: F) -> F { each!(vmulq_f32, a, b) }
        fn div(a: F, b: F) -> F { each!(vdivq_f32, a, b) }
        fn neg(a: F) -> F { each!(vnegq_f32, a) }
        fn abs(a: F) -> F { each!(vabsq_f32, a) }
        fn sqrt(a: F) -> F { each!(vsqrtq_f32, a) }
        fn fma(a: F, b: F, c: F) -> F { each!(vfmaq_f32, c, a, b) }
        fn floor(a: F) -> F { each!(vrndmq_f32, a) }
        fn ceil(a: F) -> F { each!(vrndpq_f32, a) }
        fn round(a: F) -> F { each!(vrndnq_f32, a) }
        fn max(a: F, b: F) -> F { each!(vmaxq_f32, a, b) }
        fn min(a: F, b: F) -> F { each!(vminq_f32, a, b) }
        fn maximum(a: F, b: F) -> F { Self::max(a, b) }
        fn minimum(a: F, b: F) -> F { Self::min(a, b) }

        fn eq(a: F, b: F) -> M { each!(vceqq_f32, a, b) }
        fn ne(a: F, b: F) -> M { Self::mask_not(Self::eq(a, b)) }
        fn lt(a: F, b: F) -> M { each!(vcltq_f32, a, b) }
        fn le(a: F, b: F) -> M { each!(vcleq_f32, a, b) }
        fn select(mask: M, a: F, b: F) -> F { each!(vbslq_f32, mask, a, b) }

        fn mask_and(a: M, b: M) -> M { Self::int_and(a, b) }
        fn mask_or(a: M, b: M) -> M { Self::int_or(a, b) }
        fn mask_xor(a: M, b: M) -> M { Self::int_xor(a, b) }

        fn to_bits(a: F) -> I { each!(vreinterpretq_u32_f32, a) }
        fn from_bits(a: I) -> F { each!(vreinterpretq_f32_u32, a) }
        fn from_int(a: I) -> F {
            let a = signed(a);
            each!(vcvtq_f32_s32, a)
        }
        fn int_splat(x: i32) -> I { [vdupq_n_u32(x as u32); 4] }
        fn int_add(a: I, b: I) -> I { each!(vaddq_u32, a, b) }
        fn int_sub(a: I, b: I) -> I { each!(vsubq_u32, a, b) }
        fn int_and(a: I, b: I) -> I { each!(vandq_u32, a, b) }
        fn int_or(a: I, b: I) -> I { each!(vorrq_u32, a, b) }
        fn int_shl(a: I, bits: u32) -> I { each!(vshlq_u32, a; vdupq_n_s32(bits as i32)) }
        fn int_shr(a: I, bits: u32) -> I { each!(vshlq_u32, a; vdupq_n_s32(-(bits as i32))) }
        fn int_sar(a: I, bits: u32) -> I {
            let a = signed(a);
            unsigned(each!(vshlq_s32, a; vdupq_n_s32(-(bits as i32))))
        }
    }
}

impl Simd for Neon {
    const ISA: Isa = Isa::Neon;
    const FUSED: bool = true;

    methods! {
        fn first(a: F) -> f32 { vgetq_lane_f32::<0>(a[0]) }
        fn scalar_fma(a: f32, b: f32, c: f32) -> f32 {
            vget_lane_f32::<0>(vfma_f32(vdup_n_f32(c), vdup_n_f32(a), vdup_n_f32(b)))
        }

        fn mask_splat(x: bool) -> M { Self::int_splat(-i32::from(x)) }
        fn mask_first(n: usize) -> M { Self::int_lt(Self::lane_numbers(), Self::int_splat(n as i32)) }
        fn mask_bits(a: M) -> u16 {
            let bits = vandq_u8(mask_bytes(a), vreinterpretq_u8_u64(vdupq_n_u64(0x8040_2010_0804_0201)));
            u16::from_le_bytes([vaddv_u8(vget_low_u8(bits)), vaddv_u8(vget_high_u8(bits))])
        }
        fn mask_any(a: M) -> bool { vmaxvq_u32(vorrq_u32(vorrq_u32(a[0], a[1]), vorrq_u32(a[2], a[3]))) != 0 }

        fn reduce_sum(a: F) -> f32 { reduce!(a, vaddq_f32) }
        fn reduce_product(a: F) -> f32 { reduce!(a, vmulq_f32) }
        fn reduce_max(a: F) -> f32 { reduce!(a, vmaxq_f32) }
        fn transpose(rows: &mut [F; LANES]) {
            let source = *rows;
            for i in 0..4 {
                for j in 0..4 {
                    let (w, x) = (source[4 * i][j], source[4 * i + 1][j]);
                    let (y, z) = (source[4 * i + 2][j], source[4 * i + 3][j]);
                    let (a, b, c, d) = (vzip1q_f32(w, y), vzip2q_f32(w, y), vzip1q_f32(x, z), vzip2q_f32(x, z));
                    rows[4 * j][i] = vzip1q_f32(a, c);
                    rows[4 * j + 1][i] = vzip2q_f32(a, c);
                    rows[4 * j + 2][i] = vzip1q_f32(b, d);
                    rows[4 * j + 3][i] = vzip2q_f32(b, d);
                }
            }
        }

        fn to_int(a: F) -> I { unsigned(each!(vcvtq_s32_f32, a)) }
        fn int_mul(a: I, b: I) -> I { each!(vmulq_u32, a, b) }
        fn int_xor(a: I, b: I) -> I { each!(veorq_u32, a, b) }
        fn int_eq(a: I, b: I) -> M { each!(vceqq_u32, a, b) }
        fn int_lt(a: I, b: I) -> M {
            let (a, b) = (signed(a), signed(b));
            each!(vcltq_s32, a, b)
        }

        fn prefetch(address: *const u8) {
            asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
        fn load(from: *const f32) -> F {
            [vld1q_f32(from), vld1q_f32(from.add(4)), vld1q_f32(from.add(8)), vld1q_f32(from.add(12))]
        }
        fn store(to: *mut f32, a: F) {
            let addresses = [to, to.add(4), to.add(8), to.add(12)];
            let _ = each!(vst1q_f32, addresses, a);
        }
        fn load_f16(from: *const u16) -> F {
            let halves = load_halves(from);
            each!(widen_f16, halves)
        }
        fn store_f16(to: *mut u16, a: F) { store_halves(to, each!(narrow_f16, a)) }
        fn load_bf16(from: *const u16) -> F {
            let halves = load_halves(from);
            Self::from_bits(each!(vshll_n_u16::<16>, halves))
        }
        fn store_bf16(to: *mut u16, a: F) {
            let rounded = round_to_bf16::<Self>(a);
            store_halves(to, each!(vmovn_u32, rounded))
        }
        fn load_bool(from: *const u8) -> M {
            let (low, high) = (vmovl_u8(vld1_u8(from)), vmovl_u8(vld1_u8(from.add(8))));
            let words = [vget_low_u16(low), vget_high_u16(low), vget_low_u16(high), vget_high_u16(high)];
            let lanes = each!(vmovl_u16, words);
            each!(vtstq_u32, lanes, lanes)
        }
        fn store_bool(to: *mut u8, a: M) { vst1q_u8(to, vshrq_n_u8::<7>(mask_bytes(a))) }
    }
}
