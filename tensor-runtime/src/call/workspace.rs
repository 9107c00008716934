//! Calls in memory that the caller declares.

use core::fmt;
use core::mem::MaybeUninit;

use super::{Call, Execute, Site};
use crate::element::sealed::Sealed;
use crate::error::{Result, error};
use crate::function::Function;
use crate::run::{Frame, State, frame_bytes};

/// `BYTES` of memory in which functions run on the calling thread, with neither `std` nor an allocator.
///
/// It runs the kernels that the macro emitted. A call that needs more memory returns an error.
#[repr(C, align(64))]
pub struct Workspace<const BYTES: usize> {
    memory: [MaybeUninit<u8>; BYTES],
    state: MaybeUninit<State>,
}

impl<const BYTES: usize> Workspace<BYTES> {
    /// Nothing is initialised, so a `static` one takes no room in flash.
    pub const fn new() -> Self {
        Workspace { memory: [MaybeUninit::uninit(); BYTES], state: MaybeUninit::uninit() }
    }
}

impl<const BYTES: usize> Default for Workspace<BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const BYTES: usize> fmt::Debug for Workspace<BYTES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Workspace<{BYTES}>")
    }
}

impl<const BYTES: usize> Sealed for Workspace<BYTES> {}

impl<const BYTES: usize> Execute for Workspace<BYTES> {
    fn begin<'a>(&'a mut self, function: &'a Function) -> Result<Call<'a>> {
        let emitted = function.emitted_code()?;
        let plan = emitted.plan;
        let Some((frame, rest)) = self.memory.split_at_mut_checked(frame_bytes(plan)) else {
            return Err(error!(Memory, "`{}` needs a workspace of more than {BYTES} bytes", plan.name));
        };
        frame.fill(MaybeUninit::new(0));
        // SAFETY: the bytes are aligned, have just been initialised, and are at least this many words.
        let words = unsafe { core::slice::from_raw_parts_mut(frame.as_mut_ptr().cast(), Frame::words(plan)) };
        let frame = Frame::new(plan, words, self.state.write(State::default()));
        Ok(Call::new(function, frame, Site::Fixed { memory: rest, code: emitted, in_bf16: function.in_bf16 }))
    }
}
