//! The plain data that the compiler hands to the runtime. Internal to `tensor-dsl`: no stability is promised.
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

mod dtype;
mod list;
mod plan;
pub mod quantization;
mod routine;
pub mod sources;
mod task;

pub use dtype::{DType, Repr};
pub use list::{List, Text};
pub use plan::*;
pub use routine::*;
pub use task::*;
