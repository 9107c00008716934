//! The exact matmul of two matrices of bytes, each signed or not, at any strides.
//!
//! A task packs a piece of each operand into words of four steps of the sum. The instructions take the left one signed,
//! and the right one as [`Dot::UNSIGNED`] says. An operand of the other kind has its top bit flipped, which shifts every
//! element by 128, and the sums start from what undoes that: `(a + x) (b + y) = a b + y a + x (b + y)`.

use core::ops::Range;

use tensor_abi::quantization::byte_matmul::{DEPTH, TASK_COLUMNS, TASK_ROWS, WORD};

use super::dot::{self, Dot, Int};
use super::{buffer, fastest};
#[allow(unused_imports, reason = "a target may have no extensions")]
use crate::simd::{Arithmetic, Extension, Isa, LANES, Portable, Simd, Task};

/// How many rows ahead the right operand is fetched. A task reads one line of each, which the CPU does not foresee.
const PREFETCH_ROWS: isize = 32;

/// The arguments after the buffers.
#[repr(C)]
struct Sizes {
    m: usize,
    k: usize,
    n: usize,
    left: Matrix,
    right: Matrix,
}

/// Whether its elements are `i8`, and its strides.
#[repr(C)]
struct Matrix {
    is_signed: usize,
    batch: isize,
    row: isize,
    column: isize,
}

impl Matrix {
    /// What to exclusive-or each byte with to make it `signed` or not, and what must then be added to get it back.
    fn conversion(&self, signed: bool) -> (u8, i32) {
        match (self.is_signed == 1, signed) {
            (false, true) => (0x80, 128),
            (true, false) => (0x80, -128),
            _ => (0, 0),
        }
    }
}

type Code = unsafe fn(*const usize, &Task);

/// A tile is `$rows` by `$vectors`, as the registers allow.
macro_rules! code {
    ($dot:ty, $rows:literal, $vectors:literal, $attribute:meta) => {{
        #[$attribute]
        unsafe fn code(arguments: *const usize, task: &Task) {
            run::<$dot, $rows, $vectors>(arguments, task)
        }
        code
    }};
}

/// Slowest first: the least instruction set that each needs, and the extension.
pub(super) static CODES: &[(Isa, Option<Extension>, Code)] = &[
    #[cfg(test)]
    (Isa::Portable, None, code!(super::tests::EmulatedVnni, 6, 4, inline(never))),
    (Isa::Portable, None, code!(dot::Words<Portable>, 2, 1, inline(never))),
    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
    (Isa::Neon, None, code!(dot::Words<crate::simd::Neon>, 2, 1, inline(never))),
    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
    (Isa::Neon, Some(Extension::DotProd), code!(dot::Sdot, 6, 1, target_feature(enable = "dotprod"))),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    (Isa::Avx2, None, code!(dot::Halves, 4, 1, target_feature(enable = "avx2,fma,f16c"))),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    (Isa::Avx2, Some(Extension::AvxVnni), code!(dot::Vnni256, 6, 1, target_feature(enable = "avx2,fma,f16c,avxvnni"))),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    (
        Isa::Avx512,
        Some(Extension::Avx512Vnni),
        code!(
            dot::Vnni512,
            6,
            4,
            target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
        ),
    ),
];

/// Takes the two operands and the result, and then the sizes. Its loops are compiled once, here.
#[inline(always)]
pub unsafe fn byte_matmul<S: Simd>(arguments: *const usize, task: *const Task) {
    fastest(CODES, S::ISA)(arguments, &*task)
}

#[inline(always)]
unsafe fn run<D: Dot, const R: usize, const V: usize>(arguments: *const usize, task: &Task) {
    let &Sizes { m, k, n, ref left, ref right } = &*arguments.add(3).cast();
    let (down, across) = (m.div_ceil(TASK_ROWS), n.div_ceil(TASK_COLUMNS));
    let batch = task.index / (down * across);
    let (top, first) = (task.index / across % down * TASK_ROWS, task.index % across * TASK_COLUMNS);
    let (height, width) = (TASK_ROWS.min(m - top), TASK_COLUMNS.min(n - first));
    let a = buffer::<u8>(arguments, 0).wrapping_offset(batch as isize * left.batch + top as isize * left.row);
    let b = buffer::<u8>(arguments, 1).wrapping_offset(batch as isize * right.batch + first as isize * right.column);
    let out = buffer::<i32>(arguments, 2).add((batch * m + top) * n + first);
    let ((a_flip, a_shift), (b_flip, b_shift)) = (left.conversion(true), right.conversion(!D::UNSIGNED));

    // With no steps there is still one piece, which writes the zeros.
    for start in (0..k.max(1)).step_by(DEPTH) {
        let steps = start..k.min(start + DEPTH);
        let words = steps.len().div_ceil(WORD);
        let (panel, inputs) = (task.scratch.cast::<i32>(), task.scratch.cast::<i32>().add(words * TASK_COLUMNS));
        pack_panel::<D::S>(b, right, &steps, width, b_flip, panel);
        let mut row_terms = [0; TASK_ROWS];
        for (row, term) in row_terms[..height].iter_mut().enumerate() {
            let from = a.wrapping_offset(row as isize * left.row + start as isize * left.column);
            let to = core::slice::from_raw_parts_mut(inputs.add(row * words).cast::<u8>(), words * WORD);
            pack_row(from, left.column, steps.len(), a_flip, to);
            if b_shift != 0 {
                let sum: i32 = to.iter().map(|&byte| i32::from(byte as i8)).sum();
                *term = b_shift * (sum + a_shift * steps.len() as i32);
            }
        }
        for column in (0..width).step_by(V * LANES) {
            let (panel, mut column_terms) = (panel.add(column), [D::S::int_splat(0); V]);
            for word in 0..if a_shift == 0 { 0 } else { words } {
                for v in 0..V {
                    let codes = D::S::load_int(panel.add(word * TASK_COLUMNS + v * LANES));
                    column_terms[v] = D::add(column_terms[v], codes, i32::from_ne_bytes([1; WORD]), 8);
                }
            }
            for top in (0..height).step_by(R) {
                // The last tile repeats a row in place of those that it lacks.
                let rows: [usize; R] = core::array::from_fn(|r| (top + r).min(height - 1));
                let mut sums = [column_terms; R];
                for r in 0..R {
                    for v in 0..V {
                        let column_term = D::S::int_mul(column_terms[v], D::S::int_splat(a_shift));
                        sums[r][v] = D::S::int_add(column_term, D::S::int_splat(row_terms[rows[r]]));
                    }
                }
                sums = tile::<D, R, V>(sums, rows.map(|row| inputs.add(row * words).cast_const()), panel, words);
                for r in 0..R {
                    for v in 0..V {
                        let (at, count) = (column + v * LANES, width.saturating_sub(column + v * LANES));
                        if top + r < height && count > 0 {
                            write::<D::S>(out.add(rows[r] * n + at).cast(), sums[r][v], count, start > 0);
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn tile<D: Dot, const R: usize, const V: usize>(
    mut sums: [[Int<D>; V]; R],
    rows: [*const i32; R],
    panel: *const i32,
    words: usize,
) -> [[Int<D>; V]; R] {
    for word in 0..words {
        let mut codes = [D::S::int_splat(0); V];
        for v in 0..V {
            codes[v] = D::S::load_int(panel.add(word * TASK_COLUMNS + v * LANES));
        }
        for r in 0..R {
            for v in 0..V {
                sums[r][v] = D::add(sums[r][v], codes[v], *rows[r].add(word), 8);
            }
        }
    }
    sums
}

/// Stores up to a vector of sums, or adds them to those that are there.
#[inline(always)]
unsafe fn write<S: Simd>(to: *mut f32, mut sums: S::Int, count: usize, adds: bool) {
    if adds {
        sums = S::int_add(sums, S::to_bits(if count < LANES { S::load_partial(to, count) } else { S::load(to) }));
    }
    if count < LANES { S::store_partial(to, S::from_bits(sums), count) } else { S::store(to, S::from_bits(sums)) }
}

/// Copies `count` bytes, and fills the rest of `to` with zeros.
#[inline(always)]
unsafe fn pack_row(from: *const u8, stride: isize, count: usize, flip: u8, to: &mut [u8]) {
    let (own, padding) = to.split_at_mut(count);
    // With a stride that it knows, the compiler makes vectors of the loop.
    if stride == 1 {
        own.iter_mut().enumerate().for_each(|(at, byte)| *byte = *from.add(at) ^ flip);
    } else {
        own.iter_mut().enumerate().for_each(|(at, byte)| *byte = *from.offset(at as isize * stride) ^ flip);
    }
    padding.iter_mut().for_each(|byte| *byte = 0);
}

/// Writes `[words, TASK_COLUMNS]`, with zeros past the last step and the last column.
#[inline(always)]
unsafe fn pack_panel<S: Simd>(
    from: *const u8,
    matrix: &Matrix,
    steps: &Range<usize>,
    width: usize,
    flip: u8,
    to: *mut i32,
) {
    let (&Matrix { row: down, column: across, .. }, flips) = (matrix, u32::from_ne_bytes([flip; WORD]));
    for (word, step) in steps.clone().step_by(WORD).enumerate() {
        let (from, count) = (from.offset(step as isize * down), WORD.min(steps.end - step));
        let to = &mut *to.add(word * TASK_COLUMNS).cast::<[u32; TASK_COLUMNS]>();
        if count == WORD && across == 1 && width == TASK_COLUMNS {
            let rows = [0, 1, 2, 3].map(|row| &*from.offset(row * down).cast::<[u8; TASK_COLUMNS]>());
            rows.iter().for_each(|row| S::prefetch(row.as_ptr().wrapping_offset(PREFETCH_ROWS * down)));
            *to = core::array::from_fn(|column| {
                let byte = |row: usize| u32::from(rows[row][column]) << (8 * row);
                (byte(0) | byte(1) | byte(2) | byte(3)).to_le() ^ flips
            });
            continue;
        }
        *to = [0; TASK_COLUMNS];
        for (column, word) in to[..width].iter_mut().enumerate() {
            let (from, mut bytes) = (from.offset(column as isize * across), [0; WORD]);
            *word = if count == WORD && down == 1 {
                from.cast::<u32>().read_unaligned() ^ flips
            } else {
                pack_row(from, down, count, flip, &mut bytes);
                u32::from_ne_bytes(bytes)
            };
        }
    }
}
