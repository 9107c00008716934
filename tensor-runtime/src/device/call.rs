//! One call on a device: placing its operands there, and launching the plan's steps.

use core::ptr::with_exposed_provenance_mut;
use core::slice;
use std::boxed::Box;
use std::time::Instant;
use std::vec::Vec;

use tensor_abi::{Access, Address, Base, Inspect, Leaf, MAX_LOOP_DEPTH, Register, Resolve, Step};
use tensor_ir::dim::{Atom, Dim};
use tensor_ir::emit::gpu;
use tensor_ir::program::Program;

use super::backend::Opaque;
use super::mirror::Resident;
use super::{Device, Launch, Memory, Slice};
use crate::error::{Result, error};
use crate::executor::Timings;
use crate::run::{Frame, launches, probe};
use crate::tensor::buffer::Buffer;

/// A program's kernels on one device.
pub(crate) struct Code {
    device: Device,
    code: Box<Opaque>,
    /// The unit of each launch.
    units: Vec<usize>,
    /// The distinct shapes of the program's values.
    shapes: Vec<Vec<Dim>>,
}

impl Code {
    pub(crate) fn new(device: &Device, program: &Program) -> Result<Code> {
        let (distinct, units) = gpu::units(program);
        let graph = &program.optimized.graph;
        let mut shapes: Vec<_> = graph.ids().map(|id| graph[id].shape.to_vec()).collect();
        shapes.sort_unstable();
        shapes.dedup();
        let code = device.0.backend.lower(&distinct).map_err(|cause| {
            // A constant too large for the device's indices is better told by its value's shape.
            let smallest = |dim: &Dim| dim.evaluate(&|_| 1).max(0) as usize;
            check_counts(device, program, &shapes, &smallest).err().unwrap_or(device.failed(cause))
        })?;
        Ok(Code { device: device.clone(), code, units, shapes })
    }
}

fn check_counts(device: &Device, program: &Program, shapes: &[Vec<Dim>], value: &dyn Fn(&Dim) -> usize) -> Result<()> {
    let (function, name, limit) = (&program.plan.name, device.name(), device.0.limits.elements);
    let counts = shapes.iter().map(|shape| (shape, shape.iter().map(value).fold(1, usize::saturating_mul)));
    counts.into_iter().find(|&(_, count)| count > limit).map_or(Ok(()), |(shape, count)| {
        Err(error!(Memory, "a value {shape:?} in `{function}` has {count} elements, but `{name}` counts to {limit}"))
    })
}

/// An executor's memory on a device, which only grows.
#[derive(Default)]
pub(crate) struct Workspace {
    device: Option<Device>,
    /// The plan's workspace, then a place for each operand that cannot stay on the device; each with its capacity.
    memories: Vec<(Memory, usize)>,
}

impl Workspace {
    fn reserve(&mut self, device: &Device, at: usize, bytes: usize) -> Result<Memory> {
        if self.device.as_ref() != Some(device) {
            *self = Workspace { device: Some(device.clone()), memories: Vec::new() };
        }
        if self.memories.get(at).is_none_or(|&(_, capacity)| capacity < bytes) {
            self.memories.truncate(at);
            self.memories.push((device.allocate(bytes)?, bytes));
        }
        Ok(self.memories[at].0.clone())
    }
}

pub(crate) struct Session<'a> {
    program: &'a Program,
    code: &'a Code,
    workspace: &'a mut Workspace,
    timings: Option<&'a mut Timings>,
    /// By leaf. The frame has the host's address of every leaf.
    residents: Vec<Option<Resident<'a>>>,
}

fn bytes_of(frame: &Frame<'_>, leaf: &Leaf) -> usize {
    leaf.shape
        .iter()
        .fold(leaf.dtype.size(), |bytes, &extent| bytes.saturating_mul(frame.sizes[extent as usize] as usize))
}

impl<'a> Session<'a> {
    pub(crate) fn new(
        program: &'a Program,
        code: &'a Code,
        workspace: &'a mut Workspace,
        timings: Option<&'a mut Timings>,
    ) -> Session<'a> {
        Session { program, code, workspace, timings, residents: std::vec![None; program.plan.leaves.len()] }
    }

    /// Takes note that a leaf can stay on the device. If the plan writes it, it has no other owner.
    pub(crate) fn keep(&mut self, leaf: usize, resident: Resident<'a>) {
        if let Some(place) = self.residents.get_mut(leaf) {
            *place = Some(resident);
        }
    }

    fn check_limits(&self, frame: &Frame<'_>) -> Result<()> {
        let (plan, device) = (frame.plan, &self.code.device);
        let (name, limits) = (device.name(), device.0.limits);
        let value = |dim: &Dim| {
            let symbol =
                |atom: &Atom| plan.symbols.iter().find(|own| matches!(atom, Atom::Symbol(name) if **name == *own.name));
            dim.evaluate(&|atom| symbol(atom).map_or(0, |symbol| frame.sizes[symbol.value as usize])).max(0) as usize
        };
        let leaves = plan.leaves.iter().map(|leaf| (&*leaf.path, bytes_of(frame, leaf)));
        let mut stored = leaves.chain(self.program.buffers.iter().map(|buffer| (&*buffer.name, value(&buffer.bytes))));
        if let Some((tensor, bytes)) = stored.find(|&(_, bytes)| bytes > limits.tensor_bytes) {
            let limit = limits.tensor_bytes;
            return Err(error!(
                Memory,
                "`{tensor}` of `{}` takes {bytes} bytes, but `{name}` binds at most {limit}", plan.name
            ));
        }
        check_counts(device, self.program, &self.code.shapes, &value)
    }

    /// # Safety
    ///
    /// The frame is laid out for this program's plan, and its addresses are valid.
    pub(crate) unsafe fn run(mut self, frame: &Frame<'_>) -> Result<()> {
        self.check_limits(frame)?;
        let (plan, device) = (frame.plan, &self.code.device);
        let workspace = self.workspace.reserve(device, 0, frame.sizes[plan.workspace as usize] as usize)?;
        let host = |at: usize| with_exposed_provenance_mut::<u8>(frame.addresses[at] as usize);
        let (mut leaves, mut visitors) = (Vec::new(), 0);
        for (at, leaf) in plan.leaves.iter().enumerate() {
            let (bytes, filled) = (bytes_of(frame, leaf), leaf.access != Access::Output);
            if let Some(resident) = self.residents[at] {
                leaves.push(resident.on(device, filled)?);
                continue;
            }
            visitors += 1;
            leaves.push(self.workspace.reserve(device, visitors, bytes)?);
            if filled {
                // SAFETY: the caller's promise.
                device.write(&leaves[at], unsafe { slice::from_raw_parts(host(at), bytes) })?;
            }
        }
        let written = || plan.leaves.iter().enumerate().filter(|(_, leaf)| leaf.access != Access::Read);
        written().filter_map(|(at, _)| self.residents[at]).for_each(Resident::written);

        let operands = Operands { sizes: frame.sizes, leaves: &leaves, workspace: &workspace, counters: [0; _] };
        let timings = self.timings.take().map(|timings| timings.begin(frame));
        let outcome = Run { session: &self, frame, operands, timings }.steps(&plan.steps, 0, 0);
        let finished = device.synchronize();
        outcome.and(finished)?;
        for (at, leaf) in written().filter(|&(at, _)| self.residents[at].is_none()) {
            // SAFETY: the caller's promise; a leaf that the plan writes is borrowed mutably.
            device.read(&leaves[at], 0, leaf.dtype, unsafe {
                slice::from_raw_parts_mut(host(at), bytes_of(frame, leaf))
            })?;
        }
        Ok(())
    }
}

struct Operands<'a> {
    sizes: &'a [i64],
    leaves: &'a [Memory],
    workspace: &'a Memory,
    counters: [i64; MAX_LOOP_DEPTH],
}

impl<'a> Operands<'a> {
    fn place(&mut self, address: &Address) -> (&'a Memory, usize) {
        let steps =
            address.strides.iter().zip(self.counters).map(|(&stride, counter)| self.sizes[stride as usize] * counter);
        // Only an empty tensor's offset can be negative.
        let offset = (steps.sum::<i64>() + self.sizes[address.offset as usize]).max(0) as usize;
        (if let Base::Leaf(leaf) = address.base { &self.leaves[leaf as usize] } else { self.workspace }, offset)
    }
}

impl<'a> Resolve<Register, Address> for Operands<'a> {
    type Integer = i64;
    type Pointer = Slice<'a, Opaque>;

    fn integer(&mut self, &register: &Register) -> i64 {
        self.sizes[register as usize]
    }

    fn pointer(&mut self, address: &Address) -> Slice<'a, Opaque> {
        let (memory, offset) = self.place(address);
        Slice { buffer: &**memory, offset }
    }
}

struct Run<'a> {
    session: &'a Session<'a>,
    frame: &'a Frame<'a>,
    operands: Operands<'a>,
    timings: Option<&'a mut Timings>,
}

impl Run<'_> {
    /// `number` is that of the first launch in `steps`.
    fn steps(&mut self, steps: &[Step], depth: usize, mut number: usize) -> Result<()> {
        let Code { device, code, units, .. } = self.session.code;
        for step in steps {
            match step {
                Step::Launch(launch) => {
                    let operands = &mut self.operands;
                    let sizes: Vec<_> = launch.sizes.iter().map(|register| operands.integer(register)).collect();
                    let launch = Launch {
                        unit: units[number],
                        driver: launch.driver.resolve(operands),
                        buffers: launch.buffers.iter().map(|address| operands.pointer(address)).collect(),
                        sizes: &sizes,
                        scratch: operands.integer(&self.frame.plan.scratch) as usize,
                    };
                    let start = Instant::now();
                    // SAFETY: the plan's checks have passed, and each buffer has the size that the plan says.
                    unsafe { device.0.backend.launch(&**code, &launch) }.map_err(|cause| device.failed(cause))?;
                    if let Some(time) = self.timings.as_mut().and_then(|timings| timings.launches.get_mut(number)) {
                        device.synchronize()?;
                        *time += start.elapsed();
                    }
                }
                Step::Inspect(inspect) => self.inspect(inspect)?,
                Step::Repeat { count, body } => {
                    for counter in 0..self.operands.integer(count) {
                        self.operands.counters[depth] = counter;
                        self.steps(body, depth + 1, number)?;
                    }
                }
            }
            number += launches(slice::from_ref(step));
        }
        Ok(())
    }

    /// An argument's indices are checked where they came from, which costs no copy.
    fn inspect(&mut self, step: &Inspect) -> Result<()> {
        let (frame, (memory, offset)) = (self.frame, self.operands.place(&step.data));
        if let Base::Leaf(leaf) = step.data.base
            && frame.plan.leaves[leaf as usize].access == Access::Read
        {
            self.session.residents[leaf as usize].map_or(Ok(()), Resident::fetch)?;
            let data = with_exposed_provenance_mut::<u8>(frame.addresses[leaf as usize] as usize).wrapping_add(offset);
            // SAFETY: the host's copy of the leaf is up to date.
            return unsafe { probe::inspect(step, frame.sizes, data) };
        }
        let count: i64 = step.shape.iter().map(|extent| self.operands.integer(extent)).fold(1, i64::saturating_mul);
        let copy = Buffer::zeroed((count as usize).saturating_mul(step.dtype.size()))?;
        // SAFETY: the buffer is this function's own, and then holds the step's elements.
        unsafe {
            self.session.code.device.read(
                memory,
                offset,
                step.dtype,
                slice::from_raw_parts_mut(copy.start(), copy.capacity()),
            )?;
            probe::inspect(step, frame.sizes, copy.start())
        }
    }
}
