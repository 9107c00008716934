//! How far each line is indented, and printing the tokens.

use super::breaks::HEADERS;
use super::spacing::has_space_before;
use super::tokens::{Group, Role, Token};
use super::{INDENT, Margin};

/// A bracket that is open.
struct Level {
    /// The indentation of its elements.
    inner: usize,
    /// Whether its elements start on lines of their own, so that a line which continues one goes deeper.
    is_broken: bool,
    /// The indentation of the line with the `if` or `fn` whose block is still to come.
    header: Option<usize>,
}

/// For each token, the indentation of a line that it began, in steps.
pub(super) fn indents(tokens: &[Token<'_>]) -> Vec<usize> {
    let (mut level, mut outer) = (Level { inner: 0, is_broken: true, header: None }, Vec::new());
    let (mut indents, mut line) = (Vec::with_capacity(tokens.len()), 0);
    for (at, token) in tokens.iter().enumerate() {
        if token.begins_element {
            level.header = None;
        }
        let indent = match (token.role, level.header) {
            (Role::Close(_), _) => level.inner - 1,
            (Role::Open(Group::Block), Some(header)) => header,
            (Role::End, _) => 0,
            _ => level.inner + usize::from(level.is_broken && !token.begins_element),
        };
        indents.push(indent);
        if token.is_after_break() {
            line = indent;
        }
        match token.role {
            Role::Open(group) => {
                let anchor = level.header.take_if(|_| group == Group::Block).unwrap_or(line);
                let opened = Level { inner: anchor + 1, is_broken: tokens[at + 1].is_after_break(), header: None };
                outer.push(std::mem::replace(&mut level, opened));
            }
            Role::Close(_) => level = outer.pop().expect("`roles` has paired the brackets"),
            // The guard of an arm has no block.
            _ if token.text == "=>" => level.header = None,
            _ if HEADERS.contains(&token.text) => level.header = Some(line),
            _ => {}
        }
    }
    indents
}

/// The text, with no line break at its end.
pub(super) fn print(tokens: &[Token<'_>], margin: Margin<'_>) -> String {
    let mut text = String::new();
    let mut put = |piece: &str, breaks: u8, indent: usize, space: bool| {
        if breaks > 0 {
            text.extend([&"\n".repeat(breaks.into()), margin.indent, &" ".repeat(INDENT * indent)]);
        } else if space && !text.is_empty() {
            text.push(' ');
        }
        text += piece;
    };
    for (at, (token, indent)) in tokens.iter().zip(indents(tokens)).enumerate() {
        if token.is_verbatim {
            put(&[token.gap, token.text].concat(), 0, 0, false);
            continue;
        }
        let closes = matches!(token.role, Role::Close(_));
        let mut space = at > 0 && has_space_before(tokens, at);
        for (number, comment) in token.comments.iter().enumerate() {
            // Only `f(/* this */ x)` touches what comes before it.
            let touches = number == 0 && at > 0 && matches!(tokens[at - 1].text, "(" | "[") && !token.is_after_break();
            put(comment.text, comment.breaks, indent + usize::from(closes), !touches);
            space = !matches!(token.text, "," | ";" | ")" | "]" | "");
        }
        put(token.text, token.breaks, indent, space);
    }
    text
}
