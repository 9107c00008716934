//! A function's graph, and the bounded cache of its compiled variants.

use std::boxed::Box;
use std::string::String;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::vec::Vec;

use tensor_ir::elaborate::Parameter;
use tensor_ir::graph;
use tensor_ir::inspect::{Dump, Measured, at_sizes};
use tensor_ir::options::Options;
use tensor_ir::program::Program;
use tensor_kernels::routines;

use super::{Compiled, Format, Function, Module, Pullback, Source, Stage, Variant, engine, sources};
use crate::backends::Backend;
use crate::error::{Error, ErrorKind, Result, error};
use crate::run::Code;

/// How many combinations of backend and switches a function keeps the code of.
const MAX_VARIANTS: usize = 8;

pub(crate) struct Elaborated {
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) function: graph::Function,
    pub(crate) warnings: Vec<String>,
}

/// What a dump shows that its program does not say.
pub(crate) struct Shown<'a> {
    /// The values of symbolic sizes.
    pub(crate) sizes: Vec<(&'a str, i64)>,
    pub(crate) measured: Vec<Measured>,
}

pub(crate) struct Definition {
    /// The macro's block, which is read when the graph is first needed.
    source: Option<&'static Source>,
    elaborated: OnceLock<Result<Arc<Elaborated>>>,
    specialized: Vec<(Arc<str>, i64)>,
    /// Oldest first.
    variants: Mutex<Vec<Arc<Compiled>>>,
    pub(crate) pullbacks: Mutex<Vec<Arc<Pullback>>>,
    /// Overrides the executor's choice.
    pub(crate) backend: Option<Backend>,
}

impl Definition {
    pub(crate) const fn new(source: Option<&'static Source>) -> Definition {
        Definition {
            source,
            elaborated: OnceLock::new(),
            specialized: Vec::new(),
            variants: Mutex::new(Vec::new()),
            pullbacks: Mutex::new(Vec::new()),
            backend: None,
        }
    }

    pub(crate) fn of(elaborated: Arc<Elaborated>, specialized: Vec<(Arc<str>, i64)>) -> Definition {
        Definition { elaborated: OnceLock::from(Ok(elaborated)), specialized, ..Definition::new(None) }
    }
}

impl Function {
    /// A copy with some symbolic sizes or `usize` arguments fixed while compiling. Other values are an error.
    pub fn specialize(&self, sizes: &[(&str, usize)]) -> Result<Function> {
        let (elaborated, mut specialized) = (self.elaborated()?, self.definition.specialized.clone());
        for &(name, size) in sizes {
            let symbols = &elaborated.function.symbols;
            let Some(symbol) = symbols.iter().find(|symbol| &*symbol.name == name) else {
                let names: Vec<_> = symbols.iter().map(|symbol| &symbol.name).collect();
                return Err(error!(Name, "`{}` has no size `{name}`; its sizes are {names:?}", self.name()));
            };
            let size = u32::try_from(size).map_err(|_| error!(Shape, "{size} is too large for `{name}`"))?;
            specialized.retain(|(other, _)| *other != symbol.name);
            specialized.push((symbol.name.clone(), size.into()));
        }
        Ok(Function::defined(self.name(), Definition::of(elaborated.clone(), specialized)))
    }

    /// What compiles but is probably a mistake, each with its place and its line, as the command prints it.
    pub fn warnings(&self) -> Result<&[String]> {
        Ok(&self.elaborated()?.warnings)
    }

    /// Keeps code that was built outside the runtime as that of a variant.
    pub(crate) fn adopt(&self, variant: Variant, program: Program, code: Box<dyn Code>) {
        let mut variants = self.definition.variants.lock().unwrap_or_else(PoisonError::into_inner);
        keep(&mut variants, Compiled { variant, code: engine::Engine::Host(program, code) });
    }

    /// Compiles and keeps a variant, with `table` in place of the routines that are built in.
    pub(crate) fn compile_with(&self, variant: Variant, table: &routines::Table) -> Result<()> {
        let code = engine::code(&variant, self, table)?;
        keep(&mut self.definition.variants.lock().unwrap_or_else(PoisonError::into_inner), Compiled { variant, code });
        Ok(())
    }

    pub(crate) fn elaborated(&self) -> Result<&Arc<Elaborated>> {
        let elaborated = self.definition.elaborated.get_or_init(|| {
            let source = self.definition.source.expect("a function has its graph or its source");
            Module::new(sources::block(source))?.elaborate(self.name()).map(Arc::new)
        });
        elaborated.as_ref().map_err(Error::clone)
    }

    pub(super) fn options(&self, variant: &Variant) -> Options {
        Options { specialize: self.definition.specialized.clone(), ..variant.options.clone() }
    }

    pub(crate) fn program(&self, variant: &Variant) -> Result<Program> {
        tensor_ir::compile(&self.elaborated()?.function, &self.options(variant))
            .map_err(|refusal| Error::new(ErrorKind::Compile, refusal))
    }

    /// The variant's code, or `None` if that is what the macro emitted.
    pub(crate) fn compiled(&self, variant: &Variant) -> Result<Option<Arc<Compiled>>> {
        // Held while compiling, so that threads which start together compile once.
        let mut variants = self.definition.variants.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(compiled) = variants.iter().find(|compiled| compiled.variant == *variant) {
            return Ok(Some(compiled.clone()));
        }
        if variant.backend == Backend::Aot && variant.options == Options::default() {
            return Ok(None);
        }
        let code = engine::code(variant, self, routines::ALL)?;
        Ok(Some(keep(&mut variants, Compiled { variant: variant.clone(), code })))
    }

    /// `program` is that of the variant.
    pub(crate) fn dump_program(
        &self,
        variant: &Variant,
        program: Program,
        (stage, format): (Stage, Format),
        shown: Shown<'_>,
    ) -> Result<String> {
        let (function, program) = (&self.elaborated()?.function, at_sizes(program, &shown.sizes));
        let mut dump = Dump::new(function, &program).sources(&function.sources).measured(shown.measured);
        // A GPU's kernels are chosen for the sizes of a call.
        let mut options = self.options(variant);
        options.specialize.extend(shown.sizes.iter().map(|&(name, size)| (name.into(), size)));
        let fits = |listed| engine::gpu_of(listed) == Some(variant.backend).filter(|backend| backend.is_gpu());
        for &listed in Stage::ALL.iter().filter(|&&listed| listed == stage || format == Format::Html && fits(listed)) {
            match engine::listing(listed, function, &options, &program) {
                Some(Ok(text)) => dump = dump.listing(listed, text),
                Some(Err(error)) if listed == stage => return Err(error),
                _ => {}
            }
        }
        dump.render(stage, format).map_err(engine::failed)
    }
}

fn keep(variants: &mut Vec<Arc<Compiled>>, compiled: Compiled) -> Arc<Compiled> {
    if variants.len() == MAX_VARIANTS {
        variants.remove(0);
    }
    let compiled = Arc::new(compiled);
    variants.push(compiled.clone());
    compiled
}
