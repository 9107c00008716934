//! Makes the slots and stages of a region, in the order of its nodes.

use rustc_hash::FxHashMap;
use tensor_abi::{DType, Probe, Resolve};

use super::facts::Facts;
use super::held::{Held, row_tokens, without_reshapes};
use super::region::{Border, Region, SlotId};
use super::stage::{Kind, Pattern, SlotOffset, Span, Stage};
use super::survey::survey;
use crate::dim::Dim;
use crate::graph::{Callee, Combine, Id, Op, ScanParts, is_short_reduction};
use crate::routines::attention::AttentionOptions;

/// A matrix of this many rows has its columns summed by several tasks, even if it is one of many, as the pixels of each
/// image are in a norm. Combining their parts, on one thread, then takes little time beside making them.
const TALL: i64 = 256;

struct Stager<'r, 'a> {
    region: &'r mut Region<'a>,
    border: &'r Border,
    held: &'r Held,
    /// The node that reads each result of an operator that has several.
    fields: FxHashMap<(Id, usize), Id>,
}

pub fn build(region: &mut Region, facts: &Facts, border: &Border, held: &Held) {
    let graph = region.graph;
    let mut stager = Stager { region, border, held, fields: FxHashMap::default() };
    for (id, place) in &border.inputs {
        let slot = stager.hold(*id);
        stager.region.slots[slot].place = Some(place.clone());
    }
    for &id in &held.members {
        match graph[id].op {
            // Two nodes for one field, which only a switched-off merge leaves, share a slot.
            Op::Field(field) => match *stager.fields.entry((graph[id].inputs[0], field)).or_insert(id) {
                first if first != id => stager.region.slot_of[id.index()] = stager.region.slot_of[first.index()],
                _ if held.held[id.index()] => _ = stager.hold(id),
                _ => {}
            },
            _ if held.held[id.index()] => _ = stager.hold(id),
            _ => {}
        }
    }
    let finite = || Probe::Finite { allows_infinity: facts.options.allows_infinity };
    let inputs = border.inputs.iter().map(|(id, _)| *id).filter(|_| border.depth == 0);
    for id in inputs.filter(|id| facts.probed[id.index()]) {
        stager.inspect(id, finite(), id, &[]);
    }
    for &id in &held.members {
        stager.node(id, facts);
        if let Some(operands) = held.shown.get(&id) {
            stager.inspect(id, finite(), id, operands);
        }
    }
    for (number, (export, claimed)) in border.exports.iter().zip(&held.exported).enumerate() {
        let value = export.value;
        let claimed = claimed.map(|id| stager.slot(id)).filter(|&slot| stager.region.slots[slot].export.is_none());
        if let Some(slot) = claimed {
            stager.region.slots[slot].export = Some(number);
        } else if export.replaces != Some(without_reshapes(graph, value)) {
            let slot = stager.region.add_slot(value, graph[value].dtype, graph[value].count());
            stager.region.slots[slot].export = Some(number);
            stager.elements(value, Kind::Fill(value), slot, graph[value].count());
        }
    }
}

fn span(shape: &[Dim], first: usize, last: usize) -> Span {
    let (outer, inner) = (Dim::product(&shape[..first]), Dim::product(&shape[last + 1..]));
    Span { outer, length: Dim::product(&shape[first..=last]), inner }
}

/// Collects the slots that a routine touches.
struct Slots(Vec<SlotId>);

impl Resolve<Dim, SlotOffset> for Slots {
    type Integer = ();
    type Pointer = ();
    fn integer(&mut self, _: &Dim) {}
    fn pointer(&mut self, operand: &SlotOffset) {
        self.0.push(operand.slot);
    }
}

impl Stager<'_, '_> {
    fn hold(&mut self, id: Id) -> SlotId {
        let node = &self.region.graph[id];
        let slot = self.region.add_slot(id, node.dtype, node.count());
        self.region.slot_of[id.index()] = Some(slot);
        slot
    }

    /// The slot that holds the elements of `id` in order.
    fn slot(&self, id: Id) -> SlotId {
        let held = [id, without_reshapes(self.region.graph, id)].map(|id| self.region.slot_of[id.index()]);
        held[0].or(held[1]).expect("a value that is read whole is held")
    }

    fn node(&mut self, id: Id, facts: &Facts) {
        let graph = self.region.graph;
        let node = &graph[id];
        match (&node.op, node.scan_parts()) {
            (_, Some(parts)) => self.scan(id, parts, facts),
            (Op::Call(callee), _) => self.call(id, callee),
            (Op::Print(_), _) => self.inspect(id, Probe::Print, node.inputs[1], row_tokens(graph, id).as_slice()),
            (Op::CheckIndices { bound, ignore }, _) => {
                self.inspect(id, Probe::Indices { bound: bound.clone(), ignore: *ignore }, node.inputs[0], &[]);
            }
            _ => {}
        }
        let Some(slot) = self.region.slot_of[id.index()] else { return };
        let input = |position: usize| &graph[node.inputs[position]];
        let (kind, count) = match &node.op {
            Op::Field(_) => return,
            Op::Print(_) | Op::After => return self.start_from(id, node.inputs[0], slot),
            Op::Concat { .. } => return self.concat(id, id, vec![Dim::ZERO; node.shape.len()]),
            Op::Matmul => {
                let (product, mut slots) = (self.region.product(id), Slots(Vec::new()));
                product.resolve(&mut slots);
                return self.whole(id, Kind::Product(Box::new(product)), vec![slot], slots.0);
            }
            Op::Reduce { op, axes } if !is_short_reduction(&input(0).shape, axes) => {
                (Kind::Reduce(*op, span(&input(0).shape, axes[0], axes[axes.len() - 1])), input(0).count())
            }
            &Op::Cumsum { axis } => (Kind::Cumsum(span(&node.shape, axis, axis)), node.count()),
            &Op::Scatter { axis, .. } => {
                if !self.is_only_read_back(id, axis, facts) {
                    self.start_from(id, node.inputs[0], slot);
                }
                (Kind::Scatter(axis, span(&input(1).shape, axis, axis)), input(1).count())
            }
            Op::Update { starts } => {
                self.start_from(id, node.inputs[0], slot);
                let steps = vec![1; starts.len()];
                (Kind::Piece { source: node.inputs[1], starts: starts.clone(), steps }, input(1).count())
            }
            Op::Pad { axis, start, step } => {
                self.elements(id, Kind::Zero, slot, node.count());
                let (mut starts, mut steps) = (vec![Dim::ZERO; node.shape.len()], vec![1; node.shape.len()]);
                (starts[*axis], steps[*axis]) = (start.clone(), *step);
                (Kind::Piece { source: node.inputs[0], starts, steps }, input(0).count())
            }
            _ => (Kind::Compute, node.count()),
        };
        let is_tall = |span: &Span| span.length.estimate() >= TALL && span.inner.estimate() <= span.length.estimate();
        let batched = facts.options.shapes_for_vectors() && matches!(&kind, Kind::Reduce(_, span) if is_tall(span));
        if let Some(stage) = self.elements(id, kind, slot, count) {
            stage.batched = batched;
        }
    }

    /// Adds a stage that visits `count` elements one by one, unless there are none.
    fn elements(&mut self, id: Id, kind: Kind, slot: SlotId, count: Dim) -> Option<&mut Stage> {
        if count.is(0) {
            return None;
        }
        let mut stage = Stage::new(id, kind, vec![slot], count);
        survey(self.region, &mut stage);
        self.region.stages.push(stage);
        self.region.stages.last_mut()
    }

    /// Adds a stage that reads its operands as whole blocks of memory.
    fn whole(&mut self, id: Id, kind: Kind, writes: Vec<SlotId>, reads: Vec<SlotId>) {
        let mut stage = Stage::new(id, kind, writes, self.region.graph[id].count());
        stage.reads = reads.into_iter().map(|slot| (slot, Pattern::Other)).collect();
        stage.nodes = vec![id];
        self.region.stages.push(stage);
    }

    fn inspect(&mut self, id: Id, probe: Probe<Dim>, value: Id, operands: &[Id]) {
        let values: Vec<(Id, SlotId)> = [value].iter().chain(operands).map(|&id| (id, self.slot(id))).collect();
        let reads = values.iter().map(|&(_, slot)| slot).collect();
        self.whole(id, Kind::Inspect(probe, values), Vec::new(), reads);
    }

    /// Whether a scatter is read only where it has written, so that its base is never seen. That is how the gradient of
    /// an indexed write finds which of equal indices won.
    fn is_only_read_back(&self, id: Id, axis: usize, facts: &Facts) -> bool {
        let (graph, node) = (self.region.graph, &self.region.graph[id]);
        let reads = |&&reader: &&Id| facts.operands(graph, reader).any(|operand| operand == id);
        let reads_back =
            |&reader: &Id| graph[reader].op == Op::Gather { axis } && graph[reader].inputs == [id, node.inputs[1]];
        matches!((&node.op, &graph[node.inputs[0]].op), (Op::Scatter { combine: Combine::Replace, .. }, Op::Const(_)))
            && !facts.probed[id.index()]
            && self.border.exports.iter().all(|export| export.value != id)
            && self.held.members.iter().filter(reads).all(reads_back)
    }

    /// Fills `slot` with `base`, for later stages to change.
    fn start_from(&mut self, id: Id, base: Id, slot: SlotId) {
        let graph = self.region.graph;
        let count = self.region.slots[slot].count.clone();
        let held = self.region.slot_of[without_reshapes(graph, base).index()];
        let kind = held.filter(|&held| self.region.slots[held].count == count).map_or(Kind::Fill(base), Kind::Copy);
        self.elements(id, kind, slot, count);
    }

    /// Writes the parts of `id`, which lies from `starts` in the held concatenation `whole`.
    fn concat(&mut self, whole: Id, id: Id, mut starts: Vec<Dim>) {
        let graph = self.region.graph;
        let Op::Concat { axis } = graph[id].op else { return };
        for &part in &graph[id].inputs {
            if matches!(graph[part].op, Op::Concat { .. }) && self.region.slot_of[part.index()].is_none() {
                self.concat(whole, part, starts.clone());
            } else if !self.held.embedded.contains_key(&without_reshapes(graph, part)) {
                let kind = Kind::Piece { source: part, starts: starts.clone(), steps: vec![1; starts.len()] };
                self.elements(whole, kind, self.slot(whole), graph[part].count());
            }
            starts[axis] = &starts[axis] + &graph[part].shape[axis];
        }
    }

    /// Where a result of `whole` goes, even if nothing reads it. A loop's carry then goes by its placeholder's name.
    fn field(&mut self, whole: Id, field: usize, dtype: DType, count: Dim) -> SlotOffset {
        let (slot, offset) = match self.fields.get(&(whole, field)) {
            None => {
                let carry = self.region.graph[whole].scan_parts().and_then(|parts| parts.carry.get(field).copied());
                (self.region.add_slot(carry.unwrap_or(whole), dtype, count), Dim::ZERO)
            }
            Some(&id) => match self.held.embedded.get(&id) {
                Some((parent, offset)) => (self.slot(*parent), offset.clone()),
                None => (self.slot(id), Dim::ZERO),
            },
        };
        SlotOffset { slot, offset }
    }

    fn call(&mut self, id: Id, callee: &Callee) {
        let graph = self.region.graph;
        let types = callee.results(&graph.nodes(&graph[id].inputs)).into_iter().enumerate();
        let results: Vec<SlotOffset> =
            types.map(|(field, (dtype, shape))| self.field(id, field, dtype, Dim::product(shape.iter()))).collect();
        let mut touched = Slots(Vec::new());
        let kind = if let Some(options) = AttentionOptions::of(callee) {
            let attention = self.region.attention(id, options, &results);
            attention.resolve(&mut touched);
            Kind::Attention(Box::new(attention))
        } else {
            let call = self.region.call(id, callee, &results);
            touched.0.extend(call.buffers.iter().map(|buffer| buffer.slot));
            Kind::Call(Box::new(call))
        };
        let mut writes: Vec<SlotId> = results.iter().map(|result| result.slot).collect();
        writes.sort_unstable();
        writes.dedup();
        touched.0.retain(|slot| !writes.contains(slot));
        self.whole(id, kind, writes, touched.0);
    }

    fn scan(&mut self, id: Id, parts: ScanParts, facts: &Facts) {
        let (graph, body) = (self.region.graph, &facts.bodies[&id]);
        let (mut carries, mut ys, mut writes, mut reads) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (field, (&initial, &borrowed)) in parts.initial.iter().zip(&body.borrowed).enumerate() {
            if borrowed {
                carries.push(self.slot(initial));
                reads.push(carries[field]);
            } else {
                carries.push(self.field(id, field, graph[initial].dtype, graph[initial].count()).slot);
                self.start_from(id, initial, carries[field]);
                writes.push(carries[field]);
            }
        }
        for (field, &y) in (carries.len()..).zip(parts.ys) {
            let count = graph[y].count() * &parts.options.length;
            let slot = self.field(id, field, graph[y].dtype, count.clone()).slot;
            // The loop of its gradient takes the same steps, and so never sees the rows that this one leaves unwritten.
            let is_seen = |stack: &&Id| facts.read_whole[stack.index()] || facts.probed[stack.index()];
            if let Some(&stack) = self.fields.get(&(id, field)).filter(is_seen).filter(|_| parts.is_counted()) {
                self.elements(stack, Kind::Zero, slot, count);
            }
            ys.push(slot);
        }
        let xs: Vec<SlotId> = parts.xs.iter().map(|&x| self.slot(x)).collect();
        reads.extend(xs.iter().copied().chain(body.captures.iter().map(|&capture| self.slot(capture))));
        writes.extend(&ys);
        self.whole(id, Kind::Loop { carries, xs, ys }, writes, reads);
    }
}
