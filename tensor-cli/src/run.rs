//! `tensor run`, and the calls that `tensor bench` shares with it.

use tensor_runtime::{Backend, Executor, Function, Tensors};

use crate::inputs::Missing;
use crate::program::Program;
use crate::usage::{Inputs, Run, Target};
use crate::{Result, aot, print};

/// A function compiled for one backend, with its models bound.
pub struct Runner<'a> {
    pub function: &'a Function,
    pub executor: Executor,
    pub arguments: Tensors,
    pub results: Tensors,
}

impl<'a> Runner<'a> {
    pub fn new(function: &'a Function, target: &Target, backend: Backend, arguments: Tensors) -> Result<Self> {
        let mut executor = target.configure(Executor::new().backend(backend));
        if backend == Backend::Aot {
            aot::link(function, &executor)?;
        }
        executor.prepare(function)?;
        let models = function.arguments()?.into_iter().filter(|argument| argument.is_struct && !argument.mutable);
        let leaves = models.flat_map(|model| model.leaves).filter_map(|leaf| arguments.get(&leaf.path));
        leaves.for_each(|leaf| executor.bind_tensor(leaf));
        Ok(Runner { function, executor, arguments, results: Tensors::new() })
    }

    pub fn call(&mut self) -> tensor_runtime::Result<()> {
        self.function.call_into(&mut self.executor, &mut self.arguments, &mut self.results)
    }

    /// The last result, and each `&mut` argument.
    pub fn outputs(&self) -> Result<Tensors> {
        let mut outputs = self.results.clone();
        let updated = self.function.arguments()?.into_iter().filter(|argument| argument.mutable);
        for path in updated.flat_map(|argument| argument.leaves).map(|leaf| leaf.path) {
            if outputs.get(&path).is_some() {
                return Err(format!("the `&mut` argument `{path}` has the name of the result: rename it").into());
            }
            outputs.extend(self.arguments.get(&path).map(|tensor| (&path, tensor.clone())));
        }
        Ok(outputs)
    }
}

/// Executors use the whole pool, so its size is the choice.
pub fn start_threads(inputs: &Inputs) -> Result {
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(inputs.threads.map_or(0, usize::from));
    pool.build_global().map_err(|error| format!("cannot start the threads: {error}").into())
}

pub fn run(run: &Run) -> Result {
    let extension = run.output.as_ref().and_then(|path| path.extension()).unwrap_or_default();
    if extension == "npy" {
        return Err("`--output` may hold several results: name it FILE.safetensors or FILE.npz".into());
    }
    let program = Program::open(&run.function, &run.inputs)?;
    let arguments = program.arguments(&run.inputs, Missing::Refuse)?;
    start_threads(&run.inputs)?;
    let mut runner = Runner::new(program.function(), &run.function, run.backend, arguments)?;
    (0..run.repeat).try_for_each(|_| runner.call())?;
    let outputs = program.named(runner.outputs()?);
    match &run.output {
        Some(path) if extension == "npz" => Ok(outputs.save_npz(path)?),
        Some(path) => Ok(outputs.save(path)?),
        None => outputs.iter().try_for_each(|(name, tensor)| print(format_args!("{name}: {tensor:?}"))),
    }
}
