//! A seeded fuzzer: whatever is done to a sound file, loading it gives tensors or an error, in little memory.

use std::ops::Range;
use std::{fs, panic};

use tempfile::tempdir;
use tensor_runtime::{Rng, Tensors};

use crate::crafted::{archive, write};
use crate::{SOUND, fixture, heap};

/// The tensors of a small checkpoint may take 16 MiB, and gathering a view takes as much again.
const MAX_PEAK: isize = 40 << 20;

/// Lengths at their limits, a pickle's instructions and integers, and pieces of an array's header.
const PIECES: [&[u8]; 20] = [
    b"\0",
    b"\x01",
    b"\xff",
    b"\xff\xff\xff\x7f",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"K\0",
    b"M\xff\xff",
    b"J\xff\xff\xff\x7f",
    b"\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f",
    b"(",
    b"t",
    b"h\x03",
    b"\x86",
    b"R",
    b"a",
    b"0,",
    b"4294967296,",
    b"18446744073709551615,",
    b"True",
];

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..=rng.below(3) {
        let at = rng.below(bytes.len() + 1);
        let piece = match rng.below(4) {
            0 => vec![rng.below(256) as u8],
            1 => bytes[rng.below(bytes.len() + 1)..].iter().take(rng.below(24)).copied().collect(),
            _ => PIECES[rng.below(PIECES.len())].to_vec(),
        };
        // Most changes keep the length, so that what follows is still found.
        let replaced = if rng.below(3) > 0 { piece.len() } else { rng.below(3) };
        bytes.splice(at..bytes.len().min(at + replaced), piece);
    }
}

/// None, if it is not an archive whose members are stored as they are.
fn members(bytes: &[u8]) -> Option<Vec<(String, Vec<u8>)>> {
    let archive = rawzip::ZipArchive::from_slice(bytes).ok()?;
    let read = |record: rawzip::ZipFileHeaderRecord<'_>| {
        let name = String::from_utf8_lossy(record.file_path().as_bytes()).into_owned();
        let contents = archive.get_entry(record.wayfinder()).unwrap().data().to_vec();
        (record.compression_method() == rawzip::CompressionMethod::STORE).then_some((name, contents))
    };
    archive.entries().map(|record| read(record.unwrap())).collect()
}

fn fuzz(seeds: Range<u64>) {
    let files = SOUND.into_iter().chain(["tensor.pt"]).map(|name| fs::read(fixture(name)).unwrap());
    let files: Vec<_> = files.map(|bytes| (members(&bytes), bytes)).collect();
    let (folder, mut accepted) = (tempdir().unwrap(), 0);
    for seed in seeds.clone() {
        let mut rng = Rng::seed(seed);
        let (members, mut bytes) = files[rng.below(files.len())].clone();
        match members.filter(|_| rng.below(3) > 0) {
            // The archive is made anew, so that the change gets past its lengths and checksums. A pickle comes first.
            Some(mut members) => {
                let changed = if rng.below(4) > 0 { 0 } else { rng.below(members.len()) };
                mutate(&mut members[changed].1, &mut rng);
                bytes = archive(members.iter().map(|(name, contents)| (name.as_str(), contents.as_slice())));
            }
            None => mutate(&mut bytes, &mut rng),
        }
        let path = write(&folder, &bytes);
        let load = || panic::catch_unwind(|| Tensors::load(&path).is_ok()).unwrap_or_else(|_| panic!("seed {seed}"));
        let peak = heap::measure(|| accepted += usize::from(load())).peak;
        assert!(peak < MAX_PEAK, "seed {seed} took {peak} bytes");
    }
    // Both outcomes must be common, or the changes do not reach what they should.
    let tried = seeds.count();
    assert!((tried / 50..tried * 3 / 4).contains(&accepted), "{accepted} of {tried} were accepted");
}

#[test]
fn a_few_mutants_are_read_or_refused() {
    fuzz(0..500);
}

#[test]
#[ignore = "it takes minutes; run it under a cap on memory, such as `ulimit -v 1000000`"]
fn many_mutants_are_read_or_refused() {
    fuzz(500..100_000);
}
