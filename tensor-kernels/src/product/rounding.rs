//! Multiplying in `bf16`: operands are rounded as they are packed, and sums stay `f32`.

use core::mem::MaybeUninit;

use tensor_abi::DType;

use super::axis::{Offsets, Runs, pieces};
use super::pack::{Layout, Pack};
use super::schedule::{CONTIGUOUS, GROUP_ROWS, MAX_DEPTH};
use super::tile::{Block, Panels, Upcoming, panel_width};
use crate::scratch::{SMALL_TARGET, padded};
use crate::simd::{Extension, Isa, LANES};

/// What becomes of the operands of a matmul.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    None,
    /// They are rounded to `bf16` and widened again, for the tiles of `f32`.
    Widened,
    /// They are rounded, and each word holds two steps of a block of the sum: one from its first half, and one from its
    /// second. An instruction multiplies both, so a tile takes half the steps.
    Paired,
}

impl Rounding {
    /// How this CPU multiplies in `bf16`, if that is asked for. A microcontroller has nothing to gain.
    #[inline]
    pub fn new(in_bf16: bool, isa: Isa) -> Self {
        match isa {
            _ if !in_bf16 || SMALL_TARGET => Self::None,
            Isa::Avx512 if Extension::Avx512Bf16.is_available() => Self::Paired,
            _ => Self::Widened,
        }
    }

    /// The words that so many steps of a sum take once they are packed.
    #[inline]
    pub(crate) fn words(self, steps: usize) -> usize {
        if self == Self::Paired { steps.div_ceil(2) } else { steps }
    }
}

/// The most steps, and the most columns at once, of [`Block::multiply_rounded`].
pub(crate) const ROUNDED_STEPS: usize = 128;
const ROUNDED_COLUMNS: usize = 4 * LANES;

#[repr(align(64))]
struct Floats<const N: usize>(MaybeUninit<[f32; N]>);

impl Block<'_> {
    /// Multiplies after copying the rows to `strip`: `across` the steps, if that is how they are contiguous. `self.left`
    /// is of `dtype`, and `self.right` has been packed with this rounding.
    #[inline(never)]
    pub(super) unsafe fn multiply_packed(
        &self,
        isa: Isa,
        rounding: Rounding,
        dtype: DType,
        across: bool,
        strip: *mut f32,
    ) {
        let (rows, columns) = if across { (self.steps, self.rows) } else { (self.rows, self.steps) };
        let steps = rounding.words(self.steps.len());
        let [height, width] = if across { [steps, self.rows.len()] } else { [self.rows.len(), steps] };
        let (from, layout) = (self.left.cast(), Layout::Padded(padded(width)));
        Pack { from, dtype, rows, columns, factor: 1.0, to: strip, layout }.run_rounded(isa, rounding, across);
        let mut strided = Offsets::<MAX_DEPTH>::new();
        let (strided, contiguous) =
            (strided.of(&Runs::strided(padded(width) as isize), 0..height), &CONTIGUOUS[..width]);
        let (rows, steps) = if across { (contiguous, strided) } else { (strided, contiguous) };
        Block { left: strip, rows, steps, ..*self }.multiply(isa);
    }

    /// [`Self::multiply`] for a small block with a row-major right operand, whose rounded copies fit on the stack.
    #[inline]
    pub(crate) unsafe fn multiply_rounded(self, isa: Isa, rounding: Rounding) {
        if SMALL_TARGET || rounding == Rounding::None {
            self.multiply(isa)
        } else {
            self.multiply_copies(isa, rounding)
        }
    }

    #[inline(never)]
    unsafe fn multiply_copies(&self, isa: Isa, rounding: Rounding) {
        let mut right = Floats::<{ ROUNDED_STEPS * ROUNDED_COLUMNS }>(MaybeUninit::uninit());
        let mut strip = Floats::<{ ROUNDED_STEPS * GROUP_ROWS }>(MaybeUninit::uninit());
        let (to, strip) = (right.0.as_mut_ptr().cast::<f32>(), strip.0.as_mut_ptr().cast::<f32>());
        let mut steps = Offsets::<ROUNDED_STEPS>::new();
        let steps = steps.of(&Runs::strided(self.right.stride), 0..self.steps.len());
        let across = matches!(self.rows, [first, second, ..] if second - first == 1);
        for columns in pieces(0..self.columns, ROUNDED_COLUMNS) {
            let (dtype, layout) = (self.right.dtype, Layout::Panels(panel_width(isa)));
            let from = self.right.data.wrapping_add(columns.start * dtype.size());
            Pack { from, dtype, rows: steps, columns: &CONTIGUOUS[..columns.len()], factor: 1.0, to, layout }
                .run_rounded(isa, rounding, true);
            let right = Panels::rounded(isa, rounding, to, steps.len());
            for rows in pieces(0..self.rows.len(), GROUP_ROWS) {
                let out = self.out.wrapping_offset(rows.start as isize * self.out_stride).wrapping_add(columns.start);
                let upcoming =
                    if columns.start == 0 { self.upcoming.share(&rows, self.rows.len()) } else { Upcoming::NOTHING };
                let block = Block { rows: &self.rows[rows], right, columns: columns.len(), out, upcoming, ..*self };
                block.multiply_packed(isa, rounding, DType::F32, across, strip);
            }
        }
    }
}
