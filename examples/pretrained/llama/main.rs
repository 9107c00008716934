//! Chats with a model of the Llama family, whose sizes and quantisations are known only once its file is read.

mod checkpoint;
#[path = "../hub.rs"]
mod hub;
mod model;
#[path = "../../support/mod.rs"]
mod support;
mod vocabulary;

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use checkpoint::Checkpoint;
use clap::Parser;
use model::Model;
use serde_json::{Value, json};
use support::Result;
use support::hardware::Hardware;
use tensor_dsl::{Quantization, Rng};
use vocabulary::{Vocabulary, plain};

/// The tokens of the benchmark's prompt, and those that then come one by one.
const BENCH_PROMPT: std::ops::Range<u32> = 100..228;
const BENCH_REPLY: std::ops::Range<u32> = 300..364;
const BENCH_ROUNDS: usize = 5;
const BENCH_THREADS: usize = 2;

const SCORED_TOKENS: usize = 2048;
/// Few tokens are longer, so this many bytes of a text hold those that are scored. Tokenizing more takes memory.
const BYTES_PER_TOKEN: usize = 16;

/// Generates text with a model of the Llama family
#[derive(Parser)]
#[command(name = "llama")]
struct Arguments {
    /// What to say to the model [default: each line of standard input in turn]
    prompt: Option<String>,
    /// A GGUF file, a folder with config.json, OWNER/MODEL on the hub, or OWNER/MODEL/FILE.gguf there
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// Quantise the matrices that are floats: Q8_0, Q4_0, Q4_K, Q6_K and so on
    #[arg(long, value_name = "TYPE", value_parser = quantization)]
    quantize: Option<Quantization>,
    /// The message that sets the scene
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Go on from the prompt as it is, without the chat template
    #[arg(long)]
    raw: bool,
    /// The most tokens of a reply
    #[arg(long, value_name = "N", default_value_t = 256)]
    tokens: usize,
    /// The most tokens in all, if the model reads so many
    #[arg(long, value_name = "N", default_value = "4096")]
    context: NonZeroUsize,
    /// Higher is more surprising; 0 always takes the likeliest token
    #[arg(long, value_name = "T", default_value_t = 0.7)]
    temperature: f32,
    /// Draw only from the likeliest tokens that together have this probability
    #[arg(long, value_name = "P", default_value_t = 0.9)]
    top_p: f32,
    /// Decides the draws
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// [default: all, or 2 with --bench]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Time a prompt of 128 tokens, and then 64 tokens one by one
    #[arg(long, conflicts_with_all = ["prompt", "perplexity"])]
    bench: bool,
    /// Print the perplexity of the first 2,048 tokens of a text
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    perplexity: Option<PathBuf>,
    #[command(flatten)]
    hardware: Hardware,
}

fn quantization(name: &str) -> std::result::Result<Quantization, String> {
    let names = || Quantization::ALL.iter().map(|each| each.name()).collect::<Vec<_>>().join(", ");
    let found = Quantization::ALL.iter().find(|each| each.name().eq_ignore_ascii_case(name));
    found.copied().ok_or_else(|| format!("the types are {}", names()))
}

fn main() -> ExitCode {
    support::exit(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result {
    if !(0.0..f32::INFINITY).contains(&arguments.temperature) {
        return Err("the temperature must be a number from 0 up".into());
    } else if !(0.0..=1.0).contains(&arguments.top_p) {
        return Err("--top-p must be from 0 to 1".into());
    }
    let checkpoint = Checkpoint::find(&arguments.model)?;
    let load = |function: &str| {
        let threads = arguments.threads.unwrap_or(if arguments.bench { BENCH_THREADS } else { 0 });
        let executor = arguments.hardware.executor().threads(threads);
        Model::new(&checkpoint, function, arguments.quantize, arguments.context.get(), executor)
    };
    if arguments.bench {
        return bench(&mut load("predict")?);
    }
    let vocabulary = Vocabulary::load(&checkpoint)?;
    let Some(path) = &arguments.perplexity else { return chat(&mut load("predict")?, &vocabulary, arguments) };
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read `{}`: {error}", path.display()))?;
    let mut tokens = vocabulary.encode(&text[..text.floor_char_boundary(SCORED_TOKENS * BYTES_PER_TOKEN)])?;
    let mut model = load("score")?;
    tokens.truncate(SCORED_TOKENS.min(model.context));
    Ok(writeln!(io::stdout(), "perplexity {:.4} over {} tokens", model.perplexity(&tokens)?, tokens.len())?)
}

fn bench(model: &mut Model) -> Result {
    let (tokens, prompt) = (BENCH_PROMPT.chain(BENCH_REPLY).collect::<Vec<_>>(), BENCH_PROMPT.len());
    let (mut prefill, mut decode) = (0f64, 0f64);
    for _ in 0..BENCH_ROUNDS {
        model.forget();
        let started = Instant::now();
        model.predict(&tokens[..prompt])?;
        prefill = prefill.max(prompt as f64 / started.elapsed().as_secs_f64());
        let started = Instant::now();
        for end in prompt + 1..=tokens.len() {
            model.predict(&tokens[..end])?;
        }
        decode = decode.max(BENCH_REPLY.len() as f64 / started.elapsed().as_secs_f64());
    }
    Ok(writeln!(io::stdout(), "prefill {prefill:.0}, decode {decode:.0} tokens a second")?)
}

fn chat(model: &mut Model, vocabulary: &Vocabulary, arguments: &Arguments) -> Result {
    let message = |role: &str, content: &str| json!({ "role": role, "content": content });
    let mut messages: Vec<Value> = arguments.system.iter().map(|text| message("system", text)).collect();
    let mut rng = Rng::seed(arguments.seed);
    let mut answer = |prompt: &str| -> Result {
        messages.push(message("user", prompt));
        let is_chat = vocabulary.can_chat() && !arguments.raw;
        let tokens = if is_chat { vocabulary.encode_chat(&messages)? } else { vocabulary.encode(prompt)? };
        messages.push(message("assistant", generate(model, vocabulary, tokens, arguments, &mut rng)?.trim()));
        Ok(())
    };
    if let Some(prompt) = &arguments.prompt {
        return answer(prompt);
    }
    loop {
        if io::stdin().is_terminal() {
            eprint!("> ");
        }
        let Some(line) = io::stdin().lines().next().transpose()? else { return Ok(()) };
        if !line.trim().is_empty() {
            answer(&line)?;
        }
    }
}

/// Prints what follows `tokens` as it comes, and returns it.
fn generate(
    model: &mut Model,
    vocabulary: &Vocabulary,
    mut tokens: Vec<u32>,
    arguments: &Arguments,
    rng: &mut Rng,
) -> Result<String> {
    let (prompt, started, mut reply) = (tokens.len(), Instant::now(), String::new());
    // It holds back a character that spans tokens until it is whole.
    let mut stream = vocabulary.tokenizer.decode_stream(true);
    while tokens.len() - prompt < arguments.tokens && (tokens.len() == prompt || tokens.len() <= model.context) {
        let token = choose(model.predict(&tokens)?, arguments, rng)?;
        if vocabulary.ends.contains(&token) {
            break;
        }
        tokens.push(token);
        let text = plain(stream.step(token))?.unwrap_or_default();
        write!(io::stdout(), "{text}")?;
        io::stdout().flush()?;
        reply += &text;
    }
    writeln!(io::stdout())?;
    let added = tokens.len() - prompt;
    eprintln!("{added} tokens, {:.1} a second", added as f64 / started.elapsed().as_secs_f64());
    Ok(reply)
}

/// Draws from the fewest tokens that together have the probability `top_p`.
fn choose(logits: &[f32], arguments: &Arguments, rng: &mut Rng) -> Result<u32> {
    let (likeliest, peak) = (0..).zip(logits).max_by(|a, b| a.1.total_cmp(b.1)).ok_or("the model has no tokens")?;
    if logits.iter().any(|logit| !logit.is_finite()) {
        return Err("the model gives logits that are not finite".into());
    } else if arguments.temperature == 0.0 {
        return Ok(likeliest);
    }
    let mut weights: Vec<(f32, u32)> =
        logits.iter().map(|logit| ((logit - peak) / arguments.temperature).exp()).zip(0..).collect();
    let total: f64 = weights.iter().map(|&(weight, _)| f64::from(weight)).sum();
    // Tokens below this weight have less than `1 - top_p` between them, so they need not be sorted.
    let least = ((1.0 - arguments.top_p) * total as f32 / logits.len() as f32).min(1.0);
    weights.retain(|&(weight, _)| weight >= least);
    weights.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (mut sums, mut sum) = (Vec::new(), 0.0);
    for &(weight, _) in &weights {
        sum += f64::from(weight);
        sums.push(sum);
        if sum >= f64::from(arguments.top_p) * total {
            break;
        }
    }
    let drawn = sum * rng.below(1 << 30) as f64 / f64::from(1 << 30);
    Ok(weights[sums.partition_point(|&sum| sum <= drawn)].1)
}
