//! Quantising a model, training beside it, and its files. `quantized.py` wrote `quantized.gguf`.

use std::fs;

use tempfile::tempdir;
use tensor_dsl::prelude::*;
use tensor_dsl::{DType, ErrorKind, LoadOptions, Metadata, MetadataValue, Quantization, Tensors};

use crate::files::{npy, write};
use crate::{assert_refused, heap};

tensor! {
    #![aot]

    struct Lm<E> {
        table: Embedding<20, 256, E>,
        head: Linear<256, 20, E = E>,
    }

    pub type Floats = Lm<f32>;
    pub type Packed = Lm<Q4_K>;

    pub struct Adapter {
        down: Linear<256, 4, false>,
        up: Linear<4, 256, false> = zeros(),
    }

    pub type Optimizer = Adam<Adapter>;

    /// The adapter lies before the quantised head, so its gradient comes through that.
    pub fn tune(base: &Packed, adapter: &mut Adapter, opt: &mut Optimizer, x: i64[B], y: i64[B]) -> f32 {
        let h = base.table(x);
        let loss = base.head(h + adapter.up(adapter.down(h))).cross_entropy(y);
        opt.step(adapter, grad(loss, adapter), lr = 0.02);
        loss
    }

    pub struct Bytes<E> {
        bytes: E[1, 3],
    }

    pub type Narrow = Bytes<i8>;
    pub type Wide = Bytes<i32>;
}

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host/quantized.gguf");

#[test]
fn gguf_files_give_the_values_and_the_bytes_that_the_gguf_package_does() {
    let mut tensors = Tensors::load(FILE).unwrap();
    for &quantization in Quantization::ALL {
        let name = format!("blocks.{quantization}");
        assert_eq!(tensors.quantization(&name), Some(quantization));
        tensors.dequantize(&name).unwrap();
        assert!(tensors.get(&name).unwrap() == tensors.get(&format!("values.{quantization}")).unwrap(), "{name}");
        if quantization.block_size() == 32 {
            let leaf = quantization.name().to_lowercase();
            tensors.insert("own", tensors.get("floats").unwrap().clone());
            tensors.quantize("own", quantization).unwrap();
            let theirs = tensors.get(&format!("quantized.{quantization}.{leaf}")).unwrap();
            assert!(tensors.get(&format!("own.{leaf}")).unwrap() == theirs, "{quantization}");
        }
    }
    let metadata = Metadata::load(FILE).unwrap();
    assert!(metadata.tensors().any(|tensor| tensor == ("blocks.Q6_K", "Q6_K", &[2, 256])));
    let words = ["a", "naïve"].map(|word| MetadataValue::Text(word.into()));
    assert_eq!(metadata.get("words").unwrap().as_list().unwrap(), words);
    assert_eq!(metadata.get("rate").unwrap().as_float(), Some(0.5));
    assert_eq!(metadata.get("flag").unwrap().as_bool(), Some(true));
    assert_eq!(metadata.get("small").unwrap().as_integer(), Some(-3));
}

#[test]
fn each_bit_halves_the_error() {
    let floats = Tensors::load(FILE).unwrap().tensor::<f32>("floats").unwrap().clone();
    for &quantization in Quantization::ALL {
        let mut tensors = Tensors::from_iter([("w", floats.clone())]);
        tensors.quantize("w", quantization).unwrap();
        tensors.dequantize("w").unwrap();
        let pairs = tensors.tensor::<f32>("w").unwrap().as_slice().iter().zip(floats.as_slice());
        let error = (pairs.map(|(a, b)| (a - b).powi(2)).sum::<f32>() / floats.len() as f32).sqrt();
        // A group of normal numbers spans about 5, and rounding to a step errs by the step over the root of 12.
        let bits: i32 = quantization.name()[1..2].parse().unwrap();
        assert!(error < 1.5 / 2f32.powi(bits), "{quantization}: {error}");
    }
}

#[test]
fn a_model_is_quantised_saved_and_loaded() {
    let (floats, folder) = (Floats::init(&mut Rng::seed(0)), tempdir().unwrap());
    let (packed, path) = (floats.cast::<Packed>().unwrap(), folder.path().join("model.safetensors"));
    assert_eq!((packed.head.weight.q4_k.shape(), &packed.head.bias), (&[20, 1, 144][..], &floats.head.bias));
    assert!(Packed::init(&mut Rng::seed(0)).leaves() == packed.leaves());
    packed.save(&path).unwrap();
    assert!(Packed::load(&path).unwrap().leaves() == packed.leaves());
    assert_refused(Floats::load(&path), ErrorKind::Name, &["missing: `head.weight`", "extra: `head.weight.q4_k`"]);
    let expanded = Floats::load_with(&path, LoadOptions::new().convert_floats()).unwrap();
    assert!(expanded.leaves() == packed.cast::<Floats>().unwrap().leaves());
    assert_refused(Packed::load_with(&path, LoadOptions::new().transpose(|_| true)), ErrorKind::Shape, &["transposed"]);

    floats.save(&path).unwrap();
    assert!(Packed::load_with(&path, LoadOptions::new().convert_floats()).unwrap().leaves() == packed.leaves());
    for (value, words) in [(f32::NAN, "NaN"), (1e12, "too large")] {
        let mut broken = floats.clone();
        broken.head.weight.as_mut_slice()[7] = value;
        assert_refused(broken.cast::<Packed>(), ErrorKind::NotFinite, &["head.weight", words]);
    }
}

#[test]
fn a_saved_matrix_has_the_bytes_of_a_gguf_file() {
    let (folder, gguf) = (tempdir().unwrap(), fs::read(FILE).unwrap());
    let path = folder.path().join("blocks.safetensors");
    Tensors::load_with(FILE, LoadOptions::new().skip(|name| name != "blocks.Q5_0")).unwrap().save(&path).unwrap();
    let saved = fs::read(&path).unwrap();
    let blocks = &saved[saved.len() - 2 * 8 * 22..];
    assert!(gguf.windows(blocks.len()).any(|window| window == blocks));
}

#[test]
fn an_adapter_trains_on_a_quantised_base() {
    let mut rng = Rng::seed(1);
    let (base, mut adapter, mut opt) = (Packed::init(&mut rng), Adapter::init(&mut rng), Optimizer::init(&mut rng));
    let (x, y): (Tensor<i64>, Tensor<i64>) = ((0..20).collect(), (0..20).map(|token| (token * 7 + 3) % 20).collect());
    let losses: Vec<f32> = (0..40).map(|_| tune(&base, &mut adapter, &mut opt, &x, &y).unwrap()).collect();
    assert!(losses[0] > 2.5 && losses[39] < 0.05, "{losses:?}");
}

#[test]
fn signed_bytes_suit_leaves_of_i8_and_of_i32() {
    let (folder, only) = (tempdir().unwrap(), || LoadOptions::new().ignore_extra());
    let narrow = Narrow::load_with(FILE, only()).unwrap();
    assert_eq!(narrow.bytes.as_slice(), [-128, 0, 127]);
    assert_eq!(Wide::load_with(FILE, only()).unwrap().bytes.as_slice(), [-128, 0, 127]);
    narrow.save(folder.path().join("own")).unwrap();
    assert_eq!(Tensors::load(folder.path().join("own")).unwrap().get("bytes").unwrap().dtype(), DType::I8);
    let foreign = write(&folder, "foreign.npy", &npy("|i1", "False", "(2,)", &[255, 1]));
    assert_eq!(Tensor::<i8>::load(&foreign).unwrap().as_slice(), [-1, 1]);
    assert_eq!(Tensors::load(&foreign).unwrap().tensor::<i32>("").unwrap().as_slice(), [-1, 1]);
}

/// A GGUF file that claims these counts, and goes on with `words`.
fn gguf(tensors: u64, keys: u64, words: &[&[u8]]) -> Vec<u8> {
    [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes(), &words.concat(), &[0; 128]].concat()
}

#[test]
fn each_kind_of_wrong_gguf_file_is_named() {
    let (whole, folder) = (fs::read(FILE).unwrap(), tempdir().unwrap());
    let (short, long, name) = (u32::to_le_bytes, u64::to_le_bytes, b"\x01\0\0\0\0\0\0\0w");
    let tensor =
        |columns, rows, kind| [&name[..], &short(2), &long(columns), &long(rows), &short(kind), &long(0)].concat();
    let cases = [
        (whole[..10].to_vec(), "truncated"),
        (whole[..200].to_vec(), "truncated"),
        (whole[..whole.len() - 100].to_vec(), "truncated: `values.Q6_K`"),
        (b"GGUF\x01\0\0\0".to_vec(), "GGUF version 1"),
        (b"GGUF\0\0\0\x03".to_vec(), "big-endian"),
        (gguf(1 << 60, 0, &[]), "1152921504606846976 tensors"),
        (gguf(0, u64::MAX, &[]), "18446744073709551615 keys"),
        (gguf(0, 1, &[&long(u64::MAX)]), "truncated"),
        (gguf(0, 1, &[name, &short(13)]), "unknown type 13, at the key `w`"),
        (gguf(0, 1, &[name, &short(9), &short(0), &long(1 << 40)]), "list of 1099511627776 values"),
        (gguf(0, 1, &[name, &short(9), &[&short(9)[..], &long(1)].concat().repeat(9)]), "more than 8 deep"),
        (gguf(1, 0, &[name, &short(9)]), "9 axes"),
        (gguf(1, 0, &[&tensor(1 << 40, 1 << 40, 0)]), "too large"),
        (gguf(1, 0, &[&tensor(1 << 20, 1 << 20, 2)]), "truncated"),
        (gguf(1, 0, &[&tensor(33, 1, 8)]), "rows of 33, but Q8_0 has blocks of 32"),
        (gguf(2, 0, &[&tensor(2, 2, 0), &tensor(2, 2, 0)]), "overlap"),
    ];
    for (bytes, words) in cases {
        assert_refused(Tensors::load(write(&folder, "m.gguf", &bytes)), ErrorKind::Format, &["m.gguf", words]);
    }
    for (kind, words) in [(10, "type Q2_K"), (999, "type 999")] {
        let path = write(&folder, "m.gguf", &gguf(1, 0, &[&tensor(256, 1, kind)]));
        assert_refused(Tensors::load(path), ErrorKind::Type, &["`w`", words]);
    }
}

#[test]
fn mutated_gguf_files_are_read_or_refused_in_little_memory() {
    // The header of the file has fewer bytes.
    const HEADER: usize = 1400;
    let (whole, folder, mut rng, mut accepted) = (fs::read(FILE).unwrap(), tempdir().unwrap(), Rng::seed(2), 0);
    for round in 0..1000 {
        let mut bytes = whole.clone();
        bytes[rng.below(HEADER)] = [0, 1, 9, 0x7f, 0xff][rng.below(5)];
        let path = write(&folder, "mutant", &bytes);
        let used =
            heap::measure(|| accepted += usize::from(Metadata::load(&path).is_ok() & Tensors::load(&path).is_ok()));
        assert!(used.peak < 1 << 20, "round {round} took {} bytes", used.peak);
    }
    assert!((100..900).contains(&accepted), "{accepted} were accepted");
}
