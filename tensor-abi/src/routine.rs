//! The operands of the runtime's precompiled routines: the matmul and attention.
//!
//! Each is generic over an integer `I` and a pointer `P`. The compiler fills them with symbolic sizes and buffers, a
//! plan with registers and addresses, and a launch with `isize` and `*mut u8`.

use crate::DType;

/// The most runs in an [`Axis`].
pub const MAX_RUNS: usize = 3;

/// An axis that may be several strided axes flattened, such as (image, row, column) of a convolution's patches.
///
/// An index is split into digits, the last run varying fastest; its offset is the sum of digit times stride. Unused
/// runs come first and have extent 1 and stride 0. Strides count elements and may be zero or negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis<I> {
    /// The length of each run.
    pub extents: [I; MAX_RUNS],
    /// The step of each run.
    pub strides: [I; MAX_RUNS],
}

/// A batch of matrices: element `(b, i, j)` lies at `data + batch(b) + rows(i) + columns(j)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix<I, P> {
    /// The element whose indices are all 0.
    pub data: P,
    /// How the elements are stored.
    pub dtype: DType,
    /// From one matrix to the next.
    pub batch: Axis<I>,
    /// From one row to the next.
    pub rows: Axis<I>,
    /// From one column to the next.
    pub columns: Axis<I>,
}

/// `left [batches, m, k]` times `right [batches, k, n]`. Each operand is any float type. Any size may be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product<I, P> {
    /// The number of matmuls.
    pub batches: I,
    /// The rows of each result.
    pub m: I,
    /// The length of each sum.
    pub k: I,
    /// The columns of each result.
    pub n: I,
    /// `[batches, m, k]`.
    pub left: Matrix<I, P>,
    /// `[batches, k, n]`.
    pub right: Matrix<I, P>,
    /// Contiguous `f32 [batches, m, n]`. Without it, each finished tile goes to the kernel's body: the epilogue.
    pub output: Option<P>,
}

/// `softmax(scale * q kᵀ) v`, or its gradient. Query batch `b` reads key and value batch `b / group`.
///
/// `q`, `k`, `v` are any float type. Rows and columns of every matrix here have one run, and columns have stride 1
/// except in `mask`. A row that attends to nothing gives zeros and a `log_sum` of minus infinity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention<I, P> {
    /// The number of query heads in all.
    pub batches: I,
    /// How many of them share a key head.
    pub group: I,
    /// The rows of `q`.
    pub queries: I,
    /// The rows of `k` and `v`.
    pub keys: I,
    /// The columns of `q` and `k`.
    pub depth: I,
    /// The columns of `v`.
    pub value_depth: I,
    /// The factor of the scores.
    pub scale: f32,
    /// Query `i` attends to keys `0..=i + keys - queries`.
    pub causal: bool,
    /// `[batches, queries, depth]`.
    pub q: Matrix<I, P>,
    /// `[batches / group, keys, depth]`.
    pub k: Matrix<I, P>,
    /// `[batches / group, keys, value_depth]`.
    pub v: Matrix<I, P>,
    /// `bool [batches, queries, keys]`; true attends. Only the built-in CPU backends are ever given floats, which are
    /// added to the scores.
    pub mask: Option<Matrix<I, P>>,
    /// `f32 [batches, queries, value_depth]`: written going forward, read for the gradient.
    pub output: Matrix<I, P>,
    /// Contiguous `f32 [batches, queries]`, the log-sum-exp of each row's scores: written or read like `output`.
    pub log_sum: P,
    /// With it the routine computes the gradient in place of the result.
    pub gradient: Option<AttentionGradient<I, P>>,
}

/// The `f32` operands of attention's gradient: `d_output` is read, the others are overwritten.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttentionGradient<I, P> {
    /// Of the shape of the output.
    pub d_output: Matrix<I, P>,
    /// Of the shape of `q`.
    pub dq: Matrix<I, P>,
    /// Of the shape of `k`.
    pub dk: Matrix<I, P>,
    /// Of the shape of `v`.
    pub dv: Matrix<I, P>,
}

/// What divides a kernel into tasks.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "plans are static data, with no allocator to box a variant")]
#[non_exhaustive]
pub enum Driver<I, P> {
    /// The body runs once for each task, in any order. `work` estimates the cycles of all of them together.
    Grid {
        /// How many there are.
        tasks: I,
        /// A hint for whether threads repay their start.
        work: I,
    },
    /// The body is the epilogue, if it has one.
    Product(Product<I, P>),
    /// It has no body.
    Attention(Attention<I, P>),
}

/// Turns the integers and pointers of one stage into those of the next.
pub trait Resolve<I, P> {
    type Integer;
    type Pointer;
    fn integer(&mut self, integer: &I) -> Self::Integer;
    fn pointer(&mut self, pointer: &P) -> Self::Pointer;
}

impl<I> Axis<I> {
    #[inline(always)]
    fn resolve<P, R: Resolve<I, P>>(&self, r: &mut R) -> Axis<R::Integer> {
        let mut each = |[a, b, c]: &[I; MAX_RUNS]| [r.integer(a), r.integer(b), r.integer(c)];
        Axis { extents: each(&self.extents), strides: each(&self.strides) }
    }
}

impl<I, P> Matrix<I, P> {
    #[inline(always)]
    fn resolve<R: Resolve<I, P>>(&self, r: &mut R) -> Matrix<R::Integer, R::Pointer> {
        Matrix {
            data: r.pointer(&self.data),
            dtype: self.dtype,
            batch: self.batch.resolve(r),
            rows: self.rows.resolve(r),
            columns: self.columns.resolve(r),
        }
    }
}

impl<I, P> Product<I, P> {
    #[inline(always)]
    #[doc(hidden)]
    pub fn resolve<R: Resolve<I, P>>(&self, r: &mut R) -> Product<R::Integer, R::Pointer> {
        Product {
            batches: r.integer(&self.batches),
            m: r.integer(&self.m),
            k: r.integer(&self.k),
            n: r.integer(&self.n),
            left: self.left.resolve(r),
            right: self.right.resolve(r),
            output: self.output.as_ref().map(|output| r.pointer(output)),
        }
    }
}

impl<I, P> Attention<I, P> {
    #[doc(hidden)]
    pub fn resolve<R: Resolve<I, P>>(&self, r: &mut R) -> Attention<R::Integer, R::Pointer> {
        Attention {
            batches: r.integer(&self.batches),
            group: r.integer(&self.group),
            queries: r.integer(&self.queries),
            keys: r.integer(&self.keys),
            depth: r.integer(&self.depth),
            value_depth: r.integer(&self.value_depth),
            scale: self.scale,
            causal: self.causal,
            q: self.q.resolve(r),
            k: self.k.resolve(r),
            v: self.v.resolve(r),
            mask: self.mask.as_ref().map(|mask| mask.resolve(r)),
            output: self.output.resolve(r),
            log_sum: r.pointer(&self.log_sum),
            gradient: self.gradient.as_ref().map(|gradient| AttentionGradient {
                d_output: gradient.d_output.resolve(r),
                dq: gradient.dq.resolve(r),
                dk: gradient.dk.resolve(r),
                dv: gradient.dv.resolve(r),
            }),
        }
    }
}

impl<I, P> Driver<I, P> {
    #[doc(hidden)]
    pub fn resolve<R: Resolve<I, P>>(&self, r: &mut R) -> Driver<R::Integer, R::Pointer> {
        match self {
            Self::Grid { tasks, work } => Driver::Grid { tasks: r.integer(tasks), work: r.integer(work) },
            Self::Product(product) => Driver::Product(product.resolve(r)),
            Self::Attention(attention) => Driver::Attention(attention.resolve(r)),
        }
    }
}
