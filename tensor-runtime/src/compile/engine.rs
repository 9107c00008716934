//! From a program to the code of one backend. Adding a backend adds an arm to each `match` here.

use std::boxed::Box;
use std::string::String;

use tensor_ir::options::{Options, Pass};
use tensor_ir::program::Program;
use tensor_kernels::simd::Isa;

use super::Stage;
use crate::backend::Backend;
use crate::error::{Error, ErrorKind, Result, error};
use crate::run::Code;

/// Everything that tells one compilation of a function from another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Variant {
    pub(crate) backend: Backend,
    pub(crate) options: Options,
}

impl Variant {
    pub(crate) fn new(backend: Backend, disabled: &[Pass], check_finite: bool) -> Variant {
        let mut options = match backend {
            Backend::Eager => Options::eager(),
            Backend::Aot | Backend::Jit => Options::default(),
        };
        options.disabled.extend(disabled);
        options.check_finite = check_finite;
        Variant { backend, options }
    }
}

pub(crate) struct Compiled {
    pub(crate) variant: Variant,
    pub(crate) program: Program,
    pub(crate) code: Box<dyn Code>,
}

pub(super) fn code(backend: Backend, program: &Program) -> Result<Box<dyn Code>> {
    match backend {
        Backend::Eager => Ok(Box::new(crate::eager::Code::new(&program.kernels, Isa::detect()))),
        #[cfg(feature = "jit")]
        Backend::Jit => Ok(Box::new(crate::jit::Code::new(&program.kernels).map_err(failed)?)),
        #[cfg(not(feature = "jit"))]
        Backend::Jit => Err(backend.disabled()),
        Backend::Aot => Err(error!(
            Backend,
            "emitted kernels are fixed at build time: use `jit` or `eager` to switch passes or check for NaN"
        )),
    }
}

/// The text of a stage that a backend makes, or `None` for one that the compiler shows by itself.
#[cfg_attr(not(feature = "jit"), expect(unused_variables))]
pub(super) fn listing(stage: Stage, program: &Program) -> Option<Result<String>> {
    match stage {
        #[cfg(feature = "jit")]
        Stage::Clif => Some(crate::jit::clif(&program.kernels).map_err(failed)),
        #[cfg(not(feature = "jit"))]
        Stage::Clif => Some(Err(Backend::Jit.disabled())),
        _ => None,
    }
}

pub(super) fn failed(message: String) -> Error {
    Error::new(ErrorKind::Backend, message)
}
