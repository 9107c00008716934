//! Printing a tensor as NumPy does.

use core::fmt::{self, Debug, Display, Formatter};

use super::{AnyTensor, Tensor, View, ViewMut};
use crate::element::{Element, with_element};

#[cfg(feature = "std")]
mod aligned;

pub(crate) fn write<E: Element>(f: &mut Formatter<'_>, elements: &[E], shape: &[usize]) -> fmt::Result {
    #[cfg(feature = "std")]
    return aligned::write(f, E::DTYPE, shape, &|at| (elements[at].to_f64(), &elements[at]));
    #[cfg(not(feature = "std"))]
    write!(f, "{elements:?} of shape {shape:?}")
}

impl Display for AnyTensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        with_element!(self.dtype(), E => write(f, self.elements::<E>(), self.shape()))
    }
}

impl Debug for AnyTensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        describe(f, self.dtype().name(), self.shape(), self)
    }
}

fn describe(f: &mut Formatter<'_>, dtype: &str, shape: &[usize], elements: &dyn Display) -> fmt::Result {
    let separator = if shape.len() > 1 { '\n' } else { ' ' };
    write!(f, "{dtype}{}{separator}", crate::error::bracketed(shape.iter()))?;
    elements.fmt(f)
}

macro_rules! printed {
    ($($type:ty),*) => {$(
        /// As NumPy prints it. A precision, as in `{:.3}`, limits the decimals.
        impl<E: Element> Display for $type {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                write(f, self.as_slice(), self.shape())
            }
        }

        /// The type and shape, then the elements.
        impl<E: Element> Debug for $type {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                describe(f, E::DTYPE.name(), self.shape(), self)
            }
        }
    )*};
}

printed!(Tensor<E>, View<'_, E>, ViewMut<'_, E>);
