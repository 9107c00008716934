//! The hook through which a backend drives a device, and its form without type parameters.

use core::any::Any;
use std::boxed::Box;
use std::string::String;
use std::sync::Arc;
use std::vec::Vec;

use tensor_abi::{Driver, Resolve};
use tensor_ir::options::Target;
use tensor_ir::unit::Unit;

/// What a device can do. A call that would exceed a limit returns an error, with the name of the tensor at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most buffers that fusion may give one kernel. A matmul and attention have their operands beside these.
    pub buffers: usize,
    /// The elements that one task should cover.
    pub task_elements: usize,
    /// The most bytes of one tensor in memory.
    pub tensor_bytes: usize,
    /// The most elements of any value, stored or not.
    pub elements: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        let (buffers, task_elements) = (Target::GPU.buffers, Target::GPU.task_elements as usize);
        Limits { buffers, task_elements, tensor_bytes: usize::MAX, elements: usize::MAX }
    }
}

/// A place in a device's buffer.
#[derive(Debug)]
pub struct Slice<'a, B: ?Sized> {
    /// The buffer.
    pub buffer: &'a B,
    /// The bytes from its start to element 0, a multiple of the element's size.
    pub offset: usize,
}

impl<B: ?Sized> Clone for Slice<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: ?Sized> Copy for Slice<'_, B> {}

/// One run of a kernel: its body for each of the driver's tasks, and then its finish once.
#[derive(Debug)]
#[non_exhaustive]
pub struct Launch<'a, B: ?Sized> {
    /// An index into the units that were lowered.
    pub unit: usize,
    /// The tasks, or the operands of the matmul or of attention.
    pub driver: Driver<i64, Slice<'a, B>>,
    /// One for each of the kernel's `buffers`.
    pub buffers: Vec<Slice<'a, B>>,
    /// The value of each of the kernel's `symbols`.
    pub sizes: &'a [i64],
    /// How many bytes of private memory are enough for one task of a grid, or for the finish.
    pub scratch: usize,
}

/// Drives one device. The runtime checks each call, plans its memory and moves its tensors; a backend does the rest.
///
/// Copies and launches take effect in the order in which they are made, though a launch may return before it has run.
/// An error is a sentence for the user, which the runtime puts after the device's name.
pub trait DeviceBackend: Send + Sync + 'static {
    /// Device memory. Launches that use it may still be pending when it is dropped.
    type Buffer: Send + Sync + 'static;
    /// A program's kernels, ready to launch.
    type Code: Send + Sync + 'static;

    /// The device's name.
    fn name(&self) -> String;

    /// What the device can do.
    fn limits(&self) -> Limits {
        Limits::default()
    }

    /// Compiles the kernels of one program.
    fn lower(&self, units: &[Unit<'_>]) -> Result<Self::Code, String>;

    /// Allocates at least this many bytes, which may be 0, aligned for any element.
    fn allocate(&self, bytes: usize) -> Result<Self::Buffer, String>;

    /// Copies to the start of a buffer. The rest of it need not be kept.
    fn upload(&self, buffer: &Self::Buffer, bytes: &[u8]) -> Result<(), String>;

    /// Fills `bytes`, once all that was launched has run.
    fn download(&self, from: Slice<'_, Self::Buffer>, bytes: &mut [u8]) -> Result<(), String>;

    /// Runs a kernel.
    ///
    /// # Safety
    ///
    /// The caller promises that the kernel, given these sizes, stays inside the buffers.
    unsafe fn launch(&self, code: &Self::Code, launch: &Launch<'_, Self::Buffer>) -> Result<(), String>;

    /// Waits until all that was launched has run.
    fn synchronize(&self) -> Result<(), String>;
}

pub(super) type Opaque = dyn Any + Send + Sync;

/// Some backend's buffer.
pub(super) type Memory = Arc<Opaque>;

/// Buffers and code go back only to the device that made them.
pub(super) fn own<T: Any>(opaque: &Opaque) -> &T {
    opaque.downcast_ref().expect("this backend made it")
}

pub(super) trait Erased: Any + Send + Sync {
    fn lower(&self, units: &[Unit<'_>]) -> Result<Box<Opaque>, String>;
    fn allocate(&self, bytes: usize) -> Result<Memory, String>;
    fn upload(&self, memory: &Memory, bytes: &[u8]) -> Result<(), String>;
    fn download(&self, memory: &Memory, offset: usize, bytes: &mut [u8]) -> Result<(), String>;
    unsafe fn launch(&self, code: &Opaque, launch: &Launch<'_, Opaque>) -> Result<(), String>;
    fn synchronize(&self) -> Result<(), String>;
}

struct Typed<B>(core::marker::PhantomData<B>);

impl<'a, B: Any> Resolve<i64, Slice<'a, Opaque>> for Typed<B> {
    type Integer = i64;
    type Pointer = Slice<'a, B>;

    fn integer(&mut self, integer: &i64) -> i64 {
        *integer
    }

    fn pointer(&mut self, slice: &Slice<'a, Opaque>) -> Slice<'a, B> {
        Slice { buffer: own(slice.buffer), offset: slice.offset }
    }
}

impl<B: DeviceBackend> Erased for B {
    fn lower(&self, units: &[Unit<'_>]) -> Result<Box<Opaque>, String> {
        Ok(Box::new(DeviceBackend::lower(self, units)?))
    }

    fn allocate(&self, bytes: usize) -> Result<Memory, String> {
        Ok(Arc::new(DeviceBackend::allocate(self, bytes)?))
    }

    fn upload(&self, memory: &Memory, bytes: &[u8]) -> Result<(), String> {
        DeviceBackend::upload(self, own(&**memory), bytes)
    }

    fn download(&self, memory: &Memory, offset: usize, bytes: &mut [u8]) -> Result<(), String> {
        DeviceBackend::download(self, Slice { buffer: own(&**memory), offset }, bytes)
    }

    unsafe fn launch(&self, code: &Opaque, launch: &Launch<'_, Opaque>) -> Result<(), String> {
        let (&Launch { unit, sizes, scratch, .. }, mut typed) = (launch, Typed(core::marker::PhantomData));
        let buffers = launch.buffers.iter().map(|slice| typed.pointer(slice)).collect();
        let launch = Launch { unit, driver: launch.driver.resolve(&mut typed), buffers, sizes, scratch };
        // SAFETY: the caller's promise.
        unsafe { DeviceBackend::launch(self, own(code), &launch) }
    }

    fn synchronize(&self) -> Result<(), String> {
        DeviceBackend::synchronize(self)
    }
}
