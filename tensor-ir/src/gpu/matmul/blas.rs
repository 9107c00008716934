//! Which matmuls go to cuBLAS, and how it is told of them.

use tensor_abi::{Axis, DType, MAX_RUNS, Matrix, Product};

use super::FEW_VECTORS;
use crate::dim::Dim;
use crate::gpu::build::Context;
use crate::gpu::program::Gemm;
use crate::options::Precision;

/// In multiplications. On an H100 our `f32` tiles were as fast as cuBLAS below this size, and reached 0.88 of it at
/// 4096 cubed. On tensor cores they reached only a quarter to a half of it there, so it takes over sooner.
const LEAST_IN_F32: i64 = 1 << 30;
const LEAST_ON_TENSOR_CORES: i64 = 1 << 28;

/// Whether a matmul of `[batches, m, k, n]` is so large that cuBLAS repays the separate launch of its epilogue.
pub fn is_worthwhile(context: Context, precision: Precision, sizes: [&Dim; 4]) -> bool {
    if !context.hardware.blas {
        return false;
    }
    let [batches, m, k, n] = sizes.map(|size| context.sizes.bound(size));
    let multiplications = [m, k, n].into_iter().fold(batches, i64::saturating_mul);
    let least = if precision == Precision::F32 { LEAST_IN_F32 } else { LEAST_ON_TENSOR_CORES };
    m.min(n).min(k) > 4 * FEW_VECTORS && multiplications >= least
}

/// The stride of an axis of one run.
fn stride(axis: &Axis<Dim>) -> Option<&Dim> {
    axis.extents[..MAX_RUNS - 1].iter().all(|extent| extent.is(1)).then_some(&axis.strides[MAX_RUNS - 1])
}

/// Whether a matrix is column-major, its leading dimension and its batch stride, if cuBLAS can read it.
fn layout<P>(matrix: &Matrix<Dim, P>) -> Option<(bool, Dim, Dim)> {
    let (batch, rows, columns) = (stride(&matrix.batch)?, stride(&matrix.rows)?, stride(&matrix.columns)?);
    let (is_transposed, leading, line) = match (rows.is(1), columns.is(1)) {
        (_, true) => (false, rows, &matrix.columns),
        (true, _) => (true, columns, &matrix.rows),
        _ => return None,
    };
    let batch = if matrix.batch.extents[MAX_RUNS - 1].is(1) { Dim::ZERO } else { batch.clone() };
    (line.extents[MAX_RUNS - 1].at_most(leading) && batch.is_non_negative())
        .then(|| (is_transposed, leading.clone(), batch))
}

/// The call that computes `matmul` to a contiguous `result`, and its words. Its A is the right operand, since a
/// row-major matmul is the column-major matmul of the operands swapped.
pub fn gemm<P>(
    context: Context,
    precision: Precision,
    matmul: &Product<Dim, P>,
    result: DType,
) -> Option<(Gemm, Vec<Dim>)> {
    let Product { batches, m, k, n, left, right, .. } = matmul;
    let is_supported = match (left.dtype, right.dtype) {
        (DType::F32, DType::F32) => result == DType::F32,
        (DType::BF16, DType::BF16) => precision == Precision::Bf16,
        _ => false,
    };
    let (a, b) = (layout(right)?, layout(left)?);
    if !is_supported || !is_worthwhile(context, precision, [batches, m, k, n]) {
        return None;
    }
    let tf32 = precision != Precision::F32 && left.dtype == DType::F32;
    let words = [n, m, k, &a.1, &b.1, n, &a.2, &b.2, &(m * n), batches].map(Dim::clone);
    Some((Gemm { transposed: [a.0, b.0], operands: left.dtype, result, tf32 }, words.into()))
}
