//! Matmuls with very few rows or columns, as dot products that read the large operand once, in place.

use core::ops::Range;

use tensor_abi::{Axis, DType, Product, Task};

use super::Epilogue;
use super::axis::{Offsets, pieces, share};
use super::element::{Element, for_element};
use super::job::{Factor, Job};
use super::pack::{Layout, Pack};
use super::schedule::{MAX_COLUMNS, MAX_DEPTH, PACKED_FLOATS};
use crate::scratch::{Shared, padded};
use crate::simd::{Isa, LANES, Simd};
use crate::team::Team;

/// With more vectors than this, whole tiles are faster even though half their lanes are idle.
const MAX_VECTORS: usize = 6;
/// How many rows of the matrix are read side by side. Each is a stream of its own to the prefetcher.
const STREAMS: usize = 4;
/// The elements that are summed before they join the total.
const SUM_BLOCK: usize = 4096;
/// Up to this depth neighbouring rows are read together, so that their sums can be stored together.
const SHORT: usize = 256;
const TINY_ELEMENTS: usize = 16 << 10;
const PREFETCH_BYTES: isize = 1024;
const TASKS_PER_THREAD: usize = 4;

/// The dot product of each of `vectors` with each of the `rows` of `matrix`, all of `depth` contiguous elements.
pub(crate) struct Dots {
    pub vectors: Rows<f32>,
    pub matrix: Rows<u8>,
    pub dtype: DType,
    pub depth: usize,
    pub out: *mut f32,
    /// In `out`, from one vector's results to the next's, and from one row's to the next's.
    pub out_strides: [usize; 2],
}

/// `stride` counts elements.
#[derive(Clone, Copy)]
pub(crate) struct Rows<T> {
    pub data: *const T,
    pub count: usize,
    pub stride: isize,
}

impl Dots {
    /// # Safety
    ///
    /// `isa` is available, and every element described is valid.
    #[inline]
    pub unsafe fn run(&self, isa: Isa) {
        if self.depth <= SHORT && self.out_strides[1] == 1 {
            for_element!(isa, self.dtype, short_dots(job: &Dots))(self);
        } else {
            for_element!(isa, self.dtype, dots(job: &Dots))(self);
        }
    }
}

#[inline(always)]
unsafe fn short_dots<S: Simd, E: Element>(job: &Dots) {
    let Dots { vectors, matrix, depth, mut out, .. } = *job;
    let mut vector = vectors.data;
    let row = |number: usize| matrix.data.cast::<E>().wrapping_offset(number as isize * matrix.stride);
    for _ in 0..vectors.count {
        let whole = matrix.count / STREAMS * STREAMS;
        for first in (0..whole).step_by(STREAMS) {
            let rows = core::array::from_fn(|i| row(first + i));
            *out.add(first).cast() = S::reduce_sums(block::<S, E, STREAMS>(vector, rows, 0..depth, None));
        }
        for number in whole..matrix.count {
            *out.add(number) = S::reduce_sum(block::<S, E, 1>(vector, [row(number)], 0..depth, None)[0]);
        }
        (vector, out) = (vector.wrapping_offset(vectors.stride), out.wrapping_add(job.out_strides[0]));
    }
}

#[inline(always)]
unsafe fn dots<S: Simd, E: Element>(job: &Dots) {
    let Dots { vectors, matrix, depth, out, out_strides, .. } = *job;
    let length = matrix.count.div_ceil(STREAMS);
    // Several vectors each pass over the same rows, and each fetches its share of the next ones.
    let (size, step) = (size_of::<E>() as isize, LANES * size_of::<E>());
    let (lead, pace) = match vectors.count {
        1 => (PREFETCH_BYTES, step as isize),
        count => (matrix.stride * size, step.div_ceil(count) as isize),
    };
    for position in 0..length {
        let (mut numbers, mut rows) = ([0; STREAMS], [matrix.data.cast::<E>(); STREAMS]);
        for i in 0..STREAMS {
            // Where the rows run out, the last is computed again.
            numbers[i] = (position + i * length).min(matrix.count - 1);
            rows[i] = rows[i].wrapping_offset(numbers[i] as isize * matrix.stride);
        }
        let mut ahead = [lead, pace];
        for number in 0..vectors.count {
            let vector = vectors.data.wrapping_offset(number as isize * vectors.stride);
            let mut totals = block::<S, E, STREAMS>(vector, rows, 0..depth.min(SUM_BLOCK), Some(&mut ahead));
            let mut start = SUM_BLOCK;
            while start < depth {
                let sums = block::<S, E, STREAMS>(vector, rows, start..depth.min(start + SUM_BLOCK), Some(&mut ahead));
                for i in 0..STREAMS {
                    totals[i] = S::add(totals[i], sums[i]);
                }
                start += SUM_BLOCK;
            }
            for (row, sum) in numbers.into_iter().zip(S::reduce_sums(totals)) {
                *out.add(number * out_strides[0] + row * out_strides[1]) = sum;
            }
        }
    }
}

/// `prefetch` is how many bytes into each row to fetch, and how far that moves on at each step.
#[inline(always)]
unsafe fn block<S: Simd, E: Element, const N: usize>(
    vector: *const f32,
    rows: [*const E; N],
    Range { start: mut k, end }: Range<usize>,
    mut prefetch: Option<&mut [isize; 2]>,
) -> [S::Float; N] {
    let mut sums = [S::splat(0.0); N];
    while k + LANES <= end {
        if let Some([ahead, pace]) = &mut prefetch {
            for row in rows {
                S::prefetch_to_l2(row.cast::<u8>().wrapping_offset(*ahead));
            }
            *ahead += *pace;
        }
        let x = S::load(vector.add(k));
        for i in 0..N {
            sums[i] = S::fma(x, E::load::<S>(rows[i].add(k)), sums[i]);
        }
        k += LANES;
    }
    if k < end {
        let x = S::load_partial(vector.add(k), end - k);
        for i in 0..N {
            sums[i] = S::fma(x, E::load_partial::<S>(rows[i].add(k), end - k), sums[i]);
        }
    }
    sums
}

/// Whether this is one small layer on one input, where even deciding how to do it would show.
#[inline(always)]
pub(super) fn is_tiny(product: &Product<isize, *mut u8>) -> bool {
    let Product { batches, m, k, n, ref left, ref right, .. } = *product;
    let contiguous = |axis: &Axis<isize>| axis.extents[2] == k && axis.strides[2] == 1;
    let small = (LANES / 2..=SHORT).contains(&(k as usize)) && (k * n) as usize <= TINY_ELEMENTS;
    let rows = contiguous(&left.columns) && contiguous(&right.rows) && right.columns.extents[2] == n;
    batches == 1 && m == 1 && small && rows && left.dtype == DType::F32
}

#[inline(always)]
pub(super) unsafe fn run_tiny(
    product: &Product<isize, *mut u8>,
    isa: Isa,
    tile: *mut f32,
    epilogue: Option<&Epilogue>,
) {
    let (right, columns) = (&product.right, product.n as usize);
    let vectors = Rows { data: product.left.data.cast(), count: 1, stride: 0 };
    let matrix = Rows { data: right.data, count: columns, stride: right.columns.strides[2] };
    let out = product.output.map_or(tile, <*mut u8>::cast);
    Dots { vectors, matrix, dtype: right.dtype, depth: product.k as usize, out, out_strides: [0, 1] }.run(isa);
    if let (None, Some(epilogue)) = (product.output, epilogue) {
        epilogue(&Task { scratch: tile.cast(), index: 0, rows: 1, column: 0, columns, stride: padded(columns) });
    }
}

/// A matmul as a few vectors against the rows of a matrix.
pub(super) struct Thin<'a> {
    job: &'a Job<'a>,
    vectors: &'a Factor,
    matrix: &'a Factor,
    /// Whether the vectors are the right operand's columns.
    swapped: bool,
    in_place: bool,
}

impl<'a> Thin<'a> {
    #[inline]
    pub fn new(job: &'a Job<'a>) -> Option<Self> {
        let swapped = job.right.length < job.left.length;
        let (vectors, matrix) = job.operands(swapped);
        let in_place = vectors.is_rows() && vectors.dtype == DType::F32;
        // A sum across lanes ends each dot product, which must be long enough to repay it.
        let suits = vectors.length <= MAX_VECTORS.min(job.k.div_ceil(2 * LANES)) && job.k >= LANES / 2;
        let fits = in_place || vectors.length.saturating_mul(padded(job.k)) <= PACKED_FLOATS;
        (suits && fits && matrix.is_rows()).then_some(Self { job, vectors, matrix, swapped, in_place })
    }

    #[inline]
    pub unsafe fn run(self, team: &Team) {
        let (job, rows) = (self.job, self.matrix.length);
        let slices = job.batches * job.parts;
        let work = (job.batches * rows).saturating_mul((job.k / 16 + 4) * (self.vectors.length + 1));
        let threads = team.threads_for(work);
        let mut blocks = rows.div_ceil(MAX_COLUMNS - LANES);
        if threads > 1 {
            let wanted = (threads * (work / (threads << 15)).clamp(1, TASKS_PER_THREAD)).div_ceil(slices);
            blocks = blocks.next_multiple_of(wanted).min(rows.div_ceil(LANES));
        }
        if slices * blocks == 1 {
            return self.task(0, 0..rows, team.scratch().cast());
        }
        let this = Shared::new(self);
        if blocks == 1 {
            return team.run(slices, work, |slice, scratch| this.get().task(slice, 0..rows, scratch.cast()));
        }
        team.run(slices * blocks, work, |task, scratch| {
            this.get().task(task / blocks, share(rows, LANES, task % blocks, blocks), scratch.cast())
        });
    }

    #[inline]
    unsafe fn task(&self, slice: usize, rows: Range<usize>, scratch: *mut f32) {
        let (job, count) = (self.job, self.vectors.length);
        let (batch, sum) = job.slice(slice);
        let (packed, tile) = (scratch, scratch.add(job.scratch.packed));
        let vectors = if self.in_place {
            let data = self.vectors.at(batch, sum.start as isize).cast();
            Rows { data, count, stride: self.vectors.outer.strides[2] }
        } else {
            self.pack(batch, sum.clone(), packed)
        };
        let stride = self.matrix.outer.strides[2];
        let data = self.matrix.at(batch, rows.start as isize * stride + sum.start as isize);
        let (m, n) = if self.swapped { (rows.clone(), 0..count) } else { (0..count, rows.clone()) };
        let output = job.output_at(slice, m.start, n.start);
        let (out, out_stride) = output.map_or((tile, padded(n.len())), |output| (output, job.right.length));
        let out_strides = if self.swapped { [1, out_stride] } else { [out_stride, 1] };
        let matrix = Rows { data, count: rows.len(), stride };
        Dots { vectors, matrix, dtype: self.matrix.dtype, depth: sum.len(), out, out_strides }.run(job.isa);
        if output.is_none() {
            job.finish(batch, m, n, tile, out_stride);
        }
    }

    #[inline(never)]
    unsafe fn pack(&self, batch: usize, sum: Range<usize>, to: *mut f32) -> Rows<f32> {
        let (operand, stride) = (self.vectors, padded(sum.len()));
        let (mut rows, mut columns) = (Offsets::<MAX_VECTORS>::new(), Offsets::<MAX_DEPTH>::new());
        let rows = rows.of(&operand.outer, 0..operand.length);
        for piece in pieces(sum.clone(), MAX_DEPTH) {
            let (to, layout) = (to.add(piece.start - sum.start), Layout::Padded(stride));
            let (from, columns) = (operand.at(batch, 0), columns.of(&operand.inner, piece));
            Pack { from, dtype: operand.dtype, rows, columns, factor: 1.0, to, layout }.run(self.job.isa);
        }
        Rows { data: to, count: operand.length, stride: stride as isize }
    }
}
