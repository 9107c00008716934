//! The open documents, and the analyses of them that are kept until a file which they read changes.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::Value;
use tensor_ir::elaborate::Imports;
use tensor_ir::elaborate::editor::Analysis;

use super::documents::{Document, Documents, Name, canonical, name_of};
use super::links::link;
use super::sources::{Parsed, parse, sources_in};
use crate::files::{gather, is_rust, is_source};

/// The analysis of one `.tensor` file or block, with all that it reads.
pub(super) struct Checked {
    pub(super) analysis: Analysis,
    /// See [`Parsed::is_exact`].
    pub(super) is_exact: bool,
}

#[derive(Default)]
pub(super) struct Workspace {
    pub(super) documents: Documents,
    folders: Vec<PathBuf>,
    /// The Rust files under `folders` that have a block.
    rust_files: OnceCell<Vec<Name>>,
    /// For each document, the file that it is checked as a part of, which is most often itself.
    roots: HashMap<Name, Name>,
    /// By root.
    checked: HashMap<Name, Vec<Rc<Checked>>>,
}

impl Workspace {
    /// `options` are the parameters of `initialize`.
    pub(super) fn new(options: &Value) -> Workspace {
        let listed =
            options["workspaceFolders"].as_array().map(|all| all.iter().map(|folder| &folder["uri"]).collect());
        let uris: Vec<&Value> = listed.unwrap_or_else(|| vec![&options["rootUri"]]);
        let folders = uris.into_iter().filter_map(|uri| Some(PathBuf::from(&*name_of(uri.as_str()?)))).collect();
        Workspace { folders, ..Workspace::default() }
    }

    pub(super) fn open(&mut self, uri: &str, text: &str) {
        self.edit(uri, text);
        self.forget();
    }

    pub(super) fn edit(&mut self, uri: &str, text: &str) {
        let name = name_of(uri);
        let reads = |each: &Rc<Checked>| each.analysis.module.sources().texts().any(|(file, _)| file == &*name);
        self.checked.retain(|root, all| *root != name && !all.iter().any(reads));
        self.documents.open.insert(name, Document { uri: uri.into(), text: text.into() });
    }

    pub(super) fn close(&mut self, uri: &str) {
        self.documents.open.retain(|_, document| document.uri != uri);
        self.forget();
    }

    /// Drops all that was learnt from the disk.
    pub(super) fn forget(&mut self) {
        (self.rust_files, self.roots, self.checked) = Default::default();
    }

    /// A file's own analyses, and then those of the open documents, which may call its generic functions.
    pub(super) fn analyses_for(&mut self, name: &Name) -> Vec<Rc<Checked>> {
        let mut names = vec![name.clone()];
        names.extend(self.documents.open.keys().cloned());
        self.analyses(&names)
    }

    /// Each once.
    pub(super) fn analyses(&mut self, names: &[Name]) -> Vec<Rc<Checked>> {
        self.roots_of(names).iter().flat_map(|root| self.check(root)).collect()
    }

    fn check(&mut self, root: &Name) -> Vec<Rc<Checked>> {
        if !self.checked.contains_key(root) {
            let check = |Parsed { module, is_exact }| Rc::new(Checked { analysis: Analysis::new(module), is_exact });
            let checked = self.parse(&self.documents, root).into_iter().map(check).collect();
            self.checked.insert(root.clone(), checked);
        }
        self.checked[root].clone()
    }

    /// The sources of a root, with `documents` in place of the editor's.
    pub(super) fn parse(&self, documents: &Documents, root: &Name) -> Vec<Parsed> {
        let sources = sources_in(documents, root);
        if is_rust(&**root) {
            sources.iter().map(|source| link(documents, source, &|| self.rust_files())).collect()
        } else {
            sources.iter().map(|source| parse(documents, source, &Imports::default())).collect()
        }
    }

    fn rust_files(&self) -> &[Name] {
        self.rust_files.get_or_init(|| {
            let mut paths = Vec::new();
            for folder in &self.folders {
                // What was found before a folder that cannot be read still serves.
                let _ = gather(folder, &mut paths);
            }
            let names = paths.into_iter().filter(|path| is_rust(path)).map(canonical);
            names.filter(|name| self.documents.text(name).is_ok_and(|text| text.contains("tensor!"))).collect()
        })
    }

    /// Each once. A module's file need not make sense alone, so its root is the outermost file whose `mod`s lead to it.
    pub(super) fn roots_of(&mut self, names: &[Name]) -> Vec<Name> {
        let mut roots = Vec::new();
        for name in names {
            if !self.roots.contains_key(name) {
                let mut chain = vec![name.clone()];
                while let Some(parent) = self.parent_of(&chain[chain.len() - 1]).filter(|it| !chain.contains(it)) {
                    chain.push(parent);
                }
                self.roots.insert(name.clone(), chain[chain.len() - 1].clone());
            }
            if !roots.contains(&self.roots[name]) {
                roots.push(self.roots[name].clone());
            }
        }
        roots
    }

    /// A file that names this one in a `mod`: an open one, or one in the same folder or the folder above.
    fn parent_of(&self, name: &Name) -> Option<Name> {
        let path = Path::new(&**name);
        let stem = path.file_stem().filter(|_| !is_rust(path))?.to_str()?;
        let entries = path.ancestors().skip(1).take(2).filter_map(|folder| fs::read_dir(folder).ok()).flatten();
        let mut nearby: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(|it| is_source(it)).collect();
        nearby.sort();
        let mut candidates = self.documents.open.keys().cloned().chain(nearby.into_iter().map(canonical));
        candidates.find(|candidate| {
            let mentions =
                self.documents.text(candidate).is_ok_and(|text| text.contains("mod ") && text.contains(stem));
            mentions
                && candidate != name
                && sources_in(&self.documents, candidate).iter().any(|source| {
                    let module = parse(&self.documents, source, &Imports::default()).module;
                    module.includes().iter().any(|include| include.is_module && include.file.key == *name)
                })
        })
    }
}
