//! The primitive operators. Everything else is written in the language, under `library/`.

use tensor_abi::DType;

use super::{Callee, Routine, Scalar};
use crate::dim::Dim;

/// An element-wise operator. Operands have one shape and, but for conditions and casts, one type.
///
/// Arithmetic takes `f32` or integers and never a 16-bit float: those are only stored, viewed and cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MapOp {
    /// `-x`.
    Neg,
    /// `|x|`.
    Abs,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Ties go to the even integer.
    Round,
    /// The square root.
    Sqrt,
    /// `e^x`.
    Exp,
    /// `e^x - 1`.
    Expm1,
    /// The natural logarithm.
    Log,
    /// `log(1 + x)`.
    Log1p,
    /// The sine of radians.
    Sin,
    /// The cosine of radians.
    Cos,
    /// The hyperbolic tangent.
    Tanh,
    /// The error function.
    Erf,
    /// Of `bool`, or the bits of an integer; so too `And`, `Or` and `Xor`.
    Not,
    /// Floats to integers saturate, NaN giving 0; integers wrap; to `bool` is `!= 0`. A 16-bit float is cast only to
    /// and from `f32`.
    Cast(DType),
    /// `a + b`. Integers wrap.
    Add,
    /// `a - b`. Integers wrap.
    Sub,
    /// `a * b`. Integers wrap.
    Mul,
    /// Integers truncate, wrap, and give 0 for a divisor of 0; so too `Rem`.
    Div,
    /// The remainder, with the sign of the dividend.
    Rem,
    /// Of `f32`, as C's `powf`.
    Pow,
    /// NaN passes through; so too `Min`.
    Max,
    /// The lesser.
    Min,
    /// `a & b`.
    And,
    /// `a | b`.
    Or,
    /// `a ^ b`.
    Xor,
    /// `a < b`.
    Lt,
    /// `a <= b`.
    Le,
    /// `a == b`.
    Eq,
    /// `a != b`, which is true of NaN.
    Ne,
    /// `(key: i64, counter: i64) -> i64`: Threefry-2x32 with 20 rounds, low words first.
    Hash,
    /// The top 24 bits of `Hash`, as an `f32` in `[0, 1)`.
    Uniform,
    /// `(condition, if_true, if_false)`.
    Select,
    /// `a * b + c`, rounded once where the hardware can. Only the optimizer makes it, so that a value computed in two
    /// kernels has the same bits in both.
    Fma,
}

impl MapOp {
    /// The number of operands.
    pub fn arity(self) -> usize {
        use MapOp::*;
        match self {
            Neg | Abs | Floor | Ceil | Round | Sqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf | Not => 1,
            Cast(_) => 1,
            Select | Fma => 3,
            Add | Sub | Mul | Div | Rem | Pow | Max | Min | And | Or | Xor | Lt | Le | Eq | Ne | Hash | Uniform => 2,
        }
    }

    /// The result's type, given that of the last operand.
    pub fn result(self, operand: DType) -> DType {
        use MapOp::*;
        match self {
            Cast(to) => to,
            Uniform => DType::F32,
            Lt | Le | Eq | Ne => DType::Bool,
            Neg | Abs | Floor | Ceil | Round | Sqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf | Pow => {
                operand
            }
            Add | Sub | Mul | Div | Rem | Max | Min | Not | And | Or | Xor | Hash | Select | Fma => operand,
        }
    }

    #[doc(hidden)]
    pub fn is_comparison(self) -> bool {
        matches!(self, MapOp::Lt | MapOp::Le | MapOp::Eq | MapOp::Ne)
    }

    /// Roughly the instructions that it takes.
    #[doc(hidden)]
    pub fn cost(self) -> i64 {
        use MapOp::*;
        match self {
            Pow | Hash | Uniform => 80,
            Sin | Cos | Rem => 40,
            Tanh | Erf | Log | Log1p | Expm1 => 24,
            Exp => 14,
            Div | Sqrt => 8,
            Neg | Abs | Floor | Ceil | Round | Cast(_) | Add | Sub | Mul | Max | Min | Select | Fma => 1,
            Not | And | Or | Xor | Lt | Le | Eq | Ne => 1,
        }
    }

    /// The lower-case name, as dumps and the runtime's `math` module spell it.
    pub fn name(self) -> String {
        match self {
            MapOp::Cast(to) => format!("as_{to}"),
            _ => format!("{self:?}").to_lowercase(),
        }
    }
}

/// Over `f32` or integers, keeping the type. `any` and `all` cast to `f32` first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Of no elements it is 0.
    Sum,
    /// Of no elements it is 1.
    Prod,
    /// NaN passes through.
    Max,
    /// NaN passes through.
    Min,
}

impl ReduceOp {
    /// The operator that joins two partial results.
    pub fn combine(self) -> MapOp {
        match self {
            ReduceOp::Sum => MapOp::Add,
            ReduceOp::Prod => MapOp::Mul,
            ReduceOp::Max => MapOp::Max,
            ReduceOp::Min => MapOp::Min,
        }
    }

    /// The result over no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        let value = match self {
            ReduceOp::Sum => 0.0,
            ReduceOp::Prod => 1.0,
            ReduceOp::Max => f32::NEG_INFINITY,
            ReduceOp::Min => f32::INFINITY,
        };
        Scalar::Float(value).cast(dtype)
    }
}

/// What a scatter does with the element that a term lands on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    /// The transpose of `Gather`.
    Add,
    /// NaN passes through.
    Max,
    /// The last term stays. It alone takes `bool` and 16-bit floats.
    Replace,
}

impl Combine {
    /// What joins the element and the term, if the element is read at all.
    pub fn reduction(self) -> Option<ReduceOp> {
        match self {
            Combine::Add => Some(ReduceOp::Sum),
            Combine::Max => Some(ReduceOp::Max),
            Combine::Replace => None,
        }
    }
}

/// How the inputs of [`Op::Scan`] divide; see [`super::ScanParts`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScanOptions {
    pub carries: usize,
    pub sequences: usize,
    pub length: Dim,
    /// Visit the steps from last to first. `ys[t]` still belongs to `xs[t]`.
    pub reverse: bool,
    pub steps: Steps,
}

/// Which of its steps a loop takes. `while_loop`, `cond` and their gradients are all loops that count them at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Steps {
    All,
    /// The steps below the first carry, an `i64` of rank 0. A forward loop goes on for as long as its steps raise that
    /// carry, which so ends as the number of steps taken; the call fails if that would pass the loop's length.
    /// A step that is not taken stacks zeros.
    Counted,
    /// Like `Counted`, but with no limit, no sequence and nothing stacked. The length is 1, which estimates assume.
    Unbounded,
}

/// What a node computes. Where an operator does not fix the result's shape, the node's own shape completes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `Function::inputs[n]`.
    Input(usize),
    /// An argument of a closure, bound by a `WithGrad` or a `Scan`. No two are equal.
    Placeholder,
    /// One value in every element. Never a 16-bit float.
    Const(Scalar),
    /// A size as an `i64` of rank 0.
    Size(Dim),
    /// `0, 1, 2, …` as `i64`, of rank 1.
    Iota,
    Map(MapOp),
    /// Sorted `axes` become 1; the rank stays.
    Reduce {
        op: ReduceOp,
        axes: Vec<usize>,
    },
    /// Inclusive.
    Cumsum {
        axis: usize,
    },

    /// The same elements in row-major order. The counts are equal, if only by a requirement.
    Reshape,
    /// Axis `i` of the result is axis `order[i]` of the input.
    Permute(Vec<usize>),
    /// Stretches axes that are 1; the rank stays.
    Expand,
    /// `result[i] = input[start + i * step]` along `axis`. `step` is not 0 and may be negative.
    Slice {
        axis: usize,
        start: Dim,
        step: i64,
    },
    /// Splits `axis` in two: `result[i, j] = input[i * step + j * dilation]`. The extent of `j` is a constant.
    Windows {
        axis: usize,
        step: i64,
        dilation: i64,
    },

    /// The transpose of `Slice`: zeros, with `result[start + i * step] = input[i]`. `step` is positive.
    Pad {
        axis: usize,
        start: Dim,
        step: i64,
    },
    Concat {
        axis: usize,
    },
    /// `(base, part)` of one rank: `base`, with `part` written at `starts`.
    Update {
        starts: Vec<Dim>,
    },

    /// Its `i32` or `i64` input. The call returns an error unless each element is in `0..bound` or is `ignore`.
    CheckIndices {
        bound: Dim,
        ignore: Option<i64>,
    },
    /// `(source, indices)`, equal in every other extent: `result[a, i, b] = source[a, indices[a, i, b], b]`.
    /// The indices must be known to be in range: checked, or so by construction.
    Gather {
        axis: usize,
    },
    /// `(base, indices, source)`: `base`, where `source[a, i, b]` has landed on `[a, indices[a, i, b], b]` for each `i`
    /// in order. The indices must be known to be in range.
    Scatter {
        axis: usize,
        combine: Combine,
    },

    /// `f32 [.., M, K]` times `f32 [.., K, N]`, with equal leading extents.
    Matmul,
    /// A routine, such as attention. Fields: its results.
    Call(Callee),
    /// A loop. Fields: the last carries, then each `y` stacked along a new leading axis.
    Scan(ScanOptions),
    /// One result of an operator that has several. Such an operator's own type is `bool []` and means nothing.
    Field(usize),

    /// Its input, with no gradient.
    Detach,
    /// `(y, dy, x…, dx…)`: `y`, whose gradient goes to each `x` as `dx` and nowhere else. `dy` is a placeholder.
    WithGrad,
    /// `(results…, captures…)`. Fields: the results, whose gradient computes again all that was made after the captures.
    Checkpoint {
        results: usize,
    },
    /// Its input. It keeps what is computed again from being merged with what was computed first.
    Barrier,
    /// `(token, value)`: `token`, once `value` has been printed under this label.
    ///
    /// A token is an `i64` that passes from each print to the next, and through loops as a carry. So a print runs
    /// where and when the source says, though nothing reads it. It is 0, or under `vmap` the number of its row. A row
    /// that skips a step stands in for another with that one's token, and is not printed.
    Print(std::sync::Arc<str>),
    /// `(token, tokens)`: `token`, once the prints that lead to `tokens` have run. It ends a `vmap` that prints.
    After,
}

impl Op {
    /// Whether it only changes how its input is indexed.
    pub fn is_view(&self) -> bool {
        matches!(self, Op::Reshape | Op::Permute(_) | Op::Expand | Op::Slice { .. } | Op::Windows { .. })
    }

    /// Whether it passes on the token that is its first input.
    pub fn passes_token(&self) -> bool {
        matches!(self, Op::Print(_) | Op::After)
    }

    /// Whether its results are read through [`Op::Field`].
    pub fn has_fields(&self) -> bool {
        matches!(self, Op::Call(_) | Op::Scan(_) | Op::Checkpoint { .. })
    }

    /// The routine that it calls, if that is an `R`.
    pub fn routine<R: Routine>(&self) -> Option<&R> {
        if let Op::Call(callee) = self { callee.downcast() } else { None }
    }

    /// The same operator with `f` applied to each size in it.
    pub fn map_dims(&self, f: &dyn Fn(&Dim) -> Dim) -> Op {
        let mut op = self.clone();
        match &mut op {
            Op::Size(dim)
            | Op::Slice { start: dim, .. }
            | Op::Pad { start: dim, .. }
            | Op::CheckIndices { bound: dim, .. }
            | Op::Scan(ScanOptions { length: dim, .. }) => *dim = f(dim),
            Op::Update { starts } => *starts = starts.iter().map(f).collect(),
            Op::Call(callee) => *callee = callee.map_dims(f).unwrap_or_else(|| callee.clone()),
            Op::Input(_) | Op::Placeholder | Op::Const(_) | Op::Iota | Op::Map(_) | Op::Reduce { .. } => {}
            Op::Cumsum { .. } | Op::Reshape | Op::Permute(_) | Op::Expand | Op::Windows { .. } => {}
            Op::Concat { .. } | Op::Gather { .. } | Op::Scatter { .. } | Op::Matmul => {}
            Op::Field(_) | Op::Detach | Op::WithGrad | Op::Checkpoint { .. } | Op::Barrier => {}
            Op::Print(_) | Op::After => {}
        }
        op
    }
}
