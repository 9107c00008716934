//! How `include!` and `mod` reach files. The compiler itself reads none.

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

    /// The same for `mod`, whose paths start beside the Rust file when they are in a macro block.
    fn load_module(&mut self, from: Option<&str>, path: &str) -> Result<SourceFile, String> {
        self.load(from, path)
    }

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

/// One `include!` or `mod` that was followed: enough to answer it again without the file.
#[derive(Clone, Debug)]
pub struct Include {
    /// The arguments of [`Loader::load`].
    pub from: Option<Arc<str>>,
    pub path: Arc<str>,
    /// The variable that gave `path`, if any.
    pub variable: Option<Arc<str>>,
    pub is_module: bool,
    pub file: SourceFile,
}

/// Answers from what was followed before.
#[derive(Clone, Copy, Debug)]
pub struct Recorded<'a>(pub &'a [Include]);

impl Recorded<'_> {
    fn find(self, from: Option<&str>, path: &str, is_module: bool) -> Result<SourceFile, String> {
        let found = self.0.iter().find(|it| (it.from.as_deref(), &*it.path, it.is_module) == (from, path, is_module));
        found.map(|it| it.file.clone()).ok_or_else(|| format!("`{path}` was not read when the program was built"))
    }
}

impl Loader for Recorded<'_> {
    fn load(&mut self, from: Option<&str>, path: &str) -> Result<SourceFile, String> {
        self.find(from, path, false)
    }

    fn load_module(&mut self, from: Option<&str>, path: &str) -> Result<SourceFile, String> {
        self.find(from, path, true)
    }

    fn variable(&mut self, name: &str) -> Result<String, String> {
        let found = self.0.iter().find(|include| include.variable.as_deref() == Some(name));
        found.map(|it| it.path.to_string()).ok_or_else(|| format!("`{name}` was not set when the program was built"))
    }
}
