//! Dropping a program frees all that it took. The test counts the whole process's memory, so it runs alone.
#![cfg(target_os = "linux")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensor_runtime::{Backend, Executor, Module, Tensor, Tensors};

static HEAP: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every request on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn executable_bytes() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let size = |line: &str| {
        let mut bounds = line.split([' ', '-']).map(|bound| usize::from_str_radix(bound, 16).unwrap());
        bounds.next().unwrap().abs_diff(bounds.next().unwrap())
    };
    maps.lines().filter(|line| line.contains(" r-xp ")).map(size).sum()
}

/// `TENSOR_PROGRAMS=10000` sets how many.
#[test]
fn compiling_and_dropping_programs_leaves_memory_flat() {
    let programs = std::env::var("TENSOR_PROGRAMS").map_or(50, |count| count.parse().unwrap());
    let mut executor = Executor::new().backend(Backend::Jit).threads(1);
    let mut cycle = |number: u32| {
        let text = format!("pub fn f(x: f32[N]) -> f32 {{ (x + {number}.0).sum() }}");
        let function = Module::parse(&text).unwrap().function("f").unwrap();
        let (mut arguments, mut results) = (Tensors::new(), Tensors::new());
        arguments.insert("x", Tensor::<f32>::ones([2]));
        function.call_into(&mut executor, &mut arguments, &mut results).unwrap();
        assert_eq!(results.tensor::<f32>("out").unwrap().item(), 2.0 * (1.0 + number as f32));
    };
    let without_code = executable_bytes();
    (10..13).for_each(&mut cycle);
    let before = (executable_bytes(), HEAP.load(Relaxed));
    assert!(before.0 > without_code, "the executor keeps the last program's code");
    (2..programs).chain(10..13).for_each(&mut cycle);
    assert_eq!((executable_bytes(), HEAP.load(Relaxed)), before);
}
