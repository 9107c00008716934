//! Spellings that the compiler rearranges or gives to a routine, against the same thing computed plainly. The values
//! are small whole numbers, so each result is exact in any order.

use tensor_runtime::{AnyTensor, Backend, DType, Executor, Pass, Rng, Tensor, Tensors};

use crate::{backends, function};

/// The results and the arguments after a call, with `N` as given. Integers are indices below 5.
fn outcome(source: &str, n: usize, mut executor: Executor) -> Vec<(String, Vec<usize>, Vec<f32>)> {
    let (f, mut arguments, mut rng) = (function(source), Tensors::new(), Rng::seed(1));
    if !f.sizes(&arguments).unwrap().is_empty() {
        arguments.insert_size("N", n);
    }
    for argument in f.arguments().unwrap() {
        f.init(&argument.name, &mut arguments, &mut Rng::seed(0)).unwrap();
        let (shape, dtype) = (arguments.get(&argument.name).unwrap().shape(), argument.leaves[0].dtype);
        let lowest = if dtype.is_float() { -2.0 } else { 0.0 };
        let values = AnyTensor::from(Tensor::from_fn(shape, |_| rng.below(5) as f32 + lowest));
        arguments.insert(&argument.name, values.to_dtype(dtype).unwrap());
    }
    let mut results = Tensors::new();
    f.call_into(&mut executor, &mut arguments, &mut results).unwrap();
    let floats = |tensor: &AnyTensor| tensor.to_dtype(DType::F32).unwrap().typed::<f32>().unwrap().as_slice().to_vec();
    let all = results.iter().chain(arguments.iter()).filter(|(name, _)| *name != "N");
    all.map(|(name, tensor)| (name.to_string(), tensor.shape().to_vec(), floats(tensor))).collect()
}

/// With `N` symbolic and with it fixed, `spelling` on each backend gives what `plain` does with no rearrangement.
#[track_caller]
fn same(parameters: &str, n: usize, spelling: &str, plain: &str) {
    let source = |body: &str| format!("pub fn f({parameters}) -> _ {{ {body} }}");
    let expected = outcome(&source(plain), n, Executor::new().backend(Backend::Eager).without(Pass::Simplify));
    for (backend, fixed) in backends().into_iter().flat_map(|backend| [(backend, false), (backend, true)]) {
        let constant = if fixed { format!("const N: usize = {n};") } else { String::new() };
        let actual = outcome(&(constant + &source(spelling)), n, Executor::new().backend(backend));
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.iter().zip(&expected) {
            assert!(actual == expected, "`{}` of `{spelling}` on {backend}, fixed: {fixed}", actual.0);
        }
    }
}

#[track_caller]
fn unchanged(parameters: &str, n: usize, spelling: &str) {
    same(parameters, n, spelling, spelling);
}

#[test]
fn chains_of_reshapes_and_transposes_keep_their_values() {
    let image = "x: f32[N, 4, 6, 5], y: f32[N, 5, 24]";
    unchanged(image, 3, "x.permute([0, 3, 1, 2]).flatten(2) * y");
    unchanged(
        image,
        1,
        "x.permute([0, 3, 1, 2]).reshape([N, 5, 1, 24]) + y.transpose(1, 2).unsqueeze(1).transpose(1, 3).transpose(2, 3)",
    );
    let squares = "x.permute([0, 3, 1, 2]).reshape([N * 10, 2, 3, 2]).transpose(1, 2).reshape([N, 5, 6, 4])";
    unchanged(image, 2, &format!("({squares}.transpose(1, 3).reshape([4 * N, 6, 5]).relu(), {squares}.sum(2))"));
    unchanged("x: f32[N, 2, 3, 6, 6], w: f32[4, 2, 3, 3]", 2, "x.transpose(1, 2).flatten(0, 1).conv2d(w)");
}

#[test]
fn sums_over_all_pairs_keep_their_values() {
    let apart = "let d = x.unsqueeze(0) - y.unsqueeze(1);";
    unchanged("x: f32[N, 3], y: f32[70, 3]", 50, &format!("{apart} grad(d.square().sum(-1).square().sum(), (x, y))"));
    unchanged("x: f32[N, 2], y: f32[70, 2]", 33, &format!("{apart} (d.abs().max(-1), d.min(0), (d * d).sum([0, 1]))"));
    unchanged("x: f32[N], y: f32[90]", 70, &format!("{apart} (d.abs().sum(0), d.max(0))"));
}

#[test]
fn maps_of_rolled_and_joined_tensors_keep_their_values() {
    unchanged("u: f32[N, 200]", 70, "u.roll(1, 0) + u.roll(-1, 0) * u.roll(2, 1) - u.roll(-1, 1)");
    unchanged("u: &mut f32[N, 200]", 70, "*u = *u - u.roll(1, 0) + u.roll(-3, 1); u.sum()");
    unchanged("x: f32[N, 8], y: f32[N, 16]", 5, "y * cat([-x, x], 1) + 1.0");
    unchanged("x: f32[2, N, 40]", 9, "grad(x[.., ..N - 1].square().sum(-1).square().sum(), x)");
}

#[test]
fn writes_that_read_their_own_tensor_see_it_as_it_was() {
    let table = "x: &mut f32[N, 20], rows: i64[7]";
    unchanged(table, 40, "x[0] += x[1]; *x = x.index_add(0, rows, -2.0 * x[rows]); x[2]");
    unchanged(table, 40, "let old = x[1..4]; x[2..5] = old * 2.0; old + 1.0");
    unchanged(table, 40, "let loss = x[rows].square().sum() + x[3].sum(); *x -= 0.5 * grad(loss, x); loss");
    unchanged(table, 40, "x[1..N - 1, 1..] += x[..N - 2, 1..] - x[2.., ..19]; x[0]");
    let steps = "let step = |mut y, row| { y[1] += y[row]; (y, ()) };";
    unchanged("x: f32[N, 20], rows: i64[7]", 40, &format!("{steps} grad(scan(x, rows, step).0.square().sum(), x)"));
}

#[test]
fn matmuls_of_gathered_matrices_keep_their_values() {
    let experts = "x: f32[N, 2, 40], w: f32[5, 40, 40], chosen: i64[N]";
    unchanged(experts, 6, "let y = x.matmul(w[chosen]); (y, grad(y.square().sum(), (x, w)))");
    unchanged(experts, 6, "(w[chosen].matmul(x.transpose(1, 2)), x.matmul(w[chosen].transpose(1, 2)))");
}

#[test]
fn transposes_that_are_copied_keep_their_values() {
    unchanged("x: f32[N, 130], y: f32[130, N]", 83, "(x.transpose(0, 1), x.transpose(0, 1).flip(1) + y)");
    unchanged("x: &mut f32[N, N]", 100, "*x = x.transpose(0, 1); x.sum(0)");
    let inside = "let y = x[.., .., 1.., 2..]; (y.permute([0, 2, 3, 1]), y.permute([3, 0, 2, 1]), x.max_pool2d(3, 2))";
    unchanged("x: f32[2, 20, N, 37]", 21, inside);
}

#[test]
fn tall_matrices_of_a_batch_keep_their_column_sums() {
    let sums = "let y = x - x.max(1, true); (y.sum(1), y.square().sum(1), y.sum(), y.sum([0, 1]), y.sum(2))";
    unchanged("x: f32[N, 700, 20]", 3, sums);
    unchanged("x: f32[N, 256, 1, 3]", 2, sums);
}

#[test]
fn prefix_sums_of_rows_side_by_side_are_those_of_columns() {
    for rows in [1, 3, 8, 10] {
        same("x: f32[N, 600]", rows, "x.cumsum(1)", "x.transpose(0, 1).cumsum(0).transpose(0, 1)");
    }
}

#[test]
fn a_depthwise_convolution_is_a_dense_one_with_a_diagonal_weight() {
    for (channels, each, size, options) in [
        (70, 1, "5, 5", "padding = 2"),
        (3, 2, "4, 3", "stride = [2, 3], padding = [1, 0]"),
        (16, 1, "2, 6", "dilation = [3, 2], stride = [1, 2], padding = 3"),
    ] {
        let outputs = channels * each;
        let parameters = format!("x: f32[2, {channels}, N, 11], w: f32[{outputs}, 1, {size}]");
        let rest = "let (dx, dw) = grad((y * y.detach().clamp(-1.0, 1.0)).sum(), (x, w));
                    (y, dx, dw, grad((dx * x).sum() + (dw * w).sum(), (x, w)))";
        let diagonal =
            format!("(arange({outputs}).reshape([-1, 1, 1, 1]) / {each} == arange({channels}).reshape([-1, 1, 1]))");
        let plain = format!("let y = x.conv2d(w * {diagonal} as f32, {options}); {rest}");
        same(&parameters, 10, &format!("let y = x.conv2d(w, {options}, groups = {channels}); {rest}"), &plain);
    }
}

#[test]
fn pools_whose_windows_overlap_are_those_of_whole_windows() {
    // Sizes whose product is a power of two keep a mean exact.
    for ([kh, kw], stride, padding) in [([4, 4], 1, 2), ([8, 2], 2, 1), ([2, 32], 1, 0), ([4, 8], 3, 1)] {
        let taps = |outside: &str| {
            format!(
                "let p = x.pad(2, {padding}, {padding}, {outside}).pad(3, {padding}, {padding}, {outside});
                 let shifted = |i, j| p.slice(2, i, p.size(2) - {kh} + 1 + i, {stride}).slice(3, j, p.size(3) - {kw} + 1 + j, {stride});
                 let taps = stack((0..{kh} * {kw}).map(|tap| shifted(tap / {kw}, tap % {kw})));"
            )
        };
        let (window, parameters) = (format!("[{kh}, {kw}], {stride}, {padding}"), "x: f32[2, 3, N, 35]");
        let rest = "(y, vjp(y, x, (arange(y.numel()) % 7).reshape(y.shape()) as f32))";
        let first_greatest = "let y = taps.gather(0, taps.argmax(0, true)).squeeze(0);";
        same(
            parameters,
            12,
            &format!("let y = x.max_pool2d({window}); {rest}"),
            &(taps("-INFINITY") + first_greatest + rest),
        );
        same(
            parameters,
            12,
            &format!("let y = x.avg_pool2d({window}); {rest}"),
            &(taps("0.0") + "let y = taps.mean(0);" + rest),
        );
    }
}
