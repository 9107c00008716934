//! One batch of attention: its operands, its scratch, and the block matmuls that both directions use.
//!
//! A block of scores has a row for each key and a column for each query. Maxima and sums over keys then need no work
//! across lanes, and keys and values are read where they lie.

use core::ops::Range;

use tensor_abi::{Attention, DType, Matrix};

use crate::product::axis::{Offsets, Runs, multiples, pieces};
use crate::product::pack::{Layout, Pack};
use crate::product::rounding::{ROUNDED_STEPS, Rounding};
use crate::product::tile::{Block, Panels, Upcoming};
use crate::scratch::{SMALL_TARGET, max, min, padded};
use crate::simd::{Isa, LANES};

/// The columns of a block of scores, which is also the stride of its rows.
pub(super) const QUERY_BLOCK: usize = if SMALL_TARGET { LANES } else { 64 };
pub(super) const KEY_BLOCK: usize = if SMALL_TARGET { LANES } else { 128 };

const _: () = assert!(KEY_BLOCK <= ROUNDED_STEPS && QUERY_BLOCK <= ROUNDED_STEPS);

pub(super) static CONTIGUOUS: [isize; KEY_BLOCK] = multiples(1);
static SCORE_ROWS: [isize; KEY_BLOCK] = multiples(QUERY_BLOCK);

/// The floats in each kind of buffer of a thread's scratch, which has two of each.
#[derive(Clone, Copy)]
pub(super) struct ScratchLayout {
    scores: usize,
    transposed: usize,
    queries: usize,
    keys: usize,
}

impl ScratchLayout {
    pub const fn new(queries: usize, keys: usize, depth: usize, value_depth: usize) -> Self {
        let (keys, depth) = (min(keys, KEY_BLOCK), max(depth, value_depth));
        Self {
            scores: keys * QUERY_BLOCK,
            transposed: depth.saturating_mul(QUERY_BLOCK),
            queries: padded(depth).saturating_mul(min(queries, QUERY_BLOCK)),
            keys: padded(depth).saturating_mul(keys),
        }
    }

    pub const fn floats(&self) -> usize {
        self.scores
            .saturating_add(self.transposed)
            .saturating_add(self.queries)
            .saturating_add(self.keys)
            .saturating_mul(2)
    }
}

/// One batch of an operand.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    data: *mut u8,
    pub dtype: DType,
    pub stride: isize,
    pub width: usize,
}

impl Rows {
    pub fn new(matrix: &Matrix<isize, *mut u8>, batch: usize, width: isize) -> Self {
        let data = matrix.data.wrapping_offset(Runs::new(&matrix.batch).offset(batch) * matrix.dtype.size() as isize);
        Self { data, dtype: matrix.dtype, stride: matrix.rows.strides[2], width: width as usize }
    }

    #[inline]
    pub fn row<T>(&self, row: usize) -> *mut T {
        self.data.wrapping_offset(row as isize * self.stride * self.dtype.size() as isize).cast()
    }

    /// These rows, to be fetched ahead if they are one stretch of memory. Past the last row comes the next batch.
    pub fn upcoming(&self, rows: Range<usize>) -> Upcoming {
        let floats = rows.len() * self.width * self.dtype.size() / size_of::<f32>();
        if self.stride == self.width as isize {
            Upcoming::floats(self.row(rows.start), floats)
        } else {
            Upcoming::NOTHING
        }
    }

    /// The rows from `first` on.
    #[inline]
    pub fn from(&self, first: usize) -> Self {
        Self { data: self.row(first), ..*self }
    }
}

/// A block of scores and the part of it that causality leaves.
#[derive(Clone)]
pub(super) struct Window {
    pub queries: Range<usize>,
    pub keys: Range<usize>,
    /// How many of these keys the first of these queries sees; each later query sees one more. Beyond the range of
    /// the keys, it means all or none.
    pub reach: isize,
}

impl Window {
    /// How many keys the first `queries` queries see.
    #[inline]
    pub fn seen(&self, queries: usize) -> usize {
        (self.reach + queries.min(self.queries.len()) as isize - 1).clamp(0, self.keys.len() as isize) as usize
    }

    /// Bands of whole vectors of queries that see the same keys, each with the keys that no earlier band sees.
    fn bands(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let (mut start, mut before) = (0, 0);
        core::iter::from_fn(move || {
            let (count, seen) = (self.queries.len(), self.seen(start + LANES));
            let end = if seen == self.keys.len() { count } else { count.min(start + LANES) };
            let band = (start < count).then_some((start..end, before..seen));
            (start, before) = (end, seen);
            band
        })
    }
}

pub(super) struct Head<'a> {
    pub job: &'a Attention<isize, *mut u8>,
    pub isa: Isa,
    rounding: Rounding,
    pub batch: usize,
    pub q: Rows,
    pub k: Rows,
    pub v: Rows,
    pub output: Rows,
    pub mask: Option<(Rows, isize)>,
    pub log_sum: *mut f32,
    /// Scratch for blocks of scores.
    pub scores: [*mut f32; 2],
    /// Scratch for [`Self::transpose`].
    pub transposed: [*mut f32; 2],
    /// Scratch for [`Self::widen`] of a block of queries, and of keys.
    pub query_rows: [*mut f32; 2],
    pub key_rows: [*mut f32; 2],
}

impl<'a> Head<'a> {
    pub fn new(
        job: &'a Attention<isize, *mut u8>,
        isa: Isa,
        rounding: Rounding,
        batch: usize,
        mut scratch: *mut f32,
    ) -> Self {
        let parts =
            ScratchLayout::new(job.queries as usize, job.keys as usize, job.depth as usize, job.value_depth as usize);
        let mut take = |floats: usize| {
            let pair = [scratch, scratch.wrapping_add(floats)];
            scratch = scratch.wrapping_add(2 * floats);
            pair
        };
        let key_batch = batch / job.group as usize;
        Self {
            job,
            isa,
            rounding,
            batch,
            q: Rows::new(&job.q, batch, job.depth),
            k: Rows::new(&job.k, key_batch, job.depth),
            v: Rows::new(&job.v, key_batch, job.value_depth),
            output: Rows::new(&job.output, batch, job.value_depth),
            mask: job.mask.as_ref().map(|mask| (Rows::new(mask, batch, job.keys), mask.columns.strides[2])),
            log_sum: job.log_sum.cast::<f32>().wrapping_add(batch * job.queries as usize),
            scores: take(parts.scores),
            transposed: take(parts.transposed),
            query_rows: take(parts.queries),
            key_rows: take(parts.keys),
        }
    }

    /// The blocks of keys that these queries see: at least one, even if it is empty.
    pub fn windows(&self, queries: Range<usize>) -> impl Iterator<Item = Window> {
        let keys = self.job.keys;
        let reach = if self.job.causal { queries.start as isize + 1 + keys - self.job.queries } else { keys };
        let end = (reach + queries.len() as isize - 1).clamp(0, keys) as usize;
        pieces(0..end, KEY_BLOCK).map(move |keys| Window {
            queries: queries.clone(),
            reach: reach - keys.start as isize,
            keys,
        })
    }

    /// Each band of a window on the causal diagonal would round the same operands again, which costs more than it saves.
    fn rounding(&self, window: &Window) -> Rounding {
        if window.bands().nth(1).is_some() { Rounding::None } else { self.rounding }
    }

    /// The given rows as `f32` that can be read in whole vectors: in place, or else copied to `scratch`.
    pub unsafe fn widen(&self, operand: &Rows, rows: &Range<usize>, scratch: *mut f32) -> Rows {
        if operand.dtype == DType::F32 && operand.width.is_multiple_of(LANES) {
            return operand.from(rows.start);
        }
        self.copy(operand, rows, 1.0, false, scratch);
        Rows { data: scratch.cast(), dtype: DType::F32, stride: padded(operand.width) as isize, width: operand.width }
    }

    /// Makes the given rows, times `factor`, the columns of `scratch`.
    pub unsafe fn transpose(&self, operand: &Rows, queries: &Range<usize>, factor: f32, scratch: *mut f32) {
        self.copy(operand, queries, factor, true, scratch);
    }

    pub unsafe fn copy(&self, operand: &Rows, rows: &Range<usize>, factor: f32, transposed: bool, to: *mut f32) {
        let mut offsets = Offsets::<KEY_BLOCK>::new();
        let offsets = offsets.of(&Runs::strided(operand.stride), rows.clone());
        for part in pieces(0..operand.width, KEY_BLOCK) {
            let (from, along) =
                (operand.data.wrapping_add(part.start * operand.dtype.size()), &CONTIGUOUS[..part.len()]);
            let (rows, columns, start, stride) = match transposed {
                true => (along, offsets, part.start * QUERY_BLOCK, QUERY_BLOCK),
                false => (offsets, along, part.start, padded(operand.width)),
            };
            let (to, layout) = (to.wrapping_add(start), Layout::Padded(stride));
            Pack { from, dtype: operand.dtype, rows, columns, factor, to, layout }.run(self.isa);
        }
    }

    /// In the first or second pair of buffers, `scores[key, query] = keys[key] · transposed[.., query]`,
    /// where the window leaves any of a vector.
    pub unsafe fn score(&self, window: &Window, keys: &Rows, which: usize, upcoming: Upcoming) {
        let (transposed, scores) = (self.transposed[which], self.scores[which]);
        let mut rows = Offsets::<KEY_BLOCK>::new();
        let rows = rows.of(&Runs::strided(keys.stride), 0..window.keys.len());
        for (queries, new_keys) in window.bands() {
            for part in pieces(0..keys.width, KEY_BLOCK) {
                let right = transposed.wrapping_add(part.start * QUERY_BLOCK + queries.start);
                let block = Block {
                    left: keys.row::<f32>(0).wrapping_add(part.start),
                    rows: &rows[new_keys.clone()],
                    steps: &CONTIGUOUS[..part.len()],
                    right: Panels::row_major(self.isa, right.cast(), DType::F32, QUERY_BLOCK as isize),
                    columns: padded(window.queries.len()) - queries.start,
                    out: scores.wrapping_add(new_keys.start * QUERY_BLOCK + queries.start),
                    out_stride: QUERY_BLOCK as isize,
                    accumulate: part.start > 0,
                    upcoming: upcoming.share(&new_keys, window.keys.len()),
                };
                if !new_keys.is_empty() {
                    block.multiply_rounded(self.isa, self.rounding(window));
                }
            }
        }
    }

    /// `out[query] = sum(weights[key, query] * values[key])`, added to that of the earlier windows.
    pub unsafe fn sum_over_keys(&self, window: &Window, sum: Sum) {
        for (queries, keys) in window.bands() {
            let (out, upcoming) = (
                sum.out.from(window.queries.start + queries.start),
                sum.upcoming.share(&queries, window.queries.len()),
            );
            Sum { out, upcoming, ..sum }.run(
                self.isa,
                self.rounding(window),
                &CONTIGUOUS[queries],
                &SCORE_ROWS[..keys.end],
                window.keys.start > 0,
            );
        }
    }

    /// `out[key] = sum(weights[key, query] * values[query])`.
    pub unsafe fn sum_over_queries(&self, window: &Window, sum: Sum, add: bool) {
        for (queries, keys) in window.bands() {
            let (values, out) = (sum.values.from(queries.start), sum.out.from(window.keys.start + keys.start));
            let band = Sum { values, out, upcoming: sum.upcoming.share(&keys, window.keys.len()), ..sum };
            band.run(
                self.isa,
                self.rounding(window),
                &SCORE_ROWS[keys],
                &CONTIGUOUS[queries.start..window.queries.len()],
                add,
            );
        }
    }
}

/// Weighted sums of rows.
#[derive(Clone, Copy)]
pub(super) struct Sum {
    pub weights: *const f32,
    pub values: Rows,
    pub out: Rows,
    pub upcoming: Upcoming,
}

impl Sum {
    /// `out[i] = sum(weights[rows[i] + steps[j]] * values[j])`.
    pub unsafe fn run(&self, isa: Isa, rounding: Rounding, rows: &[isize], steps: &[isize], accumulate: bool) {
        let Self { weights: left, values, out, upcoming } = *self;
        let (right, columns) = (Panels::row_major(isa, values.row(0), values.dtype, values.stride), out.width);
        Block { left, rows, steps, right, columns, out: out.row(0), out_stride: out.stride, accumulate, upcoming }
            .multiply_rounded(isa, rounding);
    }
}
