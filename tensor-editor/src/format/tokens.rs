//! The tokens of a source, each with the comments and line breaks before it.

use tensor_ir::syntax::{TokenKind, pieces};

/// What a token does, as far as its layout depends on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// A name.
    Word,
    Keyword,
    Literal,
    /// An operator with a space on each side. So are `=`, `->` and `=>`.
    Binary,
    /// An operator that touches what follows it, such as `-`, `&` or `#`.
    Prefix,
    /// `..` or `..=`.
    Range,
    /// `.`, `::`, or the `!` of a macro, which join their neighbours.
    Joint,
    /// `,`, `;` or `:`.
    Separator,
    Open(Group),
    Close(Group),
    /// After the last token, to hold the comments there.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Group {
    /// Braces around statements, items, fields or arms.
    Block,
    /// Parentheses, square brackets, or the braces of a `use`.
    List,
    Attribute,
    Generics,
    /// A closure's parameters.
    Pipes,
}

pub(super) struct Comment<'a> {
    pub(super) text: &'a str,
    /// As for a token.
    pub(super) breaks: u8,
}

pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    pub(super) role: Role,
    pub(super) comments: Vec<Comment<'a>>,
    /// Line breaks since the last comment or token: 0, 1, or 2 for a blank line.
    pub(super) breaks: u8,
    /// All that lies between it and the token before it.
    pub(super) gap: &'a str,
    /// For a bracket, the position of the other one. Otherwise its own.
    pub(super) partner: usize,
    /// Whether it begins an item, a statement, a field, an arm or an element of a list.
    pub(super) begins_element: bool,
    /// Under `#[rustfmt::skip]`, where the gap is printed as it is.
    pub(super) is_verbatim: bool,
}

impl Token<'_> {
    /// Whether a line ends anywhere between the last token and this one.
    pub(super) fn is_after_break(&self) -> bool {
        self.breaks > 0 || self.comments.iter().any(|comment| comment.breaks > 0)
    }

    /// Starts a line with it, and with any `/* */` just before it.
    pub(super) fn break_before(&mut self) {
        match self.comments.first_mut().map(|comment| comment.breaks) {
            _ if self.is_after_break() || self.is_verbatim => {}
            Some(_) if !matches!(self.role, Role::Close(_)) => self.comments[0].breaks = 1,
            _ => self.breaks = 1,
        }
    }

    pub(super) fn ends_operand(&self) -> bool {
        match self.role {
            Role::Close(group) => !matches!(group, Group::Attribute | Group::Pipes),
            role => matches!(role, Role::Word | Role::Literal),
        }
    }
}

/// Each character of punctuation is a `Binary` token until `roles` has seen it. `None` if the lexer refuses the text.
pub(super) fn split(text: &str) -> Option<Vec<Token<'_>>> {
    let (mut tokens, mut comments, mut breaks, mut last_end) = (Vec::new(), Vec::new(), 0, 0);
    let pieces = pieces(text)?.into_iter().map(|(range, kind)| {
        let role = match kind {
            Some(TokenKind::Ident(_)) => Some(Role::Word),
            Some(TokenKind::Number(_) | TokenKind::Text(_)) => Some(Role::Literal),
            Some(TokenKind::Punct { .. }) => Some(Role::Binary),
            Some(TokenKind::Doc(_)) | None => None,
        };
        (range, role)
    });
    for (range, role) in pieces.chain([(text.len()..text.len(), Some(Role::End))]) {
        let (start, piece) = (range.start, &text[range.clone()]);
        match role {
            None if piece.starts_with('/') => {
                // In a doc comment, blanks at the end of a line are Markdown's line break.
                let is_doc = piece.starts_with("///") || piece.starts_with("//!");
                comments.push(Comment { text: if is_doc { piece } else { piece.trim_end() }, breaks });
                breaks = 0;
            }
            None => breaks = (usize::from(breaks) + piece.matches('\n').count()).min(2) as u8,
            Some(role) => {
                let (comments, gap, partner) = (std::mem::take(&mut comments), &text[last_end..start], tokens.len());
                let (begins_element, is_verbatim) = (false, false);
                tokens.push(Token { text: piece, role, comments, breaks, gap, partner, begins_element, is_verbatim });
                (breaks, last_end) = (0, range.end);
            }
        }
    }
    Some(tokens)
}

/// Whether the tokens hold `#![rustfmt::skip]`.
pub(super) fn skips_file(tokens: &[Token<'_>]) -> bool {
    const SKIP: [&str; 8] = ["#", "!", "[", "rustfmt", ":", ":", "skip", "]"];
    tokens.windows(SKIP.len()).any(|window| window.iter().map(|token| token.text).eq(SKIP))
}
