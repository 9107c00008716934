//! Builds a network whose depth and width come from the command line, compiles it at run time, and trains it.

mod support;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use support::progress::Progress;
use support::{Result, plot};
use tensor_dsl::prelude::*;
use tensor_dsl::{Module, Tensors};

const SOURCE: &str = "
    const DEPTH: usize = 1;
    const WIDTH: usize = 1;

    pub struct Net {
        first: Linear<2, WIDTH>,
        hidden: [Linear<WIDTH, WIDTH>; DEPTH],
        last: Linear<WIDTH, 3>,
    }

    /// The loss, and the share of points put in the right class.
    pub fn step(net: &mut Net, opt: &mut Adam<Net>, x: f32[B, 2], y: i64[B]) -> (f32, f32) {
        let mut h = net.first(x);
        for layer in net.hidden {
            h += layer(h.gelu());
        }
        let logits = net.last(h.gelu());
        let loss = logits.cross_entropy(y);
        opt.step(net, grad(loss, net), lr = 3e-3);
        (loss, ((logits.argmax(-1) == y) as f32).mean())
    }
";

/// Learns to tell three spirals apart. With `--features jit` the step is fused by Cranelift; without, it runs eagerly
#[derive(Parser)]
#[command(name = "any_shape")]
struct Arguments {
    /// How many hidden layers
    #[arg(long, value_name = "N", default_value_t = 3)]
    depth: usize,
    /// How many units in each
    #[arg(long, value_name = "N", default_value_t = 32)]
    width: usize,
    /// How many steps to train for
    #[arg(long, value_name = "N", default_value_t = 500)]
    steps: usize,
}

fn main() -> ExitCode {
    support::exit(train(&Arguments::parse()))
}

fn train(&Arguments { depth, width, steps }: &Arguments) -> Result {
    let started = Instant::now();
    let mut module = Module::parse(SOURCE)?;
    module.set_const("DEPTH", depth)?;
    module.set_const("WIDTH", width)?;
    let (step, mut executor) = (module.function("step")?, Executor::new());
    executor.prepare(&step)?;
    println!("compiled {depth} layers of {width} in {:.0?}", started.elapsed());

    let (mut arguments, mut results, mut rng) = (spirals(), Tensors::new(), Rng::seed(0));
    step.init("net", &mut arguments, &mut rng)?;
    step.init("opt", &mut arguments, &mut rng)?;
    let (mut progress, mut losses, mut right) = (Progress::new(0..steps), Vec::new(), 0.0);
    for at in 0..steps {
        step.call_into(&mut executor, &mut arguments, &mut results)?;
        losses.push(results.tensor::<f32>("out.0")?.item());
        right = results.tensor::<f32>("out.1")?.item();
        progress.update(at, losses[at]);
    }
    println!("{}training accuracy: {right:.3}", plot::losses(&losses, 0));
    Ok(())
}

/// The points `x` of three spiral arms, and the arm `y` of each.
fn spirals() -> Tensors {
    const POINTS: usize = 300;
    let coordinate = |at: usize| {
        let (point, axis) = (at / 2, at % 2);
        let radius = 0.2 + 2.0 * point as f32 / POINTS as f32;
        let angle = 3.0 * radius + std::f32::consts::TAU * (point % 3) as f32 / 3.0;
        radius * if axis == 0 { angle.cos() } else { angle.sin() }
    };
    let mut data = Tensors::new();
    data.insert("x", Tensor::from_fn([POINTS, 2], coordinate));
    data.insert("y", Tensor::from_fn([POINTS], |point| (point % 3) as i64));
    data
}
