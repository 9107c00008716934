//! Initial values of leaves.

use core::f64::consts::TAU;
use std::vec::Vec;

use tensor_abi::DType;
use tensor_abi::quantization::Quantization;

use super::Rng;
use crate::element::{Element, with_element};
use crate::error::{Result, error};
use crate::quantized::{matrix_shape, quantize};
use crate::schema::{Init, Schema};
use crate::tensor::AnyTensor;

/// SplitMix64, started from one draw of an [`Rng`]: several times as quick as hashing a counter for each element.
struct Stream(u64);

impl Stream {
    /// In `0..1`, with the 24 bits of an `f32`, so that rounding cannot reach 1.
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (bits >> 40) as f64 / f64::from(1 << 24)
    }

    /// Two standard normal numbers, by Box and Muller's method.
    fn normals(&mut self) -> [f64; 2] {
        let radius = (-2.0 * (1.0 - self.uniform()).ln()).sqrt();
        let (sin, cos) = (TAU * self.uniform()).sin_cos();
        [radius * cos, radius * sin]
    }
}

/// `value` as an element of type `E` holds it.
fn rounded<E: Element>(value: f64) -> f64 {
    E::from_f64(value).to_f64()
}

impl Init<f64> {
    /// A leaf of this type and shape, which may be the blocks of a quantised matrix.
    pub(crate) fn leaf(
        self,
        (dtype, quantization): (DType, Option<Quantization>),
        shape: &[usize],
        rng: &mut Rng,
    ) -> Result<AnyTensor> {
        match quantization {
            Some(each) => quantize(each, &self.tensor(DType::F32, &matrix_shape(each, shape), rng)?),
            None => self.tensor(dtype, shape, rng),
        }
    }

    pub(crate) fn tensor(self, dtype: DType, shape: &[usize], rng: &mut Rng) -> Result<AnyTensor> {
        let mut tensor = AnyTensor::zeros(dtype, shape)?;
        match self {
            Init::Constant(value) if value.to_bits() == 0 => {}
            Init::Constant(value) => tensor.fill_with(&mut |_| value)?,
            Init::Uniform(low, high) => {
                let mut stream = Stream(rng.bits());
                let stored: fn(f64) -> f64 = with_element!(dtype, E => rounded::<E>);
                let excluded = dtype.is_float().then(|| stored(high));
                tensor.fill_with(&mut |_| {
                    let value = low + (high - low) * stream.uniform();
                    // What would round to `high` wraps round to `low`, as in the language.
                    if Some(stored(value)) == excluded { low } else { value }
                })?;
            }
            Init::Normal(mean, deviation) => {
                let (mut stream, mut pair) = (Stream(rng.bits()), [0.0; 2]);
                tensor.fill_with(&mut |at| {
                    if at % 2 == 0 {
                        pair = stream.normals();
                    }
                    mean + deviation * pair[at % 2]
                })?;
            }
            Init::Seed => tensor.elements_mut()?.fill_with(|| rng.bits() as i64),
        }
        Ok(tensor)
    }
}

impl Schema {
    pub(crate) fn initial_leaves(&self, sizes: &[usize], rng: &mut Rng) -> Result<Vec<AnyTensor>> {
        if sizes.len() != self.open_sizes.len() {
            let (name, open) = (self.name, self.open_sizes);
            return Err(error!(Shape, "`{name}` has the open sizes {open:?}, but {} were given", sizes.len()));
        }
        let sizes: Vec<f64> = sizes.iter().map(|&size| size as f64).collect();
        let leaves = self.leaves.iter().map(|leaf| {
            let init = match leaf.init {
                Init::Constant(value) => Init::Constant(value.at(&sizes)),
                Init::Uniform(low, high) => Init::Uniform(low.at(&sizes), high.at(&sizes)),
                Init::Normal(mean, deviation) => Init::Normal(mean.at(&sizes), deviation.at(&sizes)),
                Init::Seed => Init::Seed,
            };
            let shape = leaf.shape_at(&sizes);
            let negative = || error!(Shape, "these sizes give `{}` of `{}` a negative extent", leaf.path, self.name);
            init.leaf((leaf.dtype, leaf.quantization), &shape.ok_or_else(negative)?, rng)
        });
        leaves.collect()
    }
}
