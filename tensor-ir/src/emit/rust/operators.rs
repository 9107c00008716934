//! How Rust spells each operator, on one value and on a vector. Floats get the same bits from both.

use tensor_abi::DType;

use crate::graph::{MapOp, ReduceOp, Scalar};

pub fn float(value: f32) -> String {
    match value {
        _ if value.is_nan() => "f32::NAN".into(),
        f32::INFINITY => "f32::INFINITY".into(),
        f32::NEG_INFINITY => "f32::NEG_INFINITY".into(),
        _ => format!("{value:?}_f32"),
    }
}

pub fn constant(value: Scalar, dtype: DType) -> String {
    match value {
        Scalar::Float(value) => float(value),
        Scalar::Int(value) => format!("{value}_{dtype}"),
        Scalar::Bool(value) => value.to_string(),
    }
}

/// `op` of vectors whose last operand has that type.
pub fn vector(op: MapOp, x: &[String], operand: DType) -> String {
    use MapOp::*;
    let (name, all) = (op.name(), x.join(", "));
    match (op, operand) {
        (Cast(DType::Bool), _) => format!("S::ne({all}, S::splat(0.0))"),
        (Cast(_), DType::Bool) => format!("S::select({all}, S::splat(1.0), S::splat(0.0))"),
        (Select, DType::Bool) => {
            format!("S::mask_or(S::mask_and({0}, {1}), S::mask_and(S::mask_not({0}), {2}))", x[0], x[1], x[2])
        }
        (Eq, DType::Bool) => format!("S::mask_not(S::mask_xor({all}))"),
        (Ne, DType::Bool) => format!("S::mask_xor({all})"),
        (Lt, DType::Bool) => format!("S::mask_and(S::mask_not({}), {})", x[0], x[1]),
        (Le, DType::Bool) => format!("S::mask_or(S::mask_not({}), {})", x[0], x[1]),
        (Max, DType::Bool) => format!("S::mask_or({all})"),
        (Min, DType::Bool) => format!("S::mask_and({all})"),
        (Not | And | Or | Xor, _) => format!("S::mask_{name}({all})"),
        (Max | Min, _) => format!("S::{name}imum({all})"),
        (Cast(_) | Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf | Pow | Rem, _) => {
            format!("rt::math::{name}::<S>({all})")
        }
        (Neg | Abs | Floor | Ceil | Round | Sqrt | Add | Sub | Mul | Div | Lt | Le | Eq | Ne | Select | Fma, _) => {
            format!("S::{name}({all})")
        }
        (Hash | Uniform, _) => unreachable!("no vector holds integers"),
    }
}

/// `op` of single values, the last of which has that type.
pub fn scalar(op: MapOp, x: &[String], operand: DType) -> String {
    use MapOp::*;
    let (a, b) = (&x[0], &x[x.len() - 1]);
    let infix = |symbol: &str| format!("{a} {symbol} {b}");
    match (op, operand) {
        (Select, _) => format!("if {a} {{ {} }} else {{ {b} }}", x[1]),
        (Lt, _) => infix("<"),
        (Le, _) => infix("<="),
        (Eq, _) => infix("=="),
        (Ne, _) => infix("!="),
        (And, _) => infix("&"),
        (Or, _) => infix("|"),
        (Xor, _) => infix("^"),
        (Not, _) => format!("!{a}"),
        (Hash, _) => format!("rt::math::hash({a}, {b})"),
        (Uniform, _) => format!("rt::math::uniform_one({a}, {b})"),
        (Cast(DType::Bool), _) => format!("{a} != {}", constant(Scalar::Int(0).cast(operand), operand)),
        (Cast(to), DType::Bool) => format!("{a} as u8 as {to}"),
        (Cast(to), _) if !to.is_half() => format!("{a} as {to}"),
        (Add, DType::F32) => infix("+"),
        (Sub, DType::F32) => infix("-"),
        (Mul, DType::F32) => infix("*"),
        (Div, DType::F32) => infix("/"),
        (Neg, DType::F32) => format!("-{a}"),
        (Pow, DType::F32) => format!("rt::math::pow_one::<S>({a}, {b})"),
        (Fma, _) => format!("S::scalar_fma({})", x.join(", ")),
        (_, DType::F32) => {
            let splats: Vec<String> = x.iter().map(|x| format!("S::splat({x})")).collect();
            format!("S::first({})", vector(op, &splats, operand))
        }
        (Div | Rem, _) => format!("if {b} == 0 {{ 0 }} else {{ {a}.wrapping_{}({b}) }}", op.name()),
        (Max | Min, _) => format!("{a}.{}({b})", op.name()),
        (Add | Sub | Mul, _) => format!("{a}.wrapping_{}({b})", op.name()),
        (Neg, _) | (Abs, DType::I8 | DType::I32 | DType::I64) => format!("{a}.wrapping_{}()", op.name()),
        (Abs, DType::U8) => a.clone(),
        (Abs | Cast(_) | Floor | Ceil | Round | Sqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf | Pow, _) => {
            unreachable!("{op:?} takes no {operand}")
        }
    }
}

/// Combines the lanes of a vector.
pub fn lanes(op: ReduceOp) -> &'static str {
    match op {
        ReduceOp::Sum => "S::reduce_sum",
        ReduceOp::Prod => "S::reduce_product",
        ReduceOp::Max => "S::reduce_max",
        ReduceOp::Min => "S::reduce_min",
    }
}
