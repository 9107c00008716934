//! Simplifies the carries that a loop leaves alone, which is how a branch is given all that it captures.
//!
//! Such a carry is read where it lies. If it is a view, such as a transposed or widened weight, the loop is given what
//! lies behind the view instead, so that no copy is made of it.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::graph::{Function, Graph, Id, Node, Op, is_transparent};

pub fn simplify_carries(function: &Function) -> Cow<'_, Function> {
    let old = &function.graph;
    // What each of those carries starts as, by its placeholder.
    let mut kept: FxHashMap<Id, Id> = FxHashMap::default();
    for parts in old.ids().filter_map(|id| old[id].scan_parts()) {
        // The count stays the single number that the plan reads.
        let carries = (usize::from(parts.is_counted())..parts.carry.len()).filter(|&at| parts.keeps(at));
        kept.extend(carries.map(|at| (parts.carry[at], parts.initial[at])));
    }
    if kept.is_empty() {
        return Cow::Borrowed(function);
    }

    let (mut graph, mut moved) = (Graph::default(), Vec::<Id>::with_capacity(old.len()));
    // The new placeholder of each, and what that starts as.
    let mut rebound: FxHashMap<Id, (Id, Id)> = FxHashMap::default();
    for id in old.ids() {
        let mut node =
            Node { inputs: old[id].inputs.iter().map(|input| moved[input.index()]).collect(), ..old[id].clone() };
        if let Some(initial) = kept.get(&id).filter(|&&initial| initial < id) {
            let (mut source, mut views) = (moved[initial.index()], Vec::new());
            while is_transparent(&graph, source) {
                views.push(graph[source].clone());
                source = graph[source].inputs[0];
            }
            let carry = graph.push(Node { dtype: graph[source].dtype, shape: graph.shape(source), ..node });
            rebound.insert(id, (carry, source));
            moved.push(views.into_iter().rev().fold(carry, |x, view| graph.push(Node { inputs: vec![x], ..view })));
            continue;
        } else if let Op::Field(field) = node.op
            && let Some(parts) = old[old[id].inputs[0]].scan_parts()
            && field < parts.carry.len()
            && parts.keeps(field)
        {
            moved.push(moved[parts.initial[field].index()]);
            continue;
        }
        if let Some(parts) = old[id].scan_parts() {
            let operands = parts.initial.len() + parts.xs.len();
            for (at, placeholder) in parts.carry.iter().enumerate() {
                if let Some(&(carry, source)) = rebound.get(placeholder) {
                    (node.inputs[at], node.inputs[operands + at], node.inputs[2 * operands + at]) =
                        (source, carry, carry);
                }
            }
        }
        moved.push(graph.push(node));
    }
    Cow::Owned(function.with_graph(graph, |id| moved[id.index()]))
}
