//! Reinforcement learning: PPO balances a pole on a cart. All of the training is one call.

#[path = "../support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use support::{Result, plot};
use tensor_dsl::prelude::*;

tensor! {
    include!("examples/ppo/ppo.tensor");
}

/// Trains a policy for CartPole with proximal policy optimisation
#[derive(Parser)]
#[command(name = "ppo")]
struct Arguments {
    /// How many times to collect samples and learn from them
    #[arg(long, value_name = "N", default_value_t = 60)]
    updates: usize,
    /// The seed of the weights, the episodes and the shuffling
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

fn main() -> ExitCode {
    let Arguments { updates, seed } = Arguments::parse();
    support::exit(learn(updates, seed))
}

fn learn(updates: usize, seed: u64) -> Result {
    let mut rng = Rng::seed(seed);
    let (mut agent, mut opt) = (Agent::init(&mut rng), Optimizer::init(&mut rng));
    let started = Instant::now();
    let (returns, episodes) = train(&mut agent, &mut opt, &mut rng, updates)?;
    let seconds = started.elapsed().as_secs_f64();

    // An update in which no episode ended keeps the mean of the one before.
    let (mut means, mut mean) = (Vec::new(), 0.0);
    for (&sum, &count) in returns.as_slice().iter().zip(episodes.as_slice()) {
        if count > 0.0 {
            mean = sum / count;
        }
        means.push(mean);
    }
    print!("{}", plot::losses(&means, 0));
    println!("{} steps in {seconds:.2} s", updates * ENVIRONMENTS * STEPS);
    println!("mean return of 100 new episodes: {:.1}", score(&agent, &mut rng)?);
    Ok(())
}

#[test]
fn a_few_updates_keep_the_pole_up_much_longer() {
    let mut rng = Rng::seed(0);
    let (mut agent, mut opt) = (Agent::init(&mut rng), Optimizer::init(&mut rng));
    let before = score(&agent, &mut rng).unwrap();
    train(&mut agent, &mut opt, &mut rng, 8).unwrap();
    let after = score(&agent, &mut rng).unwrap();
    assert!(before < 40.0 && after > 100.0, "from {before} to {after}");
}
