//! A tile of sums, spread over the registers of a workgroup, and the loops that add a matmul of two tiles to it.

use tensor_abi::DType;

use super::{Engine, Tile};
use crate::gpu::build::{Builder, pack, thread_bits};
use crate::gpu::form::{Expr, MmaType, Stmt, Type, WARP};

/// The rows of a matrix instruction's block of sums. Two blocks side by side have as many columns.
const BLOCK: i64 = 16;

/// How a tile is divided: among threads for the plain engine, and among warps for tensor cores.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub engine: Engine,
    pub down: i64,
    pub across: i64,
}

impl Grid {
    pub fn threads(&self) -> i64 {
        self.down * self.across * if self.engine == Engine::Plain { 1 } else { WARP }
    }

    /// Whether neighbouring threads form squares of two by two. Shared memory then serves both operands' vectors at
    /// its full rate, since it merges the loads of threads whose numbers differ in one of the two lowest bits.
    fn has_squares(&self) -> bool {
        self.engine == Engine::Plain && self.down > 1 && self.across > 1
    }

    /// The row and the column of the grid that a thread is in.
    fn place(&self, thread: &Expr) -> [Expr; 2] {
        match self.engine {
            _ if self.has_squares() => {
                [thread / 2 % 2 + thread / (2 * self.across) * 2, thread % 2 + thread / 4 % (self.across / 2) * 2]
            }
            Engine::Plain => [thread / self.across, thread % self.across],
            Engine::Tf32 | Engine::Bf16 => [thread / (WARP * self.across), thread / WARP % self.across],
        }
    }

    /// How many threads of a warp or a grid hold the same rows, and which of them this one is.
    pub fn place_in_row(&self, thread: &Expr) -> (i64, Expr) {
        let [_, column] = self.place(thread);
        if self.engine == Engine::Plain { (self.across, column) } else { (4 * self.across, column * 4 + thread % 4) }
    }

    /// The bits in which the numbers of threads differ that hold the same rows.
    pub fn row_bits(&self) -> i64 {
        match self.engine {
            _ if self.has_squares() => 1 | thread_bits(self.across / 2, 4),
            Engine::Plain => thread_bits(self.across, 1),
            Engine::Tf32 | Engine::Bf16 => thread_bits(4, 1) | thread_bits(self.across, WARP),
        }
    }
}

/// A tile as one operand of a matmul.
#[derive(Clone, Copy)]
pub struct Side<'t> {
    pub tile: &'t Tile,
    /// Whether the summed axis runs along the tile's rows, not down its columns.
    pub along_rows: bool,
}

impl Side<'_> {
    fn index(&self, position: Expr, term: Expr) -> Expr {
        if self.along_rows { self.tile.index(position, term) } else { self.tile.index(term, position) }
    }
}

#[derive(Clone, Copy)]
pub enum Left<'t> {
    Shared(Side<'t>),
    /// Sums of the same rows, which `bf16` tensor cores take straight from the registers that they are in.
    Registers(&'t Sums),
}

/// The positions along one axis of the tile that a thread holds.
pub struct Positions {
    pub each: Vec<Expr>,
    /// They come in aligned runs of this many.
    pub run: usize,
    /// For tensor cores, the warp's first position.
    first: Expr,
}

pub struct Sums {
    grid: Grid,
    pub rows: Positions,
    pub columns: Positions,
    /// `at[i][j]` is the sum in row `rows.each[i]` and column `columns.each[j]`.
    pub at: Vec<Vec<Expr>>,
}

impl Sums {
    /// Zeros. `thread` counts within the grid, and `along_rows` is as in the two sides that will be multiplied.
    pub fn new(b: &mut Builder, grid: Grid, thread: &Expr, size: [i64; 2], along_rows: [bool; 2]) -> Sums {
        let (places, units) = (grid.place(thread), [grid.down, grid.across]);
        let [rows, columns] = [0, 1].map(|axis| {
            let (place, count) = (&places[axis], size[axis] / units[axis]);
            if grid.engine == Engine::Plain {
                // A vector is loaded along whichever axis is contiguous, and neighbours' loads are side by side.
                let run = if along_rows[axis] { 1 } else { 1 << count.trailing_zeros().min(2) };
                let first = b.name(place * run);
                let each = (0..count).map(|at| &first + (at / run * units[axis] * run + at % run)).collect();
                return Positions { each, run: run as usize, first };
            }
            // Of each 8 by 8 block, a thread holds two neighbours in row `lane / 4`.
            let (first, run) = (b.name(place * count), 1 + axis as i64);
            let own = b.name(&first + if axis == 0 { thread % WARP / 4 } else { thread % 4 * 2 });
            let each = (0..count / 8 * run).map(|at| &own + (at / run * 8 + at % run)).collect();
            Positions { each, run: run as usize, first }
        });
        let at = rows.each.iter().map(|_| columns.each.iter().map(|_| b.mutable(0f32)).collect()).collect();
        Sums { grid, rows, columns, at }
    }

    /// Adds `terms` terms of each sum, from term `first` of the tiles on, in order.
    pub fn add_product(&self, b: &mut Builder, left: Left, right: Side, first: &Expr, terms: i64) {
        let step = self.grid.engine.step();
        match left {
            Left::Shared(left) if self.grid.engine == Engine::Plain => {
                // About 1,024 multiply-adds a turn hide the loop's own instructions, and fit the instruction cache.
                let each = step * (self.rows.each.len() * self.columns.each.len()) as i64;
                let unroll = (1024 / each).clamp(1, terms / step);
                b.unrolled([0.into(), terms.into(), step.into()], Some(unroll), |b, term| {
                    self.plain_step(b, left, right, &(first + term));
                });
            }
            _ => (0..terms / step).for_each(|number| self.tensor_step(b, left, right, first, number)),
        }
    }

    fn plain_step(&self, b: &mut Builder, left: Side, right: Side, first: &Expr) {
        let step = self.grid.engine.step();
        // Each position's terms.
        let [x, y] = [(left, &self.rows), (right, &self.columns)].map(|(side, positions)| {
            let mut values = vec![Vec::new(); positions.each.len()];
            let mut load = |position: &Expr, term: i64, count: i64| {
                b.load_run(side.tile.array, &side.index(position.clone(), first + term), count, &true.into())
            };
            for (values, positions) in values.chunks_mut(positions.run).zip(positions.each.chunks(positions.run)) {
                if side.along_rows {
                    values[0] = load(&positions[0], 0, step);
                    continue;
                }
                for term in 0..step {
                    let run = load(&positions[0], term, positions.len() as i64);
                    values.iter_mut().zip(run).for_each(|(terms, value)| terms.push(value));
                }
            }
            values
        });
        for term in 0..step as usize {
            for (sums, x) in self.at.iter().zip(&x) {
                for (sum, y) in sums.iter().zip(&y) {
                    b.assign(sum, x[term].fma(&y[term], sum));
                }
            }
        }
    }

    fn tensor_step(&self, b: &mut Builder, left: Left, right: Side, first: &Expr, number: i64) {
        let term = first + number * self.grid.engine.step();
        let operands = if self.grid.engine == Engine::Bf16 { MmaType::Bf16 } else { MmaType::Tf32 };
        let lefts: Vec<[Expr; 4]> = (0..self.rows.each.len() / 2)
            .map(|block| match left {
                Left::Shared(side) => self.fragment(b, side, &self.rows.first + block as i64 * BLOCK, &term, true),
                Left::Registers(sums) => [0, 1, 2, 3].map(|word| {
                    let pair = &sums.at[2 * block + word % 2][4 * number as usize + word / 2 * 2..][..2];
                    b.name(pack(pair, DType::BF16).remove(0))
                }),
            })
            .collect();
        for block in 0..self.columns.each.len() / 4 {
            let words = self.fragment(b, right, &self.columns.first + block as i64 * BLOCK, &term, false);
            for (left, rows) in lefts.iter().zip(self.at.chunks(2)) {
                for half in 0..2 {
                    let sums = [0, 1, 2, 3].map(|at| rows[at / 2][4 * block + 2 * half + at % 2].as_variable());
                    let right = [0, 1].map(|word| words[2 * half + word].clone());
                    b.push(Stmt::Mma { operands, sums, left: left.clone(), right });
                }
            }
        }
    }

    /// A thread's words of sixteen positions by one step of terms. That is four quarters, each eight positions by half
    /// a step. The left operand takes them positions first, and the right one terms first.
    fn fragment(&self, b: &mut Builder, side: Side, position: Expr, term: &Expr, is_left: bool) -> [Expr; 4] {
        let (engine, lane) = (self.grid.engine, b.thread() % WARP);
        let corner = |quarter: Expr| {
            let (fast, slow) = (&quarter % 2, &quarter / 2);
            let (down, along) = if is_left { (fast, slow) } else { (slow, fast) };
            (&position + down * 8, term + along * (engine.step() / 2))
        };
        let words = if engine == Engine::Tf32 && !side.along_rows {
            // `ldmatrix` transposes only 16-bit elements.
            [0, 1, 2, 3].map(|quarter: i64| {
                let (position, term) = corner(quarter.into());
                b.load(side.tile.array, &side.index(position + &lane / 4, term + &lane % 4))
            })
        } else {
            let ((position, term), row) = (corner(&lane / 8), &lane % 8);
            let index =
                if side.along_rows { side.index(position + row, term) } else { side.index(position, term + row) };
            let (words, array) = ([(); 4].map(|()| b.fresh(Type::U32)), side.tile.array);
            b.push(Stmt::LoadMatrices {
                words,
                row: array.access(index, array.vector()),
                transposed: !side.along_rows,
            });
            words.map(Expr::from)
        };
        match engine {
            Engine::Tf32 => words.map(|word| b.name(engine.rounded(&word.bitcast(Type::F32)).bitcast(Type::U32))),
            _ => words,
        }
    }

    /// Calls `store` with each run's row, first column and values.
    pub fn for_each_run(&self, mut store: impl FnMut(&Expr, &Expr, &[Expr])) {
        for (row, sums) in self.rows.each.iter().zip(&self.at) {
            for (columns, values) in self.columns.each.chunks(self.columns.run).zip(sums.chunks(self.columns.run)) {
                store(row, &columns[0], values);
            }
        }
    }
}
