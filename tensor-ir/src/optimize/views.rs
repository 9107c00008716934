//! Shortens chains of views, and moves broadcasts and transposes to their outer end, where other rules see them.

use super::rewriter::Rewriter;
use crate::dim::Dim;
use crate::graph::{Id, Node, Op, Shape, is_transparent, reshape_groups};

impl Rewriter<'_> {
    pub fn permute(&mut self, x: Id, order: &[usize]) -> Id {
        let shape: Shape = order.iter().map(|&axis| self.graph[x].shape[axis].clone()).collect();
        self.unary(Op::Permute(order.to_vec()), x, shape)
    }

    pub fn slice(&mut self, x: Id, axis: usize, start: Dim, step: i64, length: &Dim) -> Id {
        let mut shape = self.graph[x].shape.to_vec();
        shape[axis] = length.clone();
        self.unary(Op::Slice { axis, start, step }, x, shape)
    }

    /// The one permutation that all of `inputs` are under, but for constants and broadcasts.
    pub fn common_order(&self, inputs: &[Id]) -> Option<Vec<usize>> {
        let mut common = None;
        for &input in inputs {
            let node = &self.graph[input];
            // It does not matter where an axis of 1 comes from.
            let long = || (0..node.shape.len()).filter(|&axis| !node.shape[axis].is(1));
            let is_alike = |a: &[usize], b: &[usize]| long().all(|x| long().all(|y| (a[x] < a[y]) == (b[x] < b[y])));
            match &node.op {
                Op::Const(_) | Op::Expand => {}
                Op::Permute(order) if is_alike(common.get_or_insert(order), order) => {}
                _ => return None,
            }
        }
        common.cloned()
    }

    pub fn simplify_view(&mut self, node: &Node) -> Option<Id> {
        let (x, shape) = (node.inputs[0], node.shape.clone());
        let input = self.graph[x].clone();
        let same_shape = input.shape == shape;
        match (&node.op, &input.op) {
            (Op::Reshape | Op::Expand, _) if same_shape => Some(x),
            (Op::Reshape, Op::Reshape) | (Op::Expand, Op::Expand) => {
                Some(self.unary(node.op.clone(), input.inputs[0], shape))
            }
            (Op::Reshape, Op::Expand) => self.reshape_before_broadcast(&input, shape),
            (Op::Permute(order), _) if order.iter().filter(|&&axis| !input.shape[axis].is(1)).is_sorted() => {
                Some(self.unary(Op::Reshape, x, shape))
            }
            (Op::Permute(outer), Op::Permute(inner)) => {
                Some(self.permute(input.inputs[0], &outer.iter().map(|&axis| inner[axis]).collect::<Vec<_>>()))
            }
            // Even where constants are not folded: a map of two of them would pass the transpose to and fro for ever.
            (Op::Permute(_), &Op::Const(value)) => Some(self.constant(value, node.dtype, shape)),
            (Op::Permute(order), Op::Expand) => {
                let small = self.permute(input.inputs[0], order);
                Some(self.unary(Op::Expand, small, shape))
            }
            (Op::Reshape | Op::Permute(_), _) => self.simplify_shuffle(node),
            (Op::Slice { start, step: 1, .. }, _) if same_shape && start.is(0) => Some(x),
            (Op::Slice { axis, start, step }, _) => self.simplify_slice(&input, *axis, start, *step, shape),
            (&Op::Windows { axis, step, dilation }, _) => {
                let tiles = shape[axis + 1].is(step) && (dilation == 1 || step == 1);
                (tiles && &shape[axis] * step == input.shape[axis]).then(|| self.unary(Op::Reshape, x, shape))
            }
            _ => None,
        }
    }

    /// Moves a barrier behind the views of `x`, which cost nothing to keep and which other rules must see.
    pub fn simplify_barrier(&mut self, x: Id) -> Option<Id> {
        if self.as_constant(x).is_some() {
            return Some(x);
        }
        let (mut views, mut source) = (Vec::new(), x);
        while is_transparent(&self.graph, source) {
            views.push(self.graph[source].clone());
            source = self.graph[source].inputs[0];
        }
        let barrier = (source != x).then(|| self.unary(Op::Barrier, source, self.graph.shape(source)))?;
        Some(views.into_iter().rev().fold(barrier, |x, view| self.add(view.op, &[x], view.dtype, view.shape)))
    }

    fn reshape_before_broadcast(&mut self, expand: &Node, shape: Shape) -> Option<Id> {
        let source = self.graph.shape(expand.inputs[0]);
        let mut small = shape.to_vec();
        for (from, to) in reshape_groups(&expand.shape, &shape) {
            if source[from.clone()].iter().all(|extent| extent.is(1)) {
                small[to].fill(Dim::ONE);
            } else if source[from.clone()] != expand.shape[from] {
                return None;
            }
        }
        let small = self.unary(Op::Reshape, expand.inputs[0], small);
        Some(self.unary(Op::Expand, small, shape))
    }

    fn simplify_slice(&mut self, input: &Node, axis: usize, start: &Dim, step: i64, shape: Shape) -> Option<Id> {
        let (&source, length) = (input.inputs.first()?, &shape[axis]);
        match &input.op {
            Op::Slice { axis: inner, start: first, step: stride } if *inner == axis => {
                Some(self.slice(source, axis, first + start * *stride, step.checked_mul(*stride)?, length))
            }
            Op::Expand => {
                let stretched = self.graph[source].shape[axis].is(1);
                let small = if stretched { source } else { self.slice(source, axis, start.clone(), step, length) };
                Some(self.unary(Op::Expand, small, shape))
            }
            Op::Permute(order) => {
                let part = self.slice(source, order[axis], start.clone(), step, length);
                Some(self.permute(part, order))
            }
            Op::Concat { axis: joined } if *joined == axis && step == 1 => {
                let mut begin = Dim::ZERO;
                for &part in &input.inputs {
                    let end = &begin + &self.graph[part].shape[axis];
                    if begin.at_most(start) && (start + length).at_most(&end) {
                        return Some(self.slice(part, axis, start - begin, 1, length));
                    }
                    begin = end;
                }
                None
            }
            _ => None,
        }
    }
}
