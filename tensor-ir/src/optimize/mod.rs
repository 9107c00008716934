//! Graph-to-graph optimisation, after differentiation and before fusion.

mod carries;
mod cells;
mod columns;
mod contract;
mod elementwise;
mod fold;
mod liveness;
mod loops;
mod pairs;
mod pieces;
mod products;
mod rebuild;
mod recompute;
mod reductions;
mod rewriter;
mod shuffles;
mod sparse;
mod transposes;
mod views;

use crate::graph::{Function, Op};
use crate::options::{Options, Pass};
use crate::verify::{VERIFIES_PASSES, verify};
pub use liveness::prune;
pub use pairs::SHORT_AXIS;
pub use recompute::{Recomputation, recompute};

/// The function in the form that fusion expects: no dead node, nothing that only guides a gradient, nothing known to be
/// empty, and each reduction either unrolled or over adjacent axes.
pub fn optimize(function: &Function, options: &Options) -> Function {
    // Sizes that the requirements refuse may be fixed, and a view may then leave its input.
    let verifies = VERIFIES_PASSES && options.specialize.is_empty();
    let check = |pass: &str, function: &Function| {
        if verifies && let Err(fault) = verify(function) {
            panic!("`{}` is broken after {pass}: {fault}", function.name);
        }
    };
    let pruned = |pass: &str, function: &Function| {
        check(pass, function);
        let pruned = liveness::prune(function);
        check("pruning", &pruned);
        pruned
    };
    let mut function = pruned("elaboration", function);
    if options.enabled(Pass::Simplify) {
        for pass in [loops::write_after_loops, loops::check_before_loops] {
            function = pass(&function).map_or(function, |changed| pruned("moving writes and checks", &changed));
        }
    }
    function = pruned("rewriting", &rewriter::rewrite(&carries::simplify_carries(&function), options));
    if let Some(split) = options.shapes_for_vectors().then(|| columns::split_columns(&function)).flatten() {
        function = pruned("splitting columns", &rewriter::rewrite(&split, options));
    }
    // No later pass merges equal nodes.
    if function.graph.ids().any(|id| function.graph[id].op == Op::Barrier) {
        function = pruned("lifting barriers", &lift_barriers(&function));
    }
    if options.enabled(Pass::Simplify) {
        function = pruned("sparse sums", &sparse::add_sparsely(&function));
    }
    if options.shapes_for_vectors() {
        function = pruned("cutting into cells", &cells::split_into_cells(&function));
    }
    if options.target.calls_routines
        && options.enabled(Pass::Simplify)
        && let Some(copied) = transposes::copy_transposes(&function)
    {
        function = pruned("copying transposes", &copied);
    }
    if options.enabled(Pass::Contract) {
        function = pruned("contraction", &contract::contract(&function));
    }
    // Last, so that a value and its copy are contracted alike and so have the same bits.
    if options.enabled(Pass::Recompute) && options.enabled(Pass::Fuse) {
        function = pruned("recomputation", &recompute(&function, Recomputation::CPU));
    }
    function
}

/// The function with each `Barrier` as a `Detach`, which pruning removes.
fn lift_barriers(function: &Function) -> Function {
    rebuild::rebuild(function, &mut |graph, moved, id| {
        let node = &function.graph[id];
        (node.op == Op::Barrier).then(|| graph.add_like(Op::Detach, &[moved[node.inputs[0].index()]]))
    })
}
