//! Source text read at run time.

use core::fmt;
use std::path::Path;
use std::string::String;
use std::vec::Vec;

use tensor_ir::elaborate::{self, Literal};
use tensor_ir::options::Options;
use tensor_ir::syntax::Diagnostic;

use super::Definition;
use super::definition::Elaborated;
use super::sources::{self, Disk};
use crate::error::{Error, ErrorKind, Result, error};
use crate::function::Function;

/// The contents of a `.tensor` file or a string, from which functions are compiled at run time.
///
/// ```
/// # use tensor_runtime::{Module, Tensor, Tensors};
/// let mut module = Module::parse("const K: f32 = 1.0; pub fn scale(x: f32[N]) -> f32[N] { K * x }")?;
/// module.set_const("K", 3.0)?;
/// let scale = module.function("scale")?;
///
/// let mut arguments = Tensors::from_iter([("x", Tensor::from([1.0f32, 2.0]))]);
/// let results = scale.call(&mut arguments)?;
/// assert_eq!(results.tensor::<f32>("out")?.as_slice(), [3.0, 6.0]);
/// # Ok::<(), tensor_runtime::Error>(())
/// ```
pub struct Module(elaborate::Module);

/// A value for a `const`. It converts from `usize`, `i32`, `i64`, `f32`, `f64` and `bool`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Constant(Literal);

macro_rules! constants {
    ($($type:ty => $literal:expr),*) => {$(
        impl From<$type> for Constant {
            fn from(value: $type) -> Constant {
                Constant($literal(value))
            }
        }
    )*};
}

constants! {
    usize => |size| Literal::Int(i64::try_from(size).unwrap_or(i64::MAX)),
    i32 => |value| Literal::Int(i64::from(value)),
    i64 => Literal::Int,
    f32 => |value| Literal::Float(f64::from(value)),
    f64 => Literal::Float,
    bool => Literal::Bool
}

impl Module {
    /// Reads source text, whose includes and modules are relative to the current folder.
    ///
    /// Errors in a function's body are reported by [`Module::function`] and [`Module::check`].
    pub fn parse(text: &str) -> Result<Module> {
        Module::new(elaborate::Module::from_text("<source>", text, &mut Disk { root: None }))
    }

    /// Reads a file, whose includes and modules are relative to it.
    pub fn open(path: impl AsRef<Path>) -> Result<Module> {
        let file = sources::read(path.as_ref()).map_err(|message| Error::new(ErrorKind::Io, message))?;
        Module::new(elaborate::Module::from_text(&file.name, &file.text, &mut Disk { root: Some(&file) }))
    }

    /// If a module has syntax errors, all its other errors are reported with them.
    pub(crate) fn new(module: elaborate::Module) -> Result<Module> {
        let module = Module(module);
        if module.0.diagnostics().is_empty() { Ok(module) } else { module.check().map(|()| module) }
    }

    /// Replaces the value of a `const`, for the functions taken from now on. One in a module is `module::NAME`.
    pub fn set_const(&mut self, name: &str, value: impl Into<Constant>) -> Result<()> {
        self.0.set_constant(name, value.into().0).map_err(|message| Error::new(ErrorKind::Name, message))
    }

    /// Lets the source call a routine that is not built in. [`Function::link_routines`] gives it code for the CPU.
    #[doc(hidden)]
    pub fn add_routine(&mut self, binding: tensor_ir::routines::Binding) {
        self.0.add_routine(binding);
    }

    /// Checks every function. The error holds each one's first error, as the macro would report it.
    pub fn check(&self) -> Result<()> {
        let interface = self.0.interface();
        let mut text: String = interface.diagnostics.iter().map(|mistake| mistake.render(self.0.sources())).collect();
        // Some limits show only once a function is divided into kernels.
        for function in interface.functions.iter().filter_map(|entry| entry.function.as_ref().ok()) {
            if let Err(refusal) = tensor_ir::compile(function, &Options::default()) {
                text += &std::format!("{refusal}\n");
            }
        }
        if text.is_empty() { Ok(()) } else { Err(Error::new(ErrorKind::Compile, text)) }
    }

    /// What compiles but is probably a mistake, in every function, called or not. Each is as the command prints it.
    pub fn warnings(&self) -> Vec<String> {
        self.0.interface().warnings.iter().map(|warning| warning.render_as("warning", self.0.sources())).collect()
    }

    /// The name of each `pub fn`; a method's is `Type::name`.
    pub fn function_names(&self) -> Vec<String> {
        self.0.function_names()
    }

    /// Checks one `pub fn`. Its code is made at its first call, and serves every value of its symbolic sizes.
    pub fn function(&self, name: &str) -> Result<Function> {
        Ok(Function::defined(name, Definition::of(self.elaborate(name)?.into(), Vec::new())))
    }

    pub(super) fn elaborate(&self, name: &str) -> Result<Elaborated> {
        let Some(entry) = self.0.function(name) else {
            return Err(match self.function_names().join("`, `") {
                names if names.is_empty() => error!(Name, "there is no `pub fn {name}`, nor any other"),
                names => error!(Name, "there is no `pub fn {name}`; the public functions are `{names}`"),
            });
        };
        let entry = entry.map_err(|mistake| self.refusal(&[mistake]))?;
        let mut function = entry.function.map_err(|mistake| self.refusal(&[mistake]))?;
        function.sources = self.0.sources().clone().into();
        let warnings = entry.warnings.iter().map(|warning| warning.render_as("warning", self.0.sources())).collect();
        Ok(Elaborated { parameters: entry.signature.parameters, function, warnings })
    }

    fn refusal(&self, mistakes: &[Diagnostic]) -> Error {
        let text: String = mistakes.iter().map(|mistake| mistake.render(self.0.sources())).collect();
        Error::new(ErrorKind::Compile, text)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.function_names()).finish()
    }
}
