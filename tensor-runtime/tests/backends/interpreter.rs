//! A backend defined outside the crates, through the public trait alone. It runs kernels one `f32` at a time, and
//! holds even an integer in one, which is exact for tensors as small as the tests'.

use std::collections::HashMap;
use std::sync::Mutex;

use tensor_runtime::DType;
use tensor_runtime::device::ir::{self, Atom, Axis, Dim, Driver, Expr, Kernel, MapOp, Matrix, Memory, Scalar, Stmt};
use tensor_runtime::device::{DeviceBackend, Launch, Limits, Slice};

type Buffer = Mutex<Vec<u8>>;

pub struct Interpreter {
    pub limits: Limits,
    pub memory: usize,
}

fn read(slice: Slice<Buffer>, index: i64) -> f32 {
    let at = (slice.offset as i64 + 4 * index) as usize;
    f32::from_ne_bytes(*slice.buffer.lock().unwrap()[at..].first_chunk().unwrap())
}

fn write(slice: Slice<Buffer>, index: i64, value: f32) {
    let at = (slice.offset as i64 + 4 * index) as usize;
    slice.buffer.lock().unwrap()[at..at + 4].copy_from_slice(&value.to_ne_bytes());
}

fn load(slice: Slice<Buffer>, dtype: DType, index: i64) -> f32 {
    let bytes = || slice.buffer.lock().unwrap()[slice.offset + dtype.size() * index as usize..].to_vec();
    match dtype {
        DType::I64 => i64::from_le_bytes(*bytes().first_chunk().unwrap()) as f32,
        DType::Bool => bytes()[0].into(),
        _ => read(slice, index),
    }
}

fn store(slice: Slice<Buffer>, dtype: DType, index: i64, value: f32) {
    if dtype.is_float() {
        return write(slice, index, value);
    }
    let at = slice.offset + dtype.size() * index as usize;
    slice.buffer.lock().unwrap()[at..][..dtype.size()].copy_from_slice(&(value as i64).to_le_bytes()[..dtype.size()]);
}

fn element(matrix: &Matrix<i64, Slice<Buffer>>, batch: i64, row: i64, column: i64) -> f32 {
    let offset = |axis: &Axis<i64>, index: i64| {
        let digits = axis.extents.iter().zip(axis.strides).rev();
        digits.fold((0, index), |(sum, rest), (extent, stride)| (sum + rest % extent * stride, rest / extent)).0
    };
    read(matrix.data, offset(&matrix.batch, batch) + offset(&matrix.rows, row) + offset(&matrix.columns, column))
}

fn apply(op: MapOp, x: &[f32]) -> Result<f32, String> {
    Ok(match op {
        MapOp::Neg => -x[0],
        MapOp::Abs => x[0].abs(),
        MapOp::Tanh => x[0].tanh(),
        MapOp::Add => x[0] + x[1],
        MapOp::Sub => x[0] - x[1],
        MapOp::Mul => x[0] * x[1],
        MapOp::Div => x[0] / x[1],
        MapOp::Fma => x[0] * x[1] + x[2],
        MapOp::Lt => f32::from(x[0] < x[1]),
        MapOp::Not => 1.0 - x[0],
        MapOp::Cast(DType::I64) => x[0].trunc(),
        MapOp::Select => x[if x[0] == 0.0 { 2 } else { 1 }],
        _ => return Err(format!("it has no {op:?}")),
    })
}

struct Task<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch<'a, Buffer>,
    scratch: &'a Buffer,
    variables: HashMap<ir::Var, i64>,
    values: HashMap<ir::Value, f32>,
}

impl Task<'_> {
    fn index(&self, index: &Dim) -> i64 {
        index.evaluate(&|atom| match atom {
            Atom::Symbol(name) => self.launch.sizes[self.kernel.symbols.iter().position(|own| own == name).unwrap()],
            Atom::Var(var) => self.variables[var],
            _ => unreachable!("`evaluate` takes the others apart"),
        })
    }

    fn locate(&self, memory: &Memory) -> (Slice<'_, Buffer>, DType) {
        match memory {
            Memory::Buffer(buffer) => (self.launch.buffers[*buffer], self.kernel.buffers[*buffer]),
            Memory::Scratch { offset, dtype, .. } => {
                (Slice { buffer: self.scratch, offset: self.index(offset) as usize }, *dtype)
            }
            _ => panic!("it does not know {memory:?}"),
        }
    }

    fn run(&mut self, statements: &[Stmt]) -> Result<(), String> {
        for statement in statements {
            match statement {
                Stmt::Let(value, expression) => {
                    let result = match expression {
                        Expr::Const(Scalar::Float(x)) => *x,
                        Expr::Const(Scalar::Int(x)) => *x as f32,
                        Expr::Const(Scalar::Bool(x)) => f32::from(*x),
                        Expr::Load(memory, index) => {
                            let (slice, dtype) = self.locate(memory);
                            load(slice, dtype, self.index(index))
                        }
                        Expr::Map(op, operands) => {
                            apply(*op, &operands.iter().map(|x| self.values[x]).collect::<Vec<_>>())?
                        }
                        Expr::Index(index) => self.index(index) as f32,
                        _ => return Err("it does not know this part of a kernel".into()),
                    };
                    self.values.insert(*value, result);
                }
                Stmt::Bind(var, value) => drop(self.variables.insert(*var, self.values[value] as i64)),
                Stmt::Store(memory, index, value) => {
                    let (slice, dtype) = self.locate(memory);
                    store(slice, dtype, self.index(index), self.values[value]);
                }
                Stmt::Reduce { op, value, result } => {
                    self.values.insert(*result, apply(op.combine(), &[self.values[result], self.values[value]])?);
                }
                Stmt::For { var, count, body } | Stmt::Sweep(ir::Sweep { var, length: count, body, .. }) => {
                    for inner in body {
                        if let Stmt::Reduce { op, result, .. } = inner
                            && let Scalar::Float(identity) = op.identity(DType::F32)
                        {
                            self.values.insert(*result, identity);
                        }
                    }
                    for counter in 0..self.index(count) {
                        self.variables.insert(*var, counter);
                        self.run(body)?;
                    }
                }
                _ => return Err("it does not know this part of a kernel".into()),
            }
        }
        Ok(())
    }
}

impl DeviceBackend for Interpreter {
    type Buffer = Buffer;
    type Code = Vec<Kernel>;

    fn name(&self) -> String {
        "interpreter".into()
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn lower(&self, units: &[ir::Unit]) -> Result<Vec<Kernel>, String> {
        Ok(units.iter().map(|unit| unit.kernel.clone()).collect())
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer, String> {
        if bytes > self.memory { Err("it is full".into()) } else { Ok(Mutex::new(vec![0xff; bytes])) }
    }

    fn upload(&self, buffer: &Buffer, bytes: &[u8]) -> Result<(), String> {
        buffer.lock().unwrap()[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn download(&self, from: Slice<Buffer>, bytes: &mut [u8]) -> Result<(), String> {
        bytes.copy_from_slice(&from.buffer.lock().unwrap()[from.offset..][..bytes.len()]);
        Ok(())
    }

    unsafe fn launch(&self, code: &Vec<Kernel>, launch: &Launch<Buffer>) -> Result<(), String> {
        let (kernel, scratch) = (&code[launch.unit], &Mutex::new(vec![0xff; launch.scratch.max(4)]));
        let run = |statements, variables: &[(ir::Var, i64)]| {
            let variables = variables.iter().copied().collect();
            Task { kernel, launch, scratch, variables, values: HashMap::new() }.run(statements)
        };
        match &launch.driver {
            Driver::Grid { tasks, .. } => {
                (0..*tasks).try_for_each(|task| run(&kernel.body, &[(ir::TASK_INDEX, task)]))?
            }
            // Each element is a tile of its own.
            Driver::Product(p) => (0..p.batches * p.m * p.n).try_for_each(|at| {
                let (row, column) = (at / p.n, at % p.n);
                let term = |k| element(&p.left, row / p.m, row % p.m, k) * element(&p.right, row / p.m, k, column);
                let (to, index) = p.output.map_or((Slice { buffer: scratch, offset: 0 }, 0), |output| (output, at));
                write(to, index, (0..p.k).map(term).sum());
                let sides = [ir::TILE_ROWS, ir::TILE_COLUMNS, ir::TILE_STRIDE].map(|side| (side, 1));
                run(&kernel.body, &[&[(ir::TASK_INDEX, row), (ir::TILE_COLUMN, column)], &sides[..]].concat())
            })?,
            Driver::Attention(_) => return Err("it has no attention".into()),
            _ => return Err("it does not know this part of a kernel".into()),
        }
        run(&kernel.finish, &[])
    }

    fn synchronize(&self) -> Result<(), String> {
        Ok(())
    }
}
