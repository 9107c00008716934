//! The backends, side by side: none imports another. `block` is the form of a kernel that eager and the JIT share.

pub(crate) mod aot;
#[cfg(feature = "eager")]
mod block;
#[cfg(feature = "device")]
pub mod device;
#[cfg(feature = "eager")]
pub(crate) mod eager;
#[cfg(feature = "eager")]
mod folder;
#[cfg(feature = "jit")]
pub(crate) mod jit;
#[cfg(feature = "eager")]
pub(crate) mod routine;

use core::fmt;
use core::str::FromStr;

#[cfg(feature = "eager")]
pub use folder::cache_folder;

use crate::error::{Error, bracketed, error};

/// What runs a function's kernels. Choosing one whose feature is off makes each call an error that says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// One precompiled operator at a time, unfused. Needs the feature `eager`.
    Eager,
    /// The fused kernels that the macro emitted as Rust.
    Aot,
    /// The fused kernels, compiled by Cranelift at the first call. Needs the feature `jit`.
    Jit,
    /// A GPU through Vulkan, Metal or DirectX 12. Needs the feature `wgpu`.
    Wgpu,
    /// An NVIDIA GPU. Needs the feature `cuda`.
    Cuda,
    /// An AMD GPU. Needs the feature `hip`.
    Hip,
}

impl Backend {
    /// Every backend.
    pub const ALL: &[Backend] =
        &[Backend::Eager, Backend::Aot, Backend::Jit, Backend::Wgpu, Backend::Cuda, Backend::Hip];

    /// The best for a function that has no emitted kernels.
    #[cfg(feature = "std")]
    pub(crate) const AT_RUN_TIME: Backend = if cfg!(feature = "jit") { Backend::Jit } else { Backend::Eager };

    /// The name that the command and the variable `TENSOR_BACKEND` take.
    pub const fn name(self) -> &'static str {
        match self {
            Backend::Eager => "eager",
            Backend::Aot => "aot",
            Backend::Jit => "jit",
            Backend::Wgpu => "wgpu",
            Backend::Cuda => "cuda",
            Backend::Hip => "hip",
        }
    }

    /// Whether it runs on a GPU.
    pub const fn is_gpu(self) -> bool {
        matches!(self, Backend::Wgpu | Backend::Cuda | Backend::Hip)
    }

    #[cfg(feature = "std")]
    pub(crate) fn disabled(self) -> Error {
        error!(Backend, "the backend `{self}` is not built in: turn on the feature `{self}`")
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Backend, Error> {
        let names = bracketed(Backend::ALL.iter().map(|backend| backend.name()));
        let found = Backend::ALL.iter().find(|backend| backend.name() == name);
        found.copied().ok_or_else(|| error!(Backend, "there is no backend `{name}`; the backends are {names}"))
    }
}
