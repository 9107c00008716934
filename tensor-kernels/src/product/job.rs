//! One launch of a matmul: its operands, and where its results go.

use core::ops::Range;

use tensor_abi::{Axis, DType, Matrix, Product, Task};

use super::axis::{Runs, share};
use super::schedule::ScratchLayout;
use super::{Epilogue, Rounding};
use crate::simd::{Isa, LANES};

/// Either operand, as `length` vectors to be summed over.
#[derive(Clone, Copy)]
pub(super) struct Factor {
    pub data: *const u8,
    pub dtype: DType,
    pub length: usize,
    pub batch: Runs,
    /// The rows of the left operand, or the columns of the right.
    pub outer: Runs,
    /// The axis of the sum.
    pub inner: Runs,
}

impl Factor {
    #[inline]
    fn new(matrix: &Matrix<isize, *mut u8>, length: isize, outer: &Axis<isize>, inner: &Axis<isize>) -> Self {
        let (batch, outer, inner) = (Runs::new(&matrix.batch), Runs::new(outer), Runs::new(inner));
        Self { data: matrix.data, dtype: matrix.dtype, length: length as usize, batch, outer, inner }
    }

    #[inline]
    pub fn at(&self, batch: usize, offset: isize) -> *const u8 {
        self.data.wrapping_offset((self.batch.offset(batch) + offset) * self.dtype.size() as isize)
    }

    /// Whether its vectors are contiguous and evenly spaced.
    #[inline]
    pub fn is_rows(&self) -> bool {
        self.inner.stride() == Some(1) && self.outer.stride().is_some()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub isa: Isa,
    pub rounding: Rounding,
    pub batches: usize,
    pub k: usize,
    pub left: Factor,
    pub right: Factor,
    pub scratch: ScratchLayout,
    /// Into how many parts the sum is cut. A slice is one part of one batch.
    pub parts: usize,
    /// Contiguous `[batches, parts, m, n]`.
    pub output: Option<*mut f32>,
    pub epilogue: Option<&'a Epilogue<'a>>,
}

impl<'a> Job<'a> {
    #[inline]
    pub fn new(
        product: &Product<isize, *mut u8>,
        isa: Isa,
        rounding: Rounding,
        epilogue: Option<&'a Epilogue<'a>>,
    ) -> Self {
        let Product { batches, m, k, n, ref left, ref right, output } = *product;
        Self {
            isa,
            // So thin a matmul waits for memory, and would only lose by packing its operands.
            rounding: if m.min(n) <= LANES as isize { Rounding::None } else { rounding },
            batches: batches as usize,
            k: k as usize,
            left: Factor::new(left, m, &left.rows, &left.columns),
            right: Factor::new(right, n, &right.columns, &right.rows),
            scratch: ScratchLayout::new(m as usize, k as usize, n as usize),
            parts: 1,
            output: output.map(<*mut u8>::cast),
            epilogue,
        }
    }

    /// If the sum runs over (tap, channel) while the right operand lies as (channel, tap), as a convolution's weights
    /// do, sums in the second order. Each block of the sum would otherwise read all of the weights' cache lines.
    pub fn follow_weights(&mut self) {
        let Runs { extents: [1, taps, channels], strides: [_, 1, stride] } = self.right.inner else { return };
        let Runs { extents: [a, b, c], strides: [x, y, z] } = self.left.inner;
        self.left.inner = match a {
            _ if stride != taps as isize || b == 1 => return,
            1 if c == channels => Runs { extents: [1, channels, b], strides: [0, z, y] },
            1 if c.is_multiple_of(channels) => {
                Runs { extents: [channels, b, c / channels], strides: [z, y, z * channels as isize] }
            }
            _ if c == channels => Runs { extents: [channels, a, b], strides: [z, x, y] },
            _ => return,
        };
        self.right.inner = Runs::strided(1);
    }

    /// The broadcast operand and the vector operand.
    #[inline]
    pub fn operands(&self, swapped: bool) -> (&Factor, &Factor) {
        if swapped { (&self.right, &self.left) } else { (&self.left, &self.right) }
    }

    #[inline]
    pub fn results(&self) -> usize {
        self.batches * self.left.length * self.right.length
    }

    /// A slice's batch and its part of the sum.
    #[inline]
    pub fn slice(&self, slice: usize) -> (usize, Range<usize>) {
        if self.parts == 1 {
            return (slice, 0..self.k);
        }
        (slice / self.parts, share(self.k, LANES, slice % self.parts, self.parts))
    }

    #[inline]
    pub fn output_at(&self, slice: usize, row: usize, column: usize) -> Option<*mut f32> {
        Some(self.output?.wrapping_add((slice * self.left.length + row) * self.right.length + column))
    }

    /// Copies a finished tile to the output, or hands it to the epilogue.
    pub unsafe fn deliver(
        &self,
        batch: usize,
        rows: Range<usize>,
        columns: Range<usize>,
        tile: *mut f32,
        stride: usize,
    ) {
        let Some(output) = self.output_at(batch, rows.start, columns.start) else {
            return self.finish(batch, rows, columns, tile, stride);
        };
        for row in 0..rows.len() {
            output.add(row * self.right.length).copy_from_nonoverlapping(tile.add(row * stride), columns.len());
        }
    }

    /// Hands a finished tile to the epilogue.
    #[inline]
    pub fn finish(&self, batch: usize, rows: Range<usize>, columns: Range<usize>, tile: *mut f32, stride: usize) {
        if let Some(epilogue) = self.epilogue {
            let index = batch * self.left.length + rows.start;
            let (column, columns) = (columns.start, columns.len());
            epilogue(&Task { scratch: tile.cast(), index, rows: rows.len(), column, columns, stride });
        }
    }
}
