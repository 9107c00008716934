//! Tensors in files: safetensors, sharded checkpoints, GGUF, PyTorch's checkpoints, and NumPy's `.npy` and `.npz`.

mod archive;
mod atomic;
mod gguf;
mod metadata;
mod npy;
#[cfg(feature = "npz")]
mod npz;
mod options;
#[cfg(feature = "pytorch")]
mod pytorch;
mod safetensors;
mod stored;
#[cfg(feature = "npz")]
mod zip;

use std::collections::HashSet;
use std::format;
use std::path::Path;
use std::string::String;
use std::vec::Vec;

use archive::Archive;
pub use metadata::{Metadata, MetadataValue};
pub use options::{LoadOptions, SaveOptions};
pub(crate) use safetensors::save;
use stored::Entry;
use tensor_abi::DType;

use crate::element::Element;
use crate::error::{Error, ErrorKind, Result, error};
use crate::quantized::dequantize;
use crate::schema::Schema;
use crate::schema::casts::{Cast, Casts};
use crate::schema::matching::Offer;
use crate::tensor::buffer::share_huge_pages;
use crate::tensor::{AnyTensor, Tensor, Tensors};

const _: () = assert!(cfg!(target_endian = "little"), "the feature `files` needs a little-endian target");

/// What [`Tree::load_some_with_report`](crate::Tree::load_some_with_report) took from a checkpoint, and what it left.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The paths of the leaves that were replaced, in the struct's order.
    pub loaded: Vec<&'static str>,
    /// The paths of the leaves that the checkpoint lacks, which are as they were.
    pub kept: Vec<&'static str>,
    /// The checkpoint's own names for the tensors that went to no leaf.
    pub unused: Vec<String>,
}

/// Says which file an error is about.
fn about(path: &Path, action: &str, error: Error) -> Error {
    Error::new(error.kind(), format_args!("cannot {action} `{}`: {error}", path.display()))
}

fn io(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, error)
}

/// The leaves of a struct, in its order. Those of `present` stand in for any that the file lacks, but not for all.
pub(crate) fn load_leaves(
    path: &Path,
    schema: &Schema,
    options: &LoadOptions<'_>,
    present: &[(&str, &AnyTensor)],
) -> Result<(Vec<AnyTensor>, LoadReport)> {
    let mut archive = Archive::open(path, options)?;
    fit_entries(&mut archive.entries, schema, options);
    let paths: HashSet<&str> = schema.paths().collect();
    let is_leaf = |entry: &Entry| paths.contains(entry.name.as_str());
    let used: HashSet<String> =
        archive.entries.iter().filter(|entry| is_leaf(entry)).map(|entry| entry.owner().into()).collect();
    if used.is_empty()
        && let Some((leaf, _)) = present.first()
    {
        let found = archive.stored_names.first().map_or("no tensor".into(), |name| format!("tensors such as `{name}`"));
        let (path, name) = (path.display(), schema.name);
        return Err(error!(
            Name,
            "nothing in `{path}` is a leaf of `{name}`, such as `{leaf}`: it has {found}; check `prefix`, `skip` and `rename`"
        ));
    }
    archive.entries.retain(|entry| {
        // A struct may have tied weights under any of their names. PyTorch's batch norm keeps a count that ours has not.
        let is_tied = entry.tied_to.is_some() || used.contains(entry.owner());
        let is_count = entry.name.rsplit('.').next() == Some("num_batches_tracked");
        is_leaf(entry) || !(is_tied || is_count || options.tolerance.extras)
    });
    let offers = archive.entries.iter().map(|entry| {
        let own = Offer { path: &entry.name, dtype: archive.dtype(entry)?, shape: &entry.shape };
        Ok(entry.cast.as_ref().map_or(own, Cast::offer))
    });
    let mut offers = offers.collect::<Result<Vec<_>>>()?;
    let stored: HashSet<&str> = offers.iter().map(|offer| offer.path).collect();
    let kept: Vec<_> = present.iter().filter(|(path, _)| !stored.contains(path)).collect();
    offers.extend(kept.iter().map(|(path, leaf)| Offer { path, dtype: leaf.dtype(), shape: leaf.shape() }));
    let chosen = schema.choose(&format!("`{}`", path.display()), &offers, options.tolerance)?;
    let leaves = chosen.into_iter().zip(schema.leaves).map(|(at, leaf)| match archive.entries.get(at) {
        Some(entry) if let Some(cast) = &entry.cast => {
            cast.apply(&archive.read(entry, archive.dtype(entry)?)?).map_err(|error| about(path, "read", error))
        }
        Some(entry) => archive.read(entry, leaf.dtype),
        None => Ok(kept[at - archive.entries.len()].1.clone()),
    });
    let leaves: Vec<AnyTensor> = leaves.collect::<Result<_>>()?;
    share_huge_pages(leaves.iter().map(AnyTensor::span));
    let (loaded, kept) = schema.paths().partition(|path| stored.contains(path));
    let unused = archive.stored_names.iter().filter(|name| !used.contains(*name)).cloned().collect();
    Ok((leaves, LoadReport { loaded, kept, unused }))
}

/// Notes how each entry that can be read in several ways must be read to suit its leaf.
fn fit_entries(entries: &mut [Entry], schema: &Schema, options: &LoadOptions<'_>) {
    let signed_bytes: HashSet<&str> =
        schema.leaves.iter().filter(|leaf| leaf.dtype == DType::I8).map(|leaf| leaf.path).collect();
    let casts = options.tolerance.floats.then(|| Casts::new(schema));
    for entry in entries {
        entry.keeps_i8 = signed_bytes.contains(entry.name.as_str());
        let (Some(casts), Ok(encoding)) = (&casts, &entry.encoding) else { continue };
        entry.cast =
            casts.find(&Offer { path: &entry.name, dtype: encoding.dtype(entry.keeps_i8), shape: &entry.shape });
        if let Some(cast) = &entry.cast {
            entry.name = cast.leaf.path.into();
        }
    }
}

/// The only tensor of a file, in the type that `dtype` chooses given the stored one.
fn load_one(path: &Path, dtype: impl Fn(DType) -> Result<DType>) -> Result<AnyTensor> {
    let mut archive = Archive::open(path, &LoadOptions::new())?;
    archive.entries.retain(|entry| entry.tied_to.is_none());
    let [entry] = archive.entries.as_slice() else {
        return Err(about(path, "read", error!(Format, "it holds {} tensors, not one", archive.entries.len())));
    };
    let chosen = |stored| dtype(stored).map_err(|error| about(path, "read", error));
    match entry.quantization {
        Some(each) => dequantize(each, &archive.read(entry, DType::U8)?)?.to_dtype(chosen(DType::F32)?),
        None => archive.read(entry, chosen(archive.dtype(entry)?)?),
    }
}

impl Tensors {
    /// Reads every tensor of a safetensors file, a sharded checkpoint or a GGUF file, or with their features a PyTorch
    /// checkpoint or a `.npz` file. That of a `.npy` file has the empty name.
    ///
    /// `f64` becomes `f32`, and other integers than ours become `i32` or `i64`. A quantised matrix stays so: its
    /// blocks are named as their leaf is, `NAME.q4_0`.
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
        share_huge_pages(tensors.iter().map(|(_, tensor)| tensor.span()));
        Ok(tensors)
    }

    /// Writes a safetensors file. If it fails or is interrupted, what was at `path` stays whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, SaveOptions::new())
    }

    /// Writes a safetensors file, skipping, renaming and prefixing as `options` says.
    pub fn save_with(&self, path: impl AsRef<Path>, options: SaveOptions<'_>) -> Result<()> {
        save(path.as_ref(), &self.iter().collect::<Vec<_>>(), &options)
    }

    /// Writes a `.npz` file, as `numpy.savez` does. If it fails or is interrupted, what was at `path` stays whole.
    #[cfg(feature = "npz")]
    pub fn save_npz(&self, path: impl AsRef<Path>) -> Result<()> {
        npz::save(path.as_ref(), &self.iter().collect::<Vec<_>>()).map_err(|error| about(path.as_ref(), "write", error))
    }
}

impl<E: Element> Tensor<E> {
    /// Reads a `.npy` file, or any other file that holds one tensor.
    ///
    /// Any number is converted to any float type, and an integer to any integer type that holds its value.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let dtype = |stored: DType| {
            let is_number = stored.is_integer() && E::DTYPE != DType::Bool || stored.is_float() && E::DTYPE.is_float();
            if is_number || stored == E::DTYPE {
                Ok(E::DTYPE)
            } else {
                Err(error!(Type, "its elements are {stored}, not {}", E::DTYPE))
            }
        };
        load_one(path.as_ref(), dtype).map(Tensor::wrap)
    }

    /// Writes a `.npy` file. If it fails or is interrupted, what was at `path` stays whole.
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        npy::save(path.as_ref(), &self.any).map_err(|error| about(path.as_ref(), "write", error))
    }
}
