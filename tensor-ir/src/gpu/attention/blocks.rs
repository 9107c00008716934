//! Chooses the blocks of scores that attention works on.

use super::Attention;
use crate::gpu::build::Context;
use crate::gpu::sizes::{div_ceil, power_of_two};
use crate::gpu::tiles::{Engine, Grid, Tile};

/// Tiles are whole multiples of this many columns: one block of a matrix instruction, or one for each thread of a row.
const GRAIN: i64 = 16;

/// The deepest heads whose rows are kept whole. The sums of deeper ones would not fit in registers.
const WHOLE_DEPTH: i64 = 128;

#[derive(Clone, Copy)]
pub struct Blocks {
    pub grid: Grid,
    /// The rows that a workgroup owns, and the rows that pass by them in each step.
    pub own: i64,
    pub passing: i64,
    /// The columns of the tiles of queries and keys, and of those of values.
    pub widths: [i64; 2],
    /// Whether those are whole rows. If not, each matmul goes through the tiles piece by piece, and each workgroup
    /// computes one piece of its rows' results.
    pub is_whole: bool,
    /// The steps whose tiles shared memory holds at once.
    pub stages: i64,
}

impl Blocks {
    /// Blocks that suit any sizes and any device.
    pub fn general() -> Blocks {
        Blocks::new(Engine::Plain, [GRAIN; 2], [2 * GRAIN; 2], false, 1)
    }

    fn new(engine: Engine, [own, passing]: [i64; 2], widths: [i64; 2], is_whole: bool, stages: i64) -> Blocks {
        let grid = match engine {
            Engine::Plain => Grid { engine, down: (own / 2).min(8), across: GRAIN },
            // Each warp has whole rows, so their softmax needs no barrier.
            Engine::Tf32 | Engine::Bf16 => Grid { engine, down: own / GRAIN, across: 1 },
        };
        Blocks { grid, own, passing, widths, is_whole, stages }
    }

    /// For a kernel whose workgroups share out `rows` rows in each of `batches`, and go through `others`.
    pub fn choose(
        context: Context,
        engine: Engine,
        attention: &Attention,
        [batches, rows, others]: [i64; 3],
    ) -> Blocks {
        let hardware = context.hardware;
        let depths = [&attention.depth, &attention.value_depth].map(|depth| context.sizes.bound(depth));
        let widths = depths.map(|depth| div_ceil(depth, GRAIN).max(1) * GRAIN);
        let widest = widths[0].max(widths[1]);

        // On an H100, blocks of 32 by 32 took 0.7 of the time of 64 by 64 in `f32`. On tensor cores none beat 64 by 64.
        let side = if engine == Engine::Plain { 32 } else { 64 };
        let mut own = power_of_two(rows).clamp(GRAIN, side);
        while own > GRAIN && batches * div_ceil(rows, own) < hardware.multiprocessors {
            own /= 2;
        }
        let is_deep = widest > 64 && attention.gradient.is_some();
        let most = if is_deep {
            32
        } else if own == side {
            side
        } else {
            64
        };
        let passing = power_of_two(others).clamp(GRAIN, most);
        let sizes = [[own, passing], [own.min(32), passing], [own.min(32), passing.min(32)], [GRAIN; 2]];

        let stages = if hardware.tensor_cores && others > passing { 2 } else { 1 };
        let whole = sizes.iter().filter(|_| widest <= WHOLE_DEPTH);
        let whole = whole.flat_map(|&size| [stages, 1].map(|stages| Blocks::new(engine, size, widths, true, stages)));
        let pieces = sizes.iter().map(|&size| Blocks::new(engine, size, [64; 2], false, 1));
        // A device with much shared memory has it so that two workgroups can take turns on a multiprocessor.
        let room = (hardware.shared_bytes / 2).max(48 << 10).min(hardware.shared_bytes);
        let mut fitting = whole.chain(pieces).filter(|blocks| blocks.bytes(attention.gradient.is_some()) <= room);
        fitting.next().unwrap_or(Blocks::general())
    }

    /// What a thread of the plain engine may take. Shared memory leaves room for no more workgroups than that does.
    pub fn registers(&self) -> Option<i64> {
        let rows = self.own / self.grid.down;
        (self.grid.engine == Engine::Plain).then_some(if rows > 2 { 255 } else { 128 })
    }

    /// A bound on the shared memory that a kernel takes.
    fn bytes(&self, is_gradient: bool) -> i64 {
        let dtype = self.grid.engine.tile_dtype();
        let both = |rows: i64| self.widths.map(|width| Tile::bytes(dtype, [rows, width]));
        let own = both(self.own)[..1 + usize::from(is_gradient)].iter().sum::<i64>();
        let statistics = Tile::bytes(tensor_abi::DType::F32, [super::STATISTICS, self.passing]);
        let weights = if self.grid.engine == Engine::Bf16 { 0 } else { Tile::bytes(dtype, [self.own, self.passing]) };
        let reductions = 4 * self.own * self.grid.across;
        own + self.stages * (both(self.passing).iter().sum::<i64>() + statistics) + weights + reductions
    }
}
