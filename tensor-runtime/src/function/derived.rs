//! A function that the runtime made for itself: one operator, or a gradient.

use std::sync::Arc;
use std::vec::Vec;

use tensor_ir::graph::{self, Id, MapOp, Op};

use super::{Definition, Elaborated};
use crate::backends::Backend;
use crate::function::Function;

pub(crate) struct Derived {
    pub(crate) function: Function,
    /// If every result is only an input in another shape, which input each is. The two then share their memory.
    pub(crate) aliases: Option<Vec<usize>>,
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

impl Derived {
    /// It runs on `backend`, whatever the executor's is.
    pub(crate) fn new(function: graph::Function, backend: Backend) -> Derived {
        let pure = function.token.is_none() && function.inputs.iter().all(|input| !input.mutable);
        let aliases = function.outputs.iter().map(|out| aliased(&function, out.value).filter(|_| pure)).collect();
        let (name, results) = (function.name.clone(), function.outputs.len());
        let elaborated = Elaborated { parameters: Vec::new(), function, warnings: Vec::new() };
        let mut definition = Definition::of(Arc::new(elaborated), Vec::new());
        definition.backend = Some(backend);
        Derived { function: Function::defined(&name, definition), aliases, results }
    }
}
