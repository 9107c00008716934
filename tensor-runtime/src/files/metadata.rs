//! What a GGUF file says beside its tensors.

use std::collections::BTreeMap;
use std::path::Path;
use std::string::String;
use std::vec::Vec;

use super::{about, archive, gguf};
use crate::error::Result;

/// The keys and values of a GGUF file, such as a model's sizes and its vocabulary.
#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    pub(super) values: BTreeMap<String, MetadataValue>,
    pub(super) tensors: Vec<(String, String, Vec<usize>)>,
}

/// One value of [`Metadata`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum MetadataValue {
    /// An integer of any width. One that is too large for `i64` is read as a float.
    Integer(i64),
    /// An `f32` or an `f64`.
    Float(f64),
    /// A truth value.
    Bool(bool),
    /// A string. Bytes that are not UTF-8 become U+FFFD.
    Text(String),
    /// Values of one kind.
    List(Vec<MetadataValue>),
}

impl Metadata {
    /// Reads the header of a GGUF file, and none of its tensors' elements.
    pub fn load(path: impl AsRef<Path>) -> Result<Metadata> {
        let read = archive::open(path.as_ref()).and_then(|(mut file, length)| gguf::metadata(&mut file, length));
        read.map_err(|error| about(path.as_ref(), "read", error))
    }

    /// The value of a key such as `general.architecture`.
    pub fn get(&self, key: &str) -> Option<&MetadataValue> {
        self.values.get(key)
    }

    /// Each key and its value, in the order of the keys.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &MetadataValue)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Each tensor's name, its type as the language spells it (`f16`, `Q4_0`), and its shape.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = (&str, &str, &[usize])> {
        self.tensors.iter().map(|(name, kind, shape)| (name.as_str(), kind.as_str(), shape.as_slice()))
    }
}

impl MetadataValue {
    /// The integer, if it is one.
    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(integer) = *self { Some(integer) } else { None }
    }

    /// The number, if it is a float or an integer.
    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(float) = *self { Some(float) } else { self.as_integer().map(|integer| integer as f64) }
    }

    /// The truth value, if it is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = *self { Some(flag) } else { None }
    }

    /// The string, if it is one.
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The values, if it is a list.
    pub fn as_list(&self) -> Option<&[MetadataValue]> {
        if let Self::List(values) = self { Some(values) } else { None }
    }
}
