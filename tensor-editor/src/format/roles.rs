//! Joins characters into operators, pairs brackets, and tells `a < b` from `Linear<A, B>` and `a | b` from `|x| x`.

use super::tokens::{Group, Role, Token};

/// The longer before the shorter.
const OPERATORS: [&str; 23] = [
    "<<=", ">>=", "..=", "..", "::", "->", "=>", "==", "!=", "<=", ">=", "&&", "||", "<<", ">>", "+=", "-=", "*=",
    "/=", "%=", "&=", "|=", "^=",
];
/// Those after which an operand begins. `self` and `true` are operands themselves.
const KEYWORDS: [&str; 18] = [
    "as", "const", "else", "fn", "for", "if", "impl", "in", "let", "loop", "match", "move", "mut", "pub", "return",
    "struct", "type", "while",
];
/// A statement that begins with one of these ends with its block.
const BLOCK_STARTS: [&str; 6] = ["if", "for", "while", "loop", "match", "{"];
/// How many tokens ahead the `>` of a `<` is looked for, so that many comparisons do not take quadratic time.
const MAX_GENERICS: usize = 512;
/// The parser's limit is far lower, but it passes over the inside of `Fn(..)` and of some attributes.
const MAX_DEPTH: usize = 256;

/// A bracket that is open.
struct Level {
    opener: usize,
    group: Group,
    /// Whether the current statement ends with its block.
    ends_with_block: bool,
    /// How many of its `if`s, `for`s and the like still wait for their block. There are two in `for x in if a {`.
    headers: usize,
}

impl Level {
    fn new(opener: usize, group: Group) -> Level {
        Level { opener, group, ends_with_block: false, headers: 0 }
    }
}

struct Reader<'a> {
    /// What `tokens::split` gave, last first.
    ahead: Vec<Token<'a>>,
    done: Vec<Token<'a>>,
    levels: Vec<Level>,
}

/// The first token of a block is its bracket. `None` if the brackets do not pair up.
pub(super) fn assign(mut tokens: Vec<Token<'_>>, is_block: bool) -> Option<Vec<Token<'_>>> {
    tokens.reverse();
    let file = Level::new(usize::MAX, Group::Block);
    let mut reader = Reader { ahead: tokens, done: Vec::new(), levels: vec![file] };
    while let Some(mut token) = reader.ahead.pop() {
        token.begins_element = reader.begins_element(&token);
        let follows_arrow = reader.last(0) == "=>";
        let level = reader.levels.last_mut()?;
        if token.begins_element || follows_arrow {
            level.ends_with_block = level.group == Group::Block && BLOCK_STARTS.contains(&token.text);
            level.headers = 0;
        }
        token.role = match token.role {
            _ if is_block && reader.done.is_empty() => Role::Open(Group::Block),
            Role::Word if KEYWORDS.contains(&token.text) && reader.last(0) != "." => Role::Keyword,
            Role::Binary => reader.punctuation(&mut token)?,
            role => role,
        };
        reader.push(token)?;
    }
    let mut tokens = (reader.levels.len() == 1).then_some(reader.done)?;
    mark_verbatim(&mut tokens);
    Some(tokens)
}

impl<'a> Reader<'a> {
    /// The text of the token `back` before the last one.
    fn last(&self, back: usize) -> &'a str {
        self.done.iter().rev().nth(back).map_or("", |token| token.text)
    }

    fn group(&self) -> Group {
        self.levels.last().map_or(Group::Block, |level| level.group)
    }

    fn push(&mut self, mut token: Token<'a>) -> Option<()> {
        token.partner = self.done.len();
        let continues_header = token.text == "if" && self.last(0) == "else";
        let headers = &mut self.levels.last_mut()?.headers;
        match token.role {
            Role::Keyword if token.text == "else" || BLOCK_STARTS.contains(&token.text) && !continues_header => {
                *headers += 1
            }
            Role::Open(Group::Block) => *headers = headers.saturating_sub(1),
            _ => {}
        }
        match token.role {
            Role::Open(_) if self.levels.len() > MAX_DEPTH => return None,
            Role::Open(group) => self.levels.push(Level::new(token.partner, group)),
            Role::Close(_) => {
                let opener = self.levels.pop()?.opener;
                self.done.get_mut(opener)?.partner = std::mem::replace(&mut token.partner, opener);
            }
            _ => {}
        }
        self.done.push(token);
        Some(())
    }

    fn begins_element(&self, token: &Token<'_>) -> bool {
        let Some(last) = self.done.last() else { return true };
        match last.role {
            Role::Open(_) | Role::Close(Group::Attribute) => true,
            Role::Separator => last.text != ":",
            Role::Close(Group::Block) if self.group() == Group::Block => match token.text {
                "else" | "as" | "in" | "." | "," | ";" | "=" => false,
                "{" if self.levels.last().is_some_and(|level| level.headers > 0) => false,
                _ if self.levels.last().is_some_and(|level| level.ends_with_block) => true,
                // After an item. An `if` here is the guard of a struct's pattern.
                text => text == "#" || token.role == Role::Word && text != "if",
            },
            _ => false,
        }
    }

    /// The role of the operator that begins with `token`, which is made to hold all of it.
    fn punctuation(&mut self, token: &mut Token<'a>) -> Option<Role> {
        let follows_operand = !token.begins_element && self.done.last().is_some_and(Token::ends_operand);
        Some(match token.text {
            "[" if self.last(0) == "#" || (self.last(1), self.last(0)) == ("#", "!") => Role::Open(Group::Attribute),
            "{" if self.last(0) != "::" => Role::Open(Group::Block),
            "{" | "(" | "[" => Role::Open(Group::List),
            ")" | "]" | "}" => {
                // What was taken for a bracket and is never closed is an operator after all.
                while matches!(self.group(), Group::Generics | Group::Pipes) {
                    self.done[self.levels.pop()?.opener].role = Role::Binary;
                }
                Role::Close(self.group())
            }
            "<" if self.opens_generics() => Role::Open(Group::Generics),
            ">" if self.group() == Group::Generics => Role::Close(Group::Generics),
            "|" if self.group() == Group::Pipes => Role::Close(Group::Pipes),
            "|" if !follows_operand && !self.done.last().is_some_and(|last| last.role == Role::Range) => {
                Role::Open(Group::Pipes)
            }
            "&" | "*" | "!" | "#" if !follows_operand => Role::Prefix,
            _ => {
                self.extend_operator(token);
                match token.text {
                    "," | ";" | ":" => Role::Separator,
                    "." | "::" | "!" => Role::Joint,
                    ".." | "..=" => Role::Range,
                    "-" if !follows_operand => Role::Prefix,
                    _ => Role::Binary,
                }
            }
        })
    }

    fn extend_operator(&mut self, token: &mut Token<'a>) {
        let touching =
            self.ahead.iter().rev().take(2).take_while(|next| next.role == Role::Binary && next.gap.is_empty());
        let characters: String = [token.text].into_iter().chain(touching.map(|next| next.text)).collect();
        if let Some(operator) = OPERATORS.iter().find(|operator| characters.starts_with(**operator)) {
            token.text = operator;
            self.ahead.truncate(self.ahead.len() + 1 - operator.len());
        }
    }

    /// Whether the `<` just read opens generics. In an expression they follow `::`. In a type no operand follows their `>`,
    /// where one follows that of `f(a < b, c > d)`.
    fn opens_generics(&self) -> bool {
        let name = self.last(0);
        if matches!(name, "::" | "impl") || matches!(self.last(1), "fn" | "struct" | "type") {
            return true;
        } else if self.done.last().is_none_or(|last| last.role != Role::Word) {
            return false;
        }
        let (mut angles, mut brackets, mut previous) = (1, 0, "<");
        let mut ahead = self.ahead.iter().rev().take(MAX_GENERICS).peekable();
        while let Some(token) = ahead.next() {
            match token.text {
                "<" | "=" if previous == "<" => return false,
                "(" | "[" => brackets += 1,
                "{" if brackets > 0 || matches!(previous, "<" | "," | "=") => brackets += 1,
                ")" | "]" | "}" if brackets > 0 => brackets -= 1,
                _ if brackets > 0 => {}
                ")" | "]" | "{" | "}" | ";" => return false,
                ">" if previous == "=" => return false,
                "<" => angles += 1,
                ">" if previous == "-" => {}
                ">" if angles > 1 => angles -= 1,
                ">" => {
                    while ahead.next_if(|next| next.text == ">").is_some() {}
                    return ahead.next().is_none_or(|next| match next.text {
                        // `a < b && c >= d`, or `let x: Linear<2, 2>= y`.
                        "=" if next.gap.is_empty() => {
                            name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase)
                        }
                        text => text.is_empty() || ["=", ",", ";", ":", ")", "]", "{", "}", "|"].contains(&text),
                    });
                }
                _ => {}
            }
            previous = token.text;
        }
        false
    }
}

/// Marks what follows each `#[rustfmt::skip]`, but for its first token, which is indented as usual.
fn mark_verbatim(tokens: &mut [Token<'_>]) {
    const SKIP: [&str; 6] = ["#", "[", "rustfmt", "::", "skip", "]"];
    let mut at = 0;
    while at < tokens.len() {
        if !tokens[at..].iter().take(SKIP.len()).map(|token| token.text).eq(SKIP) {
            at += 1;
            continue;
        }
        let first = at + SKIP.len();
        let is_next = |at: usize| tokens[at].begins_element && tokens[at - 1].role != Role::Close(Group::Attribute);
        at = first;
        while !matches!(tokens[at].role, Role::Close(_) | Role::End) && !is_next(at) {
            at = tokens[at].partner + 1;
        }
        tokens[first..at].iter_mut().skip(1).for_each(|token| token.is_verbatim = true);
    }
}
