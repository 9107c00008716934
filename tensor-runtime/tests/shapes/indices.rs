//! Gathers, scatters, and the checks of indices that the device computes.

use tensor_runtime::{Backend, ErrorKind, Executor, Tensors};

use crate::case::{Case, Rounding, all_agree, arguments, call, compare, function, gpus};

fn case(source: &str) -> Case {
    Case::new(Rounding::None, source)
}

/// A call with one bad index among `N` names it and changes nothing, whether it is launched plainly or replayed, and
/// the call after it is right.
fn refuses_a_bad_index(source: &str, sizes: &str) {
    let f = function(source);
    let good = arguments(&f, sizes, false);
    let expected = call(&f, &mut Executor::new().backend(Backend::Eager), &good).unwrap();
    for gpu in gpus() {
        let mut executor = Executor::new().backend(gpu);
        for (place, index) in [(0.0, 5000), (0.999, -3), (0.5, 1 << 40), (0.3, 1 << 32)] {
            let mut bad = good.clone();
            let ids = bad.get_mut("ids").unwrap().typed_mut::<i64>().unwrap().as_mut_slice();
            ids[(place * ids.len() as f64) as usize] = index;
            let before = bad.clone();
            let error = f.call_into(&mut executor, &mut bad, &mut Tensors::new()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Index, "{error}");
            assert!(error.to_string().contains(&format!("the index {index} is outside")), "{error} on {gpu}");
            for (path, tensor) in before.iter() {
                assert!(bad.get(path) == Some(tensor), "`{path}` changed on {gpu}, though {index} was refused");
            }
            let actual = call(&f, &mut executor, &good).unwrap();
            for (path, expected) in expected.iter() {
                assert_eq!(compare(actual.get(path).unwrap(), expected, 0.0, 1e-4), Ok(()), "`{path}` on {gpu}");
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn an_embedding_and_its_gradient() {
    let source = "pub fn f(table: f32[V, D], ids: i64[N], dy: f32[N, D]) -> _ {
        let y = table[ids];
        (y, vjp(y, table, dy))
    }";
    let sizes = ["V=27 D=10 N=5000", "V=3001 D=64 N=700", "V=65 D=771 N=130", "V=5000 D=1 N=3", "V=1 D=4 N=2000"];
    let symbolic = ["V=50 D=8 N=100", "V=50 D=8 N=0", "V=50 D=0 N=9", "V=1 D=1 N=1", "V=51 D=7 N=1500"];
    all_agree([case(source).fixed(&sizes).symbolic(&symbolic)]);
}

#[test]
#[ignore = "needs a GPU"]
fn scatters_with_hot_indices() {
    let rows = "pub fn f(table: &mut f32[V, D], ids: i64[N], terms: f32[N, D]) {
        *table = table.index_add(0, select(ids % 8 == 0, ids, 7), terms);
    }";
    let counts = "pub fn f(ids: i32[N]) -> _ { (zeros([V]) as i64).index_add(0, ids * ids / V, full([N], 1)) }";
    let middle = "pub fn f(x: f32[B, V, D], ids: i64[N], terms: f32[B, N, D]) -> _ { x.index_add(1, ids % 3, terms) }";
    all_agree([
        case(rows).fixed(&["V=300 D=36 N=4001", "V=20 D=1 N=30000"]),
        case(counts).fixed(&["V=1000 N=20000"]),
        case(middle).fixed(&["B=3 V=40 D=5 N=1100"]),
    ]);
}

#[test]
#[ignore = "needs a GPU"]
fn an_index_for_each_element() {
    let along = |axis: usize, shape: &str| {
        case(&format!(
            "pub fn f(x: f32{shape}, ids: i64[R, N], terms: f32[R, N]) -> _ {{
                (x.gather({axis}, ids), x.scatter_add({axis}, ids, terms))
            }}"
        ))
    };
    all_agree([
        along(1, "[R, V]").fixed(&["R=300 V=50 N=3", "R=4 V=700 N=3001"]),
        along(0, "[V, N]").fixed(&["R=500 V=9 N=70"]),
    ]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_computed_index_that_fails_leaves_the_state_alone() {
    let source = "pub fn f(table: &mut f32[V, 12], steps: &mut i64, ids: i64[N], zero: i64) -> _ {
        *steps += 1;
        let rows = table[ids + zero / 5000];
        *table -= 0.1 * grad(rows.square().sum(), *table);
        rows.sum(1)
    }";
    refuses_a_bad_index(source, "V=300 N=9001");
}

#[test]
#[ignore = "needs a GPU"]
fn an_index_that_fails_late_in_a_loop_leaves_the_state_alone() {
    let source = "pub fn f(total: &mut f32[40], table: f32[V, 40], ids: i64[T, 70], zero: i64) {
        let (sum, _) = scan(*total, ids, |sum, ids| (sum + table[ids + zero / 5000].sum(0), ()));
        *total = sum;
    }";
    refuses_a_bad_index(source, "V=300 T=5");
}

#[test]
#[ignore = "needs a GPU"]
fn a_given_index_that_fails_leaves_the_state_alone() {
    let source = "pub fn f(table: &mut f32[V, 12], ids: i64[N], terms: f32[N, 12]) {
        *table = (0.5 * *table).index_add(0, ids, terms);
    }";
    refuses_a_bad_index(source, "V=300 N=2000");
}

#[test]
#[ignore = "needs a GPU"]
fn writes_and_maxima_at_repeated_indices() {
    let rows = |element: &str| {
        case(&format!(
            "pub fn f(table: &mut {element}[V, D], ids: i64[N], rows: {element}[N, D]) {{ table[ids] = rows; }}"
        ))
    };
    let each = "pub fn f(x: f32[R, V], ids: i64[R, N], terms: f32[R, N]) -> _ {
        let (last, greatest) = (x.scatter(1, ids, terms), x.scatter_max(1, ids, terms));
        (last, greatest, grad((last * greatest).sum(), (x, terms)))
    }";
    all_agree([
        rows("f32").fixed(&["V=300 D=36 N=2001"]).symbolic(&["V=5 D=3 N=9", "V=5 D=3 N=0"]),
        rows("bf16").fixed(&["V=50 D=3 N=200"]),
        rows("bool").fixed(&["V=50 D=1 N=200"]),
        case(each).fixed(&["R=4 V=70 N=301"]),
    ]);
}
