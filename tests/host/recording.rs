//! Gradients of plain Rust code.

use std::thread;

use tensor_dsl::prelude::*;
use tensor_dsl::{ErrorKind, no_grad};

use crate::{assert_refused, heap};

tensor! {
    pub struct Mlp {
        fc1: Linear<6, 300>,
        fc2: Linear<300, 3>,
    }

    pub fn train(model: &mut Mlp, x: f32[B, 6], y: i64[B]) -> f32 {
        let loss = model.fc2(model.fc1(x).gelu()).cross_entropy(y);
        sgd(model, grad(loss, model), lr = 0.1);
        loss
    }

    pub fn logits(model: &Mlp, x: f32[B, 6]) -> f32[B, 3] {
        model.fc2(model.fc1(x).gelu())
    }

    pub fn double(x: &mut f32[N]) {
        *x *= 2.0;
    }

    pub fn energy(x: f32[N]) -> f32 {
        x.square().sum()
    }

    /// Its gradient depends on a view, a size and the state before the call.
    pub fn scale_and_count(x: f32[N], by: f32[N], calls: &mut f32, shift: usize) -> (f32[N], i64, f32) {
        *calls += 1.0;
        (x * by * (*calls + shift as f32), x.argmax(), x.sum())
    }
}

fn batch() -> (Tensor, Tensor<i64>) {
    (Tensor::normal([16, 6], &mut Rng::seed(1)), Tensor::from_fn([16], |at| at as i64 % 3))
}

fn by_operators(model: &Mlp, x: &Tensor) -> Tensor {
    x.linear_with(&model.fc1.weight, &model.fc1.bias).gelu().linear_with(&model.fc2.weight, &model.fc2.bias)
}

fn step(model: &mut Mlp, (x, y): &(Tensor, Tensor<i64>), forward: fn(&Mlp, &Tensor) -> Tensor) -> f32 {
    let loss = forward(model, x).cross_entropy(y);
    loss.backward().unwrap();
    let _guard = no_grad();
    for weights in [&mut model.fc1.weight, &mut model.fc1.bias, &mut model.fc2.weight, &mut model.fc2.bias] {
        *weights -= 0.1 * weights.grad().unwrap();
    }
    model.clear_grad();
    loss.item()
}

#[test]
fn operators_and_a_fused_step_follow_the_losses_of_their_twin() {
    for forward in [by_operators, |model: &Mlp, x: &Tensor| logits(model, x).unwrap()] {
        let (mut twin, batch) = (Mlp::init(&mut Rng::seed(0)), batch());
        let mut model = twin.clone().require_grad();
        let losses =
            [(); 20].map(|()| (step(&mut model, &batch, forward), train(&mut twin, &batch.0, &batch.1).unwrap()));
        assert!(losses.iter().all(|(ours, twins)| (ours - twins).abs() < 1e-5), "{losses:?}");
        assert!(losses[19].0 < 0.8 * losses[0].0);
    }
}

#[test]
fn a_steady_loop_allocates_no_tensor_memory() {
    let (mut model, batch) = (Mlp::init(&mut Rng::seed(0)).require_grad(), batch());
    let mut steps = || (0..3).for_each(|_| assert!(step(&mut model, &batch, by_operators) > 0.0));
    steps();
    let used = heap::measure(steps);
    assert!(used.held == 0 && used.largest < 300 * size_of::<f32>(), "{used:?}");
}

#[test]
fn gradients_accumulate_until_cleared() {
    let (x, unused) = (Tensor::from([1.0f32, 2.0]).require_grad(), Tensor::scalar(0.0f32).require_grad());
    let y = &x * &x + x.reshape([2, 1]).sum() + x.detach();
    y.sum().backward().unwrap();
    assert_eq!((x.grad(), unused.grad(), y.grad()), (Some(Tensor::from([4.0, 6.0])), None, None));
    y.sum().backward().unwrap();
    assert_eq!(x.grad(), Some(Tensor::from([8.0, 12.0])));
    x.clear_grad();
    x.unbind()[1].backward().unwrap();
    assert_eq!(x.grad(), Some(Tensor::from([0.0, 1.0])));
}

#[test]
fn gradients_are_f32_and_pass_through_casts() {
    let x = Tensor::<bf16>::ones([2]).require_grad();
    (x.cast::<f32>() * 1.001).cast::<f16>().sum().backward().unwrap();
    assert_eq!(x.grad(), Some(Tensor::from([1.001, 1.001])));
    assert!(!x.cast::<i32>().cast::<f32>().requires_grad());
}

#[test]
fn a_step_keeps_its_inputs_as_they_were() {
    let (x, mut by, mut calls) = (Tensor::from([1.0f32, 2.0]).require_grad(), [3.0, 5.0], 0.0);
    let (scaled, ..) = scale_and_count(&x, &by, &mut calls, 9).unwrap();
    by.fill(0.0);
    let mut factor = Tensor::scalar(2.0f32);
    let y = scaled.sum() * &factor;
    factor[[]] = 0.0;
    y.backward().unwrap();
    assert_eq!((x.grad(), calls), (Some(Tensor::from([60.0, 100.0])), 1.0));
}

#[test]
fn a_scalar_result_is_recorded_when_it_is_written_into_a_tensor() {
    let (x, mut loss) = (Tensor::from([1.0f32, 2.0]).require_grad(), Tensor::default());
    energy_into(&mut Executor::new(), &x, &mut loss).and_then(|()| loss.backward()).unwrap();
    assert_eq!((loss.item(), x.grad()), (5.0, Some(Tensor::from([2.0, 4.0]))));
}

#[test]
fn dropout_passes_gradients_where_it_passed_values() {
    let x = Tensor::<f32>::ones([64]).require_grad();
    let y = x.dropout(0.5, &mut Rng::seed(2));
    y.sum().backward().unwrap();
    assert_eq!(x.grad(), Some(y));
}

#[test]
fn the_guard_is_scoped_and_belongs_to_its_thread() {
    let x = Tensor::scalar(1.0f32).require_grad();
    let (outer, inner) = (no_grad(), no_grad());
    drop(outer);
    assert_refused(x.exp().backward(), ErrorKind::Gradient, &["nothing was recorded"]);
    assert!(thread::scope(|scope| scope.spawn(|| x.exp().requires_grad()).join().unwrap()));
    drop(inner);
    assert!(x.exp().requires_grad());
}

#[test]
fn what_would_give_a_wrong_gradient_is_refused() {
    let x = Tensor::<f32>::ones([2]).require_grad();
    assert_refused(x.exp().backward(), ErrorKind::Gradient, &["scalar", "[2]"]);
    assert_refused(x.clone().into_shape([2, 1]), ErrorKind::Gradient, &["`reshape`"]);
    assert_refused(double(&mut x.exp()), ErrorKind::Gradient, &["`detach`"]);
    assert!(std::panic::catch_unwind(|| x.exp()[[0]] = 0.0).is_err());
    assert!(
        std::panic::catch_unwind(|| {
            let mut x = x.clone();
            x -= 1.0;
        })
        .is_err()
    );
}

/// `cargo bench --bench host` runs a million steps; a recursive drop overflows this stack within a thousand.
#[test]
fn a_long_chain_runs_backward_and_drops_in_a_small_stack() {
    let chain = |length: usize| {
        let x = Tensor::scalar(0.0f32).require_grad();
        (0..length).fold(x.clone(), |y, _| y + &x).backward().unwrap();
        assert_eq!(x.grad().unwrap().item(), (length + 1) as f32);
    };
    let chains = move || {
        chain(2000);
        assert_eq!(heap::measure(|| chain(30_000)).held, 0);
    };
    thread::Builder::new().stack_size(256 << 10).spawn(chains).unwrap().join().unwrap();
}
