//! Factorisations and triangular solves, by `faer`. Each runs on the thread of its task.
//!
//! The arguments and the task of each are those that the `grid` of its file in `tensor_ir::routines::linalg` describes.

use std::mem::MaybeUninit;
use std::ptr::with_exposed_provenance_mut;
use std::slice::from_raw_parts_mut;

use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::cholesky_in_place;
use faer::linalg::lu::partial_pivoting::factor::lu_in_place;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place};
use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef, Par};
use tensor_abi::Task;

/// The side of the squares that a copy goes through, so that a transposing one uses each line of the cache whole.
const TILE: usize = 16;

/// Matrix number `index` of an operand with these strides of batch, row and column.
unsafe fn operand<'a>(start: usize, index: usize, [rows, columns]: [usize; 2], strides: [usize; 3]) -> MatRef<'a, f32> {
    let [batch, down, across] = strides.map(|stride| stride as isize);
    let first = with_exposed_provenance_mut::<f32>(start).wrapping_offset(index as isize * batch);
    // SAFETY: the caller's promise that the matrix lies inside the operand.
    unsafe { MatRef::from_raw_parts(first, rows, columns, down, across) }
}

/// Part number `index` of a result whose parts have `count` elements.
unsafe fn result<'a, T>(start: usize, index: usize, count: usize) -> &'a mut [T] {
    // SAFETY: the caller's promise that the part lies inside the result, and is this task's alone.
    unsafe { from_raw_parts_mut(with_exposed_provenance_mut::<T>(start).add(index * count), count) }
}

unsafe fn stack<'a>(task: &Task, bytes: usize) -> &'a mut MemStack {
    // SAFETY: the caller's promise that the task's scratch has so many bytes.
    MemStack::new(unsafe { from_raw_parts_mut(task.scratch.cast::<MaybeUninit<u8>>(), bytes) })
}

fn fill(mut matrix: MatMut<'_, f32>, element: impl Fn(usize, usize) -> f32) {
    let (rows, columns) = matrix.shape();
    for (top, left) in (0..rows).step_by(TILE).flat_map(|top| (0..columns).step_by(TILE).map(move |left| (top, left))) {
        for row in top..rows.min(top + TILE) {
            for column in left..columns.min(left + TILE) {
                matrix[(row, column)] = element(row, column);
            }
        }
    }
}

/// One task is one matrix. The result is stored by columns, as `faer` is fastest on.
///
/// # Safety
///
/// See the module.
pub unsafe extern "C" fn cholesky(arguments: *const usize, task: *const Task) {
    // SAFETY: the caller's promise.
    let (a, factor, stack) = unsafe {
        let (&[a, factor, n, scratch, batch, down, across], task) = (&*arguments.cast::<[usize; 7]>(), &*task);
        (operand(a, task.index, [n, n], [batch, down, across]), result(factor, task.index, n * n), stack(task, scratch))
    };
    let n = a.nrows();
    let mut matrix = MatMut::from_column_major_slice_mut(factor, n, n);
    fill(matrix.rb_mut(), |row, column| if row >= column { a[(row, column)] } else { 0.0 });
    if cholesky_in_place(matrix, Default::default(), Par::Seq, stack, Default::default()).is_err() {
        return factor.fill(f32::NAN);
    }
    // `faer` does not promise to leave the other triangle alone.
    for (number, column) in factor.chunks_mut(n.max(1)).enumerate() {
        column[..number].fill(0.0);
    }
}

/// One task is one matrix. The factors are stored by columns.
///
/// # Safety
///
/// See the module.
pub unsafe extern "C" fn lu(arguments: *const usize, task: *const Task) {
    // SAFETY: the caller's promise.
    let (a, factors, order, sign, stack) = unsafe {
        let &[a, factors, order, sign, n, scratch, batch, down, across] = &*arguments.cast::<[usize; 9]>();
        let (index, stack) = ((*task).index, stack(&*task, scratch));
        let a = operand(a, index, [n, n], [batch, down, across]);
        (a, result(factors, index, n * n), result::<i64>(order, index, n), result(sign, index, 1), stack)
    };
    let n = a.nrows();
    let mut matrix = MatMut::from_column_major_slice_mut(factors, n, n);
    fill(matrix.rb_mut(), |row, column| a[(row, column)]);
    let (mut rows, stack) = stack.make_with(2 * n, |_| 0u32);
    let (rows, inverse) = rows.split_at_mut(n);
    let swaps = lu_in_place(matrix, rows, inverse, Par::Seq, stack, Default::default()).0.transposition_count;
    for (row, &source) in order.iter_mut().zip(&*rows) {
        *row = source.into();
    }
    sign[0] = if swaps % 2 == 0 { 1f32 } else { -1.0 };
}

/// One task is `width` columns of one solution.
///
/// # Safety
///
/// See the module.
pub unsafe extern "C" fn solve_triangular(arguments: *const usize, task: *const Task) {
    // SAFETY: the caller's promise, and no other task has these columns.
    let (mut a, b, mut x, is_upper, is_unit) = unsafe {
        let &[a, b, x, n, m, width, is_upper, is_unit] = &*arguments.cast::<[usize; 8]>();
        let &[a_strides, b_strides] = &*arguments.add(8).cast::<[[usize; 3]; 2]>();
        let (index, first) = ((*task).index / m.div_ceil(width), (*task).index % m.div_ceil(width) * width);
        let (width, x) =
            (width.min(m - first), with_exposed_provenance_mut::<f32>(x).wrapping_add(index * n * m + first));
        let (a, b) = (operand(a, index, [n, n], a_strides), operand(b, index, [n, m], b_strides).subcols(first, width));
        (a, b, MatMut::from_raw_parts_mut(x, n, width, m as isize, 1), is_upper == 1, is_unit == 1)
    };
    if !is_unit && (0..a.nrows()).any(|at| a[(at, at)] == 0.0) {
        return fill(x, |_, _| f32::NAN);
    }
    fill(x.rb_mut(), |row, column| b[(row, column)]);
    // An upper triangle is a lower one, seen from its other corner.
    if is_upper {
        (a, x) = (a.reverse_rows_and_cols(), x.reverse_rows_mut());
    }
    if is_unit {
        solve_unit_lower_triangular_in_place(a, x, Par::Seq);
    } else {
        solve_lower_triangular_in_place(a, x, Par::Seq);
    }
}
