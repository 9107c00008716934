//! A shader as a pipeline, and one dispatch of it.

use std::string::String;
use std::sync::Arc;
use std::vec::Vec;
use std::{format, vec};

use tensor_ir::gpu::{self, Interface, Shader};

use super::{Wgpu, caught};
use crate::backends::device::shaders::in_parallel;

pub(super) struct Pipeline {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    pub interface: Interface,
}

/// Some bytes of a buffer: their start and their number.
pub(super) type Window<'a> = (&'a wgpu::Buffer, u64, u64);

impl Wgpu {
    pub(super) fn pipelines(&self, shaders: &[&Shader]) -> Result<Vec<Arc<Pipeline>>, String> {
        self.shaders.get(shaders, |new| in_parallel(new, |shader| self.pipeline(shader)))
    }

    fn pipeline(&self, shader: &Shader) -> Result<Pipeline, String> {
        let (name, interface, limit) = (&*shader.name, &shader.interface, self.storage_buffers());
        let mut written = vec![false; interface.buffers.iter().map(|buffer| buffer.binding + 1).max().unwrap_or(0)];
        interface.buffers.iter().for_each(|buffer| written[buffer.binding] |= buffer.written);
        written.extend(interface.status.then_some(true));
        if written.len() > limit {
            return Err(format!("`{name}` takes {} buffers, but the device allows a shader {limit}", written.len()));
        }
        let storage = |written: bool| wgpu::BufferBindingType::Storage { read_only: !written };
        let types = written.into_iter().map(storage).chain([wgpu::BufferBindingType::Uniform]);
        let entry = |(binding, ty)| {
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
        };
        let entries: Vec<_> = (0..).zip(types.chain(self.cut_short.iter().map(|_| storage(true)))).map(entry).collect();
        let (device, label, source) = (&self.device, Some(name), gpu::source(self.hardware.dialect, &[shader]));
        caught(device, || {
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
            let groups = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&layout)], ..Default::default() };
            let source = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
            let checks = wgpu::ShaderRuntimeChecks {
                force_loop_bounding: false,
                bounds_checks: false,
                ..wgpu::ShaderRuntimeChecks::checked()
            };
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&device.create_pipeline_layout(&groups)),
                // SAFETY: every loop of a shader counts up to a limit, and whoever launches one promises that it stays
                // inside its buffers.
                module: &unsafe { device.create_shader_module_trusted(source, checks) },
                entry_point: label,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            });
            Pipeline { pipeline, layout, interface: interface.clone() }
        })
    }

    /// `windows` are the pipeline's storage buffers and then its uniform.
    pub(super) fn bind<'a>(
        &'a self,
        pipeline: &Pipeline,
        windows: impl Iterator<Item = Window<'a>>,
    ) -> wgpu::BindGroup {
        let entry = |(binding, (buffer, offset, size)): (u32, Window<'a>)| {
            let window = wgpu::BufferBinding { buffer, offset, size: size.try_into().ok() };
            wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(window) }
        };
        let flag = self.cut_short.iter().map(|flag| (flag, 0, flag.size()));
        let entries: Vec<_> = (0..).zip(windows.chain(flag)).map(entry).collect();
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
        self.device.create_bind_group(&descriptor)
    }

    /// A grid has a limit on each axis, so many workgroups are folded into rows.
    pub(super) fn dispatch(
        &self,
        pass: &mut wgpu::ComputePass<'_>,
        pipeline: &Pipeline,
        group: &wgpu::BindGroup,
        groups: u32,
    ) {
        let rows = groups.div_ceil(self.limits.max_compute_workgroups_per_dimension);
        pass.set_pipeline(&pipeline.pipeline);
        pass.set_bind_group(0, group, &[]);
        pass.dispatch_workgroups(groups.div_ceil(rows), rows, 1);
    }
}

impl Pipeline {
    /// Appends its uniform. `offsets` are the bytes from the start of each buffer's binding to its pointer.
    pub fn uniform(&self, bytes: &mut Vec<u8>, groups: u32, words: &[i32], offsets: impl Iterator<Item = i64>) {
        let elements = self.interface.buffers.iter().zip(offsets);
        let elements = elements.map(|(buffer, offset)| (offset / buffer.dtype.size() as i64) as i32);
        let all = [groups as i32].into_iter().chain(words.iter().copied()).chain(elements);
        bytes.extend(all.flat_map(i32::to_le_bytes));
        bytes.resize(bytes.len().next_multiple_of(size_of::<[i32; 4]>()), 0);
    }
}
