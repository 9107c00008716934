//! The library's operators as methods.

use tensor_dsl::operators::{AttentionOptions, Conv2dOptions, SliceOptions, SumOptions, VarOptions};
use tensor_dsl::prelude::*;
use tensor_dsl::{ErrorKind, Float, Module, Tensors};

use crate::{assert_refused, heap};

fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_fn(shape, |at| at as f32)
}

#[test]
fn symbols_broadcast_and_take_numbers_on_either_side() {
    let (column, row) = (Tensor::from([[10.0f32], [20.0]]), Tensor::from([1.0f32, 2.0, 4.0]));
    assert_eq!(&column + &row, Tensor::from([[11.0, 12.0, 14.0], [21.0, 22.0, 24.0]]));
    assert_eq!((8.0 / &row - 0.5) * 2 + -&row, Tensor::from([14.0, 5.0, -1.0]));
    let mut whole = Tensor::from([7i32, -7]) / 2 % 100;
    whole += 1000;
    assert_eq!(whole.as_slice(), [1003, 997]);
    assert_eq!((row.greater(1.5) & !row.equal(4.0)).as_slice(), [false, true, false]);
    assert_eq!(row.less(3).select(&row, f32::NEG_INFINITY).as_slice(), [1.0, 2.0, f32::NEG_INFINITY]);
}

#[test]
fn one_form_serves_every_shape_of_its_pattern() {
    for (m, k, n) in [(2, 3, 4), (5, 5, 5), (1, 7, 1), (0, 3, 2), (3, 0, 2), (9, 10, 9), (20, 30, 40)] {
        let product = Tensor::<f32>::ones([m, k]).matmul(Tensor::<f32>::ones([k, n]));
        assert_eq!(product, Tensor::full([m, n], k as f32));
        assert_eq!(product.reshape([n, m]).transpose(0, 1).shape(), [m, n]);
    }
    let (x, mut starts) = (counting(&[100]), 20..90);
    let mut narrow = || {
        starts.next().into_iter().for_each(|start| {
            assert_eq!((x.narrow(0, start, 10) * (start as f32 + 0.5))[[0]], start as f32 * (start as f32 + 0.5))
        })
    };
    narrow();
    assert!((0..50).all(|_| heap::measure(&mut narrow).allocations < 5), "nothing is compiled again");
}

#[test]
fn options_lists_and_result_types() {
    let x = counting(&[2, 3]);
    assert_eq!(x.var_with(VarOptions::new().axes(0).correction(0.0)).as_slice(), [2.25; 3]);
    assert_eq!(x.argmax_with(-1), Tensor::from([2i64, 2]));
    assert_eq!(x.chunk_with(3, 1)[2], Tensor::from([[2.0], [5.0]]));
    assert_eq!(Tensor::cat(&[&x, &x]).shape(), [4, 3]);
    assert_eq!(Tensor::einsum("ij,kj->ik", &[&x, &x]), x.linear(&x));
    assert_eq!(x.index_select(1, Tensor::from([2i64, 0])), Tensor::from([[2.0, 0.0], [5.0, 3.0]]));
    let (image, kernel) = (Tensor::<f32>::ones([1, 1, 3, 3]), Tensor::<f32>::ones([1, 1, 3, 3]));
    assert_eq!(
        image.conv2d_with(&kernel, Conv2dOptions::new().padding(1).stride([2, 1])).as_slice(),
        [4.0, 6.0, 4.0, 4.0, 6.0, 4.0]
    );
    let (flat, values) = (Tensor::<f32>::zeros([1, 1, 2, 1]), Tensor::from([[[[2.0f32], [4.0]]]]));
    assert_eq!(flat.attention_with(&flat, &values, AttentionOptions::new().causal(true)).as_slice(), [2.0, 3.0]);
    assert_eq!((x.cast::<u8>() + 200).cast::<i64>().sum().item(), 1215);
}

/// A method's program has symbols where the text here has numbers.
#[test]
fn methods_and_their_gradients_agree_with_the_language() {
    type Method = fn(&Tensor) -> Tensor;
    let cases: [(&str, Method); 14] = [
        ("x.roll(11, 2)", |x| x.roll_with(11, 2)),
        ("x.pad(3, 9, 10, 0.5)", |x| x.pad_with(3, 9, 10, 0.5)),
        ("x.split([9, 1], 1)[0]", |x| x.split_with([9, 1], 1).swap_remove(0)),
        ("x.slice(3, 9, -1)", |x| x.slice_with(3, SliceOptions::new().start(9).end(-1))),
        ("x.reshape([20, -1, 9]).transpose(0, 2)", |x| x.reshape([20, -1, 9]).transpose(0, 2)),
        ("x.repeat_interleave(9, 0)", |x| x.repeat_interleave_with(9, 0)),
        ("x.group_norm(10)", |x| x.group_norm(10)),
        ("x.max_pool2d(9)", |x| x.max_pool2d(9)),
        ("x.resize_bilinear([10, 20])", |x| x.resize_bilinear([10, 20])),
        ("x.conv2d(x.narrow(2, 0, 3))", |x| x.conv2d(x.narrow(2, 0, 3))),
        ("x.attention(x, x)", |x| x.attention(x, x)),
        ("x.triu(9).cumsum(-1)", |x| x.triu_with(9).cumsum(-1)),
        ("x.clamp(-0.5).pow(3).logsumexp([0, 2])", |x| x.clamp_with(-0.5).pow(3).logsumexp_with([0, 2])),
        ("x * x.argmax(-1).one_hot(12) as f32", |x| x * x.argmax_with(-1).one_hot(12).cast::<f32>()),
    ];
    let x = Tensor::<f32>::normal([2, 10, 12, 12], &mut Rng::seed(0)).require_grad();
    for (text, method) in cases {
        let source = format!("pub fn f(x: f32[2, 10, 12, 12]) -> _ {{ let y = {text}; (y, grad(y.sin().sum(), x)) }}");
        let function = Module::parse(&source).and_then(|module| module.function("f")).unwrap();
        let expected = function.call(&mut Tensors::from_iter([("x", x.detach())])).unwrap();
        let y = method(&x);
        x.clear_grad();
        y.sin().sum().backward().unwrap();
        for (actual, name) in [(y, "out.0"), (x.grad().unwrap(), "out.1")] {
            let expected = expected.tensor::<f32>(name).unwrap();
            let allowed = 1e-5 * expected.as_slice().iter().fold(0.0, |most, x| x.abs().max(most));
            let close = actual.as_slice().iter().zip(expected.as_slice()).all(|(a, b)| (a - b).abs() <= allowed);
            assert!(actual.shape() == expected.shape() && close, "{name} of {text}");
        }
    }
}

tensor! {
    pub fn draw(rng: &mut Rng) -> f32[3] {
        rng.uniform([3])
    }
}

#[test]
fn random_numbers_are_the_languages() {
    let (mut ours, mut theirs) = (Rng::seed(5), Rng::seed(5));
    for _ in 0..2 {
        assert_eq!(Tensor::uniform([3], &mut ours), draw(&mut theirs).unwrap());
    }
    let kept = Tensor::<f32>::ones([1000]).dropout(0.5, &mut ours).equal(2.0).cast::<i32>().sum().item();
    assert!((400..600).contains(&kept));
}

#[test]
fn code_can_be_generic_over_float_types() {
    fn centred<E: Float>() -> Vec<f64> {
        let x = Tensor::<E>::arange(4) * 0.5;
        (&x - x.mean()).relu().as_slice().iter().map(|x| x.to_f64()).collect()
    }
    assert_eq!([centred::<f32>(), centred::<f16>(), centred::<bf16>()], [[0.0, 0.0, 0.25, 0.75]; 3]);
}

#[test]
fn reshaping_copies_nothing() {
    let x = counting(&[2, 3]);
    assert_eq!(x.reshape([-1]).unsqueeze(0).as_slice().as_ptr(), x.as_slice().as_ptr());
}

#[test]
fn a_mistake_names_the_operator_the_shapes_and_the_line() {
    let (a, b) = (counting(&[2, 3]), counting(&[40, 5]));
    let (outcome, line) = (a.try_matmul(&b), line!());
    assert_refused(
        outcome,
        ErrorKind::Shape,
        &["`matmul` of f32[2, 3] and f32[40, 5]", &format!("operators.rs:{line}:")],
    );
    assert_refused(b.try_reshape([30, 30]), ErrorKind::Shape, &["200", "900"]);
    assert_refused(a.try_index_select(0, Tensor::from([2i64])), ErrorKind::Index, &["index 2", "0..2"]);
    assert_refused(a.cast::<bool>().try_sum(SumOptions::new()), ErrorKind::Type, &["`cast`"]);
    assert_refused(a.cast::<u8>().try_add(300), ErrorKind::Type, &["300", "u8"]);
    assert_refused(Tensor::try_einsum("\") } pub fn f() { (\"$0", &[&a]), ErrorKind::Shape, &["`einsum`"]);

    let (panic, line) = (std::panic::catch_unwind(|| &a + &b).unwrap_err(), line!());
    let message = panic.downcast::<String>().unwrap();
    assert!(message.contains(&format!("operators.rs:{line}:")) && message.contains("`+` of f32[2, 3] and f32[40, 5]"));
}

#[test]
fn two_results_are_a_pair() {
    let x = Tensor::from([[3.0f32, 9.0, 1.0], [7.0, 2.0, 8.0]]).require_grad();
    let (values, positions) = x.topk(2);
    assert_eq!((values.as_slice(), positions.as_slice()), (&[9.0, 3.0, 8.0, 7.0][..], &[1, 0, 2, 0][..]));
    values.sum().backward().unwrap();
    assert_eq!(x.grad().unwrap(), Tensor::from([[1.0, 1.0, 0.0], [1.0, 0.0, 1.0]]));
    assert_eq!(x.cast::<tensor_dsl::bf16>().cummax(1).0.cast::<f32>().as_slice(), [3.0, 9.0, 9.0, 7.0, 7.0, 8.0]);
    assert_eq!(Tensor::<i64>::permutation(100, &mut Rng::seed(0)).sort().0, Tensor::arange(100));
    assert!(x.try_topk(4, -1).unwrap_err().to_string().contains("4 elements cannot be taken from the 3"));
}
