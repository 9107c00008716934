//! Operators of each family, against answers worked out by hand.

use tensor_onnx::{Model, Options};
use tensor_runtime::{DType, Tensor};

use crate::writer::{graph, header};
use crate::{assert_close, assert_has, counting, floats, import, numbers, refusal, run};

/// Nodes that make `y` of `x`, which is `[[0, 1, 2], [3, 4, 5]]`, with the shape and the elements of `y`.
pub const CASES: &[(&str, &[usize], &[f32])] = &[
    ("y = Clip(x, 1.0, 4.0)", &[2, 3], &[1., 1., 2., 3., 4., 4.]),
    ("a = Sub(x, 3.0); y = LeakyRelu(a) alpha=0.5", &[2, 3], &[-1.5, -1., -0.5, 0., 1., 2.]),
    ("a = Cast(x) to=7; y = Mod(a, -4)", &[2, 3], &[0., -3., -2., -1., 0., -3.]),
    ("y = Mean(x, [2.0], x)", &[2, 3], &[2. / 3., 4. / 3., 2., 8. / 3., 10. / 3., 4.]),
    ("y = ReduceSumSquare(x, [0]) keepdims=0", &[3], &[9., 17., 29.]),
    ("a = Min(x, 4.0); y = ArgMax(a) axis=1 select_last_index=1", &[2, 1], &[2., 2.]),
    ("y = CumSum(x, 1) exclusive=1 reverse=1", &[2, 3], &[3., 2., 0., 9., 5., 0.]),
    ("y, at = TopK(x, [2])", &[2, 2], &[2., 1., 5., 4.]),
    ("y = Slice(x, [-1], [-9], [1], [-2])", &[2, 2], &[2., 0., 5., 3.]),
    ("y = Pad(x, [0, 1, -1, 1]) mode=reflect", &[1, 5], &[1., 0., 1., 2., 1.]),
    ("a, y = Split(x) axis=1 num_outputs=2", &[2, 1], &[2., 5.]),
    ("y = Trilu(x, 1)", &[2, 3], &[0., 1., 2., 0., 0., 5.]),
    ("y = Gather(x, [-1, 0]) axis=1", &[2, 2], &[2., 0., 5., 3.]),
    ("i = Reshape([1, -1], [1, 2]); y = ScatterND(x, i, [2.0]) reduction=mul", &[2, 3], &[0., 1., 2., 3., 4., 10.]),
    ("y = Gemm(x, x, [1.0, 2.0]) transB=1 alpha=2.0", &[2, 2], &[11., 30., 29., 102.]),
    ("y = Einsum(x, x) equation=ij,ij->i", &[2], &[5., 50.]),
    (
        "a = Unsqueeze(x, [0]); w = Reshape([1.0, 2.0, 0.0, 1.0], [1, 2, 2]); y = Conv(a, w) auto_pad=SAME_LOWER",
        &[1, 1, 3],
        &[3., 6., 10.],
    ),
    ("a = Unsqueeze(x, [0]); y = MaxPool(a) kernel_shape=[5] strides=[2]", &[1, 2, 0], &[]),
    (
        "a = Reshape(x, [1, 2, 3, 1, 1]); w = Reshape([1.0, 2.0, 0.0, 1.0], [1, 2, 2, 1, 1]); y = Conv(a, w)",
        &[1, 1, 2, 1, 1],
        &[6., 10.],
    ),
    (
        "a = Unsqueeze(x, [1]); w = Reshape([1.0, 2.0], [1, 1, 2]); y = ConvTranspose(a, w) pads=[1,0]",
        &[2, 1, 3],
        &[1., 4., 4., 10., 13., 10.],
    ),
    (
        "a = Unsqueeze(x, [0]); y = AveragePool(a) kernel_shape=[2] strides=[2] ceil_mode=1 count_include_pad=1",
        &[1, 2, 2],
        &[0.5, 2., 3.5, 5.],
    ),
    ("a = Unsqueeze(x, [0, 1]); b, y = MaxPool(a) kernel_shape=[2,2]", &[1, 1, 1, 2], &[4., 5.]),
    ("y = Resize(x, , , [1, 3]) mode=linear", &[1, 3], &[1.5, 2.5, 3.5]),
    (
        "a = Unsqueeze(x, [0]); y = BatchNormalization(a, [2.0, 1.0], [1.0, 0.0], [1.0, 4.0], [3.0, 0.0]) epsilon=1.0",
        &[1, 2, 3],
        &[0., 1., 2., -1., 0., 1.],
    ),
    (
        "a = Reshape(x, [3, 1, 2]); w = Reshape([1.0, 1.0], [1, 1, 2]); r = Reshape(0.0, [1, 1, 1])
         b = Mul(a, 0.1); all, y = RNN(b, w, r) hidden_size=1 direction=reverse",
        &[1, 1, 1],
        &[0.099668],
    ),
    (
        "s = SplitToSequence(x) keepdims=0; t = SequenceErase(s, 0); y = ConcatFromSequence(t) axis=0",
        &[3],
        &[3., 4., 5.],
    ),
    ("q = QuantizeLinear(x, 2.0); y = DequantizeLinear(q, 2.0)", &[2, 3], &[0., 0., 2., 4., 4., 4.]),
    ("a = Sub(x, 1.0); y, scale, zero = DynamicQuantizeLinear(a)", &[2, 3], &[0., 51., 102., 153., 204., 255.]),
    ("a = Mul(x, 10000.0); b = Cast(a) to=7; y = Cast(b) to=5", &[2, 3], &[0., 1e4, 2e4, 3e4, -25536., -15536.]),
];

pub const SIGNATURE: &str = "x: f32[2, 3] -> y";

#[test]
fn each_family_computes_what_the_standard_says() {
    for (nodes, shape, expected) in CASES {
        println!("{nodes}");
        assert_close(&run(&import(&graph(SIGNATURE, nodes)), &[counting(&[2, 3])]), shape, expected);
    }
}

#[test]
fn softmax_spans_the_later_axes_before_opset_13() {
    let graph = graph("x: f32[1, 2, 2] -> y", "y = Softmax(x) axis=1");
    for (opset, share) in [(11, 0.25), (13, 0.5)] {
        let model = Model::from_bytes(graph.file(opset), &Options::new()).unwrap();
        assert_close(&run(&model, &[floats(&[1, 2, 2], &[1.0; 4])]), &[1, 2, 2], &[share; 4]);
    }
}

#[test]
fn an_integer_matmul_is_exact_beyond_what_f32_holds() {
    let product = graph("a: u8[1, 1001] -> y", "y = MatMulInteger(a, b, , zero)")
        .weight("b", Tensor::from_fn([1001, 1], |_| -128_i8))
        .weight("zero", Tensor::scalar(127_i8));
    let y = run(&import(&product), &[Tensor::from_fn([1, 1001], |_| 255_u8).into()]);
    assert_eq!(y.typed::<i32>().unwrap().as_slice(), [-255 * 255 * 1001]);
}

#[test]
fn an_integer_matmul_takes_vectors_and_batches() {
    let shapes: [[&[usize]; 3]; 4] =
        [[&[3], &[3, 2], &[2]], [&[2, 3], &[3], &[2]], [&[3], &[3], &[]], [&[3], &[4, 3, 2], &[4, 2]]];
    for [a, b, expected] in shapes {
        let product = graph(&format!("a: u8{a:?} -> y"), "y = MatMulInteger(a, b, a_zero, b_zero)")
            .weight("b", Tensor::from_fn(b, |_| -4_i8))
            .weight("a_zero", Tensor::scalar(2_u8))
            .weight("b_zero", Tensor::scalar(1_i8));
        let y = run(&import(&product), &[Tensor::from_fn(a, |_| 9_u8).into()]);
        assert_eq!((y.shape(), numbers(&y)), (expected, vec![3.0 * 7.0 * -5.0; expected.iter().product()]));
    }
}

#[test]
fn a_scale_for_each_row_stays_with_its_row_when_the_other_factor_is_a_vector() {
    let product = graph("a: u8[2, 3] -> y", "y = QLinearMatMul(a, [1.0, 2.0], zero, b, 1.0, zero, 1.0, zero)")
        .weight("b", Tensor::from_fn([3], |_| 1_u8))
        .weight("zero", Tensor::scalar(0_u8));
    let y = run(&import(&product), &[Tensor::from_fn([2, 3], |_| 5_u8).into()]);
    assert_eq!((y.shape(), numbers(&y)), (&[2][..], vec![15.0, 30.0]));
}

#[test]
fn double_is_computed_in_f32_with_a_warning() {
    let half = header("half", "f64", &[2]).bytes(9, [0.5_f64.to_le_bytes(); 2].concat());
    let model = import(&graph("x: f64[2] -> y", "y = Add(x, half)").initializer(half));
    let y = run(&model, &[counting(&[2])]);
    assert_eq!((y.dtype(), numbers(&y)), (DType::F32, vec![0.5, 1.5]));
    assert_has(&model.warnings().concat(), "`double`");
}

#[test]
fn all_that_cannot_be_imported_is_listed_at_once() {
    let nodes =
        "a = NonZero(x); b = Relu(a); c = Reshape(x, n); d = acme.Warp(b); e = Relu(x) slope=2; f = Identity(s)";
    let message = refusal(&graph("x: f32[4], n: i64[2], s: string[1] -> c, d, e, f", nodes));
    assert_eq!(
        message,
        r#"cannot import the model:
  the input "s": strings are not supported
  node "a" (NonZero): the shape of its result depends on data
  node "c" (Reshape): a shape or an option depends on the data of "n", which must be a constant or follow from shapes
  node "d" (acme.Warp): the operator is unknown or not supported
  node "e" (Relu): its attribute "slope" is not supported"#
    );
}
