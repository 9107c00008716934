//! Copies matrices whose columns are contiguous into ones whose rows are, through squares that are turned in registers.
#![allow(unsafe_op_in_unsafe_fn, reason = "every function here has the one contract of `transpose`")]

use core::ptr::with_exposed_provenance_mut;

use crate::simd::{LANES, Simd, Task};

/// An extent, with its strides in the operand and in the result.
#[repr(C)]
struct Run {
    extent: usize,
    from: isize,
    to: usize,
}

/// The arguments after the buffers.
#[repr(C)]
struct Sizes {
    task_rows: usize,
    task_columns: usize,
    rows: Run,
    columns: Run,
    outer: [Run; 3],
}

/// Takes the operand and the result, and then the sizes.
///
/// # Safety
///
/// The instruction set is available, and the arguments and the task are those of the compiler's grid.
#[inline(always)]
pub unsafe fn transpose<S: Simd>(arguments: *const usize, task: *const Task) {
    let [mut from, mut to] = (*arguments.cast::<[usize; 2]>()).map(with_exposed_provenance_mut::<f32>);
    let (Sizes { task_rows, task_columns, rows, columns, outer }, mut rest) =
        (&*arguments.add(2).cast(), (*task).index);
    // The task's number has a digit for each run. The columns vary fastest, as they do in the result.
    let mut digit = |extent: usize, each: usize| {
        let (blocks, number) = (extent.div_ceil(each), rest);
        rest /= blocks;
        number % blocks * each..extent.min((number % blocks + 1) * each)
    };
    let (own_columns, own_rows) = (digit(columns.extent, *task_columns), digit(rows.extent, *task_rows));
    for run in outer.iter().rev().filter(|run| run.extent > 1) {
        let at = digit(run.extent, 1).start;
        (from, to) = (from.wrapping_offset(at as isize * run.from), to.add(at * run.to));
    }
    for row in own_rows.clone().step_by(LANES) {
        for column in own_columns.clone().step_by(LANES) {
            let (height, width) = (LANES.min(own_rows.end - row), LANES.min(own_columns.end - column));
            let from = (from.offset(column as isize * columns.from).add(row).cast_const(), columns.from);
            let to = (to.add(row * rows.to + column), rows.to);
            // With constant sizes the square stays in registers.
            if height == LANES && width == LANES {
                square::<S>(from, to, LANES, LANES);
            } else {
                square::<S>(from, to, height, width);
            }
        }
    }
}

#[inline(always)]
unsafe fn square<S: Simd>(
    (from, across): (*const f32, isize),
    (to, down): (*mut f32, usize),
    height: usize,
    width: usize,
) {
    let mut vectors = [S::splat(0.0); LANES];
    for (column, vector) in vectors[..width].iter_mut().enumerate() {
        let from = from.offset(column as isize * across);
        *vector = if height == LANES { S::load(from) } else { S::load_partial(from, height) };
    }
    S::transpose(&mut vectors);
    for (row, &vector) in vectors[..height].iter().enumerate() {
        if width == LANES {
            S::store(to.add(row * down), vector)
        } else {
            S::store_partial(to.add(row * down), vector, width)
        }
    }
}
