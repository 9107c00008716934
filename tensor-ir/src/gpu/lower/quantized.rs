//! Quantised weights, decoded in registers. Neighbouring threads take the rows of a panel, which lie side by side.

use rustc_hash::FxHashMap;
use tensor_abi::DType;
use tensor_abi::quantization::{Bits, Block, Field, GROUP, PANEL, STEPS};

use super::THREADS;
use crate::dim::Dim;
use crate::gpu::build::{self, Array, Builder, Built, Context, Partial, thread_bits};
use crate::gpu::form::{Expr, Type};
use crate::graph::{Node, ReduceOp};
use crate::lower::Pointer;
use crate::routines::quantized::{Quantized, Use, matrix_shape};

const LANES: i64 = PANEL as i64;
/// The threads that share each sum of `linear`.
const SHARES: i64 = 8;
/// The most rows of the input that a thread multiplies by each weight that it decodes.
const LINEAR_ROWS: i64 = 8;
/// The same for the transposed product, whose threads keep a sum for each column of a group.
const TRANSPOSED_ROWS: i64 = 2;

/// `operands` are the input and the weights, and `pointers` theirs and the result's.
pub fn quantized(context: Context, routine: &Quantized, operands: &[&Node], pointers: &[Pointer; 3]) -> Built {
    let threads = match routine.0 {
        Use::Linear => LANES * SHARES,
        Use::Transposed => LANES * 2,
        Use::Rows => THREADS / 2,
    };
    let mut b = Builder::new(context, threads);
    let [x, weights, out] =
        [(0, "x"), (1, "weights"), (2, "out")].map(|(at, name)| b.buffer(&pointers[at], || name.into()));
    let [rows, columns] = matrix_shape(routine.1, operands[1]);
    // The words of a last panel with an odd number of rows are not aligned.
    let loaded = if context.sizes.is_multiple(&rows, 2) && b.is_aligned(weights, &Dim::ZERO, 4) { 4 } else { 2 };
    let (height, blocks) = (operands[0].shape[0].clone(), operands[1].shape[1].clone());
    let job = Job { block: routine.1.block(), x, weights, out, loaded, height, rows, blocks, columns };
    let (kind, groups) = match routine.0 {
        Use::Linear => ("quantized_linear", job.linear(&mut b)),
        Use::Transposed => ("quantized_transposed", job.transposed(&mut b)),
        Use::Rows => ("quantized_rows", job.rows(&mut b)),
    };
    b.finish(kind, groups)
}

struct Job {
    block: &'static Block,
    x: Array,
    weights: Array,
    out: Array,
    /// The bytes of a word that one load takes.
    loaded: i64,
    /// The rows of the input.
    height: Dim,
    rows: Dim,
    blocks: Dim,
    columns: Dim,
}

fn summed(b: &mut Builder, sums: Vec<Expr>, bits: i64) -> Vec<Expr> {
    b.reduce(sums.into_iter().map(|value| Partial { op: ReduceOp::Sum, dtype: DType::F32, value }).collect(), bits)
}

/// Each method builds the shader's body, and gives the number of workgroups.
impl Job {
    /// A workgroup takes one panel and a few rows of the input.
    fn linear(&self, b: &mut Builder) -> Dim {
        let each = b.context.sizes.bound(&self.height).clamp(1, LINEAR_ROWS / self.block.groups().min(2) as i64);
        let (tiles, panels) = (self.height.div_ceil(&each.into()), self.rows.div_ceil(&LANES.into()));
        let ([panel, tile], share) = (b.digits(&b.group(), [&panels, &tiles]), b.name(b.thread() / LANES));
        let (row, has_row) = b.clamp(panel * LANES + b.thread() % LANES, &self.rows, false);
        let inputs: Vec<(Expr, Expr)> =
            (0..each).map(|at| b.clamp(&tile * each + at, &self.height, each == 1)).collect();
        let (sums, columns): (Vec<Expr>, _) = ((0..each).map(|_| b.mutable(0f32)).collect(), b.size(&self.columns));
        let (blocks, run) = (b.size(&self.blocks), if b.is_aligned(self.x, &Dim::ZERO, 4) { 4 } else { 1 });
        b.repeat([share.clone(), blocks, SHARES.into()], |b, number| {
            let mut reader = Reader::new(b, self, &row, &number);
            for group in 0..self.block.groups() {
                for (values, at) in reader.values(b, group).chunks(run).zip((group * GROUP..).step_by(run)) {
                    for (sum, (input, _)) in sums.iter().zip(&inputs) {
                        let first = b.name(input * &columns + &number * self.block.elements as i64);
                        let x = b.load_run(self.x, &(first + at as i64), run as i64, &true.into());
                        b.assign(sum, x.iter().zip(values).fold(sum.clone(), |sum, (x, value)| x.fma(value, &sum)));
                    }
                }
            }
        });
        let rows = b.size(&self.rows);
        for (total, (input, exists)) in summed(b, sums, thread_bits(SHARES, LANES)).iter().zip(inputs) {
            b.when(&(exists & &has_row & share.equals(0)), |b| b.store(self.out, &(input * &rows + &row), total));
        }
        panels * tiles
    }

    /// A workgroup takes one group of columns and a few rows of the input. Its threads share the rows of the weights.
    fn transposed(&self, b: &mut Builder) -> Dim {
        let each = b.context.sizes.bound(&self.height).clamp(1, TRANSPOSED_ROWS);
        let tiles = self.height.div_ceil(&each.into());
        b.sections(&vec![&self.blocks * &tiles; self.block.groups()], |b, group, own| {
            let [number, tile] = b.digits(&own, [&self.blocks, &tiles]);
            let inputs: Vec<(Expr, Expr)> =
                (0..each).map(|at| b.clamp(&tile * each + at, &self.height, each == 1)).collect();
            let sums: Vec<Expr> = (0..inputs.len() * GROUP).map(|_| b.mutable(0f32)).collect();
            let (rows, columns) = (b.size(&self.rows), b.size(&self.columns));
            b.repeat([b.thread(), rows.clone(), b.threads.into()], |b, row| {
                let values = Reader::new(b, self, &row, &number).values(b, group);
                for (sums, (input, _)) in sums.chunks(GROUP).zip(&inputs) {
                    let x = b.load(self.x, &(input * &rows + &row));
                    sums.iter().zip(&values).for_each(|(sum, value)| b.assign(sum, x.fma(value, sum)));
                }
            });
            for (totals, (input, exists)) in summed(b, sums, thread_bits(b.threads, 1)).chunks(GROUP).zip(inputs) {
                b.when(&(exists & b.thread().equals(0)), |b| {
                    self.store_group(b, input * &columns, &number, group, totals)
                });
            }
        })
    }

    /// A thread takes one block of one index.
    fn rows(&self, b: &mut Builder) -> Dim {
        let (count, own) = (&self.height * &self.blocks, b.name(b.group() * b.threads + b.thread()));
        let (is_inside, columns) = (own.less(b.size(&count)), b.size(&self.columns));
        b.when(&is_inside, |b| {
            let [at, number] = b.digits(&own, [&self.height, &self.blocks]);
            // A device goes on after a check that fails, so an index may be anything.
            let index = build::cast(&b.load(self.x, &at), DType::I64, DType::I32);
            let last = b.size(&self.rows) - 1;
            let row = b.name(index.min(last).max(0));
            let mut reader = Reader::new(b, self, &row, &number);
            for group in 0..self.block.groups() {
                let values = reader.values(b, group);
                self.store_group(b, &at * &columns, &number, group, &values);
            }
        });
        count.div_ceil(&b.threads.into())
    }

    /// Writes a group of the block `number`, in the result's row that begins at `start`.
    fn store_group(&self, b: &mut Builder, start: Expr, number: &Expr, group: usize, values: &[Expr]) {
        let first = b.name(start + number * self.block.elements as i64 + (group * GROUP) as i64);
        let run = if b.is_aligned(self.out, &Dim::ZERO, 4) { 4 } else { 1 };
        for (values, at) in values.chunks(run).zip((0..).step_by(run)) {
            b.store_run(self.out, &(&first + at as i64), values);
        }
    }
}

/// Reads one block of one row.
struct Reader<'j> {
    job: &'j Job,
    /// Where the panel's block begins, the panel's rows, and which of them this is.
    start: Expr,
    lanes: Expr,
    lane: Expr,
    /// The bytes loaded so far, by their position in the block.
    bytes: FxHashMap<usize, Expr>,
}

impl<'j> Reader<'j> {
    fn new(b: &mut Builder, job: &'j Job, row: &Expr, number: &Expr) -> Self {
        let (lane, rows, blocks) = (b.name(row % LANES), b.size(&job.rows), b.size(&job.blocks));
        let top = b.name(row - &lane);
        let is_whole = b.context.sizes.is_multiple(&job.rows, LANES);
        let lanes = if is_whole { LANES.into() } else { b.name((rows - &top).min(LANES)) };
        let start = b.name((top * blocks + number * &lanes) * job.block.bytes as i64);
        Reader { job, start, lanes, lane, bytes: FxHashMap::default() }
    }

    /// As raw bits.
    fn byte(&mut self, b: &mut Builder, offset: usize) -> Expr {
        if !self.bytes.contains_key(&offset) {
            let (halves, words) = (self.job.block.halves(), self.job.block.words());
            let (first, size) = if halves.contains(&offset) { (halves.start, 2) } else { (words.start, 4) };
            let (field, loaded) = (offset - (offset - first) % size, self.job.loaded.min(size as i64));
            let index = b.name(&self.start + &self.lanes * field as i64 + &self.lane * size as i64);
            for part in (0..size).step_by(loaded as usize) {
                let bytes = b.load_run(self.job.weights, &(&index + part as i64), loaded, &true.into());
                self.bytes.extend((field + part..).zip(bytes.iter().map(|byte| byte.bitcast(Type::U32))));
            }
        }
        self.bytes[&offset].clone()
    }

    /// A code or a factor, `next` bytes on, as an integer. One of eight bits is signed.
    fn number(&mut self, b: &mut Builder, [low, high]: Field, next: usize) -> Expr {
        let mut part = |bits: Bits| {
            self.byte(b, bits.offset + next).shift_right(bits.shift.into()) & Expr::bits((1 << bits.width) - 1)
        };
        let whole = if high.width > 0 { part(low) | part(high).shift_left(low.width.into()) } else { part(low) };
        let whole = whole.bitcast(Type::I32);
        if low.width == 8 { build::cast(&whole, DType::I32, DType::I8) } else { whole }
    }

    /// The scale for `which` 0. For 1, the bias or the second scale.
    fn scale(&mut self, b: &mut Builder, group: usize, which: usize) -> Expr {
        let block = self.job.block;
        let is_bias = which == 1 && block.has_minimum();
        let at = block.scale + if is_bias { 2 } else { 0 };
        let bits = self.byte(b, at) | self.byte(b, at + 1).shift_left(8);
        let common = b.name(Expr::call("from_f16", Type::F32, &[&bits]));
        if block.groups() == 1 {
            return common;
        }
        let factor = self.number(b, block.factor(group, which), 0) * if is_bias { -1 } else { 1 };
        b.name(common * factor.convert(Type::F32))
    }

    fn values(&mut self, b: &mut Builder, group: usize) -> Vec<Expr> {
        let block = self.job.block;
        let zero = if block.bits == 8 { 0 } else { i64::from(block.zero) };
        let scales: Vec<Expr> = (0..block.parts()).map(|part| self.scale(b, group, part)).collect();
        let bias = block.has_minimum().then(|| self.scale(b, group, 1));
        let value = |element: usize| {
            let code = (self.number(b, block.code(group, element / 4), element % 4) - zero).convert(Type::F32);
            let scale = &scales[element / 4 * block.parts() / STEPS];
            b.name(bias.as_ref().map_or(&code * scale, |bias| code.fma(scale, bias)))
        };
        (0..GROUP).map(value).collect()
    }
}
