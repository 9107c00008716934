//! The safetensors format: the length of a JSON header, the header, and the tensors' bytes.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::string::ToString;
use std::vec::Vec;

use safetensors::tensor::{Dtype, Metadata};
use serde_json::{Map, json};

use super::archive::{check_data, header};
use super::stored::{Encoding, Entry};
use super::{SaveOptions, about, atomic};
use crate::error::{Result, error};
use crate::quantized::in_file_order;
use crate::tensor::AnyTensor;

/// Raised when the names or the meaning of saved leaves change.
const FORMAT_VERSION: u64 = 1;
const VERSION_KEY: &str = "tensor_dsl_format";
const FRAMEWORK_KEY: &str = "format";
const METADATA_KEY: &str = "__metadata__";

const TYPES: [(Dtype, Encoding); 13] = [
    (Dtype::F16, Encoding::Float(2)),
    (Dtype::F32, Encoding::Float(4)),
    (Dtype::F64, Encoding::Float(8)),
    (Dtype::BF16, Encoding::BFloat),
    (Dtype::I8, Encoding::Signed(1)),
    (Dtype::I16, Encoding::Signed(2)),
    (Dtype::I32, Encoding::Signed(4)),
    (Dtype::I64, Encoding::Signed(8)),
    (Dtype::U8, Encoding::Unsigned(1)),
    (Dtype::U16, Encoding::Unsigned(2)),
    (Dtype::U32, Encoding::Unsigned(4)),
    (Dtype::U64, Encoding::Unsigned(8)),
    (Dtype::BOOL, Encoding::Bool),
];

/// The format has no magic number, but a length's high bytes are zero, and the header opens with a brace or
/// with the white space that JSON allows before it.
pub(super) fn begins(start: &[u8]) -> bool {
    matches!(start, [_, _, _, _, _, 0, 0, 0, b'{' | b' ' | b'\t' | b'\n' | b'\r', ..])
}

pub(super) fn list(file: &mut File, length: u64) -> Result<Vec<Entry>> {
    let header_bytes = header(file, 8, length)?.iter().rfold(0, |bytes, &byte| bytes << 8 | u64::from(byte));
    let metadata: Metadata = serde_json::from_slice(&header(file, header_bytes, length - 8)?)
        .map_err(|error| error!(Format, "its safetensors header is damaged: {error}"))?;
    let version = metadata.metadata().as_ref().and_then(|fields| fields.get(VERSION_KEY));
    if let Some(version) = version
        && !version.parse().is_ok_and(|version: u64| version <= FORMAT_VERSION)
    {
        return Err(error!(Format, "it has format version {version}, and this release reads up to {FORMAT_VERSION}"));
    }
    let start = 8 + header_bytes;
    check_data(metadata.data_len() as u64, length - start)?;
    let entries = metadata.tensors().into_iter().map(|(name, info)| {
        let encoding = TYPES.iter().find(|(dtype, _)| *dtype == info.dtype).map(|&(_, encoding)| encoding);
        let offset = start + info.data_offsets.0 as u64;
        let entry = Entry::row_major(name, encoding.ok_or_else(|| info.dtype.to_string()), info.shape.clone(), offset);
        Entry { keeps_i8: version.is_some(), ..entry }
    });
    let mut entries: Vec<Entry> = entries.collect();
    entries.extend(tied(&metadata, &entries));
    entries.sort_unstable_by(|a, b| (a.offset, &a.name).cmp(&(b.offset, &b.name)));
    Ok(entries)
}

/// `safetensors.torch.save_model` stores tied weights once, and lists each other name in the metadata with that one.
fn tied(metadata: &Metadata, entries: &[Entry]) -> Vec<Entry> {
    let stored: HashMap<&str, &Entry> = entries.iter().map(|entry| (entry.name.as_str(), entry)).collect();
    let mut tied = Vec::new();
    for (name, owner) in metadata.metadata().iter().flatten() {
        let is_taken = stored.contains_key(name.as_str()) || [FRAMEWORK_KEY, VERSION_KEY].contains(&name.as_str());
        if let Some(&entry) = stored.get(owner.as_str()).filter(|_| !is_taken) {
            tied.push(Entry {
                name: name.clone(),
                stored_name: name.clone(),
                tied_to: Some(owner.clone()),
                ..entry.clone()
            });
        }
    }
    tied
}

/// Equal tensors give equal files.
pub(crate) fn save(path: &Path, tensors: &[(&str, &AnyTensor)], options: &SaveOptions<'_>) -> Result<()> {
    // The path is kept beside the new name, since it is what says that a tensor holds quantised blocks.
    let mut tensors: Vec<_> =
        tensors.iter().filter_map(|&(path, tensor)| Some((options.apply(path)?, path, tensor))).collect();
    // The widest types go first, so that every tensor is aligned for readers that map the file.
    tensors.sort_by_key(|(.., tensor)| core::cmp::Reverse(tensor.dtype().size()));
    // `transformers` refuses a file whose metadata does not name a framework with the same layout.
    let versions = json!({ FRAMEWORK_KEY: "pt", VERSION_KEY: FORMAT_VERSION.to_string() });
    let (mut fields, mut end) = (Map::from_iter([(METADATA_KEY.into(), versions)]), 0);
    for (name, _, tensor) in &tensors {
        let dtype =
            TYPES.iter().find(|(_, encoding)| *encoding == Encoding::of(tensor.dtype())).map(|(dtype, _)| dtype);
        let offsets = [end, end + tensor.as_bytes().len()];
        end = offsets[1];
        let field = json!({ "dtype": dtype, "shape": tensor.shape(), "data_offsets": offsets });
        if fields.insert(name.clone(), field).is_some() {
            return Err(about(path, "write", error!(Name, "the name `{name}` is taken")));
        }
    }
    let mut header = serde_json::Value::Object(fields).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let length = (header.len() as u64).to_le_bytes();
    let reordered: Vec<_> = tensors.iter().map(|(_, path, tensor)| in_file_order(path, tensor)).collect();
    let data =
        tensors.iter().zip(&reordered).map(|((.., tensor), bytes)| bytes.as_deref().unwrap_or(tensor.as_bytes()));
    let parts = [&length[..], &header].into_iter().chain(data);
    atomic::write(path, &parts.collect::<Vec<_>>()).map_err(|error| about(path, "write", super::io(error)))
}
