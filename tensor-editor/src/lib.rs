//! The formatter and the language server behind the `tensor` command. Internal to it: no stability is promised.
#![forbid(unsafe_code)]

mod blocks;
mod format;

pub use format::{format_rust, format_tensor};
