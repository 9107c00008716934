//! The loops that every kind of kernel is made of. A loop of one step is left out.

use tensor_abi::DType;

use super::frame::Frame;
use crate::dim::Dim;
use crate::graph::{MapOp, ReduceOp, Scalar};
use crate::kernel::{Memory, Value};

/// The most elements that one sweep adds up, and the most that are added one after another. Longer sums go in blocks.
const SWEEP_TERMS: i64 = 8192;
pub const CHAIN_TERMS: i64 = 256;

/// The part `start..start + length` of `0..extent`, which is never longer than `capacity`.
#[derive(Clone)]
pub struct Window {
    pub start: Dim,
    pub length: Dim,
    pub capacity: Dim,
    pub extent: Dim,
}

impl Window {
    pub fn whole(extent: &Dim) -> Window {
        Window { start: Dim::ZERO, length: extent.clone(), capacity: extent.clone(), extent: extent.clone() }
    }

    fn is_one_block(extent: &Dim, size: &Dim) -> bool {
        extent.is(1) || extent.at_most(size)
    }

    /// How many blocks of `size` it takes to cover `extent`: one, without a division, where that is known to do.
    pub fn blocks(extent: &Dim, size: &Dim) -> Dim {
        if Window::is_one_block(extent, size) { Dim::ONE } else { extent.div_ceil(size) }
    }

    /// Block `number` of those.
    pub fn block(extent: &Dim, size: &Dim, number: &Dim) -> Window {
        if Window::is_one_block(extent, size) {
            return Window::whole(extent);
        }
        let start = number * size;
        let length = if extent.div_exact(size).is_some() { size.clone() } else { size.minimum(&(extent - &start)) };
        Window { start, length, capacity: size.clone(), extent: extent.clone() }
    }
}

/// How many pieces `width` falls into if each must lie within a multiple of `run`, and their length. Pieces of one
/// element are no use, so then there is just one.
pub fn runs_of(width: &Dim, run: &Dim) -> (Dim, Dim) {
    match width.common_factor(run) {
        run if run.is(1) || run == *width => (Dim::ONE, width.clone()),
        run => (width.div_floor(&run), run),
    }
}

/// What the body of a sweep gives: the values to reduce over it.
pub type Terms = Vec<(ReduceOp, Value)>;

impl Frame<'_, '_> {
    /// Runs `body` in order for each index of `window`.
    pub fn repeat(&mut self, window: &Window, body: impl FnOnce(&mut Self, Dim)) {
        if window.length.is(1) {
            let index = self.code.name(&window.start, &window.extent);
            return body(self, index);
        }
        let var = self.code.begin_for(&window.length);
        let index = self.code.name(&(&window.start + Dim::from(var)), &window.extent);
        body(self, index);
        self.code.end_for(var, &window.length);
    }

    /// Runs `body` for each index of `window` in any order, and gives its terms reduced.
    pub fn sweep(&mut self, window: &Window, body: impl FnOnce(&mut Self, Dim) -> Terms) -> Vec<Value> {
        if window.length.is(1) || window.extent.is(1) {
            let index = self.code.name(&window.start, &window.extent);
            return body(self, index).into_iter().map(|(_, value)| value).collect();
        }
        let column = self.code.begin_sweep(&window.start, &window.extent);
        let terms = body(self, column);
        self.code.end_sweep(&window.length, &terms)
    }

    /// Like [`Frame::sweep`] over all of `0..width`, in pieces that lie within multiples of `run`. `body` gives one term
    /// for each of `reductions`.
    pub fn across(
        &mut self,
        width: &Dim,
        run: &Dim,
        reductions: &[(ReduceOp, DType)],
        body: impl FnOnce(&mut Self, Dim) -> Terms,
    ) -> Vec<Value> {
        let (runs, run) = runs_of(width, run);
        let size = if reductions.is_empty() { run.clone() } else { SWEEP_TERMS.into() };
        let blocks = Window::blocks(&run, &size);
        if runs.is(1) && blocks.is(1) {
            return self.sweep(&Window::whole(width), body);
        }
        // Runs may be many and short, so each leaves its total for a sweep. A run's blocks are added one after another.
        let mut scratch = |count: &Dim| reductions.iter().map(|&(_, dtype)| self.code.scratch(dtype, count)).collect();
        let totals: Vec<Memory> = scratch(&runs);
        let lost: Vec<Memory> = if blocks.is(1) { Vec::new() } else { scratch(&Dim::ONE) };
        let each = || reductions.iter().map(|&(op, _)| op).zip(&totals);
        self.repeat(&Window::whole(&runs), |frame, number| {
            for ((op, total), lost) in each().zip(&lost) {
                frame.reset(op, total, &number, &Window::whole(&Dim::ONE));
                frame.reset(op, lost, &Dim::ZERO, &Window::whole(&Dim::ONE));
            }
            frame.repeat(&Window::whole(&blocks), |frame, block| {
                let window = Window::block(&run, &size, &block);
                let results = frame.sweep(&window, |frame, column| body(frame, &number * &run + column));
                for (at, ((op, total), result)) in each().zip(results).enumerate() {
                    match lost.get(at) {
                        Some(lost) => frame.add_block(op, (total, &number), (lost, &Dim::ZERO), Some(result)),
                        None => frame.code.store(total, &number, result),
                    }
                }
            });
        });
        let total: &dyn Fn(&mut Self, Dim) -> Terms =
            &|frame, number| each().map(|(op, total)| (op, frame.code.reload(total, &number))).collect();
        self.across(&runs, &runs, reductions, total)
    }

    /// Moves what `pending` holds, and `more`, into `total`. What a sum of floats loses to rounding stays in `pending`
    /// and so joins the next block. This is Kahan's method: the error does not grow with the number of blocks.
    fn add_block(&mut self, op: ReduceOp, total: (&Memory, &Dim), pending: (&Memory, &Dim), more: Option<Value>) {
        let code = &mut self.code;
        let dtype = code.kernel.element(total.0);
        let before = code.reload(total.0, total.1);
        let mut block = code.reload(pending.0, pending.1);
        if let Some(more) = more {
            block = code.map(op.combine(), &[block, more], dtype);
        }
        let after = code.map(op.combine(), &[before, block], dtype);
        code.store(total.0, total.1, after);
        let mut left = code.constant(op.identity(dtype), dtype);
        if op == ReduceOp::Sum && dtype == DType::F32 {
            let added = code.map(MapOp::Sub, &[after, before], dtype);
            let lost = code.map(MapOp::Sub, &[block, added], dtype);
            // An infinite sum loses nothing, but the differences above make NaN or an infinity of it.
            let (size, infinity) =
                (code.map(MapOp::Abs, &[lost], dtype), code.constant(Scalar::Float(f32::INFINITY), dtype));
            let is_finite = code.map(MapOp::Lt, &[size, infinity], DType::Bool);
            left = code.map(MapOp::Select, &[is_finite, lost, left], dtype);
        }
        code.store(pending.0, pending.1, left);
    }

    /// Sets `memory[offset + column]` to the identity of `op` for each column of `window`.
    pub fn reset(&mut self, op: ReduceOp, memory: &Memory, offset: &Dim, window: &Window) {
        let dtype = self.code.kernel.element(memory);
        let identity = self.code.constant(op.identity(dtype), dtype);
        self.sweep(window, |frame, column| {
            frame.code.store(memory, &(offset + column), identity);
            Vec::new()
        });
    }

    /// For each of `count` chains and each of `columns`, combines `term(chain, step, column)` over `0..steps` in order.
    /// `term` also gives an index of `target`, and each running result is stored there if the `total` has no place;
    /// else only the last of the one chain is, at `total + column`.
    pub fn chains(
        &mut self,
        (op, dtype): (ReduceOp, DType),
        (count, steps, columns): (usize, &Dim, &Window),
        (target, total): (&Memory, Option<Dim>),
        term: impl Fn(&mut Self, usize, &Dim, &Dim) -> (Value, Dim),
    ) {
        let (size, offset) = (Dim::from(CHAIN_TERMS), -&columns.start);
        let blocks = Window::blocks(steps, &size);
        let mut empty = || {
            let memory = self.code.scratch(dtype, &columns.capacity);
            self.reset(op, &memory, &offset, columns);
            memory
        };
        // What the current block of steps has given, and what the blocks before it have.
        let sums: Vec<(Memory, Option<Memory>)> =
            (0..count).map(|_| (empty(), (!blocks.is(1)).then(&mut empty))).collect();
        self.repeat(&Window::whole(&blocks), |frame, block| {
            frame.repeat(&Window::block(steps, &size, &block), |frame, step| {
                frame.sweep(columns, |frame, column| {
                    for (chain, (recent, earlier)) in sums.iter().enumerate() {
                        let (value, index) = term(frame, chain, &step, &column);
                        let mut running = frame.code.accumulate(op, recent, &(&offset + &column), value);
                        if total.is_none() {
                            if let Some(earlier) = earlier {
                                let before = frame.code.reload(earlier, &(&offset + &column));
                                running = frame.code.map(op.combine(), &[before, running], dtype);
                            }
                            frame.code.store(target, &index, running);
                        }
                    }
                    Vec::new()
                });
            });
            for (recent, earlier) in sums.iter().filter_map(|(recent, earlier)| Some((recent, earlier.as_ref()?))) {
                frame.sweep(columns, |frame, column| {
                    let at = &offset + column;
                    frame.add_block(op, (earlier, &at), (recent, &at), None);
                    Vec::new()
                });
            }
        });
        if let (Some(total), (recent, earlier)) = (total, &sums[0]) {
            self.sweep(columns, |frame, column| {
                let value = frame.code.reload(earlier.as_ref().unwrap_or(recent), &(&offset + &column));
                frame.code.store(target, &(total + column), value);
                Vec::new()
            });
        }
    }
}
