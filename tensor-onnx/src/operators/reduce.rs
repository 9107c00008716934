//! Operators that work along axes: reductions, running sums, softmax and top-k.

use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::error::Outcome;
use crate::node::Node;
use crate::recover::{LAST_MEAN, LAST_SOFTMAX};
use crate::spelling::{size, sizes};
use crate::types::I64;
use crate::value::Value;

const REDUCTION: &str = "axes keepdims noop_with_empty_axes";

pub const OPERATORS: &[Operator] = &[
    code("ArgMax", "axis keepdims select_last_index", |b, n| position(b, n, "argmax")),
    code("ArgMin", "axis keepdims select_last_index", |b, n| position(b, n, "argmin")),
    code("CumProd", "exclusive reverse", |b, n| running(b, n, "cumprod", 1)),
    code("CumSum", "exclusive reverse", |b, n| running(b, n, "cumsum", 0)),
    code("Hardmax", "axis", |b, n| over_classes(b, n, "hardmax")),
    code("LogCumSumExp", "axis", log_cumsum_exp),
    code("LogSoftmax", "axis", |b, n| over_classes(b, n, "log_softmax")),
    code("ReduceL1", REDUCTION, |b, n| reduce(b, n, |x, how| format!("{x}.abs().sum({how})"))),
    code("ReduceL2", REDUCTION, |b, n| reduce(b, n, |x, how| format!("{}.vector_norm({how})", floats(x)))),
    code("ReduceLogSum", REDUCTION, |b, n| reduce(b, n, |x, how| format!("{}.sum({how}).log()", floats(x)))),
    code("ReduceLogSumExp", REDUCTION, |b, n| reduce(b, n, |x, how| format!("{}.logsumexp({how})", floats(x)))),
    code("ReduceMax", REDUCTION, |b, n| reduce(b, n, |x, how| format!("{x}.max({how})"))),
    code("ReduceMean", REDUCTION, mean),
    code("ReduceMin", REDUCTION, |b, n| reduce(b, n, |x, how| format!("{x}.min({how})"))),
    code("ReduceProd", REDUCTION, |b, n| reduce(b, n, |x, how| format!("{x}.prod({how})"))),
    code("ReduceSum", REDUCTION, |b, n| reduce(b, n, |x, how| format!("{x}.sum({how})"))),
    code("ReduceSumSquare", REDUCTION, |b, n| reduce(b, n, |x, how| format!("{x}.square().sum({how})"))),
    code("Softmax", "axis", |b, n| over_classes(b, n, "softmax")),
    code("TopK", "axis largest sorted k", top_k),
];

fn floats(x: &Value) -> String {
    if x.ty.is_float() { x.to_string() } else { format!("({x} as f32)") }
}

fn axes(node: &Node<'_>) -> Outcome<Vec<usize>> {
    let (x, given) = (node.input(0)?, node.ints_or_input("axes", 1)?.unwrap_or_default());
    if given.is_empty() && !node.flag("noop_with_empty_axes", false)? {
        return Ok((0..x.rank()).collect());
    }
    let mut axes = given.into_iter().map(|axis| x.axis(axis)).collect::<Outcome<Vec<_>>>()?;
    axes.sort_unstable();
    axes.dedup();
    Ok(axes)
}

/// `spell` is given the input, and the arguments that every reduction of the language takes.
fn reduce(builder: &mut Builder, node: &Node<'_>, spell: impl Fn(&Value, &str) -> String) -> Outputs {
    let (x, keep) = (node.input(0)?, if node.flag("keepdims", true)? { ", keepdim = true" } else { "" });
    one(builder.emit(x.ty, spell(&x, &format!("{:?}{keep}", axes(node)?))))
}

fn mean(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, axes) = (node.input(0)?, axes(node)?);
    if !x.ty.is_float() {
        return reduce(builder, node, |x, how| format!("({x} as i64).sum({how}) / {x}.numel({axes:?})"));
    }
    let outputs = reduce(builder, node, |x, how| format!("{x}.mean({how})"))?;
    if axes == [x.rank().wrapping_sub(1)] && outputs[0].rank() == x.rank() {
        builder.note_origin(&outputs[0], LAST_MEAN, &x);
    }
    Ok(outputs)
}

fn position(builder: &mut Builder, node: &Node<'_>, function: &str) -> Outputs {
    let (x, axis) = (node.input(0)?, node.int("axis", 0)?);
    let call = format!("{function}({axis}, keepdim = {})", node.flag("keepdims", true)?);
    let is_last = node.flag("select_last_index", false)?;
    one(builder.emit(
        I64,
        if is_last { format!("{x}.size({axis}) - 1 - {x}.flip({axis}).{call}") } else { format!("{x}.{call}") },
    ))
}

fn running(builder: &mut Builder, node: &Node<'_>, function: &str, neutral: i64) -> Outputs {
    let (x, axis) = (node.input(0)?, node.constant(1)?);
    let flip = if node.flag("reverse", false)? { format!(".flip({axis})") } else { String::new() };
    let shift = match node.flag("exclusive", false)? {
        true => format!(".pad({axis}, 1, 0, {neutral}).narrow({axis}, 0, {x}.size({axis}))"),
        false => String::new(),
    };
    one(builder.emit(x.ty, format!("{x}{flip}{shift}.{function}({axis}){flip}")))
}

fn log_cumsum_exp(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    one(builder.emit(x.ty, format!("log_cumsum_exp({x} as f32, {})", node.int("axis", 0)?)))
}

/// Before opset 13, every axis from `axis` on counts as one.
fn over_classes(builder: &mut Builder, node: &Node<'_>, function: &str) -> Outputs {
    let (x, is_old) = (node.input(0)?, node.opset() < 13);
    let axis = x.axis(node.int("axis", if is_old { 1 } else { -1 })?)?;
    let is_last = axis == x.rank() - 1;
    if is_old && !is_last {
        return one(builder.emit(x.ty, format!("{x}.flatten({axis}).{function}(-1).reshape({})", sizes(&x.shape))));
    }
    let y = builder.emit(x.ty, format!("{x}.{function}({axis})"))?;
    if is_last && function == "softmax" {
        builder.note_origin(&y, LAST_SOFTMAX, &x);
    }
    Ok(vec![y])
}

fn top_k(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, axis, largest) = (node.input(0)?, node.int("axis", -1)?, node.flag("largest", true)?);
    let k = if node.opset() < 10 { node.positive("k", None)?.into() } else { node.size(1)? };
    builder.emit_all(&[x.ty, I64], format!("{x}.topk({}, {axis}, largest = {largest})", size(&k)))
}
