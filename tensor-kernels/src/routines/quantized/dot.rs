//! Each CPU's instructions for sums of products of bytes.

use crate::simd::{Arithmetic, LANES, Portable, Simd};

pub type Float<D> = <<D as Dot>::S as Arithmetic>::Float;
pub type Int<D> = <<D as Dot>::S as Arithmetic>::Int;

/// Adds to each lane the products of its four codes with four signed bytes that all lanes share. `Pairs` and
/// `Widening` need those never to be -128.
pub trait Dot {
    type S: Simd;
    /// Whether it takes codes of eight bits unsigned. Shorter ones always are.
    const UNSIGNED: bool = false;
    /// Whether sums of codes shorter than eight bits are kept in 16 bits, until [`Self::widen`] is called.
    const NARROW: bool = false;

    /// `bits` is the length of a code.
    unsafe fn add(sums: Int<Self>, codes: Int<Self>, inputs: i32, bits: u32) -> Int<Self>;

    #[inline(always)]
    unsafe fn widen(sums: Int<Self>) -> Int<Self> {
        sums
    }

    /// `sums`, computed before whatever is pinned next. Where adding is an instruction of its own, the compiler otherwise
    /// sums one row of a tile after another, and keeps the weights on the stack meanwhile.
    #[inline(always)]
    unsafe fn pin(sums: Int<Self>) -> Int<Self> {
        sums
    }
}

pub struct Plain;

impl Dot for Plain {
    type S = Portable;

    #[inline(never)]
    unsafe fn add(mut sums: [i32; LANES], codes: [i32; LANES], inputs: i32, _: u32) -> [i32; LANES] {
        for (sum, codes) in sums.iter_mut().zip(codes) {
            for (code, input) in codes.to_ne_bytes().into_iter().zip(inputs.to_ne_bytes()) {
                *sum += i32::from(code as i8) * i32::from(input as i8);
            }
        }
        sums
    }
}

/// Any instruction set multiplies bytes that it has widened to 32 bits.
pub struct Words<S>(S);

impl<S: Simd> Dot for Words<S> {
    type S = S;

    #[inline(always)]
    unsafe fn add(mut sums: S::Int, codes: S::Int, inputs: i32, _: u32) -> S::Int {
        for above in [0, 8, 16, 24] {
            let code = S::int_sar(S::int_shl(codes, above), 24);
            sums = S::int_add(sums, S::int_mul(code, S::int_splat(inputs << above >> 24)));
        }
        sums
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub use x86::*;

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86 {
    use core::arch::x86_64::*;

    use super::Dot;
    use crate::simd::{Avx2, Avx512};

    /// AVX2 adds neighbouring products of an unsigned and a signed byte in 16 bits.
    pub struct Pairs;

    /// It emits no instruction.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn pinned(mut sums: __m256i) -> __m256i {
        #[cfg(not(miri))]
        core::arch::asm!("/* {} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags));
        sums
    }

    impl Pairs {
        #[inline(always)]
        unsafe fn add_half(sums: __m256i, codes: __m256i, inputs: __m256i, bits: u32) -> __m256i {
            if bits < 8 {
                return _mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, inputs));
            }
            // Two products with unsigned codes of eight bits could overflow, so the sign moves to the input.
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(inputs, codes));
            _mm256_add_epi32(sums, Self::widen_half(pairs))
        }

        #[inline(always)]
        unsafe fn widen_half(pairs: __m256i) -> __m256i {
            _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))
        }
    }

    impl Dot for Pairs {
        type S = Avx2;
        const NARROW: bool = true;

        #[inline(always)]
        unsafe fn add(sums: [__m256i; 2], codes: [__m256i; 2], inputs: i32, bits: u32) -> [__m256i; 2] {
            let inputs = _mm256_set1_epi32(inputs);
            [Self::add_half(sums[0], codes[0], inputs, bits), Self::add_half(sums[1], codes[1], inputs, bits)]
        }

        #[inline(always)]
        unsafe fn widen(sums: [__m256i; 2]) -> [__m256i; 2] {
            [Self::widen_half(sums[0]), Self::widen_half(sums[1])]
        }

        #[inline(always)]
        unsafe fn pin(sums: [__m256i; 2]) -> [__m256i; 2] {
            [pinned(sums[0]), pinned(sums[1])]
        }
    }

    /// AVX2 also adds neighbouring products of 16-bit integers, which is slower but takes any bytes.
    pub struct Halves;

    /// The even and the odd bytes, each widened to 16 bits.
    #[inline(always)]
    unsafe fn widened(bytes: __m256i) -> [__m256i; 2] {
        [_mm256_srai_epi16(_mm256_slli_epi16(bytes, 8), 8), _mm256_srai_epi16(bytes, 8)]
    }

    impl Dot for Halves {
        type S = Avx2;

        #[inline(always)]
        unsafe fn add(mut sums: [__m256i; 2], codes: [__m256i; 2], inputs: i32, _: u32) -> [__m256i; 2] {
            let inputs = widened(_mm256_set1_epi32(inputs));
            for half in 0..2 {
                let codes = widened(codes[half]);
                let (even, odd) = (_mm256_madd_epi16(codes[0], inputs[0]), _mm256_madd_epi16(codes[1], inputs[1]));
                sums[half] = _mm256_add_epi32(sums[half], _mm256_add_epi32(even, odd));
            }
            sums
        }
    }

    /// AVX-VNNI, of CPUs without AVX-512.
    pub struct Vnni256;

    impl Dot for Vnni256 {
        type S = Avx2;
        const UNSIGNED: bool = true;

        #[inline(always)]
        unsafe fn add(sums: [__m256i; 2], codes: [__m256i; 2], inputs: i32, _: u32) -> [__m256i; 2] {
            let inputs = _mm256_set1_epi32(inputs);
            [_mm256_dpbusd_avx_epi32(sums[0], codes[0], inputs), _mm256_dpbusd_avx_epi32(sums[1], codes[1], inputs)]
        }
    }

    pub struct Vnni512;

    impl Dot for Vnni512 {
        type S = Avx512;
        const UNSIGNED: bool = true;

        #[inline(always)]
        unsafe fn add(sums: __m512i, codes: __m512i, inputs: i32, _: u32) -> __m512i {
            _mm512_dpbusd_epi32(sums, codes, _mm512_set1_epi32(inputs))
        }
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub use arm::*;

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod arm {
    use core::arch::aarch64::*;
    use core::arch::asm;

    use super::Dot;
    use crate::simd::Neon;

    /// Any NEON multiplies bytes into 16 bits, and adds neighbours.
    pub struct Widening;

    impl Dot for Widening {
        type S = Neon;

        #[inline(always)]
        unsafe fn add(mut sums: [uint32x4_t; 4], codes: [uint32x4_t; 4], inputs: i32, _: u32) -> [uint32x4_t; 4] {
            let inputs = vreinterpretq_s8_s32(vdupq_n_s32(inputs));
            for at in 0..4 {
                let codes = vreinterpretq_s8_u32(codes[at]);
                let pairs = vpaddq_s16(vmull_s8(vget_low_s8(codes), vget_low_s8(inputs)), vmull_high_s8(codes, inputs));
                sums[at] = vreinterpretq_u32_s32(vpadalq_s16(vreinterpretq_s32_u32(sums[at]), pairs));
            }
            sums
        }
    }

    pub struct Sdot;

    /// Stable Rust has no intrinsic for it.
    #[inline]
    #[target_feature(enable = "dotprod")]
    unsafe fn sdot(mut sums: uint32x4_t, a: uint32x4_t, b: int32x4_t) -> uint32x4_t {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
        sums
    }

    impl Dot for Sdot {
        type S = Neon;

        #[inline(always)]
        unsafe fn add(mut sums: [uint32x4_t; 4], codes: [uint32x4_t; 4], inputs: i32, _: u32) -> [uint32x4_t; 4] {
            for at in 0..4 {
                sums[at] = sdot(sums[at], codes[at], vdupq_n_s32(inputs));
            }
            sums
        }
    }
}
