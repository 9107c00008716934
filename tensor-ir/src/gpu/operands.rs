//! Rewrites the graph so that matmul and attention get their operands in the form that they are fastest on: rounded to
//! `bf16` if the precision allows, padded to the sizes that tensor cores want, and contiguous.
//!
//! Here, and nowhere earlier, the result of a matmul or of attention may itself be `bf16`.

use rustc_hash::FxHashMap;
use tensor_abi::DType;

use super::attention::FEW_QUERIES;
use super::build::Context;
use super::matmul::{FEW_VECTORS, blas};
use crate::dim::Dim;
use crate::graph::{Function, Graph, Id, Layout, MapOp, Node, Op, Scalar, is_transparent, matrix_runs};
use crate::options::Precision;
use crate::routines::attention::{AttentionGrad, AttentionOptions};

/// cuBLAS loses five sixths of its speed on tensor cores unless rows are whole 16-byte vectors of `bf16`.
const ALIGNED: i64 = 8;
/// A size that must be padded anyway is padded to whole lines of the cache.
const PADDED: i64 = 64;

/// The multiplications from which a strided operand is worth a launch that makes it contiguous.
const WORTH_COPYING: i64 = 1 << 24;

struct Rewriter<'a> {
    context: Context<'a>,
    precision: Precision,
    old: &'a Graph,
    /// The values that stay `f32` in any precision.
    exact: Vec<bool>,
    graph: Graph,
    moved: Vec<Id>,
    made: FxHashMap<(Op, Vec<Id>, Vec<Dim>), Id>,
}

pub fn prepare(context: Context, precision: Precision, function: &Function) -> Function {
    let (old, exact) = (&function.graph, reach_a_result(function));
    let (graph, moved, made) = Default::default();
    let mut rewriter = Rewriter { context, precision, old, exact, graph, moved, made };
    for id in old.ids() {
        rewriter.graph.origin = old[id].origin.clone();
        rewriter.graph.origin.name = None;
        let new = rewriter.node(id);
        rewriter.moved.push(new);
    }
    function.with_graph(rewriter.graph, |id| rewriter.moved[id.index()])
}

/// Which values reach a result, new state or a loop's carry element by element, as a weight's gradient does, or
/// become integers.
fn reach_a_result(function: &Function) -> Vec<bool> {
    let (graph, mut reaches) = (&function.graph, vec![false; function.graph.len()]);
    let carries = graph.ids().filter_map(|id| graph[id].scan_parts()).flat_map(|parts| parts.next.iter().copied());
    function.roots().chain(carries).for_each(|root| reaches[root.index()] = true);
    for id in graph.ids().rev() {
        let op = &graph[id].op;
        reaches[id.index()] |= matches!(op, Op::Map(MapOp::Cast(to)) if to.is_integer());
        let keeps_elements =
            op.is_view() || matches!(op, Op::Map(_) | Op::Pad { .. } | Op::Concat { .. } | Op::Update { .. });
        let passed = if keeps_elements { usize::MAX } else { usize::from(matches!(op, Op::Scatter { .. })) };
        if reaches[id.index()] {
            graph[id].inputs.iter().take(passed).for_each(|input| reaches[input.index()] = true);
        }
    }
    reaches
}

/// Other routines keep `f32` in every precision.
fn is_attention(node: &Node) -> bool {
    matches!(&node.op, Op::Call(callee) if AttentionOptions::of(callee).is_some())
}

impl Rewriter<'_> {
    fn node(&mut self, id: Id) -> Id {
        let old = &self.old[id];
        let mut node =
            Node { inputs: old.inputs.iter().map(|input| self.moved[input.index()]).collect(), ..old.clone() };
        let is_bf16 = self.precision == Precision::Bf16;
        match node.op {
            Op::Matmul => return self.matmul(node, self.exact[id.index()]),
            // Decoding reads each key once, so rounding it first would only add traffic.
            Op::Call(_) if is_bf16 && is_attention(&node) && self.bound(node.inputs[0], 2) > FEW_QUERIES => {
                let d_result = node.op.routine::<AttentionGrad>().map(|_| 5);
                for operand in (0..3).chain(d_result) {
                    let narrow = self.narrow(node.inputs[operand]);
                    node.inputs[operand] = self.wide(narrow);
                }
            }
            Op::Field(_) if is_bf16 && node.shape.len() == 4 && !self.exact[id.index()] => {
                let whole = &self.graph[node.inputs[0]];
                if is_attention(whole) && self.is_narrow(whole.inputs[0]) {
                    let field = self.graph.push(Node { dtype: DType::BF16, ..node });
                    return self.wide(field);
                }
            }
            Op::Concat { .. }
                if is_bf16 && node.dtype == DType::F32 && node.inputs.iter().all(|&x| self.is_narrow(x)) =>
            {
                let joined = self.graph.push(node);
                let narrow = self.narrow(joined);
                return self.wide(narrow);
            }
            _ => {}
        }
        self.graph.push(node)
    }

    fn bound(&self, id: Id, axis: usize) -> i64 {
        self.context.sizes.bound(&self.graph[id].shape[axis])
    }

    fn matmul(&mut self, node: Node, is_exact: bool) -> Id {
        let (row, column) = (node.shape.len() - 2, node.shape.len() - 1);
        let (batches, k) = (Dim::product(&node.shape[..row]), self.graph[node.inputs[0]].shape[column].clone());
        let sizes = [&batches, &node.shape[row], &k, &node.shape[column]];
        let bounds = sizes.map(|size| self.context.sizes.bound(size));
        let is_bf16 = self.precision == Precision::Bf16;
        if bounds[1].min(bounds[3]) <= FEW_VECTORS {
            return self.graph.push(node);
        }
        let [mut left, mut right] =
            [0, 1].map(|side| if is_bf16 { self.narrow(node.inputs[side]) } else { node.inputs[side] });
        let suits_blas = |x: Id| !self.has_windows(x) && self.stored_dtype(x) == self.graph[x].dtype;
        let for_blas =
            suits_blas(left) && suits_blas(right) && blas::is_worthwhile(self.context, self.precision, sizes);
        if for_blas && self.precision != Precision::F32 {
            if self.runs(left).is_some_and(|[_, rows, _]| rows.last().is_some_and(|(_, stride)| stride.is(1))) {
                left = self.padded(left, row);
            }
            (left, right) = (self.padded(left, column), self.padded(right, row));
            right = self.padded(right, column);
        }
        let is_large = bounds.into_iter().fold(1, i64::saturating_mul) >= WORTH_COPYING;
        let inputs = [left, right].map(|x| {
            let needs_copy = if for_blas { !self.is_plain(x) } else { is_large && self.is_strided(x) };
            let stored = if needs_copy { self.copied(x) } else { x };
            self.wide(stored)
        });

        let mut shape = node.shape.to_vec();
        (shape[row], shape[column]) = (self.graph[left].shape[row].clone(), self.graph[right].shape[column].clone());
        let dtype = if is_bf16 && !is_exact { DType::BF16 } else { DType::F32 };
        let stored = self.graph.push(Node { inputs: inputs.into(), dtype, shape: shape.into(), ..node.clone() });
        let mut result = self.wide(stored);
        for axis in [row, column] {
            if self.graph[result].shape[axis] != node.shape[axis] {
                result = self.graph.slice(result, axis, Dim::ZERO, 1, node.shape[axis].clone());
            }
        }
        result
    }

    /// A node, unless an equal one has been made: an operand is prepared once for the forward and the backward pass.
    fn make(&mut self, op: Op, inputs: &[Id], shape: &[Dim]) -> Id {
        let dtype = if let Op::Map(MapOp::Cast(to)) = op { to } else { self.graph[inputs[0]].dtype };
        let key = (op.clone(), inputs.to_vec(), shape.to_vec());
        *self.made.entry(key).or_insert_with(|| self.graph.add(op, inputs, dtype, shape))
    }

    fn cast(&mut self, x: Id, to: DType) -> Id {
        self.make(Op::Map(MapOp::Cast(to)), &[x], &self.graph.shape(x))
    }

    fn wide(&mut self, x: Id) -> Id {
        if self.graph[x].dtype.is_half() { self.cast(x, DType::F32) } else { x }
    }

    /// The value that `x` is a way of reading.
    fn source(&self, mut x: Id) -> Id {
        while is_transparent(&self.graph, x) {
            x = self.graph[x].inputs[0];
        }
        x
    }

    fn stored_dtype(&self, x: Id) -> DType {
        self.graph[self.source(x)].dtype
    }

    fn is_narrow(&self, x: Id) -> bool {
        self.stored_dtype(x) == DType::BF16
    }

    /// Whether `x` is a convolution's patches, which repeat each element and so must be read where they lie.
    fn has_windows(&self, x: Id) -> bool {
        let node = &self.graph[x];
        matches!(node.op, Op::Windows { .. }) || is_transparent(&self.graph, x) && self.has_windows(node.inputs[0])
    }

    /// `x` rounded to `bf16`. The rounding moves up through views and concatenations, to where the value is computed.
    fn narrow(&mut self, x: Id) -> Id {
        let node = self.graph[x].clone();
        let goes_up = match node.op {
            _ if node.dtype == DType::BF16 => return x,
            _ if self.graph.widened(x).is_some() && self.is_narrow(x) => return node.inputs[0],
            // A part of something that is in memory already, such as a cache, may be a small part.
            Op::Slice { .. } => {
                self.is_narrow(x) || matches!(self.graph[self.source(x)].op, Op::Map(_) | Op::Concat { .. })
            }
            Op::Concat { .. } => true,
            ref op => op.is_view(),
        };
        if !goes_up {
            let wide = self.wide(x);
            return self.cast(wide, DType::BF16);
        }
        let inputs: Vec<Id> = node.inputs.iter().map(|&input| self.narrow(input)).collect();
        self.make(node.op, &inputs, &node.shape)
    }

    /// The axis of a transpose's or a broadcast's input that `axis` is, since those can be made again of a changed input.
    fn under_view(&self, x: Id, axis: usize) -> Option<usize> {
        let node = &self.graph[x];
        match &node.op {
            Op::Permute(order) if order[..order.len() - 2].is_sorted() && order[axis] + 2 >= order.len() => {
                Some(order[axis])
            }
            Op::Expand if self.graph[node.inputs[0]].shape[axis] == node.shape[axis] => Some(axis),
            _ => None,
        }
    }

    /// `x` with zeros after it along `axis`, if its extent there is not aligned.
    fn padded(&mut self, x: Id, axis: usize) -> Id {
        let node = self.graph[x].clone();
        if self.context.sizes.is_multiple(&node.shape[axis], ALIGNED) {
            return x;
        }
        let mut shape = node.shape.to_vec();
        shape[axis] = shape[axis].div_ceil(&PADDED.into()) * PADDED;
        if let Some(inner) = self.under_view(x, axis) {
            let input = self.padded(node.inputs[0], inner);
            return self.make(node.op, &[input], &shape);
        }
        let mut gap = shape.clone();
        gap[axis] = &shape[axis] - &node.shape[axis];
        let zero = Op::Const(Scalar::Float(0.0));
        let zeros = *self
            .made
            .entry((zero.clone(), Vec::new(), gap.clone()))
            .or_insert_with(|| self.graph.add(zero, &[], DType::F32, gap));
        let zeros = if node.dtype.is_half() { self.cast(zeros, node.dtype) } else { zeros };
        self.make(Op::Concat { axis }, &[x, zeros], &shape)
    }

    /// `x` as a value of its own, or as a transpose or a broadcast of one.
    fn copied(&mut self, x: Id) -> Id {
        let node = self.graph[x].clone();
        let rank = node.shape.len();
        if [rank - 2, rank - 1].iter().all(|&axis| self.under_view(x, axis).is_some()) {
            let input = self.copied(node.inputs[0]);
            return self.make(node.op, &[input], &node.shape);
        }
        let (dtype, wide) = (self.stored_dtype(x), self.wide(x));
        let copy = self.cast(wide, dtype);
        if node.dtype.is_half() { copy } else { self.wide(copy) }
    }

    /// The runs of the batch, the rows and the columns of `x`. Without them, scheduling will copy it anyway.
    fn runs(&self, x: Id) -> Option<[Vec<(Dim, Dim)>; 3]> {
        Layout::of(&self.graph, &|id| !is_transparent(&self.graph, id), x).ok().map(|layout| matrix_runs(&layout))
    }

    fn has_unit_stride(runs: &[Vec<(Dim, Dim)>; 3]) -> bool {
        runs[1..].iter().any(|axis| axis.last().is_none_or(|(_, stride)| stride.is(1)))
    }

    /// Whether cuBLAS can read `x` where it lies.
    fn is_plain(&self, x: Id) -> bool {
        self.runs(x).is_none_or(|runs| runs.iter().all(|axis| axis.len() <= 1) && Rewriter::has_unit_stride(&runs))
    }

    /// Whether every element of `x` would be a load of its own, as those of a convolution's weight would.
    fn is_strided(&self, x: Id) -> bool {
        let is_repeated = |runs: &[Vec<(Dim, Dim)>]| runs.iter().flatten().any(|(_, stride)| stride.is(0));
        !self.has_windows(x)
            && self.runs(x).is_some_and(|runs| !Rewriter::has_unit_stride(&runs) && !is_repeated(&runs[1..]))
    }
}
