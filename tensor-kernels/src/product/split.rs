//! Long sums with few results, such as a convolution's weight gradient: the sum is cut into parts for the threads to
//! share. The cuts depend on the sizes alone, so the bits do not depend on the threads.

use super::axis::pieces;
use super::job::Job;
use super::schedule::MAX_COLUMNS;
use crate::scratch::{min, padded};

const MAX_RESULTS: usize = 8192;
const MAX_PARTS: usize = 64;
/// Adding up the parts must cost little beside computing them.
const MIN_DEPTH: usize = 512;
const MIN_PRODUCTS: usize = 1 << 15;
const MAX_PARTIALS: usize = 1 << 16;

#[inline]
pub(super) fn parts(results: usize, k: usize) -> usize {
    if k < 2 * MIN_DEPTH || results > MAX_RESULTS {
        return 1;
    }
    let most = (k / MIN_DEPTH).min(k.saturating_mul(results) / MIN_PRODUCTS).min(MAX_PARTIALS / results);
    1 << most.clamp(1, MAX_PARTS).ilog2()
}

/// The most floats that the parts of a matmul of at most these sizes take.
pub(super) const fn partials(results: usize, k: usize) -> usize {
    if k < 2 * MIN_DEPTH { 0 } else { min(results.saturating_mul(min(k / MIN_DEPTH, MAX_PARTS)), MAX_PARTIALS) }
}

/// Adds `partials [batches, parts, m, n]` pairwise, and delivers the sums as `job` asks.
pub(super) unsafe fn combine(job: &Job, parts: usize, partials: *mut f32, scratch: *mut f32) {
    let (m, n) = (job.left.length, job.right.length);
    for batch in 0..job.batches {
        let sums = partials.add(batch * parts * m * n);
        let mut half = parts * m * n;
        while half > m * n {
            half /= 2;
            let (low, high) = core::slice::from_raw_parts_mut(sums, 2 * half).split_at_mut(half);
            low.iter_mut().zip(high).for_each(|(low, high)| *low += *high);
        }
        if let Some(output) = job.output_at(batch, 0, 0) {
            output.copy_from_nonoverlapping(sums, m * n);
            continue;
        }
        let tile = scratch.add(job.scratch.packed);
        for columns in pieces(0..n, MAX_COLUMNS) {
            let stride = padded(columns.len());
            for rows in pieces(0..m, job.scratch.tile / stride) {
                for (i, row) in rows.clone().enumerate() {
                    tile.add(i * stride).copy_from_nonoverlapping(sums.add(row * n + columns.start), columns.len());
                }
                job.finish(batch, rows, columns.clone(), tile, stride);
            }
        }
    }
}
