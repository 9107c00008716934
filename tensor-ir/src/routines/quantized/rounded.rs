//! The two steps of a quantised `linear` on the CPU: the input is rounded to eight bits, and multiplied as integers.

use tensor_abi::DType;
use tensor_abi::quantization::{GROUP, LEAST_PEAK, Quantization, STATISTICS, TASK_COLUMNS, TASK_ROWS, TILE_ROWS};

use super::{constant, decode, is_matrix, matrix_shape, piece_bytes, spare_bytes};
use crate::dim::Dim;
use crate::graph::{CpuCode, Graph, Grid, Id, MapOp, Node, ReduceOp, Routine, Shape, Stored, cast, formula};

/// From `x: f32[M, K]` to its codes `i8[M, K]` and the statistics of its groups, `f32[M, K / GROUP, STATISTICS]`.
#[derive(Debug, PartialEq)]
pub struct Round(Quantization);

impl Round {
    /// Quantisations that need the same statistics get equal routines.
    pub fn before(quantization: Quantization) -> Round {
        let alike = Quantization::ALL.iter().find(|other| other.block().zero == quantization.block().zero);
        Round(*alike.unwrap_or(&quantization))
    }
}

fn grouped(shape: &[Dim], last: usize) -> [Dim; 3] {
    [shape[0].clone(), shape[1].div_floor(&constant(GROUP)), constant(last)]
}

impl Routine for Round {
    fn name(&self) -> &'static str {
        "round_to_bytes"
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        match operands {
            [x] if x.dtype == DType::F32 && x.shape.len() == 2 => Ok(()),
            _ => Err("`round_to_bytes` takes a matrix of floats".into()),
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        let shape = &operands[0].shape;
        vec![(DType::I8, shape.clone()), (DType::F32, grouped(shape, STATISTICS).into())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let (shape, block) = (g.shape(operands[0]), self.0.block());
        let x = g.reshape(operands[0], grouped(&shape, GROUP));
        let sizes = formula!(g, x: Abs(x));
        let peak = g.reduce(ReduceOp::Max, sizes, &[2]);
        let least = g.full_like(peak, LEAST_PEAK);
        let peak = formula!(g, peak: Max(peak, least));
        let (scale, inverse) = (formula!(g, peak: Div(peak, 127.0)), formula!(g, peak: Div(127.0, peak)));
        let inverse = g.broadcast(inverse, &g.shape(x));
        let rounded = formula!(g, x: Round(Mul(x, inverse)));

        let first_part = GROUP / block.parts();
        let first = g.slice(rounded, 2, Dim::ZERO, 1, constant(first_part));
        let [sum, first] = [rounded, first].map(|codes| g.reduce(ReduceOp::Sum, codes, &[2]));
        let zero = g.full_like(sum, block.zero as f32);
        let offsets = [formula!(g, sum: Mul(zero, first)), formula!(g, sum: Mul(zero, Sub(sum, first)))];
        let statistics = [scale, formula!(g, sum: Mul(scale, sum)), offsets[0], offsets[1]];
        let codes = cast(g, rounded, DType::I8);
        vec![g.reshape(codes, shape), g.concat(&statistics, 2)]
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        Some(self)
    }
}

impl CpuCode for Round {
    fn function(&self) -> &'static str {
        self.name()
    }

    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let x = operands[0].node;
        let sizes = vec![constant(self.0 as usize), x.shape[1].clone()];
        Grid { tasks: x.shape[0].clone(), work: x.count(), scratch: Dim::ZERO, sizes }
    }
}

/// The two results of [`Round`] times the transpose of the weights.
#[derive(Debug, PartialEq)]
pub struct Product(pub Quantization);

impl Routine for Product {
    fn name(&self) -> &'static str {
        "quantized_product"
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        vec![("type", self.0.to_string())]
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        match operands {
            [codes, _, w] if is_matrix(self.0, w) && codes.shape[1..] == matrix_shape(self.0, w)[1..] => Ok(()),
            _ => Err("`quantized_product` takes a rounded input, and weights with as many columns".into()),
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        vec![(DType::F32, [operands[0].shape[0].clone(), operands[2].shape[0].clone()].into())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let (shape, codes) = (g.shape(operands[0]), cast(g, operands[0], DType::F32));
        let codes = g.reshape(codes, grouped(&shape, GROUP));
        let scales = g.slice(operands[1], 2, Dim::ZERO, 1, Dim::ONE);
        let scales = g.broadcast(scales, &g.shape(codes));
        let x = g.map(MapOp::Mul, &[codes, scales]);
        let (x, weights) = (g.reshape(x, shape), decode(g, self.0, operands[2]));
        let transposed = g.transpose(weights);
        vec![g.matmul(x, transposed)]
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        Some(self)
    }
}

impl CpuCode for Product {
    fn function(&self) -> &'static str {
        self.name()
    }

    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let (height, shape) = (&operands[0].node.shape[0], matrix_shape(self.0, operands[2].node));
        let (spare, [rows, columns]) = (spare_bytes(&shape), shape);
        let unpacks = height.div_floor(&constant(TILE_ROWS)).minimum(&Dim::ONE);
        Grid {
            tasks: height.div_ceil(&constant(TASK_ROWS)) * rows.div_ceil(&constant(TASK_COLUMNS)),
            // A cycle multiplies about a group, and fetching the group from memory takes four.
            work: (height + 4) * &rows * columns.div_floor(&constant(GROUP)),
            scratch: spare + unpacks * piece_bytes(&columns) * 2,
            sizes: vec![constant(self.0 as usize), rows, columns, height.clone()],
        }
    }
}
