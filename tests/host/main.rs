//! The Rust side: tensors, executors, compilation at run time, files, and define-by-run.

mod damaged_files;
mod executors;
mod files;
mod heap;
mod operators;
mod quantized;
mod recording;
mod run_time;
mod tensors;

use tensor_dsl::{Backend, ErrorKind, Result};

/// The backends that compile at run time in this build.
const RUN_TIME_BACKENDS: &[Backend] =
    if cfg!(feature = "jit") { &[Backend::Eager, Backend::Jit] } else { &[Backend::Eager] };

/// Checks that something is refused, with a message that has each of `words`.
#[track_caller]
fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = outcome else { panic!("it was accepted") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} are not all in: {error}");
}
