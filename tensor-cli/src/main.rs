//! The `tensor` command.

fn main() {}
