//! Rules for values assembled from pieces, so that each element is written once.

use tensor_abi::DType;

use super::rewriter::Rewriter;
use crate::dim::Dim;
use crate::graph::{Id, MapOp, Node, Op, Scalar, inverse};

impl Rewriter<'_> {
    pub fn simplify_pieces(&mut self, node: &Node) -> Option<Id> {
        let first = node.inputs[0];
        match &node.op {
            Op::Pad { axis, start, step } if *step == 1 || self.graph[first].shape[*axis].is(1) => {
                Some(self.among_zeros(node, *axis, &[(start.clone(), first)]))
            }
            Op::Concat { axis } => self.simplify_concat(node, *axis),
            Op::Update { .. } if self.graph[node.inputs[1]].shape == node.shape => Some(node.inputs[1]),
            Op::Update { .. } => {
                // Writes into the 16-bit tensor itself, not into a widened copy of it.
                let base = self.graph.widened(first)?;
                let half = self.graph[base].dtype;
                let part = self.as_stored(node.inputs[1], half)?;
                let updated = self.add(node.op.clone(), &[base, part], half, node.shape.clone());
                Some(self.map(MapOp::Cast(DType::F32), &[updated]))
            }
            _ => None,
        }
    }

    fn simplify_concat(&mut self, node: &Node, axis: usize) -> Option<Id> {
        let parts: Vec<Id> = node.inputs.iter().copied().filter(|&part| !self.graph[part].shape[axis].is(0)).collect();
        match parts[..] {
            [] => return None,
            [only] if self.graph[only].shape == node.shape => return Some(only),
            _ if parts.len() < node.inputs.len() => {
                return Some(self.add(node.op.clone(), &parts, node.dtype, node.shape.clone()));
            }
            _ => {}
        }
        let order = self.common_order(&parts)?;
        let back = inverse(&order);
        let parts: Vec<Id> = parts.iter().map(|&part| self.permute(part, &back)).collect();
        let shape: Vec<Dim> = back.iter().map(|&axis| node.shape[axis].clone()).collect();
        let joined = self.add(Op::Concat { axis: order[axis] }, &parts, node.dtype, shape);
        Some(self.permute(joined, &order))
    }

    /// A value like `node` that holds each of `pieces` from its start, and zeros between them.
    fn among_zeros(&mut self, node: &Node, axis: usize, pieces: &[(Dim, Id)]) -> Id {
        let (mut parts, mut end) = (Vec::new(), Dim::ZERO);
        for (start, piece) in
            pieces.iter().map(|(start, piece)| (start, Some(*piece))).chain([(&node.shape[axis], None)])
        {
            let mut gap = node.shape.to_vec();
            gap[axis] = start - &end;
            if !gap[axis].is(0) {
                parts.push(self.zeros(node.dtype, gap));
            }
            if let Some(piece) = piece {
                parts.push(piece);
                end = start + &self.graph[piece].shape[axis];
            }
        }
        self.add(Op::Concat { axis }, &parts, node.dtype, node.shape.clone())
    }

    /// `a + b` where each is zero wherever the other is not, as the gradients of the chunks of one tensor are.
    pub fn join_disjoint(&mut self, a: Id, b: Id, sum: &Node) -> Option<Id> {
        let Op::Concat { axis } = self.graph[a].op else { return None };
        if self.graph[b].op != self.graph[a].op {
            return None;
        }
        let mut pieces = Vec::new();
        for whole in [a, b] {
            let mut start = Dim::ZERO;
            for &part in &self.graph[whole].inputs {
                if self.as_constant(part) != Some(Scalar::Float(0.0)) {
                    pieces.push((start.clone(), part));
                }
                start = start + &self.graph[part].shape[axis];
            }
        }
        pieces.sort_by_key(|(start, _)| start.estimate());
        let before =
            |(start, piece): &(Dim, Id), (next, _): &(Dim, Id)| (start + &self.graph[*piece].shape[axis]).at_most(next);
        pieces.is_sorted_by(before).then(|| self.among_zeros(sum, axis, &pieces))
    }
}
