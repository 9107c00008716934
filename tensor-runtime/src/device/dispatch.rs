//! What the built-in GPU backends share: turning a launch into the bindings and words of its shaders.

use std::string::String;
use std::sync::{Arc, Mutex};
use std::vec::Vec;
use std::{format, vec};

use tensor_abi::{Driver, Resolve};
use tensor_ir::emit::gpu::{self, SHARED_BYTES, Shader};

use super::{DeviceBackend, Launch, Slice, lock};

/// Shaders count in 32 bits, and a loop's counter may pass its limit by one step.
pub(super) const MAX_ELEMENTS: usize = i32::MAX as usize - (1 << 20);

/// What every device allows along one axis of a grid.
const MAX_GROUPS: usize = 65535;

/// When scratch does not fit in shared memory, only as many workgroups run as have it within this many bytes.
const SCRATCH_BYTES: usize = 32 << 20;

/// One run of a shader.
pub(super) struct Dispatch<'a, B> {
    pub bindings: Vec<Slice<'a, B>>,
    pub words: Vec<i32>,
    pub groups: u32,
}

struct Arguments<'a, B> {
    bindings: Vec<Slice<'a, B>>,
    words: Vec<i64>,
}

impl<'a, B> Resolve<i64, Slice<'a, B>> for Arguments<'a, B> {
    type Integer = usize;
    type Pointer = ();

    fn integer(&mut self, &integer: &i64) -> usize {
        self.words.push(integer);
        integer.max(0) as usize
    }

    fn pointer(&mut self, slice: &Slice<'a, B>) {
        self.bindings.push(*slice);
    }
}

/// The device's memory for scratch. Launches run one after another, so they can all use the same.
pub(super) struct Scratch<B>(Mutex<Option<(Arc<B>, usize)>>);

impl<B> Scratch<B> {
    pub fn new() -> Scratch<B> {
        Scratch(Mutex::new(None))
    }

    fn reserve(&self, backend: &impl DeviceBackend<Buffer = B>, bytes: usize) -> Result<Arc<B>, String> {
        let mut kept = lock(&self.0);
        if let Some((buffer, _)) = kept.as_ref().filter(|(_, capacity)| *capacity >= bytes) {
            return Ok(buffer.clone());
        }
        let limit = backend.limits().tensor_bytes;
        let buffer = if bytes > limit { Err(format!("at most {limit} can be bound")) } else { backend.allocate(bytes) };
        let buffer = buffer.map_err(|cause| format!("cannot allocate {bytes} bytes of scratch: {cause}"))?;
        Ok(kept.insert((Arc::new(buffer), bytes)).0.clone())
    }

    /// Calls `run` for the body and then the finish among `shaders`, with what the backend made of each.
    pub fn dispatch<P>(
        &self,
        backend: &impl DeviceBackend<Buffer = B>,
        shaders: &[(Shader, P)],
        launch: &Launch<'_, B>,
        mut run: impl FnMut(&P, Dispatch<'_, B>) -> Result<(), String>,
    ) -> Result<(), String> {
        for (position, (shader, pipeline)) in shaders.iter().enumerate() {
            let stride = launch.scratch.next_multiple_of(tensor_abi::ALIGNMENT);
            let mut arguments = Arguments { bindings: launch.buffers.clone(), words: vec![0, stride as i64] };
            arguments.words.extend(launch.sizes);
            let tasks = match &launch.driver {
                _ if position > 0 => 1,
                Driver::Grid { tasks, .. } => (*tasks).max(0) as usize,
                routine => gpu::tasks(&routine.resolve(&mut arguments)),
            };
            if tasks == 0 {
                continue;
            }
            arguments.words[0] = tasks as i64;
            let spills = shader.scratch && stride > SHARED_BYTES;
            let groups = tasks.min(if spills { (SCRATCH_BYTES / stride).max(1) } else { MAX_GROUPS });
            let scratch = shader.scratch.then(|| self.reserve(backend, if spills { groups * stride } else { 0 }));
            let (scratch, mut bindings) = (scratch.transpose()?, arguments.bindings);
            bindings.extend(scratch.as_deref().map(|buffer| Slice { buffer, offset: 0 }));
            let narrow = |&word| i32::try_from(word).map_err(|_| format!("the size {word} does not fit in 32 bits"));
            let words = arguments.words.iter().map(narrow).collect::<Result<_, _>>()?;
            run(pipeline, Dispatch { bindings, words, groups: groups as u32 })?;
        }
        Ok(())
    }
}
