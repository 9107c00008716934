//! Checks a loop's indices before it starts, where that lets it write to a `&mut` argument in place.
//!
//! A call that fails must leave its arguments alone, so a loop that checks indices works on a copy: of a whole
//! replay buffer, to write a few rows. But its indices often follow from its sequences and a counter alone. Those of all
//! steps are then worked out and checked first, and the loop takes them as one more sequence.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Loop, loops};
use crate::graph::{Function, Graph, Id, Node, Op, ScanOptions, ScanParts};
use crate::optimize::rebuild::rebuild;
use crate::transform::vmap;

/// The most elements of a value that is worked out ahead. All steps' indices are kept, and a larger carry would be
/// copied after all.
const AHEAD_ELEMENTS: i64 = 4096;

/// What a loop's checks need.
struct Ahead {
    checks: Vec<Id>,
    /// The part of the body that computes their indices, in order.
    nodes: Vec<Id>,
    /// The positions of the carries among those.
    carries: Vec<usize>,
}

/// `None` if no loop gains by it.
pub fn check_before_loops(function: &Function) -> Option<Function> {
    let old = &function.graph;
    let loops: FxHashMap<Id, Ahead> =
        loops(old).iter().filter_map(|(&id, own)| Some((id, ahead(function, own)?))).collect();
    let checks: FxHashSet<Id> = loops.values().flat_map(|ahead| &ahead.checks).copied().collect();
    (!loops.is_empty()).then(|| {
        rebuild(function, &mut |graph, moved, id| {
            if checks.contains(&id) {
                return Some(graph.placeholder(old[id].dtype, old.shape(id)));
            }
            let (ahead, parts) = (loops.get(&id)?, old[id].scan_parts()?);
            let (all, origin) =
                (|ids: &[Id]| ids.iter().map(|id| moved[id.index()]).collect::<Vec<_>>(), graph.origin.clone());
            let xs = [all(parts.xs), checked_indices(old, graph, moved, parts, ahead)].concat();
            let x = [all(parts.x), all(&ahead.checks)].concat();
            let options = ScanOptions { sequences: xs.len(), ..parts.options.clone() };
            let inputs = [all(parts.initial), xs, all(parts.carry), x, all(parts.next), all(parts.ys)].concat();
            Some(graph.push(Node { op: Op::Scan(options), inputs, origin, ..old[id].clone() }))
        })
    })
}

fn ahead(function: &Function, own: &Loop<'_>) -> Option<Ahead> {
    let (graph, parts) = (&function.graph, own.parts);
    let is_state = |&start: &Id| matches!(graph[graph.viewed(start)].op, Op::Input(n) if function.inputs[n].mutable);
    let checks: Vec<Id> =
        own.body.iter().copied().filter(|&id| matches!(graph[id].op, Op::CheckIndices { .. })).collect();
    if checks.is_empty() || !parts.initial.iter().any(is_state) {
        return None;
    }

    // A carry that the indices read must be carried ahead too, with all that its next value reads.
    let (mut roots, mut carries) = (checks.clone(), Vec::new());
    let nodes = loop {
        let nodes = own.needed_by(graph, &roots);
        let read: Vec<usize> = (0..parts.carry.len()).filter(|&at| nodes.contains(&parts.carry[at])).collect();
        if read == carries {
            break nodes;
        }
        roots.extend(read.iter().map(|&at| parts.next[at]));
        carries = read;
    };
    let is_cheap = |&id: &Id| {
        let node = &graph[id];
        let is_inner = node.op == Op::Placeholder && !parts.carry.contains(&id) && !parts.x.contains(&id);
        !(is_inner || node.dtype.is_float() || node.op.has_fields()) && node.count().estimate() <= AHEAD_ELEMENTS
    };
    nodes.iter().all(is_cheap).then_some(Ahead { checks, nodes, carries })
}

/// Adds the checked indices of all steps, for each check.
fn checked_indices(old: &Graph, graph: &mut Graph, moved: &[Id], parts: ScanParts<'_>, ahead: &Ahead) -> Vec<Id> {
    let mut copies: FxHashMap<Id, Id> = FxHashMap::default();
    let copy_of = |copies: &FxHashMap<Id, Id>, id: Id| copies.get(&id).copied().unwrap_or(moved[id.index()]);
    for &id in &ahead.nodes {
        let inputs = old[id].inputs.iter().map(|&input| copy_of(&copies, input)).collect();
        copies.insert(id, graph.push(Node { inputs, ..old[id].clone() }));
    }
    let sequences: Vec<usize> = (0..parts.x.len()).filter(|&at| copies.contains_key(&parts.x[at])).collect();
    let pick =
        |ids: &[Id], positions: &[usize]| positions.iter().map(|&at| copy_of(&copies, ids[at])).collect::<Vec<_>>();
    let [xs, x] = [parts.xs, parts.x].map(|ids| pick(ids, &sequences));
    let [initial, carry, next] = [parts.initial, parts.carry, parts.next].map(|ids| pick(ids, &ahead.carries));
    let ys: Vec<Id> = ahead.checks.iter().map(|&check| copy_of(&copies, old[check].inputs[0])).collect();
    let stacked = if carry.is_empty() {
        vmap(graph, &parts.options.length, &x, &xs, &ys)
    } else {
        let options = &ScanOptions { carries: carry.len(), sequences: xs.len(), ..parts.options.clone() };
        let parts = ScanParts { options, initial: &initial, xs: &xs, carry: &carry, x: &x, next: &next, ys: &ys };
        graph.scan(parts).split_off(carry.len())
    };
    let check = |(&check, indices): (&Id, Id)| {
        graph.origin_mut(indices).name = old[old[check].inputs[0]].origin.name.clone();
        graph.push(Node { inputs: vec![indices], shape: graph.shape(indices), ..old[check].clone() })
    };
    ahead.checks.iter().zip(stacked).map(check).collect()
}
