//! Copying a block of any layout and float type into rows of `f32`.

use tensor_abi::DType;

use super::Rounding;
use super::element::{Element, for_element};
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
use super::reader::Halves;
use super::reader::{Plain, Reader};
use crate::simd::{Isa, LANES, Simd, round_to_bf16};

/// How far ahead a copy fetches. Its rows are often too short for the CPU to notice them as streams.
const PREFETCH_BYTES: usize = 3072;

/// `to[i, j] = factor * from[rows[i] + columns[j]]`.
#[derive(Clone, Copy)]
pub(crate) struct Pack<'a> {
    pub from: *const u8,
    pub dtype: DType,
    pub rows: &'a [isize],
    pub columns: &'a [isize],
    pub factor: f32,
    pub to: *mut f32,
    pub layout: Layout,
}

/// Where the rows go.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// At this stride, filled with zeros to whole vectors.
    Padded(usize),
    /// At this stride, with nothing written between them.
    Exact(usize),
    /// Cut into padded panels of this width, a power of two, which lie one after another.
    Panels(usize),
}

impl Pack<'_> {
    /// # Safety
    ///
    /// `isa` is available, and every element described is valid.
    pub unsafe fn run(&self, isa: Isa) {
        self.pass(isa, Write::Whole, self.rows.len())
    }

    /// The same for an operand of a matmul, whose sum runs `down` the rows or else along the columns. `factor` is 1.
    ///
    /// # Safety
    ///
    /// As for [`Self::run`].
    pub unsafe fn run_rounded(&self, isa: Isa, rounding: Rounding, down: bool) {
        match rounding {
            Rounding::None => self.run(isa),
            Rounding::Widened => self.pass(isa, Write::Rounded, self.rows.len()),
            Rounding::Paired => {
                let steps = if down { self.rows } else { self.columns };
                let (first, second) = steps.split_at(rounding.words(steps.len()));
                let height = if down { first.len() } else { self.rows.len() };
                let half = |steps| if down { Pack { rows: steps, ..*self } } else { Pack { columns: steps, ..*self } };
                #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
                if let Some(reader) = Halves::new(isa, self.dtype, first, second) {
                    return pack_halves(reader, &half(first), height);
                }
                half(first).pass(isa, Write::Rounded, height);
                half(second).pass(isa, Write::LowHalf, height);
            }
        }
    }

    /// A panel has `height` rows.
    unsafe fn pass(&self, isa: Isa, write: Write, height: usize) {
        if !self.rows.is_empty() && !self.columns.is_empty() {
            for_element!(isa, self.dtype, pack_plain(pass: &(&Pack, Target)))(&(
                self,
                Target::new(self, write, height),
            ));
        }
    }
}

/// What is written for an element.
#[derive(Clone, Copy)]
enum Write {
    Whole,
    /// The nearest `bf16`, as an `f32`. The low half of the word is then zero.
    Rounded,
    /// The nearest `bf16`, into that low half.
    LowHalf,
    /// The word as it was read, which need not be a float.
    #[allow(dead_code, reason = "only one target reads pairs")]
    Bits,
}

/// A [`Layout`] as arithmetic.
#[derive(Clone, Copy)]
struct Target {
    to: *mut f32,
    stride: usize,
    /// The bits of a column that count within its panel.
    within: usize,
    rows: usize,
    exact: bool,
    factor: f32,
    write: Write,
}

impl Target {
    #[inline(always)]
    fn new(job: &Pack, write: Write, rows: usize) -> Self {
        let (stride, within, exact) = match job.layout {
            Layout::Padded(stride) => (stride, usize::MAX, false),
            Layout::Exact(stride) => (stride, usize::MAX, true),
            Layout::Panels(width) => (width, width - 1, false),
        };
        Self { to: job.to, stride, within, rows, exact, factor: job.factor, write }
    }

    /// Writes `count` columns.
    #[inline(always)]
    unsafe fn store<S: Simd>(&self, row: usize, column: usize, count: usize, values: S::Float) {
        let at = self.to.add((column & !self.within) * self.rows + (column & self.within) + row * self.stride);
        let scaled = S::mul(values, S::splat(self.factor));
        let values = match self.write {
            Write::Whole => scaled,
            Write::Rounded => S::from_bits(S::int_shl(round_to_bf16::<S>(scaled), 16)),
            Write::LowHalf => S::from_bits(S::int_or(S::load_int(at.cast()), round_to_bf16::<S>(scaled))),
            Write::Bits => values,
        };
        if count < LANES && self.exact { S::store_partial(at, values, count) } else { S::store(at, values) }
    }
}

#[inline(always)]
fn is_contiguous(offsets: &[isize]) -> bool {
    let mut differences = 0;
    for (index, offset) in offsets.iter().enumerate() {
        differences |= offset - offsets[0] - index as isize;
    }
    differences == 0
}

#[inline(always)]
unsafe fn pack_plain<S: Simd, E: Element>(&(job, target): &(&Pack, Target)) {
    pack::<S, E>(Plain, job, target)
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
unsafe fn pack_halves(reader: Halves, job: &Pack, height: usize) {
    if !job.rows.is_empty() && !job.columns.is_empty() {
        pack::<crate::simd::Avx512, f32>(reader, job, Target::new(job, Write::Bits, height))
    }
}

#[inline(always)]
unsafe fn pack<S: Simd, E: Element>(reader: impl Reader<E>, job: &Pack, target: Target) {
    let from = job.from.cast::<E>();
    let all_rows_contiguous = is_contiguous(job.rows);
    if is_contiguous(job.columns) && (job.columns.len() > 1 || !all_rows_contiguous) {
        return copy::<S, E>(reader, from, job.rows, job.columns, 0, target);
    }
    for (number, columns) in job.columns.chunks(LANES).enumerate() {
        let column = number * LANES;
        if columns.len() > 1 && is_contiguous(columns) {
            copy::<S, E>(reader, from, job.rows, columns, column, target);
            continue;
        }
        for (number, rows) in job.rows.chunks(LANES).enumerate() {
            let row = number * LANES;
            if all_rows_contiguous || is_contiguous(rows) {
                let from = from.wrapping_offset(rows[0]);
                if rows.len() == LANES && columns.len() == LANES {
                    transpose::<S, E>(reader, from, LANES, &columns[..LANES], [row, column], target);
                } else {
                    transpose::<S, E>(reader, from, rows.len(), columns, [row, column], target);
                }
            } else {
                gather::<S, E>(reader, from, rows, columns, [row, column], target);
            }
        }
    }
}

/// For contiguous columns.
#[inline(always)]
unsafe fn copy<S: Simd, E: Element>(
    reader: impl Reader<E>,
    from: *const E,
    rows: &[isize],
    columns: &[isize],
    first: usize,
    target: Target,
) {
    let (whole, rest) = (columns.len() / LANES * LANES, columns.len() % LANES);
    let distance = PREFETCH_BYTES.div_ceil(columns.len() * size_of::<E>());
    for (row, &offset) in rows.iter().enumerate() {
        let ahead = from.offset(rows[(row + distance).min(rows.len() - 1)] + columns[0]);
        let from = from.offset(offset + columns[0]);
        let mut column = 0;
        while column < whole {
            reader.prefetch::<S>(ahead.add(column));
            target.store::<S>(row, first + column, LANES, reader.vector::<S>(from.add(column), LANES));
            column += LANES;
        }
        if rest > 0 {
            target.store::<S>(row, first + whole, rest, reader.vector::<S>(from.add(whole), rest));
        }
    }
}

/// For up to sixteen columns, each of `rows` contiguous elements.
#[inline(always)]
unsafe fn transpose<S: Simd, E: Element>(
    reader: impl Reader<E>,
    from: *const E,
    rows: usize,
    columns: &[isize],
    [row, column]: [usize; 2],
    target: Target,
) {
    let mut square = [S::splat(0.0); LANES];
    for (vector, &offset) in square.iter_mut().zip(columns) {
        *vector = reader.vector::<S>(from.wrapping_offset(offset), rows);
    }
    S::transpose(&mut square);
    for (i, &vector) in square[..rows].iter().enumerate() {
        target.store::<S>(row + i, column, columns.len(), vector);
    }
}

/// For up to sixteen rows and columns anywhere.
#[inline(always)]
unsafe fn gather<S: Simd, E: Element>(
    reader: impl Reader<E>,
    from: *const E,
    rows: &[isize],
    columns: &[isize],
    [row, column]: [usize; 2],
    target: Target,
) {
    let mut square = [[0.0; LANES]; LANES];
    for (j, &offset) in columns.iter().take(LANES).enumerate() {
        for (lanes, &start) in square.iter_mut().zip(rows) {
            lanes[j] = reader.word(from.offset(start + offset));
        }
    }
    for (i, lanes) in square[..rows.len()].iter().enumerate() {
        target.store::<S>(row + i, column, columns.len(), S::load(lanes.as_ptr()));
    }
}
