//! Paths: `module::item`, `Type::item`, and constants such as `f32::MAX`.

use super::elaborator::{Elaborator, Outcome};
use super::scope::{Astray, Space, TOP};
use super::spelling::suggest;
use super::types::{Generic, Ty, element_type};
use super::value::Value;
use crate::syntax::tree::{GenericArgument, ItemKind, Name, TypeExpr, TypeKind};

/// The parser cannot tell which of the two a path is.
pub(super) enum Meaning {
    Value(Value),
    Type(Generic),
}

impl<'m> Elaborator<'m> {
    /// `owner::name` as a value.
    pub(super) fn associated_value(&mut self, owner: &'m TypeExpr, name: &Name) -> Outcome<Value> {
        match self.associated(owner, name)? {
            Meaning::Value(value) => Ok(value),
            Meaning::Type(_) => refuse!(self, "`{}` is a type, not a value", name.text),
        }
    }

    pub(super) fn associated(&mut self, owner: &'m TypeExpr, name: &Name) -> Outcome<Meaning> {
        let TypeKind::Named(path, generics) = &owner.kind else { unreachable!("a path begins with a name") };
        self.inside(path, generics, &name.text, &[])
    }

    /// A path where a type or a generic argument stands, which is no item of a module.
    pub(super) fn resolve_path(&mut self, path: &Name, arguments: &'m [GenericArgument]) -> Outcome<Generic> {
        let (owner, last) = path.text.rsplit_once("::").expect("a path has two names");
        match self.inside(&Name { text: owner.into(), span: path.span }, &[], last, arguments)? {
            Meaning::Type(ty) => Ok(ty),
            Meaning::Value(value) => self.as_generic(value),
        }
    }

    /// `owner<generics>::name<arguments>`.
    fn inside(
        &mut self,
        owner: &Name,
        generics: &'m [GenericArgument],
        name: &str,
        arguments: &'m [GenericArgument],
    ) -> Outcome<Meaning> {
        let (module, file, text) = (self.module, self.frame.file, &*owner.text);
        if module.module_named(file, text).is_some() {
            let whole = Name { text: format!("{text}::{name}").into(), span: owner.span };
            return match module.lookup(file, &whole.text).map(|found| &found.item.kind) {
                Some(ItemKind::Struct(_) | ItemKind::Alias(_)) => {
                    self.resolve_name(&whole, arguments).map(Meaning::Type)
                }
                _ => Ok(Meaning::Value(self.named(&whole, arguments)?.value)),
            };
        }
        let (first, last) = (text.split("::").next().unwrap_or(text), text.rsplit("::").next().unwrap_or(text));
        if last == "consts" || element_type(last).is_some() {
            return match primitive_constant(last, name) {
                Some(value) => Ok(Meaning::Value(value)),
                None => refuse!(self, "there is no constant `{last}::{name}`"),
            };
        }
        let is_type = |name: &str| {
            let item = module.lookup(file, name).filter(|found| !matches!(found.item.kind, ItemKind::Function(_)));
            item.is_some() || self.generic(name).is_some()
        };
        let mut owner = owner.clone();
        if !is_type(text) && !text.match_indices("::").any(|(end, _)| is_type(&text[..end])) {
            let in_module = module.binding(file, Space::Modules, first).is_some();
            if !in_module && is_type(last) && module.scope(file).module == TOP {
                // Programs older than modules may put any steps before `Type::name`.
                owner.text = last.into();
            } else if in_module || first.starts_with(char::is_lowercase) {
                let whole = format!("{text}::{name}");
                refuse!(self, "there is no `{whole}` here{}", self.path_hint(&whole));
            }
        }
        let ty = match self.at(owner.span, |this| this.resolve_name(&owner, generics))? {
            Generic::Type(ty) => ty,
            other => refuse!(self, "expected a type, found {}", self.spell_generic(&other)),
        };
        // What a type was handed over for, as a config is, need not be `pub`.
        let is_handed = first != "Self" && self.generic(first).is_some();
        let Some((found, mut frame)) = (if is_handed { self.any_member(&ty, name)? } else { self.member(&ty, name)? })
        else {
            self.refuse_private(&ty, name)?;
            let nearest = suggest(name, self.member_names(&ty));
            refuse!(self, "`{}` has no `{name}`{nearest}", self.spell(&ty))
        };
        let (ItemKind::Alias(target), Ty::Struct(id)) = (&found.item.kind, ty) else {
            return self.item_value(found, frame, arguments).map(Meaning::Value);
        };
        let given = self.generic_arguments(found, arguments)?;
        frame.generics.extend(self.fill_generics(found, given)?.0.generics);
        self.enter(Some(found), Some(id), frame, |this| this.resolve_argument(target)).map(Meaning::Type)
    }

    /// Why a path names no item, as the end of a message.
    pub(super) fn path_hint(&self, path: &str) -> String {
        let steps: Vec<&str> = path.split("::").collect();
        let (last, steps) = steps.split_last().expect("a path has a name");
        match self.module.walk(self.frame.file, steps) {
            Ok(module) if self.module.binding(module, Space::Items, last).is_some() => {
                format!("; `{last}` is private, so declare it `pub`")
            }
            Ok(module) => {
                let all = self.module.bindings(module, Space::Items);
                suggest(last, all.iter().filter(|(_, found)| found.public).map(|(name, _)| &***name))
            }
            Err(Astray::Private(at)) => format!("; the module `{}` is private", steps[at]),
            Err(Astray::Missing(at)) => format!("; there is no module `{}`", steps[at]),
            Err(Astray::Outside(_)) => super::foreign::advice(steps[0]).unwrap_or_else(|| {
                "; a path begins with a `mod` or a type, and an item of another block needs a `use`".into()
            }),
        }
    }
}

/// `f32::MAX`, `consts::PI` and their like.
fn primitive_constant(scope: &str, name: &str) -> Option<Value> {
    use std::f64::consts;
    Some(Value::float(match (scope, name) {
        ("i64", "MAX" | "MIN") => return Some(Value::int(if name == "MAX" { i64::MAX } else { i64::MIN })),
        ("i32", "MAX" | "MIN") => return Some(Value::int(i64::from(if name == "MAX" { i32::MAX } else { i32::MIN }))),
        ("i8", "MAX" | "MIN") => return Some(Value::int(if name == "MAX" { 127 } else { -128 })),
        ("u8", "MAX") => return Some(Value::int(255)),
        ("f32", "INFINITY") => f64::INFINITY,
        ("f32", "NEG_INFINITY") => f64::NEG_INFINITY,
        ("f32", "NAN") => f64::NAN,
        ("f32", "MAX") => f32::MAX.into(),
        ("f32", "MIN") => f32::MIN.into(),
        ("f32", "MIN_POSITIVE") => f32::MIN_POSITIVE.into(),
        ("f32", "EPSILON") => f32::EPSILON.into(),
        ("consts", "PI") => consts::PI,
        ("consts", "TAU") => consts::TAU,
        ("consts", "E") => consts::E,
        ("consts", "LN_2") => consts::LN_2,
        ("consts", "SQRT_2") => consts::SQRT_2,
        _ => return None,
    }))
}
