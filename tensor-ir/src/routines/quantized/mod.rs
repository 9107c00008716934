//! Matmuls with block-quantised weights, and their rows by index.
//!
//! The weights are the last operand of each: `u8 [rows, blocks, bytes]`, as `tensor_abi::quantization` lays them out.

mod decode;
mod rounded;

use tensor_abi::DType;
use tensor_abi::quantization::{DECODED_ROWS, GROUP, PANEL, PIECE, Quantization, TASK_ROWS, UNPACKED_BYTES};

use crate::dim::Dim;
use crate::graph::{Callee, CpuCode, Differentiated, Graph, Grid, Id, Node, Routine, Shape, Stored};
use decode::decode;
use rounded::{Product, Round};

/// What is done with the weights `w`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    /// `x: f32[M, columns]` times the transpose of `w`. Unless a backend has code for the whole, `x` is first rounded.
    Linear,
    /// `x: f32[M, rows]` times `w`.
    Transposed,
    /// The row at each of `x: i64[M]`, which are known to be in range.
    Rows,
}

/// Its operands are `(x, w)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantized(pub Use, pub Quantization);

/// The rows and columns of the weights.
pub fn matrix_shape(quantization: Quantization, weights: &Node) -> [Dim; 2] {
    [weights.shape[0].clone(), &weights.shape[1] * quantization.block_size() as i64]
}

/// Whether the node can be the blocks of a matrix.
pub fn is_matrix(quantization: Quantization, weights: &Node) -> bool {
    weights.dtype == DType::U8
        && matches!(&weights.shape[..], [_, _, bytes] if bytes.is(quantization.block().bytes as i64))
}

fn constant(size: usize) -> Dim {
    Dim::from(size as i64)
}

/// The bytes of as much of a panel as a task unpacks at once.
fn piece_bytes(columns: &Dim) -> Dim {
    columns.minimum(&constant(PIECE)).div_floor(&constant(GROUP)) * UNPACKED_BYTES as i64
}

/// The scratch into which a last panel of too few rows is widened.
fn spare_bytes([rows, columns]: &[Dim; 2]) -> Dim {
    piece_bytes(columns) * (rows.div_ceil(&constant(PANEL)) - rows.div_floor(&constant(PANEL)))
}

impl Routine for Quantized {
    fn name(&self) -> &'static str {
        match self.0 {
            Use::Linear => "quantized_linear",
            Use::Transposed => "quantized_transposed",
            Use::Rows => "quantized_rows",
        }
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        vec![("type", self.1.to_string())]
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        let fits = matches!(operands, [x, w] if is_matrix(self.1, w) && {
            let [rows, columns] = matrix_shape(self.1, w);
            match (self.0, x.dtype, &x.shape[..]) {
                (Use::Linear, DType::F32, [_, width]) => *width == columns,
                (Use::Transposed, DType::F32, [_, width]) => *width == rows,
                (Use::Rows, DType::I64, [_]) => true,
                _ => false,
            }
        });
        if fits { Ok(()) } else { Err(format!("the operands of `{}` do not fit", self.name())) }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        let [rows, columns] = matrix_shape(self.1, operands[1]);
        vec![(DType::F32, [operands[0].shape[0].clone(), if self.0 == Use::Linear { rows } else { columns }].into())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let (x, w) = (operands[0], operands[1]);
        if self.0 == Use::Linear {
            // As a call of its own, one rounding serves all the weights that an input meets.
            let rounded = g.call(Callee::new(Round::before(self.1)), &[x]);
            return g.call(Callee::new(Product(self.1)), &[rounded[0], rounded[1], w]);
        }
        let values = decode(g, self.1, w);
        if self.0 == Use::Transposed {
            return vec![g.matmul(x, values)];
        }
        let shape = [g[x].count(), g[values].shape[1].clone()];
        let column = g.reshape(x, [shape[0].clone(), Dim::ONE]);
        let indices = g.broadcast(column, &shape);
        vec![g.gather(values, indices, 0)]
    }

    /// The gradient passes straight through the rounding.
    fn gradient(&self, g: &mut Graph, call: Differentiated<'_>) -> Option<Vec<Option<Id>>> {
        let opposite = Quantized(if self.0 == Use::Linear { Use::Transposed } else { Use::Linear }, self.1);
        let dy = call.d_results[0].filter(|_| self.0 != Use::Rows);
        Some(vec![dy.map(|dy| g.call(Callee::new(opposite), &[dy, call.operands[1]])[0]), None])
    }

    fn is_batched(&self, operand: usize) -> bool {
        operand == 0
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        (self.0 != Use::Linear).then_some(self)
    }
}

impl CpuCode for Quantized {
    fn function(&self) -> &'static str {
        self.name()
    }

    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let (height, shape) = (&operands[0].node.shape[0], matrix_shape(self.1, operands[1].node));
        let (spare, [rows, columns]) = (spare_bytes(&shape), shape);
        let sizes = vec![constant(self.1 as usize), rows.clone(), columns.clone(), height.clone()];
        if self.0 == Use::Rows {
            // A whole panel is decoded for one of its rows.
            return Grid { tasks: height.clone(), work: height * &columns * 4, scratch: spare, sizes };
        }
        let decoded = (rows.div_ceil(&constant(PANEL)) * PANEL as i64).minimum(&constant(DECODED_ROWS));
        Grid {
            tasks: height.div_ceil(&constant(TASK_ROWS)) * columns.div_floor(&constant(GROUP)),
            // Decoding a weight takes about as long as eight multiplications, of which a cycle does sixteen.
            work: (height + 8) * &rows * columns.div_floor(&16.into()),
            scratch: spare + decoded * (4 * GROUP) as i64,
            sizes,
        }
    }
}
