//! Finds the routines that a program calls, and joins them to the kernels that a CPU backend generated for it.

use std::boxed::Box;
use std::vec::Vec;

use tensor_abi::{KernelFn, Task};
use tensor_ir::program::Program;
use tensor_kernels::routines::Table;
use tensor_kernels::simd::Isa;

use crate::error::{Result, error};
use crate::run::Code;

struct WithRoutines {
    generated: Box<dyn Code>,
    /// For each kernel, the routine that is its body.
    routines: Vec<Option<KernelFn>>,
}

/// A function of `table`, or of `tensor-numerics`.
pub(crate) fn find(table: &Table, name: &str) -> Result<KernelFn> {
    #[cfg(any(feature = "linalg", feature = "fft"))]
    if let Some(&(_, code)) = tensor_numerics::ALL.iter().find(|(known, _)| *known == name) {
        return Ok(code);
    }
    match (table.iter().find(|(known, _)| *known == name), name.split_once("::")) {
        (Some((_, code)), _) => Ok(code.get(Isa::detect())),
        (None, Some((feature, name))) => Err(error!(Backend, "`{name}` needs the feature `{feature}` of tensor-dsl")),
        (None, None) => Err(error!(Backend, "the routine `{name}` has no code for the CPU")),
    }
}

/// The code of all the program's kernels. Without a table, `generated` has the routines of `tensor-kernels` itself.
pub(crate) fn with_routines(
    generated: Box<dyn Code>,
    program: &Program,
    table: Option<&Table>,
) -> Result<Box<dyn Code>> {
    let missing = program.routines.iter().map(|name| name.filter(|name| table.is_some() || name.contains("::")));
    let found = missing.map(|name| name.map(|name| find(table.unwrap_or_default(), name)).transpose());
    let routines: Vec<_> = found.collect::<Result<_>>()?;
    Ok(if routines.iter().all(Option::is_none) { generated } else { Box::new(WithRoutines { generated, routines }) })
}

impl Code for WithRoutines {
    unsafe fn body(&self, kernel: usize, arguments: *const usize, task: &Task) {
        // SAFETY: the caller passes what the kernel takes, and the routine's instruction set is available.
        unsafe {
            match self.routines[kernel] {
                Some(routine) => routine(arguments, task),
                None => self.generated.body(kernel, arguments, task),
            }
        }
    }

    unsafe fn finish(&self, kernel: usize, arguments: *const usize, task: &Task) {
        // SAFETY: the caller passes what the kernel takes.
        unsafe { self.generated.finish(kernel, arguments, task) }
    }
}
