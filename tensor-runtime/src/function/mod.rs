//! One `pub fn`, whether the macro compiled it or a [`Module`](crate::Module) read it at run time, and its
//! compilation at run time to each backend's code.

#[cfg(feature = "eager")]
mod arguments;
#[cfg(feature = "eager")]
mod definition;
#[cfg(feature = "eager")]
mod derived;
#[cfg(feature = "eager")]
mod engine;
#[cfg(feature = "eager")]
mod module;
#[cfg(feature = "eager")]
mod pullback;
#[cfg(feature = "eager")]
mod sources;

use core::fmt;
#[cfg(feature = "std")]
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensor_abi::{Plan, Text};
#[cfg(feature = "eager")]
pub use {
    arguments::{Argument, LeafType},
    module::{Constant, Module},
    tensor_ir::inspect::{Format, Stage},
    tensor_ir::options::{Pass, Precision},
};
#[cfg(feature = "eager")]
pub(crate) use {
    definition::{Definition, Elaborated, Shown},
    derived::Derived,
    engine::{Checks, Compiled, Engine, Variant, gpu_of},
    pullback::Pullback,
};

use crate::backends::aot::{Emitted, KernelCode};
use crate::error::{Result, error};

/// The text of a `tensor!` block, which is read again to run it on another backend.
#[derive(Debug)]
#[doc(hidden)]
pub struct Source {
    pub name: &'static str,
    pub text: &'static str,
    pub includes: &'static [Include],
    /// The blocks that it imports, as the compiler encodes them.
    pub imports: &'static str,
}

/// One `include!` or `mod` that the macro followed, and the file that it found.
#[derive(Debug)]
#[doc(hidden)]
pub struct Include {
    pub from: Option<&'static str>,
    pub path: &'static str,
    pub variable: Option<&'static str>,
    pub is_module: bool,
    pub key: &'static str,
    pub name: &'static str,
    pub text: &'static str,
}

/// One `pub fn`: its arguments, its stages, and its code for each backend that has run it.
///
/// The macro gives one for each function `f` as `f_function()`; a [`Module`](crate::Module) gives one by name. Many
/// threads may call one function at once. Dropping it frees its code.
pub struct Function {
    name: Name,
    emitted: Option<Emitted>,
    /// Whether the macro saw `#[precision(bf16)]`, which spares reading the source again.
    pub(crate) in_bf16: bool,
    #[cfg(feature = "std")]
    id: AtomicUsize,
    #[cfg(feature = "eager")]
    pub(crate) definition: Definition,
}

enum Name {
    Plan(&'static Plan),
    Own(Text),
}

impl Function {
    const fn new(name: Name, emitted: Option<Emitted>, _source: Option<&'static Source>) -> Function {
        Function {
            name,
            emitted,
            in_bf16: false,
            #[cfg(feature = "std")]
            id: AtomicUsize::new(0),
            #[cfg(feature = "eager")]
            definition: Definition::new(_source),
        }
    }

    /// # Safety
    ///
    /// The compiler emitted `plan` and `kernels` together.
    #[doc(hidden)]
    pub const unsafe fn emitted(plan: &'static Plan, kernels: &'static [KernelCode], source: &'static Source) -> Self {
        // SAFETY: the caller's promise.
        Function::new(Name::Plan(plan), Some(unsafe { Emitted::new(plan, kernels) }), Some(source))
    }

    #[doc(hidden)]
    pub const fn in_bf16(mut self) -> Function {
        self.in_bf16 = true;
        self
    }

    /// A function of a dev build, for which no kernels were emitted.
    #[doc(hidden)]
    pub const fn deferred(name: &'static str, source: &'static Source) -> Function {
        Function::new(Name::Own(Text::Static(name)), None, Some(source))
    }

    #[cfg(feature = "eager")]
    pub(crate) fn defined(name: &str, definition: Definition) -> Function {
        Function { definition, ..Function::new(Name::Own(name.into()), None, None) }
    }

    /// `name`, or `Type::name` for a method.
    pub fn name(&self) -> &str {
        match &self.name {
            Name::Plan(plan) => &plan.name,
            Name::Own(name) => name,
        }
    }

    #[cfg(feature = "std")]
    pub(crate) fn is_emitted(&self) -> bool {
        self.emitted.is_some()
    }

    #[inline]
    pub(crate) fn emitted_code(&self) -> Result<&Emitted> {
        self.emitted.as_ref().ok_or_else(|| {
            error!(
                Backend,
                "`{}` has no emitted kernels: for a `tensor!` block in a dev build, put `#![aot]` first in it or build \
                 with TENSOR_BACKEND=aot; a function read at run time runs on `jit` or `eager`",
                self.name()
            )
        })
    }

    /// A number that no other function has had, and never 0. An address would not do: a function may move or be dropped.
    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn id(&self) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        match self.id.load(Relaxed) {
            0 => {
                let fresh = NEXT.fetch_update(Relaxed, Relaxed, |id| id.checked_add(1)).expect("too many functions");
                self.id.compare_exchange(0, fresh, Relaxed, Relaxed).map_or_else(|earlier| earlier, |_| fresh)
            }
            id => id,
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.name()).finish()
    }
}
