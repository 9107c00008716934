//! Works out what each `use` means. One may depend on another, so all are tried again until nothing changes.

use std::mem::take;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::scope::{Astray, Binding, FileId, Names, Space, TOP, Target, defined_twice, is_relative, outside};
use super::spelling::suggest;
use super::{Block, Module, Recorded, RustPath};
use crate::syntax::tree::{Item, Name, Use};
use crate::syntax::{Diagnostic, Span, limits};

/// Why a `use` brings in nothing.
enum Failure {
    Mistake(Diagnostic),
    /// Only rustc can follow it.
    Unlinked(RustPath),
    /// It leads to the block of this key, which has not been read yet.
    Unread(Arc<str>),
}

/// What the `use`s of one file come to, given what those of the others have come to so far.
#[derive(Default)]
struct Round {
    imported: Names,
    globbed: Names,
    /// With the position of the `use`.
    failures: Vec<(usize, Failure)>,
    /// The names that were looked at.
    names: usize,
}

impl Module {
    pub(super) fn resolve_uses(&mut self, blocks: &[Block]) {
        let (mut rounds, mut mistake) = (0, None);
        let failures = loop {
            let (mut changed, mut names, mut failures) = (None, 0, Vec::new());
            // Inner modules come later, and are more often what a `use` leads to.
            for file in (0..self.files.len()).rev() {
                let round = self.round(file, limits::IMPORTS.saturating_sub(names));
                let scope = &mut self.files[file];
                let Some(first) = scope.uses.first().map(|first| first.item.span) else { continue };
                if (&scope.imported, &scope.globbed) != (&round.imported, &round.globbed) {
                    (scope.imported, scope.globbed, changed) = (round.imported, round.globbed, Some(first));
                }
                names += round.names;
                if names > limits::IMPORTS {
                    mistake.get_or_insert((first, format!("`use` brings in more than {} names", limits::IMPORTS)));
                }
                failures.extend(round.failures.into_iter().map(|(at, failure)| (file, at, failure)));
            }
            rounds += 1;
            if mistake.is_none() && self.read_blocks(&failures, blocks) {
                rounds = 0;
            } else if let Some(span) = changed.filter(|_| rounds > limits::NESTING) {
                mistake = Some((span, format!("more than {} `use`s lead to one another here", limits::NESTING)));
                break failures;
            } else if changed.is_none() || mistake.is_some() {
                break failures;
            }
        };
        match mistake {
            Some((span, message)) => self.diagnostics.push(Diagnostic::new(span, message)),
            None => self.report(failures),
        }
        self.break_ambiguous();
    }

    /// Reads the blocks that are waited for, and says whether there was one.
    fn read_blocks(&mut self, failures: &[(FileId, usize, Failure)], blocks: &[Block]) -> bool {
        let before = self.units.len();
        for (file, at, failure) in failures {
            if let Failure::Unread(key) = failure
                && self.units.iter().all(|unit| unit.key != *key)
                && let Some(block) = blocks.iter().find(|block| block.file.key == *key)
            {
                // Its mistakes are reported where it stands.
                let (own, span) = (self.diagnostics.len(), self.files[*file].uses[*at].item.span);
                self.gather(&block.file, block.links.clone(), &mut Recorded(&block.includes), Some(span));
                self.diagnostics.truncate(own);
            }
        }
        self.units.len() > before
    }

    /// Stops once it has looked at more than `most` names.
    fn round(&self, file: FileId, most: usize) -> Round {
        let mut round = Round::default();
        for (at, each) in self.files[file].uses.iter().enumerate() {
            if round.names > most {
                break;
            }
            round.names += 1;
            let outcome = self.source_of(file, each).and_then(|module| {
                if each.is_glob() {
                    self.glob(file, each, module, &mut round)
                } else {
                    self.import(file, each, module, &mut round)
                }
            });
            round.failures.extend(outcome.err().map(|failure| (at, failure)));
        }
        round
    }

    /// The module that a `use` takes its item from.
    fn source_of(&self, file: FileId, each: &Use) -> Result<FileId, Failure> {
        let steps: Vec<&str> = each.path.iter().map(|step| &*step.text).collect();
        let root = self.units[self.files[file].unit].root;
        let has = |module, space| self.binding(module, space, &each.item.text).is_some();
        let path = match self.walk(file, &steps) {
            // A top level is part of the Rust module around it, so what it lacks may be there.
            Ok(module) if self.files[module].module == root && steps.iter().all(|step| is_relative(step)) => {
                let means_rust = steps == ["crate"] && self.files[file].module == root;
                if has(module, Space::Modules) || !means_rust && (each.is_glob() || has(module, Space::Items)) {
                    return Ok(module);
                }
                outside(&steps, steps.len())
            }
            Ok(module) => return Ok(module),
            Err(Astray::Outside(path)) => path,
            Err(Astray::Missing(at)) => return Err(failure(&each.path[at], "there is no module `{}` here")),
            Err(Astray::Private(at)) => return Err(failure(&each.path[at], "the module `{}` is private")),
        };
        self.linked(file, RustPath { module: path.into(), item: each.item.text.clone() })
    }

    /// A link that was made for another item of the same Rust module serves too, if its block has this one.
    fn linked(&self, file: FileId, path: RustPath) -> Result<FileId, Failure> {
        for link in self.units[self.files[file].unit].links.iter().filter(|link| link.path.module == path.module) {
            let Some(unit) = self.units.iter().find(|unit| unit.key == link.block) else {
                return Err(Failure::Unread(link.block.clone()));
            };
            let module = unit.root + link.module;
            let has = |space| self.binding(module, space, &path.item).is_some_and(|found| found.public);
            if module < self.files.len() && (link.path == path || Space::ALL.into_iter().any(has)) {
                return Ok(module);
            }
        }
        Err(Failure::Unlinked(path))
    }

    fn import(&self, file: FileId, each: &Use, module: FileId, round: &mut Round) -> Result<(), Failure> {
        let found = Space::ALL.map(|space| Some((space, self.binding(module, space, &each.item.text)?)));
        let mut outcome = Err(match found {
            [None, None] => "there is no `{}` in this module",
            _ => "`{}` is private; declare it `pub`",
        });
        for (space, found) in found.into_iter().flatten().filter(|(_, it)| it.public || self.is_inside(file, module)) {
            let binding = Binding { target: found.target, public: each.public && found.public, span: each.name.span };
            let (name, declared) = (&each.name.text, &self.files[file].declared[space]);
            if declared.get(name).or(round.imported[space].get(name)).is_some_and(|it| it.target != found.target) {
                return Err(Failure::Mistake(defined_twice(&each.name)));
            }
            round.imported[space].entry(name.clone()).or_insert(binding).public |= binding.public;
            outcome = Ok(());
        }
        outcome.map_err(|message| failure(&each.item, message))
    }

    fn glob(&self, file: FileId, each: &Use, module: FileId, round: &mut Round) -> Result<(), Failure> {
        if self.files[module].module == self.files[file].module {
            return Err(failure(&each.item, "a glob cannot import the module that it is in; name the items"));
        }
        let is_inside = self.is_inside(file, module);
        for space in Space::ALL {
            let all = self.bindings(module, space);
            round.names += all.len();
            for (name, found) in all.into_iter().filter(|(_, found)| found.public || is_inside) {
                let binding =
                    Binding { target: found.target, public: each.public && found.public, span: each.item.span };
                let known = round.globbed[space].entry(name.clone()).or_insert(binding);
                known.public |= binding.public;
                if known.target != binding.target {
                    known.target = Target::Ambiguous;
                }
            }
        }
        Ok(())
    }

    fn report(&mut self, mut failures: Vec<(FileId, usize, Failure)>) {
        // rustc is asked about one path at a time, and the answer may settle others. So globs come first, and a path
        // that begins with a name from another `use` comes last.
        let named: FxHashSet<_> = failures
            .iter()
            .map(|&(file, at, _)| (file, &self.files[file].uses[at]))
            .filter(|(_, each)| each.path.first().is_none_or(|first| first.text != each.name.text))
            .map(|(file, each)| (file, each.name.text.clone()))
            .collect();
        failures.sort_by_key(|&(file, at, _)| {
            let each = &self.files[file].uses[at];
            let waits = each.path.first().is_some_and(|first| named.contains(&(file, first.text.clone())));
            (waits, file, !each.is_glob(), at)
        });
        for (number, (file, at, failure)) in failures.into_iter().enumerate() {
            let each = self.files[file].uses[at].clone();
            let mistake = match failure {
                Failure::Mistake(mut mistake) => {
                    if number < MOST_SUGGESTIONS && mistake.span == each.item.span {
                        mistake.message += &self.nearest_in(file, &each);
                    }
                    mistake
                }
                Failure::Unread(_) => Diagnostic::new(each.item.span, "the block that this leads to is missing"),
                Failure::Unlinked(path) => {
                    if self.is_own(file) && self.unlinked.is_none() {
                        let start = each.path.first().unwrap_or(&each.item).span;
                        self.unlinked = Some((path, start.to(each.item.span)));
                    }
                    self.unlinked_mistake(file, &each)
                }
            };
            if !each.is_glob() && !self.files[file].imported[Space::Items].contains_key(&each.name.text) {
                let binding = self.broken(file, &each.name.text, each.name.span, mistake.clone());
                self.files[file].imported[Space::Items].insert(each.name.text, binding);
            }
            if self.is_own(file) {
                self.diagnostics.push(mistake);
            }
        }
    }

    fn nearest_in(&self, file: FileId, each: &Use) -> String {
        let Ok(module) = self.source_of(file, each) else { return String::new() };
        let all = Space::ALL.into_iter().flat_map(|space| self.bindings(module, space));
        suggest(&each.item.text, all.filter(|(_, found)| found.public).map(|(name, _)| &**name))
    }

    /// What is wrong with a `use` that leaves its source, where there is no Rust around that.
    fn unlinked_mistake(&self, file: FileId, each: &Use) -> Diagnostic {
        let Some(step) = each.path.iter().find(|step| !is_relative(&step.text)) else {
            let message = format!("there is no `{}` at the top level, and no module lies above that", each.item.text);
            return Diagnostic::new(each.item.span, message);
        };
        let name = &step.text;
        let cure = if file != TOP && self.binding(TOP, Space::Modules, name).is_some() {
            format!("the top level's is `crate::{name}`")
        } else {
            format!("`mod {name};` reads it from `{name}.tensor`")
        };
        Diagnostic::new(step.span, format!("there is no module `{name}` here; {cure}"))
    }

    /// As in Rust, a name from two globs is a mistake only where it is used.
    fn break_ambiguous(&mut self) {
        for file in 0..self.files.len() {
            let scope = &mut self.files[file];
            let mut tables = [take(&mut scope.imported), take(&mut scope.globbed)];
            for (name, binding) in tables.iter_mut().flat_map(|names| &mut names[Space::Items]) {
                if binding.target == Target::Ambiguous {
                    let message = format!("two globs bring in a `{name}`; add a `use` that names the one you mean");
                    *binding = self.broken(file, name, binding.span, Diagnostic::new(binding.span, message));
                }
            }
            let scope = &mut self.files[file];
            [scope.imported, scope.globbed] = tables;
        }
    }

    /// An item that repeats a mistake wherever it is used, so that no second one is reported.
    fn broken(&mut self, file: FileId, name: &Arc<str>, span: Span, mistake: Diagnostic) -> Binding {
        let (items, name) = (&mut self.files[file].items, Name { text: name.clone(), span });
        items.push(Item::broken(name, mistake));
        Binding { target: Target::Item(file, items.len() - 1), public: false, span }
    }
}

/// Each looks through a whole module, so only the first few mistakes get one.
const MOST_SUGGESTIONS: usize = 20;

/// `{}` in the message stands for the name.
fn failure(name: &Name, message: &str) -> Failure {
    Failure::Mistake(Diagnostic::new(name.span, message.replace("{}", &name.text)))
}
