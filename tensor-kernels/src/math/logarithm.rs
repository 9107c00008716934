//! Logarithms. Each writes its argument as `2^n (1 + f)` with `1 + f` between the square roots of 1/2 and 2.

use core::f32::consts::{FRAC_1_SQRT_2, LN_2};

use super::polynomial;
use crate::simd::Arithmetic;

/// `n` and `f`, for a positive normal `x`.
#[inline(always)]
unsafe fn split<S: Arithmetic>(x: S::Float) -> (S::Float, S::Float) {
    let bits = S::to_bits(x);
    let n = S::int_sar(S::int_sub(bits, S::to_bits(S::splat(FRAC_1_SQRT_2))), 23);
    (S::from_int(n), S::sub(S::from_bits(S::int_sub(bits, S::int_shl(n, 23))), S::splat(1.0)))
}

/// `(log(1 + f) - f) / f^2`.
#[inline(always)]
unsafe fn curvature<S: Arithmetic>(f: S::Float) -> S::Float {
    polynomial!(f; 0.08739429, -0.14309408, 0.14916946, -0.16570106, 0.1996215, -0.25001782, 0.33333948, -0.4999999)
}

/// `result` where `x` is positive and finite, and otherwise what the logarithm of `x` is.
#[inline(always)]
unsafe fn with_special_values<S: Arithmetic>(x: S::Float, result: S::Float) -> S::Float {
    let zero = S::splat(0.0);
    let result = S::select(S::lt(x, S::splat(f32::INFINITY)), result, x);
    let result = S::select(S::lt(x, zero), S::splat(f32::NAN), result);
    S::select(S::eq(x, zero), S::splat(f32::NEG_INFINITY), result)
}

/// The natural logarithm.
#[inline(always)]
pub unsafe fn log<S: Arithmetic>(x: S::Float) -> S::Float {
    let subnormal = S::lt(x, S::splat(f32::MIN_POSITIVE));
    let (n, f) = split::<S>(S::select(subnormal, S::mul(x, S::splat((1 << 23) as f32)), x));
    let n = S::select(subnormal, S::sub(n, S::splat(23.0)), n);
    with_special_values::<S>(x, S::fma(n, S::splat(LN_2), S::fma(S::mul(f, f), curvature::<S>(f), f)))
}

/// `log(1 + x)`.
#[inline(always)]
pub unsafe fn log1p<S: Arithmetic>(x: S::Float) -> S::Float {
    let one = S::splat(1.0);
    let sum = S::add(x, one);
    let (n, f) = split::<S>(sum);
    // What rounding the sum lost, times the logarithm's slope there.
    let lost = S::div(S::sub(x, S::sub(sum, one)), sum);
    let result = S::fma(n, S::splat(LN_2), S::add(S::fma(S::mul(f, f), curvature::<S>(f), lost), f));
    S::select(S::eq(sum, one), x, with_special_values::<S>(sum, result))
}
