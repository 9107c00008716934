//! The logical vector as two AVX2 registers.

use core::arch::x86_64::*;

use super::{Arithmetic, Isa, LANES, Simd, methods, round_to_bf16};

#[derive(Clone, Copy, Debug)]
pub struct Avx2;

type F = [__m256; 2];
type I = [__m256i; 2];
/// All ones in a true lane.
type M = [__m256; 2];

/// Applies an intrinsic to each register of its operands, followed by any operand that both share.
macro_rules! both {
    ($function:expr, $($operand:ident),* $(; $shared:expr)?) => {
        [$function($($operand[0]),* $(, $shared)?), $function($($operand[1]),* $(, $shared)?)]
    };
}

/// The last three levels of a horizontal reduction.
macro_rules! reduce_eight {
    ($eight:expr, $combine:ident) => {{
        let eight = $eight;
        let four = $combine(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
        let two = $combine(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32($combine(two, _mm_movehdup_ps(two)))
    }};
}
pub(super) use reduce_eight;

#[inline(always)]
unsafe fn halves(from: *const u16) -> [__m128i; 2] {
    [_mm_loadu_si128(from.cast()), _mm_loadu_si128(from.add(8).cast())]
}

/// Transposes one quarter of a 16 by 16 matrix: register `from` of eight rows, into register `to` of eight others.
#[inline(always)]
unsafe fn transpose_eight(rows: &[F], from: usize, columns: &mut [F], to: usize) {
    let mut blocks = [_mm256_setzero_ps(); 8];
    for i in [0, 4] {
        let (w, x, y, z) = (rows[i][from], rows[i + 1][from], rows[i + 2][from], rows[i + 3][from]);
        let (a, b) = (_mm256_unpacklo_ps(w, x), _mm256_unpackhi_ps(w, x));
        let (c, d) = (_mm256_unpacklo_ps(y, z), _mm256_unpackhi_ps(y, z));
        blocks[i] = _mm256_shuffle_ps::<0x44>(a, c);
        blocks[i + 1] = _mm256_shuffle_ps::<0xee>(a, c);
        blocks[i + 2] = _mm256_shuffle_ps::<0x44>(b, d);
        blocks[i + 3] = _mm256_shuffle_ps::<0xee>(b, d);
    }
    for i in 0..4 {
        columns[i][to] = _mm256_permute2f128_ps::<0x20>(blocks[i], blocks[i + 4]);
        columns[i + 4][to] = _mm256_permute2f128_ps::<0x31>(blocks[i], blocks[i + 4]);
    }
}

impl Arithmetic for Avx2 {
    type Float = F;
    type Int = I;
    type Mask = M;

    methods! {
        fn splat(x: f32) -> F { [_mm256_set1_ps(x); 2] }
        fn add(a: F, b: F) -> F { both!(_mm256_add_ps, a, b) }
        fn sub(a: F, b: F) -> F { both!(_mm256_sub_ps, a, b) }
        fn mul(a: F, b: F) -> F { both!(_mm256_mul_ps, a, b) }
        fn div(a: F, b: F) -> F { both!(_mm256_div_ps, a, b) }
        fn neg(a: F) -> F { both!(_mm256_xor_ps, a; _mm256_set1_ps(-0.0)) }
        fn abs(a: F) -> F { both!(_mm256_and_ps, a; _mm256_set1_ps(f32::from_bits(0x7fff_ffff))) }
        fn sqrt(a: F) -> F { both!(_mm256_sqrt_ps, a) }
        fn fma(a: F, b: F, c: F) -> F { both!(_mm256_fmadd_ps, a, b, c) }
        fn floor(a: F) -> F { both!(_mm256_floor_ps, a) }
        fn ceil(a: F) -> F { both!(_mm256_ceil_ps, a) }
        fn round(a: F) -> F { both!(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>, a) }
        fn max(a: F, b: F) -> F { both!(_mm256_max_ps, a, b) }
        fn min(a: F, b: F) -> F { both!(_mm256_min_ps, a, b) }

        fn eq(a: F, b: F) -> M { both!(_mm256_cmp_ps::<_CMP_EQ_OQ>, a, b) }
        fn ne(a: F, b: F) -> M { both!(_mm256_cmp_ps::<_CMP_NEQ_UQ>, a, b) }
        fn lt(a: F, b: F) -> M { both!(_mm256_cmp_ps::<_CMP_LT_OQ>, a, b) }
        fn le(a: F, b: F) -> M { both!(_mm256_cmp_ps::<_CMP_LE_OQ>, a, b) }
        fn select(mask: M, a: F, b: F) -> F { both!(_mm256_blendv_ps, b, a, mask) }

        fn mask_and(a: M, b: M) -> M { both!(_mm256_and_ps, a, b) }
        fn mask_or(a: M, b: M) -> M { both!(_mm256_or_ps, a, b) }
        fn mask_xor(a: M, b: M) -> M { both!(_mm256_xor_ps, a, b) }

        fn to_bits(a: F) -> I { both!(_mm256_castps_si256, a) }
        fn from_bits(a: I) -> F { both!(_mm256_castsi256_ps, a) }
        fn from_int(a: I) -> F { both!(_mm256_cvtepi32_ps, a) }
        fn int_splat(x: i32) -> I { [_mm256_set1_epi32(x); 2] }
        fn int_add(a: I, b: I) -> I { both!(_mm256_add_epi32, a, b) }
        fn int_sub(a: I, b: I) -> I { both!(_mm256_sub_epi32, a, b) }
        fn int_and(a: I, b: I) -> I { both!(_mm256_and_si256, a, b) }
        fn int_or(a: I, b: I) -> I { both!(_mm256_or_si256, a, b) }
        fn int_shl(a: I, bits: u32) -> I { both!(_mm256_sllv_epi32, a; _mm256_set1_epi32(bits as i32)) }
        fn int_shr(a: I, bits: u32) -> I { both!(_mm256_srlv_epi32, a; _mm256_set1_epi32(bits as i32)) }
        fn int_sar(a: I, bits: u32) -> I { both!(_mm256_srav_epi32, a; _mm256_set1_epi32(bits as i32)) }
    }
}

impl Simd for Avx2 {
    const ISA: Isa = Isa::Avx2;
    const FUSED: bool = true;

    methods! {
        fn first(a: F) -> f32 { _mm256_cvtss_f32(a[0]) }
        fn scalar_fma(a: f32, b: f32, c: f32) -> f32 {
            _mm_cvtss_f32(_mm_fmadd_ss(_mm_set_ss(a), _mm_set_ss(b), _mm_set_ss(c)))
        }

        fn mask_splat(x: bool) -> M { Self::from_bits(Self::int_splat(-i32::from(x))) }
        fn mask_first(n: usize) -> M { Self::int_lt(Self::lane_numbers(), Self::int_splat(n as i32)) }
        fn mask_bits(a: M) -> u16 { (_mm256_movemask_ps(a[0]) | _mm256_movemask_ps(a[1]) << 8) as u16 }
        fn mask_any(a: M) -> bool { _mm256_movemask_ps(_mm256_or_ps(a[0], a[1])) != 0 }

        fn reduce_sum(a: F) -> f32 { reduce_eight!(_mm256_add_ps(a[0], a[1]), _mm_add_ps) }
        fn reduce_sums(a: [F; 4]) -> [f32; 4] {
            let [[a, b], [c, d], [e, f], [g, h]] = a;
            let (a, b, c, d) = (_mm256_add_ps(a, b), _mm256_add_ps(c, d), _mm256_add_ps(e, f), _mm256_add_ps(g, h));
            let even = _mm256_add_ps(_mm256_permute2f128_ps::<0x20>(a, c), _mm256_permute2f128_ps::<0x31>(a, c));
            let odd = _mm256_add_ps(_mm256_permute2f128_ps::<0x20>(b, d), _mm256_permute2f128_ps::<0x31>(b, d));
            let twos = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(even, odd), _mm256_shuffle_ps::<0xee>(even, odd));
            let (low, high) = (_mm256_castps256_ps128(twos), _mm256_extractf128_ps::<1>(twos));
            core::mem::transmute(_mm_add_ps(_mm_shuffle_ps::<0x88>(low, high), _mm_shuffle_ps::<0xdd>(low, high)))
        }
        fn reduce_product(a: F) -> f32 { reduce_eight!(_mm256_mul_ps(a[0], a[1]), _mm_mul_ps) }
        fn reduce_max(a: F) -> f32 {
            let has_nan = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(a[0], a[1])) != 0;
            if has_nan { f32::NAN } else { reduce_eight!(_mm256_max_ps(a[0], a[1]), _mm_max_ps) }
        }
        fn transpose(rows: &mut [F; LANES]) {
            let source = *rows;
            transpose_eight(&source[..8], 0, &mut rows[..8], 0);
            transpose_eight(&source[8..], 0, &mut rows[..8], 1);
            transpose_eight(&source[..8], 1, &mut rows[8..], 0);
            transpose_eight(&source[8..], 1, &mut rows[8..], 1);
        }

        fn to_int(a: F) -> I { both!(_mm256_cvttps_epi32, a) }
        fn int_mul(a: I, b: I) -> I { both!(_mm256_mullo_epi32, a, b) }
        fn int_xor(a: I, b: I) -> I { both!(_mm256_xor_si256, a, b) }
        fn int_eq(a: I, b: I) -> M { Self::from_bits(both!(_mm256_cmpeq_epi32, a, b)) }
        fn int_lt(a: I, b: I) -> M { Self::from_bits(both!(_mm256_cmpgt_epi32, b, a)) }

        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_to_l2(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        fn load(from: *const f32) -> F { [_mm256_loadu_ps(from), _mm256_loadu_ps(from.add(8))] }
        fn store(to: *mut f32, a: F) {
            _mm256_storeu_ps(to, a[0]);
            _mm256_storeu_ps(to.add(8), a[1]);
        }
        fn load_f16(from: *const u16) -> F {
            let halves = halves(from);
            both!(_mm256_cvtph_ps, halves)
        }
        fn store_f16(to: *mut u16, a: F) {
            to.cast::<[__m128i; 2]>().write_unaligned(both!(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, a))
        }
        fn load_bf16(from: *const u16) -> F {
            let halves = halves(from);
            Self::from_bits(Self::int_shl(both!(_mm256_cvtepu16_epi32, halves), 16))
        }
        fn store_bf16(to: *mut u16, a: F) {
            let [low, high] = round_to_bf16::<Self>(a);
            _mm256_storeu_si256(to.cast(), _mm256_permute4x64_epi64::<0xd8>(_mm256_packus_epi32(low, high)))
        }
        fn load_bool(from: *const u8) -> M {
            let bytes = [_mm_loadl_epi64(from.cast()), _mm_loadl_epi64(from.add(8).cast())];
            Self::int_lt(Self::int_splat(0), both!(_mm256_cvtepu8_epi32, bytes))
        }
        fn store_bool(to: *mut u8, a: M) {
            let [low, high] = Self::to_bits(a);
            let words = _mm256_permute4x64_epi64::<0xd8>(_mm256_packs_epi32(low, high));
            let bytes = _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words));
            _mm_storeu_si128(to.cast(), _mm_abs_epi8(bytes))
        }
        fn load_partial(from: *const f32, n: usize) -> F {
            let (addresses, mask) = ([from, from.wrapping_add(8)], Self::to_bits(Self::mask_first(n)));
            both!(_mm256_maskload_ps, addresses, mask)
        }
        fn store_partial(to: *mut f32, a: F, n: usize) {
            // A masked store takes a dozen cycles on AMD CPUs before Zen 4, so only one is made.
            let mask = Self::to_bits(Self::mask_first(n));
            if n < 8 {
                return _mm256_maskstore_ps(to, mask[0], a[0]);
            }
            _mm256_storeu_ps(to, a[0]);
            if n > 8 {
                _mm256_maskstore_ps(to.add(8), mask[1], a[1]);
            }
        }
    }
}
