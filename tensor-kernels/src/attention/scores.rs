//! Vector steps that the directions of attention share.

use super::head::{Head, QUERY_BLOCK, Rows, Window};
use crate::per_isa;
use crate::simd::{LANES, Simd};

/// Sets to minus infinity the scores that causality or the mask hides, within the vectors that were computed.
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
        for key in window.seen(first + 1)..seen {
            let (at, early) = (scores.add(key * QUERY_BLOCK), key as isize + 1 - window.reach - first as isize);
            S::store(at, S::select(S::mask_first(early as usize), hidden, S::load(at)));
        }
        if head.mask.is_none() {
            continue;
        }
        for start in (0..seen).step_by(LANES) {
            let (mut square, count) = ([hidden; LANES], LANES.min(seen - start));
            for (vector, query) in square.iter_mut().zip(window.queries.clone().skip(first)) {
                *vector =
                    S::select(attended::<S>(head, query, window.keys.start + start, count), S::splat(0.0), hidden);
            }
            S::transpose(&mut square);
            for (key, &vector) in square[..count].iter().enumerate() {
                let at = scores.add((start + key) * QUERY_BLOCK);
                S::store(at, S::select(S::eq(vector, hidden), hidden, S::load(at)));
            }
        }
    }
}

/// Which of `count` keys from `key` on the mask lets a query see.
#[inline(always)]
pub(super) unsafe fn attended<S: Simd>(head: &Head, query: usize, key: usize, count: usize) -> S::Mask {
    let Some((mask, stride)) = head.mask else { return S::mask_first(count) };
    let from = mask.row::<u8>(query).offset(key as isize * stride);
    if stride == 1 && count == LANES { S::load_bool(from) } else { S::load_bool_strided(from, stride, count) }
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
