//! What `torch.save` writes: a pickle that describes tensors as views of storages, and the storages' bytes. Since
//! PyTorch 1.6 each is a member of a ZIP archive. Before that they followed one another.
//!
//! The crate `pytorch-reader` (0.22) does not serve. It accepts a pickle that names any callable, so the pickle would have
//! to be read here anyway. In trials it also lost the sign of `z.conj().imag`, dropped the tensors of a list that was saved
//! under a second key, and took over a gigabyte for a file of 106 KB.

mod names;
mod pickle;
mod strided;
mod tensors;

use core::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::format;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::string::String;
use std::vec::Vec;

use pickle::Pickle;
pub(super) use strided::Strided;
use tensors::Tensor;

use super::archive::check_data;
use super::io;
use super::stored::Entry;
use super::zip::Member;
use crate::error::{Result, error};

/// The number that the old format's first pickle holds, after the instruction that pushes it.
const OLD_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// Views can repeat a storage's elements without end. All of a file's may take this many times its length, which allows
/// for one layer that a deep model shares, and `SMALL_BYTES` more, which allows for an expanded mask in a small file.
const MAX_REPEATS: u64 = 64;
const SMALL_BYTES: u64 = 16 << 20;

/// Where a storage's bytes lie.
#[derive(Clone, Copy)]
enum Place {
    Member(Member),
    Plain { start: u64, bytes: u64 },
}

pub(super) fn begins_old(start: &[u8]) -> bool {
    start.starts_with(b"\x80") && start.windows(OLD_MAGIC.len()).any(|bytes| bytes == OLD_MAGIC)
}

/// `folder` ends with its slash.
pub(super) fn list(
    file: &File,
    length: u64,
    members: &[(String, Member)],
    folder: &str,
    pickle: Member,
) -> Result<Vec<Entry>> {
    let pickle = pickle.read(file, 0, |contents| pickle::read(&mut BufReader::new(contents)))?;
    let (mut storages, mut big_endian) = (HashMap::new(), false);
    for (name, member) in members.iter().filter_map(|(name, member)| Some((name.strip_prefix(folder)?, member))) {
        if let Some(key) = name.strip_prefix("data/") {
            storages.insert(key, Place::Member(*member));
        } else if name == "byteorder" {
            let mut order = Vec::new();
            member.read(file, 0, |contents| contents.take(8).read_to_end(&mut order).map_err(io))?;
            big_endian = order == b"big";
        }
    }
    let entries = entries(&pickle, &storages, length)?;
    Ok(entries.into_iter().map(|entry| Entry { big_endian, ..entry }).collect())
}

/// Three pickles about the format, the one that was saved, and one that lists the storages' keys. Then comes each
/// storage's count and its elements, which are little-endian on every machine.
pub(super) fn list_old(file: &File, length: u64) -> Result<Vec<Entry>> {
    let mut input = BufReader::new(file);
    for _ in 0..3 {
        pickle::read(&mut input)?;
    }
    let (pickle, keys) = (pickle::read(&mut input)?, pickle::read(&mut input)?);
    let declared = (0..pickle.objects.len()).filter_map(|id| pickle.storage(id));
    // A key is the storage's address, in decimal. A longer one would be slow to hash again and again.
    let elements: HashMap<_, _> =
        declared.filter(|each| each.key.len() <= 20).map(|each| (each.key, each.element)).collect();
    let damaged = || error!(Format, "it is damaged: its list of storages does not match its tensors");
    let (mut storages, mut end) = (HashMap::new(), input.stream_position().map_err(io)?);
    for &key in keys.sequence(keys.root).ok_or_else(damaged)? {
        let (&key, element) = keys.text(key).and_then(|key| elements.get_key_value(key)).ok_or_else(damaged)?;
        let (start, mut count) = (end + 8, [0; 8]);
        check_data(start, length.min(start))?;
        input.read_exact(&mut count).map_err(io)?;
        let bytes = u64::from_le_bytes(count).saturating_mul(element.bytes);
        end = start.saturating_add(bytes);
        check_data(end, length.min(end))?;
        input.seek_relative(bytes as i64).map_err(io)?;
        storages.insert(key, Place::Plain { start, bytes });
    }
    entries(&pickle, &storages, length)
}

fn entries(pickle: &Pickle, storages: &HashMap<&str, Place>, length: u64) -> Result<Vec<Entry>> {
    let tensors = tensors::find(pickle, length)?;
    let (mut entries, mut names, mut views) = (Vec::new(), HashSet::new(), HashMap::new());
    let mut budget = length.saturating_mul(MAX_REPEATS).saturating_add(SMALL_BYTES);
    for tensor in &tensors {
        let Tensor { name, storage, element, offset, shape, strides, is_negated } = tensor;
        if !names.insert(name) {
            return Err(error!(Format, "two of its tensors are named `{name}`"));
        }
        let place = storages.get(storage).ok_or_else(|| error!(Format, "it lacks the storage of `{name}`"))?;
        let (mut entry, bytes) =
            locate(tensor, *place).ok_or_else(|| error!(Format, "`{name}` reaches outside its storage"))?;
        budget = budget.checked_sub(bytes).ok_or_else(|| {
            error!(
                Format,
                "with `{name}`, its tensors take more than {MAX_REPEATS} times its length, which is the limit"
            )
        })?;
        // Tied weights are one view under several names.
        let owner = *views.entry((storage, element.name, offset, shape, strides, is_negated)).or_insert(name);
        entry.tied_to = (owner != name).then(|| owner.clone());
        entries.push(entry);
    }
    Ok(entries)
}

/// The tensor's entry, and the bytes that reading it handles. `None` if it does not lie inside its storage.
fn locate(tensor: &Tensor<'_>, place: Place) -> Option<(Entry, u64)> {
    let Tensor { name, element, shape, strides, .. } = tensor;
    let count = shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent))?;
    // The elements from its first to its last. An empty tensor's offset may be anything.
    let (mut first, mut span) = (0, 0);
    if count > 0 {
        let reach =
            |span: usize, (extent, stride): (&usize, &usize)| span.checked_add((extent - 1).checked_mul(*stride)?);
        (first, span) = (tensor.offset, shape.iter().zip(strides).try_fold(1, reach)?);
    }
    let bytes = |elements: usize| (elements as u64).checked_mul(element.bytes);
    let (skip, end) = (bytes(first)?, bytes(first.checked_add(span)?)?);
    let (member, offset, available) = match place {
        // Going through the member verifies its checksum, but would read all that comes before the tensor.
        Place::Member(member) if skip == 0 || member.is_deflated => (Some(member), skip, member.bytes),
        Place::Member(member) => (None, member.start.checked_add(skip)?, member.bytes),
        Place::Plain { start, bytes } => (None, start.checked_add(skip)?, bytes),
    };
    let encoding = match element.encoding {
        _ if tensor.is_negated => Err(format!("{} under a negated view", element.name)),
        encoding => encoding.ok_or_else(|| element.name.into()),
    };
    let mut entry = Entry { member, keeps_i8: true, ..Entry::row_major(name.clone(), encoding, shape.clone(), offset) };
    if count > 0 && !is_dense(tensor, &entry.order) {
        // A transposed or channels-last tensor is dense along its axes in another order.
        let mut order = entry.order.clone();
        order.sort_by_key(|&axis| Reverse(strides[axis]));
        if is_dense(tensor, &order) {
            entry.order = order;
        } else {
            entry.strided = Some(Strided { shape: shape.clone(), strides: strides.clone(), span });
        }
    }
    let handled = bytes(count)?.max(if member.is_some() { end } else { end - skip });
    (end <= available).then_some((entry, handled))
}

/// Whether running through the axes in this order, slowest first, meets consecutive elements of the storage.
fn is_dense(tensor: &Tensor<'_>, order: &[usize]) -> bool {
    let mut expected = 1;
    for &axis in order.iter().rev().filter(|&&axis| tensor.shape[axis] > 1) {
        if tensor.strides[axis] != expected {
            return false;
        }
        expected *= tensor.shape[axis];
    }
    true
}
