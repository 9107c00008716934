//! The inner loop: a tile of sums kept in registers.
//!
//! Each step broadcasts one element from each of a few rows of the left operand, and loads a few vectors of the right.
//! The left is reached through tables of offsets, so no layout of it needs packing. Each sum is a chain of fused
//! multiply-adds in the order of the steps, whatever the tile's shape.

use core::ops::Range;

use tensor_abi::DType;

use super::Rounding;
use super::element::{Element, for_element};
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
    pub upcoming: Upcoming,
}

/// Memory that will be needed next, to be fetched bit by bit during the arithmetic. It need not be valid.
#[derive(Clone, Copy)]
pub(crate) struct Upcoming {
    data: *const f32,
    /// In all; or, once a block is under way, for each step of a tile.
    bytes: usize,
}

impl Upcoming {
    pub const NOTHING: Self = Self::floats(core::ptr::null(), 0);

    pub const fn floats(data: *const f32, count: usize) -> Self {
        Self { data, bytes: count * size_of::<f32>() }
    }

    /// The share that goes with `part` of `whole` units of work.
    pub fn share(self, part: &Range<usize>, whole: usize) -> Self {
        let each = self.bytes.div_ceil(whole.max(1));
        Self { data: self.data.wrapping_byte_add(part.start * each), bytes: part.len() * each }
    }
}

/// A right operand. Each row can be read in whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub data: *const u8,
    /// Sixteen-bit floats are row-major, and are widened anew for each row of the left operand.
    pub dtype: DType,
    /// From one row to the next.
    pub stride: isize,
    /// From one [`panel_width`] of columns to the next.
    pub panel_stride: isize,
    /// Whether each element of both operands is two `bf16`.
    paired: bool,
}

impl Panels {
    pub fn row_major(isa: Isa, data: *const u8, dtype: DType, stride: isize) -> Self {
        Self { data, dtype, stride, panel_stride: panel_width(isa) as isize, paired: false }
    }

    /// Panels of `rows` rows, one after another.
    pub fn packed(isa: Isa, data: *const f32, rows: usize) -> Self {
        let stride = panel_width(isa) as isize;
        Self { data: data.cast(), dtype: DType::F32, stride, panel_stride: stride * rows as isize, paired: false }
    }

    /// The same, of `steps` rows that were packed with this rounding.
    pub fn rounded(isa: Isa, rounding: Rounding, data: *const f32, steps: usize) -> Self {
        Self { paired: rounding == Rounding::Paired, ..Self::packed(isa, data, rounding.words(steps)) }
    }
}

impl Block<'_> {
    /// # Safety
    ///
    /// `isa` is available, and every element described is valid.
    pub unsafe fn multiply(mut self, isa: Isa) {
        let (width, columns, rows, out) = (panel_width(isa), self.columns, self.rows, self.out);
        if self.upcoming.bytes > 0 {
            let tiles = rows.len().div_ceil(TILE_ROWS) * columns.div_ceil(width);
            self.upcoming.bytes = self.upcoming.bytes.div_ceil((tiles * self.steps.len()).max(1));
        } else {
            // Prefetching an unmapped address walks the page table every time.
            self.upcoming.data = self.steps.as_ptr().cast();
        }
        if self.right.dtype != DType::F32 {
            return for_element!(isa, self.right.dtype, widening_tiles(block: &mut Block))(&mut self);
        }
        // Where a vector takes several registers, the lowest tiles have room for several panels.
        let tile = if width == LANES && matches!(rows.len(), 1 | 2) { 4 * LANES / rows.len() } else { width };
        let wide = (columns.next_multiple_of(LANES) & !(tile - 1)).min(columns);
        if wide > 0 {
            self.columns = wide;
            self.multiply_panels(isa, tile / LANES);
        }
        if wide < columns {
            let panels = (wide >> width.trailing_zeros()) as isize;
            self.right.data = self.right.data.cast::<f32>().wrapping_offset(panels * self.right.panel_stride).cast();
            (self.rows, self.columns, self.out) = (rows, columns - wide, out.wrapping_add(wide));
            self.multiply_panels(isa, self.columns.min(width).div_ceil(LANES));
        }
    }

    #[inline]
    unsafe fn multiply_panels(&mut self, isa: Isa, vectors: usize) {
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
            if self.right.paired { paired_tiles(isa, height, vectors)(self) } else { tiles.get(isa)(self) }
        }
    }
}

type Tiles = PerIsa<unsafe extern "C" fn(&mut Block)>;

macro_rules! table {
    ($shape:ident: $($rows:tt)*) => { [$([$shape!($rows, 1), $shape!($rows, 2), $shape!($rows, 3), $shape!($rows, 4)]),*] };
}
macro_rules! shape {
    ($rows:tt, $vectors:tt) => { per_isa!(tiles[f32, $rows, $vectors](block: &mut Block)) };
}

static TILES: [[Tiles; 4]; TILE_ROWS] = table!(shape: 1 2 3 4 5 6);
static NARROW: Tiles = shape!(NARROW_ROWS, 1);

/// The tiles of this shape for operands that are pairs.
#[allow(unused_variables, unreachable_code, reason = "only one target has the instruction")]
fn paired_tiles(isa: Isa, height: usize, vectors: usize) -> unsafe extern "C" fn(&mut Block) {
    #[cfg(test)]
    if Rounding::new(true, isa) != Rounding::Paired {
        type Emulated = super::element::Pair<false>;
        macro_rules! emulated {
            ($rows:tt, $vectors:tt) => { per_isa!(tiles[Emulated, $rows, $vectors](block: &mut Block)) };
        }
        static EMULATED: ([[Tiles; 4]; TILE_ROWS], Tiles) = (table!(emulated: 1 2 3 4 5 6), emulated!(NARROW_ROWS, 1));
        return EMULATED.0.get(height - 1).map_or(&EMULATED.1, |shapes| &shapes[vectors - 1]).get(isa);
    }
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
        unsafe extern "C" fn native<const R: usize, const V: usize>(block: &mut Block) {
            tiles::<crate::simd::Avx512, super::element::Pair<true>, R, V>(block)
        }
        macro_rules! native {
            ($rows:tt, $vectors:tt) => {
                native::<$rows, $vectors>
            };
        }
        static NATIVE: [[unsafe extern "C" fn(&mut Block); 4]; TILE_ROWS] = table!(native: 1 2 3 4 5 6);
        return NATIVE.get(height - 1).map_or(native::<NARROW_ROWS, 1>, |shapes| shapes[vectors - 1]);
    }
    unreachable!("no other CPU is given pairs")
}

/// Covers any block with a row-major right operand, a row at a time.
#[inline(always)]
unsafe fn widening_tiles<S: Simd, E: Element>(block: &mut Block) {
    let wide = block.columns / (4 * LANES) * (4 * LANES);
    tiles::<S, E, 1, 4>(&mut Block { columns: wide, ..*block });
    let right = Panels {
        data: block.right.data.wrapping_add(wide * size_of::<E>()),
        panel_stride: LANES as isize,
        ..block.right
    };
    tiles::<S, E, 1, 1>(&mut Block { right, columns: block.columns - wide, out: block.out.add(wide), ..*block });
}

/// Covers a block whose rows divide into `R`, and whose padded columns into `V` vectors. Moves `out` and `upcoming`
/// on to where the next rows take over.
#[inline(always)]
unsafe fn tiles<S: Simd, E: Element, const R: usize, const V: usize>(block: &mut Block) {
    if const { !matches!(S::ISA, Isa::Avx512) && !matches!((R, V), (..=TILE_ROWS, 1) | (1, 4) | (2, 2)) } {
        return;
    }
    let (mut out, mut upcoming) = (block.out, block.upcoming);
    let (strips, _) = block.rows.as_chunks::<R>();
    // The next strip is fetched during this one's first tile, which lets the left stream from memory. Rows that lie
    // close together are one stream, which the CPU follows by itself.
    let spacing = block.rows.get(..2).map_or(0, |rows| rows[1] - rows[0]);
    let ahead = if spacing.unsigned_abs() >= 4 * LANES { spacing.wrapping_mul(R as isize) } else { 0 };
    for strip in strips {
        let mut rows = [block.left; R];
        for i in 0..R {
            rows[i] = block.left.wrapping_offset(strip[i]);
        }
        let (mut right, mut column) = (block.right.data.cast::<E>(), 0);
        while column < block.columns {
            let ahead = if column == 0 { ahead } else { 0 };
            let sums = sums::<S, E, R, V>(rows, block.steps, ahead, &mut upcoming, right, block.right);
            let last = (block.columns - column - (V - 1) * LANES).min(LANES);
            if last == LANES {
                write::<S, R, V>(sums, out.add(column), block, None);
            } else {
                write::<S, R, V>(sums, out.add(column), block, Some(last));
            }
            right =
                right.wrapping_offset(block.right.panel_stride * (V * LANES).div_ceil(panel_width(S::ISA)) as isize);
            column += V * LANES;
        }
        out = out.wrapping_offset(R as isize * block.out_stride);
    }
    (block.out, block.upcoming) = (out, upcoming);
}

#[inline(always)]
unsafe fn sums<S: Simd, E: Element, const R: usize, const V: usize>(
    rows: [*const f32; R],
    steps: &[isize],
    ahead: isize,
    upcoming: &mut Upcoming,
    mut right: *const E,
    Panels { stride, panel_stride, .. }: Panels,
) -> [[S::Float; V]; R] {
    let next_vector = if panel_width(S::ISA) == LANES { panel_stride } else { LANES as isize };
    let mut sums = [[S::splat(0.0); V]; R];
    for line in steps.chunks(if ahead == 0 { usize::MAX } else { LANES }) {
        if ahead != 0 {
            for row in rows {
                S::prefetch(row.wrapping_offset(line[0].wrapping_add(ahead)).cast());
            }
        }
        for &step in line {
            if R != NARROW_ROWS {
                S::prefetch_to_l2(upcoming.data.cast());
                upcoming.data = upcoming.data.wrapping_byte_add(upcoming.bytes);
            }
            let mut vectors = [S::splat(0.0); V];
            for v in 0..V {
                vectors[v] = E::load::<S>(right.offset(v as isize * next_vector));
            }
            for i in 0..R {
                let x = S::splat(*rows[i].wrapping_offset(step));
                for v in 0..V {
                    sums[i][v] = E::multiply_add::<S>(x, vectors[v], sums[i][v]);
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
