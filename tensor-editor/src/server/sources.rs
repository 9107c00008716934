//! Reading a `.tensor` file as the command would, or a block as the macro would, but from the editor's texts.

use std::path::Path;
use std::sync::Arc;

use tensor_ir::elaborate::{Imports, Loader, Module, SourceFile};

use super::documents::{Documents, Name, canonical};
use crate::blocks;
use crate::files::is_rust;

/// A `.tensor` file is one source, and a Rust file has one for each block. Each is named as the file is.
pub(super) fn sources_in(documents: &Documents, name: &Name) -> Vec<SourceFile> {
    let Ok(text) = documents.text(name) else { return Vec::new() };
    if !is_rust(&**name) {
        return vec![SourceFile { key: name.clone(), name: name.clone(), text }];
    }
    let source = |block: blocks::Block| SourceFile {
        key: format!("{name}:{}", block.range.start).into(),
        name: name.clone(),
        text: blocks::placed(&text, block.range).into(),
    };
    blocks::find(name, &text).unwrap_or_default().into_iter().map(source).collect()
}

pub(super) struct Parsed {
    pub(super) module: Module,
    /// Whether the compiler would be given just this. If not, its errors may be false.
    pub(super) is_exact: bool,
}

pub(super) fn parse(documents: &Documents, source: &SourceFile, imports: &Imports) -> Parsed {
    let mut files = Files { documents, root: &source.name, lacks_variable: false };
    let module = Module::from_block(source, imports, &mut files);
    let needs_rustc = is_rust(&*source.name) && (module.unlinked().is_some() || !imports.links.is_empty());
    Parsed { module, is_exact: !(needs_rustc || files.lacks_variable) }
}

/// The folder of the package that a file belongs to.
pub(super) fn package_of(name: &str) -> Option<&Path> {
    Path::new(name).ancestors().find(|folder| folder.join("Cargo.toml").is_file())
}

struct Files<'a> {
    documents: &'a Documents,
    root: &'a Name,
    /// A build script may set one that the editor has not.
    lacks_variable: bool,
}

impl Files<'_> {
    fn read(&self, folder: Option<&Path>, path: &str) -> Result<SourceFile, String> {
        let name = canonical(folder.unwrap_or(Path::new("")).join(path));
        let text = self.documents.text(&name).map_err(|error| format!("cannot read `{name}`: {error}"))?;
        Ok(SourceFile { key: name.clone(), name, text })
    }
}

impl Loader for Files<'_> {
    fn load(&mut self, from: Option<&str>, path: &str) -> Result<SourceFile, String> {
        match from {
            None if is_rust(&**self.root) => self.read(package_of(self.root), path),
            _ => self.load_module(from, path),
        }
    }

    fn load_module(&mut self, from: Option<&str>, path: &str) -> Result<SourceFile, String> {
        self.read(Path::new(from.unwrap_or(self.root)).parent(), path)
    }

    fn variable(&mut self, name: &str) -> Result<String, String> {
        let value = std::env::var(name).map_err(|error| format!("cannot read the variable `{name}`: {error}"));
        self.lacks_variable |= value.is_err();
        value
    }

    fn root_key(&self) -> Option<Arc<str>> {
        Some(self.root.clone()).filter(|root| !is_rust(&**root))
    }
}
