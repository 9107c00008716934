//! The ways to make a tensor on the heap, and to turn one back into a vector.

use std::vec::Vec;

use super::{AnyTensor, Nested, Tensor, View, or_panic};
use crate::element::Element;
use crate::error::Result;

impl<E: Element> Tensor<E> {
    /// Takes over a vector's memory without a copy. The shape must have as many elements.
    pub fn from_vec(elements: Vec<E>, shape: impl AsRef<[usize]>) -> Result<Self> {
        AnyTensor::from_vec(elements, shape.as_ref()).map(Tensor::wrap)
    }

    /// Copies a slice. The shape must have as many elements.
    pub fn from_slice(elements: &[E], shape: impl AsRef<[usize]>) -> Result<Self> {
        let view = View::new(elements, shape)?;
        let mut tensor = Self::temporary(view.shape())?;
        tensor.any.elements_mut()?.copy_from_slice(elements);
        Ok(tensor)
    }

    fn temporary(shape: &[usize]) -> Result<Self> {
        AnyTensor::temporary(E::DTYPE, shape).map(Tensor::wrap)
    }

    /// Zeros, or an error if there is no memory for them. The other constructors panic instead.
    pub fn try_zeros(shape: impl AsRef<[usize]>) -> Result<Self> {
        AnyTensor::zeros(E::DTYPE, shape.as_ref()).map(Tensor::wrap)
    }

    /// Zeros.
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>) -> Self {
        Self::full(shape, E::default())
    }

    /// Ones.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>) -> Self {
        Self::full(shape, E::from_f64(1.0))
    }

    /// The same value everywhere.
    #[track_caller]
    pub fn full(shape: impl AsRef<[usize]>, value: E) -> Self {
        Self::from_fn(shape, |_| value)
    }

    /// A tensor of rank 0.
    pub fn scalar(value: E) -> Self {
        Self::full([], value)
    }

    /// The numbers `0..count`.
    #[track_caller]
    pub fn arange(count: usize) -> Self {
        Self::from_fn([count], |at| E::from_f64(at as f64))
    }

    /// The identity matrix.
    #[track_caller]
    pub fn eye(size: usize) -> Self {
        Self::from_fn([size, size], |at| E::from_f64(f64::from(at / size == at % size)))
    }

    /// Calls `element` with each row-major position in turn.
    #[track_caller]
    pub fn from_fn(shape: impl AsRef<[usize]>, mut element: impl FnMut(usize) -> E) -> Self {
        let mut tensor = or_panic(Self::temporary(shape.as_ref()));
        tensor.as_mut_slice().iter_mut().enumerate().for_each(|(at, place)| *place = element(at));
        tensor
    }

    /// The elements in row-major order. There is no copy if the tensor came from a vector and has no clone.
    pub fn into_vec(self) -> Vec<E> {
        self.any.into_vec()
    }
}

/// A tensor of rank 1, without a copy.
impl<E: Element> From<Vec<E>> for Tensor<E> {
    fn from(elements: Vec<E>) -> Self {
        let count = elements.len();
        or_panic(Self::from_vec(elements, [count]))
    }
}

impl<E: Element> FromIterator<E> for Tensor<E> {
    fn from_iter<I: IntoIterator<Item = E>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}

impl<A: Nested, const N: usize> From<[A; N]> for Tensor<A::Element> {
    fn from(array: [A; N]) -> Self {
        let shape = or_panic(super::shape::Shape::collect((0..A::RANK + 1).map(<[A; N]>::extent)));
        or_panic(Self::from_slice(A::flatten(&array), &*shape))
    }
}

impl<E: Element> From<View<'_, E>> for Tensor<E> {
    fn from(view: View<'_, E>) -> Self {
        or_panic(Self::from_slice(view.as_slice(), view.shape()))
    }
}
