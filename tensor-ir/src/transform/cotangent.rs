//! Adding up what each use of a value contributes to its gradient.
//!
//! A slice or a gather contributes to only a few elements. Such terms stay unbuilt until all are known, so that parts
//! lying side by side become one concatenation and scattered rows are added into the rest of the sum.

use tensor_abi::DType;

use crate::dim::Dim;
use crate::graph::{Combine, Graph, Id, MapOp, Scalar};

pub(super) enum Term {
    Whole(Id),
    /// Zeros but for `value`, which lies along `axis` from `start`.
    Part {
        axis: usize,
        start: Dim,
        value: Id,
    },
    /// Zeros, with `value` added at `indices`.
    Scattered {
        axis: usize,
        indices: Id,
        value: Id,
    },
}

/// The sum of `terms`, for a value of this shape.
pub(super) fn total(graph: &mut Graph, terms: Vec<Term>, shape: &[Dim]) -> Id {
    let (mut wholes, mut scattered) = (Vec::new(), Vec::new());
    let mut parts = vec![Vec::new(); shape.len()];
    for term in terms {
        match term {
            Term::Whole(value) => wholes.push(value),
            Term::Part { axis, start, value } => parts[axis].push((start, value)),
            Term::Scattered { axis, indices, value } => scattered.push((axis, indices, value)),
        }
    }
    for (axis, parts) in parts.into_iter().enumerate() {
        wholes.extend(join(graph, parts, axis, &shape[axis]));
    }
    let sum = wholes.into_iter().reduce(|sum, term| graph.map(MapOp::Add, &[sum, term]));
    let sum = sum.unwrap_or_else(|| graph.constant(Scalar::Float(0.0), DType::F32, shape));
    scattered
        .into_iter()
        .fold(sum, |base, (axis, indices, value)| graph.scatter(Combine::Add, base, indices, value, axis))
}

/// One tensor of the full `length` for each run of parts that follow one another without a gap.
fn join(graph: &mut Graph, mut parts: Vec<(Dim, Id)>, axis: usize, length: &Dim) -> Vec<Id> {
    parts.sort_by_key(|(start, _)| start.estimate());
    let mut runs: Vec<(Dim, Dim, Vec<Id>)> = Vec::new();
    for (start, value) in parts {
        let end = &start + &graph[value].shape[axis];
        match runs.iter_mut().rfind(|(_, run_end, _)| *run_end == start) {
            Some((_, run_end, values)) => {
                *run_end = end;
                values.push(value);
            }
            None => runs.push((start, end, vec![value])),
        }
    }
    let pad = |(start, end, values): (Dim, Dim, Vec<Id>)| {
        let run = if let [only] = values[..] { only } else { graph.concat(&values, axis) };
        if start.is(0) && end == *length { run } else { graph.pad(run, axis, start, 1, length.clone()) }
    };
    runs.into_iter().map(pad).collect()
}
