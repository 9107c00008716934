//! The GGUF format: counts, keys with their values, a description of each tensor, and the tensors' bytes.
//!
//! Every count is held against the bytes that are left before anything is allocated for it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::string::String;
use std::vec::Vec;
use std::{format, vec};

use tensor_abi::quantization::Quantization;

use super::archive::MAX_HEADER_BYTES;
use super::io;
use super::metadata::{Metadata, MetadataValue};
use super::stored::{Encoding, Entry};
use crate::error::{Error, Result, error};
use crate::quantized::matrix_shape;

pub(super) const MAGIC: &[u8] = b"GGUF";

/// The most values in all lists together. The largest vocabularies, with their scores and merges, have about a million.
const MAX_VALUES: u64 = 1 << 22;
/// The most keys, and the most tensors. The largest models have a few thousand tensors.
const MAX_ITEMS: u64 = 1 << 18;
const MAX_NESTING: usize = 8;
const MAX_AXES: u32 = 4;

const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;

const PLAIN_TYPES: [(u32, Encoding); 8] = [
    (0, Encoding::Float(4)),
    (1, Encoding::Float(2)),
    (24, Encoding::Signed(1)),
    (25, Encoding::Signed(2)),
    (26, Encoding::Signed(4)),
    (27, Encoding::Signed(8)),
    (28, Encoding::Float(8)),
    (30, Encoding::BFloat),
];

/// The types that we know only by name.
#[rustfmt::skip]
const OTHER_TYPES: [(u32, &str); 18] = [
    (9, "Q8_1"), (10, "Q2_K"), (11, "Q3_K"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"), (18, "IQ3_XXS"), (19, "IQ1_S"),
    (20, "IQ4_NL"), (21, "IQ3_S"), (22, "IQ2_S"), (23, "IQ4_XS"), (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"), (39, "MXFP4"),
    (40, "NVFP4"), (41, "Q1_0"),
];

struct Reader<'a> {
    file: BufReader<&'a mut File>,
    position: u64,
    length: u64,
    /// Whether the values in lists are wanted. A vocabulary takes megabytes.
    keeps_lists: bool,
    values: u64,
}

pub(super) fn metadata(file: &mut File, length: u64) -> Result<Metadata> {
    let mut reader = Reader::new(file, length, true);
    let (count, values) = reader.keys()?;
    let describe = |(entry, _): (Entry, u64)| match (entry.quantization, entry.encoding) {
        (Some(each), _) => (entry.name, each.name().into(), matrix_shape(each, &entry.shape).into()),
        (None, encoding) => {
            (entry.name, encoding.map_or_else(|name| name, |own| own.dtype(true).name().into()), entry.shape)
        }
    };
    Ok(Metadata { values, tensors: (0..count).map(|_| reader.tensor().map(describe)).collect::<Result<_>>()? })
}

pub(super) fn list(file: &mut File, length: u64) -> Result<Vec<Entry>> {
    let mut reader = Reader::new(file, length, false);
    let (count, keys) = reader.keys()?;
    let alignment = match keys.get(ALIGNMENT_KEY).map(MetadataValue::as_integer) {
        None => DEFAULT_ALIGNMENT,
        Some(Some(alignment @ 1..0x1_0000_0000)) if alignment.count_ones() == 1 => alignment as u64,
        Some(_) => return Err(error!(Format, "its `{ALIGNMENT_KEY}` is not a power of two")),
    };
    let mut entries = (0..count).map(|_| reader.tensor()).collect::<Result<Vec<_>>>()?;
    entries.sort_by_key(|(entry, bytes)| (entry.offset, *bytes));
    let start = reader.position.next_multiple_of(alignment);
    let (present, mut end) = (length.saturating_sub(start), 0);
    for (entry, bytes) in &mut entries {
        if entry.offset < end {
            return Err(error!(Format, "the data of `{}` overlap those of another tensor", entry.name));
        }
        end = entry.offset.saturating_add(*bytes);
        if end > present {
            let name = &entry.name;
            return Err(error!(Format, "it is truncated: `{name}` needs {end} bytes of data, but it has {present}"));
        }
        entry.offset += start;
    }
    Ok(entries.into_iter().map(|(entry, _)| entry).collect())
}

impl<'a> Reader<'a> {
    fn new(file: &'a mut File, length: u64, keeps_lists: bool) -> Self {
        Reader { file: BufReader::new(file), position: 0, length, keeps_lists, values: 0 }
    }

    /// Counts the next `bytes` bytes as read, if the file has them.
    fn claim(&mut self, bytes: u64) -> Result<()> {
        let (position, length) = (self.position, self.length);
        if bytes > length - position {
            return Err(error!(
                Format,
                "it is truncated: its header needs {bytes} bytes after the first {position} of {length}"
            ));
        } else if position + bytes > MAX_HEADER_BYTES {
            return Err(error!(Format, "its header has more than {MAX_HEADER_BYTES} bytes, which is the limit"));
        }
        self.position += bytes;
        Ok(())
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.claim(N as u64)?;
        self.file.read_exact(&mut bytes).map_err(io)?;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> Result<String> {
        let length = self.u64()?;
        self.claim(length)?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact(&mut bytes).map_err(io)?;
        Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()))
    }

    /// The number of tensors, and the metadata.
    fn keys(&mut self) -> Result<(u64, BTreeMap<String, MetadataValue>)> {
        if self.bytes::<4>()? != MAGIC {
            return Err(error!(Format, "it is not a GGUF file"));
        }
        match self.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 2 | 3) => {
                return Err(error!(Format, "it is a big-endian GGUF file"));
            }
            version => return Err(error!(Format, "it has GGUF version {version}, and this release reads 2 and 3")),
        }
        let (tensors, count) = (self.u64()?, self.u64()?);
        for (count, what) in [(tensors, "tensors"), (count, "keys")] {
            if count > MAX_ITEMS {
                return Err(error!(Format, "it says that it has {count} {what}, and the limit is {MAX_ITEMS}"));
            }
        }
        let mut keys = BTreeMap::new();
        for _ in 0..count {
            let key = self.text()?;
            let value = self.u32().and_then(|kind| self.value(kind, 0));
            let value =
                value.map_err(|error| Error::new(error.kind(), format_args!("{error}, at the key `{key:.200}`")))?;
            keys.insert(key, value);
        }
        Ok((tensors, keys))
    }

    fn value(&mut self, kind: u32, depth: usize) -> Result<MetadataValue> {
        use MetadataValue::*;
        Ok(match kind {
            0 => Integer(u8::from_le_bytes(self.bytes()?).into()),
            1 => Integer(i8::from_le_bytes(self.bytes()?).into()),
            2 => Integer(u16::from_le_bytes(self.bytes()?).into()),
            3 => Integer(i16::from_le_bytes(self.bytes()?).into()),
            4 => Integer(self.u32()?.into()),
            5 => Integer(i32::from_le_bytes(self.bytes()?).into()),
            6 => Float(f32::from_le_bytes(self.bytes()?).into()),
            7 => Bool(self.bytes()? != [0]),
            8 => Text(self.text()?),
            9 => List(self.list(depth)?),
            10 => self.u64().map(|value| i64::try_from(value).map_or(Float(value as f64), Integer))?,
            11 => Integer(i64::from_le_bytes(self.bytes()?)),
            12 => Float(f64::from_le_bytes(self.bytes()?)),
            _ => return Err(error!(Format, "it has a value of the unknown type {kind}")),
        })
    }

    fn list(&mut self, depth: usize) -> Result<Vec<MetadataValue>> {
        let (kind, count) = (self.u32()?, self.u64()?);
        self.values = self.values.saturating_add(count);
        if self.values > MAX_VALUES {
            return Err(error!(Format, "it has a list of {count} values, and the limit for all lists is {MAX_VALUES}"));
        } else if count > self.length - self.position {
            return Err(error!(Format, "it is truncated: it has too few bytes left for a list of {count} values"));
        } else if depth == MAX_NESTING {
            return Err(error!(Format, "it has lists more than {MAX_NESTING} deep"));
        }
        let mut values = Vec::with_capacity(if self.keeps_lists { count as usize } else { 0 });
        for _ in 0..count {
            let value = self.value(kind, depth + 1)?;
            if self.keeps_lists {
                values.push(value);
            }
        }
        Ok(values)
    }

    /// A tensor, whose offset counts from the start of the data, and its bytes if they are known.
    fn tensor(&mut self) -> Result<(Entry, u64)> {
        let (name, rank) = (self.text()?, self.u32()?);
        if rank > MAX_AXES {
            return Err(error!(Format, "`{name:.200}` has {rank} axes, and the limit is {MAX_AXES}"));
        }
        // The file lists the axes from the fastest to the slowest.
        let mut extents = (0..rank).map(|_| self.u64()).collect::<Result<Vec<_>>>()?;
        extents.reverse();
        let (kind, offset) = (self.u32()?, self.u64()?);
        let too_large = || error!(Format, "`{name:.200}` has the shape {extents:?}, which is too large");
        let product = |factors: &[usize]| factors.iter().try_fold(1usize, |product, &each| product.checked_mul(each));
        let shape: Option<Vec<usize>> = extents.iter().map(|&extent| extent.try_into().ok()).collect();
        let mut shape = shape.ok_or_else(too_large)?;

        let quantization = Quantization::ALL.iter().copied().find(|each| each.block().gguf == kind);
        let encoding = match (quantization, PLAIN_TYPES.iter().find(|(number, _)| *number == kind)) {
            (Some(quantization), _) => {
                let (columns, size) = (shape.pop().unwrap_or(1), quantization.block_size());
                if columns % size != 0 {
                    return Err(error!(
                        Format,
                        "`{name:.200}` has rows of {columns}, but {quantization} has blocks of {size}"
                    ));
                }
                shape = vec![product(&shape).ok_or_else(too_large)?, columns / size, quantization.block().bytes];
                Ok(Encoding::Unsigned(1))
            }
            (_, Some(&(_, encoding))) => Ok(encoding),
            _ => Err(match OTHER_TYPES.iter().find(|(number, _)| *number == kind) {
                Some(&(_, name)) => name.into(),
                None => format!("{kind}"),
            }),
        };
        let size = encoding.as_ref().map_or(0, |encoding| encoding.size());
        let bytes = product(&shape).and_then(|count| count.checked_mul(size)).ok_or_else(too_large)?;
        Ok((Entry { quantization, keeps_i8: true, ..Entry::row_major(name, encoding, shape, offset) }, bytes as u64))
    }
}
