//! The text of each file: the editor's if it is open there, or else the disk's.
//!
//! A file's *name* is its canonical path. A document that is no file, such as a new one, has its URI for a name.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::files::read_file;

pub(super) type Name = Arc<str>;

/// What is escaped in the path of a URI.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b':');

#[derive(Clone)]
pub(super) struct Document {
    /// As the editor spells it.
    pub(super) uri: String,
    pub(super) text: Arc<str>,
}

#[derive(Clone, Default)]
pub(super) struct Documents {
    pub(super) open: BTreeMap<Name, Document>,
}

impl Documents {
    pub(super) fn text(&self, name: &str) -> io::Result<Arc<str>> {
        match self.open.get(name) {
            Some(document) => Ok(document.text.clone()),
            None => read_file(Path::new(name)).map(Arc::from),
        }
    }

    pub(super) fn uri(&self, name: &str) -> String {
        if let Some(document) = self.open.get(name) {
            return document.uri.clone();
        }
        // A canonical path on Windows is `\\?\C:\…`, and its URI `file:///C:/…`.
        let path = if cfg!(windows) { name.replacen(r"\\?", "", 1).replace('\\', "/") } else { name.into() };
        format!("file://{}", utf8_percent_encode(&path, ESCAPED))
    }
}

pub(super) fn name_of(uri: &str) -> Name {
    let Some(path) = uri.strip_prefix("file://") else { return uri.into() };
    let path = percent_decode_str(path).decode_utf8_lossy();
    canonical(PathBuf::from(if cfg!(windows) { path.trim_start_matches('/') } else { &path }))
}

/// A file that has not been saved yet gets the name that it will have.
pub(super) fn canonical(path: PathBuf) -> Name {
    let unsaved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(unsaved).as_ref().unwrap_or(&path).to_string_lossy().into()
}
