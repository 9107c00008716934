//! A kernel's statements as a Rust function that is generic over the instruction set.

use rustc_hash::FxHashSet;
use tensor_abi::{DType, LANES, Repr};

use super::{identifier, operators};
use crate::dim::{Atom, Dim, Var};
use crate::graph::MapOp;
use crate::kernel::{Expr, FIRST_LOCAL, Kernel, Memory, Stmt, Sweep, Value, walk};

/// The fields of `Task` that the first variables are.
const TASK_FIELDS: [&str; FIRST_LOCAL as usize] = ["index", "rows", "column", "columns", "stride"];

struct Printer<'a> {
    kernel: &'a Kernel,
    buffers: Vec<String>,
    /// The scratch that has been stored to in whole vectors, and so can be loaded in them.
    padded: FxHashSet<Memory>,
    /// The scratch that holds one running value. As a local it can stay in a register.
    cells: Vec<Memory>,
    text: String,
    depth: usize,
}

/// One step of a vector sweep.
struct Lanes<'a> {
    var: Var,
    varying: &'a FxHashSet<Value>,
    /// Whether only the first `n` lanes count.
    partial: bool,
}

pub fn function(name: &str, kernel: &Kernel, block: &[Stmt], names: &[String]) -> String {
    // No other name ends in an underscore and a number, so none of these collides or is a keyword.
    let buffers = (0..kernel.buffers.len()).map(|number| match names.get(number).map(|name| identifier(name)) {
        Some(name) if name.starts_with(|c: char| c.is_ascii_alphabetic()) => format!("{name}_{number}"),
        _ => format!("buffer_{number}"),
    });
    let (buffers, padded, cells) = (buffers.collect(), FxHashSet::default(), kernel.cells(block));
    let mut printer = Printer { kernel, buffers, padded, cells, text: "\n".into(), depth: 0 };
    printer.line("#[inline(always)]");
    printer.open(format!("unsafe fn {name}<S: Simd>(arguments: *const usize, task: *const Task)"));
    printer
        .line("// SAFETY: the plan has checked every shape, and passes the buffers and sizes that the indices assume.");
    printer.open("unsafe");
    printer.prologue(block);
    printer.block(block);
    printer.close();
    printer.close();
    printer.text
}

/// The Rust type that an element lies in memory as.
fn stored(dtype: DType) -> &'static str {
    match dtype.repr() {
        Repr::F16 | Repr::BF16 => "u16",
        Repr::Bool => "u8",
        Repr::F32 | Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 => dtype.name(),
    }
}

fn name(value: Value) -> String {
    format!("v{}", value.0)
}

impl Printer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(std::iter::repeat_n("    ", self.depth).chain([line.as_ref(), "\n"]));
    }

    fn open(&mut self, head: impl AsRef<str>) {
        self.line(format!("{} {{", head.as_ref()));
        self.depth += 1;
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    /// Names the arguments that `block` uses.
    fn prologue(&mut self, block: &[Stmt]) {
        let (mut atoms, mut buffers) = (FxHashSet::default(), FxHashSet::default());
        walk(block, &mut |stmt| {
            stmt.visit_atoms(&mut |atom| atoms.extend([atom.clone()]));
            if let Stmt::Let(_, Expr::Load(memory, _)) | Stmt::Store(memory, ..) = stmt
                && !self.cells.contains(memory)
            {
                buffers.insert(if let Memory::Buffer(buffer) = memory { Some(*buffer) } else { None });
            }
        });
        for (number, &dtype) in self.kernel.buffers.iter().enumerate().filter(|(n, _)| buffers.contains(&Some(*n))) {
            self.line(format!("let {} = *arguments.add({number}) as *mut {};", self.buffers[number], stored(dtype)));
        }
        let symbols = self.kernel.symbols.iter().map(|name| Atom::Symbol(name.clone()));
        let sizes = symbols.zip(self.buffers.len()..).map(|(atom, number)| (atom, format!("*arguments.add({number})")));
        let fields = (0..).zip(TASK_FIELDS).map(|(var, field)| (Atom::Var(Var(var)), format!("(*task).{field}")));
        for (atom, source) in sizes.chain(fields).filter(|(atom, _)| atoms.contains(atom)).collect::<Vec<_>>() {
            self.line(format!("let {} = {source} as isize;", self.atom(&atom)));
        }
        if buffers.contains(&None) {
            self.line("let scratch = (*task).scratch;");
        }
        for number in 0..self.cells.len() {
            self.line(format!("let cell{number} = &mut 0.0_f32;"));
        }
    }

    fn atom(&self, atom: &Atom) -> String {
        match atom {
            Atom::Var(var) => {
                TASK_FIELDS.get(var.0 as usize).map_or_else(|| var.to_string(), |field| field.to_string())
            }
            Atom::Symbol(name) => {
                let number = self.kernel.symbols.iter().take_while(|other| *other != name).count();
                format!("size{number}{}", identifier(name).replace('_', ""))
            }
            Atom::Div(a, b) => match (self.index(a), b.as_const()) {
                (dividend, Some(b @ 1..)) if a.is_non_negative() => format!("((({dividend}) as usize / {b}) as isize)"),
                (dividend, _) => format!("(rt::floor_div(({dividend}) as i64, ({}) as i64) as isize)", self.index(b)),
            },
            Atom::Min(a, b) => format!("isize::min({}, {})", self.index(a), self.index(b)),
            Atom::Max(a, b) => format!("isize::max({}, {})", self.index(a), self.index(b)),
        }
    }

    fn index(&self, index: &Dim) -> String {
        index.spell(&mut |atom, _| self.atom(atom))
    }

    fn address(&self, memory: &Memory, index: &Dim) -> String {
        if let Some(number) = self.cells.iter().position(|cell| cell == memory) {
            return format!("cell{number}");
        }
        let base = match memory {
            Memory::Buffer(buffer) => self.buffers[*buffer].clone(),
            Memory::Scratch { offset, dtype } if offset.is(0) => format!("scratch.cast::<{}>()", stored(*dtype)),
            Memory::Scratch { offset, dtype } => {
                format!("scratch.offset({}).cast::<{}>()", self.index(offset), stored(*dtype))
            }
        };
        if index.is(0) { base } else { format!("{base}.offset({})", self.index(index)) }
    }

    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::Let(value, expr) => self.line(format!("let {} = {};", name(*value), self.scalar(*value, expr))),
                Stmt::Bind(var, value) => self.line(format!("let {var} = {} as isize;", name(*value))),
                Stmt::Store(memory, index, value) => {
                    let dtype = self.kernel.element(memory);
                    let value = match dtype.repr() {
                        Repr::F32 if self.cells.contains(memory) => format!("rt::math::opaque({})", name(*value)),
                        Repr::F16 | Repr::BF16 => format!("rt::math::to_{dtype}({})", name(*value)),
                        Repr::Bool => format!("{} as u8", name(*value)),
                        Repr::F32 | Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 => name(*value),
                    };
                    self.line(format!("*{} = {value};", self.address(memory, index)));
                }
                Stmt::Reduce { op, value, result } => {
                    let combined =
                        operators::scalar(op.combine(), &[name(*value), name(*result)], self.kernel.dtype(*value));
                    self.line(format!("{} = {combined};", name(*result)));
                }
                Stmt::For { var, count, body } => self.each(*var, count, body),
                Stmt::Sweep(sweep) => self.sweep(sweep),
            }
        }
    }

    fn each(&mut self, var: Var, count: &Dim, body: &[Stmt]) {
        self.open(format!("for {var} in 0_isize..{}", self.index(count)));
        self.block(body);
        self.close();
    }

    fn scalar(&self, value: Value, expr: &Expr) -> String {
        match expr {
            Expr::Const(constant) => operators::constant(*constant, self.kernel.dtype(value)),
            Expr::Index(index) => format!("({}) as i64", self.index(index)),
            Expr::Load(memory, index) => {
                let (dtype, address) = (self.kernel.element(memory), self.address(memory, index));
                match dtype.repr() {
                    Repr::F16 | Repr::BF16 => format!("rt::math::from_{dtype}(*{address})"),
                    Repr::Bool => format!("*{address} != 0"),
                    Repr::F32 | Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 => format!("*{address}"),
                }
            }
            Expr::Map(op, operands) => {
                let names: Vec<String> = operands.iter().copied().map(name).collect();
                operators::scalar(*op, &names, self.kernel.dtype(operands[operands.len() - 1]))
            }
        }
    }

    fn sweep(&mut self, sweep: &Sweep) {
        let reductions = || {
            sweep.body.iter().filter_map(|stmt| match *stmt {
                Stmt::Reduce { op, result, .. } => Some((op, result)),
                _ => None,
            })
        };
        for (op, result) in reductions() {
            let identity = operators::constant(op.identity(self.kernel.dtype(result)), self.kernel.dtype(result));
            let initial = if sweep.vector { format!("S::splat({identity})") } else { identity };
            self.line(format!("let mut {} = {initial};", name(result)));
        }
        if !sweep.vector {
            return self.each(sweep.var, &sweep.length, &sweep.body);
        }
        let defined = |stmt: &Stmt| if let Stmt::Let(value, _) = stmt { Some(*value) } else { None };
        let (var, varying) = (sweep.var, &sweep.body.iter().filter_map(defined).collect());
        let (length, lanes) = (self.index(&sweep.length), Dim::from(LANES as i64));
        self.line(format!("let mut {var} = 0_isize;"));
        if !sweep.length.at_most(&(&lanes - 1)) {
            self.open(format!("while {var} + {LANES} <= {length}"));
            for (buffer, index) in &sweep.ahead {
                self.line(format!(
                    "S::prefetch({}.wrapping_offset({}).cast());",
                    self.buffers[*buffer],
                    self.index(index)
                ));
            }
            self.vectors(&sweep.body, &Lanes { var, varying, partial: false });
            self.line(format!("{var} += {LANES};"));
            self.close();
        }
        if sweep.length.div_exact(&lanes).is_none() {
            self.open(format!("if {var} < {length}"));
            self.line(format!("let n = ({}) as usize;", self.index(&(&sweep.length - Dim::from(var)))));
            self.vectors(&sweep.body, &Lanes { var, varying, partial: true });
            self.close();
        }
        for (op, result) in reductions() {
            self.line(format!("let {0} = {1}({0});", name(result), operators::lanes(op)));
        }
    }

    fn vectors(&mut self, body: &[Stmt], lanes: &Lanes) {
        for stmt in body {
            let line = match stmt {
                Stmt::Let(value, Expr::Load(memory, index)) => {
                    format!("let {} = {};", name(*value), self.transfer(memory, index, None, lanes))
                }
                Stmt::Let(value, Expr::Map(op, operands)) => {
                    format!("let {} = {};", name(*value), self.vector(*op, operands, lanes))
                }
                // An index is held as its first lane.
                Stmt::Let(value, expr) => format!("let {} = {};", name(*value), self.scalar(*value, expr)),
                Stmt::Store(memory, index, value) => format!("{};", self.transfer(memory, index, Some(*value), lanes)),
                Stmt::Reduce { op, value, result } => {
                    let operands = [self.operand(*value, lanes), name(*result)];
                    match (operators::vector(op.combine(), &operands, DType::F32), &operands[1]) {
                        (new, old) if lanes.partial => format!("{old} = S::select(S::mask_first(n), {new}, {old});"),
                        (new, old) => format!("{old} = {new};"),
                    }
                }
                _ => unreachable!("a vector sweep holds no loop and binds no index"),
            };
            self.line(line);
        }
    }

    fn operand(&self, value: Value, lanes: &Lanes) -> String {
        match self.kernel.dtype(value).repr() {
            _ if lanes.varying.contains(&value) => name(value),
            Repr::Bool => format!("S::mask_splat({})", name(value)),
            Repr::F32 | Repr::F16 | Repr::BF16 => format!("S::splat({})", name(value)),
            Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 => unreachable!("no vector holds integers"),
        }
    }

    fn vector(&self, op: MapOp, operands: &[Value], lanes: &Lanes) -> String {
        let dtype = self.kernel.dtype(operands[operands.len() - 1]);
        match *operands {
            [key, counter] if op == MapOp::Uniform => {
                format!("rt::math::uniform::<S>({}, {})", name(key), name(counter))
            }
            [a, b] if dtype.is_integer() => {
                // Lane numbers against the distance from the first lane to the bound, which is exact as a float.
                let (counter, bound) = if lanes.varying.contains(&a) { (a, b) } else { (b, a) };
                let distance = format!("S::splat({}.saturating_sub({}) as f32)", name(bound), name(counter));
                let mut sides = ["S::from_int(S::lane_numbers())".into(), distance];
                sides.rotate_left(usize::from(counter == b));
                operators::vector(op, &sides, DType::F32)
            }
            _ => operators::vector(op, &operands.iter().map(|&x| self.operand(x, lanes)).collect::<Vec<_>>(), dtype),
        }
    }

    /// A store of `value`, or without one a load.
    fn transfer(&mut self, memory: &Memory, index: &Dim, value: Option<Value>, lanes: &Lanes) -> String {
        let step = index.linear_in(lanes.var).map_or(Dim::ONE, |(_, step)| step);
        let dtype = self.kernel.element(memory);
        // A load cannot take its value from a masked store on the way to the cache, and has to wait for it.
        let is_row = matches!(memory, Memory::Scratch { .. }) && *index == Dim::from(lanes.var);
        if is_row && value.is_some() {
            self.padded.insert(memory.clone());
        }
        let (form, count) = match (step.is(1), lanes.partial && !(is_row && self.padded.contains(memory))) {
            (true, false) => ("", None),
            (true, true) => ("_partial", Some("n".to_string())),
            (false, partial) => ("_strided", Some(if partial { "n".into() } else { LANES.to_string() })),
        };
        let stride = (!step.is(1)).then(|| self.index(&step));
        let value = value.map(|value| self.operand(value, lanes));
        let verb = if value.is_some() { "store" } else { "load" };
        let element = if dtype == DType::F32 { String::new() } else { format!("_{dtype}") };
        let arguments: Vec<String> =
            [Some(self.address(memory, index)), stride, value, count].into_iter().flatten().collect();
        format!("S::{verb}{element}{form}({})", arguments.join(", "))
    }
}
