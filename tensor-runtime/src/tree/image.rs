//! A tree's leaves as one run of bytes that a program embeds and reads in place.
//!
//! Each leaf is a header of 32-bit words (a tag, the rank, the extents) and then its elements, both padded to the
//! alignment. The tag comes from the leaf's path and type, so an image of another struct or byte order is an error.

use core::ops::Range;

use tensor_abi::DType;

use super::{Tree, assemble_with};
use crate::error::{Result, error};
use crate::schema::LeafSchema;
use crate::tensor::AnyTensor;
use crate::tensor::shape::Shape;

const ALIGNMENT: usize = align_of::<Image<[u8; 0]>>();
const WORD: usize = size_of::<u32>();

/// The bytes that [`Tree::to_image`] gave, aligned so that the leaves can be used where they lie, such as in flash.
///
/// Make them in a build script, and embed them as `static WEIGHTS: &Image = &Image(*include_bytes!(…))`. An image is
/// no checkpoint: only the version of this crate that made it reads it.
#[derive(Debug)]
#[repr(C, align(16))]
pub struct Image<Bytes: ?Sized = [u8]>(pub Bytes);

/// FNV-1a.
fn tag(path: &str, dtype: DType) -> u32 {
    let bytes = path.bytes().chain([dtype as u8]);
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

#[cfg(feature = "std")]
impl Image {
    /// The image of a struct with these leaves, in this order. `tensor-onnx` makes one before the struct is compiled.
    #[doc(hidden)]
    pub fn bytes_of(leaves: &[(&str, &AnyTensor)]) -> Result<std::vec::Vec<u8>> {
        let mut image = std::vec::Vec::new();
        for (path, leaf) in leaves {
            image.extend(tag(path, leaf.dtype()).to_ne_bytes());
            for &word in [leaf.shape().len()].iter().chain(leaf.shape()) {
                let word = u32::try_from(word).map_err(|_| error!(Shape, "`{path}` is too large for an image"))?;
                image.extend(word.to_ne_bytes());
            }
            for bytes in [&[], leaf.as_bytes()] {
                image.extend_from_slice(bytes);
                image.resize(image.len().next_multiple_of(ALIGNMENT), 0);
            }
        }
        Ok(image)
    }
}

/// The shape of the leaf that `bytes` begin with, and where in them its elements lie.
fn locate(bytes: &[u8], leaf: &LeafSchema) -> Option<(Shape, Range<usize>)> {
    let rank = leaf.shape.len();
    let [found_tag, found_rank, extents @ ..] = bytes.as_chunks::<WORD>().0.get(..2 + rank)? else { return None };
    let shape = Shape::collect(extents.iter().map(|&extent| u32::from_ne_bytes(extent) as usize)).ok()?;
    let start = ((2 + rank) * WORD).next_multiple_of(ALIGNMENT);
    let place = start..start + shape.count().ok()? * leaf.dtype.size();
    let elements = bytes.get(place.clone())?;
    let valid = leaf.dtype != DType::Bool || elements.iter().all(|&byte| byte <= 1);
    let expected = u32::from_ne_bytes(*found_tag) == tag(leaf.path, leaf.dtype)
        && u32::from_ne_bytes(*found_rank) as usize == rank;
    (valid && expected).then_some((shape, place))
}

/// # Safety
///
/// `image` is valid for good, and is written by nobody but, if it is `writable`, the result.
pub(super) unsafe fn read<T: Tree>(image: *mut Image, writable: bool) -> Result<T> {
    let mut rest = image as *mut [u8];
    let refusal = || error!(Format, "the image was not made from a `{}`", T::SCHEMA.name);
    let tree = assemble_with(&mut |at| {
        let leaf = &T::SCHEMA.leaves[at];
        // SAFETY: no leaf has been given any of these bytes yet.
        let (shape, place) = locate(unsafe { &*rest }, leaf).ok_or_else(refusal)?;
        let (start, taken) = (rest.cast::<u8>(), place.end.next_multiple_of(ALIGNMENT).min(rest.len()));
        rest = core::ptr::slice_from_raw_parts_mut(start.wrapping_add(taken), rest.len() - taken);
        // SAFETY: `locate` has found valid elements inside the image, at a multiple of the alignment from its start.
        unsafe { AnyTensor::from_static_bytes(start.add(place.start), leaf.dtype, shape, writable) }
    })?;
    if rest.is_empty() { Ok(tree) } else { Err(refusal()) }
}
