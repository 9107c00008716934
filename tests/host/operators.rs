//! The library's operators as methods.

use tensor_dsl::operators::{AttentionOptions, Conv2dOptions, SumOptions, VarOptions};
use tensor_dsl::prelude::*;
use tensor_dsl::{ErrorKind, Float};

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
