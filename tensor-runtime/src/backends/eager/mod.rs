//! The eager backend: interprets a kernel block by block, with one precompiled routine for each operation.

mod machine;

use std::vec::Vec;

use tensor_abi::Task;
use tensor_ir::kernel::Kernel;
use tensor_kernels::simd::Isa;

use crate::backends::block::lower;
use machine::Machine;

/// The body and the finish of each of a program's kernels.
pub(crate) struct Code(Vec<[Machine; 2]>);

impl Code {
    /// `isa` must be available wherever the code runs.
    pub fn new(kernels: &[Kernel], isa: Isa) -> Code {
        let machine = |kernel, statements| Machine::new(&lower::lower(kernel, statements, 0), isa);
        Code(kernels.iter().map(|kernel| [machine(kernel, &kernel.body), machine(kernel, &kernel.finish)]).collect())
    }
}

impl crate::run::Code for Code {
    unsafe fn body(&self, kernel: usize, arguments: *const usize, task: &Task) {
        // SAFETY: the caller passes what the kernel takes.
        unsafe { self.0[kernel][0].run(arguments, task) }
    }

    unsafe fn finish(&self, kernel: usize, arguments: *const usize, task: &Task) {
        // SAFETY: the caller passes what the kernel takes.
        unsafe { self.0[kernel][1].run(arguments, task) }
    }
}
