//! A module as a whole: which of its items are public, and the mistakes in all of them.

use rustc_hash::FxHashSet;

use super::elaborator::{Elaborator, Frame, Outcome};
use super::entry::Public;
use super::scope::{Definition, LIBRARY, Space, TOP};
use super::types::{Generic, Ty};
use super::{Alias, Entry, Interface, Type, warnings};
use crate::dim::Dim;
use crate::syntax::Span;
use crate::syntax::tree::{ItemKind, TypeExpr, TypeKind};

impl<'m> Elaborator<'m> {
    /// The items that the top level declares or includes, and that no nearer one hides.
    fn user_items(&self) -> Vec<Definition<'m>> {
        let module = self.module;
        module.all_items().filter(|&found| self.is_at_top(found)).collect()
    }

    fn is_at_top(&self, found: Definition<'m>) -> bool {
        let nearest = || self.module.binding(TOP, Space::Items, &found.item.name.text);
        self.module.scope(found.file).module == TOP
            && nearest().and_then(|it| self.module.definition(it)).map(Definition::identity) == Some(found.identity())
    }

    /// The type that a struct or an alias stands for, with each generic parameter that has no default left open.
    pub(super) fn open_type(&mut self, found: Definition<'m>) -> Outcome<Ty> {
        let open = found.item.generics.iter();
        let open =
            open.map(|each| each.default.is_none().then(|| Generic::Size(Dim::symbol(&each.name.text)))).collect();
        let ItemKind::Alias(target) = &found.item.kind else { return self.instantiate(found, open) };
        let frame = self.fill_generics(found, open)?.0;
        self.enter(Some(found), None, frame, |this| this.resolve(target))
    }

    /// Gives each `pub type`'s name to its instance, and lists those instances.
    fn name_instances(&mut self) -> Vec<Ty> {
        let mut named = Vec::new();
        for found in self.user_items() {
            if found.item.public
                && matches!(found.item.kind, ItemKind::Alias(_))
                && let Ok(Ty::Struct(id)) = self.afresh(found.item.name.span, |this| this.open_type(found))
                && let Ok((general, _)) = self.afresh(found.item.name.span, |this| this.general_instance(id))
                && !self.instances[id].arguments.is_empty()
                && !self.exports.aliases.contains_key(&general)
            {
                self.exports.aliases.insert(general, (found.item.name.text.clone(), found.item.docs.clone()));
                named.push(Ty::Struct(id));
            }
        }
        named
    }

    pub(super) fn public_functions(&mut self) -> Vec<Public<'m>> {
        let named = self.name_instances();
        let mut all = self.user_items();
        all.extend(self.module.all_members());
        all.retain(|found| self.module.is_compiled(found.file));
        all.sort_by_key(|found| found.item.name.span);
        let (mut publics, mut seen) = (Vec::new(), FxHashSet::default());
        for definition in all {
            let ItemKind::Function(function) = &definition.item.kind else { continue };
            let name = &definition.item.name;
            if definition.item.public && definition.within.is_none() {
                publics.push(Public { name: name.text.to_string(), definition, function, owner: None });
            } else if definition.item.public {
                for owner in self.afresh(name.span, |this| Ok(this.owners(definition, &named))).unwrap_or_default() {
                    if let Ok(Type::Struct { instance, .. }) = self.afresh(name.span, |this| this.export(&owner)) {
                        let name = format!("{}::{}", instance.name, name.text);
                        publics.push(Public { name, definition, function, owner: Some(owner) });
                    }
                }
            }
        }
        // What `pub use` names is compiled too, unless its signature leaves something open.
        for (name, _, definition) in self.re_exports().into_iter().filter(|_| self.module.is_compiled(TOP)) {
            if let ItemKind::Function(function) = &definition.item.kind {
                let public = Public { name: name.to_string(), definition, function, owner: None };
                if self.has_full_signature(&public) {
                    publics.push(public);
                }
            }
        }
        publics.retain(|public| seen.insert(public.name.clone()));
        publics
    }

    /// The instances that a public method is compiled for. In a generic `impl` those are the ones that a `pub type`
    /// names; failing any, a `pub struct` with its sizes left open.
    fn owners(&mut self, method: Definition<'m>, named: &[Ty]) -> Vec<Ty> {
        let Some(within) = method.within else { return Vec::new() };
        if let Ok(concrete) = self.in_frame(Frame::new(method.file), |this| this.resolve(&within.target)) {
            return vec![concrete];
        }
        let mut owners: Vec<Ty> =
            named.iter().filter(|ty| matches!(self.impl_frame(method, ty), Ok(Some(_)))).cloned().collect();
        if let (true, TypeKind::Named(name, _)) = (owners.is_empty(), &within.target.kind) {
            let found =
                self.module.lookup(method.file, &name.text).filter(|found| found.item.public && found.file != LIBRARY);
            let found = found.filter(|found| matches!(found.item.kind, ItemKind::Struct(_)));
            owners.extend(found.and_then(|found| self.open_type(found).ok()));
            owners.retain(|ty| matches!(self.impl_frame(method, ty), Ok(Some(_))));
        }
        owners
    }

    pub(super) fn interface(&mut self) -> Interface {
        let mut interface = Interface { diagnostics: self.module.diagnostics.clone(), ..Interface::default() };
        let publics = self.public_functions();
        let module = self.module;
        for found in module.all_items().filter(|found| module.is_own(found.file)) {
            let checked = self.afresh(found.item.name.span, |this| this.check_item(found, &mut interface));
            interface.diagnostics.extend(checked.err());
        }
        for (file, scope) in module.files.iter().enumerate().filter(|&(file, _)| module.is_own(file)) {
            for within in &scope.impls {
                let checked = self.afresh(within.target.span, |this| {
                    this.in_frame(Frame::new(file), |this| this.check_target(&within.target))
                });
                interface.diagnostics.extend(checked.err());
            }
        }
        let entries: Vec<_> = publics.iter().map(|public| self.entry(public)).collect();
        for (public, entry) in publics.iter().zip(entries) {
            // Leaving a struct's sizes open was a guess, and a wrong one if the method serves where they are known.

            let guessed = self.has_open_owner(public) && self.inlined.contains(&public.definition.identity());
            match entry {
                Err(_) | Ok(Entry { function: Err(_), .. }) if guessed => {}
                Ok(entry) => {
                    interface.diagnostics.extend(entry.function.as_ref().err().cloned());
                    interface.functions.push(entry);
                }
                Err(mistake) => interface.diagnostics.push(mistake),
            }
        }
        self.add_namespaces(&mut interface);
        interface.structs = self.exports.structs.clone();
        let own = || module.all_items().chain(module.all_members()).filter(|found| module.is_own(found.file));
        let mut checked: FxHashSet<usize> = publics.iter().map(|public| public.definition.identity()).collect();
        interface.warnings = warnings::undeclared_sizes(module, own());
        interface.warnings.extend(interface.functions.iter().flat_map(|entry| entry.warnings.clone()));
        for definition in own() {
            if !checked.contains(&definition.identity()) && !self.inlined.contains(&definition.identity()) {
                self.check_uncalled(definition, &mut interface, &mut checked);
            }
        }
        checked.extend(&self.inlined);
        let unchecked = own().filter(|found| !checked.contains(&found.identity()));
        let mut doubts = self.uncalled_mistakes(unchecked);
        // A type or a constant is not among the checked, though a use of it has found the same mistake.
        let overlap = |a: Span, b: Span| a.first <= b.last && b.first <= a.last;
        doubts.retain(|doubt| !interface.diagnostics.iter().any(|mistake| overlap(mistake.span, doubt.span)));
        interface.warnings.extend(doubts);
        interface.warnings.sort_by_key(|warning| warning.span);
        interface.warnings.dedup_by_key(|warning| warning.span);
        interface.diagnostics.sort_by(|a, b| (a.span, &a.message).cmp(&(b.span, &b.message)));
        interface.diagnostics.dedup_by(|a, b| (a.span, &a.message) == (b.span, &b.message));
        interface
    }

    fn has_open_owner(&self, method: &Public<'m>) -> bool {
        matches!(method.owner, Some(Ty::Struct(id)) if self.instances[id].is_open())
    }

    /// Traces a function that nothing reached, if its signature would suit a `pub fn`, and reports what holds for any
    /// caller. A size or a scalar may be a constant to a caller, so with one of those only a wrong name is sure to be
    /// wrong. The function joins `checked` unless its trace stopped for a reason that is not reported.
    fn check_uncalled(
        &mut self,
        definition: Definition<'m>,
        interface: &mut Interface,
        checked: &mut FxHashSet<usize>,
    ) {
        let item = definition.item;
        let ItemKind::Function(function) = &item.kind else { return };
        if item.public && self.module.is_compiled(definition.file) || !item.generics.is_empty() {
            return;
        }
        let owners = self.afresh(item.name.span, |this| Ok(this.owners(definition, &[]))).unwrap_or_default();
        let public = Public { name: String::new(), definition, function, owner: owners.into_iter().next() };
        if definition.within.is_some() != public.owner.is_some() {
            return;
        }
        let Ok(Entry { signature, function, warnings }) = self.entry(&public) else { return };
        interface.warnings.extend(warnings);
        if let Err(mistake) = function {
            let leaves: Vec<_> = signature.parameters.iter().flat_map(|each| each.ty.leaves("")).collect();
            let fixed = leaves
                .iter()
                .all(|leaf| !leaf.shape.is_empty() && leaf.shape.iter().all(|dim| dim.as_const().is_some()));
            let sized = signature.parameters.iter().any(|each| matches!(each.ty, Type::Size));
            let certain = fixed && !sized && !leaves.is_empty() && !self.has_open_owner(&public);
            if !(self.trace.misnamed || certain) {
                return;
            }
            interface.diagnostics.push(mistake);
        }
        checked.insert(definition.identity());
    }

    fn check_target(&mut self, target: &'m TypeExpr) -> Outcome<()> {
        if let TypeKind::Named(name, arguments) = &target.kind
            && let Some(found) = self.module.lookup(self.frame.file, &name.text)
        {
            match found.item.kind {
                ItemKind::Struct(_) => {
                    return self.generic_positions(&name.text, &found.item.generics, arguments.iter()).map(drop);
                }
                ItemKind::Alias(_) if !arguments.is_empty() => return Ok(()),
                _ => {}
            }
        }
        match self.resolve(target)? {
            Ty::Struct(_) => Ok(()),
            other => refuse!(
                self,
                "an `impl` is for a struct, not {}; any function can be called as a method",
                self.spell(&other)
            ),
        }
    }

    /// Checks an item that is complete by itself, and adds it to the interface if it is public.
    fn check_item(&mut self, found: Definition<'m>, interface: &mut Interface) -> Outcome<()> {
        let item = found.item;
        let (name, docs, span) = (item.name.text.clone(), item.docs.clone(), item.name.span);
        let public = item.public && self.is_at_top(found);
        match &item.kind {
            ItemKind::Const(..) => {
                interface.constants.extend(self.host_constant(found, &name, span)?.filter(|_| public))
            }
            ItemKind::Struct(_) if item.generics.is_empty() => {
                let ty = self.open_type(found)?;
                if public || item.public && self.module.scope(found.file).module != TOP {
                    self.export(&ty)?;
                }
            }
            // A private alias may be one that only a private function can use, such as `f32[.., D]`.
            ItemKind::Alias(_) if public && item.generics.is_empty() => {
                let ty = match self.open_type(found).and_then(|ty| self.export(&ty)) {
                    Err(_) if !self.module.is_compiled(found.file) => return Ok(()),
                    ty => ty?,
                };
                if !matches!(&ty, Type::Struct { instance, .. } if *instance.name == *name) {
                    interface.aliases.push(Alias { name, docs, span, ty });
                }
            }
            _ => {}
        }
        Ok(())
    }
}
