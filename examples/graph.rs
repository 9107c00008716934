//! A graph convolutional network finds the communities of a random graph from a few labelled nodes.
//!
//! The adjacency matrix is sparse, so time and memory follow the number of edges.

mod support;

use std::process::ExitCode;

use clap::Parser;
use support::progress::Progress;
use support::{Result, plot};
use tensor_dsl::prelude::*;

tensor! {
    pub const FEATURES: usize = 8;
    pub const COMMUNITIES: usize = 4;

    pub struct Gcn {
        first: Linear<FEATURES, 16>,
        second: Linear<16, COMMUNITIES>,
    }

    pub type Optimizer = Adam<Gcn>;

    impl Gcn {
        /// Each layer averages over a node's neighbours.
        fn forward(&self, edges: &Sparse<N, N, E>, x: f32[N, FEATURES]) -> f32[N, COMMUNITIES] {
            edges.matmul(self.second(self.first(edges.matmul(x)).relu()))
        }
    }

    /// Learns from the nodes whose label is not -1.
    pub fn step(model: &mut Gcn, opt: &mut Optimizer, edges: &Sparse<N, N, E>, x: f32[N, FEATURES], y: i64[N]) -> f32 {
        let loss = model(edges, x).cross_entropy(y, ignore_index = -1);
        opt.step(model, grad(loss, model), lr = 0.02);
        loss
    }

    pub fn accuracy(model: &Gcn, edges: &Sparse<N, N, E>, x: f32[N, FEATURES], y: i64[N]) -> f32 {
        ((model(edges, x).argmax(-1) == y) as f32).mean()
    }
}

const NEIGHBOURS: usize = 8;

/// Finds four communities in a random graph, given the community of one node in twenty-five
#[derive(Parser)]
#[command(name = "graph")]
struct Arguments {
    /// How many nodes each community has
    #[arg(long, value_name = "N", default_value_t = 2500, value_parser = clap::value_parser!(u32).range(25..=1_000_000))]
    size: u32,
    /// How many steps to train for
    #[arg(long, value_name = "N", default_value_t = 100)]
    steps: usize,
}

fn main() -> ExitCode {
    let Arguments { size, steps } = Arguments::parse();
    support::exit(train(size as usize, steps))
}

fn train(size: usize, steps: usize) -> Result {
    let (nodes, mut rng) = (size * COMMUNITIES, Rng::seed(0));
    // Four of a node's edges in five stay inside its community.
    let neighbour = |node: usize, rng: &mut Rng| match rng.below(5) {
        0 => rng.below(nodes),
        _ => node / size * size + rng.below(size),
    };
    let count = nodes * NEIGHBOURS;
    let edges = Sparse {
        rows: Tensor::from_fn([count], |edge| (edge / NEIGHBOURS) as i64),
        columns: Tensor::from_fn([count], |edge| neighbour(edge / NEIGHBOURS, &mut rng) as i64),
        values: Tensor::full([count], 1.0 / NEIGHBOURS as f32),
    };
    // One node's features say little: a faint hint under a lot of noise.
    let hint = |at: usize| if at % FEATURES == at / FEATURES / size { 0.5 } else { 0.0 };
    let x = Tensor::from_fn([nodes, FEATURES], |at| hint(at) + rng.below(2000) as f32 / 1000.0 - 1.0);
    let communities = Tensor::from_fn([nodes], |node| (node / size) as i64);
    let known = Tensor::from_fn([nodes], |node| if node % 25 == 0 { communities[[node]] } else { -1 });

    let (mut model, mut opt) = (Gcn::init(&mut rng), Optimizer::init(&mut rng));
    let (mut progress, mut losses) = (Progress::new(0..steps), Vec::new());
    for at in 0..steps {
        losses.push(step(&mut model, &mut opt, &edges, &x, &known)?);
        progress.update(at, losses[at]);
    }
    println!(
        "{}accuracy on all {nodes} nodes: {:.3}",
        plot::losses(&losses, 0),
        accuracy(&model, &edges, &x, &communities)?
    );
    Ok(())
}
