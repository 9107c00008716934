//! Giving a struct tensors of other float types or quantisations than its leaves have.

use std::collections::HashMap;
use std::format;
use std::vec::Vec;

use tensor_abi::DType;
use tensor_abi::quantization::Quantization;

use super::matching::{Offer, Tolerance};
use super::{LeafSchema, Schema};
use crate::error::Result;
use crate::quantized::{about, blocks_shape, dequantize, matrix_shape, quantize, recognize};
use crate::tensor::AnyTensor;

/// A struct's floats and quantised matrices, the latter by their own names and not by those of their blocks.
pub(crate) struct Casts(HashMap<&'static str, &'static LeafSchema>);

/// A change of quantisation, to or from floats too, that fits a tensor to a leaf.
#[derive(Clone)]
pub(crate) struct Cast {
    from: Option<Quantization>,
    pub(crate) leaf: &'static LeafSchema,
    shape: Vec<usize>,
}

impl Casts {
    pub(crate) fn new(schema: &Schema) -> Casts {
        let named = schema.leaves.iter().filter_map(|leaf| match leaf.quantization {
            Some(_) => Some((leaf.path.rsplit_once('.').map_or("", |(matrix, _)| matrix), leaf)),
            None => leaf.dtype.is_float().then_some((leaf.path, leaf)),
        });
        Casts(named.collect())
    }

    /// `None` if the tensor needs none, or none would help.
    pub(crate) fn find(&self, offer: &Offer<'_>) -> Option<Cast> {
        let (name, from, shape) = match recognize(offer.path, offer.dtype, offer.shape) {
            Some((name, from)) => (name, Some(from), matrix_shape(from, offer.shape).to_vec()),
            None => (offer.dtype.is_float().then_some(offer.path)?, None, offer.shape.to_vec()),
        };
        let leaf = *self.0.get(name).filter(|leaf| leaf.quantization != from)?;
        let shape = match leaf.quantization {
            Some(to) => blocks_shape(to, &shape).ok()?.to_vec(),
            None => shape,
        };
        Some(Cast { from, leaf, shape })
    }
}

impl Cast {
    /// What the tensor will be.
    pub(crate) fn offer(&self) -> Offer<'_> {
        Offer { path: self.leaf.path, dtype: self.leaf.dtype, shape: &self.shape }
    }

    pub(crate) fn apply(&self, tensor: &AnyTensor) -> Result<AnyTensor> {
        let values = self.from.map_or_else(|| tensor.to_dtype(DType::F32), |from| dequantize(from, tensor))?;
        match self.leaf.quantization {
            Some(to) => quantize(to, &values).map_err(|error| about(self.leaf.path, error)),
            None => values.to_dtype(self.leaf.dtype),
        }
    }
}

impl Schema {
    /// The leaves of the struct `name`, in this one's order, float types and quantisations.
    pub(crate) fn cast(&self, name: &str, leaves: &[(&str, &AnyTensor)]) -> Result<Vec<AnyTensor>> {
        let own = leaves.iter().map(|(path, leaf)| Offer { path, dtype: leaf.dtype(), shape: leaf.shape() });
        let known = Casts::new(self);
        let casts: Vec<Option<Cast>> = own.clone().map(|offer| known.find(&offer)).collect();
        let offers: Vec<Offer<'_>> =
            own.zip(&casts).map(|(own, cast)| cast.as_ref().map_or(own, Cast::offer)).collect();
        let chosen = self.choose(&format!("`{name}`"), &offers, Tolerance { floats: true, extras: false })?;
        let cast = |(at, leaf): (usize, &LeafSchema)| match &casts[at] {
            Some(cast) => cast.apply(leaves[at].1),
            None => leaves[at].1.to_dtype(leaf.dtype),
        };
        chosen.into_iter().zip(self.leaves).map(cast).collect()
    }
}
