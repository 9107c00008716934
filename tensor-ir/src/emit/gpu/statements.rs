//! Lowers a task's statements. Every thread computes what is uniform, the first one stores it, and neighbouring
//! threads take neighbouring iterations of a sweep, so that their loads coalesce.

use std::slice;

use tensor_abi::DType;

use super::barriers::Accesses;
use super::{Module, Storage, THREADS};
use crate::dim::{Atom, Dim};
use crate::graph::{MapOp, ReduceOp, Scalar};
use crate::kernel::{Expr, Kernel, Memory, Stmt, Sweep, TASK_INDEX, Value, walk};

/// The most terms that one accumulator adds in a row.
const CHAIN: usize = 256;

/// Runs `statements` for the task numbered `task`.
pub(super) fn task(module: &mut Module, kernel: &Kernel, statements: &[Stmt]) {
    module.line(format!("let {TASK_INDEX} = task;"));
    let pending = Accesses::between_tasks(statements);
    Writer { module, kernel, scratch: Storage::Scratch, pending }.together(statements);
}

/// Runs a product's epilogue on the tile in shared memory.
pub(super) fn epilogue(module: &mut Module, kernel: &Kernel) {
    Writer { module, kernel, scratch: Storage::Local, pending: Accesses::default() }.together(&kernel.body);
}

/// The type of a value in a register.
fn register(dtype: DType) -> &'static str {
    match dtype {
        DType::I64 => "wide",
        DType::I32 | DType::U8 => "i32",
        DType::Bool => "bool",
        _ => "f32",
    }
}

pub(super) fn constant(scalar: Scalar, dtype: DType) -> String {
    match scalar {
        Scalar::Float(x) if x.is_normal() => format!("{x:?}f"),
        Scalar::Float(x) => format!("constant_f32({:#x}u)", x.to_bits()),
        Scalar::Int(x) if dtype == DType::I64 => format!("join({:#x}u, {:#x}u)", x as u32, (x >> 32) as u32),
        Scalar::Int(x) if x == i32::MIN.into() => format!("(-{} - 1)", i32::MAX),
        Scalar::Int(x) => x.to_string(),
        Scalar::Bool(x) => x.to_string(),
    }
}

fn cast(x: &str, from: DType, to: DType) -> String {
    match (register(from), to) {
        (_, DType::F16 | DType::BF16) => format!("from_{to}(to_{to}({x}))"),
        ("f32", DType::F32) | ("i32", DType::I32) | ("wide", DType::I64) | ("bool", DType::Bool) => x.into(),
        (_, DType::Bool) => map(MapOp::Ne, from, &[x.into(), constant(Scalar::Int(0).cast(from), from)]),
        ("f32", _) => format!("{to}_of_f32({x})"),
        ("wide", DType::U8) => format!("i32_of_i64({x}) & 255"),
        ("wide", _) => format!("{to}_of_i64({x})"),
        (_, DType::F32) => format!("f32({x})"),
        (_, DType::I64) => format!("i64_of_i32(i32({x}))"),
        (_, DType::U8) => format!("i32({x}) & 255"),
        _ => format!("i32({x})"),
    }
}

/// `dtype` is that of the last operand.
fn map(op: MapOp, dtype: DType, x: &[String]) -> String {
    use MapOp::*;
    let infix = |symbol: &str| format!("({} {symbol} {})", x[0], x[1]);
    let call = |suffix: &str| format!("{}_{suffix}({})", op.name(), x.join(", "));
    match (op, register(dtype)) {
        (Cast(to), _) => cast(&x[0], dtype, to),
        (Select, _) => format!("select({}, {}, {})", x[2], x[1], x[0]),
        (Add, "f32") => infix("+"),
        (Sub, "f32") => infix("-"),
        (Mul, "f32") => infix("*"),
        (Div, "f32") => infix("/"),
        (Not, "bool") => format!("!{}", x[0]),
        (And | Min, "bool") => infix("&&"),
        (Or | Max, "bool") => infix("||"),
        (Xor | Ne, "bool") | (Ne, "i32") => infix("!="),
        (Eq, "bool" | "i32") => infix("=="),
        (Lt, "bool" | "i32") => format!("(i32({}) < i32({}))", x[0], x[1]),
        (Le, "bool" | "i32") => format!("(i32({}) <= i32({}))", x[0], x[1]),
        (And, _) => infix("&"),
        (Or, _) => infix("|"),
        (Xor, _) => infix("^"),
        _ if dtype == DType::U8 => format!("({} & 255)", call("i32")),
        (_, "wide") => call("i64"),
        (_, suffix) => call(suffix),
    }
}

/// Defines the function `(value, lane)` that gives every thread the combination of all their values, and names it.
pub(super) fn tree(module: &mut Module, op: ReduceOp, dtype: DType) -> String {
    let (name, element) = (format!("all_{}_{dtype}", op.combine().name()), register(dtype));
    if !module.exchanges.contains(&element) {
        module.exchanges.push(element);
    }
    let at = |index: &str| format!("exchange_{element}[{index}]");
    let (own, first) = (at("lane"), at("0"));
    let combined = map(op.combine(), dtype, &[own.clone(), at("lane + gap")]);
    module.define(&format!(
        "fn {name}(x: {element}, lane: i32) -> {element} {{
            barrier();
            {own} = x;
            for (var gap = {}; gap != 0; gap /= 2) {{
                barrier();
                if (lane < gap) {{ {own} = {combined}; }}
            }}
            barrier();
            return {first};
        }}",
        THREADS / 2
    ));
    name
}

struct Writer<'a> {
    module: &'a mut Module,
    kernel: &'a Kernel,
    scratch: Storage,
    pending: Accesses,
}

fn sweeps(statements: &[Stmt]) -> Vec<&Sweep> {
    let mut sweeps = Vec::new();
    walk(statements, &mut |statement| {
        sweeps.extend(if let Stmt::Sweep(sweep) = statement { Some(sweep) } else { None })
    });
    sweeps
}

/// How many threads have work in `statements`, if that is not all of them and no reduction needs the others.
fn busy_threads(statements: &[Stmt]) -> Option<i64> {
    let length = |sweep: &Sweep| {
        sweep.length.as_const().filter(|_| !sweep.body.iter().any(|inner| matches!(inner, Stmt::Reduce { .. })))
    };
    let longest = sweeps(statements).into_iter().try_fold(1, |longest, sweep| Some(length(sweep)?.max(longest)));
    longest.filter(|&longest| longest < THREADS as i64)
}

fn name(value: Value) -> String {
    format!("v{}", value.0)
}

impl Writer<'_> {
    fn index(&self, index: &Dim) -> String {
        index.spell(&mut |atom, _| match atom {
            Atom::Symbol(symbol) => {
                let position = self.kernel.symbols.iter().position(|own| own == symbol);
                format!("size{}", position.expect("a kernel lists the symbols that it uses"))
            }
            Atom::Var(var) => var.to_string(),
            Atom::Div(a, b) => match b.as_const() {
                Some(divisor) if divisor > 0 && a.is_non_negative() => format!("(({}) / {divisor})", self.index(a)),
                _ => format!("floor_div({}, {})", self.index(a), self.index(b)),
            },
            Atom::Min(a, b) => format!("min_i32({}, {})", self.index(a), self.index(b)),
            Atom::Max(a, b) => format!("max_i32({}, {})", self.index(a), self.index(b)),
        })
    }

    fn place(&self, memory: &Memory, index: &Dim) -> (Storage, DType, String) {
        match memory {
            Memory::Buffer(buffer) => (Storage::Binding(*buffer), self.kernel.buffers[*buffer], self.index(index)),
            Memory::Scratch { offset, dtype } => {
                let first = offset.div_floor(&Dim::constant(dtype.size() as i64));
                (self.scratch, *dtype, self.index(&(first + index)))
            }
        }
    }

    fn expression(&mut self, expression: &Expr, dtype: DType) -> String {
        match expression {
            Expr::Const(scalar) => constant(*scalar, dtype),
            Expr::Index(index) => match index.as_const() {
                Some(known) => constant(Scalar::Int(known), DType::I64),
                None => format!("i64_of_i32({})", self.index(index)),
            },
            Expr::Load(memory, index) => {
                let (storage, dtype, index) = self.place(memory, index);
                self.module.load(storage, dtype, &index)
            }
            Expr::Map(op, operands) => {
                let names: Vec<_> = operands.iter().copied().map(name).collect();
                map(*op, self.kernel.dtype(operands[operands.len() - 1]), &names)
            }
        }
    }

    fn open_loop(&mut self, var: impl std::fmt::Display, first: &str, limit: &str, step: usize) {
        self.module.line(format!("for (var {var} = {first}; {var} < {limit}; {var} += {step}) {{"));
    }

    /// Statements that one thread runs by itself.
    fn alone(&mut self, statements: &[Stmt]) {
        for statement in statements {
            let line = match statement {
                Stmt::Let(value, expression) => {
                    format!("let {} = {};", name(*value), self.expression(expression, self.kernel.dtype(*value)))
                }
                Stmt::Bind(var, value) => {
                    format!("let {var} = {};", cast(&name(*value), self.kernel.dtype(*value), DType::I32))
                }
                Stmt::Store(memory, index, value) => {
                    let (storage, dtype, index) = self.place(memory, index);
                    self.module.store(storage, dtype, &index, &name(*value))
                }
                Stmt::Reduce { op, value, result } => {
                    let chain = format!("chain{}", result.0);
                    format!(
                        "{chain} = {};",
                        map(op.combine(), self.kernel.dtype(*result), &[chain.clone(), name(*value)])
                    )
                }
                Stmt::For { var, count, body } => {
                    self.open_loop(var, "0", &self.index(count), 1);
                    self.alone(body);
                    "}".into()
                }
                Stmt::Sweep(_) => unreachable!("a sweep takes the whole workgroup"),
            };
            self.module.line(line);
        }
    }

    /// Statements that all threads reach.
    fn together(&mut self, statements: &[Stmt]) {
        for statement in statements {
            let only = slice::from_ref(statement);
            let accesses = Accesses::of(only);
            if self.pending.conflicts(&accesses) {
                self.module.line("barrier();");
                self.pending = Accesses::default();
            }
            self.pending.add(&accesses);
            match statement {
                Stmt::Sweep(sweep) => self.sweep(sweep),
                Stmt::For { var, count, body } if !sweeps(body).is_empty() => {
                    // Any of the loop's accesses may be left over from the round before, and it may not run at all.
                    let after = self.pending.clone();
                    let busy = busy_threads(body).filter(|_| !accesses.conflicts(&accesses));
                    busy.iter().for_each(|busy| self.module.line(format!("if (lane < {busy}) {{")));
                    self.open_loop(var, "0", &self.index(count), 1);
                    self.together(body);
                    self.module.line(if busy.is_some() { "}\n}" } else { "}" });
                    self.pending = after;
                }
                Stmt::Store(..) | Stmt::For { .. } => {
                    self.module.line("if (lane == 0) {");
                    self.alone(only);
                    self.module.line("}");
                }
                _ => self.alone(only),
            }
        }
    }

    fn sweep(&mut self, sweep: &Sweep) {
        let reduction = |statement: &Stmt| match *statement {
            Stmt::Reduce { op, result, .. } => Some((op, result.0, self.kernel.dtype(result))),
            _ => None,
        };
        let reductions: Vec<_> = sweep.body.iter().filter_map(reduction).collect();
        let declare = |module: &mut Module, prefix: &str| {
            for &(op, number, dtype) in &reductions {
                module.line(format!("var {prefix}{number} = {};", constant(op.identity(dtype), dtype)));
            }
        };
        let (length, block) = (self.index(&sweep.length), THREADS * CHAIN);
        let blocked = !reductions.is_empty() && !sweep.length.at_most(&Dim::constant(block as i64));
        if blocked {
            declare(self.module, "total");
            self.open_loop("first", "0", &length, block);
        }
        declare(self.module, "chain");
        match blocked {
            true => self.open_loop(sweep.var, "first + lane", &format!("min_i32(first + {block}, {length})"), THREADS),
            false => self.open_loop(sweep.var, "lane", &length, THREADS),
        }
        self.alone(&sweep.body);
        self.module.line("}");
        if blocked {
            for &(op, number, dtype) in &reductions {
                let sum = map(op.combine(), dtype, &[format!("total{number}"), format!("chain{number}")]);
                self.module.line(format!("total{number} = {sum};"));
            }
            self.module.line("}");
        }
        for &(op, number, dtype) in &reductions {
            let (tree, own) = (tree(self.module, op, dtype), if blocked { "total" } else { "chain" });
            self.module.line(format!("let v{number} = {tree}({own}{number}, lane);"));
            self.pending = Accesses::default();
        }
    }
}
