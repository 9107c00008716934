//! Checking a value against a written type, which may leave parts open and binds the names that it does not know.

use tensor_abi::DType;

use super::elaborator::{Elaborator, Frame, Outcome};
use super::scope::Definition;
use super::types::{Generic, Ty, is_symbolic, is_wildcard};
use super::value::{Kind, Value};
use crate::dim::{Atom, Dim};
use crate::syntax::tree::{Expr, ExprKind, GenericArgument, ItemKind, Name, TypeExpr, TypeKind};

/// Sizes such as `3 * D`, kept until the plain names beside them are bound.
pub(super) type Deferred<'m> = Vec<(&'m Expr, Dim)>;

impl<'m> Elaborator<'m> {
    /// `value` as the type sees it, or a refusal that begins with `what`.
    pub(super) fn conform(&mut self, ty: &'m TypeExpr, value: Value, what: &dyn Fn() -> String) -> Outcome<Value> {
        let mut deferred = Vec::new();
        match self.match_value(ty, &value, &mut deferred)? {
            Some(value) if self.settle(deferred)? => Ok(value),
            _ => self.mismatch(ty, &value, what),
        }
    }

    pub(super) fn mismatch<T>(&mut self, ty: &'m TypeExpr, value: &Value, what: &dyn Fn() -> String) -> Outcome<T> {
        let expected = self.spell_written(ty);
        refuse!(self, "{} must be {expected}, but is {}", what(), self.describe(value))
    }

    /// A written type with what is known of it filled in.
    fn spell_written(&mut self, ty: &'m TypeExpr) -> String {
        if let Ok(known) = self.resolve_argument(ty) {
            return self.spell_generic(&known);
        }
        let all = |this: &mut Self, parts: &mut dyn Iterator<Item = &'m TypeExpr>| {
            parts.map(|part| this.spell_written(part)).collect::<Vec<_>>().join(", ")
        };
        match &ty.kind {
            TypeKind::Named(name, arguments) if arguments.is_empty() => match &*name.text {
                "Tensor" => "a tensor",
                "usize" | "isize" => "a constant integer or a size",
                "Axes" => "an axis or a list of axes",
                "Pair" => "one size or a pair",
                "Position" => "a size or one integer",
                "str" => "a string",
                other => other,
            }
            .into(),
            TypeKind::Named(name, arguments) if *name.text == *"Option" => self.spell_written(&arguments[0].value),
            TypeKind::Named(name, arguments) => {
                format!("{}<{}>", name.text, all(self, &mut arguments.iter().map(|argument| &argument.value)))
            }
            TypeKind::Tensor(element, dims) => {
                let dims: Vec<String> = dims.iter().map(|dim| self.spell_size(dim)).collect();
                format!("{}[{}]", element.text, dims.join(", "))
            }
            TypeKind::Tuple(parts) => format!("({})", all(self, &mut parts.iter())),
            TypeKind::Array(element, None) => format!("a list, each item {}", self.spell_written(element)),
            TypeKind::Array(element, Some(n)) => format!("[{}; {}]", self.spell_written(element), self.spell_size(n)),
            TypeKind::Borrow { target, .. } => self.spell_written(target),
            TypeKind::Value(size) => self.spell_size(size),
            TypeKind::Closure => "a closure".into(),
            TypeKind::Inferred => "_".into(),
        }
    }

    fn spell_size(&mut self, size: &'m Expr) -> String {
        if matches!(size.kind, ExprKind::Range { .. }) {
            return "..".into();
        }
        let mut frame = self.frame.clone();
        frame.generics.extend(self.unbound(size).into_iter().map(|name| (name, Generic::Size(Dim::symbol(name)))));
        self.in_frame(frame, |this| this.evaluate(size)).map_or_else(|_| "_".into(), |size| self.describe(&size))
    }

    pub(super) fn is_unbound(&self, name: &str) -> bool {
        if self.generic(name).is_some() || self.variable(name).is_some() {
            return false;
        }
        let declared = self.frame.inferred.iter().any(|all| all.iter().any(|each| *each.name.text == *name));
        declared || is_symbolic(name) && self.module.lookup(self.frame.file, name).is_none()
    }

    fn unbound(&self, size: &'m Expr) -> Vec<&'m str> {
        let mut names = Vec::new();
        size.visit_names(&mut |name| {
            if self.is_unbound(&name.text) && !names.contains(&&*name.text) {
                names.push(&*name.text);
            }
        });
        names
    }

    pub(super) fn match_value(
        &mut self,
        ty: &'m TypeExpr,
        value: &Value,
        deferred: &mut Deferred<'m>,
    ) -> Outcome<Option<Value>> {
        let keep = |fits: bool| Ok(fits.then(|| value.clone()));
        match &ty.kind {
            TypeKind::Inferred => keep(true),
            TypeKind::Closure => keep(matches!(value, Value::Callable(_)) || value.instance().is_some()),
            TypeKind::Borrow { target, .. } => self.match_value(target, value, deferred),
            TypeKind::Named(name, arguments) => self.match_named(ty, name, arguments, value, deferred),
            TypeKind::Tensor(element, dims) if let Some(weights) = self.weights(value) => {
                let own = self.instances[weights.instance].definition;
                if self.is_unbound(&element.text) {
                    let bare = self.instantiate(own, vec![None, None])?;
                    self.frame.generics.push((&element.text, Generic::Type(bare)));
                }
                let wanted = self.quantized_element(element)?.map(Definition::identity);
                keep(wanted == Some(own.identity()) && self.match_shape(dims, &weights.shape, deferred)?)
            }
            TypeKind::Tensor(element, dims) => {
                if self.is_unbound(&element.text)
                    && let Value::Tensor(tensor) = value
                {
                    self.frame.generics.push((&element.text, Generic::Type(Ty::scalar(tensor.dtype))));
                }
                let dtype = match self.quantized_element(element)? {
                    Some(_) if dims.len() > 1 => return Ok(None),
                    Some(_) => DType::F32,
                    None => self.at(element.span, |this| this.element(element))?,
                };
                let Some(tensor) = self.try_element(value, dtype, false)? else { return Ok(None) };
                Ok(self.match_shape(dims, &self.shape(tensor), deferred)?.then_some(tensor.into()))
            }
            TypeKind::Tuple(types) => match value.sequence() {
                Some(parts) if parts.len() == types.len() => {
                    self.match_parts(Kind::Tuple, types.iter(), parts, deferred)
                }
                _ => Ok(None),
            },
            TypeKind::Array(element, length) => {
                let rows = self.unstacked(value)?;
                let Some(parts) = rows.as_ref().unwrap_or(value).sequence() else { return Ok(None) };
                if let Some(length) = length
                    && !self.match_size(length, &Dim::constant(parts.len() as i64), deferred)?
                {
                    return Ok(None);
                }
                self.match_parts(Kind::Array, std::iter::repeat(&**element), parts, deferred)
            }
            TypeKind::Value(_) => self.resolve(ty).and_then(|wanted| self.try_convert(value, &wanted, false)),
        }
    }

    fn match_parts(
        &mut self,
        kind: Kind,
        types: impl Iterator<Item = &'m TypeExpr>,
        parts: &[Value],
        deferred: &mut Deferred<'m>,
    ) -> Outcome<Option<Value>> {
        self.spend(parts.len())?;
        let mut matched = Vec::with_capacity(parts.len());
        for (ty, part) in types.zip(parts) {
            let Some(part) = self.match_value(ty, part, deferred)? else { return Ok(None) };
            matched.push(part);
        }
        self.group(kind, matched).map(Some)
    }

    fn match_named(
        &mut self,
        ty: &'m TypeExpr,
        name: &'m Name,
        arguments: &'m [GenericArgument],
        value: &Value,
        deferred: &mut Deferred<'m>,
    ) -> Outcome<Option<Value>> {
        let (text, keep) = (&*name.text, |fits: bool| Ok(fits.then(|| value.clone())));
        let is_int = |value: &Value| matches!(value, Value::Int(_));
        let ints = |length: Option<usize>| {
            let list = value.sequence().filter(|parts| length.is_none_or(|length| parts.len() == length));
            is_int(value) || list.is_some_and(|parts| parts.iter().all(is_int))
        };
        // A constant stays one, if it could become a tensor of this type.
        match (self.element_named(text), value) {
            (Some(DType::F32), Value::Int(_)) => return Ok(value.number().map(Value::Float)),
            (Some(DType::F32), Value::Float(_)) | (Some(DType::Bool), Value::Bool(_)) => return keep(true),
            (Some(dtype), Value::Int(_)) if dtype.is_integer() => return keep(true),
            (Some(dtype), _) => return self.try_convert(value, &Ty::scalar(dtype), false),
            _ => {}
        }
        let shadowed = || self.generic(text).is_some() || self.module.lookup(self.frame.file, text).is_some();
        match (text, arguments) {
            _ if !self.in_library() && shadowed() => {}
            ("Tensor", []) if value.sequence().is_some() => return Ok(self.try_tensor(value)?.map(Value::Tensor)),
            ("Tensor", []) if self.weights(value).is_some() => return keep(true),
            ("Tensor", []) => return keep(matches!(value, Value::Tensor(_)) || value.is_scalar()),
            ("usize" | "isize", []) => return keep(is_int(value)),
            ("Position", []) if let Value::Tensor(at) = value => {
                return keep(at.dtype.is_integer() && self.rank(*at) == 0);
            }
            ("Position", []) => return keep(is_int(value)),
            ("Axes", []) => return keep(ints(None)),
            ("Pair", []) => return keep(ints(Some(2))),
            ("str", []) => return keep(matches!(value, Value::Text(_))),
            ("Tree", []) => return keep(true),
            ("Option", [_]) if matches!(value, Value::None) => return keep(true),
            ("Option", [inner]) => return self.match_value(&inner.value, value, deferred),
            _ => {}
        }
        if self.is_unbound(text) && arguments.is_empty() {
            // A closure has no type to bind.
            self.frame.generics.extend(self.type_of(value).ok().map(|ty| (text, Generic::Type(ty))));
            return keep(true);
        }
        let found = self.module.lookup(self.frame.file, text).filter(|_| self.generic(text).is_none());
        match found.map(|found| (found, &found.item.kind)) {
            Some((found, ItemKind::Alias(target))) => {
                self.match_alias(found, arguments, deferred, |this, deferred| this.match_value(target, value, deferred))
            }
            Some((_, ItemKind::Struct(_)))
                if text != "Grad"
                    && let Some(model) = value.instance().and_then(|id| self.model_of(id)) =>
            {
                let whole = self.as_model(Some(value), &Ty::Struct(model))?;
                self.match_value(ty, &whole, deferred)
            }
            Some((_, ItemKind::Struct(_))) if text != "Grad" || self.is_open(ty) => match self.type_of(value) {
                Ok(actual) => keep(self.match_type(ty, &Generic::Type(actual), deferred)?),
                Err(_) => Ok(None),
            },
            _ => {
                let wanted = self.resolve(ty)?;
                self.try_convert(value, &wanted, false)
            }
        }
    }

    /// Whether the type has a name that is still to be bound.
    fn is_open(&self, ty: &TypeExpr) -> bool {
        let mut open = false;
        ty.visit_names(true, &mut |name| open |= self.is_unbound(&name.text));
        open
    }

    /// Matches an alias's target in its own frame, then its arguments against what that bound.
    fn match_alias<T>(
        &mut self,
        alias: Definition<'m>,
        arguments: &'m [GenericArgument],
        deferred: &mut Deferred<'m>,
        target: impl FnOnce(&mut Self, &mut Deferred<'m>) -> Outcome<Option<T>>,
    ) -> Outcome<Option<T>> {
        let parameters = &alias.item.generics;
        let positions = self.generic_positions(&alias.item.name.text, parameters, arguments.iter())?;
        let mut frame = Frame { inferred: [parameters, &[]], ..Frame::new(alias.file) };
        for (argument, &position) in arguments.iter().zip(&positions) {
            if !self.is_open(&argument.value) && !matches!(argument.value.kind, TypeKind::Inferred) {
                frame.generics.push((&parameters[position].name.text, self.resolve_argument(&argument.value)?));
            }
        }
        let (matched, bound) = self.enter(Some(alias), None, frame, |this| {
            let mut inner = Vec::new();
            let matched = target(this, &mut inner)?;
            let settled = matched.is_some() && this.settle(inner)?;
            let bound = positions.iter().map(|&position| this.generic(&parameters[position].name.text).cloned());
            Ok((matched.filter(|_| settled), bound.collect::<Vec<_>>()))
        })?;
        for (argument, bound) in arguments.iter().zip(bound) {
            if let Some(bound) = bound
                && !self.match_type(&argument.value, &bound, deferred)?
            {
                return Ok(None);
            }
        }
        Ok(matched)
    }

    /// Generic arguments that a struct's name leaves out match anything.
    pub(super) fn match_type(
        &mut self,
        ty: &'m TypeExpr,
        actual: &Generic,
        deferred: &mut Deferred<'m>,
    ) -> Outcome<bool> {
        self.spend(1)?;
        let part = |this: &mut Self, ty, actual: &Ty, deferred: &mut _| {
            this.match_type(ty, &Generic::Type(actual.clone()), deferred)
        };
        match (&ty.kind, actual) {
            (TypeKind::Inferred, _) => return Ok(true),
            (TypeKind::Value(size), Generic::Size(actual)) => return self.match_size(size, actual, deferred),
            (TypeKind::Named(name, none), _) if none.is_empty() && self.is_unbound(&name.text) => {
                self.frame.generics.push((&name.text, actual.clone()));
                return Ok(true);
            }
            (TypeKind::Named(name, arguments), _) if self.generic(&name.text).is_none() => {
                match self.module.lookup(self.frame.file, &name.text).map(|found| (found, &found.item.kind)) {
                    Some((found, ItemKind::Alias(target))) => {
                        let matched = self.match_alias(found, arguments, deferred, |this, deferred| {
                            Ok(this.match_type(target, actual, deferred)?.then_some(()))
                        });
                        return Ok(matched?.is_some());
                    }
                    Some((found, ItemKind::Struct(_))) => return self.match_struct(found, arguments, actual, deferred),
                    None if *name.text == *"Tensor" => return Ok(matches!(actual, Generic::Type(Ty::Tensor(..)))),
                    _ => {}
                }
            }
            (TypeKind::Tensor(element, dims), Generic::Type(Ty::Tensor(dtype, shape)))
                if self.quantized_element(element)?.is_none() =>
            {
                return Ok(self.element(element)? == *dtype && self.match_shape(dims, shape, deferred)?);
            }
            (TypeKind::Tuple(types), Generic::Type(Ty::Tuple(parts))) if types.len() == parts.len() => {
                let mut pairs = types.iter().zip(parts.iter());
                return pairs.try_fold(true, |fits, (ty, actual)| Ok(fits && part(self, ty, actual, deferred)?));
            }
            (TypeKind::Array(element, Some(length)), Generic::Type(Ty::Array(actual, count))) => {
                let count = Dim::constant(*count as i64);
                return Ok(part(self, element, actual, deferred)? && self.match_size(length, &count, deferred)?);
            }
            _ => {}
        }
        Ok(!self.is_open(ty) && self.resolve_argument(ty)? == *actual)
    }

    fn match_struct(
        &mut self,
        wanted: Definition<'m>,
        arguments: &'m [GenericArgument],
        actual: &Generic,
        deferred: &mut Deferred<'m>,
    ) -> Outcome<bool> {
        let positions = self.generic_positions(&wanted.item.name.text, &wanted.item.generics, arguments.iter())?;
        let Generic::Type(Ty::Struct(id)) = actual else { return Ok(false) };
        let instance = self.instances[*id].clone();
        let mut fits = instance.definition.identity() == wanted.identity();
        for (argument, position) in arguments.iter().zip(positions) {
            fits = fits && self.match_type(&argument.value, &instance.arguments[position], deferred)?;
        }
        Ok(fits)
    }

    fn match_shape(&mut self, dims: &'m [Expr], shape: &[Dim], deferred: &mut Deferred<'m>) -> Outcome<bool> {
        let open = dims.iter().position(|dim| matches!(dim.kind, ExprKind::Range { start: None, end: None, .. }));
        let (before, after) = open.map_or((dims, &[][..]), |at| (&dims[..at], &dims[at + 1..]));
        let named = before.len() + after.len();
        let mut fits = shape.len() == named || open.is_some() && shape.len() > named;
        for (dim, actual) in before.iter().zip(shape).chain(after.iter().rev().zip(shape.iter().rev())) {
            fits = fits && self.match_size(dim, actual, deferred)?;
        }
        Ok(fits)
    }

    fn match_size(&mut self, size: &'m Expr, actual: &Dim, deferred: &mut Deferred<'m>) -> Outcome<bool> {
        match &size.kind {
            _ if is_wildcard(size) => Ok(true),
            ExprKind::Name(name, _) if self.is_unbound(&name.text) => {
                self.frame.generics.push((&name.text, Generic::Size(actual.clone())));
                Ok(true)
            }
            _ if self.unbound(size).is_empty() => {
                let wanted = self.size_of(size)?;
                self.equate(&wanted, actual)
            }
            _ => {
                deferred.push((size, actual.clone()));
                Ok(true)
            }
        }
    }

    fn size_of(&mut self, size: &'m Expr) -> Outcome<Dim> {
        let value = self.evaluate(size)?;
        self.at(size.span, |this| this.integer(&value, "a dimension"))
    }

    /// Checks the deferred sizes, solving each that has one name left for that name.
    pub(super) fn settle(&mut self, mut deferred: Deferred<'m>) -> Outcome<bool> {
        while !deferred.is_empty() {
            self.spend(deferred.len())?;
            let easiest = (0..deferred.len()).min_by_key(|&at| self.unbound(deferred[at].0).len()).unwrap_or_default();
            let (size, actual) = deferred.swap_remove(easiest);
            if let [name] = self.unbound(size)[..] {
                let unknown = Dim::symbol("?");
                self.frame.generics.push((name, Generic::Size(unknown.clone())));
                let written = self.size_of(size)?;
                self.frame.generics.pop();
                let at = |value: i64| {
                    written.substitute(&|atom: &Atom| (unknown.as_atom() == Some(atom)).then(|| value.into()))
                };
                let (offset, scale) = (at(0), at(1) - at(0));
                if &scale * &unknown + &offset != written {
                    refuse!(self, "`{name}` cannot be worked out from the size {actual}; let it stand alone somewhere");
                }
                self.frame.generics.push((name, Generic::Size((&actual - offset).div_floor(&scale))));
            }
            let wanted = self.size_of(size)?;
            if !self.equate(&wanted, &actual)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
