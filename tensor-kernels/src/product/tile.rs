//! The inner loop: a tile of sums kept in registers.
//!
//! Each step broadcasts one element from each of a few rows of the left operand, and loads a few vectors of the right.
//! The left is reached through tables of offsets, so no layout of it needs packing. Each sum is a chain of fused
//! multiply-adds in the order of the steps, whatever the tile's shape.

use crate::per_isa;
use crate::simd::{Isa, LANES, PerIsa, Simd};

/// The height of a full tile.
pub(crate) const TILE_ROWS: usize = 6;
/// With one register to a row, six sums would not hide the latency of a multiply-add.
const NARROW_ROWS: usize = 8;

/// The width of a full tile: 24 of the 32 registers of AVX-512 and NEON, 12 of AVX2's 16.
pub(crate) const fn panel_width(isa: Isa) -> usize {
    if matches!(isa, Isa::Avx512) { 4 * LANES } else { LANES }
}

/// `out[i, j] = sum(left[rows[i] + steps[k]] * right[k, j])` for `j` below `columns`.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub left: *const f32,
    pub rows: &'a [isize],
    pub steps: &'a [isize],
    pub right: Panels,
    pub columns: usize,
    pub out: *mut f32,
    pub out_stride: isize,
    /// Whether to add to what `out` holds.
    pub accumulate: bool,
}

/// A right operand. Each row can be read in whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub data: *const f32,
    /// From one row to the next.
    pub stride: isize,
    /// From one [`panel_width`] of columns to the next.
    pub panel_stride: isize,
}

impl Panels {
    pub fn row_major(isa: Isa, data: *const f32, stride: isize) -> Self {
        Self { data, stride, panel_stride: panel_width(isa) as isize }
    }
}

impl Block<'_> {
    /// # Safety
    ///
    /// `isa` is available, and every element described is valid.
    pub unsafe fn multiply(&self, isa: Isa) {
        let width = panel_width(isa);
        let wide = (self.columns.next_multiple_of(LANES) & !(width - 1)).min(self.columns);
        if wide > 0 {
            Self { columns: wide, ..*self }.multiply_panels(isa, width / LANES);
        }
        if wide < self.columns {
            let panels = (wide >> width.trailing_zeros()) as isize;
            let right =
                Panels { data: self.right.data.wrapping_offset(panels * self.right.panel_stride), ..self.right };
            let rest = Self { right, columns: self.columns - wide, out: self.out.add(wide), ..*self };
            rest.multiply_panels(isa, rest.columns.div_ceil(LANES));
        }
    }

    #[inline]
    unsafe fn multiply_panels(mut self, isa: Isa, vectors: usize) {
        let narrow = isa == Isa::Avx512 && vectors == 1;
        let mut rows = self.rows;
        while !rows.is_empty() {
            // Two tiles of middling height beat a full one and a very low one.
            let (height, count) = match rows.len() {
                count @ 8.. if narrow => (NARROW_ROWS, count - count % NARROW_ROWS),
                count @ ..=TILE_ROWS => (count, count),
                7 => (4, 4),
                8 => (4, 8),
                count if matches!(count % TILE_ROWS, 1 | 2) => (TILE_ROWS, count - count % TILE_ROWS - TILE_ROWS),
                count => (TILE_ROWS, count - count % TILE_ROWS),
            };
            (self.rows, rows) = rows.split_at(count);
            let tiles = if height == NARROW_ROWS { &NARROW } else { &TILES[height - 1][vectors - 1] };
            tiles.get(isa)(&self);
            self.out = self.out.wrapping_offset(count as isize * self.out_stride);
        }
    }
}

type Tiles = PerIsa<unsafe extern "C" fn(&Block)>;

macro_rules! table {
    ($($rows:tt)*) => { [$([shape!($rows, 1), shape!($rows, 2), shape!($rows, 3), shape!($rows, 4)]),*] };
}
macro_rules! shape {
    ($rows:tt, $vectors:tt) => { per_isa!(tiles[$rows, $vectors](block: &Block)) };
}

static TILES: [[Tiles; 4]; TILE_ROWS] = table!(1 2 3 4 5 6);
static NARROW: Tiles = shape!(NARROW_ROWS, 1);

/// Covers a block whose rows divide into `R`, and whose padded columns into `V` vectors.
#[inline(always)]
unsafe fn tiles<S: Simd, const R: usize, const V: usize>(block: &Block) {
    if const { !matches!(S::ISA, Isa::Avx512) && (V > 1 || R > TILE_ROWS) } {
        return;
    }
    let mut out = block.out;
    let (strips, _) = block.rows.as_chunks::<R>();
    // The next strip is fetched while this one is multiplied, which lets the left stream from memory.
    let ahead = (block.rows[R - 1] - block.rows[R.saturating_sub(2)]).wrapping_mul(R as isize);
    for strip in strips {
        let mut rows = [block.left; R];
        for i in 0..R {
            rows[i] = block.left.wrapping_offset(strip[i]);
        }
        let (mut right, mut column) = (block.right.data, 0);
        while column < block.columns {
            let sums = sums::<S, R, V>(rows, block.steps, ahead, right, block.right.stride);
            let last = (block.columns - column - (V - 1) * LANES).min(LANES);
            if last == LANES {
                write::<S, R, V>(sums, out.add(column), block, None);
            } else {
                write::<S, R, V>(sums, out.add(column), block, Some(last));
            }
            right = right.wrapping_offset(block.right.panel_stride);
            column += V * LANES;
        }
        out = out.wrapping_offset(R as isize * block.out_stride);
    }
}

#[inline(always)]
unsafe fn sums<S: Simd, const R: usize, const V: usize>(
    rows: [*const f32; R],
    steps: &[isize],
    ahead: isize,
    mut right: *const f32,
    stride: isize,
) -> [[S::Float; V]; R] {
    let mut sums = [[S::splat(0.0); V]; R];
    for line in steps.chunks(LANES) {
        for row in rows {
            S::prefetch(row.wrapping_offset(line[0].wrapping_add(ahead)).cast());
        }
        for &step in line {
            let mut vectors = [S::splat(0.0); V];
            for v in 0..V {
                vectors[v] = S::load(right.add(v * LANES));
            }
            for i in 0..R {
                let x = S::splat(*rows[i].wrapping_offset(step));
                for v in 0..V {
                    sums[i][v] = S::fma(x, vectors[v], sums[i][v]);
                }
            }
            right = right.wrapping_offset(stride);
        }
    }
    sums
}

/// `last` is the width of the last vector, if it is partial.
#[inline(always)]
unsafe fn write<S: Simd, const R: usize, const V: usize>(
    mut sums: [[S::Float; V]; R],
    out: *mut f32,
    block: &Block,
    last: Option<usize>,
) {
    let stride = block.out_stride;
    if block.accumulate {
        for i in 0..R {
            for v in 0..V {
                let at = out.offset(i as isize * stride).add(v * LANES);
                let before = match last {
                    Some(n) if v == V - 1 => S::load_partial(at, n),
                    _ => S::load(at),
                };
                sums[i][v] = S::add(before, sums[i][v]);
            }
        }
    }
    for i in 0..R {
        for v in 0..V {
            let at = out.offset(i as isize * stride).add(v * LANES);
            match last {
                Some(n) if v == V - 1 => S::store_partial(at, sums[i][v], n),
                _ => S::store(at, sums[i][v]),
            }
        }
    }
}
