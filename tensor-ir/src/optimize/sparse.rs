//! Adds a tensor that is mostly zeros by touching only the rest.
//!
//! The gradient of `table[rows]` is a scatter into zeros, and that of `x[i]` a slice among zeros. Where nothing else
//! reads such a value, `table - lr * gradient` becomes a scatter into the table itself, which can then work in place.

use tensor_abi::DType;

use super::rebuild::{reader_counts, rebuild};
use crate::dim::Dim;
use crate::graph::{Combine, Function, Graph, Id, MapOp, Op, Scalar};

/// A slice that is added in place is copied on the way, so it must be this many times smaller than the whole.
const SMALLER: i64 = 4;

/// A mostly zero value, and what is then done to each of its elements, last first.
struct Addend {
    source: Id,
    /// `Neg`, or `Mul` or `Div` with a single number.
    scalings: Vec<(MapOp, Option<Id>)>,
}

struct Finder<'a> {
    graph: &'a Graph,
    readers: Vec<u32>,
}

pub fn add_sparsely(function: &Function) -> Function {
    let finder = Finder { graph: &function.graph, readers: reader_counts(function) };
    rebuild(function, &mut |graph, moved, id| {
        let node = &finder.graph[id];
        let (&Op::Map(op @ (MapOp::Add | MapOp::Sub)), DType::F32) = (&node.op, node.dtype) else { return None };
        let sides: &[usize] = if op == MapOp::Add { &[1, 0] } else { &[1] };
        let (side, addend) = sides.iter().find_map(|&side| Some((side, finder.addend(node.inputs[side])?)))?;
        let base = reshaped(graph, moved[node.inputs[1 - side].index()], &finder.graph[addend.source].shape);
        let sum = Adder { old: finder.graph, graph, moved, addend: &addend, op }.add(base, addend.source);
        Some(reshaped(graph, sum, &node.shape))
    })
}

fn reshaped(graph: &mut Graph, x: Id, shape: &[Dim]) -> Id {
    if *graph[x].shape == *shape { x } else { graph.reshape(x, shape) }
}

fn is_zero(graph: &Graph, id: Id) -> bool {
    graph[id].op == Op::Const(Scalar::Float(0.0))
}

impl Finder<'_> {
    fn addend(&self, mut id: Id) -> Option<Addend> {
        let mut scalings = Vec::new();
        while !self.is_sparse(id) {
            let node = &self.graph[id];
            let (input, scaling) = match (&node.op, &node.inputs[..]) {
                _ if self.readers[id.index()] != 1 => return None,
                (Op::Reshape, &[x]) => (x, None),
                (Op::Map(MapOp::Neg), &[x]) => (x, Some((MapOp::Neg, None))),
                (Op::Map(MapOp::Mul), &[x, by] | &[by, x]) if self.is_factor(by) => (x, Some((MapOp::Mul, Some(by)))),
                (Op::Map(MapOp::Div), &[x, by]) if self.is_divisor(by) => (x, Some((MapOp::Div, Some(by)))),
                _ => return None,
            };
            scalings.extend(scaling);
            id = input;
        }
        Some(Addend { source: id, scalings })
    }

    /// Whether it is one number throughout, which is not known to make NaN of a zero.
    fn is_factor(&self, id: Id) -> bool {
        match self.graph[id].op {
            Op::Const(Scalar::Float(value)) => value.is_finite(),
            Op::Expand => self.graph[self.graph[id].inputs[0]].count().is(1),
            _ => false,
        }
    }

    fn is_divisor(&self, id: Id) -> bool {
        matches!(self.graph[id].op, Op::Const(Scalar::Float(value)) if value.is_normal())
    }

    fn is_sparse(&self, id: Id) -> bool {
        let (graph, node) = (self.graph, &self.graph[id]);
        match node.op {
            _ if self.readers[id.index()] != 1 => false,
            // With more terms than elements, adding each to the base would round more often than the dense sum does.
            Op::Scatter { .. } if graph[node.inputs[2]].count().estimate() > node.count().estimate() => false,
            Op::Scatter { combine: Combine::Add, .. } => {
                is_zero(graph, node.inputs[0]) || self.is_sparse(node.inputs[0])
            }
            Op::Concat { axis } => {
                let filled = node.inputs.iter().filter(|&&part| !is_zero(graph, part));
                let length = filled.fold(Dim::ZERO, |length, &part| length + &graph[part].shape[axis]);
                (length * SMALLER).estimate() <= node.shape[axis].estimate()
            }
            _ => false,
        }
    }
}

struct Adder<'a> {
    old: &'a Graph,
    graph: &'a mut Graph,
    moved: &'a [Id],
    addend: &'a Addend,
    /// `Add` or `Sub`.
    op: MapOp,
}

impl Adder<'_> {
    /// `base`, of the new graph, combined with `sparse`, of the old.
    fn add(&mut self, mut base: Id, sparse: Id) -> Id {
        let node = &self.old[sparse];
        match node.op {
            Op::Scatter { .. } => {
                base = self.add(base, node.inputs[0]);
                let mut terms = self.scaled(node.inputs[2]);
                if self.op == MapOp::Sub {
                    terms = self.graph.map(MapOp::Neg, &[terms]);
                }
                base = self.graph.add_like(node.op.clone(), &[base, self.moved[node.inputs[1].index()], terms]);
            }
            Op::Concat { axis } => {
                let mut starts = vec![Dim::ZERO; node.shape.len()];
                for &part in &node.inputs {
                    let length = &self.old[part].shape[axis];
                    if !is_zero(self.old, part) {
                        let before = self.graph.slice(base, axis, starts[axis].clone(), 1, length.clone());
                        let terms = self.scaled(part);
                        let after = self.graph.map(self.op, &[before, terms]);
                        base = self.graph.add_like(Op::Update { starts: starts.clone() }, &[base, after]);
                    }
                    starts[axis] = &starts[axis] + length;
                }
            }
            _ => {}
        }
        base
    }

    fn scaled(&mut self, part: Id) -> Id {
        let (shape, mut value) = (self.old.shape(part), self.moved[part.index()]);
        for &(op, by) in self.addend.scalings.iter().rev() {
            let by = by.map(|by| match self.old[by].op {
                Op::Const(number) => self.graph.constant(number, DType::F32, shape.clone()),
                _ => {
                    let number = self.graph.reshape(self.moved[self.old[by].inputs[0].index()], []);
                    self.graph.broadcast(number, &shape)
                }
            });
            value = self.graph.map(op, &[&[value], by.as_slice()].concat());
        }
        value
    }
}
