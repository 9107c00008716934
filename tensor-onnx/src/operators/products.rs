//! Matrix products.

use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::error::Outcome;
use crate::node::{Kind, Node};
use crate::spelling::{array, float, optional};
use crate::value::Value;

pub const OPERATORS: &[Operator] = &[
    code("Det", "", determinant).limited("Needs the feature `linalg`"),
    code("Einsum", "equation", einsum),
    code("Gemm", "alpha beta transA transB", gemm),
    code("GroupedMatMul", "transB", grouped),
    code("MatMul", "", matmul),
];

/// The factors, with one spelling of each size that they share.
pub fn factors(builder: &mut Builder, a: &Value, b: &Value) -> Outcome<[Value; 2]> {
    if a.rank() == 0 || b.rank() == 0 {
        refuse!("each factor needs an axis");
    }
    let (mut left, mut right) = (a.shape.clone(), b.shape.clone());
    let (left_batch, right_batch) = (a.rank().saturating_sub(2), b.rank().saturating_sub(2));
    let depth = builder.equal(&left[a.rank() - 1], &right[right_batch]);
    let depth = depth.map_err(|_| format!("cannot multiply {left:?} by {right:?}"))?;
    (left[a.rank() - 1], right[right_batch]) = (depth.clone(), depth);
    let batch = builder.common_shape(&left[..left_batch], &right[..right_batch])?;
    for own in [&mut left[..left_batch], &mut right[..right_batch]] {
        for (own, common) in own.iter_mut().rev().zip(batch.iter().rev()).filter(|(own, _)| !own.is(1)) {
            *own = common.clone();
        }
    }
    Ok([builder.with_shape(a, &left)?, builder.with_shape(b, &right)?])
}

fn matmul(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [a, b] = factors(builder, &node.input(0)?, &node.input(1)?)?;
    one(builder.emit(a.ty, format!("{a}.matmul({b})")))
}

fn gemm(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [mut a, b] = node.first()?;
    let is_linear = node.flag("transB", false)?;
    if node.flag("transA", false)? && a.rank() > 1 {
        a = builder.emit(a.ty, format!("{a}.transpose(-1, -2)"))?;
    }
    let (rows, [first, second]) = (a.shape[..a.axis(-1)?].to_vec(), b.dims()?);
    let (depth, columns) = if is_linear { (second, first) } else { (first, second) };
    let a = builder.with_shape(&a, &[&rows[..], &[depth]].concat())?;
    // Integers are scaled exactly by a whole factor, and otherwise as floats.
    let [alpha, beta] = [node.optional_float("alpha")?.unwrap_or(1.0), node.optional_float("beta")?.unwrap_or(1.0)];
    let is_whole = !a.ty.is_float() && alpha.fract() == 0.0 && beta.fract() == 0.0;
    let scaled = |factor: f32, term: String| match factor {
        _ if !a.ty.is_float() && !is_whole => format!("{} * ({term} as f32)", float(factor)),
        1.0 => term,
        _ if is_whole => format!("{} * {term}", factor as i64),
        _ => format!("{} * {term}", float(factor)),
    };
    let mut expression = scaled(alpha, format!("{a}.{}({b})", if is_linear { "linear" } else { "matmul" }));
    if let Some(c) = node.optional(2).filter(|_| beta != 0.0) {
        expression = format!(
            "{expression} + {}",
            scaled(beta, builder.aligned(&c, &[rows, vec![columns]].concat())?.to_string())
        );
    }
    one(builder.emit(a.ty, expression))
}

fn grouped(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, weights, groups] = node.first()?;
    let turn = if node.flag("transB", false)? { ".transpose(1, 2)" } else { "" };
    one(builder.emit(x.ty, format!("grouped_matmul({x}, {weights}{turn}, {groups}, {})", optional(node.optional(3)))))
}

fn einsum(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (inputs, equation) = (node.all()?, &node.required("equation", Kind::String)?.text);
    if !equation.iter().all(|letter| letter.is_ascii_alphabetic() || b" ,.->".contains(letter)) {
        refuse!("its equation may hold only letters, commas, `...` and `->`");
    }
    one(builder.emit(inputs[0].ty, format!("einsum(\"{}\", {})", String::from_utf8_lossy(equation), array(&inputs))))
}

fn determinant(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    one(builder.emit(x.ty, format!("determinant({x})")))
}
