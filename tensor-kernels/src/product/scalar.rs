//! Many matmuls of a few elements each, such as rotations of points, where setting up a tile would cost the most.

use core::ops::Range;

use tensor_abi::DType;

use super::axis::Offsets;
use super::job::Job;
use crate::scratch::{Shared, padded};
use crate::team::Team;

/// The most multiplications in one batch.
const MAX_PRODUCTS: usize = 96;
const BATCHES_PER_TASK: usize = 256;

pub(super) fn suits(job: &Job) -> bool {
    let products = (job.left.length * job.right.length).saturating_mul(job.k.max(1));
    let few = products <= MAX_PRODUCTS && job.k < 16;
    few && job.left.dtype == DType::F32 && job.right.dtype == DType::F32
}

pub(super) unsafe fn run(job: &Job, team: &Team) {
    let (work, this) = (job.results() * (job.k + 4), Shared::new(job));
    team.run(job.batches.div_ceil(BATCHES_PER_TASK), work, |number, scratch| {
        let (job, first) = (*this.get(), number * BATCHES_PER_TASK);
        task(job, first..job.batches.min(first + BATCHES_PER_TASK), scratch.cast())
    });
}

unsafe fn task(job: &Job, batches: Range<usize>, tile: *mut f32) {
    let (left, right, m, n) = (&job.left, &job.right, job.left.length, job.right.length);
    let [a, b, c, d] = &mut [const { Offsets::<MAX_PRODUCTS>::new() }; 4];
    let (rows, columns) = (a.of(&left.outer, 0..m), b.of(&right.outer, 0..n));
    let (left_steps, right_steps) = (c.of(&left.inner, 0..job.k), d.of(&right.inner, 0..job.k));
    let [a, b] = &mut [const { Offsets::<BATCHES_PER_TASK>::new() }; 2];
    let starts = a.of(&left.batch, batches.clone()).iter().zip(b.of(&right.batch, batches.clone()));
    for (batch, (left_start, right_start)) in batches.zip(starts) {
        let (out, stride) = job.output_at(batch, 0, 0).map_or((tile, padded(n)), |output| (output, n));
        for (i, row) in rows.iter().enumerate() {
            let x = left.data.cast::<f32>().wrapping_offset(left_start + row);
            for (j, column) in columns.iter().enumerate() {
                let y = right.data.cast::<f32>().wrapping_offset(right_start + column);
                let steps = left_steps.iter().zip(right_steps);
                *out.add(i * stride + j) = steps.fold(0.0, |sum, (&p, &q)| sum + *x.offset(p) * *y.offset(q));
            }
        }
        if job.output.is_none() {
            job.finish(batch, 0..m, 0..n, tile, stride);
        }
    }
}
