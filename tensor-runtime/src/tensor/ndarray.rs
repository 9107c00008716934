//! Conversions to and from the crate `ndarray`.

use ndarray::{Array, ArrayD, ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Dimension, IxDyn};

use super::{Tensor, View, ViewMut, or_panic};
use crate::element::Element;
use crate::error::{Error, Result, error};

const FITS: &str = "a tensor's shape has as many elements as the tensor, and that number does not overflow";

/// Takes over the array's memory if it is in row-major order, and copies it if not.
impl<E: Element, D: Dimension> From<Array<E, D>> for Tensor<E> {
    fn from(array: Array<E, D>) -> Tensor<E> {
        let (shape, count) = (array.shape().to_vec(), array.len());
        let elements = if array.is_standard_layout() {
            // A sliced array still owns the elements that it left out.
            let (mut elements, first) = array.into_raw_vec_and_offset();
            elements.drain(..first.unwrap_or(0));
            elements.truncate(count);
            elements
        } else {
            array.iter().copied().collect()
        };
        or_panic(Tensor::from_vec(elements, shape))
    }
}

/// Copies only where [`Tensor::into_vec`] does.
impl<E: Element> From<Tensor<E>> for ArrayD<E> {
    fn from(tensor: Tensor<E>) -> ArrayD<E> {
        ArrayD::from_shape_vec(IxDyn(tensor.shape()), tensor.into_vec()).expect(FITS)
    }
}

impl<'a, E: Element> From<&'a Tensor<E>> for ArrayViewD<'a, E> {
    fn from(tensor: &'a Tensor<E>) -> Self {
        ArrayViewD::from_shape(tensor.shape(), tensor.as_slice()).expect(FITS)
    }
}

impl<'a, E: Element> From<&'a mut Tensor<E>> for ArrayViewMutD<'a, E> {
    fn from(tensor: &'a mut Tensor<E>) -> Self {
        ArrayViewMutD::from_shape(IxDyn(tensor.shape()), tensor.as_mut_slice()).expect(FITS)
    }
}

fn scattered() -> Error {
    error!(Shape, "the array is not contiguous in row-major order: copy it with `as_standard_layout`")
}

impl<'a, E: Element, D: Dimension> TryFrom<ArrayView<'a, E, D>> for View<'a, E> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, E, D>) -> Result<Self> {
        View::new(array.to_slice().ok_or_else(scattered)?, array.shape())
    }
}

impl<'a, E: Element, D: Dimension> TryFrom<ArrayViewMut<'a, E, D>> for ViewMut<'a, E> {
    type Error = Error;

    fn try_from(array: ArrayViewMut<'a, E, D>) -> Result<Self> {
        let shape = array.shape().to_vec();
        ViewMut::new(array.into_slice().ok_or_else(scattered)?, shape)
    }
}

#[test]
fn memory_is_shared_where_the_layout_allows() {
    use ndarray::{arr2, s};

    let array = arr2(&[[1, 2, 3], [4, 5, 6]]);
    let address = array.as_ptr();
    assert_eq!(View::try_from(array.view()).unwrap().as_slice().as_ptr(), address);
    assert!(View::try_from(array.t()).is_err());
    assert_eq!(Tensor::from(array.clone().reversed_axes()), Tensor::from([[1, 4], [2, 5], [3, 6]]));
    assert_eq!(Tensor::from(array.clone().slice_move(s![1, ..2])), Tensor::from([4, 5]));

    let mut tensor = Tensor::from(array);
    ArrayViewMutD::from(&mut tensor)[[1, 2]] = 0;
    assert_eq!(ArrayViewD::from(&tensor).sum(), 15);
    let mut back = ArrayD::from(tensor);
    assert_eq!((back.as_ptr(), back.shape()), (address, &[2, 3][..]));
    assert_eq!(ViewMut::try_from(back.view_mut()).unwrap().shape(), [2, 3]);
}
