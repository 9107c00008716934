//! A batch's bind groups and uniforms, which are kept from call to call while its buffers and sizes hold.

use core::ops::Range;
use std::string::String;
use std::sync::Arc;
use std::vec::Vec;

use wgpu::BufferUsages;

use super::pipeline::Pipeline;
use super::{Wgpu, buffer, caught};
use crate::backends::device::backend::own;
use crate::backends::device::gpu::{Arguments, Batch};

/// One command's bind group, and what it was made of.
struct Group {
    kernel: usize,
    /// An index into the call's memories for each storage binding.
    memories: Vec<usize>,
    uniform: Range<u64>,
    group: wgpu::BindGroup,
}

#[derive(Default)]
pub(super) struct Replay {
    /// The revision of the commands that the groups and the uniforms are right for, if the memories are `buffers`.
    revision: Option<u64>,
    buffers: Vec<wgpu::Buffer>,
    uniforms: Option<wgpu::Buffer>,
    groups: Vec<Group>,
}

fn pipeline<'a>(batch: Batch<'a>, command: Arguments<'_>) -> &'a Pipeline {
    own::<Vec<Option<Arc<Pipeline>>>>(batch.code)[command.kernel].as_ref().expect("the host's work is no command")
}

impl Replay {
    /// Makes anew only what differs from the last batch, which had the same code.
    pub fn prepare(&mut self, wgpu: &Wgpu, batch: Batch<'_>) -> Result<(), String> {
        let buffers = batch.memories.iter().map(|memory| own::<wgpu::Buffer>(&**memory));
        if self.revision == Some(batch.commands.revision) && buffers.clone().eq(&self.buffers) {
            return Ok(());
        }
        // Nothing is kept unless all of this succeeds.
        let Replay { revision, buffers: before, uniforms, groups } = core::mem::take(self);
        let buffers: Vec<_> = buffers.cloned().collect();

        let (mut bytes, mut ranges) = (Vec::new(), Vec::new());
        for command in batch.commands.iter() {
            let start = bytes.len().next_multiple_of(wgpu.limits.min_uniform_buffer_offset_alignment as usize);
            bytes.resize(start, 0);
            let offsets = command.places.iter().map(|place| place.offset);
            pipeline(batch, command).uniform(&mut bytes, command.groups, command.words, offsets);
            ranges.push(start as u64..bytes.len() as u64);
        }
        let (uniforms, groups) = match uniforms.filter(|uniforms| uniforms.size() >= bytes.len() as u64) {
            Some(uniforms) => (uniforms, groups),
            None => (buffer(&wgpu.device, bytes.len(), BufferUsages::UNIFORM | BufferUsages::COPY_DST)?, Vec::new()),
        };

        let mut old = groups.into_iter();
        let group = |(command, uniform): (Arguments<'_>, Range<u64>)| {
            let (pipeline, kernel) = (pipeline(batch, command), command.kernel);
            let memories = bindings(pipeline, command);
            let unchanged = |old: &Group| {
                (old.kernel, &old.memories, &old.uniform) == (kernel, &memories, &uniform)
                    && memories.iter().all(|&at| before.get(at) == Some(&buffers[at]))
            };
            old.next().filter(unchanged).unwrap_or_else(|| {
                let storage = memories.iter().map(|&at| (&buffers[at], 0, buffers[at].size().min(wgpu.window())));
                let group =
                    wgpu.bind(pipeline, storage.chain([(&uniforms, uniform.start, uniform.end - uniform.start)]));
                Group { kernel, memories, uniform, group }
            })
        };
        let groups = caught(&wgpu.device, || {
            if revision != Some(batch.commands.revision) {
                wgpu.queue.write_buffer(&uniforms, 0, &bytes);
            }
            batch.commands.iter().zip(ranges).map(group).collect()
        })?;
        *self = Replay { revision: Some(batch.commands.revision), buffers, uniforms: Some(uniforms), groups };
        Ok(())
    }

    /// Adds some commands of the batch that was last prepared to a pass.
    pub fn encode(&self, wgpu: &Wgpu, batch: Batch<'_>, commands: Range<usize>, pass: &mut wgpu::ComputePass<'_>) {
        for at in commands {
            let command = batch.commands.get(at);
            wgpu.dispatch(pass, pipeline(batch, command), &self.groups[at].group, command.groups);
        }
    }
}

/// The memory of each storage binding. Bindings are numbered as they first appear, and the status comes last.
fn bindings(pipeline: &Pipeline, command: Arguments<'_>) -> Vec<usize> {
    let mut memories = Vec::new();
    for (at, place) in command.places.iter().enumerate() {
        if pipeline.interface.buffers.get(at).is_none_or(|buffer| buffer.binding == memories.len()) {
            memories.push(place.memory);
        }
    }
    memories
}
