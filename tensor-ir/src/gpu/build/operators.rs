//! The language's element-wise operators as expressions. Most are functions of each dialect's library.

use tensor_abi::{DType, Repr};

use crate::gpu::form::{Expr, Operator, Type};
use crate::graph::{MapOp, ReduceOp, Scalar};

pub fn identity(op: ReduceOp, dtype: DType) -> Expr {
    Expr::scalar(op.identity(dtype), dtype)
}

/// The `i8` that has the low byte of an `i32`.
pub fn wrap_to_i8(x: Expr) -> Expr {
    (x.clone() & 127) - (x & 128)
}

/// `x`, which is a `from`, as a `to`.
pub fn cast(x: &Expr, from: DType, to: DType) -> Expr {
    let call = |function, ty, x: &Expr| Expr::call(function, ty, &[x]);
    match (Type::of(from), to.repr()) {
        (Type::F32, Repr::F16) => call("from_f16", Type::F32, &call("to_f16", Type::U32, x)),
        (Type::F32, Repr::BF16) => Expr::call("pack_bf16", Type::U32, &[&0f32.into(), x]).bitcast(Type::F32),
        (_, Repr::F16 | Repr::BF16) => cast(&cast(x, from, DType::F32), DType::F32, to),
        (Type::F32, Repr::F32) | (Type::I32, Repr::I32) | (Type::I64, Repr::I64) | (Type::Bool, Repr::Bool) => {
            x.clone()
        }
        (_, Repr::Bool) => map(MapOp::Ne, from, &[x, &Expr::scalar(Scalar::Int(0), from)]),
        (Type::F32, Repr::I32) => call("i32_of_f32", Type::I32, x),
        (Type::F32, Repr::I64) => call("i64_of_f32", Type::I64, x),
        (Type::F32, Repr::I8) => call("i32_of_f32", Type::I32, x).max(-128).min(127),
        (Type::F32, Repr::U8) => call("i32_of_f32", Type::I32, x).max(0).min(255),
        (Type::I64, Repr::F32) => call("f32_of_i64", Type::F32, x),
        (Type::I64, Repr::I32) => call("low_word", Type::U32, x).bitcast(Type::I32),
        (Type::Bool, Repr::F32 | Repr::I32) | (Type::I32, Repr::F32) => x.convert(Type::of(to)),
        (_, Repr::I64) => call("i64_of_i32", Type::I64, &cast(x, from, DType::I32)),
        (_, Repr::I8) => wrap_to_i8(cast(x, from, DType::I32)),
        (_, Repr::U8) => cast(x, from, DType::I32) & 255,
        (Type::U32, Repr::F32 | Repr::I32) => unreachable!("no element is held as raw bits"),
    }
}

/// `dtype` is that of the last operand.
pub fn map(op: MapOp, dtype: DType, x: &[&Expr]) -> Expr {
    use MapOp::*;
    let library = || {
        let result = Expr::apply(Operator::Map(op), Type::of(op.result(dtype)), x);
        match dtype {
            DType::I8 => wrap_to_i8(result),
            DType::U8 => result & 255,
            _ => result,
        }
    };
    match (op, Type::of(dtype)) {
        (Cast(to), _) => cast(x[0], dtype, to),
        (Select, _) => x[0].select(x[1], x[2]),
        (Ne, _) | (Xor, Type::Bool) => !map(Eq, dtype, x),
        (Not, Type::Bool) => !x[0].clone(),
        (And | Min, Type::Bool) => x[0] & x[1],
        (Or | Max, Type::Bool) => x[0] | x[1],
        (Lt, Type::Bool) => !x[0].clone() & x[1],
        (Le, Type::Bool) => !x[0].clone() | x[1],
        (Eq, Type::Bool | Type::I32) => x[0].equals(x[1]),
        (Lt, Type::I32) => x[0].less(x[1]),
        (Le, Type::I32) => x[0].at_most(x[1]),
        // Each dialect's library must define these.
        (Neg | Abs | Floor | Ceil | Round | Sqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf | Pow, _) => {
            library()
        }
        (Add | Sub | Mul | Div | Rem | Max | Min | Fma | Not | And | Or | Xor, _) => library(),
        (Lt | Le | Eq | Hash | Uniform, _) => library(),
    }
}
