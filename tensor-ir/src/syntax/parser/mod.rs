//! Tokens to a syntax tree, by recursive descent. This file is the cursor.

mod expressions;
mod items;
mod modules;
mod patterns;
mod statements;
mod types;

use std::sync::Arc;

use super::tree::{File, Name};
use super::{Diagnostic, Lint, Span, Token, TokenKind, limits};

type Parsed<T> = Result<T, Box<Diagnostic>>;

/// Parses as many items as it can. Only the `library` may declare a function without a body.
pub(crate) fn parse(tokens: &[Token], library: bool) -> File {
    match pair_brackets(tokens) {
        Ok(partners) => Parser { tokens, partners, at: 0, depth: 0, chain: 0, allowed: Vec::new(), library }.file(),
        Err(mistake) => File { diagnostics: vec![mistake], ..File::default() },
    }
}

/// For each opening bracket, the position of the one that closes it; for any other token, its own.
fn pair_brackets(tokens: &[Token]) -> Result<Vec<usize>, Diagnostic> {
    let mut partners: Vec<usize> = (0..tokens.len()).collect();
    let mut open = Vec::new();
    let unclosed = |at: usize, bracket| Diagnostic::new(tokens[at].span, format!("this `{bracket}` is never closed"));
    for (at, token) in tokens.iter().enumerate() {
        match token.kind {
            TokenKind::Punct { character: bracket @ ('(' | '[' | '{'), .. } => open.push((at, bracket)),
            TokenKind::Punct { character: close @ (')' | ']' | '}'), .. } => match (open.pop(), close) {
                (Some((start, '(')), ')') | (Some((start, '[')), ']') | (Some((start, '{')), '}') => {
                    partners[start] = at;
                }
                (Some((start, bracket @ ('(' | '['))), _) => return Err(unclosed(start, bracket)),
                _ => return Err(Diagnostic::new(token.span, format!("this `{close}` closes nothing"))),
            },
            _ => {}
        }
    }
    open.pop().map_or(Ok(partners), |(start, bracket)| Err(unclosed(start, bracket)))
}

struct Parser<'t> {
    tokens: &'t [Token],
    partners: Vec<usize>,
    at: usize,
    depth: usize,
    /// The links in the longest chain of operators that the expression just parsed holds.
    chain: usize,
    /// The warnings that the file, the `mod`s and the `impl` around the next item allow.
    allowed: Vec<Lint>,
    library: bool,
}

fn is_keyword(word: &str) -> bool {
    matches!(
        word,
        "as" | "break" | "const" | "continue" | "else" | "false" | "fn" | "for" | "if" | "impl" | "in" | "let" | "loop"
    ) || matches!(word, "match" | "move" | "mut" | "pub" | "return" | "struct" | "true" | "type" | "while")
}

fn joined_path(steps: &[Name]) -> Name {
    if let [only] = steps {
        return only.clone();
    }
    let text = steps.iter().map(|step| &*step.text).collect::<Vec<_>>().join("::");
    Name { text: text.into(), span: steps[0].span.to(steps[steps.len() - 1].span) }
}

impl<'t> Parser<'t> {
    fn kind(&self, ahead: usize) -> Option<&'t TokenKind> {
        if self.at + ahead < self.tokens.len() { Some(&self.tokens[self.at + ahead].kind) } else { None }
    }

    /// The punctuation `ahead` tokens on, or a space.
    fn punct(&self, ahead: usize) -> char {
        match self.kind(ahead) {
            Some(TokenKind::Punct { character, .. }) => *character,
            _ => ' ',
        }
    }

    /// The punctuation that touches the one `ahead` tokens on, or a space.
    fn joined(&self, ahead: usize) -> char {
        match self.kind(ahead) {
            Some(TokenKind::Punct { joint: true, .. }) => self.punct(ahead + 1),
            _ => ' ',
        }
    }

    /// The word `ahead` tokens on, or nothing.
    fn word(&self, ahead: usize) -> &'t str {
        match self.kind(ahead) {
            Some(TokenKind::Ident(word)) => word,
            _ => "",
        }
    }

    fn sees_pair(&self, first: char, second: char) -> bool {
        self.punct(0) == first && self.joined(0) == second
    }

    /// Whether the next tokens are `name =`, and not `name ==`.
    fn sees_named_argument(&self) -> bool {
        self.punct(1) == '=' && self.joined(1) != '=' && !self.word(0).is_empty()
    }

    fn advance_if(&mut self, found: bool, tokens: usize) -> bool {
        self.at += if found { tokens } else { 0 };
        found
    }

    fn eat(&mut self, character: char) -> bool {
        self.advance_if(self.punct(0) == character, 1)
    }

    fn eat_pair(&mut self, first: char, second: char) -> bool {
        self.advance_if(self.sees_pair(first, second), 2)
    }

    fn eat_word(&mut self, word: &str) -> bool {
        self.advance_if(self.word(0) == word, 1)
    }

    fn expect(&mut self, character: char) -> Parsed<()> {
        if self.eat(character) { Ok(()) } else { self.expected(&format!("`{character}`")) }
    }

    /// Ends an item or a `let`. A missing `;` is reported where it belongs, not at whatever follows.
    fn semicolon(&mut self) -> Parsed<()> {
        self.expect(';').map_err(|mistake| Box::new(Diagnostic { span: self.previous(), ..*mistake }))
    }

    fn span(&self) -> Span {
        self.tokens.get(self.at).or(self.tokens.last()).map(|token| token.span.into()).unwrap_or_default()
    }

    fn previous(&self) -> Span {
        self.tokens[self.at.saturating_sub(1)].span.into()
    }

    fn since(&self, start: Span) -> Span {
        start.to(self.previous())
    }

    fn refuse<T>(&self, span: Span, message: impl Into<String>) -> Parsed<T> {
        Err(Box::new(Diagnostic::new(span, message)))
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        let found = match self.kind(0) {
            Some(TokenKind::Ident(text) | TokenKind::Number(text)) => format!("`{text}`"),
            Some(TokenKind::Punct { character, .. }) => format!("`{character}`"),
            Some(TokenKind::Text(_)) => "a string".into(),
            Some(TokenKind::Doc(_)) => "a doc comment".into(),
            None => "the end of the source".into(),
        };
        self.refuse(self.span(), format!("expected {what}, found {found}"))
    }

    /// A name that may be a keyword, as a field's may.
    fn any_name(&mut self) -> Parsed<Name> {
        let Some(TokenKind::Ident(text)) = self.kind(0) else { return self.expected("a name") };
        self.at += 1;
        let text = text.strip_prefix("r#").map_or_else(|| text.clone(), Arc::from);
        Ok(Name { text, span: self.previous() })
    }

    fn name(&mut self) -> Parsed<Name> {
        if is_keyword(self.word(0)) { self.expected("a name") } else { self.any_name() }
    }

    /// Whether `::` and a name come `ahead` tokens on.
    fn sees_step(&self, ahead: usize) -> bool {
        self.punct(ahead) == ':' && self.joined(ahead) == ':' && !self.word(ahead + 2).is_empty()
    }

    /// The steps of `a::b::c`.
    fn steps(&mut self) -> Parsed<Vec<Name>> {
        let mut steps = vec![self.name()?];
        while self.advance_if(self.sees_step(0), 2) {
            steps.push(self.name()?);
            self.admit_path(&steps)?;
        }
        Ok(steps)
    }

    fn admit_path(&self, steps: &[Name]) -> Parsed<()> {
        if steps.len() > limits::NESTING {
            return self.refuse(self.previous(), format!("this path has more than {} names", limits::NESTING));
        }
        Ok(())
    }

    /// A name, or a path as one name.
    fn path_name(&mut self) -> Parsed<Name> {
        self.steps().map(|steps| joined_path(&steps))
    }

    fn string(&mut self) -> Parsed<Name> {
        let Some(TokenKind::Text(text)) = self.kind(0) else { return self.expected("a string") };
        self.at += 1;
        Ok(Name { text: text.clone(), span: self.previous() })
    }

    /// Elements with commas between them, up to and including `close`.
    fn list<T>(&mut self, close: char, mut element: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut elements = Vec::new();
        while !self.eat(close) {
            elements.push(element(self)?);
            if !self.eat(',') && self.punct(0) != close {
                return self.expected(&format!("`,` or `{close}`"));
            }
        }
        Ok(elements)
    }

    /// Whether the list just closed held one element and no comma, so that its parentheses only group.
    fn only_groups<T>(&self, elements: &[T]) -> bool {
        elements.len() == 1 && !matches!(self.tokens[self.at - 2].kind, TokenKind::Punct { character: ',', .. })
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == limits::NESTING {
            return self.refuse(self.span(), format!("this is nested more than {} deep", limits::NESTING));
        }
        let beside = std::mem::take(&mut self.chain);
        self.depth += 1;
        let parsed = inner(self);
        self.depth -= 1;
        self.chain = self.chain.max(beside);
        parsed
    }

    /// Counts one more link of a chain. The parser loops over a chain, but whatever walks the tree recurses.
    fn link(&mut self) -> Parsed<()> {
        self.chain += 1;
        if self.chain > limits::CHAIN {
            let message = format!("more than {} operators are chained here; split them with `let`", limits::CHAIN);
            return self.refuse(self.previous(), message);
        }
        Ok(())
    }
}
