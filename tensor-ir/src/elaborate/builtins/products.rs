//! Matmuls and attention.

use tensor_abi::DType;

use crate::dim::Dim;
use crate::elaborate::elaborator::{Elaborator, Outcome};
use crate::elaborate::value::{Tensor, Value};
use crate::graph::{Callee, MapOp, ReduceOp, Scalar, Shape};
use crate::routines::attention::{Attention, AttentionOptions};
use crate::routines::byte_matmul::ByteMatmul;

fn joined(leading: &[Dim], trailing: &[Dim]) -> Vec<Dim> {
    [leading, trailing].concat()
}

impl Elaborator<'_> {
    pub(super) fn product(&mut self, name: &str, values: &[Value]) -> Outcome<Tensor> {
        if name == "fused_attention" {
            return self.attention(values);
        } else if let Some(weights) = self.weights(&values[1]).filter(|_| name == "linear") {
            let result = self.quantized_linear(&values[0], &weights)?;
            return self.with_bias(result, &values[2], &weights.shape[0]);
        }
        let [a, b] = self.alike(&values[..2])?[..] else { unreachable!("two were given") };
        if name == "matmul" {
            return self.matmul(a, b);
        }
        let (shape, weight) = (self.shape(a), self.shape(b));
        let ([leading @ .., inputs], [outputs, expected]) = (&shape[..], &weight[..]) else {
            refuse!(self, "the input needs an axis and the weight two, but they are {shape:?} and {weight:?}")
        };
        if !self.equate(inputs, expected)? {
            refuse!(self, "the input {shape:?} has {inputs} features, but the weight {weight:?} takes {expected}");
        }
        let rows = self.reshaped(a, &[Dim::product(leading), expected.clone()]);
        let columns = Tensor { id: self.graph.transpose(b.id), ..b };
        let result = self.contract(rows, columns)?;
        let result = self.with_bias(result, &values[2], outputs)?;
        Ok(self.reshaped(result, &joined(leading, std::slice::from_ref(outputs))))
    }

    fn with_bias(&mut self, result: Tensor, bias: &Value, outputs: &Dim) -> Outcome<Tensor> {
        if matches!(bias, Value::None) {
            return Ok(result);
        }
        let bias = self.tensor(bias)?;
        let bias = self.stretched(bias, std::slice::from_ref(outputs), "add the bias", "to outputs of")?;
        self.elementwise(MapOp::Add, &[result.into(), bias.into()], "+")
    }

    fn matmul(&mut self, a: Tensor, b: Tensor) -> Outcome<Tensor> {
        let (left, right) = (self.shape(a), self.shape(b));
        let (Some(inner), Some(last)) = (left.last(), right.last()) else {
            refuse!(self, "cannot multiply {left:?} by {right:?}: each needs an axis; `*` scales")
        };
        let depth = &right[right.len().saturating_sub(2)];
        if !self.equate(inner, depth)? {
            refuse!(self, "cannot multiply {left:?} by {right:?}: the inner dimensions {inner} and {depth} differ");
        }
        // A vector is a matrix of one row or column, whose axis is dropped again.
        let (rows, columns) = (&left[left.len().saturating_sub(2)..left.len() - 1], &right[right.len().max(2) - 1..]);
        let width = if right.len() == 1 { Dim::ONE } else { last.clone() };
        if right.len() <= 2 {
            let leading = &left[..left.len() - 1];
            let a = self.reshaped(a, &[Dim::product(leading), depth.clone()]);
            let b = self.reshaped(b, &[depth.clone(), width]);
            let result = self.contract(a, b)?;
            return Ok(self.reshaped(result, &joined(leading, columns)));
        }
        let batches: [Shape; 2] = [left[..left.len().saturating_sub(2)].into(), right[..right.len() - 2].into()];
        let Ok(batch) = self.common_shape(&batches[0], &batches[1]) else {
            refuse!(self, "cannot multiply {left:?} by {right:?}: the leading axes do not broadcast")
        };
        let a = self.stretched(a, &joined(&batch, &[Dim::product(rows), depth.clone()]), "broadcast", "to")?;
        let b = self.stretched(b, &joined(&batch, &[depth.clone(), width]), "broadcast", "to")?;
        let result = self.contract(a, b)?;
        Ok(self.reshaped(result, &[&batch, rows, columns].concat()))
    }

    /// `[.., M, K]` times `[.., K, N]`, of one type and with equal leading axes.
    pub(super) fn contract(&mut self, a: Tensor, b: Tensor) -> Outcome<Tensor> {
        if a.dtype.is_float() {
            return Ok(Tensor { id: self.graph.matmul(a.id, b.id), ..a });
        }
        let (left, mut right) = (self.shape(a), self.shape(b).to_vec());
        let mut shape = left.to_vec();
        shape[left.len() - 1] = right[right.len() - 1].clone();
        if ByteMatmul::suits(&self.graph, a.id) && ByteMatmul::suits(&self.graph, b.id) {
            let operands = [a, b].map(|x| {
                let (bytes, shape) = (ByteMatmul::operand(&mut self.graph, x.id), self.shape(x));
                let (batch, matrix) = shape.split_at(shape.len() - 2);
                self.graph.reshape(bytes, joined(&[Dim::product(batch)], matrix))
            });
            let sums = Tensor { id: self.graph.call(Callee::new(ByteMatmul), &operands)[0], ..a };
            return Ok(self.reshaped(sums, &shape));
        }
        right.insert(right.len() - 2, Dim::ONE);
        let factors = [self.reshaped(a, &joined(&left, &[Dim::ONE])).into(), self.reshaped(b, &right).into()];
        let terms = self.elementwise(MapOp::Mul, &factors, "matmul")?;
        let sums = Tensor { id: self.graph.reduce(ReduceOp::Sum, terms.id, &[left.len() - 1]), ..a };
        Ok(self.reshaped(sums, &shape))
    }

    fn attention(&mut self, values: &[Value]) -> Outcome<Tensor> {
        let biased = !matches!(values[3], Value::None) && self.common_type(&values[3..4])?.is_float();
        let operands = self.alike(&values[..3 + usize::from(biased)])?;
        let [q, k, v] = [0, 1, 2].map(|index| self.shape(operands[index]));
        let shapes = format!("queries {q:?}, keys {k:?} and values {v:?}");
        if !operands[0].dtype.is_float() {
            refuse!(self, "attention takes floats, not {}", operands[0].dtype);
        } else if q.len() < 2 || q.len() != k.len() || k.len() != v.len() {
            refuse!(self, "{shapes} must have the same number of axes, at least two");
        }
        let split = q.len().saturating_sub(3);
        let tail = |shape: &[Dim]| -> [Dim; 3] {
            std::array::from_fn(|at| (shape.len() + at).checked_sub(3).map_or(Dim::ONE, |axis| shape[axis].clone()))
        };
        let ([heads, queries, depth], [groups, keys, key_depth], [value_groups, count, width]) =
            (tail(&q), tail(&k), tail(&v));
        if !self.equate(&depth, &key_depth)? {
            refuse!(self, "{shapes} do not fit: queries and keys differ in their last dimension");
        } else if !self.equate(&keys, &count)? || !self.equate(&groups, &value_groups)? {
            refuse!(self, "{shapes} do not fit: each key needs one value");
        } else if groups.is(0)
            || !self.require_equal(&heads.remainder(&groups), &Dim::ZERO, &|| "key heads to divide query heads".into())
        {
            refuse!(self, "{shapes} do not fit: {groups} key heads do not divide {heads} query heads");
        }
        if !self.require(&groups, &heads, &|| "each key head to have a query head".into()) {
            refuse!(self, "{shapes} do not fit: there are more key heads than query heads");
        }
        let batch = self.common_shape(&q[..split].into(), &k[..split].into())?;
        let four_axes = |this: &mut Self, tensor: Tensor, last: [&Dim; 3]| {
            let last = last.map(Dim::clone);
            let whole = this.stretched(tensor, &joined(&batch, &last), "broadcast", "to")?;
            Outcome::Ok(this.reshaped(whole, &joined(&[Dim::product(batch.iter())], &last)).id)
        };
        let (mut query, mut scale) = (operands[0], values[5].known());
        if scale.is_none() {
            query = self.elementwise(MapOp::Mul, &[query.into(), values[5].clone()], "*")?;
        }
        let qkv = [
            four_axes(self, query, [&heads, &queries, &depth])?,
            four_axes(self, operands[1], [&groups, &keys, &depth])?,
            four_axes(self, operands[2], [&groups, &keys, &width])?,
        ];
        let mask = match &values[3] {
            Value::None => None,
            mask => {
                let mask = if biased { operands[3] } else { self.converted(mask.clone(), DType::Bool, false)? };
                Some(four_axes(self, mask, [&heads, &queries, &keys])?)
            }
        };
        let scale = Scalar::Float(*scale.get_or_insert(1.0) as f32);
        let options = AttentionOptions { scale, causal: self.decided(&values[4])?, biased };
        let inputs: Vec<_> = qkv.into_iter().chain(mask).collect();
        let result = Tensor { id: self.graph.call(Callee::new(Attention(options)), &inputs)[0], ..operands[0] };
        Ok(self.reshaped(result, &[&batch[..], &q[split..q.len() - 1], &[width]].concat()))
    }
}
