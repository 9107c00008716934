//! Copies the transposes that have not cancelled, where a loop would otherwise fetch each element from another line of
//! the cache. The loop then keeps its vectors, and a convolution finds its channels side by side.

use tensor_abi::DType;

use super::rebuild::rebuild;
use crate::graph::{Callee, Function, Graph, Id, Layout, Op, Stored};
use crate::routines::transpose::Transpose;

/// Fewer elements stay in the first-level cache, where another launch would cost more than it saves.
const MANY: i64 = 8192;
/// The least that a symbolic extent is taken to be.
const SYMBOLIC: i64 = 64;

/// Gives nothing if there is none to copy.
pub fn copy_transposes(function: &Function) -> Option<Function> {
    let old = &function.graph;
    let mut is_copied = vec![false; old.len()];
    for root in function.roots() {
        is_copied[root.index()] |= transposed(old, root).is_some();
    }
    for reader in old.ids() {
        for (position, &input) in old[reader].inputs.iter().enumerate() {
            let layout = || transposed(old, input);
            is_copied[input.index()] |= match &old[reader].op {
                Op::Map(_) | Op::Concat { .. } | Op::Pad { .. } | Op::Update { .. } => layout().is_some(),
                Op::Windows { axis, .. } => axis + 1 < old[input].shape.len() && layout().is_some(),
                Op::Call(callee) => layout().is_some_and(|layout| {
                    !callee.accepts(position, &Stored { node: &old[input], layout, dtype: DType::F32, on_gpu: false })
                }),
                _ => false,
            };
        }
    }
    is_copied.contains(&true).then(|| {
        rebuild(function, &mut |graph, moved, id| {
            let node = Some(&old[id]).filter(|_| is_copied[id.index()])?;
            let view = graph.add(node.op.clone(), &[moved[node.inputs[0].index()]], node.dtype, node.shape.clone());
            // A view of what has just been copied may need no copy of its own.
            Some(if transposed(graph, view).is_some() { graph.call(Callee::new(Transpose), &[view])[0] } else { view })
        })
    })
}

fn transposed(graph: &Graph, id: Id) -> Option<Layout> {
    let node = &graph[id];
    // A symbolic size that strides have divided is no more likely to be small than one that is given.
    let typical = node.shape.iter().map(|extent| extent.as_const().unwrap_or(extent.estimate().max(SYMBOLIC)));
    if !node.op.is_view() || node.dtype != DType::F32 || typical.fold(1, i64::saturating_mul) < MANY {
        return None;
    }
    let layout = Layout::of(graph, &|id| !graph[id].op.is_view(), id).ok()?;
    // Windows repeat elements, so it is their operand that is copied.
    let repeats = node.count().estimate() > graph[layout.source].count().estimate();
    (Transpose::suits(&layout) && !repeats && graph.widened(layout.source).is_none()).then_some(layout)
}
