//! Kernels that walk one axis in order: prefix sums, scatters, and reductions between two other axes.
//! A task owns a block of the columns after that axis, so no two tasks write the same element.

use super::frame::Frame;
use super::sweeps::{Window, runs_of};
use crate::dim::Dim;
use crate::fuse::{Span, Stage};
use crate::graph::{Op, ReduceOp};
use crate::kernel::TASK_INDEX;

/// The columns of one task.
const COLUMNS: i64 = 256;
/// Those of a task that walks so many steps that one thread should not have them all: two lines of the cache.
const FEW_COLUMNS: i64 = 32;
const MANY_STEPS: i64 = 4096;

/// A prefix sum along the last axis waits for each addition, so a task takes this many rows side by side.
const SCALAR_CHAINS: i64 = 4;

/// What one task walks.
#[derive(Clone)]
struct Share {
    tasks: Dim,
    outer: Dim,
    /// The columns before the run that `columns` lies in.
    skipped: Dim,
    columns: Window,
}

impl Share {
    fn element(&self, span: &Span, step: &Dim, column: &Dim) -> Dim {
        (&self.outer * &span.length + step) * &span.inner + &self.skipped + column
    }
}

impl Frame<'_, '_> {
    fn share(&mut self, stage: &Stage, span: &Span) -> Share {
        let (runs, run) = runs_of(&span.inner, &stage.run);
        let is_one_task = (&span.outer * &runs).is(1) && run.estimate() <= COLUMNS;
        // A symbolic length is most often that of a batch or of a graph's edges.
        let is_long = span.length.as_const().is_none_or(|length| length >= MANY_STEPS);
        let width =
            Dim::from(if is_one_task && is_long && self.options.target.has_vectors { FEW_COLUMNS } else { COLUMNS });
        let blocks = Window::blocks(&run, &width);
        let [outer, number, block] = self.task_digits([&span.outer, &runs, &blocks]);
        let columns = Window::block(&run, &width, &block);
        Share { tasks: &span.outer * runs * blocks, outer, skipped: number * run, columns }
    }

    /// The task's number as digits with these extents, the last varying fastest.
    pub fn task_digits<const N: usize>(&mut self, extents: [&Dim; N]) -> [Dim; N] {
        self.code.extents.set(TASK_INDEX, Dim::product(extents));
        let mut rest = Dim::from(TASK_INDEX);
        let mut digits = [Dim::ZERO; N];
        for position in (0..N).rev() {
            let is_first = extents[..position].iter().all(|extent| extent.is(1));
            let above = if is_first { Dim::ZERO } else { rest.div_floor(extents[position]) };
            digits[position] = self.code.name(&(&rest - &above * extents[position]), extents[position]);
            rest = above;
        }
        digits
    }

    /// A reduction by `op`, or without one a prefix sum. Gives the number of tasks.
    pub fn along(&mut self, stage: &Stage, op: Option<ReduceOp>, span: &Span) -> Dim {
        let is_scalar = op.is_none() && span.inner.is(1) && self.options.target.has_vectors;
        let chains = if is_scalar { span.outer.estimate().clamp(1, SCALAR_CHAINS) } else { 1 };
        let share = self.share(stage, &Span { outer: span.outer.div_ceil(&chains.into()), ..span.clone() });
        // Where the rows run out, the last is done again.
        let is_even = span.outer.div_exact(&chains.into()).is_some();
        let rows = (0..chains).map(|chain| &share.outer * chains + chain);
        let rows = rows.map(|row| if is_even { row } else { row.minimum(&(&span.outer - 1)) });
        let shares: Vec<Share> =
            rows.map(|row| Share { outer: self.code.name(&row, &span.outer), ..share.clone() }).collect();

        let (region, target) = (self.region, self.buffer(stage.writes[0]));
        let total = op.map(|_| &share.outer * &span.inner + &share.skipped);
        let combine = (op.unwrap_or(ReduceOp::Sum), region.slots[stage.writes[0]].dtype);
        let term = |frame: &mut Self, chain: usize, step: &Dim, column: &Dim| {
            region.element(stage, &shares[chain].element(span, step, column), frame)
        };
        self.chains(combine, (shares.len(), &span.length, &share.columns), (&target, total), term);
        self.code.kernel.body = self.code.take_block();
        share.tasks
    }

    /// Gives the number of tasks.
    pub fn scatter(&mut self, stage: &Stage, span: &Span) -> Dim {
        let (share, region) = (self.share(stage, span), self.region);
        let target = self.buffer(stage.writes[0]);
        let Op::Scatter { combine, .. } = region.graph[stage.node].op else { unreachable!("the stage is a scatter") };
        self.repeat(&Window::whole(&span.length), |frame, step| {
            frame.sweep(&share.columns, |frame, column| {
                let (value, index) = region.element(stage, &share.element(span, &step, &column), frame);
                match combine.reduction() {
                    Some(op) => _ = frame.code.accumulate(op, &target, &index, value),
                    None => frame.code.store(&target, &index, value),
                }
                Vec::new()
            });
        });
        self.code.kernel.body = self.code.take_block();
        share.tasks
    }
}
