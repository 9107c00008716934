//! Rewrites a chain of reshapes and transposes so that it has one transpose, as near its end as can be.
//!
//! The other rules move only a transpose that they see. A `squeeze` or a `flatten` after it would hide it from them, as
//! after every `conv1d`, and so would the rounds of both that cut an image into patches.

use super::rewriter::Rewriter;
use crate::dim::Dim;
use crate::graph::{Id, Layout, Node, Op, Run};

/// The views below a node that are looked at: the most that this rule leaves, and one more.
const DEPTH: usize = 4;

impl Rewriter<'_> {
    /// For a `Reshape` or a `Permute` that has not been added.
    pub fn simplify_shuffle(&mut self, node: &Node) -> Option<Id> {
        let (mut source, mut transposes) = (node.inputs[0], 0);
        for _ in 0..DEPTH {
            let view = &self.graph[source];
            if matches!(view.op, Op::Reshape | Op::Permute(_)) {
                (source, transposes) = (view.inputs[0], transposes + usize::from(view.op != Op::Reshape));
            }
        }
        if transposes == 0 {
            return None;
        }
        let layout = Layout::of(&self.graph, &|id| id == source, node.inputs[0]).ok()?.viewed(&self.graph, node)?;
        // A last transpose is kept apart unless that removes the reshape too, since a matmul reads through it for free.
        let (is_last, is_fewer) =
            (layout.axes.iter().all(|runs| runs.len() <= 1), transposes > 1 && node.op == Op::Reshape);
        if !is_last && !is_fewer {
            return None;
        }
        let one = [(Dim::ONE, Dim::ZERO)];
        let runs: Vec<Run> =
            layout.axes.iter().flat_map(|runs| if runs.is_empty() { &one[..] } else { runs }).cloned().collect();
        let order = places(&runs)?;
        let mut stored = vec![Dim::ONE; runs.len()];
        order.iter().zip(&runs).for_each(|(&place, (extent, _))| stored[place] = extent.clone());
        let split = self.unary(Op::Reshape, source, stored);
        let turned = self.permute(split, &order);
        Some(self.unary(Op::Reshape, turned, node.shape.clone()))
    }
}

/// For each run of a contiguous value, its place when they are listed as they lie, outermost first. A run of one
/// element stays where it is.
fn places(runs: &[Run]) -> Option<Vec<usize>> {
    let long: Vec<usize> = (0..runs.len()).filter(|&at| !runs[at].0.is(1)).collect();
    let (mut places, mut rest, mut stride) = (Vec::from_iter(0..runs.len()), long.clone(), Dim::ONE);
    for &place in long.iter().rev() {
        let next = rest.swap_remove(rest.iter().position(|&at| runs[at].1 == stride)?);
        (places[next], stride) = (place, stride * &runs[next].0);
    }
    Some(places)
}
