//! The emitted `gpt_step`: what it allocates, and that its bits do not depend on who runs it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tensor_dsl::prelude::*;

tensor! {
    #![aot]
    include!("benches/workloads/gpt.tensor");
}

/// The bytes that any thread has ever asked for.
static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Each step's loss, then the bytes of every weight.
type Bits = ([u32; 2], Vec<u8>);

/// Takes a step, then one with a smaller batch, and gives what the second allocated.
fn train(threads: usize) -> (Bits, usize) {
    let (mut executor, mut rng) = (Executor::new().backend(Backend::Aot).threads(threads), Rng::seed(0));
    let (mut model, mut opt) = (CharGpt::init(&mut rng), CharGptOptimizer::init(&mut rng));
    let [(first, _), (second, allocated)] = [3, 2].map(|rows| {
        let [x, y] = [(); 2].map(|()| Tensor::from_fn([rows, 33], |_| rng.below(65) as i64));
        let before = ALLOCATED.load(SeqCst);
        let loss = gpt_step_on(&mut executor, &mut model, &mut opt, &x, &y).unwrap();
        assert!(loss.is_finite());
        (loss.to_bits(), ALLOCATED.load(SeqCst) - before)
    });
    let weights = model.leaves().iter().map(|(_, leaf)| leaf.as_bytes()).collect::<Vec<_>>().concat();
    (([first, second], weights), allocated)
}

/// One test, since the count takes in every thread of the process.
#[test]
fn a_step_allocates_no_tensors_and_gives_the_same_bits_on_any_threads() {
    let (expected, allocated) = train(1);
    assert_eq!(allocated, 0);

    for threads in [2, 8] {
        let pool = rayon_core::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        // Each of the pool's threads allocates a little as it starts.
        pool.broadcast(|_| ());
        let (bits, allocated) = pool.install(|| train(threads));
        assert!(bits == expected, "{threads} threads give other bits, from inside a rayon task");
        assert!(allocated <= 512 * threads, "{allocated} bytes to start {threads} threads");
    }

    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(train(2).0 == expected, "calls at the same time give other bits"));
        }
    });
}
