//! Everything that the macro's output names. It is no part of the public interface.

pub use tensor_abi::*;
pub use tensor_kernels::{math, per_isa, routines, simd};
#[cfg(any(feature = "linalg", feature = "fft"))]
pub use tensor_numerics as numerics;

pub use crate::backends::aot::KernelCode;
pub use crate::call::Call;
#[cfg(feature = "std")]
pub use crate::executor::with_default;
pub use crate::function::{Include, Source};
pub use crate::run::{Code, workspace_bytes};
pub use crate::schema::{Init, LeafSchema, Number, Schema};
pub use crate::tree::Leaves;
pub use crate::tree::twins::{Key, Keyed, Same};
pub use crate::{__tensor_fft as fft, __tensor_if_std as if_std, __tensor_linalg as linalg, *};

/// Keeps its items only if the runtime has the feature `std`.
#[cfg(feature = "std")]
#[doc(hidden)]
#[macro_export]
macro_rules! __tensor_if_std {
    ($($item:tt)*) => { $($item)* };
}

/// Keeps its items only if the runtime has the feature `std`.
#[cfg(not(feature = "std"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __tensor_if_std {
    ($($item:tt)*) => {};
}

/// The body of a kernel that is a routine of the feature `linalg`.
#[cfg(feature = "linalg")]
#[doc(hidden)]
#[macro_export]
macro_rules! __tensor_linalg {
    ($routine:ident) => {
        Some($crate::emitted::simd::PerIsa([$crate::emitted::numerics::linalg::$routine; _]))
    };
}

/// The body of a kernel that is a routine of the feature `linalg`.
#[cfg(not(feature = "linalg"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __tensor_linalg {
    ($routine:ident) => {
        ::core::compile_error!(::core::concat!(
            "`",
            ::core::stringify!($routine),
            "` needs the feature `linalg` of tensor-dsl"
        ))
    };
}

/// The body of a kernel that is a routine of the feature `fft`.
#[cfg(feature = "fft")]
#[doc(hidden)]
#[macro_export]
macro_rules! __tensor_fft {
    ($routine:ident) => {
        Some($crate::emitted::simd::PerIsa([$crate::emitted::numerics::fft::$routine; _]))
    };
}

/// The body of a kernel that is a routine of the feature `fft`.
#[cfg(not(feature = "fft"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __tensor_fft {
    ($routine:ident) => {
        ::core::compile_error!(::core::concat!(
            "`",
            ::core::stringify!($routine),
            "` needs the feature `fft` of tensor-dsl"
        ))
    };
}
