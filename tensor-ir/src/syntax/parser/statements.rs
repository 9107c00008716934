//! Blocks, and the expressions that end in one.

use super::expressions::Context;
use super::{Parsed, Parser};
use crate::syntax::tree::*;

impl Parser<'_> {
    pub(super) fn block(&mut self) -> Parsed<Expr> {
        let start = self.span();
        self.expect('{')?;
        let (mut statements, mut tail) = (Vec::new(), None);
        while !self.eat('}') {
            self.attributes()?;
            if self.eat(';') || self.punct(0) == '}' {
                continue;
            } else if self.eat_word("let") || self.eat_word("const") {
                statements.push(self.binding()?);
                continue;
            } else if matches!(self.word(0), "fn" | "struct" | "impl" | "type" | "pub")
                || matches!(self.word(0), "mod" | "use") && !matches!(self.word(1), "" | "as")
            {
                return self.refuse(self.span(), "an item cannot be declared inside a function; move it out");
            }
            let ends_in_block = self.sees_block();
            let expr = if ends_in_block { self.nested(Self::block_statement)? } else { self.expression()? };
            if self.punct(0) == '}' {
                tail = Some(Box::new(expr));
                continue;
            } else if !ends_in_block {
                self.semicolon()?;
            }
            statements.push(Statement::Expr(expr));
        }
        Ok(Expr { kind: ExprKind::Block(statements, tail), span: self.since(start) })
    }

    fn binding(&mut self) -> Parsed<Statement> {
        let (mut pattern, ty) = (self.pattern()?, self.annotation()?);
        if let PatternKind::Name { mutable, .. } = &mut pattern.kind
            && self.eat(';')
        {
            // It is `None` until it is assigned.
            *mutable = true;
            let none = ExprKind::Name(Name { text: "None".into(), span: pattern.span }, Vec::new());
            let value = Expr { kind: none, span: pattern.span };
            return Ok(Statement::Let(Box::new((pattern, None, value))));
        }
        self.expect('=')?;
        let value = self.expression()?;
        self.semicolon()?;
        Ok(Statement::Let(Box::new((pattern, ty, value))))
    }

    pub(super) fn sees_block(&self) -> bool {
        self.punct(0) == '{' || matches!(self.word(0), "if" | "for" | "while" | "loop" | "match")
    }

    /// As in Rust, such a statement ends with its block unless a method call follows.
    fn block_statement(&mut self) -> Parsed<Expr> {
        let expr = self.block_expression()?;
        if self.punct(0) != '.' {
            return Ok(expr);
        }
        let expr = self.suffixes(expr)?;
        self.operators(expr, 0, Context::Free)
    }

    pub(super) fn block_expression(&mut self) -> Parsed<Expr> {
        if self.punct(0) == '{' {
            return self.block();
        }
        let (start, keyword) = (self.span(), self.word(0));
        self.at += 1;
        let kind = match keyword {
            "if" => return self.branches(),
            "for" => {
                let pattern = Box::new(self.pattern()?);
                if !self.eat_word("in") {
                    return self.expected("`in`");
                }
                ExprKind::For(pattern, self.header()?, Box::new(self.block()?))
            }
            "while" => ExprKind::While(self.header()?, Box::new(self.block()?)),
            "loop" => {
                ExprKind::While(Box::new(Expr { kind: ExprKind::Bool(true), span: start }), Box::new(self.block()?))
            }
            _ => {
                let subject = self.header()?;
                ExprKind::Match(subject, self.arms()?)
            }
        };
        Ok(Expr { kind, span: self.since(start) })
    }

    /// The expression between a keyword and its block.
    fn header(&mut self) -> Parsed<Box<Expr>> {
        self.binary(0, Context::Header).map(Box::new)
    }

    /// What follows an `if`. A long run of `else if` is a chain, not nesting.
    fn branches(&mut self) -> Parsed<Expr> {
        let (mut branches, mut otherwise) = (Vec::new(), None);
        loop {
            branches.push((self.previous(), self.header()?, Box::new(self.block()?)));
            self.link()?;
            if !self.eat_word("else") {
                break;
            } else if !self.eat_word("if") {
                otherwise = Some(Box::new(self.block()?));
                break;
            }
        }
        for (start, condition, taken) in branches.into_iter().rev() {
            let kind = ExprKind::If(condition, taken, otherwise);
            otherwise = Some(Box::new(Expr { kind, span: self.since(start) }));
        }
        otherwise.map_or_else(|| self.expected("a condition"), |whole| Ok(*whole))
    }

    fn arms(&mut self) -> Parsed<Vec<Arm>> {
        self.expect('{')?;
        let mut arms = Vec::new();
        while !self.eat('}') {
            let pattern = self.alternatives()?;
            let guard = if self.eat_word("if") { Some(self.expression()?) } else { None };
            if !self.eat_pair('=', '>') {
                return self.expected("`=>`");
            }
            let braced = self.sees_block();
            let body = if braced { self.nested(Self::block_statement)? } else { self.expression()? };
            arms.push(Arm { pattern, guard, body });
            if !self.eat(',') && !braced && self.punct(0) != '}' {
                return self.expected("`,` or `}`");
            }
        }
        Ok(arms)
    }
}
