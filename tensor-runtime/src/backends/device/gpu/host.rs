//! Routines that a GPU has no code for. Their operands come to the host, its code runs, and the results go back.

use core::slice;
use std::vec::Vec;

use tensor_abi::{ALIGNMENT, Driver, Launch, Task};
use tensor_ir::gpu::OnHost;
use tensor_kernels::routines;
use tensor_kernels::team::Team;

use crate::backends::device::{Device, Memory};
use crate::backends::routine;
use crate::error::Result;
use crate::run::Cursor;
use crate::tensor::buffer::Buffer;

/// # Safety
///
/// `places` has the memory and the offset of each of the launch's buffers, and all earlier launches have been started.
pub(super) unsafe fn run(
    device: &Device,
    call: &OnHost,
    (launch, cursor): (&Launch, &Cursor<'_>),
    places: &[(&Memory, usize)],
    threads: usize,
) -> Result<()> {
    let (code, size) = (routine::find(routines::ALL, call.function)?, |register| cursor.size(register) as usize);
    let Driver::Grid { tasks, work } = launch.driver else { unreachable!("a GPU's launches are all grids") };
    let sizes: Vec<usize> = launch.sizes.iter().map(|&register| size(register)).collect();
    let (counts, (&scratch, own)) =
        (&sizes[..places.len()], sizes[places.len()..].split_first().expect("see `OnHost`"));

    let bytes = |at: usize| counts[at] * call.buffers[at].size();
    let copies = (0..places.len()).map(|at| Buffer::zeroed(bytes(at))).collect::<Result<Vec<_>>>()?;
    // SAFETY: each copy is this function's own, and no two of these slices are in use at once.
    let copy = |at: usize| unsafe { slice::from_raw_parts_mut(copies[at].start(), bytes(at)) };
    for (at, &(memory, offset)) in places.iter().enumerate().take(call.operands) {
        device.read(memory, offset, call.buffers[at], copy(at))?;
    }

    let mut arguments: Vec<usize> = copies.iter().map(|copy| copy.start().expose_provenance()).collect();
    arguments.extend(own);
    let each = scratch.next_multiple_of(ALIGNMENT);
    let scratch = Buffer::zeroed(each.saturating_mul(threads.max(1)))?;
    // SAFETY: the scratch is aligned, and has so much for each thread.
    let team = unsafe { Team::new(threads, scratch.start(), each) };
    team.run(size(tasks), size(work), |index, scratch| {
        // SAFETY: the copies are as the routine's grid describes its operands and results.
        unsafe { code(arguments.as_ptr(), &Task { scratch, index, rows: 0, column: 0, columns: 0, stride: 0 }) }
    });

    let mut results = places.iter().enumerate().skip(call.operands);
    results.try_for_each(|(at, &(memory, offset))| device.write_at(memory, offset, copy(at)))
}
