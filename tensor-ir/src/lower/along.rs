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

/// What one task walks.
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
        let blocks = Window::blocks(&run, &COLUMNS.into());
        let [outer, number, block] = self.task_digits([&span.outer, &runs, &blocks]);
        let columns = Window::block(&run, &COLUMNS.into(), &block);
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
        let (share, region) = (self.share(stage, span), self.region);
        let target = self.buffer(stage.writes[0]);
        let total = op.map(|_| &share.outer * &span.inner + &share.skipped);
        let combine = (op.unwrap_or(ReduceOp::Sum), region.slots[stage.writes[0]].dtype);
        self.chain(combine, (&span.length, &share.columns), (&target, total), |frame, step, column| {
            region.element(stage, &share.element(span, step, column), frame)
        });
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
