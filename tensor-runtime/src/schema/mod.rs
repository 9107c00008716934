//! What the macro records about a struct, as static data.
#![allow(missing_docs, reason = "only the macro's output names these")]

#[cfg(feature = "std")]
pub(crate) mod casts;
#[cfg(feature = "std")]
pub(crate) mod matching;

use tensor_abi::DType;
use tensor_abi::quantization::Quantization;

#[derive(Debug)]
pub struct Schema {
    pub name: &'static str,
    pub open_sizes: &'static [&'static str],
    pub leaves: &'static [LeafSchema],
}

#[derive(Debug)]
pub struct LeafSchema {
    pub path: &'static str,
    pub dtype: DType,
    pub shape: &'static [Number],
    pub trained: bool,
    /// If it holds the blocks of a quantised matrix. `init` then gives the values that are quantised.
    pub quantization: Option<Quantization>,
    pub init: Init<Number>,
}

/// How a leaf's elements start.
#[derive(Clone, Copy, Debug)]
pub enum Init<N = Number> {
    Constant(N),
    Uniform(N, N),
    /// With this mean and standard deviation.
    Normal(N, N),
    /// 64 fresh random bits.
    Seed,
}

/// An extent, or a parameter of an initialiser, in terms of the open sizes.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Value(f64),
    /// An index into `Schema::open_sizes`.
    Size(usize),
    Add(&'static Number, &'static Number),
    Sub(&'static Number, &'static Number),
    Mul(&'static Number, &'static Number),
    Div(&'static Number, &'static Number),
    Pow(&'static Number, &'static Number),
    /// 0 for a divisor of 0.
    FloorDiv(&'static Number, &'static Number),
    Min(&'static Number, &'static Number),
    Max(&'static Number, &'static Number),
}

impl Schema {
    pub(crate) fn paths(&self) -> impl Iterator<Item = &'static str> {
        self.leaves.iter().map(|leaf| leaf.path)
    }
}
