//! Quantised weights, which are structs of the library that are written and used as tensors are.

use tensor_abi::DType;
use tensor_abi::quantization::Quantization;

use super::elaborator::{Elaborator, Outcome};
use super::scope::{Definition, LIBRARY};
use super::types::{Generic, InstanceId, Ty};
use super::value::{Tensor, Value};
use crate::dim::Dim;
use crate::graph::{Callee, Id, Shape};
use crate::routines::quantized::{Quantized, Use, is_matrix, matrix_shape};
use crate::syntax::tree::{ItemKind, Name};

/// A quantised matrix.
pub(super) struct Weights {
    pub instance: InstanceId,
    pub quantization: Quantization,
    pub shape: Shape,
    blocks: Id,
}

pub(super) fn quantization_of(definition: Definition<'_>) -> Option<Quantization> {
    let name = &*definition.item.name.text;
    Quantization::ALL.iter().copied().find(|each| definition.file == LIBRARY && each.name() == name)
}

impl<'m> Elaborator<'m> {
    /// The struct of the quantisation that an element type stands for, if it is one.
    pub(super) fn quantized_element(&mut self, name: &'m Name) -> Outcome<Option<Definition<'m>>> {
        let resolved = match (self.generic(&name.text), self.module.lookup(self.frame.file, &name.text)) {
            _ if self.element_named(&name.text).is_some() => return Ok(None),
            (Some(generic), _) => generic.clone(),
            (None, Some(found)) if matches!(found.item.kind, ItemKind::Alias(_)) => self.resolve_name(name, &[])?,
            (None, None) if name.text.contains(':') => self.resolve_name(name, &[])?,
            (None, found) => return Ok(found.filter(|&found| quantization_of(found).is_some())),
        };
        let Generic::Type(Ty::Struct(id)) = resolved else { return Ok(None) };
        Ok(Some(self.instances[id].definition).filter(|&definition| quantization_of(definition).is_some()))
    }

    /// `Q[shape]`. As in GGUF files, a vector stays `f32`, so that one `E` serves a layer's weight and its bias.
    pub(super) fn quantized_type(&mut self, definition: Definition<'m>, shape: Shape) -> Outcome<Ty> {
        match shape.len() {
            0 | 1 => Ok(Ty::Tensor(DType::F32, shape)),
            2 => self.instantiate(definition, shape.iter().map(|extent| Some(Generic::Size(extent.clone()))).collect()),
            _ => refuse!(self, "`{}` is for matrices, but {shape:?} has more axes", definition.item.name.text),
        }
    }

    /// Refuses rows that are not whole blocks. A symbolic length is checked where the weights are used.
    pub(super) fn check_blocks(&self, definition: Definition<'m>, arguments: &[Generic]) -> Outcome<()> {
        if let (Some(quantization), [_, Generic::Size(columns)]) = (quantization_of(definition), arguments)
            && let size = quantization.block_size() as i64
            && columns.as_const().is_some_and(|columns| columns % size != 0)
        {
            refuse!(self, "a row of `{quantization}` is whole blocks of {size} elements, so it cannot have {columns}");
        }
        Ok(())
    }

    /// The value as a quantised matrix, if it is one.
    pub(super) fn weights(&self, value: &Value) -> Option<Weights> {
        let (Value::Group(group), instance) = (value, value.instance()?) else { return None };
        let quantization = quantization_of(self.instances[instance].definition)?;
        let ([Value::Tensor(blocks)], [_, Generic::Size(columns)]) =
            (&group.parts[..], &self.instances[instance].arguments[..])
        else {
            return None;
        };
        let node = &self.graph[blocks.id];
        let shape = is_matrix(quantization, node).then(|| [node.shape[0].clone(), columns.clone()].into())?;
        Some(Weights { instance, quantization, shape, blocks: blocks.id })
    }

    /// Calls a routine on `x` as one list of rows or of indices, and gives the result the leading axes of `x`.
    fn with_weights(&mut self, how: Use, x: Tensor, weights: &Weights) -> Outcome<Tensor> {
        let (quantization, shape) = (weights.quantization, self.shape(x));
        let [_, columns] = matrix_shape(quantization, &self.graph[weights.blocks]);
        if !self.require_equal(&weights.shape[1], &columns, &|| format!("a row of `{quantization}` to be whole blocks"))
        {
            refuse!(self, "a row of {} elements is not whole blocks of `{quantization}`", weights.shape[1]);
        }
        let (leading, row, width) = match how {
            Use::Rows => (&shape[..], None, &weights.shape[1]),
            _ => (&shape[..shape.len() - 1], Some(columns), &weights.shape[0]),
        };
        let flat: Vec<Dim> = [Dim::product(leading)].into_iter().chain(row).collect();
        let whole = [leading, std::slice::from_ref(width)].concat();
        self.admit_shape(&whole)?;
        let x = self.reshaped(x, &flat);
        let id = self.graph.call(Callee::new(Quantized(how, quantization)), &[x.id, weights.blocks])[0];
        Ok(self.reshaped(Tensor { id, dtype: DType::F32 }, &whole))
    }

    /// `x` times the transpose of the weights.
    pub(super) fn quantized_linear(&mut self, x: &Value, weights: &Weights) -> Outcome<Tensor> {
        let x = self.converted(x.clone(), DType::F32, false)?;
        let (shape, weight) = (self.shape(x), &weights.shape);
        let Some(inputs) = shape.last() else { refuse!(self, "the input needs an axis") };
        if !self.equate(inputs, &weight[1])? {
            refuse!(self, "the input {shape:?} has {inputs} features, but the weight {weight:?} takes {}", weight[1]);
        }
        self.with_weights(Use::Linear, x, weights)
    }

    /// The rows at a tensor of indices, at one position, or in a range.
    pub(super) fn quantized_rows(&mut self, weights: &Weights, indices: &[Value]) -> Outcome<Tensor> {
        let rows = match indices {
            [Value::Int(_) | Value::Range(_)] => {
                let all = Tensor { id: self.graph.iota(weights.shape[0].clone()), dtype: DType::I64 };
                let chosen = self.index(Value::Tensor(all).into(), indices)?;
                self.tensor(&chosen.value)?
            }
            [index] => {
                let indices = self.indices(index)?;
                let checked = self.checked(indices, &weights.shape[0], None);
                self.cast_tensor(checked, DType::I64)
            }
            _ => refuse!(self, "quantised weights are indexed by whole rows, so they take one index"),
        };
        self.with_weights(Use::Rows, rows, weights)
    }

    /// All their values.
    pub(super) fn dequantized(&mut self, weights: &Weights) -> Outcome<Tensor> {
        let all = Tensor { id: self.graph.iota(weights.shape[0].clone()), dtype: DType::I64 };
        self.with_weights(Use::Rows, all, weights)
    }
}
