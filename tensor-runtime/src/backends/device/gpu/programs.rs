//! The programs of one function on one GPU: one for each kind of sizes that it has been called with.

use std::boxed::Box;
use std::string::String;
use std::sync::{Arc, Mutex};
use std::vec::Vec;

use tensor_abi::{Access, Base, Inspect, Plan, Probe, Step};
use tensor_ir::gpu::{self, Kernel};
use tensor_ir::graph;
use tensor_ir::options::Options;

use super::Gpu;
use super::layout::Parts;
use crate::backends::device::backend::Opaque;
use crate::backends::device::limits::Shapes;
use crate::backends::device::{Device, lock};
use crate::error::{Error, ErrorKind, Result};

/// A schedule changes with a size's power of two and its alignment, so a size that counts up to thousands takes a few
/// dozen.
const MAX_PROGRAMS: usize = 64;

/// A program with its kernels on the device.
pub(super) struct Loaded {
    pub schedule: gpu::Program,
    pub code: Box<Opaque>,
    pub shapes: Shapes,
    pub parts: Parts,
    /// The steps that the host takes before any launch.
    pub early_checks: Vec<usize>,
}

/// Whether a step outside any loop checks the indices of an argument that is only read.
pub(super) fn is_early_check(plan: &Plan, step: &Inspect) -> bool {
    matches!(step.probe, Probe::Indices { .. })
        && matches!(step.value.data.base, Base::Leaf(leaf) if plan.leaves[leaf as usize].access == Access::Read)
}

pub(crate) struct Programs {
    pub(super) device: Device,
    function: graph::Function,
    options: Options,
    pub(in crate::backends::device) signature: Plan,
    /// Oldest first.
    loaded: Mutex<Vec<Arc<Loaded>>>,
}

fn refused(message: String) -> Error {
    Error::new(ErrorKind::Compile, message)
}

impl Programs {
    /// A function whose sizes are all fixed is compiled at once.
    pub(crate) fn new(device: &Device, function: graph::Function, options: Options) -> Result<Programs> {
        let signature = gpu::signature(&function, &options).map_err(refused)?;
        let fixed = |name: &str| options.specialize.iter().find(|(own, _)| **own == *name).map(|&(_, size)| size);
        let symbols: Option<Vec<_>> = signature.symbols.iter().map(|symbol| fixed(&symbol.name)).collect();
        let programs = Programs { device: device.clone(), function, options, signature, loaded: Mutex::default() };
        if let Some(symbols) = symbols.filter(|symbols| programs.admits(symbols)) {
            programs.suited_to(&symbols)?;
        }
        Ok(programs)
    }

    /// Whether these sizes meet the function's requirements. If not, each call says so.
    fn admits(&self, symbols: &[i64]) -> bool {
        let slack = |dim| crate::backends::device::limits::evaluate(dim, &self.signature, symbols);
        self.function.requirements.iter().all(|requirement| slack(&requirement.slack) >= 0)
    }

    pub(super) fn gpu(&self) -> &dyn Gpu {
        self.device.gpu().expect("programs are made only for a built-in backend")
    }

    pub(super) fn suited_to(&self, symbols: &[i64]) -> Result<Arc<Loaded>> {
        // Held while compiling, so that threads which start together compile once.
        let mut all = lock(&self.loaded);
        if let Some(loaded) = all.iter().find(|loaded| loaded.schedule.suits(symbols)) {
            return Ok(loaded.clone());
        }
        let loaded = Arc::new(self.load(symbols)?);
        if all.len() == MAX_PROGRAMS {
            all.remove(0);
        }
        all.push(loaded.clone());
        Ok(loaded)
    }

    fn load(&self, symbols: &[i64]) -> Result<Loaded> {
        let (device, gpu, function) = (&self.device, self.gpu(), &self.function);
        let compile = || {
            gpu::compile(function, &self.options, &gpu.hardware(), symbols).map_err(|message| {
                // A size too large for the device's indices is better told by its value's shape.
                Shapes::of(function).check(device, &self.signature, symbols).err().unwrap_or(refused(message))
            })
        };
        let mut schedule = compile()?;
        if schedule.kernels.iter().any(|kernel| matches!(kernel, Kernel::Gemm(_))) && !gpu.load_blas() {
            schedule = compile()?;
        }
        let (plan, shapes) = (&schedule.program.plan, Shapes::of(&schedule.program.optimized));
        shapes.check(device, plan, symbols)?;
        let code = gpu.load(&schedule.kernels).map_err(|cause| device.failed(cause))?;
        let parts = Parts::new(&schedule.program, symbols, gpu.separates_values());
        let is_early = |&at: &usize| matches!(&plan.steps[at], Step::Inspect(step) if is_early_check(plan, step));
        let early_checks = (0..plan.steps.len()).filter(is_early).collect();
        Ok(Loaded { schedule, code, shapes, parts, early_checks })
    }
}
