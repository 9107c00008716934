//! Which of the author's line breaks stay, and which must be added to them.
//!
//! A group of brackets is either on one line or broken: its contents then start on a line of their own, and so does its
//! closing bracket. A broken block has one statement to a line. A broken list keeps its rows, which may be a table's.

use super::tokens::{Group, Role, Token};

/// The words whose block begins on the line where their header ends.
pub(super) const HEADERS: [&str; 10] = ["if", "else", "for", "while", "loop", "match", "fn", "struct", "impl", "mod"];

pub(super) fn tidy(tokens: &mut [Token<'_>]) {
    let end = tokens.len() - 1;
    tidy_contents(tokens, 0, end);
    break_elements(tokens, 0, end);
    tokens[end].breaks = 0;
    *first_breaks(&mut tokens[0]) = 0;
}

/// The positions of the tokens from `start` to `end` that are not inside further brackets, without the closing ones.
pub(super) fn children(tokens: &[Token<'_>], start: usize, end: usize) -> Vec<usize> {
    let next = |&at: &usize| Some(tokens.get(at)?.partner.max(at) + 1);
    std::iter::successors(Some(start), next).take_while(|&at| at < end).collect()
}

/// Tidies the tokens between two brackets. Returns whether a line ends among them.
fn tidy_contents(tokens: &mut [Token<'_>], start: usize, end: usize) -> bool {
    let (mut has_breaks, mut header_is_one_line) = (false, false);
    for at in children(tokens, start, end) {
        let follows_block = at > start && tokens[at - 1].role == Role::Close(Group::Block);
        let token = &mut tokens[at];
        let belongs_to_last_line = match token.role {
            Role::Separator => true,
            Role::Keyword => token.text == "else" && follows_block,
            Role::Open(Group::Block) => header_is_one_line && !token.begins_element,
            _ => false,
        };
        if token.comments.is_empty() && !token.is_verbatim {
            // A blank line may stand only between elements.
            let most = if belongs_to_last_line { 0 } else { 1 + u8::from(token.begins_element) };
            token.breaks = token.breaks.min(most);
        }
        has_breaks |= token.is_after_break();
        header_is_one_line = HEADERS.contains(&token.text) || header_is_one_line && !token.is_after_break();
        if let Role::Open(group) = token.role {
            has_breaks |= tidy_group(tokens, at, group);
        }
    }
    has_breaks
}

/// Returns whether a line ends inside the group.
fn tidy_group(tokens: &mut [Token<'_>], opener: usize, group: Group) -> bool {
    let (first, closer) = (opener + 1, tokens[opener].partner);
    if tokens[closer].is_verbatim {
        return tokens[first..=closer].iter().any(Token::is_after_break);
    } else if first == closer && tokens[closer].comments.is_empty() {
        tokens[closer].breaks = 0;
        return false;
    }
    let has_breaks = tidy_contents(tokens, first, closer);
    let mut elements = children(tokens, first, closer);
    elements.retain(|&at| tokens[at].begins_element);
    let is_broken = tokens[closer].is_after_break()
        || match group {
            Group::Block => has_breaks || elements.iter().skip(1).any(|&at| follows_statement(tokens, at)),
            _ => elements.iter().any(|&at| tokens[at].is_after_break()),
        };
    if is_broken {
        break_group(tokens, opener);
        if group == Group::Block {
            break_elements(tokens, first, closer);
        }
    }
    is_broken || has_breaks
}

/// Whether the element at `at` follows a statement or an item, and not a comma or its own attribute.
fn follows_statement(tokens: &[Token<'_>], at: usize) -> bool {
    matches!(tokens[at - 1].text, ";" | "}")
}

/// Puts the contents and the closing bracket on new lines, with no blank line just inside the brackets.
pub(super) fn break_group(tokens: &mut [Token<'_>], opener: usize) {
    let closer = tokens[opener].partner;
    tokens[opener + 1].break_before();
    tokens[closer].break_before();
    let breaks = first_breaks(&mut tokens[opener + 1]);
    *breaks = (*breaks).min(1);
    tokens[closer].breaks = tokens[closer].breaks.min(1);
}

/// Starts each element on a line of its own. An attribute may share the line of what it is on.
pub(super) fn break_elements(tokens: &mut [Token<'_>], start: usize, end: usize) {
    for at in children(tokens, start, end).into_iter().skip(1) {
        if tokens[at].begins_element && tokens[at - 1].role != Role::Close(Group::Attribute) && tokens[at].text != ";" {
            tokens[at].break_before();
        }
    }
}

/// The line breaks right after the token before this one.
fn first_breaks<'a>(token: &'a mut Token<'_>) -> &'a mut u8 {
    token.comments.first_mut().map_or(&mut token.breaks, |comment| &mut comment.breaks)
}
