//! Shaders for the public kernel form, so that a built-in GPU can also be driven through the public backend interface.
//!
//! That form is scheduled for a CPU and says nothing of its sizes. So this is plain and slow: a thread runs a whole
//! task, and the routines use one small tile.

use rustc_hash::FxHashMap;
use tensor_abi::{DType, Driver, Resolve};

use super::attention::{self, Blocks};
use super::build::{self, Builder, Built, Context, Partial, identity};
use super::form::Expr;
use super::hardware::Hardware;
use super::lower::Position;
use super::matmul::Tiled;
use super::matmul::tiling::Tiling;
use super::program::Dispatch;
use super::sizes::Sizes;
use crate::dim::{Atom, Dim, Var};
use crate::fuse::Placement;
use crate::kernel::{self, Kernel, Memory, Stmt, Value};
use crate::lower::Pointer;
use crate::unit::Unit;

const THREADS: i64 = 64;

/// Only as many tasks run at once as have their scratch within this many bytes.
const SCRATCH_BYTES: i64 = 32 << 20;

/// The unit's integer at that position.
fn integer(position: usize) -> Dim {
    Dim::symbol(&position.to_string())
}

pub(super) fn evaluate(dim: &Dim, integers: &[i64]) -> i64 {
    let position = |atom: &Atom| if let Atom::Symbol(name) = atom { name.parse::<usize>().ok() } else { None };
    dim.evaluate(&|atom| position(atom).and_then(|position| integers.get(position)).copied().unwrap_or(0))
}

fn pointer(buffer: usize, dtype: DType) -> Pointer {
    Pointer { place: Placement::whole(buffer), dtype }
}

/// Counts a driver's integers and pointers on from the kernel's own.
struct Numbering {
    integers: usize,
    buffers: usize,
}

impl Resolve<(), ()> for Numbering {
    type Integer = Dim;
    type Pointer = Pointer;

    fn integer(&mut self, (): &()) -> Dim {
        self.integers += 1;
        integer(self.integers - 1)
    }

    fn pointer(&mut self, (): &()) -> Pointer {
        self.buffers += 1;
        pointer(self.buffers - 1, DType::F32)
    }
}

/// The launches that run `unit`, in order.
pub fn dispatches(unit: &Unit, hardware: &Hardware) -> Vec<Dispatch> {
    // An odd size, so that nothing is taken to be aligned.
    let sizes = Sizes::new(&|_| 1);
    let (context, kernel) = (Context { hardware, sizes: &sizes, protected: &[] }, unit.kernel);
    let mut numbering = Numbering { integers: kernel.symbols.len(), buffers: kernel.buffers.len() };
    let driver = unit.driver.resolve(&mut numbering);
    let stride = integer(numbering.integers).maximum(&Dim::ONE).div_ceil(&8.into()) * 8;
    let on_tasks = |statements: &[Stmt], tasks: &Dim| {
        let at_once = tasks.minimum(&Dim::from(SCRATCH_BYTES).div_floor(&stride).maximum(&Dim::ONE));
        (grid(context, (kernel, statements), (tasks, &at_once), (numbering.buffers, &stride)), at_once * &stride)
    };
    let mut launches = match &driver {
        Driver::Grid { tasks, .. } => vec![on_tasks(&kernel.body, tasks)],
        Driver::Product(matmul) => {
            let tiled = Tiled { matmul, tiling: Tiling::general(), splits: 1 };
            vec![(
                tiled.build(context, &|b, _, at, sums| epilogue(b, kernel, matmul.output.as_ref(), at, &sums[0])),
                Dim::ZERO,
            )]
        }
        Driver::Attention(all) => match &all.gradient {
            None => vec![(attention::forward(context, all, Blocks::general()), Dim::ZERO)],
            Some(own) => {
                let (statistics, bytes) =
                    (pointer(numbering.buffers, DType::F32), &all.batches * &all.queries * 4 * attention::STATISTICS);
                attention::gradient(context, (all, own), [Blocks::general(); 2], &statistics)
                    .map(|built| (built, bytes.clone()))
                    .into()
            }
        },
        other => unreachable!("the compiler makes no {other:?}"),
    };
    if !kernel.finish.is_empty() {
        launches.push(on_tasks(&kernel.finish, &Dim::ONE));
    }
    let dispatch = |(Built { mut shader, groups, buffers, words, .. }, scratch): (Built, Dim)| {
        for (binding, buffer) in shader.interface.buffers.iter_mut().enumerate() {
            (buffer.binding, buffer.written) = (binding, true);
        }
        shader.name += "_unit";
        Dispatch {
            shader,
            buffers: buffers.iter().map(|(pointer, _)| pointer.place.storage).collect(),
            groups,
            words,
            scratch,
        }
    };
    launches.into_iter().map(dispatch).collect()
}

fn grid(
    context: Context,
    (kernel, statements): (&Kernel, &[Stmt]),
    (tasks, at_once): (&Dim, &Dim),
    (scratch, stride): (usize, &Dim),
) -> Built {
    let mut b = Builder::new(context, THREADS);
    let (own, step) = (b.name(b.group() * THREADS + b.thread()), b.size(at_once));
    let start = &own * b.size(stride);
    let mut task = Task::new(kernel, Scratch::Buffer { number: scratch, start });
    b.when(&own.less(&step), |b| {
        let range = [own.clone(), b.size(tasks), step];
        b.repeat(range, |b, number| {
            task.bind(b, kernel::TASK_INDEX, number);
            task.block(b, statements);
        });
    });
    b.finish("task", at_once.div_ceil(&THREADS.into()))
}

/// Runs a matmul's body on a tile of one element, or stores that if it has an `output`.
fn epilogue(b: &mut Builder, kernel: &Kernel, output: Option<&Pointer>, at: &Position, sum: &Expr) {
    let row = b.evaluate(&at.row, 0);
    if let Some(output) = output {
        let (array, index) = (b.buffer(output, String::new), row * b.size(&at.width) + &at.vector);
        return b.store(array, &index, sum);
    }
    let mut task = Task::new(kernel, Scratch::Tile(sum.clone()));
    task.bind(b, kernel::TASK_INDEX, row);
    task.bind(b, kernel::TILE_COLUMN, at.vector.clone());
    task.indices.extend([kernel::TILE_ROWS, kernel::TILE_COLUMNS, kernel::TILE_STRIDE].map(|var| (var, Dim::ONE)));
    task.block(b, &kernel.body);
}

enum Scratch {
    /// From `start` bytes into that buffer.
    Buffer {
        number: usize,
        start: Expr,
    },
    Tile(Expr),
}

/// One thread's translation of a task.
struct Task<'k> {
    kernel: &'k Kernel,
    scratch: Scratch,
    values: FxHashMap<Value, Expr>,
    indices: FxHashMap<Var, Dim>,
}

impl<'k> Task<'k> {
    fn new(kernel: &'k Kernel, scratch: Scratch) -> Task<'k> {
        Task { kernel, scratch, values: FxHashMap::default(), indices: FxHashMap::default() }
    }

    fn bind(&mut self, b: &mut Builder, var: Var, value: Expr) {
        self.indices.insert(var, b.index(value, &i64::from(i32::MAX).into()));
    }

    fn index(&self, b: &mut Builder, index: &Dim) -> Expr {
        let renamed = index.substitute(&|atom| match atom {
            Atom::Symbol(name) => self.kernel.symbols.iter().position(|own| own == name).map(integer),
            Atom::Var(var) => self.indices.get(var).cloned(),
            _ => None,
        });
        b.evaluate(&renamed, 0)
    }

    fn locate(&self, b: &mut Builder, memory: &Memory, index: &Dim) -> (build::Array, Expr) {
        let (dtype, index) = (self.kernel.element(memory), self.index(b, index));
        match (memory, &self.scratch) {
            (Memory::Buffer(buffer), _) => (b.buffer(&pointer(*buffer, dtype), String::new), index),
            (Memory::Scratch { offset, .. }, Scratch::Buffer { number, start }) => {
                let first = (start + self.index(b, offset)) / dtype.size() as i64;
                (b.buffer(&pointer(*number, dtype), String::new), first + index)
            }
            (Memory::Scratch { .. }, Scratch::Tile(_)) => unreachable!("an epilogue only reads its tile"),
        }
    }

    fn value(&self, b: &mut Builder, expr: &kernel::Expr, dtype: DType) -> Expr {
        match (expr, &self.scratch) {
            (kernel::Expr::Const(value), _) => Expr::scalar(*value, dtype),
            (kernel::Expr::Index(index), _) => build::cast(&self.index(b, index), DType::I32, DType::I64),
            (kernel::Expr::Load(Memory::Scratch { .. }, _), Scratch::Tile(sum)) => sum.clone(),
            (kernel::Expr::Load(memory, index), _) => {
                let (array, index) = self.locate(b, memory, index);
                b.load(array, &index)
            }
            (kernel::Expr::Map(op, operands), _) => {
                let x: Vec<&Expr> = operands.iter().map(|operand| &self.values[operand]).collect();
                build::map(*op, self.kernel.dtype(operands[operands.len() - 1]), &x)
            }
        }
    }

    fn block(&mut self, b: &mut Builder, statements: &[Stmt]) {
        for statement in statements {
            match statement {
                Stmt::Let(value, expr) => {
                    let computed = self.value(b, expr, self.kernel.dtype(*value));
                    self.values.insert(*value, b.name(computed));
                }
                Stmt::Bind(var, value) => {
                    self.bind(b, *var, build::cast(&self.values[value], self.kernel.dtype(*value), DType::I32));
                }
                Stmt::Store(memory, index, value) => {
                    let (array, index) = self.locate(b, memory, index);
                    b.store(array, &index, &self.values[value]);
                }
                Stmt::Reduce { op, value, result } => {
                    let sum =
                        Partial { op: *op, dtype: self.kernel.dtype(*result), value: self.values[result].clone() };
                    b.assign(&sum.value, sum.joined(&self.values[value]));
                }
                Stmt::For { var, count, body } | Stmt::Sweep(kernel::Sweep { var, length: count, body, .. }) => {
                    for inner in body {
                        if let Stmt::Reduce { op, result, .. } = inner {
                            self.values.insert(*result, b.mutable(identity(*op, self.kernel.dtype(*result))));
                        }
                    }
                    let range = [0.into(), self.index(b, count), 1.into()];
                    b.repeat(range, |b, counter| {
                        self.bind(b, *var, counter);
                        self.block(b, body);
                    });
                }
            }
        }
    }
}
