//! The variables, generic parameters and symbolic sizes that a token can see.

use super::names::Named;
use super::{Cursor, contains};
use crate::elaborate::types::is_symbolic;
use crate::syntax::tree::{Expr, ExprKind, ItemKind, Name, Pattern, PatternKind, Statement};
use crate::syntax::walk::{Node, Nodes};
use crate::syntax::{Span, SpanId};

impl<'m> Cursor<'m> {
    /// The nearest first. A variable is also seen from the token that declares it.
    pub(super) fn locals(&self) -> Vec<Named<'m>> {
        let Some(definition) = self.item else { return Vec::new() };
        let inherited = definition.within.iter().flat_map(|within| &within.generics);
        let mut sizes: Vec<&Name> = inherited.chain(&definition.item.generics).map(|each| &each.name).collect();
        let mut variables = Vec::new();
        if let ItemKind::Function(function) = &definition.item.kind {
            for parameter in &function.parameters {
                variables.extend(bound_by(&parameter.pattern));
                // A symbolic size is declared by its first mention.
                parameter.ty.visit_names(false, &mut |name| {
                    let is_new = sizes.iter().all(|known| known.text != name.text);
                    if is_new && is_symbolic(&name.text) && self.module.lookup(self.file, &name.text).is_none() {
                        sizes.push(name);
                    }
                });
            }
        }
        for expr in self.expressions().filter(|expr| contains(expr.span, self.token)) {
            for (pattern, scope) in bindings(expr) {
                let is_seen = |name: &&Name| contains(name.span, self.token) || contains(scope, self.token);
                variables.extend(bound_by(pattern).into_iter().filter(is_seen));
            }
        }
        variables.into_iter().rev().map(Named::Variable).chain(sizes.into_iter().map(Named::Size)).collect()
    }
}

/// The patterns that an expression itself binds, in order, each with the tokens that see its variables.
fn bindings(expr: &Expr) -> Vec<(&Pattern, Span)> {
    match &expr.kind {
        ExprKind::Block(statements, _) => {
            let lets = statements.iter().filter_map(|statement| match statement {
                Statement::Let(binding) => Some((&binding.0, after(binding.2.span, expr.span))),
                Statement::Expr(_) => None,
            });
            lets.collect()
        }
        ExprKind::Closure(closure) => closure.parameters.iter().map(|(each, _)| (each, closure.body.span)).collect(),
        ExprKind::For(pattern, _, body) => vec![(pattern, body.span)],
        ExprKind::Match(_, arms) => {
            arms.iter().map(|arm| (&arm.pattern, after(arm.pattern.span, arm.body.span))).collect()
        }
        ExprKind::If(condition, body, _) | ExprKind::While(condition, body) => {
            let mut nodes = Nodes::default();
            nodes.exprs([&**condition]);
            let lets = nodes.0.into_iter().filter_map(|node| match node {
                Node::Expr(Expr { kind: ExprKind::Matches(pattern, subject), .. }) => {
                    Some((&**pattern, after(subject.span, body.span)))
                }
                _ => None,
            });
            lets.collect()
        }
        _ => Vec::new(),
    }
}

/// From the token that follows `start` to the last of `end`.
fn after(start: Span, end: Span) -> Span {
    Span { first: SpanId(start.last.0 + 1), last: end.last }
}

fn bound_by(pattern: &Pattern) -> Vec<&Name> {
    match &pattern.kind {
        PatternKind::Name { name, .. } => vec![name],
        PatternKind::Parts(parts) | PatternKind::Either(parts) => parts.iter().flat_map(bound_by).collect(),
        PatternKind::Struct(_, fields) => fields.iter().flat_map(|(_, part)| bound_by(part)).collect(),
        PatternKind::Some(inner) => bound_by(inner),
        PatternKind::Ignore | PatternKind::Rest | PatternKind::None | PatternKind::Literal(_) => Vec::new(),
    }
}
