//! The library: the operators, layers and optimizers under `library/`, parsed once, and described for tools.

use std::sync::OnceLock;

use super::scope::{LIBRARY, Scope};
use crate::syntax::tree::{Item, ItemKind, TypeKind};
use crate::syntax::{Span, SpanId, lex, parse};

macro_rules! files {
    ($($name:literal)*) => { &[$(include_str!(concat!("../../library/", $name, ".tensor"))),*] };
}

/// In the order of the reference.
const FILES: &[&str] = files!(
    "create" "arithmetic" "activations" "logic" "reduce" "shape" "index" "sorting" "products" "linalg" "fourier"
    "networks" "losses" "images" "random" "layers" "sequences" "quantized" "training" "transformations"
);

/// The library's tokens are in no `SourceMap`. Their spans count from here.
const FIRST_SPAN: u32 = 1 << 31;

/// One file of the library, as its users see it.
#[derive(Clone, Debug)]
pub struct Chapter {
    pub title: &'static str,
    pub introduction: String,
    pub items: Vec<Declaration>,
}

/// A public item of the library. Types and values are the text that the library writes.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub kind: DeclarationKind,
    pub name: &'static str,
    /// Lines joined by newlines, each as it was after its `///`.
    pub docs: &'static str,
    /// Each generic parameter and its default.
    pub generics: Vec<(&'static str, Option<&'static str>)>,
    /// A function's parameters, or a struct's fields with their initialisers as defaults.
    pub parameters: Vec<Declared>,
    /// A function's result, or a constant's type.
    pub result: Option<&'static str>,
    pub methods: Vec<Declaration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeclarationKind {
    Constant,
    Struct,
    Function,
}

#[derive(Clone, Debug)]
pub struct Declared {
    pub name: &'static str,
    pub ty: &'static str,
    pub default: Option<&'static str>,
    /// Whether it takes all remaining arguments.
    pub variadic: bool,
}

struct Position {
    file: usize,
    line: u32,
    column: u32,
    width: u32,
}

struct Library {
    scope: Scope,
    positions: Vec<Position>,
}

pub(super) fn is_library(span: Span) -> bool {
    span.first.0 >= FIRST_SPAN
}

pub(super) fn scope() -> &'static Scope {
    &library().scope
}

/// The text of a span that lies on one line.
#[cfg(feature = "editor")]
pub(super) fn text(span: Span) -> &'static str {
    library().text(span)
}

fn library() -> &'static Library {
    static PARSED: OnceLock<Library> = OnceLock::new();
    PARSED.get_or_init(|| {
        let (mut tokens, mut positions, mut mistakes) = (Vec::new(), Vec::new(), Vec::new());
        for (file, text) in FILES.iter().enumerate() {
            let mut record = |line, column, width| {
                positions.push(Position { file, line, column, width });
                SpanId(FIRST_SPAN + positions.len() as u32 - 1)
            };
            tokens.extend(lex(text, &mut record).map_err(|mistake| mistakes.push(mistake)).unwrap_or_default());
        }
        let library = Library { scope: Scope::new(parse(&tokens, true), LIBRARY, &mut mistakes), positions };
        if let Some(mistake) = mistakes.first() {
            let Position { file, line, .. } = library.position(mistake.span.first);
            panic!("line {line} of the library's \"{}\": {}", heading(FILES[*file]).0, mistake.message);
        }
        library
    })
}

/// Everything that the library makes public.
pub fn chapters() -> Vec<Chapter> {
    let library = library();
    let chapter = |(file, text): (usize, &&'static str)| {
        let own = library.scope.items.iter().filter(|item| library.position(item.name.span.first).file == file);
        let (title, introduction) = heading(text);
        Chapter { title, introduction, items: own.filter_map(|item| library.declaration(item)).collect() }
    };
    FILES.iter().enumerate().map(chapter).collect()
}

/// The first line of a file's `//!` comment, and the rest of it.
fn heading(text: &str) -> (&str, String) {
    let mut lines = text.lines().map_while(|line| line.strip_prefix("//!")).map(str::trim);
    (lines.next().unwrap_or_default(), lines.skip(1).collect::<Vec<_>>().join("\n"))
}

impl Library {
    fn position(&self, id: SpanId) -> &Position {
        &self.positions[(id.0 - FIRST_SPAN) as usize]
    }

    /// The text of a span that lies on one line.
    fn text(&self, span: Span) -> &'static str {
        let (first, last) = (self.position(span.first), self.position(span.last));
        let line = FILES[first.file].lines().nth(first.line as usize - 1).unwrap_or_default();
        &line[first.column as usize - 1..(last.column + last.width) as usize - 1]
    }

    fn declaration(&'static self, item: &'static Item) -> Option<Declaration> {
        let (mut parameters, mut methods) = (Vec::new(), Vec::new());
        let (kind, result) = match &item.kind {
            ItemKind::Const(ty, _) if item.public => (DeclarationKind::Constant, ty),
            ItemKind::Function(function) if item.public => {
                parameters.extend(function.parameters.iter().map(|each| Declared {
                    name: each.name().map_or("_", |name| &name.text),
                    ty: self.text(each.ty.span),
                    default: each.default.as_ref().map(|default| self.text(default.span)),
                    variadic: each.variadic,
                }));
                (DeclarationKind::Function, &function.result)
            }
            ItemKind::Struct(fields) if item.public => {
                parameters.extend(fields.iter().map(|field| Declared {
                    name: &field.name.text,
                    ty: self.text(field.ty.span),
                    default: field.initialiser.as_ref().map(|initialiser| self.text(initialiser.span)),
                    variadic: false,
                }));
                for block in &self.scope.impls {
                    if matches!(&block.target.kind, TypeKind::Named(target, _) if target.text == item.name.text) {
                        methods.extend(block.items.iter().filter_map(|method| self.declaration(method)));
                    }
                }
                (DeclarationKind::Struct, &None)
            }
            _ => return None,
        };
        let generics = item.generics.iter();
        let generics = generics.map(|each| (&*each.name.text, each.default.as_ref().map(|ty| self.text(ty.span))));
        let (name, docs, result) = (&*item.name.text, &*item.docs, result.as_ref().map(|ty| self.text(ty.span)));
        Some(Declaration { kind, name, docs, generics: generics.collect(), parameters, result, methods })
    }
}
