//! A call's operands on a device: putting them there, looking at them from the host, and bringing them back.

use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use core::slice;
use std::vec::Vec;

use tensor_abi::{Access, Address, Base, DType, Inspect, Inspected, Leaf};

use super::{Device, Memory};
use crate::error::Result;
use crate::run::{Cursor, Frame, probe};
use crate::tensor::AnyTensor;
use crate::tensor::buffer::Buffer;
use crate::tensor::mirror::Resident;

pub(super) fn bytes_of(leaf: &Leaf, sizes: &[i64]) -> usize {
    leaf.shape.iter().fold(leaf.dtype.size(), |bytes, &extent| bytes.saturating_mul(sizes[extent as usize] as usize))
}

/// Numbered pieces of a device's memory, each of which only grows.
#[derive(Default)]
pub(super) struct Memories {
    device: Option<Device>,
    /// Each with its capacity.
    list: Vec<Option<(Memory, usize)>>,
}

impl Memories {
    /// At least `bytes` bytes, and whether they hold what they held before.
    pub fn reserve(&mut self, device: &Device, at: usize, bytes: usize) -> Result<(Memory, bool)> {
        if self.device.as_ref() != Some(device) {
            *self = Memories { device: Some(device.clone()), list: Vec::new() };
        }
        if self.list.len() <= at {
            self.list.resize(at + 1, None);
        }
        if let Some((memory, _)) = self.list[at].as_ref().filter(|(_, capacity)| *capacity >= bytes) {
            return Ok((memory.clone(), true));
        }
        // The old piece goes first, as both may not fit. Growing by a quarter keeps a size that creeps up from
        // allocating at each call.
        let grown = self.list[at].take().map_or(0, |(_, capacity)| capacity + capacity / 4).max(bytes);
        let allocate = |capacity| device.allocate(capacity).map(|memory| (memory, capacity));
        let piece = allocate(grown).or_else(|error| if grown > bytes { allocate(bytes) } else { Err(error) })?;
        Ok((self.list[at].insert(piece).0.clone(), false))
    }
}

/// A copy from the start of one of a call's memories to the host.
pub(super) struct Download {
    pub memory: usize,
    /// The exposed address of the host's bytes.
    pub host: usize,
    pub bytes: usize,
    pub dtype: DType,
}

impl Download {
    /// # Safety
    ///
    /// The host's bytes are still borrowed mutably, and nothing else refers to them meanwhile.
    pub unsafe fn destination<'a>(&self) -> &'a mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts_mut(with_exposed_provenance_mut(self.host), self.bytes) }
    }
}

/// The lists of the call that is running. An executor keeps them, so that a steady call allocates nothing.
#[derive(Default)]
pub(super) struct Placed {
    /// The memory of each leaf, and after those whatever else the launches use.
    pub memories: Vec<Memory>,
    /// What must come back before the call returns.
    pub downloads: Vec<Download>,
    /// A place for each operand that cannot stay on the device.
    transient: Memories,
}

/// The leaves of one call.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    device: &'a Device,
    frame: &'a Frame<'a>,
}

impl<'a> Operands<'a> {
    /// # Safety
    ///
    /// The frame is laid out, its addresses and owners are valid, and no leaf that is written is shared.
    pub unsafe fn new(device: &'a Device, frame: &'a Frame<'a>) -> Operands<'a> {
        Operands { device, frame }
    }

    fn resident(self, leaf: usize) -> Option<Resident<'a>> {
        // SAFETY: an owner is null, or a tensor that the call borrows.
        unsafe { with_exposed_provenance::<AnyTensor>(self.frame.owners[leaf] as usize).as_ref() }?.resident()
    }

    /// The leaves that the call writes and that stay on the device.
    pub fn written(self) -> impl Iterator<Item = Resident<'a>> {
        let written = self.frame.plan.leaves.iter().enumerate().filter(|(_, leaf)| leaf.access != Access::Read);
        written.filter_map(move |(at, _)| self.resident(at))
    }

    /// Gives each leaf memory on the device, which holds its elements unless it is a result.
    pub fn place(self, placed: &mut Placed) -> Result<()> {
        let mut transients = 0;
        placed.memories.clear();
        placed.downloads.clear();
        for (at, leaf) in self.frame.plan.leaves.iter().enumerate() {
            let filled = leaf.access != Access::Output;
            if let Some(resident) = self.resident(at) {
                placed.memories.push(self.device.memory_of(resident, filled)?);
                continue;
            }
            let (host, bytes) = (self.frame.addresses[at] as usize, bytes_of(leaf, self.frame.sizes));
            placed.memories.push(placed.transient.reserve(self.device, transients, bytes)?.0);
            transients += 1;
            if filled && bytes > 0 {
                // SAFETY: the promise of `Operands::new`.
                let elements = unsafe { slice::from_raw_parts(with_exposed_provenance(host), bytes) };
                self.device.write(&placed.memories[at], elements)?;
            }
            if leaf.access != Access::Read && bytes > 0 {
                placed.downloads.push(Download { memory: at, host, bytes, dtype: leaf.dtype });
            }
        }
        Ok(())
    }

    /// Runs a step on the host. It reads the host's copy of an argument that is only read, and otherwise a copy of
    /// what lies at the memory and offset that `locate` gives.
    pub fn inspect<'m>(
        self,
        step: &Inspect,
        cursor: &Cursor<'_>,
        locate: impl Fn(&Address) -> (&'m Memory, usize),
    ) -> Result<()> {
        let mut copies = Vec::new();
        let fetch = |tensor: &Inspected| {
            if let Base::Leaf(leaf) = tensor.data.base
                && self.frame.plan.leaves[leaf as usize].access == Access::Read
            {
                self.resident(leaf as usize).map_or(Ok(()), Resident::fetch)?;
                let start = with_exposed_provenance::<u8>(self.frame.addresses[leaf as usize] as usize);
                return Ok(start.wrapping_offset(cursor.offset(&tensor.data) as isize));
            }
            let copy = Buffer::zeroed(probe::count(tensor, cursor).saturating_mul(tensor.dtype.size()))?;
            let ((memory, offset), start) = (locate(&tensor.data), copy.start());
            // SAFETY: the buffer is this function's own.
            let bytes = unsafe { slice::from_raw_parts_mut(start, copy.capacity()) };
            self.device.read(memory, offset, tensor.dtype, bytes)?;
            copies.push(copy);
            Ok(start.cast_const())
        };
        // SAFETY: each address is that of an argument whose copy on the host is up to date, or of one of `copies`.
        unsafe { probe::inspect(step, cursor, fetch) }
    }
}
