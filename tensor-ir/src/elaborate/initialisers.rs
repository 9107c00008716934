//! How a struct's leaves start.

use std::rc::Rc;

use super::calls::Given;
use super::elaborator::{Elaborator, Outcome};
use super::spelling::{listed, suggest};
use super::types::{InstanceId, Ty};
use super::value::Value;
use super::{Init, Leaf, Number};
use crate::syntax::tree::Name;

#[derive(Debug)]
pub(super) enum Initialiser {
    Leaf(Init),
    /// A struct literal, which overrides the fields that it names. `of` is the identity of the struct, if it names one.
    Fields {
        name: Name,
        of: Option<usize>,
        fields: Vec<(Name, Value)>,
    },
}

/// In an initialiser these take no shape.
pub(super) fn is_initialiser(name: &str) -> bool {
    matches!(name, "zeros" | "ones" | "full" | "uniform" | "normal" | "fresh_seed")
}

impl<'m> Elaborator<'m> {
    pub(super) fn initialiser(&mut self, name: &str, given: Vec<Given<'m>>) -> Outcome<Value> {
        let (names, mut numbers): (&[&str], _) = match name {
            "uniform" => (&["low", "high"], [0.0, 1.0].map(Number::Value)),
            "normal" => (&["mean", "std"], [0.0, 1.0].map(Number::Value)),
            "full" => (&["value"], [0.0; 2].map(Number::Value)),
            _ => (&[], [f64::from(name == "ones"); 2].map(Number::Value)),
        };
        for (position, argument) in given.iter().enumerate() {
            let slot = argument.name.map_or(Some(position), |own| names.iter().position(|name| **name == *own.text));
            match (slot.filter(|&slot| slot < names.len()), argument.operand.value.number()) {
                (Some(slot), Some(number)) => numbers[slot] = number,
                _ => refuse!(
                    self,
                    "an initialiser takes no shape; the numbers that `{name}` takes are: {}",
                    listed(names.iter().copied())
                ),
            }
        }
        let [first, second] = numbers;
        Ok(Value::Initialiser(Rc::new(Initialiser::Leaf(match name {
            "uniform" => Init::Uniform(first, second),
            "normal" => Init::Normal(first, second),
            "fresh_seed" => Init::Seed,
            _ => Init::Constant(first),
        }))))
    }

    /// Applies the initialiser of one of a struct's fields, if it has one, to that field's leaves.
    pub(super) fn initialise_field(&mut self, owner: InstanceId, field: usize, leaves: &mut [Leaf]) -> Outcome<()> {
        let instance = self.instances[owner].clone();
        let field = &instance.fields[field];
        if instance.is_library("Grad") {
            for leaf in leaves.iter_mut() {
                leaf.init = Init::Constant(Number::Value(0.0));
            }
            return Ok(());
        }
        let Some(expr) = &field.declaration.initialiser else { return Ok(()) };
        let outer = std::mem::replace(&mut self.initialising, true);
        let value = self.in_frame(instance.frame(), |this| this.evaluate(expr));
        self.initialising = outer;
        self.at(expr.span, |this| this.initialise(&value?, &field.ty, leaves))
    }

    fn initialise(&mut self, value: &Value, ty: &Ty, leaves: &mut [Leaf]) -> Outcome<()> {
        self.spend(leaves.len())?;
        let init = match (value, ty) {
            (Value::Bool(flag), _) => Init::Constant(Number::Value(f64::from(*flag))),
            _ if let Some(number) = value.number() => Init::Constant(number),
            (Value::Initialiser(init), _) if let Initialiser::Leaf(init) = &**init => init.clone(),
            (Value::Initialiser(_), Ty::Array(element, length)) => {
                let mut each = leaves.chunks_mut((leaves.len() / length.max(&1)).max(1));
                return each.try_for_each(|leaves| self.initialise(value, element, leaves));
            }
            (Value::Initialiser(init), &Ty::Struct(id)) if let Initialiser::Fields { name, of, fields } = &**init => {
                let instance = self.instances[id].clone();
                if of.is_some_and(|of| of != instance.definition.identity()) {
                    refuse!(self, "this initialises a `{}`, but the field is `{}`", name.text, instance.spelling);
                }
                for (name, value) in fields {
                    match instance.field(&name.text) {
                        Some(index) => {
                            let ty = &instance.fields[index].ty;
                            let start = instance.fields[..index].iter().map(|field| self.leaf_count(&field.ty)).sum();
                            let own = &mut leaves[start..][..self.leaf_count(ty)];
                            self.at(name.span, |this| this.initialise(value, ty, own))?;
                        }
                        None if instance.declares(&name.text) => {}
                        None => {
                            let nearest = suggest(&name.text, instance.field_names());
                            return self.at(name.span, |this| {
                                refuse!(this, "`{}` has no field `{}`{nearest}", instance.spelling, name.text)
                            });
                        }
                    }
                }
                return Ok(());
            }
            _ => {
                let types = match ty {
                    Ty::Tuple(parts) => parts.to_vec(),
                    Ty::Array(element, length) => vec![(**element).clone(); *length],
                    _ => Vec::new(),
                };
                let Some(parts) = value.sequence().filter(|parts| parts.len() == types.len()) else {
                    let (found, ty) = (self.describe(value), self.spell(ty));
                    refuse!(
                        self,
                        "{found} cannot initialise {ty}; write a number, `zeros()`, `ones()`, `uniform(low, high)` or `normal(mean, std)`"
                    )
                };
                let mut start = 0;
                for (part, ty) in parts.iter().zip(&types) {
                    let count = self.leaf_count(ty);
                    self.initialise(part, ty, &mut leaves[start..start + count])?;
                    start += count;
                }
                return Ok(());
            }
        };
        if matches!(init, Init::Uniform(..) | Init::Normal(..))
            && let Some(leaf) = leaves.iter().find(|leaf| !leaf.dtype.is_float() && leaf.quantization.is_none())
        {
            refuse!(self, "random numbers initialise floats, not {}", leaf.dtype);
        }
        for leaf in leaves.iter_mut() {
            leaf.init = init.clone();
        }
        Ok(())
    }

    fn leaf_count(&self, ty: &Ty) -> usize {
        match ty {
            Ty::Tensor(..) => 1,
            Ty::Tuple(parts) => parts.iter().map(|part| self.leaf_count(part)).sum(),
            Ty::Array(element, length) => self.leaf_count(element) * length,
            Ty::Struct(id) => self.instances[*id].fields.iter().map(|field| self.leaf_count(&field.ty)).sum(),
        }
    }
}
