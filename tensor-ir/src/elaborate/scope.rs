//! The files and modules of a source, and which item a name or a path means in each.

use std::collections::hash_map::Entry;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Link, Module, library};
use crate::syntax::tree::{File, Impl, Item, Name, Use};
use crate::syntax::{Diagnostic, Span};

/// An index into `Module::files`, or [`LIBRARY`]. A module is known by the file that begins it, and the body of a
/// `mod { }` counts as a file.
pub(super) type FileId = usize;
pub(super) const LIBRARY: FileId = usize::MAX;
/// The top level of the source that is being compiled.
pub(super) const TOP: FileId = 0;

/// The root text with all its files, or an imported block with all of its.
#[derive(Debug)]
pub(super) struct Unit {
    pub key: Arc<str>,
    /// Its top level. Its other files follow.
    pub root: FileId,
    pub links: Vec<Link>,
}

/// One file's items, indexed by name.
#[derive(Debug, Default)]
pub(super) struct Scope {
    pub items: Vec<Item>,
    pub impls: Vec<Impl>,
    pub uses: Vec<Use>,
    pub declared: Names,
    /// What its `use`s name, and what their globs give.
    pub imported: Names,
    pub globbed: Names,
    /// Positions in `impls`, and among that block's items.
    members: FxHashMap<Arc<str>, Vec<(usize, usize)>>,
    /// This file, then whatever it includes, nearest first.
    pub visible: Vec<FileId>,
    /// Whether it says `#![module]`.
    is_module: bool,
    /// An index into `Module::units`.
    pub unit: usize,
    pub module: FileId,
    /// These three are set in the file that begins a module. The prefix is its path and `::`, or empty at a top level.
    pub parent: Option<FileId>,
    pub prefix: String,
    pub docs: String,
}

/// As in Rust, a module and a function may share a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    Items,
    Modules,
}

impl Space {
    pub const ALL: [Space; 2] = [Space::Items, Space::Modules];
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Names([FxHashMap<Arc<str>, Binding>; 2]);

impl Index<Space> for Names {
    type Output = FxHashMap<Arc<str>, Binding>;

    fn index(&self, space: Space) -> &Self::Output {
        &self.0[space as usize]
    }
}

impl IndexMut<Space> for Names {
    fn index_mut(&mut self, space: Space) -> &mut Self::Output {
        &mut self.0[space as usize]
    }
}

/// What a name means in one file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Binding {
    pub target: Target,
    pub public: bool,
    /// The name in its declaration or its `use`.
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Target {
    /// A position among a file's items.
    Item(FileId, usize),
    Module(FileId),
    /// Two globs give it different meanings.
    Ambiguous,
}

/// Why a path leads to no module.
pub(super) enum Astray {
    /// It leaves its block, and this Rust path goes on from where the block stands.
    Outside(String),
    /// The step at this position names nothing, or something private.
    Missing(usize),
    Private(usize),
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

pub(super) fn defined_twice(name: &Name) -> Diagnostic {
    Diagnostic::new(name.span, format!("`{}` is defined twice", name.text))
}

/// Whether a step of a path moves to a module without naming it.
pub(super) fn is_relative(step: &str) -> bool {
    matches!(step, "self" | "super" | "crate")
}

impl Scope {
    pub fn new(file: File, id: FileId, diagnostics: &mut Vec<Diagnostic>) -> Scope {
        diagnostics.extend(file.diagnostics);
        let File { items, impls, uses, is_module, .. } = file;
        let mut scope = Scope { items, impls, uses, is_module, module: id, ..Scope::default() };
        for (index, Item { name, public, .. }) in scope.items.iter().enumerate() {
            let binding = Binding { target: Target::Item(id, index), public: *public, span: name.span };
            match scope.declared[Space::Items].entry(name.text.clone()) {
                Entry::Vacant(slot) => drop(slot.insert(binding)),
                Entry::Occupied(_) => diagnostics.push(defined_twice(name)),
            }
        }
        for (block, within) in scope.impls.iter().enumerate() {
            for (index, item) in within.items.iter().enumerate() {
                let positions = scope.members.entry(item.name.text.clone()).or_default();
                match positions.last() {
                    Some(&(last, _)) if last == block => diagnostics.push(defined_twice(&item.name)),
                    _ => positions.push((block, index)),
                }
            }
        }
        scope
    }
}

impl Module {
    pub(super) fn scope(&self, file: FileId) -> &Scope {
        if file == LIBRARY { library::scope() } else { &self.files[file] }
    }

    /// Each file, with the library last.
    fn scopes(&self) -> impl Iterator<Item = (FileId, &Scope)> {
        self.files.iter().enumerate().chain([(LIBRARY, library::scope())])
    }

    /// Whether a file belongs to the source that is being compiled, and not to the library or an imported block.
    pub(super) fn is_own(&self, file: FileId) -> bool {
        file != LIBRARY && self.files[file].unit == 0
    }

    /// Whether the `pub fn`s of a file become programs.
    pub(super) fn is_compiled(&self, file: FileId) -> bool {
        self.scope(file).module == TOP && !self.files[file].is_module && !self.files[TOP].is_module
    }

    /// Whether `from` may use what `file` keeps private: it lies in the same module, or in one inside that.
    pub(super) fn is_inside(&self, from: FileId, file: FileId) -> bool {
        let mut around = std::iter::successors(Some(self.scope(from).module), |&module| self.scope(module).parent);
        around.any(|module| module == self.scope(file).module)
    }

    /// The tables in which `file` looks for a name, in order. The library comes after them.
    fn tables(&self, file: FileId) -> impl Iterator<Item = &Names> {
        let visible = self.scope(file).visible.iter().map(|&id| &self.files[id]);
        let named = visible.clone().flat_map(|scope| [&scope.declared, &scope.imported]);
        named.chain(visible.map(|scope| &scope.globbed))
    }

    pub(super) fn binding(&self, file: FileId, space: Space, name: &str) -> Option<Binding> {
        self.tables(file).find_map(|names| names[space].get(name)).copied()
    }

    /// Each name that `file` has apart from the library's, in the order of the source.
    pub(super) fn bindings(&self, file: FileId, space: Space) -> Vec<(&Arc<str>, Binding)> {
        let mut seen = FxHashSet::default();
        let all = self.tables(file).flat_map(|names| &names[space]).filter(|(name, _)| seen.insert(*name));
        let mut all: Vec<_> = all.map(|(name, binding)| (name, *binding)).collect();
        all.sort_by_key(|&(name, binding)| (binding.span, name));
        all
    }

    pub(super) fn definition(&self, binding: Binding) -> Option<Definition<'_>> {
        let Target::Item(file, index) = binding.target else { return None };
        Some(Definition { item: &self.scope(file).items[index], file, within: None })
    }

    /// The module that the steps of a path lead to from `file`.
    pub(super) fn walk(&self, file: FileId, steps: &[&str]) -> Result<FileId, Astray> {
        let (root, mut at) = (self.units[self.scope(file).unit].root, file);
        for (position, &step) in steps.iter().enumerate() {
            let is_leading = steps[..position].iter().all(|step| is_relative(step));
            at = match (step, self.binding(at, Space::Modules, step)) {
                ("self", _) if position == 0 => at,
                ("crate", _) if position == 0 => root,
                ("super", _) if is_leading && steps[0] != "crate" => {
                    let parent = self.scope(self.scope(at).module).parent;
                    parent.ok_or_else(|| Astray::Outside(steps[position..].join("::")))?
                }
                (_, Some(Binding { public: false, .. })) if !self.is_inside(file, at) => {
                    return Err(Astray::Private(position));
                }
                (_, Some(Binding { target: Target::Module(module), .. })) => module,
                (_, None) if position == 0 || is_leading && self.scope(at).module == root => {
                    return Err(Astray::Outside(outside(steps, position)));
                }
                _ => return Err(Astray::Missing(position)),
            };
        }
        Ok(at)
    }

    pub(super) fn module_named(&self, file: FileId, path: &str) -> Option<FileId> {
        self.walk(file, &path.split("::").collect::<Vec<_>>()).ok()
    }

    /// The item that a name or a path means in `file`.
    pub(super) fn lookup(&self, file: FileId, name: &str) -> Option<Definition<'_>> {
        let found = if name.contains(':') {
            let (path, last) = name.rsplit_once("::")?;
            let module = self.module_named(file, path)?;
            self.binding(module, Space::Items, last).filter(|found| found.public || self.is_inside(file, module))
        } else {
            let builtin = || library::scope().declared[Space::Items].get(name).copied();
            self.binding(file, Space::Items, name).or_else(|| builtin().filter(|it| it.public || file == LIBRARY))
        };
        self.definition(found?)
    }

    /// The items that `file` can name without a path, each with that name.
    pub(super) fn items(&self, file: FileId) -> impl Iterator<Item = (&str, Definition<'_>)> {
        let own = self.bindings(file, Space::Items).into_iter();
        let own = own.filter_map(|(name, binding)| Some((&**name, self.definition(binding)?)));
        let builtin = library::scope().items.iter().filter(move |item| item.public || file == LIBRARY);
        own.chain(builtin.map(|item| (&*item.name.text, Definition { item, file: LIBRARY, within: None })))
    }

    /// The items outside an `impl` of every file, the library's last.
    pub(super) fn all_items(&self) -> impl Iterator<Item = Definition<'_>> {
        self.scopes()
            .flat_map(|(file, scope)| scope.items.iter().map(move |item| Definition { item, file, within: None }))
    }

    /// Each item of this name in any `impl`, private or not: like Rust's, a method goes wherever its type does. The
    /// library sees only its own.
    pub(super) fn members(&self, file: FileId, name: &str) -> Vec<Definition<'_>> {
        let mut found = Vec::new();
        for (id, scope) in self.scopes().filter(|(id, _)| file != LIBRARY || *id == LIBRARY) {
            for &(block, index) in scope.members.get(name).into_iter().flatten() {
                let within = &scope.impls[block];
                found.push(Definition { item: &within.items[index], file: id, within: Some(within) });
            }
        }
        found.retain(|member| member.item.public || member.file != LIBRARY || file == LIBRARY);
        found
    }

    /// The items of every `impl`, the library's last.
    pub(super) fn all_members(&self) -> impl Iterator<Item = Definition<'_>> {
        self.scopes().flat_map(|(file, scope)| {
            let blocks = scope.impls.iter();
            blocks.flat_map(move |within| {
                within.items.iter().map(move |item| Definition { item, file, within: Some(within) })
            })
        })
    }
}

/// The Rust path of steps that reach the top level by `position`, and find nothing there.
pub(super) fn outside(steps: &[&str], position: usize) -> String {
    if position == 0 || steps[0] == "crate" {
        steps.join("::")
    } else {
        [&["self"], &steps[position..]].concat().join("::")
    }
}
