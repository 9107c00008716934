//! Adding nodes. Each method works out the result's type and trusts its operands; each makes a new node, even one that
//! changes nothing, unless it says otherwise.

use tensor_abi::DType;

use super::{Callee, Combine, Graph, Id, MapOp, Node, Op, ReduceOp, Scalar, ScanParts, Shape};
use crate::dim::Dim;

impl Graph {
    pub fn add(&mut self, op: Op, inputs: &[Id], dtype: DType, shape: impl Into<Shape>) -> Id {
        self.push(Node { op, inputs: inputs.to_vec(), dtype, shape: shape.into(), origin: self.origin.clone() })
    }

    /// A node with the type and shape of its first input.
    pub fn add_like(&mut self, op: Op, inputs: &[Id]) -> Id {
        self.add(op, inputs, self[inputs[0]].dtype, self.shape(inputs[0]))
    }

    pub fn shape(&self, id: Id) -> Shape {
        self[id].shape.clone()
    }

    fn add_with_extent(&mut self, op: Op, inputs: &[Id], axis: usize, extent: Dim) -> Id {
        let mut shape = self[inputs[0]].shape.to_vec();
        shape[axis] = extent;
        self.add(op, inputs, self[inputs[0]].dtype, shape)
    }

    pub fn placeholder(&mut self, dtype: DType, shape: impl Into<Shape>) -> Id {
        self.add(Op::Placeholder, &[], dtype, shape)
    }

    pub fn constant(&mut self, value: Scalar, dtype: DType, shape: impl Into<Shape>) -> Id {
        self.add(Op::Const(value.cast(dtype)), &[], dtype, shape)
    }

    /// `value` with the type and shape of `like`.
    pub fn full_like(&mut self, like: Id, value: f32) -> Id {
        self.constant(Scalar::Float(value), self[like].dtype, self.shape(like))
    }

    pub fn size(&mut self, dim: Dim) -> Id {
        self.add(Op::Size(dim), &[], DType::I64, [])
    }

    pub fn iota(&mut self, length: Dim) -> Id {
        self.add(Op::Iota, &[], DType::I64, [length])
    }

    pub fn map(&mut self, op: MapOp, inputs: &[Id]) -> Id {
        let last = inputs[inputs.len() - 1];
        self.add(Op::Map(op), inputs, op.result(self[last].dtype), self.shape(last))
    }

    pub fn reduce(&mut self, op: ReduceOp, x: Id, axes: &[usize]) -> Id {
        let (mut shape, mut axes) = (self[x].shape.to_vec(), axes.to_vec());
        axes.sort_unstable();
        for &axis in axes.iter() {
            shape[axis] = Dim::ONE;
        }
        self.add(Op::Reduce { op, axes }, &[x], self[x].dtype, shape)
    }

    pub fn reshape(&mut self, x: Id, shape: impl Into<Shape>) -> Id {
        self.add(Op::Reshape, &[x], self[x].dtype, shape)
    }

    pub fn permute(&mut self, x: Id, order: &[usize]) -> Id {
        let shape: Shape = order.iter().map(|&axis| self[x].shape[axis].clone()).collect();
        self.add(Op::Permute(order.to_vec()), &[x], self[x].dtype, shape)
    }

    /// Swaps the last two axes.
    pub fn transpose(&mut self, x: Id) -> Id {
        let rank = self[x].shape.len();
        let mut order: Vec<usize> = (0..rank).collect();
        order.swap(rank - 2, rank - 1);
        self.permute(x, &order)
    }

    /// Adds leading axes and stretches as NumPy does. Returns `x` itself if it has that shape.
    pub fn broadcast(&mut self, mut x: Id, shape: &[Dim]) -> Id {
        let missing = shape.len() - self[x].shape.len();
        if missing > 0 {
            let padded: Shape = std::iter::repeat_n(Dim::ONE, missing).chain(self[x].shape.iter().cloned()).collect();
            x = self.reshape(x, padded);
        }
        if *self[x].shape == *shape { x } else { self.add(Op::Expand, &[x], self[x].dtype, shape) }
    }

    pub fn slice(&mut self, x: Id, axis: usize, start: Dim, step: i64, length: Dim) -> Id {
        self.add_with_extent(Op::Slice { axis, start, step }, &[x], axis, length)
    }

    pub fn flip(&mut self, x: Id, axis: usize) -> Id {
        let length = self[x].shape[axis].clone();
        self.slice(x, axis, &length - 1, -1, length)
    }

    /// `count` windows of `size` elements along `axis`.
    pub fn windows(&mut self, x: Id, axis: usize, count: Dim, size: i64, step: i64, dilation: i64) -> Id {
        let mut shape = self[x].shape.to_vec();
        shape.splice(axis..=axis, [count, size.into()]);
        self.add(Op::Windows { axis, step, dilation }, &[x], self[x].dtype, shape)
    }

    /// `x` spread into zeros whose extent along `axis` is `length`.
    pub fn pad(&mut self, x: Id, axis: usize, start: Dim, step: i64, length: Dim) -> Id {
        self.add_with_extent(Op::Pad { axis, start, step }, &[x], axis, length)
    }

    pub fn concat(&mut self, parts: &[Id], axis: usize) -> Id {
        let length = parts.iter().fold(Dim::ZERO, |sum, &part| sum + &self[part].shape[axis]);
        self.add_with_extent(Op::Concat { axis }, parts, axis, length)
    }

    pub fn gather(&mut self, source: Id, indices: Id, axis: usize) -> Id {
        self.add(Op::Gather { axis }, &[source, indices], self[source].dtype, self.shape(indices))
    }

    pub fn scatter(&mut self, combine: Combine, base: Id, indices: Id, source: Id, axis: usize) -> Id {
        self.add_like(Op::Scatter { axis, combine }, &[base, indices, source])
    }

    pub fn matmul(&mut self, left: Id, right: Id) -> Id {
        let last = self[left].shape.len() - 1;
        self.add_with_extent(Op::Matmul, &[left, right], last, self[right].shape[last].clone())
    }

    /// The routine's results.
    pub fn call(&mut self, callee: Callee, operands: &[Id]) -> Vec<Id> {
        let types = callee.results(&self.nodes(operands));
        let call = self.add(Op::Call(callee), operands, DType::Bool, []);
        let fields = types.into_iter().enumerate();
        fields.map(|(field, (dtype, shape))| self.add(Op::Field(field), &[call], dtype, shape)).collect()
    }

    /// The last carries, then the stacked `ys`.
    pub fn scan(&mut self, parts: ScanParts<'_>) -> Vec<Id> {
        let inputs = [parts.initial, parts.xs, parts.carry, parts.x, parts.next, parts.ys].concat();
        let whole = self.add(Op::Scan(parts.options.clone()), &inputs, DType::Bool, []);
        let fields = parts.initial.iter().chain(parts.ys).enumerate().map(|(field, &like)| {
            let length = (field >= parts.initial.len()).then(|| parts.options.length.clone());
            let shape: Shape = length.into_iter().chain(self[like].shape.iter().cloned()).collect();
            self.add(Op::Field(field), &[whole], self[like].dtype, shape)
        });
        fields.collect()
    }

    /// `y`, whose gradient `dy` (a placeholder) goes to each of `xs` as the matching `dxs`.
    pub fn with_grad(&mut self, y: Id, dy: Id, xs: &[Id], dxs: &[Id]) -> Id {
        self.add_like(Op::WithGrad, &[&[y, dy], xs, dxs].concat())
    }
}
