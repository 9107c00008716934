//! Finding out what a path holds, and listing its tensors without reading them.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::string::String;
use std::vec::Vec;

use tensor_abi::DType;

use super::stored::{Encoding, Entry};
use super::{LoadOptions, about, gguf, io, npy, safetensors};
use crate::error::{Error, Result, error};
use crate::quantized::recognize;
use crate::tensor::AnyTensor;
use crate::tensor::map::join;

/// The largest header or index. It is the limit of the safetensors format itself.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The most axes of a stored tensor. It is NumPy's limit.
pub(super) const MAX_RANK: usize = 64;

/// What a folder is searched for.
const STANDARD_NAMES: [&str; 4] =
    ["model.safetensors.index.json", "model.safetensors", "pytorch_model.bin.index.json", "pytorch_model.bin"];

/// How files that are often mistaken for ours begin, and what they are.
const FOREIGN: &[(&[u8], &str)] = &[
    (b"version https://git-lfs", "a Git LFS pointer, not the file itself: run `git lfs pull`"),
    (
        b"PK\x03\x04",
        "a ZIP archive, such as a pickled PyTorch `.pt` or a NumPy `.npz`: turn on the feature `pytorch` or `npz`",
    ),
    (b"\x80\x02\x8a\x0a", "a pickled PyTorch `.pt` of the old format: turn on the feature `pytorch`"),
    (b"././@PaxHeader", "a tar archive, such as a `.pth` from before PyTorch 0.2: convert it to safetensors"),
    (b"\x80\x02", "a Python pickle: convert it to safetensors"),
    (b"\x80\x03", "a Python pickle: convert it to safetensors"),
    (b"\x80\x04", "a Python pickle: convert it to safetensors"),
    (b"\x80\x05", "a Python pickle: convert it to safetensors"),
    (b"\x89HDF", "an HDF5 file: convert it to safetensors"),
    (b"\x1f\x8b", "compressed with gzip: unpack it first"),
    (b"<", "a web page, perhaps saved in place of a download"),
];

pub(super) struct Archive {
    /// Kept open, so that a checkpoint which is replaced meanwhile is still read whole.
    files: Vec<(PathBuf, File)>,
    pub(super) entries: Vec<Entry>,
    /// The name of every tensor that is stored, whatever the options leave out.
    pub(super) stored_names: Vec<String>,
}

enum Contents {
    Tensors(Vec<Entry>),
    /// Each shard's name, and the tensors that it should hold.
    Index(BTreeMap<String, HashSet<String>>),
}

impl Archive {
    pub(super) fn open(path: &Path, options: &LoadOptions<'_>) -> Result<Archive> {
        let standard = STANDARD_NAMES.iter().map(|name| path.join(name)).find(|inner| inner.is_file());
        let path = standard.as_deref().unwrap_or(path);
        let mut archive = Archive { files: Vec::new(), entries: Vec::new(), stored_names: Vec::new() };
        let entries = match archive.add(path)? {
            Contents::Tensors(entries) => entries,
            Contents::Index(shards) => archive.add_shards(path, shards)?,
        };
        for mut entry in entries {
            if entry.tied_to.is_none() {
                archive.stored_names.push(entry.name.clone());
            }
            if let Some((name, transposed)) = options.apply(&entry.name) {
                entry.name = name;
                // A GGUF file names the matrix and says its type. Any other names the blocks after their type.
                if let Some(quantization) = entry.quantization {
                    entry.name = join(&entry.name, quantization.block().leaf);
                } else if entry.encoding == Ok(Encoding::Unsigned(1)) && entry.order.is_sorted() {
                    entry.quantization = recognize(&entry.name, DType::U8, &entry.shape).map(|(_, each)| each);
                }
                if transposed {
                    entry.transpose();
                }
                archive.entries.push(entry);
            }
        }
        // A second name gives way to a tensor that has been renamed to it, or that another shard stores under it.
        let owners = archive.entries.iter().filter(|entry| entry.tied_to.is_none());
        let taken: HashSet<String> = owners.map(|entry| entry.name.clone()).collect();
        archive.entries.retain(|entry| entry.tied_to.is_none() || !taken.contains(&entry.name));
        Ok(archive)
    }

    fn add(&mut self, path: &Path) -> Result<Contents> {
        let (file, mut contents) = list(path).map_err(|error| about(path, "read", error))?;
        if let Contents::Tensors(entries) = &mut contents {
            entries.iter_mut().for_each(|entry| entry.file = self.files.len());
        }
        self.files.push((path.into(), file));
        Ok(contents)
    }

    fn add_shards(&mut self, index: &Path, shards: BTreeMap<String, HashSet<String>>) -> Result<Vec<Entry>> {
        let mut all = Vec::new();
        for (shard, mut names) in shards {
            if !Path::new(&shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(about(index, "read", error!(Format, "the shard `{shard}` lies outside its folder")));
            }
            let path = index.with_file_name(&shard);
            let Contents::Tensors(entries) = self.add(&path)? else {
                return Err(about(&path, "read", error!(Format, "it is an index, not a shard")));
            };
            all.extend(entries.into_iter().filter(|entry| names.remove(&entry.name) || entry.tied_to.is_some()));
            if let Some(name) = names.iter().min() {
                return Err(about(&path, "read", error!(Format, "it lacks `{name}`, which the index says it holds")));
            }
        }
        Ok(all)
    }

    /// The nearest of our types to an entry's.
    pub(super) fn dtype(&self, entry: &Entry) -> Result<DType> {
        entry.encoding().map(|encoding| encoding.dtype(entry.keeps_i8)).map_err(|error| self.failure(entry, error))
    }

    /// `dtype` is of the same kind as the entry's (float, integer or `bool`), or a float for an integer.
    pub(super) fn read(&self, entry: &Entry, dtype: DType) -> Result<AnyTensor> {
        let mut file = &self.files[entry.file].1;
        #[cfg(feature = "npz")]
        if let Some(member) = &entry.member {
            let read = member.read(file, entry.offset, |contents| entry.read(contents, dtype));
            return read.map_err(|error| self.failure(entry, error));
        }
        let read = file.seek(SeekFrom::Start(entry.offset)).map_err(io).and_then(|_| entry.read(&mut file, dtype));
        read.map_err(|error| self.failure(entry, error))
    }

    fn failure(&self, entry: &Entry, error: Error) -> Error {
        let action = if entry.name.is_empty() { "read".into() } else { std::format!("read `{}` from", entry.name) };
        about(&self.files[entry.file].0, &action, error)
    }
}

/// A file and its length.
pub(super) fn open(path: &Path) -> Result<(File, u64)> {
    // Looked at before it is opened, since opening a pipe would wait.
    match path.metadata().map_err(io)? {
        kind if kind.is_dir() => {
            return Err(error!(Format, "it is a folder without `{}`", STANDARD_NAMES.join("` or `")));
        }
        kind if !kind.is_file() => return Err(error!(Format, "it is not a regular file")),
        _ => {}
    }
    let file = File::open(path).map_err(io)?;
    let length = file.metadata().map_err(io)?.len();
    Ok((file, length))
}

fn list(path: &Path) -> Result<(File, Contents)> {
    let ((mut file, length), mut start) = (open(path)?, Vec::new());
    (&file).take(32).read_to_end(&mut start).and_then(|_| file.rewind()).map_err(io)?;
    let contents = if start.starts_with(npy::MAGIC) {
        let array = npy::list(&mut file, length, MAX_HEADER_BYTES)?;
        array.encoding()?;
        Contents::Tensors(Vec::from([array]))
    } else if start.starts_with(gguf::MAGIC) {
        Contents::Tensors(gguf::list(&mut file, length)?)
    } else if safetensors::begins(&start) {
        Contents::Tensors(safetensors::list(&mut file, length)?)
    } else if start.trim_ascii_start().starts_with(b"{") && !start.contains(&0) {
        Contents::Index(index(&mut file, length)?)
    } else if let Some(entries) = list_optional(&start, &file, length) {
        Contents::Tensors(entries?)
    } else {
        return Err(match FOREIGN.iter().find(|(magic, _)| start.starts_with(magic)) {
            Some((_, what)) => error!(Format, "it is {what}"),
            None if length == 0 => error!(Format, "it is empty"),
            None if length <= 8 => error!(Format, "it is truncated: it has only {length} bytes"),
            None => error!(Format, "it is neither a safetensors file nor a `.npy` file, nor GGUF, nor PyTorch's"),
        });
    };
    if let Contents::Tensors(entries) = &contents {
        entries.iter().try_for_each(|entry| check_rank(entry.shape.len()))?;
    }
    Ok((file, contents))
}

/// The tensors of a file that begins with `start`, if a feature of this build reads its format.
#[cfg_attr(not(feature = "npz"), expect(unused_variables))]
fn list_optional(start: &[u8], file: &File, length: u64) -> Option<Result<Vec<Entry>>> {
    #[cfg(feature = "pytorch")]
    if super::pytorch::begins_old(start) {
        return Some(super::pytorch::list_old(file, length));
    }
    #[cfg(feature = "npz")]
    if super::zip::begins(start) {
        return Some(list_zip(file, length));
    }
    None
}

#[cfg(feature = "npz")]
fn list_zip(file: &File, length: u64) -> Result<Vec<Entry>> {
    let members = super::zip::members(file, length)?;
    // A checkpoint's members lie in one folder, which is named after the file as it was first saved.
    let pickles = members.iter().filter_map(|(name, member)| Some((name.strip_suffix("data.pkl")?, *member)));
    let pickles = pickles.filter(|(folder, _)| folder.is_empty() || folder.ends_with('/'));
    match pickles.min_by_key(|(folder, _)| folder.len()) {
        #[cfg(feature = "pytorch")]
        Some((folder, pickle)) => super::pytorch::list(file, length, &members, folder, pickle),
        #[cfg(not(feature = "pytorch"))]
        Some(_) => Err(error!(Format, "it is a pickled PyTorch `.pt`: turn on the feature `pytorch`")),
        None => super::npz::list(file, &members),
    }
}

pub(super) fn check_rank(rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        return Err(error!(Format, "a tensor has {rank} axes, and the limit is {MAX_RANK}"));
    }
    Ok(())
}

/// The next `bytes` bytes of a file that has `left` more.
pub(super) fn header(file: &mut dyn Read, bytes: u64, left: u64) -> Result<Vec<u8>> {
    if bytes > MAX_HEADER_BYTES {
        return Err(error!(Format, "its header has {bytes} bytes, and the limit is {MAX_HEADER_BYTES}"));
    }
    if bytes > left {
        return Err(error!(Format, "it is truncated: its header should have {bytes} bytes, but only {left} follow"));
    }
    let mut header = std::vec![0; bytes as usize];
    file.read_exact(&mut header).map_err(io)?;
    Ok(header)
}

/// Checks that the `present` bytes after a header are the `needed` ones.
pub(super) fn check_data(needed: u64, present: u64) -> Result<()> {
    match needed.cmp(&present) {
        core::cmp::Ordering::Equal => Ok(()),
        core::cmp::Ordering::Less => Err(error!(Format, "it has {} stray bytes after its data", present - needed)),
        _ => Err(error!(Format, "it is truncated: it should have {needed} bytes of data, but it has {present}")),
    }
}

fn index(file: &mut File, length: u64) -> Result<BTreeMap<String, HashSet<String>>> {
    let json: serde_json::Value = serde_json::from_slice(&header(file, length, length)?)
        .map_err(|error| error!(Format, "it is not a valid index of shards: {error}"))?;
    let not_an_index = || error!(Format, "it is JSON, but no index of shards: that has a `weight_map` of file names");
    let mut shards = BTreeMap::<String, HashSet<String>>::new();
    for (name, shard) in json["weight_map"].as_object().ok_or_else(not_an_index)? {
        shards.entry(shard.as_str().ok_or_else(not_an_index)?.into()).or_default().insert(name.clone());
    }
    Ok(shards)
}
