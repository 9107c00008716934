//! Holds views and gathers that are better copied once than read where they lie.

use rustc_hash::FxHashMap;

use super::facts::Facts;
use super::held::without_reshapes;
use crate::graph::{Graph, Id, Layout, Op, is_transparent};

/// How often a strided view must be read again for a contiguous copy to pay.
const REPEATS: i64 = 8;

/// Holds what would otherwise read a part of a tensor during or after a write to that tensor. The write can then take
/// over the tensor's memory, and moves bytes in proportion to the part. Says whether it held any.
pub fn hold_before_writes(graph: &Graph, facts: &Facts, members: &[Id], exports: &[Id], held: &mut [bool]) -> bool {
    let mut first_write: FxHashMap<Id, Id> = FxHashMap::default();
    for &id in members.iter().filter(|&&id| matches!(graph[id].op, Op::Update { .. } | Op::Scatter { .. })) {
        first_write.entry(without_reshapes(graph, graph[id].inputs[0])).or_insert(id);
    }
    let (size, mut holds_more) = (|id: Id| graph[id].count().estimate(), false);
    // What is written comes first: it is one copy, however many parts it is made from, as a stencil's is.
    for Overtaken { part, whole, write, .. } in
        overtaken(graph, facts, (members, exports), held, &first_write).into_iter().filter(|own| own.during)
    {
        let written = graph[write].inputs[graph[write].inputs.len() - 1];
        if size(written) <= size(part) && size(part) < size(whole) {
            (held[written.index()], holds_more) = (true, true);
        }
    }
    for Overtaken { part, whole, .. } in overtaken(graph, facts, (members, exports), held, &first_write) {
        // A larger part is no cheaper to copy than the whole, of which other parts may be needed too.
        if size(part) <= size(whole) / 2 {
            (held[part.index()], holds_more) = (true, true);
        }
    }
    holds_more
}

/// A slice or a gather of `whole` that is read `during` the write to that, or after it.
struct Overtaken {
    part: Id,
    whole: Id,
    write: Id,
    during: bool,
}

fn overtaken(
    graph: &Graph,
    facts: &Facts,
    (members, exports): (&[Id], &[Id]),
    held: &[bool],
    first_write: &FxHashMap<Id, Id>,
) -> Vec<Overtaken> {
    if first_write.is_empty() {
        return Vec::new();
    }
    // For each node, the last node in whose stage it is computed. An export that is not held is computed after them all.
    let (mut computed_at, mut found) = (graph.ids().collect::<Vec<Id>>(), Vec::new());
    for export in exports {
        computed_at[export.index()] = Id(graph.len() as u32);
    }
    for &part in members.iter().rev() {
        let mut at = if held[part.index()] { part } else { computed_at[part.index()] };
        if matches!(graph[part].op, Op::Slice { .. } | Op::Gather { .. }) {
            let whole = graph.viewed(graph[part].inputs[0]);
            let whole = graph.widened(whole).map_or(whole, |stored| graph.viewed(stored));
            if let Some(&write) = first_write.get(&whole).filter(|&&write| part < write && write <= at) {
                found.push(Overtaken { part, whole, write, during: write == at });
                // The larger parts that it is cut from are not reported too.
                at = part;
            }
        }
        for input in facts.operands(graph, part) {
            computed_at[input.index()] = computed_at[input.index()].max(at);
        }
    }
    found
}

/// Holds a view that is broadcast and not contiguous, so that vectors load it whole: one coordinate of all points, or
/// a group's mean repeated for each of its channels.
pub fn hold_strided(graph: &Graph, facts: &Facts, members: &[Id], held: &mut [bool]) -> bool {
    let mut holds_more = false;
    for &id in members.iter().filter(|&&id| graph[id].op == Op::Expand && !facts.free[id.index()]) {
        let (shape, view) = (&graph[id].shape, graph[id].inputs[0]);
        if let Some(last) = shape.iter().rposition(|extent| !extent.is(1))
            && !held[view.index()]
            && is_transparent(graph, view)
            && graph[id].count().estimate() >= graph[view].count().estimate().saturating_mul(REPEATS)
            && let Ok(layout) = Layout::of(graph, &|id| held[id.index()], view)
            && layout.stride(last).is_none_or(|stride| !stride.is(0) && !stride.is(1))
        {
            (held[view.index()], holds_more) = (true, true);
        }
    }
    holds_more
}
