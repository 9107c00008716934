//! The gradient of a loop: a second loop, the other way.
//!
//! The first loop runs again to save its carries and its products; it has the same placeholders and nodes as the
//! original, so the optimizer makes one loop of the two. The second loop recomputes the rest of each step. The gradient
//! of a captured weight is one product over all steps, after the loop.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_abi::DType;

use super::batch::{over_rows, with_rows};
use super::cotangent::{Term, total};
use super::product::summed_product;
use super::reverse::{Sweep, sources};
use super::unread::Guarded;
use super::zeros;
use crate::dim::Dim;
use crate::graph::{
    Closure, Graph, Id, Moved, Node, Op, Origin, Phase, Scalar, ScanOptions, ScanParts, ancestors, body_of,
};

/// The backward loop while it is built. Until [`Backward::finish`] its body reads the nodes of the forward one.
#[derive(Default)]
struct Backward {
    initial: Vec<Id>,
    carry: Vec<Id>,
    next: Vec<Id>,
    xs: Vec<Id>,
    x: Vec<Id>,
    ys: Vec<Id>,
}

/// A gradient that the backward loop gives.
enum Outcome {
    Carry(usize),
    /// A value of the body, at every step.
    Steps(Id),
    /// The sum over all steps of a product, or of its transpose.
    Product {
        left: Id,
        right: Id,
        transposed: bool,
    },
}

impl Sweep<'_> {
    pub(super) fn scan_rule(&mut self, node: &Node, parts: ScanParts<'_>, gradients: &FxHashMap<usize, Id>) {
        let Some(closure) = Closure::of(node) else { return };
        let (origin, body) = (self.graph.origin.clone(), closure.body(self.graph));
        let inside: FxHashSet<Id> = body.iter().chain(closure.placeholders).copied().collect();
        self.activate_body(parts, &body);
        let flowing = self.flowing_carries(parts, &inside, gradients);

        let read = body.iter().flat_map(|&id| &self.graph[id].inputs).chain(closure.results);
        let mut captures: Vec<Id> = read.filter(|id| !inside.contains(id)).copied().collect();
        captures.sort_unstable();
        captures.dedup();

        let steady = self.steady(parts, &inside, gradients.keys().copied().collect());
        let mut doubtful = flowing.clone();
        doubtful.retain(|position| !steady.carries.contains(position));
        // If all that they are made of is read anyway, their zeros meet no slope that the gradient would not.
        if doubtful.iter().all(|&position| steady.values.contains(&parts.next[position])) {
            doubtful.clear();
        }
        let (mut reverse, first_copy) = (Backward::default(), self.graph.len() as u32);
        let mut roots = Vec::new();
        for position in &doubtful {
            let is_read = self.graph.constant(Scalar::Bool(gradients.contains_key(position)), DType::Bool, []);
            roots.push((parts.next[*position], reverse.add_carry(self.graph, is_read)));
        }
        let guarded = Guarded::new(self.graph, parts, &inside, &steady, &roots);
        for carry in doubtful.iter().map(|&position| parts.carry[position]) {
            let known = self.graph.constant(Scalar::Bool(steady.values.contains(&carry)), DType::Bool, []);
            reverse.next.push(guarded.flags.get(&carry).copied().unwrap_or(known));
        }
        let copies: Vec<Id> = (first_copy..self.graph.len() as u32).map(Id).collect();
        self.activate(&copies);

        let mut step = Sweep::new(self.graph, self.active, captures.iter().copied().collect());
        for &position in &flowing {
            let last = gradients.get(&position).copied().unwrap_or_else(|| zeros(step.graph, parts.carry[position]));
            let gradient = reverse.add_carry(step.graph, last);
            let next = parts.next[position];
            step.give(if doubtful.contains(&position) { guarded.copies.get(next) } else { next }, |_| gradient);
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
        for &position in &flowing {
            outcomes.push((parts.initial[position], Outcome::Carry(reverse.next.len())));
            reverse.next.push(step.gradient(parts.carry[position]));
        }
        for (&xs, &x) in parts.xs.iter().zip(parts.x) {
            if step.terms.contains_key(&x) {
                outcomes.push((xs, Outcome::Steps(step.gradient(x))));
            }
        }
        for capture in captures {
            let terms = step.terms.remove(&capture).unwrap_or_default();
            outcomes.extend(reverse.sum_over_steps(step.graph, capture, terms).into_iter().map(|sum| (capture, sum)));
        }
        for (x, gradient) in reverse.finish(self.graph, parts, &closure, outcomes) {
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

impl Backward {
    fn add_carry(&mut self, g: &mut Graph, initial: Id) -> Id {
        let carry = g.placeholder(g[initial].dtype, g.shape(initial));
        self.initial.push(initial);
        self.carry.push(carry);
        carry
    }

    fn add_sequence(&mut self, g: &mut Graph, xs: Id) -> Id {
        let x = g.placeholder(g[xs].dtype, &g.shape(xs)[1..]);
        self.xs.push(xs);
        self.x.push(x);
        x
    }

    /// Products wait until after the loop; the other terms are added up in a carry.
    fn sum_over_steps(&mut self, g: &mut Graph, capture: Id, mut terms: Vec<Term>) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        terms.retain(|term| {
            let &Term::Whole(value) = term else { return true };
            let transposed = matches!(&g[value].op, Op::Permute(order) if swaps_last_two(order));
            let product = &g[if transposed { g[value].inputs[0] } else { value }];
            if product.op == Op::Matmul {
                outcomes.push(Outcome::Product { left: product.inputs[0], right: product.inputs[1], transposed });
            }
            product.op != Op::Matmul
        });
        if !terms.is_empty() {
            let nothing = zeros(g, capture);
            terms.push(Term::Whole(self.add_carry(g, nothing)));
            outcomes.push(Outcome::Carry(self.next.len()));
            self.next.push(total(g, terms, &g.shape(capture)));
        }
        outcomes
    }

    /// Adds both loops to the graph, and gives each outcome's value.
    fn finish(
        mut self,
        g: &mut Graph,
        forward: ScanParts<'_>,
        closure: &Closure<'_>,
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
        let moved = self.recompute(g, forward, closure, &[&self.next[..], &stacked].concat());

        // What the loop reads from a sequence is stacked already.
        let mut steps: FxHashMap<Id, Id> = self.x.iter().copied().zip(self.xs.iter().copied()).collect();
        for value in moved.all(&stacked) {
            if !steps.contains_key(&value) && !self.ys.contains(&value) {
                self.ys.push(value);
            }
        }
        let length = &forward.options.length;
        let (carries, sequences) = (self.carry.len(), self.x.len());
        let options = &ScanOptions { carries, sequences, length: length.clone(), reverse: !forward.options.reverse };
        let Backward { initial, carry, xs, x, ys, next } = &self;
        let fields = g.scan(ScanParts { options, initial, xs, carry, x, next: &moved.all(next), ys });
        steps.extend(ys.iter().copied().zip(fields[carries..].iter().copied()));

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

    /// Copies what `roots` need of the forward body, reading its sequences, carries and products from new sequences.
    fn recompute(&mut self, g: &mut Graph, forward: ScanParts<'_>, closure: &Closure<'_>, roots: &[Id]) -> Moved {
        let reading: FxHashSet<Id> = body_of(g, closure.placeholders, roots).into_iter().collect();
        // A value that needs a gradient, or lies in an inner closure, has no one value in a forward step.
        let mut unsaved: FxHashSet<Id> = body_of(g, &[&self.carry[..], &self.x].concat(), roots).into_iter().collect();
        unsaved.extend(reading.iter().filter_map(|&id| Closure::of(&g[id])).flat_map(|inner| inner.body(g)));
        let is_costly =
            |id: Id| (matches!(g[id].op, Op::Matmul | Op::Field(_)) || is_small_part(g, id)) && !unsaved.contains(&id);
        let needed =
            ancestors(roots, |id| reading.contains(&id).then(|| if is_costly(id) { &[] } else { &g[id].inputs[..] }));
        let is_needed = |id: &Id| needed.binary_search(id).is_ok();

        let (mut moved, mut saved) = (Moved::default(), Vec::new());
        for ((carry, next), &initial) in forward.carry.iter().zip(forward.next).zip(forward.initial) {
            if carry == next {
                moved.0.insert(*carry, initial);
            } else if is_needed(carry) {
                saved.push(*carry);
            }
        }
        saved.extend(needed.iter().filter(|&&id| is_costly(id)));
        for (x, &xs) in forward.x.iter().zip(forward.xs).filter(|(x, _)| is_needed(x)) {
            moved.0.insert(*x, self.add_sequence(g, xs));
        }
        if !saved.is_empty() {
            let fields = g.scan(ScanParts { ys: &[forward.ys, &saved].concat(), ..forward });
            for (&value, &stacked) in saved.iter().zip(&fields[fields.len() - saved.len()..]) {
                moved.0.insert(value, self.add_sequence(g, stacked));
            }
        }
        for id in needed {
            match g[id].op {
                Op::Print(_) => _ = moved.0.insert(id, moved.get(g[id].inputs[0])),
                _ => moved.copy(g, &[id], |origin| Origin { phase: Phase::Backward, ..origin.clone() }),
            }
        }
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
