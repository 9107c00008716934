//! The Rust types that a tensor can hold.

use core::fmt::{Debug, Display};

use half::{bf16, f16};
use tensor_abi::DType;

pub(crate) mod sealed {
    /// Keeps other crates from implementing a trait that unsafe code relies on.
    pub trait Sealed {}
}

/// `f32`, [`f16`](struct@f16), [`bf16`], `i8`, `i32`, `i64`, `u8` or `bool`.
pub trait Element: sealed::Sealed + Copy + Default + PartialOrd + Debug + Display + Send + Sync + 'static {
    /// The same type as a value.
    const DTYPE: DType;

    /// The nearest value, as `as` gives it. Whatever is not zero is `true`.
    fn from_f64(value: f64) -> Self;

    /// The nearest `f64`, which is exact for all but large `i64`.
    fn to_f64(self) -> f64;
}

/// `f32`, [`f16`](struct@f16) or [`bf16`].
pub trait Float: Element {}

/// The `f32` that rounds to the same 16-bit float as `value` itself does.
///
/// `half`'s own `from_f64` drops the low bits first, and so takes a number just above a tie for the tie. Rounding to the
/// nearest `f32` could do the same. Of the two neighbours, the odd one is never a tie and keeps the side of it.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() || nearest.to_bits() % 2 == 1 {
        nearest
    } else if f64::from(nearest) < value {
        nearest.next_up()
    } else {
        nearest.next_down()
    }
}

macro_rules! elements {
    ($($type:ty, $dtype:ident, $from:expr, $to:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn from_f64(value: f64) -> Self {
                $from(value)
            }

            #[inline]
            fn to_f64(self) -> f64 {
                $to(self)
            }
        }
    )*};
}

elements! {
    f32, F32, |value| value as f32, f64::from;
    f16, F16, |value| f16::from_f32(round_to_odd(value)), f16::to_f64;
    bf16, BF16, |value| bf16::from_f32(round_to_odd(value)), bf16::to_f64;
    i32, I32, |value| value as i32, f64::from;
    i64, I64, |value| value as i64, |value| value as f64;
    i8, I8, |value| value as i8, f64::from;
    u8, U8, |value| value as u8, f64::from;
    bool, Bool, |value| value != 0.0, f64::from;
}

impl Float for f32 {}
impl Float for f16 {}
impl Float for bf16 {}

/// `with_element!(dtype, E => expression)` evaluates the expression with `E` naming the Rust type of `dtype`.
macro_rules! with_element {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::element::with_element!(@arms $dtype, $name, $body,
            F32 f32, F16 half::f16, BF16 half::bf16, I32 i32, I64 i64, I8 i8, U8 u8, Bool bool)
    };
    (@arms $dtype:expr, $name:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype.repr() {
            $(tensor_abi::Repr::$variant => {
                type $name = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_element;
