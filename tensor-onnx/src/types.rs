//! ONNX's element types, and the type of ours that holds each.

use std::fmt;

use tensor_runtime::DType;

use crate::error::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    F16,
    BF16,
    F32,
    F64,
    /// With this many bits.
    Int(u32),
    Uint(u32),
}

pub const I32: Type = Type::Int(32);
pub const I64: Type = Type::Int(64);
pub const U8: Type = Type::Uint(8);

impl Type {
    /// From a value of `TensorProto.DataType`.
    pub fn numbered(number: i64) -> Outcome<Type> {
        Ok(match number {
            1 => Type::F32,
            2 => U8,
            3 => Type::Int(8),
            4 => Type::Uint(16),
            5 => Type::Int(16),
            6 => I32,
            7 => I64,
            9 => Type::Bool,
            10 => Type::F16,
            11 => Type::F64,
            12 => Type::Uint(32),
            13 => Type::Uint(64),
            16 => Type::BF16,
            21 => Type::Uint(4),
            22 => Type::Int(4),
            25 => Type::Uint(2),
            26 => Type::Int(2),
            8 => refuse!("strings are not supported"),
            14 | 15 => refuse!("complex numbers are not supported"),
            17..=20 | 23 | 24 => refuse!("floats of 8 bits or fewer are not supported"),
            _ => refuse!("the element type {number} is unknown"),
        })
    }

    pub fn held_as(self) -> DType {
        match self {
            Type::Bool => DType::Bool,
            Type::F16 => DType::F16,
            Type::BF16 => DType::BF16,
            Type::F32 | Type::F64 => DType::F32,
            Type::Int(..=8) => DType::I8,
            Type::Uint(..=8) => DType::U8,
            Type::Int(..=32) | Type::Uint(..=16) => DType::I32,
            Type::Int(_) | Type::Uint(_) => DType::I64,
        }
    }

    pub fn is_float(self) -> bool {
        self.held_as().is_float()
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Type::Int(_) | Type::Uint(_))
    }

    /// The width of an element in a file.
    pub fn bits(self) -> u32 {
        match self {
            Type::Bool => 8,
            Type::F16 | Type::BF16 => 16,
            Type::F32 => 32,
            Type::F64 => 64,
            Type::Int(bits) | Type::Uint(bits) => bits,
        }
    }

    /// The least and the greatest integer.
    pub fn range(self) -> (i128, i128) {
        let count = 1_i128 << self.bits();
        if matches!(self, Type::Int(_)) { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }

    /// `value`, an expression of the type that holds this one, wrapped around as this one would have.
    /// `None` where the two types wrap alike.
    pub fn wrapped(self, value: &str) -> Option<String> {
        let (least, greatest) = self.range();
        match self {
            Type::Uint(64) => Some(format!("checked_u64({value})")),
            Type::Uint(2 | 4 | 16 | 32) => Some(format!("({value}) & {greatest}")),
            Type::Int(2 | 4 | 16) => Some(format!("((({value}) + {0}) & {1}) - {0}", -least, greatest - least)),
            _ => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Bool => f.write_str("bool"),
            Type::F16 => f.write_str("float16"),
            Type::BF16 => f.write_str("bfloat16"),
            Type::F32 => f.write_str("float"),
            Type::F64 => f.write_str("double"),
            Type::Int(bits) => write!(f, "int{bits}"),
            Type::Uint(bits) => write!(f, "uint{bits}"),
        }
    }
}
