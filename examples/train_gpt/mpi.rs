//! Trains the character GPT on several processes. Each takes its share of the batch, and they average their gradients.

mod recipe;
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use recipe::{BATCH, Recipe};
use support::progress::Progress;
use support::{Result, batches, plot};
use tensor_dsl::Cluster;
use tensor_dsl::prelude::*;

tensor! {
    include!("examples/train_gpt/gpt.tensor");

    /// What the processes exchange in each step.
    pub struct Share<VOCAB> {
        loss: f32,
        grads: Grad<Gpt<VOCAB>>,
    }

    pub fn gradients(model: &Gpt<V>, x: i64[B, T], y: i64[B, T]) -> (f32, Grad<Gpt<V>>) {
        let loss = model(x).cross_entropy(y);
        (loss, grad(loss, model))
    }

    pub fn apply(run: &mut Training<V>, mean: &Share<V>, lr: f32) {
        run.update(mean.grads, lr);
    }
}

/// Trains a character GPT under `mpirun -np N`, where N divides 12
#[derive(Parser)]
#[command(name = "train_gpt_mpi")]
struct Arguments {
    #[command(flatten)]
    recipe: Recipe,
    /// The threads of each process
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,
    /// Write each step's loss on a line of this file
    #[arg(long, value_name = "FILE")]
    losses: Option<PathBuf>,
}

fn main() -> ExitCode {
    support::exit(train(&Arguments::parse()))
}

fn train(Arguments { recipe, threads, losses: log }: &Arguments) -> Result {
    let (mut cluster, mut executor) = (Cluster::join()?, Executor::new().threads(*threads));
    let (leads, mine, data) = (cluster.rank() == 0, cluster.shard(BATCH)?, recipe.data()?);
    let mut run = if leads { recipe.start(&data)? } else { Training::init(data.vocabulary.size(), &mut Rng::seed(0))? };
    // The generator travels too, so every process draws the same batches.
    cluster.broadcast(&mut run)?;

    let steps = run.steps.item() as usize..recipe.steps;
    let mut share = Share::init(data.vocabulary.size(), &mut Rng::seed(0))?;
    let (mut progress, mut losses) = (Progress::new(steps.clone()), Vec::new());
    for at in steps.clone() {
        let starts = batches::random_starts(&data.training, BATCH, CONTEXT, &mut run.rng);
        let (x, y) = batches::windows(&data.training, &starts[mine.clone()], CONTEXT);
        gradients_into(&mut executor, &run.model, &x, &y, (&mut share.loss, &mut share.grads))?;
        cluster.average(&mut share)?;
        apply_on(&mut executor, &mut run, &share, recipe.rate(at))?;
        if leads {
            progress.update(at, share.loss.item());
            losses.push(share.loss.item());
            recipe.save_if_due(&run)?;
        }
    }
    cluster.finish();

    if leads {
        if let Some(log) = log {
            std::fs::write(log, losses.iter().map(|loss| format!("{loss}\n")).collect::<String>())?;
        }
        let bytes: usize = share.leaves().iter().map(|(_, leaf)| leaf.as_bytes().len()).sum();
        println!("{}each step averages {bytes} bytes", plot::losses(&losses, steps.start));
        println!("validation loss: {:.4}", data.validation_loss(&run)?);
    }
    Ok(())
}
