//! The gradient of a loop: a second loop, the other way.
//!
//! The first loop runs again to save its carries and its matmuls; it has the same placeholders and nodes as the
//! original, so the optimizer makes one loop of the two. The second loop recomputes the rest of each step. The gradient
//! of a captured weight is one matmul over all steps, after the loop.
//!
//! A loop that counts its steps at run time gives that count to the second loop.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_abi::DType;

use super::batch::{over_rows, with_rows};
use super::cotangent::{Term, total};
use super::product::summed_product;
use super::reverse::{Sweep, sources};
use super::unread::Guarded;
use super::zeros;
use crate::dim::Dim;
use crate::graph::{Closure, Graph, Id, Moved, Node, Op, OpenScan, Scalar, ScanParts, Steps, ancestors, body_of};

/// A gradient that the backward loop gives.
enum Outcome {
    Carry(usize),
    /// A value of the body, at every step.
    Steps(Id),
    /// The sum over all steps of a matmul, or of its transpose.
    Product {
        left: Id,
        right: Id,
        transposed: bool,
    },
}

impl Sweep<'_> {
    pub(super) fn scan_rule(&mut self, whole: Id, node: &Node, parts: ScanParts<'_>, gradients: &FxHashMap<usize, Id>) {
        let Some(closure) = Closure::of(node) else { return };
        let (origin, body) = (self.graph.origin.clone(), closure.body(self.graph));
        let inside: FxHashSet<Id> = body.iter().chain(closure.placeholders).copied().collect();
        self.activate_body(parts, &body);
        let flowing = self.flowing_carries(parts, &inside, gradients);
        if parts.options.steps == Steps::Unbounded {
            if !flowing.is_empty() {
                let at = &node.origin.location;
                self.refusal = Some(format!("the `while_loop` at {at} needs `max = N` to have a derivative"));
            }
            return;
        }
        let (captures, mut reverse) = (closure.captures(self.graph, &body), OpenScan::default());
        if parts.is_counted() {
            let last = |g: &mut Graph| g.add(Op::Field(0), &[whole], DType::I64, []);
            let count = if parts.keeps(0) { parts.initial[0] } else { last(self.graph) };
            reverse.add_carry(self.graph, count);
        }

        let steady = self.steady(parts, &inside, gradients.keys().copied().collect());
        let mut doubtful = flowing.clone();
        doubtful.retain(|position| !steady.carries.contains(position));
        // If all that they are made of is read anyway, their zeros meet no slope that the gradient would not.
        if parts.is_single() || doubtful.iter().all(|&position| steady.values.contains(&parts.next[position])) {
            doubtful.clear();
        }
        let first_copy = self.graph.len() as u32;
        let mut roots = Vec::new();
        for position in &doubtful {
            let is_read = self.graph.constant(Scalar::Bool(gradients.contains_key(position)), DType::Bool, []);
            roots.push((parts.next[*position], reverse.add_carry(self.graph, is_read)));
        }
        let guarded = Guarded::new(self.graph, parts, &inside, &steady, &roots);
        for (carry, &(_, flag)) in doubtful.iter().map(|&position| parts.carry[position]).zip(&roots) {
            let known = self.graph.constant(Scalar::Bool(steady.values.contains(&carry)), DType::Bool, []);
            reverse.set_next(flag, guarded.flags.get(&carry).copied().unwrap_or(known));
        }
        let copies: Vec<Id> = (first_copy..self.graph.len() as u32).map(Id).collect();
        self.activate(&copies);

        let mut step = Sweep::new(self.graph, self.active, captures.iter().copied().collect());
        let mut carried = Vec::new();
        for &position in &flowing {
            let last = gradients.get(&position).copied().unwrap_or_else(|| zeros(step.graph, parts.carry[position]));
            let gradient = reverse.add_carry(step.graph, last);
            carried.push(gradient);
            // After a loop's only step, a carry that nothing reads has no gradient at all.
            if gradients.contains_key(&position) || !parts.is_single() {
                let next = parts.next[position];
                step.give(if doubtful.contains(&position) { guarded.copies.get(next) } else { next }, |_| gradient);
            }
        }
        for (position, &y) in parts.ys.iter().enumerate() {
            if let Some(&stacked) = gradients.get(&(parts.carry.len() + position)) {
                step.give(y, |g| reverse.add_sequence(g, stacked));
            }
        }
        step.run(&copies);
        step.run(&body);
        step.graph.origin = origin;

        let mut outcomes = Vec::new();
        for (&position, carry) in flowing.iter().zip(carried) {
            let next = step.gradient(parts.carry[position]);
            outcomes.push((parts.initial[position], Outcome::Carry(reverse.set_next(carry, next))));
        }
        for (&xs, &x) in parts.xs.iter().zip(parts.x) {
            if step.terms.contains_key(&x) {
                outcomes.push((xs, Outcome::Steps(step.gradient(x))));
            }
        }
        // Stacking the factors would store what a checkpoint is there to drop, or multiply for steps that are not taken.
        let has_checkpoint = body.iter().any(|&id| matches!(step.graph[id].op, Op::Checkpoint { .. }));
        let products_wait = !has_checkpoint && !parts.is_counted();
        for capture in captures {
            let terms = step.terms.remove(&capture).unwrap_or_default();
            let sums = reverse.sum_over_steps(step.graph, capture, terms, products_wait);
            outcomes.extend(sums.into_iter().map(|sum| (capture, sum)));
        }
        self.refusal = step.refusal.or(self.refusal.take());
        for (x, gradient) in reverse.finish(self.graph, parts, &inside, outcomes) {
            self.give(x, |_| gradient);
        }
    }

    /// Marks the active placeholders and what varies with them. A carry may become active only after some steps.
    fn activate_body(&mut self, parts: ScanParts<'_>, body: &[Id]) {
        let first = parts.carry.iter().zip(parts.initial).chain(parts.x.iter().zip(parts.xs));
        let feeds: Vec<_> = first.chain(parts.carry.iter().zip(parts.next)).collect();
        loop {
            let waking = feeds.iter().filter(|(to, from)| self.is_active(**from) && !self.is_active(**to));
            let waking: Vec<Id> = waking.map(|(placeholder, _)| **placeholder).collect();
            if waking.is_empty() {
                return;
            }
            for placeholder in waking.iter() {
                self.active[placeholder.index()] = true;
            }
            self.activate(body);
        }
    }

    /// The carries that a gradient reaches. Sending zeros through the others could make NaN of them.
    fn flowing_carries(&self, parts: ScanParts<'_>, inside: &FxHashSet<Id>, of: &FxHashMap<usize, Id>) -> Vec<usize> {
        let results = [parts.next, parts.ys].concat();
        let seeded: Vec<Id> = of.keys().map(|&field| results[field]).collect();
        let carried: FxHashMap<Id, &[Id]> = parts.carry.iter().copied().zip(parts.next.chunks(1)).collect();
        let reached = ancestors(&seeded, |id| {
            let follow = || carried.get(&id).copied().unwrap_or_else(|| sources(&self.graph[id]));
            (inside.contains(&id) && self.is_active(id)).then(follow)
        });
        let flows = |&position: &usize| {
            let carry = parts.carry[position];
            self.is_active(carry) && (of.contains_key(&position) || reached.binary_search(&carry).is_ok())
        };
        (0..parts.carry.len()).filter(flows).collect()
    }
}

/// The backward loop while it is built. Until [`OpenScan::finish`] its body reads the nodes of the forward one.
impl OpenScan {
    /// Matmuls may wait until after the loop; the other terms are added up in a carry.
    fn sum_over_steps(
        &mut self,
        g: &mut Graph,
        capture: Id,
        mut terms: Vec<Term>,
        products_wait: bool,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        terms.retain(|term| {
            let (&Term::Whole(value), true) = (term, products_wait) else { return true };
            let transposed = matches!(&g[value].op, Op::Permute(order) if swaps_last_two(order));
            let product = &g[if transposed { g[value].inputs[0] } else { value }];
            if product.op == Op::Matmul {
                outcomes.push(Outcome::Product { left: product.inputs[0], right: product.inputs[1], transposed });
            }
            product.op != Op::Matmul
        });
        if !terms.is_empty() {
            let nothing = zeros(g, capture);
            let sum = self.add_carry(g, nothing);
            terms.push(Term::Whole(sum));
            outcomes.push(Outcome::Carry(self.set_next(sum, total(g, terms, &g.shape(capture)))));
        }
        outcomes
    }

    /// Adds both loops to the graph, and gives each outcome's value.
    fn finish(
        mut self,
        g: &mut Graph,
        forward: ScanParts<'_>,
        inside: &FxHashSet<Id>,
        outcomes: Vec<(Id, Outcome)>,
    ) -> Vec<(Id, Id)> {
        let mut stacked = Vec::new();
        for (_, outcome) in &outcomes {
            match *outcome {
                Outcome::Carry(_) => {}
                Outcome::Steps(value) => stacked.push(value),
                Outcome::Product { left, right, .. } => stacked.extend([left, right]),
            }
        }
        for value in stacked.iter_mut() {
            *value = behind_views(g, *value);
        }
        let moved = self.recompute(g, forward, inside, &[&self.next[..], &stacked].concat());

        // What the loop reads from a sequence is stacked already.
        let mut steps: FxHashMap<Id, Id> = self.x.iter().copied().zip(self.xs.iter().copied()).collect();
        for value in moved.all(&stacked) {
            if !steps.contains_key(&value) && !self.ys.contains(&value) {
                self.ys.push(value);
            }
        }
        let length = &forward.options.length;
        self.next = moved.all(&self.next);
        let fields = self.close(g, length.clone(), !forward.options.reverse, forward.options.steps);
        steps.extend(self.ys.iter().copied().zip(fields[self.carry.len()..].iter().copied()));

        let stack = |g: &mut Graph, value: Id| stack_views(g, value, steps[&moved.get(behind_views(g, value))], length);
        let value = |(x, outcome)| match outcome {
            Outcome::Carry(position) => (x, fields[position]),
            Outcome::Steps(value) => (x, stack(g, value)),
            Outcome::Product { left, right, transposed } => {
                let (left, right) = (stack(g, left), stack(g, right));
                let sum = summed_product(g, left, right, &[0]);
                (x, if transposed { g.transpose(sum) } else { sum })
            }
        };
        outcomes.into_iter().map(value).collect()
    }

    /// Copies what `roots` need of the forward body, reading its sequences, carries and matmuls from new sequences.
    fn recompute(&mut self, g: &mut Graph, forward: ScanParts<'_>, inside: &FxHashSet<Id>, roots: &[Id]) -> Moved {
        let reading: FxHashSet<Id> = body_of(g, &[forward.carry, forward.x].concat(), roots).into_iter().collect();
        // A value that lies in an inner closure has no one value in a forward step.
        let inner = reading.iter().filter_map(|&id| Closure::of(&g[id]));
        let nested: FxHashSet<Id> = inner.flat_map(|inner| inner.body(g)).collect();
        // What the gradient added, such as the stacks of an inner loop or a checkpoint's copy, is not `inside`.
        let is_costly = |id: Id| {
            let is_worth_saving = matches!(g[id].op, Op::Matmul | Op::Field(_)) || is_small_part(g, id);
            is_worth_saving && inside.contains(&id) && !nested.contains(&id)
        };
        let needed =
            ancestors(roots, |id| reading.contains(&id).then(|| if is_costly(id) { &[] } else { &g[id].inputs[..] }));
        let is_needed = |id: &Id| needed.binary_search(id).is_ok();

        let (mut moved, mut saved) = (Moved::default(), Vec::new());
        let costly: Vec<Id> = needed.iter().copied().filter(|&id| is_costly(id)).collect();
        for (position, (&carry, &initial)) in forward.carry.iter().zip(forward.initial).enumerate() {
            if !is_needed(&carry) {
                continue;
            } else if !forward.keeps(position) {
                saved.push(carry);
            } else {
                // As a carry, it keeps what follows from it inside a loop that may take no step.
                moved.0.insert(carry, if forward.is_counted() { self.add_carry(g, initial) } else { initial });
            }
        }
        saved.extend(costly);
        for (x, &xs) in forward.x.iter().zip(forward.xs).filter(|(x, _)| is_needed(x)) {
            moved.0.insert(*x, self.add_sequence(g, xs));
        }
        if !saved.is_empty() {
            let fields = g.scan(ScanParts { ys: &[forward.ys, &saved].concat(), ..forward });
            for (&value, &stacked) in saved.iter().zip(&fields[fields.len() - saved.len()..]) {
                moved.0.insert(value, self.add_sequence(g, stacked));
            }
        }
        moved.copy_for_gradient(g, &needed);
        moved
    }
}

/// Whether `id` picks a few elements of a large value. Saving those spares saving the whole at every step.
fn is_small_part(g: &Graph, id: Id) -> bool {
    // More than any state is cut into gates or heads, whose parts are all read anyway.
    const SMALLER: i64 = 16;
    matches!(g[id].op, Op::Slice { .. } | Op::Gather { .. })
        && (g[id].count() * SMALLER).estimate() < g[g.viewed(g[id].inputs[0])].count().estimate()
}

fn swaps_last_two(order: &[usize]) -> bool {
    let rank = order.len();
    rank >= 2 && order.iter().copied().eq((0..rank - 2).chain([rank - 1, rank - 2]))
}

fn behind_views(g: &Graph, mut value: Id) -> Id {
    while matches!(g[value].op, Op::Permute(_) | Op::Reshape) {
        value = g[value].inputs[0];
    }
    value
}

/// `value` at every step, given `stacked`: what lies behind its views, at every step.
fn stack_views(g: &mut Graph, value: Id, stacked: Id, length: &Dim) -> Id {
    if behind_views(g, value) == value {
        return stacked;
    }
    let node = g[value].clone();
    let input = stack_views(g, node.inputs[0], stacked, length);
    g.add(over_rows(&node.op), &[input], node.dtype, with_rows(length, &node.shape))
}
