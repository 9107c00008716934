//! PyTorch's checkpoints and NumPy's archives. `write_files.py` makes those in `files` with the real libraries.

mod crafted;
#[path = "../../../tests/host/heap.rs"]
#[expect(dead_code, reason = "it is shared with tests that measure more")]
mod heap;
mod mutated;

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::tempdir;
use tensor_runtime::{ErrorKind, LoadOptions, Result, SaveOptions, Tensor, Tensors, bf16};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/foreign_files/files").join(name)
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = outcome else { panic!("it was accepted, where `{words}` was expected") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

fn names(tensors: &Tensors) -> Vec<&str> {
    tensors.iter().map(|(name, _)| name).collect()
}

/// Each file loads as the safetensors file whose name begins alike.
const SOUND: [&str; 7] = [
    "views.pt",
    "views.protocol_4.pt",
    "views.old.pth",
    "views.deflated.pt",
    "checkpoint.pt",
    "arrays.npz",
    "arrays.compressed.npz",
];

#[test]
fn files_load_as_their_libraries_load_them() {
    for file in SOUND {
        let stem = file.split('.').next().unwrap();
        let expected = Tensors::load(fixture(&format!("{stem}.safetensors"))).unwrap();
        let found = Tensors::load(fixture(file)).unwrap();
        assert_eq!(found.len(), expected.len(), "{file} has {:?}", names(&found));
        for (name, tensor) in expected.iter() {
            assert_eq!(found.get(name), Some(tensor), "`{name}` of {file}");
        }
    }
    assert_eq!(Tensor::<f32>::load(fixture("tensor.pt")).unwrap().as_slice(), [0.0, 1.0, 2.0]);
}

#[test]
fn options_apply_to_views_and_to_nested_checkpoints() {
    let transposed = |file| Tensors::load_with(fixture(file), LoadOptions::new().transpose(|_| true)).unwrap();
    let (found, expected) = (transposed("views.pt"), transposed("views.safetensors"));
    assert!(expected.iter().all(|(name, tensor)| found.get(name) == Some(tensor)));
    let layer = Tensors::load_with(fixture("checkpoint.pt"), LoadOptions::new().prefix("model.0")).unwrap();
    assert_eq!(names(&layer), ["weight", "bias"]);
}

#[test]
fn shards_are_found_in_their_folder() {
    let folder = tempdir().unwrap();
    fs::copy(fixture("views.pt"), folder.path().join("1.bin")).unwrap();
    fs::copy(fixture("odd.pt"), folder.path().join("2.bin")).unwrap();
    // A tied weight comes with the one that it is tied to.
    let index = r#"{"weight_map": {"base": "1.bin", "plain": "2.bin"}}"#;
    fs::write(folder.path().join("pytorch_model.bin.index.json"), index).unwrap();
    assert_eq!(names(&Tensors::load(folder.path()).unwrap()), ["base", "tied", "plain"]);
}

#[test]
fn a_tensor_that_cannot_be_read_matters_only_if_it_is_wanted() {
    let only = |file, wanted: &str| Tensors::load_with(fixture(file), LoadOptions::new().prefix(wanted));
    assert_refused(only("odd.pt", "pair"), ErrorKind::Type, "complex64");
    assert_refused(only("odd.pt", "tiny"), ErrorKind::Type, "float8_e4m3fn");
    assert_refused(only("odd.pt", "negated"), ErrorKind::Type, "negated view");
    assert_refused(only("odd.npz", "words"), ErrorKind::Type, "<U1");
    assert_refused(only("odd.npz", "objects"), ErrorKind::Type, "pickled Python objects");
    for file in ["odd.pt", "odd.npz"] {
        assert_eq!(only(file, "plain").unwrap().tensor::<f32>("").unwrap().as_slice(), [1.0]);
    }
}

#[test]
fn objects_of_other_classes_are_refused() {
    assert_refused(Tensors::load(fixture("module.pt")), ErrorKind::Format, "`torch.nn.modules.activation.ReLU`");
    assert_refused(Tensors::load(fixture("namespace.pt")), ErrorKind::Format, "`argparse.Namespace`");
}

#[test]
fn truncated_files_and_changed_weights_are_noticed() {
    let folder = tempdir().unwrap();
    let load = |bytes: &[u8]| Tensors::load(crafted::write(&folder, bytes));
    for file in SOUND {
        let bytes = fs::read(fixture(file)).unwrap();
        for length in [40, bytes.len() / 2, bytes.len() - 1] {
            assert_refused(load(&bytes[..length]), ErrorKind::Format, "truncated");
        }
    }
    for file in ["views.pt", "arrays.npz"] {
        let mut bytes = fs::read(fixture(file)).unwrap();
        let weights = [4f32, 5.0].map(f32::to_le_bytes).concat();
        let at = bytes.windows(8).position(|window| window == weights).unwrap();
        bytes[at] ^= 1;
        assert_refused(load(&bytes), ErrorKind::Format, "checksum");
    }
}

#[test]
fn an_archive_is_written_and_read_back() {
    let (folder, mut tensors) = (tempdir().unwrap(), Tensors::load(fixture("arrays.npz")).unwrap());
    let path = folder.path().join("arrays.npz");
    Tensors::new().save_npz(&path).unwrap();
    assert!(Tensors::load(&path).unwrap().is_empty());
    tensors.insert("blocks.q8_0", Tensor::<u8>::arange(204).into_shape([3, 2, 34]).unwrap());
    tensors.save_npz(&path).unwrap();
    let saved = fs::read(&path).unwrap();
    assert_eq!(Tensors::load(&path).unwrap(), tensors);
    let outside = Tensors::from_iter([("../x", Tensor::scalar(true))]);
    assert_refused(outside.save_npz(&path), ErrorKind::Name, "`../x`");
    tensors.insert("brain", Tensor::<bf16>::ones([1]));
    assert_refused(tensors.save_npz(&path), ErrorKind::Type, "`brain`: NumPy has no bf16");
    assert_eq!(fs::read(&path).unwrap(), saved);
}

#[test]
fn saving_skips_renames_and_prefixes() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("renamed");
    let tensors = Tensors::load_with(fixture("checkpoint.pt"), LoadOptions::new().prefix("model.0")).unwrap();
    let options = SaveOptions::new().skip(|path| path == "bias").rename(|path| path.replace("weight", "kernel"));
    tensors.save_with(&path, options.prefix("net")).unwrap();
    let found = Tensors::load(&path).unwrap();
    assert_eq!((found.len(), found.get("net.kernel")), (1, tensors.get("weight")));
    assert_refused(
        tensors.save_with(&path, SaveOptions::new().rename(|_| "x".into())),
        ErrorKind::Name,
        "`x` is taken",
    );
}
