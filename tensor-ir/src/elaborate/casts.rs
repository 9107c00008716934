//! `as` on a whole tree: `model as bf16`.

use std::rc::Rc;

use tensor_abi::DType;

use super::elaborator::{Elaborator, Outcome};
use super::trees::leaves;
use super::types::{Generic, Ty};
use super::value::Value;

impl Elaborator<'_> {
    /// The tree with its floats as `dtype`.
    pub(super) fn cast_tree(&mut self, tree: &Value, dtype: DType) -> Outcome<Value> {
        if !dtype.is_float() {
            refuse!(self, "a tree is converted only to a float type, not to {dtype}");
        }
        let tree = self.materialised(tree)?;
        let ty = self.type_of(&tree).and_then(|ty| self.with_floats(&ty, dtype))?;
        let mut old = leaves(&tree).into_iter();
        self.grow(&ty, "", &mut |this, _, dtype, _| match old.next() {
            Some(leaf) => Ok(this.cast_tensor(leaf, dtype)),
            None => refuse!(this, "this tree has other leaves as {dtype}"),
        })
    }

    /// A struct with a parameter for the type of its floats has that replaced, and so keeps in `f32` what it means to.
    fn with_floats(&mut self, ty: &Ty, dtype: DType) -> Outcome<Ty> {
        self.spend(1)?;
        Ok(match ty {
            Ty::Tensor(own, shape) => Ty::Tensor(if own.is_float() { dtype } else { *own }, shape.clone()),
            Ty::Tuple(parts) => {
                Ty::Tuple(parts.iter().map(|part| self.with_floats(part, dtype)).collect::<Outcome<_>>()?)
            }
            Ty::Array(element, length) => Ty::Array(Rc::new(self.with_floats(element, dtype)?), *length),
            Ty::Struct(id) => {
                let instance = self.instances[*id].clone();
                let is_float = |argument: &Generic| matches!(argument, Generic::Type(Ty::Tensor(own, shape)) if own.is_float() && shape.is_empty());
                if instance.declared.is_none() && instance.arguments.iter().any(is_float) {
                    let replaced =
                        |own: &Generic| if is_float(own) { Generic::Type(Ty::scalar(dtype)) } else { own.clone() };
                    return self
                        .instantiate(instance.definition, instance.arguments.iter().map(replaced).map(Some).collect());
                }
                let fields =
                    instance.fields.iter().map(|field| self.with_floats(&field.ty, dtype)).collect::<Outcome<_>>()?;
                Ty::Struct(self.instance_with(*id, fields)?)
            }
        })
    }
}
