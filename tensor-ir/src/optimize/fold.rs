//! Computes operators whose operands are constants.

use tensor_abi::DType;

use super::rewriter::Rewriter;
use crate::graph::{MapOp, Node, Op, Scalar};

impl Rewriter<'_> {
    /// The one value in every element of `node`, if it is known.
    #[doc(hidden)]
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

impl MapOp {
    /// The result as a `dtype`, for the operators that every backend rounds alike.
    #[doc(hidden)]
    pub fn fold(self, operands: &[Scalar], dtype: DType) -> Option<Scalar> {
        use MapOp::*;
        use Scalar::{Bool, Float, Int};
        let compare = |order: Option<std::cmp::Ordering>| {
            Bool(match self {
                Lt => order.is_some_and(|order| order.is_lt()),
                Le => order.is_some_and(|order| order.is_le()),
                Eq => order.is_some_and(|order| order.is_eq()),
                _ => !order.is_some_and(|order| order.is_eq()),
            })
        };
        let value = match (self, operands) {
            (Cast(_), &[x]) => x,
            (Select, &[Bool(condition), a, b]) => [b, a][usize::from(condition)],
            (Lt | Le | Eq | Ne, [Float(a), Float(b)]) => compare(a.partial_cmp(b)),
            (Lt | Le | Eq | Ne, [Int(a), Int(b)]) => compare(a.partial_cmp(b)),
            (Neg, [Float(x)]) => Float(-x),
            (Abs, [Float(x)]) => Float(x.abs()),
            (Sqrt, [Float(x)]) => Float(x.sqrt()),
            (Add, [Float(a), Float(b)]) => Float(a + b),
            (Sub, [Float(a), Float(b)]) => Float(a - b),
            (Mul, [Float(a), Float(b)]) => Float(a * b),
            (Div, [Float(a), Float(b)]) => Float(a / b),
            (Neg, [Int(x)]) => Int(x.wrapping_neg()),
            (Add, &[Int(a), Int(b)]) => Int(a.wrapping_add(b)),
            (Sub, &[Int(a), Int(b)]) => Int(a.wrapping_sub(b)),
            (Mul, &[Int(a), Int(b)]) => Int(a.wrapping_mul(b)),
            (Max, &[Int(a), Int(b)]) => Int(a.max(b)),
            (Min, &[Int(a), Int(b)]) => Int(a.min(b)),
            (Not, [Bool(x)]) => Bool(!x),
            (And, [Bool(a), Bool(b)]) => Bool(a & b),
            (Or, [Bool(a), Bool(b)]) => Bool(a | b),
            _ => return None,
        };
        Some(value.cast(dtype))
    }
}
