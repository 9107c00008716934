//! Slices with a shape.

use core::ops::{Bound, Index, RangeBounds};

use super::shape::Shape;
use crate::element::Element;
use crate::error::{Result, error};

/// A borrowed slice with a shape. Any function reads it without a copy.
///
/// ```
/// # use tensor_runtime::View;
/// let pixels = [0u8; 6 * 784];
/// let batch = View::new(&pixels, [6, 784])?.rows(2..4)?;
/// assert_eq!(batch.shape(), [2, 784]);
/// # Ok::<(), tensor_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct View<'a, E: Element = f32> {
    elements: &'a [E],
    shape: Shape,
}

impl<'a, E: Element> View<'a, E> {
    /// The shape must have as many elements as the slice.
    pub fn new(elements: &'a [E], shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(View { elements, shape: Shape::holding(shape.as_ref(), elements.len())? })
    }

    /// The extent of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements in row-major order.
    pub fn as_slice(&self) -> &'a [E] {
        self.elements
    }

    /// A range of the first axis, such as one batch of a data set.
    pub fn rows(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let Some((&rows, rest)) = self.shape.split_first() else {
            return Err(error!(Shape, "a tensor of rank 0 has no rows"));
        };
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => rows,
        };
        if start > end || end > rows {
            return Err(error!(Index, "the rows {start}..{end} are outside 0..{rows}"));
        }
        let width: usize = rest.iter().product();
        let extent = |(axis, &extent): (usize, &usize)| if axis == 0 { end - start } else { extent };
        let shape = Shape::collect(self.shape.iter().enumerate().map(extent))?;
        Ok(View { elements: &self.elements[start * width..end * width], shape })
    }
}

impl<E: Element, const RANK: usize> Index<[usize; RANK]> for View<'_, E> {
    type Output = E;

    #[track_caller]
    fn index(&self, index: [usize; RANK]) -> &E {
        &self.elements[self.shape.offset(&index)]
    }
}

/// A mutably borrowed slice with a shape. Any function updates it, or writes a result of that shape into it.
pub struct ViewMut<'a, E: Element = f32> {
    elements: &'a mut [E],
    shape: Shape,
}

impl<'a, E: Element> ViewMut<'a, E> {
    /// The shape must have as many elements as the slice.
    pub fn new(elements: &'a mut [E], shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(ViewMut { shape: Shape::holding(shape.as_ref(), elements.len())?, elements })
    }

    /// The extent of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements in row-major order.
    pub fn as_slice(&self) -> &[E] {
        self.elements
    }

    /// The elements in row-major order, for writing.
    pub fn as_mut_slice(&mut self) -> &mut [E] {
        self.elements
    }
}
