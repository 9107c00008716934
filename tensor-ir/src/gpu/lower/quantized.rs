//! Quantised weights, decoded in registers. Neighbouring threads take the rows of a panel, which lie side by side.

use rustc_hash::FxHashMap;
use tensor_abi::DType;
use tensor_abi::quantization::{Block, Field, GROUP, PANEL, STEPS};

use super::THREADS;
use crate::dim::Dim;
use crate::gpu::build::{self, Array, Builder, Built, Context, Partial, thread_bits};
use crate::gpu::form::{Expr, Operator, Type};
use crate::graph::{Node, ReduceOp};
use crate::lower::Pointer;
use crate::routines::quantized::{Quantized, Use, matrix_shape};

const LANES: i64 = PANEL as i64;
/// The threads that share each sum of `linear`.
const SHARES: i64 = 8;
/// The most rows of the input that a thread multiplies by each weight that it decodes.
const LINEAR_ROWS: i64 = 8;
/// The same for the transposed matmul, whose threads keep a sum for each column of a group.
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
    let job = Job {
        block: routine.1.block(),
        x,
        weights,
        out,
        loaded,
        height,
        rows,
        blocks,
        groups: columns.div_floor(&(GROUP as i64).into()),
    };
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
    /// In a row of the weights.
    blocks: Dim,
    groups: Dim,
}

fn summed(b: &mut Builder, sums: Vec<Expr>, bits: i64) -> Vec<Expr> {
    b.reduce(sums.into_iter().map(|value| Partial { op: ReduceOp::Sum, dtype: DType::F32, value }).collect(), bits)
}

/// Each method builds the shader's body, and gives the number of workgroups.
impl Job {
    /// Row `first` of the input and the next few, each with whether it exists.
    fn inputs(&self, b: &mut Builder, first: Expr, count: i64) -> Vec<(Expr, Expr)> {
        (0..count).map(|at| b.clamp(&first + at, &self.height, count == 1)).collect()
    }

    /// A workgroup takes one panel and a few rows of the input. Its threads share the groups.
    fn linear(&self, b: &mut Builder) -> Dim {
        let each = b.context.sizes.bound(&self.height).clamp(1, LINEAR_ROWS);
        let (tiles, panels) = (self.height.div_ceil(&each.into()), self.rows.div_ceil(&LANES.into()));
        let ([panel, tile], share) = (b.digits(&b.group(), [&panels, &tiles]), b.name(b.thread() / LANES));
        let (row, has_row) = b.clamp(panel * LANES + b.thread() % LANES, &self.rows, false);
        let (inputs, groups) = (self.inputs(b, tile * each, each), b.size(&self.groups));
        let sums: Vec<Expr> = (0..each).map(|_| b.mutable(0f32)).collect();
        let run = if b.is_aligned(self.x, &Dim::ZERO, 4) { 4 } else { 1 };
        b.repeat([share.clone(), groups.clone(), SHARES.into()], |b, group| {
            let values = Reader::new(b, self, &row, &group).values(b);
            for (sum, (input, _)) in sums.iter().zip(&inputs) {
                let first = b.name((input * &groups + &group) * GROUP as i64);
                for (values, at) in values.chunks(run).zip((0..).step_by(run)) {
                    let x = b.load_run(self.x, &(&first + at as i64), run as i64, &true.into());
                    b.assign(sum, x.iter().zip(values).fold(sum.clone(), |sum, (x, value)| x.fma(value, &sum)));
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
        let [group, tile] = b.digits(&b.group(), [&self.groups, &tiles]);
        let (inputs, rows, groups) = (self.inputs(b, tile * each, each), b.size(&self.rows), b.size(&self.groups));
        let sums: Vec<Expr> = (0..inputs.len() * GROUP).map(|_| b.mutable(0f32)).collect();
        b.repeat([b.thread(), rows.clone(), b.threads.into()], |b, row| {
            let values = Reader::new(b, self, &row, &group).values(b);
            for (sums, (input, _)) in sums.chunks(GROUP).zip(&inputs) {
                let x = b.load(self.x, &(input * &rows + &row));
                sums.iter().zip(&values).for_each(|(sum, value)| b.assign(sum, x.fma(value, sum)));
            }
        });
        for (totals, (input, exists)) in summed(b, sums, thread_bits(b.threads, 1)).chunks(GROUP).zip(inputs) {
            b.when(&(exists & b.thread().equals(0)), |b| self.store_group(b, input * &groups + &group, totals));
        }
        &self.groups * tiles
    }

    /// A thread takes one group of one index.
    fn rows(&self, b: &mut Builder) -> Dim {
        let (count, own) = (&self.height * &self.groups, b.name(b.group() * b.threads + b.thread()));
        let is_inside = own.less(b.size(&count));
        b.when(&is_inside, |b| {
            let [at, group] = b.digits(&own, [&self.height, &self.groups]);
            // A device goes on after a check that fails, so an index may be anything.
            let index = build::cast(&b.load(self.x, &at), DType::I64, DType::I32);
            let last = b.size(&self.rows) - 1;
            let row = b.name(index.min(last).max(0));
            let values = Reader::new(b, self, &row, &group).values(b);
            self.store_group(b, own.clone(), &values);
        });
        count.div_ceil(&b.threads.into())
    }

    /// Writes the group of this `number`, counting through the whole result.
    fn store_group(&self, b: &mut Builder, number: Expr, values: &[Expr]) {
        let (first, run) = (b.name(number * GROUP as i64), if b.is_aligned(self.out, &Dim::ZERO, 4) { 4 } else { 1 });
        for (values, at) in values.chunks(run).zip((0..).step_by(run)) {
            b.store_run(self.out, &(&first + at as i64), values);
        }
    }
}

/// Reads one group of one row.
struct Reader<'j> {
    job: &'j Job,
    /// Where the panel's block begins, the panel's rows, and which of them this is.
    start: Expr,
    lanes: Expr,
    lane: Expr,
    /// Which of the block's groups this is.
    group: Expr,
    /// The bytes loaded so far, by the index of the first.
    bytes: FxHashMap<Expr, Vec<Expr>>,
}

impl<'j> Reader<'j> {
    /// `group` counts through the row.
    fn new(b: &mut Builder, job: &'j Job, row: &Expr, group: &Expr) -> Self {
        let (lane, rows, blocks) = (b.name(row % LANES), b.size(&job.rows), b.size(&job.blocks));
        let (top, groups) = (b.name(row - &lane), job.block.groups() as i64);
        let is_whole = b.context.sizes.is_multiple(&job.rows, LANES);
        let lanes = if is_whole { LANES.into() } else { b.name((rows - &top).min(LANES)) };
        let start = b.name((top * blocks + group / groups * &lanes) * job.block.bytes as i64);
        Reader { job, start, lanes, lane, group: b.name(group % groups), bytes: FxHashMap::default() }
    }

    /// What `value` gives for this group. All groups share one copy of the code, which keeps the shader short.
    fn choose(&self, b: &mut Builder, value: impl Fn(usize) -> usize) -> Expr {
        let others = (1..self.job.block.groups()).filter(|&group| value(group) != value(0));
        let first = Expr::from(value(0) as i64);
        b.name(others.fold(first, |rest, group| self.group.equals(group as i64).select(value(group) as i64, rest)))
    }

    /// The raw bits of `count` bytes, from a place in a field of `size` bytes at `field` in the block.
    fn load(&mut self, b: &mut Builder, [field, place]: [Expr; 2], size: i64, count: i64) -> Vec<Expr> {
        let (job, index) = (self.job, b.name(&self.start + &self.lanes * field + &self.lane * size + place));
        let each = count.min(job.loaded);
        let load = || {
            let runs =
                (0..count / each).flat_map(|run| b.load_run(job.weights, &(&index + run * each), each, &true.into()));
            runs.map(|byte| byte.bitcast(Type::U32)).collect()
        };
        self.bytes.entry(index.clone()).or_insert_with(load).clone()
    }

    /// Four codes, which fill a word, or one factor. As integers; one of eight bits is signed.
    fn numbers(&mut self, b: &mut Builder, field: impl Fn(usize) -> Field, count: i64) -> Vec<Expr> {
        let (first_word, groups) = (self.job.block.words().start, self.job.block.groups());
        let mut part = |which: usize| -> Vec<Expr> {
            let bits = |group| field(group)[which];
            let place = |group| bits(group).offset.saturating_sub(first_word) % 4;
            let at = [self.choose(b, |group| bits(group).offset - place(group)), self.choose(b, place)];
            let shift = self.choose(b, |group| bits(group).shift as usize).bitcast(Type::U32);
            let mask = self.choose(b, |group| (1 << bits(group).width) - 1).bitcast(Type::U32);
            let masked = |byte: &Expr| Expr::apply(Operator::ShiftRight, Type::U32, &[byte, &shift]) & &mask;
            self.load(b, at, 4, count).iter().map(masked).collect()
        };
        // If any group has high bits, the last one does.
        let ([low, high], mut numbers) = (field(groups - 1), part(0));
        if high.width > 0 {
            numbers = numbers
                .iter()
                .zip(part(1))
                .map(|(number, above)| number | above.shift_left(low.width.into()))
                .collect();
        }
        let whole = numbers.iter().map(|number| number.bitcast(Type::I32));
        whole.map(|number| if low.width == 8 { build::cast(&number, DType::I32, DType::I8) } else { number }).collect()
    }

    /// The scale for `which` 0. For 1, the bias or the second scale.
    fn scale(&mut self, b: &mut Builder, which: usize) -> Expr {
        let block = self.job.block;
        let is_bias = which == 1 && block.has_minimum();
        let at = block.scale as i64 + if is_bias { 2 } else { 0 };
        let bytes = self.load(b, [at.into(), 0.into()], 2, 2);
        let common = b.name(Expr::call("from_f16", Type::F32, &[&(&bytes[0] | bytes[1].shift_left(8))]));
        if block.groups() == 1 {
            return common;
        }
        let factor = self.numbers(b, |group| block.factor(group, which), 1).remove(0);
        b.name(common * if is_bias { Expr::from(0) - factor } else { factor }.convert(Type::F32))
    }

    fn values(&mut self, b: &mut Builder) -> Vec<Expr> {
        let (block, mut values) = (self.job.block, Vec::new());
        let zero = if block.bits == 8 { 0 } else { i64::from(block.zero) };
        let scales: Vec<Expr> = (0..block.parts()).map(|part| self.scale(b, part)).collect();
        let bias = block.has_minimum().then(|| self.scale(b, 1));
        for step in 0..STEPS {
            for code in self.numbers(b, |group| block.code(group, step), 4) {
                let (code, scale) = ((code - zero).convert(Type::F32), &scales[step * block.parts() / STEPS]);
                values.push(b.name(bias.as_ref().map_or(&code * scale, |bias| code.fma(scale, bias))));
            }
        }
        values
    }
}
