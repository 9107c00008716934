//! The gradient of sliding windows: each window is added back where it was taken from.

use super::cotangent::Term;
use super::reverse::Sweep;
use crate::dim::Dim;
use crate::graph::{Graph, Id, ReduceOp};

/// The most overlapping layers that are added one by one; beyond it the graph would grow with the window.
const MOST_LAYERS: i64 = 16;

impl Sweep<'_> {
    /// Splits the windows into layers that do not overlap within themselves. Windows that only touch are one layer.
    pub(super) fn windows_rule(&mut self, x: Id, axis: usize, step: i64, dilation: i64, dy: Id) {
        let (length, count) = (self.graph[x].shape[axis].clone(), self.graph[dy].shape[axis].clone());
        let size = self.graph[dy].shape[axis + 1].as_const().expect("a window's size is a constant");
        let width = if dilation == 1 { step } else { 1 };
        if size > MOST_LAYERS.saturating_mul(width) {
            return self.give(x, |g| sum_of_skewed(g, dy, axis, step, dilation, &length));
        }
        for first in (0..size).step_by(width as usize) {
            let (taken, start) = (width.min(size - first), Dim::from(first * dilation));
            self.give_term(x, |g| {
                let layer = if taken == size { dy } else { g.slice(dy, axis + 1, first.into(), 1, taken.into()) };
                if taken == width && width == step {
                    return Term::Part { axis, start, value: merge(g, layer, axis) };
                } else if taken == 1 {
                    let column = merge(g, layer, axis);
                    return Term::Whole(g.pad(column, axis, start, step, length.clone()));
                }
                let spaced = g.pad(layer, axis + 1, Dim::ZERO, 1, step.into());
                let spaced = merge(g, spaced, axis);
                // The gap after the last window may lie past the end.
                let kept = (&count * step).minimum(&(&length - &start)).maximum(&Dim::ZERO);
                Term::Part { axis, start, value: g.slice(spaced, axis, Dim::ZERO, 1, kept) }
            });
        }
    }
}

/// Makes one axis of `axis` and the next.
pub(super) fn merge(g: &mut Graph, x: Id, axis: usize) -> Id {
    let mut shape = g[x].shape.to_vec();
    shape[axis] = shape.remove(axis) * &shape[axis];
    g.reshape(x, shape)
}

/// Splits `axis` in two.
pub(super) fn split(g: &mut Graph, x: Id, axis: usize, extents: [Dim; 2]) -> Id {
    let mut shape = g[x].shape.to_vec();
    shape.splice(axis..=axis, extents);
    g.reshape(x, shape)
}

/// Rows of `length + dilation` elements, read again as rows of `length`, each start `dilation` later than the last.
fn sum_of_skewed(g: &mut Graph, dy: Id, axis: usize, step: i64, dilation: i64, length: &Dim) -> Id {
    let size = g[dy].shape[axis + 1].clone();
    let mut order: Vec<usize> = (0..g[dy].shape.len()).collect();
    order.swap(axis, axis + 1);
    let rows = g.permute(dy, &order);
    let rows = g.pad(rows, axis + 1, Dim::ZERO, step, length + dilation);
    let flat = merge(g, rows, axis);
    let flat = g.slice(flat, axis, Dim::ZERO, 1, &size * length);
    let skewed = split(g, flat, axis, [size, length.clone()]);
    let sum = g.reduce(ReduceOp::Sum, skewed, &[axis]);
    merge(g, sum, axis)
}
