//! Questions about shapes and nodes that several stages ask.

use std::ops::Range;

use tensor_abi::DType;

use super::{Graph, Id, MapOp, Op};
use crate::dim::Dim;

impl Graph {
    /// The value that `id` is a chain of views of, or `id` itself.
    pub fn viewed(&self, id: Id) -> Id {
        self.viewed[id.index()]
    }

    /// The 16-bit value that `id` casts to `f32`.
    pub fn widened(&self, id: Id) -> Option<Id> {
        let node = &self[id];
        (node.op == Op::Map(MapOp::Cast(DType::F32)) && self[node.inputs[0]].dtype.is_half()).then(|| node.inputs[0])
    }
}

/// The graph cut at each matmul, routine and loop: for each node, how many of those stand at or before it.
pub struct Segments(Vec<u32>);

impl Segments {
    pub fn new(graph: &Graph) -> Segments {
        let counts = graph.ids().scan(0, |routines, id| {
            *routines += u32::from(graph[id].op == Op::Matmul || graph[id].op.has_fields());
            Some(*routines)
        });
        Segments(counts.collect())
    }

    pub fn of(&self, id: Id) -> u32 {
        self.0[id.index()]
    }

    /// Whether so much runs between the two that `value` can only reach `reader` through memory.
    pub fn is_far(&self, value: Id, reader: Id) -> bool {
        self.of(reader) > self.of(value) + 1
    }
}

/// The element strides of a contiguous tensor.
pub fn strides(shape: &[Dim]) -> Vec<Dim> {
    let mut strides = vec![Dim::ONE; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = &strides[axis] * &shape[axis];
    }
    strides
}

/// Divides the axes of a reshape into as many pairs of runs as can be shown to hold the same elements.
pub fn reshape_groups(from: &[Dim], to: &[Dim]) -> Vec<(Range<usize>, Range<usize>)> {
    let (from_strides, to_strides) = (strides(from), strides(to));
    let (mut groups, mut i, mut j) = (Vec::new(), 0, 0);
    for end in 1..from.len() {
        if let Some(other) = (j + 1..to.len()).find(|&other| to_strides[other - 1] == from_strides[end - 1])
            && Dim::product(&from[i..end]) == Dim::product(&to[j..other])
        {
            groups.push((i..end, j..other));
            (i, j) = (end, other);
        }
    }
    groups.push((i..from.len(), j..to.len()));
    groups
}

/// Whether a reduction is best written out term by term, with vectors running along a later axis: a pooling window.
pub fn is_short_reduction(shape: &[Dim], axes: &[usize]) -> bool {
    let terms = Dim::product(axes.iter().map(|&axis| &shape[axis]));
    let last = shape.iter().rposition(|extent| !extent.is(1));
    terms.as_const().is_some_and(|terms| terms <= 16) && last.is_some_and(|last| !axes.contains(&last))
}

/// The permutation that undoes `order`.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    for (position, &axis) in order.iter().enumerate() {
        inverse[axis] = position;
    }
    inverse
}

/// Whether reading `id` is just a way of reading its input.
pub fn is_transparent(graph: &Graph, id: Id) -> bool {
    graph[id].op.is_view() || graph.widened(id).is_some()
}
