//! Finding and copying the body of a closure that was traced from placeholders.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Graph, Id, Node, Op, Origin, Phase};

/// The closure that a `Scan` or a `WithGrad` binds.
pub(crate) struct Closure<'a> {
    pub placeholders: &'a [Id],
    pub results: &'a [Id],
}

impl Closure<'_> {
    pub fn of(node: &Node) -> Option<Closure<'_>> {
        let inputs = &node.inputs[..];
        match &node.op {
            Op::WithGrad => Some(Closure { placeholders: &inputs[1..2], results: &inputs[1 + inputs.len() / 2..] }),
            Op::Scan(options) => {
                let count = options.carries + options.sequences;
                Some(Closure { placeholders: &inputs[count..2 * count], results: &inputs[2 * count..] })
            }
            _ => None,
        }
    }

    pub fn body(&self, graph: &Graph) -> Vec<Id> {
        body_of(graph, self.placeholders, self.results)
    }

    /// What its `body` reads from outside, in order.
    pub fn captures(&self, graph: &Graph, body: &[Id]) -> Vec<Id> {
        let mut captures = captures(graph, body, self.results);
        captures.retain(|id| !self.placeholders.contains(id));
        captures
    }
}

/// The nodes that `roots` need and that cannot be computed without `placeholders`, in order.
///
/// They include the placeholders that are reached, and the whole body of each closure that one of them binds. So
/// whatever they read from outside the list has a value before the closure is entered.
pub fn body_of(graph: &Graph, placeholders: &[Id], roots: &[Id]) -> Vec<Id> {
    with_inner_bodies(graph, dependents(graph, placeholders, roots))
}

/// The nodes from `first` on that `roots` need, in order, with the whole body of each closure that one of them binds.
/// It is the body of a closure that has no placeholders, and whose tracing began at `first`.
pub(crate) fn made_since(graph: &Graph, first: Id, roots: &[Id]) -> Vec<Id> {
    made_since_but(graph, first, roots, &FxHashSet::default())
}

/// [`made_since`], without the nodes `left_out` and without what is needed only for them.
pub(crate) fn made_since_but(graph: &Graph, first: Id, roots: &[Id], left_out: &FxHashSet<Id>) -> Vec<Id> {
    // A field belongs with its operator, which has no value of its own to capture.
    let made = |id: Id| if let Op::Field(_) = graph[id].op { graph[id].inputs[0] } else { id };
    // A placeholder comes with the closure that binds it, or else belongs to one around all of this.
    let is_own = |id: Id| made(id) >= first && graph[id].op != Op::Placeholder && !left_out.contains(&id);
    let follow = |id: Id| is_own(id).then(|| &graph[id].inputs[..]);
    with_inner_bodies(graph, ancestors(roots, follow))
}

/// The `roots` and the operands of `body` that lie outside it. Both `body` and the result are in order.
pub(crate) fn captures(graph: &Graph, body: &[Id], roots: &[Id]) -> Vec<Id> {
    let read = body.iter().flat_map(|&id| &graph[id].inputs).chain(roots);
    let mut captures: Vec<Id> = read.filter(|id| body.binary_search(id).is_err()).copied().collect();
    captures.sort_unstable();
    captures.dedup();
    captures
}

fn with_inner_bodies(graph: &Graph, mut body: Vec<Id>) -> Vec<Id> {
    let mut seen: FxHashSet<Id> = body.iter().copied().collect();
    let mut position = 0;
    while let Some(&id) = body.get(position) {
        if let Some(inner) = Closure::of(&graph[id]) {
            let nested = dependents(graph, inner.placeholders, inner.results);
            body.extend(nested.iter().chain(inner.placeholders).filter(|&&id| seen.insert(id)));
        }
        position += 1;
    }
    body.sort_unstable();
    body
}

fn dependents(graph: &Graph, placeholders: &[Id], roots: &[Id]) -> Vec<Id> {
    let Some(&first) = placeholders.iter().min() else { return Vec::new() };
    let mut varying: FxHashSet<Id> = placeholders.iter().copied().collect();
    // What a node that binds these placeholders gives no longer depends on them.
    let binds = |id: Id| Closure::of(&graph[id]).is_some_and(|c| c.placeholders.iter().any(|p| varying.contains(p)));
    let mut nodes = ancestors(roots, |id| (id >= first && !binds(id)).then(|| &graph[id].inputs[..]));
    nodes.retain(|&id| {
        if graph[id].inputs.iter().any(|input| varying.contains(input)) {
            varying.insert(id);
        }
        varying.contains(&id)
    });
    nodes
}

/// The nodes reached from `roots`, in order. `follow` gives those to go on to, or `None` to leave a node out.
pub(crate) fn ancestors<'a>(roots: &[Id], follow: impl Fn(Id) -> Option<&'a [Id]>) -> Vec<Id> {
    let (mut pending, mut seen, mut found) = (roots.to_vec(), FxHashSet::default(), Vec::new());
    while let Some(id) = pending.pop() {
        if seen.insert(id)
            && let Some(inputs) = follow(id)
        {
            found.push(id);
            pending.extend(inputs);
        }
    }
    found.sort_unstable();
    found
}

/// Where the nodes of a body went. A node from outside the body stays where it is.
#[derive(Clone, Default)]
pub(crate) struct Moved(pub FxHashMap<Id, Id>);

impl Moved {
    pub fn get(&self, id: Id) -> Id {
        self.0.get(&id).copied().unwrap_or(id)
    }

    pub fn all(&self, ids: &[Id]) -> Vec<Id> {
        ids.iter().map(|&id| self.get(id)).collect()
    }

    /// [`Moved::copy`] for a gradient that computes a part of the forward pass again. That prints nothing again.
    pub fn copy_for_gradient(&mut self, graph: &mut Graph, nodes: &[Id]) {
        for &id in nodes {
            if graph[id].op.passes_token() {
                self.0.insert(id, self.get(graph[id].inputs[0]));
            }
            self.copy(graph, &[id], |origin| Origin { phase: Phase::Backward, ..origin.clone() });
        }
    }

    /// Copies each of `nodes` that has not moved yet, reading the moved inputs.
    pub fn copy(&mut self, graph: &mut Graph, nodes: &[Id], origin: impl Fn(&Origin) -> Origin) {
        for &id in nodes {
            if !self.0.contains_key(&id) {
                let node = &graph[id];
                let copy = Node { inputs: self.all(&node.inputs), origin: origin(&node.origin), ..node.clone() };
                self.0.insert(id, graph.push(copy));
            }
        }
    }
}
