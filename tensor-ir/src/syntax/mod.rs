//! From text to a syntax tree.

mod diagnostic;
mod lexer;
pub mod limits;
mod lint;
mod parser;
mod source;
mod token;
pub(crate) mod tree;
pub(crate) mod walk;

pub(crate) use diagnostic::quote;
pub use diagnostic::{Diagnostic, Note};
pub(crate) use lexer::lex;
pub use lint::Lint;
pub(crate) use parser::parse;
pub use source::{Location, SourceMap, Span, SpanId};
pub use token::{Token, TokenKind};
