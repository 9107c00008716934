//! Types and generic arguments.

use super::{Parsed, Parser};
use crate::syntax::TokenKind;
use crate::syntax::tree::*;

impl Parser<'_> {
    /// `: Type`, if it is there.
    pub(super) fn annotation(&mut self) -> Parsed<Option<TypeExpr>> {
        if self.eat(':') { self.type_expr().map(Some) } else { Ok(None) }
    }

    pub(super) fn type_expr(&mut self) -> Parsed<TypeExpr> {
        let start = self.span();
        let kind = self.nested(Self::type_kind)?;
        Ok(TypeExpr { kind, span: self.since(start) })
    }

    fn type_kind(&mut self) -> Parsed<TypeKind> {
        if self.eat('&') {
            let mutable = self.eat_word("mut");
            return Ok(TypeKind::Borrow { mutable, target: Box::new(self.type_expr()?) });
        } else if self.eat('(') {
            let mut parts = self.list(')', Self::type_or_value)?;
            return Ok(if self.only_groups(&parts) { parts.remove(0).kind } else { TypeKind::Tuple(parts) });
        } else if self.eat('[') {
            let element = Box::new(self.type_expr()?);
            let length = if self.eat(';') { Some(Box::new(self.expression()?)) } else { None };
            self.expect(']')?;
            return Ok(TypeKind::Array(element, length));
        }
        self.advance_if(matches!(self.word(0), "impl" | "dyn") && self.word(1).starts_with("Fn"), 1);
        match self.word(0) {
            "" => self.expected("a type"),
            "_" => {
                self.at += 1;
                Ok(TypeKind::Inferred)
            }
            "fn" | "Fn" | "FnMut" | "FnOnce" if self.punct(1) == '(' => {
                self.at = self.partners[self.at + 1] + 1;
                if self.eat_pair('-', '>') {
                    self.type_expr()?;
                }
                Ok(TypeKind::Closure)
            }
            _ => {
                let name = self.path_name()?;
                if self.eat('[') {
                    return Ok(TypeKind::Tensor(name, self.list(']', Self::expression)?));
                }
                self.eat_pair(':', ':');
                Ok(TypeKind::Named(name, if self.eat('<') { self.generic_arguments()? } else { Vec::new() }))
            }
        }
    }

    /// What follows a `<`.
    pub(super) fn generic_arguments(&mut self) -> Parsed<Vec<GenericArgument>> {
        self.list('>', |parser| {
            let name = parser.argument_name()?;
            Ok(GenericArgument { name, value: parser.type_or_value()? })
        })
    }

    /// The length in tokens of the path ahead, if it is spelt like a type's: `layers::Block`, or `layers::MLP<`. Any other,
    /// such as `Mini::D`, is parsed as a value, and may still be found to be a type when it is looked up.
    fn type_path(&self) -> Option<usize> {
        let mut last = 0;
        while self.sees_step(last + 1) {
            last += 3;
        }
        let (owner, name) = (self.word(last.checked_sub(3)?), self.word(last));
        let is_camel_case = name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase);
        let has_arguments = self.punct(last + 1) == '<' && owner.starts_with(char::is_lowercase);
        (is_camel_case || has_arguments).then_some(last + 1)
    }

    /// A lone name is parsed as a type, and found to be a size when it is looked up.
    pub(super) fn type_or_value(&mut self) -> Parsed<TypeExpr> {
        let operator_at = |ahead: usize| match self.punct(ahead) {
            '+' | '-' | '*' | '/' | '%' | '.' | '(' | '!' | '&' | '|' => true,
            '=' | ':' => self.joined(ahead) == self.punct(ahead) && self.punct(ahead + 2) != '<',
            _ => self.word(ahead) == "as",
        };
        let is_value = match self.kind(0) {
            Some(TokenKind::Number(_)) => true,
            Some(TokenKind::Ident(word)) if matches!(&**word, "true" | "false" | "if") => true,
            Some(TokenKind::Ident(_)) if let Some(after) = self.type_path() => operator_at(after),
            Some(TokenKind::Ident(word)) => !matches!(&**word, "fn" | "Fn") && operator_at(1),
            _ if self.punct(0) == '(' => {
                let inner = &self.tokens[self.at + 1..self.partners[self.at]];
                let compares = matches!(inner, [_, middle, _] | [_, middle, _, _]
                    if matches!(middle.kind, TokenKind::Punct { character: '<' | '>', .. }))
                    && !matches!(inner[inner.len() - 1].kind, TokenKind::Punct { .. });
                compares || operator_at(inner.len() + 2)
            }
            _ => matches!(self.punct(0), '-' | '!' | '{'),
        };
        if !is_value {
            return self.type_expr();
        }
        let value = self.generic_value()?;
        Ok(TypeExpr { span: value.span, kind: TypeKind::Value(Box::new(value)) })
    }
}
