//! Where to break a line that is too long.

use std::ops::Range;

use super::breaks::{break_elements, break_group, children};
use super::lines::indents;
use super::spacing::has_space_before;
use super::tokens::{Group, Role, Token};
use super::{INDENT, Margin, WIDTH};

/// The operators that a line may be broken before, those that bind least first.
const OPERATORS: [&[&str]; 6] = [&["||"], &["&&"], &["|"], &["&"], &["+", "-"], &["*", "/", "%"]];
/// The fewest method calls that get a line each. For fewer, breaking the arguments reads better.
const MIN_CHAIN: usize = 3;

/// Breaks each long line at its outermost level. Returns whether any was broken.
pub(super) fn long_lines(tokens: &mut [Token<'_>], margin: Margin<'_>) -> bool {
    let count_breaks = |tokens: &[Token<'_>]| tokens.iter().filter(|token| token.is_after_break()).count();
    let (indents, before, end) = (indents(tokens), count_breaks(tokens), tokens.len() - 1);
    let mut starts: Vec<usize> = (0..end).filter(|&at| at == 0 || tokens[at].is_after_break()).collect();
    starts.push(end);
    for pair in starts.windows(2) {
        let (line, indent) = (pair[0]..pair[1], margin.indent.len() + INDENT * indents[pair[0]]);
        let taken = if line.start == 0 { margin.column } else { indent };
        if taken + width(tokens, line.clone()) > WIDTH {
            wrap(tokens, line, WIDTH.saturating_sub(indent));
        }
    }
    count_breaks(tokens) > before
}

/// Comments do not count, since they are never wrapped.
fn width(tokens: &[Token<'_>], line: Range<usize>) -> usize {
    let spaces = line.clone().skip(1).filter(|&at| has_space_before(tokens, at)).count();
    spaces + tokens[line].iter().map(|token| token.text.chars().count()).sum::<usize>()
}

/// `room` is the width that is left after the line's indentation.
fn wrap(tokens: &mut [Token<'_>], line: Range<usize>, room: usize) {
    let outermost = children(tokens, line.start, line.end);
    let those = |test: &dyn Fn(usize) -> bool| outermost.iter().copied().filter(|&at| test(at)).collect::<Vec<_>>();
    // A group that is broken already has nothing more on this line.
    let groups = those(&|at| matches!(tokens[at].role, Role::Open(_)) && at + 1 < line.end.min(tokens[at].partner));
    let with_role =
        |group| groups.iter().copied().filter(|&at| tokens[at].role == Role::Open(group)).collect::<Vec<_>>();
    let (blocks, lists, generics) = (with_role(Group::Block), with_role(Group::List), with_role(Group::Generics));
    let is_function = outermost.iter().any(|&at| tokens[at].text == "fn");
    let value = those(&|at| tokens[at].text == "=" && at + 1 < line.end).first().map(|equals| equals + 1);
    let mut levels = OPERATORS.iter().map(|level| {
        those(&|at| at > line.start && tokens[at].role == Role::Binary && level.contains(&tokens[at].text))
    });
    let operators = levels.find(|found| !found.is_empty());
    let is_call = |at: usize| tokens[at].text == "." && tokens.get(at + 2).is_some_and(|next| next.text == "(");
    let calls = those(&|at| at > line.start && is_call(at));
    let is_row = outermost.iter().any(|&at| at > line.start && tokens[at].begins_element && tokens[at - 1].text == ",");
    let length = |&opener: &usize| width(tokens, opener..line.end.min(tokens[opener].partner));
    let longest = |openers: &[usize]| openers.iter().copied().max_by_key(length);

    if is_row {
        break_row(tokens, line, room);
    } else if !blocks.is_empty() {
        blocks.into_iter().for_each(|opener| break_group(tokens, opener));
    } else if let Some(value) = value.filter(|&value| fits_alone(tokens, value..line.end, room)) {
        tokens[value].break_before();
    } else if let Some(places) = operators.or((calls.len() >= MIN_CHAIN).then_some(calls)) {
        places.into_iter().for_each(|at| tokens[at].break_before());
    } else if let Some(opener) =
        lists.first().copied().filter(|_| is_function).or(longest(&lists)).or(longest(&generics))
    {
        break_group(tokens, opener);
        break_row(tokens, opener + 1..tokens[opener].partner, room.saturating_sub(INDENT));
    }
}

/// Whether the rest of a statement or a field fits on one continued line.
fn fits_alone(tokens: &[Token<'_>], rest: Range<usize>, room: usize) -> bool {
    matches!(tokens[rest.end - 1].text, ";" | ",") && INDENT + width(tokens, rest) <= room
}

/// Gives each element a line, or fills the lines if all are numbers.
fn break_row(tokens: &mut [Token<'_>], row: Range<usize>, room: usize) {
    if !tokens[row.clone()].iter().all(|token| token.role == Role::Literal || matches!(token.text, "," | "-")) {
        return break_elements(tokens, row.start, row.end);
    }
    let mut starts: Vec<usize> = row.clone().filter(|&at| tokens[at].begins_element).collect();
    starts.push(row.end);
    let mut used = 0;
    for pair in starts.windows(2) {
        let needed = width(tokens, pair[0]..pair[1]);
        if used > 0 && used + needed > room {
            tokens[pair[0]].break_before();
            used = 0;
        }
        used += needed + 1;
    }
}
