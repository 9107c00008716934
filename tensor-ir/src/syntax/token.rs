//! The tokens that the parser reads: a flat list, as close to rustc's as can be.

use std::sync::Arc;

use super::SpanId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A name, a keyword, `_`, `true` or `false`. A raw name keeps its `r#`.
    Ident(Arc<str>),
    /// A number as it was written, suffix included: `1_000`, `1e-5`, `0.5f32`, or the `0.1` of `pair.0.1`.
    Number(Arc<str>),
    /// A string's contents, with its escapes resolved.
    Text(Arc<str>),
    /// One character of an operator, or a bracket. `joint` says that more punctuation follows with no space between.
    Punct { character: char, joint: bool },
    /// One line of a doc comment, without the `///`. The parser takes `#[doc = "…"]` as well.
    Doc(Arc<str>),
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: TokenKind,
    pub span: SpanId,
}
