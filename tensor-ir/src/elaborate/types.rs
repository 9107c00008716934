//! Types: resolving what is written, and instantiating structs.

use std::rc::Rc;
use std::sync::Arc;

use tensor_abi::DType;

use super::elaborator::{Elaborator, Frame, Outcome, repeat};
use super::paths::Meaning;
use super::quantized::quantization_of;
use super::scope::{Definition, LIBRARY};
use super::spelling::{listed, suggest};
use super::value::{Value, abridged};
use crate::dim::Dim;
use crate::graph::Shape;
use crate::syntax::tree::{Expr, ExprKind, FieldDeclaration, GenericArgument, GenericParameter, ItemKind, Name};
use crate::syntax::tree::{TypeExpr, TypeKind};

/// An index into `Elaborator::instances`. Equal instances have equal indices.
pub(super) type InstanceId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Ty {
    Tensor(DType, Shape),
    Tuple(Rc<[Ty]>),
    Array(Rc<Ty>, usize),
    Struct(InstanceId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Generic {
    Size(Dim),
    Bool(bool),
    Type(Ty),
}

pub(super) struct Instance<'m> {
    pub definition: Definition<'m>,
    pub arguments: Vec<Generic>,
    /// Which arguments equal their defaults.
    pub defaulted: Vec<bool>,
    pub fields: Vec<InstanceField<'m>>,
    pub spelling: String,
    /// The instance as it was declared, if this one's leaves have other shapes or types, as after a `vmap` or an `as`.
    pub declared: Option<InstanceId>,
    pub bulk: (usize, usize),
    pub has_trained: bool,
}

#[derive(Clone)]
pub(super) struct InstanceField<'m> {
    pub declaration: &'m FieldDeclaration,
    pub ty: Ty,
}

impl<'m> Instance<'m> {
    pub fn name(&self) -> &'m str {
        &self.definition.item.name.text
    }

    pub fn is_library(&self, name: &str) -> bool {
        self.definition.file == LIBRARY && self.name() == name
    }

    /// Whether one of its own sizes is symbolic.
    pub fn is_open(&self) -> bool {
        self.arguments.iter().any(Generic::is_open)
    }

    pub fn field(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| *field.declaration.name.text == *name)
    }

    pub fn field_names(&self) -> impl Iterator<Item = &'m str> + Clone {
        self.fields.iter().map(|field| &*field.declaration.name.text)
    }

    /// Whether the struct declares this field, present or not.
    pub fn declares(&self, name: &str) -> bool {
        matches!(&self.definition.item.kind, ItemKind::Struct(all) if all.iter().any(|field| *field.name.text == *name))
    }

    /// The frame in which its fields' types and initialisers are written.
    pub fn frame(&self) -> Frame<'m> {
        let names = self.definition.item.generics.iter().map(|parameter| &*parameter.name.text);
        Frame { generics: names.zip(self.arguments.iter().cloned()).collect(), ..Frame::new(self.definition.file) }
    }
}

impl Generic {
    pub fn is_open(&self) -> bool {
        matches!(self, Generic::Size(dim) if dim.as_const().is_none())
    }
}

impl Ty {
    pub fn unit() -> Ty {
        Ty::Tuple(Rc::new([]))
    }

    pub fn scalar(dtype: DType) -> Ty {
        Ty::Tensor(dtype, Arc::new([]))
    }
}

pub(super) fn element_type(name: &str) -> Option<DType> {
    DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
}

/// Whether an undeclared name may be a symbolic dimension.
pub(super) fn is_symbolic(name: &str) -> bool {
    name.starts_with(char::is_uppercase) && !name.contains(|letter: char| letter.is_lowercase() || letter == ':')
}

/// The types that only a private function's signature may use.
pub(super) const LOOSE_TYPES: [&str; 9] =
    ["Tensor", "usize", "isize", "Position", "Option", "str", "Axes", "Pair", "Tree"];

impl<'m> Elaborator<'m> {
    pub(super) fn generic(&self, name: &str) -> Option<&Generic> {
        self.frame.generics.iter().rev().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub(super) fn resolve(&mut self, written: &'m TypeExpr) -> Outcome<Ty> {
        match self.resolve_argument(written)? {
            Generic::Type(ty) => Ok(ty),
            other => {
                self.at(written.span, |this| refuse!(this, "expected a type, found {}", this.spell_generic(&other)))
            }
        }
    }

    pub(super) fn resolve_argument(&mut self, written: &'m TypeExpr) -> Outcome<Generic> {
        self.descend(written.span, |this| {
            let ty = match &written.kind {
                TypeKind::Named(name, arguments) => return this.resolve_name(name, arguments),
                TypeKind::Value(expr) if let ExprKind::Associated(owner, name) = &expr.kind => {
                    return match this.associated(owner, name)? {
                        Meaning::Type(ty) => Ok(ty),
                        Meaning::Value(value) => this.as_generic(value),
                    };
                }
                TypeKind::Value(expr) => return this.evaluate(expr).and_then(|value| this.as_generic(value)),
                TypeKind::Tensor(element, dims) => {
                    let quantized = this.quantized_element(element)?;
                    let dtype = if quantized.is_some() { DType::F32 } else { this.element(element)? };
                    let shape: Shape = dims.iter().map(|dim| this.extent(dim)).collect::<Outcome<_>>()?;
                    this.admit_shape(&shape)?;
                    match quantized {
                        Some(definition) => this.quantized_type(definition, shape)?,
                        None => Ty::Tensor(dtype, shape),
                    }
                }
                TypeKind::Tuple(parts) => {
                    Ty::Tuple(parts.iter().map(|part| this.resolve(part)).collect::<Outcome<_>>()?)
                }
                TypeKind::Array(element, Some(length)) => {
                    let length = this.evaluate(length).and_then(|length| this.count(&length, "an array's length"))?;
                    Ty::Array(Rc::new(this.resolve(element)?), length)
                }
                TypeKind::Borrow { .. } => refuse!(this, "only a whole parameter can be borrowed here"),
                _ => refuse!(this, "only a private function may leave a type open; write it in full"),
            };
            let (weight, depth) = this.bulk(&ty);
            this.admit_tree(weight, depth)?;
            Ok(Generic::Type(ty))
        })
    }

    fn extent(&mut self, dim: &'m Expr) -> Outcome<Dim> {
        self.at(dim.span, |this| {
            if matches!(&dim.kind, ExprKind::Range { .. }) || is_wildcard(dim) {
                refuse!(this, "only a private function may leave a dimension open; give it a name such as `B`");
            }
            match this.evaluate(dim)? {
                Value::Int(extent) if is_negative(&extent) => refuse!(this, "a dimension cannot be {extent}"),
                Value::Int(extent) => Ok(extent),
                other => refuse!(this, "a dimension is an integer, not {}", this.describe(&other)),
            }
        })
    }

    pub(super) fn as_generic(&self, value: Value) -> Outcome<Generic> {
        match value {
            Value::Int(dim) => Ok(Generic::Size(dim)),
            Value::Bool(flag) => Ok(Generic::Bool(flag)),
            _ => refuse!(self, "a generic argument is a size, a `bool` or a type, not {}", self.describe(&value)),
        }
    }

    /// The built-in element type of this name. A program older than `i8` may have a type of its own by that name.
    pub(super) fn element_named(&self, name: &str) -> Option<DType> {
        element_type(name).filter(|&dtype| dtype != DType::I8 || self.module.lookup(self.frame.file, name).is_none())
    }

    pub(super) fn element(&mut self, name: &'m Name) -> Outcome<DType> {
        if let Some(dtype) = self.element_named(&name.text) {
            return Ok(dtype);
        } else if self.quantized_element(name)?.is_some() {
            refuse!(self, "a function cannot make quantised weights; quantise a model in Rust, with `Tree::cast`");
        }
        let known = self.generic(&name.text).is_some() || self.module.lookup(self.frame.file, &name.text).is_some();
        if (known || name.text.contains(':'))
            && let Generic::Type(Ty::Tensor(dtype, shape)) = self.resolve_name(name, &[])?
            && shape.is_empty()
        {
            return Ok(dtype);
        }
        let names = listed(DType::ALL.iter().map(|dtype| dtype.name()));
        let hint = super::foreign::advice(&name.text).filter(|_| !is_symbolic(&name.text)).unwrap_or_default();
        refuse!(self, "`{}` is not an element type; those are {names}{hint}", name.text)
    }

    pub(super) fn resolve_name(&mut self, name: &Name, arguments: &'m [GenericArgument]) -> Outcome<Generic> {
        let text = &*name.text;
        let plain = self.generic(text).cloned().or_else(|| Some(Generic::Type(Ty::scalar(self.element_named(text)?))));
        if let Some(found) = plain {
            if !arguments.is_empty() {
                refuse!(self, "`{text}` takes no generic arguments");
            }
            return Ok(found);
        }
        let found = if self.variable(text).is_some() { None } else { self.module.lookup(self.frame.file, text) };
        match found.map(|found| (found, &found.item.kind)) {
            Some((found, ItemKind::Struct(_))) => {
                let given = self.generic_arguments(found, arguments)?;
                self.instantiate(found, given).map(Generic::Type)
            }
            Some((found, ItemKind::Alias(target))) => {
                let given = self.generic_arguments(found, arguments)?;
                let frame = self.fill_generics(found, given)?.0;
                self.enter(Some(found), None, frame, |this| this.resolve_argument(target))
            }
            Some((_, ItemKind::Broken(mistake))) => Err(repeat(mistake)),
            Some((_, ItemKind::Function(_))) => refuse!(self, "`{text}` is a function, not a type"),
            None if text.contains(':') => self.resolve_path(name, arguments),
            None if text == "usize" => refuse!(self, "a `usize` is only ever a whole parameter; a tree holds `i64`"),
            None if LOOSE_TYPES.contains(&text) => {
                refuse!(
                    self,
                    "only a private function may use `{text}`, or one in a `mod` or under `#![module]`; write a full type, such as `f32[B, 784]`"
                )
            }
            None if self.variable(text).is_none() && !is_symbolic(text) => {
                refuse!(self, "there is no type `{text}`{}", self.type_hint(text))
            }
            _ => self.named(name, &[]).and_then(|operand| self.as_generic(operand.value)),
        }
    }

    /// The position of each argument among `parameters`.
    pub(super) fn generic_positions<'a>(
        &self,
        owner: &str,
        parameters: &[GenericParameter],
        arguments: impl Iterator<Item = &'a GenericArgument>,
    ) -> Outcome<Vec<usize>> {
        let names = parameters.iter().map(|parameter| &*parameter.name.text);
        let mut positions = Vec::new();
        for (index, argument) in arguments.enumerate() {
            let position = match &argument.name {
                None if index < parameters.len() => index,
                None => refuse!(self, "too many generic arguments: `{owner}` has {}", listed(names)),
                Some(name) if let Some(position) = names.clone().position(|known| *known == *name.text) => position,
                Some(Name { text, .. }) => {
                    let nearest = suggest(text, names.clone());
                    refuse!(self, "`{owner}` has no generic parameter `{text}`; it has {}{nearest}", listed(names))
                }
            };
            if positions.contains(&position) {
                refuse!(self, "`{}` is given twice", parameters[position].name.text);
            }
            positions.push(position);
        }
        Ok(positions)
    }

    pub(super) fn generic_arguments(
        &mut self,
        owner: Definition<'m>,
        arguments: &'m [GenericArgument],
    ) -> Outcome<Vec<Option<Generic>>> {
        let mut given = vec![None; owner.item.generics.len()];
        let positions = self.generic_positions(&owner.item.name.text, &owner.item.generics, arguments.iter())?;
        for (argument, position) in arguments.iter().zip(positions) {
            given[position] = Some(self.resolve_argument(&argument.value)?);
        }
        Ok(given)
    }

    /// A frame with all of `owner`'s generic parameters, and which of them equal their defaults.
    pub(super) fn fill_generics(
        &mut self,
        owner: Definition<'m>,
        given: Vec<Option<Generic>>,
    ) -> Outcome<(Frame<'m>, Vec<bool>)> {
        self.in_frame(Frame::new(owner.file), |this| {
            let mut defaulted = Vec::new();
            for (parameter, given) in owner.item.generics.iter().zip(given) {
                let default = parameter.default.as_ref().map(|default| this.resolve_argument(default)).transpose()?;
                let (owner, name) = (&owner.item.name.text, &*parameter.name.text);
                let Some(value) = given.or(default.clone()) else {
                    refuse!(this, "`{owner}` needs its generic argument `{name}`")
                };
                if let Some(default) =
                    default.as_ref().filter(|d| std::mem::discriminant(*d) != std::mem::discriminant(&value))
                {
                    let (default, value) = (this.spell_generic(default), this.spell_generic(&value));
                    refuse!(this, "`{name}` of `{owner}` is something like `{default}`, not `{value}`");
                }
                defaulted.push(default.as_ref() == Some(&value));
                this.frame.generics.push((name, value));
            }
            Ok((this.frame.clone(), defaulted))
        })
    }

    pub(super) fn instantiate(&mut self, definition: Definition<'m>, given: Vec<Option<Generic>>) -> Outcome<Ty> {
        let (frame, defaulted) = self.fill_generics(definition, given)?;
        let arguments: Vec<Generic> = frame.generics.iter().map(|(_, value)| value.clone()).collect();
        if definition.file == LIBRARY && *definition.item.name.text == *"Grad" {
            let Generic::Type(tree) = &arguments[0] else { refuse!(self, "`Grad` takes a type, such as `Grad<Mlp>`") };
            return self.gradient_type(tree);
        }
        self.check_blocks(definition, &arguments)?;
        let key = (definition.identity(), arguments.clone(), Vec::new());
        if let Some(&id) = self.instance_ids.get(&key) {
            return Ok(Ty::Struct(id));
        }
        let ItemKind::Struct(declared) = &definition.item.kind else { unreachable!("only structs are instantiated") };
        let fields = self.enter(Some(definition), None, frame, |this| {
            let mut fields: Vec<InstanceField<'m>> = Vec::new();
            for declaration in declared {
                if let Some(condition) = &declaration.condition {
                    if !this.condition(condition)? {
                        continue;
                    } else if fields.iter().any(|field| field.declaration.name.text == declaration.name.text) {
                        refuse!(this, "the field `{}` is present twice", declaration.name.text);
                    }
                }
                fields.push(InstanceField { declaration, ty: this.resolve(&declaration.ty)? });
            }
            Ok(fields)
        })?;
        let id = self.add_instance(definition, arguments, defaulted, fields, None)?;
        self.instance_ids.insert(key, id);
        Ok(Ty::Struct(id))
    }

    fn add_instance(
        &mut self,
        definition: Definition<'m>,
        arguments: Vec<Generic>,
        defaulted: Vec<bool>,
        fields: Vec<InstanceField<'m>>,
        declared: Option<InstanceId>,
    ) -> Outcome<InstanceId> {
        let shown =
            definition.item.generics.iter().zip(&arguments).zip(&defaulted).filter(|(_, defaulted)| !**defaulted);
        let shown = abridged(shown.map(|((parameter, argument), _)| match parameter.default {
            Some(_) => format!("{} = {}", parameter.name.text, self.spell_generic(argument)),
            None => self.spell_generic(argument),
        }));
        let name = &definition.item.name.text;
        let mut spelling = if shown.is_empty() { name.to_string() } else { format!("{name}<{shown}>") };
        if quantization_of(definition).is_some() && !shown.is_empty() {
            spelling = format!("{name}[{}]", abridged(arguments.iter().map(|size| self.spell_generic(size))));
        }
        if let Some(declared) = declared {
            let mut pairs = fields.iter().zip(&self.instances[declared].fields);
            let is_cast = pairs.all(|(own, plain)| self.have_same_shapes(&own.ty, &plain.ty));
            spelling += if is_cast { " with other element types" } else { " with other shapes" };
        }
        let bulk = self.bulk_of_parts(fields.iter().map(|field| &field.ty));
        self.admit_tree(bulk.0, bulk.1)?;
        self.spend(spelling.len())?;
        let has_trained = fields.iter().any(|field| field.declaration.trained && self.has_trained(&field.ty));
        let instance = Instance { definition, arguments, defaulted, fields, spelling, declared, bulk, has_trained };
        self.instances.push(Rc::new(instance));
        Ok(self.instances.len() - 1)
    }

    fn have_same_shapes(&self, a: &Ty, b: &Ty) -> bool {
        match (a, b) {
            _ if a == b => true,
            (Ty::Tensor(_, a), Ty::Tensor(_, b)) => a == b,
            (Ty::Array(a, m), Ty::Array(b, n)) => m == n && self.have_same_shapes(a, b),
            (Ty::Tuple(a), Ty::Tuple(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| self.have_same_shapes(a, b))
            }
            (&Ty::Struct(a), &Ty::Struct(b)) => {
                let (a, b) = (&self.instances[a].fields, &self.instances[b].fields);
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.have_same_shapes(&a.ty, &b.ty))
            }
            _ => false,
        }
    }

    /// The struct of `like`, with fields of these types.
    pub(super) fn instance_with(&mut self, like: InstanceId, types: Vec<Ty>) -> Outcome<InstanceId> {
        let declared = self.instances[like].declared.unwrap_or(like);
        let plain = self.instances[declared].clone();
        if plain.fields.iter().map(|field| &field.ty).eq(&types) {
            return Ok(declared);
        }
        let key = (plain.definition.identity(), plain.arguments.clone(), types);
        if let Some(&id) = self.instance_ids.get(&key) {
            return Ok(id);
        }
        let fields = plain.fields.iter().zip(&key.2).map(|(field, ty)| InstanceField { ty: ty.clone(), ..*field });
        let (arguments, defaulted) = (plain.arguments.clone(), plain.defaulted.clone());
        let id = self.add_instance(plain.definition, arguments, defaulted, fields.collect(), Some(declared))?;
        self.instance_ids.insert(key, id);
        Ok(id)
    }

    /// `Grad<tree>`. A struct loses the fields with nothing trained; in a tuple they become `()`, so that paths stay.
    pub(super) fn gradient_type(&mut self, tree: &Ty) -> Outcome<Ty> {
        Ok(match tree {
            Ty::Tensor(dtype, shape) if dtype.is_float() => Ty::Tensor(DType::F32, shape.clone()),
            Ty::Tensor(..) => Ty::unit(),
            Ty::Tuple(parts) => Ty::Tuple(parts.iter().map(|part| self.gradient_type(part)).collect::<Outcome<_>>()?),
            Ty::Array(element, length) => Ty::Array(Rc::new(self.gradient_type(element)?), *length),
            Ty::Struct(id) if self.instances[*id].is_library("Grad") => tree.clone(),
            Ty::Struct(id) => {
                let definition = self.module.lookup(LIBRARY, "Grad").expect("the library declares `Grad`");
                let key = (definition.identity(), vec![Generic::Type(tree.clone())], Vec::new());
                if let Some(&id) = self.instance_ids.get(&key) {
                    return Ok(Ty::Struct(id));
                }
                let mut fields = Vec::new();
                for field in &self.instances[*id].clone().fields {
                    if field.declaration.trained && self.has_trained(&field.ty) {
                        fields.push(InstanceField { ty: self.gradient_type(&field.ty)?, ..*field });
                    }
                }
                let id = self.add_instance(definition, key.1.clone(), vec![false], fields, None)?;
                self.instance_ids.insert(key, id);
                Ty::Struct(id)
            }
        })
    }

    fn has_trained(&self, ty: &Ty) -> bool {
        match ty {
            Ty::Tensor(dtype, _) => dtype.is_float(),
            Ty::Tuple(parts) => parts.iter().any(|part| self.has_trained(part)),
            Ty::Array(element, length) => *length > 0 && self.has_trained(element),
            Ty::Struct(id) => self.instances[*id].has_trained,
        }
    }

    /// The weight and the depth of a value of this type.
    fn bulk(&self, ty: &Ty) -> (usize, usize) {
        match ty {
            Ty::Tensor(..) => (1, 0),
            Ty::Tuple(parts) => self.bulk_of_parts(parts.iter()),
            Ty::Array(element, length) => {
                let (weight, depth) = self.bulk(element);
                (weight.saturating_mul(*length.max(&1)).saturating_add(1), depth + 1)
            }
            Ty::Struct(id) => self.instances[*id].bulk,
        }
    }

    fn bulk_of_parts<'a>(&self, parts: impl Iterator<Item = &'a Ty>) -> (usize, usize) {
        let each = parts.map(|part| self.bulk(part));
        each.fold((1, 1), |sum, part| (sum.0.saturating_add(part.0), sum.1.max(part.1 + 1)))
    }

    pub(super) fn spell(&self, ty: &Ty) -> String {
        match ty {
            Ty::Tensor(dtype, shape) if shape.is_empty() => dtype.to_string(),
            Ty::Tensor(dtype, shape) => format!("{dtype}{shape:?}"),
            Ty::Tuple(parts) => format!("({})", abridged(parts.iter().map(|part| self.spell(part)))),
            Ty::Array(element, length) => format!("[{}; {length}]", self.spell(element)),
            Ty::Struct(id) => self.instances[*id].spelling.clone(),
        }
    }

    pub(super) fn spell_generic(&self, generic: &Generic) -> String {
        match generic {
            Generic::Size(dim) => dim.to_string(),
            Generic::Bool(flag) => flag.to_string(),
            Generic::Type(ty) => self.spell(ty),
        }
    }
}

pub(super) fn is_wildcard(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Name(name, _) if *name.text == *"_")
}

/// Whether `dim < 0` is proved.
pub(super) fn is_negative(dim: &Dim) -> bool {
    dim.constant_term() < 0 && (-dim).is_non_negative()
}
