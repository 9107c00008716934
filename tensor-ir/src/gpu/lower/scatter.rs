//! Scatters. Atomic additions would round in a different order on every run, so each element of the target has one
//! owner, which goes through the indices in order and takes the terms that are its own.

use tensor_abi::DType;

use super::elements::{Elements, Position, array_of};
use super::{THREADS, lanes_for};
use crate::dim::Dim;
use crate::fuse::{Region, Span, Stage};
use crate::gpu::build::{self, Builder, Built, Context};
use crate::gpu::form::Expr;
use crate::gpu::sizes::{div_ceil, power_of_two};
use crate::graph::Op;

/// The indices that each thread looks at in one round of a listed scatter.
const INDICES_A_THREAD: i64 = 4;

/// Up to this many indices, going through all of them is faster than listing one's own first.
const FEW_INDICES: i64 = 16;

struct Scatter<'r> {
    region: &'r Region<'r>,
    stage: &'r Stage,
    span: &'r Span,
    /// The target's extent along the axis.
    extent: Dim,
}

pub fn scatter(context: Context, region: &Region, stage: &Stage, axis: usize, span: &Span) -> Built {
    let node = &region.graph[stage.node];
    let scatter = Scatter { region, stage, span, extent: node.shape[axis].clone() };
    let indices = &region.graph[node.inputs[1]];
    let source = if indices.op == Op::Expand { &region.graph[indices.inputs[0]] } else { indices };
    let moves_rows = source.shape[axis + 1..].iter().all(|extent| extent.is(1));
    match context.sizes.bound(&span.length) {
        // Any index would fail its check.
        _ if context.sizes.bound(&scatter.extent) == 0 => Builder::new(context, THREADS).finish("scatter", Dim::ZERO),
        length if moves_rows && length > FEW_INDICES => scatter.listed(context),
        _ => scatter.direct(context),
    }
}

impl Scatter<'_> {
    fn position(&self, b: &mut Builder, outer: &Expr, step: &Expr, vector: &Expr, lanes: i64) -> Position {
        let Span { outer: batches, length, inner } = self.span;
        let row = b.index(outer.clone(), batches) * length + b.index(step.clone(), length);
        Position::in_row(row, inner, vector.clone(), lanes)
    }

    /// The index along the axis that the term at `at` goes to.
    fn destination(&self, b: &mut Builder, at: &Position) -> Expr {
        let (_, target) = Elements::new(b, self.region, at).element(self.stage);
        let target = b.evaluate(&target, 0);
        let [_, along, _] = b.digits(&target, [&self.span.outer, &self.extent, &self.span.inner]);
        along
    }

    fn land(&self, b: &mut Builder, at: &Position) {
        let mut elements = Elements::new(b, self.region, at);
        let ((mut terms, target), lanes) = (elements.element(self.stage), elements.lanes());
        let array = array_of(b, self.region, self.stage.writes[0]);
        if let Op::Scatter { combine, .. } = self.region.graph[self.stage.node].op
            && let Some(op) = combine.reduction()
        {
            let old = b.load_lanes(array, &target, &lanes);
            terms = old.iter().zip(&terms).map(|(a, b)| build::map(op.combine(), array.dtype, &[a, b])).collect();
        }
        b.store_lanes(array, &target, &lanes, &terms);
    }

    /// How many owners to share the axis among, if each makes `each` of the `wanted` threads or workgroups.
    fn owners(&self, context: Context, wanted: i64, each: i64) -> i64 {
        let [length, extent] = [&self.span.length, &self.extent].map(|size| context.sizes.bound(size));
        div_ceil(wanted, each).min(extent).min(length).max(1)
    }

    /// A thread for each column and owner.
    fn direct(&self, context: Context) -> Built {
        let Span { outer, length, inner } = self.span;
        let owners = self.owners(context, context.hardware.busy_threads(), context.sizes.bound(&(outer * inner)));
        let (mut b, count) = (Builder::new(context, THREADS / 2), outer * inner * owners);
        let number = b.name(b.group() * b.threads + b.thread());
        let is_inside = number.less(b.size(&count));
        b.when(&is_inside, |b| {
            let [outer, owner, column] = b.digits(&number, [outer, &owners.into(), inner]);
            let length = b.size(length);
            b.repeat([0.into(), length, 1.into()], |b, step| {
                let at = self.position(b, &outer, &step, &column, 1);
                let is_own = (self.destination(b, &at) % owners).equals(&owner);
                b.when(&is_own, |b| self.land(b, &at));
            });
        });
        let groups = count.div_ceil(&b.threads.into());
        b.finish("scatter", groups)
    }

    /// For indices that move whole rows, as an embedding's gradient does. A workgroup lists the steps that it owns,
    /// and then walks only those. Narrow rows leave room for several teams, which share them out again.
    fn listed(&self, context: Context) -> Built {
        let Span { outer, length, inner } = self.span;
        let lanes = lanes_for(context, context.sizes.bound(&self.stage.count), inner);
        let vectors = inner.div_floor(&lanes.into());
        let team = power_of_two(context.sizes.bound(&vectors)).min(THREADS);
        let (teams, strips) = (THREADS / team, vectors.div_ceil(&team.into()));
        let owners =
            self.owners(context, 4 * context.hardware.multiprocessors, context.sizes.bound(&(outer * &strips)));

        let mut b = Builder::new(context, THREADS);
        let [batch, owner, strip] = b.digits(&b.group(), [outer, &owners.into(), &strips]);
        let (vector, is_inside) = b.clamp(strip * team + b.thread() % team, &vectors, false);
        let round = THREADS * INDICES_A_THREAD;
        let (steps, destinations) = (b.shared(DType::I32, round), b.shared(DType::I32, round));
        let end = b.size(length);
        b.repeat([0.into(), end, round.into()], |b, first| {
            let mut found = Vec::new();
            for own in 0..INDICES_A_THREAD {
                let (step, exists) = b.clamp(&first + b.thread() * INDICES_A_THREAD + own, length, false);
                let at = self.position(b, &batch, &step, &0.into(), 1);
                let destination = self.destination(b, &at);
                found.push((b.name(exists & (&destination % owners).equals(&owner)), step, destination));
            }
            let count = found.iter().fold(Expr::from(0), |count, (is_own, ..)| count + is_own.select(1, 0));
            let (mut place, total) = b.count_before(&count);
            for (is_own, step, destination) in found {
                b.when(&is_own, |b| {
                    b.store(steps, &place, &step);
                    b.store(destinations, &place, &destination);
                });
                place = b.name(place + is_own.select(1, 0));
            }
            b.barrier();
            b.repeat([0.into(), total, 1.into()], |b, entry| {
                let is_own = (b.load(destinations, &entry) / owners % teams).equals(b.thread() / team);
                b.when(&(is_own & &is_inside), |b| {
                    let step = b.load(steps, &entry);
                    let at = self.position(b, &batch, &step, &vector, lanes);
                    self.land(b, &at);
                });
            });
        });
        b.finish("scatter", outer * strips * owners)
    }
}
