//! Elementary functions and random bits over the logical vector.
//!
//! Each function is within 4 ULP of the true value, or within 1e-37 where that is more, with or without a fused
//! multiply-add, and has C's special values. A lane's result never depends on the other lanes, so the scalar form of
//! `f` is `S::first(f::<S>(S::splat(x)))`. The polynomials are minimax fits of the error in the final result.
//!
//! # Safety
//!
//! Every generic function needs the CPU to support `S::ISA`.
#![allow(unsafe_op_in_unsafe_fn, reason = "every function here has the one contract of `Simd`")]
#![allow(clippy::missing_safety_doc, reason = "the contract is stated once, on the module")]

mod exponential;
mod logarithm;
mod power;
mod random;
#[cfg(test)]
mod tests;
mod trigonometric;

pub use exponential::{erf, exp, expm1, logistic, tanh};
pub use logarithm::{log, log1p};
pub use power::{pow, pow_one, rem};
pub use random::{hash, uniform, uniform_one};
pub use trigonometric::{cos, sin};

use crate::simd::{Arithmetic, Simd};

/// Adding this to a float below 2^22 rounds it to a whole number, which the sum holds in its low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// Horner's rule, the highest power's coefficient first. A macro, as a loop would cost every kernel build time.
macro_rules! polynomial {
    ($x:ident; $highest:expr $(, $coefficient:expr)*) => {{
        let sum = S::splat($highest);
        $(let sum = S::fma(sum, $x, S::splat($coefficient));)*
        sum
    }};
}
use polynomial;

/// The magnitude of `magnitude` with the sign of `sign`.
#[inline(always)]
unsafe fn copy_sign<S: Arithmetic>(magnitude: S::Float, sign: S::Float) -> S::Float {
    let sign = S::int_and(S::to_bits(sign), S::int_splat(i32::MIN));
    S::from_bits(S::int_or(S::to_bits(S::abs(magnitude)), sign))
}

/// `x`, in a way that the compiler cannot see through. It would otherwise keep several running sums in one vector,
/// and every step of each would wait for the shuffles.
#[inline(always)]
#[allow(unused_mut, reason = "only some targets pass it through a register")]
pub fn opaque(mut x: f32) -> f32 {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(miri)))]
    // SAFETY: it emits no instruction.
    unsafe {
        core::arch::asm!("/* {} */", inout(xmm_reg) x, options(pure, nomem, nostack, preserves_flags));
    }
    x
}

/// The difference between the exponent biases of `f32` and `f16`, in place. The conversions are written out because
/// the command builds this module with no other crate at hand.
const REBIAS: u32 = (127 - 15) << 23;

/// The value of the `f16` with these bits.
#[inline]
pub fn from_f16(bits: u16) -> f32 {
    let (sign, size) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let wide = match size {
        ..0x0400 => (size as f32 / (1 << 24) as f32).to_bits(),
        0x0400..0x7c00 => (size << 13) + REBIAS,
        _ => size << 13 | 0x7f80_0000,
    };
    f32::from_bits(sign | wide)
}

/// The bits of the nearest `f16`, ties to even.
#[inline]
pub fn to_f16(x: f32) -> u16 {
    let (sign, size) = (x.to_bits() >> 16 & 0x8000, x.abs().to_bits());
    let narrow = match size {
        // The last place of a float from 0.5 up is that of a subnormal `f16`, so the addition does the rounding.
        ..0x3880_0000 => (x.abs() + 0.5).to_bits() - 0.5f32.to_bits(),
        0x3880_0000..0x4780_0000 => (size - REBIAS + 0xfff + (size >> 13 & 1)) >> 13,
        0x4780_0000..=0x7f80_0000 => 0x7c00,
        _ => 0x7e00 | size >> 13 & 0x3ff,
    };
    (sign | narrow) as u16
}

/// The value of the `bf16` with these bits.
#[inline]
pub fn from_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// The bits of the nearest `bf16`, ties to even.
#[inline]
pub fn to_bf16(x: f32) -> u16 {
    let bits = x.to_bits();
    (if x.is_nan() { bits >> 16 | 0x40 } else { (bits + 0x7fff + (bits >> 16 & 1)) >> 16 }) as u16
}

/// The value of the nearest `f16`.
#[inline]
pub fn round_f16(x: f32) -> f32 {
    from_f16(to_f16(x))
}

/// The value of the nearest `bf16`.
#[inline]
pub fn round_bf16(x: f32) -> f32 {
    from_bf16(to_bf16(x))
}

/// Each lane rounded to `f16` and widened again.
#[inline(always)]
pub unsafe fn as_f16<S: Simd>(x: S::Float) -> S::Float {
    let mut narrow = [0; crate::simd::LANES];
    S::store_f16(narrow.as_mut_ptr(), x);
    S::load_f16(narrow.as_ptr())
}

/// Each lane rounded to `bf16` and widened again.
#[inline(always)]
pub unsafe fn as_bf16<S: Simd>(x: S::Float) -> S::Float {
    let mut narrow = [0; crate::simd::LANES];
    S::store_bf16(narrow.as_mut_ptr(), x);
    S::load_bf16(narrow.as_ptr())
}
