//! Turns a write in each step into one write of all steps' rows after the loop, if no step reads what it writes to.
//!
//! A scatter lands its terms in order, so the last write still wins. Where the rows and their indices follow from the
//! sequences and from counters, they are worked out for all steps at once, and often nothing is left of the loop.

use rustc_hash::FxHashMap;

use super::{Loop, loops};
use crate::dim::Dim;
use crate::graph::{Combine, Function, Graph, Id, MapOp, Op, OpenScan, Steps, body_of, cast};
use crate::optimize::rebuild::rebuild;
use crate::transform::vmap;

/// What becomes of one carry.
#[derive(Clone, Copy, PartialEq)]
enum Carry {
    Stays,
    /// An integer to which each step adds this, and which so becomes a sequence.
    Counts(Id),
    /// It is only written, by this scatter.
    Written(Id),
}

/// `None` if no loop gains by it.
pub fn write_after_loops(function: &Function) -> Option<Function> {
    let (old, mut loops) = (&function.graph, loops(&function.graph));
    let kinds = |own: &Loop<'_>| (0..own.parts.carry.len()).map(|at| kind(old, own, at)).collect::<Vec<_>>();
    loops.retain(|_, own| kinds(own).iter().any(|kind| matches!(kind, Carry::Written(_))));
    let mut fields: FxHashMap<Id, Vec<Id>> = FxHashMap::default();
    (!loops.is_empty()).then(|| {
        rebuild(function, &mut |graph, moved, id| {
            if let Some(own) = loops.get(&id) {
                fields.insert(id, taken_apart(graph, moved, own, &kinds(own)));
            }
            let Op::Field(field) = old[id].op else { return None };
            let value = fields.get(&old[id].inputs[0])?[field];
            Some(graph.reshape(value, old.shape(id)))
        })
    })
}

fn without_reshapes(graph: &Graph, mut id: Id) -> Id {
    while graph[id].op == Op::Reshape {
        id = graph[id].inputs[0];
    }
    id
}

fn kind(graph: &Graph, own: &Loop<'_>, at: usize) -> Carry {
    let (parts, id) = (own.parts, without_reshapes(graph, own.parts.next[at]));
    let is_carry = |x: Id| without_reshapes(graph, x) == parts.carry[at];
    match (&graph[id].op, &graph[id].inputs[..]) {
        (Op::Map(MapOp::Add), &[carry, step]) if is_carry(carry) && !own.contains(step) => {
            let is_number =
                graph[id].dtype.is_integer() && graph[id].shape.is_empty() && graph[parts.carry[at]].shape.is_empty();
            if is_number { Carry::Counts(step) } else { Carry::Stays }
        }
        (Op::Scatter { combine: Combine::Replace, .. }, &[base, indices, rows]) if is_carry(base) => {
            let others = [&parts.next[..at], &parts.next[at + 1..], parts.ys, &[indices, rows]].concat();
            let is_read = own.needed_by(graph, &others).contains(&parts.carry[at]);
            // All steps' rows must take no more memory than there is already: as the carry, or as a sequence.
            let fits = (graph[rows].count() * &parts.options.length).at_most(&graph[base].count())
                || parts.x.iter().any(|&x| x == graph.viewed(rows) && graph[x].count() == graph[rows].count());
            if fits && !is_read { Carry::Written(id) } else { Carry::Stays }
        }
        _ => Carry::Stays,
    }
}

/// Adds what stands for the loop, and gives the value of each of its fields.
fn taken_apart(g: &mut Graph, moved: &[Id], own: &Loop<'_>, kinds: &[Carry]) -> Vec<Id> {
    let (parts, new) = (own.parts, |id: Id| moved[id.index()]);
    let (length, reverse) = (&parts.options.length, parts.options.reverse);
    let [xs, x, ys] = [parts.xs, parts.x, parts.ys].map(|ids| ids.iter().copied().map(new).collect());
    let mut rest = OpenScan { xs, x, ys, ..OpenScan::default() };
    let mut last: Vec<Id> = parts.initial.iter().copied().map(new).collect();
    for (at, &kind) in kinds.iter().enumerate() {
        let carry = new(parts.carry[at]);
        if kind == Carry::Stays {
            rest.bind_carry(carry, last[at]);
            rest.set_next(carry, new(parts.next[at]));
        } else if let Carry::Counts(step) = kind {
            let (steps, all) = (g.iota(length.clone()), g.size(length.clone()));
            let steps = if reverse { g.flip(steps, 0) } else { steps };
            rest.xs.push(counted(g, last[at], new(step), steps));
            rest.x.push(carry);
            last[at] = counted(g, last[at], new(step), all);
        }
    }

    // Each write's indices and rows for all steps: at once if they can be, and else stacked by the loop.
    let written = kinds
        .iter()
        .enumerate()
        .filter_map(|(at, kind)| if let Carry::Written(id) = kind { Some((at, new(*id))) } else { None });
    let written: Vec<(usize, Id)> = written.collect();
    let operands: Vec<Id> = written.iter().flat_map(|&(_, id)| [unstretched(g, id), g[id].inputs[2]]).collect();
    let (free, bound): (Vec<Id>, Vec<Id>) = operands.iter().partition(|&&operand| is_mappable(g, &rest, operand));
    let mut stacked: FxHashMap<Id, Id> = free.iter().copied().zip(vmap(g, length, &rest.x, &rest.xs, &free)).collect();
    rest.ys.extend(&bound);
    let mut fields = rest.close(g, length.clone(), reverse, Steps::All).into_iter();
    for at in (0..kinds.len()).filter(|&at| kinds[at] == Carry::Stays) {
        last[at] = fields.next().expect("each carry has a field");
    }
    last.extend(fields.by_ref().take(parts.ys.len()));
    stacked.extend(bound.into_iter().zip(fields));

    for (&(at, id), operands) in written.iter().zip(operands.chunks(2)) {
        let Op::Scatter { axis, combine } = g[id].op else { unreachable!("`kind` found it to be one") };
        g.origin = g[id].origin.clone();
        let [indices, rows] = [0, 1].map(|operand| in_a_row(g, stacked[&operands[operand]], axis, reverse));
        let (base, indices) = (g.reshape(last[at], g.shape(id)), g.broadcast(indices, &g.shape(rows)));
        last[at] = g.scatter(combine, base, indices, rows, axis);
    }
    last
}

/// `first + step * steps`.
fn counted(g: &mut Graph, first: Id, step: Id, steps: Id) -> Id {
    let steps = cast(g, steps, g[first].dtype);
    let [first, step] = [first, step].map(|x| g.broadcast(x, &g.shape(steps)));
    let moved = g.map(MapOp::Mul, &[step, steps]);
    g.map(MapOp::Add, &[first, moved])
}

/// A scatter's indices, before they are repeated along the rows that they move.
fn unstretched(g: &Graph, scatter: Id) -> Id {
    let indices = g[scatter].inputs[1];
    match (&g[scatter].op, &g[indices].op) {
        (&Op::Scatter { axis, .. }, Op::Expand) if g[g[indices].inputs[0]].shape[axis] == g[indices].shape[axis] => {
            g[indices].inputs[0]
        }
        _ => indices,
    }
}

/// Whether `value` needs no carry, and nothing that is larger than itself or more than element-wise work.
fn is_mappable(g: &Graph, rest: &OpenScan, value: Id) -> bool {
    let is_plain = |&id: &Id| {
        let op = &g[id].op;
        let is_small = g[id].count().at_most(&g[value].count());
        rest.x.contains(&id) || op.is_view() || is_small && matches!(op, Op::Map(_) | Op::CheckIndices { .. })
    };
    body_of(g, &[&rest.carry[..], &rest.x].concat(), &[value]).iter().all(is_plain)
}

/// The steps of `stacked` one after another along `axis` of each, in the order in which they were taken.
fn in_a_row(g: &mut Graph, stacked: Id, axis: usize, reverse: bool) -> Id {
    let stacked = if reverse { g.flip(stacked, 0) } else { stacked };
    let mut shape: Vec<Dim> = g.shape(stacked).to_vec();
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order[..=axis].rotate_left(1);
    let (beside, steps) = (g.permute(stacked, &order), shape.remove(0));
    shape[axis] = steps * &shape[axis];
    g.reshape(beside, shape)
}
