//! `vmap` of a loop that counts its steps at run time.
//!
//! If the count differs from row to row, the loop runs until the last row is done, and a row that is done keeps its
//! carries. Such a row must not go on computing with its own values: they are those that its test turned away, and may
//! fail an index check or make NaN. So it stands in for a row that is still going, and its results are dropped.

use tensor_abi::DType;

use super::batch::{Batch, with_rows};
use crate::dim::Dim;
use crate::graph::{Closure, Graph, Id, MapOp, Moved, Op, OpenScan, ReduceOp, Scalar, ScanParts, Steps, body_of, cast};

/// A loop over all rows, but for what it stacks.
#[derive(Clone)]
pub(super) struct MappedLoop {
    scan: OpenScan,
    /// Where the old carries begin among the new.
    first_carry: usize,
    /// The old placeholders, body and results, in order.
    covered: Vec<Id>,
    /// Where each of them that differs from row to row is in the new loop.
    moved: Moved,
}

impl Batch<'_> {
    /// The fields of a loop, for every row.
    pub(super) fn counted_loop(&mut self, parts: ScanParts<'_>, closure: &Closure<'_>) -> Vec<Id> {
        let body = closure.body(self.graph);
        let mut captures = closure.captures(self.graph, &body);
        captures.retain(|&capture| self.varies(capture));
        // A gradient's copy of the loop must get the same placeholders, for the optimizer to make one loop of the two.
        let key = [parts.initial, parts.xs, closure.placeholders, parts.next].concat();
        let stacks_no_more = |known: &&MappedLoop| parts.ys.iter().all(|y| known.covered.binary_search(y).is_ok());
        let mapped = match self.loops.get(&key).filter(stacks_no_more) {
            Some(known) => known.clone(),
            None => self.map_loop(parts, closure, &body, &captures),
        };
        self.loops.insert(key, mapped.clone());
        let MappedLoop { mut scan, first_carry, moved, .. } = mapped;
        scan.ys = Batch::new(self.graph, self.length, moved).all(parts.ys);

        let fields = scan.close(self.graph, parts.options.length.clone(), parts.options.reverse, parts.options.steps);
        let carries = (0..parts.carry.len())
            .map(|at| if parts.keeps(at) { self.get(parts.initial[at]) } else { fields[first_carry + at] });
        let mut results: Vec<Id> = carries.collect();
        results.extend(fields[scan.carry.len()..].iter().map(|&ys| self.move_axis(ys, 1, 0)));
        results
    }

    fn map_loop(&mut self, parts: ScanParts<'_>, closure: &Closure<'_>, body: &[Id], captures: &[Id]) -> MappedLoop {
        let is_shared = |this: &Self, at: usize| parts.keeps(at) && !this.varies(parts.initial[at]);
        let (mut scan, mut moved, counts_differ) = (OpenScan::default(), Moved::default(), !is_shared(self, 0));
        if counts_differ {
            let counts = self.get(parts.initial[0]);
            let most = greatest(self.graph, counts);
            scan.add_carry(self.graph, most);
        }
        let first_carry = scan.carry.len();
        let mut varying = Vec::new();
        for (at, (&carry, &initial)) in parts.carry.iter().zip(parts.initial).enumerate() {
            if is_shared(self, at) {
                scan.bind_carry(carry, initial);
            } else {
                let initial = self.get(initial);
                varying.push((carry, scan.add_carry(self.graph, initial)));
            }
        }
        for (&x, &xs) in parts.x.iter().zip(parts.xs) {
            let rows = self.get(xs);
            let steps = self.move_axis(rows, 0, 1);
            varying.push((x, scan.add_sequence(self.graph, steps)));
        }
        varying.extend(captures.iter().map(|&capture| (capture, self.get(capture))));

        let going = counts_differ.then(|| Going::new(self.graph, parts, &mut scan));
        // A loop with no limit has no gradient, so plain arithmetic can do no harm there.
        let is_noticed =
            |&id: &Id| matches!(self.graph[id].op, Op::CheckIndices { .. } | Op::Call(_) | Op::Scan(_) | Op::Print(_));
        let stands_in = parts.options.steps != Steps::Unbounded || body.iter().any(is_noticed);
        for (old, new) in varying {
            let going = going.as_ref().filter(|_| stands_in);
            moved.0.insert(old, going.map_or(new, |going| going.or_stand_in(self.graph, new)));
        }
        // The rest of the body is the same for all rows, and stays as it is.
        let mut nodes = body_of(self.graph, &moved.0.keys().copied().collect::<Vec<_>>(), closure.results);
        nodes.retain(|id| body.binary_search(id).is_ok());
        let mut step = Batch::new(self.graph, self.length, moved);
        step.run(&nodes);
        for at in (0..parts.carry.len()).filter(|&at| !parts.keeps(at)) {
            let (next, old) = (step.get(parts.next[at]), scan.carry[first_carry + at]);
            scan.next[first_carry + at] = going.as_ref().map_or(next, |going| going.select(step.graph, next, old));
        }
        if !parts.keeps(0) {
            scan.next[0] = greatest(step.graph, scan.next[first_carry]);
        }
        let mut covered = [closure.placeholders, body, closure.results].concat();
        covered.sort_unstable();
        MappedLoop { scan, first_carry, covered, moved: step.moved }
    }
}

fn greatest(g: &mut Graph, counts: Id) -> Id {
    let most = g.reduce(ReduceOp::Max, counts, &[0]);
    g.reshape(most, [])
}

/// The rows that take a step.
struct Going {
    /// A `bool` for each row.
    rows: Id,
    /// The number of one that does, as `i64[1]`. There always is one, or the step would not run.
    example: Id,
}

impl Going {
    /// The first carry of `scan` is the greatest count, and the second has that of each row.
    fn new(g: &mut Graph, parts: ScanParts<'_>, scan: &mut OpenScan) -> Going {
        let (counts, zero) = (scan.carry[1], g.constant(Scalar::Int(0), DType::I64, []));
        let mut number = zero;
        if !parts.is_single() {
            let reverse = parts.options.reverse;
            let stride = g.constant(Scalar::Int(if reverse { -1 } else { 1 }), DType::I64, []);
            let first = if reverse { g.map(MapOp::Add, &[scan.initial[0], stride]) } else { zero };
            number = scan.add_carry(g, first);
            scan.set_next(number, g.map(MapOp::Add, &[number, stride]));
        }
        let shape = g.shape(counts);
        let number = g.broadcast(number, &shape);
        let rows = g.map(MapOp::Lt, &[number, counts]);
        let (positions, none) = (g.iota(shape[0].clone()), g.broadcast(zero, &shape));
        let positions = g.map(MapOp::Select, &[rows, positions, none]);
        Going { rows, example: g.reduce(ReduceOp::Max, positions, &[0]) }
    }

    /// `yes` in the rows that take the step, and `no` in the others.
    fn select(&self, g: &mut Graph, yes: Id, no: Id) -> Id {
        let (shape, dtype) = (g.shape(yes), g[yes].dtype);
        let rows = along_rows(g, self.rows, &shape);
        let [yes, no] = [yes, no].map(|x| if dtype.is_half() { cast(g, x, DType::F32) } else { x });
        let chosen = g.map(MapOp::Select, &[rows, yes, no]);
        cast(g, chosen, dtype)
    }

    /// `value`, with the example's in each row that takes no step.
    fn or_stand_in(&self, g: &mut Graph, value: Id) -> Id {
        let shape = g.shape(value);
        let example = along_rows(g, self.example, &with_rows(&Dim::ONE, &shape[1..]));
        let row = g.gather(value, example, 0);
        let row = g.add_like(Op::Detach, &[row]);
        let rows = g.broadcast(row, &shape);
        self.select(g, value, rows)
    }
}

/// A vector stretched to `shape`, along whose first axis it lies.
fn along_rows(g: &mut Graph, vector: Id, shape: &[Dim]) -> Id {
    let column = g.reshape(vector, with_rows(&shape[0], &vec![Dim::ONE; shape.len() - 1]));
    g.broadcast(column, shape)
}
