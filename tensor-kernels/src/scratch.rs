//! The memory that a routine needs beside its operands.

use tensor_abi::ALIGNMENT;

/// Sizes in bytes, each a multiple of [`ALIGNMENT`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scratch {
    /// For each thread of the team.
    pub per_thread: usize,
    /// For all of them together.
    pub shared: usize,
}

impl Scratch {
    /// Enough for either.
    pub const fn max(self, other: Self) -> Self {
        Self { per_thread: max(self.per_thread, other.per_thread), shared: max(self.shared, other.shared) }
    }

    pub(crate) const fn of_floats(per_thread: usize, shared: usize) -> Self {
        const fn bytes(floats: usize) -> usize {
            floats.saturating_mul(size_of::<f32>()).saturating_add(ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT
        }
        Self { per_thread: bytes(per_thread), shared: bytes(shared) }
    }
}

/// Whether this is a microcontroller, where flash and RAM count for more than speed.
pub(crate) const SMALL_TARGET: bool =
    cfg!(all(target_os = "none", not(any(target_arch = "x86_64", target_arch = "aarch64"))));

pub(crate) const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}

pub(crate) const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

/// Rounds up to whole vectors.
pub(crate) const fn padded(elements: usize) -> usize {
    elements.saturating_add(tensor_abi::LANES - 1) / tensor_abi::LANES * tensor_abi::LANES
}

/// Lets a job that holds raw pointers be read by the threads of a team.
pub(crate) struct Shared<T>(T);

// SAFETY: `new` makes this its caller's promise.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// # Safety
    ///
    /// No task may write, through the pointers in `job`, what another task reads or writes.
    pub(crate) unsafe fn new(job: T) -> Self {
        Self(job)
    }

    pub(crate) fn get(&self) -> &T {
        &self.0
    }
}
