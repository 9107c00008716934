//! Block-quantised weights: where each number lies in a block, and how the blocks of a matrix are interleaved.
//!
//! A block holds consecutive elements of one row, with the bytes that GGUF gives it. Element `i` is
//! `scale * (code[i] - zero) + bias`. In memory, [`PANEL`] rows are interleaved field by field, so that one vector holds
//! the same four codes of sixteen rows: a word at `offset` in a block lies at `offset * rows + 4 * row` in the panel's
//! block. Only the last panel may have fewer rows.

use core::fmt;
use core::ops::Range;

/// A way to store a matrix in a few bits an element. Each is the type of that name in GGUF files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, reason = "these are the names that everybody uses")]
#[non_exhaustive]
pub enum Quantization {
    /// 4.5 bits an element: blocks of 32 with a scale.
    Q4_0,
    /// 5 bits an element: blocks of 32 with a scale and a minimum.
    Q4_1,
    /// 5.5 bits an element: blocks of 32 with a scale.
    Q5_0,
    /// 6 bits an element: blocks of 32 with a scale and a minimum.
    Q5_1,
    /// 8.5 bits an element: blocks of 32 with a scale.
    Q8_0,
    /// 4.5 bits an element: blocks of 256, with a scale and a minimum for each 32.
    Q4_K,
    /// 5.5 bits an element: blocks of 256, with a scale and a minimum for each 32.
    Q5_K,
    /// 6.56 bits an element: blocks of 256, with a scale for each 16.
    Q6_K,
}

impl Quantization {
    /// Every quantisation.
    pub const ALL: &[Quantization] =
        &[Self::Q4_0, Self::Q4_1, Self::Q5_0, Self::Q5_1, Self::Q8_0, Self::Q4_K, Self::Q5_K, Self::Q6_K];

    /// The name in the language and in GGUF: `Q4_K`.
    pub const fn name(self) -> &'static str {
        self.block().name
    }

    /// The elements of one block. The length of a row must be a multiple of it.
    pub const fn block_size(self) -> usize {
        self.block().elements
    }

    #[doc(hidden)]
    #[inline(always)]
    pub const fn block(self) -> &'static Block {
        &BLOCKS[self as usize]
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The rows that are interleaved.
pub const PANEL: usize = crate::LANES;
/// The elements of a row that are multiplied as integers, between one scaling and the next. Every block is whole groups.
pub const GROUP: usize = 32;
/// A step takes four codes, one from each byte of a word.
pub const STEPS: usize = GROUP / 4;
/// The floats that go with each group of a rounded input: its scale, the sum of its values, and for each of the weights'
/// scales in the group, the sum of the codes that it covers times [`Block::zero`].
pub const STATISTICS: usize = 4;
/// The least that a group of the input is taken to reach, so that its scale has a finite reciprocal.
pub const LEAST_PEAK: f32 = 1e-30;

/// The outputs of one task of a matmul: two panels.
pub const TASK_COLUMNS: usize = 2 * PANEL;
/// The most inputs of one task. They share the work of unpacking its weights.
pub const TASK_ROWS: usize = 256;
/// The inputs that are multiplied together. Fewer do not repay unpacking the weights.
pub const TILE_ROWS: usize = 4;
/// The most columns of a panel that are unpacked at once. They then fit in the first-level cache.
pub const PIECE: usize = 768;
/// The bytes of a group of a panel once it is unpacked, which is more than it has packed: a vector for each step, and two
/// of scales.
pub const UNPACKED_BYTES: usize = (STEPS + 2) * PANEL * 4;
/// The most rows of the weights that a transposed matmul holds as floats at once.
pub const DECODED_ROWS: usize = 128;

/// The layout of one block. Positions are in bytes.
#[derive(Debug)]
pub struct Block {
    pub name: &'static str,
    /// The name of the leaf that holds the blocks.
    pub leaf: &'static str,
    /// The type's number in a GGUF file.
    pub gguf: u32,
    pub elements: usize,
    pub bytes: usize,
    /// Of one code. Codes of eight bits are signed, and become unsigned when their top bit is flipped.
    pub bits: u32,
    /// The unsigned code that stands for 0. It is 0 where the block has a minimum instead.
    pub zero: u32,
    /// The `f16` scale, which the `f16` minimum follows if there is one.
    pub scale: usize,
    /// The low four bits of the codes, or all eight.
    pub low: usize,
    /// The other bits of the codes.
    pub high: usize,
    /// In a block of several groups, the small integers by which each multiplies the scale and the minimum.
    pub factors: usize,
}

#[rustfmt::skip]
const BLOCKS: [Block; 8] = [
    Block { name: "Q4_0", leaf: "q4_0", gguf:  2, elements:  32, bytes:  18, bits: 4, zero:   8, scale:   0, low:  2, high:   0, factors:   0 },
    Block { name: "Q4_1", leaf: "q4_1", gguf:  3, elements:  32, bytes:  20, bits: 4, zero:   0, scale:   0, low:  4, high:   0, factors:   0 },
    Block { name: "Q5_0", leaf: "q5_0", gguf:  6, elements:  32, bytes:  22, bits: 5, zero:  16, scale:   0, low:  6, high:   2, factors:   0 },
    Block { name: "Q5_1", leaf: "q5_1", gguf:  7, elements:  32, bytes:  24, bits: 5, zero:   0, scale:   0, low:  8, high:   4, factors:   0 },
    Block { name: "Q8_0", leaf: "q8_0", gguf:  8, elements:  32, bytes:  34, bits: 8, zero: 128, scale:   0, low:  2, high:   0, factors:   0 },
    Block { name: "Q4_K", leaf: "q4_k", gguf: 12, elements: 256, bytes: 144, bits: 4, zero:   0, scale:   0, low: 16, high:   0, factors:   4 },
    Block { name: "Q5_K", leaf: "q5_k", gguf: 13, elements: 256, bytes: 176, bits: 5, zero:   0, scale:   0, low: 48, high:  16, factors:   4 },
    Block { name: "Q6_K", leaf: "q6_k", gguf: 14, elements: 256, bytes: 210, bits: 6, zero:  32, scale: 208, low:  0, high: 128, factors: 192 },
];

/// `width` bits of the byte at `offset`, from bit `shift` up.
#[derive(Clone, Copy, Debug)]
pub struct Bits {
    pub offset: usize,
    pub shift: u32,
    pub width: u32,
}

/// An unsigned number: its low bits, and those above them, of which there may be none.
pub type Field = [Bits; 2];

#[inline(always)]
const fn bits(offset: usize, shift: usize, width: u32) -> Bits {
    Bits { offset, shift: shift as u32, width }
}

const NO_BITS: Bits = bits(0, 0, 0);

impl Block {
    #[inline(always)]
    pub const fn groups(&self) -> usize {
        self.elements / GROUP
    }

    /// The bias is the minimum itself in a block of one group, and minus its multiple in a block of several.
    #[inline(always)]
    pub const fn has_minimum(&self) -> bool {
        self.zero == 0
    }

    /// How many scales a group has.
    #[inline(always)]
    pub const fn parts(&self) -> usize {
        if self.bits == 6 { 2 } else { 1 }
    }

    /// The bytes that are interleaved two at a time.
    #[inline(always)]
    pub const fn halves(&self) -> Range<usize> {
        self.scale..self.scale + if self.has_minimum() { 4 } else { 2 }
    }

    /// All the others, which are interleaved four at a time.
    #[inline(always)]
    pub const fn words(&self) -> Range<usize> {
        if self.scale == 0 { self.halves().end..self.bytes } else { 0..self.scale }
    }

    /// Whether a word holds the fifth bits of all 32 codes. A file has them in order; in memory bit `4 * step + byte` has
    /// moved to `8 * byte + step`, so that one shift brings those of a step into place.
    pub const fn has_moved_bits(&self) -> bool {
        self.bits == 5 && self.groups() == 1
    }

    /// The code of element `4 * step` of a group. The next three lie alike in the next bytes.
    #[inline(always)]
    pub const fn code(&self, group: usize, step: usize) -> Field {
        let (low, high) = (self.low + 4 * step, self.high + 4 * step);
        match (self.groups(), self.bits) {
            (_, 8) => [bits(low, 0, 8), NO_BITS],
            (1, _) => [bits(self.low + step % 4 * 4, step / 4 * 4, 4), bits(self.high, step, self.bits - 4)],
            (_, 6) => [
                bits(low + group / 4 * 64 + group % 2 * 32, group % 4 / 2 * 4, 4),
                bits(high + group / 4 * 32, group % 4 * 2, 2),
            ],
            _ => [bits(low + group / 2 * 32, group % 2 * 4, 4), bits(high, group, self.bits - 4)],
        }
    }

    /// In a block of several groups, the factor of a group's scale for `which` 0. For 1, that of its minimum, or else of
    /// its second scale. Factors of eight bits are signed.
    #[inline(always)]
    pub const fn factor(&self, group: usize, which: usize) -> Field {
        let first_four = self.factors + 4 * which + group % 4;
        match group {
            _ if self.bits == 6 => [bits(self.factors + 2 * group + which, 0, 8), NO_BITS],
            0..4 => [bits(first_four, 0, 6), NO_BITS],
            _ => [bits(self.factors + 4 + group, 4 * which, 4), bits(first_four, 6, 2)],
        }
    }
}

/// How the CPU's matmul of plain bytes is cut into tasks.
pub mod byte_matmul {
    /// The rows of a task. Each task packs its part of the right operand, which so many rows repay.
    pub const TASK_ROWS: usize = 128;
    /// The columns of a task: a cache line of the right operand.
    pub const TASK_COLUMNS: usize = 64;
    /// The steps of the sum that are packed at once. The right operand's part then fits the first-level cache.
    pub const DEPTH: usize = 384;
    /// The steps that one instruction takes.
    pub const WORD: usize = 4;
}
