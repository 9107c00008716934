//! The code for linear algebra and Fourier transforms, by what its results must satisfy.

use tensor_runtime::{Executor, Rng, Tensor};

use crate::{backends, call, elements, function};

/// Each result of `body` must be near 0 on each backend, for an `a: f32[B, N, N]` and a `b: f32[B, N, M]` of each size.
fn vanishes(body: &str, sizes: &[[usize; 3]]) {
    let f = function(&format!("pub fn f(a: f32[B, N, N], b: f32[B, N, M]) -> _ {{ {body} }}"));
    let check = |executor: &mut Executor, [batches, n, m]: [usize; 3]| {
        let mut rng = Rng::seed(0);
        let mut draw = |columns| Tensor::from_fn([batches, n, columns], |_| rng.below(2001) as f32 / 1000.0 - 1.0);
        let results = call(&f, executor, &[("a", draw(n).into()), ("b", draw(m).into())]);
        for (name, _) in results.iter().filter(|(name, _)| name.starts_with("out")) {
            let wrong = elements::<f32>(&results, name).iter().find(|x| x.is_nan() || x.abs() > 1e-4);
            assert_eq!(wrong, None, "`{name}` at {batches} by {n} by {m}");
        }
    };
    for backend in backends() {
        let mut executor = Executor::new().backend(backend);
        // An emulated GPU takes long over the largest size, which only the host's code needs.
        sizes[..sizes.len() - usize::from(backend.is_gpu())].iter().for_each(|&size| check(&mut executor, size));
    }
}

#[test]
#[cfg_attr(not(feature = "linalg"), ignore = "needs the feature `linalg`")]
fn systems_are_solved() {
    let body = "
        let a = a / N as f32 + 2.0 * eye(N);
        let (general, symmetric) = (a.flip(1), a + a.transpose(1, 2));
        let (factor, (sign, size)) = (symmetric.cholesky(), symmetric.flip(1).slogdet());
        (
            general.matmul(general.solve(b)) - b,
            general.transpose(1, 2).matmul(vjp(general.solve(b), b, b)) - b,
            a.triu().matmul(a.solve_triangular(b.flip(2), upper = true)) - b.flip(2),
            (a[..B.min(1)].sum(0).tril(-1) + eye(N)).matmul(a[..B.min(1)].sum(0).solve_triangular(b, false, true)) - b,
            factor.matmul(factor.transpose(1, 2)) - symmetric,
            factor.triu(1),
            (size - 2.0 * factor.diagonal(0, 1, 2).log().sum(1)) / (N + 1) as f32,
            sign - (1 - 2 * (N / 2 % 2)) as f32,
        )";
    vanishes(body, &[[2, 3, 2], [0, 3, 2], [2, 0, 2], [3, 1, 0], [1, 150, 600]]);
}

#[test]
#[cfg_attr(not(feature = "linalg"), ignore = "needs the feature `linalg`")]
fn a_bad_matrix_spoils_only_its_own_result() {
    let body = "
        let is_bad = (arange(B) == 1).reshape([B, 1, 1]);
        let a = select(is_bad & (arange(N) == N / 2), 0.0, (a + a.transpose(1, 2)) / N as f32 + 3.0 * eye(N));
        let wrong = |x| (x.is_nan() != is_bad) as f32;
        let size = a.slogdet().1.reshape([B, 1, 1]);
        (wrong(a.cholesky()), wrong(a.solve(b)), wrong(a.solve_triangular(b, true)), ((size == -INFINITY) != is_bad) as f32)";
    vanishes(body, &[[3, 3, 2], [3, 150, 300]]);
}

#[test]
#[cfg_attr(not(feature = "fft"), ignore = "needs the feature `fft`")]
fn transforms_are_sums_of_waves() {
    let body = "
        let angles = (arange(M).outer(arange(M)) % M) as f32 * (2.0 * PI / M as f32);
        let (c, ((re, im), scale)) = (b.flip(1), (fft(b, b.flip(1)), (M as f32).rsqrt()));
        (
            (re - b.matmul(angles.cos()) - c.matmul(angles.sin())) * scale,
            (im - c.matmul(angles.cos()) + b.matmul(angles.sin())) * scale,
            irfft(b.rfft().0, b.rfft().1, M) - b,
        )";
    vanishes(body, &[[1, 2, 6], [2, 0, 4], [1, 2, 1], [2, 3, 64], [1, 2, 263]]);
}

#[test]
#[cfg(not(feature = "linalg"))]
fn a_missing_feature_is_named() {
    use tensor_runtime::Tensors;

    let mut arguments: Tensors = [("a", Tensor::<f32>::eye(2))].into_iter().collect();
    let f = function("pub fn f(a: f32[2, 2]) -> _ { a.cholesky() }");
    let outcome = f.call_into(&mut Executor::new().backend(backends()[0]), &mut arguments, &mut Tensors::new());
    assert!(outcome.unwrap_err().to_string().contains("`cholesky` needs the feature `linalg`"));
}
