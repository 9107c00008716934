//! Why a model is refused.

use std::fmt;

use tensor_runtime::ErrorKind;

/// Why a model cannot be imported, saved or run. Both `{}` and `{:?}` print its message.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into() }
    }

    /// `Format` for a damaged file, `Compile` for a graph that cannot be imported, and otherwise as in the runtime.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<tensor_runtime::Error> for Error {
    fn from(error: tensor_runtime::Error) -> Error {
        Error::new(error.kind(), error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Inside the importer an error is a reason, to which the caller adds the node or the file.
pub(crate) type Outcome<T> = Result<T, String>;

/// Returns a reason, written as for `format!`.
macro_rules! refuse {
    ($($reason:tt)*) => { return Err(format!($($reason)*)) };
}

/// Text from the file, in quotes and with escapes, so that it stays on one line of a message or a comment.
pub(crate) fn quoted(text: &str) -> String {
    const LONGEST: usize = 200;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
