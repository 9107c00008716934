//! Running a program through a [`DeviceBackend`](super::DeviceBackend), one launch at a time.

use std::boxed::Box;
use std::time::Instant;
use std::vec::Vec;

use tensor_abi::{Address, Base, Register, Resolve};
use tensor_ir::program::Program;
use tensor_ir::unit;

use super::backend::Opaque;
use super::limits::{Shapes, check_bytes};
use super::operands::Operands;
use super::{Device, Launch, Memory, Session, Slice};
use crate::error::Result;
use crate::run::{Cursor, Frame, Visit, walk};
use crate::tensor::mirror::Resident;

/// A program's kernels on one device.
pub(crate) struct Units {
    device: Device,
    pub(super) program: Program,
    code: Box<Opaque>,
    /// The unit of each launch.
    units: Vec<usize>,
    shapes: Shapes,
}

impl Units {
    pub(crate) fn new(device: &Device, program: Program) -> Result<Units> {
        let ((distinct, units), shapes) = (unit::units(&program), Shapes::of(&program.optimized));
        let code = device.0.backend.lower(&distinct).map_err(|cause| {
            // A constant too large for the device's indices is better told by its value's shape.
            let smallest = std::vec![1; program.plan.symbols.len()];
            shapes.check(device, &program.plan, &smallest).err().unwrap_or(device.failed(cause))
        })?;
        Ok(Units { device: device.clone(), program, code, units, shapes })
    }

    /// # Safety
    ///
    /// As for [`Session::run`].
    pub(super) unsafe fn call(&self, session: &mut Session<'_>, frame: &Frame<'_>) -> Result<()> {
        let (device, plan, workspace) = (&self.device, frame.plan, &mut *session.workspace);
        let symbols: Vec<_> = frame.symbols().collect();
        check_bytes(device, &self.program, frame.sizes, &symbols)?;
        self.shapes.check(device, plan, &symbols)?;
        let (memory, _) = workspace.parts.reserve(device, 0, frame.sizes[plan.workspace as usize] as usize)?;
        // SAFETY: the caller's promise.
        let operands = unsafe { Operands::new(device, frame) };
        operands.place(&mut workspace.placed)?;
        operands.written().for_each(Resident::written);

        let mut timings = session.resources.timings_of(session.function).map(|timings| timings.begin(frame));
        let leaves = &workspace.placed.memories;
        let outcome = walk(plan, frame.sizes, 0, &mut |step, cursor| {
            let mut resolver = Resolver { cursor, leaves, workspace: &memory };
            match step {
                Visit::Inspect(step) => operands.inspect(step, cursor, |address| resolver.of(address)),
                Visit::Read(address, number) => {
                    let (memory, offset) = resolver.of(address);
                    device.read_count(memory, offset).map(|found| *number = found)
                }
                Visit::Launch(launch) => {
                    let sizes: Vec<_> = launch.sizes.iter().map(|&register| cursor.size(register)).collect();
                    let launch = Launch {
                        unit: self.units[cursor.launch],
                        driver: launch.driver.resolve(&mut resolver),
                        buffers: launch.buffers.iter().map(|address| resolver.pointer(address)).collect(),
                        sizes: &sizes,
                        scratch: cursor.size(plan.scratch) as usize,
                    };
                    let start = Instant::now();
                    // SAFETY: the plan's checks have passed, and each buffer has the size that the plan says.
                    unsafe { device.0.backend.launch(&*self.code, &launch) }.map_err(|cause| device.failed(cause))?;
                    if let Some(timings) = &mut timings {
                        device.wait()?;
                        timings.add(cursor.launch, start.elapsed());
                    }
                    Ok(())
                }
            }
        });
        outcome.and(device.wait())?;
        workspace.placed.downloads.iter().try_for_each(|download| {
            // SAFETY: a leaf that the plan writes is borrowed mutably.
            device.read(&leaves[download.memory], 0, download.dtype, unsafe { download.destination() })
        })
    }
}

struct Resolver<'a> {
    cursor: &'a Cursor<'a>,
    leaves: &'a [Memory],
    workspace: &'a Memory,
}

impl<'a> Resolver<'a> {
    fn of(&self, address: &Address) -> (&'a Memory, usize) {
        let memory = if let Base::Leaf(leaf) = address.base { &self.leaves[leaf as usize] } else { self.workspace };
        (memory, self.cursor.offset(address).max(0) as usize)
    }
}

impl<'a> Resolve<Register, Address> for Resolver<'a> {
    type Integer = i64;
    type Pointer = Slice<'a, Opaque>;

    fn integer(&mut self, &register: &Register) -> i64 {
        self.cursor.size(register)
    }

    fn pointer(&mut self, address: &Address) -> Slice<'a, Opaque> {
        let (memory, offset) = self.of(address);
        Slice { buffer: &**memory, offset }
    }
}
