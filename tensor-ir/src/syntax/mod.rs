//! From text, or from rustc's tokens, to a syntax tree.

mod diagnostic;
mod source;
mod token;

pub use diagnostic::{Diagnostic, Note};
pub use source::{SourceMap, Span, SpanId};
pub use token::{Token, TokenKind};
