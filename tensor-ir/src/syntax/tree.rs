//! The syntax tree.

use std::sync::Arc;

use super::{Diagnostic, Span};
use crate::options::Precision;
use crate::syntax::Lint;

#[derive(Clone, Debug)]
pub struct Name {
    /// Where an item is named, this may be a whole path: `layers::Block`.
    pub text: Arc<str>,
    pub span: Span,
}

#[derive(Debug, Default)]
pub struct File {
    pub items: Vec<Item>,
    pub impls: Vec<Impl>,
    pub includes: Vec<IncludePath>,
    pub modules: Vec<ModuleDeclaration>,
    pub uses: Vec<Use>,
    /// From `#![module]`: its `pub fn`s serve other modules, and are not compiled by themselves.
    pub is_module: bool,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Debug)]
pub struct ModuleDeclaration {
    pub name: Name,
    pub docs: String,
    pub public: bool,
    pub body: ModuleBody,
}

#[derive(Debug)]
pub enum ModuleBody {
    Inline(File),
    /// The path of its file.
    File(Name),
}

/// One leaf of a `use`: `use a::{b, c as d}` has two.
#[derive(Clone, Debug)]
pub struct Use {
    /// The modules on the way to the item.
    pub path: Vec<Name>,
    /// `*` for a glob.
    pub item: Name,
    /// What it is called here: `item`, unless `as` follows.
    pub name: Name,
    pub public: bool,
}

impl Use {
    pub fn is_glob(&self) -> bool {
        &*self.item.text == "*"
    }
}

#[derive(Debug)]
pub struct IncludePath {
    /// The path, or the name of the variable that holds it.
    pub text: Name,
    pub from_environment: bool,
}

#[derive(Debug)]
pub struct Item {
    pub name: Name,
    pub docs: String,
    pub public: bool,
    /// From `#[allow(..)]`, on it or on what it lies in.
    pub allowed: Vec<Lint>,
    pub generics: Vec<GenericParameter>,
    pub kind: ItemKind,
}

impl Item {
    pub fn broken(name: Name, mistake: Diagnostic) -> Item {
        let kind = ItemKind::Broken(mistake);
        Item { name, docs: String::new(), public: false, allowed: Vec::new(), generics: Vec::new(), kind }
    }
}

#[derive(Debug)]
pub enum ItemKind {
    Const(Option<TypeExpr>, Expr),
    Alias(TypeExpr),
    Struct(Vec<FieldDeclaration>),
    Function(FunctionDeclaration),
    /// An item that did not parse. Each use repeats its mistake, so that no second one is reported.
    Broken(Diagnostic),
}

#[derive(Debug)]
pub struct Impl {
    pub generics: Vec<GenericParameter>,
    pub target: TypeExpr,
    pub items: Vec<Item>,
}

#[derive(Debug)]
pub struct GenericParameter {
    pub name: Name,
    pub default: Option<TypeExpr>,
}

#[derive(Debug)]
pub struct FieldDeclaration {
    pub name: Name,
    pub docs: String,
    pub ty: TypeExpr,
    pub initialiser: Option<Expr>,
    pub condition: Option<Expr>,
    /// Neither `#[frozen]` nor `#[buffer]`.
    pub trained: bool,
}

#[derive(Debug)]
pub struct FunctionDeclaration {
    /// From `#[precision(..)]`, which only a `pub fn` may have.
    pub precision: Option<Precision>,
    pub parameters: Vec<ParameterDeclaration>,
    pub result: Option<TypeExpr>,
    /// `None` for a builtin, which only the library declares.
    pub body: Option<Expr>,
}

#[derive(Debug)]
pub struct ParameterDeclaration {
    pub pattern: Pattern,
    pub ty: TypeExpr,
    pub default: Option<Expr>,
    /// Written `..name`: an array of all remaining arguments.
    pub variadic: bool,
}

impl ParameterDeclaration {
    pub fn name(&self) -> Option<&Name> {
        match &self.pattern.kind {
            PatternKind::Name { name, .. } => Some(name),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct TypeExpr {
    pub kind: TypeKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum TypeKind {
    Named(Name, Vec<GenericArgument>),
    /// The element type and the dimensions. A dimension may be `..` or `_`.
    Tensor(Name, Vec<Expr>),
    Tuple(Vec<TypeExpr>),
    /// Without a length, `[T]`: an array of any length.
    Array(Box<TypeExpr>, Option<Box<Expr>>),
    Borrow {
        mutable: bool,
        target: Box<TypeExpr>,
    },
    /// `impl Fn(..) -> ..` or `fn(..) -> ..`.
    Closure,
    Inferred,
    /// A size or a flag, as a generic argument.
    Value(Box<Expr>),
}

#[derive(Debug)]
pub struct GenericArgument {
    pub name: Option<Name>,
    pub value: TypeExpr,
}

#[derive(Debug)]
pub struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum PatternKind {
    Name {
        name: Name,
        mutable: bool,
    },
    Ignore,
    /// The `..` among the parts of a tuple or an array.
    Rest,
    Parts(Vec<Pattern>),
    Struct(Name, Vec<(Name, Pattern)>),
    Some(Box<Pattern>),
    None,
    Literal(Box<Expr>),
    Either(Vec<Pattern>),
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(Arc<str>),
    /// A name, with the generic arguments of its `::<..>`.
    Name(Name, Vec<GenericArgument>),
    /// `Type::name` or `module::name`.
    Associated(Box<TypeExpr>, Name),
    Tuple(Vec<Expr>),
    Array(Vec<Expr>),
    Repeat(Box<Expr>, Box<Expr>),
    Struct(Box<StructLiteral>),
    Unary(Unary, Box<Expr>),
    /// The span is the operator's.
    Binary(Binary, Span, Box<Expr>, Box<Expr>),
    /// The place, the operator of a compound assignment, and the value.
    Assign(Box<Expr>, Option<Binary>, Box<Expr>),
    Cast(Box<Expr>, Name),
    Range {
        start: Option<Box<Expr>>,
        end: Option<Box<Expr>>,
        inclusive: bool,
    },
    Field(Box<Expr>, Name),
    Index(Box<Expr>, Vec<Expr>),
    Call(Box<Expr>, Vec<Argument>),
    Method(Box<Expr>, Name, Vec<GenericArgument>, Vec<Argument>),
    Closure(Box<Closure>),
    Block(Vec<Statement>, Option<Box<Expr>>),
    If(Box<Expr>, Box<Expr>, Option<Box<Expr>>),
    /// The `let` of an `if let`.
    Matches(Box<Pattern>, Box<Expr>),
    Match(Box<Expr>, Vec<Arm>),
    For(Box<Pattern>, Box<Expr>, Box<Expr>),
    While(Box<Expr>, Box<Expr>),
    Return(Option<Box<Expr>>),
    Break,
    Continue,
    /// `assert!(condition, "message")`.
    Assert(Box<Expr>, Option<Arc<str>>),
    /// A body that did not parse.
    Broken(Box<Diagnostic>),
}

#[derive(Debug)]
pub struct StructLiteral {
    pub ty: TypeExpr,
    pub fields: Vec<(Name, Expr)>,
    pub base: Option<Expr>,
}

#[derive(Debug)]
pub struct Closure {
    pub parameters: Vec<(Pattern, Option<TypeExpr>)>,
    pub moves: bool,
    pub body: Expr,
}

#[derive(Debug)]
pub struct Arm {
    pub pattern: Pattern,
    pub guard: Option<Expr>,
    pub body: Expr,
}

#[derive(Debug)]
pub struct Argument {
    pub name: Option<Name>,
    pub value: Expr,
}

#[derive(Debug)]
pub enum Statement {
    Let(Box<(Pattern, Option<TypeExpr>, Expr)>),
    Expr(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Neg,
    Not,
    Deref,
    Borrow,
    BorrowMut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Lt,
    Le,
    Gt,
    Ge,
    Eq,
    Ne,
    AndAlso,
    OrElse,
}

impl Binary {
    pub fn symbol(self) -> &'static str {
        let symbols =
            ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "<", "<=", ">", ">=", "==", "!=", "&&", "||"];
        symbols[self as usize]
    }

    pub fn is_comparison(self) -> bool {
        matches!(self, Binary::Lt | Binary::Le | Binary::Gt | Binary::Ge | Binary::Eq | Binary::Ne)
    }
}

impl Expr {
    /// Visits the names in a size.
    pub fn visit_names<'a>(&'a self, visit: &mut dyn FnMut(&'a Name)) {
        match &self.kind {
            ExprKind::Name(name, _) => visit(name),
            ExprKind::Unary(_, operand) => operand.visit_names(visit),
            ExprKind::Binary(_, _, left, right) => {
                left.visit_names(visit);
                right.visit_names(visit);
            }
            _ => {}
        }
    }
}

impl TypeExpr {
    /// Visits the names that stand where a size or a generic argument may; `argument` says whether this type does.
    pub fn visit_names<'a>(&'a self, argument: bool, visit: &mut dyn FnMut(&'a Name)) {
        match &self.kind {
            TypeKind::Named(name, arguments) if arguments.is_empty() && argument => visit(name),
            TypeKind::Named(_, arguments) => arguments.iter().for_each(|each| each.value.visit_names(true, visit)),
            TypeKind::Tensor(_, dims) => dims.iter().for_each(|dim| dim.visit_names(visit)),
            TypeKind::Tuple(parts) => parts.iter().for_each(|part| part.visit_names(argument, visit)),
            TypeKind::Array(element, length) => {
                element.visit_names(argument, visit);
                if let Some(length) = length {
                    length.visit_names(visit);
                }
            }
            TypeKind::Borrow { target, .. } => target.visit_names(argument, visit),
            TypeKind::Value(value) => value.visit_names(visit),
            TypeKind::Closure | TypeKind::Inferred => {}
        }
    }
}
