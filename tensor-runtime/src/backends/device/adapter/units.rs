//! `wgpu` as a [`DeviceBackend`]: its memory, and a plain way to launch a unit for a backend that wraps it.

use std::string::String;
use std::vec;
use std::vec::Vec;

use tensor_abi::{Axis, Driver, Matrix};
use tensor_ir::unit::Unit;
use wgpu::BufferUsages;

use super::pipeline::Pipeline;
use super::{Wgpu, buffer, caught};
use crate::backends::device::dispatch::{self, Arguments, Lowered, MAX_ELEMENTS};
use crate::backends::device::{DeviceBackend, Launch, Limits, Slice};

/// The bindings that a launch may need beside the kernel's own buffers: a matmul's two operands, and scratch.
const EXTRA_BINDINGS: usize = 3;

/// A program's units on the device.
pub struct Pipelines(Lowered<Pipeline>);

impl DeviceBackend for Wgpu {
    type Buffer = wgpu::Buffer;
    type Code = Pipelines;

    fn name(&self) -> String {
        self.name.clone()
    }

    fn limits(&self) -> Limits {
        Limits {
            buffers: self.storage_buffers().saturating_sub(EXTRA_BINDINGS),
            tensor_bytes: (self.window() - self.alignment()) as usize,
            elements: MAX_ELEMENTS,
            ..Limits::default()
        }
    }

    fn lower(&self, units: &[Unit<'_>]) -> Result<Pipelines, String> {
        dispatch::lower(units, &self.hardware, |shaders| self.pipelines(shaders)).map(Pipelines)
    }

    fn allocate(&self, bytes: usize) -> Result<wgpu::Buffer, String> {
        buffer(&self.device, bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    fn upload(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<(), String> {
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
        self.read(&mut [(from, bytes)])
    }

    unsafe fn launch(&self, code: &Pipelines, launch: &Launch<'_, wgpu::Buffer>) -> Result<(), String> {
        self.scratch.dispatch(self, &code.0[launch.unit], launch, |pipeline, arguments| {
            self.launch_alone(pipeline, &launch.driver, arguments)
        })
    }

    fn synchronize(&self) -> Result<(), String> {
        // Writes wait in the queue for the next submission.
        self.submit(|_| ());
        self.read(&mut [])
    }
}

impl Wgpu {
    fn alignment(&self) -> u64 {
        u64::from(self.limits.min_storage_buffer_offset_alignment).max(tensor_ir::gpu::BUFFER_ALIGNMENT as u64)
    }

    fn launch_alone(
        &self,
        pipeline: &Pipeline,
        driver: &Driver<i64, Slice<'_, wgpu::Buffer>>,
        Arguments { groups, buffers, words }: Arguments<'_, wgpu::Buffer>,
    ) -> Result<(), String> {
        let (mut windows, mut offsets, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
        for slice @ Slice { buffer, offset } in buffers {
            let offset = (offset as u64).min(buffer.size() - 1);
            let start = offset.saturating_sub(reach_below(driver, slice)) / self.alignment() * self.alignment();
            offsets.push((offset - start) as i64);
            windows.push((buffer, start, (buffer.size() - start).min(self.window())));
        }
        pipeline.uniform(&mut bytes, groups, &words, offsets.into_iter());
        let uniform = buffer(&self.device, bytes.len(), BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let group = caught(&self.device, || {
            self.queue.write_buffer(&uniform, 0, &bytes);
            self.bind(pipeline, windows.into_iter().chain([(&uniform, 0, uniform.size())]))
        })?;
        self.submit(|encoder| {
            self.dispatch(&mut encoder.begin_compute_pass(&Default::default()), pipeline, &group, groups)
        });
        Ok(())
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
