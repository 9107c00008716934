//! How `include!` reaches files. The compiler itself reads none.

use std::sync::Arc;

/// A file that a [`Loader`] read.
#[derive(Clone, Debug)]
pub struct SourceFile {
    /// The same for every path to one file, so that a file included twice counts once.
    pub key: Arc<str>,
    /// What messages call it.
    pub name: Arc<str>,
    pub text: Arc<str>,
}

/// An error is a whole message, such as "cannot read `a.tensor`: no such file".
pub trait Loader {
    /// Reads `path` as it is written in the file whose key is `from`; `None` is the root text or macro block.
    fn load(&mut self, from: Option<&str>, path: &str) -> Result<SourceFile, String>;

    /// The path for `include!(env!(name))`.
    fn variable(&mut self, name: &str) -> Result<String, String>;

    /// The key of the root text, if it is a file that an `include!` could lead back to.
    fn root_key(&self) -> Option<Arc<str>> {
        None
    }
}

/// Refuses every `include!`.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoFiles;

impl Loader for NoFiles {
    fn load(&mut self, _: Option<&str>, path: &str) -> Result<SourceFile, String> {
        Err(format!("cannot include `{path}`: this source has no files around it"))
    }

    fn variable(&mut self, name: &str) -> Result<String, String> {
        Err(format!("cannot read the variable `{name}`: this source has no environment"))
    }
}

/// One `include!` that was followed: enough to answer it again without the file.
#[derive(Clone, Debug)]
pub struct Include {
    /// The arguments of [`Loader::load`].
    pub from: Option<Arc<str>>,
    pub path: Arc<str>,
    /// The variable that gave `path`, if any.
    pub variable: Option<Arc<str>>,
    pub file: SourceFile,
}
