//! `pow` and `rem`, whose intermediate values need more than the precision of `f32`.

use core::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::copy_sign;
use crate::simd::{LANES, Simd};

/// `x^y`, as C's `powf`. A result that is a float comes out exactly. Large and seldom hot, so it is a call.
#[inline(always)]
pub unsafe fn pow<S: Simd>(x: S::Float, y: S::Float) -> S::Float {
    let mut lanes = S::to_array(x);
    pow_for(S::ISA, &mut lanes, &S::to_array(y));
    S::from_array(lanes)
}

/// One lane of [`pow`], with the same bits. A loop on single numbers, such as a solver's, waits half as long for it.
#[inline(always)]
pub unsafe fn pow_one<S: Simd>(x: f32, y: f32) -> f32 {
    if x > 0.0 && x.is_finite() && y.is_finite() {
        magnitude_alone(x, y)
    } else {
        S::first(pow::<S>(S::splat(x), S::splat(y)))
    }
}

#[inline(never)]
fn magnitude_alone(x: f32, y: f32) -> f32 {
    magnitude(x, y)
}

/// `|x|^y`.
#[inline(always)]
fn magnitude(x: f32, y: f32) -> f32 {
    exp2(f64::from(y) * log2(f64::from(x.abs()))) as f32
}

/// Not generic, so that only this crate compiles the instances.
#[inline(never)]
unsafe fn pow_for(isa: crate::simd::Isa, x: &mut [f32; LANES], y: &[f32; LANES]) {
    crate::per_isa!(pow_lanes(x: &mut [f32; LANES], y: &[f32; LANES])).get(isa)(x, y)
}

#[inline(always)]
unsafe fn pow_lanes<S: Simd>(bases: &mut [f32; LANES], exponents: &[f32; LANES]) {
    let (x, y) = (S::from_array(*bases), S::from_array(*exponents));
    for (base, &exponent) in bases.iter_mut().zip(exponents) {
        *base = magnitude(*base, exponent);
    }
    let (magnitude, one, infinity) = (S::from_array(*bases), S::splat(1.0), S::splat(f32::INFINITY));
    let magnitude = S::select(S::mask_and(S::eq(S::abs(x), one), S::eq(S::abs(y), infinity)), one, magnitude);

    let half = S::mul(y, S::splat(0.5));
    let whole = S::eq(S::floor(y), y);
    let signed = S::select(S::mask_and(whole, S::ne(S::floor(half), half)), copy_sign::<S>(magnitude, x), magnitude);
    let negative = S::mask_and(S::lt(x, S::splat(0.0)), S::lt(S::neg(infinity), x));
    let result = S::select(S::mask_and(negative, S::mask_not(whole)), S::splat(f32::NAN), signed);
    *bases = S::to_array(S::select(S::mask_or(S::eq(x, one), S::eq(y, S::splat(0.0))), one, result));
}

/// [`super::ROUNDER`] for `f64`.
const ROUNDER: f64 = (3u64 << 51) as f64;

/// To 1e-12, by the series of `atanh`. No branches, so that the loop around it is vectorised.
#[inline(always)]
fn log2(x: f64) -> f64 {
    let biased = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let n = f64::from_bits(ROUNDER.to_bits() + biased) - (ROUNDER + 1023.0);
    let m = f64::from_bits(x.to_bits().wrapping_sub(biased.wrapping_sub(1023) << 52));
    let s = (m - 1.0) / (m + 1.0);
    let z = s * s;
    let series =
        cubic(z, [1.0, 3.0, 5.0, 7.0]) + (z * z) * (z * z) * (1.0 / 9.0 + z * (1.0 / 11.0) + z * z * (1.0 / 13.0));
    let result = if x < f64::INFINITY { n + 2.0 * LOG2_E * s * series } else { x };
    if x == 0.0 { f64::NEG_INFINITY } else { result }
}

/// To 1e-11 over the range of `f32`, by Taylor's series.
#[inline(always)]
fn exp2(x: f64) -> f64 {
    let x = x.clamp(-200.0, 200.0);
    let shifted = x + (ROUNDER + 1023.0);
    let r = (x - (shifted - (ROUNDER + 1023.0))) * LN_2;
    let (fourth, last) = ((r * r) * (r * r), 1.0 / 40320.0 + r * (1.0 / 362880.0));
    let series = cubic(r, [1.0, 1.0, 2.0, 6.0]) + fourth * (cubic(r, [24.0, 120.0, 720.0, 5040.0]) + fourth * last);
    series * f64::from_bits(shifted.to_bits() << 52)
}

/// `1/a + x/b + x²/c + x³/d`, in pairs that do not wait for each other as the steps of Horner's rule do.
#[inline(always)]
fn cubic(x: f64, [a, b, c, d]: [f64; 4]) -> f64 {
    (1.0 / a + x * (1.0 / b)) + x * x * (1.0 / c + x * (1.0 / d))
}

/// The exact remainder of truncating division, as C's `fmodf`.
#[inline(always)]
pub unsafe fn rem<S: Simd>(x: S::Float, y: S::Float) -> S::Float {
    if S::FUSED {
        let (a, b) = (S::abs(x), S::abs(y));
        let quotient = S::floor(S::div(a, b));
        let easy = S::mask_and(S::lt(quotient, S::splat((1 << 23) as f32)), S::lt(b, S::splat(f32::INFINITY)));
        if !S::mask_any(S::mask_not(easy)) {
            // The quotient is right or one too large, and either way the difference is a float.
            let r = S::fma(S::neg(quotient), b, a);
            return copy_sign::<S>(S::select(S::lt(r, S::splat(0.0)), S::add(r, b), r), x);
        }
    }
    let mut lanes = S::to_array(x);
    rem_lanes(&mut lanes, &S::to_array(y));
    S::from_array(lanes)
}

#[cold]
#[inline(never)]
fn rem_lanes(x: &mut [f32; LANES], y: &[f32; LANES]) {
    x.iter_mut().zip(y).for_each(|(x, y)| *x %= y);
}
