//! The reverse sweep: which nodes a gradient flows through, and in what order their rules run.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_abi::DType;

use super::cotangent::{Term, total};
use crate::graph::{Graph, Id, MapOp, Node, Op, Origin, Phase, cast};

/// The gradients gathered so far in one region of the graph: the whole of it, or the body of one loop.
pub(super) struct Sweep<'a> {
    pub graph: &'a mut Graph,
    /// By node: whether it varies smoothly with what is differentiated by.
    pub active: &'a mut Vec<bool>,
    /// The nodes whose own gradient is asked for, which no rule may go around.
    pub wanted: FxHashSet<Id>,
    pub terms: FxHashMap<Id, Vec<Term>>,
    /// The gradient of each field of an operator that has several.
    pub fields: FxHashMap<Id, FxHashMap<usize, Id>>,
    /// Why the gradient cannot be taken, if it has met a reason.
    pub refusal: Option<String>,
}

pub(super) fn gradients(graph: &mut Graph, ys: &[Id], xs: &[Id], seeds: &[Id]) -> Result<Vec<Id>, String> {
    let (Some(first), caller) = (xs.iter().min(), graph.origin.clone()) else { return Ok(Vec::new()) };
    let region: Vec<Id> = (first.0..ys.iter().max().map_or(0, |last| last.0 + 1)).map(Id).collect();
    let mut active = vec![false; graph.len()];
    for &x in xs.iter() {
        active[x.index()] = graph[x].dtype.is_float();
    }
    let mut sweep = Sweep::new(graph, &mut active, xs.iter().copied().collect());
    sweep.activate(&region);
    sweep.graph.origin = backward(&caller);
    for (&y, &seed) in ys.iter().zip(seeds) {
        sweep.give(y, |graph| cast(graph, seed, DType::F32));
    }
    sweep.run(&region);
    sweep.graph.origin = backward(&caller);
    match sweep.refusal.take() {
        Some(refusal) => Err(refusal),
        None => Ok(xs.iter().map(|&x| sweep.gradient(x)).collect()),
    }
}

fn backward(origin: &Origin) -> Origin {
    Origin { name: None, phase: Phase::Backward, ..origin.clone() }
}

/// The inputs that a node's gradient can go to.
pub(super) fn sources(node: &Node) -> &[Id] {
    match node.op {
        Op::Detach | Op::Map(MapOp::Floor | MapOp::Ceil | MapOp::Round) => &[],
        Op::WithGrad if node.dtype.is_float() => &node.inputs[2..1 + node.inputs.len() / 2],
        Op::Checkpoint { results } => &node.inputs[..results],
        _ if node.dtype.is_float() || node.op.has_fields() => &node.inputs,
        _ => &[],
    }
}

impl<'a> Sweep<'a> {
    pub fn new(graph: &'a mut Graph, active: &'a mut Vec<bool>, wanted: FxHashSet<Id>) -> Sweep<'a> {
        Sweep { graph, active, wanted, terms: FxHashMap::default(), fields: FxHashMap::default(), refusal: None }
    }

    pub fn is_active(&self, id: Id) -> bool {
        self.active.get(id.index()) == Some(&true)
    }

    /// Marks those of `region`, which is in order, that vary with an active node.
    pub fn activate(&mut self, region: &[Id]) {
        self.active.resize(self.graph.len(), false);
        for &id in region {
            if sources(&self.graph[id]).iter().any(|source| self.active[source.index()]) {
                self.active[id.index()] = true;
            }
        }
    }

    /// Adds to the gradient of `x`. The term is built only if it is needed.
    pub fn give_term(&mut self, x: Id, term: impl FnOnce(&mut Graph) -> Term) {
        if self.is_active(x) {
            let term = term(self.graph);
            self.terms.entry(x).or_default().push(term);
        }
    }

    pub fn give(&mut self, x: Id, value: impl FnOnce(&mut Graph) -> Id) {
        self.give_term(x, |graph| Term::Whole(value(graph)));
    }

    /// The sum of all that `x` has been given.
    pub fn gradient(&mut self, x: Id) -> Id {
        let (terms, shape) = (self.terms.remove(&x).unwrap_or_default(), self.graph.shape(x));
        let sum = total(self.graph, terms, &shape);
        self.terms.insert(x, vec![Term::Whole(sum)]);
        sum
    }

    /// Applies the rule of each node of `region` that has a gradient, from the last to the first.
    pub fn run(&mut self, region: &[Id]) {
        for &id in region.iter().rev() {
            let fields = self.fields.remove(&id);
            if fields.is_none() && !self.terms.contains_key(&id) {
                continue;
            }
            let node = self.graph[id].clone();
            // An argument is declared far from the expressions that its gradient comes from.
            if !node.inputs.is_empty() {
                self.graph.origin = backward(&node.origin);
                if let (None, Op::Map(op)) = (&node.origin.operator, &node.op) {
                    self.graph.origin.operator = Some(op.name().into());
                }
            }
            match fields {
                Some(fields) => self.fields_rule(id, &node, &fields),
                None => {
                    let gradient = self.gradient(id);
                    let origin = self.graph.origin_mut(gradient);
                    if origin.phase == Phase::Backward && origin.name.is_none() {
                        origin.name = node.origin.name.as_ref().map(|name| format!("grad.{name}").into());
                    }
                    self.rule(id, &node, gradient);
                }
            }
        }
    }
}
