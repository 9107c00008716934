//! The exact matmul of 8-bit integers, which CPUs have instructions for.

use tensor_abi::DType;
use tensor_abi::quantization::byte_matmul::{DEPTH, TASK_COLUMNS, TASK_ROWS, WORD};

use crate::dim::Dim;
use crate::graph::{CpuCode, Graph, Grid, Id, Layout, MapOp, Node, Op, ReduceOp, Routine, Shape, Stored, cast};

/// A sum of this many products of bytes is below 2^24, so `f32` holds it exactly.
const EXACT_TERMS: i64 = 256;

/// Takes `[B, M, K]` and `[B, K, N]`, each of `u8` or `i8`. Gives `i32[B, M, N]`, whose sums wrap.
#[derive(Debug, PartialEq)]
pub struct ByteMatmul;

impl ByteMatmul {
    /// Whether `x` is a view of bytes that have been widened to `i32`.
    pub fn suits(graph: &Graph, x: Id) -> bool {
        let node = &graph[through_views(graph, x).last().copied().unwrap_or(x)];
        node.op == Op::Map(MapOp::Cast(DType::I32)) && is_byte(graph[node.inputs[0]].dtype)
    }

    /// The same view of the bytes themselves.
    pub fn operand(graph: &mut Graph, x: Id) -> Id {
        let mut chain = through_views(graph, x);
        let bytes = graph[chain.pop().unwrap_or(x)].inputs[0];
        chain.into_iter().rfold(bytes, |bytes, view| {
            graph.add(graph[view].op.clone(), &[bytes], graph[bytes].dtype, graph.shape(view))
        })
    }
}

/// `x`, what it is a view of, and so on to a value that is no view.
fn through_views(graph: &Graph, x: Id) -> Vec<Id> {
    std::iter::successors(Some(x), |&x| graph[x].op.is_view().then(|| graph[x].inputs[0])).collect()
}

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

fn strides(layout: &Layout) -> Option<[Dim; 3]> {
    Some([layout.stride(0)?, layout.stride(1)?, layout.stride(2)?])
}

impl Routine for ByteMatmul {
    fn name(&self) -> &'static str {
        "byte_matmul"
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        let is_batch = |x: &Node| is_byte(x.dtype) && x.shape.len() == 3;
        match operands {
            [a, b] if is_batch(a) && is_batch(b) && a.shape[0] == b.shape[0] && a.shape[2] == b.shape[1] => Ok(()),
            _ => Err("it takes two batches of matrices of bytes that can be multiplied".into()),
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        let (a, b) = (&operands[0].shape, &operands[1].shape);
        vec![(DType::I32, [a[0].clone(), a[1].clone(), b[2].clone()].into())]
    }

    /// A GPU multiplies floats fastest, so the sum is cut into pieces that they hold exactly.
    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let [a, b] = [0, 1].map(|side| cast(g, operands[side], DType::F32));
        let ([batches, m, k], n) = ([0, 1, 2].map(|axis| g[a].shape[axis].clone()), g[b].shape[2].clone());
        let pieces = k.div_ceil(&EXACT_TERMS.into());
        let terms = if k.as_const().is_some_and(|k| k > 0) { k.div_ceil(&pieces) } else { EXACT_TERMS.into() };
        let length = &pieces * &terms;
        let [a, b] = [(a, 2), (b, 1)]
            .map(|(x, axis)| if length == k { x } else { g.pad(x, axis, Dim::ZERO, 1, length.clone()) });
        let a = g.reshape(a, [batches.clone(), m.clone(), pieces.clone(), terms.clone()]);
        let (a, b) = (g.permute(a, &[0, 2, 1, 3]), g.reshape(b, [batches.clone(), pieces, terms, n.clone()]));
        let parts = g.matmul(a, b);
        let parts = cast(g, parts, DType::I32);
        let sums = g.reduce(ReduceOp::Sum, parts, &[1]);
        vec![g.reshape(sums, [batches, m, n])]
    }

    fn is_batched(&self, _: usize) -> bool {
        true
    }

    fn accepts(&self, _: usize, operand: &Stored<'_>) -> bool {
        strides(&operand.layout).is_some()
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        Some(self)
    }
}

impl CpuCode for ByteMatmul {
    fn function(&self) -> &'static str {
        self.name()
    }

    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let [task_rows, task_columns, depth, word] =
            [TASK_ROWS, TASK_COLUMNS, DEPTH, WORD].map(|size| Dim::from(size as i64));
        let ([batches, m, k], n) = ([0, 1, 2].map(|axis| &operands[0].node.shape[axis]), &operands[1].node.shape[2]);
        let mut sizes = vec![m.clone(), k.clone(), n.clone()];
        for operand in operands {
            sizes.push(i64::from(operand.dtype == DType::I8).into());
            sizes.extend(strides(&operand.layout).expect("it has been accepted"));
        }
        Grid {
            tasks: batches * m.div_ceil(&task_rows) * n.div_ceil(&task_columns),
            // A cycle multiplies about 64 pairs, and packing an element takes as long as eight.
            work: (batches * (m + 8) * k * n).div_floor(&64.into()),
            scratch: (m.minimum(&task_rows) + task_columns) * k.minimum(&depth).div_ceil(&word) * word,
            sizes,
        }
    }
}
