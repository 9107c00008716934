//! Models with random changes are imported or refused, and never panic.
//!
//! `ONNX_FUZZ=0..100000` tries other seeds, and `ONNX_CORPUS` names a folder of more models to start from. Run that under
//! `ulimit -d`, so that a large allocation ends the test.

use std::time::{Duration, Instant};
use std::{env, fs, panic};

use prost::encoding::{WireType, decode_key, decode_varint};
use tensor_onnx::{Model, Options};
use tensor_runtime::Rng;

use crate::writer::{Message, graph};
use crate::{OPSET, assert_has, control, operators, patterns, refusal, sizes, source};

/// The edges of axes, element types, sizes and integers.
const NUMBERS: &[i64] = &[
    0,
    1,
    2,
    3,
    5,
    7,
    9,
    10,
    13,
    17,
    22,
    -1,
    -2,
    -5,
    1000,
    1 << 20,
    1 << 31,
    1 << 39,
    1 << 40,
    -(1 << 40),
    i64::MAX,
    i64::MIN,
];
const FLOATS: &[f32] = &[0.0, -1.0, 0.5, 1e-30, 1e9, 1e30, f32::INFINITY, f32::NAN];
/// A long run reports an import that takes longer than this.
const SLOW: Duration = Duration::from_secs(2);

/// A field of a message, whose meaning is not known.
#[derive(Clone)]
enum Field {
    Int(i64),
    Float(f32),
    Bytes(Vec<u8>),
    Message(Fields),
}

type Fields = Vec<(u32, Field)>;

/// Names and data stay bytes. Whatever else reads as a message is taken for one.
fn parse(mut bytes: &[u8]) -> Option<Fields> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (number, wire) = decode_key(&mut bytes).ok()?;
        let field = match wire {
            WireType::Varint => Field::Int(decode_varint(&mut bytes).ok()? as i64),
            WireType::ThirtyTwoBit => Field::Float(f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?)),
            WireType::LengthDelimited => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                let own = bytes.split_off(..length)?;
                let is_text = own.iter().all(u8::is_ascii_graphic);
                parse(own)
                    .filter(|_| number != 9 && !is_text)
                    .map_or_else(|| Field::Bytes(own.to_vec()), Field::Message)
            }
            _ => return None,
        };
        fields.push((number, field));
    }
    Some(fields)
}

fn encode(fields: &Fields) -> Message {
    fields.iter().fold(Message::default(), |message, (number, field)| match field {
        Field::Int(value) => message.int(*number, *value),
        Field::Float(value) => message.float(*number, *value),
        Field::Bytes(bytes) => message.bytes(*number, bytes),
        Field::Message(inner) => message.bytes(*number, encode(inner)),
    })
}

/// The positions that lead to each field.
fn paths(fields: &Fields) -> Vec<Vec<usize>> {
    let mut all = Vec::new();
    for (at, (_, field)) in fields.iter().enumerate() {
        all.push(vec![at]);
        if let Field::Message(inner) = field {
            all.extend(paths(inner).into_iter().map(|rest| [vec![at], rest].concat()));
        }
    }
    all
}

fn pick<'a, T>(rng: &mut Rng, all: &'a [T]) -> &'a T {
    &all[rng.below(all.len())]
}

/// The message that holds the field at `path`, and the field numbers that lead to that field.
fn follow<'a>(mut fields: &'a mut Fields, path: &[usize]) -> (&'a mut Fields, Vec<u32>) {
    let mut numbers = Vec::new();
    for &at in &path[..path.len() - 1] {
        let (number, Field::Message(inner)) = &mut fields[at] else { unreachable!("a path leads through messages") };
        numbers.push(*number);
        fields = inner;
    }
    numbers.push(fields[path[path.len() - 1]].0);
    (fields, numbers)
}

/// Drops, repeats or changes one field, or takes one of its kind from `donor`.
fn mutate(model: &mut Fields, donor: &mut Fields, rng: &mut Rng) {
    let all = paths(model);
    if all.is_empty() {
        return;
    }
    let path = pick(rng, &all);
    let ((fields, kind), at) = (follow(model, path), path[path.len() - 1]);
    match (rng.below(10), &mut fields[at].1) {
        (0, _) => drop(fields.remove(at)),
        (1, _) => fields.insert(at, fields[at].clone()),
        (3.., Field::Int(value)) => *value = *pick(rng, NUMBERS),
        (3.., Field::Float(value)) => *value = *pick(rng, FLOATS),
        (3.., Field::Bytes(data)) if kind.ends_with(&[9]) && data.len() >= 4 => {
            let is_long = data.len() % 8 == 0 && rng.below(4) > 0;
            let new = if is_long {
                pick(rng, NUMBERS).to_le_bytes().to_vec()
            } else {
                pick(rng, FLOATS).to_le_bytes().to_vec()
            };
            let start = rng.below(data.len() / new.len()) * new.len();
            data[start..][..new.len()].copy_from_slice(&new);
        }
        // A size becomes symbolic.
        (2, Field::Int(_)) if kind.ends_with(&[2, 1, 1]) => fields[at] = (2, Field::Bytes(vec![*pick(rng, b"NM")])),
        _ => {
            let alike: Vec<_> = paths(donor).into_iter().filter(|other| follow(donor, other).1 == kind).collect();
            if !alike.is_empty() {
                let other = pick(rng, &alike);
                fields[at] = follow(donor, other).0[other[other.len() - 1]].clone();
            }
        }
    }
}

fn corpus() -> Vec<Fields> {
    let single = operators::CASES.iter().map(|(nodes, ..)| graph(operators::SIGNATURE, nodes));
    let loops = [control::branch(), control::open_loop(), control::growing_loop(), control::running_sums()];
    let others = [control::calls(), patterns::layer_norm(), patterns::attention(), sizes::heads(), source::network()];
    let mut files: Vec<Vec<u8>> = single.chain(loops).chain(others).map(|graph| graph.file(OPSET)).collect();
    if let Some(folder) = env::var_os("ONNX_CORPUS") {
        let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        files.extend(paths.into_iter().map(|path| fs::read(path).unwrap()));
    }
    files.iter().filter_map(|file| parse(file)).collect()
}

fn changed(corpus: &[Fields], seed: u64) -> Vec<u8> {
    let rng = &mut Rng::seed(seed);
    let mut model = pick(rng, corpus).clone();
    for _ in 0..=rng.below(3) {
        let mut donor = if rng.below(2) == 0 { model.clone() } else { pick(rng, corpus).clone() };
        mutate(&mut model, &mut donor, rng);
    }
    let mut file = encode(&model).0;
    if rng.below(20) == 0 && !file.is_empty() {
        let at = rng.below(file.len());
        file[at] = rng.below(256) as u8;
    }
    file
}

#[test]
fn changed_models_never_panic() {
    let range = env::var("ONNX_FUZZ").unwrap_or("0..200".into());
    let (first, end) = range.split_once("..").unwrap();
    let (corpus, mut imported, mut panicked) = (corpus(), 0, Vec::new());
    let keep =
        |name: &str, file: &[u8]| fs::write(format!("{}/{name}.onnx", env!("CARGO_TARGET_TMPDIR")), file).unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let (file, start) = (changed(&corpus, seed), Instant::now());
        // A failed allocation ends the process, and leaves only this.
        keep("last", &file);
        match panic::catch_unwind(|| Model::from_bytes(&file[..], &Options::new()).is_ok()) {
            Ok(is_imported) => imported += usize::from(is_imported),
            Err(_) => panicked.push(seed),
        }
        if panicked.last() == Some(&seed) || start.elapsed() > SLOW {
            println!("kept {seed}.onnx in {}, after {:.1?}", env!("CARGO_TARGET_TMPDIR"), start.elapsed());
            keep(&seed.to_string(), &file);
        }
    }
    println!("{imported} were imported");
    assert!(panicked.is_empty() && imported > 0, "{imported} were imported, and these seeds panicked: {panicked:?}");
}

/// Without these limits, a node with a million inputs or a loop of steps that all differ takes minutes.
#[test]
fn a_small_file_cannot_ask_for_endless_work() {
    let sum = graph("x: f32[2] -> y", &format!("y = Sum({})", vec!["x"; 10_001].join(",")));
    assert_has(&refusal(&sum), "more than 10000 inputs or outputs");
    let failures: String = (3..1000).map(|size| format!("y = Reshape(x, [{size}]);")).collect();
    assert_has(&refusal(&graph("x: f32[2] -> y", &failures)), "too much work");
}
