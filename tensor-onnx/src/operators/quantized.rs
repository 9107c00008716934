//! Operators on integers that stand for real numbers, by a scale and a zero point.

use tensor_ir::dim::Dim;

use super::convolution::{CONVOLUTION, convolution, operands, windows};
use super::products::factors;
use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::error::Outcome;
use crate::node::Node;
use crate::types::{I32, Type, U8};
use crate::value::{Value, count};

pub const OPERATORS: &[Operator] = &[
    code("ConvInteger", CONVOLUTION, |b, n| one(integer_conv(b, n, [0, 2, 1, 3]))),
    DEQUANTIZE,
    code("DynamicQuantizeLinear", "", |b, n| {
        b.emit_all(&[U8, Type::F32, U8], format!("quantize_dynamically({})", n.input(0)?))
    }),
    code("MatMulInteger", "", |b, n| one(integer_matmul(b, n, [0, 2, 1, 3]))),
    code("QLinearConv", CONVOLUTION, linear_conv),
    code("QLinearMatMul", "", linear_matmul),
    QUANTIZE,
];
pub const QUANTIZE: Operator = code("QuantizeLinear", "axis block_size output_dtype precision saturate", quantize);
pub const DEQUANTIZE: Operator = code("DequantizeLinear", "axis block_size output_dtype", dequantize);

/// Whether a sum of bytes over these axes is sure to be below 2^24, so that `f32` holds it exactly.
fn is_short(axes: &[Dim]) -> bool {
    count(axes).is_some_and(|terms| terms <= 1 << 16)
}

fn is_single(value: &Value) -> bool {
    count(&value.shape) == Some(1)
}

/// A scale or a zero point as `f32`, spread over `x`: there is one for all, one for each slice, or one for each block.
fn spread(node: &Node<'_>, factor: &Value, x: &Value) -> Outcome<String> {
    let (block, floats) = (node.int("block_size", 0)?, format!("({factor} as f32)"));
    if is_single(factor) {
        return Ok(format!("({} as f32)", factor.item()));
    }
    let axis = x.axis(node.int("axis", 1)?)?;
    Ok(match block {
        0 => along(factor, x.rank() - 1 - axis),
        _ => format!("{floats}.repeat_interleave({block}, {axis}).narrow({axis}, 0, {x}.size({axis}))"),
    })
}

/// One number or a vector as `f32`, with `later` axes after it. More axes than one broadcast as they are.
fn along(factor: &Value, later: usize) -> String {
    along_as("f32", factor, later)
}

fn along_as(dtype: &str, factor: &Value, later: usize) -> String {
    match factor.rank() {
        _ if is_single(factor) => format!("({} as {dtype})", factor.item()),
        1 if later > 0 => format!("({factor} as {dtype}).reshape([-1{}])", ", 1".repeat(later)),
        _ => format!("({factor} as {dtype})"),
    }
}

/// Rounds `real`, which has been divided by its scale, to the type of the result.
fn saturate(builder: &mut Builder, ty: Type, real: &str, zero: Option<String>) -> Outcome<Value> {
    if !ty.is_integer() {
        refuse!("it cannot quantise to {ty}");
    }
    let ((least, greatest), shift) = (ty.range(), zero.map_or(String::new(), |zero| format!(" + {zero}")));
    builder.emit(ty, format!("(({real}).round(){shift}).clamp({least}.0, {greatest}.0)"))
}

fn quantize(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let ([x, scale], zero) = (node.first()?, node.optional(2));
    let ty = node.element("output_dtype", zero.as_ref().map_or(U8, |zero| zero.ty))?;
    let mut real = format!("{x} as f32 / {}", spread(node, &scale, &x)?);
    if let half @ (Type::F16 | Type::BF16) = node.element("precision", scale.ty)? {
        real = format!("({real}) as {} as f32", half.held_as());
    }
    one(saturate(builder, ty, &real, zero.map(|zero| spread(node, &zero, &x)).transpose()?))
}

fn dequantize(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, scale] = node.first()?;
    let zero = node.optional(2).map(|zero| spread(node, &zero, &x)).transpose()?;
    let centred = zero.map_or(format!("{x} as f32"), |zero| format!("({x} as f32 - {zero})"));
    one(builder.emit(node.element("output_dtype", scale.ty)?, format!("{centred} * {}", spread(node, &scale, &x)?)))
}

/// An input of bytes, and its zero points as `i32`. They lie along the axis that has `later` after it.
fn bytes(node: &Node<'_>, input: usize, zero: usize, later: usize) -> Outcome<(Value, String)> {
    let x = node.input(input)?;
    if !x.ty.is_integer() || x.ty.bits() > 8 {
        refuse!("it multiplies integers of 8 bits, not {}", x.ty);
    }
    Ok((x, node.optional(zero).map_or("0".into(), |zero| along_as("i32", &zero, later))))
}

/// The arguments are the positions of two inputs, each followed by that of its zero point.
fn integer_matmul(builder: &mut Builder, node: &Node<'_>, [a, a_zero, b, b_zero]: [usize; 4]) -> Outcome<Value> {
    let varies = |zero: usize, from_end: usize| {
        let zero = node.optional(zero).filter(|zero| zero.rank() > 1);
        zero.is_some_and(|zero| !zero.shape[zero.rank() - from_end].is(1))
    };
    if varies(a_zero, 1) || varies(b_zero, 2) {
        refuse!("a zero point may vary from row to row or from column to column, but not along the sum");
    }
    let ((a, a_zero), (b, b_zero)) = (bytes(node, a, a_zero, 1)?, bytes(node, b, b_zero, 0)?);
    let [a, b] = factors(builder, &a, &b)?;
    let is_short = is_short(&a.shape[a.rank() - 1..]);
    builder.emit(I32, format!("byte_matmul({a}, {a_zero}, {b}, {b_zero}, is_short = {is_short})"))
}

fn integer_conv(builder: &mut Builder, node: &Node<'_>, [x, x_zero, w, w_zero]: [usize; 4]) -> Outcome<Value> {
    let is_dense = node.int("group", 1)? == 1 && node.optional(x_zero).is_none_or(|zero| is_single(&zero));
    let later = if is_dense { 0 } else { node.input(w)?.rank().saturating_sub(1) };
    let ((x, x_zero), (weight, weight_zero)) = (bytes(node, x, x_zero, 0)?, bytes(node, w, w_zero, later)?);
    if is_dense {
        let (x, slides) = operands(builder, node, &x, &weight)?;
        let options = format!("{}, is_short = {}", windows(&slides), is_short(&weight.shape[1..]));
        return builder.emit(I32, format!("byte_conv({x}, {x_zero}, {weight}, {weight_zero}, {options})"));
    }
    let x = builder.emit(I32, format!("{x} as i32 - {x_zero}"))?;
    let weight = builder.emit(I32, format!("{weight} as i32 - {weight_zero}"))?;
    let (x, slides) = operands(builder, node, &x, &weight)?;
    builder.emit(I32, convolution(node, &x, &weight, None, &slides)?)
}

/// Quantises exact sums, whose own scale is `scale`, by the node's inputs 6 and 7.
fn requantize(builder: &mut Builder, node: &Node<'_>, sums: &str, scale: &str) -> Outcome<Value> {
    let (own_scale, zero) = (node.input(6)?, node.input(7)?);
    let real = format!("{sums} as f32 * ({scale} / {})", along(&own_scale, 1));
    saturate(builder, zero.ty, &real, Some(along(&zero, 1)))
}

fn linear_matmul(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let sums = integer_matmul(builder, node, [0, 2, 3, 5])?;
    // The scales are laid out for matrices, so the axis that a vector lacks is put back meanwhile.
    let mut matrices = sums.to_string();
    for (input, axis) in [(3, -1), (0, -2)] {
        if node.input(input)?.rank() == 1 {
            matrices += &format!(".unsqueeze({axis})");
        }
    }
    let scale = format!("{} * {}", along(&node.input(1)?, 1), along(&node.input(4)?, 0));
    let result = requantize(builder, node, &matrices, &scale)?;
    one(if result.shape == sums.shape {
        Ok(result)
    } else {
        builder.emit(result.ty, format!("{result}.reshape({sums}.shape())"))
    })
}

fn linear_conv(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let sums = integer_conv(builder, node, [0, 2, 3, 5])?;
    let biased =
        node.optional(8).map_or(sums.to_string(), |bias| format!("({sums} + per_channel({bias}, {}))", sums.rank()));
    let scale = format!("{} * {}", along(&node.input(1)?, 0), along(&node.input(4)?, sums.rank() - 2));
    one(requantize(builder, node, &biased, &scale))
}
