//! What `tensor-dsl` programs run on: tensors, executors, files, and compilation at run time.
//!
//! Users name it through `tensor-dsl`. The core needs neither `std` nor an allocator.
#![no_std]
#![warn(missing_docs)]

#[cfg(any(feature = "std", test))]
extern crate std;

// The layers, lowest first. Each imports only those above it in this list, which `tests/layers.rs` reads. The blank
// lines keep rustfmt from sorting it.
mod error;

mod element;

mod tensor;

#[cfg(feature = "std")]
mod quantized;

mod schema;

#[cfg(feature = "files")]
mod files;

mod tree;

mod run;

mod backends;

mod function;

mod call;

#[cfg(feature = "std")]
mod executor;

#[cfg(feature = "eager")]
mod profile;

#[cfg(feature = "eager")]
mod define_by_run;

#[cfg(feature = "mpi")]
mod cluster;

#[doc(hidden)]
pub mod emitted;

pub use backends::Backend;
#[cfg(feature = "eager")]
#[doc(hidden)]
pub use backends::cache_folder;
#[cfg(feature = "device")]
pub use backends::device;
pub use call::{Execute, Workspace};
#[cfg(feature = "mpi")]
pub use cluster::Cluster;
#[cfg(feature = "eager")]
pub use define_by_run::operators::{self, Operators};
pub use element::{Element, Float};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "std")]
pub use executor::Executor;
#[cfg(feature = "files")]
pub use files::{LoadOptions, LoadReport, Metadata, MetadataValue, SaveOptions};
pub use function::Function;
#[cfg(feature = "eager")]
pub use function::{Argument, Constant, Format, LeafType, Module, Pass, Precision, Stage};
pub use half::{bf16, f16};
#[cfg(feature = "eager")]
pub use profile::{LaunchProfile, Limits, Profile};
#[cfg(feature = "std")]
pub use tensor::Tensors;
#[cfg(feature = "eager")]
pub use tensor::history::{NoGrad, no_grad};
pub use tensor::{AnyShape, AnyTensor, AsTensor, AsTensorMut, Nested, Tensor, View, ViewMut};
pub use tensor_abi::DType;
pub use tensor_abi::quantization::Quantization;
pub use tree::{Image, Rng, Tree};
