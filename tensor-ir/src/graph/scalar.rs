//! Single values known while compiling.

use std::fmt;
use std::hash::{Hash, Hasher};

use tensor_abi::{DType, Repr};

use super::MapOp;

/// A constant element. Floats compare by their bits, so NaN equals itself and `0.0` is not `-0.0`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Scalar {
    /// Of any float type.
    Float(f32),
    /// Of any integer type, and within its range.
    Int(i64),
    /// A truth value.
    Bool(bool),
}

impl Scalar {
    /// The value after `as dtype`. A 16-bit float comes back rounded and widened again.
    pub fn cast(self, dtype: DType) -> Scalar {
        let (float, int) = match self {
            Scalar::Float(x) => (x, None),
            Scalar::Int(x) => (x as f32, Some(x)),
            Scalar::Bool(x) => (f32::from(x), Some(i64::from(x))),
        };
        // An integer wraps, and a float saturates.
        match dtype.repr() {
            Repr::F32 => Scalar::Float(float),
            Repr::F16 => Scalar::Float(half::f16::from_f32(float).to_f32()),
            Repr::BF16 => Scalar::Float(half::bf16::from_f32(float).to_f32()),
            Repr::I32 => Scalar::Int(int.map_or(float as i32, |int| int as i32).into()),
            Repr::I8 => Scalar::Int(int.map_or(float as i8, |int| int as i8).into()),
            Repr::U8 => Scalar::Int(int.map_or(float as u8, |int| int as u8).into()),
            Repr::I64 => Scalar::Int(int.unwrap_or(float as i64)),
            Repr::Bool => Scalar::Bool(float != 0.0),
        }
    }

    fn key(self) -> (u8, i64) {
        match self {
            Scalar::Float(x) => (0, i64::from(x.to_bits())),
            Scalar::Int(x) => (1, x),
            Scalar::Bool(x) => (2, i64::from(x)),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Scalar) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Float(x) => write!(f, "{x:?}"),
            Scalar::Int(x) => write!(f, "{x}"),
            Scalar::Bool(x) => write!(f, "{x}"),
        }
    }
}

impl MapOp {
    /// The result as a `dtype`, for the operators that every backend rounds alike.
    #[doc(hidden)]
    pub fn fold(self, operands: &[Scalar], dtype: DType) -> Option<Scalar> {
        use MapOp::*;
        use Scalar::{Bool, Float, Int};
        let compare = |order: Option<std::cmp::Ordering>| {
            Bool(match self {
                Lt => order.is_some_and(|order| order.is_lt()),
                Le => order.is_some_and(|order| order.is_le()),
                Eq => order.is_some_and(|order| order.is_eq()),
                _ => !order.is_some_and(|order| order.is_eq()),
            })
        };
        let value = match (self, operands) {
            (Cast(_), &[x]) => x,
            (Select, &[Bool(condition), a, b]) => [b, a][usize::from(condition)],
            (Lt | Le | Eq | Ne, [Float(a), Float(b)]) => compare(a.partial_cmp(b)),
            (Lt | Le | Eq | Ne, [Int(a), Int(b)]) => compare(a.partial_cmp(b)),
            (Neg, [Float(x)]) => Float(-x),
            (Abs, [Float(x)]) => Float(x.abs()),
            (Sqrt, [Float(x)]) => Float(x.sqrt()),
            (Add, [Float(a), Float(b)]) => Float(a + b),
            (Sub, [Float(a), Float(b)]) => Float(a - b),
            (Mul, [Float(a), Float(b)]) => Float(a * b),
            (Div, [Float(a), Float(b)]) => Float(a / b),
            (Neg, [Int(x)]) => Int(x.wrapping_neg()),
            (Add, &[Int(a), Int(b)]) => Int(a.wrapping_add(b)),
            (Sub, &[Int(a), Int(b)]) => Int(a.wrapping_sub(b)),
            (Mul, &[Int(a), Int(b)]) => Int(a.wrapping_mul(b)),
            (Max, &[Int(a), Int(b)]) => Int(a.max(b)),
            (Min, &[Int(a), Int(b)]) => Int(a.min(b)),
            (Not, [Bool(x)]) => Bool(!x),
            (And, [Bool(a), Bool(b)]) => Bool(a & b),
            (Or, [Bool(a), Bool(b)]) => Bool(a | b),
            _ => return None,
        };
        Some(value.cast(dtype))
    }
}
