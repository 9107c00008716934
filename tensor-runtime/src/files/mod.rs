//! Tensors in files: safetensors, sharded checkpoints, and NumPy's `.npy`.

mod archive;
mod atomic;
mod npy;
mod options;
mod safetensors;
mod stored;

use std::format;
use std::path::Path;

use std::vec::Vec;

use archive::Archive;
pub use options::LoadOptions;
pub(crate) use safetensors::save;
use tensor_abi::DType;

use crate::element::Element;
use crate::error::{Error, ErrorKind, Result, error};
use crate::tensor::{AnyTensor, Tensor, Tensors};
use crate::tree::matching::Offer;
use crate::tree::schema::Schema;

const _: () = assert!(cfg!(target_endian = "little"), "the feature `files` needs a little-endian target");

/// Says which file an error is about.
fn about(path: &Path, action: &str, error: Error) -> Error {
    Error::new(error.kind(), format_args!("cannot {action} `{}`: {error}", path.display()))
}

fn io(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, error)
}

/// The leaves of a struct, in its order. Those of `present` stand in for any that the file lacks.
pub(crate) fn load_leaves(
    path: &Path,
    schema: &Schema,
    options: &LoadOptions<'_>,
    present: &[(&str, &AnyTensor)],
) -> Result<Vec<AnyTensor>> {
    let mut archive = Archive::open(path, options)?;
    // PyTorch's batch norm keeps a count that ours has no use for.
    let unwanted = |name: &str| name.rsplit('.').next() == Some("num_batches_tracked");
    archive.entries.retain(|entry| !unwanted(&entry.name) || schema.paths().any(|path| path == entry.name));
    let offers = archive
        .entries
        .iter()
        .map(|entry| Ok(Offer { path: &entry.name, dtype: archive.dtype(entry)?, shape: &entry.shape }));
    let mut offers = offers.collect::<Result<Vec<_>>>()?;
    let stored: std::collections::HashSet<&str> = offers.iter().map(|offer| offer.path).collect();
    let kept: Vec<_> = present.iter().filter(|(path, _)| !stored.contains(path)).collect();
    offers.extend(kept.iter().map(|(path, leaf)| Offer { path, dtype: leaf.dtype(), shape: leaf.shape() }));
    let chosen = schema.choose(&format!("`{}`", path.display()), &offers, options.tolerance)?;
    let leaves = chosen.into_iter().zip(schema.leaves).map(|(at, leaf)| match archive.entries.get(at) {
        Some(entry) => archive.read(entry, leaf.dtype),
        None => Ok(kept[at - archive.entries.len()].1.clone()),
    });
    leaves.collect()
}

/// The only tensor of a file, in the type that `dtype` chooses given the stored one.
fn load_one(path: &Path, dtype: impl FnOnce(DType) -> Result<DType>) -> Result<AnyTensor> {
    let archive = Archive::open(path, &LoadOptions::new())?;
    let [entry] = archive.entries.as_slice() else {
        return Err(about(path, "read", error!(Format, "it holds {} tensors, not one", archive.entries.len())));
    };
    archive.read(entry, dtype(archive.dtype(entry)?).map_err(|error| about(path, "read", error))?)
}

impl Tensors {
    /// Reads every tensor of a safetensors file or a sharded checkpoint. That of a `.npy` file has the empty name.
    ///
    /// `f64` becomes `f32`, and other integers than ours become `i32` or `i64`.
    pub fn load(path: impl AsRef<Path>) -> Result<Tensors> {
        Tensors::load_with(path, LoadOptions::new())
    }

    /// Reads a file's tensors, skipping, renaming and transposing as `options` says.
    pub fn load_with(path: impl AsRef<Path>, options: LoadOptions<'_>) -> Result<Tensors> {
        let (archive, mut tensors) = (Archive::open(path.as_ref(), &options)?, Tensors::new());
        for entry in &archive.entries {
            if tensors.get(&entry.name).is_some() {
                return Err(about(path.as_ref(), "read", error!(Name, "two tensors are named `{}`", entry.name)));
            }
            tensors.insert(&entry.name, archive.read(entry, archive.dtype(entry)?)?);
        }
        Ok(tensors)
    }

    /// Writes a safetensors file. If it fails or is interrupted, what was at `path` stays whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        save(path.as_ref(), &self.iter().collect::<Vec<_>>())
    }
}

impl<E: Element> Tensor<E> {
    /// Reads a `.npy` file, or a safetensors file that holds one tensor.
    ///
    /// Any float type is converted to any other, and any integer type to one that holds its values.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let dtype = |stored: DType| match (stored.is_float(), stored.is_integer())
            == (E::DTYPE.is_float(), E::DTYPE.is_integer())
        {
            true => Ok(E::DTYPE),
            false => Err(error!(Type, "its elements are {stored}, not {}", E::DTYPE)),
        };
        load_one(path.as_ref(), dtype).map(Tensor::wrap)
    }

    /// Writes a `.npy` file. If it fails or is interrupted, what was at `path` stays whole.
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        npy::save(path.as_ref(), &self.any).map_err(|error| about(path.as_ref(), "write", error))
    }
}
