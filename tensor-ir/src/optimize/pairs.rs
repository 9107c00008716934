//! Chooses the vector axis for reductions over all pairs, as in forces between particles and in distances.
//!
//! Such a formula reads only broadcasts, so it can be computed in any order at no cost in memory. A short last axis,
//! such as three coordinates, is written out term by term. A sum down columns is turned into one along rows, which
//! needs no partial sums. Then one kernel computes each row, and nothing of the size of all pairs is stored.

use rustc_hash::FxHashMap;

use super::rewriter::Rewriter;
use crate::dim::Dim;
use crate::graph::{Id, Node, Op, ReduceOp};

/// The longest last axis that is written out. A longer one fills enough of a vector to be worth its smaller code.
pub const SHORT_AXIS: i64 = 4;
/// Fewer elements stay in the first-level cache, where more kernels would cost more than they save.
const MANY: i64 = 4096;
/// The shortest axis that is worth having vectors run along.
const LONG_AXIS: i64 = 16;
/// The most nodes of a formula that are copied.
const MOST_NODES: usize = 96;

/// The copy of each node so far.
type Copies = FxHashMap<Id, Id>;

impl Rewriter<'_> {
    pub fn reorder_pairs(&mut self, node: &Node) -> Option<Id> {
        let (Op::Reduce { op, axes }, x) = (&node.op, node.inputs[0]) else { return None };
        let shape = self.graph.shape(x);
        if !matches!(self.graph[x].op, Op::Map(_)) || self.graph[x].count().estimate() < MANY {
            return None;
        }
        let mut long = (0..shape.len()).rev().filter(|&axis| !shape[axis].is(1));
        let (last, before) = (long.next()?, long.next()?);
        match shape[last].as_const() {
            Some(extent @ ..=SHORT_AXIS) if shape[before].estimate() >= LONG_AXIS => {
                self.by_coordinate(*op, x, axes, last, extent)
            }
            _ if !axes.contains(&last) => self.along_rows(*op, x, axes, node),
            _ => None,
        }
    }

    /// Copies a formula of broadcasts, with `leaf` of each in its place. Reshapes are left out if it is `flat`.
    fn copy_formula(
        &mut self,
        id: Id,
        flat: bool,
        copies: &mut Copies,
        leaf: &dyn Fn(&mut Self, Id) -> Option<Id>,
    ) -> Option<Id> {
        // Depth first with a list of its own, since the chain of maps above the leaves may be of any length.
        let (mut pending, mut members) = (vec![id], Vec::new());
        while let Some(id) = pending.pop() {
            match self.graph[id].op {
                _ if members.contains(&id) => continue,
                _ if members.len() == MOST_NODES => return None,
                Op::Const(_) | Op::Expand => {}
                Op::Map(_) => pending.extend(&self.graph[id].inputs),
                Op::Reshape if flat => pending.extend(&self.graph[id].inputs),
                _ => return None,
            }
            members.push(id);
        }
        members.sort_unstable();
        for member in members {
            let inputs = || self.graph[member].inputs.iter().map(|input| copies[input]);
            let copy = match self.graph[member].op {
                Op::Map(op) => self.map(op, &inputs().collect::<Vec<_>>()),
                Op::Reshape => inputs().next()?,
                _ => leaf(self, member)?,
            };
            copies.insert(member, copy);
        }
        Some(copies[&id])
    }

    fn by_coordinate(&mut self, op: ReduceOp, x: Id, axes: &[usize], short: usize, extent: i64) -> Option<Id> {
        let others: Vec<usize> = axes.iter().copied().filter(|&axis| axis != short).collect();
        let mut terms = Vec::new();
        for at in 0..extent {
            let coordinate = |this: &mut Self, leaf| Some(this.slice(leaf, short, at.into(), 1, &Dim::ONE));
            terms.push(self.copy_formula(x, false, &mut Copies::default(), &coordinate)?);
        }
        if others.len() < axes.len() {
            let joined = terms.into_iter().reduce(|a, b| self.map(op.combine(), &[a, b]))?;
            return Some(self.reduce(op, joined, others));
        }
        let parts: Vec<Id> = terms.into_iter().map(|term| self.reduce(op, term, others.clone())).collect();
        let mut shape = self.graph[parts[0]].shape.to_vec();
        shape[short] = extent.into();
        Some(self.add(Op::Concat { axis: short }, &parts, self.graph[x].dtype, shape))
    }

    /// The reduced axes are neighbours, as `normalize_reduction` leaves all long ones.
    fn along_rows(&mut self, op: ReduceOp, x: Id, axes: &[usize], node: &Node) -> Option<Id> {
        let (shape, first, after) = (self.graph.shape(x), axes[0], axes[axes.len() - 1] + 1);
        let [outer, length, inner] = [&shape[..first], &shape[first..after], &shape[after..]].map(Dim::product);
        if length.estimate() <= LONG_AXIS || length != Dim::product(axes.iter().map(|&axis| &shape[axis])) {
            return None;
        }
        let transposed = |this: &mut Self, leaf: Id| {
            let matrix = this.unary(Op::Reshape, leaf, [outer.clone(), length.clone(), inner.clone()]);
            if let Some(value) = this.as_constant(matrix) {
                return Some(this.constant(
                    value,
                    this.graph[leaf].dtype,
                    [outer.clone(), inner.clone(), length.clone()],
                ));
            }
            // Only a row or a column reads as well one way as the other.
            let source = *this.graph[matrix].inputs.first().filter(|_| this.graph[matrix].op == Op::Expand)?;
            this.graph[source].shape[1..].iter().any(|extent| extent.is(1)).then(|| this.permute(matrix, &[0, 2, 1]))
        };
        let rows = self.copy_formula(x, true, &mut Copies::default(), &transposed)?;
        let reduced = self.reduce(op, rows, vec![2]);
        Some(self.unary(Op::Reshape, reduced, node.shape.clone()))
    }
}
