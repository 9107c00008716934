//! Operators that read or write at tensors of indices.

use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::node::Node;
use crate::spelling::{optional, size};
use crate::value::{Value, as_f64, axis_within};

const REDUCTIONS: &[&str] = &["none", "add", "mul", "max", "min"];

pub const OPERATORS: &[Operator] = &[
    code("Gather", "axis", gather),
    code("GatherElements", "axis", gather_elements),
    code("GatherND", "batch_dims", gather_nd),
    code("OneHot", "axis", one_hot),
    code("ReverseSequence", "batch_axis time_axis", reverse_sequence),
    code("Scatter", "axis", scatter_elements),
    code("ScatterElements", "axis reduction", scatter_elements),
    code("ScatterND", "reduction", scatter_nd),
    code("TensorScatter", "axis mode", tensor_scatter),
];

/// The indices into one axis of `x`, with none negative.
fn from_start(indices: &Value, x: &Value, axis: usize) -> String {
    match indices.numbers() {
        Some(numbers) if numbers.iter().all(|&index| as_f64(index) >= 0.0) => indices.to_string(),
        _ => format!("from_start({indices}, {})", size(&x.shape[axis])),
    }
}

fn gather(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, indices] = node.first()?;
    let axis = x.axis(node.int("axis", 0)?)?;
    // A constant is checked while compiling, even in a branch that is never taken, and counts from the end by itself.
    let is_position = indices.is_literal && indices.rank() == 0;
    let index = if is_position { indices.bare() } else { from_start(&indices, &x, axis) };
    one(builder.emit(x.ty, format!("{x}[{}{index}]", ".., ".repeat(axis))))
}

fn gather_elements(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, indices] = node.first()?;
    let axis = x.axis(node.int("axis", 0)?)?;
    one(builder.emit(x.ty, format!("{x}.gather({axis}, {})", from_start(&indices, &x, axis))))
}

fn gather_nd(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, indices] = node.first()?;
    one(builder.emit(x.ty, format!("gather_nd({x}, {indices}, {})", node.int("batch_dims", 0)?)))
}

fn scatter_elements(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, indices, updates] = node.first()?;
    let (axis, how) = (x.axis(node.int("axis", 0)?)?, node.choice("reduction", REDUCTIONS)?);
    one(builder
        .emit(x.ty, format!("scatter_with({x}, {axis}, {}, {updates}, {how:?})", from_start(&indices, &x, axis))))
}

fn scatter_nd(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, indices, updates] = node.first()?;
    one(builder
        .emit(x.ty, format!("scatter_nd({x}, {indices}, {updates}, {:?})", node.choice("reduction", REDUCTIONS)?)))
}

fn tensor_scatter(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [cache, update] = node.first()?;
    let (axis, starts) = (cache.axis(node.int("axis", -2)?)?, optional(node.optional(2)));
    let is_circular = node.choice("mode", &["linear", "circular"])? == "circular";
    one(builder.emit(cache.ty, format!("write_cache({cache}, {update}, {axis}, {starts}, circular = {is_circular})")))
}

fn one_hot(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [indices, depth, values] = node.first()?;
    let depth = size(&if depth.ty.is_float() && depth.numbers().is_some() {
        (node.number(1)? as i64).into()
    } else {
        node.size(1)?
    });
    let axis = axis_within(node.int("axis", -1)?, indices.rank() + 1)?;
    let is_hot = format!("from_start({indices} as i64, {depth}).unsqueeze(-1) == arange({depth})");
    one(builder.emit(values.ty, format!("select({is_hot}, {values}[1], {values}[0]).movedim(-1, {axis})")))
}

fn reverse_sequence(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, lengths] = node.first()?;
    let swap = match (node.int("batch_axis", 1)?, node.int("time_axis", 0)?) {
        (0, 1) => "",
        (1, 0) => ".transpose(0, 1)",
        _ => refuse!("the batch and the time must be axes 0 and 1, in either order"),
    };
    one(builder.emit(x.ty, format!("reverse_each({x}{swap}, {lengths}){swap}")))
}
