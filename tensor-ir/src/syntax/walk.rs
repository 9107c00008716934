//! Visits every expression, type and pattern of an item, each before its parts.

use super::tree::*;

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Expr(&'a Expr),
    Type(&'a TypeExpr),
    Pattern(&'a Pattern),
}

/// The nodes that have been found, in order.
#[derive(Default)]
pub struct Nodes<'a>(pub Vec<Node<'a>>);

impl<'a> Nodes<'a> {
    /// A field's initialiser is left out, since it has names of its own.
    pub fn item(&mut self, item: &'a Item) {
        match &item.kind {
            ItemKind::Function(function) => self.function(function),
            ItemKind::Alias(target) => self.ty(target),
            ItemKind::Const(_, value) => self.expr(value),
            ItemKind::Struct(fields) => {
                for field in fields {
                    self.exprs(&field.condition);
                    self.ty(&field.ty);
                }
            }
            ItemKind::Broken(_) => {}
        }
    }

    pub fn function(&mut self, function: &'a FunctionDeclaration) {
        for parameter in &function.parameters {
            self.pattern(&parameter.pattern);
            self.ty(&parameter.ty);
            self.exprs(&parameter.default);
        }
        self.types(&function.result);
        self.exprs(&function.body);
    }

    pub fn ty(&mut self, ty: &'a TypeExpr) {
        self.0.push(Node::Type(ty));
        match &ty.kind {
            TypeKind::Named(_, arguments) => self.generics(arguments),
            TypeKind::Tensor(_, dims) => self.exprs(dims),
            TypeKind::Tuple(parts) => self.types(parts),
            TypeKind::Array(element, length) => {
                self.ty(element);
                self.exprs(length.as_deref());
            }
            TypeKind::Borrow { target, .. } => self.ty(target),
            TypeKind::Value(value) => self.expr(value),
            TypeKind::Closure | TypeKind::Inferred => {}
        }
    }

    pub fn types(&mut self, types: impl IntoIterator<Item = &'a TypeExpr>) {
        types.into_iter().for_each(|ty| self.ty(ty));
    }

    fn generics(&mut self, arguments: &'a [GenericArgument]) {
        self.types(arguments.iter().map(|argument| &argument.value));
    }

    pub fn exprs(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        exprs.into_iter().for_each(|expr| self.expr(expr));
    }

    fn pattern(&mut self, pattern: &'a Pattern) {
        self.0.push(Node::Pattern(pattern));
        match &pattern.kind {
            PatternKind::Parts(parts) | PatternKind::Either(parts) => parts.iter().for_each(|part| self.pattern(part)),
            PatternKind::Struct(_, fields) => fields.iter().for_each(|(_, part)| self.pattern(part)),
            PatternKind::Some(inner) => self.pattern(inner),
            PatternKind::Literal(literal) => self.expr(literal),
            PatternKind::Name { .. } | PatternKind::Ignore | PatternKind::Rest | PatternKind::None => {}
        }
    }

    fn expr(&mut self, expr: &'a Expr) {
        use ExprKind::*;
        self.0.push(Node::Expr(expr));
        match &expr.kind {
            Int(_) | Float(_) | Bool(_) | Text(_) | Break | Continue | Broken(_) => {}
            Name(_, generics) => self.generics(generics),
            // Its owner may be a module, which is no type.
            Associated(owner, _) => {
                if let TypeKind::Named(_, generics) = &owner.kind {
                    self.generics(generics);
                }
            }
            Tuple(parts) | Array(parts) => self.exprs(parts),
            Unary(_, only) | Cast(only, _) | Field(only, _) | Assert(only, _) => self.expr(only),
            Repeat(a, b) | Binary(_, _, a, b) | Assign(a, _, b) | While(a, b) => self.exprs([&**a, b]),
            Return(value) => self.exprs(value.as_deref()),
            Range { start, end, .. } => self.exprs(start.as_deref().into_iter().chain(end.as_deref())),
            Index(owner, indices) => self.exprs([&**owner].into_iter().chain(indices)),
            If(condition, taken, otherwise) => {
                self.exprs([&**condition, taken].into_iter().chain(otherwise.as_deref()))
            }
            Call(callee, arguments) => self.exprs([&**callee].into_iter().chain(arguments.iter().map(|it| &it.value))),
            Method(receiver, _, generics, arguments) => {
                self.generics(generics);
                self.exprs([&**receiver].into_iter().chain(arguments.iter().map(|it| &it.value)));
            }
            Struct(literal) => {
                self.ty(&literal.ty);
                self.exprs(literal.fields.iter().map(|(_, value)| value).chain(&literal.base));
            }
            Closure(closure) => {
                for (pattern, ty) in &closure.parameters {
                    self.pattern(pattern);
                    self.types(ty);
                }
                self.expr(&closure.body);
            }
            Block(statements, tail) => {
                statements.iter().for_each(|statement| self.statement(statement));
                self.exprs(tail.as_deref());
            }
            Matches(pattern, subject) => {
                self.pattern(pattern);
                self.expr(subject);
            }
            For(pattern, items, body) => {
                self.pattern(pattern);
                self.exprs([&**items, body]);
            }
            Match(subject, arms) => {
                self.expr(subject);
                for arm in arms {
                    self.pattern(&arm.pattern);
                    self.exprs(arm.guard.iter().chain([&arm.body]));
                }
            }
        }
    }

    fn statement(&mut self, statement: &'a Statement) {
        match statement {
            Statement::Let(binding) => {
                let (pattern, ty, value) = &**binding;
                self.pattern(pattern);
                self.types(ty);
                self.expr(value);
            }
            Statement::Expr(expr) => self.expr(expr),
        }
    }
}
