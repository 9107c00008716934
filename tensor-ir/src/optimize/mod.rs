//! Graph-to-graph optimisation, after differentiation and before fusion.

mod contract;
mod elementwise;
mod fold;
mod liveness;
mod pieces;
mod recompute;
mod reductions;
mod rewriter;
mod views;

use crate::graph::Function;
use crate::options::{Options, Pass};

/// The function in the form that fusion expects: no dead node, no `Detach` or `WithGrad`, nothing known to be empty,
/// and each reduction either unrolled or over adjacent axes.
pub fn optimize(function: &Function, options: &Options) -> Function {
    let mut function = liveness::prune(&rewriter::rewrite(&liveness::prune(function), options));
    if options.enabled(Pass::Contract) {
        function = liveness::prune(&contract::contract(&function));
    }
    // Last, so that a value and its copy are contracted alike and so have the same bits.
    if options.enabled(Pass::Recompute) && options.enabled(Pass::Fuse) {
        function = liveness::prune(&recompute::recompute(&function));
    }
    function
}
