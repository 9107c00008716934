//! The matmul on a microcontroller: scalar loops over the operands in place, in a few hundred bytes of code.

use tensor_abi::{Axis, DType, Matrix, Product, Repr, Task};

use super::Epilogue;
use super::axis::pieces;
use super::element::{Bf16, Element, F16};
use crate::scratch::padded;

/// The results in a tile, which is part of one row.
pub(super) const TILE: usize = 64;
/// The elements of a left row that are held on the stack, and summed before they join the total.
const DEPTH: usize = 32;

#[inline(never)]
fn offset(axis: &Axis<isize>, index: usize) -> isize {
    let (index, [_, middle, last]) = (index as isize, axis.extents);
    let above = index / last;
    above / middle * axis.strides[0] + above % middle * axis.strides[1] + index % last * axis.strides[2]
}

#[inline(always)]
unsafe fn read(matrix: &Matrix<isize, *mut u8>, offset: isize) -> f32 {
    if matrix.dtype == DType::F32 { *matrix.data.cast::<f32>().offset(offset) } else { read_half(matrix, offset) }
}

#[inline(never)]
unsafe fn read_half(matrix: &Matrix<isize, *mut u8>, offset: isize) -> f32 {
    match matrix.dtype.repr() {
        Repr::F16 => (*matrix.data.cast::<F16>().offset(offset)).widen(),
        Repr::BF16 => (*matrix.data.cast::<Bf16>().offset(offset)).widen(),
        Repr::F32 | Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 | Repr::Bool => unreachable!(),
    }
}

pub(super) unsafe fn product(product: &Product<isize, *mut u8>, scratch: *mut f32, epilogue: Option<&Epilogue>) {
    let (m, k, n) = (product.m as usize, product.k as usize, product.n as usize);
    let (left, right) = (&product.left, &product.right);
    let mut terms = [(0.0, 0); DEPTH];
    for index in 0..product.batches as usize * m {
        let row = offset(&left.batch, index / m) + offset(&left.rows, index % m);
        let batch = offset(&right.batch, index / m);
        for columns in pieces(0..n, TILE) {
            let tile = product.output.map_or(scratch, |output| output.cast::<f32>().add(index * n + columns.start));
            for sum in pieces(0..k, DEPTH) {
                for (term, k) in terms.iter_mut().zip(sum.clone()) {
                    *term = (read(left, row + offset(&left.columns, k)), batch + offset(&right.rows, k));
                }
                for (j, column) in columns.clone().enumerate() {
                    let column = offset(&right.columns, column);
                    let terms = terms.iter().take(sum.len());
                    let part = terms.fold(0.0, |part, &(x, offset)| part + x * read(right, offset + column));
                    *tile.add(j) = if sum.start == 0 { part } else { *tile.add(j) + part };
                }
            }
            if let (None, Some(epilogue)) = (product.output, epilogue) {
                let (column, columns) = (columns.start, columns.len());
                epilogue(&Task { scratch: tile.cast(), index, rows: 1, column, columns, stride: padded(columns) });
            }
        }
    }
}
