//! Attention for one query at a time, as in decoding: the lanes run along the keys.

use core::ops::Range;

use super::head::{CONTIGUOUS, Head, Sum, Window};
use super::scores::{bias, biased, normalize_row, scale_row, shift};
use crate::product::Rounding;
use crate::product::dot::{self, Dots};
use crate::product::tile::Upcoming;
use crate::simd::{LANES, Simd};
use crate::{math, per_isa};

/// The largest score so far and the sum of the weights relative to it.
struct Running {
    maximum: f32,
    sum: f32,
}

pub(super) unsafe fn run(head: &Head) {
    for query in 0..head.job.queries as usize {
        let mut running = Running { maximum: f32::NEG_INFINITY, sum: 0.0 };
        head.copy(&head.q, &(query..query + 1), head.job.scale, false, head.query_rows[0]);
        for window in head.windows(query..query + 1) {
            let count = window.keys.len();
            score(head, head.query_rows[0], &window.keys, head.scores[0]);
            per_isa!(weigh(head: &Head, window: &Window, running: &mut Running)).get(head.isa)(
                head,
                &window,
                &mut running,
            );
            let values = match head.v.width % LANES {
                0 => head.v.from(window.keys.start),
                _ => head.widen(&head.v, &window.keys, head.key_rows[0]),
            };
            let out = head.output.from(query);
            let sum = Sum { weights: head.scores[0], values, out, upcoming: Upcoming::NOTHING };
            sum.run(head.isa, Rounding::None, &[0], &CONTIGUOUS[..count], window.keys.start > 0);
        }
        per_isa!(finish(head: &Head, query: usize, running: &Running)).get(head.isa)(head, query, &running);
    }
}

/// Writes the scores of `keys`, side by side, for a `query` that has been scaled.
pub(super) unsafe fn score(head: &Head, query: *const f32, keys: &Range<usize>, out: *mut f32) {
    let vectors = dot::Rows { data: query, count: 1, stride: 0 };
    let matrix = dot::Rows { data: head.k.row(keys.start), count: keys.len(), stride: head.k.stride };
    Dots { vectors, matrix, dtype: head.k.dtype, depth: head.k.width, out, out_strides: [0, 1] }.run(head.isa);
}

/// Turns scores into weights, and brings the output so far to the new maximum.
#[inline(always)]
unsafe fn weigh<S: Simd>(head: &Head, window: &Window, running: &mut Running) {
    let (scores, query, count) = (head.scores[0], window.queries.start, window.keys.len());
    let before = S::splat(running.maximum);
    let mut maxima = before;
    for key in (0..count).step_by(LANES) {
        let lanes = LANES.min(count - key);
        let bias = bias::<S>(head, query, window.keys.start + key, lanes);
        let visible = biased::<S>(head, S::load_partial(scores.add(key), lanes), bias);
        let visible = S::select(S::mask_first(lanes), visible, S::splat(f32::NEG_INFINITY));
        S::store(scores.add(key), visible);
        maxima = S::max(visible, maxima);
    }
    running.maximum = S::reduce_max(maxima);
    let (shift, mut sums) = (shift::<S>(S::splat(running.maximum)), S::splat(0.0));
    for key in (0..count).step_by(LANES) {
        let weights = math::exp::<S>(S::sub(S::load(scores.add(key)), shift));
        S::store(scores.add(key), weights);
        sums = S::add(sums, weights);
    }
    if window.keys.start > 0 {
        let decay = S::first(math::exp::<S>(S::sub(before, shift)));
        running.sum *= decay;
        scale_row::<S>(&head.output, query, decay);
    }
    running.sum += S::reduce_sum(sums);
}

#[inline(always)]
unsafe fn finish<S: Simd>(head: &Head, query: usize, running: &Running) {
    normalize_row::<S>(&head.output, query, running.sum);
    *head.log_sum.add(query) = running.maximum + S::first(math::log::<S>(S::splat(running.sum)));
}
