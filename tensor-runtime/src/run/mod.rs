//! Running a plan: checking a call, laying out its sizes, and launching its kernels. Nothing here allocates.

mod call;
mod frame;
mod memory;
pub(crate) mod probe;
mod steps;
mod workspace;

pub use call::Call;
pub(crate) use call::Site;
pub(crate) use frame::{Frame, State};
pub use memory::workspace_bytes;
pub(crate) use steps::{Attend, Job, attend, has_attention};
#[cfg(feature = "std")]
pub(crate) use steps::{Observer, launches};
use tensor_abi::Task;
pub use workspace::Workspace;

use crate::element::sealed::Sealed;
use crate::error::Result;
use crate::function::Function;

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

/// What a function runs on: an [`Executor`](crate::Executor), or a [`Workspace`] where there is no allocator.
pub trait Execute: Sealed {
    #[doc(hidden)]
    fn begin<'a>(&'a mut self, function: &'a Function) -> Result<Call<'a>>;
}
