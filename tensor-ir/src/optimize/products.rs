//! Writes as plain arithmetic the matmuls that have too little of it to pay for storing an operand or the result.

use super::rewriter::Rewriter;
use crate::dim::Dim;
use crate::graph::{Id, MapOp, Node, Op, ReduceOp, is_transparent};

/// The most rows for which reading a matrix again for each is quicker than copying it once.
const FEW_ROWS: i64 = 4;

impl Rewriter<'_> {
    pub fn simplify_matmul(&mut self, node: &Node) -> Option<Id> {
        let (left, right, last) = (node.inputs[0], node.inputs[1], node.shape.len() - 1);
        let is_few = |extent: &Dim| extent.as_const().is_some_and(|extent| extent <= FEW_ROWS);
        if self.graph[left].shape[last].is(1) {
            let factors = [left, right].map(|factor| self.unary(Op::Expand, factor, node.shape.clone()));
            // A sum starts from 0, and so is never -0.
            let terms = [self.map(MapOp::Mul, &factors), self.zeros(node.dtype, node.shape.clone())];
            Some(self.map(MapOp::Add, &terms))
        } else if is_few(&node.shape[last - 1]) && self.is_gathered(right) {
            Some(self.sum_of_products(left, right, &node.shape))
        } else if is_few(&node.shape[last]) && self.is_gathered(left) {
            let (left, right, mut shape) = (self.transpose(left), self.transpose(right), node.shape.to_vec());
            shape.swap(last - 1, last);
            let product = self.sum_of_products(right, left, &shape);
            Some(self.transpose(product))
        } else {
            None
        }
    }

    /// Whether its elements are picked by index, as those of `weights[expert]` are.
    fn is_gathered(&self, mut id: Id) -> bool {
        while is_transparent(&self.graph, id) && self.graph[id].op != Op::Expand {
            id = self.graph[id].inputs[0];
        }
        matches!(self.graph[id].op, Op::Gather { .. })
    }

    fn transpose(&mut self, x: Id) -> Id {
        let rank = self.graph[x].shape.len();
        self.permute(x, &(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
    }

    /// The matmul, with the elements of `right` read in the order in which they lie.
    fn sum_of_products(&mut self, left: Id, mut right: Id, shape: &[Dim]) -> Id {
        let last = shape.len() - 1;
        let is_transposed = matches!(&self.graph[right].op, Op::Permute(order) if order[last - 1] == last);
        if is_transposed {
            right = self.transpose(right);
        }
        // The terms are `[.., m, k, n]`, or `[.., m, n, k]`.
        let (summed, other) = if is_transposed { (last + 1, last) } else { (last, last + 1) };
        let terms = [&shape[..last], &self.graph[right].shape[last - 1..]].concat();
        let factors = [(left, other), (right, last - 1)].map(|(factor, missing)| {
            let mut own = terms.clone();
            own[missing] = Dim::ONE;
            let factor = self.unary(Op::Reshape, factor, own);
            self.unary(Op::Expand, factor, &terms[..])
        });
        let products = self.map(MapOp::Mul, &factors);
        let sums = self.reduce(ReduceOp::Sum, products, vec![summed]);
        self.unary(Op::Reshape, sums, shape)
    }
}
