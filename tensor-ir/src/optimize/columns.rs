//! Computes short vectors one coordinate at a time, where a program keeps stacking them and taking them apart.
//!
//! A solver's `y + h * stack([y[1], -y[0]], 0)` would store each stack and launch a kernel for each sum, on rows too
//! narrow for a vector. Split into columns it is a formula of single numbers, or under `vmap` of whole vectors, and fuses
//! into one kernel. A loop carries the columns apart.
//!
//! Each value that is split becomes a concatenation of its columns, made from slices of its operands. Rewriting then
//! cancels those slices against those concatenations.

use rustc_hash::{FxHashMap, FxHashSet};

use super::rebuild::rebuild;
use crate::dim::Dim;
use crate::graph::{Function, Graph, Id, Node, Op, ScanOptions, ScanParts, ancestors};

/// The most columns. Each is a copy of the formula's code, and rows twice as wide fill a vector.
const MOST_COLUMNS: i64 = 8;

/// `None` if no value is worth splitting.
pub fn split_columns(function: &Function) -> Option<Function> {
    let old = &function.graph;
    let split = worth_splitting(old);
    if split.is_empty() {
        return None;
    }
    let count = |id: Id| if split.contains(&id) { width(&old[id]).unwrap_or(1) } else { 1 };
    Some(rebuild(function, &mut |g, moved, id| {
        let node = &old[id];
        let inputs: Vec<Id> = node.inputs.iter().map(|input| moved[input.index()]).collect();
        match (&node.op, node.scan_parts()) {
            (_, Some(parts)) => Some(with_carries_split(g, parts, &inputs, &count)),
            (&Op::Field(field), _) if let Some(parts) = old[node.inputs[0]].scan_parts() => {
                let before = parts.carry.iter().take(field).map(|&carry| count(carry) - 1).sum::<usize>();
                let fields = (field + before..).take(count(id));
                let shape = if count(id) == 1 { node.shape.to_vec() } else { one_column(&node.shape) };
                let columns: Vec<Id> = fields.map(|at| g.add(Op::Field(at), &inputs, node.dtype, &shape[..])).collect();
                Some(if count(id) == 1 { columns[0] } else { g.concat(&columns, shape.len() - 1) })
            }
            (Op::Reduce { op, axes }, _) if count(node.inputs[0]) > 1 && axes.contains(&(node.shape.len() - 1)) => {
                let columns: Vec<Id> = (0..count(node.inputs[0])).map(|at| column(g, inputs[0], at)).collect();
                let joined = columns.into_iter().reduce(|a, b| g.map(op.combine(), &[a, b]))?;
                Some(g.reduce(*op, joined, axes))
            }
            (Op::Concat { .. }, _) => None,
            _ if count(id) > 1 => {
                let own = |at: usize| {
                    let operands: Vec<Id> = inputs.iter().map(|&input| column(g, input, at)).collect();
                    g.add(node.op.clone(), &operands, node.dtype, one_column(&node.shape))
                };
                let columns: Vec<Id> = (0..count(id)).map(own).collect();
                Some(g.concat(&columns, node.shape.len() - 1))
            }
            _ => None,
        }
    }))
}

/// The extent of the last axis, if that is short.
fn width(node: &Node) -> Option<usize> {
    node.shape.last()?.as_const().filter(|width| (2..=MOST_COLUMNS).contains(width)).map(|width| width as usize)
}

fn one_column(shape: &[Dim]) -> Vec<Dim> {
    [&shape[..shape.len() - 1], &[Dim::ONE]].concat()
}

fn column(g: &mut Graph, x: Id, at: usize) -> Id {
    g.slice(x, g[x].shape.len() - 1, (at as i64).into(), 1, Dim::ONE)
}

/// The stacks from which a single column is later picked, and all that follows from them column by column.
fn worth_splitting(g: &Graph) -> FxHashSet<Id> {
    let (mut sources, mut readers) = (FxHashMap::<Id, Vec<Id>>::default(), FxHashMap::<Id, Vec<Id>>::default());
    let mut link = |from: Id, to: Id| {
        if width(&g[to]).is_some() && width(&g[from]) == width(&g[to]) {
            sources.entry(to).or_default().push(from);
            readers.entry(from).or_default().push(to);
        }
    };
    let is_last = |id: Id, axis: usize| axis + 1 == g[id].shape.len();
    let mut picked = Vec::new();
    for id in g.ids() {
        let node = &g[id];
        match node.op {
            Op::Map(_) | Op::Barrier | Op::Reshape | Op::Expand => node.inputs.iter().for_each(|&from| link(from, id)),
            Op::Gather { axis } if !is_last(id, axis) => link(node.inputs[0], id),
            Op::Slice { axis, .. } if is_last(id, axis) && node.shape[axis].is(1) => picked.push(node.inputs[0]),
            Op::Field(field) if let Some(parts) = g[node.inputs[0]].scan_parts() => {
                parts.carry.get(field).into_iter().for_each(|&carry| link(carry, id));
            }
            _ if let Some(parts) = node.scan_parts() => {
                parts.next.iter().zip(parts.carry).for_each(|(&next, &carry)| link(next, carry));
            }
            _ => {}
        }
    }
    let is_stack = |&id: &Id| {
        let is_column =
            |&part: &Id| g[part].shape.last().is_some_and(|last| last.is(1)) || matches!(g[part].op, Op::Const(_));
        matches!(g[id].op, Op::Concat { axis } if is_last(id, axis))
            && width(&g[id]).is_some()
            && g[id].inputs.iter().all(is_column)
    };
    let mut stacks = ancestors(&picked, |id| Some(sources.get(&id).map_or(&[], Vec::as_slice)));
    stacks.retain(is_stack);
    ancestors(&stacks, |id| Some(readers.get(&id).map_or(&[], Vec::as_slice))).into_iter().collect()
}

/// The loop with a carry for each column of each carry that is split. `inputs` are its inputs in the new graph.
fn with_carries_split(g: &mut Graph, old: ScanParts<'_>, inputs: &[Id], count: &dyn Fn(Id) -> usize) -> Id {
    let (carries, operands) = (old.carry.len(), old.carry.len() + old.xs.len());
    let mut new = Vec::new();
    for (position, &input) in inputs.iter().enumerate() {
        // The initial values, the placeholders and the next values each begin a run of `operands` inputs.
        let carry = old.carry.get(position % operands.max(1)).filter(|_| position < 2 * operands + carries);
        match carry.map_or(1, |&carry| count(carry)) {
            1 => new.push(input),
            _ if position / operands == 1 => new.extend(g[input].inputs.clone()),
            columns => new.extend((0..columns).map(|at| column(g, input, at))),
        }
    }
    let carries = old.carry.iter().map(|&carry| count(carry)).sum();
    g.add(Op::Scan(ScanOptions { carries, ..old.options.clone() }), &new, tensor_abi::DType::Bool, [])
}
