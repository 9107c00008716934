//! Attention for a block of queries, with a running maximum and sum over the blocks of keys.

use core::ops::Range;

use super::head::{Head, QUERY_BLOCK, Sum, Window};
use super::scores::{hide, normalize_row, scale_row, shift};
use crate::simd::{LANES, Simd};
use crate::{math, per_isa};

/// For each query, the largest score so far and the sum of the weights relative to it.
struct Running {
    maximum: [f32; QUERY_BLOCK],
    sum: [f32; QUERY_BLOCK],
}

pub(super) unsafe fn run(head: &Head, queries: Range<usize>) {
    let mut running = Running { maximum: [f32::NEG_INFINITY; QUERY_BLOCK], sum: [0.0; QUERY_BLOCK] };
    head.transpose(&head.q, &queries, head.job.scale, head.transposed[0]);
    for window in head.windows(queries.clone()) {
        let keys = head.widen(&head.k, &window.keys, head.key_rows[0]);
        head.score(&window, &keys, 0, head.v.upcoming(window.keys.clone()));
        hide(head, &window);
        per_isa!(weigh(head: &Head, window: &Window, running: &mut Running)).get(head.isa)(head, &window, &mut running);
        let values = head.widen(&head.v, &window.keys, head.key_rows[1]);
        let upcoming = head.q.upcoming(queries.end..queries.end + QUERY_BLOCK);
        head.sum_over_keys(&window, Sum { weights: head.scores[0], values, out: head.output, upcoming });
    }
    per_isa!(finish(head: &Head, queries: &Range<usize>, running: &Running)).get(head.isa)(head, &queries, &running);
}

/// Turns scores into weights, and brings the output so far to the new maximum.
#[inline(always)]
unsafe fn weigh<S: Simd>(head: &Head, window: &Window, running: &mut Running) {
    for first in (0..window.queries.len()).step_by(LANES) {
        let (scores, seen) = (head.scores[0].wrapping_add(first), window.seen(first + LANES));
        let (maximum, sum) = (running.maximum.as_mut_ptr().add(first), running.sum.as_mut_ptr().add(first));
        let before = S::load(maximum);
        // A NaN may be lost here, but it reaches the sum.
        let (mut even, mut odd) = (before, before);
        for key in (0..seen).step_by(2) {
            even = S::max(S::load(scores.add(key * QUERY_BLOCK)), even);
            odd = S::max(S::load(scores.add((key + 1).min(seen - 1) * QUERY_BLOCK)), odd);
        }
        let after = S::max(even, odd);
        let (shift, mut added) = (shift::<S>(after), S::splat(0.0));
        for key in 0..seen {
            let at = scores.add(key * QUERY_BLOCK);
            let weight = math::exp::<S>(S::sub(S::load(at), shift));
            S::store(at, weight);
            added = S::add(added, weight);
        }
        if window.keys.start > 0 {
            let decay = math::exp::<S>(S::sub(before, shift));
            added = S::fma(S::load(sum), decay, added);
            for (query, decay) in window.queries.clone().skip(first).zip(S::to_array(decay)) {
                scale_row::<S>(&head.output, query, decay);
            }
        }
        S::store(maximum, after);
        S::store(sum, added);
    }
}

#[inline(always)]
unsafe fn finish<S: Simd>(head: &Head, queries: &Range<usize>, running: &Running) {
    for (query, &sum) in queries.clone().zip(&running.sum) {
        normalize_row::<S>(&head.output, query, sum);
    }
    for first in (0..queries.len()).step_by(LANES) {
        let (maximum, sum) = (S::load(running.maximum.as_ptr().add(first)), S::load(running.sum.as_ptr().add(first)));
        let log_sum = S::add(maximum, math::log::<S>(sum));
        S::store_partial(head.log_sum.add(queries.start + first), log_sum, LANES.min(queries.len() - first));
    }
}
