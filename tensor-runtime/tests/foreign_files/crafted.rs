//! Files that no library writes: pickles that name other callables, and small files that claim to hold a great deal.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use rawzip::{CompressionMethod, DataDescriptorOutput, ZipArchiveWriter};
use tempfile::{TempDir, tempdir};
use tensor_runtime::{ErrorKind, Tensor, Tensors};

use crate::{assert_refused, heap};

pub fn write(folder: &TempDir, bytes: &[u8]) -> PathBuf {
    let path = folder.path().join("file");
    // Writing over a file makes some file systems wait for the disk.
    let _ = fs::remove_file(&path);
    fs::write(&path, bytes).unwrap();
    path
}

pub fn archive<'a>(members: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let mut archive = ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in members {
        let (mut member, _) = archive.new_file(name).start().unwrap();
        member.write_all(bytes).unwrap();
        member.finish(DataDescriptorOutput::new(rawzip::crc32(bytes), bytes.len() as u64)).unwrap();
    }
    archive.finish().unwrap()
}

/// An archive of one deflated member without a checksum, which claims to unpack to `claimed` bytes.
fn deflated(name: &str, contents: &[u8], claimed: usize) -> Vec<u8> {
    let mut archive = ZipArchiveWriter::new(Vec::new());
    let (member, _) = archive.new_file(name).compression_method(CompressionMethod::DEFLATE).start().unwrap();
    let mut encoder = DeflateEncoder::new(member, Compression::fast());
    encoder.write_all(contents).unwrap();
    encoder.finish().unwrap().finish(DataDescriptorOutput::new(0, claimed as u64)).unwrap();
    archive.finish().unwrap()
}

/// A checkpoint whose storage `0` holds the floats 1 and 2.
fn checkpoint(instructions: &[u8]) -> Vec<u8> {
    let (pickle, storage) = ([b"\x80\x02", instructions, b"."].concat(), [1f32, 2.0].map(f32::to_le_bytes).concat());
    archive([("model/data.pkl", &pickle[..]), ("model/data/0", &storage)])
}

/// The instructions for a view of that storage.
fn tensor(offset: i64, shape: &[i64], strides: &[i64]) -> Vec<u8> {
    let long = |value: &i64| [&b"\x8a\x08"[..], &value.to_le_bytes()].concat();
    let tuple = |values: &[i64]| [b"(".to_vec(), values.iter().flat_map(long).collect(), b"t".to_vec()].concat();
    let start = b"ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x02tQ";
    [&start[..], &long(&offset), &tuple(shape), &tuple(strides), b"\x89}tR"].concat()
}

#[track_caller]
fn assert_refused_in_little_memory(bytes: &[u8], words: &str) {
    let folder = tempdir().unwrap();
    let (path, mut outcome) = (write(&folder, bytes), None);
    let peak = heap::measure(|| outcome = Some(Tensors::load(&path))).peak;
    assert_refused(outcome.unwrap(), ErrorKind::Format, words);
    assert!(peak < 1 << 20, "`{words}` took {peak} bytes");
}

#[test]
fn a_pickle_that_names_any_other_callable_is_refused() {
    let cases: [(&[u8], &str); 8] = [
        (b"cos\ngetcwd\n)R", "`os.getcwd`"),
        // Named, but neither called nor kept.
        (b"}cbuiltins\neval\n0", "`builtins.eval`"),
        (b"\x8c\x02os\x8c\x06getcwd\x93)R", "`os.getcwd`"),
        (b"\x8c\x05torch\x940\x8c\x04load\x940h\x00h\x01\x93", "`torch.load`"),
        (b"ctorch\nFloatStorage.__init__\n", "`torch.FloatStorage.__init__`"),
        (b"ctorch.storage\n_load_from_bytes\n", "`torch.storage._load_from_bytes`"),
        // INST and EXT1 name a class in other ways.
        (b"(ios\ngetcwd\n", "instruction 0x69"),
        (b"\x82\x01", "instruction 0x82"),
    ];
    let old_start = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
    for (instructions, words) in cases {
        assert_refused_in_little_memory(&checkpoint(instructions), words);
        assert_refused_in_little_memory(&[old_start, instructions, b"."].concat(), words);
    }
}

#[test]
fn views_stay_inside_their_storage_and_in_proportion_to_the_file() {
    let cases = [
        (tensor(1, &[2], &[1]), "outside its storage"),
        (tensor(0, &[2], &[i64::MAX]), "outside its storage"),
        (tensor(i64::MAX, &[1], &[1]), "outside its storage"),
        (tensor(0, &[1 << 40, 1 << 40], &[0, 0]), "outside its storage"),
        (tensor(0, &[1 << 30], &[0]), "64 times its length"),
        (tensor(1, &[2], &[-1]), "no valid tensor"),
        (tensor(0, &[2], &[]), "no valid tensor"),
        (tensor(0, &[1; 65], &[1; 65]), "64 axes"),
    ];
    for (instructions, words) in cases {
        assert_refused_in_little_memory(&checkpoint(&instructions), words);
    }
}

#[test]
fn a_short_pickle_cannot_describe_a_vast_tree() {
    let leaf = tensor(0, &[2], &[1]);
    // Each round makes a pair of what the last one made.
    let doubled = [leaf.clone(), b"q\x00h\x00\x86".repeat(50)].concat();
    assert_refused_in_little_memory(&checkpoint(&doubled), "32 times its size");
    let long_key =
        [&b"(}q\x00X\x00\x40\x00\x00"[..], &[b'k'; 0x4000], &leaf, b"s", &b"h\x00".repeat(2000), b"t"].concat();
    assert_refused_in_little_memory(&checkpoint(&long_key), "32 times its size");
    assert_refused_in_little_memory(&checkpoint(&[&leaf[..], &[0x85; 1000]].concat()), "64 deep");
    assert_refused_in_little_memory(&checkpoint(b"]q\x00h\x00a"), "its pickle");
    assert_refused_in_little_memory(&checkpoint(b"\x8d\xff\xff\xff\xff\xff\xff\xff\x7f"), "truncated");
    let twice = [b"}U\x03a.b", &leaf[..], b"sU\x01a}U\x01b", &leaf, b"ss"].concat();
    assert_refused_in_little_memory(&checkpoint(&twice), "two of its tensors are named `a.b`");
    let endless = b"\x80\x02".repeat(4_000_001);
    assert_refused_in_little_memory(&deflated("data.pkl", &endless, endless.len()), "4000000 instructions");
}

#[test]
fn an_archive_cannot_claim_more_than_it_holds() {
    let array = |shape: &str| {
        let header = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}");
        [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat()
    };
    let (vast, short) = (array("(4000000000,)"), array("(1000,)"));
    assert_refused_in_little_memory(&deflated("x.npy", &vast, vast.len() + 4_000_000_000), "cannot hold");
    assert_refused_in_little_memory(&deflated("x.npy", &short, short.len() + 1000), "damaged");
    let padded = [&b"\x93NUMPY\x02\x00\x00\x00\x20\x00"[..], &vec![b' '; 0x20_0000]].concat();
    assert_refused_in_little_memory(&deflated("x.npy", &padded, padded.len()), "the limit is 65536");
    // Three records of the directory lead to one member.
    let mut overlapping = archive([("a.npy", &[0; 1000][..]), ("b.npy", &[]), ("c.npy", &[])]);
    let records: Vec<_> = (0..overlapping.len()).filter(|&at| overlapping[at..].starts_with(b"PK\x01\x02")).collect();
    for &record in &records[1..] {
        overlapping.copy_within(records[0]..records[0] + 46, record);
    }
    assert_refused_in_little_memory(&overlapping, "`b.npy` claims 1000 bytes");
    assert_refused_in_little_memory(&archive([("notes.txt", &b"words"[..])]), "files such as `notes.txt`");
}

#[test]
fn python_2_and_big_endian_machines_are_read() {
    let folder = tempdir().unwrap();
    let ordered = [b"ccollections\nOrderedDict\n]](U\x01w", &tensor(1, &[], &[])[..], b"ea\x85R"].concat();
    let tensors = Tensors::load(write(&folder, &checkpoint(&ordered))).unwrap();
    assert_eq!(tensors.tensor::<f32>("w").unwrap().item(), 2.0);
    let pickle = [&tensor(0, &[1], &[1])[..], b"."].concat();
    let big = archive([("data.pkl", &pickle[..]), ("byteorder", b"big"), ("data/0", &1.5f32.to_be_bytes())]);
    assert_eq!(Tensor::<f32>::load(write(&folder, &big)).unwrap().as_slice(), [1.5]);
}

#[test]
fn loading_holds_no_second_copy() {
    const SIDE: usize = 512;
    let (folder, side) = (tempdir().unwrap(), SIDE as i64);
    for strides in [[side, 1], [1, side]] {
        let pickle = [&tensor(0, &[side, side], &strides)[..], b"."].concat();
        let path = write(&folder, &archive([("data.pkl", &pickle[..]), ("data/0", &vec![0; 4 * SIDE * SIDE])]));
        let peak = heap::measure(|| drop(Tensors::load(&path).unwrap())).peak;
        assert!((peak as usize) < 5 * SIDE * SIDE, "{peak} bytes");
    }
}
