//! Prints a block's tokens as text, each on its own line and column, and finds the token at a place in that text.
//!
//! The front end reads this text both now and at run time, so every backend sees the same program.

use std::path::PathBuf;

use proc_macro2::{Delimiter, Group, Spacing, Span, TokenStream, TokenTree};
use syn::{Expr, ExprLit, Lit, MetaNameValue};

/// A line and a column, both from 1. Columns count characters.
pub type LineColumn = (u32, u32);

pub struct Text {
    /// The Rust file that holds the block.
    pub file: String,
    /// Where that file can be read, if anywhere.
    pub path: Option<PathBuf>,
    pub text: String,
    /// Where each token starts in `text`, in order.
    starts: Vec<(LineColumn, Span)>,
    cursor: LineColumn,
    /// Whether the last token is punctuation that forms one operator with the next.
    joint: bool,
}

impl Text {
    pub fn new(tokens: TokenStream) -> Text {
        let first = tokens.clone().into_iter().next().map_or_else(Span::call_site, |token| token.span());
        let (file, path) = (first.unwrap().file(), first.unwrap().local_file());
        let mut text = Text { file, path, text: String::new(), starts: Vec::new(), cursor: (1, 1), joint: false };
        text.print(tokens);
        text
    }

    /// Where the first token starts, and where the last ends.
    pub fn extent(&self) -> (LineColumn, LineColumn) {
        (self.starts.first().map_or(self.cursor, |(start, _)| *start), self.cursor)
    }

    /// The last token that starts at or before `place`.
    pub fn span_at(&self, place: LineColumn) -> Span {
        let after = self.starts.partition_point(|(start, _)| *start <= place);
        self.starts.get(after.saturating_sub(1)).map_or_else(Span::call_site, |(_, span)| *span)
    }

    fn print(&mut self, tokens: TokenStream) {
        let mut tokens = tokens.into_iter().peekable();
        while let Some(token) = tokens.next() {
            match &token {
                TokenTree::Group(group) => self.group(group),
                TokenTree::Punct(punct) => {
                    if let Some(docs) = tokens.peek().filter(|_| punct.as_char() == '#').and_then(doc_attribute) {
                        docs.split('\n').for_each(|line| self.doc_line(line, punct.span()));
                        tokens.next();
                    } else {
                        self.token(&punct.to_string(), punct.span());
                        self.joint = punct.spacing() == Spacing::Joint;
                    }
                }
                TokenTree::Ident(_) | TokenTree::Literal(_) => self.token(&token.to_string(), token.span()),
            }
        }
    }

    fn group(&mut self, group: &Group) {
        let (open, close) = match group.delimiter() {
            Delimiter::Brace => ("{", "}"),
            Delimiter::Bracket => ("[", "]"),
            Delimiter::Parenthesis => ("(", ")"),
            // A fragment from the user's own `macro_rules!`. An expression has to keep its precedence.
            Delimiter::None if is_binary(group) => ("(", ")"),
            Delimiter::None => return self.print(group.stream()),
        };
        self.token(open, group.span_open());
        self.print(group.stream());
        self.token(close, group.span_close());
    }

    fn doc_line(&mut self, line: &str, span: Span) {
        // Four slashes would make an ordinary comment.
        let gap = if line.starts_with('/') { " " } else { "" };
        self.token(&format!("///{gap}{line}"), span);
        self.push("\n");
    }

    /// Tokens that another macro made may come from anywhere; those that lie behind the cursor follow after a space.
    fn token(&mut self, text: &str, span: Span) {
        let place = (span.unwrap().line() as u32, span.unwrap().column() as u32);
        if !std::mem::take(&mut self.joint) {
            if place.0 > self.cursor.0 {
                self.push(&"\n".repeat((place.0 - self.cursor.0) as usize));
            }
            let gap = if place >= self.cursor { place.1 - self.cursor.1 } else { 1 };
            self.push(&" ".repeat(gap as usize));
        }
        self.starts.push((self.cursor, span));
        self.push(text);
    }

    fn push(&mut self, text: &str) {
        for character in text.chars() {
            let (line, column) = self.cursor;
            self.cursor = if character == '\n' { (line + 1, 1) } else { (line, column + 1) };
        }
        self.text += text;
    }
}

/// The text of `[doc = "…"]`.
fn doc_attribute(token: &TokenTree) -> Option<String> {
    let TokenTree::Group(group) = token else { return None };
    match syn::parse2::<MetaNameValue>(group.stream()).ok()? {
        MetaNameValue { path, value: Expr::Lit(ExprLit { lit: Lit::Str(text), .. }), .. } if path.is_ident("doc") => {
            Some(text.value())
        }
        _ => None,
    }
}

fn is_binary(fragment: &Group) -> bool {
    matches!(syn::parse2(fragment.stream()), Ok(Expr::Binary(_) | Expr::Cast(_) | Expr::Unary(_)))
}
