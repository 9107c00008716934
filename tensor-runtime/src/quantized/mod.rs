//! Block-quantised weights on the host: making them from floats, expanding them, and the order of their bytes.
//!
//! The blocks of a matrix `weight` are a tensor `u8 [rows, blocks, bytes]` that is named after their quantisation, as in
//! `weight.q4_0`. A file has them row by row, as GGUF does. In memory the rows are interleaved.

mod block;
mod fit;

use tensor_abi::DType;
use tensor_abi::quantization::{Block, PANEL, Quantization};

use self::block::Order;
use crate::error::{Error, Result, error};
use crate::tensor::map::join;
use crate::tensor::{AnyTensor, Tensors};

/// If such a tensor holds blocks: the name of the matrix, and its quantisation.
pub(crate) fn recognize<'a>(name: &'a str, dtype: DType, shape: &[usize]) -> Option<(&'a str, Quantization)> {
    let (matrix, last) = name.rsplit_once('.').unwrap_or(("", name));
    let quantization = Quantization::ALL.iter().copied().find(|each| each.block().leaf == last)?;
    (dtype == DType::U8 && matches!(*shape, [_, _, bytes] if bytes == quantization.block().bytes))
        .then_some((matrix, quantization))
}

/// The shape of the blocks of a matrix.
pub(crate) fn blocks_shape(quantization: Quantization, shape: &[usize]) -> Result<[usize; 3]> {
    let Block { elements, bytes, .. } = *quantization.block();
    match *shape {
        [rows, columns] if columns % elements == 0 => Ok([rows, columns / elements, bytes]),
        _ => Err(error!(
            Shape,
            "{quantization} is for a matrix whose rows are whole blocks of {elements}, not {shape:?}"
        )),
    }
}

/// The shape of the matrix that blocks stand for.
pub(crate) fn matrix_shape(quantization: Quantization, blocks: &[usize]) -> [usize; 2] {
    [blocks[0], blocks[1].saturating_mul(quantization.block_size())]
}

/// Calls `copy(in_row, in_panel, bytes)` for each field of one row of a panel of `rows` rows.
#[inline(always)]
fn each_field(block: &Block, row_bytes: usize, [row, rows]: [usize; 2], mut copy: impl FnMut(usize, usize, usize)) {
    for first in (0..row_bytes).step_by(block.bytes) {
        block.halves().step_by(2).for_each(|field| copy(first + field, (first + field) * rows + 2 * row, 2));
        block.words().step_by(4).for_each(|field| copy(first + field, (first + field) * rows + 4 * row, 4));
    }
}

/// Blocks of this shape. `next_row` writes each row in turn, as a file has it.
pub(crate) fn from_rows(
    quantization: Quantization,
    shape: &[usize],
    next_row: &mut dyn FnMut(&mut [u8]) -> Result<()>,
) -> Result<AnyTensor> {
    AnyTensor::from_bytes(DType::U8, shape, |bytes| {
        if bytes.is_empty() {
            return Ok(());
        }
        let (block, mut line) = (quantization.block(), std::vec![0; shape[1] * shape[2]]);
        for panel in bytes.chunks_mut(PANEL * line.len()) {
            let rows = panel.len() / line.len();
            for row in 0..rows {
                next_row(&mut line)?;
                block::move_bits(block, &mut line, Order::Memory);
                each_field(block, line.len(), [row, rows], |from, to, size| {
                    panel[to..to + size].copy_from_slice(&line[from..from + size])
                });
            }
        }
        Ok(())
    })
}

/// Hands `take` each row in turn, as a file has it.
pub(crate) fn for_rows(quantization: Quantization, blocks: &AnyTensor, take: &mut dyn FnMut(&mut [u8])) {
    if blocks.is_empty() {
        return;
    }
    let (block, mut line) = (quantization.block(), std::vec![0; blocks.shape()[1] * blocks.shape()[2]]);
    for panel in blocks.as_bytes().chunks(PANEL * line.len()) {
        let rows = panel.len() / line.len();
        for row in 0..rows {
            each_field(block, line.len(), [row, rows], |to, from, size| {
                line[to..to + size].copy_from_slice(&panel[from..from + size])
            });
            block::move_bits(block, &mut line, Order::File);
            take(&mut line);
        }
    }
}

/// The blocks nearest to a matrix of floats.
pub(crate) fn quantize(quantization: Quantization, matrix: &AnyTensor) -> Result<AnyTensor> {
    if !matrix.dtype().is_float() {
        return Err(error!(Type, "only floats are quantised, not {}", matrix.dtype()));
    }
    let (block, shape) = (quantization.block(), blocks_shape(quantization, matrix.shape())?);
    let wide = matrix.to_dtype(DType::F32)?;
    let mut values = wide.elements::<f32>().chunks(block.elements);
    from_rows(quantization, &shape, &mut |line| {
        line.chunks_mut(block.bytes).zip(&mut values).try_for_each(|(bytes, values)| fit::fit(block, values, bytes))?;
        block::move_bits(block, line, Order::File);
        Ok(())
    })
}

/// The `f32` matrix that blocks stand for.
pub(crate) fn dequantize(quantization: Quantization, blocks: &AnyTensor) -> Result<AnyTensor> {
    let (block, mut matrix) =
        (quantization.block(), AnyTensor::zeros(DType::F32, &matrix_shape(quantization, blocks.shape()))?);
    let mut places = matrix.elements_mut::<f32>()?.chunks_mut(block.elements);
    for_rows(quantization, blocks, &mut |line| {
        block::move_bits(block, line, Order::Memory);
        line.chunks(block.bytes).zip(&mut places).for_each(|(bytes, values)| block::decode(block, bytes, values));
    });
    Ok(matrix)
}

/// Says which tensor an error is about.
pub(crate) fn about(name: &str, error: Error) -> Error {
    Error::new(error.kind(), format_args!("cannot quantise `{name}`: {error}"))
}

impl Tensors {
    /// Replaces the matrix of floats `name` by its blocks, which are named as their leaf is: `name.q4_0`.
    pub fn quantize(&mut self, name: &str, quantization: Quantization) -> Result<()> {
        let matrix = self.get(name).ok_or_else(|| error!(Name, "there is no tensor `{name}`"))?;
        let blocks = quantize(quantization, matrix).map_err(|error| about(name, error))?;
        self.remove(name);
        self.insert(&join(name, quantization.block().leaf), blocks);
        Ok(())
    }

    /// How the matrix `name` is quantised, if its blocks are here.
    pub fn quantization(&self, name: &str) -> Option<Quantization> {
        Quantization::ALL.iter().find_map(|each| {
            let leaf = join(name, each.block().leaf);
            self.get(&leaf).and_then(|blocks| Some(recognize(&leaf, blocks.dtype(), blocks.shape())?.1))
        })
    }

    /// Replaces the blocks of the quantised matrix `name` by its values, as `f32`.
    pub fn dequantize(&mut self, name: &str) -> Result<()> {
        let quantization =
            self.quantization(name).ok_or_else(|| error!(Name, "there is no quantised matrix `{name}`"))?;
        let leaf = join(name, quantization.block().leaf);
        let matrix = dequantize(quantization, self.tensor::<u8>(&leaf)?.as_any())?;
        self.remove(&leaf);
        self.insert(name, matrix);
        Ok(())
    }
}

/// The bytes that a file holds for the tensor `name`, if they are not its own.
#[cfg(feature = "files")]
pub(crate) fn in_file_order(name: &str, tensor: &AnyTensor) -> Option<std::vec::Vec<u8>> {
    let ((_, quantization), mut bytes) = (recognize(name, tensor.dtype(), tensor.shape())?, std::vec::Vec::new());
    bytes.reserve_exact(tensor.len());
    for_rows(quantization, tensor, &mut |line| bytes.extend_from_slice(line));
    Some(bytes)
}
