//! `einsum`: operands are contracted two at a time, from the left, each pair by one batched matmul.

use rustc_hash::FxHashMap;

use crate::dim::Dim;
use crate::elaborate::elaborator::{Elaborator, Outcome};
use crate::elaborate::value::{Tensor, Value};
use crate::graph::{MapOp, ReduceOp};

/// A letter, or below `A`, one of the axes under a `...`, counted from the last.
type Label = u8;

struct Labelled {
    tensor: Tensor,
    labels: Vec<Label>,
}

/// The labels of one term, with `covered(letters)` axes for its `...`.
fn parse(term: &str, covered: impl Fn(usize) -> usize) -> Option<Vec<Label>> {
    let (before, after, open) =
        term.split_once("...").map_or((term, "", false), |(before, after)| (before, after, true));
    let middle = (0..if open { covered(before.len() + after.len()) } else { 0 }).rev().map(|axis| axis as Label);
    let letters = before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic());
    letters.then(|| before.bytes().chain(middle).chain(after.bytes()).collect())
}

impl Elaborator<'_> {
    pub(super) fn einsum(&mut self, equation: &Value, operands: &Value) -> Outcome<Tensor> {
        let Value::Text(written) = equation else { unreachable!("the library declares it a string") };
        let operands = operands.sequence().unwrap_or_default();
        let operands =
            self.alike(if let [list] = operands { list.sequence().unwrap_or(operands) } else { operands })?;
        let equation = written.replace(' ', "");
        let (inputs, output) =
            equation.split_once("->").map_or((&*equation, None), |(inputs, output)| (inputs, Some(output)));
        if inputs.split(',').count() != operands.len() {
            refuse!(self, "{written:?} is for {} tensors, but {} are given", inputs.split(',').count(), operands.len());
        }
        let (mut terms, mut extents) = (Vec::new(), FxHashMap::default());
        for (term, tensor) in inputs.split(',').zip(operands) {
            let shape = self.shape(tensor);
            let Some(labels) =
                parse(term, |letters| shape.len().saturating_sub(letters)).filter(|all| all.len() == shape.len())
            else {
                refuse!(self, "{term:?} must have one letter for each axis of {shape:?}")
            };
            for (&label, extent) in labels.iter().zip(shape.iter()) {
                let (known, first): &mut (Dim, _) =
                    extents.entry(label).or_insert_with(|| (extent.clone(), shape.clone()));
                if known.is(1) {
                    (*known, *first) = (extent.clone(), shape.clone());
                } else if !extent.is(1) && !self.equate(known, extent)? {
                    let name = if label < b'A' { "...".into() } else { char::from(label).to_string() };
                    refuse!(self, "`{name}` is {known} in {first:?}, but {extent} in {shape:?}");
                }
            }
            terms.push(Labelled { tensor, labels });
        }
        let all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
        let output = self.output_labels(output, &all)?;
        let mut result: Option<Labelled> = None;
        while !terms.is_empty() {
            let Labelled { tensor, labels } = terms.remove(0);
            let shape: Vec<Dim> = labels.iter().map(|label| extents[label].0.clone()).collect();
            self.admit_shape(&shape)?;
            let tensor = self.stretched(tensor, &shape, "broadcast", "to")?;
            let next = self.diagonals(Labelled { tensor, labels });
            self.spend(terms.len())?;
            let needed: Vec<Label> = terms.iter().flat_map(|term| &term.labels).chain(&output).copied().collect();
            result = Some(match result {
                Some(sofar) => self.contract_pair(sofar, next, &needed)?,
                None => next,
            });
        }
        let result = self.summed(result.expect("an equation has at least one term"), &output)?;
        Ok(self.arranged(&result, &output))
    }

    /// Without `->`, the output is the `...` and then the letters that occur once, in alphabetical order.
    fn output_labels(&self, written: Option<&str>, all: &[Label]) -> Outcome<Vec<Label>> {
        let covered = all.iter().filter(|&&label| label < b'A').max().map_or(0, |&last| last as usize + 1);
        let once = |labels: &[Label], label: Label| labels.iter().filter(|&&other| other == label).count() == 1;
        let implied: String =
            "...".chars().chain((b'A'..=b'z').filter(|&label| once(all, label)).map(char::from)).collect();
        let written = written.unwrap_or(&implied);
        match parse(written, |_| covered) {
            Some(labels) if labels.iter().all(|&label| all.contains(&label) && once(&labels, label)) => Ok(labels),
            _ => refuse!(self, "the output {written:?} must be distinct letters that the inputs have"),
        }
    }

    /// Takes the diagonal of each two axes that share a label.
    fn diagonals(&mut self, mut term: Labelled) -> Labelled {
        while let Some(second) = (0..term.labels.len()).find(|&at| term.labels[..at].contains(&term.labels[at])) {
            let label = term.labels[second];
            let first = term.labels.iter().position(|&other| other == label).unwrap_or_default();
            let others = (0..term.labels.len()).filter(|&axis| axis != first && axis != second);
            let order: Vec<usize> = others.chain([first, second]).collect();
            let moved = self.graph.permute(term.tensor.id, &order);
            let mut shape = self.graph.shape(moved).to_vec();
            let (side, last) = (shape.remove(order.len() - 1), order.len() - 2);
            shape[last] = &side * &side;
            let square = self.graph.reshape(moved, shape);
            term.tensor.id = match side.as_const() {
                Some(side) => self.graph.slice(square, last, Dim::ZERO, side + 1, side.into()),
                None => {
                    let positions = self.graph.iota(side.clone());
                    let stride = self.graph.size(&side + 1);
                    let stride = self.graph.broadcast(stride, &[side]);
                    let positions =
                        Tensor { id: self.graph.map(MapOp::Mul, &[positions, stride]), dtype: tensor_abi::DType::I64 };
                    let positions = self.spread_along(positions, &self.graph.shape(square), last);
                    self.graph.gather(square, positions, last)
                }
            };
            term.labels = order[..=last].iter().map(|&axis| term.labels[axis]).collect();
        }
        term
    }

    /// Sums over each axis whose label is not kept.
    fn summed(&mut self, term: Labelled, kept: &[Label]) -> Outcome<Labelled> {
        let axes = (0..term.labels.len()).filter(|&axis| !kept.contains(&term.labels[axis]));
        let axes: Vec<Value> = axes.map(|axis| Value::int(axis as i64)).collect();
        if axes.is_empty() {
            return Ok(term);
        }
        let options = [self.group(crate::elaborate::value::Kind::Array, axes)?, Value::Bool(false)];
        let tensor = self.reduce(ReduceOp::Sum, term.tensor, &options)?;
        Ok(Labelled { tensor, labels: term.labels.into_iter().filter(|label| kept.contains(label)).collect() })
    }

    fn arranged(&mut self, term: &Labelled, labels: &[Label]) -> Tensor {
        let order: Vec<usize> =
            labels.iter().filter_map(|label| term.labels.iter().position(|own| own == label)).collect();
        Tensor { id: self.graph.permute(term.tensor.id, &order), ..term.tensor }
    }

    fn contract_pair(&mut self, left: Labelled, right: Labelled, needed: &[Label]) -> Outcome<Labelled> {
        let left = self.summed(left, &[needed, &right.labels].concat())?;
        let right = self.summed(right, &[needed, &left.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<Label> = right.labels.iter().filter(|label| !shared.contains(label)).copied().collect();
        let a = self.arranged(&left, &[&batch[..], &rows, &inner].concat());
        let b = self.arranged(&right, &[&batch[..], &inner, &columns].concat());
        let (a_shape, b_shape) = (self.shape(a), self.shape(b));
        let (outer, depth) = a_shape.split_at(batch.len() + rows.len());
        let (leading, width) = (&outer[..batch.len()], &b_shape[batch.len() + inner.len()..]);
        let shape = [outer, width].concat();
        self.admit_shape(&shape)?;
        let a = self.reshaped(a, &[leading, &[Dim::product(&outer[batch.len()..]), Dim::product(depth)]].concat());
        let b = self.reshaped(b, &[leading, &[Dim::product(depth), Dim::product(width)]].concat());
        let product = if inner.is_empty() {
            self.elementwise(MapOp::Mul, &[a.into(), b.into()], "einsum")?
        } else {
            self.contract(a, b)?
        };
        Ok(Labelled { tensor: self.reshaped(product, &shape), labels: [batch, rows, columns].concat() })
    }
}
