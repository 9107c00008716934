//! Routines that apply one operation to a block of elements. The eager backend is a loop over them, and the JIT calls
//! them for what its own loops cannot do.
//!
//! Arithmetic is on `f32`, on `i64`, and on truth values held as bytes that are 0 or 1. Other types are converted.
#![allow(unsafe_op_in_unsafe_fn, reason = "every function here has the one contract of `Routine`")]

pub mod float;
pub mod integer;
pub mod movement;

use core::mem::MaybeUninit;

use crate::simd::PerIsa;

/// Computes `n` elements of `output` from up to three operands. Bit `i` of `flags` says that operand `i` is one element,
/// which stands for `n` equal ones; see also [`CONTINUES`]. An operand that the operation has no use for is `output`, or
/// else see [`fetch_flags`].
///
/// # Safety
///
/// The instruction set is available, and each pointer that the operation uses is aligned and valid for its elements.
/// `output` is an operand of the same element size or overlaps none.
pub type Routine =
    unsafe extern "C" fn(n: usize, output: *mut u8, a: *const u8, b: *const u8, c: *const u8, flags: usize);

/// One routine for each instruction set.
pub type Routines = PerIsa<Routine>;

/// The flag that makes a reduction add to the result of the blocks before.
pub const CONTINUES: usize = 1 << 3;

/// The bytes of a vector of floats.
pub const WHOLE_FETCH: usize = 64;

/// The flags that make a map of [`float`] fetch memory into the cache from a spare `operand`, moving on by `bytes`
/// with each vector. That memory need not exist.
pub const fn fetch_flags(operand: usize, bytes: usize) -> usize {
    bytes << (8 * operand)
}

/// An operand that is read some elements at a time. A uniform one is spread over as many and never advances, so that
/// one loop serves every mix of operands.
struct Cursor<T> {
    next: *const T,
    step: usize,
}

impl<T: Copy> Cursor<T> {
    #[inline(always)]
    unsafe fn new<const N: usize>(operand: *const u8, flags: usize, spread: &mut Spread<[T; N]>) -> Cursor<T> {
        if flags & 1 == 0 {
            return Cursor { next: operand.cast(), step: 1 };
        }
        Cursor { next: spread.0.write([*operand.cast(); N]).as_ptr(), step: 0 }
    }

    /// The next `count` elements, at most as many as were spread.
    #[inline(always)]
    fn take(&mut self, count: usize) -> *const T {
        let elements = self.next;
        self.next = elements.wrapping_add(self.step * count);
        elements
    }
}

#[repr(align(64))]
struct Spread<T>(MaybeUninit<T>);

/// Binds each name to a [`Cursor`] over the next of the operands.
macro_rules! cursors {
    ($operands:expr, $flags:ident, $spread:expr; $($name:ident: $type:ty),*) => {
        let mut operands = $operands.into_iter().enumerate();
        $(
            let mut spread = super::Spread(core::mem::MaybeUninit::uninit());
            let (position, operand) = operands.next().unwrap_unchecked();
            let mut $name = super::Cursor::<$type>::new::<{ $spread }>(operand, $flags >> position, &mut spread);
        )*
    };
}
use cursors;

/// Defines the [`Routines`] called `$name`, whose body is generic over `S`.
macro_rules! routine {
    ($(#[$doc:meta])* $name:ident, |$n:ident, $output:ident, $operands:ident, $flags:pat_param| $body:block) => {
        $(#[$doc])*
        pub static $name: super::Routines = {
            #[inline(always)]
            #[allow(clippy::extra_unused_type_parameters, reason = "a plain loop needs only the target features")]
            unsafe fn run<S: crate::simd::Simd>(
                $n: usize,
                $output: *mut u8,
                a: *const u8,
                b: *const u8,
                c: *const u8,
                $flags: usize,
            ) {
                let $operands = [a, b, c];
                $body
            }
            crate::per_isa!(run(n: usize, output: *mut u8, a: *const u8, b: *const u8, c: *const u8, flags: usize))
        };
    };
}
use routine;
