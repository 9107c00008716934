//! The gradient of a scatter: each element's goes to the terms that made it.

use tensor_abi::DType;

use super::reverse::Sweep;
use super::zeros;
use crate::dim::Dim;
use crate::graph::{Combine, Graph, Id, MapOp, Op, Scalar, cast, formula};

impl Sweep<'_> {
    pub(super) fn scatter_rule(&mut self, y: Id, operands: [Id; 3], axis: usize, combine: Combine, dy: Id) {
        let [base, indices, source] = operands;
        match combine {
            Combine::Add => {
                self.give(base, |_| dy);
                self.give(source, |g| g.gather(dy, indices, axis));
            }
            Combine::Replace => {
                self.give(source, |g| {
                    let landed = g.gather(dy, indices, axis);
                    if g[indices].shape[axis].is(1) {
                        return landed;
                    }
                    let stays = is_last(g, indices, axis, g[base].shape[axis].clone());
                    formula!(g, landed: Select(stays, landed, 0.0))
                });
                self.give(base, |g| {
                    let overwritten = zeros(g, source);
                    g.scatter(Combine::Replace, dy, indices, overwritten, axis)
                });
            }
            // Those that equal the maximum share its gradient, as in a reduction.
            Combine::Max => {
                let g = &mut *self.graph;
                let greatest = g.gather(y, indices, axis);
                let ties = [g.map(MapOp::Eq, &[base, y]), g.map(MapOp::Eq, &[source, greatest])];
                let [own, landed] = ties.map(|ties| cast(g, ties, DType::F32));
                let count = g.scatter(Combine::Add, own, indices, landed, axis);
                let share = g.map(MapOp::Div, &[dy, count]);
                let (shares, [base_ties, source_ties]) = (g.gather(share, indices, axis), ties);
                self.give(base, |g| formula!(g, share: Select(base_ties, share, 0.0)));
                self.give(source, |g| formula!(g, shares: Select(source_ties, shares, 0.0)));
            }
        }
    }
}

/// Whether no later index along `axis` is the same. Each writes its own position into a table, and sees if that stays.
fn is_last(g: &mut Graph, mut indices: Id, axis: usize, extent: Dim) -> Id {
    let whole = g.shape(indices);
    // Indices that move whole rows need one entry for each row.
    if g[indices].op == Op::Expand && g[g[indices].inputs[0]].shape[axis] == whole[axis] {
        indices = g[indices].inputs[0];
    }
    let (shape, mut line) = (g.shape(indices), vec![Dim::ONE; whole.len() - axis]);
    line[0] = whole[axis].clone();
    let positions = g.iota(whole[axis].clone());
    let positions = g.reshape(positions, line);
    let positions = g.broadcast(positions, &shape);
    let table = [&shape[..axis], &[extent], &shape[axis + 1..]].concat();
    let table = g.constant(Scalar::Int(0), DType::I64, table);
    let table = g.scatter(Combine::Replace, table, indices, positions, axis);
    let last = g.gather(table, indices, axis);
    let stays = g.map(MapOp::Eq, &[last, positions]);
    g.broadcast(stays, &whole)
}
