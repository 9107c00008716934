//! The CPU's code for the routines that other crates do best. Internal to `tensor-dsl`: no stability is promised.
//!
//! Each function is called as a kernel is, and each module is a feature. The crates choose their own instruction set.

#[cfg(feature = "fft")]
pub mod fft;
#[cfg(feature = "linalg")]
pub mod linalg;

/// Each function that is built, by the name that its routine gives.
pub static ALL: &[(&str, tensor_abi::KernelFn)] = &[
    #[cfg(feature = "fft")]
    ("fft::fourier", fft::fourier),
    #[cfg(feature = "linalg")]
    ("linalg::cholesky", linalg::cholesky),
    #[cfg(feature = "linalg")]
    ("linalg::lu", linalg::lu),
    #[cfg(feature = "linalg")]
    ("linalg::solve_triangular", linalg::solve_triangular),
];
