//! The plan runner: checking a call, laying out its sizes, and walking its steps. A steady call allocates nothing.
//!
//! Every backend goes through `frame` and `walk`. For the CPU's, `launch` starts each kernel, and `session` finds the
//! memory.

#[cfg(feature = "std")]
mod binding;
mod frame;
mod launch;
mod memory;
pub(crate) mod probe;
#[cfg(feature = "std")]
mod session;
#[cfg(feature = "std")]
mod show;
mod walk;

#[cfg(feature = "std")]
pub(crate) use binding::Binding;
pub(crate) use frame::{Frame, State};
pub(crate) use launch::{Attend, Job, attend, has_attention};
pub(crate) use memory::frame_bytes;
pub use memory::workspace_bytes;
#[cfg(feature = "eager")]
pub(crate) use session::Timings;
#[cfg(feature = "std")]
pub(crate) use session::{Resources, Session};
use tensor_abi::Task;
#[cfg(feature = "std")]
pub(crate) use walk::launches;
pub(crate) use walk::{Cursor, Visit, walk};

/// The code of a plan's kernels.
pub trait Code: Send + Sync {
    /// Runs one task of a kernel.
    ///
    /// # Safety
    ///
    /// `arguments` and `task` are those of a launch of this kernel, in a plan whose checks have passed.
    unsafe fn body(&self, kernel: usize, arguments: *const usize, task: &Task);

    /// Runs what a kernel does after all its tasks.
    ///
    /// # Safety
    ///
    /// As for [`Code::body`].
    unsafe fn finish(&self, kernel: usize, arguments: *const usize, task: &Task);

    /// The attention routine, which may be left out if the plan never launches it.
    fn attention(&self) -> Option<Attend> {
        Some(attend)
    }
}
