//! The reverse rule of every operator. `y` is the node, `dy` its gradient; gradients are always `f32`.

use std::f32::consts::FRAC_2_SQRT_PI;

use rustc_hash::FxHashMap;
use tensor_abi::DType;

use super::cotangent::Term;
use super::reverse::{Sweep, sources};
use super::zeros;
use crate::dim::Dim;
use crate::graph::MapOp::{self, *};
use crate::graph::{Closure, Graph, Id, Moved, Node, Op, ReduceOp, cast, formula, inverse, spread};

impl Sweep<'_> {
    pub(super) fn rule(&mut self, y: Id, node: &Node, dy: Id) {
        let [x, ..] = node.inputs[..] else { return };
        let (inputs, shape) = (&node.inputs, self.graph.shape(x));
        match node.op {
            Op::Map(op) => {
                for (position, &input) in sources(node).iter().enumerate() {
                    self.give(input, |g| map_rule(g, op, inputs, position, y, dy));
                }
            }
            Op::Reduce { op, ref axes } => self.give(x, |g| match op {
                ReduceOp::Sum => g.broadcast(dy, &shape),
                ReduceOp::Prod => product_rule(g, x, axes, dy),
                ReduceOp::Max | ReduceOp::Min => extreme_rule(g, x, axes, y, dy),
            }),
            Op::Cumsum { axis } => self.give(x, |g| {
                let flipped = g.flip(dy, axis);
                let sums = g.add_like(Op::Cumsum { axis }, &[flipped]);
                g.flip(sums, axis)
            }),
            Op::Reshape => self.give(x, |g| g.reshape(dy, shape)),
            Op::Permute(ref order) => self.give(x, |g| g.permute(dy, &inverse(order))),
            Op::Expand => self.give(x, |g| match &stretched(&shape, &node.shape)[..] {
                [] => dy,
                axes => g.reduce(ReduceOp::Sum, dy, axes),
            }),
            Op::Slice { axis, ref start, step } => self.give_term(x, |g| {
                let (start, value) = match step {
                    1.. => (start.clone(), dy),
                    _ => (start + (&node.shape[axis] - 1) * step, g.flip(dy, axis)),
                };
                match step.abs() {
                    1 => Term::Part { axis, start, value },
                    step => Term::Whole(g.pad(value, axis, start, step, shape[axis].clone())),
                }
            }),
            Op::Windows { axis, step, dilation } => self.windows_rule(x, axis, step, dilation, dy),
            Op::Pad { axis, ref start, step } => {
                self.give(x, |g| g.slice(dy, axis, start.clone(), step, shape[axis].clone()));
            }
            Op::Concat { axis } => {
                let mut start = Dim::ZERO;
                for &part in inputs {
                    let length = self.graph[part].shape[axis].clone();
                    self.give(part, |g| g.slice(dy, axis, start.clone(), 1, length.clone()));
                    start = start + length;
                }
            }
            Op::Update { ref starts } => {
                self.give(inputs[1], |g| {
                    let part = g.shape(inputs[1]);
                    let cut = (0..part.len()).filter(|&axis| !starts[axis].is(0) || part[axis] != shape[axis]);
                    cut.fold(dy, |dy, axis| g.slice(dy, axis, starts[axis].clone(), 1, part[axis].clone()))
                });
                self.give(x, |g| {
                    let overwritten = zeros(g, inputs[1]);
                    g.add_like(node.op.clone(), &[dy, overwritten])
                });
            }
            Op::Gather { axis } => self.give_term(x, |_| Term::Scattered { axis, indices: inputs[1], value: dy }),
            Op::Scatter { axis, combine } => self.scatter_rule(y, [x, inputs[1], inputs[2]], axis, combine, dy),
            Op::Matmul => self.matmul_rule(x, inputs[1], dy),
            Op::Field(field) if self.is_active(x) => {
                let sum = self.fields.entry(x).or_default().entry(field);
                sum.and_modify(|sum| *sum = self.graph.map(Add, &[*sum, dy])).or_insert(dy);
            }
            Op::WithGrad => self.custom_rule(node, dy),
            Op::Barrier => self.give(x, |_| dy),
            Op::Input(_) | Op::Placeholder | Op::Const(_) | Op::Size(_) | Op::Iota => {}
            Op::Detach | Op::CheckIndices { .. } | Op::Field(_) | Op::Print(_) | Op::After => {}
            Op::Call(_) | Op::Scan(_) | Op::Checkpoint { .. } => unreachable!("only its fields have gradients"),
        }
    }

    pub(super) fn fields_rule(&mut self, whole: Id, node: &Node, gradients: &FxHashMap<usize, Id>) {
        match (&node.op, node.scan_parts()) {
            (_, Some(parts)) => self.scan_rule(whole, node, parts, gradients),
            (&Op::Checkpoint { results }, _) => self.checkpoint_rule(node.inputs.split_at(results), gradients),
            (Op::Call(callee), _) => self.call_rule(whole, callee, &node.inputs, gradients),
            _ => unreachable!("no other operator has fields"),
        }
    }

    fn custom_rule(&mut self, node: &Node, dy: Id) {
        let Some(closure) = Closure::of(node) else { return };
        let (placeholder, origin) = (closure.placeholders[0], self.graph.origin.clone());
        let mut moved = Moved::default();
        moved.0.insert(placeholder, cast(self.graph, dy, self.graph[placeholder].dtype));
        let body = closure.body(self.graph);
        moved.copy(self.graph, &body, |_| origin.clone());
        for (&x, &dx) in sources(node).iter().zip(closure.results) {
            self.give(x, |g| cast(g, moved.get(dx), DType::F32));
        }
    }
}

/// The axes that expanding `from` to `to` stretches.
pub(super) fn stretched(from: &[Dim], to: &[Dim]) -> Vec<usize> {
    (0..from.len()).filter(|&axis| from[axis].is(1) && !to[axis].is(1)).collect()
}

/// The gradient of the operand at `position`.
fn map_rule(g: &mut Graph, op: MapOp, inputs: &[Id], position: usize, y: Id, dy: Id) -> Id {
    let (a, b) = (inputs[0], inputs[inputs.len().min(2) - 1]);
    let (own, other) = if position == 0 { (a, b) } else { (b, a) };
    macro_rules! is {
        ($($formula:tt)*) => { formula!(g, dy: $($formula)*) };
    }
    match (op, position) {
        (Cast(_) | Add, _) | (Sub | Rem, 0) | (Fma, 2) => dy,
        (Neg | Sub, _) => is!(Neg(dy)),
        (Mul | Fma, _) => is!(Mul(dy, other)),
        (Div, 0) => is!(Div(dy, b)),
        (Div, _) => is!(Neg(Mul(Div(dy, b), y))),
        (Rem, _) => is!(Neg(Mul(dy, Round(Div(Sub(a, y), b))))),
        (Abs, _) => is!(Select(Lt(a, 0.0), Neg(dy), Select(Lt(0.0, a), dy, 0.0))),
        (Sqrt, _) => is!(Div(Mul(dy, 0.5), y)),
        (Exp, _) => is!(Mul(dy, y)),
        (Expm1, _) => is!(Mul(dy, Add(y, 1.0))),
        (Log, _) => is!(Div(dy, a)),
        (Log1p, _) => is!(Div(dy, Add(a, 1.0))),
        (Sin, _) => is!(Mul(dy, Cos(a))),
        (Cos, _) => is!(Neg(Mul(dy, Sin(a)))),
        (Tanh, _) => is!(Mul(dy, Sub(1.0, Mul(y, y)))),
        (Erf, _) => {
            let scale = g.full_like(dy, FRAC_2_SQRT_PI);
            is!(Mul(dy, Mul(Exp(Neg(Mul(a, a))), scale)))
        }
        // A base of 0 is replaced where it would make 0 times infinity of a derivative that is 0.
        (Pow, 0) => is!(Mul(dy, Mul(b, Pow(Select(And(Eq(b, 0.0), Eq(a, 0.0)), 1.0, a), Sub(b, 1.0))))),
        (Pow, _) => is!(Mul(dy, Mul(y, Log(Select(Eq(a, 0.0), 1.0, a))))),
        (Max, _) => is!(Select(Lt(own, other), 0.0, Select(Eq(a, b), Mul(dy, 0.5), dy))),
        (Min, _) => is!(Select(Lt(other, own), 0.0, Select(Eq(a, b), Mul(dy, 0.5), dy))),
        (Select, 1) => is!(Select(a, dy, 0.0)),
        (Select, _) => is!(Select(a, 0.0, dy)),
        (Floor | Ceil | Round | Not | And | Or | Xor | Lt | Le | Eq | Ne | Hash | Uniform, _) => {
            unreachable!("its operands are not sources")
        }
    }
}

/// The elements that equal the extreme share its gradient.
fn extreme_rule(g: &mut Graph, x: Id, axes: &[usize], y: Id, dy: Id) -> Id {
    let extreme = g.broadcast(y, &g.shape(x));
    let ties = g.map(Eq, &[x, extreme]);
    let ones = cast(g, ties, DType::F32);
    let count = g.reduce(ReduceOp::Sum, ones, axes);
    let share = g.map(Div, &[dy, count]);
    let share = g.broadcast(share, &g.shape(x));
    formula!(g, x: Select(ties, share, 0.0))
}

/// The product of the other elements, without dividing by a zero.
///
/// Zeros stay in the formula as factors, so the second derivative is right among any zeros, and every
/// derivative among at most two.
fn product_rule(g: &mut Graph, x: Id, axes: &[usize], dy: Id) -> Id {
    let is_zero = formula!(g, x: Eq(x, 0.0));
    let nonzero = formula!(g, x: Select(is_zero, 1.0, x));
    let product = spread(g, ReduceOp::Prod, nonzero, axes);
    let [count, zero] = [cast(g, is_zero, DType::F32), formula!(g, x: Select(is_zero, x, 0.0))].map(|own| {
        let all = spread(g, ReduceOp::Sum, own, axes);
        g.map(Sub, &[all, own])
    });
    let zeros = formula!(g, x: Select(is_zero, x, 1.0));
    let all_zeros = spread(g, ReduceOp::Prod, zeros, axes);
    let other_zeros = formula!(g, x: Select(Eq(count, 0.0), 1.0, Select(Eq(count, 1.0), zero, 0.0)));
    let dy = g.broadcast(dy, &g.shape(x));
    formula!(g, x: Mul(dy, Mul(Div(product, nonzero), Select(is_zero, other_zeros, all_zeros))))
}
