//! From a program to the code of one backend. Adding a backend adds an arm to each `match` here.

use std::boxed::Box;
use std::string::String;

use tensor_abi::Plan;
use tensor_ir::gpu::{self, Dialect};
use tensor_ir::graph;
use tensor_ir::options::{Options, Pass, Target};
use tensor_ir::program::Program;
use tensor_kernels::routines::Table;
use tensor_kernels::simd::Isa;

use super::Stage;
use crate::backends::Backend;
#[cfg(feature = "device")]
use crate::backends::device::{self, Device};
use crate::backends::routine::with_routines;
use crate::error::{Error, ErrorKind, Result, error};
use crate::function::Function;
use crate::run::Code;

/// Everything that tells one compilation of a function from another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Variant {
    pub(crate) backend: Backend,
    pub(crate) options: Options,
    /// Where it runs, if not on the CPU.
    #[cfg(feature = "device")]
    pub(crate) device: Option<Device>,
}

/// What an executor has been asked to search a call's values for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Checks {
    pub(crate) finite: bool,
    pub(crate) nan: bool,
}

impl Checks {
    pub(crate) fn any(self) -> bool {
        self.finite || self.nan
    }
}

impl Variant {
    pub(crate) fn new(backend: Backend, disabled: &[Pass], checks: Checks) -> Variant {
        let mut options = match backend {
            Backend::Eager => Options::eager(),
            Backend::Aot | Backend::Jit => Options::default(),
            Backend::Wgpu | Backend::Cuda | Backend::Hip => Options { target: Target::GPU, ..Options::default() },
        };
        options.disabled.extend(disabled);
        options.check_finite = checks.any();
        options.allows_infinity = checks.nan && !checks.finite;
        Variant {
            backend,
            options,
            #[cfg(feature = "device")]
            device: None,
        }
    }

    #[cfg(feature = "device")]
    pub(crate) fn on(self, device: Device, precision: super::Precision) -> Variant {
        let options = Options { target: device.target(), precision, ..self.options };
        Variant { options, device: Some(device), ..self }
    }
}

pub(crate) struct Compiled {
    pub(crate) variant: Variant,
    pub(crate) code: Engine,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each compiled function")]
pub(crate) enum Engine {
    Host(Program, Box<dyn Code>),
    #[cfg(feature = "device")]
    Device(device::Code),
}

impl Compiled {
    /// The plan against which a call is checked.
    pub(crate) fn plan(&self) -> &Plan {
        match &self.code {
            Engine::Host(program, _) => &program.plan,
            #[cfg(feature = "device")]
            Engine::Device(code) => code.plan(),
        }
    }

    /// The program, if one serves all sizes.
    pub(crate) fn program(&self) -> Option<&Program> {
        match &self.code {
            Engine::Host(program, _) => Some(program),
            #[cfg(feature = "device")]
            Engine::Device(code) => code.program(),
        }
    }
}

pub(super) fn code(variant: &Variant, function: &Function, routines: &Table) -> Result<Engine> {
    #[cfg(feature = "device")]
    if let Some(device) = &variant.device {
        return Ok(Engine::Device(if device.is_built_in() {
            device::Code::Gpu(device::Programs::new(
                device,
                function.elaborated()?.function.clone(),
                function.options(variant),
            )?)
        } else {
            device::Code::Units(device::Units::new(device, function.program(variant)?)?)
        }));
    }
    let program = function.program(variant)?;
    let code = with_routines(host_code(variant.backend, &program)?, &program, Some(routines))?;
    Ok(Engine::Host(program, code))
}

fn host_code(backend: Backend, program: &Program) -> Result<Box<dyn Code>> {
    match backend {
        Backend::Wgpu | Backend::Cuda | Backend::Hip => Err(backend.disabled()),
        Backend::Eager => Ok(Box::new(crate::backends::eager::Code::new(&program.kernels, Isa::detect()))),
        #[cfg(feature = "jit")]
        Backend::Jit => Ok(Box::new(crate::backends::jit::Code::new(&program.kernels).map_err(failed)?)),
        #[cfg(not(feature = "jit"))]
        Backend::Jit => Err(backend.disabled()),
        Backend::Aot => Err(error!(
            Backend,
            "emitted kernels are fixed at build time: use `jit` or `eager` to switch passes or check for NaN"
        )),
    }
}

/// The text of a stage that a backend makes, or `None` for one that the compiler shows by itself.
pub(super) fn listing(
    stage: Stage,
    function: &graph::Function,
    options: &Options,
    _program: &Program,
) -> Option<Result<String>> {
    let shaders =
        |dialect| gpu::listing(function, options, dialect).map_err(|message| Error::new(ErrorKind::Compile, message));
    match stage {
        #[cfg(feature = "jit")]
        Stage::Clif => Some(crate::backends::jit::clif(&_program.kernels).map_err(failed)),
        #[cfg(not(feature = "jit"))]
        Stage::Clif => Some(Err(Backend::Jit.disabled())),
        Stage::Wgsl => Some(shaders(Dialect::Wgsl)),
        Stage::Cuda => Some(shaders(Dialect::Cuda)),
        Stage::Hip => Some(shaders(Dialect::Hip)),
        #[cfg(feature = "wgpu")]
        Stage::Msl => Some(shaders(Dialect::Wgsl).and_then(|wgsl| device::translate::metal(&wgsl).map_err(failed))),
        #[cfg(feature = "wgpu")]
        Stage::Spirv => Some(shaders(Dialect::Wgsl).and_then(|wgsl| device::translate::spirv(&wgsl).map_err(failed))),
        #[cfg(not(feature = "wgpu"))]
        Stage::Msl | Stage::Spirv => Some(Err(Backend::Wgpu.disabled())),
        _ => None,
    }
}

/// The backend whose code a stage shows, if that is a GPU's.
pub(crate) fn gpu_of(stage: Stage) -> Option<Backend> {
    match stage {
        Stage::Wgsl | Stage::Msl | Stage::Spirv => Some(Backend::Wgpu),
        Stage::Cuda => Some(Backend::Cuda),
        Stage::Hip => Some(Backend::Hip),
        _ => None,
    }
}

pub(super) fn failed(message: String) -> Error {
    Error::new(ErrorKind::Backend, message)
}
