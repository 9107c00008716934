//! External data, and files that are damaged or too large.

use std::fs;
use std::path::Path;

use tensor_onnx::{Error, Model, Options};
use tensor_runtime::ErrorKind;

use crate::writer::{Message, graph, header};
use crate::{OPSET, assert_close, assert_has, counting, refusal, run};

/// Opens a model in `folder` whose weight is two floats at `offset` in `location`.
fn with_data(folder: &Path, location: &str, offset: &str) -> Result<Model, Error> {
    let entries = [("location", location), ("offset", offset)]
        .map(|(key, value)| Message::default().bytes(1, key).bytes(2, value));
    let weight = header("w", "f32", &[2]).each(13, entries).int(14, 1);
    fs::write(folder.join("m.onnx"), graph("x: f32[2] -> y", "y = Add(x, w)").initializer(weight).file(OPSET)).unwrap();
    Model::open(folder.join("m.onnx"))
}

#[test]
fn external_data_is_read_only_from_the_models_folder() {
    let outer = tempfile::tempdir().unwrap();
    let (folder, outside) = (outer.path().join("model"), outer.path().join("outside"));
    let data = [0.0_f32, 10.0, 20.0].map(f32::to_le_bytes).concat();
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("data"), &data).unwrap();
    fs::write(&outside, &data).unwrap();
    assert_close(&run(&with_data(&folder, "data", "4").unwrap(), &[counting(&[2])]), &[2], &[10., 21.]);

    let reason = |location, offset| with_data(&folder, location, offset).unwrap_err().to_string();
    assert_has(&reason("../outside", "0"), "outside the model's folder");
    assert_has(&reason(outside.to_str().unwrap(), "0"), "outside the model's folder");
    assert_has(&reason("data", "8"), "is not a file with 8 bytes from byte 8 on");
    assert_has(&reason("missing", "0"), "cannot read its data");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        assert_has(&reason("link", "0"), "outside the model's folder");
    }
}

#[test]
fn a_file_that_is_no_model_says_so() {
    let whole = crate::source::network().file(OPSET);
    let files: [(&[u8], &str); 4] = [
        (&whole[..whole.len() / 2], "damaged, cut short"),
        (b"", "no graph"),
        (b"<!DOCTYPE html>", "no ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ];
    for (bytes, reason) in files {
        let error = Model::from_bytes(bytes, &Options::new()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Format);
        assert_has(&error.to_string(), reason);
    }
}

#[test]
fn what_is_too_large_is_refused_before_it_is_allocated() {
    let claiming = |shape| refusal(&graph("-> w", "").initializer(header("w", "f32", shape).bytes(9, [0; 4])));
    assert_has(&claiming(&[1 << 36]), "it has 4 bytes of data");
    assert_has(&claiming(&[1 << 40, 1 << 40]), "too large");
    let nested =
        (0..30).fold(graph("-> x", ""), |inner, _| graph("-> y", "y = If(true)").subgraph("then_branch", &inner));
    assert_has(&refusal(&nested), "nest more than 64 deep");

    // The file is sparse, so it takes no room.
    #[cfg(target_os = "linux")]
    {
        let huge = tempfile::NamedTempFile::new().unwrap();
        huge.as_file().set_len(3 << 30).unwrap();
        assert_has(&Model::open(huge.path()).unwrap_err().to_string(), "at most 2147483648 bytes");
    }
}
