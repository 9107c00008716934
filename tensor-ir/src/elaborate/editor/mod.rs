//! What the language server asks about a source: the value of an expression, and what a name means or could be.
//!
//! Nothing has a type until it is elaborated, so values are noted while the whole source is. Names are looked up in the
//! syntax tree instead, which also works in a function that nothing calls.

mod exports;
mod locals;
mod names;
mod observations;
mod symbols;

use super::Module;
use super::scope::{Definition, FileId, TOP};
use crate::syntax::tree::{Expr, ExprKind, ItemKind, Pattern, PatternKind};
use crate::syntax::walk::{Node, Nodes};
use crate::syntax::{Diagnostic, Span, SpanId};
pub(super) use observations::Observations;
pub use symbols::{Symbol, SymbolKind};

/// A source that has been elaborated.
pub struct Analysis {
    pub module: Module,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    observations: Observations,
}

/// A token and what lies around it.
struct Cursor<'m> {
    analysis: &'m Analysis,
    module: &'m Module,
    token: SpanId,
    file: FileId,
    /// The item that it is in, or else the one before it.
    item: Option<Definition<'m>>,
    /// That item's expressions, types and patterns, each before its parts.
    nodes: Vec<Node<'m>>,
}

impl Analysis {
    pub fn new(module: Module) -> Analysis {
        let (errors, warnings, observations) = module.elaborate(|elaborator| {
            elaborator.observations = Some(Observations::default());
            let interface = elaborator.interface();
            (interface.diagnostics, interface.warnings, elaborator.observations.take().unwrap_or_default())
        });
        Analysis { module, errors, warnings, observations }
    }

    /// The innermost expression or pattern around a token, and each type that it had where it was inlined.
    pub fn values(&self, token: SpanId) -> Option<(Span, &[String])> {
        let cursor = self.cursor(token);
        let span = match cursor.nodes.iter().rfind(|node| contains(span_of(node), token))? {
            Node::Expr(Expr { kind: ExprKind::Block(..), .. }) | Node::Type(_) => return None,
            Node::Pattern(Pattern { kind: PatternKind::Name { name, .. }, .. }) => name.span,
            node => span_of(node),
        };
        // A function's name has no value of its own, so it stands for its call.
        let call = cursor.expressions().find_map(|expr| match &expr.kind {
            ExprKind::Call(callee, _) if callee.span == span => Some(expr.span),
            _ => None,
        });
        [span].into_iter().chain(call).find_map(|span| Some((span, &self.observations.get(span)?.values[..])))
    }

    /// What the name at a token means. There may be several if it is a field or a method of a value of unknown type.
    pub fn definitions(&self, token: SpanId) -> Vec<Symbol> {
        let cursor = self.cursor(token);
        cursor.meanings().into_iter().map(|named| cursor.symbol(named)).collect()
    }

    /// Each name that could stand at a token, the nearest first.
    pub fn completions(&self, token: SpanId) -> Vec<Symbol> {
        let cursor = self.cursor(token);
        cursor.choices().into_iter().map(|named| cursor.symbol(named)).collect()
    }

    /// Items do not record where they end, so a token belongs to the last thing that begins before it in its file.
    fn cursor(&self, token: SpanId) -> Cursor<'_> {
        let module = &self.module;
        let items = module.all_items().chain(module.all_members());
        let mut starts: Vec<_> = items.map(|found| (found.item.name.span, found.file, Some(found))).collect();
        for (file, scope) in module.files.iter().enumerate() {
            let uses = scope.uses.iter().map(|each| each.path.first().unwrap_or(&each.item).span);
            let impls = scope.impls.iter().map(|block| block.target.span);
            starts.extend(uses.chain(impls).map(|span| (span, file, None)));
        }
        let name = |token| module.sources.location(token).file;
        let own = name(token);
        starts.retain(|(span, ..)| name(span.first) == own);
        starts.sort_by_key(|(span, ..)| span.first);
        let nearest = starts.iter().rfind(|(span, ..)| span.first <= token);
        let file = nearest.or(starts.first()).map_or(TOP, |&(_, file, _)| file);
        let item = nearest.and_then(|&(.., item)| item);
        Cursor { analysis: self, module, token, file, item, nodes: item.map(nodes_of).unwrap_or_default() }
    }
}

impl<'m> Cursor<'m> {
    fn expressions(&self) -> impl Iterator<Item = &'m Expr> {
        self.nodes.iter().filter_map(|node| if let Node::Expr(expr) = *node { Some(expr) } else { None })
    }

    /// The text of the token that lies `back` before this one.
    fn word(&self, back: u32) -> &'m str {
        let token = self.token.0.checked_sub(back).map(SpanId);
        token.and_then(|token| self.module.sources.text(token.into())).unwrap_or_default()
    }
}

fn nodes_of(definition: Definition<'_>) -> Vec<Node<'_>> {
    let mut nodes = Nodes::default();
    match &definition.item.kind {
        ItemKind::Function(function) => nodes.function(function),
        ItemKind::Alias(ty) => nodes.ty(ty),
        ItemKind::Const(ty, value) => {
            nodes.types(ty);
            nodes.exprs([value]);
        }
        ItemKind::Struct(fields) => {
            for field in fields {
                nodes.ty(&field.ty);
                nodes.exprs(field.condition.iter().chain(&field.initialiser));
            }
        }
        ItemKind::Broken(_) => {}
    }
    nodes.0
}

fn span_of(node: &Node<'_>) -> Span {
    match node {
        Node::Expr(expr) => expr.span,
        Node::Type(ty) => ty.span,
        Node::Pattern(pattern) => pattern.span,
    }
}

fn contains(span: Span, token: SpanId) -> bool {
    (span.first..=span.last).contains(&token)
}
