//! From a syntax tree to graphs: an interpreter that inlines everything and works out every shape.

/// Leaves the function with a mistake at the user's current expression.
macro_rules! refuse {
    ($elaborator:expr, $($message:tt)*) => {
        return Err($elaborator.mistake(format!($($message)*)))
    };
}

mod arithmetic;
mod blocks;
mod builtins;
mod calls;
mod casts;
mod constants;
mod control;
#[cfg(feature = "editor")]
pub mod editor;
mod elaborator;
mod entry;
mod export;
mod expressions;
mod foreign;
mod gather;
mod imports;
mod indexing;
mod initialisers;
mod interface;
mod items;
mod leafwise;
mod library;
mod loader;
mod matching;
mod members;
mod namespaces;
mod paths;
mod places;
mod quantized;
mod scope;
mod sequences;
mod sizes;
mod spelling;
mod trees;
mod types;
mod value;
mod warnings;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::routines::Binding;
use crate::syntax::tree::ItemKind;
use crate::syntax::{Diagnostic, SourceMap, Span};
pub use blocks::{Block, Imports, Link, RustPath};
use elaborator::Elaborator;
pub use interface::{
    Alias, Arithmetic, Constant, Entry, Field, Init, Interface, Leaf, Literal, Namespace, Number, Parameter, Passing,
    Signature, Struct, Type,
};
pub use library::{Chapter, Declaration, DeclarationKind, Declared, chapters};
pub use loader::{Include, Loader, NoFiles, Recorded, SourceFile};
use scope::{FileId, Scope, TOP, Unit};

/// A parsed source with all that it includes and imports. It is `Send` and `Sync`, and no body is looked at until it is asked for.
#[derive(Debug, Default)]
pub struct Module {
    sources: SourceMap,
    includes: Vec<Include>,
    diagnostics: Vec<Diagnostic>,
    /// The root, then each of its files, then those of each imported block.
    files: Vec<Scope>,
    units: Vec<Unit>,
    unlinked: Option<(RustPath, Span)>,
    /// By a constant's module and name.
    replaced: FxHashMap<(FileId, Arc<str>), Literal>,
    rust_constants: FxHashSet<String>,
    /// What this source can call beside the library.
    routines: Vec<Binding>,
}

impl Module {
    /// `name` is what messages call the text.
    pub fn from_text(name: &str, text: &str, loader: &mut dyn Loader) -> Module {
        let root = SourceFile { key: "".into(), name: name.into(), text: text.into() };
        Module::from_block(&root, &Imports::default(), loader)
    }

    /// A `tensor!` block, with the blocks that its `use`s are known to lead to.
    pub fn from_block(root: &SourceFile, imports: &Imports, loader: &mut dyn Loader) -> Module {
        let mut module = Module::default();
        module.includes = module.gather(root, imports.links.clone(), loader, None);
        module.resolve_uses(&imports.blocks);
        module
    }

    /// A `use` that leaves the source and has no link yet. It is among the [`Module::diagnostics`] too.
    pub fn unlinked(&self) -> Option<&(RustPath, Span)> {
        self.unlinked.as_ref()
    }

    /// Names the constants of the Rust code around a block, which a signature may be mistaken to see.
    pub fn set_rust_constants(&mut self, names: impl IntoIterator<Item = String>) {
        self.rust_constants = names.into_iter().collect();
    }

    /// Replaces the value of a `const`, which is named as the top level would, or by its path if it is private.
    pub fn set_constant(&mut self, name: &str, value: Literal) -> Result<(), String> {
        let named = self.lookup(TOP, name).map(|found| found.identity());
        let all = self.all_items().filter(|it| self.is_own(it.file) && matches!(it.item.kind, ItemKind::Const(..)));
        let mut paths = Vec::new();
        let mut key = None;
        for found in all {
            let module = self.files[found.file].module;
            let path = format!("{}{}", self.files[module].prefix, found.item.name.text);
            if path == name || named == Some(found.identity()) {
                key = Some((module, found.item.name.text.clone()));
            }
            paths.push(path);
        }
        let Some(key) = key else {
            return Err(format!("there is no `const {name}`{}", spelling::suggest(name, paths.iter().map(|it| &**it))));
        };
        self.replaced.insert(key, value);
        Ok(())
    }

    /// Lets the source call a routine that the library does not have.
    pub fn add_routine(&mut self, binding: Binding) {
        self.routines.push(binding);
    }

    pub fn sources(&self) -> &SourceMap {
        &self.sources
    }

    pub fn includes(&self) -> &[Include] {
        &self.includes
    }

    /// The mistakes in syntax, includes and item names.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// The name of each `pub fn`, as in [`Signature::name`].
    pub fn function_names(&self) -> Vec<String> {
        self.elaborate(|elaborator| elaborator.public_functions().into_iter().map(|public| public.name).collect())
    }

    /// Elaborates one `pub fn`: `None` if there is none of that name, an error if its signature has a mistake.
    pub fn function(&self, name: &str) -> Option<Result<Entry, Diagnostic>> {
        self.elaborate(|elaborator| {
            let public = elaborator.public_functions().into_iter().find(|public| public.name == name)?;
            let mut entry = elaborator.entry(&public);
            if let Ok(entry) = &mut entry {
                entry.warnings.splice(..0, warnings::undeclared_sizes(self, [public.definition]));
            }
            Some(entry)
        })
    }

    /// Elaborates everything. Its diagnostics include [`Module::diagnostics`] and those of each entry.
    pub fn interface(&self) -> Interface {
        self.elaborate(|elaborator| elaborator.interface())
    }

    /// The interpreter recurses as deep as the limits allow, which is more than a caller's stack is sure to hold.
    fn elaborate<T: Send>(&self, work: impl Fn(&mut Elaborator<'_>) -> T + Sync) -> T {
        let run = || work(&mut Elaborator::new(self));
        std::thread::scope(|scope| match std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, run) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => run(),
        })
    }
}
