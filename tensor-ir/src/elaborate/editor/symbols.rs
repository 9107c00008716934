//! A name as an editor shows it: its declaration, its docs and its place.

use super::Cursor;
use super::names::Named;
use crate::elaborate::library::{self, is_library};
use crate::elaborate::scope::{FileId, Space, Target};
use crate::syntax::tree::{Item, ItemKind, ParameterDeclaration};
use crate::syntax::{Location, Span};

pub struct Symbol {
    pub name: String,
    pub kind: SymbolKind,
    /// Its declaration without a body. It is empty for a variable or a size, of which a value says more.
    pub signature: String,
    pub docs: String,
    /// Where its name is declared. The library has no files, so its items have none.
    pub location: Option<Location>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Variable,
    Size,
    Field,
    Function,
    Type,
    Constant,
    Module,
}

impl<'m> Cursor<'m> {
    pub(super) fn symbol(&self, named: Named<'m>) -> Symbol {
        let at = |span: Span| (!is_library(span)).then(|| self.module.sources.location(span.first));
        let (kind, signature, docs, location) = match named {
            Named::Variable(name) => (SymbolKind::Variable, String::new(), "", at(name.span)),
            Named::Size(name) => (SymbolKind::Size, String::new(), "", at(name.span)),
            Named::Field(field) => {
                let signature = format!("{}: {}", field.name.text, self.text(field.ty.span));
                (SymbolKind::Field, signature, &*field.docs, at(field.name.span))
            }
            Named::Item(_, found) => {
                let (kind, signature) = self.declaration(found.item);
                (kind, signature, &*found.item.docs, at(found.item.name.span))
            }
            Named::Module(name, module) => {
                (SymbolKind::Module, format!("mod {name}"), &*self.module.files[module].docs, self.start_of(module))
            }
        };
        // Each line is as it was after its `///`.
        let docs: Vec<&str> = docs.lines().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect();
        Symbol { name: named.name().into(), kind, signature, docs: docs.join("\n"), location }
    }

    /// The top of a module's file, or its `mod` if it has none.
    fn start_of(&self, module: FileId) -> Option<Location> {
        let sources = &self.module.sources;
        let mut declarations = self.module.files.iter().flat_map(|scope| scope.declared[Space::Modules].values());
        let declared = declarations.find(|binding| binding.target == Target::Module(module))?;
        let declared = sources.location(declared.span.first);
        let inside = Space::ALL.into_iter().flat_map(|space| self.module.bindings(module, space)).next();
        let file = inside.map(|(_, binding)| sources.location(binding.span.first).file);
        Some(file.filter(|file| *file != declared.file).map_or(declared, |file| Location { file, line: 1, column: 1 }))
    }

    /// On one line.
    fn text(&self, span: Span) -> String {
        let text = if is_library(span) { Some(library::text(span)) } else { self.module.sources.text(span) };
        text.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn after(&self, sign: &str, span: Option<Span>) -> String {
        span.map(|span| format!("{sign}{}", self.text(span))).unwrap_or_default()
    }

    fn declaration(&self, item: &Item) -> (SymbolKind, String) {
        let mut name = item.name.text.to_string();
        if !item.generics.is_empty() {
            let generics = item.generics.iter().map(|each| {
                format!("{}{}", each.name.text, self.after(" = ", each.default.as_ref().map(|default| default.span)))
            });
            name = format!("{name}<{}>", generics.collect::<Vec<_>>().join(", "));
        }
        match &item.kind {
            ItemKind::Const(ty, value) => {
                let ty = self.after(": ", ty.as_ref().map(|ty| ty.span));
                // One of the library's may run over several lines.
                let value = self.after(" = ", Some(value.span).filter(|span| !is_library(*span)));
                (SymbolKind::Constant, format!("const {name}{ty}{value:.200}"))
            }
            ItemKind::Alias(target) => (SymbolKind::Type, format!("type {name} = {}", self.text(target.span))),
            ItemKind::Struct(_) => (SymbolKind::Type, format!("struct {name}")),
            ItemKind::Function(function) => {
                let parameters: Vec<String> = function.parameters.iter().map(|each| self.parameter(each)).collect();
                let result = self.after(" -> ", function.result.as_ref().map(|ty| ty.span));
                (SymbolKind::Function, format!("fn {name}({}){result}", parameters.join(", ")))
            }
            ItemKind::Broken(_) => (SymbolKind::Function, String::new()),
        }
    }

    fn parameter(&self, ParameterDeclaration { pattern, ty, default, variadic }: &ParameterDeclaration) -> String {
        // The type of `&self` is not written.
        let ty = self.after(": ", Some(ty.span).filter(|span| *span != pattern.span));
        let default = self.after(" = ", default.as_ref().map(|default| default.span));
        format!("{}{}{ty}{default}", if *variadic { ".." } else { "" }, self.text(pattern.span))
    }
}
