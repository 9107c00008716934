//! Convolutions of three by three at stride one, with fewer multiplications (Lavin and Gray, 2016).
//!
//! The image is cut into squares of 2 or 4 outputs a side. The pixels that a square reads and the weights are each
//! evaluated at 4 or 6 points a side; there is one small matmul over channels for each point, and the outputs are
//! interpolated from those. The larger square loses a few more bits, and spreads a NaN over all its outputs, so it
//! is kept for prepared weights: it never touches a gradient.

use core::ops::Range;

use tensor_abi::DType;

use super::axis::{Offsets, Runs, pieces, share};
use super::job::Job;
use super::pack::{Layout, Pack};
use super::schedule::{CONTIGUOUS, MAX_DEPTH, product_cost, shared_floats};
use super::tile::{Block, Panels, Upcoming, panel_width};
use crate::per_isa;
use crate::scratch::{Shared, padded};
use crate::simd::{LANES, Simd};
use crate::team::Team;

/// The output channels that are computed together.
const COLUMNS: usize = 64;
/// The most squares in a task. More would not keep their points in the second-level cache.
const MAX_SQUARES: usize = 30;
/// The larger square's points are 0, ±NEAR, ±FAR and infinity. These lose fewer bits than the usual 1 and 2.
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;
/// Estimated cycles to transform one channel of one point, and to fetch one weight from memory.
const TRANSFORM_COST: f32 = 0.25;
const FETCH_COST: f32 = 0.55;
/// Estimated cycles for each transformed weight.
const PREPARE_COST: f32 = 2.0;

pub(super) struct Winograd<'a> {
    job: &'a Job<'a>,
    /// The points along a square's side: two more than its outputs.
    points: usize,
    channels: usize,
    /// The output's images, height and width.
    extents: [usize; 3],
    /// How many squares fit in a thread's scratch.
    capacity: usize,
}

/// Neighbouring squares in one row of them.
struct Span {
    /// The top left pixel that they read, or the top left output.
    pixels: *mut f32,
    row_stride: isize,
    pixel_stride: usize,
    /// The outputs that remain in the image, down and across.
    remaining: [usize; 2],
    squares: usize,
    channels: usize,
    /// `[point][square][channel]`, starting at the first of these squares.
    points: *mut f32,
    point_stride: usize,
}

impl<'a> Winograd<'a> {
    /// If the left operand is the patches of such a convolution, and this is the faster way. Weights that are not
    /// `prepared` must repay their transformation in this one launch, and fit in the shared scratch.
    pub fn new(job: &'a Job<'a>, prepared: bool) -> Option<Self> {
        let Runs { extents, strides: [_, row, pixel] } = job.left.outer;
        let channels = job.k / 9;
        let patch = Runs { extents: [1, 3, 3 * channels], strides: [0, row, 1] };
        let is_convolution = job.left.inner == patch && pixel == channels as isize && extents[1] > 1;
        let suits = job.batches == 1 && job.left.dtype == DType::F32 && channels.is_multiple_of(LANES);
        if !is_convolution || !suits {
            return None;
        }
        let floats = job.scratch.packed + job.scratch.tile + job.scratch.strip;
        let with = |points: usize| {
            let each = points * points * (channels + COLUMNS) + (points - 2) * (points - 2) * COLUMNS;
            let capacity = (floats.saturating_sub(2 * points * points * LANES) / each).min(MAX_SQUARES);
            Self { job, points, channels, extents, capacity }
        };
        let direct = (job.k * padded(job.right.length)) as f32 * job.left.length as f32 * product_cost(job.isa);
        let shared = shared_floats(job.left.length, job.k, job.right.length);
        let pays = |way: &Self| match prepared {
            true => way.cost() < 0.9 * direct,
            false => {
                let floats = way.prepared_floats();
                way.points == 4 && floats <= shared && way.cost() + floats as f32 * PREPARE_COST < 0.85 * direct
            }
        };
        let ways = [with(4), with(6)].into_iter().filter(|way| way.capacity > 0 && pays(way));
        ways.min_by(|a, b| a.cost().total_cmp(&b.cost()))
    }

    fn side(&self) -> usize {
        self.points - 2
    }

    fn squares(&self) -> usize {
        self.extents[0] * self.extents[1].div_ceil(self.side()) * self.extents[2].div_ceil(self.side())
    }

    /// Estimated cycles.
    fn cost(&self) -> f32 {
        let (n, points) = (padded(self.job.right.length), (self.points * self.points) as f32);
        let products = (self.channels * n) as f32 * product_cost(self.job.isa);
        let arithmetic = self.squares() as f32 * points * (products + (self.channels + n) as f32 * TRANSFORM_COST);
        // Only the first pass over the weights comes from memory.
        let passes = 0.75 + 0.25 * self.squares().div_ceil(self.capacity) as f32;
        arithmetic.max(self.prepared_floats() as f32 * FETCH_COST * passes)
    }

    /// The weights are `[block of columns][point][panel][channel][column]`.
    pub fn prepared_floats(&self) -> usize {
        self.job.right.length.next_multiple_of(COLUMNS) * self.points * self.points * self.channels
    }

    pub unsafe fn prepare(&self, team: &Team, into: *mut f32) {
        let (blocks, this) = (self.job.right.length.div_ceil(COLUMNS), Shared::new((self, into)));
        team.run(blocks * self.channels, self.prepared_floats(), |task, _| {
            let &(this, into) = this.get();
            this.prepare_channel(task / this.channels, task % this.channels, into)
        });
    }

    unsafe fn prepare_channel(&self, block: usize, channel: usize, into: *mut f32) {
        let (operand, points, panel) = (&self.job.right, self.points, panel_width(self.job.isa));
        let rows: [isize; 9] = core::array::from_fn(|tap| operand.inner.offset(tap * self.channels + channel));
        let (mut columns, mut taps) = (Offsets::<COLUMNS>::new(), [[0.0; COLUMNS]; 9]);
        let columns = columns.of(&operand.outer, block * COLUMNS..operand.length.min((block + 1) * COLUMNS));
        let (from, to, layout) = (operand.at(0, 0), taps.as_mut_ptr().cast(), Layout::Padded(COLUMNS));
        Pack { from, dtype: operand.dtype, rows: &rows, columns, factor: 1.0, to, layout }.run(self.job.isa);
        let mix = |[a, b, c]: [f32; 3], rows: [&[f32; COLUMNS]; 3]| -> [f32; COLUMNS] {
            core::array::from_fn(|j| a * rows[0][j] + b * rows[1][j] + c * rows[2][j])
        };
        for y in 0..points {
            let row = [0, 1, 2].map(|x| mix(tap_factors(points, y), [&taps[x], &taps[3 + x], &taps[6 + x]]));
            for x in 0..points {
                let weights = mix(tap_factors(points, x), row.each_ref());
                let matrix = into.add(((block * points + y) * points + x) * self.channels * COLUMNS);
                for (number, part) in weights.chunks(panel).enumerate() {
                    matrix
                        .add((number * self.channels + channel) * panel)
                        .copy_from_nonoverlapping(part.as_ptr(), panel);
                }
            }
        }
    }

    pub unsafe fn run(&self, team: &Team, prepared: *const f32) {
        let (squares, blocks, work) = (self.squares(), self.job.right.length.div_ceil(COLUMNS), self.cost() as usize);
        let (mut groups, threads) = (squares.div_ceil(self.capacity), team.threads_for(work));
        // Threads that share squares each transform them; threads that share columns each fetch the weights.
        let cuts = if groups < threads { threads.div_ceil(groups).min(blocks) } else { 1 };
        if cuts == 1 {
            groups = groups.next_multiple_of(threads).min(squares);
        }
        let this = Shared::new((self, prepared));
        team.run(groups * cuts, work, |task, scratch| {
            let &(this, prepared) = this.get();
            let (squares, blocks) = (share(squares, 1, task / cuts, groups), share(blocks, 1, task % cuts, cuts));
            this.task(squares, blocks, prepared, scratch.cast())
        });
    }

    /// `squares` as spans, each with the image, row and column of its first output.
    fn spans(&self, squares: Range<usize>) -> impl Iterator<Item = (Range<usize>, [usize; 3])> {
        let side = self.side();
        let [_, down, across] = self.extents.map(|extent| extent.div_ceil(side));
        (squares.start / across..squares.end.div_ceil(across)).map(move |row| {
            let (start, end) = (squares.start.max(row * across), squares.end.min((row + 1) * across));
            (start - squares.start..end - squares.start, [row / down, row % down * side, start % across * side])
        })
    }

    unsafe fn task(&self, squares: Range<usize>, blocks: Range<usize>, prepared: *const f32, scratch: *mut f32) {
        let (job, channels, [_, height, width]) = (self.job, self.channels, self.extents);
        let (side, points) = (self.side(), self.points * self.points);
        // The extra line keeps the points of a square out of one set of the cache.
        let [input_stride, sum_stride] = [channels, COLUMNS].map(|channels| squares.len() * channels + LANES);
        let (inputs, sums) = (scratch, scratch.add(points * input_stride));
        let outputs = sums.add(points * sum_stride);
        let [evaluate, interpolate] = match self.points {
            4 => [per_isa!(evaluate[4](span: &Span)), per_isa!(interpolate[4](span: &Span))],
            _ => [per_isa!(evaluate[6](span: &Span)), per_isa!(interpolate[6](span: &Span))],
        };
        for (span, [image, y, x]) in self.spans(squares.clone()) {
            evaluate.get(job.isa)(&Span {
                pixels: job.left.at(0, job.left.outer.offset((image * height + y) * width + x)).cast_mut().cast(),
                row_stride: job.left.outer.strides[1],
                pixel_stride: channels,
                remaining: [height - y, width - x],
                squares: span.len(),
                channels,
                points: inputs.add(span.start * channels),
                point_stride: input_stride,
            });
        }
        let mut rows = Offsets::<MAX_SQUARES>::new();
        let rows = rows.of(&Runs::strided(channels as isize), 0..squares.len());
        for block in blocks {
            let columns = block * COLUMNS..job.right.length.min((block + 1) * COLUMNS);
            for point in 0..points {
                let weights = prepared.add((block * points + point) * channels * COLUMNS);
                self.multiply(
                    inputs.add(point * input_stride),
                    rows,
                    weights,
                    columns.len(),
                    sums.add(point * sum_stride),
                );
            }
            for (span, [image, y, x]) in self.spans(squares.clone()) {
                let (row_stride, pixels) = (span.len() * side * COLUMNS, (span.len() * side).min(width - x));
                interpolate.get(job.isa)(&Span {
                    pixels: outputs,
                    row_stride: row_stride as isize,
                    pixel_stride: COLUMNS,
                    remaining: [height - y, width - x],
                    squares: span.len(),
                    channels: padded(columns.len()),
                    points: sums.add(span.start * COLUMNS),
                    point_stride: sum_stride,
                });
                for row in 0..side.min(height - y) {
                    let first = (image * height + y + row) * width + x;
                    job.deliver(0, first..first + pixels, columns.clone(), outputs.add(row * row_stride), COLUMNS);
                }
            }
        }
    }

    /// The matmul over channels at one point.
    unsafe fn multiply(&self, inputs: *const f32, rows: &[isize], weights: *const f32, columns: usize, out: *mut f32) {
        let (panel, next) = (panel_width(self.job.isa), weights.wrapping_add(self.channels * COLUMNS));
        for sum in pieces(0..self.channels, MAX_DEPTH) {
            let block = Block {
                left: inputs.add(sum.start),
                rows,
                steps: &CONTIGUOUS[..sum.len()],
                right: Panels::packed(self.job.isa, weights.add(sum.start * panel), self.channels),
                columns: padded(columns),
                out,
                out_stride: COLUMNS as isize,
                accumulate: sum.start > 0,
                upcoming: Upcoming::floats(next.wrapping_add(sum.start * COLUMNS), sum.len() * COLUMNS),
            };
            block.multiply(self.job.isa);
        }
    }
}

/// What each of three taps contributes to a point: its power there, over the product of the distances to the others.
fn tap_factors(points: usize, point: usize) -> [f32; 3] {
    let (near, far) = (f64::from(NEAR), f64::from(FAR));
    let finite: &[f64] = if points == 4 { &[0.0, 1.0, -1.0] } else { &[0.0, near, -near, far, -far] };
    let Some(&at) = finite.get(point) else { return [0.0, 0.0, 1.0] };
    let distances: f64 = finite.iter().filter(|&&other| other != at).map(|other| at - other).product();
    [1.0, at, at * at].map(|power| (power / distances) as f32)
}

/// One side's pixels to its points. Each point's coefficients are those of the polynomial that is zero at the others.
#[inline(always)]
unsafe fn to_points<S: Simd, const N: usize>(d: &mut [S::Float]) {
    if N == 4 {
        (d[0], d[1], d[2], d[3]) = (S::sub(d[2], d[0]), S::add(d[2], d[1]), S::sub(d[2], d[1]), S::sub(d[3], d[1]));
        return;
    }
    let (near, far) = (S::splat(-NEAR * NEAR), S::splat(-FAR * FAR));
    let (near_even, near_odd) = (S::fma(far, d[2], d[4]), S::fma(far, d[1], d[3]));
    let (far_even, far_odd) = (S::fma(near, d[2], d[4]), S::fma(near, d[1], d[3]));
    d[0] = S::fma(near, S::fma(far, d[0], d[2]), near_even);
    d[5] = S::fma(near, near_odd, S::fma(far, d[3], d[5]));
    (d[1], d[2]) = (S::fma(S::splat(NEAR), near_odd, near_even), S::fma(S::splat(-NEAR), near_odd, near_even));
    (d[3], d[4]) = (S::fma(S::splat(FAR), far_odd, far_even), S::fma(S::splat(-FAR), far_odd, far_even));
}

/// One side's points to its outputs, which take the first places. Output `i` weighs each point by its power `i`.
#[inline(always)]
unsafe fn to_outputs<S: Simd, const N: usize>(m: &mut [S::Float]) {
    let (near_even, near_odd) = (S::add(m[1], m[2]), S::sub(m[1], m[2]));
    if N == 4 {
        (m[0], m[1]) = (S::add(m[0], near_even), S::add(near_odd, m[3]));
        return;
    }
    let (far_even, far_odd) = (S::add(m[3], m[4]), S::sub(m[3], m[4]));
    m[0] = S::add(S::add(m[0], near_even), far_even);
    m[1] = S::fma(S::splat(NEAR), near_odd, S::mul(S::splat(FAR), far_odd));
    m[2] = S::fma(S::splat(NEAR * NEAR), near_even, S::mul(S::splat(FAR * FAR), far_even));
    m[3] = S::fma(S::splat(NEAR * NEAR * NEAR), near_odd, S::fma(S::splat(FAR * FAR * FAR), far_odd, m[5]));
}

#[inline(always)]
unsafe fn evaluate<S: Simd, const N: usize>(span: &Span) {
    let &Span { pixels, row_stride, pixel_stride, remaining, squares, channels, points, point_stride } = span;
    let mut half = [[S::splat(0.0); N]; N];
    for square in 0..squares {
        for channel in (0..channels).step_by(LANES) {
            // Past the image's edge the last pixel stands in: no output that is kept depends on it.
            for y in 0..N {
                let row = pixels.offset(y.min(remaining[0] + 1) as isize * row_stride).add(channel);
                for x in 0..N {
                    half[y][x] = S::load(row.add((square * (N - 2) + x).min(remaining[1] + 1) * pixel_stride));
                }
                to_points::<S, N>(&mut half[y]);
            }
            for x in 0..N {
                let mut side = [S::splat(0.0); N];
                for y in 0..N {
                    side[y] = half[y][x];
                }
                to_points::<S, N>(&mut side);
                for y in 0..N {
                    S::store(points.add((y * N + x) * point_stride + square * channels + channel), side[y]);
                }
            }
        }
    }
}

/// Writes whole squares, also past the image's edge.
#[inline(always)]
unsafe fn interpolate<S: Simd, const N: usize>(span: &Span) {
    let &Span { pixels, row_stride, pixel_stride, squares, channels, points, point_stride, .. } = span;
    let mut half = [[S::splat(0.0); N]; N];
    for square in 0..squares {
        for channel in (0..channels).step_by(LANES) {
            for x in 0..N {
                for y in 0..N {
                    half[x][y] = S::load(points.add((y * N + x) * point_stride + square * COLUMNS + channel));
                }
                to_outputs::<S, N>(&mut half[x]);
            }
            for y in 0..N - 2 {
                let mut side = [S::splat(0.0); N];
                for x in 0..N {
                    side[x] = half[x][y];
                }
                to_outputs::<S, N>(&mut side);
                let row = pixels.offset(y as isize * row_stride).add(channel);
                for x in 0..N - 2 {
                    S::store(row.add((square * (N - 2) + x) * pixel_stride), side[x]);
                }
            }
        }
    }
}
