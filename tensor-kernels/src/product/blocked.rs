//! Runs a matmul block by block, as its [`Schedule`] says.

use core::ops::Range;

use tensor_abi::DType;

use super::axis::{Offsets, Runs, pieces, share};
use super::job::{Factor, Job};
use super::pack::{Layout, Pack};
use super::schedule::{CONTIGUOUS, GROUP_ROWS, MAX_COLUMNS, MAX_DEPTH, MAX_ROWS, Packing, Schedule};
use super::tile::{Block, Panels, TILE_ROWS, Upcoming, panel_width};
use crate::scratch::{Shared, padded};
use crate::simd::LANES;
use crate::team::Team;

/// The results handed to the epilogue at once: enough to repay the call, few enough to be in the first-level cache.
const STRIP_FLOATS: usize = 4096;
/// The columns that one task packs of an operand that is packed whole.
const PACK_COLUMNS: usize = 256;

struct Blocked<'a> {
    job: &'a Job<'a>,
    schedule: Schedule,
    tasks: usize,
    whole: *const f32,
}

/// What a task computes: rows of the broadcast operand against columns of the vector operand.
struct Share {
    slice: usize,
    batch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

pub(super) unsafe fn run(job: &Job, team: &Team, shared: *mut f32, prepared: Option<*const f32>) {
    let schedule = Schedule::new(job, team, prepared.is_some());
    if schedule.packing == Packing::Whole && prepared.is_none() {
        pack_whole(job, job.operands(schedule.swapped).1, schedule.depth, team, shared);
    }
    let tasks = job.batches * job.parts * schedule.row_blocks * schedule.column_blocks;
    let this = Shared::new(Blocked { job, schedule, tasks, whole: prepared.unwrap_or(shared) });
    team.run(tasks, schedule.work, |task, scratch| this.get().task(task, scratch.cast()));
}

/// The floats that [`pack_whole`] writes.
pub(super) fn whole_floats(job: &Job, operand: &Factor, k: usize) -> usize {
    operand.length.next_multiple_of(panel_width(job.isa)) * job.rounding.words(k)
}

fn whole_offset(job: &Job, operand: &Factor, sum: &Range<usize>, column: usize) -> usize {
    whole_floats(job, operand, sum.start) + column * job.rounding.words(sum.len())
}

pub(super) unsafe fn pack_whole(job: &Job, operand: &Factor, depth: usize, team: &Team, to: *mut f32) {
    let (isa, k) = (job.isa, job.k);
    let (work, panel) = (operand.length * k / 3, panel_width(isa));
    let sums = k.div_ceil(depth);
    let blocks = operand.length.div_ceil(PACK_COLUMNS).max(team.threads_for(work).div_ceil(sums));
    let this = Shared::new((job, operand, to));
    team.run(sums * blocks, work, |task, _| {
        let &(job, operand, to) = this.get();
        let sum = task / blocks * depth..k.min((task / blocks + 1) * depth);
        let columns = share(operand.length, panel, task % blocks, blocks);
        let to = to.wrapping_add(whole_offset(job, operand, &sum, columns.start));
        pack_panels(job, operand, 0, sum, columns, to);
    });
}

unsafe fn pack_panels(job: &Job, operand: &Factor, batch: usize, sum: Range<usize>, part: Range<usize>, to: *mut f32) {
    let (mut rows, mut columns) = (Offsets::<MAX_DEPTH>::new(), Offsets::<MAX_COLUMNS>::new());
    let (rows, columns) = (rows.of(&operand.inner, sum), columns.of(&operand.outer, part));
    let layout = Layout::Panels(panel_width(job.isa));
    Pack { from: operand.at(batch, 0), dtype: operand.dtype, rows, columns, factor: 1.0, to, layout }.run_rounded(
        job.isa,
        job.rounding,
        true,
    );
}

impl Blocked<'_> {
    /// Tasks follow the order of the result's elements.
    fn share(&self, task: usize) -> Share {
        let Schedule { swapped, row_blocks, column_blocks, .. } = self.schedule;
        let (slice, row, column) = match row_blocks * column_blocks {
            1 => (task, 0, 0),
            blocks if swapped => (task / blocks, task % row_blocks, task % blocks / row_blocks),
            blocks => (task / blocks, task % blocks / column_blocks, task % column_blocks),
        };
        let (rows, vectors) = self.job.operands(swapped);
        Share {
            slice,
            batch: self.job.slice(slice).0,
            rows: share(rows.length, self.schedule.row_unit(), row, row_blocks),
            columns: share(vectors.length, panel_width(self.job.isa), column, column_blocks),
        }
    }

    unsafe fn task(&self, task: usize, scratch: *mut f32) {
        let (job, schedule, share) = (self.job, &self.schedule, &self.share(task));
        let (tile, strip) = (scratch.add(job.scratch.packed), scratch.add(job.scratch.packed + job.scratch.tile));
        let operand = job.operands(schedule.swapped).0;
        let (mut rows, mut steps) = (Offsets::<MAX_ROWS>::new(), Offsets::<MAX_DEPTH>::new());
        let rows = rows.of(&operand.outer, share.rows.clone());
        let output = job.output_at(share.slice, share.rows.start, share.columns.start).filter(|_| !schedule.swapped);
        let (reuses_tile, has_epilogue) =
            (output.is_none() && !schedule.keeps_tile(job), output.is_none() && !schedule.swapped);
        let width = padded(share.columns.len().min(schedule.width));
        let (out, stride) = match output {
            Some(output) => (output, job.right.length),
            None => (tile, if reuses_tile { width } else { padded(share.columns.len()) }),
        };
        let group = match schedule.packs_rows {
            true => GROUP_ROWS,
            false if !has_epilogue => MAX_ROWS,
            false if width > STRIP_FLOATS / 24 => (STRIP_FLOATS / width).max(TILE_ROWS) / TILE_ROWS * TILE_ROWS,
            // A multiple of every tile's height.
            false => STRIP_FLOATS / 24 / width * 24,
        };
        let whole_sum = job.slice(share.slice).1;
        for sum in pieces(whole_sum.clone(), schedule.depth) {
            let steps = steps.of(&operand.inner, sum.clone());
            for columns in pieces(share.columns.clone(), schedule.width) {
                let right = self.panels(share.batch, &sum, &columns, scratch);
                let upcoming = self.upcoming(task, share, &sum, &columns);
                let mut start = 0;
                while start < rows.len() {
                    // The last group takes what would make a poor tile of its own.
                    let end = if start + group + 2 < rows.len() { start + group } else { rows.len() };
                    let block = Block {
                        left: operand.at(share.batch, 0).cast(),
                        rows: &rows[start..end],
                        steps,
                        right,
                        columns: columns.len(),
                        out: if reuses_tile {
                            out
                        } else {
                            out.add(start * stride + columns.start - share.columns.start)
                        },
                        out_stride: stride as isize,
                        accumulate: sum.start > whole_sum.start,
                        upcoming: upcoming.share(&(start..end), rows.len()),
                    };
                    if schedule.packs_rows {
                        let across = operand.outer.contiguous() > operand.inner.contiguous();
                        block.multiply_packed(job.isa, job.rounding, operand.dtype, across, strip)
                    } else {
                        block.multiply(job.isa)
                    }
                    if sum.end == whole_sum.end && has_epilogue {
                        let rows = share.rows.start + start..share.rows.start + end;
                        job.finish(share.batch, rows, columns.clone(), block.out, stride);
                    }
                    start = end;
                }
            }
        }
        if schedule.swapped {
            self.deliver_transposed(share, tile, stride, strip);
        }
    }

    /// A block of the vector operand, packed into `scratch` if need be.
    unsafe fn panels(&self, batch: usize, sum: &Range<usize>, columns: &Range<usize>, scratch: *mut f32) -> Panels {
        let (isa, operand) = (self.job.isa, self.job.operands(self.schedule.swapped).1);
        let data = match self.schedule.packing {
            Packing::InPlace if padded(operand.length) <= (self.job.k - sum.end + 1) * operand.length => {
                let stride = operand.inner.strides[2];
                let data = operand.at(batch, sum.start as isize * stride + columns.start as isize);
                return Panels::row_major(isa, data, operand.dtype, stride);
            }
            Packing::InPlace | Packing::Local => {
                pack_panels(self.job, operand, batch, sum.clone(), columns.clone(), scratch);
                scratch
            }
            Packing::Whole => self.whole.add(whole_offset(self.job, operand, sum, columns.start)),
        };
        Panels::rounded(isa, self.job.rounding, data, sum.len())
    }

    /// The block that follows this one, of an operand that is packed whole. After a task's last comes the first of the
    /// next task, which the same thread is likely to take.
    fn upcoming(&self, task: usize, share: &Share, sum: &Range<usize>, columns: &Range<usize>) -> Upcoming {
        let (job, Schedule { swapped, packing, depth, width, .. }) = (self.job, self.schedule);
        let (first, rest) = match () {
            _ if packing != Packing::Whole => return Upcoming::NOTHING,
            _ if columns.end < share.columns.end => (sum.start, columns.end..share.columns.end),
            _ if sum.end < job.k => (sum.end, share.columns.clone()),
            _ if width < MAX_COLUMNS && task + 1 < self.tasks => (0, self.share(task + 1).columns),
            _ => return Upcoming::NOTHING,
        };
        let next = first..job.k.min(first + depth);
        let data = self.whole.wrapping_add(whole_offset(job, job.operands(swapped).1, &next, rest.start));
        Upcoming::floats(data, job.rounding.words(next.len()) * rest.len().min(width))
    }

    #[inline(never)]
    unsafe fn deliver_transposed(&self, share: &Share, tile: *const f32, stride: usize, strip: *mut f32) {
        let (job, width) = (self.job, share.rows.len());
        if let Some(output) = job.output_at(share.slice, share.columns.start, 0).filter(|_| job.right.length == 1) {
            return output.copy_from_nonoverlapping(tile, share.columns.len());
        }
        let mut columns = Offsets::<MAX_ROWS>::new();
        let columns = columns.of(&Runs::strided(stride as isize), 0..width);
        for rows in pieces(share.columns.clone(), LANES) {
            let output = job.output_at(share.slice, rows.start, share.rows.start);
            let (to, layout) = match output {
                Some(output) => (output, Layout::Exact(job.right.length)),
                None => (strip, Layout::Padded(padded(width))),
            };
            let from = tile.add(rows.start - share.columns.start).cast();
            Pack { from, dtype: DType::F32, rows: &CONTIGUOUS[..rows.len()], columns, factor: 1.0, to, layout }
                .run(job.isa);
            if output.is_none() {
                job.finish(share.batch, rows, share.rows.clone(), strip, padded(width));
            }
        }
    }
}
