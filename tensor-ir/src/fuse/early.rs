//! Holds views and gathers that are better copied once than read where they lie.

use rustc_hash::FxHashMap;

use super::facts::Facts;
use super::held::without_reshapes;
use crate::graph::{Graph, Id, Layout, Op, is_transparent};

/// How often a strided view must be read again for a contiguous copy to pay.
const REPEATS: i64 = 8;

/// Holds each part of a tensor that would otherwise be read during or after a write to that tensor. The write can then
/// take over the tensor's memory, and moves bytes in proportion to the part. Says whether it held any.
pub fn hold_before_writes(graph: &Graph, facts: &Facts, members: &[Id], held: &mut [bool]) -> bool {
    let mut first_write: FxHashMap<Id, Id> = FxHashMap::default();
    for &id in members.iter().filter(|&&id| matches!(graph[id].op, Op::Update { .. } | Op::Scatter { .. })) {
        first_write.entry(without_reshapes(graph, graph[id].inputs[0])).or_insert(id);
    }
    if first_write.is_empty() {
        return false;
    }
    // For each node, the last node in whose stage it is computed.
    let mut computed_at: Vec<Id> = graph.ids().collect();
    let mut holds_more = false;
    for &id in members.iter().rev() {
        let (node, index) = (&graph[id], id.index());
        if matches!(node.op, Op::Slice { .. } | Op::Gather { .. }) && !held[index] {
            let whole = graph.viewed(node.inputs[0]);
            let whole = graph.widened(whole).map_or(whole, |stored| graph.viewed(stored));
            let is_overtaken = |&write: &Id| id < write && write <= computed_at[index];
            if first_write.get(&whole).is_some_and(is_overtaken)
                && node.count().estimate() < graph[whole].count().estimate()
            {
                (held[index], holds_more) = (true, true);
            }
        }
        let at = if held[index] { id } else { computed_at[index] };
        for input in facts.operands(graph, id) {
            computed_at[input.index()] = computed_at[input.index()].max(at);
        }
    }
    holds_more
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
