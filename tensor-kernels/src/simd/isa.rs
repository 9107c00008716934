//! Which instruction set to use, and tables of one function for each.

use tensor_abi::KernelFn;

/// An instruction set that implements [`Simd`](super::Simd).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    Portable,
    Neon,
    /// With FMA and F16C.
    Avx2,
    /// The F, BW, DQ and VL subsets.
    Avx512,
}

#[cfg(all(feature = "std", target_arch = "x86_64"))]
macro_rules! has_x86 {
    ($($feature:tt),*) => { $(std::is_x86_feature_detected!($feature))&&* };
}
#[cfg(not(all(feature = "std", target_arch = "x86_64")))]
macro_rules! has_x86 {
    ($($feature:tt),*) => { cfg!(all(target_arch = "x86_64", $(target_feature = $feature),*)) };
}

impl Isa {
    /// Slowest first.
    pub const ALL: [Isa; 4] = [Self::Portable, Self::Neon, Self::Avx2, Self::Avx512];

    /// The name that `TENSOR_ISA` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    /// Whether this CPU runs it. Without `std`, whether the build's target features promise so.
    pub fn is_available(self) -> bool {
        match self {
            Self::Portable => true,
            Self::Neon => cfg!(all(target_arch = "aarch64", target_feature = "neon")),
            Self::Avx2 => has_x86!("avx2", "fma", "f16c"),
            Self::Avx512 => has_x86!("avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl"),
        }
    }

    /// Those that this CPU runs, slowest first.
    pub fn available() -> impl Iterator<Item = Isa> {
        Self::ALL.into_iter().filter(|isa| isa.is_available())
    }

    fn fastest() -> Isa {
        Self::available().last().unwrap_or(Self::Portable)
    }

    /// The available one that the environment variable `TENSOR_ISA` names, or else the fastest. Decided once.
    #[cfg(feature = "std")]
    #[inline]
    pub fn detect() -> Isa {
        static DETECTED: std::sync::OnceLock<Isa> = std::sync::OnceLock::new();
        *DETECTED.get_or_init(|| {
            let Some(wanted) = std::env::var_os("TENSOR_ISA") else { return Self::fastest() };
            Self::available().find(|isa| wanted == isa.name()).unwrap_or_else(|| {
                use std::io::{Write, stderr};

                let fastest = Self::fastest();
                // Unlike `eprintln!`, this does not panic if nobody is reading.
                _ = writeln!(
                    stderr(),
                    "warning: TENSOR_ISA={wanted:?} is not available here; using {}",
                    fastest.name()
                );
                fastest
            })
        })
    }

    /// The fastest that the build's target features allow.
    #[cfg(not(feature = "std"))]
    #[inline]
    pub fn detect() -> Isa {
        Self::fastest()
    }
}

/// One function compiled for each instruction set, in the order of [`Isa::ALL`]. Made by [`per_isa!`](crate::per_isa).
#[derive(Clone, Copy, Debug)]
pub struct PerIsa<F>(pub [F; Isa::ALL.len()]);

/// A kernel's code for each instruction set.
pub type Kernels = PerIsa<KernelFn>;

impl<F: Copy> PerIsa<F> {
    /// The function for `isa`, which may be called only if `isa` is available.
    #[inline(always)]
    pub const fn get(&self, isa: Isa) -> F {
        self.0[isa as usize]
    }
}

/// Compiles a generic `#[inline(always)] unsafe fn k<S: Simd>` once for each instruction set, as a constant [`PerIsa`].
///
/// `per_isa!(k)` takes a kernel and gives [`Kernels`]. `per_isa!(k(a: A, b: B))` takes any other parameters, and
/// `per_isa!(k[X, 3](a: A))` passes generic arguments after `S`. The entries are `unsafe extern "C" fn`.
#[doc(hidden)]
#[macro_export]
macro_rules! per_isa {
    ($($kernel:ident)::+) => {
        $crate::per_isa!($($kernel)::+(arguments: *const usize, task: *const $crate::simd::Task))
    };
    ($($kernel:ident)::+ $([$($generic:tt),*])? ($($argument:ident: $type:ty),*)) => {{
        macro_rules! instance {
            ($simd:ident, $attribute:meta) => {{
                #[$attribute]
                unsafe extern "C" fn instance($($argument: $type),*) {
                    // SAFETY: the caller has checked the instruction set and upholds the function's own contract.
                    unsafe { $($kernel)::+::<$crate::simd::$simd $($(, $generic)*)?>($($argument),*) }
                }
                instance as unsafe extern "C" fn($($type),*)
            }};
        }
        let portable = instance!(Portable, inline(never));
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        let table = [
            portable,
            portable,
            instance!(Avx2, target_feature(enable = "avx2,fma,f16c")),
            instance!(Avx512, target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")),
        ];
        #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
        let table = [portable, instance!(Neon, inline(never)), portable, portable];
        #[cfg(not(any(
            all(target_arch = "x86_64", target_feature = "sse2"),
            all(target_arch = "aarch64", target_feature = "neon")
        )))]
        let table = [portable; 4];
        $crate::simd::PerIsa(table)
    }};
}
