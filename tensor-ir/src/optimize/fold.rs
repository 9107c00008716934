//! Computes operators whose operands are constants.

use super::rewriter::Rewriter;
use crate::graph::{Node, Op, Scalar};

impl Rewriter<'_> {
    /// The one value in every element of `node`, if it is known.
    pub fn fold(&self, node: &Node) -> Option<Scalar> {
        match &node.op {
            _ if node.dtype.is_half() => None,
            Op::Size(dim) => dim.as_const().map(Scalar::Int),
            Op::Iota if node.shape[0].is(1) => Some(Scalar::Int(0)),
            Op::Map(op) => {
                let operands: Option<Vec<Scalar>> = node.inputs.iter().map(|&x| self.as_constant(x)).collect();
                op.fold(&operands?, node.dtype)
            }
            Op::CheckIndices { bound, .. } => self.as_constant(node.inputs[0]).filter(
                |&index| matches!((index, bound.as_const()), (Scalar::Int(i), Some(bound)) if (0..bound).contains(&i)),
            ),
            op if op.is_view() => self.as_constant(node.inputs[0]),
            _ => None,
        }
    }
}
