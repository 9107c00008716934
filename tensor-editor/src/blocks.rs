//! Finding the `tensor!` blocks of a Rust file.

use std::ops::Range;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use tensor_ir::syntax::pieces;

pub(crate) struct Block {
    /// Its bytes, with its brackets.
    pub(crate) range: Range<usize>,
    /// Whether `#[rustfmt::skip]` stands before it.
    pub(crate) is_skipped: bool,
}

/// In order. One inside `macro_rules!` or `quote!` is only a template, and is left out. `name` is for the error.
pub(crate) fn find(name: &str, text: &str) -> Result<Vec<Block>, String> {
    if !text.contains("tensor!") {
        return Ok(Vec::new());
    }
    let blocks = text.parse().map(search).map_err(|error: proc_macro2::LexError| {
        let place = error.span().start();
        format!("{name}:{}:{}: error: this is not valid Rust\n", place.line, place.column + 1)
    });
    // The library keeps each text that it has read, for the sake of spans, until it is told that none is left.
    proc_macro2::extra::invalidate_current_thread_spans();
    blocks
}

/// What the parser is to read of a block's text. The macro itself takes its brackets and its `#![aot]`, so they become
/// blanks.
pub(crate) fn items(block: &str) -> String {
    let mut items = format!(" {}", &block[1..block.len() - 1]);
    let mut tokens = pieces(&items).unwrap_or_default();
    tokens.retain(|(_, kind)| kind.is_some());
    for five in tokens.windows(5) {
        if five.iter().map(|(range, _)| &items[range.clone()]).eq(["#", "!", "[", "aot", "]"]) {
            five.iter().for_each(|(range, _)| items.replace_range(range.clone(), &" ".repeat(range.len())));
        }
    }
    items
}

/// The same, at the lines and columns that the block has in its file.
pub(crate) fn placed(file: &str, block: Range<usize>) -> String {
    let before = file[..block.start].trim_start_matches('\u{feff}');
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count();
    "\n".repeat(before.matches('\n').count()) + &" ".repeat(column) + &items(&file[block])
}

fn search(file: TokenStream) -> Vec<Block> {
    let (mut blocks, mut pending) = (Vec::new(), vec![file]);
    while let Some(stream) = pending.pop() {
        let tokens: Vec<TokenTree> = stream.into_iter().collect();
        for (at, token) in tokens.iter().enumerate() {
            let TokenTree::Group(group) = token else { continue };
            match &tokens[..at] {
                [before @ .., TokenTree::Ident(name), bang] if name == "tensor" && is_punct(bang, '!') => {
                    blocks.push(Block { range: group.span().byte_range(), is_skipped: ends_with_skip(before) });
                }
                [.., TokenTree::Ident(name), bang] if is_punct(bang, '!') && name.to_string().contains("quote") => {}
                [.., TokenTree::Ident(name), _, TokenTree::Ident(_)] if name == "macro_rules" => {}
                _ => pending.push(group.stream()),
            }
        }
    }
    blocks.sort_by_key(|block| block.range.start);
    blocks
}

fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

/// `before` is what precedes the macro's name: perhaps attributes, and then perhaps a path.
fn ends_with_skip(mut before: &[TokenTree]) -> bool {
    loop {
        before = match before {
            [rest @ .., TokenTree::Ident(_), a, b] if is_punct(a, ':') && is_punct(b, ':') => rest,
            [rest @ .., hash, TokenTree::Group(body)]
                if is_punct(hash, '#') && body.delimiter() == Delimiter::Bracket =>
            {
                if body.stream().into_iter().map(|token| token.to_string()).eq(["rustfmt", ":", ":", "skip"]) {
                    return true;
                }
                rest
            }
            _ => return false,
        };
    }
}
