//! Files that are not what they should be.

use serde_json::json;
use tempfile::tempdir;
use tensor_dsl::{ErrorKind, Rng, Tensors};

use crate::files::{npy, safetensors, write};
use crate::{assert_refused, heap};

fn sound_files() -> [Vec<u8>; 3] {
    let header = json!({
        "__metadata__": { "tensor_dsl_format": "1" },
        "a": { "dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8] },
        "b": { "dtype": "U16", "shape": [3, 0], "data_offsets": [8, 8] },
    });
    let index = br#"{"weight_map": {"a": "0", "b": "0"}}"#;
    [safetensors(&header, &[1; 8]), npy(">i2", "True", "(2, 3)", &[1; 12]), index.to_vec()]
}

#[test]
fn each_kind_of_wrong_file_is_named() {
    let ([whole, array, _], folder) = (sound_files(), tempdir().unwrap());
    let one = |shape, end| json!({ "a": { "dtype": "F32", "shape": shape, "data_offsets": [0, end] } });
    let cases: [(&[u8], &str); 15] = [
        (b"", "empty"),
        (&whole[..5], "truncated"),
        (&whole[..20], "truncated"),
        (&whole[..whole.len() - 1], "truncated"),
        (&array[..array.len() - 1], "truncated"),
        (&[&whole, &b"x"[..]].concat(), "stray bytes"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"PK\x03\x04\x00\x00\x08\x08\x00\x00archive/data.pkl", "pickled PyTorch `.pt`"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "pickle"),
        (b"{\"layers\": 12}", "no index of shards"),
        (b"\xff\xff\xff\xff\x00\x00\x00\x00{}", "the limit is 100000000"),
        (&safetensors(&json!({ "__metadata__": { "tensor_dsl_format": "2" } }), &[]), "format version 2"),
        (&safetensors(&one(vec![1u64 << 40, 1 << 40], 0), &[]), "damaged"),
        (&safetensors(&one(vec![1; 65], 4), &[0; 4]), "65 axes"),
        (&npy("<f4", "False", "(1000000000000,)", &[]), "truncated"),
    ];
    for (bytes, words) in cases {
        assert_refused(Tensors::load(write(&folder, "model.bin", bytes)), ErrorKind::Format, &["model.bin", words]);
    }
    let objects = write(&folder, "objects.npy", &npy("|O", "False", "(1,)", b"\x80\x02"));
    assert_refused(Tensors::load(objects), ErrorKind::Type, &["pickled Python objects"]);
    assert_refused(Tensors::load(folder.path()), ErrorKind::Format, &["folder without"]);
}

#[test]
fn mutated_files_are_read_or_refused_in_little_memory() {
    const PIECES: [&[u8]; 10] =
        [b"0", b"9", b",", b"-", b"[", b"'", b"\xff", b"\0", b"4294967296", b"18446744073709551615"];
    let (files, folder, mut rng) = (sound_files(), tempdir().unwrap(), Rng::seed(11));
    write(&folder, "0", &files[0]);
    assert!(files.iter().all(|bytes| Tensors::load(write(&folder, "mutant", bytes)).is_ok()));
    let mut accepted = 0;
    for round in 0..3000 {
        let mut bytes = files[round % files.len()].clone();
        for _ in 0..=rng.below(2) {
            let (at, piece) = (rng.below(bytes.len()), PIECES[rng.below(PIECES.len())]);
            let before = bytes.len();
            bytes.splice(at..at + rng.below(2), piece.iter().copied());
            // Half the time the header's length is kept right, so that its contents are reached.
            if let Some(&length) = [0, 8].get(round % files.len()).filter(|_| round % 2 == 0) {
                bytes[length] = bytes[length].wrapping_add((bytes.len() - before) as u8);
            }
        }
        let path = write(&folder, "mutant", &bytes);
        let used = heap::measure(|| accepted += usize::from(Tensors::load(&path).is_ok()));
        assert!(used.peak < 100_000, "round {round} took {} bytes", used.peak);
    }
    assert!((50..1500).contains(&accepted), "{accepted} were accepted");
}
