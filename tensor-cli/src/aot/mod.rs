//! The `aot` backend for a file: the Rust that the macro would emit, built by cargo into a library and loaded.

mod cache;
mod project;

use std::path::Path;

use libloading::Library;
use tensor_abi::{KernelFn, Task};
use tensor_runtime::emitted::Code;
use tensor_runtime::{Executor, Function};

use crate::Result;

/// What the library exports: a kernel's body or finish, and nothing past the last kernel. See `program.rs.in`.
type Lookup = unsafe extern "C" fn(kernel: usize, found: &mut [Option<KernelFn>; 2]) -> bool;

struct Loaded {
    /// Each kernel's body and finish.
    kernels: Vec<[Option<KernelFn>; 2]>,
    _library: Library,
}

impl Loaded {
    /// # Safety
    ///
    /// The file is a library that [`project`] built for this CPU.
    unsafe fn open(path: &Path) -> Result<Loaded> {
        let failed = |error| format!("cannot load `{}`: {error}", path.display());
        // SAFETY: the caller's promise.
        unsafe {
            let library = Library::new(path).map_err(failed)?;
            let lookup = *library.get::<Lookup>(b"tensor_kernel").map_err(failed)?;
            let mut found = [None; 2];
            let kernels = (0..).map_while(|kernel| lookup(kernel, &mut found).then_some(found)).collect();
            Ok(Loaded { kernels, _library: library })
        }
    }

    unsafe fn call(&self, kernel: usize, part: usize, arguments: *const usize, task: &Task) {
        if let Some(code) = self.kernels[kernel][part] {
            // SAFETY: the promise of `Code`'s caller; the library is still loaded.
            unsafe { code(arguments, task) }
        }
    }
}

impl Code for Loaded {
    unsafe fn body(&self, kernel: usize, arguments: *const usize, task: &Task) {
        // SAFETY: the caller's promise.
        unsafe { self.call(kernel, 0, arguments, task) }
    }

    unsafe fn finish(&self, kernel: usize, arguments: *const usize, task: &Task) {
        // SAFETY: the caller's promise.
        unsafe { self.call(kernel, 1, arguments, task) }
    }
}

/// Builds the function's kernels, unless the cache has them, and gives them to it.
pub fn link(function: &Function, executor: &Executor) -> Result {
    // SAFETY: the cache gives only a library that was built from this very source.
    unsafe {
        function.link(executor, |source| cache::with_library(source, |path| Ok(Box::new(Loaded::open(path)?) as _)))
    }
}
