//! How a matmul is cut into blocks and tasks, and which operand is packed.
//!
//! One operand is broadcast, an element at a time, from wherever it lies. The other is loaded as vectors, and is
//! packed unless its layout already suits. A block of it stays in the second-level cache while strips of the first
//! pass by. Only `depth` affects the bits of the result, and it does not depend on the threads.
//!
//! Costs are estimates in cycles, and only `product_cost` follows from the hardware. They choose between the two ways
//! round and decide how many threads to use, so their ratios matter more than their values.

use tensor_abi::DType;

use super::Rounding;
use super::axis::multiples;
use super::job::{Factor, Job};
use super::tile::{TILE_ROWS, panel_width};
use crate::scratch::{max, min, padded};
use crate::simd::{Isa, LANES};
use crate::team::Team;

/// The most steps summed in registers.
pub(super) const MAX_DEPTH: usize = 512;
pub(super) static CONTIGUOUS: [isize; MAX_DEPTH] = multiples(1);
/// The largest extents of a task.
pub(super) const MAX_ROWS: usize = 1024;
pub(super) const MAX_COLUMNS: usize = 1024;
/// The most rows of the broadcast operand that are packed at once.
pub(super) const GROUP_ROWS: usize = 8 * TILE_ROWS;
/// The largest block of the vector operand: half of the second-level cache of CPUs with AVX-512.
pub(super) const PACKED_FLOATS: usize = 128 << 10;
/// The most sums that a task keeps in scratch: half as many again beside a packed block, in the same cache.
const TILE_FLOATS: usize = 64 << 10;
/// The largest vector operand that is packed once for all threads.
pub(super) const SHARED_FLOATS: usize = 1 << 20;
/// An operand of more elements probably comes from beyond the second-level cache.
const CACHED_ELEMENTS: usize = 128 << 10;
/// The largest weights `[out, in]` that are prepared. With larger ones it saves a few per cent, for a second copy of a model.
const SMALL_WEIGHTS: usize = 1 << 19;
/// Weights of no more elements are likely to be in the cache, where any layout is as fast.
const TINY_WEIGHTS: usize = 32 << 10;
/// So few rows use prepared weights so briefly that the wait for a task's first block shows. Its blocks are then this
/// narrow, and each is fetched during the one before.
const BRIEF_ROWS: usize = 512;
const BRIEF_WIDTH: usize = 2 * WIDEST_PANEL;
/// So few rows of the broadcast operand do not repay packing the other.
const FEW_ROWS: usize = 4 * TILE_ROWS;
/// A large vector operand that meets few rows is read as this many streams.
const STREAMED_DEPTH: usize = 16;
const WIDEST_PANEL: usize = panel_width(Isa::Avx512);

/// The floats in each part of a thread's scratch, in order. None shrinks as a size grows.
#[derive(Clone, Copy)]
pub(super) struct ScratchLayout {
    /// A block of the vector operand.
    pub packed: usize,
    /// A task's sums.
    pub tile: usize,
    /// Rows of the broadcast operand, and then of a transposed result.
    pub strip: usize,
}

impl ScratchLayout {
    #[inline]
    pub const fn new(m: usize, k: usize, n: usize) -> Self {
        let longer = padded(min(max(m, n), MAX_COLUMNS));
        let (k, m, n) = (padded(min(k, PACKED_FLOATS)), padded(min(m, TILE_FLOATS)), padded(min(n, TILE_FLOATS)));
        Self {
            packed: min(k * longer.next_multiple_of(WIDEST_PANEL), PACKED_FLOATS),
            tile: min(m.saturating_mul(n), TILE_FLOATS),
            strip: max(min(k, MAX_DEPTH) * min(longer, padded(GROUP_ROWS + TILE_ROWS)), LANES * longer),
        }
    }
}

/// The most floats that an operand packed for all threads takes, in a matmul of at most these sizes.
pub(super) const fn shared_floats(m: usize, k: usize, n: usize) -> usize {
    min(min(max(m, n), SHARED_FLOATS).next_multiple_of(WIDEST_PANEL).saturating_mul(k), SHARED_FLOATS)
}

/// Where tiles find the vector operand.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Packing {
    /// Where it lies, except for a last block whose partial vectors would run past its end.
    InPlace,
    /// Each task packs the blocks that it needs.
    Local,
    /// All of it is packed first: each block of the sum in turn, as panels.
    Whole,
}

/// Rows and columns are those of the broadcast and the vector operand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    /// Whether the right operand is the broadcast one, so that tiles come out transposed.
    pub swapped: bool,
    pub packing: Packing,
    pub packs_rows: bool,
    pub depth: usize,
    /// The most columns in a block. All of a task's rows pass one block before the next.
    pub width: usize,
    pub row_blocks: usize,
    pub column_blocks: usize,
    /// In cycles.
    pub work: usize,
}

/// Estimated cycles to multiply and add one pair, at two vector multiply-adds a cycle: of 16 lanes with AVX-512, and
/// taken to be of 8 otherwise.
pub(super) fn product_cost(isa: Isa) -> f32 {
    if isa == Isa::Avx512 { 1.0 / 32.0 } else { 1.0 / 16.0 }
}

/// To pack an element that is contiguous with its neighbours in a panel: a load and a store move a whole vector.
const COPY_COST: f32 = 0.1;
/// To pack one that is contiguous along the sum instead: a square of vectors is shuffled in registers.
const TRANSPOSE_COST: f32 = 0.25;
/// To pack one that is neither: a load and a store for each element.
const GATHER_COST: f32 = 1.2;
/// Added for each element packed from beyond the cache. Packing waits for memory, which a broadcast operand overlaps
/// with arithmetic.
const UNCACHED_COST: f32 = 0.3;
/// To pack an element of the broadcast operand, whose rows are copied and perhaps widened.
const ROW_PACK_COST: f32 = 0.15;
/// To broadcast an element from beyond the cache, where each step of the sum lies in another line.
const SCATTERED_COST: f32 = 0.5;
/// Steps this many elements apart lie in neighbouring lines, which the CPU fetches ahead by itself.
const STREAM_STRIDE: usize = 32;
/// How much slower a tile of one register's width is: it loads an element for every multiply-add.
const NARROW_PENALTY: f32 = 1.15;
/// What a batch costs however small it is, for its tables of offsets and its calls.
const BATCH_COST: f32 = 200.0;
/// A thread is given another task for each this many cycles of its share, up to `TASKS_PER_THREAD`.
const TASK_CYCLES: usize = 1 << 17;
const TASKS_PER_THREAD: usize = 4;

/// Estimated cycles to pack one element of a vector operand.
fn pack_cost(operand: &Factor, k: usize) -> f32 {
    let cached = if operand.outer.contiguous() >= LANES.min(operand.length) {
        COPY_COST
    } else if operand.inner.contiguous() >= (4 * LANES).min(k) {
        TRANSPOSE_COST
    } else {
        GATHER_COST
    };
    if operand.length.saturating_mul(k) > CACHED_ELEMENTS { cached + UNCACHED_COST } else { cached }
}

fn is_row_major(operand: &Factor) -> bool {
    operand.outer.stride() == Some(1) && operand.inner.stride().is_some()
}

fn reads_in_place(&Job { isa, k, rounding, .. }: &Job, rows: usize, vectors: &Factor) -> bool {
    // Rows far apart fall into few sets of the cache, which matters only if they are read again and again.
    let suits =
        rows <= FEW_ROWS || vectors.inner.strides[2].unsigned_abs() <= if isa == Isa::Avx512 { 512 } else { 256 };
    // A partial vector runs on into the next row. That is harmless if it is the operand's own, but splits cache lines.
    let dense = rows <= FEW_ROWS && vectors.inner.strides[2] == vectors.length as isize && k > 4 * STREAMED_DEPTH;
    let widens = rounding == Rounding::None && (vectors.dtype == DType::F32 || rows <= 2);
    suits && widens && is_row_major(vectors) && (vectors.length.is_multiple_of(LANES) || dense)
}

/// Estimated cycles for one batch.
fn cost(job: &Job, swapped: bool) -> f32 {
    let (rows, vectors) = job.operands(swapped);
    let (k, columns) = (job.k as f32, padded(vectors.length) as f32);
    // Low or narrow tiles are limited by loads or by latency.
    let narrow = job.isa == Isa::Avx512 && vectors.length <= LANES;
    let height = rows.length.max(if narrow { 8 } else { 2 }) as f32 * if narrow { NARROW_PENALTY } else { 1.0 };
    let mut cost = height * columns * job.rounding.words(job.k) as f32 * product_cost(job.isa);
    if !reads_in_place(job, rows.length, vectors) {
        cost += columns * k * pack_cost(vectors, job.k);
    }
    if packs_rows(job, rows, vectors.length) {
        cost += rows.length as f32 * k * ROW_PACK_COST;
    } else if rows.inner.strides[2].unsigned_abs() > STREAM_STRIDE
        && rows.length.saturating_mul(job.k) > CACHED_ELEMENTS
    {
        cost += rows.length as f32 * k * SCATTERED_COST;
    }
    if swapped {
        cost += padded(rows.length) as f32 * columns * TRANSPOSE_COST;
    }
    cost
}

/// A tile broadcasts only `f32`. And steps of the sum that lie far apart fall into few sets of the cache, which is
/// worth a copy if several panels read them.
fn packs_rows(job: &Job, rows: &Factor, columns: usize) -> bool {
    let scattered = rows.outer.stride() == Some(1) && rows.inner.strides[2].unsigned_abs() >= 512;
    rows.dtype != DType::F32
        || job.rounding != Rounding::None
        || (scattered && rows.length >= LANES && columns > WIDEST_PANEL)
}

/// Equal blocks of the sum, in whole vectors.
fn even_depth(k: usize) -> usize {
    if k <= MAX_DEPTH { k.max(1) } else { padded(k.div_ceil(k.div_ceil(MAX_DEPTH))) }
}

/// Whether packing the right operand ahead of time would save a share of the matmul that is worth the memory.
pub(super) fn repays_preparing(job: &Job) -> bool {
    let right = &job.right;
    let one_matrix = job.batches == 1 || right.batch.stride() == Some(0);
    // Weights `[out, in]` can be broadcast from where they lie, but the other operand and the result are then transposed.
    let is_small = right.length.saturating_mul(job.k) <= SMALL_WEIGHTS;
    // Weights `[in, out]` can be read in place, but only packed panels come from memory as one stream.
    let gains_little = job.left.length <= FEW_ROWS || right.length.saturating_mul(job.k) <= TINY_WEIGHTS;
    let stays = reads_in_place(job, job.left.length, right) && (gains_little || right.length <= panel_width(job.isa));
    let is_packed = (right.inner.stride() != Some(1) || is_small) && !stays;
    // Pairs are half the size, and so quicker to fetch too.
    one_matrix && (is_packed || job.rounding == Rounding::Paired)
}

impl Schedule {
    /// `prepared` says that the right operand is packed already.
    pub fn new(job: &Job, team: &Team, prepared: bool) -> Self {
        let (plain, transposed) = (cost(job, false), cost(job, true));
        let swapped = !prepared && transposed < plain;
        let (rows, vectors) = job.operands(swapped);
        let each = if swapped { transposed } else { plain } + BATCH_COST;
        let work = ((each * job.batches as f32) as usize).saturating_add(job.results() / 4);
        // So few rows use each element so briefly that memory sets the pace, and the work is more than its arithmetic.
        let large = vectors.length.saturating_mul(job.k) > CACHED_ELEMENTS;
        let streamed =
            !prepared && job.rounding == Rounding::None && rows.length <= FEW_ROWS && is_row_major(vectors) && large;
        let mut schedule = Self {
            swapped,
            packing: match reads_in_place(job, rows.length, vectors) {
                _ if prepared => Packing::Whole,
                true => Packing::InPlace,
                false => Packing::Local,
            },
            packs_rows: packs_rows(job, rows, vectors.length),
            depth: if streamed && vectors.length >= 256 { STREAMED_DEPTH } else { Self::whole_depth(job) },
            width: MAX_COLUMNS,
            row_blocks: 1,
            column_blocks: 1,
            work: if streamed { work.saturating_mul(2) } else { work },
        };
        schedule.divide(job, team.threads_for(schedule.work));
        // Each narrow block reads the task's rows again, so they must stay in the cache.
        let rows_stay = rows.length.div_ceil(schedule.row_blocks) * schedule.depth <= CACHED_ELEMENTS;
        if prepared && !schedule.packs_rows && rows.length <= BRIEF_ROWS && rows_stay {
            schedule.width = BRIEF_WIDTH;
        }
        schedule
    }

    /// The depth of the blocks of an operand that is packed whole.
    pub fn whole_depth(job: &Job) -> usize {
        even_depth(job.k.div_ceil(job.parts).next_multiple_of(if job.parts > 1 { LANES } else { 1 }))
    }

    /// Rows are dealt out in multiples of this.
    pub fn row_unit(&self) -> usize {
        if self.swapped { LANES } else { 4 }
    }

    /// Whether a task keeps all its sums in scratch until the end.
    pub fn keeps_tile(&self, job: &Job) -> bool {
        self.swapped || (job.output.is_none() && job.k > self.depth)
    }

    fn divide(&mut self, job: &Job, threads: usize) {
        let (rows, vectors) = job.operands(self.swapped);
        let (panel, unit) = (panel_width(job.isa), self.row_unit());
        let (row_units, panels) = (rows.length.div_ceil(unit), vectors.length.div_ceil(panel));
        // So small a matmul fits every limit below as one task.
        if threads == 1 && rows.length <= 128 && vectors.length <= 128 {
            return;
        }
        // Processors without AVX-512 tend to have smaller second-level caches.
        let budget = if job.isa == Isa::Avx512 { PACKED_FLOATS } else { PACKED_FLOATS / 2 };
        self.column_blocks = panels.div_ceil((budget / job.rounding.words(self.depth)).min(MAX_COLUMNS) / panel);
        let width = panels.div_ceil(self.column_blocks) * panel;
        let height = if self.keeps_tile(job) { (TILE_FLOATS / width).min(MAX_ROWS) } else { MAX_ROWS };
        self.row_blocks = row_units.div_ceil(height / unit);

        let one_matrix = job.parts == 1 && (job.batches == 1 || vectors.batch.stride() == Some(0));
        let whole = (panels * panel).saturating_mul(job.rounding.words(job.k));
        // Packing once for all takes a job of its own, which a small operand does not repay.
        let may_share = self.packing == Packing::Local && one_matrix && (16 << 10..=SHARED_FLOATS).contains(&whole);
        if threads > 1 {
            // Several tasks a thread even out their speeds, as long as each repays what it reads.
            let wanted = threads * (self.work / (threads * TASK_CYCLES)).clamp(1, TASKS_PER_THREAD);
            let slices = job.batches * job.parts;
            // Cutting the rows makes each side read the vector operand again, and the other way round.
            let repeats = if self.packing == Packing::Local && !may_share { 4 } else { 1 };
            // A cut across the result's rows leaves them with the threads that the neighbouring kernels give them to.
            let (row_weight, column_weight) = if self.swapped { (1, 2 * repeats) } else { (2, repeats) };
            loop {
                let tasks = slices * self.row_blocks * self.column_blocks;
                if tasks >= wanted && (tasks.is_multiple_of(threads) || tasks >= 8 * threads) {
                    break;
                }
                let (more_rows, more_columns) = (self.row_blocks < row_units, self.column_blocks < panels);
                let taller =
                    rows.length * self.column_blocks * row_weight >= vectors.length * self.row_blocks * column_weight;
                match (more_rows, more_columns) {
                    (false, false) => break,
                    (true, more_columns) if taller || !more_columns => self.row_blocks += 1,
                    _ => self.column_blocks = (self.column_blocks * 2).min(panels),
                }
            }
        }
        if may_share && job.batches * self.row_blocks > 1 {
            self.packing = Packing::Whole;
        }
    }
}
