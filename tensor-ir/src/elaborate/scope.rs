//! The files of a module, and which item a name means in each.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Include, Loader, Module, library};
use crate::graph::Location;
use crate::syntax::tree::{File, Impl, IncludePath, Item};
use crate::syntax::{Diagnostic, SpanId, Token, lex, limits, parse};

/// An index into `Module::files`, or [`LIBRARY`].
pub(super) type FileId = usize;
pub(super) const LIBRARY: FileId = usize::MAX;

/// One file's items, indexed by name.
#[derive(Debug, Default)]
pub(super) struct Scope {
    pub items: Vec<Item>,
    pub impls: Vec<Impl>,
    names: FxHashMap<Arc<str>, usize>,
    /// Positions in `impls`, and among that block's items.
    members: FxHashMap<Arc<str>, Vec<(usize, usize)>>,
    /// This file, then whatever it includes, nearest first.
    visible: Vec<FileId>,
}

/// An item and where it was declared.
#[derive(Clone, Copy)]
pub(super) struct Definition<'m> {
    pub item: &'m Item,
    pub file: FileId,
    pub within: Option<&'m Impl>,
}

impl Definition<'_> {
    /// Tells this item from every other.
    pub fn identity(self) -> usize {
        std::ptr::from_ref(self.item).addr()
    }
}

impl Scope {
    pub fn new(file: File, diagnostics: &mut Vec<Diagnostic>) -> Scope {
        diagnostics.extend(file.diagnostics);
        let mut scope = Scope { items: file.items, impls: file.impls, ..Scope::default() };
        let twice = |item: &Item| Diagnostic::new(item.name.span, format!("`{}` is defined twice", item.name.text));
        for (index, item) in scope.items.iter().enumerate() {
            match scope.names.entry(item.name.text.clone()) {
                Entry::Vacant(slot) => drop(slot.insert(index)),
                Entry::Occupied(_) => diagnostics.push(twice(item)),
            }
        }
        for (block, within) in scope.impls.iter().enumerate() {
            for (index, item) in within.items.iter().enumerate() {
                let positions = scope.members.entry(item.name.text.clone()).or_default();
                match positions.last() {
                    Some(&(last, _)) if last == block => diagnostics.push(twice(item)),
                    _ => positions.push((block, index)),
                }
            }
        }
        scope
    }

    fn get(&self, name: &str, file: FileId) -> Option<Definition<'_>> {
        self.names.get(name).map(|&index| Definition { item: &self.items[index], file, within: None })
    }
}

impl Module {
    pub(super) fn lex(&mut self, name: Arc<str>, text: &str, included_by: Option<SpanId>) -> Vec<Token> {
        let sources = &mut self.sources;
        let mut record = |line, column, width| {
            sources.add_included(Location { file: name.clone(), line, column }, width, included_by)
        };
        if text.len() > limits::FILE_BYTES {
            let message = format!("this file has {} bytes; the limit is {}", text.len(), limits::FILE_BYTES);
            self.diagnostics.push(Diagnostic::new(record(1, 1, 1), message));
            return Vec::new();
        }
        let tokens = lex(text, &mut record);
        self.sources.add_text(name, text);
        tokens.map_err(|mistake| self.diagnostics.push(mistake)).unwrap_or_default()
    }

    /// Parses the root and, breadth first, every file that it leads to.
    pub(super) fn gather(&mut self, root: &[Token], loader: &mut dyn Loader) {
        let mut keys = vec![loader.root_key()];
        let mut parsed = std::collections::VecDeque::from([parse(root, false)]);
        let mut edges: Vec<Vec<FileId>> = Vec::new();
        while let Some(file) = parsed.pop_front() {
            let from = if edges.is_empty() { None } else { keys[edges.len()].clone() };
            let mut targets = Vec::new();
            for path in &file.includes {
                let include = match follow(loader, from.clone(), path) {
                    Ok(include) => include,
                    Err(message) => {
                        self.diagnostics.push(Diagnostic::new(path.text.span, message));
                        continue;
                    }
                };
                let known = keys.iter().position(|key| key.as_ref() == Some(&include.file.key));
                if known.is_none() && keys.len() == limits::FILES {
                    let message = format!("more than {} files are included", limits::FILES);
                    self.diagnostics.push(Diagnostic::new(path.text.span, message));
                    break;
                }
                targets.push(known.unwrap_or(keys.len()));
                if known.is_none() {
                    let outermost = self.sources.included_by(path.text.span.first).unwrap_or(path.text.span.first);
                    let tokens = self.lex(include.file.name.clone(), &include.file.text, Some(outermost));
                    keys.push(Some(include.file.key.clone()));
                    parsed.push_back(parse(&tokens, false));
                }
                self.includes.push(include);
            }
            edges.push(targets);
            self.files.push(Scope::new(file, &mut self.diagnostics));
        }
        for (id, file) in self.files.iter_mut().enumerate() {
            let mut seen = vec![false; edges.len()];
            (file.visible, seen[id]) = (vec![id], true);
            let mut next = 0;
            while let Some(&from) = file.visible.get(next) {
                file.visible.extend(edges[from].iter().filter(|&&to| !std::mem::replace(&mut seen[to], true)));
                next += 1;
            }
        }
    }

    /// The scopes that `file` sees, in order, ending with the library's.
    fn scopes(&self, file: FileId) -> impl Iterator<Item = (FileId, &Scope)> + Clone {
        let visible = self.files.get(file).map_or(&[][..], |scope| &scope.visible);
        visible.iter().map(|&id| (id, &self.files[id])).chain([(LIBRARY, library::scope())])
    }

    pub(super) fn lookup(&self, file: FileId, name: &str) -> Option<Definition<'_>> {
        if file == LIBRARY {
            return library::scope().get(name, LIBRARY);
        }
        self.scopes(file).find_map(|(id, scope)| scope.get(name, id)).filter(|found| is_visible(*found, file))
    }

    /// The items that `file` can name.
    pub(super) fn items(&self, file: FileId) -> impl Iterator<Item = Definition<'_>> {
        let all = self
            .scopes(file)
            .flat_map(|(file, scope)| scope.items.iter().map(move |item| Definition { item, file, within: None }));
        all.filter(move |found| is_visible(*found, file))
    }

    /// Each function or constant of this name in any `impl`: like Rust's, a method goes wherever its type does.
    pub(super) fn members(&self, file: FileId, name: &str) -> Vec<Definition<'_>> {
        let mut found = Vec::new();
        for (id, scope) in self.scopes(if file == LIBRARY { LIBRARY } else { 0 }) {
            for &(block, index) in scope.members.get(name).into_iter().flatten() {
                let within = &scope.impls[block];
                found.push(Definition { item: &within.items[index], file: id, within: Some(within) });
            }
        }
        found.retain(|member| is_visible(*member, file));
        found
    }

    /// The items of every `impl`, the library's last.
    pub(super) fn all_members(&self) -> impl Iterator<Item = Definition<'_>> {
        self.scopes(0).flat_map(|(file, scope)| {
            let blocks = scope.impls.iter();
            blocks.flat_map(move |within| {
                within.items.iter().map(move |item| Definition { item, file, within: Some(within) })
            })
        })
    }
}

/// Only the library hides what is not `pub`.
fn is_visible(definition: Definition<'_>, from: FileId) -> bool {
    definition.item.public || definition.file != LIBRARY || from == LIBRARY
}

fn follow(loader: &mut dyn Loader, from: Option<Arc<str>>, written: &IncludePath) -> Result<Include, String> {
    let text = &written.text.text;
    let (path, variable) = if written.from_environment {
        (loader.variable(text)?.into(), Some(text.clone()))
    } else {
        (text.clone(), None)
    };
    let file = loader.load(from.as_deref(), &path)?;
    Ok(Include { from, path, variable, file })
}
