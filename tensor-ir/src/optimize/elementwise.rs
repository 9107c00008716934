//! Identities of element-wise operators, and moving those operators inside broadcasts and transposes.

use tensor_abi::DType;

use super::rewriter::Rewriter;
use crate::dim::Dim;
use crate::graph::{Id, MapOp, Node, Op, Scalar, inverse};

/// Only a power of two has one. With any other, a product may miss the quotient: `41.0 * (1.0 / 41.0)` is below 1.
fn has_exact_reciprocal(divisor: f32) -> bool {
    let fraction = divisor.to_bits() & ((1 << (f32::MANTISSA_DIGITS - 1)) - 1);
    fraction == 0 && divisor.is_normal() && divisor.recip().is_normal()
}

impl Rewriter<'_> {
    pub fn simplify_map(&mut self, op: MapOp, node: &Node) -> Option<Id> {
        self.identity(op, node)
            .or_else(|| self.before_broadcast(op, node))
            .or_else(|| self.before_permute(op, node))
            .or_else(|| self.cheaper(op, node))
            .or_else(|| self.bounded(op, node))
    }

    fn identity(&mut self, op: MapOp, node: &Node) -> Option<Id> {
        use MapOp::*;
        let is = |id: Id, value: f32| self.as_constant(id) == Some(Scalar::Float(value).cast(node.dtype));
        // Adding `-0.0` is what leaves every float as it is.
        match (op, &node.inputs[..]) {
            (Mul, &[x, one] | &[one, x]) | (Div | Pow, &[x, one]) if is(one, 1.0) => Some(x),
            (Add, &[x, zero] | &[zero, x]) if is(zero, -0.0) => Some(x),
            (Sub, &[x, zero]) if is(zero, 0.0) => Some(x),
            (And, &[x, yes] | &[yes, x]) if node.dtype == DType::Bool && is(yes, 1.0) => Some(x),
            (Neg | Not, &[x]) if self.graph[x].op == node.op => Some(self.graph[x].inputs[0]),
            (Select, &[_, a, b]) if a == b => Some(a),
            (Select, &[condition, a, b]) => {
                Some(if self.as_constant(condition)? == Scalar::Bool(true) { a } else { b })
            }
            (Cast(to), &[x]) if self.graph[x].dtype == to => Some(x),
            (Cast(to), &[x]) if to.is_half() => self.as_stored(x, to),
            (Add, &[a, b]) => self.join_disjoint(a, b, node),
            _ => None,
        }
    }

    /// The 16-bit value of which `wide` is only a widened view.
    pub fn as_stored(&mut self, wide: Id, half: DType) -> Option<Id> {
        let (mut views, mut id) = (Vec::new(), wide);
        while self.graph[id].op.is_view() {
            views.push(self.graph[id].clone());
            id = self.graph[id].inputs[0];
        }
        let stored = self.graph.widened(id).filter(|&stored| self.graph[stored].dtype == half)?;
        Some(views.into_iter().rev().fold(stored, |x, view| self.unary(view.op, x, view.shape)))
    }

    /// Computes on the small shape what only broadcast operands decide.
    fn before_broadcast(&mut self, op: MapOp, node: &Node) -> Option<Id> {
        let mut small = vec![Dim::ONE; node.shape.len()];
        let mut expands = false;
        for &input in &node.inputs {
            match self.graph[input].op {
                Op::Const(_) => {}
                Op::Expand => {
                    expands = true;
                    let source = &self.graph[self.graph[input].inputs[0]].shape;
                    for (a, b) in small.iter_mut().zip(&source[..]).filter(|(_, own)| !own.is(1)) {
                        *a = b.clone();
                    }
                }
                _ => return None,
            }
        }
        if !expands || small[..] == node.shape[..] {
            return None;
        }
        let shrink = |&input: &Id| match self.as_constant(input) {
            Some(value) => self.constant(value, self.graph[input].dtype, &small[..]),
            None => self.unary(Op::Expand, self.graph[input].inputs[0], &small[..]),
        };
        let inputs: Vec<Id> = node.inputs.iter().map(shrink).collect();
        let result = self.map(op, &inputs);
        Some(self.unary(Op::Expand, result, node.shape.clone()))
    }

    /// Computes in the operands' own order, so that the transposes around a chain of operators meet and cancel.
    fn before_permute(&mut self, op: MapOp, node: &Node) -> Option<Id> {
        let order = self.common_order(&node.inputs)?;
        let inputs: Vec<Id> = node.inputs.iter().map(|&input| self.permute(input, &inverse(&order))).collect();
        let result = self.map(op, &inputs);
        Some(self.permute(result, &order))
    }

    fn cheaper(&mut self, op: MapOp, node: &Node) -> Option<Id> {
        let (&[x, y], DType::F32) = (&node.inputs[..], node.dtype) else { return None };
        match (op, self.as_constant(y)) {
            (MapOp::Div, Some(Scalar::Float(divisor))) if has_exact_reciprocal(divisor) => {
                let factor = self.constant(Scalar::Float(divisor.recip()), DType::F32, node.shape.clone());
                Some(self.map(MapOp::Mul, &[x, factor]))
            }
            (MapOp::Pow, Some(Scalar::Float(exponent))) => self.small_power(x, exponent),
            _ => None,
        }
    }

    /// A selection that clamps. With the constant first, an extreme is one instruction. A bound of zero stays a
    /// selection, as an extreme may give either zero.
    fn bounded(&mut self, op: MapOp, node: &Node) -> Option<Id> {
        let (MapOp::Select, &[test, bound, x]) = (op, &node.inputs[..]) else { return None };
        let Some(Scalar::Float(number)) = self.as_constant(bound) else { return None };
        let extreme = match (&self.graph[test].op, &self.graph[test].inputs[..]) {
            (Op::Map(MapOp::Le | MapOp::Lt), sides) if sides == [x, bound] => MapOp::Max,
            (Op::Map(MapOp::Le | MapOp::Lt), sides) if sides == [bound, x] => MapOp::Min,
            _ => return None,
        };
        (number != 0.0 && !number.is_nan()).then(|| self.map(extreme, &[bound, x]))
    }

    fn reciprocal(&mut self, x: Id) -> Id {
        let one = self.constant(Scalar::Float(1.0), DType::F32, self.graph.shape(x));
        self.map(MapOp::Div, &[one, x])
    }

    fn small_power(&mut self, x: Id, exponent: f32) -> Option<Id> {
        let power = match exponent.abs() {
            1.0 => x,
            0.5 => self.map(MapOp::Sqrt, &[x]),
            2.0 => self.map(MapOp::Mul, &[x, x]),
            3.0 if exponent > 0.0 => {
                let square = self.map(MapOp::Mul, &[x, x]);
                self.map(MapOp::Mul, &[square, x])
            }
            _ => return None,
        };
        Some(if exponent < 0.0 { self.reciprocal(power) } else { power })
    }
}
