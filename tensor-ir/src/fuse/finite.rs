//! Chooses the values that the checking mode searches for NaN and infinity, and the operands that it describes.

use rustc_hash::FxHashSet;

use super::facts::Facts;
use crate::graph::{Function, Graph, Id, MapOp, Op, Scalar};
use crate::options::Options;
use crate::routines::attention::Attention;

/// The most operands that an error describes. An optimizer's step has thousands.
const MOST_OPERANDS: usize = 8;

/// Every float that one of the user's expressions gives, unless the program itself put an infinity there, as a mask
/// does. What a library function holds on the way to its result may overflow harmlessly, and is left alone.
pub fn probed(function: &Function, options: &Options) -> Vec<bool> {
    let graph = &function.graph;
    let (mut intended, mut visible) = (vec![false; graph.len()], vec![false; graph.len()]);
    for root in function.roots() {
        visible[graph.viewed(root).index()] = true;
    }
    for id in graph.ids() {
        let node = &graph[id];
        let inherits = || node.inputs.iter().any(|input| intended[input.index()]);
        intended[id.index()] = match node.op {
            Op::Const(Scalar::Float(value)) => value.is_nan() || value.is_infinite() && !options.allows_infinity,
            // The log-sum-exp of a row that attends to nothing.
            Op::Field(1) if !options.allows_infinity => graph[node.inputs[0]].op.routine::<Attention>().is_some(),
            // These turn a mask's infinity, or an open limit, back into finite numbers.
            Op::Map(MapOp::Exp | MapOp::Max | MapOp::Min) | Op::Reduce { .. } | Op::Matmul => false,
            _ => node.dtype.is_float() && inherits(),
        };
        for source in node.inputs.iter().map(|&input| graph.viewed(input)) {
            visible[source.index()] |= !graph[source].origin.is_same_expression(&node.origin);
        }
        visible[id.index()] |= matches!(node.op, Op::Input(_));
    }
    let computed = |op: &Op| !op.is_view() && !matches!(op, Op::Const(_) | Op::Placeholder);
    let probes = graph.ids().map(|id| {
        let node = &graph[id];
        let stored = graph.widened(id).is_none() && computed(&node.op);
        node.dtype.is_float() && stored && visible[id.index()] && !intended[id.index()]
    });
    probes.collect()
}

/// What the user's expression that gives `id` was given: the nearest values that other expressions made, from left to
/// right. The search also ends at what the region is `given`, since nothing behind that is in its reach.
pub fn operands(graph: &Graph, facts: &Facts, given: &[bool], id: Id) -> Vec<Id> {
    let (mut found, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![id]);
    while let Some(next) = pending.pop().filter(|_| found.len() < MOST_OPERANDS) {
        let node = &graph[next];
        if !seen.insert(next) || matches!(node.op, Op::Const(_)) || node.op.passes_token() {
            continue;
        }
        // These have no memory to show, or far more than what they are made from.
        let is_passed = node.op.has_fields()
            || matches!(node.op, Op::Expand | Op::Windows { .. } | Op::CheckIndices { .. })
            || graph.widened(next).is_some();
        if given[next.index()] || !is_passed && !node.origin.is_same_expression(&graph[id].origin) {
            found.push(next);
        } else {
            let first = pending.len();
            pending.extend(facts.operands(graph, next));
            pending[first..].reverse();
        }
    }
    found
}
