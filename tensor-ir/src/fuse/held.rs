//! Picks the values that are computed once under a name of their own. Every other value is computed by its one reader,
//! at whatever index that reader asks for.

use rustc_hash::FxHashMap;

use super::facts::Facts;
use super::region::Border;
use super::{early, finite, growth, routines};
use crate::dim::Dim;
use crate::graph::{Graph, Id, MapOp, Op, is_transparent, strides};
use crate::options::Pass;
use crate::routines::attention::AttentionGrad;

/// The most operators and operands that are folded into one reader.
const INLINE_SIZE: u32 = 16;
/// One read of every element, in a unit that the usual numbers of chunks divide.
const ONCE: u32 = 5040;

pub struct Held {
    /// The nodes that the region computes, in order.
    pub members: Vec<Id>,
    pub held: Vec<bool>,
    /// For each export, the held node that can be computed straight into it.
    pub exported: Vec<Option<Id>>,
    /// Results that a routine writes straight into a concatenation, at that offset.
    pub embedded: FxHashMap<Id, (Id, Dim)>,
    /// For each value that is searched for NaN, the operands that an error describes.
    pub shown: FxHashMap<Id, Vec<Id>>,
}

/// The value whose elements are those of `id`, in the same order.
pub fn without_reshapes(graph: &Graph, mut id: Id) -> Id {
    while graph[id].op == Op::Reshape {
        id = graph[id].inputs[0];
    }
    id
}

/// The token of a `Print` under `vmap`, which says what rows to print. No other token is looked at.
pub fn row_tokens(graph: &Graph, print: Id) -> Option<Id> {
    Some(graph[print].inputs[0]).filter(|&token| !graph[token].shape.is_empty())
}

impl Held {
    pub fn new(graph: &Graph, facts: &Facts, border: &Border) -> Held {
        let mut held = vec![false; graph.len()];
        for (id, _) in border.inputs.iter() {
            held[id.index()] = true;
        }
        let members = members(graph, facts, border, &held);
        let probed = members.iter().filter(|id| facts.probed[id.index()]);
        let shown = probed.map(|&id| (id, finite::operands(graph, facts, &held, id))).collect();
        let mut exported = Vec::new();
        for export in &border.exports {
            let id = without_reshapes(graph, export.value);
            let passes = is_transparent(graph, id) || matches!(graph[id].op, Op::CheckIndices { .. });
            let claims = !held[id.index()] && !facts.free[id.index()] && !passes;
            held[id.index()] |= claims;
            exported.push(claims.then_some(id));
        }
        let mut this = Held { members, held, exported, embedded: FxHashMap::default(), shown };
        this.hold_operands(graph, facts);
        this.hold_shared(graph, facts, border);
        this.hold_large(graph, facts);
        let exports: Vec<Id> = border.exports.iter().map(|export| export.value).collect();
        let mut holds_more = early::hold_before_writes(graph, facts, &this.members, &exports, &mut this.held);
        holds_more |=
            facts.options.shapes_for_vectors() && early::hold_strided(graph, facts, &this.members, &mut this.held);
        if holds_more {
            this.hold_operands(graph, facts);
        }
        // A view that is held changes the strides that routines see, and they may then need others held.
        while growth::hold_grown(graph, facts, &this.members, &exports, &mut this.held) {
            this.hold_operands(graph, facts);
        }
        this
    }

    /// Holds whatever is read as a whole block of memory.
    fn hold_operands(&mut self, graph: &Graph, facts: &Facts) {
        for &operand in self.shown.values().flatten() {
            self.held[operand.index()] = true;
        }
        for &id in &self.members {
            self.held[id.index()] |= facts.probed[id.index()];
            let whole = match (&graph[id].op, graph[id].scan_parts()) {
                (_, Some(parts)) => {
                    let body = &facts.bodies[&id];
                    let borrowed = parts.initial.iter().zip(&body.borrowed).filter(|(_, borrowed)| **borrowed);
                    borrowed.map(|(initial, _)| initial).chain(parts.xs).chain(&body.captures).copied().collect()
                }
                (Op::CheckIndices { .. }, _) => graph[id].inputs.clone(),
                (Op::Print(_), _) => graph[id].inputs[1..].iter().copied().chain(row_tokens(graph, id)).collect(),
                _ => continue,
            };
            for &operand in whole.iter() {
                self.held[without_reshapes(graph, operand).index()] = true;
            }
        }
        // Holding a view for one routine changes the strides that another sees.
        loop {
            let mut settled = true;
            for &id in &self.members {
                while let Some(missing) = routines::unreadable_operand(graph, facts, &self.held, id) {
                    self.held[missing.index()] = true;
                    settled = false;
                }
            }
            if settled {
                return;
            }
        }
    }

    /// Holds what would otherwise be computed more than once, and what no reader can compute for itself.
    fn hold_shared(&mut self, graph: &Graph, facts: &Facts, border: &Border) {
        // How often the average element is read; one that a reader visits repeatedly counts as read twice.
        let mut reads = vec![0u32; graph.len()];
        let mut joined_by: FxHashMap<Id, (Id, Option<Dim>)> = FxHashMap::default();
        for (export, claimed) in border.exports.iter().zip(&self.exported) {
            let reads = &mut reads[export.value.index()];
            *reads = reads.saturating_add(ONCE * u32::from(claimed.is_none()));
        }
        for &id in self.members.iter().rev() {
            let (node, index) = (&graph[id], id.index());
            let parent = joined_by.get(&id).filter(|_| reads[index] == ONCE && !self.held[index]).cloned();
            let passes = is_transparent(graph, id) || matches!(node.op, Op::CheckIndices { .. });
            self.held[index] |= match (&node.op, &parent) {
                _ if passes || facts.free[index] => false,
                (op, _) if op.passes_token() => reads[index] > 0,
                (op, _) if op.has_fields() => false,
                (Op::Map(_) | Op::Gather { .. }, _) => {
                    let is_shared = reads[index] > ONCE && !facts.repeatable[index];
                    is_shared || !facts.options.enabled(Pass::Fuse) || leaves_integers(graph, facts, id)
                }
                (Op::Concat { .. }, Some((parent, _))) => !graph[*parent].inputs.contains(&id),
                (Op::Field(_), Some((parent, Some(offset)))) if is_attention_gradient(graph, id) => {
                    self.embedded.insert(id, (*parent, offset.clone()));
                    false
                }
                _ => true,
            };
            match (&node.op, parent) {
                (Op::Reshape, Some(parent)) => drop(joined_by.insert(node.inputs[0], parent)),
                (&Op::Concat { axis }, _) => {
                    let contiguous = self.held[index] && node.shape[..axis].iter().all(|extent| extent.is(1));
                    let (mut offset, stride) = (Dim::ZERO, &strides(&node.shape)[axis]);
                    for &part in &node.inputs {
                        joined_by.insert(part, (id, contiguous.then(|| offset.clone())));
                        offset = offset + &graph[part].shape[axis] * stride;
                    }
                }
                _ => {}
            }
            let each = if passes && !self.held[index] { reads[index] } else { ONCE };
            let each = share_of_input(graph, id, each);
            for (position, input) in facts.operands(graph, id).enumerate() {
                let repeats = position == 0 && matches!(node.op, Op::Expand | Op::Windows { .. } | Op::Gather { .. });
                // Computing it in a far reader would keep all its operands until then.
                let repeats = repeats || facts.segments.is_far(input, id) && has_large_operands(graph, input);
                reads[input.index()] = reads[input.index()].saturating_add(if repeats { 2 * ONCE } else { each });
            }
        }
    }

    fn hold_large(&mut self, graph: &Graph, facts: &Facts) {
        let mut sizes = vec![1u32; graph.len()];
        for &id in &self.members {
            let (node, index) = (&graph[id], id.index());
            let operands = node.inputs.iter().fold(0u32, |sum, input| sum.saturating_add(sizes[input.index()]));
            match node.op {
                _ if self.held[index] || facts.free[index] => {}
                _ if is_transparent(graph, id) => sizes[index] = operands,
                Op::Map(_) | Op::Gather { .. } if operands >= INLINE_SIZE => self.held[index] = true,
                _ => sizes[index] = operands.saturating_add(1),
            }
        }
    }
}

fn members(graph: &Graph, facts: &Facts, border: &Border, given: &[bool]) -> Vec<Id> {
    let mut needed = vec![false; graph.len()];
    let roots = border.exports.iter().map(|export| export.value).chain(border.token);
    for root in roots {
        needed[root.index()] = true;
    }
    let mut members = Vec::new();
    for id in graph.ids().rev() {
        if needed[id.index()] && !given[id.index()] {
            for input in facts.operands(graph, id) {
                needed[input.index()] = true;
            }
            members.push(id);
        }
    }
    members.reverse();
    members
}

/// `reads` of `id` as reads of its input, of which a slice covers only a part.
fn share_of_input(graph: &Graph, id: Id, reads: u32) -> u32 {
    let Op::Slice { axis, .. } = graph[id].op else { return reads };
    match (graph[id].shape[axis].as_const(), graph[graph[id].inputs[0]].shape[axis].as_const()) {
        (Some(part), Some(whole @ 1..)) => (u128::from(reads) * part as u128).div_ceil(whole as u128) as u32,
        _ => reads,
    }
}

/// Whether `id` is a map whose operands would take as much memory to keep as it does. Windows and broadcasts take far less.
fn has_large_operands(graph: &Graph, id: Id) -> bool {
    let is_repeated = |&operand: &Id| matches!(graph[operand].op, Op::Windows { .. } | Op::Expand | Op::Const(_));
    matches!(graph[id].op, Op::Map(_)) && !graph[id].inputs.iter().all(is_repeated)
}

fn is_attention_gradient(graph: &Graph, field: Id) -> bool {
    graph[graph[field].inputs[0]].op.routine::<AttentionGrad>().is_some()
}

/// Whether `id` turns a whole tensor of integers into something else. That is not vector code, and would keep its
/// reader from being so.
fn leaves_integers(graph: &Graph, facts: &Facts, id: Id) -> bool {
    let is_dense = |mut operand: Id| {
        while graph[operand].op.is_view() && graph[operand].op != Op::Expand {
            operand = graph[operand].inputs[0];
        }
        graph[operand].op != Op::Expand && !facts.free[operand.index()]
    };
    let node = &graph[id];
    !facts.machine.is_gpu()
        && !node.dtype.is_integer()
        && node.op != Op::Map(MapOp::Uniform)
        && node.inputs.iter().any(|&input| graph[input].dtype.is_integer() && is_dense(input))
}
