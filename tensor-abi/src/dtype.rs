//! Element types.

use core::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit float.
    F32,
    /// IEEE 16-bit float.
    F16,
    /// 16-bit float with the range of `f32`.
    BF16,
    /// 32-bit signed integer.
    I32,
    /// 64-bit signed integer.
    I64,
    /// 8-bit unsigned integer.
    U8,
    /// One byte, 0 or 1.
    Bool,
    /// 8-bit signed integer.
    I8,
}

/// A [`DType`] that other crates can match without a wildcard, so that a new type fails to compile wherever it is
/// unhandled. `DType` itself stays open, since users name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repr {
    F32,
    F16,
    BF16,
    I32,
    I64,
    U8,
    Bool,
    I8,
}

impl DType {
    /// Every element type.
    pub const ALL: &[DType] = &[Self::F32, Self::F16, Self::BF16, Self::I32, Self::I64, Self::U8, Self::Bool, Self::I8];

    #[doc(hidden)]
    #[inline(always)]
    pub const fn repr(self) -> Repr {
        match self {
            Self::F32 => Repr::F32,
            Self::F16 => Repr::F16,
            Self::BF16 => Repr::BF16,
            Self::I32 => Repr::I32,
            Self::I64 => Repr::I64,
            Self::U8 => Repr::U8,
            Self::Bool => Repr::Bool,
            Self::I8 => Repr::I8,
        }
    }

    /// The bytes that one element takes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::I64 => 8,
        }
    }

    /// The name in the language, which is also the name in Rust.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::Bool => "bool",
            Self::I8 => "i8",
        }
    }

    /// Whether this is `f32`, `f16` or `bf16`.
    pub const fn is_float(self) -> bool {
        match self {
            Self::F32 | Self::F16 | Self::BF16 => true,
            Self::I32 | Self::I64 | Self::I8 | Self::U8 | Self::Bool => false,
        }
    }

    /// Whether this is `f16` or `bf16`.
    pub const fn is_half(self) -> bool {
        match self {
            Self::F16 | Self::BF16 => true,
            Self::F32 | Self::I32 | Self::I64 | Self::I8 | Self::U8 | Self::Bool => false,
        }
    }

    /// Whether this is `i8`, `i32`, `i64` or `u8`.
    pub const fn is_integer(self) -> bool {
        match self {
            Self::I32 | Self::I64 | Self::I8 | Self::U8 => true,
            Self::F32 | Self::F16 | Self::BF16 | Self::Bool => false,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
