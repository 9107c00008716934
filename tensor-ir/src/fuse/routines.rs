//! Describes the operands of matmuls and routines to the code that runs them.

use tensor_abi::{Attention, AttentionGradient, Axis, MAX_RUNS, Matrix, Product};

use super::facts::Facts;
use super::region::Region;
use super::stage::{Call, SlotOffset};
use crate::dim::Dim;
use crate::graph::{Callee, Graph, Grid, Id, Layout, Op, Run, Scalar, Stored, matrix_runs};
use crate::routines::attention::{AttentionGrad, AttentionOptions};

/// A value that must be held before the routine `id` can read its operands where they lie.
pub fn unreadable_operand(graph: &Graph, facts: &Facts, held: &[bool], id: Id) -> Option<Id> {
    let node = &graph[id];
    if !matches!(node.op, Op::Matmul | Op::Call(_)) {
        return None;
    }
    node.inputs.iter().enumerate().find_map(|(position, &operand)| {
        let layout = match Layout::of(graph, &|id| held[id.index()], operand) {
            Ok(layout) => layout,
            Err(missing) => return Some(missing),
        };
        let fits = match &node.op {
            _ if held[operand.index()] => true,
            Op::Call(callee) if facts.machine.is_gpu() && callee.cpu().is_some_and(|code| code.serves_gpus()) => {
                stored(graph, operand, layout, true).is_plain()
            }
            Op::Call(callee) => callee.accepts(position, &stored(graph, operand, layout, facts.machine.is_gpu())),
            _ => matrix_runs(&layout).iter().all(|runs| runs.len() <= MAX_RUNS),
        };
        (!fits).then(|| under_windows(graph, held, operand).unwrap_or(operand))
    })
}

/// The image that `view` takes windows of, unless it is held. A copy of it is far smaller than one of the windows.
fn under_windows(graph: &Graph, held: &[bool], view: Id) -> Option<Id> {
    let views = std::iter::successors(Some(view), |&id| graph[id].inputs.first().copied());
    let windows = views.take_while(|id| !held[id.index()]).filter(|&id| matches!(graph[id].op, Op::Windows { .. }));
    windows.last().map(|id| graph[id].inputs[0]).filter(|image| !held[image.index()])
}

fn stored(graph: &Graph, operand: Id, layout: Layout, on_gpu: bool) -> Stored<'_> {
    Stored { node: &graph[operand], dtype: graph[layout.source].dtype, layout, on_gpu }
}

fn axis(runs: &[Run]) -> Axis<Dim> {
    let mut axis = Axis { extents: [Dim::ONE; MAX_RUNS], strides: [Dim::ZERO; MAX_RUNS] };
    // A single element counts as contiguous.
    axis.strides[MAX_RUNS - 1] = Dim::ONE;
    for (position, (extent, stride)) in (MAX_RUNS - runs.len()..).zip(runs) {
        (axis.extents[position], axis.strides[position]) = (extent.clone(), stride.clone());
    }
    axis
}

impl Region<'_> {
    fn describe(&self, data: SlotOffset, layout: &Layout) -> Matrix<Dim, SlotOffset> {
        let [batch, rows, columns] = matrix_runs(layout).map(|runs| axis(&runs));
        Matrix { dtype: self.slots[data.slot].dtype, data, batch, rows, columns }
    }

    fn locate(&self, id: Id) -> (SlotOffset, Layout) {
        let layout = Layout::of(self.graph, &|id| self.slot_of[id.index()].is_some(), id);
        let located = layout.ok().and_then(|layout| Some((self.slot_of[layout.source.index()]?, layout)));
        let (slot, layout) = located.expect("a routine's operands are held");
        (SlotOffset { slot, offset: layout.offset.clone() }, layout)
    }

    fn matrix(&self, id: Id) -> Matrix<Dim, SlotOffset> {
        let (data, layout) = self.locate(id);
        self.describe(data, &layout)
    }

    /// Its `output` is left for lowering, which knows whether there is an epilogue.
    pub(super) fn product(&self, id: Id) -> Product<Dim, SlotOffset> {
        let (left, right) = (self.graph[id].inputs[0], self.graph[id].inputs[1]);
        let (batch, own) = self.graph[id].shape.split_at(self.graph[id].shape.len() - 2);
        Product {
            batches: Dim::product(batch),
            m: own[0].clone(),
            k: self.graph[left].shape[batch.len() + 1].clone(),
            n: own[1].clone(),
            left: self.matrix(left),
            right: self.matrix(right),
            output: None,
        }
    }

    /// A call of the routine's code for the CPU, writing to `results`.
    pub(super) fn call(&self, id: Id, callee: &Callee, results: &[SlotOffset]) -> Call {
        let (mut buffers, mut operands) = (Vec::new(), Vec::new());
        for &operand in &self.graph[id].inputs {
            let (buffer, layout) = self.locate(operand);
            buffers.push(buffer);
            operands.push(stored(self.graph, operand, layout, false));
        }
        buffers.extend_from_slice(results);
        // A routine that has only shaders reaches no CPU.
        let no_grid = Grid { tasks: Dim::ZERO, work: Dim::ZERO, scratch: Dim::ZERO, sizes: Vec::new() };
        let (function, grid) = callee.cpu().map_or(("", no_grid), |code| (code.function(), code.grid(&operands)));
        let layouts = operands.into_iter().map(|operand| operand.layout).collect();
        Call { name: callee.name(), function, buffers, layouts, grid }
    }

    /// Attention or its gradient, writing its contiguous fields to `results`.
    pub(super) fn attention(
        &self,
        id: Id,
        options: AttentionOptions,
        results: &[SlotOffset],
    ) -> Attention<Dim, SlotOffset> {
        let inputs = &self.graph[id].inputs;
        let [q, k, v] = [0, 1, 2].map(|operand| &self.graph[inputs[operand]].shape);
        let written =
            |field: usize, shape: &[Dim]| self.describe(results[field].clone(), &Layout::contiguous(id, shape));
        let (output, log_sum, gradient, mask) = if self.graph[id].op.routine::<AttentionGrad>().is_none() {
            (written(0, &[&q[..3], &v[3..]].concat()), results[1].clone(), None, inputs.get(3))
        } else {
            let (dq, dk, dv) = (written(0, q), written(1, k), written(2, v));
            let gradient = AttentionGradient { d_output: self.matrix(inputs[5]), dq, dk, dv };
            (self.matrix(inputs[3]), self.locate(inputs[4]).0, Some(gradient), inputs.get(6))
        };
        Attention {
            batches: &q[0] * &q[1],
            group: q[1].div_floor(&k[1]),
            queries: q[2].clone(),
            keys: k[2].clone(),
            depth: q[3].clone(),
            value_depth: v[3].clone(),
            scale: if let Scalar::Float(scale) = options.scale { scale } else { 1.0 },
            causal: options.causal,
            q: self.matrix(inputs[0]),
            k: self.matrix(inputs[1]),
            v: self.matrix(inputs[2]),
            mask: mask.map(|&mask| self.matrix(mask)),
            output,
            log_sum,
            gradient,
        }
    }
}
