//! Expressions, with Rust's precedence.

use super::{Parsed, Parser, joined_path};
use crate::syntax::tree::*;
use crate::syntax::{Span, TokenKind};

/// What surrounds an expression, where that decides its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    Free,
    /// Before a block: `{` does not begin a struct's fields.
    Header,
    /// Among generic arguments: `>` closes them.
    Generic,
}

const ASSIGNMENT: u8 = 1;
const RANGE: u8 = 2;
const COMPARISON: u8 = 5;
const CAST: u8 = 12;

const NO_COLON: &str = "there is no `:` in an index: write `x[.., a..b]`, or `x.slice(axis, step = 2)` for a step";

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Parsed<Expr> {
        self.binary(0, Context::Free)
    }

    pub(super) fn generic_value(&mut self) -> Parsed<Expr> {
        self.binary(RANGE, Context::Generic)
    }

    pub(super) fn literal_or_range(&mut self) -> Parsed<Expr> {
        let start = self.binary(CAST, Context::Header)?;
        if self.sees_pair('.', '.') { self.range(Some(start), CAST, Context::Header) } else { Ok(start) }
    }

    /// An expression whose operators all bind tighter than `floor`.
    pub(super) fn binary(&mut self, floor: u8, context: Context) -> Parsed<Expr> {
        self.nested(|parser| {
            let left =
                if parser.sees_pair('.', '.') { parser.range(None, RANGE, context)? } else { parser.unary(context)? };
            parser.operators(left, floor, context)
        })
    }

    /// The operator ahead, its precedence and its length in tokens.
    fn operator(&self, context: Context) -> Option<(Binary, u8, usize)> {
        Some(match (self.punct(0), self.joined(0)) {
            ('>', _) if context == Context::Generic => return None,
            ('|', '|') => (Binary::OrElse, 3, 2),
            ('&', '&') => (Binary::AndAlso, 4, 2),
            ('=', '=') => (Binary::Eq, COMPARISON, 2),
            ('!', '=') => (Binary::Ne, COMPARISON, 2),
            ('<', '=') => (Binary::Le, COMPARISON, 2),
            ('>', '=') => (Binary::Ge, COMPARISON, 2),
            ('<', '<') => (Binary::Shl, 9, 2),
            ('>', '>') => (Binary::Shr, 9, 2),
            ('<', _) => (Binary::Lt, COMPARISON, 1),
            ('>', _) => (Binary::Gt, COMPARISON, 1),
            ('|', _) => (Binary::Or, 6, 1),
            ('^', _) => (Binary::Xor, 7, 1),
            ('&', _) => (Binary::And, 8, 1),
            ('+', _) => (Binary::Add, 10, 1),
            ('-', _) => (Binary::Sub, 10, 1),
            ('*', _) => (Binary::Mul, 11, 1),
            ('/', _) => (Binary::Div, 11, 1),
            ('%', _) => (Binary::Rem, 11, 1),
            _ => return None,
        })
    }

    pub(super) fn operators(&mut self, mut left: Expr, floor: u8, context: Context) -> Parsed<Expr> {
        let mut compared = false;
        loop {
            let (start, at) = (left.span, self.span());
            let operator = self.operator(context);
            let compound = operator.filter(|&(_, level, length)| level > COMPARISON && self.joined(length - 1) == '=');
            let assigns = compound.is_some() || operator.is_none() && self.punct(0) == '=' && self.joined(0) != '>';
            let kind = match operator {
                _ if assigns && floor >= ASSIGNMENT => return Ok(left),
                _ if assigns => {
                    self.at += compound.map_or(1, |(_, _, length)| length + 1);
                    ExprKind::Assign(Box::new(left), compound.map(|(op, ..)| op), Box::new(self.binary(0, context)?))
                }
                Some(_) if self.sees_pair('*', '*') => return self.refuse(at, "there is no `**`: write `x.pow(y)`"),
                Some((op, level, length)) if level > floor => {
                    if std::mem::replace(&mut compared, level == COMPARISON) && level == COMPARISON {
                        return self.refuse(at, "comparisons do not chain: write `(a < b) & (b < c)`");
                    }
                    self.at += length;
                    ExprKind::Binary(op, at, Box::new(left), Box::new(self.binary(level, context)?))
                }
                None if floor < CAST && self.eat_word("as") => ExprKind::Cast(Box::new(left), self.path_name()?),
                None if floor < RANGE && self.sees_pair('.', '.') => self.range(Some(left), RANGE, context)?.kind,
                None if self.punct(0) == '@' => return self.refuse(at, "there is no `@`: write `a.matmul(b)`"),
                _ => return Ok(left),
            };
            self.link()?;
            left = Expr { kind, span: self.since(start) };
        }
    }

    fn sees_end(&self) -> bool {
        matches!(self.punct(0), ',' | ';' | ')' | ']' | '}' | '=') || self.kind(0).is_none()
    }

    fn range(&mut self, start: Option<Expr>, floor: u8, context: Context) -> Parsed<Expr> {
        let first = start.as_ref().map_or(self.span(), |start| start.span);
        let inclusive = self.joined(1) == '=';
        self.at += 2 + usize::from(inclusive);
        let open = !inclusive && (self.sees_end() || self.punct(0) == '{');
        let end = if open { None } else { Some(Box::new(self.binary(floor, context)?)) };
        Ok(Expr { kind: ExprKind::Range { start: start.map(Box::new), end, inclusive }, span: self.since(first) })
    }

    fn unary(&mut self, context: Context) -> Parsed<Expr> {
        let start = self.span();
        let op = match self.punct(0) {
            '-' => Unary::Neg,
            '!' => Unary::Not,
            '*' => Unary::Deref,
            '&' if self.word(1) == "mut" => Unary::BorrowMut,
            '&' => Unary::Borrow,
            _ => {
                let primary = self.primary(context)?;
                return self.suffixes(primary);
            }
        };
        self.at += 1 + usize::from(op == Unary::BorrowMut);
        let operand = self.binary(CAST, context)?;
        Ok(Expr { kind: ExprKind::Unary(op, Box::new(operand)), span: self.since(start) })
    }

    pub(super) fn suffixes(&mut self, mut expr: Expr) -> Parsed<Expr> {
        loop {
            let start = expr.span;
            let kind = if self.eat('(') {
                ExprKind::Call(Box::new(expr), self.arguments()?)
            } else if self.eat('[') {
                ExprKind::Index(Box::new(expr), self.list(']', Self::index)?)
            } else if self.joined(0) != '.' && self.eat('.') {
                self.member(expr)?
            } else {
                return Ok(expr);
            };
            self.link()?;
            expr = Expr { kind, span: self.since(start) };
        }
    }

    /// One index, with advice for those that are written as in Python.
    fn index(&mut self) -> Parsed<Expr> {
        if self.sees_pair('.', '.') && self.joined(1) == '.' {
            let span = self.span().to(self.tokens[self.at + 2].span.into());
            let cure =
                "write one `..` for each axis, as in `x[.., .., 0]`, or `x.narrow(-1, 0, 1).squeeze(-1)` at any rank";
            return self.refuse(span, format!("there is no `...`: {cure}"));
        }
        let index = self.expression()?;
        if self.punct(0) == ':' { self.refuse(self.span(), NO_COLON) } else { Ok(index) }
    }

    fn member(&mut self, owner: Expr) -> Parsed<ExprKind> {
        let (mut owner, span) = (Box::new(owner), self.span());
        if let Some(TokenKind::Number(text)) = self.kind(0) {
            self.at += 1;
            let name = |text: &str| Name { text: text.into(), span };
            let Some((first, second)) = text.split_once('.') else { return Ok(ExprKind::Field(owner, name(text))) };
            owner = Box::new(Expr { span: owner.span.to(span), kind: ExprKind::Field(owner, name(first)) });
            return Ok(ExprKind::Field(owner, name(second)));
        }
        let name = self.any_name()?;
        let generics = self.turbofish()?;
        Ok(if self.eat('(') {
            ExprKind::Method(owner, name, generics, self.arguments()?)
        } else {
            ExprKind::Field(owner, name)
        })
    }

    fn turbofish(&mut self) -> Parsed<Vec<GenericArgument>> {
        let found = self.sees_pair(':', ':') && self.punct(2) == '<';
        if self.advance_if(found, 3) { self.generic_arguments() } else { Ok(Vec::new()) }
    }

    pub(super) fn argument_name(&mut self) -> Parsed<Option<Name>> {
        if !self.sees_named_argument() {
            return Ok(None);
        }
        let name = self.any_name()?;
        self.at += 1;
        Ok(Some(name))
    }

    fn arguments(&mut self) -> Parsed<Vec<Argument>> {
        self.list(')', |parser| Ok(Argument { name: parser.argument_name()?, value: parser.expression()? }))
    }

    fn primary(&mut self, context: Context) -> Parsed<Expr> {
        let start = self.span();
        let kind = match self.kind(0) {
            Some(TokenKind::Number(text)) => {
                self.at += 1;
                number(text, start).map_or_else(|| self.refuse(start, format!("`{text}` is not a valid number")), Ok)?
            }
            Some(TokenKind::Text(_)) => ExprKind::Text(self.string()?.text),
            _ if self.sees_block() => return self.block_expression(),
            _ if self.punct(0) == '|' || self.word(0) == "move" => self.closure(context)?,
            Some(TokenKind::Ident(_)) => self.word_expression(context)?,
            _ if self.eat('(') => {
                let mut parts = self.list(')', Self::expression)?;
                if self.only_groups(&parts) { parts.remove(0).kind } else { ExprKind::Tuple(parts) }
            }
            _ if self.eat('[') => self.array()?,
            _ if self.punct(0) == ':' => return self.refuse(start, NO_COLON),
            _ if self.punct(0) == '~' => return self.refuse(start, "there is no `~`: write `!mask`"),
            _ => return self.expected("an expression"),
        };
        Ok(Expr { kind, span: self.since(start) })
    }

    fn array(&mut self) -> Parsed<ExprKind> {
        if self.eat(']') {
            return Ok(ExprKind::Array(Vec::new()));
        }
        let first = self.expression()?;
        if self.eat(';') {
            let length = self.expression()?;
            self.expect(']')?;
            return Ok(ExprKind::Repeat(Box::new(first), Box::new(length)));
        } else if !self.eat(',') && self.punct(0) != ']' {
            return self.expected("`,` or `]`");
        }
        let mut elements = self.list(']', Self::expression)?;
        elements.insert(0, first);
        Ok(ExprKind::Array(elements))
    }

    fn closure(&mut self, context: Context) -> Parsed<ExprKind> {
        let moves = self.eat_word("move");
        self.expect('|')?;
        let parameters = self.list('|', |parser| Ok((parser.pattern()?, parser.annotation()?)))?;
        let result = if self.eat_pair('-', '>') { Some(self.type_expr()?) } else { None };
        let mut body = self.binary(0, context)?;
        if result.is_some() {
            let (span, name) = (body.span, Name { text: "result".into(), span: body.span });
            let tail = Expr { kind: ExprKind::Name(name.clone(), Vec::new()), span };
            let pattern = Pattern { kind: PatternKind::Name { name, mutable: false }, span };
            let checked = Statement::Let(Box::new((pattern, result, body)));
            body = Expr { kind: ExprKind::Block(vec![checked], Some(Box::new(tail))), span };
        }
        Ok(ExprKind::Closure(Box::new(Closure { parameters, moves, body })))
    }

    fn word_expression(&mut self, context: Context) -> Parsed<ExprKind> {
        let word = self.word(0);
        self.at += 1;
        Ok(match word {
            "true" | "false" => ExprKind::Bool(word == "true"),
            "break" => ExprKind::Break,
            "continue" => ExprKind::Continue,
            "return" if self.sees_end() => ExprKind::Return(None),
            "return" => ExprKind::Return(Some(Box::new(self.binary(0, context)?))),
            "let" if context == Context::Header => {
                let pattern = self.alternatives()?;
                self.expect('=')?;
                ExprKind::Matches(Box::new(pattern), Box::new(self.binary(COMPARISON - 1, context)?))
            }
            _ if self.punct(0) == '!' && self.punct(1) == '(' => self.assertion(word)?,
            _ => {
                self.at -= 1;
                if super::is_keyword(word) {
                    return self.expected("an expression");
                }
                self.path(context)?
            }
        })
    }

    fn assertion(&mut self, word: &str) -> Parsed<ExprKind> {
        let at = self.previous();
        if !matches!(word, "assert" | "assert_eq") {
            return self.refuse(at, format!("there is no `{word}!`: a function may use `assert!` and `assert_eq!`"));
        }
        self.at += 2;
        let mut condition = Box::new(self.expression()?);
        if word == "assert_eq" {
            self.expect(',')?;
            let kind = ExprKind::Binary(Binary::Eq, at, condition, Box::new(self.expression()?));
            condition = Box::new(Expr { kind, span: self.since(at) });
        }
        let message = if self.eat(',') && self.punct(0) != ')' { Some(self.string()?.text) } else { None };
        self.eat(',');
        self.expect(')')?;
        Ok(ExprKind::Assert(condition, message))
    }

    fn path(&mut self, context: Context) -> Parsed<ExprKind> {
        let start = self.span();
        let (steps, generics) = (self.steps()?, self.turbofish()?);
        let name = joined_path(&steps);
        let associated = |name: Name, generics, last| {
            ExprKind::Associated(Box::new(TypeExpr { span: name.span, kind: TypeKind::Named(name, generics) }), last)
        };
        if self.eat_pair(':', ':') {
            return Ok(associated(name, generics, self.name()?));
        } else if context != Context::Free || self.punct(0) != '{' {
            return Ok(match &steps[..] {
                [owner @ .., last] if !owner.is_empty() && generics.is_empty() => {
                    associated(joined_path(owner), generics, last.clone())
                }
                _ => ExprKind::Name(name, generics),
            });
        }
        let ty = TypeExpr { kind: TypeKind::Named(name, generics), span: self.since(start) };
        self.at += 1;
        let mut base = None;
        let fields = self.list('}', |parser| {
            if parser.eat_pair('.', '.') {
                base = if parser.sees_end() { None } else { Some(parser.expression()?) };
                return Ok(None);
            }
            let name = parser.any_name()?;
            let shorthand = Expr { span: name.span, kind: ExprKind::Name(name.clone(), Vec::new()) };
            Ok(Some((name, if parser.eat(':') { parser.expression()? } else { shorthand })))
        })?;
        let fields: Vec<_> = fields.into_iter().flatten().collect();
        self.distinct(fields.iter().map(|(name, _)| name))?;
        Ok(ExprKind::Struct(Box::new(StructLiteral { ty, fields, base })))
    }
}

/// A suffix is a cast.
fn number(text: &str, span: Span) -> Option<ExprKind> {
    let text = text.replace('_', "");
    let (radix, text) = [("0x", 16), ("0o", 8), ("0b", 2)]
        .iter()
        .find_map(|&(prefix, radix)| Some((radix, text.strip_prefix(prefix).filter(|rest| *rest != "f16")?)))
        .unwrap_or((10, &text));
    let suffixes = ["i8", "i32", "i64", "u8", "usize", "isize", "bf16", "f16", "f32"];
    let suffix = suffixes[..if radix == 16 { 6 } else { 9 }].iter().find(|suffix| text.ends_with(**suffix));
    let digits = &text[..text.len() - suffix.map_or(0, |suffix| suffix.len())];
    let kind = if radix == 10 && digits.contains(['.', 'e', 'E']) {
        ExprKind::Float(digits.parse().ok().filter(|_| suffix.is_none_or(|suffix| suffix.contains('f')))?)
    } else {
        ExprKind::Int(i64::from_str_radix(digits, radix).ok()?)
    };
    let Some(&suffix) = suffix else { return Some(kind) };
    Some(ExprKind::Cast(Box::new(Expr { kind, span }), Name { text: suffix.into(), span }))
}
