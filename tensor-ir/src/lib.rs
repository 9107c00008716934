//! The compiler behind `tensor-dsl`, as pure functions. Internal to it: no stability is promised.
#![forbid(unsafe_code)]

pub mod dim;
pub mod elaborate;
pub mod evaluate;
pub mod graph;
pub mod inspect;
pub mod kernel;
pub mod options;
pub mod program;
pub mod syntax;
pub mod transform;
mod verify;

pub use verify::verify;
