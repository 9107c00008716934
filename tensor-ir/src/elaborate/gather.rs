//! Reads a block or a root file, and every file that its `include!`s and `mod`s lead to.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::scope::{Binding, FileId, Scope, Space, Target, Unit, defined_twice};
use super::{Include, Link, Loader, Module, SourceFile};
use crate::syntax::tree::{File, IncludePath, ModuleBody, ModuleDeclaration, Name};
use crate::syntax::{Diagnostic, Location, Span, SpanId, lex, limits, parse};

/// A file whose `include!`s and `mod`s are still to be followed.
struct Pending {
    id: FileId,
    /// The key of the file that its paths are relative to.
    from: Option<Arc<str>>,
    includes: Vec<IncludePath>,
    modules: Vec<ModuleDeclaration>,
}

struct Gatherer<'a> {
    source: &'a mut Module,
    loader: &'a mut dyn Loader,
    first: FileId,
    pending: VecDeque<Pending>,
    /// By a file's key and the module that includes it, or `None` if it is a module itself. So a file that two
    /// modules include is read twice, but one that two `mod`s name is one module.
    known: FxHashMap<(Arc<str>, Option<FileId>), FileId>,
    followed: Vec<Include>,
}

impl Module {
    /// Adds a unit, and gives what it followed. `used_by` is the `use` that led to it, unless it is the root.
    pub(super) fn gather(
        &mut self,
        root: &SourceFile,
        links: Vec<Link>,
        loader: &mut dyn Loader,
        used_by: Option<Span>,
    ) -> Vec<Include> {
        let (first, key) = (self.files.len(), loader.root_key());
        self.units.push(Unit { key: root.key.clone(), root: first, links });
        let file = self.parse(root, used_by);
        let (pending, known, followed) = Default::default();
        let mut gatherer = Gatherer { source: self, loader, first, pending, known, followed };
        gatherer.add(file, None, first);
        gatherer.remember(key, first);
        let mut edges = Vec::new();
        while let Some(Pending { id, from, includes, modules }) = gatherer.pending.pop_front() {
            edges.push(includes.iter().filter_map(|path| gatherer.include(id, &from, path)).collect::<Vec<_>>());
            modules.into_iter().for_each(|declaration| gatherer.module(id, &from, declaration));
        }
        let followed = gatherer.followed;
        for (id, file) in self.files.iter_mut().enumerate().skip(first) {
            let mut seen = vec![false; edges.len()];
            (file.visible, seen[id - first]) = (vec![id], true);
            let mut next = 0;
            while let Some(&from) = file.visible.get(next) {
                file.visible.extend(edges[from - first].iter().filter(|&&to| !replace(&mut seen[to - first], true)));
                next += 1;
            }
        }
        followed
    }

    fn parse(&mut self, SourceFile { name, text, .. }: &SourceFile, named_at: Option<Span>) -> File {
        let sources = &mut self.sources;
        let outermost: Option<SpanId> = named_at.map(|span| sources.included_by(span.first).unwrap_or(span.first));
        let mut record =
            |line, column, width| sources.add_included(Location { file: name.clone(), line, column }, width, outermost);
        if text.len() > limits::FILE_BYTES {
            let message = format!("this file has {} bytes; the limit is {}", text.len(), limits::FILE_BYTES);
            self.diagnostics.push(Diagnostic::new(record(1, 1, 1), message));
            return File::default();
        }
        let tokens = lex(text, &mut record);
        self.sources.add_text(name.clone(), text);
        parse(&tokens.map_err(|mistake| self.diagnostics.push(mistake)).unwrap_or_default(), false)
    }
}

impl Gatherer<'_> {
    fn add(&mut self, mut file: File, from: Option<Arc<str>>, module: FileId) -> FileId {
        let id = self.source.files.len();
        self.pending.push_back(Pending {
            id,
            from,
            includes: take(&mut file.includes),
            modules: take(&mut file.modules),
        });
        let mut scope = Scope::new(file, id, &mut self.source.diagnostics);
        (scope.module, scope.unit) = (module, self.source.units.len() - 1);
        self.source.files.push(scope);
        id
    }

    /// Notes the file that begins a module, which its own `include!`s may lead back to.
    fn remember(&mut self, key: Option<Arc<str>>, module: FileId) {
        if let Some(key) = key {
            self.known.extend([((key.clone(), None), module), ((key, Some(module)), module)]);
        }
    }

    /// `None`, with the error reported.
    fn checked<T>(&mut self, at: &Name, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|message| self.source.diagnostics.push(Diagnostic::new(at.span, message))).ok()
    }

    fn room(&mut self, at: &Name) -> Option<()> {
        let is_full = self.source.files.len() - self.first == limits::FILES;
        let message = || format!("more than {} files are included, counting each `mod`", limits::FILES);
        self.checked(at, if is_full { Err(message()) } else { Ok(()) })
    }

    fn include(&mut self, id: FileId, from: &Option<Arc<str>>, written: &IncludePath) -> Option<FileId> {
        let (at, module) = (&written.text, self.source.files[id].module);
        let variable = written.from_environment.then(|| at.text.clone());
        let path = variable.as_ref().map_or(Ok(at.text.clone()), |name| self.loader.variable(name).map(Arc::from));
        let path = self.checked(at, path)?;
        let file = self.loader.load(from.as_deref(), &path);
        let file = self.checked(at, file)?;
        let key = (file.key.clone(), Some(module));
        if !self.known.contains_key(&key) {
            self.room(at)?;
            let parsed = self.source.parse(&file, Some(at.span));
            let added = self.add(parsed, Some(file.key.clone()), module);
            self.known.insert(key.clone(), added);
        }
        self.followed.push(Include { from: from.clone(), path, variable, is_module: false, file });
        Some(self.known[&key])
    }

    fn module(&mut self, id: FileId, from: &Option<Arc<str>>, declaration: ModuleDeclaration) {
        let ModuleDeclaration { name, docs, public, body } = declaration;
        let next = self.source.files.len();
        let module = match body {
            ModuleBody::Inline(file) => self.room(&name).map(|()| self.add(file, from.clone(), next)),
            ModuleBody::File(path) => self.module_file(from, &path),
        };
        let Some(module) = module else { return };
        let files = &mut self.source.files;
        if module == next {
            let parent = files[id].module;
            let path = format!("{}{}::", files[parent].prefix, name.text);
            (files[module].parent, files[module].prefix, files[module].docs) = (Some(parent), path, docs);
        }
        let binding = Binding { target: Target::Module(module), public, span: name.span };
        if *files[id].declared[Space::Modules].entry(name.text.clone()).or_insert(binding) != binding {
            self.source.diagnostics.push(defined_twice(&name));
        }
    }

    fn module_file(&mut self, from: &Option<Arc<str>>, path: &Name) -> Option<FileId> {
        let file = self.loader.load_module(from.as_deref(), &path.text);
        let file = self.checked(path, file)?;
        let key = (file.key.clone(), None);
        if !self.known.contains_key(&key) {
            self.room(path)?;
            let (parsed, module) = (self.source.parse(&file, Some(path.span)), self.source.files.len());
            self.add(parsed, Some(file.key.clone()), module);
            self.remember(Some(file.key.clone()), module);
        }
        self.followed.push(Include {
            from: from.clone(),
            path: path.text.clone(),
            variable: None,
            is_module: true,
            file,
        });
        Some(self.known[&key])
    }
}
