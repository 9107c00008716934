//! Removes what no result needs, and runs a loop once where differentiation made a second copy of it.

use rustc_hash::FxHashMap;

use crate::graph::{Function, Graph, Id, Node, Op};

pub fn prune(function: &Function) -> Function {
    let graph = &function.graph;
    let first_copy = first_copies(graph);
    let whole = |node: &Node| first_copy.get(&node.inputs[0]).copied().unwrap_or(node.inputs[0]);
    // For each loop that stays, the per-step values that something reads stacked.
    let mut stacked: FxHashMap<Id, Vec<Id>> = FxHashMap::default();
    let mut live = vec![false; graph.len()];
    for root in function.roots() {
        live[root.index()] = true;
    }
    for id in graph.ids().rev() {
        if !live[id.index()] {
            continue;
        }
        let node = &graph[id];
        if let Some(y) = stacked_value(graph, node) {
            let ys = stacked.entry(whole(node)).or_default();
            if !ys.contains(&y) {
                ys.insert(0, y);
            }
        }
        match node.op {
            _ if let Some(value) = checkpointed(graph, node) => live[value.index()] = true,
            Op::Field(_) => live[whole(node).index()] = true,
            _ => needed(node, stacked.get(&id)).for_each(|input| live[input.index()] = true),
        }
    }

    let mut pruned = Graph::default();
    let mut moved = vec![Id(0); graph.len()];
    for id in graph.ids().filter(|id| live[id.index()]) {
        let node = &graph[id];
        let mut op = node.op.clone();
        let inputs: Vec<Id> = match &mut op {
            _ if let Some(value) = checkpointed(graph, node) => vec![moved[value.index()]],
            Op::Field(field) => {
                if let (Some(y), Op::Scan(options)) = (stacked_value(graph, node), &graph[node.inputs[0]].op) {
                    *field = options.carries + stacked[&whole(node)].iter().take_while(|&&other| other != y).count();
                }
                vec![moved[whole(node).index()]]
            }
            _ => needed(node, stacked.get(&id)).map(|input| moved[input.index()]).collect(),
        };
        moved[id.index()] = if matches!(op, Op::Detach | Op::WithGrad) || checkpointed(graph, node).is_some() {
            let name = &mut pruned.origin_mut(inputs[0]).name;
            *name = name.take().or(node.origin.name.clone());
            inputs[0]
        } else {
            pruned.push(Node { op, inputs, shape: node.shape.clone(), origin: node.origin.clone(), ..*node })
        };
    }
    function.with_graph(pruned, |id| moved[id.index()])
}

/// The value that `node` is, if it is a field of a checkpoint.
fn checkpointed(graph: &Graph, node: &Node) -> Option<Id> {
    let Op::Field(field) = node.op else { return None };
    let whole = &graph[node.inputs[0]];
    matches!(whole.op, Op::Checkpoint { .. }).then(|| whole.inputs[field])
}

/// The inputs that computing `node` takes, where a loop stacks only `ys`.
fn needed<'a>(node: &'a Node, ys: Option<&'a Vec<Id>>) -> impl Iterator<Item = Id> {
    let kept = match node.op {
        Op::WithGrad => 1,
        _ => node.inputs.len() - node.scan_parts().map_or(0, |parts| parts.ys.len()),
    };
    node.inputs[..kept].iter().chain(ys.into_iter().flatten()).copied()
}

/// The per-step value that `node` is the stack of.
fn stacked_value(graph: &Graph, node: &Node) -> Option<Id> {
    let Op::Field(field) = node.op else { return None };
    let parts = graph[node.inputs[0]].scan_parts()?;
    parts.ys.get(field.checked_sub(parts.initial.len())?).copied()
}

/// For each loop that differs from an earlier one only in what it stacks, that earlier one.
fn first_copies(graph: &Graph) -> FxHashMap<Id, Id> {
    let (mut seen, mut copies) = (FxHashMap::default(), FxHashMap::default());
    for id in graph.ids() {
        let Some(parts) = graph[id].scan_parts() else { continue };
        let first = *seen.entry((parts.options, needed(&graph[id], None).collect::<Vec<_>>())).or_insert(id);
        if first != id && parts.ys.iter().all(|&y| y < first) {
            copies.insert(id, first);
        }
    }
    copies
}
