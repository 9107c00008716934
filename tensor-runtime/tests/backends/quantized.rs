//! Quantised weights in programs, against the floats that the host makes of them.

use tensor_runtime::{AnyTensor, ErrorKind, Executor, Module, Quantization, Rng, Tensor, Tensors};

use super::{backends, call, elements, function, vector};

/// Between -1 and 1.
fn random(shape: &[usize], rng: &mut Rng) -> AnyTensor {
    Tensor::from_fn(shape, |_| rng.below(2001) as f32 / 1000.0 - 1.0).into()
}

/// The leaf of the argument `w` with its path, and the values that it stands for.
fn weights(quantization: Quantization, shape: [usize; 2], rng: &mut Rng) -> ((String, AnyTensor), Vec<f32>) {
    let mut tensors = Tensors::from_iter([("w", random(&shape, rng))]);
    tensors.quantize("w", quantization).unwrap();
    let leaf = tensors.iter().map(|(path, blocks)| (path.to_string(), blocks.clone())).next().unwrap();
    tensors.dequantize("w").unwrap();
    (leaf, elements(&tensors, "w").to_vec())
}

/// `a [m, k]` times `b [k, n]`, whose elements lie at these strides.
fn product(a: &AnyTensor, b: &[f32], [down, across]: [usize; 2], n: usize) -> Vec<f32> {
    let rows = a.typed::<f32>().unwrap().as_slice().chunks(a.shape()[1]);
    let sum = |row: &[f32], j: usize| row.iter().enumerate().map(|(at, x)| x * b[at * down + j * across]).sum::<f32>();
    rows.flat_map(|row| (0..n).map(move |j| sum(row, j))).collect()
}

#[track_caller]
fn assert_near(found: &[f32], expected: &[f32], tolerance: f32, case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "{case}: {found} at {at}, not {expected}");
    }
}

/// Rounding an input below 1 to eight bits moves it by at most 1/254. Over `k` weights that adds up as a random walk
/// does, and this is about six of its standard deviations.
fn rounding_error(k: usize) -> f32 {
    0.008 * (k as f32).sqrt()
}

#[test]
fn rows_products_and_gradients_are_those_of_the_floats() {
    let mut rng = Rng::seed(1);
    for &quantization in Quantization::ALL {
        let f = function(&format!(
            "pub fn f(w: {quantization}[N, K], x: f32[M, K], dy: f32[M, N], at: i32[I]) -> _ {{
                let y = x.linear(w);
                (y, vjp(y, x, dy), w[at], w[-1])
            }}"
        ));
        for [m, n, k] in [[1, 32, 256], [7, 149, 1024], [0, 3, 256]] {
            let ((path, blocks), w) = weights(quantization, [n, k], &mut rng);
            let (x, dy, at) = (random(&[m, k], &mut rng), random(&[m, n], &mut rng), [n - 1, 0, n / 2]);
            let (y, dx) = (product(&x, &w, [1, k], n), product(&dy, &w, [k, 1], k));
            let rows: Vec<f32> = at.iter().flat_map(|row| &w[row * k..][..k]).copied().collect();
            let arguments = [(&*path, blocks), ("x", x), ("dy", dy), ("at", vector(at.map(|row| row as i32)))];
            // Each size has shaders of its own, which take an emulated GPU seconds to compile.
            let is_on_gpus = matches!((quantization.name(), m), ("Q4_K" | "Q5_0" | "Q6_K", 7) | ("Q4_1" | "Q8_0", 1));
            for backend in backends().into_iter().filter(|backend| is_on_gpus || !backend.is_gpu()) {
                let results = call(&f, &mut Executor::new().backend(backend), &arguments);
                let case = format!("{quantization} on {backend}, {m} by {k} by {n}");
                assert_near(elements(&results, "out.0"), &y, rounding_error(k), &case);
                assert_near(elements(&results, "out.1"), &dx, 1e-4, &case);
                assert_eq!(elements::<f32>(&results, "out.2"), rows, "{case}");
                assert_eq!(elements::<f32>(&results, "out.3"), &rows[..k], "{case}");
            }
        }
    }
}

/// A user's own backend runs the definitions, and so does the oracle.
#[test]
fn the_definitions_agree_with_the_code_for_the_cpu() {
    use tensor_ir::evaluate::{Array, Element, evaluate_with};

    let mut rng = Rng::seed(2);
    for &quantization in Quantization::ALL {
        let text = format!("pub fn f(w: {quantization}[18, 256], x: f32[2, 256]) -> _ {{ (x.linear(w), w as f32) }}");
        let (((path, blocks), w), x) = (weights(quantization, [18, 256], &mut rng), random(&[2, 256], &mut rng));
        let array = |tensor: &AnyTensor, elements| Array { shape: tensor.shape().to_vec(), elements };
        let inputs = [
            array(&blocks, blocks.as_bytes().iter().map(|&byte| Element::Int(byte.into())).collect()),
            array(&x, x.typed::<f32>().unwrap().as_slice().iter().map(|&x| Element::Float(x.into())).collect()),
        ];
        let module = tensor_ir::elaborate::Module::from_text("f", &text, &mut tensor_ir::elaborate::NoFiles);
        let graph = module.function("f").unwrap().unwrap().function.unwrap();
        let rounding = &mut |value: f64| f64::from(value as f32);
        let outputs = evaluate_with(&graph, &inputs, &[], rounding).unwrap().outputs;
        let floats = |array: &Array| array.elements.iter().map(|element| element.float() as f32).collect::<Vec<_>>();
        let results = call(&function(&text), &mut Executor::new(), &[(&path, blocks), ("x", x)]);
        assert_near(elements(&results, "out.0"), &floats(&outputs[0]), 1e-4, quantization.name());
        assert_eq!(floats(&outputs[1]), w, "{quantization}");
    }
}

#[test]
fn transformations_pass_through_a_quantised_product() {
    let f = function(
        "pub fn f(w: Q8_0[32, 32], x: f32[5, 32]) -> _ {
            let (y, floats) = (x.linear(w), w as f32);
            let mapped = vmap(x, |row| row.linear(w)) - y;
            let looped = scan(0.0, x, |carry, row| (carry, row.linear(w))).1 - y;
            let bent = |w| grad(grad(x.linear(w).square().sum(), x).sum(), x);
            (mapped, looped, jvp(y, x, x) - y, (bent(w) - bent(floats)) / bent(floats).abs().max())
        }",
    );
    let mut rng = Rng::seed(3);
    let ((path, blocks), _) = weights(Quantization::Q8_0, [32, 32], &mut rng);
    let arguments = [(&*path, blocks), ("x", random(&[5, 32], &mut rng))];
    for backend in backends() {
        let results = call(&f, &mut Executor::new().backend(backend), &arguments);
        for (name, tolerance) in [("out.0", 1e-5), ("out.1", 1e-5), ("out.2", 1e-5), ("out.3", 0.02)] {
            assert_near(elements(&results, name), &[0.0; 160], tolerance, &format!("{name} on {backend}"));
        }
    }
}

#[test]
fn weights_are_never_expanded_and_an_input_is_rounded_once() {
    let f = function(
        "pub fn f(m: &(Embedding<512, 256, Q4_0>, Linear<256, 512, E = Q4_0>), at: i64[2]) -> _ {
            let x = m.0(at);
            grad((m.1(x) * x.linear(m.0.weight)).sum(), x)
        }",
    );
    let mut arguments = Tensors::from_iter([("at", vector([3i64, 511]))]);
    f.init("m", &mut arguments, &mut Rng::seed(4)).unwrap();
    for backend in backends() {
        let mut executor = Executor::new().backend(backend);
        arguments.iter().for_each(|(_, leaf)| executor.bind_tensor(leaf));
        let mut results = Tensors::new();
        let profile = executor.profile(&f, |executor| f.call_into(executor, &mut arguments, &mut results)).unwrap();
        assert!(elements::<f32>(&results, "out").iter().all(|x| x.is_finite() && *x != 0.0), "{backend}");
        assert!(executor.workspace_bytes() < 32 << 10, "{backend}: {}", executor.workspace_bytes());
        let roundings = profile.launches.iter().filter(|launch| launch.kind == "round_to_bytes").count();
        assert_eq!(roundings, usize::from(!backend.is_gpu()), "{backend}");
    }
}

#[test]
fn a_nan_in_the_input_reaches_its_row_alone() {
    let f = function("pub fn f(w: Q4_K[16, 256], x: f32[5, 256]) -> _ { x.linear(w) }");
    let ((path, blocks), _) = weights(Quantization::Q4_K, [16, 256], &mut Rng::seed(5));
    let x = Tensor::from_fn([5, 256], |at| if at == 300 { f32::NAN } else { f32::from(at >= 768) });
    for backend in backends() {
        let results =
            call(&f, &mut Executor::new().backend(backend), &[(&path, blocks.clone()), ("x", x.clone().into())]);
        for (at, y) in elements::<f32>(&results, "out").iter().enumerate() {
            assert_eq!((y.is_nan(), *y == 0.0), (at / 16 == 1, matches!(at / 16, 0 | 2)), "{backend}: {y} at {at}");
        }
    }
}

#[test]
fn wrong_uses_are_refused() {
    let f = function("pub fn f(w: Q8_0[4, 32], at: i64[N]) -> _ { w[at] }");
    let ((path, blocks), _) = weights(Quantization::Q8_0, [4, 32], &mut Rng::seed(6));
    for (backend, at) in backends().into_iter().flat_map(|backend| [(backend, 4i64), (backend, -1)]) {
        let mut arguments = Tensors::from_iter([(&*path, blocks.clone()), ("at", vector([0, at]))]);
        let error = f.call_into(&mut Executor::new().backend(backend), &mut arguments, &mut Tensors::new());
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Index);
    }
    for (text, words) in [
        ("pub fn f(w: Q4_K[4, 64]) {}", "whole blocks of 256 elements, so it cannot have 64"),
        ("pub fn f(w: &Conv2d<32, 32, 1, E = Q8_0>) {}", "`Q8_0` is for matrices"),
        (
            "pub fn f(w: Q8_0[4, 32], x: f32[64]) -> _ { x.linear(w) }",
            "has 64 features, but the weight [4, 32] takes 32",
        ),
        ("pub fn f(w: Q8_0[4, 32]) -> _ { w * 2.0 }", "found Q8_0[4, 32]; quantised weights serve in `linear`"),
        ("pub fn f(w: (Q8_0[4, 32], i64)) -> _ { w + w }", "at the leaf `0`: expected a tensor, found Q8_0[4, 32]"),
        ("pub fn f(w: Q8_0[4, 32]) -> _ { w[0, 1] }", "indexed by whole rows"),
        ("pub fn f(w: f32[4, 32]) -> _ { w as Q8_0 }", "cannot make quantised weights"),
        ("fn g(w: Q4_0[A, B]) {} pub fn f(w: Q8_0[4, 32]) { g(w) }", "must be Q4_0[A, B], but is Q8_0[4, 32]"),
    ] {
        let error = Module::parse(text).and_then(|module| module.check()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
