//! The operations on vectors that work lane by lane and touch no memory.

/// The part of [`Simd`](super::Simd) that a formula needs, under the same contract. It stands alone so that the JIT can
/// implement it too, and record what an elementary function does.
pub trait Arithmetic: Copy + 'static {
    /// Sixteen `f32`, laid out as an array of them.
    type Float: Copy;
    /// Sixteen `i32`, laid out as an array of them. Arithmetic wraps.
    type Int: Copy;
    /// Sixteen truth values.
    type Mask: Copy;

    unsafe fn splat(x: f32) -> Self::Float;

    unsafe fn add(a: Self::Float, b: Self::Float) -> Self::Float;
    unsafe fn sub(a: Self::Float, b: Self::Float) -> Self::Float;
    unsafe fn mul(a: Self::Float, b: Self::Float) -> Self::Float;
    unsafe fn div(a: Self::Float, b: Self::Float) -> Self::Float;
    unsafe fn neg(a: Self::Float) -> Self::Float;
    unsafe fn abs(a: Self::Float) -> Self::Float;
    unsafe fn sqrt(a: Self::Float) -> Self::Float;
    /// `a * b + c`.
    unsafe fn fma(a: Self::Float, b: Self::Float, c: Self::Float) -> Self::Float;
    unsafe fn floor(a: Self::Float) -> Self::Float;
    unsafe fn ceil(a: Self::Float) -> Self::Float;
    /// To the nearest integer, ties to even.
    unsafe fn round(a: Self::Float) -> Self::Float;
    /// One instruction. NaN where `b` is; either operand where only `a` is NaN, or both are zero.
    unsafe fn max(a: Self::Float, b: Self::Float) -> Self::Float;
    /// The counterpart of [`Self::max`].
    unsafe fn min(a: Self::Float, b: Self::Float) -> Self::Float;
    /// NaN where either operand is.
    #[inline(always)]
    unsafe fn maximum(a: Self::Float, b: Self::Float) -> Self::Float {
        Self::select(Self::eq(a, a), Self::max(a, b), a)
    }
    /// NaN where either operand is.
    #[inline(always)]
    unsafe fn minimum(a: Self::Float, b: Self::Float) -> Self::Float {
        Self::select(Self::eq(a, a), Self::min(a, b), a)
    }

    unsafe fn eq(a: Self::Float, b: Self::Float) -> Self::Mask;
    /// True where either operand is NaN, unlike the other comparisons.
    unsafe fn ne(a: Self::Float, b: Self::Float) -> Self::Mask;
    unsafe fn lt(a: Self::Float, b: Self::Float) -> Self::Mask;
    unsafe fn le(a: Self::Float, b: Self::Float) -> Self::Mask;
    #[inline(always)]
    unsafe fn gt(a: Self::Float, b: Self::Float) -> Self::Mask {
        Self::lt(b, a)
    }
    #[inline(always)]
    unsafe fn ge(a: Self::Float, b: Self::Float) -> Self::Mask {
        Self::le(b, a)
    }
    /// `a` where the mask is true, `b` elsewhere.
    unsafe fn select(mask: Self::Mask, a: Self::Float, b: Self::Float) -> Self::Float;

    unsafe fn mask_and(a: Self::Mask, b: Self::Mask) -> Self::Mask;
    unsafe fn mask_or(a: Self::Mask, b: Self::Mask) -> Self::Mask;
    unsafe fn mask_xor(a: Self::Mask, b: Self::Mask) -> Self::Mask;

    unsafe fn to_bits(a: Self::Float) -> Self::Int;
    unsafe fn from_bits(a: Self::Int) -> Self::Float;
    unsafe fn from_int(a: Self::Int) -> Self::Float;
    unsafe fn int_splat(x: i32) -> Self::Int;
    unsafe fn int_add(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn int_sub(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn int_and(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn int_or(a: Self::Int, b: Self::Int) -> Self::Int;
    /// `bits` is below 32, in every shift.
    unsafe fn int_shl(a: Self::Int, bits: u32) -> Self::Int;
    /// Shifts zeros in.
    unsafe fn int_shr(a: Self::Int, bits: u32) -> Self::Int;
    /// Shifts the sign in.
    unsafe fn int_sar(a: Self::Int, bits: u32) -> Self::Int;
    #[inline(always)]
    unsafe fn int_select(mask: Self::Mask, a: Self::Int, b: Self::Int) -> Self::Int {
        Self::to_bits(Self::select(mask, Self::from_bits(a), Self::from_bits(b)))
    }
}

/// The nearest `bf16` in the low half of each lane. A NaN stays one, where rounding could carry it into infinity.
#[inline(always)]
pub unsafe fn round_to_bf16<S: Arithmetic>(a: S::Float) -> S::Int {
    let bits = S::to_bits(a);
    let odd = S::int_and(S::int_shr(bits, 16), S::int_splat(1));
    let rounded = S::int_add(S::int_add(bits, S::int_splat(0x7fff)), odd);
    S::int_shr(S::int_select(S::eq(a, a), rounded, S::int_or(bits, S::int_splat(0x40_0000))), 16)
}
