//! Trees as values: operators over all leaves, a gradient in the place of its model, and arrays of structs as rows.

use tensor_abi::DType;

use super::elaborator::{Elaborator, Exit, Outcome};
use super::interface::join;
use super::quantized::quantization_of;
use super::trees::leaves;
use super::types::{Generic, InstanceId, Ty};
use super::value::{Kind, Tensor, Value, computed};
use crate::dim::Dim;
use crate::graph::{Id, Scalar};
use crate::syntax::tree::Binary;

/// What an operator makes of two leaves. One is `None` where a gradient has no leaf to match its model's.
type Combine<'a, 'm> = dyn FnMut(&mut Elaborator<'m>, [Option<&Value>; 2]) -> Outcome<Value> + 'a;

impl<'m> Elaborator<'m> {
    /// Whether the value has parts that operators reach. An array of numbers is a tensor, and the bytes of quantised
    /// weights are not their values.
    pub(super) fn is_tree(&self, value: &Value) -> bool {
        let is_quantized = value.instance().is_some_and(|id| quantization_of(self.instances[id].definition).is_some());
        matches!(value, Value::Group(_)) && !value.is_unit() && Self::own_type(value).is_none() && !is_quantized
    }

    pub(super) fn tree_arithmetic(&mut self, op: Binary, a: &Value, b: &Value) -> Outcome<Value> {
        self.leafwise([Some(a), Some(b)], "", &mut |this, pair| match (op, pair) {
            // What is not trained stays the very same node, so that it is not written.
            (Binary::Add | Binary::Sub, [Some(only), None]) | (Binary::Add, [None, Some(only)]) => Ok(only.clone()),
            _ => {
                let [a, b] = this.or_zeros(pair);
                this.binary(op, a, b)
            }
        })
    }

    /// The condition's axes are the leading ones of each leaf, as those of a batch of states are.
    pub(super) fn tree_select(&mut self, condition: &Value, a: &Value, b: &Value) -> Outcome<Value> {
        let Some(condition) = self.try_element(condition, DType::Bool, false)? else {
            refuse!(self, "a condition must be `bool`, but is {}", self.describe(condition))
        };
        self.leafwise([Some(a), Some(b)], "", &mut |this, pair| {
            let branches = this.or_zeros(pair);
            let mut shape = this.shape(condition).to_vec();
            let rank = branches.iter().flat_map(leaves).map(|leaf| this.rank(leaf)).fold(shape.len(), usize::max);
            shape.resize(rank, Dim::ONE);
            let condition = this.reshaped(condition, &shape);
            this.select(&condition.into(), &branches).map(Value::Tensor)
        })
    }

    fn or_zeros(&mut self, pair: [Option<&Value>; 2]) -> [Value; 2] {
        let dtype = pair.into_iter().flatten().find_map(Self::own_type).unwrap_or(DType::F32);
        pair.map(|leaf| leaf.cloned().unwrap_or_else(|| self.zeros(dtype, &[])))
    }

    fn zeros(&mut self, dtype: DType, shape: &[Dim]) -> Value {
        Tensor { id: self.graph.constant(Scalar::Int(0), computed(dtype), shape), dtype }.into()
    }

    /// Combines two trees leaf by leaf. A single number meets every leaf of the other.
    fn leafwise(&mut self, pair: [Option<&Value>; 2], path: &str, combine: &mut Combine<'_, 'm>) -> Outcome<Value> {
        self.spend(1)?;
        let trees = || pair.into_iter().flatten().filter(|value| self.is_tree(value));
        let is_model = |tree: &&Value| tree.instance().is_none_or(|id| self.model_of(id).is_none());
        let Some(like @ Value::Group(group)) = trees().find(is_model).or(trees().next()) else {
            return combine(self, pair).map_err(|mut exit| {
                if let Exit::Mistake(mistake) = &mut *exit {
                    mistake.message = format!("at the leaf `{path}`: {}", mistake.message);
                }
                exit
            });
        };
        if let Some(other) = pair.into_iter().flatten().find(|other| !self.can_meet(like, other)) {
            let (like, other) = (self.describe(like), self.describe(other));
            refuse!(self, "{like} and {other} do not match; a tree meets one of its own kind, or a single number");
        }
        let mut parts = Vec::new();
        for index in 0..group.parts.len() {
            let name = like.instance().map(|id| &*self.instances[id].fields[index].declaration.name.text);
            let own = pair.map(|side| match side? {
                // In a tuple's gradient, `()` stands for a part that is not trained.
                whole @ Value::Group(_) => self.part_of(whole, index, name).filter(|part| !part.is_unit()),
                number => Some(number),
            });
            if !pair.iter().zip(own).any(|(whole, part)| matches!(whole, Some(Value::Group(_))) && part.is_some()) {
                parts.push(Value::unit());
                continue;
            }
            let path = name.map_or_else(|| join(path, index), |name| join(path, name));
            parts.push(self.leafwise(own, &path, combine)?);
        }
        self.regrouped(group.kind, parts)
    }

    /// The field `name` of a struct, or part `index` of anything else.
    fn part_of<'v>(&self, whole: &'v Value, index: usize, name: Option<&str>) -> Option<&'v Value> {
        let Value::Group(group) = whole else { return None };
        match whole.instance().zip(name) {
            Some((id, name)) => group.parts.get(self.instances[id].field(name)?),
            None => group.parts.get(index),
        }
    }

    fn regrouped(&mut self, kind: Kind, parts: Vec<Value>) -> Outcome<Value> {
        let Kind::Struct(like) = kind else { return self.group(kind, parts) };
        let instance = self.instance_holding(like, &parts)?;
        self.group(Kind::Struct(instance), parts)
    }

    fn can_meet(&self, tree: &Value, other: &Value) -> bool {
        match (tree.instance().zip(other.instance()), tree.sequence().zip(other.sequence())) {
            (Some((a, b)), _) => self.declared_model(a) == self.declared_model(b),
            (_, Some((a, b))) => a.len() == b.len(),
            _ => other.is_scalar() || matches!(other, Value::Tensor(tensor) if self.rank(*tensor) == 0),
        }
    }

    /// `M`, if the instance is `Grad<M>`.
    pub(super) fn model_of(&self, id: InstanceId) -> Option<InstanceId> {
        match &self.instances[id].arguments[..] {
            [Generic::Type(Ty::Struct(model))] if self.instances[id].is_library("Grad") => Some(*model),
            _ => None,
        }
    }

    /// The struct that the instance is, or is the gradient of, with the shapes that it declares.
    pub(super) fn declared_model(&self, id: InstanceId) -> InstanceId {
        let model = self.model_of(id).unwrap_or(id);
        self.instances[model].declared.unwrap_or(model)
    }

    /// A gradient as a tree like `model`, with zeros for what is not trained.
    pub(super) fn as_model(&mut self, gradient: Option<&Value>, model: &Ty) -> Outcome<Value> {
        self.spend(1)?;
        let (kind, types): (Kind, Vec<(Option<&str>, Ty)>) = match (model, gradient) {
            (Ty::Tensor(..), Some(leaf @ Value::Tensor(_))) => return Ok(leaf.clone()),
            (Ty::Tensor(dtype, shape), _) => return Ok(self.zeros(*dtype, shape)),
            (Ty::Tuple(parts), _) => (Kind::Tuple, parts.iter().map(|part| (None, part.clone())).collect()),
            (Ty::Array(element, length), _) => (Kind::Array, vec![(None, (**element).clone()); *length]),
            (Ty::Struct(id), _) => {
                let (names, fields) = (self.instances[*id].field_names(), &self.instances[*id].fields);
                (Kind::Struct(*id), names.zip(fields).map(|(name, field)| (Some(name), field.ty.clone())).collect())
            }
        };
        let mut parts = Vec::new();
        for (index, (name, ty)) in types.into_iter().enumerate() {
            let own = gradient.and_then(|whole| self.part_of(whole, index, name));
            parts.push(self.as_model(own, &ty)?);
        }
        self.regrouped(kind, parts)
    }

    /// Runs a `vmap` or a `scan` for which each struct of an array in `xs` is one row.
    ///
    /// An array is also a tree like any other, whose leaves may have rows of their own. That is what is meant if the
    /// closure accepts only those.
    pub(super) fn with_arrays_stacked(
        &mut self,
        xs: &Value,
        run: impl Fn(&mut Self, &Value) -> Outcome<Value>,
    ) -> Outcome<Value> {
        let Some(stacked) = self.stack_arrays(xs)? else { return run(self, xs) };
        let values: Vec<Value> = self.trace.cells.iter().map(|cell| cell.value.clone()).collect();
        let (requirements, required) = (self.trace.requirements.len(), self.trace.required.clone());
        run(self, &stacked).or_else(|mistake| {
            for (cell, value) in self.trace.cells.iter_mut().zip(values) {
                cell.value = value;
            }
            self.trace.requirements.truncate(requirements);
            self.trace.required = required;
            run(self, xs).map_err(|_| mistake)
        })
    }

    /// `xs` with one struct of stacked leaves for each array of structs that it is, or that its tuples hold.
    fn stack_arrays(&mut self, xs: &Value) -> Outcome<Option<Value>> {
        let Some(parts) = xs.sequence() else { return Ok(None) };
        if !xs.is_array() {
            let stacked: Vec<Option<Value>> =
                parts.iter().map(|part| self.stack_arrays(part)).collect::<Outcome<_>>()?;
            if stacked.iter().all(Option::is_none) {
                return Ok(None);
            }
            let parts = stacked.into_iter().zip(parts).map(|(new, old)| new.unwrap_or_else(|| old.clone()));
            return self.group(Kind::Tuple, parts.collect()).map(Some);
        }
        // The structs that a `vmap` gives have their rows already.
        let first = parts.first().and_then(Value::instance).filter(|&id| self.instances[id].declared.is_none());
        if first.is_none() || parts.iter().any(|part| part.instance() != first) {
            return Ok(None);
        }
        let mut rows: Vec<_> = parts.iter().map(|part| leaves(part).into_iter()).collect();
        let stacked = self.map_leaves(&parts[0], &mut |this, leaf| {
            let shape = [&[Dim::ONE], &this.shape(leaf)[..]].concat();
            this.admit_shape(&shape)?;
            let own = rows.iter_mut().filter_map(Iterator::next);
            let own: Vec<Id> = own.map(|row| this.graph.reshape(row.id, &shape[..])).collect();
            Ok(Tensor { id: this.graph.concat(&own, 0), ..leaf })
        });
        stacked.map(Some)
    }

    /// An array of the rows of a struct whose leaves have been given one more leading axis, of a constant length.
    pub(super) fn unstacked(&mut self, stacked: &Value) -> Outcome<Option<Value>> {
        if stacked.instance().is_none_or(|id| self.instances[id].declared.is_none()) {
            return Ok(None);
        }
        let all = leaves(stacked);
        let length = |leaf: &Tensor| self.shape(*leaf).first().and_then(Dim::as_const);
        let rows = all.first().and_then(length).filter(|&rows| all.iter().all(|leaf| length(leaf) == Some(rows)));
        let Some(rows) = rows else { return Ok(None) };
        let row = |row: i64| {
            self.map_leaves(stacked, &mut |this, leaf| {
                let own = this.graph.slice(leaf.id, 0, row.into(), 1, Dim::ONE);
                Ok(Tensor { id: this.graph.reshape(own, &this.shape(leaf)[1..]), ..leaf })
            })
        };
        let rows = (0..rows).map(row).collect::<Outcome<_>>()?;
        self.group(Kind::Array, rows).map(Some)
    }
}
