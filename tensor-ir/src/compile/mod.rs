//! The way from a typed graph to a program.

pub(crate) mod labels;
mod plan;
mod pullback;
mod registers;

use std::fmt;

pub use pullback::{Pullback, pullback};

use crate::dim::Dim;
use crate::graph::{Callee, Function, Location, decompose};
use crate::options::Options;
use crate::program::{BufferReport, Program};
use crate::routines::attention::AttentionOptions;
use crate::{fuse, lower, memory, optimize};

/// A limit that a function is past, and the user's expression that passes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub location: Location,
    pub message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: error: {}", self.location, self.message)
    }
}

/// Compiles a function, or says which limit it is past.
///
/// Routines are decomposed first, so that their parts fuse with what is around them. The graph is then optimised, so
/// that fusion sees few views and no dead value. Memory is laid out last, since only the kernels know what they keep
/// in registers and what partial sums they need.
pub fn compile(function: &Function, options: &Options) -> Result<Program, Refusal> {
    // Attention is a part of the public kernel form, so every backend has it.
    let has_code = |callee: &Callee| {
        let is_on_cpu = callee.cpu().is_some() || AttentionOptions::of(callee).is_some();
        options.target.calls_routines && is_on_cpu || AttentionOptions::is_everywhere(callee)
    };
    let optimized = optimize::optimize(&decompose(function, &has_code), options);
    let fuse::Schedule { mut storages, region } = fuse::schedule(&optimized, options, &fuse::Cpu);
    let mut lowering = lower::TaskLowering::new(&mut storages, options);
    let lowered = lower::lower(&region, &mut lowering);
    let ((kernels, routines), scratch) = (lower::by_number(lowering.kernels).into_iter().unzip(), lowering.scratch);
    let (program, _) = assemble(optimized, &storages, (lowered, &scratch), options)?;
    Ok(Program { kernels, routines, ..program })
}

/// Lays out the workspace and writes the plan. Gives a program without kernels, and the index of each storage among
/// its `buffers`.
pub(crate) fn assemble(
    optimized: Function,
    storages: &[fuse::Storage],
    (mut lowered, scratch): (lower::Lowered, &Dim),
    options: &Options,
) -> Result<(Program, Vec<Option<usize>>), Refusal> {
    let workspace = memory::lay_out(&lowered.steps, storages, options);
    let (launches, loops) = (std::mem::take(&mut lowered.reports), std::mem::take(&mut lowered.loops));
    let plan = plan::assemble(&optimized, (lowered, scratch), (storages, &workspace), &launches, options)?;
    let (mut buffers, mut numbers) = (Vec::new(), vec![None; storages.len()]);
    for ((storage, allocation), number) in storages.iter().zip(workspace.allocations).zip(&mut numbers) {
        if let (&fuse::Storage::Workspace { value, dtype, ref count, .. }, Some(allocation)) = (storage, allocation) {
            let (name, memory::Allocation { offset, bytes, first, last }) =
                (lower::value_name(&optimized.graph, value), allocation);
            // A routine's result that nothing reads has no node, and so no shape but its length.
            let node = &optimized.graph[value];
            let shape = if node.op.has_fields() { [count.clone()].into() } else { node.shape.clone() };
            *number = Some(buffers.len());
            buffers.push(BufferReport { name, value, dtype, shape, offset, bytes, first, last });
        }
    }
    Ok((Program { plan, kernels: Vec::new(), routines: Vec::new(), launches, loops, buffers, optimized }, numbers))
}
