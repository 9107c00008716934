//! Results that a careless order of rounding would spoil.

use tensor_runtime::{AnyTensor, Backend, Executor, Tensor};

use crate::{backends, call, elements, function, vector};

/// The floats that `body` gives on each backend, for `x` as a vector.
fn results(body: &str, x: &[f32]) -> Vec<(Backend, Vec<f32>)> {
    let f = function(&format!("pub fn f(x: f32[N]) -> _ {{ {body} }}"));
    let arguments: [(&str, AnyTensor); 1] = [("x", vector(x.iter().copied()))];
    let on = |backend| elements(&call(&f, &mut Executor::new().backend(backend), &arguments), "out").to_vec();
    backends().into_iter().map(|backend| (backend, on(backend))).collect()
}

#[test]
fn a_quotient_that_is_whole_is_exact() {
    let multiples: Vec<f32> = (1..200).map(|n| 41.0 * n as f32).collect();
    let expected: Vec<f32> = (1..200).map(|n| n as f32).collect();
    for body in ["(x / 41.0).floor()", "(x / x[0]).floor()", "x / x.min(0, true)"] {
        for (backend, found) in results(body, &multiples) {
            assert_eq!(found, expected, "{body} on {backend}");
        }
    }
}

#[test]
fn a_quotient_is_rounded_correctly() {
    let x: Vec<f32> = (-400..400).map(|n| 1.1f32.powi(n) * if n % 3 == 0 { -1.0 } else { 1.0 }).collect();
    let expected: Vec<f32> = x.iter().flat_map(|a| x.iter().map(move |b| a / b)).collect();
    for (backend, found) in results("x.unsqueeze(1) / x", &x) {
        assert!(found == expected, "on {backend}");
    }
}

#[test]
fn sine_and_cosine_are_accurate_however_far_from_zero() {
    let x: Vec<f32> = (-200..1200).map(|n| 1.075f32.powi(n) * if n % 3 == 0 { -1.0 } else { 1.0 }).collect();
    for (body, exact) in [("x.sin()", f64::sin as fn(f64) -> f64), ("x.cos()", f64::cos)] {
        for (backend, found) in results(body, &x) {
            for (&x, found) in x.iter().zip(found) {
                let expected = exact(x.into());
                assert!((f64::from(found) - expected).abs() <= 4e-7 * expected.abs(), "{body} of {x} on {backend}");
            }
        }
    }
}

#[test]
fn the_gradient_of_gelu_is_a_step_where_the_square_overflows() {
    for body in ["grad(x.gelu_tanh().sum(), x)", "grad(x.gelu().sum(), x)"] {
        for (backend, found) in results(body, &[1e13, 1e20, f32::MAX, -1e13, -1e20, f32::MIN]) {
            assert_eq!(found, [1.0, 1.0, 1.0, 0.0, 0.0, 0.0], "{body} on {backend}");
        }
    }
}

#[test]
fn equal_values_have_no_spread() {
    let rows = "let rows = x.unsqueeze(1).expand([N, 3001]);";
    for body in [
        "rows.layer_norm()",
        "rows.unsqueeze(1).group_norm(1)",
        "rows.std(1)",
        "rows.transpose(0, 1).var(0)",
        "grad(rows.std(1).sum(), rows)",
    ] {
        for (backend, found) in results(&format!("{rows} {body}"), &[0.1, -1000.1, 255.0, 3.3e9, 7.7e30, 1e-30]) {
            assert!(found.iter().all(|&value| value == 0.0), "{body} on {backend}");
        }
    }
}

#[test]
fn the_standard_deviation_is_right_where_the_squares_do_not_fit() {
    let body = "let spread = x.std(); cat([spread.unsqueeze(0), grad(spread, x)])";
    for (middle, step) in
        [(2.9e38, 1e37), (0.0, 3e38), (0.0, 1e20), (0.0, 1e18), (2.0, 1.0), (0.0, 1e-15), (0.0, 1e-30)]
    {
        for (backend, found) in results(body, &[middle - step, middle, middle + step]) {
            let errors = [found[0] / step - 1.0, found[1] + 0.5, found[2], found[3] - 0.5];
            assert!(errors.iter().all(|error| error.abs() < 1e-5), "{middle} ± {step} on {backend}: {found:?}");
        }
    }
    for (backend, found) in results(body, &[3e38; 3]) {
        assert_eq!(found, [0.0; 4], "on {backend}");
    }
}

#[test]
fn a_batch_of_equal_values_normalises_to_its_bias() {
    let f = function("pub fn f(norm: &mut BatchNorm<2>, x: f32[B, 2]) -> _ { norm.train(x, momentum = 1.0) }");
    let x = Tensor::from_fn([777, 2], |at| [1000.1f32, -0.3][at % 2]);
    let leaves = ["norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"];
    let mut arguments: Vec<_> = leaves.into_iter().zip([1f32, 0.5, 0.0, 0.0].map(|value| vector([value; 2]))).collect();
    arguments.push(("x", x.into()));
    for backend in backends() {
        let after = call(&f, &mut Executor::new().backend(backend), &arguments);
        assert!(elements::<f32>(&after, "out").iter().all(|&value| value == 0.5), "on {backend}");
        assert_eq!(elements::<f32>(&after, "norm.running_mean"), [1000.1, -0.3], "on {backend}");
    }
}

#[test]
fn long_sums_do_not_drift_and_keep_an_infinity() {
    for body in [
        "x.expand([2, 400000, N]).mean(1)[0]",
        "x.expand([400000, N]).mean(0)",
        "x.expand([400000, N]).cumsum(0)[-1] / 400000.0",
        "x.unsqueeze(1).expand([N, 8000000]).mean(1)",
    ] {
        for (backend, found) in results(body, &[0.1, f32::INFINITY]) {
            assert!((found[0] / 0.1 - 1.0).abs() < 6e-6 && found[1] == f32::INFINITY, "{body} on {backend}: {found:?}");
        }
    }
}

#[test]
fn uniform_numbers_stop_short_of_a_bound_known_at_run_time() {
    let body = "let mut rng = Rng { seed: 1, counter: 0 };
                let (up, down) = (rng.uniform([999], x[0], x[1]), rng.uniform([999], x[1], x[0]));
                stack([up.min(), up.max(), down.min(), down.max()])";
    for (backend, found) in results(body, &[1e7, 1e7 + 4.0]) {
        assert_eq!(found, [1e7, 1e7 + 3.0, 1e7 + 1.0, 1e7 + 4.0], "on {backend}");
    }
}
