//! What the Rust side costs: `cargo bench --bench host [-- FILTER]`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use tensor_dsl::prelude::*;
use tensor_dsl::{Format, Module, Result, Stage, Tensors, no_grad};

tensor! {
    pub struct Policy {
        fc1: Linear<24, 64>,
        fc2: Linear<64, 64>,
        fc3: Linear<64, 6>,
    }

    pub fn policy(model: &Policy, x: f32[1, 24]) -> f32[1, 6] {
        model.fc3(model.fc2(model.fc1(x).elu()).elu()).tanh()
    }

    pub struct Mlp {
        fc1: Linear<784, 256>,
        fc2: Linear<256, 10>,
    }

    pub type Optimizer = AdamW<Mlp>;

    pub fn train(model: &mut Mlp, opt: &mut Optimizer, x: f32[B, 784], y: i64[B]) -> f32 {
        let loss = model.fc2(model.fc1(x).relu()).cross_entropy(y);
        opt.step(model, grad(loss, model), lr = 1e-4);
        loss
    }
}

/// That of the workload `mlp_step`.
const BATCH: usize = 128;

/// The median of 21 samples, each the mean of `calls` calls.
fn time(calls: u32, mut call: impl FnMut() -> Result<()>) -> Result<Duration> {
    let sample = |_| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call()).map(|()| start.elapsed() / calls)
    };
    let mut samples = (0..21).map(sample).collect::<Result<Vec<_>>>()?;
    samples.sort();
    Ok(samples[10])
}

/// An entry of this process's status, where the system tells it.
fn status(entry: &str) -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix(entry)).unwrap_or("unknown").trim().into()
}

fn resident() -> String {
    status("VmRSS:")
}

fn batch(rows: usize, rng: &mut Rng) -> (Tensor, Tensor<i64>) {
    (Tensor::normal([rows, 784], rng), Tensor::from_fn([rows], |_| rng.below(10) as i64))
}

fn small_calls() -> Result<String> {
    let (model, mut executor, mut out) = (Policy::init(&mut Rng::seed(0)), Executor::new(), [[0.0; 6]]);
    executor.bind(&model);
    let bound = time(10_000, || policy_into(&mut executor, &model, black_box(&[[0.5; 24]]), &mut out))?;
    let plain = time(10_000, || policy(&model, black_box(&[[0.5; 24]])).map(drop))?;
    let four = Tensor::<f32>::ones([4]);
    let add = time(10_000, || black_box(&four).try_add(&four).map(drop))?;
    Ok(format!("`policy` {bound:?} with its model bound and {plain:?} as a plain call; adding 4 elements {add:?}"))
}

/// AdamW, one operator at a time, as eager PyTorch does it.
fn update(weights: &mut Tensor, (m, v): &mut (Tensor, Tensor), step: i32) {
    let gradient = weights.grad().unwrap_or_default();
    *m = m.lerp(&gradient, 0.1);
    *v = v.lerp(gradient.square(), 0.001);
    let scale = v.sqrt() / (1.0 - 0.999f32.powi(step)).sqrt() + 1e-8;
    *weights *= 1.0 - 1e-4 * 0.01;
    *weights -= &*m / scale * (1e-4 / (1.0 - 0.9f32.powi(step)));
    weights.clear_grad();
}

fn define_by_run() -> Result<String> {
    let mut rng = Rng::seed(0);
    let (mut twin, mut opt, (x, y)) = (Mlp::init(&mut rng), Optimizer::init(&mut rng), batch(BATCH, &mut rng));
    let (mut model, mut step, mut losses) = (twin.clone().require_grad(), 0, [0.0; 2]);
    let mut moments = model
        .leaves()
        .iter()
        .map(|(_, leaf)| Tensor::zeros(leaf.shape()))
        .map(|zeros| (zeros.clone(), zeros))
        .collect::<Vec<_>>();
    let by_run = time(20, || {
        let hidden = x.linear_with(&model.fc1.weight, &model.fc1.bias).relu();
        let loss = hidden.linear_with(&model.fc2.weight, &model.fc2.bias).cross_entropy(&y);
        loss.backward()?;
        let _guard = no_grad();
        (step, losses[0]) = (step + 1, loss.item());
        let mut leaves = model.leaves_mut().into_iter().zip(&mut moments);
        leaves.try_for_each(|((_, leaf), moments)| leaf.typed_mut().map(|weights| update(weights, moments, step)))
    })?;
    let fused = time(20, || train(&mut twin, &mut opt, &x, &y).map(|loss| losses[1] = loss))?;
    Ok(format!("an MLP's step {by_run:.2?} by operators and {fused:.2?} fused; the last losses are {losses:?}"))
}

fn long_chain() -> Result<String> {
    let (x, start) = (Tensor::scalar(1.0f32).require_grad(), Instant::now());
    let chain = || (0..1_000_000).fold(x.clone(), |y, _| y + &x).backward().map(|()| resident());
    let (first, second, gradient) = (chain()?, chain()?, x.grad().unwrap_or_default());
    Ok(format!("two of a million steps take {:.1?}, leave {first} and {second}, and give {gradient}", start.elapsed()))
}

/// From text to emitted Rust, the best of three times.
fn compile(source: &str, name: &str) -> Result<Duration> {
    let once = |_| {
        let start = Instant::now();
        Module::parse(source)?.function(name)?.dump(Stage::Rust, Format::Text).map(|_| start.elapsed())
    };
    (0..3).map(once).try_fold(Duration::MAX, |best, time| Ok(best.min(time?)))
}

/// It comes first, since the peak is the whole process's.
fn deep_models() -> Result<String> {
    let at = |layers: usize| {
        let source = include_str!("workloads/gpt.tensor").replace("128, 4, 4>", &format!("128, 4, {layers}>"));
        Ok(format!("{layers} layers {:.0?} and {}", compile(&source, "gpt_step")?, status("VmHWM:")))
    };
    Ok(format!("compiling a GPT's step takes, for {}", [at(12)?, at(30)?, at(60)?, at(120)?].join("; ")))
}

fn long_scans() -> Result<String> {
    let at = |steps: usize| {
        let body = "grad(scan(zeros([8]), x, |h, x| ((w.matmul(h) + x).tanh(), ())).0.sum(), w)";
        compile(&format!("pub fn f(w: f32[8, 8], x: f32[{steps}, 8]) -> _ {{ {body} }}"), "f")
    };
    Ok(format!("a gradient compiles in {:.2?} through 10 steps and in {:.2?} through 10,000", at(10)?, at(10_000)?))
}

fn many_programs() -> Result<String> {
    let mut arguments = Tensors::from_iter([("x", Tensor::<f32>::ones([100]))]);
    let mut after = |mut programs: std::ops::Range<usize>| {
        let source = |number| format!("pub fn f(x: f32[N]) -> f32 {{ (x * {number}.0).tanh().sum() }}");
        programs
            .try_for_each(|number| Module::parse(&source(number))?.function("f")?.call(&mut arguments).map(drop))?;
        Ok(resident())
    };
    Ok(format!("{} resident after 1,000 and {} after 10,000", after(0..1000)?, after(1000..10_000)?))
}

fn changing_batches() -> Result<String> {
    let mut rng = Rng::seed(0);
    let (mut model, mut opt, (x, y)) = (Mlp::init(&mut rng), Optimizer::init(&mut rng), batch(8, &mut rng));
    let mut after = |steps: usize| {
        for rows in (0..steps).map(|_| 1 + rng.below(8)) {
            train(&mut model, &mut opt, &x.view().rows(..rows)?, &y.view().rows(..rows)?)?;
        }
        Ok(resident())
    };
    Ok(format!("{} resident after 1,000 steps and {} after 100,000", after(1000)?, after(99_000)?))
}

fn many_threads() -> Result<String> {
    let mut rng = Rng::seed(0);
    let (mut model, mut opt, (x, y)) = (Mlp::init(&mut rng), Optimizer::init(&mut rng), batch(BATCH, &mut rng));
    let mut on = |threads| {
        let pool = rayon_core::ThreadPoolBuilder::new().num_threads(threads).build().expect("the threads start");
        pool.install(|| time(20, || train(&mut model, &mut opt, &x, &y).map(drop)))
    };
    Ok(format!("an MLP's step takes {:.0?} on 1, {:.0?} on 2 and {:.0?} on 8", on(1)?, on(2)?, on(8)?))
}

fn main() -> Result<()> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let parts = [
        ("depth", deep_models as fn() -> _),
        ("scans", long_scans),
        ("calls", small_calls),
        ("define-by-run", define_by_run),
        ("threads", many_threads),
        ("programs", many_programs),
        ("batches", changing_batches),
        ("chains", long_chain),
    ];
    for (name, part) in parts.into_iter().filter(|(name, _)| name.contains(&filter)) {
        println!("{name}: {}", part()?);
    }
    Ok(())
}
