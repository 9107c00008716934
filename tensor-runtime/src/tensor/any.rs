//! A tensor whose element type is known only at run time. It owns the memory; [`Tensor`] adds the type.

use core::ptr::NonNull;
use core::slice;
#[cfg(feature = "std")]
use std::vec::Vec;

use tensor_abi::DType;

use super::Tensor;
use super::shape::Shape;
#[cfg(feature = "std")]
use super::{buffer::Buffer, pool::Shared};
use crate::element::{Element, with_element};
use crate::error::{Result, error};

enum Storage {
    /// One `i64`, which lets an `Rng` exist without an allocator.
    Word(i64),
    Static(NonNull<u8>),
    /// With its bytes, which a smaller result leaves partly unused.
    StaticMut(NonNull<u8>, usize),
    #[cfg(feature = "std")]
    Heap(Shared),
}

// SAFETY: the pointers stand for `&'static [E]` and `&'static mut [E]`, and every element type is `Send` and `Sync`.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

/// A tensor of any element type, as files and functions compiled at run time deal in.
///
/// It converts from a [`Tensor`] with `into`, and back with `try_into`, without a copy.
pub struct AnyTensor {
    /// Holds `count` valid, aligned elements of `dtype`.
    storage: Storage,
    shape: Shape,
    count: usize,
    dtype: DType,
    #[cfg(feature = "eager")]
    pub(crate) history: Option<super::history::History>,
}

impl AnyTensor {
    const fn new(storage: Storage, shape: Shape, count: usize, dtype: DType) -> AnyTensor {
        AnyTensor {
            storage,
            shape,
            count,
            dtype,
            #[cfg(feature = "eager")]
            history: None,
        }
    }

    pub(crate) const fn empty(dtype: DType) -> AnyTensor {
        let storage = Storage::StaticMut(NonNull::<i64>::dangling().cast(), 0);
        AnyTensor::new(storage, Shape::EMPTY, 0, dtype)
    }

    pub(crate) const fn word(value: i64) -> AnyTensor {
        AnyTensor::new(Storage::Word(value), Shape::SCALAR, 1, DType::I64)
    }

    fn over(storage: Storage, dtype: DType, count: usize, shape: &[usize]) -> Result<AnyTensor> {
        Ok(AnyTensor::new(storage, Shape::holding(shape, count)?, count, dtype))
    }

    pub(super) fn from_static<E: Element>(elements: &'static [E], shape: &[usize]) -> Result<AnyTensor> {
        AnyTensor::over(Storage::Static(NonNull::from(elements).cast()), E::DTYPE, elements.len(), shape)
    }

    pub(super) fn from_static_mut<E: Element>(elements: &'static mut [E], shape: &[usize]) -> Result<AnyTensor> {
        let (count, bytes) = (elements.len(), size_of_val(elements));
        AnyTensor::over(Storage::StaticMut(NonNull::from(elements).cast(), bytes), E::DTYPE, count, shape)
    }

    /// # Safety
    ///
    /// `start` is aligned and stands for a `&'static [E]` of this type and shape, or a `&'static mut [E]` if `writable`.
    pub(crate) unsafe fn from_static_bytes(start: *mut u8, dtype: DType, shape: Shape, writable: bool) -> Result<Self> {
        // SAFETY: a reference is not null.
        let start = unsafe { NonNull::new_unchecked(start) };
        let count = shape.count()?;
        let storage = if writable { Storage::StaticMut(start, count * dtype.size()) } else { Storage::Static(start) };
        Ok(AnyTensor::new(storage, shape, count, dtype))
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis, outermost first.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The same tensor with its element type, which must be `E`.
    pub fn typed<E: Element>(&self) -> Result<&Tensor<E>> {
        self.expect::<E>()?;
        // SAFETY: `Tensor` is a transparent wrapper.
        Ok(unsafe { &*core::ptr::from_ref(self).cast() })
    }

    /// The same tensor with its element type, which must be `E`.
    pub fn typed_mut<E: Element>(&mut self) -> Result<&mut Tensor<E>> {
        self.expect::<E>()?;
        // SAFETY: `Tensor` is a transparent wrapper.
        Ok(unsafe { &mut *core::ptr::from_mut(self).cast() })
    }

    #[inline]
    pub(crate) fn expect<E: Element>(&self) -> Result<()> {
        if self.dtype == E::DTYPE {
            Ok(())
        } else {
            Err(error!(Type, "the tensor is {}, not {}", self.dtype, E::DTYPE))
        }
    }

    /// The elements in row-major order, each in this machine's byte order.
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: the storage holds this many initialised bytes.
        unsafe { slice::from_raw_parts(self.pointer(), self.count * self.dtype.size()) }
    }

    #[track_caller]
    pub(crate) fn offset(&self, index: &[usize]) -> usize {
        self.shape.offset(index)
    }

    #[inline]
    pub(crate) fn pointer(&self) -> *const u8 {
        #[cfg(feature = "device")]
        if let Some(Err(error)) = self.resident().map(|resident| resident.fetch()) {
            panic!("{error}");
        }
        self.address()
    }

    /// Where the host's elements lie. They are out of date if a device has written the tensor since they were read.
    #[inline]
    pub(crate) fn address(&self) -> *const u8 {
        match &self.storage {
            Storage::Word(word) => core::ptr::from_ref(word).cast(),
            Storage::Static(start) | Storage::StaticMut(start, _) => start.as_ptr(),
            #[cfg(feature = "std")]
            Storage::Heap(shared) => shared.start(),
        }
    }

    /// The elements for writing, after copying them if they are shared or read-only.
    #[inline]
    pub(crate) fn pointer_mut(&mut self) -> Result<*mut u8> {
        #[cfg(feature = "std")]
        self.unshare()?;
        #[cfg(feature = "device")]
        self.resident().map_or(Ok(()), |resident| resident.reclaim())?;
        match &mut self.storage {
            Storage::Word(word) => Ok(core::ptr::from_mut(word).cast()),
            Storage::StaticMut(start, _) => Ok(start.as_ptr()),
            Storage::Static(_) => Err(error!(Memory, "the tensor is read-only")),
            #[cfg(feature = "std")]
            Storage::Heap(shared) => Ok(shared.start()),
        }
    }

    /// How many bytes may be written in place.
    #[inline]
    fn writable_bytes(&mut self) -> Option<usize> {
        match &mut self.storage {
            Storage::Static(_) => None,
            Storage::Word(_) => Some(size_of::<i64>()),
            Storage::StaticMut(_, bytes) => Some(*bytes),
            #[cfg(feature = "std")]
            Storage::Heap(shared) => shared.unique().map(Buffer::capacity),
        }
    }

    #[inline]
    pub(crate) fn elements<E: Element>(&self) -> &[E] {
        assert_eq!(self.dtype, E::DTYPE);
        // SAFETY: the storage holds this many elements of this type.
        unsafe { slice::from_raw_parts(self.pointer().cast(), self.count) }
    }

    #[inline]
    pub(crate) fn elements_mut<E: Element>(&mut self) -> Result<&mut [E]> {
        self.expect::<E>()?;
        // SAFETY: as above, and nobody else has it.
        Ok(unsafe { slice::from_raw_parts_mut(self.pointer_mut()?.cast(), self.count) })
    }

    /// Takes the given type and shape, in its own memory if that is large enough. The elements are valid but arbitrary.
    #[inline]
    pub(crate) fn fit(&mut self, dtype: DType, shape: Shape) -> Result<()> {
        let count = shape.count()?;
        let bytes = count * dtype.size();
        // A vector's bytes are aligned only for its own type.
        if dtype != self.dtype || self.writable_bytes().is_none_or(|capacity| capacity < bytes) {
            #[cfg(not(feature = "std"))]
            return Err(error!(Memory, "the tensor cannot grow without an allocator"));
            #[cfg(feature = "std")]
            self.renew(dtype, bytes)?;
        } else if dtype == DType::Bool && count > self.count {
            // SAFETY: it has these bytes, and alone. They may hold what is no `bool`.
            unsafe { self.pointer_mut()?.add(self.count).write_bytes(0, count - self.count) }
        }
        (self.dtype, self.shape, self.count) = (dtype, shape, count);
        #[cfg(feature = "eager")]
        drop(self.history.take());
        Ok(())
    }

    pub(crate) fn set_shape(&mut self, shape: &[usize]) -> Result<()> {
        #[cfg(feature = "eager")]
        if self.history.is_some() {
            return Err(error!(Gradient, "a tensor that needs a gradient changes its shape with `reshape`"));
        }
        self.shape = Shape::holding(shape, self.count)?;
        Ok(())
    }
}

#[cfg(feature = "std")]
impl AnyTensor {
    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<AnyTensor> {
        let count = Shape::new(shape)?.count()?;
        AnyTensor::over(Storage::Heap(Shared::new(Buffer::zeroed(count * dtype.size())?)), dtype, count, shape)
    }

    /// With arbitrary elements, in memory from this thread's pool.
    pub(crate) fn temporary(dtype: DType, shape: &[usize]) -> Result<AnyTensor> {
        let mut tensor = AnyTensor::empty(dtype);
        tensor.fit(dtype, Shape::new(shape)?).map(|()| tensor)
    }

    /// Each element as the nearest value of another type. A conversion is not recorded for gradients.
    pub fn to_dtype(&self, dtype: DType) -> Result<AnyTensor> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        let mut result = AnyTensor::zeros(dtype, &self.shape)?;
        with_element!(self.dtype, E => {
            let elements = self.elements::<E>();
            result.fill_with(&mut |at| elements[at].to_f64())?
        });
        Ok(result)
    }

    /// The addresses of the elements.
    #[cfg(feature = "files")]
    pub(crate) fn span(&self) -> core::ops::Range<usize> {
        self.address().addr()..self.address().addr() + self.count * self.dtype.size()
    }

    /// A tensor whose bytes `fill` writes. Any byte but 0 is `true`.
    pub(crate) fn from_bytes(
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut tensor = AnyTensor::zeros(dtype, shape)?;
        // SAFETY: nobody else has these bytes, and they are made valid below before anybody sees them as elements.
        let bytes = unsafe { slice::from_raw_parts_mut(tensor.pointer_mut()?, tensor.count * dtype.size()) };
        fill(bytes)?;
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    /// Sets each element, in order, to the nearest value to what `value` gives for its position.
    pub(crate) fn fill_with(&mut self, value: &mut dyn FnMut(usize) -> f64) -> Result<()> {
        with_element!(self.dtype, E => {
            for (at, place) in self.elements_mut::<E>()?.iter_mut().enumerate() {
                // `E` is an alias here, so `E::from_f64` would be `half`'s own, which rounds some values wrongly.
                *place = Element::from_f64(value(at));
            }
        });
        Ok(())
    }

    pub(super) fn from_vec<E: Element>(elements: Vec<E>, shape: &[usize]) -> Result<AnyTensor> {
        let count = elements.len();
        AnyTensor::over(Storage::Heap(Shared::new(Buffer::from_vec(elements))), E::DTYPE, count, shape)
    }

    pub(super) fn into_vec<E: Element>(mut self) -> Vec<E> {
        // Brings the elements back from a device.
        self.pointer();
        if let Storage::Heap(shared) = &mut self.storage
            && self.dtype == E::DTYPE
            && shared.unique().is_some_and(Buffer::is_vec::<E>)
        {
            let Storage::Heap(shared) = self.storage else { unreachable!("matched above") };
            let buffer = shared.into_buffer().expect("nobody else has it");
            // SAFETY: checked above, and the storage holds `count` elements of `E`.
            return unsafe { buffer.into_vec(self.count) };
        }
        self.elements().to_vec()
    }

    /// Whether the elements stay where and what they are for as long as this value is kept and not written.
    pub(crate) fn is_pinned(&self) -> bool {
        matches!(self.storage, Storage::Static(_) | Storage::Heap(_))
    }

    /// Copies the elements if they are shared or read-only.
    #[inline]
    pub(crate) fn unshare(&mut self) -> Result<()> {
        #[cfg(feature = "eager")]
        self.check_untracked()?;
        if self.writable_bytes().is_none() {
            self.storage = self.copy_storage()?;
        }
        Ok(())
    }

    /// The elements as something that can stay on a device, if they are on the heap.
    #[cfg(feature = "device")]
    #[inline]
    pub(crate) fn resident(&self) -> Option<super::mirror::Resident<'_>> {
        let Storage::Heap(shared) = &self.storage else { return None };
        // SAFETY: the buffer holds the elements.
        Some(unsafe { shared.mirror()?.resident(shared.start(), self.dtype, self.count * self.dtype.size()) })
    }

    fn renew(&mut self, dtype: DType, bytes: usize) -> Result<()> {
        let shared = Shared::temporary(bytes)?;
        if dtype == DType::Bool {
            // SAFETY: the new buffer has this many bytes, and nobody else has it.
            unsafe { shared.start().write_bytes(0, bytes) };
        }
        self.storage = Storage::Heap(shared);
        Ok(())
    }

    #[cold]
    fn copy_storage(&self) -> Result<Storage> {
        let bytes = self.as_bytes();
        let shared = Shared::temporary(bytes.len())?;
        // SAFETY: the new buffer has this many bytes, and nobody else has it.
        unsafe { shared.start().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(Storage::Heap(shared))
    }
}

/// Shares the elements until one of the two is written.
#[cfg(feature = "std")]
impl Clone for AnyTensor {
    fn clone(&self) -> AnyTensor {
        let storage = match &self.storage {
            Storage::Word(word) => Storage::Word(*word),
            Storage::Static(start) => Storage::Static(*start),
            Storage::StaticMut(start, _) if self.count == 0 => Storage::StaticMut(*start, 0),
            Storage::StaticMut(..) => self.copy_storage().unwrap_or_else(|error| panic!("{error}")),
            Storage::Heap(shared) => Storage::Heap(shared.clone()),
        };
        AnyTensor {
            storage,
            shape: self.shape.clone(),
            count: self.count,
            dtype: self.dtype,
            #[cfg(feature = "eager")]
            history: self.history.clone(),
        }
    }
}

/// Equal types, shapes and elements.
impl PartialEq for AnyTensor {
    fn eq(&self, other: &AnyTensor) -> bool {
        self.dtype == other.dtype
            && self.shape() == other.shape()
            && with_element!(self.dtype, E => self.elements::<E>() == other.elements::<E>())
    }
}
