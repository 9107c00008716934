//! Turns a kernel's statements into the block form.

use core::mem::offset_of;
use std::collections::HashMap;
use std::vec;
use std::vec::Vec;

use tensor_abi::{DType, Task};
use tensor_ir::dim::{Atom, Dim, Var};
use tensor_ir::graph::{MapOp, ReduceOp, Scalar};
use tensor_ir::kernel::{self, Expr, Kernel, Memory, Stmt, Value};

use super::form::{Function, Input, Instruction, Operation, Statement, Storage, Sweep, Temp};
use super::{combine, placement};

/// Lowers `statements`, the body or the finish of `kernel`. Cheap sweeps of up to `unrolled` elements are written out.
pub(crate) fn lower(kernel: &Kernel, statements: &[Stmt], unrolled: i64) -> Function {
    let mut lowering = Lowering {
        kernel,
        unrolled,
        function: Function::default(),
        depths: Vec::new(),
        loops: vec![Vec::new()],
        sweep: None,
        inputs: HashMap::new(),
        computed: HashMap::new(),
        values: HashMap::new(),
        variables: HashMap::new(),
        regions: HashMap::new(),
    };
    lowering.statements(statements);
    let cells = kernel.cells(statements).iter().map(|cell| lowering.regions[cell]).collect();
    Function { steps: lowering.loops.remove(0), cells, ..lowering.function }
}

/// The depth of whatever varies within a sweep.
const VARYING: usize = usize::MAX;

/// An instruction's displacement has 32 bits, and must also reach the later vectors of a round.
const MOST_OFFSET: u32 = 1 << 30;

struct OpenSweep {
    var: Var,
    start: Temp,
    body: Vec<Instruction>,
}

struct Lowering<'a> {
    kernel: &'a Kernel,
    unrolled: i64,
    function: Function,
    /// For each temporary, the index into `loops` of the one that defines it.
    depths: Vec<usize>,
    /// The steps so far of the function and of each open loop.
    loops: Vec<Vec<Statement>>,
    sweep: Option<OpenSweep>,
    inputs: HashMap<(Input, DType), Temp>,
    computed: HashMap<(Operation, DType, Vec<Temp>), Temp>,
    /// A value keeps the narrow type that it was loaded or cast to, until an operation needs it wider.
    values: HashMap<Value, Temp>,
    variables: HashMap<Var, Temp>,
    regions: HashMap<Memory, usize>,
}

/// The type that arithmetic on `dtype` is done in.
fn wide(dtype: DType) -> DType {
    if dtype.is_float() { DType::F32 } else { DType::I64 }
}

impl Lowering<'_> {
    fn temp(&mut self, dtype: DType, depth: usize) -> Temp {
        self.function.temps.push((dtype, if depth == VARYING { Storage::Slot(0) } else { Storage::Uniform }));
        self.depths.push(depth);
        Temp(self.depths.len() - 1)
    }

    fn depth(&self) -> usize {
        if self.sweep.is_some() { VARYING } else { self.loops.len() - 1 }
    }

    fn push(&mut self, depth: usize, operation: Operation, output: Temp, operands: &[Temp]) {
        let instruction = Instruction { operation, output, operands: operands.to_vec() };
        match &mut self.sweep {
            Some(sweep) if depth == VARYING => sweep.body.push(instruction),
            _ => self.loops[depth].push(Statement::Once(instruction)),
        }
    }

    fn input(&mut self, input: Input, dtype: DType) -> Temp {
        if let Some(&known) = self.inputs.get(&(input, dtype)) {
            return known;
        }
        let temp = self.temp(dtype, 0);
        self.function.inputs.push((temp, input));
        self.inputs.insert((input, dtype), temp);
        temp
    }

    fn constant(&mut self, scalar: Scalar) -> Temp {
        let mut bytes = [0; 8];
        let (dtype, element): (_, &[u8]) = match scalar {
            Scalar::Float(x) => (DType::F32, &x.to_ne_bytes()),
            Scalar::Int(x) => (DType::I64, &x.to_ne_bytes()),
            Scalar::Bool(x) => (DType::Bool, &[u8::from(x)]),
            _ => unreachable!(),
        };
        bytes[..element.len()].copy_from_slice(element);
        self.input(Input::Const(bytes), dtype)
    }

    fn integer(&mut self, value: i64) -> Temp {
        self.constant(Scalar::Int(value))
    }

    /// No such operation can fail, so it may move out of a loop that never runs.
    fn pure(&mut self, operation: Operation, dtype: DType, operands: &[Temp]) -> Temp {
        let key = (operation, dtype, operands.to_vec());
        if let Some(&known) = self.computed.get(&key) {
            return known;
        }
        let operand_depth = operands.iter().map(|operand| self.depths[operand.0]).max().unwrap_or(0);
        let depth = if operation == Operation::Count { VARYING } else { operand_depth };
        let output = self.temp(dtype, depth);
        self.push(depth, operation, output, operands);
        self.computed.insert(key, output);
        output
    }

    fn binary(&mut self, op: MapOp, a: Temp, b: Temp) -> Temp {
        self.pure(Operation::Map(op), op.result(self.function.dtype(b)), &[a, b])
    }

    fn convert(&mut self, temp: Temp, to: DType) -> Temp {
        if self.function.dtype(temp) == to { temp } else { self.pure(Operation::Convert, to, &[temp]) }
    }

    fn widen(&mut self, temp: Temp) -> Temp {
        self.convert(temp, wide(self.function.dtype(temp)))
    }

    /// Joins the outermost operands first, so that the most work leaves the inner loops.
    fn fold(&mut self, op: MapOp, mut operands: Vec<Temp>) -> Temp {
        operands.sort_by_key(|operand| self.depths[operand.0]);
        operands[1..].iter().fold(operands[0], |result, &operand| self.binary(op, result, operand))
    }

    fn index(&mut self, index: &Dim) -> Temp {
        let mut terms = Vec::new();
        if index.constant_term() != 0 || index.terms().is_empty() {
            terms.push(self.integer(index.constant_term()));
        }
        for term in index.terms() {
            let mut factors: Vec<_> = term.factors.iter().map(|atom| self.atom(atom)).collect();
            if term.coefficient != 1 {
                factors.insert(0, self.integer(term.coefficient));
            }
            terms.push(self.fold(MapOp::Mul, factors));
        }
        self.fold(MapOp::Add, terms)
    }

    fn atom(&mut self, atom: &Atom) -> Temp {
        let (operation, a, b) = match atom {
            Atom::Symbol(name) => {
                let position = self.kernel.symbols.iter().position(|symbol| symbol == name);
                let position = position.expect("a kernel lists the symbols that it uses");
                return self.input(Input::Argument(self.kernel.buffers.len() + position), DType::I64);
            }
            Atom::Var(var) => return self.variable(*var),
            Atom::Div(a, b) => (Operation::FloorDiv, a, b),
            Atom::Min(a, b) => (Operation::Map(MapOp::Min), a, b),
            Atom::Max(a, b) => (Operation::Map(MapOp::Max), a, b),
            _ => unreachable!(),
        };
        let operands = [self.index(a), self.index(b)];
        self.pure(operation, DType::I64, &operands)
    }

    fn variable(&mut self, var: Var) -> Temp {
        let field = match (var, &self.sweep) {
            (kernel::TASK_INDEX, _) => offset_of!(Task, index),
            (kernel::TILE_ROWS, _) => offset_of!(Task, rows),
            (kernel::TILE_COLUMN, _) => offset_of!(Task, column),
            (kernel::TILE_COLUMNS, _) => offset_of!(Task, columns),
            (kernel::TILE_STRIDE, _) => offset_of!(Task, stride),
            (_, Some(sweep)) if sweep.var == var => return self.pure(Operation::Count, DType::I64, &[sweep.start]),
            _ => return self.variables[&var],
        };
        self.input(Input::Task(field), DType::I64)
    }

    /// The elements of `memory` from `first` on.
    fn view(&mut self, memory: &Memory, first: &Dim, advances: bool) -> Temp {
        let dtype = self.kernel.element(memory);
        let (base, start) = match memory {
            Memory::Buffer(buffer) => (Input::Argument(*buffer), Dim::ZERO),
            Memory::Scratch { offset, .. } => (Input::Task(offset_of!(Task, scratch)), offset.clone()),
            _ => unreachable!(),
        };
        let regions = self.regions.len();
        let region = *self.regions.entry(memory.clone()).or_insert(regions);
        // A constant part stays apart, so that neighbouring elements share the arithmetic of their address.
        let bytes = start + first * dtype.size() as i64;
        let offset = i32::try_from(bytes.constant_term()).ok().filter(|offset| offset.unsigned_abs() < MOST_OFFSET);
        let (offset, mut address) = (offset.unwrap_or(0), self.input(base, DType::I64));
        let rest = bytes - i64::from(offset);
        if !rest.is(0) {
            let rest = self.index(&rest);
            address = self.binary(MapOp::Add, address, rest);
        }
        let view = self.temp(dtype, self.depth());
        self.function.temps[view.0].1 = Storage::Memory { address, offset, advances, region };
        view
    }

    /// The view that an access goes through, the operations that load and store there, and their other operands.
    fn access(&mut self, memory: &Memory, index: &Dim) -> (Temp, [Operation; 2], Vec<Temp>) {
        let Some(OpenSweep { var, start, .. }) = self.sweep else {
            return (self.view(memory, index, false), [Operation::Copy; 2], Vec::new());
        };
        let mut computed = false;
        index.visit(&mut |atom| {
            computed |= matches!(atom, Atom::Var(other)
                if *other != var && self.variables.get(other).is_some_and(|temp| self.depths[temp.0] == VARYING));
        });
        match index.linear_in(var).filter(|_| !computed) {
            Some((first, stride)) if stride.is(1) => {
                (self.view(memory, &first, true), [Operation::Copy; 2], Vec::new())
            }
            Some((first, stride)) => {
                let operations = [Operation::LoadStrided, Operation::StoreStrided];
                (self.view(memory, &first, false), operations, vec![self.index(&stride), start])
            }
            None => {
                let operations = [Operation::Gather, Operation::Scatter];
                (self.view(memory, &Dim::ZERO, false), operations, vec![self.index(index)])
            }
        }
    }

    fn cast(&mut self, temp: Temp, to: DType) -> Temp {
        let from = self.function.dtype(temp);
        if from == to || (from, to) == (DType::Bool, DType::F32) {
            return self.convert(temp, to);
        }
        let value = self.widen(temp);
        if to == DType::Bool {
            let zero = self.constant(Scalar::Int(0).cast(wide(from)));
            return self.binary(MapOp::Ne, value, zero);
        }
        let mut value = self.convert(value, wide(to));
        if from.is_float() && matches!(to, DType::I32 | DType::I8 | DType::U8) {
            value = self.saturate(value, to);
        }
        self.convert(value, to)
    }

    fn saturate(&mut self, value: Temp, dtype: DType) -> Temp {
        let [least, greatest] = [ReduceOp::Max, ReduceOp::Min].map(|op| self.constant(op.identity(dtype)));
        let value = self.binary(MapOp::Max, value, least);
        self.binary(MapOp::Min, value, greatest)
    }

    fn map(&mut self, op: MapOp, operands: &[Value], result: DType) -> Temp {
        let mut temps: Vec<_> = operands.iter().map(|operand| self.values[operand]).collect();
        let logical = self.function.dtype(temps[0]) == DType::Bool;
        let value = match op {
            MapOp::Cast(to) => return self.cast(temps[0], to),
            MapOp::And | MapOp::Or | MapOp::Xor if logical => self.binary(op, temps[0], temps[1]),
            MapOp::Not => {
                let ones = self.constant(if logical { Scalar::Bool(true) } else { Scalar::Int(-1) });
                let operand = if logical { temps[0] } else { self.widen(temps[0]) };
                self.binary(MapOp::Xor, operand, ones)
            }
            _ => {
                for temp in &mut temps[usize::from(op == MapOp::Select)..] {
                    *temp = self.widen(*temp);
                }
                self.pure(Operation::Map(op), op.result(self.function.dtype(temps[temps.len() - 1])), &temps)
            }
        };
        // Narrowing an integer is what makes it wrap.
        if result.is_float() { value } else { self.convert(value, result) }
    }

    fn expression(&mut self, expression: &Expr, dtype: DType) -> Temp {
        match expression {
            Expr::Const(scalar) => self.constant(*scalar),
            Expr::Index(index) => self.index(index),
            Expr::Map(op, operands) => self.map(*op, operands, dtype),
            Expr::Load(memory, index) => {
                let (view, [load, _], others) = self.access(memory, index);
                let output = self.temp(self.kernel.element(memory), self.depth());
                self.push(self.depth(), load, output, &[&[view], &others[..]].concat());
                output
            }
            _ => unreachable!(),
        }
    }

    fn statements(&mut self, statements: &[Stmt]) {
        for statement in statements {
            match statement {
                Stmt::Let(value, expression) => {
                    let temp = self.expression(expression, self.kernel.dtype(*value));
                    self.values.insert(*value, temp);
                }
                Stmt::Bind(var, value) => {
                    let temp = self.widen(self.values[value]);
                    self.variables.insert(*var, temp);
                }
                Stmt::Store(memory, index, value) => {
                    let value = self.cast(self.values[value], self.kernel.element(memory));
                    let (view, [_, store], others) = self.access(memory, index);
                    self.push(self.depth(), store, view, &[&[value], &others[..]].concat());
                }
                Stmt::Reduce { op, value, result } => {
                    let operand = self.widen(self.values[value]);
                    let output = self.temp(self.function.dtype(operand), self.loops.len() - 1);
                    self.push(VARYING, Operation::Reduce(*op), output, &[operand]);
                    self.values.insert(*result, output);
                }
                Stmt::For { var, count, body } => {
                    let (count, counter) = (self.index(count), self.temp(DType::I64, self.loops.len()));
                    self.variables.insert(*var, counter);
                    self.loops.push(Vec::new());
                    self.statements(body);
                    let body = self.loops.pop().unwrap_or_default();
                    self.close(Statement::For { counter, count, body });
                }
                Stmt::Sweep(sweep) if let Some(length) = self.unrolled_length(sweep) => self.unroll(sweep, length),
                Stmt::Sweep(sweep) => self.sweep(sweep),
                _ => unreachable!(),
            }
        }
    }

    fn close(&mut self, step: Statement) {
        let depth = self.depth();
        self.loops[depth].push(step);
    }

    /// Its length, if it is short and holds only copies and arithmetic that takes an instruction or two.
    fn unrolled_length(&self, sweep: &kernel::Sweep) -> Option<i64> {
        let is_cheap = |statement: &Stmt| match statement {
            Stmt::Let(_, Expr::Load(memory, _)) | Stmt::Store(memory, ..) => self.kernel.element(memory) == DType::F32,
            Stmt::Let(value, Expr::Map(op, _)) => {
                matches!(op, MapOp::Neg | MapOp::Add | MapOp::Sub | MapOp::Mul | MapOp::Fma)
                    && self.kernel.dtype(*value) == DType::F32
            }
            _ => true,
        };
        sweep
            .length
            .as_const()
            .filter(|length| (1..=self.unrolled).contains(length) && sweep.vector && sweep.body.iter().all(is_cheap))
    }

    fn unroll(&mut self, sweep: &kernel::Sweep, length: i64) {
        for element in 0..length {
            let counter = self.integer(element);
            self.variables.insert(sweep.var, counter);
            for statement in &sweep.body {
                let Stmt::Reduce { op, value, result } = statement else {
                    self.statements(core::slice::from_ref(statement));
                    continue;
                };
                let term = self.widen(self.values[value]);
                let total = if element == 0 { term } else { self.binary(op.combine(), self.values[result], term) };
                self.values.insert(*result, total);
            }
        }
    }

    fn sweep(&mut self, sweep: &kernel::Sweep) {
        let (length, start) = (self.index(&sweep.length), self.temp(DType::I64, self.depth()));
        self.sweep = Some(OpenSweep { var: sweep.var, start, body: Vec::new() });
        self.statements(&sweep.body);
        let ahead = sweep.ahead.iter().map(|(buffer, index)| self.access(&Memory::Buffer(*buffer), index).0).collect();
        let mut body = self.sweep.take().map(|open| open.body).unwrap_or_default();
        combine::combine(&self.function, &mut body);
        let block = placement::place(&mut self.function, &mut body);
        self.close(Statement::Sweep(Sweep { length, start, block, body, ahead }));

        for statement in &sweep.body {
            let Stmt::Reduce { op, result, .. } = statement else { continue };
            let (mut value, dtype) = (self.values[result], self.kernel.dtype(*result));
            if matches!(dtype, DType::I32 | DType::I8 | DType::U8) {
                // The extreme of no elements is the narrow type's.
                if matches!(op, ReduceOp::Max | ReduceOp::Min) {
                    value = self.saturate(value, dtype);
                }
                let value = self.convert(value, dtype);
                self.values.insert(*result, value);
            }
        }
    }
}
