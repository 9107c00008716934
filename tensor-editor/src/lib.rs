//! The formatter and the language server behind the `tensor` command. Internal to it: no stability is promised.
#![forbid(unsafe_code)]

mod blocks;
pub mod files;
mod format;
mod server;

pub use format::{format_file, format_rust, format_tensor};
pub use server::{serve, serve_stdio};
