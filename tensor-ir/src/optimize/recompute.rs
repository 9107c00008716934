//! Computes a cheap value again where it is needed much later, if that takes only values that are kept anyway.
//!
//! "Much later" means after a product, attention or a loop, across which a value can only travel through memory.

use rustc_hash::FxHashMap;

use crate::graph::{Function, Graph, Id, Node, Op};

/// The instructions worth spending on an element to save writing it and reading it back.
const BUDGET: i64 = 40;
/// What reading a kept value counts as.
const READ: i64 = 3;

pub fn recompute(function: &Function) -> Function {
    let old = &function.graph;
    let mut era = Vec::with_capacity(old.len());
    let mut routines = 0;
    for id in old.ids() {
        routines += u32::from(old[id].op == Op::Matmul || old[id].op.has_fields());
        era.push(routines);
    }
    let is_far = |value: Id, reader: Id| era[reader.index()] > era[value.index()] + 1;

    // A value is kept if it has a far reader, and must be if that is not simply an operator on its elements.
    let (mut kept, mut needed) = (vec![false; old.len()], vec![false; old.len()]);
    function.roots().for_each(|root| needed[old.viewed(root).index()] = true);
    for id in old.ids().filter(|&id| !old[id].op.is_view()) {
        for &input in &old[id].inputs {
            let source = old.viewed(input);
            if is_far(source, id) {
                kept[source.index()] = true;
                needed[source.index()] |= source != input || !matches!(old[id].op, Op::Map(_));
            }
        }
    }
    keep_anchors(old, &mut kept, &needed);
    // What it costs to have each value again.
    let mut cost = vec![i64::MAX; old.len()];
    let mut again = vec![false; old.len()];
    for id in old.ids() {
        let (node, index) = (&old[id], id.index());
        let operands = node.inputs.iter().fold(0i64, |sum, input| sum.saturating_add(cost[input.index()]));
        let computed = match node.op {
            Op::Map(op) => operands.saturating_add(op.cost()),
            _ => i64::MAX,
        };
        // One step beyond what is computed again anyway is cheaper than a read, even of a value that stays.
        let follows = || node.inputs.iter().any(|input| again[input.index()] && kept[input.index()]);
        again[index] = if needed[index] { computed <= BUDGET + 2 * READ && follows() } else { computed <= BUDGET };
        cost[index] = match node.op {
            _ if again[index] => computed,
            Op::Const(_) | Op::Expand => 0,
            // Reading it later would keep it from being updated in place.
            Op::Input(input) if function.inputs[input].update.is_some() => i64::MAX,
            Op::Input(_) => READ,
            _ if node.op.is_view() && !again[node.inputs[0].index()] => operands,
            _ if kept[index] => READ,
            _ => i64::MAX,
        };
    }

    let mut copier = Copier { old, again, graph: Graph::default(), moved: Vec::new(), copies: FxHashMap::default() };
    for id in old.ids() {
        let node = &old[id];
        let inputs = node.inputs.iter().map(|&input| match node.op {
            Op::Map(_) if is_far(input, id) => copier.copy(input, era[id.index()], node),
            Op::Matmul if is_far(old.viewed(input), id) => copier.copy_under_views(input, era[id.index()], node),
            _ => copier.moved[input.index()],
        });
        let inputs = inputs.collect();
        let new = copier.graph.push(Node { inputs, ..node.clone() });
        copier.moved.push(new);
    }
    function.with_graph(copier.graph, |id| copier.moved[id.index()])
}

/// Keeps a value from which several kept ones follow, such as an activation's input, so that they need not be.
fn keep_anchors(graph: &Graph, kept: &mut [bool], needed: &[bool]) {
    // The latest value that all of an element-wise operator's full-size operands follow from.
    let mut parent: Vec<Option<Id>> = Vec::with_capacity(graph.len());
    let mut votes = vec![0u32; graph.len()];
    for id in graph.ids() {
        let ancestors = |id: Id| std::iter::successors(Some(id), |id| parent[id.index()]).take(BUDGET as usize);
        let operands = graph[id].inputs.iter().copied().filter(|&x| !matches!(graph[x].op, Op::Const(_) | Op::Expand));
        let common = |a: Option<Id>, b: Option<Id>| {
            let b: Vec<Id> = ancestors(b?).collect();
            ancestors(a?).find(|ancestor| b.contains(ancestor))
        };
        let own = if let Op::Map(_) = graph[id].op { operands.map(Some).reduce(common).flatten() } else { None };
        if kept[id.index()] && !needed[id.index()] {
            own.into_iter().flat_map(ancestors).chain([id]).for_each(|anchor| votes[anchor.index()] += 1);
        }
        parent.push(own);
    }
    let mut has_later = vec![false; graph.len()];
    for id in graph.ids().rev() {
        let index = id.index();
        kept[index] |= votes[index] > 1 && !has_later[index] && !graph[id].op.is_view();
        parent[index].iter().for_each(|up| has_later[up.index()] |= votes[up.index()] == votes[index]);
    }
}

struct Copier<'a> {
    old: &'a Graph,
    again: Vec<bool>,
    graph: Graph,
    moved: Vec<Id>,
    copies: FxHashMap<(Id, u32), Id>,
}

impl Copier<'_> {
    /// The same for a product's operand, which takes a kernel's time to write again but no memory until then.
    fn copy_under_views(&mut self, id: Id, era: u32, reader: &Node) -> Id {
        if !self.old[id].op.is_view() {
            return self.copy(id, era, reader);
        } else if !self.again[self.old.viewed(id).index()] {
            return self.moved[id.index()];
        }
        let inputs = vec![self.copy_under_views(self.old[id].inputs[0], era, reader)];
        self.graph.push(Node { inputs, ..self.old[id].clone() })
    }

    /// `id` as `reader`, which stands in `era`, should read it.
    fn copy(&mut self, id: Id, era: u32, reader: &Node) -> Id {
        if !self.again[id.index()] {
            return self.moved[id.index()];
        } else if let Some(&copy) = self.copies.get(&(id, era)) {
            return copy;
        }
        let mut node = self.old[id].clone();
        node.inputs.iter_mut().for_each(|input| *input = self.copy(*input, era, reader));
        node.origin.phase = reader.origin.phase;
        let copy = self.graph.push(node);
        self.copies.insert((id, era), copy);
        copy
    }
}
