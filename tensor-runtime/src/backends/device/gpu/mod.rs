//! Running the GPU's own schedule. A built-in backend supplies memory, and runs lists of commands.
#![cfg_attr(not(all(feature = "wgpu", any(feature = "cuda", feature = "hip"))), allow(dead_code))]

mod call;
mod commands;
mod host;
mod layout;
mod programs;
mod status;

use std::boxed::Box;
use std::format;
use std::string::String;
use std::time::Duration;
use std::vec::Vec;

pub(crate) use call::{Instance, Timed};
#[cfg(any(feature = "wgpu", feature = "cuda", feature = "hip"))]
pub(super) use commands::Arguments;
pub(super) use commands::Commands;
pub(crate) use programs::Programs;
pub(super) use status::Unchecked;
use tensor_ir::gpu::{Hardware, Kernel};

use super::Memory;
use super::backend::Opaque;
use super::operands::Download;

/// Launches that run with no step of the host's between them.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    /// What [`Gpu::load`] gave.
    pub code: &'a Opaque,
    pub commands: &'a Commands,
    /// What the commands' places are in.
    pub memories: &'a [Memory],
}

/// A built-in backend. Its copies and launches take effect in the order in which they are made.
pub(super) trait Gpu: Send + Sync {
    fn hardware(&self) -> Hardware;

    /// Loads cuBLAS, which [`Gpu::hardware`] only hoped for, and says whether it is there.
    fn load_blas(&self) -> bool {
        false
    }

    /// Whether values that are alive together must lie in different buffers.
    fn separates_values(&self) -> bool;

    fn load(&self, kernels: &[Kernel]) -> Result<Box<Opaque>, String>;

    /// Copies whole words to an `offset` in a buffer, and keeps the rest of it.
    fn write(&self, memory: &Memory, offset: usize, bytes: &[u8]) -> Result<(), String>;

    /// Starts a batch. With `replay` it is a whole call, and the backend may keep there whatever makes the next call
    /// of the same code cheaper.
    ///
    /// # Safety
    ///
    /// Each command stays inside its memories.
    unsafe fn run(&self, batch: Batch<'_>, replay: Option<&mut Option<Box<Opaque>>>) -> Result<(), String>;

    /// Runs a batch one command at a time, and gives the time of each.
    ///
    /// # Safety
    ///
    /// As for [`Gpu::run`].
    unsafe fn time(&self, batch: Batch<'_>) -> Result<Vec<Duration>, String>;

    /// Makes the copies, and waits once for them and for all that came before.
    ///
    /// # Safety
    ///
    /// The destinations may be written.
    unsafe fn finish(&self, memories: &[Memory], downloads: &[Download]) -> Result<(), String>;
}

/// Shaders count in 32 bits.
pub(super) fn narrow(word: i64) -> Result<i32, String> {
    i32::try_from(word).map_err(|_| format!("the size {word} does not fit in 32 bits"))
}

/// What a backend keeps in the `replay` of [`Gpu::run`].
pub(super) fn kept<T: Default + Send + Sync + 'static>(replay: &mut Option<Box<Opaque>>) -> &mut T {
    replay.get_or_insert_with(|| Box::new(T::default())).downcast_mut().expect("this backend made it")
}
