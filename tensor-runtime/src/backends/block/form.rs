//! The block form of a kernel: straight-line instructions, each of which is one precompiled routine.
//!
//! The eager backend interprets it and the JIT translates it. Index arithmetic and conversions are explicit, and each
//! instruction stands in the outermost loop that its operands allow.

use std::vec::Vec;

use tensor_abi::DType;
use tensor_ir::graph::{ClosedOp, MapOp, ReduceOp};
use tensor_kernels::blocks::{Routines, float, integer, movement};

/// An index into `Function::temps`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Temp(pub usize);

/// Where a temporary's elements lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// It is one element, the same throughout a sweep.
    Uniform,
    /// In the frame, at this many bytes for each element of a block.
    Slot(usize),
    /// From `offset` bytes past `address` on. If it `advances`, each block of a sweep follows the one before. Two
    /// regions never overlap where either is written.
    Memory { address: Temp, offset: i32, advances: bool, region: usize },
}

/// What a uniform temporary holds on entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    /// The element's bytes, then zeros.
    Const([u8; 8]),
    Argument(usize),
    /// The word of the `Task` at this byte offset.
    Task(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    /// On `f32` or `i64`; or `And`, `Or` or `Xor` on `bool`. Never a cast or `Not`.
    Map(MapOp),
    Compound(Compound),
    FloorDiv,
    /// Between `f32` and a 16-bit float, between `i64` and `f32`, `i32` or `u8`, or from `bool` to `f32` or `i64`.
    Convert,
    /// The sweep's variable. Its operand is the sweep's `start`.
    Count,
    /// On `f32` or `i64`.
    Reduce(ReduceOp),
    Copy,
    /// `(memory, stride, start)`.
    LoadStrided,
    /// `(value, stride, start)`.
    StoreStrided,
    /// `(memory, indices)`.
    Gather,
    /// `(value, indices)`.
    Scatter,
}

/// What would otherwise take several instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Compound {
    /// `1 / (1 + exp(-a))`.
    Logistic,
    /// `exp(a - b)`.
    ExpOfDifference,
    /// `c - a * b`.
    SubtractProduct,
    /// `a * b - c`.
    SubtractFromProduct,
    /// Compares the sweep's variable with a uniform: `(start, bound)`. It holds the flags of [`integer::POSITION`].
    Position(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    pub operation: Operation,
    pub output: Temp,
    pub operands: Vec<Temp>,
}

#[cfg(feature = "jit")]
impl Instruction {
    /// The operator and the result of each reduction among these.
    pub fn reductions<'a>(body: impl IntoIterator<Item = &'a Instruction>) -> Vec<(ReduceOp, Temp)> {
        let reduction = |instruction: &Instruction| match instruction.operation {
            Operation::Reduce(op) => Some((op, instruction.output)),
            _ => None,
        };
        body.into_iter().filter_map(reduction).collect()
    }
}

/// Runs `body` on each `block` elements of `length` in turn, and once if there are none.
#[derive(Debug)]
pub(crate) struct Sweep {
    pub length: Temp,
    /// The number of the block's first element.
    pub start: Temp,
    pub block: usize,
    pub body: Vec<Instruction>,
    /// Memory to fetch into the cache meanwhile.
    #[cfg_attr(not(feature = "jit"), expect(dead_code, reason = "one operator alone keeps memory busy"))]
    pub ahead: Vec<Temp>,
}

#[derive(Debug)]
pub(crate) enum Statement {
    /// On one element.
    Once(Instruction),
    For {
        counter: Temp,
        count: Temp,
        body: Vec<Statement>,
    },
    Sweep(Sweep),
}

/// A kernel's body or its finish.
#[derive(Debug, Default)]
pub(crate) struct Function {
    pub temps: Vec<(DType, Storage)>,
    pub inputs: Vec<(Temp, Input)>,
    pub steps: Vec<Statement>,
    /// What the slots of any one sweep take.
    pub slot_bytes: usize,
    /// The regions that hold one running float, which no sweep touches.
    #[cfg_attr(not(feature = "jit"), expect(dead_code, reason = "an interpreter has no registers to keep them in"))]
    pub cells: Vec<usize>,
}

impl Function {
    pub fn dtype(&self, temp: Temp) -> DType {
        self.temps[temp.0].0
    }

    pub fn place(&self, temp: Temp) -> Storage {
        self.temps[temp.0].1
    }

    pub fn input(&self, temp: Temp) -> Option<Input> {
        self.inputs.iter().find(|input| input.0 == temp).map(|input| input.1)
    }

    /// The routine's flags: which operands are uniform, and any of its own.
    pub fn flags(&self, instruction: &Instruction) -> usize {
        let uniform = instruction.operands.iter().map(|&operand| usize::from(self.place(operand) == Storage::Uniform));
        let own = if let Operation::Compound(Compound::Position(flags)) = instruction.operation { flags } else { 0 };
        uniform.enumerate().fold(own, |flags, (position, uniform)| flags | uniform << position)
    }

    /// The type that an instruction works on: that of its last operand.
    pub fn operand_type(&self, instruction: &Instruction) -> DType {
        self.dtype(instruction.operands[instruction.operands.len() - 1])
    }

    pub fn routines(&self, instruction: &Instruction) -> &'static Routines {
        let (from, to) = (self.operand_type(instruction), self.dtype(instruction.output));
        let size = to.size().ilog2() as usize;
        match instruction.operation {
            Operation::Map(op) => map(op, from),
            Operation::Compound(Compound::Logistic) => &float::LOGISTIC,
            Operation::Compound(Compound::ExpOfDifference) => &float::EXP_OF_DIFFERENCE,
            Operation::Compound(Compound::SubtractProduct) => &float::SUBTRACT_PRODUCT,
            Operation::Compound(Compound::SubtractFromProduct) => &float::SUBTRACT_FROM_PRODUCT,
            Operation::Compound(Compound::Position(_)) => &integer::POSITION,
            Operation::FloorDiv => &integer::FLOOR_DIV,
            Operation::Convert => conversion(from, to),
            Operation::Count => &integer::COUNT,
            Operation::Reduce(op) => reduction(op, from),
            Operation::Copy => &movement::COPY[size],
            Operation::LoadStrided => &movement::LOAD_STRIDED[size],
            Operation::StoreStrided => &movement::STORE_STRIDED[size],
            Operation::Gather => &movement::GATHER[size],
            Operation::Scatter => &movement::SCATTER[size],
        }
    }
}

/// Lowering has widened the operands to `f32` or `i64`, but for those of a logical operator.
fn map(op: MapOp, operand: DType) -> &'static Routines {
    use ClosedOp::*;
    let by_type = |of_floats, of_integers| if operand == DType::F32 { of_floats } else { of_integers };
    match op.closed() {
        Floor => &float::FLOOR,
        Ceil => &float::CEIL,
        Round => &float::ROUND,
        Sqrt => &float::SQRT,
        Exp => &float::EXP,
        Expm1 => &float::EXPM1,
        Log => &float::LOG,
        Log1p => &float::LOG1P,
        Sin => &float::SIN,
        Cos => &float::COS,
        Tanh => &float::TANH,
        Erf => &float::ERF,
        Pow => &float::POW,
        Fma => &float::FMA,
        Neg => by_type(&float::NEG, &integer::NEG),
        Abs => by_type(&float::ABS, &integer::ABS),
        Add => by_type(&float::ADD, &integer::ADD),
        Sub => by_type(&float::SUB, &integer::SUB),
        Mul => by_type(&float::MUL, &integer::MUL),
        Div => by_type(&float::DIV, &integer::DIV),
        Rem => by_type(&float::REM, &integer::REM),
        Max => by_type(&float::MAX, &integer::MAX),
        Min => by_type(&float::MIN, &integer::MIN),
        Lt => by_type(&float::LT, &integer::LT),
        Le => by_type(&float::LE, &integer::LE),
        Eq => by_type(&float::EQ, &integer::EQ),
        Ne => by_type(&float::NE, &integer::NE),
        Select => by_type(&float::SELECT, &integer::SELECT),
        And if operand == DType::Bool => &integer::BOOL_AND,
        And => &integer::AND,
        Or if operand == DType::Bool => &integer::BOOL_OR,
        Or => &integer::OR,
        Xor if operand == DType::Bool => &integer::BOOL_XOR,
        Xor => &integer::XOR,
        Hash => &integer::HASH,
        Uniform => &integer::UNIFORM,
        Not | Cast => unreachable!("lowering writes {op:?} with other operations"),
    }
}

fn conversion(from: DType, to: DType) -> &'static Routines {
    use DType::*;
    match (from, to) {
        (F16, F32) => &float::FROM_F16,
        (BF16, F32) => &float::FROM_BF16,
        (Bool, F32) => &float::FROM_BOOL,
        (F32, F16) => &float::TO_F16,
        (F32, BF16) => &float::TO_BF16,
        (I32, I64) => &integer::FROM_I32,
        (I8, I64) => &integer::FROM_I8,
        (U8 | Bool, I64) => &integer::FROM_U8,
        (F32, I64) => &integer::FROM_F32,
        (I64, I32) => &integer::TO_I32,
        (I64, I8 | U8 | Bool) => &integer::TO_U8,
        (I64, F32) => &integer::TO_F32,
        _ => unreachable!("lowering converts {from} to {to} in several steps"),
    }
}

fn reduction(op: ReduceOp, operand: DType) -> &'static Routines {
    let (of_floats, of_integers) = match op {
        ReduceOp::Sum => (&float::SUM, &integer::SUM),
        ReduceOp::Prod => (&float::PRODUCT, &integer::PRODUCT),
        ReduceOp::Max => (&float::GREATEST, &integer::GREATEST),
        ReduceOp::Min => (&float::LEAST, &integer::LEAST),
        _ => unreachable!(),
    };
    if operand == DType::F32 { of_floats } else { of_integers }
}
