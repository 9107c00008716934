//! Computes an element-wise formula of concatenations cell by cell, so that none of them is stored.
//!
//! `u + u.roll(1, 0) + u.roll(1, 1)` reads two concatenations of slices of `u`. Their seams cut the result into four
//! cells, and within a cell each operand is one plain slice. The result becomes the concatenation of the cells.

use rustc_hash::FxHashMap;

use super::rebuild::{reader_counts, rebuild};
use crate::dim::Dim;
use crate::graph::{Function, Graph, Id, Op};

/// A stencil in three dimensions has this many. Each cell is a copy of the formula's code.
const MOST_CELLS: usize = 27;
/// The most operators in a formula that is copied.
const MOST_OPERATORS: usize = 64;
/// A cell may take a launch of its own, which costs about as much as copying this many elements.
const CELL_ELEMENTS: i64 = 1024;

/// The maps that only one value is made from, and how to cut them up.
struct Formula {
    /// In order; the last is the value.
    members: Vec<Id>,
    /// The concatenations that are read part by part.
    joined: Vec<Id>,
    /// For each axis, where its cells begin, and then its extent.
    seams: Vec<Vec<Dim>>,
}

pub fn split_into_cells(function: &Function) -> Function {
    let (old, readers) = (&function.graph, reader_counts(function));
    // For each map, the last map of the formula that it is part of.
    let mut owner: Vec<Id> = old.ids().collect();
    for id in old.ids().rev().filter(|&id| is_map(old, id)) {
        for &input in &old[id].inputs {
            if is_map(old, input) && readers[input.index()] == 1 {
                owner[input.index()] = owner[id.index()];
            }
        }
    }
    let mut members: FxHashMap<Id, Vec<Id>> = FxHashMap::default();
    rebuild(function, &mut |graph, moved, id| {
        if is_map(old, id) {
            members.entry(owner[id.index()]).or_default().push(id);
        }
        let formula = Formula::of(old, &readers, members.remove(&id)?)?;
        Some(Cutter { old, graph, moved, formula: &formula, cell: Vec::new() }.cells())
    })
}

fn is_map(graph: &Graph, id: Id) -> bool {
    matches!(graph[id].op, Op::Map(_))
}

/// Whether a part costs next to nothing but its copy. Any other is written straight into the concatenation anyway.
fn is_copied(graph: &Graph, part: Id) -> bool {
    let is_plain = |&id: &Id| graph[id].op.is_view() || matches!(graph[id].op, Op::Const(_) | Op::Input(_));
    is_plain(&part) || is_map(graph, part) && graph[part].inputs.iter().all(is_plain)
}

/// `seams` with those between the parts of `concat`, if the order of them all is known.
fn with_seams(graph: &Graph, concat: Id, axis: usize, seams: &[Dim]) -> Option<Vec<Dim>> {
    let (mut seams, mut end, parts) = (seams.to_vec(), Dim::ZERO, &graph[concat].inputs);
    // The seams of a single concatenation are in order, whatever the sizes.
    let is_first = seams.len() == 2;
    for &part in &parts[..parts.len() - 1] {
        end = end + &graph[part].shape[axis];
        if seams.contains(&end) {
            continue;
        }
        let last = seams.len() - 1;
        let fits = |&at: &usize| (at == 1 || seams[at - 1].at_most(&end)) && (at == last || end.at_most(&seams[at]));
        let at = if is_first { last } else { (1..=last).find(fits)? };
        seams.insert(at, end.clone());
    }
    Some(seams)
}

impl Formula {
    fn of(graph: &Graph, readers: &[u32], members: Vec<Id>) -> Option<Formula> {
        let node = &graph[*members.last().filter(|_| members.len() <= MOST_OPERATORS)?];
        let operands = || members.iter().flat_map(|&member| &graph[member].inputs);
        let mut seams: Vec<Vec<Dim>> = node.shape.iter().map(|extent| vec![Dim::ZERO, extent.clone()]).collect();
        let mut joined = Vec::new();
        for &operand in operands() {
            if let Op::Concat { axis } = graph[operand].op
                && !joined.contains(&operand)
                && operands().filter(|&&other| other == operand).count() == readers[operand.index()] as usize
                && graph[operand].inputs.iter().all(|&part| is_copied(graph, part))
                && let Some(more) = with_seams(graph, operand, axis, &seams[axis])
            {
                seams[axis] = more;
                joined.push(operand);
            }
        }
        let cells = seams.iter().fold(1usize, |cells, seams| cells.saturating_mul(seams.len() - 1));
        let pays = cells == 2 || cells <= MOST_CELLS && node.count().estimate() >= cells as i64 * CELL_ELEMENTS;
        (cells > 1 && pays).then_some(Formula { members, joined, seams })
    }
}

struct Cutter<'a> {
    old: &'a Graph,
    graph: &'a mut Graph,
    moved: &'a [Id],
    formula: &'a Formula,
    /// The number of the current cell along each of the leading axes.
    cell: Vec<usize>,
}

impl Cutter<'_> {
    /// All the cells whose numbers begin with `self.cell`, joined.
    fn cells(&mut self) -> Id {
        let axis = self.cell.len();
        let Some(seams) = self.formula.seams.get(axis) else { return self.one_cell() };
        let mut parts = Vec::new();
        for number in 0..seams.len() - 1 {
            self.cell.push(number);
            parts.push(self.cells());
            self.cell.pop();
        }
        if let [only] = parts[..] { only } else { self.graph.concat(&parts, axis) }
    }

    fn one_cell(&mut self) -> Id {
        let (mut values, mut last) = (FxHashMap::default(), Id(0));
        for &member in &self.formula.members {
            let Op::Map(op) = self.old[member].op else { continue };
            let inputs = self.old[member].inputs.iter();
            let operands: Vec<Id> = inputs.map(|&x| *values.entry(x).or_insert_with(|| self.operand(x))).collect();
            last = self.graph.map(op, &operands);
            values.insert(member, last);
        }
        last
    }

    /// The current cell of an operand.
    fn operand(&mut self, mut id: Id) -> Id {
        let (old, seams) = (self.old, &self.formula.seams);
        let mut starts: Vec<Dim> = seams.iter().zip(&self.cell).map(|(seams, &at)| seams[at].clone()).collect();
        let shape: Vec<Dim> = seams.iter().zip(&self.cell).map(|(seams, &at)| &seams[at + 1] - &seams[at]).collect();
        if let Op::Concat { axis } = old[id].op
            && self.formula.joined.contains(&id)
        {
            // The last part that begins at or before the cell.
            let (passed, mut begin, first) = (&seams[axis][..=self.cell[axis]], Dim::ZERO, starts[axis].clone());
            for &part in &old[id].inputs {
                if passed.contains(&begin) {
                    (id, starts[axis]) = (part, &first - &begin);
                }
                begin = begin + &old[part].shape[axis];
            }
        }
        if let Op::Const(value) = old[id].op {
            return self.graph.constant(value, old[id].dtype, shape);
        }
        let mut value = self.moved[id.index()];
        for (axis, (start, length)) in starts.into_iter().zip(shape).enumerate() {
            if length != old[id].shape[axis] || !start.is(0) {
                value = self.graph.slice(value, axis, start, 1, length);
            }
        }
        value
    }
}
