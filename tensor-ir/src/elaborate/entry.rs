//! One `pub fn` as a graph: its inputs, symbols, results and updates.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::elaborator::{Elaborator, Frame, Outcome};
use super::places::{Access, Evaluated, Home, Place};
use super::scope::Definition;
use super::trees::leaves;
use super::types::{Generic, Ty};
use super::value::{Tensor, Value, computed};
use super::{Entry, Parameter, Passing, Signature, Type};
use crate::dim::{Atom, Dim};
use crate::graph::{Function, Input, Op, Output, Phase, Symbol, SymbolSource};
use crate::syntax::Diagnostic;
use crate::syntax::tree::{FunctionDeclaration, ParameterDeclaration, PatternKind, TypeExpr, TypeKind};

/// A `pub fn`, and the instance whose method it is.
pub(super) struct Public<'m> {
    pub name: String,
    pub definition: Definition<'m>,
    pub function: &'m FunctionDeclaration,
    pub owner: Option<Ty>,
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
                Ok(Entry { signature, function, warnings: std::mem::take(&mut this.trace.warnings) })
            })
        })
    }

    /// Whether the signature of a function outside any `impl` would suit a `pub fn` of the top level.
    pub(super) fn has_full_signature(&mut self, public: &Public<'m>) -> bool {
        let definition = public.definition;
        let frame = Frame { inferred: [&definition.item.generics, &[]], ..Frame::new(definition.file) };
        let header = |this: &mut Self| this.enter(Some(definition), None, frame, |this| this.header(public));
        self.afresh(definition.item.name.span, header).is_ok()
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
        for ty in function.parameters.iter().map(|each| &each.ty).chain(&function.result) {
            self.declare_symbols(ty);
        }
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
        #[cfg(feature = "editor")]
        self.observe(name.span, &value);
        let access = match passing {
            Passing::Value => own,
            Passing::Shared => Access::Shared,
            Passing::Mutable => Access::Argument,
        };
        let place = self.cell(&name.text, value.clone(), access, Home::Temporary);
        if mutable {
            self.frame.borrowed.push(&name.text);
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
        self.named_leaves(&Evaluated::from(result.clone()), "out", false, &mut named);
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
            token: self.trace.token,
            requirements: std::mem::take(&mut self.trace.requirements),
            precision: public.function.precision,
            sources: Arc::default(),
        };
        if let Some(end) = self.trace.backward_end {
            mark_update(&mut function, end);
        }
        Ok((function, ty))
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
