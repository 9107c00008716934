//! One logical vector of sixteen lanes, on every instruction set.
//!
//! Code generic over [`Simd`] must be `#[inline(always)]` all the way up to a function made by
//! [`per_isa!`](crate::per_isa), and must not put vector operations in closures: whatever is not inlined loses the
//! target features and becomes very slow.
#![allow(unsafe_op_in_unsafe_fn, reason = "every function here is a few intrinsics under the one contract of `Simd`")]
#![allow(clippy::missing_safety_doc, reason = "the contract is stated once, on `Simd`")]

mod arithmetic;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod avx2;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod avx512;
mod extension;
mod isa;
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod neon;
mod portable;
#[cfg(test)]
mod tests;

pub use arithmetic::{Arithmetic, round_to_bf16};
pub use extension::Extension;
pub use isa::{Isa, Kernels, PerIsa};
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub use neon::Neon;
pub use portable::Portable;
pub use tensor_abi::{KernelFn, LANES, Task};
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub use {avx2::Avx2, avx512::Avx512};

/// Operations on sixteen lanes. Every instruction set gives the same bits, except where noted and in NaN payloads.
///
/// # Safety
///
/// Every function needs the CPU to support [`Self::ISA`]. A count `n` is at most [`LANES`]. A pointer must be
/// aligned for its element and valid for the lanes accessed; no other memory is touched. Strides count elements.
/// Lanes that a load skips are zero or false.
pub trait Simd: Arithmetic {
    const ISA: Isa;
    /// Whether [`Arithmetic::fma`] rounds once. Otherwise it multiplies, rounds and adds.
    const FUSED: bool;

    /// Lane 0.
    unsafe fn first(a: Self::Float) -> f32;

    /// `a * b + c`, rounded as [`Arithmetic::fma`] rounds it.
    unsafe fn scalar_fma(a: f32, b: f32, c: f32) -> f32;
    /// `a * 2^n`, for `a` between 1/2 and 2 in magnitude and whole `n` in `-250..=250`. NaN where `a` is.
    #[inline(always)]
    unsafe fn scale(a: Self::Float, n: Self::Float) -> Self::Float {
        // Two factors, as one would not reach the subnormal results or infinity.
        let biased = Self::int_add(Self::to_int(n), Self::int_splat(254));
        let low = Self::int_shr(biased, 1);
        let high = Self::int_sub(biased, low);
        Self::mul(Self::mul(a, Self::from_bits(Self::int_shl(low, 23))), Self::from_bits(Self::int_shl(high, 23)))
    }

    unsafe fn mask_splat(x: bool) -> Self::Mask;
    /// True in the first `n` lanes.
    unsafe fn mask_first(n: usize) -> Self::Mask;
    #[inline(always)]
    unsafe fn mask_not(a: Self::Mask) -> Self::Mask {
        Self::mask_xor(a, Self::mask_splat(true))
    }
    /// Lane `i` in bit `i`.
    unsafe fn mask_bits(a: Self::Mask) -> u16;
    #[inline(always)]
    unsafe fn mask_any(a: Self::Mask) -> bool {
        Self::mask_bits(a) != 0
    }

    /// Adds lane `i + 8` to lane `i`, then likewise at distances 4, 2 and 1.
    unsafe fn reduce_sum(a: Self::Float) -> f32;
    /// [`Self::reduce_sum`] of each.
    #[inline(always)]
    unsafe fn reduce_sums([a, b, c, d]: [Self::Float; 4]) -> [f32; 4] {
        [Self::reduce_sum(a), Self::reduce_sum(b), Self::reduce_sum(c), Self::reduce_sum(d)]
    }
    /// In the order of [`Self::reduce_sum`].
    unsafe fn reduce_product(a: Self::Float) -> f32;
    /// NaN if any lane is.
    unsafe fn reduce_max(a: Self::Float) -> f32;
    /// NaN if any lane is.
    #[inline(always)]
    unsafe fn reduce_min(a: Self::Float) -> f32 {
        -Self::reduce_max(Self::neg(a))
    }
    /// Exchanges lane `j` of vector `i` with lane `i` of vector `j`.
    unsafe fn transpose(rows: &mut [Self::Float; LANES]);

    /// Rounds toward zero. Any value where `a` is NaN or out of range.
    unsafe fn to_int(a: Self::Float) -> Self::Int;
    /// 0, 1, ..., 15.
    #[inline(always)]
    unsafe fn lane_numbers() -> Self::Int {
        Self::load_int([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15].as_ptr())
    }
    unsafe fn int_mul(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn int_xor(a: Self::Int, b: Self::Int) -> Self::Int;
    /// `bits` is in `1..32`.
    #[inline(always)]
    unsafe fn int_rotate_left(a: Self::Int, bits: u32) -> Self::Int {
        Self::int_or(Self::int_shl(a, bits), Self::int_shr(a, 32 - bits))
    }
    unsafe fn int_eq(a: Self::Int, b: Self::Int) -> Self::Mask;
    /// Signed.
    unsafe fn int_lt(a: Self::Int, b: Self::Int) -> Self::Mask;

    /// Hints that the cache line will be read soon. The address need not be valid.
    #[inline(always)]
    unsafe fn prefetch(_address: *const u8) {}

    /// The same, but only into the second-level cache, which can wait for more lines at once than the first. Weights
    /// stream from memory about a fifth faster so (Zen 4).
    #[inline(always)]
    unsafe fn prefetch_to_l2(address: *const u8) {
        // SAFETY: the contract is the same.
        unsafe { Self::prefetch(address) }
    }

    unsafe fn load(from: *const f32) -> Self::Float;
    unsafe fn store(to: *mut f32, a: Self::Float);
    #[inline(always)]
    unsafe fn load_int(from: *const i32) -> Self::Int {
        Self::to_bits(Self::load(from.cast()))
    }
    #[inline(always)]
    unsafe fn store_int(to: *mut i32, a: Self::Int) {
        Self::store(to.cast(), Self::from_bits(a))
    }
    unsafe fn load_f16(from: *const u16) -> Self::Float;
    /// Rounds to nearest, ties to even.
    unsafe fn store_f16(to: *mut u16, a: Self::Float);
    unsafe fn load_bf16(from: *const u16) -> Self::Float;
    /// Rounds to nearest, ties to even.
    unsafe fn store_bf16(to: *mut u16, a: Self::Float);
    /// True for each byte that is not zero.
    unsafe fn load_bool(from: *const u8) -> Self::Mask;
    /// Writes 0 or 1.
    unsafe fn store_bool(to: *mut u8, a: Self::Mask);

    #[inline(always)]
    unsafe fn load_partial(from: *const f32, n: usize) -> Self::Float {
        Self::load(gather(from, 1, n).as_ptr())
    }
    #[inline(always)]
    unsafe fn store_partial(to: *mut f32, a: Self::Float, n: usize) {
        scatter(to, 1, &Self::to_array(a), n)
    }
    #[inline(always)]
    unsafe fn load_f16_partial(from: *const u16, n: usize) -> Self::Float {
        Self::load_f16_strided(from, 1, n)
    }
    #[inline(always)]
    unsafe fn store_f16_partial(to: *mut u16, a: Self::Float, n: usize) {
        Self::store_f16_strided(to, 1, a, n)
    }
    #[inline(always)]
    unsafe fn load_bf16_partial(from: *const u16, n: usize) -> Self::Float {
        Self::load_bf16_strided(from, 1, n)
    }
    #[inline(always)]
    unsafe fn store_bf16_partial(to: *mut u16, a: Self::Float, n: usize) {
        Self::store_bf16_strided(to, 1, a, n)
    }
    #[inline(always)]
    unsafe fn load_bool_partial(from: *const u8, n: usize) -> Self::Mask {
        Self::load_bool_strided(from, 1, n)
    }
    #[inline(always)]
    unsafe fn store_bool_partial(to: *mut u8, a: Self::Mask, n: usize) {
        Self::store_bool_strided(to, 1, a, n)
    }

    #[inline(always)]
    unsafe fn load_strided(from: *const f32, stride: isize, n: usize) -> Self::Float {
        Self::load(gather(from, stride, n).as_ptr())
    }
    /// With a stride of 0 the last lane wins, in every strided store.
    #[inline(always)]
    unsafe fn store_strided(to: *mut f32, stride: isize, a: Self::Float, n: usize) {
        scatter(to, stride, &Self::to_array(a), n)
    }
    #[inline(always)]
    unsafe fn load_f16_strided(from: *const u16, stride: isize, n: usize) -> Self::Float {
        Self::load_f16(gather(from, stride, n).as_ptr())
    }
    #[inline(always)]
    unsafe fn store_f16_strided(to: *mut u16, stride: isize, a: Self::Float, n: usize) {
        let mut lanes = [0; LANES];
        Self::store_f16(lanes.as_mut_ptr(), a);
        scatter(to, stride, &lanes, n)
    }
    #[inline(always)]
    unsafe fn load_bf16_strided(from: *const u16, stride: isize, n: usize) -> Self::Float {
        Self::load_bf16(gather(from, stride, n).as_ptr())
    }
    #[inline(always)]
    unsafe fn store_bf16_strided(to: *mut u16, stride: isize, a: Self::Float, n: usize) {
        let mut lanes = [0; LANES];
        Self::store_bf16(lanes.as_mut_ptr(), a);
        scatter(to, stride, &lanes, n)
    }
    #[inline(always)]
    unsafe fn load_bool_strided(from: *const u8, stride: isize, n: usize) -> Self::Mask {
        Self::load_bool(gather(from, stride, n).as_ptr())
    }
    #[inline(always)]
    unsafe fn store_bool_strided(to: *mut u8, stride: isize, a: Self::Mask, n: usize) {
        let mut lanes = [0; LANES];
        Self::store_bool(lanes.as_mut_ptr(), a);
        scatter(to, stride, &lanes, n)
    }

    #[inline(always)]
    unsafe fn from_array(lanes: [f32; LANES]) -> Self::Float {
        Self::load(lanes.as_ptr())
    }
    #[inline(always)]
    unsafe fn to_array(a: Self::Float) -> [f32; LANES] {
        let mut lanes = [0.0; LANES];
        Self::store(lanes.as_mut_ptr(), a);
        lanes
    }
}

#[inline]
unsafe fn gather<T: Copy + Default>(from: *const T, stride: isize, n: usize) -> [T; LANES] {
    let mut lanes = [T::default(); LANES];
    // The fixed trip count keeps this from becoming a call to `memcpy`.
    for (i, lane) in lanes.iter_mut().enumerate() {
        if i < n {
            *lane = *from.offset(i as isize * stride);
        }
    }
    lanes
}

#[inline]
unsafe fn scatter<T: Copy>(to: *mut T, stride: isize, lanes: &[T; LANES], n: usize) {
    for (i, lane) in lanes.iter().enumerate() {
        if i < n {
            *to.offset(i as isize * stride) = *lane;
        }
    }
}

/// Defines inlined methods, one a line.
#[allow(unused_macros, reason = "a target may have no vector instructions")]
macro_rules! methods {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {
        $(#[inline(always)] unsafe fn $name($($argument: $type),*) $(-> $result)? $body)*
    };
}
#[allow(unused_imports, reason = "a target may have no vector instructions")]
use methods;
