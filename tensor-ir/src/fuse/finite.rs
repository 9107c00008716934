//! Chooses the values that the checking mode searches for NaN and infinity.

use crate::graph::{Function, MapOp, Op, Scalar};
use crate::routines::attention::Attention;

/// Every float that one of the user's expressions gives, unless the program itself put an infinity there, as a mask
/// does. What a library function holds on the way to its result may overflow harmlessly, and is left alone.
pub fn probed(function: &Function) -> Vec<bool> {
    let graph = &function.graph;
    let (mut intended, mut visible) = (vec![false; graph.len()], vec![false; graph.len()]);
    for root in function.roots() {
        visible[graph.viewed(root).index()] = true;
    }
    for id in graph.ids() {
        let node = &graph[id];
        let inherits = || node.inputs.iter().any(|input| intended[input.index()]);
        intended[id.index()] = match node.op {
            Op::Const(Scalar::Float(value)) => !value.is_finite(),
            // The log-sum-exp of a row that attends to nothing.
            Op::Field(1) => graph[node.inputs[0]].op.routine::<Attention>().is_some(),
            // These turn a mask's infinity, or an open limit, back into finite numbers.
            Op::Map(MapOp::Exp | MapOp::Max | MapOp::Min) | Op::Reduce { .. } | Op::Matmul => false,
            _ => node.dtype.is_float() && inherits(),
        };
        for source in node.inputs.iter().map(|&input| graph.viewed(input)) {
            let (from, to) = (&graph[source].origin, &node.origin);
            visible[source.index()] |= from.location != to.location || from.phase != to.phase;
        }
        visible[id.index()] |= matches!(node.op, Op::Input(_));
    }
    let computed = |op: &Op| !op.is_view() && !matches!(op, Op::Const(_) | Op::Placeholder | Op::Print(_));
    let probes = graph.ids().map(|id| {
        let node = &graph[id];
        let stored = graph.widened(id).is_none() && computed(&node.op);
        node.dtype.is_float() && stored && visible[id.index()] && !intended[id.index()]
    });
    probes.collect()
}
