//! The public items of a module, and each `pub fn` as one graph.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::elaborator::{Elaborator, Frame, Outcome};
use super::places::{Access, Home, Operand, Place};
use super::scope::{Definition, LIBRARY};
use super::trees::leaves;
use super::types::{Generic, Ty, element_type};
use super::value::{Tensor, Value, computed};
use super::{Alias, Constant, Entry, Interface, Literal, Number, Parameter, Passing, Signature, Type};
use crate::dim::{Atom, Dim};
use crate::graph::{Function, Input, Op, Output, Phase, Symbol, SymbolSource};
use crate::syntax::Diagnostic;
use crate::syntax::tree::{FunctionDeclaration, ItemKind, ParameterDeclaration, PatternKind, TypeExpr, TypeKind};

/// A `pub fn`, and the instance whose method it is.
pub(super) struct Public<'m> {
    pub name: String,
    definition: Definition<'m>,
    function: &'m FunctionDeclaration,
    owner: Option<Ty>,
}

/// What a signature comes to.
#[derive(Default)]
struct Header {
    parameters: Vec<Parameter>,
    inputs: Vec<Input>,
    /// The `usize` parameters, then the symbolic dimensions.
    symbols: Vec<Arc<str>>,
    sizes: usize,
    /// Each `&mut` argument, its first input, and its leaves on entry.
    mutable: Vec<(Place, usize, Vec<Tensor>)>,
    result: Option<Ty>,
}

fn is_size(ty: &TypeExpr) -> bool {
    matches!(&ty.kind, TypeKind::Named(name, _) if *name.text == *"usize")
}

impl<'m> Elaborator<'m> {
    /// The user's items that no nearer one hides.
    fn user_items(&self) -> Vec<Definition<'m>> {
        let module = self.module;
        let visible = |found: &Definition<'m>| {
            module.lookup(0, &found.item.name.text).map(Definition::identity) == Some(found.identity())
        };
        module.items(0).filter(|found| found.file != LIBRARY).filter(visible).collect()
    }

    /// Makes a symbolic dimension of each name in `ty` that means nothing else.
    fn declare_symbols(&mut self, ty: &'m TypeExpr) {
        let mut names = Vec::new();
        ty.visit_names(false, &mut |name| names.push(&*name.text));
        for name in names {
            if self.is_unbound(name) {
                self.frame.generics.push((name, Generic::Size(Dim::symbol(name))));
            }
        }
    }

    /// The type that a struct or an alias stands for, with each generic parameter that has no default left open.
    fn open_type(&mut self, found: Definition<'m>) -> Outcome<Ty> {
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
        all.extend(self.module.all_members().filter(|found| found.file != LIBRARY));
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

    pub(super) fn entry(&mut self, public: &Public<'m>) -> Result<Entry, Diagnostic> {
        let (definition, name) = (public.definition, &public.definition.item.name);
        self.afresh(name.span, |this| {
            let within = public.owner.as_ref().map(|owner| this.impl_frame(definition, owner)).transpose()?.flatten();
            let mut frame = within.unwrap_or_else(|| Frame::new(definition.file));
            frame.inferred[0] = &definition.item.generics;
            let id = if let Some(Ty::Struct(id)) = public.owner { Some(id) } else { None };
            this.enter(Some(definition), id, frame, |this| {
                let owner = match public.owner.as_ref().map(|owner| this.export(owner)).transpose()? {
                    Some(Type::Struct { instance, .. }) => Some(instance),
                    _ => None,
                };
                let mut header = this.header(public)?;
                let mut result = header.result.as_ref().map(|ty| this.export(ty)).transpose()?;
                let parameters = std::mem::take(&mut header.parameters);
                let function = this.trace_body(public, header).map_err(|exit| this.diagnostic(*exit));
                let function = function.map(|(function, inferred)| {
                    result = Some(inferred);
                    function
                });
                let docs = definition.item.docs.clone();
                let signature =
                    Signature { name: public.name.clone(), owner, docs, span: name.span, parameters, result };
                Ok(Entry { signature, function })
            })
        })
    }

    fn header(&mut self, public: &Public<'m>) -> Outcome<Header> {
        let (function, mut header) = (public.function, Header::default());
        for generic in &public.definition.item.generics {
            if let Some(default) = &generic.default {
                let value = self.resolve_argument(default)?;
                self.frame.generics.push((&generic.name.text, value));
            }
        }
        for name in function.parameters.iter().filter(|each| is_size(&each.ty)).filter_map(ParameterDeclaration::name) {
            header.symbols.push(name.text.clone());
            self.declare(&name.text, Value::Int(Dim::symbol(&name.text)), Access::Immutable);
        }
        header.sizes = header.symbols.len();
        function.parameters.iter().map(|each| &each.ty).chain(&function.result).for_each(|ty| self.declare_symbols(ty));
        for (_, generic) in &self.frame.generics {
            let Generic::Size(dim) = generic else { continue };
            dim.visit(&mut |atom| match atom {
                Atom::Symbol(name) if !header.symbols.contains(name) => header.symbols.push(name.clone()),
                _ => {}
            });
        }
        // No type sees a parameter that is a tensor, so each is declared only after all are resolved.
        let mut types = Vec::new();
        for parameter in &function.parameters {
            types.push(match &parameter.ty.kind {
                _ if is_size(&parameter.ty) => (Passing::Value, None),
                TypeKind::Borrow { mutable: true, target } => (Passing::Mutable, Some(self.resolve(target)?)),
                TypeKind::Borrow { target, .. } => (Passing::Shared, Some(self.resolve(target)?)),
                _ => (Passing::Value, Some(self.resolve(&parameter.ty)?)),
            });
        }
        header.result = match &function.result {
            None => Some(Ty::unit()),
            Some(ty) if is_size(ty) => Some(Ty::scalar(tensor_abi::DType::I64)),
            Some(ty) if has_hole(ty) => None,
            Some(ty) => Some(self.resolve(ty)?),
        };
        for (parameter, (passing, ty)) in function.parameters.iter().zip(types) {
            self.at(parameter.pattern.span, |this| this.parameter(parameter, passing, ty, &mut header))?;
        }
        Ok(header)
    }

    fn parameter(
        &mut self,
        parameter: &'m ParameterDeclaration,
        passing: Passing,
        ty: Option<Ty>,
        header: &mut Header,
    ) -> Outcome<()> {
        let PatternKind::Name { name, mutable } = &parameter.pattern.kind else {
            refuse!(self, "a `pub fn`'s parameter needs a plain name, by which its input is found")
        };
        let own = if *mutable { Access::Local } else { Access::Immutable };
        let exported = ty.as_ref().map_or(Ok(Type::Size), |ty| self.export(ty))?;
        header.parameters.push(Parameter { name: name.text.clone(), span: name.span, passing, ty: exported });
        let Some(ty) = ty else {
            self.declare(&name.text, Value::Int(Dim::symbol(&name.text)), own);
            return Ok(());
        };
        let (first, mutable) = (header.inputs.len(), passing == Passing::Mutable);
        let bindable = passing == Passing::Shared && is_model(&ty);
        let value = self.grow(&ty, &name.text, &mut |this, path, dtype, shape| {
            if let Some(dim) =
                shape.iter().find(|dim| !this.require(&Dim::ZERO, dim, &|| format!("the shape of `{path}`")))
            {
                refuse!(this, "a dimension cannot be {dim}");
            }
            let path: Arc<str> = path.into();
            let input = this.graph.add(Op::Input(header.inputs.len()), &[], dtype, shape.clone());
            this.graph.origin_mut(input).name = Some(path.clone());
            header.inputs.push(Input { path, dtype, shape: shape.clone(), mutable, bindable, update: None });
            Ok(Tensor { id: this.cast_node(input, computed(dtype)), dtype })
        })?;
        let access = match passing {
            Passing::Value => own,
            Passing::Shared => Access::Shared,
            Passing::Mutable => Access::Argument,
        };
        let place = self.cell(&name.text, value.clone(), access, Home::Temporary);
        if mutable {
            header.mutable.push((place.clone(), first, leaves(&value)));
        }
        self.frame.variables.push((&name.text, place));
        Ok(())
    }

    fn trace_body(&mut self, public: &Public<'m>, mut header: Header) -> Outcome<(Function, Type)> {
        let (result, span) = self.body(public.function.body.as_ref().expect("only the library omits a body"))?;
        let (result, ty) = self.at(span, |this| {
            let result = this.returned(public.function, result)?.value;
            let ty = header.result.take().map_or_else(|| this.type_of(&result), Ok)?;
            Outcome::Ok((this.convert_tree(result, &ty, false)?, this.export(&ty)?))
        })?;
        let (mut named, mut outputs) = (Vec::new(), Vec::new());
        self.named_leaves(&Operand::from(result.clone()), "out", false, &mut named);
        for ((path, _), leaf) in named.into_iter().zip(leaves(&result)) {
            outputs.push(Output { path: path.into(), value: self.stored(leaf) });
        }
        for (place, first, before) in &header.mutable {
            for ((input, before), after) in
                header.inputs[*first..].iter_mut().zip(before).zip(leaves(&self.read(place)?))
            {
                input.update = (before.id != after.id).then(|| self.stored(after));
            }
        }
        let mut function = Function {
            name: public.name.clone(),
            graph: std::mem::take(&mut self.graph),
            symbols: symbols(&header),
            inputs: header.inputs,
            outputs,
            effects: std::mem::take(&mut self.trace.effects),
            requirements: std::mem::take(&mut self.trace.requirements),
        };
        if let Some(end) = self.trace.backward_end {
            mark_update(&mut function, end);
        }
        Ok((function, ty))
    }

    pub(super) fn interface(&mut self) -> Interface {
        let mut interface = Interface { diagnostics: self.module.diagnostics.clone(), ..Interface::default() };
        let publics = self.public_functions();
        for found in self.module.items(0).filter(|found| found.file != LIBRARY) {
            let checked = self.afresh(found.item.name.span, |this| this.check_item(found, &mut interface));
            interface.diagnostics.extend(checked.err());
        }
        for (file, scope) in self.module.files.iter().enumerate() {
            for within in &scope.impls {
                let checked = self.afresh(within.target.span, |this| {
                    this.in_frame(Frame::new(file), |this| this.check_target(&within.target))
                });
                interface.diagnostics.extend(checked.err());
            }
        }
        for public in &publics {
            match self.entry(public) {
                Ok(entry) => {
                    interface.diagnostics.extend(entry.function.as_ref().err().cloned());
                    interface.functions.push(entry);
                }
                Err(mistake) => interface.diagnostics.push(mistake),
            }
        }
        interface.diagnostics.sort_by(|a, b| (a.span, &a.message).cmp(&(b.span, &b.message)));
        interface.diagnostics.dedup_by(|a, b| (a.span, &a.message) == (b.span, &b.message));
        interface.structs = self.exports.structs.clone();
        interface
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
        let public =
            item.public && self.module.lookup(0, &name).is_some_and(|nearest| nearest.identity() == found.identity());
        match &item.kind {
            ItemKind::Const(ty, _) => {
                let dtype = ty.as_ref().and_then(|ty| {
                    if let TypeKind::Named(name, _) = &ty.kind { element_type(&name.text) } else { None }
                });
                let (value, own) = match self.item_value(found, Frame::new(found.file), &[])? {
                    Value::Int(dim) => (
                        dim.as_const().map(Literal::Int),
                        dim.as_const().filter(|n| *n < 0).map(|_| tensor_abi::DType::I64),
                    ),
                    Value::Float(Number::Value(value)) => (Some(Literal::Float(value)), Some(tensor_abi::DType::F32)),
                    Value::Bool(flag) => (Some(Literal::Bool(flag)), Some(tensor_abi::DType::Bool)),
                    _ => (None, None),
                };
                interface.constants.extend(value.filter(|_| public).map(|value| Constant {
                    name,
                    docs,
                    span,
                    dtype: dtype.or(own),
                    value,
                }));
            }
            ItemKind::Struct(_) if item.generics.is_empty() => {
                let ty = self.open_type(found)?;
                if public {
                    self.export(&ty)?;
                }
            }
            // A private alias may be one that only a private function can use, such as `f32[.., D]`.
            ItemKind::Alias(_) if public && item.generics.is_empty() => {
                let ty = self.open_type(found).and_then(|ty| self.export(&ty))?;
                if !matches!(&ty, Type::Struct { instance, .. } if *instance.name == *name) {
                    interface.aliases.push(Alias { name, docs, span, ty });
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn is_model(ty: &Ty) -> bool {
    match ty {
        Ty::Tensor(..) => false,
        Ty::Tuple(parts) => parts.iter().all(is_model),
        Ty::Array(element, _) => is_model(element),
        Ty::Struct(_) => true,
    }
}

/// Whether part of a type is `_`.
fn has_hole(ty: &TypeExpr) -> bool {
    match &ty.kind {
        TypeKind::Inferred => true,
        TypeKind::Tensor(_, dims) => dims.iter().any(super::types::is_wildcard),
        TypeKind::Tuple(parts) => parts.iter().any(has_hole),
        TypeKind::Array(element, _) => has_hole(element),
        _ => false,
    }
}

/// Where each symbol's value comes from: an extent that is the symbol if there is one, or else one that is linear in it.
fn symbols(header: &Header) -> Vec<Symbol> {
    let given = |name: &Arc<str>| Symbol { name: name.clone(), source: SymbolSource::Given };
    let mut known: Vec<Symbol> = header.symbols[..header.sizes].iter().map(given).collect();
    let mut pending = header.symbols[header.sizes..].to_vec();
    let inputs = header.inputs.iter().enumerate();
    let extents =
        inputs.flat_map(|(input, leaf)| leaf.shape.iter().enumerate().map(move |(axis, dim)| (input, axis, dim)));
    let mut seen = FxHashSet::default();
    let mut extents: Vec<_> = extents.filter(|(.., dim)| dim.as_const().is_none() && seen.insert(*dim)).collect();
    extents.sort_by_key(|(.., dim)| dim.as_atom().is_none());
    while !pending.is_empty() {
        let solved = extents.iter().find_map(|&(input, axis, dim)| {
            dim.terms().iter().find_map(|term| {
                let [Atom::Symbol(name)] = &term.factors[..] else { return None };
                let (scale, offset) = (term.coefficient, dim - Dim::symbol(name) * term.coefficient);
                let mut free = pending.contains(name) && scale > 0;
                offset.visit(&mut |atom| free &= !matches!(atom, Atom::Symbol(other) if pending.contains(other)));
                free.then(|| Symbol { name: name.clone(), source: SymbolSource::Extent { input, axis, scale, offset } })
            })
        });
        let symbol = solved.unwrap_or_else(|| given(&pending[0]));
        pending.retain(|name| *name != symbol.name);
        known.push(symbol);
    }
    known
}

/// The nodes after the backward pass that lead to a `&mut` argument and to no result are the update.
fn mark_update(function: &mut Function, backward_end: usize) {
    let written = function.graph.reachable(function.inputs.iter().filter_map(|input| input.update));
    let returned = function.graph.reachable(function.outputs.iter().map(|output| output.value));
    for id in function.graph.ids().skip(backward_end).filter(|id| written[id.index()] && !returned[id.index()]) {
        function.graph.origin_mut(id).phase = Phase::Update;
    }
}
