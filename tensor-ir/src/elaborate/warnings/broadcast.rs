//! Warns of predictions and targets whose shapes broadcast into all their pairs.

use crate::dim::Dim;
use crate::elaborate::elaborator::Elaborator;
use crate::elaborate::value::Value;
use crate::graph::Op;
use crate::syntax::Lint;

impl Elaborator<'_> {
    /// A loss may stretch its target over the prediction, or the reverse, but not each over the other.
    pub(in crate::elaborate) fn check_loss(&mut self, x: &Value, target: &Value) {
        let (Value::Tensor(x), Value::Tensor(target)) = (x, target) else { return };
        let (x, target) = (self.shape(*x), self.shape(*target));
        if stretches(&x, &target) && stretches(&target, &x) {
            let message =
                format!("{x:?} and {target:?} broadcast, so each prediction meets every target; give both one shape");
            self.warn(Lint::OuterBroadcast, message);
        }
    }

    /// `[N, 1] - [N]` is how a loss written by hand goes wrong. Whoever means all pairs has just made the column, with
    /// `unsqueeze` or `reshape`.
    pub(in crate::elaborate) fn check_difference(&mut self, left: &Value, right: &Value) {
        let (&Value::Tensor(left), &Value::Tensor(right)) = (left, right) else { return };
        for (column, row) in [(left, right), (right, left)] {
            if let ([length, one], [other]) = (&self.graph[column.id].shape[..], &self.graph[row.id].shape[..])
                && one.is(1)
                && length == other
                && !length.is(1)
                && column.dtype.is_float()
                && !self.is_made_from_a_vector(column.id)
            {
                let (left, right) = (self.shape(left), self.shape(right));
                let message = format!(
                    "{left:?} - {right:?} is the [{length}, {length}] of all pairs; to pair them off, `squeeze(-1)` the column"
                );
                return self.warn(Lint::OuterBroadcast, message);
            }
        }
    }

    /// Looks through a few element-wise steps, as in `2.0 * x.unsqueeze(1).sin()`.
    fn is_made_from_a_vector(&self, column: crate::graph::Id) -> bool {
        const MOST_STEPS: usize = 16;
        let mut pending = vec![column];
        for _ in 0..MOST_STEPS {
            let Some(node) = pending.pop().map(|id| &self.graph[id]) else { break };
            match node.op {
                Op::Reshape if self.graph[node.inputs[0]].shape.len() == 1 => return true,
                Op::Map(_) => pending.extend(node.inputs.iter()),
                _ => {}
            }
        }
        false
    }
}

/// Whether broadcasting with `other` gives `shape` more elements.
fn stretches(shape: &[Dim], other: &[Dim]) -> bool {
    let padded = shape.iter().rev().map(|extent| extent.is(1)).chain(std::iter::repeat(true));
    padded.zip(other.iter().rev()).any(|(is_one, extent)| is_one && !extent.is(1))
}
