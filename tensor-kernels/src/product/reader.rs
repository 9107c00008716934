//! How packing makes words from an operand's elements.

use super::element::Element;
use crate::simd::{LANES, Simd};

pub(super) trait Reader<E>: Copy {
    /// The words for `count` contiguous elements, and zeros in the other lanes.
    unsafe fn vector<S: Simd>(self, from: *const E, count: usize) -> S::Float;
    unsafe fn word(self, from: *const E) -> f32;
    unsafe fn prefetch<S: Simd>(self, from: *const E);
}

/// A word is its element as `f32`.
#[derive(Clone, Copy)]
pub(super) struct Plain;

impl<E: Element> Reader<E> for Plain {
    #[inline(always)]
    unsafe fn vector<S: Simd>(self, from: *const E, count: usize) -> S::Float {
        if count == LANES { E::load::<S>(from) } else { E::load_partial::<S>(from, count) }
    }

    #[inline(always)]
    unsafe fn word(self, from: *const E) -> f32 {
        (*from).widen()
    }

    #[inline(always)]
    unsafe fn prefetch<S: Simd>(self, from: *const E) {
        S::prefetch(from.cast())
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(super) use x86::Halves;

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86 {
    use core::arch::x86_64::{_mm512_cvtne2ps_pbh, _mm512_permutexvar_epi16};
    use core::mem::transmute_copy as cast;

    use tensor_abi::DType;

    use super::{Plain, Reader};
    use crate::math::to_bf16;
    use crate::product::Rounding;
    use crate::simd::{Isa, LANES, Simd};

    /// A word is a [pair](Rounding::Paired): an `f32` and the one `distance` after it, both rounded by one instruction
    /// of AVX512-BF16. That instruction flushes subnormal numbers to zero, as the multiplication would anyway.
    #[derive(Clone, Copy)]
    pub(in crate::product) struct Halves {
        distance: isize,
    }

    impl Halves {
        /// For the offsets of the two halves of a sum, if one distance lies between them all.
        #[inline]
        pub fn new(isa: Isa, dtype: DType, first: &[isize], second: &[isize]) -> Option<Self> {
            let distance = second.first()? - first.first()?;
            let differences =
                first.iter().zip(second).fold(0, |all, (first, second)| all | (second - first - distance));
            let suits = dtype == DType::F32 && first.len() == second.len() && differences == 0;
            (suits && Rounding::new(true, isa) == Rounding::Paired).then_some(Self { distance })
        }
    }

    /// The conversion gives the halves of all lanes from one vector, and then those from the other. This interleaves them.
    static INTERLEAVE: [u16; 2 * LANES] = {
        let (mut order, mut at) = ([0; 2 * LANES], 0);
        while at < 2 * LANES {
            order[at] = (at / 2 + at % 2 * LANES) as u16;
            at += 1;
        }
        order
    };

    impl Reader<f32> for Halves {
        /// `S` is AVX-512.
        #[inline(always)]
        unsafe fn vector<S: Simd>(self, from: *const f32, count: usize) -> S::Float {
            let (high, low) = (Plain.vector::<S>(from, count), Plain.vector::<S>(from.offset(self.distance), count));
            let rounded = _mm512_cvtne2ps_pbh(cast(&high), cast(&low));
            cast(&_mm512_permutexvar_epi16(cast(&INTERLEAVE), cast(&rounded)))
        }

        #[inline(always)]
        unsafe fn word(self, from: *const f32) -> f32 {
            f32::from_bits(u32::from(to_bf16(*from)) << 16 | u32::from(to_bf16(*from.offset(self.distance))))
        }

        #[inline(always)]
        unsafe fn prefetch<S: Simd>(self, from: *const f32) {
            S::prefetch(from.cast());
            S::prefetch(from.wrapping_offset(self.distance).cast());
        }
    }
}
