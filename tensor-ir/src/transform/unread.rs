//! Keeps the gradient of a loop out of the values that a step computes for nobody.
//!
//! The last step of `scan(x, d, |c, d| (c / d, c)).1` gives a carry that nothing reads. Unrolled, it would have no
//! gradient at all. But the backward loop has one body for every step, which sends zeros through that division, and a
//! zero times an infinite slope is NaN.
//!
//! So the backward loop carries a flag that says whether such a carry is read, and differentiates a copy of the
//! division whose operands are `select(flag, operand, 0)`. No derivative of any order gets past those while the flag is
//! down. Most loops read all that they compute, and need none of this.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_abi::DType;

use super::reverse::{Sweep, sources};
use crate::graph::{Graph, Id, MapOp, Moved, Node, Op, ScanParts, ancestors};

/// What the gradient of a loop reaches in every step.
pub(super) struct Steady {
    /// The positions of the carries whose new value it reaches.
    pub carries: Vec<usize>,
    pub values: FxHashSet<Id>,
}

impl Sweep<'_> {
    /// `seeded` are the loop's fields that have a gradient.
    pub(super) fn steady(&self, parts: ScanParts<'_>, inside: &FxHashSet<Id>, seeded: Vec<usize>) -> Steady {
        let (results, mut fields) = ([parts.next, parts.ys].concat(), seeded);
        // A carry that is read after the last step is read after an earlier one only if the step after that reads it.
        loop {
            let roots: Vec<Id> = fields.iter().map(|&field| results[field]).collect();
            let follow = |id: Id| (inside.contains(&id) && self.is_active(id)).then(|| sources(&self.graph[id]));
            let values: FxHashSet<Id> = ancestors(&roots, follow).into_iter().collect();
            fields.retain(|&field| parts.carry.get(field).is_none_or(|carry| values.contains(carry)));
            if fields.len() == roots.len() {
                fields.retain(|&field| field < parts.carry.len());
                return Steady { carries: fields, values };
            }
        }
    }
}

/// The part of a loop's body that only some steps read, copied behind flags.
pub(super) struct Guarded {
    /// For each value of that part, the `bool` that says whether this step reads it.
    pub flags: FxHashMap<Id, Id>,
    pub copies: Moved,
}

impl Guarded {
    /// `roots` pairs each new carry that may be unread with its flag.
    pub fn new(
        g: &mut Graph,
        parts: ScanParts<'_>,
        inside: &FxHashSet<Id>,
        steady: &Steady,
        roots: &[(Id, Id)],
    ) -> Guarded {
        // Integers keep their true values, since an index made from a replaced float could cause an error.
        let is_doubtful = |id: Id| {
            let has_gradient = g[id].dtype.is_float() || g[id].op.has_fields();
            has_gradient && inside.contains(&id) && !steady.values.contains(&id)
        };
        let starts: Vec<Id> = roots.iter().map(|&(root, _)| root).collect();
        let doubtful = ancestors(&starts, |id| is_doubtful(id).then(|| &g[id].inputs[..]));
        let mut this = Guarded { flags: spread_flags(g, &doubtful, roots), copies: Moved::default() };
        for id in doubtful {
            if g[id].op != Op::Placeholder {
                this.copy(g, parts, inside, id);
            }
        }
        this
    }

    fn copy(&mut self, g: &mut Graph, parts: ScanParts<'_>, inside: &FxHashSet<Id>, id: Id) {
        let (node, flag) = (g[id].clone(), self.flags[&id]);
        // A captured weight or table is large, and its gradient is best left a matmul or a scatter. With the result
        // and the other operand guarded in its place, that gradient is made of zeros alone.
        let spares_capture = matches!(node.op, Op::Matmul | Op::Gather { .. });
        let mut inputs = Vec::new();
        for input in &node.inputs {
            let needs_guard = match g[*input].op {
                _ if g[*input].dtype != DType::F32 => false,
                Op::Const(_) => false,
                // It only passes values on, and tells by the age of its captures what to compute again.
                _ if matches!(node.op, Op::Checkpoint { .. }) => false,
                // Any other belongs to a closure within the body.
                Op::Placeholder => parts.carry.contains(input) || parts.x.contains(input),
                _ if spares_capture => inside.contains(input),
                // It shares its gradient's way with the other fields, which may be read without it.
                Op::Field(_) => true,
                _ => self.flags.get(input) != Some(&flag),
            };
            let copy = self.copies.get(*input);
            inputs.push(if needs_guard { guard(g, copy, flag) } else { copy });
        }
        let copy = g.push(Node { inputs, ..node });
        self.copies.0.insert(id, if spares_capture { guard(g, copy, flag) } else { copy });
    }
}

/// A value is read if any of its readers is. `doubtful` is in order.
fn spread_flags(g: &mut Graph, doubtful: &[Id], roots: &[(Id, Id)]) -> FxHashMap<Id, Id> {
    let mut flags: FxHashMap<Id, Id> = FxHashMap::default();
    let raise = |g: &mut Graph, flags: &mut FxHashMap<Id, Id>, id: Id, flag: Id| {
        if doubtful.binary_search(&id).is_ok() {
            let other = flags.get(&id).copied().filter(|&other| other != flag);
            flags.insert(id, other.map_or(flag, |other| g.map(MapOp::Or, &[other, flag])));
        }
    };
    for &(root, flag) in roots {
        raise(g, &mut flags, root, flag);
    }
    for id in doubtful.iter().rev() {
        let flag = flags[id];
        for input in g[*id].inputs.clone() {
            raise(g, &mut flags, input, flag);
        }
    }
    flags
}

fn guard(g: &mut Graph, value: Id, flag: Id) -> Id {
    let (flag, zeros) = (g.broadcast(flag, &g.shape(value)), g.full_like(value, 0.0));
    g.map(MapOp::Select, &[flag, value, zeros])
}
