//! Checks an item that nothing uses, as far as that needs no shapes: its names, and the arguments of its calls.

use rustc_hash::FxHashSet;

use super::{generic_names, owner, warning};
use crate::elaborate::calls::rust_spelling;
use crate::elaborate::elaborator::{Elaborator, Frame, Outcome};
use crate::elaborate::initialisers::is_initialiser;
use crate::elaborate::scope::Definition;
use crate::elaborate::sequences::is_intrinsic;
use crate::elaborate::spelling::suggest;
use crate::elaborate::types::{LOOSE_TYPES, element_type, is_symbolic};
use crate::syntax::tree::*;
use crate::syntax::walk::{Node, Nodes};
use crate::syntax::{Diagnostic, Lint};

/// Finding a suggestion looks at every name, so the check ends after this many warnings.
const MOST_WARNINGS: usize = 100;

/// What is known of the item that is being checked.
struct Context<'a, 'm> {
    /// Each name that it binds anywhere. Scopes are ignored, which can only hide a mistake.
    locals: FxHashSet<&'m str>,
    /// The fields and the methods of all structs.
    members: &'a FxHashSet<&'m str>,
    /// The fields of `self`.
    fields: Option<&'m [FieldDeclaration]>,
}

impl<'m> Elaborator<'m> {
    pub(in crate::elaborate) fn uncalled_mistakes(
        &mut self,
        all: impl Iterator<Item = Definition<'m>>,
    ) -> Vec<Diagnostic> {
        let module = self.module;
        let fields = module.all_items().filter_map(fields_of).flatten().map(|field| &*field.name.text);
        let members = module.all_members().map(|found| &*found.item.name.text).chain(fields).collect();
        let mut warnings = Vec::new();
        for definition in all.filter(|found| !found.item.allowed.contains(&Lint::UncalledMistake)) {
            let mut nodes = Nodes::default();
            nodes.item(definition.item);
            // A field's type is never matched, so a struct has no sizes but its generic parameters.
            let mut locals = if fields_of(definition).is_some() { FxHashSet::default() } else { bound_names(&nodes) };
            locals.extend(generic_names(module, definition).into_iter().chain(definition.within.map(|_| "Self")));
            let context = Context { locals, members: &members, fields: owner(module, definition).and_then(fields_of) };
            let mut callee: Option<&Expr> = None;
            for node in nodes.0 {
                // A callee comes right after its call, which has checked it.
                let is_callee = matches!((node, callee.take()), (Node::Expr(expr), Some(it)) if std::ptr::eq(expr, it));
                if let Node::Expr(Expr { kind: ExprKind::Call(called, _), .. }) = node {
                    callee = Some(&**called).filter(|called| matches!(called.kind, ExprKind::Name(..)));
                }
                let span = match node {
                    Node::Expr(expr) if !is_callee => {
                        self.in_frame(Frame::new(definition.file), |this| this.focus(expr))
                    }
                    Node::Type(ty) => ty.span,
                    _ => continue,
                };
                let check = |this: &mut Self| {
                    this.in_frame(Frame::new(definition.file), |this| this.check_node(node, &context))
                };
                if let Err(mistake) = self.afresh(span, check) {
                    warnings.push(warning(Lint::UncalledMistake, span, mistake.message));
                }
                if warnings.len() == MOST_WARNINGS {
                    return warnings;
                }
            }
        }
        warnings
    }

    fn check_node(&self, node: Node<'m>, context: &Context<'_, 'm>) -> Outcome<()> {
        match node {
            Node::Type(TypeExpr { kind: TypeKind::Named(name, arguments), .. }) => {
                self.check_type(name, arguments, context)
            }
            Node::Type(TypeExpr { kind: TypeKind::Tensor(element, _), .. }) => self.check_type(element, &[], context),
            Node::Expr(expr) => self.check_expr(expr, context),
            _ => Ok(()),
        }
    }

    /// Whether a name means nothing. A path that begins with a type depends on what that type is given.
    fn is_unknown(&self, name: &str, context: &Context<'_, 'm>) -> bool {
        let file = self.frame.file;
        let depends = name.rsplit_once("::").is_some_and(|(owner, _)| self.module.module_named(file, owner).is_none());
        !depends && !context.locals.contains(name) && self.module.lookup(file, name).is_none()
    }

    fn check_type(&self, name: &Name, arguments: &'m [GenericArgument], context: &Context<'_, 'm>) -> Outcome<()> {
        let text = &*name.text;
        if self.is_unknown(text, context) && element_type(text).is_none() && !LOOSE_TYPES.contains(&text) {
            if is_symbolic(text) {
                return self.check_name(text, context);
            }
            refuse!(self, "there is no type `{text}`{}", self.type_hint(text));
        } else if let Some(found) = self.module.lookup(self.frame.file, text).filter(|it| fields_of(*it).is_some()) {
            self.generic_positions(text, &found.item.generics, arguments.iter())?;
        }
        Ok(())
    }

    fn check_expr(&self, expr: &'m Expr, context: &Context<'_, 'm>) -> Outcome<()> {
        match &expr.kind {
            ExprKind::Name(name, _) if !matches!(&*name.text, "None" | "_") => self.check_name(&name.text, context),
            ExprKind::Associated(owner, name) if let TypeKind::Named(owner, _) = &owner.kind => {
                self.check_name(&format!("{}::{}", owner.text, name.text), context)
            }
            ExprKind::Cast(_, to) => self.check_type(to, &[], context),
            ExprKind::Call(callee, arguments) if let ExprKind::Name(name, _) = &callee.kind => {
                self.check_call(&name.text, arguments, context)
            }
            ExprKind::Method(of, name, _, arguments) => self.check_method(is_self(of), &name.text, arguments, context),
            ExprKind::Field(of, name)
                if is_self(of)
                    && let Some(fields) = context.fields
                    && fields.iter().all(|field| field.name.text != name.text) =>
            {
                let nearest = suggest(&name.text, fields.iter().map(|field| &*field.name.text));
                refuse!(self, "`self` has no field `{}`{nearest}", name.text)
            }
            _ => Ok(()),
        }
    }

    fn check_name(&self, name: &str, context: &Context<'_, 'm>) -> Outcome<()> {
        if self.is_unknown(name, context) {
            refuse!(self, "there is no `{name}` here{}", self.value_hint(name, context.locals.iter().copied()));
        }
        Ok(())
    }

    fn check_call(&self, name: &str, arguments: &'m [Argument], context: &Context<'_, 'm>) -> Outcome<()> {
        let is_special = name == "Some" || is_initialiser(name) || self.routine_named(name).is_some();
        match self.module.lookup(self.frame.file, name) {
            _ if is_special || context.locals.contains(name) => Ok(()),
            Some(found) => self.check_arguments(found, 0, arguments),
            None if is_intrinsic(name) => Ok(()),
            None => refuse!(self, "there is no function `{name}`{}", self.function_hint(name, [], false)),
        }
    }

    fn check_method(
        &self,
        on_self: bool,
        name: &str,
        arguments: &'m [Argument],
        context: &Context<'_, 'm>,
    ) -> Outcome<()> {
        if context.members.contains(name) || is_intrinsic(name) || rust_spelling(name).is_some() {
            return Ok(());
        } else if let Some(found) = self.module.lookup(self.frame.file, name) {
            // These are a tensor's own methods, whatever function has their name.
            let is_own = matches!(name, "size" | "shape" | "rank");
            return if is_own { Ok(()) } else { self.check_arguments(found, 1, arguments) };
        }
        // A module's generic code may be meant for a type that only its users have.
        let hint = self.function_hint(name, context.members.iter().copied(), on_self);
        if hint.is_empty() && !on_self && !self.module.is_compiled(self.frame.file) {
            return Ok(());
        }
        refuse!(self, "nothing has a method `{name}`{hint}")
    }
}

fn is_self(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Name(name, _) if *name.text == *"self")
}

fn fields_of(definition: Definition<'_>) -> Option<&[FieldDeclaration]> {
    if let ItemKind::Struct(fields) = &definition.item.kind { Some(fields) } else { None }
}

/// The variables of all patterns, and the upper-case names that matching a type may give a value.
fn bound_names<'m>(nodes: &Nodes<'m>) -> FxHashSet<&'m str> {
    let mut names = FxHashSet::default();
    for node in &nodes.0 {
        match node {
            Node::Pattern(Pattern { kind: PatternKind::Name { name, .. }, .. }) => drop(names.insert(&*name.text)),
            Node::Type(ty) => {
                let mut add = |name: &'m Name| names.extend(Some(&*name.text).filter(|name| is_symbolic(name)));
                ty.visit_names(true, &mut add);
                if let TypeKind::Tensor(element, _) = &ty.kind {
                    add(element);
                }
            }
            _ => {}
        }
    }
    names
}
