//! A tensor compiler for Rust.
