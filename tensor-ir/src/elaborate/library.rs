//! The library: the operators, layers and optimizers under `library/`, parsed once.

use std::sync::OnceLock;

use super::scope::Scope;
use crate::syntax::{Span, SpanId, lex, parse};

macro_rules! chapters {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../library/", $name, ".tensor")))),*] };
}

/// Each file's name and text, in the order of the reference.
const CHAPTERS: [(&str, &str); 15] = chapters!(
    "create" "arithmetic" "activations" "logic" "reduce" "shape" "index" "products" "networks" "losses" "images"
    "random" "layers" "training" "transformations"
);

/// The library's tokens are in no `SourceMap`. Their spans are this, plus the chapter, line and column packed below.
const FIRST_SPAN: u32 = 1 << 31;

pub(super) fn is_library(span: Span) -> bool {
    span.first.0 >= FIRST_SPAN
}

pub(super) fn scope() -> &'static Scope {
    static SCOPE: OnceLock<Scope> = OnceLock::new();
    SCOPE.get_or_init(|| {
        let (mut tokens, mut mistakes) = (Vec::new(), Vec::new());
        for (chapter, (_, text)) in (0..).zip(CHAPTERS) {
            let mut span = |line, column, _| SpanId(FIRST_SPAN | chapter << 24 | line << 8 | column);
            tokens.extend(lex(text, &mut span).map_err(|mistake| mistakes.push(mistake)).unwrap_or_default());
        }
        let scope = Scope::new(parse(&tokens, true), &mut mistakes);
        if let Some(mistake) = mistakes.first() {
            let (chapter, line, _) = position(mistake.span.first);
            panic!("library/{}.tensor:{line}: {}", CHAPTERS[chapter].0, mistake.message);
        }
        scope
    })
}

/// The chapter, line and column of one of the library's tokens.
fn position(id: SpanId) -> (usize, usize, usize) {
    let bits = (id.0 - FIRST_SPAN) as usize;
    (bits >> 24, bits >> 8 & 0xffff, bits & 0xff)
}
