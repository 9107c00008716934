//! Vector steps that the directions of attention share.

use tensor_abi::DType;

use super::head::{Head, KEY_BLOCK, QUERY_BLOCK, Rows, Window};
use crate::per_isa;
use crate::simd::{LANES, Simd};

/// Applies the mask, and sets to minus infinity the scores that causality hides, within the vectors that were computed.
pub(super) unsafe fn hide(head: &Head, window: &Window) {
    if head.mask.is_some() || window.seen(1) < window.keys.len() {
        per_isa!(hide_scores(head: &Head, window: &Window)).get(head.isa)(head, window);
    }
}

#[inline(always)]
unsafe fn hide_scores<S: Simd>(head: &Head, window: &Window) {
    let hidden = S::splat(f32::NEG_INFINITY);
    for first in (0..window.queries.len()).step_by(LANES) {
        let (scores, seen) = (head.scores[0].wrapping_add(first), window.seen(first + LANES));
        for start in (0..if head.mask.is_some() { seen } else { 0 }).step_by(LANES) {
            let (mut square, count) = ([hidden; LANES], LANES.min(seen - start));
            for (vector, query) in square.iter_mut().zip(window.queries.clone().skip(first)) {
                *vector = bias::<S>(head, query, window.keys.start + start, count);
            }
            S::transpose(&mut square);
            for (key, &vector) in square[..count].iter().enumerate() {
                let at = scores.add((start + key) * QUERY_BLOCK);
                S::store(at, biased::<S>(head, S::load(at), vector));
            }
        }
        for key in window.seen(first + 1)..seen {
            let (at, early) = (scores.add(key * QUERY_BLOCK), key as isize + 1 - window.reach - first as isize);
            S::store(at, S::select(S::mask_first(early as usize), hidden, S::load(at)));
        }
    }
}

/// The mask of a query for `count` keys from `key` on, as what it adds to their scores.
#[inline(always)]
pub(super) unsafe fn bias<S: Simd>(head: &Head, query: usize, key: usize, count: usize) -> S::Float {
    let Some((mask, stride)) = head.mask else { return S::splat(0.0) };
    let from = mask.row::<u8>(query).offset(key as isize * stride * mask.dtype.size() as isize);
    let is_whole = stride == 1 && count == LANES;
    if mask.dtype == DType::Bool {
        let attended = if is_whole { S::load_bool(from) } else { S::load_bool_strided(from, stride, count) };
        S::select(attended, S::splat(0.0), S::splat(f32::NEG_INFINITY))
    } else if mask.dtype == DType::F32 {
        // A query reads a short piece of each of many rows, which the CPU does not foresee.
        S::prefetch(from.wrapping_add(KEY_BLOCK * size_of::<f32>()));
        if is_whole { S::load(from.cast()) } else { S::load_strided(from.cast(), stride, count) }
    } else if mask.dtype == DType::BF16 {
        if is_whole { S::load_bf16(from.cast()) } else { S::load_bf16_strided(from.cast(), stride, count) }
    } else {
        if is_whole { S::load_f16(from.cast()) } else { S::load_f16_strided(from.cast(), stride, count) }
    }
}

/// Scores under their [`bias`]. A `bool` mask hides even a NaN.
#[inline(always)]
pub(super) unsafe fn biased<S: Simd>(head: &Head, scores: S::Float, bias: S::Float) -> S::Float {
    match head.mask {
        Some((mask, _)) if mask.dtype != DType::Bool => S::add(scores, bias),
        _ => S::select(S::eq(bias, S::splat(0.0)), scores, bias),
    }
}

/// What to subtract from scores before `exp`, given their maximum: a row of hidden scores must not turn to NaN.
#[inline(always)]
pub(super) unsafe fn shift<S: Simd>(maximum: S::Float) -> S::Float {
    S::select(S::eq(maximum, S::splat(f32::NEG_INFINITY)), S::splat(0.0), maximum)
}

/// Multiplies a row of `f32`.
#[inline(always)]
pub(super) unsafe fn scale_row<S: Simd>(rows: &Rows, row: usize, factor: f32) {
    let (row, factor, whole) = (rows.row::<f32>(row), S::splat(factor), rows.width / LANES * LANES);
    for start in (0..whole).step_by(LANES) {
        S::store(row.add(start), S::mul(S::load(row.add(start)), factor));
    }
    if whole < rows.width {
        let (at, rest) = (row.add(whole), rows.width - whole);
        S::store_partial(at, S::mul(S::load_partial(at, rest), factor), rest);
    }
}

/// Divides a row of the output by the sum of its weights, or clears it if it has none.
#[inline(always)]
pub(super) unsafe fn normalize_row<S: Simd>(rows: &Rows, row: usize, sum: f32) {
    if sum == 0.0 { rows.row::<f32>(row).write_bytes(0, rows.width) } else { scale_row::<S>(rows, row, 1.0 / sum) }
}
