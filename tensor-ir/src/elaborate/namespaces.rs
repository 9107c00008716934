//! What the host sees of each `mod` and each `pub use`: constants, types, and the names that other blocks may import.

use std::sync::Arc;

use tensor_abi::DType;

use super::elaborator::{Elaborator, Frame, Outcome};
use super::scope::{Definition, FileId, Space, TOP, Target};
use super::types::element_type;
use super::value::Value;
use super::{Alias, Constant, Interface, Literal, Namespace, Number, Type};
use crate::syntax::Span;
use crate::syntax::tree::{ItemKind, TypeKind};

/// An item, and the name that a module gives it.
type Named<'m> = (&'m Arc<str>, Span, Definition<'m>);

impl<'m> Elaborator<'m> {
    fn public_items(&self, module: FileId) -> Vec<Named<'m>> {
        let all = self.module.bindings(module, Space::Items).into_iter().filter(|(_, binding)| binding.public);
        all.filter_map(|(name, binding)| Some((name, binding.span, self.module.definition(binding)?))).collect()
    }

    /// What the top level names by `pub use`.
    pub(super) fn re_exports(&self) -> Vec<Named<'m>> {
        let mut all = self.public_items(TOP);
        all.retain(|(_, span, found)| *span != found.item.name.span);
        all
    }

    pub(super) fn add_namespaces(&mut self, interface: &mut Interface) {
        let (mut types, constants) = self.types_and_constants(self.re_exports());
        types.retain(|alias| !matches!(&alias.ty, Type::Struct { instance, .. } if *instance.name == *alias.name));
        interface.aliases.extend(types);
        interface.constants.extend(constants);
        (interface.names, interface.modules) = (self.public_names(TOP), self.namespaces(TOP, &mut Vec::new()));
    }

    fn public_names(&self, module: FileId) -> Vec<Arc<str>> {
        let all = Space::ALL.into_iter().flat_map(|space| self.module.bindings(module, space));
        let mut names: Vec<_> = all.filter(|(_, binding)| binding.public).map(|(name, _)| name.clone()).collect();
        names.sort();
        names.dedup();
        names
    }

    /// The modules that `parent` declares. One that two `mod`s name is listed once, and `done` has it from then on.
    fn namespaces(&mut self, parent: FileId, done: &mut Vec<FileId>) -> Vec<Namespace> {
        let (files, mut namespaces) = (&self.module.files, Vec::new());
        for (name, binding) in self.module.bindings(parent, Space::Modules) {
            let is_declared = |&file: &FileId| files[file].declared[Space::Modules].get(name) == Some(&binding);
            let Target::Module(number) = binding.target else { continue };
            if files[number].parent == Some(parent)
                && files[parent].visible.iter().any(is_declared)
                && !done.contains(&number)
            {
                done.push(number);
                let (types, constants) = self.types_and_constants(self.public_items(number));
                let (name, docs, span, public) =
                    (name.clone(), files[number].docs.clone(), binding.span, binding.public);
                let (names, modules) = (self.public_names(number), self.namespaces(number, done));
                namespaces.push(Namespace { name, docs, span, public, number, names, types, constants, modules });
            }
        }
        namespaces
    }

    /// Those that Rust can have too. An alias such as `f32[.., D]` is left out, and a mistake is reported elsewhere.
    fn types_and_constants(&mut self, items: Vec<Named<'m>>) -> (Vec<Alias>, Vec<Constant>) {
        let (mut types, mut constants) = (Vec::new(), Vec::new());
        for (name, span, found) in items.into_iter().filter(|(.., found)| found.item.generics.is_empty()) {
            if matches!(found.item.kind, ItemKind::Struct(_) | ItemKind::Alias(_)) {
                let ty = self.afresh(span, |this| this.open_type(found).and_then(|ty| this.export(&ty)));
                types.extend(ty.map(|ty| Alias { name: name.clone(), docs: found.item.docs.clone(), span, ty }));
            } else {
                constants.extend(self.afresh(span, |this| this.host_constant(found, name, span)).unwrap_or_default());
            }
        }
        (types, constants)
    }

    /// An item as Rust sees it, if it is a constant number or `bool`.
    pub(super) fn host_constant(
        &mut self,
        found: Definition<'m>,
        name: &Arc<str>,
        span: Span,
    ) -> Outcome<Option<Constant>> {
        let ItemKind::Const(ty, _) = &found.item.kind else { return Ok(None) };
        let (value, own) = match self.item_value(found, Frame::new(found.file), &[])? {
            Value::Int(dim) if let Some(value) = dim.as_const() => {
                (Literal::Int(value), (value < 0).then_some(DType::I64))
            }
            Value::Float(Number::Value(value)) => (Literal::Float(value), Some(DType::F32)),
            Value::Bool(flag) => (Literal::Bool(flag), Some(DType::Bool)),
            _ => return Ok(None),
        };
        let dtype = match ty.as_ref().map(|ty| &ty.kind) {
            Some(TypeKind::Named(name, _)) => element_type(&name.text).or(own),
            _ => own,
        };
        Ok(Some(Constant { name: name.clone(), docs: found.item.docs.clone(), span, dtype, value }))
    }
}
