//! Checkpoints: a gradient that computes a part of the forward pass again, instead of keeping its values.
//!
//! The rule copies that part and differentiates the copy. The copy stands late in the graph, so it runs late. A random
//! draw is a function of its key, so it comes out the same.

use rustc_hash::FxHashMap;
use tensor_abi::DType;

use super::reverse::Sweep;
use crate::dim::Dim;
use crate::graph::{
    Graph, Id, Moved, Op, OpenScan, Origin, ScanOptions, ScanParts, Steps, body_of, captures, made_since,
    made_since_but,
};

/// `results`, whose gradient keeps none of the nodes from `first` on.
pub fn checkpoint(g: &mut Graph, first: Id, results: &[Id]) -> Vec<Id> {
    let captures = captures(g, &made_since(g, first, results), results);
    let whole = g.add(Op::Checkpoint { results: results.len() }, &[results, &captures].concat(), DType::Bool, []);
    let fields = results.iter().enumerate();
    fields.map(|(field, &like)| g.add(Op::Field(field), &[whole], g[like].dtype, g.shape(like))).collect()
}

impl Sweep<'_> {
    pub(super) fn checkpoint_rule(&mut self, (results, captured): (&[Id], &[Id]), gradients: &FxHashMap<usize, Id>) {
        let seeded: Vec<usize> = (0..results.len()).filter(|field| gradients.contains_key(field)).collect();
        let roots: Vec<Id> = seeded.iter().map(|&field| results[field]).collect();
        let first = captured.iter().max().map_or(Id(0), |last| Id(last.0 + 1));
        // The closure may have made a value whose own gradient is asked for: one that it assigned, or that the loop
        // around it captures. A copy would lead the gradient around that.
        let body = made_since_but(self.graph, first, &roots, &self.wanted);

        let (mut moved, first_copy) = (Moved::default(), self.graph.len() as u32);
        for capture in captures(self.graph, &body, &[]) {
            moved.0.insert(capture, self.graph.add_like(Op::Barrier, &[capture]));
        }
        moved.copy_for_gradient(self.graph, &body);
        let copies: Vec<Id> = (first_copy..self.graph.len() as u32).map(Id).collect();
        self.activate(&copies);
        for field in seeded {
            self.give(moved.get(results[field]), |_| gradients[&field]);
        }
        self.run(&copies);
    }
}

/// The fields of a loop whose gradient keeps the carries of every `size`-th step, and the steps of one piece at a time.
///
/// It is a loop over whole pieces, each a checkpoint around a loop of `size` steps, and then a loop over what is left.
pub fn scan_in_pieces(g: &mut Graph, parts: ScanParts<'_>, size: &Dim) -> Vec<Id> {
    let ScanOptions { ref length, reverse, .. } = *parts.options;
    let pieces = length.div_floor(size);
    if pieces.is(0) {
        return g.scan(parts);
    }
    let (covered, carries) = (&pieces * size, parts.carry.len());
    let left = length - &covered;
    let (start, start_of_rest) = if reverse { (left.clone(), Dim::ZERO) } else { (Dim::ZERO, covered.clone()) };

    let mut outer = OpenScan::default();
    for &initial in parts.initial {
        outer.add_carry(g, initial);
    }
    for &xs in parts.xs {
        let rows = g.slice(xs, 0, start.clone(), 1, covered.clone());
        let rows = g.reshape(rows, [&[pieces.clone(), size.clone()], &g[xs].shape[1..]].concat());
        outer.add_sequence(g, rows);
    }
    let first = Id(g.len() as u32);
    // A message that gives an iteration must say which of the three loops it counts.
    g.origin.operator = Some("scan, within a checkpoint".into());
    let inner = copy_of_loop(g, parts, size, &outer.carry, &outer.x);
    let mut inner = checkpoint(g, first, &inner);
    outer.ys = inner.split_off(carries);
    for position in (0..carries).filter(|&position| !parts.keeps(position)) {
        outer.next[position] = inner[position];
    }
    g.origin.operator = Some("scan, from checkpoint to checkpoint".into());
    let mut fields = outer.close(g, pieces, reverse, Steps::All);
    for ys in &mut fields[carries..] {
        *ys = g.reshape(*ys, [std::slice::from_ref(&covered), &g[*ys].shape[2..]].concat());
    }
    if left.is(0) {
        return fields;
    }

    let xs: Vec<Id> = parts.xs.iter().map(|&xs| g.slice(xs, 0, start_of_rest.clone(), 1, left.clone())).collect();
    g.origin.operator = Some("scan, after the last checkpoint".into());
    let mut rest = copy_of_loop(g, parts, &left, &fields[..carries], &xs);
    for (own, &earlier) in rest.iter_mut().zip(&fields).skip(carries) {
        *own = g.concat(&if reverse { [*own, earlier] } else { [earlier, *own] }, 0);
    }
    rest
}

/// The fields of a loop with the same step, over other operands.
fn copy_of_loop(g: &mut Graph, parts: ScanParts<'_>, length: &Dim, initial: &[Id], xs: &[Id]) -> Vec<Id> {
    let (placeholders, mut moved) = ([parts.carry, parts.x].concat(), Moved::default());
    let body = body_of(g, &placeholders, &[parts.next, parts.ys].concat());
    moved.copy(g, &[placeholders, body].concat(), Origin::clone);
    let options = &ScanOptions { length: length.clone(), ..*parts.options };
    let [carry, x, next, ys] = &[parts.carry, parts.x, parts.next, parts.ys].map(|ids| moved.all(ids));
    g.scan(ScanParts { options, initial, xs, carry, x, next, ys })
}
