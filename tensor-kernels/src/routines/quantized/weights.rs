//! Reads the codes and scales of a panel: each lane is one row.

use core::ops::Range;

use tensor_abi::quantization::{Bits, Block, GROUP, PANEL, PIECE, Quantization, UNPACKED_BYTES};

use crate::simd::Simd;

#[derive(Clone, Copy)]
pub struct Matrix {
    data: *const u8,
    pub quantization: Quantization,
    pub rows: usize,
    pub columns: usize,
}

impl Matrix {
    /// `sizes` are the quantisation's number, the rows and the columns.
    #[inline(always)]
    pub unsafe fn new(data: *const u8, sizes: *const usize) -> Matrix {
        Matrix { data, quantization: Quantization::ALL[*sizes], rows: *sizes.add(1), columns: *sizes.add(2) }
    }

    /// The bytes at the start of a task's scratch that are kept for [`Self::panel`].
    #[inline(always)]
    pub fn spare_bytes(&self) -> usize {
        if self.rows.is_multiple_of(PANEL) { 0 } else { self.columns.min(PIECE) / GROUP * UNPACKED_BYTES }
    }

    /// The blocks in these `columns` of the panel that begins at `row`. One with too few rows is widened into `spare`.
    #[inline(always)]
    pub unsafe fn panel(&self, row: usize, columns: &Range<usize>, spare: *mut u8) -> *const u8 {
        let (block, rows) = (self.quantization.block(), PANEL.min(self.rows - row));
        // A division would take as long as multiplying a group.
        let blocks = |columns: usize| columns >> block.elements.trailing_zeros();
        let first = self.data.add((row * blocks(self.columns) + rows * blocks(columns.start)) * block.bytes);
        if rows == PANEL {
            return first;
        }
        widen(block, first, rows, blocks(columns.len()), spare);
        spare
    }
}

/// Copies `count` blocks of a panel of `rows` rows, and fills the other rows with zeros.
#[inline(never)]
unsafe fn widen(block: &Block, from: *const u8, rows: usize, count: usize, to: *mut u8) {
    to.write_bytes(0, count * block.bytes * PANEL);
    for first in (0..count).map(|number| number * block.bytes) {
        for (fields, size) in [(block.halves(), 2), (block.words(), 4)] {
            for field in fields.step_by(size) {
                to.add((first + field) * PANEL).copy_from_nonoverlapping(from.add((first + field) * rows), size * rows);
            }
        }
    }
}

/// One group of a panel, wherever it lies.
pub trait Group<S: Simd>: Copy {
    /// Four codes in each lane.
    unsafe fn codes(self, step: usize) -> S::Int;
    /// The scale for `which` 0. For 1, the bias or the second scale, if there is either.
    unsafe fn scale(self, which: usize) -> S::Float;
}

/// A group as it is stored.
#[derive(Clone, Copy)]
pub struct Packed {
    pub block: &'static Block,
    /// The panel's block.
    pub data: *const u8,
    pub group: usize,
    /// Whether codes of eight bits are wanted unsigned, as all others are.
    pub unsigned: bool,
}

impl Packed {
    /// Group `number` of those that begin with the block at `first`.
    #[inline(always)]
    pub unsafe fn at(block: &'static Block, first: *const u8, number: usize, unsigned: bool) -> Packed {
        let data = first.add((number >> block.groups().trailing_zeros()) * block.bytes * PANEL);
        Packed { block, data, group: number & (block.groups() - 1), unsigned }
    }

    /// A tensor of bytes need not be aligned.
    #[inline(always)]
    unsafe fn word<S: Simd>(self, offset: usize) -> S::Int {
        self.data.add(offset * PANEL).cast::<S::Int>().read_unaligned()
    }

    #[inline(always)]
    unsafe fn half<S: Simd>(self, offset: usize) -> S::Float {
        S::load_f16(self.data.add(offset * PANEL).cast::<[u16; PANEL]>().read_unaligned().as_ptr())
    }

    /// The `bits` of each byte of a word, moved to bit `to`.
    #[inline(always)]
    unsafe fn in_each_byte<S: Simd>(self, bits: Bits, to: u32) -> S::Int {
        let word = self.word::<S>(bits.offset);
        let moved = match self.block.groups() {
            1 if bits.shift < to => S::int_shl(word, to - bits.shift),
            1 => S::int_shr(word, bits.shift - to),
            // The shift differs from group to group, and a second instruction costs less than a branch.
            _ => S::int_shl(S::int_shr(word, bits.shift), to),
        };
        S::int_and(moved, S::int_splat((((1 << bits.width) - 1) << to) * 0x0101_0101))
    }

    /// The `bits` of one byte. All eight are a signed number.
    #[inline(always)]
    unsafe fn in_one_byte<S: Simd>(self, bits: Bits) -> S::Int {
        let end = 8 * (bits.offset % 4) as u32 + bits.shift + bits.width;
        let top = S::int_shl(self.word::<S>(bits.offset / 4 * 4), 32 - end);
        if bits.width == 8 { S::int_sar(top, 24) } else { S::int_shr(top, 32 - bits.width) }
    }

    #[inline(always)]
    unsafe fn factor<S: Simd>(self, which: usize) -> S::Float {
        let [low, high] = self.block.factor(self.group, which);
        let mut factor = self.in_one_byte::<S>(low);
        if high.width > 0 {
            factor = S::int_or(factor, S::int_shl(self.in_one_byte::<S>(high), low.width));
        }
        S::from_int(factor)
    }
}

impl<S: Simd> Group<S> for Packed {
    #[inline(always)]
    unsafe fn codes(self, step: usize) -> S::Int {
        let [low, high] = self.block.code(self.group, step);
        match self.block.bits {
            8 => S::int_xor(
                self.word::<S>(low.offset),
                S::int_splat(i32::from_ne_bytes([u8::from(self.unsigned) << 7; 4])),
            ),
            4 => self.in_each_byte::<S>(low, 0),
            _ => S::int_or(self.in_each_byte::<S>(low, 0), self.in_each_byte::<S>(high, low.width)),
        }
    }

    #[inline(always)]
    unsafe fn scale(self, which: usize) -> S::Float {
        let is_bias = which == 1 && self.block.has_minimum();
        let common = self.half::<S>(self.block.scale + if is_bias { 2 } else { 0 });
        match self.block.groups() {
            1 => common,
            _ if is_bias => S::neg(S::mul(common, self.factor::<S>(which))),
            _ => S::mul(common, self.factor::<S>(which)),
        }
    }
}
