//! A function's code as an executor's choices make it: showing it, and building it elsewhere.

use std::boxed::Box;
use std::string::String;

use tensor_kernels::routines;

use super::Executor;
use crate::backends::routine::with_routines;
use crate::error::{Error, Result};
use crate::function::{Format, Function, Stage};
use crate::run::Code;

impl Function {
    /// The function at one stage of its compilation.
    pub fn dump(&self, stage: Stage, format: Format) -> Result<String> {
        Executor::new().dump(self, stage, format)
    }

    /// Gives a function that was read at run time the code that `executor`, whose backend is `aot`, will run.
    ///
    /// # Safety
    ///
    /// `build` returns the kernels that the Rust source given to it defines.
    #[doc(hidden)]
    pub unsafe fn link<E: From<Error>>(
        &self,
        executor: &Executor,
        build: impl FnOnce(&str) -> Result<Box<dyn Code>, E>,
    ) -> Result<(), E> {
        let variant = executor.variant_for(self)?;
        let program = self.program(&variant)?;
        let code = with_routines(build(&tensor_ir::emit::rust(&program))?, &program, None)?;
        self.adopt(variant, program, code);
        Ok(())
    }

    /// Compiles the function for `executor`, with `table` in place of the routines that are built in.
    ///
    /// # Safety
    ///
    /// Each function of `table` does what the routine that names it describes.
    #[doc(hidden)]
    pub unsafe fn link_routines(&self, executor: &Executor, table: &routines::Table) -> Result<()> {
        self.compile_with(executor.variant_for(self)?, table)
    }
}
