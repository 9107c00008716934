//! The time of a hover in a model of 30 layers: the Llama example, with the sizes of SmolLM2-135M.

#[path = "../tests/editor/client.rs"]
mod client;

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use client::Client;

const FILE: &str = "llama.tensor";
const ROUNDS: usize = 21;
/// A longer wait is felt.
const TARGET: Duration = Duration::from_millis(100);

const SIZES: [(&str, usize); 8] = [
    ("VOCAB", 49152),
    ("WIDTH", 576),
    ("HIDDEN", 1536),
    ("LAYERS", 30),
    ("HEADS", 9),
    ("KEY_HEADS", 3),
    ("HEAD_WIDTH", 64),
    ("CONTEXT", 2048),
];
const TYPES: &str =
    "type Table = f32;\ntype Output = f32;\ntype Blocks = [Block<f32, f32, f32, f32, f32, f32, f32>; LAYERS];\n";

fn main() -> ExitCode {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/pretrained/llama").join(FILE);
    let mut client = Client::new(&[(FILE, &(std::fs::read_to_string(path).unwrap() + TYPES))]);
    client.open(FILE);
    for (name, size) in SIZES {
        client.edit(FILE, &format!("const {name}: usize = 0"), &format!("const {name}: usize = {size}"));
    }
    let mut meets_target = true;
    for (label, edits) in [("right after an edit", true), ("with no edit", false)] {
        let mut time = || {
            let start = Instant::now();
            if edits {
                client.edit(FILE, "//!", "//! ");
            }
            assert_eq!(client.hover(FILE, "block.^ffn_gate(normed)")[0], "f32[T, 1536]");
            start.elapsed()
        };
        let mut times = [(); ROUNDS].map(|()| time());
        times.sort();
        println!("a hover {label}: median {:.1?}, slowest {:.1?}", times[ROUNDS / 2], times[ROUNDS - 1]);
        meets_target &= times[ROUNDS / 2] < TARGET;
    }
    if meets_target { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
