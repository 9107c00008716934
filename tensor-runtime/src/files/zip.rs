//! The members of a ZIP archive, which is what a `.npz` file and a PyTorch checkpoint both are.

use std::boxed::Box;
use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::string::String;
use std::vec::Vec;

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive};

use super::io;
use crate::error::{Error, ErrorKind, Result, error};

/// Deflate spends at least two bits on each run of 258 bytes, so a member that claims to expand more is damaged.
const MAX_EXPANSION: u64 = 1032;

/// An archive begins with its first member or, if it has none, with its last record.
pub(super) fn begins(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

/// Where a member lies in the file.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) start: u64,
    packed_bytes: u64,
    /// Its length once it is unpacked.
    pub(super) bytes: u64,
    pub(super) is_deflated: bool,
    checksum: u32,
}

/// Each member with its name, in the archive's order. `length` is the file's.
pub(super) fn members(file: &File, length: u64) -> Result<Vec<(String, Member)>> {
    let damaged = |error: rawzip::Error| {
        let what = "a ZIP archive, such as a pickled PyTorch `.pt` or a NumPy `.npz`";
        error!(Format, "it is {what}, but truncated or damaged: {error}")
    };
    let mut buffer = std::vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_seekable(file, &mut buffer).map_err(damaged)?;
    let (mut records, mut members, mut names, mut total) =
        (archive.entries(&mut buffer), Vec::new(), HashSet::new(), 0u64);
    while let Some(record) = records.next_entry().map_err(damaged)? {
        let name = String::from_utf8_lossy(record.file_path().as_bytes()).into_owned();
        let is_deflated = record.compression_method() == CompressionMethod::DEFLATE;
        if record.flags().is_encrypted() || !(is_deflated || record.compression_method() == CompressionMethod::STORE) {
            return Err(error!(
                Format,
                "its member `{name}` is encrypted, or compressed by another method than deflate"
            ));
        }
        let (start, end) = archive.get_entry(record.wayfinder()).map_err(damaged)?.compressed_data_range();
        let (packed_bytes, bytes) = (end - start, record.uncompressed_size_hint());
        // Members that overlap could unpack the same bytes any number of times.
        total = total.saturating_add(packed_bytes);
        let most = packed_bytes.saturating_mul(if is_deflated { MAX_EXPANSION } else { 1 });
        if end > length || total > length || bytes > most {
            return Err(error!(Format, "its member `{name}` claims {bytes} bytes, which the archive cannot hold"));
        } else if !names.insert(name.clone()) {
            return Err(error!(Format, "it has two members named `{name}`"));
        }
        members.push((name, Member { start, packed_bytes, bytes, is_deflated, checksum: record.crc32() }));
    }
    Ok(members)
}

impl Member {
    /// Gives `consume` the member's contents from byte `skip` on. If it reads to the end, the checksum is verified.
    pub(super) fn read<T>(
        &self,
        mut file: &File,
        skip: u64,
        consume: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        file.seek(SeekFrom::Start(self.start)).map_err(io)?;
        let packed = file.take(self.packed_bytes);
        let unpacked: Box<dyn Read> =
            if self.is_deflated { Box::new(DeflateDecoder::new(packed)) } else { Box::new(packed) };
        let mut contents = CrcReader::new(unpacked).take(self.bytes);
        let skipped = std::io::copy(&mut contents.by_ref().take(skip), &mut std::io::sink()).map_err(io);
        let result = skipped.and_then(|_| consume(&mut contents)).map_err(|error| match error.kind() {
            ErrorKind::Io if self.is_deflated => {
                Error::new(ErrorKind::Format, format_args!("its compressed data is damaged: {error}"))
            }
            _ => error,
        })?;
        // PyTorch writes 0 when it is told to compute no checksums.
        if contents.limit() == 0 && self.checksum != 0 && contents.get_ref().crc().sum() != self.checksum {
            return Err(error!(Format, "it is damaged: the data does not match its checksum"));
        }
        Ok(result)
    }
}
