//! Finds what compiles but is probably a mistake. [`Lint`] lists the kinds.

mod broadcast;
mod sizes;
mod uncalled;

pub(super) use sizes::undeclared_sizes;

use super::Module;
use super::scope::Definition;
use crate::syntax::tree::TypeKind;
use crate::syntax::{Diagnostic, Lint, Span};

fn warning(lint: Lint, span: Span, message: String) -> Diagnostic {
    Diagnostic { notes: vec![lint.note()], ..Diagnostic::new(span, message) }
}

/// The struct or the alias that a method's `impl` is for.
fn owner<'m>(module: &'m Module, method: Definition<'m>) -> Option<Definition<'m>> {
    let TypeKind::Named(name, _) = &method.within?.target.kind else { return None };
    module.lookup(method.file, &name.text)
}

/// The generic parameters of an item and of its `impl`. One for a bare `Block` has those of the struct.
fn generic_names<'m>(module: &'m Module, function: Definition<'m>) -> Vec<&'m str> {
    let mut names: Vec<&str> = function.item.generics.iter().map(|each| &*each.name.text).collect();
    if let Some(within) = function.within {
        let is_bare = matches!(&within.target.kind, TypeKind::Named(_, arguments) if arguments.is_empty());
        let inherited = owner(module, function).filter(|_| is_bare).into_iter().flat_map(|it| &it.item.generics);
        names.extend(within.generics.iter().chain(inherited).map(|each| &*each.name.text));
        within.target.visit_names(false, &mut |name| names.push(&name.text));
    }
    names
}
