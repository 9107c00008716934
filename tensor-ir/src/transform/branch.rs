//! `cond` as two loops, each of which takes one step or none.
//!
//! A loop's body is what depends on its placeholders. So all that a branch captures becomes a carry that its step leaves
//! alone, which costs no copy. Then neither the branch nor its gradient runs unless it is taken.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_abi::DType;

use crate::dim::Dim;
use crate::graph::{Graph, Id, MapOp, Moved, Node, Op, OpenScan, Steps, captures, cast, made_since};

/// A closure that has been traced.
#[derive(Clone, Copy)]
pub struct Branch<'a> {
    /// The first node that it could have made.
    pub first: Id,
    pub results: &'a [Id],
}

/// The results of `then` if the scalar `test` is true, and else those of `otherwise`.
pub fn cond(g: &mut Graph, test: Id, then: Branch<'_>, otherwise: Branch<'_>) -> Vec<Id> {
    // A result starts as what a branch gives without work, so that the other branch can change it in place.
    let mut values = Vec::new();
    for (at, (&yes, &no)) in then.results.iter().zip(otherwise.results).enumerate() {
        values.push(match (then.computes(g, at), otherwise.computes(g, at)) {
            (true, true) => g.full_like(yes, 0.0),
            (true, false) => no,
            (false, true) => yes,
            (false, false) => {
                let test = g.broadcast(test, &g.shape(yes));
                g.map(MapOp::Select, &[test, yes, no])
            }
        });
    }
    then.run_if(g, test, &mut values);
    let fails = g.map(MapOp::Not, &[test]);
    otherwise.run_if(g, fails, &mut values);
    values
}

impl Branch<'_> {
    fn computes(&self, g: &Graph, at: usize) -> bool {
        self.results[at] >= self.first && !matches!(g[self.results[at]].op, Op::Const(_))
    }

    /// Replaces each of `values` that the branch computes by what it is after the branch has run or been skipped.
    fn run_if(&self, g: &mut Graph, test: Id, values: &mut [Id]) {
        let computed: Vec<usize> = (0..values.len()).filter(|&at| self.computes(g, at)).collect();
        if computed.is_empty() {
            return;
        }
        let roots: Vec<Id> = computed.iter().map(|&at| self.results[at]).collect();
        let (mut scan, mut carries) = (OpenScan::default(), FxHashMap::default());
        let count = cast(g, test, DType::I64);
        scan.add_carry(g, count);
        for &at in &computed {
            let carry = scan.add_carry(g, values[at]);
            carries.entry(values[at]).or_insert(carry);
        }
        let mut pass_in = |g: &mut Graph, value: Id| {
            let carry = *carries.entry(value).or_insert_with(|| scan.add_carry(g, value));
            g.origin_mut(carry).name = g[value].origin.name.clone();
            carry
        };

        let body = made_since(g, self.first, &roots);
        let mut moved = Moved(captures(g, &body, &roots).into_iter().map(|id| (id, pass_in(g, id))).collect());
        let mut inside: FxHashSet<Id> = moved.0.values().copied().collect();
        for id in body {
            // A gradient in the branch may run an earlier loop again, which has printed already.
            if id < self.first && g[id].op.passes_token() {
                moved.0.insert(id, moved.get(g[id].inputs[0]));
                continue;
            }
            let mut node = Node { inputs: moved.all(&g[id].inputs), ..g[id].clone() };
            let operands = node.scan_parts().map_or(node.inputs.len(), |parts| parts.initial.len() + parts.xs.len());
            let mut is_inside =
                node.op == Op::Placeholder || node.inputs[..operands].iter().any(|x| inside.contains(x));
            // Work on constants alone would stand outside. Unless it is light and cannot fail, an operand is passed in.
            let is_light = node.op.is_view() || matches!(node.op, Op::Map(_) | Op::Concat { .. });
            if !is_inside && !is_light && operands > 0 {
                (node.inputs[0], is_inside) = (pass_in(g, node.inputs[0]), true);
            }
            let copy = g.push(node);
            moved.0.insert(id, copy);
            if is_inside {
                inside.insert(copy);
            }
        }
        scan.next[1..=roots.len()].copy_from_slice(&moved.all(&roots));
        let fields = scan.close(g, Dim::ONE, false, Steps::Counted);
        for (&at, &field) in computed.iter().zip(&fields[1..]) {
            values[at] = field;
        }
    }
}
