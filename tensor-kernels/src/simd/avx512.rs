//! The logical vector as one AVX-512 register.

use core::arch::x86_64::*;

use super::avx2::reduce_eight;
use super::{Arithmetic, Isa, LANES, Simd, gather, methods, round_to_bf16, scatter};

#[derive(Clone, Copy, Debug)]
pub struct Avx512;

type F = __m512;
type I = __m512i;
type M = __mmask16;

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

macro_rules! reduce {
    ($a:ident, $eight:ident, $four:ident) => {
        reduce_eight!($eight(_mm512_castps512_ps256($a), _mm512_extractf32x8_ps::<1>($a)), $four)
    };
}

/// The elements that `n` lanes at a stride of 2 touch in each of two consecutive vectors.
#[inline(always)]
fn even_lanes(n: usize) -> (M, M) {
    let bits = ((1u64 << (2 * n)) - 1) & 0x5555_5555;
    (bits as M, (bits >> 16) as M)
}

#[inline(always)]
unsafe fn widen_bf16(a: __m256i) -> F {
    _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(a)))
}

impl Arithmetic for Avx512 {
    type Float = F;
    type Int = I;
    type Mask = M;

    methods! {
        fn splat(x: f32) -> F { _mm512_set1_ps(x) }
        fn add(a: F, b: F) -> F { _mm512_add_ps(a, b) }
        fn sub(a: F, b: F) -> F { _mm512_sub_ps(a, b) }
        fn mul(a: F, b: F) -> F { _mm512_mul_ps(a, b) }
        fn div(a: F, b: F) -> F { _mm512_div_ps(a, b) }
        fn neg(a: F) -> F { _mm512_xor_ps(a, _mm512_set1_ps(-0.0)) }
        fn abs(a: F) -> F { _mm512_abs_ps(a) }
        fn sqrt(a: F) -> F { _mm512_sqrt_ps(a) }
        fn fma(a: F, b: F, c: F) -> F { _mm512_fmadd_ps(a, b, c) }
        fn floor(a: F) -> F { _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(a) }
        fn ceil(a: F) -> F { _mm512_roundscale_ps::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(a) }
        fn round(a: F) -> F { _mm512_roundscale_ps::<NEAREST>(a) }
        fn max(a: F, b: F) -> F { _mm512_max_ps(a, b) }
        fn min(a: F, b: F) -> F { _mm512_min_ps(a, b) }

        fn eq(a: F, b: F) -> M { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b) }
        fn ne(a: F, b: F) -> M { _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(a, b) }
        fn lt(a: F, b: F) -> M { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b) }
        fn le(a: F, b: F) -> M { _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b) }
        fn select(mask: M, a: F, b: F) -> F { _mm512_mask_blend_ps(mask, b, a) }

        fn mask_and(a: M, b: M) -> M { a & b }
        fn mask_or(a: M, b: M) -> M { a | b }
        fn mask_xor(a: M, b: M) -> M { a ^ b }

        fn to_bits(a: F) -> I { _mm512_castps_si512(a) }
        fn from_bits(a: I) -> F { _mm512_castsi512_ps(a) }
        fn from_int(a: I) -> F { _mm512_cvtepi32_ps(a) }
        fn int_splat(x: i32) -> I { _mm512_set1_epi32(x) }
        fn int_add(a: I, b: I) -> I { _mm512_add_epi32(a, b) }
        fn int_sub(a: I, b: I) -> I { _mm512_sub_epi32(a, b) }
        fn int_and(a: I, b: I) -> I { _mm512_and_epi32(a, b) }
        fn int_or(a: I, b: I) -> I { _mm512_or_epi32(a, b) }
        fn int_shl(a: I, bits: u32) -> I { _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn int_shr(a: I, bits: u32) -> I { _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn int_sar(a: I, bits: u32) -> I { _mm512_srav_epi32(a, _mm512_set1_epi32(bits as i32)) }
    }
}

impl Simd for Avx512 {
    const ISA: Isa = Isa::Avx512;
    const FUSED: bool = true;

    methods! {
        fn first(a: F) -> f32 { _mm512_cvtss_f32(a) }
        fn scalar_fma(a: f32, b: f32, c: f32) -> f32 { super::Avx2::scalar_fma(a, b, c) }
        fn scale(a: F, n: F) -> F { _mm512_scalef_ps(a, n) }

        fn mask_splat(x: bool) -> M { M::from(x).wrapping_neg() }
        fn mask_first(n: usize) -> M { ((1u32 << n) - 1) as M }
        fn mask_bits(a: M) -> u16 { a }

        fn reduce_sum(a: F) -> f32 { reduce!(a, _mm256_add_ps, _mm_add_ps) }
        fn reduce_sums(a: [F; 4]) -> [f32; 4] {
            let [a, b, c, d] = a;
            let first = _mm512_add_ps(_mm512_shuffle_f32x4::<0x44>(a, b), _mm512_shuffle_f32x4::<0xee>(a, b));
            let second = _mm512_add_ps(_mm512_shuffle_f32x4::<0x44>(c, d), _mm512_shuffle_f32x4::<0xee>(c, d));
            let (low, high) = (_mm512_shuffle_f32x4::<0x88>(first, second), _mm512_shuffle_f32x4::<0xdd>(first, second));
            let fours = _mm512_add_ps(low, high);
            let twos = _mm512_add_ps(fours, _mm512_permute_ps::<0xee>(fours));
            let ones = _mm512_add_ps(twos, _mm512_movehdup_ps(twos));
            core::mem::transmute(_mm512_castps512_ps128(_mm512_permutexvar_ps(Self::int_shl(Self::lane_numbers(), 2), ones)))
        }
        fn reduce_product(a: F) -> f32 { reduce!(a, _mm256_mul_ps, _mm_mul_ps) }
        fn reduce_max(a: F) -> f32 {
            if Self::ne(a, a) != 0 { f32::NAN } else { reduce!(a, _mm256_max_ps, _mm_max_ps) }
        }

        fn to_int(a: F) -> I { _mm512_cvttps_epi32(a) }
        fn int_mul(a: I, b: I) -> I { _mm512_mullo_epi32(a, b) }
        fn int_xor(a: I, b: I) -> I { _mm512_xor_epi32(a, b) }
        fn int_rotate_left(a: I, bits: u32) -> I { _mm512_rolv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn int_eq(a: I, b: I) -> M { _mm512_cmpeq_epi32_mask(a, b) }
        fn int_lt(a: I, b: I) -> M { _mm512_cmplt_epi32_mask(a, b) }

        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_to_l2(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        fn load(from: *const f32) -> F { _mm512_loadu_ps(from) }
        fn store(to: *mut f32, a: F) { _mm512_storeu_ps(to, a) }
        fn load_f16(from: *const u16) -> F { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
        fn store_f16(to: *mut u16, a: F) { _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<NEAREST>(a)) }
        fn load_bf16(from: *const u16) -> F { widen_bf16(_mm256_loadu_si256(from.cast())) }
        fn store_bf16(to: *mut u16, a: F) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(round_to_bf16::<Self>(a)))
        }
        fn load_bool(from: *const u8) -> M { _mm_cmpneq_epi8_mask(_mm_loadu_si128(from.cast()), _mm_setzero_si128()) }
        fn store_bool(to: *mut u8, a: M) { _mm_storeu_si128(to.cast(), _mm_maskz_set1_epi8(a, 1)) }

        fn load_partial(from: *const f32, n: usize) -> F { _mm512_maskz_loadu_ps(Self::mask_first(n), from) }
        fn store_partial(to: *mut f32, a: F, n: usize) { _mm512_mask_storeu_ps(to, Self::mask_first(n), a) }
        fn load_f16_partial(from: *const u16, n: usize) -> F {
            _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(Self::mask_first(n), from.cast()))
        }
        fn store_f16_partial(to: *mut u16, a: F, n: usize) {
            _mm256_mask_storeu_epi16(to.cast(), Self::mask_first(n), _mm512_cvtps_ph::<NEAREST>(a))
        }
        fn load_bf16_partial(from: *const u16, n: usize) -> F {
            widen_bf16(_mm256_maskz_loadu_epi16(Self::mask_first(n), from.cast()))
        }
        fn store_bf16_partial(to: *mut u16, a: F, n: usize) {
            _mm256_mask_storeu_epi16(to.cast(), Self::mask_first(n), _mm512_cvtepi32_epi16(round_to_bf16::<Self>(a)))
        }
        fn load_bool_partial(from: *const u8, n: usize) -> M {
            _mm_cmpneq_epi8_mask(_mm_maskz_loadu_epi8(Self::mask_first(n), from.cast()), _mm_setzero_si128())
        }
        fn store_bool_partial(to: *mut u8, a: M, n: usize) {
            _mm_mask_storeu_epi8(to.cast(), Self::mask_first(n), _mm_maskz_set1_epi8(a, 1))
        }
    }

    #[inline(always)]
    unsafe fn load_strided(from: *const f32, stride: isize, n: usize) -> F {
        let offsets = Self::int_mul(Self::lane_numbers(), Self::int_splat(stride as i32));
        if stride == 2 {
            let (low, high) = even_lanes(n);
            let high = _mm512_maskz_loadu_ps(high, from.wrapping_add(LANES));
            _mm512_permutex2var_ps(_mm512_maskz_loadu_ps(low, from), offsets, high)
        } else if stride.unsigned_abs() <= i32::MAX as usize / LANES {
            _mm512_mask_i32gather_ps::<4>(_mm512_setzero_ps(), Self::mask_first(n), offsets, from)
        } else {
            Self::from_array(gather(from, stride, n))
        }
    }

    #[inline(always)]
    unsafe fn store_strided(to: *mut f32, stride: isize, a: F, n: usize) {
        if stride == 2 {
            let (low, high) = even_lanes(n);
            let sources = Self::int_shr(Self::lane_numbers(), 1);
            _mm512_mask_storeu_ps(to, low, _mm512_permutexvar_ps(sources, a));
            let sources = Self::int_add(sources, Self::int_splat(8));
            _mm512_mask_storeu_ps(to.wrapping_add(LANES), high, _mm512_permutexvar_ps(sources, a));
        } else {
            scatter(to, stride, &Self::to_array(a), n)
        }
    }

    #[inline(always)]
    unsafe fn transpose(rows: &mut [F; LANES]) {
        // Transposes the 4 by 4 blocks in place, then the 4 by 4 grid of them.
        let mut blocks = *rows;
        for i in [0, 4, 8, 12] {
            let (a, b) = (_mm512_unpacklo_ps(rows[i], rows[i + 1]), _mm512_unpackhi_ps(rows[i], rows[i + 1]));
            let (c, d) = (_mm512_unpacklo_ps(rows[i + 2], rows[i + 3]), _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]));
            blocks[i] = _mm512_shuffle_ps::<0x44>(a, c);
            blocks[i + 1] = _mm512_shuffle_ps::<0xee>(a, c);
            blocks[i + 2] = _mm512_shuffle_ps::<0x44>(b, d);
            blocks[i + 3] = _mm512_shuffle_ps::<0xee>(b, d);
        }
        for i in 0..4 {
            let a = _mm512_shuffle_f32x4::<0x88>(blocks[i], blocks[i + 4]);
            let b = _mm512_shuffle_f32x4::<0xdd>(blocks[i], blocks[i + 4]);
            let c = _mm512_shuffle_f32x4::<0x88>(blocks[i + 8], blocks[i + 12]);
            let d = _mm512_shuffle_f32x4::<0xdd>(blocks[i + 8], blocks[i + 12]);
            rows[i] = _mm512_shuffle_f32x4::<0x88>(a, c);
            rows[i + 4] = _mm512_shuffle_f32x4::<0x88>(b, d);
            rows[i + 8] = _mm512_shuffle_f32x4::<0xdd>(a, c);
            rows[i + 12] = _mm512_shuffle_f32x4::<0xdd>(b, d);
        }
    }
}
