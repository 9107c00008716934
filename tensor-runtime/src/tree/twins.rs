//! Twins: the Rust structs that two `tensor!` blocks, each unaware of the other, make of one type such as `Linear<4, 4>`.
#![allow(missing_docs, reason = "only the macro's output names these")]

use super::Leaves;

/// Stands for one type of the language.
#[derive(Debug)]
pub struct Key<const HASH: u64>;

pub trait Keyed {
    type Key;
}

/// `T` or a twin of it.
#[diagnostic::on_unimplemented(
    message = "expected `{T}`, found `{Self}`",
    label = "not the struct that this parameter takes",
    note = "a struct behind a `Box`, an `Arc` or a lock is passed as `&*value`"
)]
pub trait Same<T>: Leaves {}

#[diagnostic::do_not_recommend]
impl<A: Keyed<Key: Equal<B::Key>> + Leaves, B: Keyed> Same<B> for A {}

/// Asking for `Key = B::Key` would do, but rustc's message would then be about the hashes.
pub trait Equal<T> {}

impl<T> Equal<T> for T {}
