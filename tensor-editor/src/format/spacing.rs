//! Whether two tokens on one line have a space between them.

use super::tokens::{Group, Role, Token};

/// For the token at `at`, which is not the first.
pub(super) fn has_space_before(tokens: &[Token<'_>], at: usize) -> bool {
    let (last, token) = (&tokens[at - 1], &tokens[at]);
    // Without their spaces, `1. .abs()` and `x.0 .1` would be other tokens.
    let meets_number = last.role == Role::Literal && token.text.starts_with('.') && !token.gap.is_empty();
    if meets_number && (last.text.ends_with('.') || token.text == "." && tokens[at + 1].role == Role::Literal) {
        return true;
    }
    match (last.role, token.role) {
        (Role::Open(_), Role::Close(_)) | (_, Role::End) => false,
        // The parentheses of `tensor!(..)` hold a block too.
        (Role::Open(Group::Block), _) => last.text == "{",
        (_, Role::Close(Group::Block)) => token.text == "}",
        (Role::Open(_) | Role::Prefix | Role::Joint, _) | (_, Role::Close(_) | Role::Separator) => false,
        (Role::Binary | Role::Separator, _) | (_, Role::Binary | Role::Open(Group::Block)) => true,
        (Role::Range, role) => role == Role::Keyword,
        (_, Role::Open(Group::Generics)) => false,
        (Role::Keyword, _) => !(matches!(last.text, "pub" | "fn") && token.text == "("),
        (_, Role::Open(Group::List) | Role::Joint | Role::Range) => token.begins_element || !last.ends_operand(),
        _ => true,
    }
}
