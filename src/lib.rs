//! A tensor compiler for Rust. Write a model in [`tensor!`]: its shapes are checked while your crate compiles, and
//! forward pass, gradients and update become one program of fused, vectorised, threaded kernels.
//!
//! ```
//! use tensor_dsl::prelude::*;
//!
//! tensor! {
//!     pub struct Mlp {
//!         fc1: Linear<2, 16>,
//!         fc2: Linear<16, 2>,
//!     }
//!
//!     pub type Optimizer = AdamW<Mlp>;
//!
//!     pub fn train(model: &mut Mlp, opt: &mut Optimizer, x: f32[B, 2], y: i64[B], lr: f32) -> f32 {
//!         let loss = model.fc2(model.fc1(x).gelu()).cross_entropy(y);
//!         opt.step(model, grad(loss, model), lr = lr);
//!         loss
//!     }
//! }
//!
//! let mut rng = Rng::seed(0);
//! let (mut model, mut opt) = (Mlp::init(&mut rng), Optimizer::init(&mut rng));
//! let (x, y) = ([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]], [0, 1, 1, 0]);
//! let mut loss = f32::INFINITY;
//! for _ in 0..200 {
//!     loss = train(&mut model, &mut opt, &x, &y, 0.03)?;
//! }
//! assert!(loss < 0.05);
//! # Ok::<(), tensor_dsl::Error>(())
//! ```
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `std` | yes | Tensors on the heap, and executors. Without it no allocator is needed either |
//! | `threads` | yes | Kernels that run on the rayon pool |
//! | `files` | yes | `load` and `save`, safetensors, GGUF and `.npy` |
//! | `eager` | yes | The unfused backend, operators and `backward` in plain Rust, source text read at run time, and dumps |
//! | `npz` | no | NumPy's `.npz` files, read and written |
//! | `pytorch` | no | PyTorch's `.pt`, `.pth` and `.bin` files, read without running any of their code. It turns on `npz` |
//! | `jit` | no | Fused kernels compiled at run time by Cranelift |
//! | `wgpu`, `cuda`, `hip` | no | The GPU backend of that name. None needs a toolkit to build |
//! | `device` | no | The module `device`, for a backend of your own. Each GPU backend turns it on |
//! | `linalg` | no | `cholesky`, `solve` and the rest of linear algebra, by `faer` |
//! | `fft` | no | Fourier transforms, by `rustfft` |
//! | `ndarray` | no | Conversions between tensors and the arrays of `ndarray` 0.17 |
//! | `mpi` | no | `Cluster`, for data-parallel training. It needs an MPI library and libclang |
#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[cfg(doctest)]
mod manual;

#[doc(hidden)]
pub use tensor_macros::expand as __expand;
pub use tensor_runtime::*;

/// What most programs name: `use tensor_dsl::prelude::*;`.
pub mod prelude {
    #[cfg(feature = "std")]
    pub use crate::Executor;
    #[cfg(feature = "eager")]
    pub use crate::Operators;
    pub use crate::{Backend, Rng, Tensor, Tree, View, ViewMut, bf16, f16, tensor};
}

/// Defines models and the functions on them, in the tensor language.
///
/// Each struct that a `pub fn` uses becomes a Rust struct with public fields, an `init`, and the methods of [`Tree`].
/// Each `pub fn f` becomes:
///
/// | Function | |
/// |---|---|
/// | `f(arguments…)` | Runs on this thread's default executor and returns the result |
/// | `f_on(&mut executor, arguments…)` | The same on an executor of your own |
/// | `f_into(&mut executor, arguments…, out)` | Writes the result into `out`: `&mut a`, or `(&mut a, &mut b)` for a tuple |
/// | `f_function()` | Its [`Function`], which gives the IR at every stage |
/// | `f_workspace()` | If all its sizes are fixed, the constant size of a [`Workspace`] for it |
///
/// A method takes `self` first. A symbolic size that no argument's shape gives becomes a last `usize` argument. A name
/// that is taken already, or that Rust cannot spell (`self` as a field), gains a trailing underscore.
///
/// ```
/// use tensor_dsl::prelude::*;
///
/// tensor! {
///     /// Each row, scaled to sum to one.
///     pub fn normalize(x: f32[B, N]) -> f32[B, N] {
///         x / x.sum(-1, keepdim = true)
///     }
/// }
///
/// assert_eq!(normalize(&[[1.0, 3.0]])?.as_slice(), [0.25, 0.75]);
///
/// let mut out = [[0.0; 2]];
/// normalize_into(&mut Executor::new().threads(1), &[[2.0, 2.0]], &mut out)?;
/// assert_eq!(out, [[0.5, 0.5]]);
/// # Ok::<(), tensor_dsl::Error>(())
/// ```
///
/// # Modules
///
/// `use super::layers::Small;` in a block imports a `pub` item of another block, in this crate or another, by the path
/// of the Rust module that holds that block. An imported struct keeps its Rust type. `mod` divides a block, and reads
/// `.tensor` files. In a `mod`, or after `#![module]`, a `pub fn` serves other modules and becomes no Rust function.
///
/// # Dev builds
///
/// Emitted kernels are about a hundred times slower unoptimised. So with `debug_assertions` and the feature `eager` the
/// macro only checks the block, and its functions run on the JIT if that feature is on, and eagerly if not. To emit the
/// kernels all the same, put `#![aot]` first in the block, or build with `TENSOR_BACKEND=aot`.
///
/// # Dumps
///
/// With `TENSOR_DUMP=FOLDER`, a build writes every stage of each function to `FOLDER/CRATE/FILE/`, as text and as one
/// HTML page. A relative folder starts at the crate's root.
#[macro_export]
macro_rules! tensor {
    ($($block:tt)*) => { $crate::__by_profile! { $($block)* } };
}

/// The profile is that of the user's crate, so it has to be tested there.
#[cfg(feature = "eager")]
#[doc(hidden)]
#[macro_export]
macro_rules! __by_profile {
    ($($block:tt)*) => {
        #[cfg(debug_assertions)]
        $crate::__expand! { $crate; dev; [] $($block)* }
        #[cfg(not(debug_assertions))]
        $crate::__expand! { $crate; release; [] $($block)* }
    };
}

/// With no backend that compiles at run time, every build emits its kernels.
#[cfg(not(feature = "eager"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __by_profile {
    ($($block:tt)*) => { $crate::__expand! { $crate; release; [] $($block)* } };
}
