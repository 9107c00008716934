//! A function that the runtime made for itself: one operator, or a gradient.

use std::sync::Arc;
use std::vec::Vec;

use tensor_ir::graph::{self, Id, MapOp, Op};

use super::{Definition, Elaborated};
use crate::backend::Backend;
use crate::error::Result;
use crate::executor::with_default;
use crate::function::Function;
use crate::run::Execute;
use crate::tensor::AnyTensor;
use crate::tree::Rng;

pub(crate) struct Routine {
    function: Function,
    /// If every result is only an input in another shape, which input each is. The two then share their memory.
    aliases: Option<Vec<usize>>,
    pub(crate) results: usize,
}

/// The input whose very elements, in order, a node has.
fn aliased(function: &graph::Function, mut id: Id) -> Option<usize> {
    let graph = &function.graph;
    loop {
        let node = &graph[id];
        id = match (&node.op, node.inputs.as_slice()) {
            (Op::Input(input), _) => return Some(*input),
            (Op::Reshape | Op::Detach, &[from]) => from,
            (Op::Expand, &[from]) if graph[from].shape == node.shape => from,
            (Op::Map(MapOp::Cast(_)), &[from]) if graph[from].dtype == node.dtype => from,
            _ => return None,
        };
    }
}

impl Routine {
    /// It runs on `backend`, whatever the executor's is.
    pub(crate) fn new(function: graph::Function, backend: Backend) -> Routine {
        let pure = function.effects.is_empty() && function.inputs.iter().all(|input| !input.mutable);
        let aliases = function.outputs.iter().map(|out| aliased(&function, out.value).filter(|_| pure)).collect();
        let (name, results) = (function.name.clone(), function.outputs.len());
        let elaborated = Elaborated { parameters: Vec::new(), function, sources: Default::default() };
        let mut definition = Definition::of(Arc::new(elaborated), Vec::new());
        definition.backend = Some(backend);
        Routine { function: Function::defined(&name, definition), aliases, results }
    }

    /// Runs on this thread's default executor. A generator, if it takes one, is its last argument.
    pub(crate) fn call<'a>(
        &self,
        inputs: impl Iterator<Item = &'a AnyTensor> + Clone,
        rng: Option<&mut Rng>,
        sizes: &[usize],
        results: &mut [AnyTensor],
    ) -> Result<()> {
        with_default(|executor| {
            let mut call = executor.begin(&self.function)?;
            inputs.clone().try_for_each(|input| call.read_any(input))?;
            rng.map_or(Ok(()), |rng| call.update_tree(rng))?;
            sizes.iter().try_for_each(|&size| call.given(size))?;
            match &self.aliases {
                Some(aliases) => call.share(aliases.iter().filter_map(|&at| inputs.clone().nth(at)).zip(results)),
                None => {
                    let leaves = &call.frame.plan.leaves;
                    let dtypes = leaves[leaves.len() - self.results..].iter().map(|leaf| leaf.dtype);
                    dtypes.zip(results).try_for_each(|(dtype, result)| call.output_any(dtype, result))?;
                    call.run()
                }
            }
        })
    }
}
