//! Every available instruction set against scalar arithmetic.

use core::array::from_fn;

use half::{bf16, f16};

use super::{Isa, LANES, Simd};

#[rustfmt::skip]
const VALUES: [f32; 23] = [
    0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.3, -0.7, 1.003_906_3, 1.011_718_8, 65520.0, 8_388_607.5, 3e9, -1e30, 1e-40,
    6e-8, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::from_bits(0x7fff_ffff), 7.0,
];

macro_rules! on_every_isa {
    ($check:ident) => {
        for isa in Isa::available() {
            for shift in 0..VALUES.len() {
                let a = from_fn(|i| VALUES[(i + shift) % VALUES.len()]);
                let b = from_fn(|i| VALUES[(3 * i + 2 * shift) % VALUES.len()]);
                // SAFETY: the instruction set is available, and each check touches only its own arrays.
                unsafe { crate::per_isa!($check(a: &[f32; LANES], b: &[f32; LANES])).get(isa)(&a, &b) }
            }
        }
    };
}

#[track_caller]
fn assert_lanes(found: [f32; LANES], expected: impl Fn(usize) -> f32) {
    for (i, found) in found.into_iter().enumerate() {
        let expected = expected(i);
        assert!(found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan(), "{found} != {expected}");
    }
}

fn bits(lane: impl Fn(usize) -> bool) -> u16 {
    (0..LANES).map(|i| u16::from(lane(i)) << i).sum()
}

#[inline(always)]
unsafe fn arithmetic<S: Simd>(a: &[f32; LANES], b: &[f32; LANES]) {
    let (x, y) = (S::from_array(*a), S::from_array(*b));
    assert_lanes(S::to_array(S::sub(S::add(x, y), S::div(x, S::mul(y, y)))), |i| a[i] + b[i] - a[i] / (b[i] * b[i]));
    assert_lanes(S::to_array(S::neg(S::abs(x))), |i| -a[i].abs());
    assert_lanes(S::to_array(S::sqrt(x)), |i| a[i].sqrt());
    assert_lanes(S::to_array(S::floor(x)), |i| a[i].floor());
    assert_lanes(S::to_array(S::ceil(x)), |i| a[i].ceil());
    assert_lanes(S::to_array(S::round(x)), |i| a[i].round_ties_even());
    let fma = |i: usize| if S::FUSED { a[i].mul_add(b[i], a[i]) } else { a[i] * b[i] + a[i] };
    assert_lanes(S::to_array(S::fma(x, y, x)), fma);
    assert_lanes([S::scalar_fma(a[0], b[0], a[0]); LANES], |_| fma(0));
    // Adding zero hides which zero was chosen.
    let (zero, nan) = (S::splat(0.0), |i: usize| if a[i].is_nan() || b[i].is_nan() { f32::NAN } else { 0.0 });
    assert_lanes(S::to_array(S::add(S::maximum(x, y), zero)), |i| a[i].max(b[i]) + nan(i));
    assert_lanes(S::to_array(S::add(S::minimum(x, y), zero)), |i| a[i].min(b[i]) + nan(i));
    let powers = [-250, -151, -150, -149, -140, -127, -126, -1, 0, 1, 126, 127, 128, 129, 200, 250];
    let scaled = S::scale(S::splat(0.7), S::from_int(S::load_int(powers.as_ptr())));
    assert_lanes(S::to_array(scaled), |i| (f64::from(0.7f32) * 2f64.powi(powers[i])) as f32);

    let (less, equal) = (S::lt(x, y), S::eq(x, y));
    assert_eq!(S::mask_bits(less), bits(|i| a[i] < b[i]));
    assert_eq!(S::mask_bits(S::ge(x, y)), bits(|i| a[i] >= b[i]));
    assert_eq!(S::mask_bits(S::mask_not(equal)), S::mask_bits(S::ne(x, y)));
    assert_eq!(S::mask_bits(S::mask_or(less, equal)), S::mask_bits(S::le(x, y)));
    assert_eq!(S::mask_any(S::mask_and(equal, S::mask_first(9))), (0..9).any(|i| a[i] == b[i]));
    assert_lanes(S::to_array(S::select(less, x, y)), |i| if a[i] < b[i] { a[i] } else { b[i] });

    let (p, q) = (S::to_bits(x), S::to_bits(y));
    let mixed = S::int_xor(S::int_rotate_left(S::int_mul(p, q), 13), S::int_sub(S::int_sar(p, 3), S::int_shr(q, 5)));
    let mut found = [0; LANES];
    S::store_int(found.as_mut_ptr(), mixed);
    let (p_lanes, q_lanes) = (a.map(|x| x.to_bits() as i32), b.map(|x| x.to_bits() as i32));
    let mix = |p: i32, q: i32| p.wrapping_mul(q).rotate_left(13) ^ (p >> 3).wrapping_sub((q as u32 >> 5) as i32);
    assert_eq!(found, from_fn(|i| mix(p_lanes[i], q_lanes[i])));
    assert_eq!(S::mask_bits(S::int_lt(p, q)), bits(|i| p_lanes[i] < q_lanes[i]));
}

#[test]
fn lanes_match_scalar_arithmetic() {
    on_every_isa!(arithmetic);
}

#[inline(always)]
unsafe fn across_lanes<S: Simd>(a: &[f32; LANES], _: &[f32; LANES]) {
    let tame: [f32; LANES] = from_fn(|i| if a[i].abs() < 1e5 { a[i] + 0.1 } else { 1.1 });
    assert_eq!(S::reduce_sum(S::from_array(tame)), super::Portable::reduce_sum(tame));
    let four = [1.0, -0.3, 7.7, 0.01].map(|factor| tame.map(|x| x * factor));
    let vectors = [S::from_array(four[0]), S::from_array(four[1]), S::from_array(four[2]), S::from_array(four[3])];
    assert_eq!(S::reduce_sums(vectors), super::Portable::reduce_sums(four));
    assert_eq!(S::reduce_product(S::from_array(tame)), super::Portable::reduce_product(tame));
    let nan = if a.iter().any(|x| x.is_nan()) { f32::NAN } else { 0.0 };
    let extreme = |pick: fn(f32, f32) -> f32| a.iter().copied().fold(f32::NAN, pick) + nan;
    assert_lanes([S::reduce_max(S::from_array(*a)); LANES], |_| extreme(f32::max));
    assert_lanes([S::reduce_min(S::from_array(*a)); LANES], |_| extreme(f32::min));

    let mut rows = [S::splat(0.0); LANES];
    for (i, row) in rows.iter_mut().enumerate() {
        *row = S::from_array(from_fn(|j| (i * LANES + j) as f32));
    }
    S::transpose(&mut rows);
    for (i, row) in rows.into_iter().enumerate() {
        assert_lanes(S::to_array(row), |j| (j * LANES + i) as f32);
    }
}

#[test]
fn reductions_keep_one_order_and_transposes_are_exact() {
    on_every_isa!(across_lanes);
}

#[inline(always)]
unsafe fn memory<S: Simd>(a: &[f32; LANES], b: &[f32; LANES]) {
    let x = S::from_array(*a);
    // Stores `n` lanes into the middle of a buffer, checks that nothing else changed, and loads them back.
    macro_rules! round_trip {
        ($blank:expr, $value:expr, $n:expr, $stride:expr, $store:ident, $load:ident $(, $extra:expr)?) => {{
            let mut buffer = [$blank; 128];
            let middle = buffer.as_mut_ptr().add(64);
            S::$store(middle, $($extra,)? $value, $n);
            let loaded = S::$load(middle, $($extra,)? $n);
            (0..$n).for_each(|i| buffer[(64 + i as isize * $stride) as usize] = $blank);
            assert_eq!(buffer, [$blank; 128]);
            loaded
        }};
    }
    for n in [0, 1, 7, 8, 9, 15, 16] {
        let exact = |i: usize| if i < n { a[i] } else { 0.0 };
        let (half, brain) = (|i| f16::from_f32(exact(i)).to_f32(), |i| bf16::from_f32(exact(i)).to_f32());
        let (mask, truth) = (S::lt(x, S::from_array(*b)), bits(|i| i < n && a[i] < b[i]));
        assert_lanes(S::to_array(round_trip!(9.0, x, n, 1, store_partial, load_partial)), exact);
        assert_lanes(S::to_array(round_trip!(9, x, n, 1, store_f16_partial, load_f16_partial)), half);
        assert_lanes(S::to_array(round_trip!(9, x, n, 1, store_bf16_partial, load_bf16_partial)), brain);
        assert_eq!(S::mask_bits(round_trip!(9, mask, n, 1, store_bool_partial, load_bool_partial)), truth);
        for s in [-3, -1, 1, 2, 4] {
            assert_lanes(S::to_array(round_trip!(9.0, x, n, s, store_strided, load_strided, s)), exact);
            assert_lanes(S::to_array(round_trip!(9, x, n, s, store_f16_strided, load_f16_strided, s)), half);
            assert_lanes(S::to_array(round_trip!(9, x, n, s, store_bf16_strided, load_bf16_strided, s)), brain);
            assert_eq!(S::mask_bits(round_trip!(9, mask, n, s, store_bool_strided, load_bool_strided, s)), truth);
        }
    }
}

#[test]
fn partial_and_strided_accesses_touch_only_their_lanes() {
    on_every_isa!(memory);
}
