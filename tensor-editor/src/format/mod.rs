//! `tensor fmt`. It changes only the white space between tokens, and keeps the author's line breaks where they are tidy.
//!
//! It works on tokens and brackets, so it needs to know little of the grammar. The parser is its judge: a text with a
//! syntax error is not formatted, and the result must parse to the same tree.

mod breaks;
mod lines;
mod roles;
mod spacing;
mod tokens;
mod wrap;

use tensor_ir::syntax::outline;

use crate::blocks;
use crate::files::is_rust;

/// The longest line that is not wrapped, in characters.
const WIDTH: usize = 120;
const INDENT: usize = 4;

/// Formats a file of either kind, going by its name.
pub fn format_file(name: &str, text: &str) -> Result<String, String> {
    if is_rust(name) { format_rust(name, text) } else { format_tensor(name, text) }
}

/// Formats a `.tensor` file. An error is one or more lines that begin with `name`.
pub fn format_tensor(name: &str, text: &str) -> Result<String, String> {
    let source = text.strip_prefix('\u{feff}').unwrap_or(text);
    let byte_order_mark = &text[..text.len() - source.len()];
    let formatted = format(&Source { name, text: source, whole: text, start: byte_order_mark.len(), margin: None })?;
    Ok(format!("{byte_order_mark}{formatted}"))
}

/// Formats the `tensor!` blocks of a Rust file, and leaves the rest as it is.
pub fn format_rust(name: &str, text: &str) -> Result<String, String> {
    let (mut result, mut done) = (String::new(), 0);
    for block in blocks::find(name, text)?.into_iter().filter(|block| !block.is_skipped) {
        let start = block.range.start;
        result += &text[done..start];
        let line = &result[result.rfind('\n').map_or(0, |end| end + 1)..];
        let margin = Margin { indent: &line[..line.len() - line.trim_start().len()], column: line.chars().count() };
        done = block.range.end;
        let formatted = format(&Source { name, text: &text[block.range], whole: text, start, margin: Some(margin) })?;
        result += &formatted;
    }
    Ok(result + &text[done..])
}

/// A whole `.tensor` file, or a block with its brackets.
struct Source<'a> {
    name: &'a str,
    text: &'a str,
    /// The file, and where `text` starts in it.
    whole: &'a str,
    start: usize,
    /// For a block.
    margin: Option<Margin<'a>>,
}

/// How a block sits in its Rust file.
#[derive(Clone, Copy, Default)]
struct Margin<'a> {
    /// That of the line on which it starts.
    indent: &'a str,
    /// The characters before it on that line.
    column: usize,
}

fn format(source: &Source<'_>) -> Result<String, String> {
    let text = source.text.replace("\r\n", "\n");
    let is_block = source.margin.is_some();
    let tokens = tokens::split(&text);
    if tokens.as_deref().is_some_and(tokens::skips_file) {
        return Ok(source.text.into());
    }
    let before = outline(source.name, &items(&text, is_block)).map_err(|_| source.mistakes())?;
    let mut tokens = tokens.and_then(|tokens| roles::assign(tokens, is_block)).ok_or_else(|| source.failure())?;
    let margin = source.margin.unwrap_or_default();
    // Each round of wrapping opens up one more level of a long line.
    breaks::tidy(&mut tokens);
    while wrap::long_lines(&mut tokens, margin) {
        breaks::tidy(&mut tokens);
    }
    let mut formatted = lines::print(&tokens, margin);
    if !is_block && !formatted.is_empty() {
        formatted.push('\n');
    }
    if outline(source.name, &items(&formatted, is_block)) != Ok(before) {
        return Err(source.failure());
    }
    let uses_crlf = source.whole.find('\n').is_some_and(|end| source.whole[..end].ends_with('\r'));
    Ok(if uses_crlf { formatted.replace('\n', "\r\n") } else { formatted })
}

/// What the parser is to read.
fn items(text: &str, is_block: bool) -> String {
    if is_block { blocks::items(text) } else { text.into() }
}

impl Source<'_> {
    /// The syntax errors, at their lines and columns in the file.
    fn mistakes(&self) -> String {
        let range = self.start..self.start + self.text.len();
        let placed = if self.margin.is_some() { blocks::placed(self.whole, range) } else { self.text.into() };
        outline(self.name, &placed).err().unwrap_or_else(|| self.failure())
    }

    fn failure(&self) -> String {
        format!(
            "{}: error: the formatter cannot lay this out without changing its meaning, so it is left as it is\n",
            self.name
        )
    }
}
