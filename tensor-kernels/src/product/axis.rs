//! From indices along an axis of several runs to offsets.

use core::mem::MaybeUninit;
use core::ops::Range;

use tensor_abi::{Axis, MAX_RUNS};

/// An [`Axis`] with as few runs as its sizes allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Runs {
    pub extents: [usize; MAX_RUNS],
    pub strides: [isize; MAX_RUNS],
}

impl Runs {
    /// One run, as long as is wanted.
    #[inline]
    pub const fn strided(stride: isize) -> Self {
        Self { extents: [1, 1, usize::MAX], strides: [0, 0, stride] }
    }

    #[inline]
    pub fn new(axis: &Axis<isize>) -> Self {
        match axis.extents {
            // The stride of a single element is arbitrary, and 1 suits every path.
            [1, 1, 1] => Self::strided(1),
            [1, 1, _] => Self::strided(axis.strides[2]),
            _ => Self::merged(axis),
        }
    }

    fn merged(axis: &Axis<isize>) -> Self {
        let mut runs = Self { extents: [1; MAX_RUNS], strides: [0; MAX_RUNS] };
        let mut first = MAX_RUNS;
        for (&extent, &stride) in axis.extents.iter().zip(&axis.strides).rev().filter(|(extent, _)| **extent > 1) {
            if first < MAX_RUNS && stride == runs.strides[first].wrapping_mul(runs.extents[first] as isize) {
                runs.extents[first] *= extent as usize;
            } else {
                first -= 1;
                (runs.extents[first], runs.strides[first]) = (extent as usize, stride);
            }
        }
        if first >= MAX_RUNS - 1 { Self::strided(runs.strides[2]) } else { runs }
    }

    /// The stride, if there is only one.
    #[inline]
    pub fn stride(&self) -> Option<isize> {
        (self.extents[1] == 1).then_some(self.strides[2])
    }

    /// How many neighbouring indices are neighbours in memory.
    #[inline]
    pub fn contiguous(&self) -> usize {
        if self.strides[2] == 1 { self.extents[2] } else { 1 }
    }

    fn digits(&self, index: usize) -> [usize; MAX_RUNS] {
        if index < self.extents[2] {
            return [0, 0, index];
        }
        let above = index / self.extents[2];
        [above / self.extents[1], above % self.extents[1], index % self.extents[2]]
    }

    fn offset_of(&self, [a, b, c]: [usize; MAX_RUNS]) -> isize {
        a as isize * self.strides[0] + b as isize * self.strides[1] + c as isize * self.strides[2]
    }

    #[inline]
    pub fn offset(&self, index: usize) -> isize {
        self.offset_of(self.digits(index))
    }
}

/// Room for the offsets of up to `N` indices.
pub(crate) struct Offsets<const N: usize>([MaybeUninit<isize>; N]);

impl<const N: usize> Offsets<N> {
    #[inline(always)]
    pub const fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; N])
    }

    #[inline]
    pub fn of(&mut self, runs: &Runs, indices: Range<usize>) -> &[isize] {
        fill(&mut self.0[..indices.len()], runs, indices.start)
    }
}

fn fill<'a>(table: &'a mut [MaybeUninit<isize>], runs: &Runs, first: usize) -> &'a [isize] {
    let mut digits = runs.digits(first);
    let mut rest = &mut *table;
    while !rest.is_empty() {
        let (run, after) = rest.split_at_mut(rest.len().min(runs.extents[2] - digits[2]));
        let mut offset = runs.offset_of(digits);
        for entry in run {
            entry.write(offset);
            offset = offset.wrapping_add(runs.strides[2]);
        }
        digits = if digits[1] + 1 < runs.extents[1] { [digits[0], digits[1] + 1, 0] } else { [digits[0] + 1, 0, 0] };
        rest = after;
    }
    // SAFETY: the loop wrote every entry.
    unsafe { table.assume_init_ref() }
}

/// The offsets of `N` indices at one stride.
pub(crate) const fn multiples<const N: usize>(stride: usize) -> [isize; N] {
    let (mut table, mut index) = ([0; N], 0);
    while index < N {
        table[index] = (index * stride) as isize;
        index += 1;
    }
    table
}

/// `range` in pieces of `size`. An empty range gives one empty piece, so that a sum over it is still written.
#[inline]
pub(crate) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let piece = move |start: usize| start..range.end.min(start + size);
    core::iter::successors(Some(piece(range.start)), move |last| (last.end < range.end).then(|| piece(last.end)))
}

/// Share `index` of `count` nearly equal shares of `0..length`, each starting at a multiple of `unit`.
#[inline]
pub(crate) fn share(length: usize, unit: usize, index: usize, count: usize) -> Range<usize> {
    if count == 1 {
        return 0..length;
    }
    let units = length.div_ceil(unit);
    let (each, extra) = (units / count, units % count);
    let start = |index: usize| length.min((index * each + index.min(extra)) * unit);
    start(index)..start(index + 1)
}
