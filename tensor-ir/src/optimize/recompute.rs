//! Computes a cheap value again where it is needed much later, if that takes only values that are kept anyway.
//!
//! The gradient of `y = x * sigmoid(x)` reads `x` and `sigmoid(x)`, and that of the matmul after it reads `y`. All
//! three would wait in memory through the rest of the forward pass. But two follow from `x` element by element, so `x`
//! alone is kept, and the backward pass gets its own copy of their nodes.
//!
//! A reader is *far* from a value if the value can only reach it through memory (see `Segments`). A value is *kept* if
//! it has a far reader.

use rustc_hash::FxHashMap;

use crate::graph::{Function, Graph, Id, Node, Op, Segments};

/// What is worth computing again on a machine.
#[derive(Clone, Copy)]
pub struct Recomputation {
    /// The instructions worth spending on an element to save writing it and reading it back.
    pub budget: i64,
    /// Whether a matmul's operand is, which saves memory but takes a launch of its own.
    pub for_products: bool,
    /// Whether it may start from before a reshape, as a biased matmul's result in 16 bits is.
    pub through_reshapes: bool,
}

impl Recomputation {
    /// By `MapOp::cost`, the budget admits an activation, such as an `erf` with the arithmetic around it, but
    /// neither a power nor a random draw.
    pub const CPU: Recomputation = Recomputation { budget: 44, for_products: true, through_reshapes: false };
}

/// The instructions that reading a kept value counts as, so that a copy cannot read many values to save one.
const READ: i64 = 4;

pub fn recompute(function: &Function, rules: Recomputation) -> Function {
    let (graph, segments) = (&function.graph, Segments::new(&function.graph));
    let (mut kept, stays) = kept_values(function, &segments, rules);
    keep_checkpoints(graph, &mut kept, &stays, rules.budget);
    // In order, so that a value which is itself computed again is not taken to be there for a later one.
    let mut again = vec![false; graph.len()];
    for id in graph.ids().filter(|id| kept[id.index()] && !stays[id.index()]) {
        let is_there = |id: Id| match graph[id].op {
            // Reading it later would keep it from being updated in place.
            Op::Input(input) => function.inputs[input].update.is_none(),
            _ => kept[id.index()] && !again[id.index()],
        };
        for member in cheap_subgraph(graph, id, rules, is_there).unwrap_or_default() {
            again[member.index()] = true;
        }
    }
    with_copies(function, &segments, again, rules)
}

/// For each node, whether it is kept; and whether it stays so, being a result or having a far reader that cannot be
/// given a copy.
fn kept_values(function: &Function, segments: &Segments, rules: Recomputation) -> (Vec<bool>, Vec<bool>) {
    let graph = &function.graph;
    let (mut kept, mut stays) = (vec![false; graph.len()], vec![false; graph.len()]);
    for root in function.roots() {
        stays[graph.viewed(root).index()] = true;
    }
    for reader in graph.ids().filter(|&id| !graph[id].op.is_view()) {
        for &input in &graph[reader].inputs {
            let source = graph.viewed(input);
            if segments.is_far(source, reader) {
                let takes_copy = match graph[reader].op {
                    Op::Matmul => rules.for_products,
                    // With no view between them, the copy fuses into its reader and is never stored.
                    Op::Map(_) => source == input,
                    _ => false,
                };
                kept[source.index()] = true;
                stays[source.index()] |= !takes_copy;
            }
        }
    }
    (kept, stays)
}

/// The function in which far readers read copies of the nodes that are computed `again`.
fn with_copies(function: &Function, segments: &Segments, again: Vec<bool>, rules: Recomputation) -> Function {
    let old = &function.graph;
    let mut copier = Copier { old, again, graph: Graph::default(), moved: Vec::new(), copies: FxHashMap::default() };
    for id in old.ids() {
        let node = &old[id];
        let inputs = node.inputs.iter().map(|&input| match node.op {
            Op::Map(_) if segments.is_far(input, id) => copier.copy(input, segments.of(id), node),
            Op::Matmul if rules.for_products && segments.is_far(old.viewed(input), id) => {
                copier.copy_under_views(input, segments.of(id), node)
            }
            _ => copier.moved[input.index()],
        });
        let inputs = inputs.collect();
        let new = copier.graph.push(Node { inputs, ..node.clone() });
        copier.moved.push(new);
    }
    function.with_graph(copier.graph, |id| copier.moved[id.index()])
}

/// The nodes that lead to `top` from values that are there anyway, if they are element-wise and cheap.
fn cheap_subgraph(graph: &Graph, top: Id, rules: Recomputation, is_there: impl Fn(Id) -> bool) -> Option<Vec<Id>> {
    let (mut members, mut seen, mut pending, mut cost) = (Vec::new(), vec![top], vec![top], 0);
    while let Some(id) = pending.pop() {
        cost += match graph[id].op {
            // What is broadcast is smaller than `top`, and so is cheap to keep.
            Op::Const(_) | Op::Expand => 0,
            _ if id != top && is_there(graph.viewed(id)) => READ,
            Op::Reshape if rules.through_reshapes => {
                members.push(id);
                pending.push(graph[id].inputs[0]);
                0
            }
            Op::Map(op) => {
                members.push(id);
                for input in &graph[id].inputs {
                    if !seen.contains(input) {
                        seen.push(*input);
                        pending.push(*input);
                    }
                }
                op.cost()
            }
            _ => return None,
        };
        if cost > rules.budget {
            return None;
        }
    }
    Some(members)
}

/// Keeps a value from which several kept ones follow, such as an activation's input, so that they need not be.
///
/// Element-wise nodes form trees, in which a node's parent is the latest value that all its full-size operands follow
/// from. Each kept value that could be dropped votes for itself and its ancestors. One with several votes replaces that
/// many, and of a chain with the same votes the latest leaves the least to compute again. Each operator costs at least
/// 1, so no search goes further up than `budget`.
fn keep_checkpoints(graph: &Graph, kept: &mut [bool], stays: &[bool], budget: i64) {
    let mut parent: Vec<Option<Id>> = Vec::with_capacity(graph.len());
    let mut votes = vec![0u32; graph.len()];
    for id in graph.ids() {
        let ancestors = |id: Id| std::iter::successors(Some(id), |id| parent[id.index()]).take(budget as usize);
        let operands = graph[id].inputs.iter().copied().filter(|&x| !matches!(graph[x].op, Op::Const(_) | Op::Expand));
        let common = |a: Option<Id>, b: Option<Id>| {
            let b: Vec<Id> = ancestors(b?).collect();
            ancestors(a?).find(|ancestor| b.contains(ancestor))
        };
        let own = if let Op::Map(_) = graph[id].op { operands.map(Some).reduce(common).flatten() } else { None };
        if kept[id.index()] && !stays[id.index()] {
            votes[id.index()] += 1;
            if let Some(own) = own {
                for ancestor in ancestors(own) {
                    votes[ancestor.index()] += 1;
                }
            }
        }
        parent.push(own);
    }
    // Whether a child has all of a node's votes.
    let mut has_later = vec![false; graph.len()];
    for id in graph.ids().rev() {
        let index = id.index();
        // A matmul's result in 16 bits is half the size of even one value that follows from it.
        let is_narrow = |id: &Id| graph.widened(*id).is_some_and(|narrow| graph[narrow].op == Op::Matmul);
        let sources = std::iter::successors(Some(id), |id| parent[id.index()].map(|up| graph.viewed(up)));
        if votes[index] > 0
            && let Some(narrow) = sources.take(budget as usize).find(is_narrow)
        {
            kept[narrow.index()] = true;
        } else if votes[index] > 1 && !has_later[index] {
            kept[graph.viewed(id).index()] = true;
        }
        if let Some(up) = parent[index] {
            has_later[up.index()] |= votes[up.index()] == votes[index];
        }
    }
}

struct Copier<'a> {
    old: &'a Graph,
    again: Vec<bool>,
    graph: Graph,
    /// Where each old node is in the new graph.
    moved: Vec<Id>,
    /// Readers in one segment share a copy. A later one gets its own, or the copy would have to be kept in turn.
    copies: FxHashMap<(Id, u32), Id>,
}

impl Copier<'_> {
    /// [`Copier::copy`] for a matmul's operand, which takes a kernel's time to write again but no memory until then.
    fn copy_under_views(&mut self, id: Id, segment: u32, reader: &Node) -> Id {
        if !self.old[id].op.is_view() {
            return self.copy(id, segment, reader);
        } else if !self.again[self.old.viewed(id).index()] {
            return self.moved[id.index()];
        }
        let inputs = vec![self.copy_under_views(self.old[id].inputs[0], segment, reader)];
        self.graph.push(Node { inputs, ..self.old[id].clone() })
    }

    /// `id` as `reader`, which stands in `segment`, should read it.
    fn copy(&mut self, id: Id, segment: u32, reader: &Node) -> Id {
        if !self.again[id.index()] {
            return self.moved[id.index()];
        } else if let Some(&copy) = self.copies.get(&(id, segment)) {
            return copy;
        }
        let mut node = self.old[id].clone();
        for input in node.inputs.iter_mut() {
            *input = self.copy(*input, segment, reader);
        }
        node.origin.phase = reader.origin.phase;
        let copy = self.graph.push(node);
        self.copies.insert((id, segment), copy);
        copy
    }
}
