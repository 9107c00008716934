//! One task of the matmul of a rounded input with quantised weights, and the choice of instructions for it.

use tensor_abi::quantization::{
    Block, GROUP, PANEL, PIECE, STATISTICS, TASK_COLUMNS, TASK_ROWS, TILE_ROWS, UNPACKED_BYTES,
};

use super::tile::{self, Panel, Pass};
use super::weights::Matrix;
use super::{buffer, dot, fastest};
#[allow(unused_imports, reason = "a target may have no extensions")]
use crate::simd::{Extension, Isa, Simd, Task};

/// The inner loops as one CPU runs them, for each quantisation in order.
pub(super) struct Code {
    /// How many panels `tiles` takes.
    panels: usize,
    single: [unsafe fn(&Pass); 8],
    tiles: [unsafe fn(&Pass); 8],
    unpack: unsafe fn(&'static Block, *const u8, usize, *mut u8),
}

macro_rules! code {
    ($dot:ty, $panels:literal, $attribute:meta) => {{
        #[$attribute]
        unsafe fn single<const Q: usize>(pass: &Pass) {
            tile::single::<$dot, Q>(pass)
        }
        #[$attribute]
        unsafe fn tiles<const Q: usize>(pass: &Pass) {
            tile::tiles::<$dot, Q, $panels>(pass)
        }
        #[$attribute]
        unsafe fn unpack(block: &'static Block, from: *const u8, groups: usize, to: *mut u8) {
            tile::unpack::<$dot>(block, from, groups, to)
        }
        Code {
            panels: $panels,
            single: [
                single::<0>,
                single::<1>,
                single::<2>,
                single::<3>,
                single::<4>,
                single::<5>,
                single::<6>,
                single::<7>,
            ],
            // Once they are unpacked, `Q4_K` and `Q5_K` are as `Q4_1` and `Q5_1`.
            tiles: [tiles::<0>, tiles::<1>, tiles::<2>, tiles::<3>, tiles::<4>, tiles::<1>, tiles::<3>, tiles::<7>],
            unpack,
        }
    }};
}

/// Slowest first: the least instruction set that each needs, and the extension.
pub(super) static CODES: &[(Isa, Option<Extension>, Code)] = &[
    #[cfg(test)]
    (Isa::Portable, None, code!(super::tests::EmulatedVnni, 2, inline(never))),
    (Isa::Portable, None, code!(dot::Plain, 1, inline(never))),
    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
    (Isa::Neon, None, code!(dot::Widening, 1, inline(never))),
    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
    (Isa::Neon, Some(Extension::DotProd), code!(dot::Sdot, 1, target_feature(enable = "dotprod"))),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    (Isa::Avx2, None, code!(dot::Pairs, 1, target_feature(enable = "avx2,fma,f16c"))),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    (Isa::Avx2, Some(Extension::AvxVnni), code!(dot::Vnni256, 1, target_feature(enable = "avx2,fma,f16c,avxvnni"))),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    (
        Isa::Avx512,
        Some(Extension::Avx512Vnni),
        code!(dot::Vnni512, 2, target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")),
    ),
];

/// A task is [`TASK_COLUMNS`] outputs of [`TASK_ROWS`] rows. Its loops are compiled once, here, and not into each program.
#[inline(always)]
pub unsafe fn quantized_product<S: Simd>(arguments: *const usize, task: *const Task) {
    run(fastest(CODES, S::ISA), arguments, &*task)
}

pub(super) unsafe fn run(code: &Code, arguments: *const usize, task: &Task) {
    let (matrix, height) = (Matrix::new(buffer(arguments, 2), arguments.add(4)), *arguments.add(7));
    let (block, number) = (matrix.quantization.block(), matrix.quantization as usize);
    let (count, across) = (matrix.rows.div_ceil(PANEL), matrix.rows.div_ceil(TASK_COLUMNS));
    let (top, own) = (task.index / across * TASK_ROWS, task.index % across);
    let (rows, input_stride) = (TASK_ROWS.min(height - top), matrix.columns / GROUP);
    let (spare, unpacked) = (task.scratch, task.scratch.wrapping_add(matrix.spare_bytes()));
    // A few rows wait for memory, which gives a core about a sixth more from two distant streams than from one (Zen 3).
    let is_few = rows < TILE_ROWS;
    let (numbers, together) = if is_few { ([own, own + across], 2) } else { ([2 * own, 2 * own + 1], code.panels) };

    for numbers in numbers.chunks(together).filter(|numbers| numbers[0] < count) {
        // With no columns there is still one piece, which writes the zeros.
        for start in (0..matrix.columns.max(1)).step_by(PIECE) {
            let columns = start..matrix.columns.min(start + PIECE);
            let (groups, mut upcoming) = (columns.len() / GROUP, (core::ptr::null(), 0));
            let mut panels = [Panel { weights: core::ptr::null(), column: 0, outputs: 0 }; 2];
            for (at, &number) in numbers.iter().enumerate() {
                // A panel past the end repeats the last one, and its sums are dropped.
                let (column, outputs) = (number.min(count - 1) * PANEL, matrix.rows.saturating_sub(number * PANEL));
                let mut weights = matrix.panel(column, &columns, spare);
                if !is_few {
                    let (to, bytes) = (
                        unpacked.add(at * groups * UNPACKED_BYTES),
                        columns.len() / block.elements * block.bytes * PANEL,
                    );
                    (code.unpack)(block, weights, groups, to);
                    (upcoming, weights) = ((weights.add(bytes), together * bytes), to);
                }
                panels[at] = Panel { weights, column, outputs };
            }
            let pass = |row: usize| Pass {
                codes: buffer::<i8>(arguments, 0).add(row * matrix.columns + start),
                statistics: buffer::<f32>(arguments, 1).add((row * input_stride + start / GROUP) * STATISTICS),
                input_stride,
                rows,
                groups,
                panels,
                upcoming,
                out: buffer::<f32>(arguments, 3).add(row * matrix.rows),
                out_stride: matrix.rows,
                accumulate: start > 0,
            };
            if is_few {
                (top..top + rows).for_each(|row| code.single[number](&pass(row)));
            } else {
                code.tiles[number](&pass(top));
            }
        }
    }
}
