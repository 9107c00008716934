//! What may be passed where a function takes a tensor.

use super::{AnyTensor, Tensor, View, ViewMut};
use crate::element::Element;
use crate::element::sealed::Sealed;

/// An element, or an array of `Nested`: `f32`, `[f32; 3]`, `[[f32; 3]; 2]`.
pub trait Nested: Sealed + Sized {
    /// The innermost type.
    type Element: Element;
    #[doc(hidden)]
    const RANK: usize;
    #[doc(hidden)]
    fn extent(axis: usize) -> usize;
    #[doc(hidden)]
    fn flatten(items: &[Self]) -> &[Self::Element];
    #[doc(hidden)]
    fn flatten_mut(items: &mut [Self]) -> &mut [Self::Element];
}

impl<E: Element> Nested for E {
    type Element = E;
    const RANK: usize = 0;

    fn extent(_: usize) -> usize {
        1
    }

    fn flatten(items: &[E]) -> &[E] {
        items
    }

    fn flatten_mut(items: &mut [E]) -> &mut [E] {
        items
    }
}

impl<A: Nested, const N: usize> Sealed for [A; N] {}

impl<A: Nested, const N: usize> Nested for [A; N] {
    type Element = A::Element;
    const RANK: usize = A::RANK + 1;

    fn extent(axis: usize) -> usize {
        if axis == 0 { N } else { A::extent(axis - 1) }
    }

    fn flatten(items: &[Self]) -> &[A::Element] {
        A::flatten(items.as_flattened())
    }

    fn flatten_mut(items: &mut [Self]) -> &mut [A::Element] {
        A::flatten_mut(items.as_flattened_mut())
    }
}

/// Stands for the shape in [`AsTensor`] when some of it is known only at run time.
#[derive(Debug)]
pub enum AnyShape {}

/// What a call needs of an operand. Other crates cannot name it, so the extents always describe the elements.
pub trait Contiguous<E: Element> {
    fn extents(&self) -> impl ExactSizeIterator<Item = usize> + Clone;
    fn contents(&self) -> &[E];

    /// The tensor behind the elements, if there is one.
    fn owner(&self) -> Option<&AnyTensor> {
        None
    }
}

/// Where a call writes.
pub enum Destination<'a, E> {
    /// It can take any shape.
    Owned(&'a mut AnyTensor),
    Borrowed(&'a mut [E]),
}

pub trait ContiguousMut<E: Element>: Contiguous<E> {
    fn place(&mut self) -> Destination<'_, E>;
}

/// What a function reads as a tensor of `E` without a copy: a [`Tensor`], a [`View`], a number, nested arrays, or a
/// slice or vector of these last two.
///
/// Where every size is fixed, `Shape` is the nested array of that shape, and rustc rejects any other array.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor of `{E}` with the shape `{Shape}`",
    note = "pass a `Tensor<{E}>`, a `View`, or nested arrays of that shape"
)]
pub trait AsTensor<E: Element, Shape = AnyShape>: Contiguous<E> {}

/// What a function updates, or writes a result into. A [`Tensor`] takes the result's shape; the others must have it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a writable tensor of `{E}` with the shape `{Shape}`",
    note = "pass a `Tensor<{E}>`, a `ViewMut`, or nested arrays of that shape"
)]
pub trait AsTensorMut<E: Element, Shape = AnyShape>: AsTensor<E, Shape> + ContiguousMut<E> {}

impl<A: Nested> Contiguous<A::Element> for A {
    fn extents(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        (0..A::RANK).map(A::extent)
    }

    fn contents(&self) -> &[A::Element] {
        A::flatten(core::slice::from_ref(self))
    }
}

impl<A: Nested> ContiguousMut<A::Element> for A {
    fn place(&mut self) -> Destination<'_, A::Element> {
        Destination::Borrowed(A::flatten_mut(core::slice::from_mut(self)))
    }
}

impl<A: Nested> AsTensor<A::Element, A> for A {}
impl<A: Nested> AsTensor<A::Element> for A {}
impl<A: Nested> AsTensorMut<A::Element, A> for A {}
impl<A: Nested> AsTensorMut<A::Element> for A {}

macro_rules! sequence {
    ($type:ty) => {
        impl<A: Nested> Contiguous<A::Element> for $type {
            fn extents(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
                (0..A::RANK + 1).map(|axis| if axis == 0 { self.len() } else { A::extent(axis - 1) })
            }

            fn contents(&self) -> &[A::Element] {
                A::flatten(self)
            }
        }

        impl<A: Nested> ContiguousMut<A::Element> for $type {
            fn place(&mut self) -> Destination<'_, A::Element> {
                Destination::Borrowed(A::flatten_mut(self))
            }
        }

        impl<A: Nested, Shape> AsTensor<A::Element, Shape> for $type {}
        impl<A: Nested, Shape> AsTensorMut<A::Element, Shape> for $type {}
    };
}

sequence!([A]);
#[cfg(feature = "std")]
sequence!(std::vec::Vec<A>);

macro_rules! shaped {
    ($type:ty $(, $owner:item)?) => {
        impl<E: Element> Contiguous<E> for $type {
            fn extents(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
                self.shape().iter().copied()
            }

            fn contents(&self) -> &[E] {
                self.as_slice()
            }

            $($owner)?
        }

        impl<E: Element, Shape> AsTensor<E, Shape> for $type {}
    };
}

shaped!(View<'_, E>);
shaped!(ViewMut<'_, E>);
shaped!(
    Tensor<E>,
    fn owner(&self) -> Option<&AnyTensor> {
        Some(&self.any)
    }
);

impl<E: Element> ContiguousMut<E> for ViewMut<'_, E> {
    fn place(&mut self) -> Destination<'_, E> {
        Destination::Borrowed(self.as_mut_slice())
    }
}

impl<E: Element> ContiguousMut<E> for Tensor<E> {
    fn place(&mut self) -> Destination<'_, E> {
        Destination::Owned(&mut self.any)
    }
}

impl<E: Element, Shape> AsTensorMut<E, Shape> for ViewMut<'_, E> {}
impl<E: Element, Shape> AsTensorMut<E, Shape> for Tensor<E> {}
