//! From a syntax tree to graphs: an interpreter that inlines everything and works out every shape.

mod interface;
mod loader;

use crate::syntax::{Diagnostic, SourceMap, Span, Token};
pub use interface::{
    Alias, Arithmetic, Constant, Entry, Field, Init, Interface, Leaf, Literal, Number, Parameter, Passing, Signature,
    Struct, Type,
};
pub use loader::{Include, Loader, NoFiles, SourceFile};

/// A parsed source with its includes. It is `Send` and `Sync`, and no body is looked at until it is asked for.
#[derive(Debug, Default)]
pub struct Module {
    sources: SourceMap,
    includes: Vec<Include>,
    diagnostics: Vec<Diagnostic>,
}

impl Module {
    /// `name` is what messages call the text.
    pub fn from_text(_name: &str, _text: &str, _loader: &mut dyn Loader) -> Module {
        Module::default()
    }

    /// `sources` has the position of each of `tokens`.
    pub fn from_tokens(_tokens: &[Token], sources: SourceMap, _loader: &mut dyn Loader) -> Module {
        Module { sources, ..Module::default() }
    }

    /// Replaces the value of a `const`.
    pub fn set_constant(&mut self, name: &str, _value: Literal) -> Result<(), String> {
        Err(format!("there is no `const {name}`"))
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
        Vec::new()
    }

    /// Elaborates one `pub fn`: `None` if there is none of that name, an error if its signature has a mistake.
    pub fn function(&self, _name: &str) -> Option<Result<Entry, Diagnostic>> {
        Some(Err(Diagnostic::new(Span::default(), "the elaborator has not landed yet")))
    }

    /// Elaborates everything. Its diagnostics include [`Module::diagnostics`] and those of each entry.
    pub fn interface(&self) -> Interface {
        Interface::default()
    }
}
