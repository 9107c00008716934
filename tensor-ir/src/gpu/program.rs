//! What compiling a function for a GPU gives, and how a runtime launches it.

use tensor_abi::DType;

use super::form::Shader;
use super::sizes::Assumption;
use crate::dim::Dim;

/// The alignment, in bytes, that shaders assume of every leaf and of the workspace. In WGSL the length of each binding
/// must be a multiple of it too.
pub const BUFFER_ALIGNMENT: usize = 16;

/// The `i32`s of the status buffer: one more than the index into [`Program::checks`] of the first check that failed,
/// or 0; then the low and high words of the index at fault; then its bound.
///
/// The runtime zeroes it once, and again after it has reported a failure. While it is not zero, no shader writes to a
/// `&mut` argument, and no shader reaches outside a buffer.
pub const STATUS_WORDS: usize = 4;

/// A function's schedule for some values of its symbolic sizes, and for all others that [`Program::suits`].
#[derive(Clone, Debug)]
pub struct Program {
    /// The plan and its reports; its `kernels` are empty. Each launch has a `Driver::Grid` whose `tasks` are its
    /// workgroups, and no finish. Its `sizes` are the kernel's words. A launch of no workgroups is to be skipped.
    ///
    /// What is left of `Step::Inspect` is for the host: prints, searches for NaN, and checks, outside any loop, of
    /// the indices in an argument that is only read. Those checks may be made before all launches.
    pub program: crate::program::Program,
    /// Indexed by `Launch::kernel`.
    pub kernels: Vec<Kernel>,
    /// For each launch (a loop's body counts once) and each of its buffers that lies in the workspace, the index into
    /// `program.buffers` of the value that it points into. The launch touches nothing outside those values and leaves.
    pub values: Vec<Vec<Option<usize>>>,
    /// The label of each check of indices that the device makes.
    pub checks: Vec<String>,
    pub(super) assumptions: Vec<Assumption>,
}

impl Program {
    pub fn shaders(&self) -> impl Iterator<Item = &Shader> {
        self.kernels.iter().filter_map(|kernel| if let Kernel::Shader(shader) = kernel { Some(shader) } else { None })
    }

    /// Whether compiling for these values of `plan.symbols` would give this very program.
    pub fn suits(&self, symbols: &[i64]) -> bool {
        let value = |dim: &Dim| super::sizes::evaluate(dim, &self.program.optimized, symbols);
        self.assumptions.iter().all(|assumption| assumption.holds(&value))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Shader(Shader),
    Gemm(Gemm),
    OnHost(OnHost),
}

/// A routine that the host runs, on copies of its operands.
///
/// The launch's buffers are the operands and then the results, each contiguous. Its words are the elements of each, the
/// bytes of scratch for a task, and then the routine's own sizes. Its driver is the routine's grid.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OnHost {
    pub function: &'static str,
    pub buffers: Vec<DType>,
    pub operands: usize,
}

/// One call of `cublasGemmStridedBatchedEx` with alpha 1 and beta 0, already in its column-major terms.
///
/// The launch's buffers are A, B and C, of which only C is written. Its words are m, n, k, lda, ldb, ldc, the strides
/// of A, B and C, and the number of batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    pub transposed: [bool; 2],
    /// Of A and B: `f32` or `bf16`.
    pub operands: DType,
    pub result: DType,
    /// Whether `f32` operands may be rounded to tf32. Sums are `f32`, and so must be any partial sums.
    pub tf32: bool,
}

/// A buffer that a shader takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    pub dtype: DType,
    pub written: bool,
    /// Its WGSL binding. Buffers that point into the same leaf or the same value of the workspace share one, which is
    /// `read_write` if any of them is written and `read` otherwise. Bindings are numbered from 0 as they first appear.
    pub binding: usize,
}

/// How to launch a shader.
///
/// In C++ it has one parameter: a struct of a pointer for each buffer, one more for the status if it takes that, and
/// then each word as an `int`; with at least one pointer and one word. The grid has one axis, and `shared_bytes` is
/// dynamic shared memory.
///
/// In WGSL the buffers' bindings are followed by the status (`read_write`) if it takes that, and then by a uniform
/// `array<vec4<i32>>` that holds the number of workgroups, the words, and for each buffer the *elements* from the start
/// of its binding to its pointer. Workgroup `x + y * (the grid's width)` does nothing if that is past their number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Interface {
    pub threads: i64,
    pub shared_bytes: i64,
    pub buffers: Vec<Buffer>,
    /// Whether it reads the status, and whether it also writes it.
    pub status: bool,
    pub checks: bool,
    pub words: usize,
}

/// One of the launches that together run a [`crate::unit::Unit`]. Its sizes are functions of the unit's *integers*: the
/// kernel's sizes, the driver's integers in the order of `Resolve`, and the bytes of scratch for one task.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub shader: Shader,
    /// For each of the shader's buffers, an index into the kernel's buffers, followed by the driver's pointers in the
    /// order of `Resolve`, followed by the scratch. Each has a binding of its own, which is `read_write`.
    pub buffers: Vec<usize>,
    pub(super) groups: Dim,
    pub(super) words: Vec<Dim>,
    pub(super) scratch: Dim,
}

impl Dispatch {
    pub fn groups(&self, integers: &[i64]) -> i64 {
        super::units::evaluate(&self.groups, integers)
    }

    pub fn words(&self, integers: &[i64]) -> Vec<i64> {
        self.words.iter().map(|word| super::units::evaluate(word, integers)).collect()
    }

    /// The bytes of the scratch buffer, whose contents must last from one dispatch of a unit to the next.
    pub fn scratch_bytes(&self, integers: &[i64]) -> i64 {
        super::units::evaluate(&self.scratch, integers)
    }
}
