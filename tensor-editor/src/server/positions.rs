//! Places as the compiler counts them (from 1, in characters) and as the protocol does (from 0, in UTF-16 units).

use serde_json::{Value, json};
use tensor_ir::syntax::{Location, SourceMap, Span};

use super::documents::{Documents, Name};

/// The compiler does not count it as a column.
const BYTE_ORDER_MARK: char = '\u{feff}';

/// The byte at a protocol's position. One beyond the end of its line is at the end.
pub(super) fn offset(text: &str, position: &Value) -> Option<usize> {
    let (line, mut units) = (position["line"].as_u64()? as usize, position["character"].as_u64()? as usize);
    let start: usize = text.split_inclusive('\n').take(line).map(str::len).sum();
    let mut end = start;
    for character in text[start..].lines().next().unwrap_or_default().chars() {
        let Some(left) = units.checked_sub(character.len_utf16()) else { break };
        (units, end) = (left, end + character.len_utf8());
    }
    Some(end)
}

/// The line that a byte is on, from 0, and what precedes it there.
fn line_before(text: &str, offset: usize) -> (usize, &str) {
    let before = &text[..offset];
    (before.matches('\n').count(), before.rsplit('\n').next().unwrap_or_default())
}

pub(super) fn location_at(file: &Name, text: &str, offset: usize) -> Location {
    let (line, before) = line_before(text, offset);
    let column = before.trim_start_matches(BYTE_ORDER_MARK).chars().count();
    Location { file: file.clone(), line: line as u32 + 1, column: column as u32 + 1 }
}

pub(super) fn position_at(text: &str, offset: usize) -> Value {
    let (line, before) = line_before(text, offset);
    json!({ "line": line, "character": before.encode_utf16().count() })
}

fn position(text: &str, location: &Location) -> Value {
    let line = (location.line as usize).saturating_sub(1);
    let characters = text.lines().nth(line).unwrap_or_default().chars();
    let skipped = usize::from(line == 0 && text.starts_with(BYTE_ORDER_MARK));
    let before = characters.take((location.column as usize + skipped).saturating_sub(1));
    json!({ "line": line, "character": before.map(char::len_utf16).sum::<usize>() })
}

/// The protocol's `Location`: a `uri` and a `range`.
pub(super) fn between(documents: &Documents, start: &Location, end: &Location) -> Value {
    let text = documents.text(&start.file).unwrap_or_default();
    let range = json!({ "start": position(&text, start), "end": position(&text, end) });
    json!({ "uri": documents.uri(&start.file), "range": range })
}

/// The same for a span.
pub(super) fn place(documents: &Documents, sources: &SourceMap, span: Span) -> Value {
    between(documents, &sources.location(span.first), &sources.end(span.last))
}
