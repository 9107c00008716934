//! NumPy's `.npy` format: a Python dictionary of three fixed keys, and one array's bytes.
//!
//! The header is read here because `npyz` brings two dozen crates, among them a parser generator and a C build, and
//! `.npy` is part of the default build.

use std::format;
use std::io::Read;
use std::path::Path;
use std::string::String;
use std::vec::Vec;

use super::archive::{check_data, check_rank, header};
use super::stored::{Encoding, Entry};
use super::{atomic, io};
use crate::error::{Result, error};
use crate::tensor::AnyTensor;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

const TYPES: [(&str, Encoding); 12] = [
    ("f2", Encoding::Float(2)),
    ("f4", Encoding::Float(4)),
    ("f8", Encoding::Float(8)),
    ("i1", Encoding::Signed(1)),
    ("i2", Encoding::Signed(2)),
    ("i4", Encoding::Signed(4)),
    ("i8", Encoding::Signed(8)),
    ("u1", Encoding::Unsigned(1)),
    ("u2", Encoding::Unsigned(2)),
    ("u4", Encoding::Unsigned(4)),
    ("u8", Encoding::Unsigned(8)),
    ("b1", Encoding::Bool),
];

/// The array in the next `length` bytes, whose header may have up to `limit`.
pub(super) fn list(file: &mut dyn Read, length: u64, limit: u64) -> Result<Entry> {
    let width = match header(file, 8, length)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        Some([version, _]) => {
            return Err(error!(Format, "it has `.npy` version {version}, and this release reads up to 3"));
        }
        _ => return Err(error!(Format, "it is no `.npy` file")),
    };
    let header_bytes = header(file, width, length - 8)?.iter().rfold(0, |bytes, &byte| bytes << 8 | u64::from(byte));
    if header_bytes > limit {
        return Err(error!(Format, "its header has {header_bytes} bytes, and the limit is {limit}"));
    }
    let text = header(file, header_bytes, length - 8 - width)?;
    let text: String = String::from_utf8_lossy(&text).replace('"', "'").split_whitespace().collect();
    let damaged = |key: &str| error!(Format, "its `.npy` header has no valid `{key}`");
    let value = |key: &str| text.split_once(&format!("'{key}':")).map(|(_, rest)| rest).ok_or_else(|| damaged(key));
    let enclosed = |key, open, close| {
        value(key)?
            .strip_prefix(open)
            .and_then(|rest| rest.split_once(close))
            .map(|(inner, _)| inner)
            .ok_or_else(|| damaged(key))
    };

    // An archive may hold such an array beside those that are wanted.
    let unreadable = |what: String| Ok(Entry::row_major(String::new(), Err(what), Vec::new(), 0));
    if value("descr")?.starts_with('[') {
        return unreadable("record".into());
    }
    let descr = enclosed("descr", '\'', '\'')?;
    let Some(&(_, encoding)) = TYPES.iter().find(|(code, _)| *code == descr.trim_start_matches(['<', '>', '|', '=']))
    else {
        let remark = if descr.ends_with('O') { " (pickled Python objects)" } else { "" };
        return unreadable(format!("`{descr:.16}`{remark}"));
    };
    // Python 2 wrote `3L`.
    let extents = enclosed("shape", '(', ')')?.split_terminator(',').map(|extent| extent.trim_end_matches('L').parse());
    let shape: Vec<usize> = extents.collect::<Result<_, _>>().map_err(|_| damaged("shape"))?;
    check_rank(shape.len())?;
    let bytes = shape.iter().try_fold(encoding.size() as u64, |bytes, &extent| bytes.checked_mul(extent as u64));
    let start = 8 + width + header_bytes;
    check_data(bytes.ok_or_else(|| damaged("shape"))?, length - start)?;

    let mut entry = Entry::row_major(String::new(), Ok(encoding), shape, start);
    entry.big_endian = descr.starts_with('>');
    match value("fortran_order")? {
        order if order.starts_with("True") => entry.order.reverse(),
        order if order.starts_with("False") => {}
        _ => return Err(damaged("fortran_order")),
    }
    Ok(entry)
}

pub(super) fn save(path: &Path, tensor: &AnyTensor) -> Result<()> {
    atomic::write(path, &[&header_of(tensor)?, tensor.as_bytes()]).map_err(io)
}

/// All that comes before the tensor's elements.
pub(super) fn header_of(tensor: &AnyTensor) -> Result<Vec<u8>> {
    let Some((code, encoding)) = TYPES.iter().find(|(_, encoding)| *encoding == Encoding::of(tensor.dtype())) else {
        return Err(error!(Type, "NumPy has no {}: convert the tensor, or save it as safetensors", tensor.dtype()));
    };
    let order = if encoding.size() == 1 { '|' } else { '<' };
    let shape: String = tensor.shape().iter().map(|extent| format!("{extent},")).collect();
    let mut text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}").into_bytes();
    // The data starts at a multiple of 64, after the ten leading bytes, this text and a newline.
    text.resize((text.len() + 11).next_multiple_of(64) - 11, b' ');
    let length = u16::try_from(text.len() + 1).map_err(|_| error!(Shape, "the tensor has too many axes"))?;
    Ok([MAGIC, &[1, 0], &length.to_le_bytes(), &text, b"\n"].concat())
}
