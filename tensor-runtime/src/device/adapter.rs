//! The `wgpu` backend: WGSL on Vulkan, Metal and DirectX 12.

use core::pin::pin;
use core::task::{Context, Poll, Waker};
use std::boxed::Box;
use std::string::{String, ToString};
use std::sync::{Arc, Mutex, mpsc};
use std::vec::Vec;
use std::{format, vec};

use tensor_abi::{Axis, Driver, Matrix};
use tensor_ir::emit::gpu::{Dialect, EXTRA_BINDINGS, Shader, Unit};
use wgpu::{BufferUsages, DeviceType};

use super::catalogue::Listing;
use super::dispatch::{Dispatch, MAX_ELEMENTS, Scratch};
use super::{Device, DeviceBackend, Launch, Limits, Slice, lock};

/// The words of the dispatches that are submitted together.
const WORD_BYTES: usize = 256 << 10;

/// A device reached through `wgpu`. Its buffers are [`wgpu::Buffer`]s.
pub struct Wgpu {
    name: String,
    device: wgpu::Device,
    queue: wgpu::Queue,
    limits: wgpu::Limits,
    words: wgpu::Buffer,
    scratch: Scratch<wgpu::Buffer>,
    pending: Mutex<Pending>,
    /// The first error that no call caught. What has been computed since cannot be trusted.
    failure: Arc<Mutex<Option<String>>>,
    /// Some releases of Mesa's software driver leave a shader's loops, without a word, after 65,535 rounds in all. So
    /// on a software driver each shader sets this if it finds that out.
    cut_short: Option<wgpu::Buffer>,
}

/// What has been launched but not submitted.
#[derive(Default)]
struct Pending {
    words: Vec<u8>,
    dispatches: Vec<(wgpu::ComputePipeline, wgpu::BindGroup, u32)>,
}

type Pipeline = (wgpu::ComputePipeline, wgpu::BindGroupLayout);

/// For each unit, its shaders with their pipelines.
pub struct Pipelines(Vec<Vec<(Shader, Pipeline)>>);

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
        let descriptor = wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
        let (device, queue) = wait(adapter.request_device(&descriptor)).map_err(|error| error.to_string())?;
        let failure = Arc::new(Mutex::new(None));
        let (uncaught, lost) = (failure.clone(), failure.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            lock(&uncaught).get_or_insert(error.to_string());
        }));
        device.set_device_lost_callback(move |_, cause| {
            lock(&lost).get_or_insert(format!("the device was lost: {cause}"));
        });
        let words = buffer(&device, WORD_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let (name, limits, scratch, pending) = (describe(adapter), device.limits(), Scratch::new(), Mutex::default());
        let software = adapter.get_info().device_type == DeviceType::Cpu;
        if software && std::env::var_os("TENSOR_DEVICE").is_none() {
            std::eprintln!("warning: `{name}` runs on the processor; set TENSOR_DEVICE to choose it");
        }
        let cut_short =
            software.then(|| buffer(&device, 4, BufferUsages::STORAGE | BufferUsages::COPY_SRC)).transpose()?;
        Ok(Wgpu { name, device, queue, limits, words, scratch, pending, failure, cut_short })
    }

    /// The device, to make pipelines of your own.
    pub fn device(&self) -> &wgpu::Device {
        &self.device
    }

    /// The queue on which everything here runs.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.queue
    }

    fn buffers(&self) -> usize {
        self.limits.max_storage_buffers_per_shader_stage as usize - usize::from(self.cut_short.is_some())
    }

    fn pipeline(&self, shader: &Shader, dialect: Dialect) -> Result<Pipeline, String> {
        let (name, bindings, limit) = (&*shader.name, shader.bindings, self.buffers());
        let source = dialect.source(core::slice::from_ref(shader));
        if bindings > limit {
            return Err(format!("`{name}` takes {bindings} buffers, but at most {limit} can be bound"));
        }
        let entry = |binding| {
            let storage = wgpu::BufferBindingType::Storage { read_only: false };
            let ty = if binding != bindings { storage } else { wgpu::BufferBindingType::Uniform };
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry {
                binding: binding as u32,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty,
                count: None,
            }
        };
        let (device, label, entries) = (
            &self.device,
            Some(name),
            (0..=bindings + usize::from(self.cut_short.is_some())).map(entry).collect::<Vec<_>>(),
        );
        caught(device, || {
            let group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
            let layout = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&group)], ..Default::default() };
            let source = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
            let checks =
                wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&device.create_pipeline_layout(&layout)),
                // SAFETY: every loop of the lowering counts up to a limit, so each ends.
                module: &unsafe { device.create_shader_module_trusted(source, checks) },
                entry_point: label,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            });
            (pipeline, group)
        })
    }

    fn alignment(&self) -> u64 {
        self.limits.min_storage_buffer_offset_alignment.into()
    }

    /// The most that one binding reaches. Shaders count its bytes in 32 bits.
    fn window(&self) -> u64 {
        self.limits.max_storage_buffer_binding_size.min(i32::MAX as u64) & !3
    }

    fn dispatch(
        &self,
        (pipeline, layout): &Pipeline,
        driver: &Driver<i64, Slice<'_, wgpu::Buffer>>,
        Dispatch { bindings, mut words, groups }: Dispatch<'_, wgpu::Buffer>,
    ) -> Result<(), String> {
        let mut ranges = Vec::new();
        for slice @ Slice { buffer, offset } in bindings {
            let offset = (offset as u64).min(buffer.size() - 1);
            let lowest = offset.saturating_sub(reach_below(driver, slice));
            let start = lowest / self.alignment() * self.alignment();
            words.push((offset - start) as i32);
            ranges.push((buffer, start, (buffer.size() - start).min(self.window())));
        }
        let bytes =
            (4 * words.len()).next_multiple_of(self.limits.min_uniform_buffer_offset_alignment.max(16) as usize);
        let mut pending = lock(&self.pending);
        if pending.words.len() + bytes > WORD_BYTES {
            self.submit(&mut pending, |_| ());
        }
        let first = pending.words.len();
        pending.words.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        pending.words.resize(first + bytes, 0);
        ranges.push((&self.words, first as u64, bytes as u64));
        ranges.extend(self.cut_short.iter().map(|flag| (flag, 0, flag.size())));
        let entry = |(binding, (buffer, offset, size)): (u32, (_, u64, u64))| {
            let resource =
                wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size: size.try_into().ok() });
            wgpu::BindGroupEntry { binding, resource }
        };
        let entries: Vec<_> = (0..).zip(ranges).map(entry).collect();
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
        let group = caught(&self.device, || self.device.create_bind_group(&descriptor))?;
        pending.dispatches.push((pipeline.clone(), group, groups));
        Ok(())
    }

    /// Submits the pending dispatches, and whatever `then` adds.
    fn submit(&self, pending: &mut Pending, then: impl FnOnce(&mut wgpu::CommandEncoder)) {
        self.queue.write_buffer(&self.words, 0, &pending.words);
        pending.words.clear();
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (pipeline, group, groups) in pending.dispatches.drain(..) {
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups(groups, 1, 1);
        }
        drop(pass);
        then(&mut encoder);
        self.queue.submit([encoder.finish()]);
    }

    fn finish(&self) -> Result<(), String> {
        let waited = self.device.poll(wgpu::PollType::wait_indefinitely());
        lock(&self.failure).clone().map_or(waited.map(drop).map_err(|error| error.to_string()), Err)
    }
}

/// How many bytes before `slice` a routine reads, through an operand that starts there and has negative strides.
fn reach_below(driver: &Driver<i64, Slice<'_, wgpu::Buffer>>, slice: Slice<'_, wgpu::Buffer>) -> u64 {
    let operands = match driver {
        Driver::Grid { .. } => vec![],
        Driver::Product(product) => vec![&product.left, &product.right],
        Driver::Attention(all) => {
            let d_output = all.gradient.as_ref().map(|gradient| &gradient.d_output);
            [&all.q, &all.k, &all.v, &all.output].into_iter().chain(&all.mask).chain(d_output).collect()
        }
        _ => unreachable!(),
    };
    let along = |axis: &Axis<i64>| -> i64 {
        axis.extents.iter().zip(axis.strides).map(|(extent, stride)| (extent - 1).max(0) * -stride.min(0)).sum()
    };
    let reach =
        |m: &Matrix<_, _>| (along(&m.batch) + along(&m.rows) + along(&m.columns)) as u64 * m.dtype.size() as u64;
    let here = operands.into_iter().filter(|m| (m.data.buffer, m.data.offset) == (slice.buffer, slice.offset));
    here.map(reach).max().unwrap_or(0)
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
    let (size, limit) = (bytes.max(1).next_multiple_of(4) as u64, device.limits().max_buffer_size);
    if size > limit {
        return Err(format!("a buffer has at most {limit}"));
    }
    caught(device, || {
        device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    })
}

impl DeviceBackend for Wgpu {
    type Buffer = wgpu::Buffer;
    type Code = Pipelines;

    fn name(&self) -> String {
        self.name.clone()
    }

    fn limits(&self) -> Limits {
        Limits {
            buffers: self.buffers().saturating_sub(EXTRA_BINDINGS),
            tensor_bytes: (self.window() - self.alignment()) as usize,
            elements: MAX_ELEMENTS,
            ..Limits::default()
        }
    }

    fn lower(&self, units: &[Unit<'_>]) -> Result<Pipelines, String> {
        let dialect = if self.cut_short.is_some() { Dialect::WatchedWgsl } else { Dialect::Wgsl };
        let compile = |shader| self.pipeline(&shader, dialect).map(|pipeline| (shader, pipeline));
        let each = |unit: &Unit| unit.shaders(dialect).into_iter().map(compile).collect();
        units.iter().map(each).collect::<Result<_, _>>().map(Pipelines)
    }

    fn allocate(&self, bytes: usize) -> Result<wgpu::Buffer, String> {
        buffer(&self.device, bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    fn upload(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<(), String> {
        // A write takes effect before whatever is submitted next, so what was launched earlier must go first.
        let mut pending = lock(&self.pending);
        if !pending.dispatches.is_empty() {
            self.submit(&mut pending, |_| ());
        }
        let ((words, rest), mut last) = (bytes.as_chunks::<4>(), [0; 4]);
        last[..rest.len()].copy_from_slice(rest);
        caught(&self.device, || {
            self.queue.write_buffer(buffer, 0, words.as_flattened());
            if !rest.is_empty() {
                self.queue.write_buffer(buffer, 4 * words.len() as u64, &last);
            }
        })
    }

    fn download(&self, from: Slice<'_, wgpu::Buffer>, bytes: &mut [u8]) -> Result<(), String> {
        let skipped = from.offset % 4;
        let staging = buffer(&self.device, skipped + bytes.len(), BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        self.submit(&mut lock(&self.pending), |encoder| {
            encoder.copy_buffer_to_buffer(from.buffer, (from.offset - skipped) as u64, &staging, 0, staging.size());
        });
        let (sender, receiver) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
        self.finish()?;
        receiver.recv().map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
        let mapped = staging.get_mapped_range(..).map_err(|error| error.to_string())?;
        bytes.copy_from_slice(&mapped[skipped..][..bytes.len()]);
        Ok(())
    }

    unsafe fn launch(&self, code: &Pipelines, launch: &Launch<'_, wgpu::Buffer>) -> Result<(), String> {
        self.scratch.dispatch(self, &code.0[launch.unit], launch, |pipeline, dispatch| {
            self.dispatch(pipeline, &launch.driver, dispatch)
        })
    }

    fn synchronize(&self) -> Result<(), String> {
        let Some(buffer) = &self.cut_short else {
            self.submit(&mut lock(&self.pending), |_| ());
            return self.finish();
        };
        let mut flag = [0; 4];
        self.download(Slice { buffer, offset: 0 }, &mut flag)?;
        (flag == [0; 4]).then_some(()).ok_or("this software driver cut a long loop short; use a newer Mesa".into())
    }
}
