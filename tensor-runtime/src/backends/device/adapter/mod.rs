//! The `wgpu` backend: WGSL on Vulkan, Metal and DirectX 12.

mod pipeline;
mod replay;
mod timing;
mod units;

use core::pin::pin;
use core::task::{Context, Poll, Waker};
use std::boxed::Box;
use std::collections::VecDeque;
use std::format;
use std::string::{String, ToString};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::vec::Vec;

use pipeline::Pipeline;
use replay::Replay;
use tensor_ir::gpu::{BUFFER_ALIGNMENT, Dialect, Hardware, Kernel};
use wgpu::{BufferUsages, DeviceType};

use super::backend::{Opaque, own};
use super::catalogue::Listing;
use super::dispatch::Scratch;
use super::gpu::{Batch, Gpu, kept};
use super::operands::Download;
use super::shaders::Shaders;
use super::{Device, Memory, Slice, lock};

/// `wgpu` does not tell how many multiprocessors a device has. A large card has about this many.
const DISCRETE_MULTIPROCESSORS: i64 = 128;
/// More bindings than this would only make a shader slow to compile.
const MAX_BUFFERS: usize = 64;
/// Encoding a dispatch takes microseconds. A call's first ones are submitted early, so that the device can start on
/// them meanwhile, and each later submission has twice as many.
const FIRST_SUBMISSION: usize = 16;
/// How far the host may run ahead. Each submission holds on to the copies of what was uploaded for it.
const MAX_IN_FLIGHT: usize = 64;

/// A device reached through `wgpu`. Its buffers are [`wgpu::Buffer`]s.
pub struct Wgpu {
    name: String,
    device: wgpu::Device,
    queue: wgpu::Queue,
    limits: wgpu::Limits,
    hardware: Hardware,
    shaders: Shaders<Pipeline>,
    scratch: Scratch<wgpu::Buffer>,
    /// The last submissions, oldest first.
    submitted: Mutex<VecDeque<wgpu::SubmissionIndex>>,
    /// The first error that no call caught. What has been computed since cannot be trusted.
    failure: Arc<Mutex<Option<String>>>,
    /// Some releases of Mesa's software driver leave a shader's loops, without a word, after 65,535 rounds in all. So
    /// on a software driver each shader sets this if it finds that out.
    cut_short: Option<wgpu::Buffer>,
}

/// Outside a browser, `wgpu`'s futures need no waking.
fn wait<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(value) => return value,
            Poll::Pending => std::thread::yield_now(),
        }
    }
}

fn describe(adapter: &wgpu::Adapter) -> String {
    let info = adapter.get_info();
    let software = if info.device_type == DeviceType::Cpu { ", in software" } else { "" };
    format!("{} ({}{software})", info.name, info.backend)
}

pub(super) fn listing() -> Listing {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    let mut adapters = wait(wgpu::Instance::new(descriptor.with_env()).enumerate_adapters(wgpu::Backends::all()));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::Cpu => 3,
        _ => 2,
    });
    (adapters.iter().map(describe).collect(), Box::new(move |number| Wgpu::open(&adapters[number]).map(Device::new)))
}

impl Wgpu {
    fn open(adapter: &wgpu::Adapter) -> Result<Wgpu, String> {
        let descriptor = wgpu::DeviceDescriptor {
            required_limits: adapter.limits(),
            required_features: adapter.features() & wgpu::Features::TIMESTAMP_QUERY,
            ..Default::default()
        };
        let (device, queue) = wait(adapter.request_device(&descriptor)).map_err(|error| error.to_string())?;
        let failure = Arc::new(Mutex::new(None));
        let (uncaught, lost) = (failure.clone(), failure.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            lock(&uncaught).get_or_insert(error.to_string());
        }));
        device.set_device_lost_callback(move |_, cause| {
            lock(&lost).get_or_insert(format!("the device was lost: {cause}"));
        });
        let (name, limits, kind) = (describe(adapter), device.limits(), adapter.get_info().device_type);
        let software = kind == DeviceType::Cpu;
        if software && std::env::var_os("TENSOR_DEVICE").is_none() {
            super::warn(format_args!("`{name}` runs on the CPU; set TENSOR_DEVICE to choose it"));
        }
        let cut_short =
            software.then(|| buffer(&device, 4, BufferUsages::STORAGE | BufferUsages::COPY_SRC)).transpose()?;
        let typical = Hardware::typical(if software { Dialect::WatchedWgsl } else { Dialect::Wgsl });
        let hardware = Hardware {
            multiprocessors: if kind == DeviceType::DiscreteGpu {
                DISCRETE_MULTIPROCESSORS
            } else {
                typical.multiprocessors
            },
            threads: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x).into(),
            shared_bytes: limits.max_compute_workgroup_storage_size.into(),
            ..typical
        };
        let (shaders, scratch, submitted) = (Shaders::new(), Scratch::new(), Mutex::default());
        let mut wgpu = Wgpu { name, device, queue, limits, hardware, shaders, scratch, submitted, failure, cut_short };
        wgpu.hardware.buffers = wgpu.storage_buffers().min(MAX_BUFFERS);
        Ok(wgpu)
    }

    /// The device, to make pipelines of your own.
    pub fn device(&self) -> &wgpu::Device {
        &self.device
    }

    /// The queue on which everything here runs.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.queue
    }

    fn storage_buffers(&self) -> usize {
        self.limits.max_storage_buffers_per_shader_stage as usize - usize::from(self.cut_short.is_some())
    }

    /// The most that one binding reaches. Shaders count its bytes in 32 bits.
    fn window(&self) -> u64 {
        self.limits.max_storage_buffer_binding_size.min(i32::MAX as u64) & !(BUFFER_ALIGNMENT as u64 - 1)
    }

    fn submit(&self, encode: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encode(&mut encoder);
        let index = self.queue.submit([encoder.finish()]);
        let mut submitted = lock(&self.submitted);
        submitted.extend(index);
        if submitted.len() > MAX_IN_FLIGHT {
            let submission_index = submitted.pop_front();
            drop(submitted);
            // A failure is reported by the next wait.
            let _ = self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        }
    }

    fn wait_for_all(&self) -> Result<(), String> {
        lock(&self.submitted).clear();
        let waited = self.device.poll(wgpu::PollType::wait_indefinitely());
        lock(&self.failure).clone().map_or(waited.map(drop).map_err(|error| error.to_string()), Err)
    }

    /// Makes the copies, and waits once for them and for all that was submitted.
    fn read(&self, copies: &mut [(Slice<'_, wgpu::Buffer>, &mut [u8])]) -> Result<(), String> {
        let flag = self.cut_short.iter().map(|buffer| (Slice { buffer, offset: 0 }, size_of::<u32>()));
        let sources = flag.chain(copies.iter().map(|(from, bytes)| (*from, bytes.len())));
        // A copy moves whole words.
        let words = |(from, bytes): &(Slice<'_, _>, usize)| (from.offset % 4 + bytes).next_multiple_of(4);
        let total = sources.clone().map(|source| words(&source)).sum();
        if total == 0 {
            return self.wait_for_all();
        }
        let staging = buffer(&self.device, total, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        let mut starts = Vec::new();
        self.submit(|encoder| {
            let mut at = 0;
            for source @ (Slice { buffer, offset }, _) in sources {
                encoder.copy_buffer_to_buffer(
                    buffer,
                    (offset / 4 * 4) as u64,
                    &staging,
                    at as u64,
                    words(&source) as u64,
                );
                starts.push(at + offset % 4);
                at += words(&source);
            }
        });
        let (sender, receiver) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
        self.wait_for_all()?;
        receiver.recv().map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
        let mapped = staging.get_mapped_range(..).map_err(|error| error.to_string())?;
        if self.cut_short.is_some() && mapped[..size_of::<u32>()] != [0; 4] {
            return Err("this software driver cut a long loop short; use a newer Mesa".into());
        }
        for ((_, bytes), &start) in copies.iter_mut().rev().zip(starts.iter().rev()) {
            bytes.copy_from_slice(&mapped[start..][..bytes.len()]);
        }
        Ok(())
    }
}

impl Gpu for Wgpu {
    fn hardware(&self) -> Hardware {
        self.hardware
    }

    /// WebGPU lets no dispatch both read and write one buffer through different bindings.
    fn separates_values(&self) -> bool {
        true
    }

    fn load(&self, kernels: &[Kernel]) -> Result<Box<Opaque>, String> {
        let shaders = kernels.iter().filter_map(|kernel| match kernel {
            Kernel::Shader(shader) => Some(Ok(shader)),
            Kernel::Gemm(_) => Some(Err("it has no cuBLAS")),
            Kernel::OnHost(_) => None,
        });
        let mut pipelines = self.pipelines(&shaders.collect::<Result<Vec<_>, _>>()?)?.into_iter();
        let loaded = kernels.iter().map(|kernel| if let Kernel::Shader(_) = kernel { pipelines.next() } else { None });
        Ok(Box::new(loaded.collect::<Vec<_>>()))
    }

    fn write(&self, memory: &Memory, offset: usize, bytes: &[u8]) -> Result<(), String> {
        caught(&self.device, || self.queue.write_buffer(own(&**memory), offset as u64, bytes))?;
        // A write waits in the queue for the next submission, and there may be none before the call ends.
        self.submit(|_| ());
        Ok(())
    }

    unsafe fn run(&self, batch: Batch<'_>, replay: Option<&mut Option<Box<Opaque>>>) -> Result<(), String> {
        let mut once = Replay::default();
        let replay = replay.map_or(&mut once, kept);
        replay.prepare(self, batch)?;
        let (count, mut first) = (batch.commands.len(), 0);
        while first < count {
            let end = count.min(2 * first + FIRST_SUBMISSION);
            self.submit(|encoder| {
                replay.encode(self, batch, first..end, &mut encoder.begin_compute_pass(&Default::default()))
            });
            first = end;
        }
        Ok(())
    }

    unsafe fn time(&self, batch: Batch<'_>) -> Result<Vec<Duration>, String> {
        let mut replay = Replay::default();
        replay.prepare(self, batch)?;
        self.time_each(&replay, batch)
    }

    unsafe fn finish(&self, memories: &[Memory], downloads: &[Download]) -> Result<(), String> {
        let copy = |download: &Download| {
            // SAFETY: the caller's promise.
            (Slice { buffer: own(&*memories[download.memory]), offset: 0 }, unsafe { download.destination() })
        };
        self.read(&mut downloads.iter().map(copy).collect::<Vec<_>>())
    }
}

/// What `action` gives, unless `wgpu` reports an error meanwhile.
fn caught<T>(device: &wgpu::Device, action: impl FnOnce() -> T) -> Result<T, String> {
    let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
    let scopes = filters.map(|filter| device.push_error_scope(filter));
    let value = action();
    let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| wait(scope.pop())).collect();
    errors.first().map_or(Ok(value), |error| Err(error.to_string()))
}

fn buffer(device: &wgpu::Device, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer, String> {
    let (size, limit) = (
        bytes.clamp(1, isize::MAX as usize).next_multiple_of(BUFFER_ALIGNMENT) as u64,
        device.limits().max_buffer_size,
    );
    if size > limit {
        return Err(format!("a buffer has at most {limit}"));
    }
    caught(device, || {
        device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    })
}
