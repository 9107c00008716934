//! What needs quantised weights as floats, a few at a time: rows by index, and the matmul with the transpose.

use tensor_abi::quantization::{DECODED_ROWS, GROUP, PANEL, STEPS, TASK_ROWS};

use super::buffer;
use super::weights::{Group, Matrix, Packed};
use crate::simd::{Isa, LANES, Simd, Task};

/// The rows of the result that are summed together. With one vector each they fill 12 of AVX2's 16 registers.
const SUMMED_ROWS: usize = 6;

/// Half of the group at `column`, in the panel that begins at `row`: a vector of the panel's rows for each column.
#[inline(always)]
unsafe fn decode<S: Simd>(matrix: &Matrix, row: usize, column: usize, spare: *mut u8) -> [S::Float; LANES] {
    let block = matrix.quantization.block();
    let (first, half) = (column & !(block.elements - 1), column % GROUP / LANES);
    let data = matrix.panel(row, &(first..first + block.elements), spare);
    let group = Packed::at(block, data, (column - first) / GROUP, true);
    let scale = Group::<S>::scale(group, half.min(block.parts() - 1));
    // Adding minus zero changes nothing, not even the sign of a zero.
    let bias = if block.has_minimum() { Group::<S>::scale(group, 1) } else { S::splat(-0.0) };
    let mut columns = [S::splat(0.0); LANES];
    for step in 0..STEPS / 2 {
        let codes = Group::<S>::codes(group, half * STEPS / 2 + step);
        for byte in 0..4 {
            let code = S::int_and(S::int_shr(codes, 8 * byte as u32), S::int_splat(0xff));
            let centred = S::from_int(S::int_sub(code, S::int_splat(block.zero as i32)));
            columns[4 * step + byte] = S::fma(scale, centred, bias);
        }
    }
    columns
}

/// The weights' row at each index. A task is an index.
#[inline(always)]
pub unsafe fn quantized_rows<S: Simd>(arguments: *const usize, task: *const Task) {
    let (matrix, Task { index, scratch, .. }) = (Matrix::new(buffer(arguments, 1), arguments.add(3)), *task);
    let row = *buffer::<i64>(arguments, 0).add(index) as usize;
    let out = buffer::<f32>(arguments, 2).add(index * matrix.columns);
    for column in (0..matrix.columns).step_by(LANES) {
        let columns = decode::<S>(&matrix, row / PANEL * PANEL, column, scratch);
        for at in 0..LANES {
            *out.add(column + at) = *columns.as_ptr().cast::<f32>().add(at * LANES + row % PANEL);
        }
    }
}

/// `[height, rows]` times the weights `[rows, columns]`. A task is one group of columns, for [`TASK_ROWS`] of the height.
#[inline(always)]
pub unsafe fn quantized_transposed<S: Simd>(arguments: *const usize, task: *const Task) {
    let (matrix, height) = (Matrix::new(buffer(arguments, 1), arguments.add(3)), *arguments.add(6));
    let (Task { index, scratch, .. }, groups) = (*task, matrix.columns / GROUP);
    let (top, left) = (index / groups * TASK_ROWS, index % groups * GROUP);
    let decoded = scratch.wrapping_add(matrix.spare_bytes()).cast::<f32>();
    // With no rows there is still one piece, which writes the zeros.
    for first in (0..matrix.rows.max(1)).step_by(DECODED_ROWS) {
        let depth = DECODED_ROWS.min(matrix.rows - first);
        for row in (0..depth).step_by(PANEL) {
            for column in (0..GROUP).step_by(LANES) {
                let mut square = decode::<S>(&matrix, first + row, left + column, scratch);
                S::transpose(&mut square);
                for at in 0..PANEL {
                    S::store(decoded.add((row + at) * GROUP + column), square[at]);
                }
            }
        }
        for row in (top..height.min(top + TASK_ROWS)).step_by(SUMMED_ROWS) {
            let (mut x, mut out) = ([core::ptr::null(); SUMMED_ROWS], [core::ptr::null_mut(); SUMMED_ROWS]);
            for r in 0..SUMMED_ROWS {
                // The last rows repeat one in place of those that they lack.
                let row = (row + r).min(height.min(top + TASK_ROWS) - 1);
                x[r] = buffer::<f32>(arguments, 0).add(row * matrix.rows + first).cast_const();
                out[r] = buffer::<f32>(arguments, 2).add(row * matrix.columns + left);
            }
            if const { matches!(S::ISA, Isa::Avx512) } {
                add_products::<S, 2>(x, decoded, depth, (out, 0), first > 0);
            } else {
                for column in (0..GROUP).step_by(LANES) {
                    add_products::<S, 1>(x, decoded, depth, (out, column), first > 0);
                }
            }
        }
    }
}

/// `V` vectors of each row of `out`, from `column` on.
#[inline(always)]
unsafe fn add_products<S: Simd, const V: usize>(
    x: [*const f32; SUMMED_ROWS],
    decoded: *const f32,
    depth: usize,
    (out, column): ([*mut f32; SUMMED_ROWS], usize),
    accumulate: bool,
) {
    let mut sums = [[S::splat(0.0); V]; SUMMED_ROWS];
    for step in 0..depth {
        for v in 0..V {
            let weights = S::load(decoded.add(step * GROUP + column + v * LANES));
            for r in 0..SUMMED_ROWS {
                sums[r][v] = S::fma(S::splat(*x[r].add(step)), weights, sums[r][v]);
            }
        }
    }
    // All are read before any is written, since a row may come twice.
    for r in 0..SUMMED_ROWS {
        for v in 0..V {
            if accumulate {
                sums[r][v] = S::add(S::load(out[r].add(column + v * LANES)), sums[r][v]);
            }
        }
    }
    for r in 0..SUMMED_ROWS {
        for v in 0..V {
            S::store(out[r].add(column + v * LANES), sums[r][v]);
        }
    }
}
