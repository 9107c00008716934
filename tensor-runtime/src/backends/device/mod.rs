//! Running functions on a GPU, or on any other device with memory of its own.
//!
//! A tensor follows the calls that use it. It is copied to the device when a call there first needs it, and back when
//! the host first reads what a call wrote. So a training step copies only its batch in and its loss out.

#[cfg(feature = "wgpu")]
mod adapter;
mod backend;
mod call;
mod catalogue;
#[cfg(any(feature = "wgpu", feature = "cuda", feature = "hip"))]
mod dispatch;
mod gpu;
mod limits;
mod operands;
mod replica;
#[cfg(any(feature = "wgpu", feature = "cuda", feature = "hip"))]
mod shaders;
#[cfg(feature = "wgpu")]
pub(crate) mod translate;
mod units;
#[cfg(any(feature = "cuda", feature = "hip"))]
mod vendor;

use core::any::Any;
use core::fmt;
use std::string::String;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::vec::Vec;

#[cfg(feature = "wgpu")]
pub use adapter::Wgpu;
pub use backend::{DeviceBackend, Launch, Limits, Slice};
use backend::{Erased, Memory};
pub(crate) use call::{Code, Session, Workspace};
use gpu::Gpu;
pub(crate) use gpu::{Instance, Programs};
pub(crate) use units::Units;
#[cfg(any(feature = "cuda", feature = "hip"))]
pub use vendor::{Allocation, Vendor};

use tensor_ir::options::{Precision, Target};

use crate::error::{Error, ErrorKind, Result, error};
use crate::tensor::AnyTensor;
use crate::tree::Leaves;

/// The kernel form that a [`DeviceBackend`] consumes. Later releases may add to it, so a backend rejects what it does
/// not know.
pub mod ir {
    pub use tensor_abi::{Attention, AttentionGradient, Axis, Driver, Matrix, Product};
    pub use tensor_ir::dim::{Atom, Dim, Term, Var};
    pub use tensor_ir::graph::{MapOp, ReduceOp, Scalar};
    pub use tensor_ir::kernel::*;
    pub use tensor_ir::unit::Unit;
}

/// What has been copied between the host and a device since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfers {
    /// Copies to the device.
    pub uploads: u64,
    /// The bytes of those.
    pub uploaded_bytes: u64,
    /// Copies from the device.
    pub downloads: u64,
    /// The bytes of those.
    pub downloaded_bytes: u64,
}

/// An open device. Clones are the same device, and may be used from any thread.
#[derive(Clone)]
pub struct Device(Arc<Shared<dyn Erased>>);

struct Shared<B: ?Sized> {
    name: String,
    limits: Limits,
    transfers: Mutex<Transfers>,
    /// What profiles have measured: operations and bytes a second.
    rates: Mutex<Vec<(Precision, [f64; 2])>>,
    backend: B,
}

/// No lock here guards anything that a panic could leave half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Unlike `eprintln!`, this does not panic if nobody is reading.
#[cfg(any(feature = "wgpu", feature = "cuda", feature = "hip"))]
fn warn(message: fmt::Arguments<'_>) {
    let _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("warning: {message}\n"));
}

impl Device {
    /// The device that `backend` drives. Give it to [`Executor::device`](crate::Executor::device).
    pub fn new(backend: impl DeviceBackend) -> Device {
        let (name, limits) = (DeviceBackend::name(&backend), DeviceBackend::limits(&backend));
        Device(Arc::new(Shared { name, limits, transfers: Mutex::default(), rates: Mutex::default(), backend }))
    }

    /// What its backend calls it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its backend, if that is a `B`.
    pub fn backend<B: DeviceBackend>(&self) -> Option<&B> {
        (&self.0.backend as &dyn Any).downcast_ref()
    }

    /// What has been copied so far.
    pub fn transfers(&self) -> Transfers {
        *lock(&self.0.transfers)
    }

    /// Copies each leaf here now, unless it is here already, so that the first call does not have to.
    pub fn upload(&self, tensors: &impl Leaves) -> Result<()> {
        each_leaf(tensors, |leaf| leaf.resident().map_or(Ok(()), |resident| self.memory_of(resident, true).map(drop)))
    }

    /// Copies to the host each leaf that a device has changed.
    ///
    /// Reading a tensor does so too, but can only panic where this returns an error: if the device has been lost, or if
    /// an [asynchronous](crate::Executor::asynchronous) call has failed and nothing has reported that yet.
    pub fn download(tensors: &impl Leaves) -> Result<()> {
        each_leaf(tensors, |leaf| leaf.resident().map_or(Ok(()), |resident| resident.fetch()))
    }

    /// The buffer that starts with the tensor's elements, for a kernel of your own to read.
    pub fn buffer<B: DeviceBackend>(&self, tensor: &AnyTensor) -> Result<Arc<B::Buffer>> {
        let is_static = || error!(Memory, "a tensor over static memory cannot stay on `{}`", self.name());
        let memory = self.memory_of(tensor.resident().ok_or_else(is_static)?, true)?;
        if self.is_built_in() {
            // The user's kernel may run on a stream that is not ordered with ours.
            self.wait()?;
        }
        memory.downcast().map_err(|_| error!(Backend, "`{}` has another backend", self.name()))
    }

    /// The same, for a kernel of your own to write. Finish writing before the tensor is used again.
    pub fn buffer_mut<B: DeviceBackend>(&self, tensor: &mut AnyTensor) -> Result<Arc<B::Buffer>> {
        tensor.unshare()?;
        let buffer = self.buffer::<B>(tensor)?;
        if let Some(resident) = tensor.resident() {
            resident.written();
        }
        Ok(buffer)
    }

    pub(crate) fn target(&self) -> Target {
        let Limits { buffers, task_elements, .. } = self.0.limits;
        let (buffers, task_elements) = (buffers.min(Target::GPU.buffers), task_elements.clamp(8, 1 << 30) as i64);
        Target { buffers, task_elements, ..Target::GPU }
    }

    /// Its best rates at a precision, which are measured once.
    pub(crate) fn rates(&self, precision: Precision, measure: impl FnOnce() -> Result<[f64; 2]>) -> Result<[f64; 2]> {
        let mut rates = lock(&self.0.rates);
        if let Some(&(_, limits)) = rates.iter().find(|(known, _)| *known == precision) {
            return Ok(limits);
        }
        measure().inspect(|&limits| rates.push((precision, limits)))
    }

    fn failed(&self, cause: String) -> Error {
        Error::new(ErrorKind::Backend, format_args!("on `{}`: {cause}", self.name()))
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        #[cfg(any(feature = "cuda", feature = "hip"))]
        if let Some(vendor) = self.backend::<Vendor>() {
            return Some(vendor);
        }
        #[cfg(feature = "wgpu")]
        if let Some(wgpu) = self.backend::<Wgpu>() {
            return Some(wgpu);
        }
        None
    }

    /// Whether it runs the GPU's own schedule.
    pub(crate) fn is_built_in(&self) -> bool {
        self.gpu().is_some()
    }

    fn wait(&self) -> Result<()> {
        let outcome = match self.gpu() {
            // SAFETY: nothing is copied.
            Some(gpu) => unsafe { gpu.finish(&[], &[]) },
            None => self.0.backend.synchronize(),
        };
        outcome.map_err(|cause| self.failed(cause))
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        let failed = |cause| error!(Memory, "cannot allocate {bytes} bytes on `{}`: {cause}", self.name());
        self.0.backend.allocate(bytes).map_err(failed)
    }

    fn write(&self, memory: &Memory, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.0.backend.upload(memory, bytes).map_err(|cause| self.failed(cause))?;
            self.sent(bytes);
        }
        Ok(())
    }

    /// Only a built-in backend can write to the middle of a buffer.
    fn write_at(&self, memory: &Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.gpu().expect("it is built in").write(memory, offset, bytes).map_err(|cause| self.failed(cause))?;
            self.sent(bytes);
        }
        Ok(())
    }

    /// Counts an upload.
    fn sent(&self, bytes: &[u8]) {
        let mut transfers = lock(&self.0.transfers);
        transfers.uploads += 1;
        transfers.uploaded_bytes += bytes.len() as u64;
    }

    /// Leaves valid elements of `dtype` in `bytes`, whatever the device does.
    fn read(&self, memory: &Memory, offset: usize, dtype: tensor_abi::DType, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let outcome = self.0.backend.download(memory, offset, bytes);
        self.received(dtype, bytes);
        outcome.map_err(|cause| self.failed(cause))
    }

    /// The number of steps that a loop is to take.
    fn read_count(&self, memory: &Memory, offset: usize) -> Result<i64> {
        let mut bytes = [0; size_of::<i64>()];
        self.read(memory, offset, tensor_abi::DType::I64, &mut bytes).map(|()| i64::from_le_bytes(bytes))
    }

    /// Counts a download, and makes its bytes valid elements.
    fn received(&self, dtype: tensor_abi::DType, bytes: &mut [u8]) {
        if dtype == tensor_abi::DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        let mut transfers = lock(&self.0.transfers);
        transfers.downloads += 1;
        transfers.downloaded_bytes += bytes.len() as u64;
    }
}

fn each_leaf(tensors: &impl Leaves, step: impl Fn(&AnyTensor) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    tensors.visit(&mut |leaf| outcome = outcome.clone().and_then(|()| step(leaf)));
    outcome
}

impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
