//! The inner loops of the matmul: rows of the rounded input against panels of weights.

use tensor_abi::quantization::{Block, GROUP, PANEL, Quantization, STATISTICS, STEPS, TILE_ROWS, UNPACKED_BYTES};

use super::dot::{Dot, Float, Int};
use super::weights::{Group, Packed};
use crate::simd::{Arithmetic, LANES, Simd};

const CACHE_LINE: usize = 64;
/// How far ahead of a single row the weights are fetched. The CPU's own prefetching stops at each page.
const PREFETCH_BYTES: usize = 1536;

/// Some columns of some rows of the input, against the same columns of the weights.
#[derive(Clone, Copy)]
pub struct Pass {
    pub codes: *const i8,
    pub statistics: *const f32,
    /// The groups from one row of the input to the next.
    pub input_stride: usize,
    pub rows: usize,
    pub groups: usize,
    /// [`single`] takes both, and [`tiles`] may take only the first.
    pub panels: [Panel; 2],
    /// The weights that will be unpacked next, and their bytes. They need not be valid.
    pub upcoming: (*const u8, usize),
    pub out: *mut f32,
    pub out_stride: usize,
    /// Whether to go on from the sums that `out` holds.
    pub accumulate: bool,
}

#[derive(Clone, Copy)]
pub struct Panel {
    /// Its blocks for [`single`], and its unpacked groups for [`tiles`].
    pub weights: *const u8,
    /// Its first column of the result, and how many follow from there. It has at most [`PANEL`] of them.
    pub column: usize,
    pub outputs: usize,
}

/// A group after [`unpack`].
#[derive(Clone, Copy)]
struct Unpacked(*const f32);

impl<S: Simd> Group<S> for Unpacked {
    #[inline(always)]
    unsafe fn codes(self, step: usize) -> S::Int {
        S::load_int(self.0.add(step * LANES).cast())
    }

    #[inline(always)]
    unsafe fn scale(self, which: usize) -> S::Float {
        S::load(self.0.add((STEPS + which) * LANES))
    }
}

/// Gives each code of a panel's `groups` a byte, and each scale a float.
#[inline(always)]
pub unsafe fn unpack<D: Dot>(block: &'static Block, from: *const u8, groups: usize, to: *mut u8) {
    for number in 0..groups {
        let (group, to) = (Packed::at(block, from, number, D::UNSIGNED), to.add(number * UNPACKED_BYTES).cast::<f32>());
        for step in 0..STEPS {
            D::S::store_int(to.add(step * LANES).cast(), Group::<D::S>::codes(group, step));
        }
        for which in 0..2 {
            D::S::store(to.add((STEPS + which) * LANES), Group::<D::S>::scale(group, which));
        }
    }
}

/// One row against two panels, which are unpacked in registers as they stream in. `Q` is the quantisation's number.
#[inline(always)]
pub unsafe fn single<D: Dot, const Q: usize>(pass: &Pass) {
    let block = const { Quantization::ALL[Q].block() };
    let group_bytes = block.bytes * PANEL / block.groups();
    let mut sums = [start::<D::S>(pass, 0, 0), start::<D::S>(pass, 0, 1)];
    for number in 0..pass.groups {
        for (sum, Panel { weights, .. }) in sums.iter_mut().zip(pass.panels) {
            for line in 0..group_bytes.div_ceil(CACHE_LINE) {
                D::S::prefetch_to_l2(weights.wrapping_add(number * group_bytes + line * CACHE_LINE + PREFETCH_BYTES));
            }
            let group = Packed::at(block, weights, number, D::UNSIGNED);
            [[*sum]] = Tile::<D, _, Q, 1, 1>::add([[*sum]], [group], pass, [number]);
        }
    }
    finish::<D::S>(pass, 0, 0, sums[0]);
    finish::<D::S>(pass, 0, 1, sums[1]);
}

/// Any number of rows against `V` unpacked panels.
#[inline(always)]
pub unsafe fn tiles<D: Dot, const Q: usize, const V: usize>(pass: &Pass) {
    let (mut upcoming, bytes) = pass.upcoming;
    let bytes_per_group = bytes.div_ceil((pass.rows.div_ceil(TILE_ROWS) * pass.groups).max(1));
    for first in (0..pass.rows).step_by(TILE_ROWS) {
        let (mut inputs, mut sums) = ([0; TILE_ROWS], [[D::S::splat(0.0); V]; TILE_ROWS]);
        for r in 0..TILE_ROWS {
            // The last tile repeats a row in place of those that it lacks.
            let row = (first + r).min(pass.rows - 1);
            inputs[r] = row * pass.input_stride;
            for v in 0..V {
                sums[r][v] = start::<D::S>(pass, row, v);
            }
        }
        for number in 0..pass.groups {
            D::S::prefetch(upcoming);
            upcoming = upcoming.wrapping_add(bytes_per_group);
            let mut groups = [Unpacked(core::ptr::null()); V];
            for v in 0..V {
                groups[v] = Unpacked(pass.panels[v].weights.add(number * UNPACKED_BYTES).cast());
            }
            sums = Tile::<D, _, Q, TILE_ROWS, V>::add(sums, groups, pass, inputs);
            for input in &mut inputs {
                *input += 1;
            }
        }
        for r in 0..TILE_ROWS {
            for v in 0..V {
                finish::<D::S>(pass, (first + r).min(pass.rows - 1), v, sums[r][v]);
            }
        }
    }
}

/// One group of each of `V` panels times one group of each of `R` rows, in the making.
struct Tile<'a, D: Dot, G, const Q: usize, const R: usize, const V: usize> {
    pass: &'a Pass,
    groups: [G; V],
    /// The number of each row's group.
    inputs: [usize; R],
    /// The sums of the last few steps, and of those before them that share their scale.
    recent: [[Int<D>; V]; R],
    dots: [[Int<D>; V]; R],
    sums: [[Float<D>; V]; R],
}

impl<'a, D: Dot, G: Group<D::S>, const Q: usize, const R: usize, const V: usize> Tile<'a, D, G, Q, R, V> {
    const BLOCK: &'static Block = Quantization::ALL[Q].block();
    const IS_NARROW: bool = D::NARROW && Self::BLOCK.bits < 8;
    /// The steps that share a scale.
    const PART: usize = STEPS / Self::BLOCK.parts();
    /// The steps of `recent`. Each adds up to `2 * 127 * (2^bits - 1)` to a narrow sum.
    const RUN: usize = if Self::IS_NARROW { 128 >> Self::BLOCK.bits } else { Self::PART };

    /// Adds the products to `sums`. The steps are written out, so that every shift and offset is a constant.
    #[inline(always)]
    unsafe fn add(sums: [[Float<D>; V]; R], groups: [G; V], pass: &'a Pass, inputs: [usize; R]) -> [[Float<D>; V]; R] {
        let zeros = [[D::S::int_splat(0); V]; R];
        let mut tile = Self { pass, groups, inputs, recent: zeros, dots: zeros, sums };
        tile.step::<0>();
        tile.step::<1>();
        tile.step::<2>();
        tile.step::<3>();
        tile.step::<4>();
        tile.step::<5>();
        tile.step::<6>();
        tile.step::<7>();
        tile.sums
    }

    #[inline(always)]
    unsafe fn step<const STEP: usize>(&mut self) {
        for v in 0..V {
            let codes = self.groups[v].codes(STEP);
            for r in 0..R {
                let four = self.pass.codes.add(self.inputs[r] * GROUP + 4 * STEP).cast::<i32>().read_unaligned();
                self.recent[r][v] = D::pin(D::add(self.recent[r][v], codes, four, Self::BLOCK.bits));
            }
        }
        if const { (STEP + 1).is_multiple_of(Self::RUN) } {
            for r in 0..R {
                for v in 0..V {
                    let recent = core::mem::replace(&mut self.recent[r][v], D::S::int_splat(0));
                    self.dots[r][v] =
                        D::S::int_add(self.dots[r][v], if Self::IS_NARROW { D::widen(recent) } else { recent });
                }
            }
        }
        if const { (STEP + 1).is_multiple_of(Self::PART) } {
            self.scale(STEP / Self::PART);
        }
    }

    /// Moves `dots` into `sums`.
    #[inline(always)]
    unsafe fn scale(&mut self, part: usize) {
        for v in 0..V {
            let scale = self.groups[v].scale(part);
            for r in 0..R {
                let (statistics, sum) = (self.pass.statistics.add(self.inputs[r] * STATISTICS), &mut self.sums[r][v]);
                let mut dot = D::S::from_int(core::mem::replace(&mut self.dots[r][v], D::S::int_splat(0)));
                if const { Self::BLOCK.has_minimum() } {
                    *sum = D::S::fma(self.groups[v].scale(1), D::S::splat(*statistics.add(1)), *sum);
                } else if const { Self::BLOCK.bits < 8 || D::UNSIGNED } {
                    // Both are whole numbers below 2^24, so this is exact.
                    dot = D::S::sub(dot, D::S::splat(*statistics.add(2 + part)));
                }
                *sum = D::S::fma(dot, D::S::mul(scale, D::S::splat(*statistics)), *sum);
            }
        }
    }
}

#[inline(always)]
unsafe fn start<S: Simd>(pass: &Pass, row: usize, panel: usize) -> S::Float {
    let at = pass.out.wrapping_add(row * pass.out_stride + pass.panels[panel].column);
    match pass.panels[panel].outputs {
        _ if !pass.accumulate => S::splat(0.0),
        LANES.. => S::load(at),
        count => S::load_partial(at, count),
    }
}

#[inline(always)]
unsafe fn finish<S: Simd>(pass: &Pass, row: usize, panel: usize, sums: S::Float) {
    let at = pass.out.wrapping_add(row * pass.out_stride + pass.panels[panel].column);
    match pass.panels[panel].outputs {
        LANES.. => S::store(at, sums),
        count => S::store_partial(at, sums, count),
    }
}
