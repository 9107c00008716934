//! Text to tokens, split where rustc splits them.

use std::sync::Arc;

use super::{Diagnostic, Span, SpanId, Token, TokenKind};

const OPERATORS: &[u8] = b"+-*/%^!&|=<>@.,;:#$?~";

/// `record` is given each token's line, column and width, and names its span.
pub(crate) fn lex(text: &str, record: &mut dyn FnMut(u32, u32, u32) -> SpanId) -> Result<Vec<Token>, Diagnostic> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut lexer = Lexer { text, bytes: text.as_bytes(), at: 0 };
    let (mut tokens, mut line, mut column) = (Vec::new(), 1, 1);
    while lexer.at < text.len() {
        let (start, start_line, start_column) = (lexer.at, line, column);
        let kind = lexer.token();
        let piece = &text[start..lexer.at];
        match piece.rfind('\n') {
            Some(last) => {
                line += piece.matches('\n').count() as u32;
                column = piece[last..].chars().count() as u32;
            }
            None => column += piece.chars().count() as u32,
        }
        let width = if line == start_line { column - start_column } else { 1 };
        match kind {
            Ok(None) => {}
            Ok(Some(kind)) => tokens.push(Token { kind, span: record(start_line, start_column, width) }),
            Err(message) => return Err(Diagnostic::new(Span::from(record(start_line, start_column, 1)), message)),
        }
    }
    Ok(tokens)
}

/// The bytes of each token, and with `None` of each comment and run of blanks. It is `None` where [`lex`] has an error.
#[cfg(feature = "editor")]
pub fn pieces(text: &str) -> Option<Vec<(std::ops::Range<usize>, Option<TokenKind>)>> {
    let (mut lexer, mut pieces) = (Lexer { text, bytes: text.as_bytes(), at: 0 }, Vec::new());
    while lexer.at < text.len() {
        let (start, kind) = (lexer.at, lexer.token().ok()?);
        pieces.push((start..lexer.at, kind));
    }
    Some(pieces)
}

struct Lexer<'a> {
    text: &'a str,
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Lexer<'a> {
    fn peek(&self, ahead: usize) -> u8 {
        if self.at + ahead < self.bytes.len() { self.bytes[self.at + ahead] } else { 0 }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn next_char(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|c| self.at += c.len_utf8())
    }

    /// Consumes one token, or a comment or a run of blanks, for which it gives `None`.
    fn token(&mut self) -> Result<Option<TokenKind>, String> {
        let (start, first) = (self.at, self.peek(0));
        Ok(Some(match first {
            b' ' | b'\t' | b'\r' | b'\n' => {
                while matches!(self.peek(0), b' ' | b'\t' | b'\r' | b'\n') {
                    self.at += 1;
                }
                return Ok(None);
            }
            b'/' if self.peek(1) == b'/' => {
                let line = self.rest().split('\n').next().unwrap_or_default();
                self.at += line.len();
                let doc = line.strip_prefix("///").filter(|doc| !doc.starts_with('/'));
                return Ok(doc.map(|doc| TokenKind::Doc(doc.trim_end_matches('\r').into())));
            }
            b'/' if self.peek(1) == b'*' => return self.block_comment(),
            b'"' => TokenKind::Text(self.string()?),
            b'0'..=b'9' => {
                self.number();
                TokenKind::Number(self.text[start..self.at].into())
            }
            b'(' | b')' | b'[' | b']' | b'{' | b'}' => {
                self.at += 1;
                TokenKind::Punct { character: first as char, joint: false }
            }
            _ if !first.is_ascii_alphabetic() && OPERATORS.contains(&first) => {
                self.at += 1;
                TokenKind::Punct { character: first as char, joint: OPERATORS.contains(&self.peek(0)) }
            }
            _ => {
                if first == b'r' && self.peek(1) == b'#' && self.peek(2).is_ascii_alphabetic() {
                    self.at += 2;
                }
                match self.next_char().unwrap_or_default() {
                    c if c.is_alphabetic() || c == '_' => self.word(),
                    c if c.is_whitespace() => return Ok(None),
                    '\'' => return Err("unexpected `'`: text is written in double quotes".into()),
                    c => return Err(format!("unexpected character `{}`", c.escape_debug())),
                }
                TokenKind::Ident(self.text[start..self.at].into())
            }
        }))
    }

    fn word(&mut self) {
        loop {
            match self.peek(0) {
                b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' => self.at += 1,
                0x80.. if self.rest().starts_with(|c: char| c.is_alphabetic()) => drop(self.next_char()),
                _ => return,
            }
        }
    }

    fn digits(&mut self) {
        while matches!(self.peek(0), b'0'..=b'9' | b'_') {
            self.at += 1;
        }
    }

    fn number(&mut self) {
        self.digits();
        // A point belongs to the number unless it begins a range, a field or a method.
        if self.peek(0) == b'.' && !matches!(self.peek(1), b'.' | b'_' | b'a'..=b'z' | b'A'..=b'Z' | 0x80..) {
            self.at += 1;
            self.digits();
        }
        if matches!(self.peek(0), b'e' | b'E') && matches!(self.peek(1), b'+' | b'-') {
            self.at += 2;
        }
        self.word();
    }

    fn block_comment(&mut self) -> Result<Option<TokenKind>, String> {
        let (start, mut depth) = (self.at, 0);
        loop {
            match (self.peek(0), self.peek(1)) {
                (b'/', b'*') => (depth, self.at) = (depth + 1, self.at + 2),
                (b'*', b'/') => (depth, self.at) = (depth - 1, self.at + 2),
                _ if self.at == self.bytes.len() => return Err("this comment is never closed".into()),
                _ => self.at += 1,
            }
            if depth == 0 {
                let doc = self.text[start + 2..self.at - 2].strip_prefix('*');
                let doc = doc.filter(|doc| !doc.is_empty() && !doc.starts_with('*'));
                return Ok(doc.map(|doc| TokenKind::Doc(doc.replace('\r', "").into())));
            }
        }
    }

    fn string(&mut self) -> Result<Arc<str>, String> {
        self.at += 1;
        let mut contents = String::new();
        loop {
            match self.next_char().ok_or("this string is never closed")? {
                '"' => return Ok(contents.into()),
                '\r' => {}
                '\\' => match self.next_char().unwrap_or_default() {
                    'n' => contents.push('\n'),
                    'r' => contents.push('\r'),
                    't' => contents.push('\t'),
                    '0' => contents.push('\0'),
                    c @ ('\\' | '"' | '\'') => contents.push(c),
                    '\r' | '\n' => self.at = self.text.len() - self.rest().trim_start().len(),
                    c => return Err(format!("unknown escape `\\{}` in this string", c.escape_debug())),
                },
                c => contents.push(c),
            }
        }
    }
}
