//! Sine and cosine. Each is the sine of an angle within a quarter turn of zero.

use core::f32::consts::{FRAC_1_PI, PI};

use super::{ROUNDER, polynomial};
use crate::simd::{LANES, Simd};

/// The sine.
#[inline(always)]
pub unsafe fn sin<S: Simd>(x: S::Float) -> S::Float {
    let a = S::abs(x);
    let shifted = S::fma(a, S::splat(FRAC_1_PI), S::splat(ROUNDER));
    let angle = reduce::<S>(a, S::sub(shifted, S::splat(ROUNDER)), shifted, 0);
    let sign = S::int_and(S::to_bits(x), S::int_splat(i32::MIN));
    S::from_bits(S::int_xor(S::to_bits(reduced_sin::<S>(angle)), sign))
}

/// The cosine.
#[inline(always)]
pub unsafe fn cos<S: Simd>(x: S::Float) -> S::Float {
    let (a, half) = (S::abs(x), S::splat(0.5));
    let shifted = S::add(S::fma(a, S::splat(FRAC_1_PI), half), S::splat(ROUNDER));
    let angle = reduce::<S>(a, S::sub(S::sub(shifted, S::splat(ROUNDER)), half), shifted, 1);
    // Programs rely on `cos(0)` being 1 exactly; below this it rounds to 1.
    S::select(S::lt(a, S::splat(2.4e-4)), S::splat(1.0), reduced_sin::<S>(angle))
}

#[inline(always)]
unsafe fn reduced_sin<S: Simd>(r: S::Float) -> S::Float {
    let square = S::mul(r, r);
    let sine = S::fma(S::mul(square, r), polynomial!(square; 2.6051405e-6, -0.0001980944, 0.0083330665, -0.1666666), r);
    S::min(S::splat(1.0), S::max(S::splat(-1.0), sine))
}

/// The small angle whose sine is that of `a` plus some quarter turns: `a - n π`, negated where `parity` is odd.
#[inline(always)]
unsafe fn reduce<S: Simd>(a: S::Float, n: S::Float, parity: S::Float, quarters: u32) -> S::Float {
    let (r, limit) = if S::FUSED {
        let r = S::fma(n, S::splat(8.742278e-8), S::fma(n, S::splat(-PI), a));
        (S::fma(n, S::splat(3.430249e-15), r), 32768.0)
    } else {
        // Three parts of 12 bits, whose products with `n` are exact below the limit.
        let r = S::fma(n, S::splat(8.907169e-6), S::fma(n, S::splat(-3.1416016), a));
        (S::fma(n, S::splat(-1.2446744e-13), S::fma(n, S::splat(1.7412276e-9), r)), 4096.0)
    };
    let r = S::from_bits(S::int_xor(S::to_bits(r), S::int_shl(S::to_bits(parity), 31)));
    if !S::mask_any(S::gt(a, S::splat(limit))) {
        return r;
    }
    let mut angles = S::to_array(r);
    reduce_large(&mut angles, &S::to_array(a), limit, quarters);
    S::from_array(angles)
}

/// Redoes the lanes above `limit` in fixed point, with only those bits of `2 / π` that can affect the angle.
#[cold]
#[inline(never)]
fn reduce_large(angles: &mut [f32; LANES], arguments: &[f32; LANES], limit: f32, quarters: u32) {
    /// The first 256 bits of `2 / π`.
    const HIGH: u128 = 0xa2f9836e4e441529_fc2757d1f534ddc0;
    const LOW: u128 = 0xdb6295993c439041_fe5163abdebbc561;
    /// A whole turn is 2^128, so that whole turns wrap away.
    const QUARTER: u128 = 1 << 126;

    for (angle, &a) in angles.iter_mut().zip(arguments).filter(|&(_, &a)| a > limit) {
        let significand = u128::from(a.to_bits() & 0x7f_ffff | 0x80_0000);
        let shift = 280 - (a.to_bits() >> 23);
        let window = if shift < 128 { HIGH << (128 - shift) | LOW >> shift } else { HIGH >> (shift - 128) };
        let turn = significand.wrapping_mul(window).wrapping_add(u128::from(quarters) * QUARTER) as i128;
        let reflected = if turn.unsigned_abs() > QUARTER { i128::MIN.wrapping_sub(turn) } else { turn };
        let radians = reflected as f64 * (core::f64::consts::FRAC_PI_2 / QUARTER as f64);
        *angle = if a.is_finite() { radians as f32 } else { f32::NAN };
    }
}
