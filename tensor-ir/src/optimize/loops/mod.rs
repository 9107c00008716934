//! Makes loops that write rows of a large carry, such as a replay buffer, cost no more than those rows.
//!
//! `writes` takes the write out of a loop that never reads the carry. `checks` lets any other write in place. Both
//! touch only outermost loops that take all their steps, since what leaves a branch would run though it is not taken.

mod checks;
mod writes;

use rustc_hash::FxHashMap;

use crate::graph::{Closure, Graph, Id, Op, ScanParts, ancestors};
pub use checks::check_before_loops;
pub use writes::write_after_loops;

/// A loop that scatters, and its body in order.
struct Loop<'a> {
    parts: ScanParts<'a>,
    body: Vec<Id>,
}

impl Loop<'_> {
    fn contains(&self, id: Id) -> bool {
        self.body.binary_search(&id).is_ok()
    }

    /// The part of the body that `roots` need, in order.
    fn needed_by(&self, graph: &Graph, roots: &[Id]) -> Vec<Id> {
        ancestors(roots, |id| self.contains(id).then(|| &graph[id].inputs[..]))
    }
}

/// The loops that may be changed: each shares no node with the body of another, except with those inside it.
fn loops(graph: &Graph) -> FxHashMap<Id, Loop<'_>> {
    let scatters = |id: &Id| matches!(graph[*id].op, Op::Scatter { .. });
    if !graph.ids().any(|id| scatters(&id)) {
        return FxHashMap::default();
    }
    let each = |id: Id| Some((id, Loop { parts: graph[id].scan_parts()?, body: Closure::of(&graph[id])?.body(graph) }));
    let mut all: FxHashMap<Id, Loop<'_>> = graph.ids().filter_map(each).collect();
    let is_apart = |id: Id, own: &Loop<'_>| {
        let shares =
            |other: &Loop<'_>| other.contains(id) || own.parts.carry.iter().any(|&carry| other.contains(carry));
        all.iter().all(|(&other, its)| other == id || own.contains(other) || !shares(its))
    };
    let fits =
        |&(&id, own): &(&Id, &Loop<'_>)| !own.parts.is_counted() && own.body.iter().any(scatters) && is_apart(id, own);
    let chosen: Vec<Id> = all.iter().filter(fits).map(|(&id, _)| id).collect();
    all.retain(|id, _| chosen.contains(id));
    all
}
