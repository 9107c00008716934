//! The gradient of attention for one batch. The weights are computed again from the scores and their log-sum-exp.

use core::ops::Range;

use super::head::{Head, KEY_BLOCK, QUERY_BLOCK, Rows, Sum, Window};
use super::scores::{hide, shift};
use super::{is_few, single};
use crate::product::tile::Upcoming;
use crate::simd::{LANES, Simd};
use crate::{math, per_isa};

/// From this size on, the rounding of a log-sum-exp would change the weights by more than one part in 2^16.
const COARSE_LOG_SUM: f32 = 256.0;

/// One number for each query of a block.
type PerQuery = [f32; QUERY_BLOCK];

/// The gradients that one task writes. Each element has the same bits whichever part it is written in.
#[derive(Clone, Copy)]
pub(super) enum Part {
    All,
    /// `dk` and `dv`, for each block of keys whose number leaves `share` when divided by `shares`.
    Keys {
        share: usize,
        shares: usize,
    },
    /// `dq`, for such blocks of queries.
    Queries {
        share: usize,
        shares: usize,
    },
}

/// `first` says that no other batch of the group has written the gradients of the keys and values yet.
pub(super) unsafe fn run(head: &Head, first: bool, part: Part) {
    let job = head.job;
    let Some(gradient) = &job.gradient else { return };
    let (count, key_batch) = (job.queries as usize, head.batch / job.group as usize);
    let d_output = Rows::new(&gradient.d_output, head.batch, job.value_depth);
    let dq = Rows::new(&gradient.dq, head.batch, job.depth);
    let (dk, dv) = (Rows::new(&gradient.dk, key_batch, job.depth), Rows::new(&gradient.dv, key_batch, job.value_depth));
    if count == 0 {
        for (rows, key) in (0..job.keys as usize).flat_map(|key| [(&dk, key), (&dv, key)]) {
            rows.row::<f32>(key).write_bytes(0, rows.width);
        }
    }
    // For each query, the output's dot product with its gradient.
    let mut means = [0.0; QUERY_BLOCK];
    // The last queries see every key, so starting with them overwrites all of `dk` and `dv`.
    for start in (0..count).step_by(QUERY_BLOCK).rev() {
        if matches!(part, Part::Queries { share, shares } if start / QUERY_BLOCK % shares != share) {
            continue;
        }
        let queries = start..count.min(start + QUERY_BLOCK);
        let add = !first || queries.end < count;
        if !is_few(count) {
            head.transpose(&head.q, &queries, job.scale, head.transposed[0]);
        }
        let factors = weight_factors(head, &queries);
        head.transpose(&d_output, &queries, 1.0, head.transposed[1]);
        // The block before this one, or the last of the next batch.
        let next = start.checked_sub(QUERY_BLOCK).unwrap_or((2 * count).saturating_sub(QUERY_BLOCK).max(count));
        let mut upcoming =
            [head.q, d_output, head.output, dq].map(|rows| rows.upcoming(next..next + QUERY_BLOCK.min(count)));
        let q = head.widen(&head.q, &queries, head.query_rows[0]);
        let d_output = head.widen(&d_output, &queries, head.query_rows[1]);
        per_isa!(find_means(head: &Head, queries: &Range<usize>, d_output: &Rows, means: &mut PerQuery)).get(head.isa)(
            head, &queries, &d_output, &mut means,
        );
        for window in head.windows(queries) {
            if matches!(part, Part::Keys { share, shares } if window.keys.start / KEY_BLOCK % shares != share) {
                continue;
            }
            let keys = head.widen(&head.k, &window.keys, head.key_rows[0]);
            let values = head.widen(&head.v, &window.keys, head.key_rows[1]);
            score_again(head, &window, &keys);
            head.score(&window, &values, 1, upcoming[0]);
            per_isa!(differentiate(head: &Head, window: &Window, means: &PerQuery, factors: &PerQuery)).get(head.isa)(
                head, &window, &means, &factors,
            );
            let [weights, gradients] = head.scores;
            if !matches!(part, Part::Queries { .. }) {
                head.sum_over_queries(&window, Sum { weights, values: d_output, out: dv, upcoming: upcoming[1] }, add);
                let sum = Sum { weights: gradients, values: q, out: dk, upcoming: upcoming[2] };
                head.sum_over_queries(&window, sum, add);
            }
            if !matches!(part, Part::Keys { .. }) {
                head.sum_over_keys(&window, Sum { weights: gradients, values: keys, out: dq, upcoming: upcoming[3] });
            }
            upcoming = [Upcoming::NOTHING; 4];
        }
    }
}

/// The window's scores with the very bits that the forward pass had: `exp` magnifies any difference in large ones.
unsafe fn score_again(head: &Head, window: &Window, keys: &Rows) {
    if is_few(head.job.queries as usize) {
        let ([scores, row], scaled) = (head.scores, head.transposed[0]);
        (0..window.keys.len()).for_each(|key| scores.add(key * QUERY_BLOCK).write_bytes(0, LANES));
        for query in window.queries.clone() {
            let seen = window.seen(query + 1);
            head.copy(&head.q, &(query..query + 1), head.job.scale, false, scaled);
            single::score(head, scaled, &(window.keys.start..window.keys.start + seen), row);
            (0..seen).for_each(|key| *scores.add(key * QUERY_BLOCK + query) = *row.add(key));
        }
    } else {
        head.score(window, keys, 0, head.v.upcoming(window.keys.clone()));
    }
    hide(head, window);
}

/// What makes each query's weights sum to 1. It is 1 unless the scores are so large that their log-sum-exp has lost
/// the sum to rounding, so that two equal scores would each get the whole weight.
unsafe fn weight_factors(head: &Head, queries: &Range<usize>) -> PerQuery {
    let is_coarse = |query: usize| (COARSE_LOG_SUM..f32::INFINITY).contains(&(*head.log_sum.add(query)).abs());
    let mut factors = [1.0; QUERY_BLOCK];
    if queries.clone().any(is_coarse) {
        let mut sums = [0.0; QUERY_BLOCK];
        for window in head.windows(queries.clone()) {
            score_again(head, &window, &head.widen(&head.k, &window.keys, head.key_rows[0]));
            per_isa!(add_weights(head: &Head, window: &Window, sums: &mut PerQuery)).get(head.isa)(
                head, &window, &mut sums,
            );
        }
        for (number, _) in queries.clone().enumerate().filter(|&(_, query)| is_coarse(query)) {
            factors[number] = 1.0 / sums[number];
        }
    }
    factors
}

/// What to subtract from the scores of the vector of queries that starts `first` into the window.
#[inline(always)]
unsafe fn log_sums<S: Simd>(head: &Head, window: &Window, first: usize) -> S::Float {
    let count = LANES.min(window.queries.len() - first);
    shift::<S>(S::load_partial(head.log_sum.add(window.queries.start + first), count))
}

#[inline(always)]
unsafe fn add_weights<S: Simd>(head: &Head, window: &Window, sums: &mut PerQuery) {
    for first in (0..window.queries.len()).step_by(LANES) {
        let (shift, mut sum) = (log_sums::<S>(head, window, first), S::load(sums.as_ptr().add(first)));
        for key in 0..window.seen(first + LANES) {
            sum = S::add(sum, math::exp::<S>(S::sub(S::load(head.scores[0].add(key * QUERY_BLOCK + first)), shift)));
        }
        S::store(sums.as_mut_ptr().add(first), sum);
    }
}

/// `d_output` starts at the first of the queries.
#[inline(always)]
unsafe fn find_means<S: Simd>(head: &Head, queries: &Range<usize>, d_output: &Rows, means: &mut PerQuery) {
    let width = d_output.width;
    for (number, (query, mean)) in queries.clone().zip(means).enumerate() {
        let (output, gradient, mut sums) = (head.output.row::<f32>(query), d_output.row::<f32>(number), S::splat(0.0));
        for start in (0..width).step_by(LANES) {
            let at = output.add(start);
            let output = if start + LANES <= width { S::load(at) } else { S::load_partial(at, width - start) };
            sums = S::fma(output, S::load(gradient.add(start)), sums);
        }
        *mean = S::reduce_sum(sums);
    }
}

/// Turns scores into weights, and the weights' gradient into that of `q kᵀ`.
#[inline(always)]
unsafe fn differentiate<S: Simd>(head: &Head, window: &Window, means: &PerQuery, factors: &PerQuery) {
    let ([scores, gradients], scale) = (head.scores, S::splat(head.job.scale));
    for first in (0..window.queries.len()).step_by(LANES) {
        let shift = log_sums::<S>(head, window, first);
        let (mean, factor) = (S::load(means.as_ptr().add(first)), S::load(factors.as_ptr().add(first)));
        for key in 0..window.seen(first + LANES) {
            let (score, gradient) = (scores.add(key * QUERY_BLOCK + first), gradients.add(key * QUERY_BLOCK + first));
            let weight = S::mul(math::exp::<S>(S::sub(S::load(score), shift)), factor);
            S::store(score, weight);
            S::store(gradient, S::mul(weight, S::mul(S::sub(S::load(gradient), mean), scale)));
        }
    }
}
