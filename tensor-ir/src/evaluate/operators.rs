//! What each operator but `Scan` computes.

use tensor_abi::DType;

use super::array::for_each_index;
use super::attention::attention;
use super::element::map;
use super::{Array, Element, Machine, Rounding};
use crate::graph::{Combine, Id, MapOp, Node, Op, ReduceOp};
use crate::routines::attention::{Attention, AttentionGrad};

/// `index` with another position along `axis`.
fn with(index: &[usize], axis: usize, position: i64) -> impl Iterator<Item = usize> {
    index.iter().enumerate().map(move |(own, &digit)| if own == axis { position as usize } else { digit })
}

/// `index` in an array of this shape that is stretched along each axis of extent 1.
fn stretched(index: &[usize], shape: &[usize]) -> Vec<usize> {
    index.iter().zip(shape).map(|(&digit, &extent)| if extent == 1 { 0 } else { digit }).collect()
}

/// Whether `f32` cannot give the result exactly.
fn rounds(op: &Op) -> bool {
    use MapOp::*;
    match op {
        Op::Map(op) => !matches!(op, Neg | Abs | Floor | Ceil | Round | Cast(_) | Rem | Max | Min | Uniform | Select),
        Op::Reduce { op, .. } => matches!(op, ReduceOp::Sum | ReduceOp::Prod),
        Op::Scatter { combine, .. } => *combine == Combine::Add,
        Op::Cumsum { .. } | Op::Matmul | Op::Call(_) => true,
        _ => false,
    }
}

impl Machine<'_> {
    /// The node's fields, or its one value.
    pub(super) fn apply(&mut self, node: &Node, operands: &[Id]) -> Result<Vec<Array>, String> {
        let x: Vec<&Array> = operands.iter().filter_map(|id| self.values[id.index()].as_ref()?.first()).collect();
        let mut results = match node.op {
            _ if let Some(&Attention(options)) = node.op.routine() => {
                attention(&x[..3], x.get(3).copied(), None, options, &mut self.rounding)
            }
            _ if let Some(&AttentionGrad(options)) = node.op.routine() => {
                attention(&x[..3], x.get(6).copied(), Some(x[5]), options, &mut self.rounding)
            }
            Op::Matmul => vec![matmul(x[0], x[1], &self.shape(&node.shape), &mut self.rounding)],
            Op::Field(field) => vec![self.fields(operands[0])[field].clone()],
            Op::Checkpoint { .. } => x.into_iter().cloned().collect(),
            _ => vec![self.single(node, &x)?],
        };
        if rounds(&node.op) {
            for element in results.iter_mut().flat_map(|result| &mut result.elements) {
                if let Element::Float(exact) = element {
                    *exact = self.rounding.round(*exact);
                }
            }
        }
        Ok(results)
    }

    fn single(&self, node: &Node, x: &[&Array]) -> Result<Array, String> {
        let (shape, dtype) = (&self.shape(&node.shape)[..], node.dtype);
        let filled = |value: Element| Array::from_fn(shape, |_| value);
        Ok(match node.op {
            Op::Input(n) => self.inputs[n].clone(),
            Op::Const(value) => filled(value.into()),
            Op::Size(ref dim) => filled(Element::Int(self.size(dim))),
            Op::Iota => Array::from_fn(shape, |i| Element::Int(i[0] as i64)),
            Op::Map(op) => {
                let operands = |at: usize| [0, 1, 2].map(|n| x[n.min(x.len() - 1)].elements[at]);
                let elements = (0..x[0].elements.len()).map(|at| map(op, &operands(at)[..x.len()], dtype));
                Array { shape: shape.to_vec(), elements: elements.collect() }
            }
            Op::Reduce { op, .. } => scatter(filled(op.identity(dtype).into()), x[0], |i, to, value| {
                combine(op.combine(), to.at_mut(stretched(i, shape)), value, dtype);
            }),
            Op::Cumsum { axis } => scatter(x[0].clone(), x[0], |i, to, _| {
                if i[axis] > 0 {
                    let before = to.at(with(i, axis, i[axis] as i64 - 1));
                    combine(MapOp::Add, to.at_mut(i.iter().copied()), before, dtype);
                }
            }),
            Op::Reshape => {
                assert_eq!(x[0].elements.len(), shape.iter().product(), "{:?} is reshaped to {shape:?}", x[0].shape);
                Array { shape: shape.to_vec(), elements: x[0].elements.clone() }
            }
            Op::Permute(ref order) => Array::from_fn(shape, |i| {
                x[0].at((0..i.len()).filter_map(|axis| order.iter().position(|&from| from == axis)).map(|to| i[to]))
            }),
            Op::Expand => Array::from_fn(shape, |i| x[0].at(stretched(i, &x[0].shape))),
            Op::Slice { axis, ref start, step } => {
                let start = self.size(start);
                Array::from_fn(shape, |i| x[0].at(with(i, axis, start + i[axis] as i64 * step)))
            }
            Op::Windows { axis, step, dilation } => Array::from_fn(shape, |i| {
                let position = i[axis] * step as usize + i[axis + 1] * dilation as usize;
                x[0].at(i[..axis].iter().chain([&position]).chain(&i[axis + 2..]).copied())
            }),
            Op::Pad { axis, ref start, step } => {
                let start = self.size(start);
                scatter(filled(Element::Int(0).cast(dtype)), x[0], |i, to, value| {
                    *to.at_mut(with(i, axis, start + i[axis] as i64 * step)) = value;
                })
            }
            Op::Concat { axis } => Array::from_fn(shape, |i| {
                let (mut part, mut position) = (0, i[axis]);
                while position >= x[part].shape[axis] {
                    (part, position) = (part + 1, position - x[part].shape[axis]);
                }
                x[part].at(with(i, axis, position as i64))
            }),
            Op::Update { ref starts } => {
                let starts = self.shape(starts);
                scatter(x[0].clone(), x[1], |i, to, value| {
                    *to.at_mut(i.iter().zip(&starts).map(|(i, s)| i + s)) = value
                })
            }
            Op::CheckIndices { ref bound, ignore } => {
                let (bound, mut indices) = (self.size(bound), x[0].elements.iter().map(|index| index.int()));
                if let Some(index) = indices.find(|&index| !(0..bound).contains(&index) && Some(index) != ignore) {
                    return Err(format!("index {index} is outside 0..{bound}"));
                }
                x[0].clone()
            }
            Op::Gather { axis } => Array::from_fn(shape, |i| x[0].at(with(i, axis, x[1].at(i.iter().copied()).int()))),
            Op::Scatter { axis, combine: how } => scatter(x[0].clone(), x[2], |i, to, value| {
                let element = to.at_mut(with(i, axis, x[1].at(i.iter().copied()).int()));
                match how.reduction() {
                    Some(op) => combine(op.combine(), element, value, dtype),
                    None => *element = value,
                }
            }),
            Op::Detach | Op::WithGrad | Op::Barrier | Op::Print(_) | Op::After => x[0].clone(),
            Op::Placeholder => return Err("a placeholder is read outside its closure".to_string()),
            Op::Matmul | Op::Call(_) | Op::Scan(_) | Op::Checkpoint { .. } | Op::Field(_) => {
                unreachable!("handled by the caller")
            }
        })
    }
}

fn matmul(left: &Array, right: &Array, shape: &[usize], rounding: &mut Rounding<'_>) -> Array {
    let (row, column) = (shape.len() - 2, shape.len() - 1);
    Array::from_fn(shape, |i| {
        let term = |k: i64| left.at(with(i, column, k)).float() * right.at(with(i, row, k)).float();
        Element::Float(rounding.sum((0..left.shape[column] as i64).map(term)))
    })
}

/// `result` after `place` has put each element of `source` into it.
fn scatter(mut result: Array, source: &Array, mut place: impl FnMut(&[usize], &mut Array, Element)) -> Array {
    for_each_index(&source.shape, |index| place(index, &mut result, source.at(index.iter().copied())));
    result
}

fn combine(op: MapOp, into: &mut Element, value: Element, dtype: DType) {
    *into = map(op, &[*into, value], dtype);
}
