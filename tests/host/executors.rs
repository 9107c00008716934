//! Calls on executors: checks on entry, memory, threads, binding and the profile.

use std::thread;

use tensor_dsl::prelude::*;
use tensor_dsl::{ErrorKind, Pass};

use crate::{RUN_TIME_BACKENDS, assert_refused, heap};

tensor! {
    pub struct Scaled {
        weight: f32[96, 80] = uniform(-1.0, 1.0),
        scale: f32[80] = uniform(0.5, 1.5),
        plain: f32[80, 64] = uniform(-1.0, 1.0),
    }

    pub fn scaled(model: &Scaled, x: f32[B, 96]) -> f32[B, 64] {
        x.matmul(model.weight * model.scale.sqrt()).tanh().matmul(model.plain)
    }

    pub fn count(counts: &mut f32[4], calls: &mut i64, indices: i64[N], weights: f32[N]) {
        *calls += 1;
        *counts = counts.index_add(0, indices, weights);
    }

    pub fn window(x: f32[N], start: usize) -> f32[2] {
        x.narrow(0, start, 2)
    }

    pub fn square_grid(side: usize) -> f32[side, side, side] {
        ones([side, side, side])
    }

    pub fn signs(x: f32[N]) -> (bool[N], f32[N]) {
        (x > 0.0, x.sign())
    }

    pub fn spoiled(x: f32[N]) -> f32 {
        let shifted = x - 1.0;
        let logarithm = shifted.log();
        logarithm.sum()
    }
}

fn rows(count: usize) -> Tensor {
    Tensor::from_fn([count, 96], |at| (at % 17) as f32 / 64.0 - 0.125)
}

fn model() -> Scaled {
    Scaled::init(&mut Rng::seed(0))
}

#[track_caller]
fn assert_close(a: &Tensor, b: &Tensor) {
    assert_eq!(a.shape(), b.shape());
    assert!(a.as_slice().iter().zip(b.as_slice()).all(|(a, b)| (a - b).abs() < 1e-4), "{a}\n{b}");
}

#[test]
fn an_output_grows_back_into_its_own_memory() {
    let lent = Vec::leak(vec![0.0; 3]);
    let (start, mut executor) = (lent.as_ptr(), Executor::new().threads(1));
    let (mut truths, mut numbers) = (Tensor::default(), Tensor::from_static_mut(lent, [3]).unwrap());
    let starts = [&[1.0, -2.0, 3.0][..], &[-1.0], &[-1.0, 2.0, 3.0]].map(|x| {
        signs_into(&mut executor, x, (&mut truths, &mut numbers)).unwrap();
        (truths.as_slice().as_ptr(), numbers.as_slice().as_ptr())
    });
    assert_eq!(starts, [(starts[0].0, start); 3]);
    assert_eq!((truths.as_slice(), numbers.as_slice()), (&[false, true, true][..], &[-1.0, 1.0, 1.0][..]));
}

#[test]
fn a_refusal_gives_the_shapes_and_sizes() {
    let wrong = Tensor::<f32>::zeros([3, 95]);
    assert_refused(scaled(&model(), &wrong), ErrorKind::Shape, &["`x` of `scaled`", "[B, 96]", "B = 3", "[3, 95]"]);
    assert_refused(scaled(&model(), &[0.0; 96]), ErrorKind::Shape, &["[B, 96]", "it is [96]"]);
    assert_refused(window(&[1.0, 2.0, 3.0], 2), ErrorKind::Shape, &["N = 3", "start = 2", "executors.rs"]);
    assert_eq!(window(&[1.0, 2.0, 3.0], 1).unwrap().as_slice(), [2.0, 3.0]);
    let mut small = [[0.0; 64]; 2];
    let outcome = scaled_into(&mut Executor::new(), &model(), &rows(3), &mut small);
    assert_refused(outcome, ErrorKind::Shape, &["`out`", "[3, 64]", "[2, 64]"]);
}

#[test]
fn a_refused_shape_is_refused_again() {
    let (mut executor, x) = (Executor::new(), [1.0, 2.0, 3.0]);
    let accepted = [0, 2, 2, 1, usize::MAX, usize::MAX, 1].map(|start| window_on(&mut executor, &x, start).is_ok());
    assert_eq!(accepted, [true, false, false, true, false, false, true]);
}

#[test]
fn sizes_that_overflow_or_exhaust_memory_are_errors() {
    assert_refused(square_grid(1 << 30), ErrorKind::Memory, &["too large"]);
    assert_refused(square_grid(1 << 18), ErrorKind::Memory, &["cannot allocate"]);
    assert_eq!(square_grid(0).unwrap().shape(), [0, 0, 0]);
}

#[test]
fn a_refused_call_changes_no_argument() {
    let (mut counts, mut calls) = ([0.0; 4], 0);
    count(&mut counts, &mut calls, &[1, 3], &[1.0, 2.0]).unwrap();
    assert_refused(count(&mut counts, &mut calls, &[0, 4], &[1.0, 1.0]), ErrorKind::Index, &["index 4", "0..4"]);
    assert_refused(count(&mut counts, &mut calls, &[0, 1], &[1.0]), ErrorKind::Shape, &["`weights`"]);
    assert_eq!((counts, calls), ([0.0, 1.0, 0.0, 2.0], 1));
}

#[test]
fn nothing_is_allocated_after_the_largest_shape() {
    let (model, inputs) = (model(), [70, 1, 33, 0, 70].map(rows));
    for &backend in RUN_TIME_BACKENDS {
        let (mut executor, mut out) = (Executor::new().backend(backend).threads(1), Tensor::default());
        scaled_into(&mut executor, &model, &inputs[0], &mut out).unwrap();
        let calls = || inputs.iter().for_each(|x| scaled_into(&mut executor, &model, x, &mut out).unwrap());
        assert_eq!(heap::measure(calls).allocations, 0);
    }
}

#[test]
fn a_bound_model_is_prepared_once_and_never_stale() {
    let (mut model, x, mut executor) = (model(), rows(48), Executor::new());
    executor.bind(&model);
    for count in [48, 48, 5, 200, 48] {
        assert_close(&scaled_on(&mut executor, &model, &rows(count)).unwrap(), &scaled(&model, &rows(count)).unwrap());
        window_on(&mut executor, &[0.0; 4], 1).unwrap();
    }
    let idle = |executor: &mut Executor, model: &Scaled| {
        let profile = executor.profile(scaled_function(), |executor| scaled_on(executor, model, &x).map(drop)).unwrap();
        profile.launches.iter().filter(|launch| launch.time.is_zero()).count()
    };
    assert!(idle(&mut executor, &model) > 0, "the launches that read only weights are skipped");

    let (before, original) = (scaled_on(&mut executor, &model, &x).unwrap(), model.clone());
    model.scale[[0]] = 9.0;
    model.plain[[1, 1]] = 9.0;
    assert_close(&scaled_on(&mut executor, &model, &x).unwrap(), &scaled(&model, &x).unwrap());
    assert_eq!(idle(&mut executor, &model), 0);
    assert_eq!(scaled_on(&mut executor, &original, &x).unwrap(), before);

    executor.bind(&model);
    for model in [&model, &original, &model] {
        assert_close(&scaled_on(&mut executor, model, &x).unwrap(), &scaled(model, &x).unwrap());
    }
}

#[test]
fn any_arrangement_of_threads_gives_the_same_bits() {
    let (model, x) = (model(), rows(256));
    let expected = scaled_on(&mut Executor::new().threads(1), &model, &x).unwrap();
    let check = || (0..5).for_each(|_| assert_eq!(scaled(&model, &x).unwrap(), expected));
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(check))));
    for threads in [1, 2, 8] {
        let pool = rayon_core::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(check);
        pool.scope(|scope| (0..8).for_each(|_| scope.spawn(|_| check())));
    }
    assert_eq!(scaled_on(&mut Executor::new().threads(8), &model, &x).unwrap(), expected);
}

#[test]
fn each_pass_can_be_switched_off() {
    let (model, x) = (model(), rows(3));
    for &pass in Pass::ALL {
        assert_close(&scaled_on(&mut Executor::new().without(pass), &model, &x).unwrap(), &scaled(&model, &x).unwrap());
    }
}

#[test]
fn the_checking_mode_names_the_line_of_the_first_nan() {
    let line = include_str!("executors.rs").lines().position(|line| line.contains("shifted.log()")).unwrap() + 1;
    assert!(spoiled(&[2.0, 0.0]).unwrap().is_nan());
    let before = Executor::new().check_finite(true).make_default();
    assert_refused(spoiled(&[2.0, 0.0]), ErrorKind::NotFinite, &["NaN", &format!("executors.rs:{line}:")]);
    assert_eq!(spoiled(&[2.0, 2.0]).unwrap(), 0.0);
    before.make_default();
}

#[test]
fn a_profile_counts_each_launchs_arithmetic() {
    let (model, x, mut executor) = (model(), rows(10), Executor::new());
    let calls = |executor: &mut Executor| (0..3).try_for_each(|_| scaled_on(executor, &model, &x).map(drop));
    let profile = executor.profile(scaled_function(), calls).unwrap();
    let last = profile.launches.last().unwrap();
    assert_eq!((profile.calls, last.kind, last.flops), (3, "product", 2 * 10 * 80 * 64));
    assert!(last.lines.iter().all(|(file, _)| file.ends_with("executors.rs")) && !last.lines.is_empty());
    assert_refused(executor.profile(window_function(), calls), ErrorKind::Name, &["`window` was not called"]);
}
