//! Reading any float type as `f32`.

use crate::math;
use crate::simd::Simd;

/// A stored float. The loads have the contract of [`Simd`].
pub(crate) trait Element: Copy {
    fn widen(self) -> f32;
    unsafe fn load<S: Simd>(from: *const Self) -> S::Float;
    unsafe fn load_partial<S: Simd>(from: *const Self, n: usize) -> S::Float;

    /// One step of a tile.
    #[inline(always)]
    unsafe fn multiply_add<S: Simd>(a: S::Float, b: S::Float, sum: S::Float) -> S::Float {
        S::fma(a, b, sum)
    }
}

/// Two `bf16` in the place of one `f32`. With `NATIVE` they are multiplied by the instruction of AVX512-BF16, and
/// otherwise as that instruction is defined, so that any CPU can test all the rest.
#[derive(Clone, Copy)]
#[repr(transparent)]
#[allow(dead_code, reason = "only one target has the instruction")]
pub(crate) struct Pair<const NATIVE: bool>(f32);

impl<const NATIVE: bool> Element for Pair<NATIVE> {
    fn widen(self) -> f32 {
        self.0
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const Self) -> S::Float {
        S::load(from.cast())
    }

    #[inline(always)]
    unsafe fn load_partial<S: Simd>(from: *const Self, n: usize) -> S::Float {
        S::load_partial(from.cast(), n)
    }

    #[inline(always)]
    unsafe fn multiply_add<S: Simd>(a: S::Float, b: S::Float, sum: S::Float) -> S::Float {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if NATIVE {
            use core::mem::transmute_copy as cast;
            return cast(&core::arch::x86_64::_mm512_dpbf16_ps(cast(&sum), cast(&a), cast(&b)));
        }
        let (a, b, high) = (S::to_bits(a), S::to_bits(b), S::int_splat(-1 << 16));
        let sum = S::fma(S::from_bits(S::int_and(a, high)), S::from_bits(S::int_and(b, high)), sum);
        S::fma(S::from_bits(S::int_shl(a, 16)), S::from_bits(S::int_shl(b, 16)), sum)
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct F16(u16);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Bf16(u16);

macro_rules! element {
    ($type:ty, $load:ident, $load_partial:ident, $widen:expr) => {
        impl Element for $type {
            #[inline(always)]
            fn widen(self) -> f32 {
                $widen(self)
            }
            #[inline(always)]
            unsafe fn load<S: Simd>(from: *const Self) -> S::Float {
                S::$load(from.cast())
            }
            #[inline(always)]
            unsafe fn load_partial<S: Simd>(from: *const Self, n: usize) -> S::Float {
                S::$load_partial(from.cast(), n)
            }
        }
    };
}

element!(f32, load, load_partial, |x| x);
element!(F16, load_f16, load_f16_partial, |x: F16| math::from_f16(x.0));
element!(Bf16, load_bf16, load_bf16_partial, |x: Bf16| math::from_bf16(x.0));

/// The instance of a function, generic over `Simd` and then `Element`, for an instruction set and a float type.
macro_rules! for_element {
    ($isa:expr, $dtype:expr, $function:ident($argument:ident: $type:ty)) => {{
        use tensor_abi::Repr;
        use $crate::product::element::{Bf16, F16};
        static TABLE: [$crate::simd::PerIsa<unsafe extern "C" fn($type)>; 3] = [
        $crate::per_isa!($function[f32]($argument: $type)),
        $crate::per_isa!($function[F16]($argument: $type)),
        $crate::per_isa!($function[Bf16]($argument: $type)),
        ];
        let index = match $dtype.repr() {
            Repr::F32 => 0,
            Repr::F16 => 1,
            Repr::BF16 => 2,
            Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 | Repr::Bool => unreachable!("a matmul's operands are floats"),
        };
        TABLE[index].get($isa)
    }};
}
pub(crate) use for_element;
