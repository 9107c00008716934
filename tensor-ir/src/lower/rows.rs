//! Kernels that work row by row: element-wise chains, reductions along rows with sums over columns beside them, and
//! the epilogues of matmuls. A row takes one sweep for each reduction that waits for another.
//!
//! Softmax, for example, takes three: the maximum, then the exponentials and their sum, then the quotients. A value
//! that a later sweep reads waits in the task's scratch, and so stays in the cache.
//!
//! A task is a block of rows, and a chunk of their columns if no sweep needs a whole row. A sum over rows or over
//! everything is *shared*: each task adds up its own part in scratch and stores that, and the kernel's finish combines
//! the parts in order. No task waits for another, and the bits do not depend on the threads.

use rustc_hash::FxHashMap;
use tensor_abi::DType;

use super::builder::in_register;
use super::cost::vector_cost;
use super::frame::Frame;
use super::sweeps::{CHAIN_TERMS, Terms, Window, runs_of};
use crate::dim::Dim;
use crate::fuse::{Group, Kind, Role, SlotId, Space, Stage};
use crate::graph::ReduceOp;
use crate::kernel::{Memory, TASK_INDEX, TILE_COLUMN, TILE_COLUMNS, TILE_ROWS, TILE_STRIDE};

/// The fewest rows that a task sums columns over, so that the partial sums are few.
const SUMMED_ROWS: i64 = 32;
/// So many chunks of columns occupy the threads by themselves.
const ENOUGH_CHUNKS: i64 = 4;
/// The columns of a task that keeps a sum for each, and of one that reads across the grain: both stay in the cache.
const SUMMED_COLUMNS: i64 = 1024;
const TRANSPOSED_COLUMNS: i64 = 64;
/// The most instructions for a vector of elements at which a task has all of `Target::task_elements`.
const FULL_TASK_COST: i64 = 16;
/// A task is never smaller by more than this factor, since each has a fixed cost too.
const MOST_SHRINKAGE: i64 = 8;

/// Stages that share one sweep.
pub struct Pass<'r> {
    pub width: Dim,
    pub stages: Vec<&'r Stage>,
}

impl Pass<'_> {
    /// The longest run of columns along which every address of every stage has a fixed step.
    fn run(&self) -> Dim {
        self.stages.iter().fold(self.width.clone(), |run, stage| run.common_factor(&stage.run))
    }
}

/// A sum across tasks: where a task adds up its share, from which offset.
type Sums = FxHashMap<SlotId, (Memory, Dim)>;

/// The row that a kernel is at.
struct Row<'s> {
    number: Dim,
    /// Without them, all of each pass's width.
    columns: Option<&'s Window>,
    sums: &'s Sums,
    /// Where column 0 would lie in a matmul's tile.
    tile: Dim,
}

fn reduction(stage: &Stage) -> Option<ReduceOp> {
    if let Kind::Reduce(op, _) = stage.kind { Some(op) } else { None }
}

/// Stages share a sweep if they have one width and wait for as many reductions, which is their level.
/// Single values go before the sweeps of their level, which read them.
pub fn passes<'r>(stages: &[&'r Stage], rows: &Dim) -> Vec<Pass<'r>> {
    let mut passes: Vec<Pass> = Vec::new();
    for &stage in stages {
        let width = if stage.count == *rows { Dim::ONE } else { stage.count.div_floor(rows) };
        match passes.iter_mut().find(|pass| pass.width == width && pass.stages[0].level == stage.level) {
            Some(pass) => pass.stages.push(stage),
            None => passes.push(Pass { width, stages: vec![stage] }),
        }
    }
    passes.sort_by_key(|pass| (pass.stages[0].level, !pass.width.is(1)));
    passes
}

impl<'r> Frame<'r, '_> {
    /// Writes the kernel's body and finish, and gives the number of tasks.
    pub fn rows(&mut self, group: &Group) -> Dim {
        let region = self.region;
        let stages = group.stages.iter().map(|&id| &region.stages[id]);
        let (finish, body): (Vec<&Stage>, Vec<&Stage>) = stages.partition(|stage| stage.in_finish);
        let (rows, passes) = match &group.space {
            Space::Rows(rows) => (rows.clone(), passes(&body, rows)),
            // A flat group may be cut anywhere. With its runs as rows, no address in a sweep needs a division.
            _ => {
                let whole = Pass { width: body[0].count.clone(), stages: body.clone() };
                let (rows, width) = runs_of(&whole.width, &whole.run());
                (rows, vec![Pass { width, ..whole }])
            }
        };
        // The total of a single row is one task's, like any reduction along a row.
        let one_row = group.space == Space::Rows(Dim::ONE);
        let is_shared = |stage: &&Stage| stage.role() == Role::Column || stage.role() == Role::Total && !one_row;
        let shared: Vec<&Stage> = body.iter().copied().filter(is_shared).collect();
        let (height, chunk) = self.task_shape(&passes, &shared);

        // No task sums rows of two matrices.
        let span = shared.iter().find_map(|stage| stage.column_span());
        let (matrices, rows) = span.map_or((Dim::ONE, rows), |span| (span.outer.clone(), span.length.clone()));
        let blocks = Window::blocks(&rows, &height);
        let chunks = chunk.as_ref().map_or(Dim::ONE, |chunk| Window::blocks(&passes[0].width, chunk));
        let tasks = &matrices * &blocks * &chunks;
        let [matrix, block, piece] = self.task_digits([&matrices, &blocks, &chunks]);
        let columns = chunk.map(|chunk| Window::block(&passes[0].width, &chunk, &piece));

        // What each task adds up: all of a total, or its own columns of a column sum.
        let share = |stage: &Stage| match stage.column_span() {
            Some(span) => columns.clone().unwrap_or_else(|| Window::whole(&span.inner)),
            None => Window::whole(&Dim::ONE),
        };
        let mut sums = Sums::default();
        for (stage, op) in shared.iter().filter_map(|&stage| Some((stage, reduction(stage)?))) {
            let (slot, window) = (stage.writes[0], share(stage));
            let memory = self.code.scratch(region.slots[slot].dtype, &window.capacity);
            self.reset(op, &memory, &-&window.start, &window);
            sums.insert(slot, (memory, -&window.start));
        }
        self.repeat(&Window::block(&rows, &height, &block), |frame, number| {
            let row = Row { number: &matrix * &rows + number, columns: columns.as_ref(), sums: &sums, tile: Dim::ZERO };
            for pass in passes.iter() {
                frame.pass(pass, &row);
            }
        });
        // Each task stores its part of each shared sum. A part that is the only one is the result itself.
        let mut partials = Vec::new();
        for &stage in &shared {
            let (slot, count) = (stage.writes[0], &region.slots[stage.writes[0]].count);
            let (shares, first) = match stage.column_span() {
                Some(span) => (&blocks, &block * count + &matrix * &span.inner),
                None => (&tasks, (&matrix * &blocks + &block) * &chunks + &piece),
            };
            let memory = if shares.is(1) { self.buffer(slot) } else { self.partials(slot, shares * count) };
            self.sweep(&share(stage), |frame, column| {
                let (sum, offset) = &sums[&slot];
                let value = frame.code.reload(sum, &(offset + &column));
                frame.code.store(&memory, &(first + column), value);
                Vec::new()
            });
            if !shares.is(1) {
                partials.push((stage, memory, shares));
            }
        }
        self.code.kernel.body = self.code.take_block();

        // The finish is a call of its own, which sees nothing that a task left in registers or in scratch.
        self.spills.clear();
        self.registers.clear();
        for (stage, memory, shares) in partials.iter() {
            self.combine(stage, memory, shares);
        }
        for stage in finish {
            let row = Row { number: Dim::ZERO, columns: None, sums: &sums, tile: Dim::ZERO };
            self.pass(&Pass { width: stage.count.clone(), stages: vec![stage] }, &row);
        }
        self.code.kernel.finish = self.code.take_block();
        tasks.clone()
    }

    /// The rows of a task, and its columns if rows may be divided.
    fn task_shape(&self, passes: &[Pass], shared: &[&Stage]) -> (Dim, Option<Dim>) {
        let stages = || passes.iter().flat_map(|pass| &pass.stages);
        let wide = || passes.iter().filter(|pass| !pass.width.is(1)).flat_map(|pass| &pass.stages);
        let most = self.options.target.task_elements;
        let cost: i64 = wide().map(|stage| vector_cost(stage)).sum();
        // Costly elements make smaller tasks, so that a small tensor still has some for every thread. Up to
        // `FULL_TASK_COST` a task has its full size, and beyond that it shrinks in proportion, in powers of two.
        let elements = 1i64 << (most * FULL_TASK_COST / cost.max(1)).clamp(most / MOST_SHRINKAGE, most).ilog2();
        let sums_columns = shared.iter().any(|stage| stage.role() == Role::Column);
        let is_strided = stages().any(|stage| stage.strided);
        // Rows can be cut only if there is one sweep and it reduces nothing along them. A row of several runs stays
        // whole, as a chunk could straddle two.
        let chunk = match passes {
            [pass] if stages().filter(|stage| reduction(stage).is_some()).count() == shared.len() => {
                let run = pass.run();
                (run == pass.width || run.is(1)).then_some(match (is_strided, sums_columns) {
                    (true, _) => TRANSPOSED_COLUMNS,
                    (_, true) => SUMMED_COLUMNS,
                    _ => elements,
                })
            }
            _ => None,
        };
        let widest = passes.iter().map(|pass| &pass.width).max_by_key(|width| width.estimate());
        let widest = widest.cloned().unwrap_or(Dim::ONE);
        let width = chunk.map_or(widest.clone(), |chunk| widest.minimum(&chunk.into()));
        let mut height = Dim::from(elements).div_floor(&width.maximum(&Dim::ONE));
        height = height.maximum(&if sums_columns { SUMMED_ROWS } else { 1 }.into());
        // Rows that are cut into many chunks give tasks enough, so each task sums more of them and leaves fewer parts.
        if let (true, Some(chunk)) = (sums_columns, chunk) {
            height = height.maximum(&(widest.div_floor(&chunk.into()) * (SUMMED_ROWS / ENOUGH_CHUNKS)));
        }
        // A task adds its rows one after another, so their number bounds the rounding error.
        if !shared.is_empty() {
            height = height.minimum(&CHAIN_TERMS.into());
        }
        (height, chunk.map(Dim::from))
    }

    /// Combines the `shares` partial results of a sum across tasks.
    fn combine(&mut self, stage: &Stage, partials: &Memory, shares: &Dim) {
        let (Some(op), slot) = (reduction(stage), &self.region.slots[stage.writes[0]]) else { return };
        let target = self.buffer(stage.writes[0]);
        if stage.role() == Role::Total {
            let total = self.across(shares, shares, &[(op, slot.dtype)], |frame, task| {
                vec![(op, frame.code.reload(partials, &task))]
            });
            return self.code.store(&target, &Dim::ZERO, total[0]);
        }
        let columns = Window::whole(&slot.count);
        self.chains((op, slot.dtype), (1, shares, &columns), (&target, Some(Dim::ZERO)), |frame, _, block, column| {
            (frame.code.reload(partials, &(block * &slot.count + column)), Dim::ZERO)
        });
    }

    /// What a matmul with that many `rows` and `columns` does with each finished tile.
    pub fn epilogue(&mut self, group: &Group, rows: &Dim, columns: &Dim) {
        let region = self.region;
        let pass = Pass { width: columns.clone(), stages: group.stages.iter().map(|&id| &region.stages[id]).collect() };
        let window = |start: Dim, length: Dim, extent: &Dim| Window { start, length, ..Window::whole(extent) };
        let columns = window(TILE_COLUMN.into(), TILE_COLUMNS.into(), columns);
        let var = self.code.begin_for(&TILE_ROWS.into());
        let number = self.code.name(&(Dim::from(TASK_INDEX) + Dim::from(var)), rows);
        let tile = Dim::from(var) * Dim::from(TILE_STRIDE) - Dim::from(TILE_COLUMN);
        self.pass(&pass, &Row { number, columns: Some(&columns), sums: &Sums::default(), tile });
        self.code.end_for(var, &TILE_ROWS.into());
        self.code.kernel.body = self.code.take_block();
    }

    /// Sweeps one row, and puts each reduction's result where later passes or the finish will look for it.
    fn pass(&mut self, pass: &Pass, row: &Row) {
        let is_reduced = |stage: &&Stage| matches!(stage.role(), Role::Row | Role::Total);
        let reduced: Vec<&Stage> = pass.stages.iter().copied().filter(is_reduced).collect();
        let typed = |stage: &&Stage| Some((reduction(stage)?, self.region.slots[stage.writes[0]].dtype));
        let reductions: Vec<(ReduceOp, DType)> = reduced.iter().filter_map(typed).collect();
        let body = |frame: &mut Self, column: Dim| frame.elements(pass, row, column);
        let results = match row.columns {
            Some(columns) => self.sweep(columns, body),
            None => self.across(&pass.width, &pass.run(), &reductions, body),
        };
        // What a sweep defines ends with it. Only a row's single values stay in registers for later passes.
        for stage in pass.stages.iter().filter(|stage| !pass.width.is(1) || stage.in_finish) {
            self.registers.remove(&stage.writes[0]);
        }
        for (stage, result) in reduced.into_iter().zip(results) {
            let slot = stage.writes[0];
            if let (Some((memory, _)), Some(op)) = (row.sums.get(&slot), reduction(stage)) {
                self.code.accumulate(op, memory, &Dim::ZERO, result);
                continue;
            }
            self.registers.insert(slot, result);
            if self.region.slots[slot].place.is_some() {
                let buffer = self.buffer(slot);
                self.code.store(&buffer, &row.number, result);
            }
        }
    }

    /// One column of a pass. Stores come last, so that a value updated in place has been read by then.
    fn elements(&mut self, pass: &Pass, row: &Row, column: Dim) -> Terms {
        let region = self.region;
        let flat = &row.number * &pass.width + &column;
        self.column = column.clone();
        let (mut terms, mut stores) = (Terms::new(), Vec::new());
        for &stage in &pass.stages {
            let (id, slot) = (stage.writes[0], &region.slots[stage.writes[0]]);
            let (value, index) = match stage.kind {
                Kind::Product(_) => {
                    let tile = Memory::Scratch { offset: Dim::ZERO, dtype: DType::F32 };
                    (self.code.load(&tile, &(&row.tile + &column)), flat.clone())
                }
                _ => region.element(stage, &flat, self),
            };
            match (reduction(stage), stage.role()) {
                (Some(op), Role::Column) => {
                    let (memory, offset) = &row.sums[&id];
                    self.code.accumulate(op, memory, &(offset + &column), value);
                }
                (Some(op), _) => terms.push((op, value)),
                (None, _) => {
                    self.registers.insert(id, value);
                    if slot.place.is_some() {
                        stores.push((self.buffer(id), index, value));
                    } else if !pass.width.is(1) && slot.readers.iter().any(|&r| region.stages[r].level > stage.level) {
                        // It never leaves the kernel, but a later sweep reads it.
                        let scratch = self.code.scratch(in_register(slot.dtype), &pass.width);
                        self.spills.insert(id, scratch.clone());
                        stores.push((scratch, column.clone(), value));
                    }
                }
            }
        }
        for (memory, index, value) in stores {
            self.code.store(&memory, &index, value);
        }
        terms
    }
}
