//! Matmuls with block-quantised weights, whose layout `tensor_abi::quantization` describes.
//!
//! The input is first rounded to eight bits, so that sums within a group are of integers. They are exact, and so every
//! instruction set and every number of rows gives the same bits.
//!
//! | File | Job |
//! |---|---|
//! | `weights` | Reads codes and scales, sixteen rows to a vector |
//! | `input` | Rounds the input |
//! | `dot` | Each CPU's instructions for sums of products of bytes |
//! | `tile` | The inner loops of the matmul |
//! | `product` | One task of the matmul, and the choice of instructions |
//! | `decode` | What needs the weights as floats: rows by index, and the matmul with the transpose |
//! | `byte_matmul` | The matmul of plain bytes, which shares `dot` |
//!
//! The unsafe functions within have the contract of a kernel: their arguments are those that the compiler's
//! `routines` describes.
#![allow(unsafe_op_in_unsafe_fn, reason = "every function here works on raw operands under that one contract")]
#![allow(clippy::missing_safety_doc, reason = "the contract is stated once, above")]
#![allow(clippy::needless_range_loop, reason = "arrays of registers are indexed in step, and must unroll")]

mod byte_matmul;
mod decode;
mod dot;
mod input;
mod product;
#[cfg(test)]
mod tests;
mod tile;
mod weights;

pub use byte_matmul::byte_matmul;
pub use decode::{quantized_rows, quantized_transposed};
pub use input::round_to_bytes;
pub use product::quantized_product;

use crate::simd::{Extension, Isa};

/// The last of `codes` that this CPU runs, given the least instruction set that each needs, and the extension.
fn fastest<C>(codes: &[(Isa, Option<Extension>, C)], isa: Isa) -> &C {
    let suits = |(least, extension, _): &&(Isa, Option<Extension>, C)| {
        *least as u8 <= isa as u8 && extension.is_none_or(Extension::is_available)
    };
    &codes.iter().rfind(suits).unwrap_or(&codes[0]).2
}

/// The argument at `position`, which is an address.
#[inline(always)]
unsafe fn buffer<T>(arguments: *const usize, position: usize) -> *mut T {
    core::ptr::with_exposed_provenance_mut(*arguments.add(position))
}
