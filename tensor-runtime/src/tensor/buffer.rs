//! Heap memory that is always initialised, and whose allocation may fail.

use core::alloc::Layout;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use std::alloc;
use std::vec::Vec;

use tensor_abi::ALIGNMENT;

use crate::element::Element;
use crate::error::{Result, error};

pub(crate) struct Buffer {
    start: NonNull<u8>,
    /// The initialised bytes at `start`.
    capacity: usize,
    allocation: NonNull<u8>,
    layout: Layout,
    #[cfg(feature = "device")]
    pub(crate) mirror: super::mirror::Mirror,
}

// SAFETY: a buffer owns its bytes as a `Vec<u8>` does, and only hands out a raw pointer to them.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

#[cfg(all(target_os = "linux", not(miri)))]
const HUGE_PAGE: usize = 2 << 20;

/// Streaming through small pages stalls at each one. Only huge pages that lie wholly inside are asked for.
#[cfg(all(target_os = "linux", not(miri)))]
fn prefer_huge_pages(start: NonNull<u8>, bytes: usize) {
    let before = start.addr().get().wrapping_neg() % HUGE_PAGE;
    let length = bytes.saturating_sub(before) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range is inside the buffer, and the advice changes no contents. A refusal only costs speed.
        unsafe { libc::madvise(start.as_ptr().add(before).cast(), length, libc::MADV_HUGEPAGE) };
    }
}

/// A model's weights are often each smaller than a huge page, but are allocated one after another. This asks for huge
/// pages wherever such neighbours fill one together.
#[cfg(feature = "files")]
pub(crate) fn share_huge_pages(_spans: impl Iterator<Item = core::ops::Range<usize>>) {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        /// What the allocator may put between two neighbours: its own notes, and small things such as names.
        const GAP: usize = 64 << 10;
        /// Linux's `MADV_COLLAPSE`, which moves pages that are in use already. It is refused before version 6.1.
        const COLLAPSE: libc::c_int = 25;
        let mut runs: Vec<_> = _spans.collect();
        runs.sort_unstable_by_key(|span| span.start);
        runs.dedup_by(|next, run| {
            let is_neighbour = next.start <= run.end + GAP;
            run.end = if is_neighbour { run.end.max(next.end) } else { run.end };
            is_neighbour
        });
        for run in runs {
            let (start, end) = (run.start.next_multiple_of(HUGE_PAGE), run.end / HUGE_PAGE * HUGE_PAGE);
            for advice in [libc::MADV_HUGEPAGE, COLLAPSE].into_iter().filter(|_| start < end) {
                // SAFETY: neither advice changes any contents, whoever owns the gaps. A refusal only costs speed.
                unsafe { libc::madvise(core::ptr::without_provenance_mut(start), end - start, advice) };
            }
        }
    }
}

/// Gives the whole pages among these bytes back to the system, which supplies zeroed ones when they are next touched.
///
/// # Safety
///
/// The bytes are part of a buffer, and the caller may overwrite them.
#[cfg(feature = "device")]
pub(crate) unsafe fn release_pages(_start: *mut u8, _bytes: usize) {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        /// A multiple of every size of page in use.
        const PAGE: usize = 64 << 10;
        let before = _start.addr().wrapping_neg() % PAGE;
        let length = _bytes.saturating_sub(before) / PAGE * PAGE;
        if length > 0 {
            // SAFETY: the caller's promise, and zeros are valid elements of every type. A refusal only costs memory.
            unsafe { libc::madvise(_start.add(before).cast(), length, libc::MADV_DONTNEED) };
        }
    }
}

impl Buffer {
    /// Aligned by hand: at a low alignment the system hands out zeroed pages without touching them.
    pub(crate) fn zeroed(capacity: usize) -> Result<Buffer> {
        let failure = || error!(Memory, "cannot allocate {capacity} bytes");
        let layout = Layout::from_size_align(capacity.saturating_add(ALIGNMENT), 1).map_err(|_| failure())?;
        // SAFETY: the layout is not empty.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(failure)?;
        // SAFETY: the padding is less than the `ALIGNMENT` bytes that were added.
        let start = unsafe { allocation.add(allocation.addr().get().wrapping_neg() % ALIGNMENT) };
        #[cfg(all(target_os = "linux", not(miri)))]
        prefer_huge_pages(start, capacity);
        Ok(Buffer::new(start, capacity, allocation, layout))
    }

    fn new(start: NonNull<u8>, capacity: usize, allocation: NonNull<u8>, layout: Layout) -> Buffer {
        Buffer {
            start,
            capacity,
            allocation,
            layout,
            #[cfg(feature = "device")]
            mirror: Default::default(),
        }
    }

    pub(crate) fn from_vec<E: Element>(elements: Vec<E>) -> Buffer {
        let mut elements = ManuallyDrop::new(elements);
        let layout = Layout::array::<E>(elements.capacity()).expect("a vector has this layout");
        let capacity = size_of_val(elements.as_slice());
        let start = NonNull::new(elements.as_mut_ptr().cast()).expect("a vector's pointer is not null");
        Buffer::new(start, capacity, start, layout)
    }

    /// Whether the allocation is one that a `Vec<E>` could have made.
    pub(crate) fn is_vec<E: Element>(&self) -> bool {
        self.start == self.allocation
            && self.layout.align() == align_of::<E>()
            && self.layout.size().is_multiple_of(size_of::<E>())
    }

    /// # Safety
    ///
    /// [`Self::is_vec`] holds, and the buffer starts with `count` valid elements.
    pub(crate) unsafe fn into_vec<E: Element>(mut self, count: usize) -> Vec<E> {
        // With an empty layout, dropping the buffer leaves the allocation alone.
        let capacity = core::mem::replace(&mut self.layout, Layout::new::<()>()).size() / size_of::<E>();
        // SAFETY: the caller's promise; the allocation now belongs to the vector alone.
        unsafe { Vec::from_raw_parts(self.start.as_ptr().cast(), count, capacity) }
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: the global allocator gave this pointer for this layout.
            unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
        }
    }
}
