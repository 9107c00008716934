//! One call of a function: the safe way into a plan.

#[cfg(feature = "eager")]
pub(crate) mod record;
mod workspace;

use core::mem::MaybeUninit;

use tensor_abi::{Access, DType};

pub use workspace::Workspace;

use crate::element::Element;
use crate::element::sealed::Sealed;
use crate::error::{Result, error};
use crate::function::Function;
use crate::run::{Code, Frame, Job};
use crate::tensor::operand::Destination;
use crate::tensor::shape::Shape;
use crate::tensor::{AnyTensor, AsTensor, AsTensorMut};
use crate::tree::Leaves;

/// What a function runs on: an [`Executor`](crate::Executor), or a [`Workspace`] where there is no allocator.
pub trait Execute: Sealed {
    #[doc(hidden)]
    fn begin<'a>(&'a mut self, function: &'a Function) -> Result<Call<'a>>;
}

/// Whose memory and threads a call uses.
pub(crate) enum Site<'a> {
    /// Aligned memory, and the calling thread.
    Fixed { memory: &'a mut [MaybeUninit<u8>], code: &'a dyn Code, in_bf16: bool },
    #[cfg(feature = "std")]
    Executor(crate::run::Session<'a>, &'a dyn Code),
    #[cfg(feature = "device")]
    Device(crate::backends::device::Session<'a>),
}

/// Takes the inputs in the plan's order and the given sizes in theirs, then the outputs, and then runs.
///
/// Every operand stays borrowed for `'a`, so none can move, and those that are written overlap no other.
pub struct Call<'a> {
    pub(crate) frame: Frame<'a>,
    site: Site<'a>,
    #[cfg(feature = "eager")]
    function: &'a Function,
}

#[allow(missing_docs, reason = "only the macro's output names these")]
impl<'a> Call<'a> {
    /// The frame's plan and the site's code are the function's.
    #[inline]
    pub(crate) fn new(_function: &'a Function, frame: Frame<'a>, site: Site<'a>) -> Call<'a> {
        Call {
            frame,
            site,
            #[cfg(feature = "eager")]
            function: _function,
        }
    }

    #[inline]
    pub fn read<E: Element, S>(&mut self, tensor: &'a (impl AsTensor<E, S> + ?Sized)) -> Result<()> {
        match tensor.owner() {
            Some(owner) => self.read_any(owner),
            None => self.frame.input(Access::Read, E::DTYPE, tensor.contents().as_ptr().cast(), tensor.extents()),
        }
    }

    #[inline]
    pub fn update<E: Element, S>(&mut self, tensor: &'a mut (impl AsTensorMut<E, S> + ?Sized)) -> Result<()> {
        let shape = Shape::collect(tensor.extents())?;
        match tensor.place() {
            Destination::Owned(owner) => self.update_any(owner),
            Destination::Borrowed(elements) => {
                self.frame.input(Access::Update, E::DTYPE, elements.as_mut_ptr().cast(), shape.iter().copied())
            }
        }
    }

    #[inline]
    pub fn output<E: Element, S>(&mut self, tensor: &'a mut (impl AsTensorMut<E, S> + ?Sized)) -> Result<()> {
        let shape = Shape::collect(tensor.extents())?;
        match tensor.place() {
            Destination::Owned(owner) => self.output_any(owner.dtype(), owner),
            Destination::Borrowed(elements) => self.output_borrowed(E::DTYPE, elements.as_mut_ptr().cast(), &shape),
        }
    }

    #[inline]
    pub fn given(&mut self, size: usize) -> Result<()> {
        self.frame.give(size)
    }

    #[inline]
    pub fn read_tree(&mut self, tree: &'a impl Leaves) -> Result<()> {
        let mut outcome = Ok(());
        tree.visit(&mut |leaf| unless_failed(&mut outcome, || self.read_any(leaf)));
        outcome
    }

    #[inline]
    pub fn update_tree(&mut self, tree: &'a mut impl Leaves) -> Result<()> {
        let mut outcome = Ok(());
        tree.visit_mut(&mut |leaf| unless_failed(&mut outcome, || self.update_any(leaf)));
        outcome
    }

    #[inline]
    pub fn output_tree(&mut self, tree: &'a mut impl Leaves) -> Result<()> {
        let mut outcome = Ok(());
        tree.visit_mut(&mut |leaf| unless_failed(&mut outcome, || self.output_any(leaf.dtype(), leaf)));
        outcome
    }

    /// The host's address of the next leaf. A call on a device leaves the elements where they are.
    #[inline]
    fn address(&self, tensor: &'a AnyTensor) -> *const u8 {
        #[cfg(feature = "device")]
        if matches!(self.site, Site::Device(_)) {
            return tensor.address();
        }
        tensor.pointer()
    }

    /// The same for a leaf that is written.
    #[inline]
    fn address_mut(&mut self, tensor: &'a mut AnyTensor) -> Result<(*const u8, &'a AnyTensor)> {
        #[cfg(feature = "device")]
        if matches!(self.site, Site::Device(_)) && tensor.unshare().map(|()| tensor.resident().is_some())? {
            return Ok((self.address(tensor), tensor));
        }
        Ok((tensor.pointer_mut()?, tensor))
    }

    pub(crate) fn read_any(&mut self, tensor: &'a AnyTensor) -> Result<()> {
        let address = self.address(tensor);
        self.input(Access::Read, address, tensor)
    }

    pub(crate) fn update_any(&mut self, tensor: &'a mut AnyTensor) -> Result<()> {
        let (address, tensor) = self.address_mut(tensor)?;
        self.input(Access::Update, address, tensor)
    }

    #[inline]
    fn input(&mut self, access: Access, address: *const u8, tensor: &'a AnyTensor) -> Result<()> {
        self.frame.input(access, tensor.dtype(), address, tensor.shape().iter().copied())?;
        self.frame.owned_by(tensor);
        #[cfg(feature = "eager")]
        {
            self.frame.tracked |= tensor.history.is_some();
        }
        Ok(())
    }

    pub(crate) fn output_any(&mut self, dtype: DType, tensor: &'a mut AnyTensor) -> Result<()> {
        tensor.fit(dtype, self.next_output(dtype)?)?;
        let owner = core::ptr::from_mut(tensor);
        // SAFETY: it has just been made from a reference. Going through it keeps it valid for giving a history later.
        let (address, _) = self.address_mut(unsafe { &mut *owner })?;
        self.frame.take(address);
        self.frame.owned_by(owner);
        Ok(())
    }

    #[inline]
    fn next_output(&mut self, dtype: DType) -> Result<Shape> {
        self.frame.lay_out()?;
        Shape::collect(self.frame.shape(self.frame.next(Access::Output, dtype)?))
    }

    /// In place of running a function whose results are only reshaped inputs, lets each share its input's memory.
    #[cfg(feature = "eager")]
    pub(crate) fn share<'b>(mut self, pairs: impl Iterator<Item = (&'b AnyTensor, &'a mut AnyTensor)>) -> Result<()> {
        for (input, result) in pairs {
            *result = input.detached();
            result.set_shape(&self.next_output(input.dtype())?)?;
            self.frame.take(result.pointer());
            self.frame.owned_by(core::ptr::from_mut(result));
        }
        self.frame.finish()?;
        // SAFETY: the frame is laid out, and its operands are borrowed.
        unsafe { record::around(self.function, &mut self.frame, |_| Ok(())) }
    }

    fn output_borrowed(&mut self, dtype: DType, address: *mut u8, shape: &[usize]) -> Result<()> {
        self.frame.lay_out()?;
        let leaf = self.frame.next(Access::Output, dtype)?;
        if !self.frame.shape(leaf).eq(shape.iter().copied()) {
            return Err(self.frame.misshapen(leaf, shape));
        }
        self.frame.take(address);
        Ok(())
    }

    pub fn run(mut self) -> Result<()> {
        self.frame.finish()?;
        // SAFETY: the frame is laid out, and its operands are borrowed.
        let run = |frame: &mut Frame<'_>| unsafe { self.site.run(frame) };
        // SAFETY: as above.
        #[cfg(feature = "eager")]
        return unsafe { record::around(self.function, &mut self.frame, run) };
        #[cfg(not(feature = "eager"))]
        run(&mut self.frame)
    }
}

impl Site<'_> {
    /// # Safety
    ///
    /// The frame is laid out for this site's code, and its addresses are valid.
    #[inline]
    unsafe fn run(self, frame: &mut Frame<'_>) -> Result<()> {
        match self {
            Site::Fixed { memory, code, in_bf16 } => {
                let (name, needed) = (&frame.plan.name, frame.state.needs.bytes(1));
                let Some(missing) = needed.checked_sub(memory.len()).filter(|&missing| missing > 0) else {
                    let job = Job { frame, code, memory: memory.as_mut_ptr().cast(), threads: 1, in_bf16 };
                    // SAFETY: the caller's promise, and the memory is enough.
                    return unsafe { job.run(0, &mut ()) };
                };
                Err(error!(Memory, "`{name}` needs a workspace that is {missing} bytes larger"))
            }
            // SAFETY: the caller's promise.
            #[cfg(feature = "std")]
            Site::Executor(session, code) => unsafe { session.run(frame, code) },
            // SAFETY: as above.
            #[cfg(feature = "device")]
            Site::Device(session) => unsafe { session.run(frame) },
        }
    }
}

#[inline]
fn unless_failed(outcome: &mut Result<()>, step: impl FnOnce() -> Result<()>) {
    if outcome.is_ok()
        && let Err(error) = step()
    {
        *outcome = Err(error);
    }
}
