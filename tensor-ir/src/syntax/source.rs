//! Where each token came from.

use std::fmt;
use std::sync::Arc;

/// A place in the user's source, counted from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// One token's entry in a [`SourceMap`]. Entries are numbered from 0 in the order they were added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpanId(pub u32);

/// A run of tokens, both ends included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub first: SpanId,
    pub last: SpanId,
}

impl Span {
    pub fn to(self, end: Span) -> Span {
        Span { first: self.first, last: end.last }
    }
}

impl From<SpanId> for Span {
    fn from(id: SpanId) -> Span {
        Span { first: id, last: id }
    }
}

#[derive(Clone, Debug)]
struct Entry {
    location: Location,
    width: u32,
    included_by: Option<SpanId>,
}

/// The position of every token, and the text of the files that have one.
#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    entries: Vec<Entry>,
    texts: Vec<(Arc<str>, Arc<str>)>,
}

impl SourceMap {
    /// Records a token that is `width` characters wide. Columns count characters.
    pub fn add(&mut self, location: Location, width: u32) -> SpanId {
        self.add_included(location, width, None)
    }

    pub(crate) fn add_included(&mut self, location: Location, width: u32, included_by: Option<SpanId>) -> SpanId {
        self.entries.push(Entry { location, width, included_by });
        SpanId(self.entries.len() as u32 - 1)
    }

    /// Keeps a file's text, so that messages can quote it. Each block of a Rust file has blank lines in place of the
    /// others, so a second text of one name fills the blank lines of the first.
    pub fn add_text(&mut self, file: Arc<str>, text: &str) {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let Some((_, known)) = self.texts.iter_mut().find(|(name, _)| *name == file) else {
            return self.texts.push((file, text.into()));
        };
        let mut lines: Vec<&str> = known.split('\n').collect();
        for (number, line) in text.split('\n').enumerate() {
            match lines.get_mut(number) {
                Some(old) if old.is_empty() => *old = line,
                Some(_) => {}
                None => lines.push(line),
            }
        }
        *known = lines.join("\n").into();
    }

    /// Each file's name and text.
    pub fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.texts.iter().map(|(file, text)| (&**file, &**text))
    }

    pub fn location(&self, id: SpanId) -> Location {
        self.entries.get(id.0 as usize).map(|entry| entry.location.clone()).unwrap_or_default()
    }

    pub(super) fn width(&self, id: SpanId) -> u32 {
        self.entries.get(id.0 as usize).map_or(1, |entry| entry.width)
    }

    /// For a token of another file or block, the outermost `include!`, `mod` or `use` that led to it.
    pub fn included_by(&self, id: SpanId) -> Option<SpanId> {
        self.entries.get(id.0 as usize)?.included_by
    }
}

/// What an editor asks.
#[cfg(feature = "editor")]
impl SourceMap {
    /// The token that has the character at a place.
    pub fn token_at(&self, place: &Location) -> Option<SpanId> {
        let covers = |Entry { location, width, .. }: &Entry| {
            location.line == place.line
                && (location.column..location.column + width).contains(&place.column)
                && location.file == place.file
        };
        self.entries.iter().position(covers).map(|index| SpanId(index as u32))
    }

    /// The place just after a token.
    pub fn end(&self, id: SpanId) -> Location {
        let start = self.location(id);
        Location { column: start.column + self.width(id), ..start }
    }

    /// A span as it is written.
    pub fn text(&self, span: Span) -> Option<&str> {
        let (start, end) = (self.location(span.first), self.end(span.last));
        let (_, text) = self.texts().find(|(file, _)| *file == &*start.file)?;
        let offset = |Location { line, column, .. }| {
            let before: usize = text.split_inclusive('\n').take((line as usize).saturating_sub(1)).map(str::len).sum();
            before + text[before..].chars().take((column as usize).saturating_sub(1)).map(char::len_utf8).sum::<usize>()
        };
        text.get(offset(start)..offset(end))
    }
}
