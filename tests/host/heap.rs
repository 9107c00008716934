//! What the current thread does with the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Use {
    pub allocations: usize,
    pub largest: usize,
    /// Bytes allocated less bytes freed, at the end and at most.
    pub held: isize,
    pub peak: isize,
}

thread_local! {
    static USE: Cell<Use> = const { Cell::new(Use { allocations: 0, largest: 0, held: 0, peak: 0 }) };
}

pub fn measure(work: impl FnOnce()) -> Use {
    USE.take();
    work();
    USE.get()
}

static HELD_BY_ALL: AtomicIsize = AtomicIsize::new(0);

/// The bytes that `work` leaves allocated on any thread. Only a test that has the process to itself can ask.
pub fn left_by(work: impl FnOnce()) -> isize {
    let before = HELD_BY_ALL.load(SeqCst);
    work();
    HELD_BY_ALL.load(SeqCst) - before
}

struct Watched;

fn note(pointer: *mut u8, bytes: usize) -> *mut u8 {
    let Use { allocations, largest, held, peak } = USE.get();
    let granted = if pointer.is_null() { 0 } else { bytes as isize };
    HELD_BY_ALL.fetch_add(granted, SeqCst);
    let held = held + granted;
    USE.set(Use { allocations: allocations + 1, largest: largest.max(bytes), held, peak: peak.max(held) });
    pointer
}

// SAFETY: the system allocator does all the work.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        note(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        note(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD_BY_ALL.fetch_sub(layout.size() as isize, SeqCst);
        USE.set(Use { held: USE.get().held - layout.size() as isize, ..USE.get() });
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;
