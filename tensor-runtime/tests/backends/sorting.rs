//! Sorting and top-k, against the standard library's stable sort.

use std::cmp::Ordering;

use tensor_runtime::{Element, Executor, Rng, Tensor, Tensors};

use crate::{backends, elements, function};

/// Rows, their length and how many are kept. They reach both ways of sorting, a top-k that drops candidates many
/// times, and from one to five launches on a GPU.
const SIZES: [[usize; 3]; 9] = [
    [2, 0, 0],
    [0, 5, 2],
    [3, 1, 1],
    [5, 31, 31],
    [2, 33, 0],
    [3, 700, 700],
    [1, 5003, 5],
    [2, 3000, 600],
    [1, 2049, 2049],
];

fn check<E: Element>(mut draw: impl FnMut(usize) -> E, compare: impl Fn(E, E) -> Ordering) {
    let signature = format!("x: {}[R, N], k: usize", E::DTYPE);
    let f = function(&format!("pub fn f({signature}) -> _ {{ (x.topk(k, largest = false).1, x.topk(k).1) }}"));
    for backend in backends() {
        let mut executor = Executor::new().backend(backend);
        for [rows, length, kept] in SIZES {
            let x = Tensor::from_fn([rows, length], &mut draw);
            let (mut arguments, mut results) = (Tensors::new(), Tensors::new());
            arguments.insert("x", x.clone());
            arguments.insert_size("k", kept);
            f.call_into(&mut executor, &mut arguments, &mut results).unwrap();
            for (name, descending) in [("out.0", false), ("out.1", true)] {
                let mut expected = Vec::new();
                for row in x.as_slice().chunks(length.max(1)) {
                    let mut order: Vec<usize> = (0..length).collect();
                    order.sort_by(|&a, &b| if descending { compare(row[b], row[a]) } else { compare(row[a], row[b]) });
                    expected.extend(order[..kept].iter().map(|&position| position as i64));
                }
                assert!(elements::<i64>(&results, name) == expected, "{name} of {kept} in {length} on {backend}");
            }
        }
    }
}

#[test]
fn floats_are_sorted_with_nan_greatest() {
    let special = [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, 1e-40, -1e-40, 1.5];
    let compare = |a: f32, b: f32| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    let mut rng = Rng::seed(0);
    check(|_| special.get(rng.below(30)).copied().unwrap_or_else(|| f32::from_bits(rng.bits() as u32)), compare);
    // Every element of a rising row is a candidate for the greatest.
    check(|at| (at / 3) as f32, compare);
}

#[test]
fn integers_are_sorted() {
    let mut rng = Rng::seed(1);
    check(|_| rng.bits() as i32 >> rng.below(32), |a, b| a.cmp(&b));
    check(|_| rng.bits() as i64 >> rng.below(64), |a, b| a.cmp(&b));
    check(|_| rng.below(9) as i64 - 4, |a, b| a.cmp(&b));
}
