//! The choices that a compilation takes.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// An optimisation that can be switched off to narrow down a wrong result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// Computes operators whose operands are constants.
    Fold,
    /// Rewrites identities and chains of views.
    Simplify,
    /// Computes equal values once.
    Merge,
    /// Makes one fused multiply-add of a multiplication and an addition.
    Contract,
    /// Puts several operators in one kernel.
    Fuse,
    /// Recomputes a cheap value in a later kernel instead of storing it.
    Recompute,
    /// Writes a result over an operand that is no longer needed.
    InPlace,
    /// Gives one part of the workspace to values that are never alive together.
    Reuse,
    /// Computes several elements with each instruction.
    Vectorize,
}

impl Pass {
    /// Every pass, in the order in which they run.
    pub const ALL: &[Pass] = {
        use Pass::*;
        &[Fold, Simplify, Merge, Contract, Fuse, Recompute, InPlace, Reuse, Vectorize]
    };

    /// The name that the command and the environment use: `fold`, `in-place`.
    pub fn name(self) -> &'static str {
        match self {
            Pass::Fold => "fold",
            Pass::Simplify => "simplify",
            Pass::Merge => "merge",
            Pass::Contract => "contract",
            Pass::Fuse => "fuse",
            Pass::Recompute => "recompute",
            Pass::InPlace => "in-place",
            Pass::Reuse => "reuse",
            Pass::Vectorize => "vectorize",
        }
    }
}

/// How exactly matmul, convolution and attention multiply. They always add in `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Operands keep all their bits.
    #[default]
    F32,
    /// Operands may be rounded to 10 bits of mantissa, for tensor cores.
    Tf32,
    /// Operands, and the results that other operators read, may be rounded to `bf16` and stored so.
    Bf16,
}

impl Precision {
    /// Every precision, the most exact first.
    pub const ALL: &[Precision] = &[Precision::F32, Precision::Tf32, Precision::Bf16];

    /// The name that `#[precision(..)]` and the command use: `f32`, `tf32`, `bf16`.
    pub fn name(self) -> &'static str {
        match self {
            Precision::F32 => "f32",
            Precision::Tf32 => "tf32",
            Precision::Bf16 => "bf16",
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(name: &str) -> Result<Precision, String> {
        let found = Precision::ALL.iter().copied().find(|precision| precision.name() == name);
        found.ok_or_else(|| format!("unknown precision `{name}`: it may be `f32`, `tf32` or `bf16`"))
    }
}

/// What fusion and scheduling need to know of the machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The elements that a task should cover.
    pub task_elements: i64,
    /// The most buffers that a kernel may take.
    pub buffers: usize,
    /// Whether it can call the routines of `tensor-kernels`. If not, it is given their decompositions.
    pub calls_routines: bool,
    /// Whether a task is a loop over vectors, which are fast only along a long and contiguous axis.
    pub has_vectors: bool,
}

impl Target {
    pub const CPU: Target = Target { task_elements: 8192, buffers: 48, calls_routines: true, has_vectors: true };
    /// A task is a workgroup, and a device wants thousands of them.
    pub const GPU: Target = Target { task_elements: 1024, buffers: 24, calls_routines: false, has_vectors: false };
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub target: Target,
    pub disabled: Vec<Pass>,
    /// Symbols fixed while compiling; a call with any other value then returns an error.
    pub specialize: Vec<(Arc<str>, i64)>,
    /// Run unfused, and return an error at the first value that holds a NaN or an infinity it did not ask for.
    pub check_finite: bool,
    /// Whether that check looks for NaN alone.
    pub allows_infinity: bool,
    pub precision: Precision,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            target: Target::CPU,
            disabled: Vec::new(),
            specialize: Vec::new(),
            check_finite: false,
            allows_infinity: false,
            precision: Precision::F32,
        }
    }
}

impl Options {
    /// One operator a kernel: what the eager backend runs.
    pub fn eager() -> Options {
        Options { disabled: vec![Pass::Contract, Pass::Fuse, Pass::Recompute], ..Options::default() }
    }

    /// Whether formulas are rearranged in ways that pay only once they are fused into loops over vectors.
    pub fn shapes_for_vectors(&self) -> bool {
        self.target.has_vectors && self.enabled(Pass::Simplify) && self.enabled(Pass::Fuse) && !self.check_finite
    }

    pub fn enabled(&self, pass: Pass) -> bool {
        !self.disabled.contains(&pass)
    }
}
