//! Mistakes in the user's source, and how they are shown.

use std::fmt::Write;

use super::{SourceMap, Span};

/// The most characters of a line that are quoted on either side of where a mistake starts.
const QUOTED: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Always in the user's source, never in the library.
    pub span: Span,
    pub message: String,
    pub notes: Vec<Note>,
    /// If `span` lies in another file or block: the innermost expression of the root text that led there.
    pub site: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub span: Option<Span>,
    pub message: String,
}

impl Diagnostic {
    pub fn new(span: impl Into<Span>, message: impl Into<String>) -> Diagnostic {
        Diagnostic { span: span.into(), message: message.into(), notes: Vec::new(), site: None }
    }

    /// `FILE:LINE:COLUMN: error: MESSAGE`, the line underlined if its text is known, and the notes. Ends in a newline.
    pub fn render(&self, sources: &SourceMap) -> String {
        self.render_as("error", sources)
    }

    /// The same, with another word for `error`.
    pub fn render_as(&self, level: &str, sources: &SourceMap) -> String {
        let mut text = format!("{}: {level}: {}\n", sources.location(self.span.first), self.message);
        text += &quote(self.span, sources).unwrap_or_default();
        for note in &self.notes {
            let place = note.span.map(|span| format!(" at {}", sources.location(span.first))).unwrap_or_default();
            let _ = writeln!(text, "  note: {}{place}", note.message);
        }
        text
    }
}

/// The first line of `span`, underlined, if its text is known. Ends in a newline.
pub(crate) fn quote(span: Span, sources: &SourceMap) -> Option<String> {
    let (start, end) = (sources.location(span.first), sources.location(span.last));
    let (_, text) = sources.texts().find(|(file, _)| *file == &*start.file)?;
    let line: Vec<char> = text.lines().nth((start.line as usize).checked_sub(1)?)?.chars().collect();
    let from = (start.column as usize).saturating_sub(1).min(line.len());
    let shown = from.saturating_sub(QUOTED)..line.len().min(from + QUOTED);
    let to = if end.line == start.line { (end.column + sources.width(span.last)) as usize - 1 } else { line.len() };
    // Tabs stay tabs, so that the marks line up at any tab width.
    let indent: String = line[shown.start..from].iter().map(|&c| if c == '\t' { c } else { ' ' }).collect();
    let marks = "^".repeat(to.min(shown.end).saturating_sub(from).max(1));
    let quoted: String = line[shown].iter().map(|&c| if c.is_control() && c != '\t' { ' ' } else { c }).collect();
    let gutter = " ".repeat(start.line.to_string().len());
    Some(format!(" {} | {quoted}\n {gutter} | {indent}{marks}\n", start.line))
}
