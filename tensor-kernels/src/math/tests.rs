//! Sweeps of each function against `f64`, on every available instruction set.

use core::f64::consts::FRAC_2_SQRT_PI;
use std::vec::Vec;

use super::*;
use crate::per_isa;
use crate::simd::{Isa, LANES};

type Lanes = [f32; LANES];

const SPECIAL: [f32; 15] = [
    0.0,
    1.0,
    2.0,
    3.0,
    0.5,
    10.0,
    88.72,
    88.73,
    104.0,
    1e-45,
    16777215.0,
    f32::MIN_POSITIVE,
    f32::MAX,
    f32::INFINITY,
    f32::NAN,
];

/// A routine for each instruction set that maps `a` and `b` to the expression.
macro_rules! routine {
    (|$a:ident, $b:pat_param| $result:expr) => {{
        #[inline(always)]
        unsafe fn apply<S: Simd>(a: &mut Lanes, b: &Lanes) {
            let ($a, $b) = (S::from_array(*a), S::from_array(*b));
            *a = S::to_array($result);
        }
        per_isa!(apply(a: &mut Lanes, b: &Lanes))
    }};
}
type Routine = crate::simd::PerIsa<unsafe extern "C" fn(&mut Lanes, &Lanes)>;

fn special() -> impl Iterator<Item = f32> + Clone {
    SPECIAL.into_iter().flat_map(|x| [x, -x])
}

/// Floats of every magnitude, and more of them where the polynomials work. `TENSOR_SWEEP=1` takes every float.
fn arguments() -> impl Iterator<Item = f32> {
    let step = std::env::var("TENSOR_SWEEP").map_or(200_003, |step| step.parse().expect("TENSOR_SWEEP is a step"));
    let multiples_of_half_pi = (1..3000).map(|k| (f64::from(k) * core::f64::consts::FRAC_PI_2) as f32);
    let dense = (-10_000..10_000).map(|k| k as f32 * 0.0005003);
    special().chain(dense).chain(multiples_of_half_pi).chain((0..=u32::MAX).step_by(step).map(f32::from_bits))
}

fn ulps(got: f32, expected: f64) -> f64 {
    let rounded = expected as f32;
    if got.to_bits() == rounded.to_bits() || got.is_nan() && expected.is_nan() {
        return 0.0;
    } else if !got.is_finite() || !rounded.is_finite() || expected == 0.0 {
        return f64::INFINITY;
    }
    let ulp = f64::from_bits(expected.to_bits() & 0x7ff << 52) / f64::from(1 << 23);
    (f64::from(got) - expected).abs() / if expected.abs() < 1e-37 { 1e-37 / 4.0 } else { ulp }
}

fn sweep(routine: Routine, exact: fn(f64, f64) -> f64, bound: f64, mut pairs: impl Iterator<Item = (f32, f32)>) {
    let mut worst: Vec<_> = Isa::available().map(|isa| (isa, 0.0, 0.0, 0.0)).collect();
    while let Some(first) = pairs.next() {
        let pairs: [_; LANES] = core::array::from_fn(|i| if i == 0 { first } else { pairs.next().unwrap_or(first) });
        let expected = pairs.map(|(x, y)| exact(x.into(), y.into()));
        for worst in &mut worst {
            let mut got = pairs.map(|pair| pair.0);
            // SAFETY: the instruction set is available.
            unsafe { routine.get(worst.0)(&mut got, &pairs.map(|pair| pair.1)) };
            for ((got, expected), (x, y)) in got.into_iter().zip(expected).zip(pairs) {
                let error = ulps(got, expected);
                if error > worst.1 {
                    *worst = (worst.0, error, x, y);
                }
            }
        }
    }
    std::println!("(instruction set, ULP, x, y): {worst:?}");
    assert!(worst.iter().all(|worst| worst.1 <= bound));
}

/// The series whose terms are all positive, so that nothing cancels.
fn exact_erf(x: f64) -> f64 {
    if x.is_nan() || x.abs() > 6.0 {
        return x.signum();
    }
    let terms = (1..).scan(x, |term, n| Some(core::mem::replace(term, *term * 2.0 * x * x / f64::from(2 * n + 1))));
    let sum: f64 = terms.take_while(|term| term.abs() > 1e-14 * x.abs()).sum();
    (FRAC_2_SQRT_PI * (-x * x).exp() * sum).copysign(x)
}

macro_rules! sweeps {
    ($($test:ident: $function:ident ~ $exact:path;)*) => {$(
        #[test]
        fn $test() {
            sweep(routine!(|x, _| $function::<S>(x)), |x, _| $exact(x), 4.0, arguments().map(|x| (x, 0.0)));
        }
    )*};
}
sweeps! {
    exp_is_within_4_ulp: exp ~ f64::exp;
    expm1_is_within_4_ulp: expm1 ~ f64::exp_m1;
    log_is_within_4_ulp: log ~ f64::ln;
    log1p_is_within_4_ulp: log1p ~ f64::ln_1p;
    sin_is_within_4_ulp: sin ~ f64::sin;
    cos_is_within_4_ulp: cos ~ f64::cos;
    tanh_is_within_4_ulp: tanh ~ f64::tanh;
    erf_is_within_4_ulp: erf ~ exact_erf;
}

fn special_pairs() -> impl Iterator<Item = (f32, f32)> {
    special().flat_map(|x| special().map(move |y| (x, y)))
}

#[test]
fn pow_is_within_1_ulp() {
    // Exponents that spread the results over the whole range, half of them whole numbers.
    let spread = arguments().zip(0..).map(|(x, i)| {
        let y = (uniform_one(1, i) * 280.0 - 150.0) / x.abs().log2();
        (x, if i % 2 == 0 { y.round() } else { y })
    });
    sweep(routine!(|x, y| pow::<S>(x, y)), f64::powf, 1.0, special_pairs().chain(spread));
}

#[test]
fn pow_of_one_number_has_the_bits_of_a_lane() {
    let both = routine!(|x, y| {
        let (lane, one) = (S::first(pow::<S>(x, y)), pow_one::<S>(S::first(x), S::first(y)));
        S::splat(f32::from(lane.to_bits() == one.to_bits() || lane.is_nan() && one.is_nan()))
    });
    let spread = arguments().zip(0..).map(|(x, i)| (x, uniform_one(1, i) * 8.0 - 4.0));
    sweep(both, |_, _| 1.0, 0.0, special_pairs().chain(spread).flat_map(|pair| [pair; LANES]));
}

#[test]
fn rem_is_exact() {
    let near = arguments().zip(0..).map(|(x, i)| (x, x / (uniform_one(2, i) * 1000.0).round()));
    let far = arguments().zip(0..).map(|(x, i)| (x, f32::from_bits(hash(3, i) as u32)));
    sweep(routine!(|x, y| rem::<S>(x, y)), |x, y| x % y, 0.0, special_pairs().chain(near).chain(far));
}

#[test]
fn saturated_and_central_values_are_exact() {
    let beyond = || arguments().filter(|x| x.abs() >= 10.0).map(|x| (x, 0.0));
    sweep(routine!(|x, _| tanh::<S>(x)), |x, _| x.signum(), 0.0, beyond());
    sweep(routine!(|x, _| erf::<S>(x)), |x, _| x.signum(), 0.0, beyond());
    sweep(routine!(|x, _| exp::<S>(x)), |_, _| 1.0, 0.0, [(0.0, 0.0)].into_iter());
    sweep(routine!(|x, _| cos::<S>(x)), |_, _| 1.0, 0.0, [(0.0, 0.0)].into_iter());
}

#[test]
fn hash_gives_the_published_answers() {
    assert_eq!(hash(0, 0) as u64, 0x99ba4efe_6b200159);
    assert_eq!(hash(-1, -1) as u64, 0xbb002be7_1cb996fc);
    assert_eq!(hash(0x03707344_13198a2e, 0x85a308d3_243f6a88_u64 as i64) as u64, 0x483df7a0_c4923a9c);
}

#[test]
fn uniform_lanes_are_consecutive_counters() {
    #[inline(always)]
    unsafe fn draw<S: Simd>(lanes: &mut Lanes, key: i64, first: i64) {
        *lanes = S::to_array(uniform::<S>(key, first));
    }
    for isa in Isa::available() {
        for first in [0, 12345, (1 << 31) - 5, (1 << 32) - 5, -7, i64::MAX - 3] {
            let (key, mut lanes) = (hash(9, first), [0.0; LANES]);
            // SAFETY: the instruction set is available.
            unsafe { per_isa!(draw(lanes: &mut Lanes, key: i64, first: i64)).get(isa)(&mut lanes, key, first) };
            assert_eq!(lanes, core::array::from_fn(|i| uniform_one(key, first.wrapping_add(i as i64))), "{isa:?}");
        }
    }
}

#[test]
fn scalar_and_vector_rounding_agree() {
    let pairs = || arguments().map(|x| (x, 0.0));
    sweep(routine!(|x, _| as_f16::<S>(x)), |x, _| round_f16(x as f32).into(), 0.0, pairs());
    sweep(routine!(|x, _| as_bf16::<S>(x)), |x, _| round_bf16(x as f32).into(), 0.0, pairs());
    assert_eq!([2049.0, 2051.0, 65520.0].map(round_f16), [2048.0, 2052.0, f32::INFINITY]);
    assert_eq!([257.0, 259.0].map(round_bf16), [256.0, 260.0]);
}

#[test]
fn scalar_conversions_agree_with_the_half_crate() {
    for bits in 0..=u16::MAX {
        let (ours, theirs) = (super::from_f16(bits), half::f16::from_bits(bits).to_f32());
        assert!(ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(), "{bits:#x}");
    }
    // Every tie, and its neighbours.
    for x in (0..=u32::MAX).step_by(1 << 12).flat_map(|bits| [bits, bits + 1, bits + 0xfff]).map(f32::from_bits) {
        assert_eq!(super::to_f16(x), half::f16::from_f32(x).to_bits(), "{x:e}");
        assert_eq!(super::to_bf16(x), half::bf16::from_f32(x).to_bits(), "{x:e}");
    }
}
