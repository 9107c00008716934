//! `vmap`: a body traced for one row is rebuilt with a leading axis on every node.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_abi::DType;

use super::counted::MappedLoop;
use super::distinct;
use super::windows::{merge, split};
use crate::dim::Dim;
use crate::graph::{Callee, Closure, Graph, Id, Moved, Node, Op, ReduceOp, Shape, body_of, cast};

/// `ys` for every row, stacked along a new leading axis. They were traced from `rows`, placeholders for one row of each
/// of `xs`, whose leading extent is `length`.
pub fn vmap(graph: &mut Graph, length: &Dim, rows: &[Id], xs: &[Id], ys: &[Id]) -> Vec<Id> {
    let (first_new, body) = (graph.len(), body_of(graph, rows, ys));
    let mut batch = Batch::new(graph, length, Moved(rows.iter().copied().zip(xs.iter().copied()).collect()));
    batch.run(&body);
    let results = batch.all(ys);
    distinct(graph, results, first_new)
}

pub(super) fn with_rows(length: &Dim, shape: &[Dim]) -> Shape {
    std::iter::once(length).chain(shape).cloned().collect()
}

/// The same operator on operands that have one more leading axis.
pub(super) fn over_rows(op: &Op) -> Op {
    let mut op = op.clone();
    match &mut op {
        Op::Reduce { axes, .. } => axes.iter_mut().for_each(|axis| *axis += 1),
        Op::Permute(order) => *order = std::iter::once(0).chain(order.iter().map(|axis| axis + 1)).collect(),
        Op::Update { starts } => starts.insert(0, Dim::ZERO),
        Op::Cumsum { axis }
        | Op::Slice { axis, .. }
        | Op::Windows { axis, .. }
        | Op::Pad { axis, .. }
        | Op::Concat { axis }
        | Op::Gather { axis }
        | Op::Scatter { axis, .. } => *axis += 1,
        // These name no axis.
        Op::Input(_) | Op::Placeholder | Op::Const(_) | Op::Size(_) | Op::Iota | Op::Map(_) => {}
        Op::Reshape | Op::Expand | Op::CheckIndices { .. } | Op::Matmul | Op::Call(_) | Op::Scan(_) => {}
        Op::Field(_) | Op::Detach | Op::WithGrad | Op::Checkpoint { .. } | Op::Barrier => {}
        Op::Print(_) | Op::After => {}
    }
    op
}

pub(super) struct Batch<'a> {
    pub graph: &'a mut Graph,
    pub length: &'a Dim,
    pub moved: Moved,
    /// Each loop that counts its steps, by all its inputs but what it stacks.
    pub loops: FxHashMap<Vec<Id>, MappedLoop>,
}

impl<'a> Batch<'a> {
    pub fn new(graph: &'a mut Graph, length: &'a Dim, moved: Moved) -> Batch<'a> {
        Batch { graph, length, moved, loops: FxHashMap::default() }
    }

    /// Maps each node of `body`, which is in order.
    pub fn run(&mut self, body: &[Id]) {
        // A loop that counts its steps maps its own body.
        let counted =
            body.iter().map(|&id| &self.graph[id]).filter(|node| node.scan_parts().is_some_and(|it| it.is_counted()));
        let mut nested = FxHashSet::default();
        for closure in counted.filter_map(Closure::of) {
            nested.extend(closure.body(self.graph).iter().chain(closure.placeholders).copied());
        }
        // The results of each such loop, and of each call that is mapped through its decomposition.
        let mut fields: FxHashMap<Id, Vec<Id>> = FxHashMap::default();
        let origin = self.graph.origin.clone();
        for &id in body {
            if self.varies(id) || nested.contains(&id) {
                continue;
            }
            let node = self.graph[id].clone();
            self.graph.origin = node.origin.clone();
            let batched = match (&node.op, node.scan_parts().zip(Closure::of(&node))) {
                (_, Some((parts, closure))) if parts.is_counted() => {
                    fields.insert(id, self.counted_loop(parts, &closure));
                    continue;
                }
                (Op::Call(callee), _) if !self.can_fold(callee, &node.inputs) => {
                    fields.insert(id, self.decomposition(callee, &node.inputs));
                    continue;
                }
                (&Op::Field(field), _) if let Some(results) = fields.get(&node.inputs[0]) => results[field],
                _ => self.rebuild(&node),
            };
            self.moved.0.insert(id, batched);
        }
        // What the caller adds next, such as the loop around this body, is no part of the body's last expression.
        self.graph.origin = origin;
    }

    pub fn varies(&self, id: Id) -> bool {
        self.moved.0.contains_key(&id)
    }

    /// The value for every row: repeated, if it is the same for all.
    pub fn get(&mut self, id: Id) -> Id {
        match self.varies(id) {
            true => self.moved.get(id),
            false => self.graph.broadcast(id, &with_rows(self.length, &self.graph[id].shape)),
        }
    }

    pub fn all(&mut self, ids: &[Id]) -> Vec<Id> {
        ids.iter().map(|&id| self.get(id)).collect()
    }

    pub fn move_axis(&mut self, x: Id, from: usize, to: usize) -> Id {
        let mut order: Vec<usize> = (0..self.graph[x].shape.len()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        if from == to { x } else { self.graph.permute(x, &order) }
    }

    /// `id` with the rows as a longer `axis`.
    fn fold(&mut self, id: Id, axis: usize) -> Id {
        let rows = self.get(id);
        let beside = self.move_axis(rows, 0, axis);
        merge(self.graph, beside, axis)
    }

    /// Undoes [`Batch::fold`] for a result that stands for `node`.
    fn unfold(&mut self, folded: Id, axis: usize, node: &Node) -> Id {
        let apart = split(self.graph, folded, axis, [self.length.clone(), node.shape[axis].clone()]);
        self.move_axis(apart, axis, 0)
    }

    /// Whether one call can take all rows.
    fn can_fold(&self, callee: &Callee, operands: &[Id]) -> bool {
        operands.iter().enumerate().all(|(position, &operand)| callee.is_batched(position) || !self.varies(operand))
    }

    /// The results of a call for every row, from its decomposition traced for one.
    fn decomposition(&mut self, callee: &Callee, operands: &[Id]) -> Vec<Id> {
        let (mut operands, mut rows, mut xs) = (operands.to_vec(), Vec::new(), Vec::new());
        for operand in &mut operands {
            if self.varies(*operand) {
                xs.push(self.moved.get(*operand));
                *operand = self.graph.placeholder(self.graph[*operand].dtype, self.graph.shape(*operand));
                rows.push(*operand);
            }
        }
        let results = callee.decompose(self.graph, &operands);
        vmap(self.graph, self.length, &rows, &xs, &results)
    }

    fn rebuild(&mut self, node: &Node) -> Id {
        let inputs = &node.inputs[..];
        match node.op {
            // An operand that all rows share is read once, and its gradient is no larger than itself.
            Op::Matmul if !self.varies(inputs[1]) => {
                let axis = node.shape.len() - 2;
                let left = self.fold(inputs[0], axis);
                let product = self.graph.matmul(left, inputs[1]);
                self.unfold(product, axis, node)
            }
            Op::Matmul if !self.varies(inputs[0]) => {
                let axis = node.shape.len() - 1;
                let right = self.fold(inputs[1], axis);
                let (left, right) = (self.graph.transpose(right), self.graph.transpose(inputs[0]));
                let transposed = self.graph.matmul(left, right);
                let product = self.graph.transpose(transposed);
                self.unfold(product, axis, node)
            }
            Op::Gather { axis } if !self.varies(inputs[0]) => {
                let indices = self.fold(inputs[1], axis);
                let gathered = self.graph.gather(inputs[0], indices, axis);
                self.unfold(gathered, axis, node)
            }
            Op::Call(ref callee) => {
                let each = inputs.iter().enumerate();
                let inputs = each.map(|(at, &input)| if callee.is_batched(at) { self.fold(input, 0) } else { input });
                let inputs = inputs.collect();
                self.graph.push(Node { inputs, ..node.clone() })
            }
            Op::Scan(ref options) => {
                let mut inputs = self.all(inputs);
                for xs in &mut inputs[options.carries..][..options.sequences] {
                    *xs = self.move_axis(*xs, 0, 1);
                }
                self.graph.push(Node { inputs, ..node.clone() })
            }
            Op::Checkpoint { results } => {
                let inputs = [self.all(&inputs[..results]), self.moved.all(&inputs[results..])].concat();
                self.graph.push(Node { inputs, ..node.clone() })
            }
            Op::Field(field) => self.field(node, field),
            Op::WithGrad => self.with_grad(inputs),
            _ => {
                let inputs = self.all(inputs);
                self.graph.add(over_rows(&node.op), &inputs, node.dtype, with_rows(self.length, &node.shape))
            }
        }
    }

    fn field(&mut self, node: &Node, field: usize) -> Id {
        let whole = self.moved.get(node.inputs[0]);
        let mut shape = node.shape.to_vec();
        let axis = match &self.graph[whole].op {
            Op::Scan(options) => usize::from(field >= options.carries),
            Op::Checkpoint { .. } => 0,
            _ => {
                shape[0] = self.length * &shape[0];
                let folded = self.graph.add(Op::Field(field), &[whole], node.dtype, shape);
                return self.unfold(folded, 0, node);
            }
        };
        shape.insert(axis, self.length.clone());
        let value = self.graph.add(Op::Field(field), &[whole], node.dtype, shape);
        self.move_axis(value, axis, 0)
    }

    /// A value that all rows share gets the sum of their gradients.
    fn with_grad(&mut self, inputs: &[Id]) -> Id {
        let (xs, dxs) = inputs[2..].split_at(inputs.len() / 2 - 1);
        let mut dxs = self.all(dxs);
        for (&x, dx) in xs.iter().zip(&mut dxs) {
            if !self.varies(x) {
                let wide = cast(self.graph, *dx, DType::F32);
                let sum = self.graph.reduce(ReduceOp::Sum, wide, &[0]);
                *dx = self.graph.reshape(sum, self.graph.shape(x));
            }
        }
        let (y, dy) = (self.get(inputs[0]), self.get(inputs[1]));
        self.graph.with_grad(y, dy, &self.moved.all(xs), &dxs)
    }
}
