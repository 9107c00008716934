//! A chain of views as strides, which is how the matmul and routines read their operands.

use super::{Graph, Id, Node, Op, is_transparent, reshape_groups, strides};
use crate::dim::Dim;

/// The most views that are read through at once, which is far more than any layer has. A chain that does not cancel is
/// held in many places, and walking all of it again for each would take quadratic time.
const MAX_VIEWS: usize = 64;

/// An extent and its stride.
pub type Run = (Dim, Dim);

#[derive(Clone, Debug)]
pub struct Layout {
    /// The held value that the elements lie in.
    pub source: Id,
    pub offset: Dim,
    /// Each axis as the runs that it is flattened from, outermost first. No run has an extent of 1.
    pub axes: Vec<Vec<Run>>,
}

/// `runs` with neighbours that continue one another made one.
fn merged<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<Run> {
    let mut merged: Vec<Run> = Vec::new();
    for (extent, stride) in runs {
        match merged.last_mut() {
            _ if extent.is(1) => {}
            Some(last) if last.1 == extent * stride => *last = (&last.0 * extent, stride.clone()),
            _ => merged.push((extent.clone(), stride.clone())),
        }
    }
    merged
}

/// The batch, rows and columns of a layout.
pub fn matrix_runs(layout: &Layout) -> [Vec<Run>; 3] {
    let (batch, own) = layout.axes.split_at(layout.axes.len() - 2);
    [merged(batch.iter().flatten()), own[0].clone(), own[1].clone()]
}

impl Layout {
    pub fn contiguous(source: Id, shape: &[Dim]) -> Layout {
        let axes = shape.iter().cloned().zip(strides(shape)).map(|run| merged([&run])).collect();
        Layout { source, offset: Dim::ZERO, axes }
    }

    /// The layout of `id`, or else the value that must be held before it has one.
    pub fn of(graph: &Graph, is_held: &dyn Fn(Id) -> bool, mut id: Id) -> Result<Layout, Id> {
        let mut views = Vec::new();
        while !is_held(id) {
            if !is_transparent(graph, id) || views.len() == MAX_VIEWS {
                return Err(id);
            }
            views.push(id);
            id = graph[id].inputs[0];
        }
        let held = Layout::contiguous(id, &graph[id].shape);
        views.into_iter().rev().try_fold(held, |layout, view| {
            let input = graph[view].inputs[0];
            layout.viewed(graph, &graph[view]).ok_or(if is_held(input) { view } else { input })
        })
    }

    /// The layout of a view of the value that has this one.
    pub fn viewed(mut self, graph: &Graph, view: &Node) -> Option<Layout> {
        let (shape, input) = (&view.shape, &graph[view.inputs[0]].shape);
        let run = |axis: usize, stride: Dim| merged([&(shape[axis].clone(), stride)]);
        match &view.op {
            Op::Permute(order) => self.axes = order.iter().map(|&axis| self.axes[axis].clone()).collect(),
            Op::Expand => {
                let stretched = (0..shape.len()).filter(|&axis| input[axis].is(1));
                for axis in stretched {
                    self.axes[axis] = run(axis, Dim::ZERO);
                }
            }
            Op::Slice { axis, start, step } => {
                let stride = self.stride(*axis)?;
                self.offset = self.offset + start * &stride;
                self.axes[*axis] = run(*axis, stride * *step);
            }
            &Op::Windows { axis, step, dilation } => {
                let stride = self.stride(axis)?;
                self.axes.splice(axis..=axis, [run(axis, &stride * step), run(axis + 1, &stride * dilation)]);
            }
            Op::Reshape => {
                let groups = reshape_groups(input, shape).into_iter();
                let axes = groups.map(|(from, to)| split(merged(self.axes[from].iter().flatten()), &shape[to]));
                self.axes = axes.collect::<Option<Vec<_>>>()?.concat();
            }
            _ => {}
        }
        Some(self)
    }

    /// The runs of all the axes, as few as can be.
    pub fn runs(&self) -> Vec<Run> {
        merged(self.axes.iter().flatten())
    }

    /// Whether the elements follow one another in row-major order.
    pub fn is_contiguous(&self) -> bool {
        match &self.runs()[..] {
            [] => true,
            [(_, stride)] => stride.is(1),
            _ => false,
        }
    }

    /// The stride of an axis that has just one.
    pub fn stride(&self, axis: usize) -> Option<Dim> {
        match &self.axes[axis][..] {
            [] => Some(Dim::ZERO),
            [(_, stride)] => Some(stride.clone()),
            _ => None,
        }
    }
}

/// Deals `runs` out to axes of these extents.
fn split(mut runs: Vec<Run>, extents: &[Dim]) -> Option<Vec<Vec<Run>>> {
    if let [(_, stride)] = &runs[..] {
        let each = extents.iter().zip(strides(extents));
        return Some(each.map(|(extent, own)| merged([&(extent.clone(), own * stride)])).collect());
    }
    let mut axes = vec![Vec::new(); extents.len()];
    for (axis, extent) in axes.iter_mut().zip(extents).rev() {
        let mut missing = extent.clone();
        while !missing.is(1) {
            let (length, stride) = runs.pop()?;
            if let Some(rest) = missing.div_exact(&length) {
                axis.insert(0, (length, stride));
                missing = rest;
            } else {
                runs.push((length.div_exact(&missing)?, &stride * &missing));
                axis.insert(0, (missing, stride));
                break;
            }
        }
    }
    runs.is_empty().then_some(axes)
}
