//! From text to a syntax tree.

mod diagnostic;
mod lexer;
pub mod limits;
mod lint;
#[cfg(feature = "editor")]
mod outline;
mod parser;
mod source;
mod token;
pub(crate) mod tree;
pub(crate) mod walk;

pub(crate) use diagnostic::quote;
pub use diagnostic::{Diagnostic, Note};
pub(crate) use lexer::lex;
#[cfg(feature = "editor")]
pub use lexer::pieces;
pub use lint::Lint;
#[cfg(feature = "editor")]
pub use outline::outline;
pub(crate) use parser::parse;
pub use source::{Location, SourceMap, Span, SpanId};
pub use token::{Token, TokenKind};
