//! NumPy's `.npz` format: a ZIP archive of `.npy` files.

use std::format;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::string::String;
use std::vec::Vec;

use rawzip::ZipArchiveWriter;
use rawzip::path::ZipFilePath;

use super::stored::Entry;
use super::zip::Member;
use super::{atomic, io, npy};
use crate::error::{Error, Result, error};
use crate::quantized::in_file_order;
use crate::tensor::AnyTensor;

const SUFFIX: &str = ".npy";
/// The longest header of an array. It may be compressed, so the file's length does not bound it. By default NumPy reads
/// up to 10,000 bytes.
const MAX_HEADER_BYTES: u64 = 1 << 16;

pub(super) fn list(file: &File, members: &[(String, Member)]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    // An archiver on macOS adds a member there for the attributes of each file.
    for (member_name, member) in members.iter().filter(|(name, _)| !name.starts_with("__MACOSX/")) {
        let Some(name) = member_name.strip_suffix(SUFFIX) else { continue };
        let entry = member.read(file, 0, |contents| npy::list(contents, member.bytes, MAX_HEADER_BYTES));
        let entry = entry.map_err(|error| Error::new(error.kind(), format_args!("in `{member_name}`: {error}")))?;
        entries.push(Entry {
            name: name.into(),
            stored_name: name.into(),
            keeps_i8: true,
            member: Some(*member),
            ..entry
        });
    }
    match members.first() {
        Some((name, _)) if entries.is_empty() => {
            Err(error!(Format, "it is a ZIP archive of files such as `{name}`, not of tensors: unpack it first"))
        }
        _ => Ok(entries),
    }
}

/// Nothing is compressed, as with `numpy.savez`. Equal tensors give equal files.
pub(super) fn save(path: &Path, tensors: &[(&str, &AnyTensor)]) -> Result<()> {
    let mut members = Vec::new();
    for &(name, tensor) in tensors {
        let header =
            npy::header_of(tensor).map_err(|error| Error::new(error.kind(), format_args!("`{name}`: {error}")))?;
        let file_name = format!("{name}{SUFFIX}");
        // A name such as `a/../b` would be written as another, and Python cuts one at a zero byte.
        if name.contains('\0') || ZipFilePath::from_str(&file_name).as_str() != file_name {
            return Err(error!(Name, "a ZIP archive cannot hold the name `{}`", name.escape_debug()));
        }
        members.push((name, file_name, header, tensor));
    }
    let write = |output: &mut dyn Write| -> Result<(), rawzip::Error> {
        let mut archive = ZipArchiveWriter::new(output);
        for (name, file_name, header, tensor) in &members {
            let (mut member, checksum) = archive.new_file(file_name.as_str()).start()?;
            let mut contents = checksum.wrap(&mut member);
            contents.write_all(header)?;
            contents.write_all(in_file_order(name, tensor).as_deref().unwrap_or(tensor.as_bytes()))?;
            let (_, summary) = contents.finish()?;
            member.finish(summary)?;
        }
        archive.finish().map(drop)
    };
    atomic::write_with(path, &|output| write(output).map_err(std::io::Error::other)).map_err(io)
}
