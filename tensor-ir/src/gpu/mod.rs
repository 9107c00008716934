//! The way from a typed graph to a GPU's program.
//!
//! The graph, fusion's legality, the memory planner and the plan are the CPU's. The rest is a GPU's own: `operands`
//! prepares the routines' operands, `rules` says which fusions pay, `packing` joins small launches, and `lower` makes
//! shaders of each group, with `matmul` and `attention` built from `tiles`. A shader is a typed `form`, made with
//! `build` and spelled by `print`.

mod attention;
mod build;
mod form;
mod hardware;
mod lower;
mod matmul;
mod operands;
mod packing;
mod print;
mod program;
mod rules;
mod sizes;
mod tiles;
mod units;

use tensor_abi::Plan;

pub use form::Shader;
pub use hardware::{Dialect, Hardware};
pub use print::source;
pub use program::{BUFFER_ALIGNMENT, Buffer, Dispatch, Gemm, Interface, Kernel, OnHost, Program, STATUS_WORDS};
pub use units::dispatches;

use crate::compile::assemble;
use crate::dim::Dim;
use crate::fuse;
use crate::graph::{Function, decompose};
use crate::lower::{Lowered, LoweredStep};
use crate::optimize::{self, Recomputation};
use crate::options::{Options, Pass, Target};
use build::Context;
use sizes::Sizes;

/// The bindings that a launch may need beside those that fusion counts: the status, and a spill or partial sums.
const EXTRA_BINDINGS: usize = 2;

/// A GPU does about a hundred instructions in the time that it takes to write an element and read it back. But a
/// matmul's operand that is computed again costs a whole launch.
const RECOMPUTATION: Recomputation = Recomputation { budget: 100, for_products: false, through_reshapes: true };

/// What dumps take each symbolic size to be.
const TYPICAL_SIZE: i64 = 64;

/// A plan with no steps, which checks a call and gives the values of its symbols.
pub fn signature(function: &Function, options: &Options) -> Result<Plan, String> {
    Ok(assemble(function.clone(), &[], (Lowered::default(), &Dim::ZERO), options)
        .map_err(|refusal| refusal.to_string())?
        .0
        .plan)
}

/// Compiles a function for a call in which `plan.symbols` have these values.
pub fn compile(
    function: &Function,
    options: &Options,
    hardware: &Hardware,
    symbols: &[i64],
) -> Result<Program, String> {
    let buffers = Target::GPU.buffers.min(hardware.buffers.saturating_sub(EXTRA_BINDINGS));
    let options = &Options { target: Target { buffers, ..Target::GPU }, ..options.clone() };
    let value = |dim: &Dim| sizes::evaluate(dim, function, symbols);
    let sizes = Sizes::new(&value);
    let (context, precision) = (Context { hardware, sizes: &sizes, protected: &[] }, options.precision);

    // Recomputation comes after the operands are prepared, so that it keeps the values that are stored in 16 bits.
    let disabled = [&options.disabled[..], &[Pass::Recompute]].concat();
    let optimized =
        optimize::optimize(&decompose(function, &lower::has_code), &Options { disabled, ..options.clone() });
    let mut optimized = optimize::prune(&operands::prepare(context, precision, &optimized));
    if options.enabled(Pass::Recompute) && options.enabled(Pass::Fuse) {
        optimized = optimize::prune(&optimize::recompute(&optimized, RECOMPUTATION));
    }

    let fuse::Schedule { mut storages, mut region } =
        fuse::schedule(&optimized, options, &rules::GpuRules { context, precision });
    if options.enabled(Pass::Fuse) && !options.check_finite {
        packing::pack(context, &mut region, hardware.buffers.saturating_sub(EXTRA_BINDINGS));
    }
    let mut lowering = lower::GpuLowering::new(context, &optimized, precision, &mut storages);
    let lowered = crate::lower::lower(&region, &mut lowering);
    let (kernels, checks) = (crate::lower::by_number(lowering.kernels), lowering.checks);
    for kernel in &kernels {
        if let Kernel::Shader(shader) = kernel {
            form::verify(shader, hardware)?;
        }
    }
    let mut launched = Vec::new();
    storages_of(&lowered.steps, &mut launched);
    let (program, reports) =
        assemble(optimized, &storages, (lowered, &Dim::ZERO), options).map_err(|refusal| refusal.to_string())?;
    let values = launched.into_iter().map(|storages| storages.into_iter().map(|storage| reports[storage]).collect());
    Ok(Program { program, kernels, values: values.collect(), checks, assumptions: sizes.into_assumptions() })
}

/// Adds the storages that each launch's buffers lie in.
fn storages_of(steps: &[LoweredStep], launches: &mut Vec<Vec<usize>>) {
    for step in steps {
        match step {
            LoweredStep::Launch { buffers, .. } => {
                launches.push(buffers.iter().map(|buffer| buffer.place.storage).collect())
            }
            LoweredStep::Repeat { body, .. } => storages_of(body, launches),
            LoweredStep::Inspect { .. } => {}
        }
    }
}

/// All of a function's shaders as one file, for a typical device and typical values of the sizes that are not fixed.
pub fn listing(function: &Function, options: &Options, dialect: Dialect) -> Result<String, String> {
    let fixed = |name| options.specialize.iter().find(|(fixed, _)| fixed == name).map(|&(_, value)| value);
    let symbols: Vec<i64> = function.symbols.iter().map(|symbol| fixed(&symbol.name).unwrap_or(TYPICAL_SIZE)).collect();
    let program = compile(function, options, &Hardware::typical(dialect), &symbols)?;
    Ok(source(dialect, &program.shaders().collect::<Vec<_>>()))
}
