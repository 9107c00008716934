//! Reads and writes the numbers of one block.

use half::f16;
use tensor_abi::quantization::{Bits, Block, Field, GROUP, STEPS};

/// Where a block has its fifth bits. All else here takes them as they are in memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    File,
    Memory,
}

/// Moves the bits of [`Block::has_moved_bits`], in each block of a row, from the other order to this one.
pub(super) fn move_bits(block: &Block, row: &mut [u8], to: Order) {
    if !block.has_moved_bits() {
        return;
    }
    for bytes in row.chunks_exact_mut(block.bytes) {
        let Some(word) = bytes[block.high..].first_chunk_mut() else { continue };
        let (before, mut after) = (u32::from_le_bytes(*word), 0);
        for step in 0..STEPS {
            // A product makes copies of the four bits, and of each copy one bit lands where it is wanted.
            after |= match to {
                Order::Memory => ((before >> (4 * step) & 0xf).wrapping_mul(0x0020_4081) & 0x0101_0101) << step,
                Order::File => ((before >> step & 0x0101_0101).wrapping_mul(0x1020_4080) >> 28) << (4 * step),
            };
        }
        *word = after.to_le_bytes();
    }
}

/// The field of one element's code.
pub(super) fn code(block: &Block, element: usize) -> Field {
    block.code(element / GROUP, element % GROUP / 4).map(|bits| Bits { offset: bits.offset + element % 4, ..bits })
}

/// A code or a factor. One of eight bits is signed.
fn read(bytes: &[u8], [low, high]: Field) -> i32 {
    let part = |bits: Bits| i32::from(bytes[bits.offset]) >> bits.shift & ((1 << bits.width) - 1);
    if low.width == 8 { i32::from(bytes[low.offset] as i8) } else { part(low) | part(high) << low.width }
}

/// The field must hold zeros.
pub(super) fn write(bytes: &mut [u8], [low, high]: Field, value: i32) {
    for (bits, part) in [(low, value), (high, value >> low.width)] {
        bytes[bits.offset] |= ((part & ((1 << bits.width) - 1)) << bits.shift) as u8;
    }
}

/// The code that stands for 0, as [`read`] gives it.
pub(super) fn zero(block: &Block) -> i32 {
    if block.bits == 8 { 0 } else { block.zero as i32 }
}

/// The scale and the bias of the elements that share a scale, counting such parts through the block.
pub(super) fn scale_and_bias(block: &Block, bytes: &[u8], part: usize) -> (f32, f32) {
    let half = |at: usize| f16::from_le_bytes([bytes[at], bytes[at + 1]]).to_f32();
    let factor = |which| read(bytes, block.factor(part / block.parts(), which)) as f32;
    // Adding minus zero changes nothing, not even the sign of a zero.
    match (block.groups(), block.has_minimum()) {
        (1, false) => (half(block.scale), -0.0),
        (1, true) => (half(block.scale), half(block.scale + 2)),
        (_, false) => (half(block.scale) * factor(part % block.parts()), -0.0),
        (_, true) => (half(block.scale) * factor(0), -(half(block.scale + 2) * factor(1))),
    }
}

pub(super) fn decode(block: &Block, bytes: &[u8], values: &mut [f32]) {
    let length = GROUP / block.parts();
    for (part, values) in values.chunks_mut(length).enumerate() {
        let (scale, bias) = scale_and_bias(block, bytes, part);
        for (element, value) in (part * length..).zip(values) {
            *value = scale * (read(bytes, code(block, element)) - zero(block)) as f32 + bias;
        }
    }
}
