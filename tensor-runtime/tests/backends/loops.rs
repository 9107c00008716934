//! Sweeps of every awkward length. The values are small whole numbers, so each result is exact in any order.

use tensor_runtime::{AnyTensor, DType, Executor, Tensor};

use crate::{backends, call, elements, function, vector};

const LENGTHS: [usize; 14] = [1, 2, 3, 15, 16, 17, 63, 64, 65, 255, 1024, 1025, 2100, 20_000];

fn wave(at: usize) -> f32 {
    (at * 7 % 11) as f32 - 5.0
}

fn matrix(rows: usize, columns: usize) -> AnyTensor {
    Tensor::from_fn([rows, columns], wave).into()
}

#[test]
fn rows_are_reduced_and_reused_at_every_length() {
    let f = function(
        "pub fn f(x: f32[R, N]) -> _ {
            let y = select(x > 0.0, x * x, -x).floor();
            let shifted = y - y.max(-1, keepdim = true);
            (shifted, shifted.sum(-1), x.sum(0), shifted < -9.0, x.transpose(0, 1) + 1.0, (x as i32).min(-1))
        }",
    );
    for backend in backends() {
        let mut executor = Executor::new().backend(backend);
        for n in LENGTHS {
            let results = call(&f, &mut executor, &[("x", matrix(3, n))]);
            let x: Vec<_> = (0..3 * n).map(wave).collect();
            let y: Vec<_> = x.iter().map(|&x| if x > 0.0 { x * x } else { -x }).collect();
            let greatest: Vec<_> = y.chunks(n).map(|row| row.iter().copied().fold(0.0, f32::max)).collect();
            let shifted: Vec<_> = (0..3 * n).map(|at| y[at] - greatest[at / n]).collect();
            let equal = |name, expected: Vec<f32>| {
                assert!(elements::<f32>(&results, name) == expected, "{name}, {n}, {backend}")
            };
            equal("out.0", shifted.clone());
            equal("out.1", shifted.chunks(n).map(|row| row.iter().sum()).collect());
            equal("out.2", (0..n).map(|column| x[column..].iter().step_by(n).sum()).collect());
            equal("out.4", (0..3 * n).map(|at| x[at % 3 * n + at / 3] + 1.0).collect());
            assert!(elements::<bool>(&results, "out.3").iter().copied().eq(shifted.iter().map(|&x| x < -9.0)));
            let least = x.chunks(n).map(|row| row.iter().map(|&x| x as i32).min().unwrap());
            assert!(elements::<i32>(&results, "out.5").iter().copied().eq(least), "{n}, {backend}");
        }
    }
}

#[test]
fn a_value_outlives_the_store_over_it() {
    let f = function(
        "pub fn f(a: &mut f32[N], b: &mut f32[N]) -> _ {
            let (old, next) = (*a, (*a + *b).floor());
            *a = next * 2.0;
            *b = old - next;
            old * next
        }",
    );
    for backend in backends() {
        let mut executor = Executor::new().backend(backend);
        for n in [0].into_iter().chain(LENGTHS) {
            let (a, b) = (|at| wave(at), |at| wave(at + 3));
            let results = call(&f, &mut executor, &[("a", vector((0..n).map(a))), ("b", vector((0..n).map(b)))]);
            let expected = (0..n).map(|at| [2.0 * (a(at) + b(at)), -b(at), a(at) * (a(at) + b(at))]);
            let actual = (0..n).map(|at| ["a", "b", "out"].map(|name| elements::<f32>(&results, name)[at]));
            assert!(actual.eq(expected), "{n} on {backend}");
        }
    }
}

#[test]
fn products_cross_tiles_and_read_reversed_operands() {
    let f = function("pub fn f(a: f32[M, K], b: f32[N, K]) -> _ { (a.flip(0).linear(b.flip(1)) + 1.0).relu() }");
    for backend in backends() {
        let mut executor = Executor::new().backend(backend);
        for (m, k, n) in [(1, 1, 1), (2, 0, 3), (33, 17, 65), (70, 100, 130)] {
            let results = call(&f, &mut executor, &[("a", matrix(m, k)), ("b", matrix(n, k))]);
            let dot = |i, j| (0..k).map(|p| wave((m - 1 - i) * k + p) * wave(j * k + k - 1 - p)).sum::<f32>();
            let expected = (0..m * n).map(|at| (dot(at / n, at % n) + 1.0).max(0.0));
            assert!(elements::<f32>(&results, "out").iter().copied().eq(expected), "{m}, {k}, {n} on {backend}");
        }
    }
}

#[test]
fn attention_over_several_blocks_agrees_with_its_definition() {
    let f = function(
        "pub fn f(q: f32[1, 4, 70, 5], k: f32[1, 2, 150, 5], v: f32[1, 2, 150, 67]) -> _ {
            let whole = attention(q, k, v, causal = true, scale = 0.1);
            let scores = 0.1 * q.matmul(k.repeat_interleave(2, 1).transpose(2, 3));
            let hidden = arange(150) > arange(70).unsqueeze(1) + 80;
            let plain = scores.masked_fill(hidden, -INFINITY).softmax(-1).matmul(v.repeat_interleave(2, 1));
            let (dq, dk, dv) = vjp(whole - plain, (q, k, v), plain.detach());
            stack([(whole - plain).abs().max(), dq.abs().max(), dk.abs().max(), dv.abs().max()], 0)
        }",
    );
    let operand = |shape: [usize; 4]| Tensor::from_fn(shape, |at| wave(at + at / 13) / 4.0).into();
    let arguments = [("q", operand([1, 4, 70, 5])), ("k", operand([1, 2, 150, 5])), ("v", operand([1, 2, 150, 67]))];
    for backend in backends() {
        let results = call(&f, &mut Executor::new().backend(backend), &arguments);
        let errors = elements::<f32>(&results, "out");
        assert!(errors.iter().all(|&error| error < 2e-6), "{errors:?} on {backend}");
    }
}

#[test]
fn one_program_serves_four_threads_at_once() {
    let f = function("pub fn f(x: f32[R, N], k: f32) -> _ { ((x * k).floor() - x.max(-1, keepdim = true)).sum(-1) }");
    for backend in backends() {
        std::thread::scope(|scope| {
            for (k, f) in [1, 2, 3, 4].map(|k| (k, &f)) {
                scope.spawn(move || {
                    let mut executor = Executor::new().backend(backend);
                    for rows in 1..20 {
                        let arguments = [("x", matrix(rows, 1100 * k)), ("k", Tensor::scalar(k as f32).into())];
                        assert_eq!(
                            elements::<f32>(&call(f, &mut executor, &arguments), "out"),
                            vec![-5500.0 * k as f32; rows]
                        );
                    }
                });
            }
        });
    }
}

#[test]
fn a_formula_with_more_live_values_than_registers_is_still_right() {
    // Every term and every mask is read twice, far apart, and each row has more reductions than one loop can hold.
    let f = function(
        "pub fn f(x: f32[3, N]) -> _ {
            let terms = (0..20).map(|k| x * (k + 2) as f32 + k as f32);
            let masks = (0..12).map(|k| terms[k] > (2 * k) as f32);
            let total = terms.sum() + masks.map(|mask| mask as f32).sum();
            let y = (0..20).fold(total, |y, k| select(masks[k % 12], y - terms[k], y + terms[k]));
            (y, stack((0..9).map(|k| terms[k].sum(-1))))
        }",
    );
    let term = |x: f32, k: usize| x * (k + 2) as f32 + k as f32;
    let mask = |x: f32, k: usize| term(x, k) > (2 * k) as f32;
    let y = |x: f32| {
        let total = (0..20).map(|k| term(x, k)).sum::<f32>() + (0..12).filter(|&k| mask(x, k)).count() as f32;
        (0..20).fold(total, |y, k| if mask(x, k % 12) { y - term(x, k) } else { y + term(x, k) })
    };
    for backend in backends() {
        let mut executor = Executor::new().backend(backend);
        for n in [1, 17, 64, 1100] {
            let (results, x) =
                (call(&f, &mut executor, &[("x", matrix(3, n))]), (0..3 * n).map(wave).collect::<Vec<_>>());
            assert!(elements::<f32>(&results, "out.0").iter().copied().eq(x.iter().map(|&x| y(x))), "{n}, {backend}");
            let sums = (0..9).flat_map(|k| x.chunks(n).map(move |row| row.iter().map(|&x| term(x, k)).sum::<f32>()));
            assert!(elements::<f32>(&results, "out.1").iter().copied().eq(sums), "{n}, {backend}");
        }
    }
}

#[test]
fn positions_and_narrow_types_are_right_to_the_last_element() {
    let body = "let (at, wide) = (arange(N), (x as bf16) as f32 + (x as f16) as f32);
                let tests = [at < bound, at <= bound, at == bound, at != bound, at >= bound, at > bound];
                (tests.fold(wide, |y, test| select(test, 2.0 * y + 1.0, 2.0 * y)), (x + 1.0) as bf16, (x - 1.0) as f16, x > 0.0)";
    for (backend, n) in backends().into_iter().flat_map(|backend| [5, 8, 48, 83, 2100].map(|n| (backend, n))) {
        for length in ["".into(), format!("const N: usize = {n};")] {
            let f = function(&format!("{length} pub fn f(x: f32[N], bound: i64) -> _ {{ {body} }}"));
            let mut executor = Executor::new().backend(backend);
            for bound in [i64::MIN, -1, 0, 4, n as i64 - 1, 1500, i64::MAX] {
                let given = Tensor::from_slice(&[bound], []).unwrap().into();
                let results = call(&f, &mut executor, &[("x", vector((0..n).map(wave))), ("bound", given)]);
                let floats = |name| results.get(name).unwrap().to_dtype(DType::F32).unwrap();
                let [y, above, below, positive] = ["out.0", "out.1", "out.2", "out.3"].map(floats);
                for at in 0..n {
                    let (x, i) = (wave(at), at as i64);
                    let tests = [i < bound, i <= bound, i == bound, i != bound, i >= bound, i > bound];
                    let expected = tests.into_iter().fold(2.0 * x, |y, test| 2.0 * y + f32::from(test));
                    let found = [&y, &above, &below, &positive].map(|all| all.typed::<f32>().unwrap().as_slice()[at]);
                    assert_eq!(
                        found,
                        [expected, x + 1.0, x - 1.0, f32::from(x > 0.0)],
                        "{at} of {n}, {bound}, {backend}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_float_mask_is_added_to_the_scores() {
    let f = function(
        "pub fn f(x: f32[70, 8], y: f32[150, 8]) -> _ {
            let (q, kv) = (0.25 * x.reshape([2, 35, 8]), 0.25 * y.unsqueeze(0));
            let bias = select(x[..35].matmul(y.transpose(0, 1)) > 30.0, -INFINITY, y[.., 0] * x[..35, ..1] * 0.1);
            let fused = attention(q, kv, kv, mask = bias, scale = 0.5);
            let plain = (q.matmul(kv.transpose(1, 2)) * 0.5 + bias).softmax(-1).matmul(kv);
            let all = |y| cat([y, vjp(y, q, q), vjp(y, kv, q), vjp(y, bias, q)].map(|part| part.flatten()));
            (all(fused) - all(plain)).abs().max()
        }",
    );
    for backend in backends() {
        let results = call(&f, &mut Executor::new().backend(backend), &[("x", matrix(70, 8)), ("y", matrix(150, 8))]);
        let error = elements::<f32>(&results, "out")[0];
        assert!(error < 1e-4, "{error} on {backend}");
    }
}
