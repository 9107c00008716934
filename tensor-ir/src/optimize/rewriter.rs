//! Rebuilds a graph node by node, folding, simplifying and merging each as it is added.

use rustc_hash::FxHashMap;
use tensor_abi::DType;

use crate::dim::{Atom, Dim};
use crate::graph::{Function, Graph, Id, MapOp, Node, Op, Scalar, Shape};
use crate::options::{Options, Pass};

pub struct Rewriter<'a> {
    pub graph: Graph,
    options: &'a Options,
    seen: FxHashMap<(Op, Vec<Id>, DType, Shape), Id>,
}

pub fn rewrite(function: &Function, options: &Options) -> Function {
    let fixed = |atom: &Atom| {
        let Atom::Symbol(name) = atom else { return None };
        options.specialize.iter().find(|(fixed, _)| fixed == name).map(|&(_, value)| Dim::from(value))
    };
    let specialize = |dim: &Dim| if options.specialize.is_empty() { dim.clone() } else { dim.substitute(&fixed) };
    let mut rewriter = Rewriter { graph: Graph::default(), options, seen: FxHashMap::default() };
    let mut moved: Vec<Id> = Vec::with_capacity(function.graph.len());
    for id in function.graph.ids() {
        let node = &function.graph[id];
        let inputs: Vec<Id> = node.inputs.iter().map(|input| moved[input.index()]).collect();
        let (op, shape) = (node.op.map_dims(&specialize), node.shape.iter().map(specialize).collect::<Shape>());
        rewriter.graph.origin = node.origin.clone();
        rewriter.graph.origin.name = None;
        let new = rewriter.add(op, &inputs, node.dtype, shape);
        rewriter.name(new, node);
        moved.push(new);
    }
    function.with_graph(rewriter.graph, |id| moved[id.index()])
}

impl Rewriter<'_> {
    /// Gives the user's name to `id`, and to the value that it is only a view of.
    fn name(&mut self, mut id: Id, like: &Node) {
        while like.origin.name.is_some() && self.graph[id].origin.name.is_none() {
            self.graph.origin_mut(id).name = like.origin.name.clone();
            if matches!(self.graph[id].op, Op::Reshape | Op::Permute(_)) {
                id = self.graph[id].inputs[0];
            }
        }
    }

    pub fn add(&mut self, op: Op, inputs: &[Id], dtype: DType, shape: impl Into<Shape>) -> Id {
        let node = Node { op, inputs: inputs.to_vec(), dtype, shape: shape.into(), origin: self.graph.origin.clone() };
        if let Some(id) = self.replace(&node) {
            return id;
        }
        let mergeable = match node.op {
            Op::Placeholder | Op::Print(_) => false,
            Op::Input(_) => true,
            _ => self.options.enabled(Pass::Merge),
        };
        if !mergeable {
            return self.graph.push(node);
        }
        let key = (node.op.clone(), node.inputs.clone(), node.dtype, node.shape.clone());
        *self.seen.entry(key).or_insert_with(|| self.graph.push(node))
    }

    fn replace(&mut self, node: &Node) -> Option<Id> {
        let stays = matches!(node.op, Op::Input(_) | Op::Placeholder | Op::Const(_) | Op::Print(_))
            || node.dtype.is_half() && matches!(node.op, Op::Map(_));
        // A negative extent comes of specialising to sizes that the requirements then refuse.
        if !stays && node.shape.iter().any(|extent| extent.as_const().is_some_and(|extent| extent <= 0)) {
            return Some(self.zeros(node.dtype, node.shape.clone()));
        }
        if let Some(id) = self.normalize_reduction(node) {
            return Some(id);
        }
        if self.options.enabled(Pass::Fold)
            && let Some(value) = self.fold(node)
        {
            return Some(self.constant(value, node.dtype, node.shape.clone()));
        }
        match node.op {
            _ if !self.simplifies() => None,
            Op::Map(op) => self.simplify_map(op, node),
            Op::Pad { .. } | Op::Concat { .. } | Op::Update { .. } => self.simplify_pieces(node),
            Op::Reduce { .. } if self.options.shapes_for_vectors() => {
                self.simplify_reduction(node).or_else(|| self.reorder_pairs(node))
            }
            Op::Reduce { .. } => self.simplify_reduction(node),
            Op::Matmul if self.options.shapes_for_vectors() => self.simplify_matmul(node),
            Op::Barrier => self.simplify_barrier(node.inputs[0]),
            _ if node.op.is_view() => self.simplify_view(node),
            _ => None,
        }
    }

    pub fn simplifies(&self) -> bool {
        self.options.enabled(Pass::Simplify)
    }

    pub fn as_constant(&self, id: Id) -> Option<Scalar> {
        if let Op::Const(value) = self.graph[id].op { Some(value) } else { None }
    }

    pub fn constant(&mut self, value: Scalar, dtype: DType, shape: impl Into<Shape>) -> Id {
        if dtype.is_half() {
            let wide = self.constant(value, DType::F32, shape);
            return self.map(MapOp::Cast(dtype), &[wide]);
        }
        self.add(Op::Const(value.cast(dtype)), &[], dtype, shape)
    }

    pub fn zeros(&mut self, dtype: DType, shape: impl Into<Shape>) -> Id {
        self.constant(Scalar::Int(0), dtype, shape)
    }

    pub fn map(&mut self, op: MapOp, inputs: &[Id]) -> Id {
        let last = &self.graph[inputs[inputs.len() - 1]];
        self.add(Op::Map(op), inputs, op.result(last.dtype), last.shape.clone())
    }

    /// A node of one input that keeps its element type.
    pub fn unary(&mut self, op: Op, x: Id, shape: impl Into<Shape>) -> Id {
        self.add(op, &[x], self.graph[x].dtype, shape)
    }
}
