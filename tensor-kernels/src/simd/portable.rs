//! The logical vector as an array, with no intrinsics and no math library.

use core::array::from_fn;

use crate::math::{from_f16, to_bf16, to_f16};

use super::{Arithmetic, Isa, LANES, Simd, gather};

#[derive(Clone, Copy, Debug)]
pub struct Portable;

type F = [f32; LANES];
type I = [i32; LANES];
/// Lane `i` in bit `i`.
type M = u16;

/// Where a vector instruction set is the rule, this one is a fallback that should cost little build time, so kernels
/// call its methods and do not inline them. On a microcontroller that saves flash.
macro_rules! methods {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[cfg_attr(any(target_arch = "x86_64", target_arch = "aarch64", target_os = "none"), inline(never))]
        #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64", target_os = "none")), inline)]
        unsafe fn $name($($argument: $type),*) $(-> $result)? $body
    )*};
}

/// The array of `$lane` for each `$i`. A plain loop, as tests run this unoptimised.
macro_rules! lanes {
    ($i:ident => $lane:expr) => {{
        let (mut lanes, mut $i) = ([Default::default(); LANES], 0);
        while $i < LANES {
            lanes[$i] = $lane;
            $i += 1;
        }
        lanes
    }};
}

#[inline]
fn mask(lanes: [bool; LANES]) -> M {
    lanes.iter().rev().fold(0, |bits, &lane| bits << 1 | M::from(lane))
}

#[inline]
fn reduce(mut a: F, combine: impl Fn(f32, f32) -> f32) -> f32 {
    for distance in [8, 4, 2, 1] {
        for i in 0..distance {
            a[i] = combine(a[i], a[i + distance]);
        }
    }
    a[0]
}

#[inline]
fn round(x: f32) -> f32 {
    // From here up every float is whole, so adding it rounds the fraction away.
    const WHOLE: f32 = (1 << 23) as f32;
    if x.abs() < WHOLE { (x.abs() + WHOLE - WHOLE).copysign(x) } else { x }
}

#[inline]
fn floor(x: f32) -> f32 {
    let nearest = round(x);
    if nearest > x { nearest - 1.0 } else { nearest }
}

/// Correctly rounded: Newton's method in `f64` leaves more than the 50 bits that this takes.
fn sqrt(x: f32) -> f32 {
    if !(x > 0.0 && x < f32::INFINITY) {
        return if x < 0.0 { f32::NAN } else { x };
    }
    let x = f64::from(x);
    let mut root = f64::from_bits((x.to_bits() + 1f64.to_bits()) / 2);
    for _ in 0..4 {
        root = 0.5 * (root + x / root);
    }
    root as f32
}

impl Arithmetic for Portable {
    type Float = F;
    type Int = I;
    type Mask = M;

    methods! {
        fn splat(x: f32) -> F { [x; LANES] }
        fn add(a: F, b: F) -> F { lanes!(i => a[i] + b[i]) }
        fn sub(a: F, b: F) -> F { lanes!(i => a[i] - b[i]) }
        fn mul(a: F, b: F) -> F { lanes!(i => a[i] * b[i]) }
        fn div(a: F, b: F) -> F { lanes!(i => a[i] / b[i]) }
        fn neg(a: F) -> F { lanes!(i => -a[i]) }
        fn abs(a: F) -> F { a.map(f32::abs) }
        fn sqrt(a: F) -> F { a.map(sqrt) }
        fn fma(a: F, b: F, c: F) -> F { lanes!(i => a[i] * b[i] + c[i]) }
        fn floor(a: F) -> F { a.map(floor) }
        fn ceil(a: F) -> F { lanes!(i => -floor(-a[i])) }
        fn round(a: F) -> F { a.map(round) }
        fn max(a: F, b: F) -> F { lanes!(i => if a[i] > b[i] { a[i] } else { b[i] }) }
        fn min(a: F, b: F) -> F { lanes!(i => if a[i] < b[i] { a[i] } else { b[i] }) }

        fn eq(a: F, b: F) -> M { mask(lanes!(i => a[i] == b[i])) }
        fn ne(a: F, b: F) -> M { mask(lanes!(i => a[i] != b[i])) }
        fn lt(a: F, b: F) -> M { mask(lanes!(i => a[i] < b[i])) }
        fn le(a: F, b: F) -> M { mask(lanes!(i => a[i] <= b[i])) }
        fn select(mask: M, a: F, b: F) -> F { lanes!(i => if mask >> i & 1 != 0 { a[i] } else { b[i] }) }

        fn mask_and(a: M, b: M) -> M { a & b }
        fn mask_or(a: M, b: M) -> M { a | b }
        fn mask_xor(a: M, b: M) -> M { a ^ b }

        fn to_bits(a: F) -> I { lanes!(i => a[i].to_bits() as i32) }
        fn from_bits(a: I) -> F { lanes!(i => f32::from_bits(a[i] as u32)) }
        fn from_int(a: I) -> F { lanes!(i => a[i] as f32) }
        fn int_splat(x: i32) -> I { [x; LANES] }
        fn int_add(a: I, b: I) -> I { lanes!(i => a[i].wrapping_add(b[i])) }
        fn int_sub(a: I, b: I) -> I { lanes!(i => a[i].wrapping_sub(b[i])) }
        fn int_and(a: I, b: I) -> I { lanes!(i => a[i] & b[i]) }
        fn int_or(a: I, b: I) -> I { lanes!(i => a[i] | b[i]) }
        fn int_shl(a: I, bits: u32) -> I { lanes!(i => a[i] << bits) }
        fn int_shr(a: I, bits: u32) -> I { lanes!(i => (a[i] as u32 >> bits) as i32) }
        fn int_sar(a: I, bits: u32) -> I { lanes!(i => a[i] >> bits) }
    }
}

impl Simd for Portable {
    const ISA: Isa = Isa::Portable;
    const FUSED: bool = false;

    #[inline(always)]
    unsafe fn scalar_fma(a: f32, b: f32, c: f32) -> f32 {
        a * b + c
    }

    methods! {
        fn first(a: F) -> f32 { a[0] }

        fn mask_splat(x: bool) -> M { M::from(x).wrapping_neg() }
        fn mask_first(n: usize) -> M { ((1u32 << n) - 1) as M }
        fn mask_bits(a: M) -> u16 { a }

        fn reduce_sum(a: F) -> f32 { reduce(a, |x, y| x + y) }
        fn reduce_product(a: F) -> f32 { reduce(a, |x, y| x * y) }
        fn reduce_max(a: F) -> f32 { reduce(a, |x, y| if x > y || x.is_nan() { x } else { y }) }
        fn transpose(rows: &mut [F; LANES]) { *rows = from_fn(|i| lanes!(j => rows[j][i])) }

        fn to_int(a: F) -> I { lanes!(i => a[i] as i32) }
        fn int_mul(a: I, b: I) -> I { lanes!(i => a[i].wrapping_mul(b[i])) }
        fn int_xor(a: I, b: I) -> I { lanes!(i => a[i] ^ b[i]) }
        fn int_eq(a: I, b: I) -> M { mask(lanes!(i => a[i] == b[i])) }
        fn int_lt(a: I, b: I) -> M { mask(lanes!(i => a[i] < b[i])) }

        fn load(from: *const f32) -> F { *from.cast() }
        fn store(to: *mut f32, a: F) { *to.cast() = a }
        fn load_f16(from: *const u16) -> F { lanes!(i => from_f16(*from.add(i))) }
        fn store_f16(to: *mut u16, a: F) { *to.cast() = a.map(to_f16) }
        fn load_bf16(from: *const u16) -> F { lanes!(i => f32::from_bits(u32::from(*from.add(i)) << 16)) }
        fn store_bf16(to: *mut u16, a: F) { *to.cast() = a.map(to_bf16) }
        fn load_bool(from: *const u8) -> M { mask(lanes!(i => *from.add(i) != 0)) }
        fn store_bool(to: *mut u8, a: M) { *to.cast::<[u8; LANES]>() = lanes!(i => (a >> i & 1) as u8) }
        fn load_partial(from: *const f32, n: usize) -> F { gather(from, 1, n) }
        fn store_partial(to: *mut f32, a: F, n: usize) { super::scatter(to, 1, &a, n) }
        fn load_strided(from: *const f32, stride: isize, n: usize) -> F { gather(from, stride, n) }
        fn store_strided(to: *mut f32, stride: isize, a: F, n: usize) { super::scatter(to, stride, &a, n) }
    }
}
