//! Guesses which block a `use` in another leads to. Only rustc knows, so this goes by the names of files and packages.

use std::path::Path;

use tensor_ir::elaborate::{Block, Imports, Link, RustPath, SourceFile};

use super::documents::{Documents, Name};
use super::sources::{Parsed, package_of, parse, sources_in};
use crate::files::read_file;

/// The most blocks that are tried for one source. Blocks that import each other would otherwise take exponential time.
const MAX_TRIES: usize = 200;

struct Linker<'a> {
    documents: &'a Documents,
    /// Each Rust file that has a block.
    files: &'a dyn Fn() -> &'a [Name],
    /// The keys of the blocks that are being linked.
    open: Vec<Name>,
    tries: usize,
}

/// Parses a block with all that it imports, as far as that is found. `files` is called only if it imports anything.
pub(super) fn link<'a>(documents: &'a Documents, source: &SourceFile, files: &'a dyn Fn() -> &'a [Name]) -> Parsed {
    Linker { documents, files, open: Vec::new(), tries: 0 }.link(source).0
}

impl Linker<'_> {
    fn link(&mut self, source: &SourceFile) -> (Parsed, Imports) {
        self.open.push(source.key.clone());
        let mut imports = Imports::default();
        loop {
            let parsed = parse(self.documents, source, &imports);
            let wanted = parsed.module.unlinked().map(|(path, _)| path);
            let wanted = wanted.filter(|path| imports.links.iter().all(|link| link.path != **path));
            let Some((link, blocks)) = wanted.and_then(|path| self.follow(&source.name, path)) else {
                self.open.pop();
                return (parsed, imports);
            };
            imports.links.push(link);
            imports.blocks.extend(blocks);
        }
    }

    /// The link, and the block that it leads to with those that that imports. The nearest block that fits is taken.
    fn follow(&mut self, from: &Name, path: &RustPath) -> Option<(Link, Vec<Block>)> {
        let (package, first) = (package_of(from), path.module.split("::").next().unwrap_or_default());
        let mut files: Vec<&Name> = (self.files)().iter().filter(|&file| file != from).collect();
        files.retain(|file| package_of(file) == package || is_package(file, first));
        files.sort_by_key(|file| package_of(file) != package);
        for file in [from].into_iter().chain(files) {
            for source in sources_in(self.documents, file) {
                if self.tries == MAX_TRIES || self.open.contains(&source.key) {
                    continue;
                }
                self.tries += 1;
                // Unless it passes on what it imports, it can be ruled out before its own `use`s are followed.
                let alone = parse(self.documents, &source, &Imports::default()).module;
                if !source.text.contains("pub use") && alone.could_answer(path).is_none() {
                    continue;
                }
                let (Parsed { module, .. }, Imports { links, mut blocks }) = self.link(&source);
                if let Some((number, steps)) = module.could_answer(path)
                    && steps.iter().all(|step| self.may_pass(file, step))
                {
                    let link = Link { path: path.clone(), block: source.key.clone(), module: number };
                    blocks.push(Block { file: source, includes: module.includes().into(), links });
                    return Some((link, blocks));
                }
            }
        }
        None
    }

    /// Whether a Rust path with this step could lead into a file.
    fn may_pass(&self, file: &str, step: &str) -> bool {
        matches!(step, "self" | "super" | "crate")
            || Path::new(file).with_extension("").iter().any(|part| part == step)
            || self.documents.text(file).is_ok_and(|text| text.contains(&format!("mod {step} ")))
            || is_package(file, step)
    }
}

/// Whether a file's package, or its library, has this name.
fn is_package(file: &str, name: &str) -> bool {
    let manifest = package_of(file).and_then(|folder| read_file(&folder.join("Cargo.toml")).ok()).unwrap_or_default();
    let mut values = manifest.lines().filter_map(|line| line.split_once('=').filter(|(key, _)| key.trim() == "name"));
    values.any(|(_, value)| value.split('"').nth(1).is_some_and(|value| value.replace('-', "_") == name))
}
