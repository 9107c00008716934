//! What the passes that look at a value's readers have in common.

use crate::graph::{Function, Graph, Id, Node};

/// For each node, how often it is an operand or a result.
pub fn reader_counts(function: &Function) -> Vec<u32> {
    let graph = &function.graph;
    let mut readers = vec![0; graph.len()];
    for id in graph.ids().flat_map(|id| graph[id].inputs.iter().copied()).chain(function.roots()) {
        readers[id.index()] += 1;
    }
    readers
}

/// Adds what stands for an old node, given where each earlier one now is. With `None` the node is copied.
pub type Replace<'a> = dyn FnMut(&mut Graph, &[Id], Id) -> Option<Id> + 'a;

/// Copies the function node by node. What a replacement leaves unread stays until the graph is pruned.
pub fn rebuild(function: &Function, replace: &mut Replace) -> Function {
    let (old, mut graph) = (&function.graph, Graph::default());
    let mut moved: Vec<Id> = Vec::with_capacity(old.len());
    for id in old.ids() {
        let node = &old[id];
        graph.origin = node.origin.clone();
        graph.origin.name = None;
        let new = match replace(&mut graph, &moved, id) {
            Some(new) => {
                *graph.origin_mut(new) = node.origin.clone();
                new
            }
            None => {
                let inputs = node.inputs.iter().map(|input| moved[input.index()]).collect();
                graph.push(Node { inputs, ..node.clone() })
            }
        };
        moved.push(new);
    }
    function.with_graph(graph, |id| moved[id.index()])
}
