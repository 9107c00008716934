//! This crate's own text. The command carries it, to build emitted code wherever it is installed.

/// Lists files beside the one that it stands in, each as its path and its text.
#[doc(hidden)]
#[macro_export]
macro_rules! files {
    ($($path:literal)*) => { &[$(($path, include_str!($path))),*] };
}

/// Every file under `src`.
pub const SOURCES: &[(&str, &str)] =
    files!("dtype.rs" "lib.rs" "list.rs" "plan.rs" "quantization.rs" "routine.rs" "sources.rs" "task.rs");
