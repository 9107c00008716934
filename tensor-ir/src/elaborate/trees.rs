//! Trees of tensors: their types, their leaves, and converting one to a type.

use std::rc::Rc;

use tensor_abi::DType;

use super::elaborator::{Elaborator, Outcome};
use super::interface::join;
use super::places::Evaluated;
use super::types::{Generic, InstanceId, Ty};
use super::value::{Kind, Tensor, Value};
use crate::graph::Shape;

/// Makes the leaf at a path, of a type and a shape.
type Grow<'a, 'm> = dyn FnMut(&mut Elaborator<'m>, &str, DType, &Shape) -> Outcome<Tensor> + 'a;

impl<'m> Elaborator<'m> {
    /// A constant has the type that it takes when it stands alone.
    pub(super) fn type_of(&self, value: &Value) -> Outcome<Ty> {
        Ok(match value {
            Value::Tensor(tensor) => Ty::Tensor(tensor.dtype, self.shape(*tensor)),
            Value::Int(_) => Ty::scalar(DType::I64),
            Value::Float(_) => Ty::scalar(DType::F32),
            Value::Bool(_) => Ty::scalar(DType::Bool),
            Value::None => Ty::unit(),
            Value::Group(group) if let Kind::Struct(instance) = group.kind => Ty::Struct(instance),
            Value::Group(group) => {
                let parts: Rc<[Ty]> = group.parts.iter().map(|part| self.type_of(part)).collect::<Outcome<_>>()?;
                match parts.first() {
                    Some(first) if group.kind == Kind::Array && parts.iter().all(|part| part == first) => {
                        Ty::Array(Rc::new(first.clone()), parts.len())
                    }
                    None if group.kind == Kind::Array => Ty::Array(Rc::new(Ty::unit()), 0),
                    _ => Ty::Tuple(parts),
                }
            }
            _ => refuse!(self, "expected a tensor or a tree of tensors, found {}", self.describe(value)),
        })
    }

    pub(super) fn instance_holding(&mut self, like: InstanceId, parts: &[Value]) -> Outcome<InstanceId> {
        let fields = self.instances[like].clone();
        let mut types = Vec::new();
        for (part, field) in parts.iter().zip(&fields.fields) {
            // An empty array does not show its elements' type.
            types.push(if matches!(field.ty, Ty::Array(_, 0)) { field.ty.clone() } else { self.type_of(part)? });
        }
        self.instance_with(like, types)
    }

    pub(super) fn grow(&mut self, ty: &Ty, path: &str, leaf: &mut Grow<'_, 'm>) -> Outcome<Value> {
        self.spend(1)?;
        let (kind, parts): (Kind, Outcome<Vec<Value>>) = match ty {
            Ty::Tensor(dtype, shape) => return leaf(self, path, *dtype, shape).map(Value::Tensor),
            Ty::Tuple(parts) => {
                (Kind::Tuple, parts.iter().enumerate().map(|(at, ty)| self.grow(ty, &join(path, at), leaf)).collect())
            }
            Ty::Array(element, length) => {
                (Kind::Array, (0..*length).map(|at| self.grow(element, &join(path, at), leaf)).collect())
            }
            Ty::Struct(id) => {
                let instance = self.instances[*id].clone();
                let fields = instance.fields.iter().zip(instance.field_names());
                (Kind::Struct(*id), fields.map(|(field, name)| self.grow(&field.ty, &join(path, name), leaf)).collect())
            }
        };
        self.group(kind, parts?)
    }

    /// The same tree with each tensor replaced. Constants stay as they are.
    pub(super) fn map_leaves(
        &mut self,
        tree: &Value,
        map: &mut dyn FnMut(&mut Self, Tensor) -> Outcome<Tensor>,
    ) -> Outcome<Value> {
        self.spend(1)?;
        match tree {
            Value::Tensor(leaf) => map(self, *leaf).map(Value::Tensor),
            Value::Group(group) => {
                let parts: Vec<Value> =
                    group.parts.iter().map(|part| self.map_leaves(part, map)).collect::<Outcome<_>>()?;
                let kind = match group.kind {
                    Kind::Struct(instance) => Kind::Struct(self.instance_holding(instance, &parts)?),
                    kind => kind,
                };
                self.group(kind, parts)
            }
            _ => Ok(tree.clone()),
        }
    }

    /// The same tree with a tensor for each constant.
    pub(super) fn materialised(&mut self, tree: &Value) -> Outcome<Value> {
        let ty = self.type_of(tree)?;
        self.convert_tree(tree.clone(), &ty, false)
    }

    /// `value` as it is stored in a place of type `ty`.
    pub(super) fn coerce(&mut self, value: Value, ty: &Ty) -> Outcome<Value> {
        self.convert_tree(value, ty, true)
    }

    pub(super) fn convert_tree(&mut self, value: Value, ty: &Ty, stored: bool) -> Outcome<Value> {
        match self.try_convert(&value, ty, stored)? {
            Some(converted) => Ok(converted),
            None => refuse!(self, "expected {}, found {}", self.spell(ty), self.describe(&value)),
        }
    }

    /// `None` if the value is of another type. What is `stored` is rounded to 16 bits if its type says so.
    pub(super) fn try_convert(&mut self, value: &Value, ty: &Ty, stored: bool) -> Outcome<Option<Value>> {
        self.spend(1)?;
        let (kind, types): (Kind, Vec<Ty>) = match (ty, value) {
            (Ty::Tensor(dtype, shape), _) => {
                let Some(tensor) = self.try_element(value, *dtype, stored)? else { return Ok(None) };
                return Ok(self.with_shape(tensor, shape)?.map(Value::Tensor));
            }
            (Ty::Tuple(parts), Value::None) if parts.is_empty() => return Ok(Some(Value::unit())),
            (Ty::Tuple(parts), _) if value.sequence().is_some() => (Kind::Tuple, parts.to_vec()),
            (Ty::Array(element, length), _) if value.sequence().is_some() => {
                (Kind::Array, vec![(**element).clone(); *length])
            }
            (Ty::Array(..), _) if let Some(rows) = self.unstacked(value)? => {
                return self.try_convert(&rows, ty, stored);
            }
            (Ty::Struct(wanted), _) if let Some(found) = value.instance() => {
                let (instance, own) = (self.instances[*wanted].clone(), self.instances[found].declared);
                if *wanted == found && !stored {
                    return Ok(Some(value.clone()));
                } else if instance.is_library("Grad") && instance.arguments == [Generic::Type(Ty::Struct(found))] {
                    return self.trained_part(value, &mut |_, leaf| Ok(Tensor { dtype: DType::F32, ..leaf })).map(Some);
                } else if self.model_of(found).is_some() && self.model_of(*wanted).is_none() {
                    if self.declared_model(found) != self.declared_model(*wanted) {
                        return Ok(None);
                    }
                    let whole = self.as_model(Some(value), ty)?;
                    return self.try_convert(&whole, ty, stored);
                } else if instance.declared.unwrap_or(*wanted) != own.unwrap_or(found) {
                    return Ok(None);
                }
                (Kind::Struct(*wanted), instance.fields.iter().map(|field| field.ty.clone()).collect())
            }
            _ => return Ok(None),
        };
        let Value::Group(group) = value else { return Ok(None) };
        if group.parts.len() != types.len() {
            return Ok(None);
        }
        let mut parts = Vec::with_capacity(types.len());
        for (part, ty) in group.parts.iter().zip(&types) {
            let Some(part) = self.try_convert(part, ty, stored)? else { return Ok(None) };
            parts.push(part);
        }
        self.group(kind, parts).map(Some)
    }

    /// The `Grad` of a tree, with `map` of each of its trained leaves.
    pub(super) fn trained_part(
        &mut self,
        tree: &Value,
        map: &mut dyn FnMut(&mut Self, Tensor) -> Outcome<Tensor>,
    ) -> Outcome<Value> {
        self.spend(1)?;
        let group = match tree {
            Value::Tensor(leaf) if leaf.dtype.is_float() => return map(self, *leaf).map(Value::Tensor),
            Value::Group(group) => group,
            _ => return Ok(Value::unit()),
        };
        let (kind, kept): (Kind, Vec<usize>) = match group.kind {
            Kind::Struct(id) => {
                let Ty::Struct(gradient) = self.gradient_type(&Ty::Struct(id))? else { unreachable!("it is a struct") };
                let (whole, trained) = (&self.instances[id], &self.instances[gradient]);
                (Kind::Struct(gradient), trained.field_names().filter_map(|name| whole.field(name)).collect())
            }
            kind => (kind, (0..group.parts.len()).collect()),
        };
        let parts = kept.iter().map(|&index| self.trained_part(&group.parts[index], map)).collect::<Outcome<_>>()?;
        self.group(kind, parts)
    }

    /// The leaves, or only the trained ones, each with its path.
    pub(super) fn named_leaves(
        &self,
        tree: &Evaluated,
        path: &str,
        trained: bool,
        leaves: &mut Vec<(String, Evaluated)>,
    ) {
        match &tree.value {
            Value::Tensor(leaf) if leaf.dtype.is_float() || !trained => leaves.push((path.into(), tree.clone())),
            Value::Group(group) => {
                for index in 0..group.parts.len() {
                    let path = match tree.value.instance().map(|id| self.instances[id].fields[index].declaration) {
                        Some(field) if trained && !field.trained => continue,
                        Some(field) => join(path, &field.name.text),
                        None => join(path, index),
                    };
                    self.named_leaves(&tree.part(index), &path, trained, leaves);
                }
            }
            _ => {}
        }
    }
}

/// The tensors of a tree, in order.
pub(super) fn leaves(tree: &Value) -> Vec<Tensor> {
    fn collect(tree: &Value, into: &mut Vec<Tensor>) {
        match tree {
            Value::Tensor(leaf) => into.push(*leaf),
            Value::Group(group) => group.parts.iter().for_each(|part| collect(part, into)),
            _ => {}
        }
    }
    let mut all = Vec::new();
    collect(tree, &mut all);
    all
}
