//! From a syntax tree to graphs: an interpreter that inlines everything and works out every shape.

/// Leaves the function with a mistake at the user's current expression.
macro_rules! refuse {
    ($elaborator:expr, $($message:tt)*) => {
        return Err($elaborator.mistake(format!($($message)*)))
    };
}

mod arithmetic;
mod builtins;
mod calls;
mod casts;
mod constants;
mod control;
mod elaborator;
mod entry;
mod export;
mod expressions;
mod indexing;
mod initialisers;
mod interface;
mod items;
mod leafwise;
mod library;
mod loader;
mod matching;
mod places;
mod quantized;
mod scope;
mod sequences;
mod sizes;
mod spelling;
mod trees;
mod types;
mod value;

use rustc_hash::FxHashMap;

use crate::routines::Binding;
use crate::syntax::tree::ItemKind;
use crate::syntax::{Diagnostic, SourceMap};
use elaborator::Elaborator;
pub use interface::{
    Alias, Arithmetic, Constant, Entry, Field, Init, Interface, Leaf, Literal, Number, Parameter, Passing, Signature,
    Struct, Type,
};
pub use library::{Chapter, Declaration, DeclarationKind, Declared, chapters};
pub use loader::{Include, Loader, NoFiles, SourceFile};
use scope::Scope;

/// A parsed source with its includes. It is `Send` and `Sync`, and no body is looked at until it is asked for.
#[derive(Debug, Default)]
pub struct Module {
    sources: SourceMap,
    includes: Vec<Include>,
    diagnostics: Vec<Diagnostic>,
    /// The root, then each included file.
    files: Vec<Scope>,
    replaced: FxHashMap<String, Literal>,
    /// What this source can call beside the library.
    routines: Vec<Binding>,
}

impl Module {
    /// `name` is what messages call the text.
    pub fn from_text(name: &str, text: &str, loader: &mut dyn Loader) -> Module {
        let mut module = Module::default();
        let tokens = module.lex(name.into(), text, None);
        module.gather(&tokens, loader);
        module
    }

    /// Replaces the value of a `const`.
    pub fn set_constant(&mut self, name: &str, value: Literal) -> Result<(), String> {
        let items = self.files.iter().flat_map(|file| &file.items);
        let names = items.filter(|item| matches!(item.kind, ItemKind::Const(..))).map(|item| &*item.name.text);
        if !names.clone().any(|known| known == name) {
            return Err(format!("there is no `const {name}`{}", spelling::suggest(name, names)));
        }
        self.replaced.insert(name.into(), value);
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
            Some(elaborator.entry(&public))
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
