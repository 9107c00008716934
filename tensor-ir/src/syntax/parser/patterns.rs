//! Patterns.

use super::{Parsed, Parser};
use crate::syntax::TokenKind;
use crate::syntax::tree::*;

impl Parser<'_> {
    pub(super) fn pattern(&mut self) -> Parsed<Pattern> {
        let start = self.span();
        let kind = self.nested(Self::pattern_kind)?;
        Ok(Pattern { kind, span: self.since(start) })
    }

    /// The pattern of a `match` arm, which may have alternatives.
    pub(super) fn alternatives(&mut self) -> Parsed<Pattern> {
        let mut patterns = vec![self.pattern()?];
        while self.eat('|') {
            patterns.push(self.pattern()?);
        }
        Ok(Pattern { span: self.since(patterns[0].span), kind: PatternKind::Either(patterns) })
    }

    fn pattern_kind(&mut self) -> Parsed<PatternKind> {
        let literal = matches!(self.kind(0), Some(TokenKind::Number(_) | TokenKind::Text(_)));
        if literal || self.punct(0) == '-' || matches!(self.word(0), "true" | "false") {
            return Ok(PatternKind::Literal(Box::new(self.literal_or_range()?)));
        } else if self.eat('&') {
            return Ok(self.pattern()?.kind);
        } else if self.eat_pair('.', '.') {
            return Ok(PatternKind::Rest);
        } else if self.eat('[') {
            return Ok(PatternKind::Parts(self.list(']', Self::pattern)?));
        } else if self.eat('(') {
            let mut parts = self.list(')', Self::pattern)?;
            return Ok(if self.only_groups(&parts) { parts.remove(0).kind } else { PatternKind::Parts(parts) });
        } else if self.word(0).is_empty() {
            return self.expected("a name or a pattern");
        }
        let mutable = self.eat_word("mut");
        let name = self.path_name()?;
        Ok(match &*name.text {
            "_" => PatternKind::Ignore,
            "None" => PatternKind::None,
            "Some" => {
                self.expect('(')?;
                let inner = self.pattern()?;
                self.expect(')')?;
                PatternKind::Some(Box::new(inner))
            }
            _ if self.eat('{') => {
                PatternKind::Struct(name, self.list('}', Self::field_pattern)?.into_iter().flatten().collect())
            }
            path if path.contains(':') => return self.expected("`{`"),
            _ => PatternKind::Name { name, mutable },
        })
    }

    fn field_pattern(&mut self) -> Parsed<Option<(Name, Pattern)>> {
        if self.eat_pair('.', '.') {
            return Ok(None);
        }
        let mutable = self.eat_word("mut");
        let name = self.any_name()?;
        let shorthand = Pattern { span: name.span, kind: PatternKind::Name { name: name.clone(), mutable } };
        Ok(Some((name, if self.eat(':') { self.pattern()? } else { shorthand })))
    }
}
