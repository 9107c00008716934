//! One call on the CPU with an executor's resources: finding its memory, and running it.

use std::time::{Duration, Instant};
use std::vec::Vec;

use tensor_abi::{Address, Product, Register};
use tensor_kernels::product::Rounding;
use tensor_kernels::team::{self, Team};

use super::binding::{Binding, Bound, Packs};
use super::launch::Observer;
use super::{Code, Frame, Job};
use crate::error::Result;
use crate::tensor::buffer::Buffer;

/// More threads than this only multiply the scratch.
const MAX_THREADS: usize = 1024;

/// Memory that only grows.
#[derive(Default)]
pub(super) struct Memory(Option<Buffer>);

impl Memory {
    /// At least `bytes` bytes, and whether they hold what they held before.
    #[inline]
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<(*mut u8, bool)> {
        match &self.0 {
            Some(buffer) if buffer.capacity() >= bytes => Ok((buffer.start(), true)),
            _ => Ok((self.grow(bytes)?, false)),
        }
    }

    /// Doubling keeps a size that creeps up from allocating at each call. Pages cost nothing until they are touched.
    #[cold]
    fn grow(&mut self, bytes: usize) -> Result<*mut u8> {
        let doubled = self.0.take().map_or(0, |buffer| buffer.capacity().saturating_mul(2));
        let buffer = Buffer::zeroed(bytes.max(doubled)).or_else(|_| Buffer::zeroed(bytes))?;
        Ok(self.0.insert(buffer).start())
    }
}

/// The time of each launch of one function, summed over its calls.
#[derive(Default)]
pub(crate) struct Timings {
    pub(crate) function: usize,
    pub(crate) calls: u32,
    pub(crate) launches: Vec<Duration>,
    /// How often each launch has run.
    pub(crate) runs: Vec<u64>,
    /// The value of each of the plan's symbols in the last call.
    pub(crate) symbols: Vec<i64>,
}

impl Timings {
    /// Counts a call.
    pub(crate) fn begin(&mut self, frame: &Frame<'_>) -> &mut Timings {
        self.calls += 1;
        self.symbols.clear();
        self.symbols.extend(frame.symbols());
        self
    }

    /// Counts one run of a launch.
    pub(crate) fn add(&mut self, launch: usize, time: Duration) {
        if let Some(total) = self.launches.get_mut(launch) {
            *total += time;
            self.runs.resize(self.runs.len().max(launch + 1), 0);
            self.runs[launch] += 1;
        }
    }
}

/// What all functions on one executor share.
#[derive(Default)]
pub(crate) struct Resources {
    /// 0 stands for the size of the current pool.
    pub(crate) threads: usize,
    memory: Memory,
    pub(crate) bound: Bound,
    pub(crate) timings: Option<Timings>,
}

impl Resources {
    #[inline]
    pub(crate) fn timings_of(&mut self, function: usize) -> Option<&mut Timings> {
        self.timings.as_mut().filter(|timings| timings.function == function)
    }

    #[inline]
    pub(crate) fn threads(&self) -> usize {
        if self.threads == 0 { team::threads() } else { self.threads.min(MAX_THREADS) }
    }
}

pub(crate) struct Session<'a> {
    pub(crate) resources: &'a mut Resources,
    pub(crate) binding: &'a mut Binding,
    pub(crate) function: usize,
    pub(crate) in_bf16: bool,
}

impl Session<'_> {
    /// # Safety
    ///
    /// The frame is laid out, its addresses are valid, and `code` is that of its plan.
    pub(crate) unsafe fn run(self, frame: &mut Frame<'_>, code: &dyn Code) -> Result<()> {
        let (resources, binding, plan) = (self.resources, self.binding, frame.plan);
        let threads = resources.threads();
        let bytes = frame.state.needs.bytes(threads);
        let whole = binding.refresh(&resources.bound, frame);
        // What the preamble leaves must not be overwritten by other functions, so it has memory of its own.
        let keeps = whole && plan.preamble > 0;
        let (memory, kept) = if keeps { &mut binding.memory } else { &mut resources.memory }.reserve(bytes)?;
        let skips = core::mem::take(&mut binding.preamble_done) && keeps && kept;

        let timings = resources.timings_of(self.function).map(|timings| (timings.begin(frame), Instant::now()));
        let packs = &mut binding.packs;
        let preamble_bytes = if keeps { frame.sizes[plan.preamble_bytes as usize] } else { 0 };
        let mut watcher = Watcher { packs, frame, preamble_bytes, timings };
        let job = Job { frame, code, memory, threads, in_bf16: self.in_bf16 };
        // SAFETY: the caller's promise; the preamble is skipped only if it ran in this memory on these very weights.
        let outcome = unsafe { job.run(if skips { plan.preamble as usize } else { 0 }, &mut watcher) };
        binding.preamble_done = keeps && (skips || outcome.is_ok());
        outcome
    }
}

struct Watcher<'a> {
    packs: &'a mut Packs,
    frame: &'a Frame<'a>,
    preamble_bytes: i64,
    /// With the time at which the last launch ended.
    timings: Option<(&'a mut Timings, Instant)>,
}

impl Observer for Watcher<'_> {
    #[inline]
    unsafe fn prepared(
        &mut self,
        launch: usize,
        product: &Product<Register, Address>,
        resolved: &Product<isize, *mut u8>,
        rounding: Rounding,
        team: &Team,
    ) -> Option<*const u8> {
        if !self.packs.is_constant(launch, &product.right.data, self.frame, self.preamble_bytes) {
            return None;
        }
        // SAFETY: the caller's promise.
        unsafe { self.packs.prepared(launch, resolved, rounding, team) }
    }

    #[inline]
    fn launched(&mut self, launch: usize) {
        if let Some((timings, since)) = &mut self.timings {
            let now = Instant::now();
            timings.add(launch, now - *since);
            *since = now;
        }
    }
}
