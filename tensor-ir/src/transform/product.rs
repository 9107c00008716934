//! The gradient of a matmul, in the order and layout that suit a training step.

use super::reverse::Sweep;
use super::rules::stretched;
use crate::dim::Dim;
use crate::graph::{Graph, Id, MapOp, Op};

impl Sweep<'_> {
    pub(super) fn matmul_rule(&mut self, left: Id, right: Id, dy: Id) {
        // A weight comes last: once the other gradient has read it, it can be updated as its own gradient is made.
        let weight_first = is_argument(self.graph, left) && !is_argument(self.graph, right);
        for of_left in [!weight_first, weight_first] {
            let operand = if of_left { left } else { right };
            let (target, summed) = self.before_batching(operand);
            self.give(target, |g| {
                let other = g.transpose(if of_left { right } else { left });
                let (a, b) = if of_left { (dy, other) } else { (other, dy) };
                let gradient = if is_transposed(g, operand) {
                    let (a, b) = (g.transpose(a), g.transpose(b));
                    let product = summed_product(g, b, a, &summed);
                    g.transpose(product)
                } else {
                    summed_product(g, a, b, &summed)
                };
                if summed.is_empty() { gradient } else { g.reshape(gradient, g.shape(target)) }
            });
        }
    }

    /// For an operand that is only repeated over batch axes, what is repeated and those axes.
    fn before_batching(&self, operand: Id) -> (Id, Vec<usize>) {
        let node = &self.graph[operand];
        if node.op == Op::Expand && !self.wanted.contains(&operand) {
            let axes = stretched(&self.graph[node.inputs[0]].shape, &node.shape);
            if axes.iter().all(|axis| axis + 2 < node.shape.len()) {
                return (node.inputs[0], axes);
            }
        }
        (operand, Vec::new())
    }
}

/// `a` times `b`, summed over the batch axes `summed` by making them part of the inner dimension. They are dropped.
pub(super) fn summed_product(g: &mut Graph, a: Id, b: Id, summed: &[usize]) -> Id {
    if summed.is_empty() {
        return g.matmul(a, b);
    }
    let (row, column) = (g[a].shape.len() - 2, g[a].shape.len() - 1);
    let kept: Vec<usize> = (0..row).filter(|axis| !summed.contains(axis)).collect();
    let mut regroup = |x: Id, last_two: [&[usize]; 2]| {
        let groups = kept.chunks(1).chain(last_two);
        let shape: Vec<Dim> = groups.map(|group| Dim::product(group.iter().map(|&axis| &g[x].shape[axis]))).collect();
        let permuted = g.permute(x, &[&kept, last_two[0], last_two[1]].concat());
        g.reshape(permuted, shape)
    };
    let a = regroup(a, [&[row], &[summed, &[column]].concat()]);
    let b = regroup(b, [&[summed, &[row]].concat(), &[column]]);
    g.matmul(a, b)
}

/// Whether `x` is an argument, seen through views and casts.
fn is_argument(g: &Graph, mut x: Id) -> bool {
    while g[x].op.is_view() || matches!(g[x].op, Op::Map(MapOp::Cast(_))) {
        x = g[x].inputs[0];
    }
    matches!(g[x].op, Op::Input(_))
}

/// Whether `x` is a view of matrices whose columns, not rows, are contiguous.
fn is_transposed(g: &Graph, x: Id) -> bool {
    let node = &g[x];
    let matrix = &node.shape[node.shape.len() - 2..];
    match &node.op {
        Op::Permute(order) => order[order.len() - 2] > order[order.len() - 1],
        Op::Map(MapOp::Cast(_)) | Op::Expand | Op::Reshape => {
            g[node.inputs[0]].shape.ends_with(matrix) && is_transposed(g, node.inputs[0])
        }
        _ => false,
    }
}
