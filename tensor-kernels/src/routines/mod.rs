//! The CPU's code for the routines that the compiler launches by name, one a file.
//!
//! Each is written as an emitted kernel is, `#[inline(always)] pub unsafe fn name<S: Simd>(arguments, task)`, and is
//! re-exported here. Emitted code calls it by that path, and so a program links only those that it uses.

mod argsort;
mod depthwise;
mod quantized;
mod transpose;

pub use argsort::argsort;
pub use depthwise::depthwise;
pub use quantized::{byte_matmul, quantized_product, quantized_rows, quantized_transposed, round_to_bytes};
pub use transpose::transpose;

use crate::per_isa;
use crate::simd::Kernels;

/// Routines by name, each as `("name", per_isa!(name))`.
pub type Table = [(&'static str, Kernels)];

/// What the backends that compile at run time can call.
pub static ALL: &Table = &[
    ("argsort", per_isa!(argsort)),
    ("byte_matmul", per_isa!(byte_matmul)),
    ("depthwise", per_isa!(depthwise)),
    ("quantized_product", per_isa!(quantized_product)),
    ("quantized_rows", per_isa!(quantized_rows)),
    ("quantized_transposed", per_isa!(quantized_transposed)),
    ("round_to_bytes", per_isa!(round_to_bytes)),
    ("transpose", per_isa!(transpose)),
];
