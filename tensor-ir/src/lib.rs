//! The compiler behind `tensor-dsl`, as pure functions. Internal to it: no stability is promised.
#![forbid(unsafe_code)]

#[cfg(feature = "verify")]
pub mod checked;
mod compile;
pub mod dim;
pub mod elaborate;
pub mod emit;
#[cfg(feature = "evaluate")]
pub mod evaluate;
mod fuse;
pub mod gpu;
pub mod graph;
pub mod inspect;
pub mod kernel;
mod lower;
mod memory;
mod optimize;
pub mod options;
pub mod program;
pub mod routines;
pub mod syntax;
pub mod transform;
pub mod unit;
mod verify;

pub use compile::{Pullback, Refusal, compile, pullback};
pub use verify::{VERIFIES_PASSES, verify};
