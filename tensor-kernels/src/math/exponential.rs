//! `exp` and the functions built on it. Each writes its argument as `n ln 2 + r` with `|r| <= ln 2 / 2`.

use core::f32::consts::{LN_2, LOG2_E};

use super::{ROUNDER, copy_sign, polynomial};
use crate::simd::Arithmetic;

/// The first 15 bits of `ln 2`, so that its product with any `n` is exact.
const LN_2_HIGH: f32 = 0.69314575;
const LN_2_LOW: f32 = 1.4286068e-6;

/// `e^89` is past the largest float, and `n` is still 128.
const OVERFLOW: f32 = 89.0;

/// `n`, and the float whose biased exponent is `n + bias`.
#[inline(always)]
unsafe fn split<S: Arithmetic>(x: S::Float, bias: f32) -> (S::Float, S::Float) {
    let rounder = S::splat(ROUNDER + bias);
    let shifted = S::fma(x, S::splat(LOG2_E), rounder);
    (S::sub(shifted, rounder), S::from_bits(S::int_shl(S::to_bits(shifted), 23)))
}

#[inline(always)]
unsafe fn remainder<S: Arithmetic>(x: S::Float, n: S::Float) -> S::Float {
    S::fma(n, S::splat(-LN_2_LOW), S::fma(n, S::splat(-LN_2_HIGH), x))
}

#[inline(always)]
unsafe fn reduced_expm1<S: Arithmetic>(r: S::Float) -> S::Float {
    S::fma(S::mul(r, r), polynomial!(r; 0.0013870646, 0.008366259, 0.041667435, 0.16666546, 0.49999997), r)
}

/// `expm1` for a function that flattens out as `|x|` grows toward 20, and so forgives a one-part `ln 2`.
#[inline(always)]
unsafe fn saturating_expm1<S: Arithmetic>(x: S::Float) -> S::Float {
    let (n, power) = split::<S>(x, 127.0);
    S::fma(power, reduced_expm1::<S>(S::fma(n, S::splat(-LN_2), x)), S::sub(power, S::splat(1.0)))
}

/// `e^x`. Results below 1.7e-38 are zero: subnormal numbers would slow down this and every later operation.
#[inline(always)]
pub unsafe fn exp<S: Arithmetic>(x: S::Float) -> S::Float {
    // `2^(n - 1)` is finite at the upper limit and is zero at the lower, so the polynomial is for `2 e^r`.
    let x = S::min(S::splat(OVERFLOW), S::max(S::splat(-87.3), x));
    let (n, half_power) = split::<S>(x, 126.0);
    let r = remainder::<S>(x, n);
    S::mul(half_power, polynomial!(r; 0.016578967, 0.083796315, 0.333353, 0.99998295, 1.9999994, 2.0))
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub unsafe fn logistic<S: Arithmetic>(x: S::Float) -> S::Float {
    S::div(S::splat(1.0), S::add(S::splat(1.0), exp::<S>(S::neg(x))))
}

/// `e^x - 1`.
#[inline(always)]
pub unsafe fn expm1<S: Arithmetic>(x: S::Float) -> S::Float {
    let bounded = S::min(S::splat(OVERFLOW), S::max(S::splat(-20.0), x));
    let (n, half_power) = split::<S>(bounded, 126.0);
    let half = S::fma(half_power, reduced_expm1::<S>(remainder::<S>(bounded, n)), S::sub(half_power, S::splat(0.5)));
    copy_sign::<S>(S::add(half, half), x)
}

/// The hyperbolic tangent; exactly ±1 beyond ±10.
#[inline(always)]
pub unsafe fn tanh<S: Arithmetic>(x: S::Float) -> S::Float {
    let a = S::min(S::splat(10.0), S::abs(x));
    let e = saturating_expm1::<S>(S::add(a, a));
    copy_sign::<S>(S::div(e, S::add(e, S::splat(2.0))), x)
}

/// The error function; exactly ±1 beyond ±4.
#[inline(always)]
pub unsafe fn erf<S: Arithmetic>(x: S::Float) -> S::Float {
    // The logarithm of `erfc` is close to a polynomial, and `expm1` keeps small arguments accurate: one range will do.
    let a = S::min(S::splat(4.0), S::abs(x));
    let slope = polynomial!(a; 3.416621e-5, -0.00033930823, 0.001151269, 0.00032086277, -0.019386366, 0.1028308,
        0.63661504, 0.12837923);
    copy_sign::<S>(saturating_expm1::<S>(S::neg(S::fma(a, slope, a))), x)
}
