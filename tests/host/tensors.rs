//! Making, sharing, viewing and printing tensors.

use tensor_dsl::prelude::*;
use tensor_dsl::{AnyTensor, DType, ErrorKind, Tensors};

use crate::assert_refused;

#[test]
fn a_clone_shares_until_it_is_written() {
    let original = Tensor::<f32>::arange(6);
    let mut copy = original.clone();
    assert_eq!(copy.as_slice().as_ptr(), original.as_slice().as_ptr());
    copy[[2]] = -1.0;
    assert_eq!((original[[2]], copy[[2]]), (2.0, -1.0));
    assert!([&original, &copy].iter().all(|tensor| tensor.as_slice().as_ptr().addr().is_multiple_of(64)));
}

#[test]
fn a_vector_goes_in_and_out_without_a_copy() {
    let elements = vec![1i64, 2, 3, 4];
    let address = elements.as_ptr();
    let tensor = Tensor::from_vec(elements, [2, 2]).unwrap();
    assert_eq!(tensor.clone().into_vec(), [1, 2, 3, 4]);
    let back = tensor.into_shape([4, 1]).unwrap().into_vec();
    assert_eq!((back.as_ptr(), back.len()), (address, 4));
    assert_eq!(Tensor::<u8>::ones([3]).into_vec(), [1, 1, 1]);
}

#[test]
fn impossible_shapes_are_refused() {
    assert_refused(Tensor::from_vec(vec![0.0f32; 5], [2, 3]), ErrorKind::Shape, &["[2, 3]", "6", "5"]);
    assert_refused(Tensor::<f32>::try_zeros([usize::MAX, 2]), ErrorKind::Memory, &["too large"]);
    assert_refused(Tensor::<f32>::try_zeros([0, 1 << 40, 1 << 40]), ErrorKind::Memory, &["too large"]);
    assert_refused(Tensor::<f32>::try_zeros([1 << 55]), ErrorKind::Memory, &["cannot allocate"]);
    assert_refused(Tensor::<i32>::try_from(AnyTensor::from(Tensor::scalar(1.0f32))), ErrorKind::Type, &["f32", "i32"]);
    assert_eq!(Tensor::<bool>::zeros([1; 16]).rank(), 16);
}

#[test]
fn rows_of_a_view_borrow() {
    let tensor = Tensor::<i32>::arange(12).into_shape([4, 3]).unwrap();
    let rows = tensor.view().rows(1..=2).unwrap();
    assert_eq!((rows.shape(), rows.as_slice(), rows[[1, 0]]), (&[2, 3][..], &tensor.as_slice()[3..9], 6));
    assert_refused(tensor.view().rows(3..5), ErrorKind::Index, &["3..5", "0..4"]);
}

#[test]
#[should_panic(expected = "the index [0, 3] is outside the shape [2, 3]")]
fn an_index_is_checked_on_each_axis() {
    let _ = Tensor::<f32>::zeros([2, 3])[[0, 3]];
}

/// The expected text is NumPy's.
#[test]
fn printing_is_numpys() {
    let cube = Tensor::<i64>::arange(12).into_shape([2, 2, 3]).unwrap();
    assert_eq!(cube.to_string(), "[[[ 0  1  2]\n  [ 3  4  5]]\n\n [[ 6  7  8]\n  [ 9 10 11]]]");
    assert_eq!(Tensor::from([0.1f32, -2.25, f32::NAN, f32::INFINITY]).to_string(), "[ 0.1  -2.25   nan   inf]");
    assert_eq!(Tensor::from([1e-5f32, 1.5]).to_string(), "[1.0e-05 1.5e+00]");
    assert_eq!(format!("{:.2}", Tensor::from([1.0f32 / 3.0, 2.0])), "[0.33 2.  ]");
    assert_eq!(Tensor::from([true, false]).to_string(), "[ True False]");
    assert_eq!(Tensor::<i32>::arange(2000).to_string(), "[   0    1    2 ... 1997 1998 1999]");
    assert_eq!(Tensor::<u8>::arange(26).to_string().lines().nth(1), Some(" 24 25]"));
    assert_eq!(
        (Tensor::scalar(2.0f32).to_string(), Tensor::<f32>::zeros([2, 0]).to_string()),
        ("2.0".into(), "[]".into())
    );
    assert_eq!(format!("{:?}", Tensor::<bf16>::ones([2])), "bf16[2] [1. 1.]");
}

#[test]
fn named_tensors_keep_their_order() {
    let mut tensors = Tensors::from_iter(["c", "a", "b"].map(|name| (name, Tensor::scalar(name.as_bytes()[0]))));
    assert_eq!(tensors.remove("c").map(|tensor| tensor.dtype()), Some(DType::U8));
    assert_eq!(tensors.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(tensors.tensor::<u8>("b").unwrap().item(), b'b');
    assert_refused(tensors.tensor::<u8>("c"), ErrorKind::Name, &["`c`"]);
}

tensor! {
    pub struct Drawn {
        flat: f32[20000] = uniform(-1.0, 3.0),
        bell: f32[20000] = normal(5.0, 2.0),
    }
}

#[test]
fn initial_values_follow_their_distributions_and_seed() {
    let drawn = Drawn::init(&mut Rng::seed(1));
    for (tensor, mean, variance) in [(&drawn.flat, 1.0, 4.0 / 3.0), (&drawn.bell, 5.0, 4.0)] {
        let moment = |power| tensor.as_slice().iter().map(|x| (x - mean).powi(power)).sum::<f32>() / 20000.0;
        assert!(moment(1).abs() < 0.05 && (moment(2) / variance - 1.0).abs() < 0.05);
    }
    assert_eq!(drawn.bell, Drawn::init(&mut Rng::seed(1)).bell);
    assert_ne!(drawn.bell, Drawn::init(&mut Rng::seed(2)).bell);
}
