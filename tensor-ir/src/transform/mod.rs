//! Differentiation and batching. Each adds ordinary nodes to the graph that it is given, so they nest in any order.
//!
//! They run before equal nodes are merged: a gradient belongs to one node, not to every node of that value.

mod batch;
mod branch;
mod call;
mod checkpoint;
mod cotangent;
mod counted;
mod product;
mod reverse;
mod rules;
mod scan;
mod scatter;
#[cfg(test)]
mod tests;
mod unread;
mod windows;

use rustc_hash::FxHashSet;
use tensor_abi::DType;

use crate::graph::{Graph, Id, Scalar};
pub use batch::vmap;
pub use branch::{Branch, cond};
pub use checkpoint::{checkpoint, scan_in_pieces};

/// The gradient, with respect to each of `xs`, of `ys` weighted by `seeds`.
///
/// Each result is a new `f32` node of its `x`'s shape: zeros where nothing depends on that `x` smoothly.
pub fn vjp(graph: &mut Graph, ys: &[Id], xs: &[Id], seeds: &[Id]) -> Result<Vec<Id>, String> {
    check_seeds(graph, ys, seeds)?;
    let (origin, first_new) = (graph.origin.clone(), graph.len());
    let gradients = reverse::gradients(graph, ys, xs, seeds).map(|gradients| distinct(graph, gradients, first_new));
    graph.origin = origin;
    gradients
}

/// How each of `ys` changes when `xs` move along `seeds`.
pub fn jvp(graph: &mut Graph, ys: &[Id], xs: &[Id], seeds: &[Id]) -> Result<Vec<Id>, String> {
    check_seeds(graph, xs, seeds)?;
    // A gradient is linear in its seeds, so its own gradient at any seeds is its transpose.
    let anywhere: Vec<Id> = ys.iter().map(|&y| zeros(graph, y)).collect();
    let gradients = vjp(graph, ys, xs, &anywhere)?;
    vjp(graph, &gradients, &anywhere, seeds)
}

fn check_seeds(graph: &Graph, values: &[Id], seeds: &[Id]) -> Result<(), String> {
    if values.len() != seeds.len() {
        return Err(format!("{} tensors need as many directions, but {} are given", values.len(), seeds.len()));
    }
    for (value, seed) in values.iter().zip(seeds).map(|(&value, &seed)| (&graph[value], &graph[seed])) {
        if value.shape != seed.shape {
            return Err(format!("a tensor of shape {:?} is given a direction of shape {:?}", value.shape, seed.shape));
        }
    }
    Ok(())
}

/// Gives each result a node of its own, so that it can be named and differentiated by apart from any other value.
fn distinct(graph: &mut Graph, mut results: Vec<Id>, first_new: usize) -> Vec<Id> {
    let mut seen = FxHashSet::default();
    for result in &mut results {
        if result.index() < first_new || !seen.insert(*result) {
            *result = graph.reshape(*result, graph.shape(*result));
        }
    }
    results
}

/// `f32` zeros of the shape of `like`.
fn zeros(graph: &mut Graph, like: Id) -> Id {
    graph.constant(Scalar::Float(0.0), DType::F32, graph.shape(like))
}
