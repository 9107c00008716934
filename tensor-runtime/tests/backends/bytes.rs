//! The matmul of bytes, against sums of integers.

use tensor_runtime::{Executor, Precision, Rng, Tensor};

use crate::{backends, call, elements, function};

/// The last has sums beyond what `f32` holds exactly.
const SIZES: [[usize; 3]; 5] = [[1, 5, 3], [0, 4, 2], [2, 0, 3], [131, 300, 70], [20, 2500, 20]];

#[test]
fn every_spelling_is_exact_in_every_precision() {
    let spellings = [
        "(a as i32).matmul(b as i32)",
        "(b as i32).transpose(0, 1).linear(a as i32).transpose(0, 1)",
        "einsum(\"mk,kn->mn\", a as i32, b as i32)",
        "vmap(a, |row| (row as i32).matmul(b as i32))",
    ];
    let mut rng = Rng::seed(0);
    for spelling in spellings {
        let f = function(&format!("pub fn f(a: u8[M, K], b: i8[K, N]) -> i32[M, N] {{ {spelling} }}"));
        for [m, k, n] in SIZES {
            let a = Tensor::from_fn([m, k], |_| 255 - rng.below(40) as u8);
            let b = Tensor::from_fn([k, n], |_| i8::MIN + rng.below(40) as i8);
            let term = |at: usize, step| {
                i32::from(a.as_slice()[at / n * k + step]) * i32::from(b.as_slice()[step * n + at % n])
            };
            let expected: Vec<i32> = (0..m * n).map(|at| (0..k).map(|step| term(at, step)).sum()).collect();
            for (backend, precision) in backends().into_iter().flat_map(|b| [(b, Precision::F32), (b, Precision::Bf16)])
            {
                let mut executor = Executor::new().backend(backend).precision(precision);
                let results = call(&f, &mut executor, &[("a", a.clone().into()), ("b", b.clone().into())]);
                assert!(elements::<i32>(&results, "out") == expected, "{spelling} of {k} on {backend} in {precision}");
            }
        }
    }
}
