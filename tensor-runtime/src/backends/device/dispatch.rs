//! What the built-in backends share as a [`DeviceBackend`]: turning a unit's launch into those of its shaders.

use std::format;
use std::string::String;
use std::sync::{Arc, Mutex};
use std::vec::Vec;

use tensor_abi::Resolve;
use tensor_ir::gpu::{self, Dispatch, Hardware, Shader};
use tensor_ir::unit::Unit;

use super::{DeviceBackend, Launch, Slice, lock};

/// Shaders count in 32 bits, and a loop's counter may pass its limit by one step.
pub(super) const MAX_ELEMENTS: usize = i32::MAX as usize - (1 << 20);

/// For each unit its dispatches, with what the backend made of their shaders.
pub(super) type Lowered<P> = Vec<Vec<(Dispatch, Arc<P>)>>;

pub(super) fn lower<P>(
    units: &[Unit<'_>],
    hardware: &Hardware,
    load: impl FnOnce(&[&Shader]) -> Result<Vec<Arc<P>>, String>,
) -> Result<Lowered<P>, String> {
    let units: Vec<_> = units.iter().map(|unit| gpu::dispatches(unit, hardware)).collect();
    let shaders: Vec<_> = units.iter().flatten().map(|dispatch| &dispatch.shader).collect();
    let mut loaded = load(&shaders)?.into_iter();
    Ok(units.into_iter().map(|unit| unit.into_iter().zip(&mut loaded).collect()).collect())
}

/// What one run of a shader takes.
pub(super) struct Arguments<'a, B> {
    pub groups: u32,
    pub buffers: Vec<Slice<'a, B>>,
    pub words: Vec<i32>,
}

/// A unit's buffers and integers, in the order that [`Dispatch`] counts them.
struct Operands<'a, B> {
    buffers: Vec<Slice<'a, B>>,
    integers: Vec<i64>,
}

impl<'a, B> Resolve<i64, Slice<'a, B>> for Operands<'a, B> {
    type Integer = ();
    type Pointer = ();

    fn integer(&mut self, &integer: &i64) {
        self.integers.push(integer);
    }

    fn pointer(&mut self, slice: &Slice<'a, B>) {
        self.buffers.push(*slice);
    }
}

/// The device's memory for scratch, with its capacity. Units run one after another, so they can all use the same.
pub(super) struct Scratch<B>(Mutex<Option<(B, usize)>>);

impl<B> Scratch<B> {
    pub fn new() -> Scratch<B> {
        Scratch(Mutex::new(None))
    }

    /// Calls `run` for each of a unit's dispatches that has any workgroups.
    pub fn dispatch<P>(
        &self,
        backend: &impl DeviceBackend<Buffer = B>,
        dispatches: &[(Dispatch, Arc<P>)],
        launch: &Launch<'_, B>,
        mut run: impl FnMut(&P, Arguments<'_, B>) -> Result<(), String>,
    ) -> Result<(), String> {
        // Held to the end, so that no other thread's unit comes between two dispatches.
        let mut kept = lock(&self.0);
        let mut operands = Operands { buffers: launch.buffers.clone(), integers: launch.sizes.to_vec() };
        launch.driver.resolve(&mut operands);
        let Operands { mut buffers, mut integers } = operands;
        integers.push(launch.scratch as i64);

        let bytes = dispatches.iter().map(|(dispatch, _)| dispatch.scratch_bytes(&integers)).fold(0, i64::max) as usize;
        let (buffer, _) = &*match kept.take().filter(|(_, capacity)| *capacity >= bytes) {
            Some(enough) => kept.insert(enough),
            None => kept.insert((allocate(backend, bytes)?, bytes)),
        };
        buffers.push(Slice { buffer, offset: 0 });

        for (dispatch, loaded) in dispatches {
            let groups = super::gpu::narrow(dispatch.groups(&integers).max(0))? as u32;
            if groups > 0 {
                let words = dispatch.words(&integers).into_iter().map(super::gpu::narrow).collect::<Result<_, _>>()?;
                let buffers = dispatch.buffers.iter().map(|&at| buffers[at]).collect();
                run(loaded, Arguments { groups, buffers, words })?;
            }
        }
        Ok(())
    }
}

fn allocate<B>(backend: &impl DeviceBackend<Buffer = B>, bytes: usize) -> Result<B, String> {
    let limit = backend.limits().tensor_bytes;
    let buffer = if bytes > limit { Err(format!("a buffer holds at most {limit}")) } else { backend.allocate(bytes) };
    buffer.map_err(|cause| format!("cannot allocate {bytes} bytes of scratch: {cause}"))
}
