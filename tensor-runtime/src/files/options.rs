//! How a file's names and layouts map to a struct's.

use core::fmt;
use std::boxed::Box;
use std::string::String;

use crate::schema::matching::Tolerance;
use crate::tensor::map::join;

type ByName<'a, T> = Option<Box<dyn Fn(&str) -> T + 'a>>;

/// How to read a checkpoint that was written for another struct, or by another framework.
///
/// Each closure is given a tensor's name in the file, after [`prefix`](Self::prefix) has been taken off.
///
/// ```
/// # use tensor_runtime::LoadOptions;
/// let gpt2 = LoadOptions::new()
///     .skip(|name| name.ends_with(".attn.bias"))
///     .transpose(|name| name.contains(".c_"))
///     .rename(|name| name.replace("attn.c_attn", "qkv"))
///     .convert_floats();
/// ```
#[derive(Default)]
#[must_use]
pub struct LoadOptions<'a> {
    prefix: &'a str,
    skip: ByName<'a, bool>,
    rename: ByName<'a, String>,
    transpose: ByName<'a, bool>,
    pub(super) tolerance: Tolerance,
}

impl<'a> LoadOptions<'a> {
    /// Reads the file as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads only the tensors named `prefix.…`, without that part of their names.
    pub fn prefix(self, prefix: &'a str) -> Self {
        Self { prefix, ..self }
    }

    /// Leaves out the tensors that `skip` accepts.
    pub fn skip(self, skip: impl Fn(&str) -> bool + 'a) -> Self {
        Self { skip: Some(Box::new(skip)), ..self }
    }

    /// Gives each tensor the name that `rename` returns.
    pub fn rename(self, rename: impl Fn(&str) -> String + 'a) -> Self {
        Self { rename: Some(Box::new(rename)), ..self }
    }

    /// Swaps the last two axes of the tensors that `transpose` accepts. One with fewer axes stays as it is.
    pub fn transpose(self, transpose: impl Fn(&str) -> bool + 'a) -> Self {
        Self { transpose: Some(Box::new(transpose)), ..self }
    }

    /// Converts each float tensor to its leaf's float type or quantisation, and expands quantised ones, where otherwise a difference is an error.
    pub fn convert_floats(mut self) -> Self {
        self.tolerance.floats = true;
        self
    }

    /// Ignores tensors for which the struct has no leaf, where otherwise each is an error.
    pub fn ignore_extra(mut self) -> Self {
        self.tolerance.extras = true;
        self
    }

    /// A stored tensor's new name and whether it is transposed, unless it is left out.
    pub(super) fn apply(&self, stored: &str) -> Option<(String, bool)> {
        let name = match stored.strip_prefix(self.prefix)? {
            rest if self.prefix.is_empty() || rest.is_empty() => rest,
            rest => rest.strip_prefix('.')?,
        };
        let accepts = |test: &ByName<'_, bool>| test.as_ref().is_some_and(|test| test(name));
        let renamed = || self.rename.as_ref().map_or_else(|| name.into(), |rename| rename(name));
        (!accepts(&self.skip)).then(|| (renamed(), accepts(&self.transpose)))
    }
}

impl fmt::Debug for LoadOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadOptions").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

/// How to name tensors in a file that is written for another struct, or for another framework.
///
/// Each closure is given a leaf's path, before [`prefix`](Self::prefix) is put on.
///
/// ```
/// # use tensor_runtime::SaveOptions;
/// let gpt2 = SaveOptions::new().rename(|path| path.replace("qkv", "attn.c_attn")).prefix("transformer");
/// ```
#[derive(Default)]
#[must_use]
pub struct SaveOptions<'a> {
    prefix: &'a str,
    skip: ByName<'a, bool>,
    rename: ByName<'a, String>,
}

impl<'a> SaveOptions<'a> {
    /// Writes each tensor under its own name.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names each tensor `prefix.…`.
    pub fn prefix(self, prefix: &'a str) -> Self {
        Self { prefix, ..self }
    }

    /// Leaves out the tensors that `skip` accepts.
    pub fn skip(self, skip: impl Fn(&str) -> bool + 'a) -> Self {
        Self { skip: Some(Box::new(skip)), ..self }
    }

    /// Gives each tensor the name that `rename` returns. It is an error if two get the same.
    pub fn rename(self, rename: impl Fn(&str) -> String + 'a) -> Self {
        Self { rename: Some(Box::new(rename)), ..self }
    }

    /// A tensor's name in the file, unless it is left out.
    pub(super) fn apply(&self, path: &str) -> Option<String> {
        if self.skip.as_ref().is_some_and(|skip| skip(path)) {
            return None;
        }
        let renamed = self.rename.as_ref().map(|rename| rename(path));
        Some(join(self.prefix, renamed.as_deref().unwrap_or(path)))
    }
}

impl fmt::Debug for SaveOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SaveOptions").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
