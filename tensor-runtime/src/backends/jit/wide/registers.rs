//! Assigns registers. Accumulators and the most used constants keep theirs throughout. A section is straight-line code,
//! so when the others run out, the value whose next use is furthest away gives up its own (Belady's rule).

use core::cmp::Reverse;
use core::ops::Range;
use std::collections::HashMap;
use std::vec;
use std::vec::Vec;

use tensor_kernels::simd::Isa;

use super::rounds::Sections;
use super::trace::{Node, Op, Value};

/// AVX-512's registers for masks. Number 0 stands for no mask.
const MASKS: Range<usize> = 1..8;
/// The most vectors that one operation reads and writes, which is the fewest registers that a section can do with.
const OPERANDS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Register {
    pub number: usize,
    pub is_mask: bool,
}

pub(super) enum Action {
    /// Computes a value into a register, from its operands in others.
    Run(Value, Register, Vec<Register>),
    /// Between a register and a numbered place in the frame.
    Spill(Register, usize),
    Reload(Register, usize),
}

pub(super) struct Assignment {
    /// Fills the registers that are kept throughout.
    pub entry: Vec<Action>,
    pub sections: Vec<Vec<Action>>,
    /// The places that spills need.
    pub places: usize,
}

pub(super) fn vector_registers(isa: Isa) -> usize {
    if isa == Isa::Avx512 { 32 } else { 16 }
}

/// For each value, where `section` reads it, last first.
fn uses(nodes: &[Node], section: Range<usize>) -> HashMap<Value, Vec<usize>> {
    let mut uses: HashMap<Value, Vec<usize>> = HashMap::new();
    for at in section.rev() {
        for &operand in &nodes[at].operands {
            uses.entry(operand).or_default().push(at);
        }
    }
    uses
}

/// The most values that `section` has computed and still needs.
pub(super) fn pressure(nodes: &[Node], section: Range<usize>) -> usize {
    let mut changes = vec![0isize; section.len()];
    for (value, uses) in uses(nodes, section.clone()).into_iter().filter(|(value, _)| nodes[value.0].op.is_in_order()) {
        changes[value.0 - section.start] += 1;
        changes[uses[0] - section.start] -= 1;
    }
    let (mut live, mut most) = (0, 0);
    for change in changes {
        live += change;
        most = most.max(live);
    }
    most as usize
}

pub(super) fn assign(traced: &Sections, isa: Isa) -> Assignment {
    let (nodes, ranges) = (&traced.nodes, || traced.sections.iter().map(|(_, range)| range.clone()));
    let has_masks = isa == Isa::Avx512;
    let mut counts = vec![0; nodes.len()];
    for operand in ranges().flatten().flat_map(|at| &nodes[at].operands) {
        counts[operand.0] += 1;
    }
    let mut kept: Vec<usize> = (0..nodes.len()).filter(|&at| counts[at] > 0 && !nodes[at].op.is_in_order()).collect();
    kept.retain(|&at| !(has_masks && nodes[at].is_mask));
    kept.sort_by_key(|&at| (nodes[at].op.is_invariant(), Reverse(counts[at])));
    let carried = kept.iter().filter(|&&at| !nodes[at].op.is_invariant()).count();
    let working = ranges().map(|range| pressure(nodes, range)).max().unwrap_or(0) + OPERANDS;
    kept.truncate(vector_registers(isa).saturating_sub(working).max(carried));

    let vector = |number| Register { number, is_mask: false };
    let kept: Vec<(Value, Register)> = kept.into_iter().enumerate().map(|(n, at)| (Value(at), vector(n))).collect();
    let entry = kept[carried..].iter().map(|&(value, register)| Action::Run(value, register, Vec::new())).collect();
    let masks = MASKS.filter(|_| has_masks).map(|number| Register { number, is_mask: true });
    let pool: Vec<_> = (kept.len()..vector_registers(isa)).map(vector).chain(masks).map(|own| (own, None)).collect();
    let mut assignment = Assignment { entry, sections: Vec::new(), places: 0 };
    for range in ranges() {
        let (uses, pool, kept) = (uses(nodes, range.clone()), pool.clone(), &kept);
        let mut section = Section { nodes, has_masks, kept, pool, uses, places: Vec::new(), actions: Vec::new() };
        for at in range.filter(|&at| nodes[at].op.is_in_order()) {
            section.run(Value(at));
        }
        assignment.places = assignment.places.max(section.places.len());
        assignment.sections.push(section.actions);
    }
    assignment
}

struct Section<'a> {
    nodes: &'a [Node],
    has_masks: bool,
    kept: &'a [(Value, Register)],
    /// The other registers, and what each holds.
    pool: Vec<(Register, Option<Value>)>,
    /// The uses that are still to come.
    uses: HashMap<Value, Vec<usize>>,
    /// What has been spilled to each place.
    places: Vec<Value>,
    actions: Vec<Action>,
}

impl Section<'_> {
    fn next_use(&self, value: Value) -> Option<usize> {
        self.uses.get(&value)?.last().copied()
    }

    fn run(&mut self, value: Value) {
        let node = &self.nodes[value.0];
        let operands: Vec<Register> = node.operands.iter().map(|&operand| self.fetch(operand)).collect();
        for operand in &node.operands {
            self.uses.get_mut(operand).and_then(Vec::pop);
        }
        // A store gets a register too, since narrowing its operand takes one.
        let output = match node.op {
            Op::Carry => operands[0],
            _ => self.claim(value, &operands),
        };
        self.actions.push(Action::Run(value, output, operands));
    }

    /// The register that holds `value`, after putting it in one if none does.
    fn fetch(&mut self, value: Value) -> Register {
        let kept = self.kept.iter().find(|own| own.0 == value).map(|own| own.1);
        if let Some(register) = kept.or(self.pool.iter().find(|own| own.1 == Some(value)).map(|own| own.0)) {
            return register;
        }
        // The other operands are needed now, so none of them is the one to give way.
        let register = self.claim(value, &[]);
        self.actions.push(match self.places.iter().position(|&spilled| spilled == value) {
            Some(place) => Action::Reload(register, place),
            None => Action::Run(value, register, Vec::new()),
        });
        register
    }

    /// A register for `value`. One of `operands` that is done with comes first, as `vfmadd` overwrites an operand.
    fn claim(&mut self, value: Value, operands: &[Register]) -> Register {
        let is_mask = self.has_masks && self.nodes[value.0].is_mask;
        let merit = |&at: &usize| {
            let (register, holder) = self.pool[at];
            let next = holder.and_then(|holder| self.next_use(holder));
            (next.unwrap_or(usize::MAX), operands.contains(&register))
        };
        let candidates = (0..self.pool.len()).filter(|&at| self.pool[at].0.is_mask == is_mask);
        let at = candidates.max_by_key(merit).expect("some registers are never kept");
        let (register, evicted) = self.pool[at];
        if let Some(evicted) = evicted.filter(|&evicted| self.next_use(evicted).is_some())
            && self.nodes[evicted.0].op.is_in_order()
            && !self.places.contains(&evicted)
        {
            let vacant = self.places.iter().position(|&spilled| self.next_use(spilled).is_none());
            let place = vacant.unwrap_or(self.places.len());
            self.places.resize(self.places.len().max(place + 1), evicted);
            self.places[place] = evicted;
            self.actions.push(Action::Spill(register, place));
        }
        self.pool[at].1 = Some(value);
        register
    }
}
