//! A program's schedule as data: what to check on entry, where each buffer lies, and which kernels to launch.
//! Every backend runs the same plan and differs only in the kernels' code.

use crate::{DType, Driver, List, Text};

/// The value of `Plan::sizes[register]`.
pub type Register = u32;

/// One instruction of the straight-line program that computes every size. Operands are earlier registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Size {
    Const(i64),
    /// An extent of the leaf that the caller passed.
    Extent {
        leaf: u32,
        axis: u32,
    },
    /// The caller's value for `Plan::given[n]`.
    Given(u32),
    Add(Register, Register),
    Mul(Register, Register),
    /// Rounds down, and gives 0 for a divisor of 0.
    Div(Register, Register),
    Min(Register, Register),
    Max(Register, Register),
}

/// The division of sizes and indices: it rounds down, and gives 0 for a divisor of 0.
#[inline]
pub const fn floor_div(a: i64, b: i64) -> i64 {
    let Some(quotient) = a.checked_div(b) else { return 0 };
    quotient - (a % b != 0 && (a < 0) != (b < 0)) as i64
}

/// What a program does with a leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// A leaf of a `&mut` argument.
    Update,
    /// A leaf of the result. Every element is written before it is read.
    Output,
}

/// A contiguous tensor that the caller owns.
#[derive(Clone, Debug)]
pub struct Leaf {
    /// The dotted path: `model.fc1.weight`, `out.0`.
    pub path: Text,
    pub dtype: DType,
    pub shape: List<Register>,
    /// The shape in the signature, for messages: `[B, 784]`.
    pub written: Text,
    pub access: Access,
    /// Whether it belongs to a shared borrow of a struct: a model that an executor can be bound to.
    pub bindable: bool,
}

/// A symbolic dimension or a `usize` argument.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: Text,
    pub value: Register,
}

/// What could not be proved while compiling: `slack` must not be negative.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub slack: Register,
    /// The condition, its reason and its place in the source.
    pub message: Text,
}

/// The memory that an address points into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Leaf(u32),
    Workspace,
}

/// `base + offset`, plus `strides[d]` times the counter of the loop at depth `d` (0 is outermost). All in bytes.
#[derive(Clone, Debug)]
pub struct Address {
    pub base: Base,
    pub offset: Register,
    pub strides: List<Register>,
}

/// One run of a kernel: its body for every task, then its finish, if it has one, once.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Which kernel's code. Attention, and a matmul with an `output`, run no body.
    pub kernel: u32,
    pub driver: Driver<Register, Address>,
    /// The kernel's arguments: these, then `sizes`.
    pub buffers: List<Address>,
    pub sizes: List<Register>,
    pub finish: bool,
}

/// What the runtime does with an inspected tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Probe<I> {
    /// Return an error unless every element is in `0..bound` or equals `ignore`.
    Indices { bound: I, ignore: Option<i64> },
    /// Print it to standard error. Under `vmap` it has an operand, whose shape is that of the mapped axes and which
    /// holds each row's own number if that row is to be printed.
    Print,
    /// Return an error if an element is NaN, or is infinite and that is not allowed. The error describes the operands.
    Finite { allows_infinity: bool },
}

/// A contiguous tensor that the runtime looks at.
#[derive(Clone, Debug)]
pub struct Inspected {
    pub data: Address,
    pub dtype: DType,
    pub shape: List<Register>,
    /// The value's name and its place in the source.
    pub label: Text,
}

/// A loop whose iteration a message gives.
#[derive(Clone, Debug)]
pub struct Enclosing {
    /// How many loops are around it.
    pub depth: u32,
    /// Its length, if it visits its sequences from last to first.
    pub reversed: Option<Register>,
    /// What it is and its place in the source.
    pub label: Text,
}

/// A look at a tensor between two launches.
#[derive(Clone, Debug)]
pub struct Inspect {
    pub probe: Probe<Register>,
    pub value: Inspected,
    pub operands: List<Inspected>,
    /// Outermost first. A branch of `cond` is not among them.
    pub loops: List<Enclosing>,
    /// Further lines for an error: the source line, the operator, and the calls that led there.
    pub notes: Text,
}

/// What the number that a loop finds in memory stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    /// That many of its first steps.
    First,
    /// That many of its last steps.
    Last,
    /// The steps so far. It is read again after each, and the call fails if it passes the loop's `count`.
    Rising,
    /// As `Rising`, whatever the loop's `count`.
    Unbounded,
}

/// The steps of a loop that the data decides.
#[derive(Clone, Debug)]
pub struct Counted {
    /// Of an `i64`.
    pub number: Address,
    pub counting: Counting,
    /// The loop's place in the source.
    pub label: Text,
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "plans are static data, with no allocator to box a variant")]
pub enum Step {
    Launch(Launch),
    Inspect(Inspect),
    Repeat { count: Register, counted: Option<Counted>, body: List<Step> },
}

/// Everything about a compiled function but its kernels' code.
///
/// Once each input has the shape given here, no size overflows and every requirement holds, the steps touch only
/// the leaves, `workspace` bytes, and `scratch` bytes a thread beside what the routines need.
#[derive(Clone, Debug)]
pub struct Plan {
    pub name: Text,
    /// The arguments' leaves in order, then the result's.
    pub leaves: List<Leaf>,
    /// The names of the `usize` arguments, and of symbolic dimensions that no argument's shape binds.
    pub given: List<Text>,
    pub symbols: List<Symbol>,
    pub sizes: List<Size>,
    pub requirements: List<Requirement>,
    pub workspace: Register,
    pub scratch: Register,
    pub steps: List<Step>,
    /// How many leading steps read only bindable leaves. What they leave in the workspace lies at fixed offsets and
    /// is never overwritten, so they may be skipped while those leaves and the workspace have not changed.
    pub preamble: u32,
    /// All that the preamble leaves, and nothing that a later step writes, lies in this many leading bytes.
    pub preamble_bytes: Register,
}
