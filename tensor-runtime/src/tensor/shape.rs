//! A list of extents that needs no allocation at the usual ranks.

use core::ops::Deref;

use crate::error::{Result, error};

/// Without `std` this is also the highest rank.
const INLINE_RANK: usize = 6;

#[derive(Clone)]
pub(crate) enum Shape {
    Inline(u8, [usize; INLINE_RANK]),
    #[cfg(feature = "std")]
    Heap(std::sync::Arc<[usize]>),
}

impl Shape {
    pub(crate) const SCALAR: Shape = Shape::Inline(0, [0; INLINE_RANK]);
    pub(crate) const EMPTY: Shape = Shape::Inline(1, [0; INLINE_RANK]);

    #[inline]
    pub(crate) fn collect(extents: impl ExactSizeIterator<Item = usize>) -> Result<Shape> {
        let rank = extents.len();
        if rank > INLINE_RANK {
            #[cfg(feature = "std")]
            return Ok(Shape::Heap(extents.collect()));
            #[cfg(not(feature = "std"))]
            return Err(error!(Shape, "without `std` a tensor has at most {INLINE_RANK} axes"));
        }
        let mut inline = [0; INLINE_RANK];
        inline.iter_mut().zip(extents).for_each(|(place, extent)| *place = extent);
        Ok(Shape::Inline(rank as u8, inline))
    }

    #[inline]
    pub(crate) fn new(extents: &[usize]) -> Result<Shape> {
        Shape::collect(extents.iter().copied())
    }

    /// The shape `extents`, if it has `count` elements.
    pub(crate) fn holding(extents: &[usize], count: usize) -> Result<Shape> {
        let shape = Shape::new(extents)?;
        match shape.count()? {
            needed if needed == count => Ok(shape),
            needed => Err(error!(Shape, "the shape {extents:?} has {needed} elements, but there are {count}")),
        }
    }

    /// The number of elements. It is small enough to be multiplied by any element's size, even with zeros left out.
    #[inline]
    pub(crate) fn count(&self) -> Result<usize> {
        let bound = self.iter().try_fold(size_of::<i64>(), |bound, &extent| bound.checked_mul(extent.max(1)));
        match bound {
            Some(bound) if bound <= isize::MAX as usize => Ok(self.iter().product()),
            _ => Err(error!(Memory, "a tensor of shape {:?} is too large", &**self)),
        }
    }

    /// Where the element at `index` lies.
    #[track_caller]
    pub(crate) fn offset(&self, index: &[usize]) -> usize {
        let inside = index.len() == self.len() && index.iter().zip(self.iter()).all(|(at, extent)| at < extent);
        assert!(inside, "the index {index:?} is outside the shape {:?}", &**self);
        index.iter().zip(self.iter()).fold(0, |offset, (at, extent)| offset * extent + at)
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        match self {
            Shape::Inline(rank, extents) => &extents[..usize::from(*rank)],
            #[cfg(feature = "std")]
            Shape::Heap(extents) => extents,
        }
    }
}
