//! Operators that make tensors, measure them, or rearrange them without looking at their elements.

use std::fmt::Write;

use tensor_ir::dim::{Atom, Dim};
use tensor_runtime::Tensor;

use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::error::Outcome;
use crate::limits;
use crate::node::{Kind, Node};
use crate::sizes::Relation;
use crate::spelling::{array, float, operand, size, sizes};
use crate::types::{I64, Type};
use crate::value::{Value, axis_within, count};
use crate::weights::Role;

pub const OPERATORS: &[Operator] = &[
    code("CenterCropPad", "axes", center_crop_pad),
    code("Concat", "axis", |b, n| one(concat(b, &n.all()?, n.required("axis", Kind::Int)?.int))),
    code("Constant", "value value_float value_floats value_int value_ints", constant).limited("No sparse tensors"),
    code("ConstantOfShape", "value", constant_of_shape),
    code("DepthToSpace", "blocksize mode", depth_to_space),
    code("Expand", "", expand),
    code("EyeLike", "dtype k", eye_like),
    code("Flatten", "axis", flatten),
    code("Identity", "", |_, n| one(n.input(0))).with_sequences(),
    code("Pad", "mode pads value", pad).limited("A reflection or a wrap is no longer than the axis"),
    code("Range", "stash_type", range),
    code("Reshape", "allowzero", reshape),
    code("Shape", "start end", shape),
    code("Size", "", |b, n| Ok(vec![b.sizes(Vec::new(), &[Dim::product(&n.input(0)?.shape)])])),
    code("Slice", "starts ends axes", slice),
    code("SpaceToDepth", "blocksize mode", space_to_depth),
    code("Split", "axis num_outputs split", split),
    code("Squeeze", "axes", squeeze),
    code("Tile", "", tile),
    code("Transpose", "perm", transpose),
    code("Trilu", "upper", trilu),
    code("Unsqueeze", "axes", unsqueeze),
];

fn constant(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [(name, attribute)] = node.attributes[..] else { refuse!("it must have one attribute") };
    let field = format!("constants.{}", builder.hint);
    one(builder.stored_once(attribute, &field, Role::Constant, |reader| match (name, &attribute.tensor) {
        ("value", Some(tensor)) => reader.read(tensor),
        ("value_float", _) => Ok((Type::F32, Tensor::scalar(attribute.float).into())),
        ("value_floats", _) => Ok((Type::F32, Tensor::from(attribute.floats.clone()).into())),
        ("value_int", _) => Ok((I64, Tensor::scalar(attribute.int).into())),
        ("value_ints", _) => Ok((I64, Tensor::from(attribute.ints.clone()).into())),
        _ => refuse!("its value is missing"),
    }))
}

fn constant_of_shape(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let shape = sizes(&node.sizes(0)?);
    let Some(tensor) = node.attribute("value", Kind::Tensor)?.and_then(|found| found.tensor.as_ref()) else {
        return one(builder.emit(Type::F32, format!("zeros({shape})")));
    };
    let value = builder.stored(tensor, "constants.value", Role::Constant)?;
    one(builder.emit(value.ty, format!("full({shape}, {})", value.item())))
}

fn shape(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let rank = x.rank() as i64;
    let place = |at: i64| (if at < 0 { at.saturating_add(rank) } else { at }).clamp(0, rank) as usize;
    let bound = |name, default| Outcome::Ok(place(node.attribute(name, Kind::Int)?.map_or(default, |found| found.int)));
    let part = x.shape.get(bound("start", 0)?..bound("end", rank)?).unwrap_or_default();
    Ok(vec![builder.sizes(vec![Dim::from(part.len() as i64)], part)])
}

fn reshape(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, mut shape) = (node.input(0)?, node.sizes(1)?);
    if !node.flag("allowzero", false)? {
        for (axis, size) in shape.iter_mut().enumerate().filter(|(_, size)| size.is(0)) {
            *size = x.shape.get(axis).ok_or_else(|| format!("{:?} has no axis {axis} to copy", x.shape))?.clone();
        }
    }
    if shape == x.shape { Ok(vec![x]) } else { one(builder.emit(x.ty, format!("{x}.reshape({})", sizes(&shape)))) }
}

fn flatten(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, axis) = (node.input(0)?, node.int("axis", 1)?);
    let (before, after) = x.shape.split_at(if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? });
    one(builder.emit(x.ty, format!("{x}.reshape({})", sizes(&[Dim::product(before), Dim::product(after)]))))
}

fn squeeze(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let Some(axes) = node.ints_or_input("axes", 1)?.filter(|axes| !axes.is_empty()) else {
        // The rank would depend on whether a symbolic size is 1.
        for size in x.shape.iter().filter(|size| size.as_const().is_none()) {
            builder.assume(size, Relation::Unequal, &Dim::ONE);
        }
        return one(builder.emit(x.ty, format!("{x}.squeeze()")));
    };
    for &axis in &axes {
        builder.equal(&x.shape[x.axis(axis)?], &Dim::ONE)?;
    }
    one(builder.emit(x.ty, format!("{x}.squeeze({axes:?})")))
}

fn unsqueeze(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, axes) = (node.input(0)?, node.ints_or_input("axes", 1)?.ok_or("its axes are missing")?);
    let mut places = axes.iter().map(|&axis| axis_within(axis, x.rank() + axes.len())).collect::<Outcome<Vec<_>>>()?;
    places.sort_unstable();
    let calls: String = places.iter().map(|axis| format!(".unsqueeze({axis})")).collect();
    one(builder.emit(x.ty, format!("{x}{calls}")))
}

fn transpose(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let order = node.ints("perm")?.unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    one(builder.emit(x.ty, format!("{x}.permute({order:?})")))
}

fn expand(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let shape = builder.common_shape(&x.shape, &node.sizes(1)?)?;
    let x = builder.aligned(&x, &shape)?;
    if shape == x.shape { Ok(vec![x]) } else { one(builder.emit(x.ty, format!("{x}.expand({})", sizes(&shape)))) }
}

fn tile(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    one(builder.emit(x.ty, format!("{x}.repeat({})", sizes(&node.sizes(1)?))))
}

pub fn concat(builder: &mut Builder, parts: &[Value], axis: i64) -> Outcome<Value> {
    let Some(first) = parts.first() else { refuse!("there is nothing to join") };
    // PyTorch lets a vector with no elements join anything.
    let mut parts: Vec<&Value> = parts.iter().filter(|part| part.shape != [Dim::ZERO]).collect();
    let first = *parts.first().unwrap_or(&first);
    let (axis, mut shape) = (first.axis(axis)?, first.shape.clone());
    parts.retain(|part| part.shape.get(axis).is_none_or(|size| !size.is(0)));
    if parts.len() <= 1 {
        return Ok(parts.pop().unwrap_or(first).clone());
    }
    for part in &parts {
        for (at, (common, own)) in shape.iter_mut().zip(&part.shape).enumerate() {
            *common = if at == axis { own.clone() } else { builder.equal(common, own)? };
        }
    }
    let mut aligned = Vec::new();
    for part in parts {
        shape[axis] = part.shape.get(axis).cloned().unwrap_or(Dim::ONE);
        aligned.push(builder.with_shape(part, &shape)?);
    }
    builder.emit(first.ty, format!("cat({}, {axis})", array(aligned)))
}

/// Consecutive parts of these lengths, which must cover the axis.
pub fn split_into(builder: &mut Builder, x: &Value, axis: usize, lengths: &[Dim]) -> Outputs {
    let (mut start, mut parts) = (Dim::ZERO, Vec::new());
    for length in lengths {
        parts.push(builder.emit(x.ty, format!("{x}.narrow({axis}, {}, {})", size(&start), size(length)))?);
        start = start + length;
    }
    builder.equal(&start, &x.shape[axis])?;
    Ok(parts)
}

fn split(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let (axis, parts) = (x.axis(node.int("axis", 0)?)?, node.proto.outputs.len());
    let lengths = match node.ints("split")? {
        _ if node.optional(1).is_some() => node.sizes(1)?,
        Some(lengths) => lengths.into_iter().map(Dim::from).collect(),
        None if node.int("num_outputs", parts as i64)? != parts as i64 => Vec::new(),
        None => {
            let each = x.shape[axis].div_ceil(&Dim::from(parts as i64));
            let last = &x.shape[axis] - &each * (parts as i64 - 1);
            (1..=parts).map(|at| if at == parts { last.clone() } else { each.clone() }).collect()
        }
    };
    if lengths.len() != parts {
        refuse!("it has {parts} outputs, but another number of parts");
    }
    split_into(builder, &x, axis, &lengths)
}

/// Exporters write "to the end" as the greatest `int64` or `int32`.
const FAR: i64 = i32::MAX as i64;

fn is_clamped(length: &Dim) -> bool {
    let mut found = false;
    length.visit(&mut |atom| found |= matches!(atom, Atom::Min(..) | Atom::Max(..)));
    found
}

/// Where a bound of a slice lies in an axis of `length`, once it has been counted from the end and clamped.
fn place(builder: &mut Builder, bound: &Dim, length: &Dim) -> Dim {
    let is_negative = match (bound.as_const(), length.as_const()) {
        (Some(bound), Some(length)) => return (if bound < 0 { bound + length } else { bound }).clamp(0, length).into(),
        (Some(FAR..), None) => return length.clone(),
        (Some(bound), None) if bound <= -FAR => return Dim::ZERO,
        (Some(bound), None) => bound < 0,
        (None, _) => builder.is_at_most(bound, &Dim::from(-1)),
    };
    if !is_negative && !bound.is_non_negative() {
        builder.assume(bound, Relation::AtLeast, &Dim::ZERO);
    }
    let place = if is_negative { length + bound } else { bound.clone() };
    // A symbolic bound in a fixed axis is a sequence's length in a table of positions. Clamping it would put a `min`
    // into every later shape, for calls that fail anyway.
    if length.as_const().is_some() {
        if is_negative {
            builder.assume(&place, Relation::AtLeast, &Dim::ZERO);
        } else {
            builder.assume(&place, Relation::AtMost, length);
        }
        place
    } else if is_negative {
        builder.greater(&place, &Dim::ZERO)
    } else {
        builder.lesser(&place, length)
    }
}

fn slice(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let bounds = |name, at| -> Outcome<Vec<Dim>> {
        let given = match node.attribute(name, Kind::Ints)? {
            Some(found) => found.ints.iter().copied().map(Dim::from).collect(),
            None => node.unbounded_sizes(at)?,
        };
        let near = |bound: Dim| bound.as_const().map_or(bound, |known| known.clamp(-limits::SIZE, limits::SIZE).into());
        Ok(given.into_iter().map(near).collect())
    };
    let (starts, ends) = (bounds("starts", 1)?, bounds("ends", 2)?);
    let axes = node.ints_or_input("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.ints_or_input("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || starts.len() > x.rank() {
        refuse!("it needs as many starts, ends, axes and steps, and no more than the input has axes");
    }
    let mut calls = String::new();
    for (at, &step) in steps.iter().enumerate() {
        let axis = x.axis(axes[at])?;
        let (length, mut start, mut end) = (&x.shape[axis], starts[at].clone(), ends[at].clone());
        if step < 0 {
            // Position `p` of an axis is position `-1 - p` of the flipped one.
            (start, end) = (-&start - 1, -&end - 1);
            let _ = write!(calls, ".flip({axis})");
        }
        // Clamping a size that has been clamped before doubles it, so a few crops in a row would pass the language's limit.
        if let (Some(first @ 0..), Some(last @ (..0 | FAR..))) = (start.as_const(), end.as_const())
            && is_clamped(length)
            && step == 1
            && first < FAR
            && last > -FAR
        {
            let end = length + last.min(0);
            builder.assume(&start, Relation::AtMost, &end);
            let _ = write!(calls, ".narrow({axis}, {first}, {})", size(&(end - start)));
            continue;
        }
        let (mut start, end) = (place(builder, &start, length), place(builder, &end, length));
        if step < 0 && start == *length && !length.is(0) {
            start = start - 1;
        }
        let end = if end == *length { end } else { builder.greater(&end, &start) };
        if !start.is(0) || end != *length || step.abs() != 1 {
            let step = if step.abs() == 1 { String::new() } else { format!(", {}", step.abs()) };
            let _ = write!(calls, ".slice({axis}, {}, {}{step})", size(&start), size(&end));
        }
    }
    if calls.is_empty() { Ok(vec![x]) } else { one(builder.emit(x.ty, format!("{x}{calls}"))) }
}

/// The calls that pad each axis. `options` follow the widths.
pub fn padding(widths: impl IntoIterator<Item = (usize, Dim, Dim)>, options: &str) -> String {
    let needed = widths.into_iter().filter(|(_, before, after)| !before.is(0) || !after.is(0));
    needed.map(|(axis, before, after)| format!(".pad({axis}, {}, {}{options})", size(&before), size(&after))).collect()
}

fn listed_axes(x: &Value, axes: Option<Vec<i64>>) -> Outcome<Vec<usize>> {
    axes.map_or(Ok((0..x.rank()).collect()), |axes| axes.into_iter().map(|axis| x.axis(axis)).collect())
}

fn pad(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let axes = listed_axes(&x, node.ints_or_input("axes", 3)?)?;
    let widths = match node.ints("pads")? {
        Some(widths) => widths.into_iter().map(Dim::from).collect(),
        None => node.sizes(1)?,
    };
    if widths.len() != 2 * axes.len() {
        refuse!("it has {} widths for {} axes", widths.len(), axes.len());
    }
    let value = node.optional(2).filter(|value| count(&value.shape) != Some(0)).map(|value| value.item());
    let options = match node.choice("mode", &["constant", "reflect", "edge", "wrap"])? {
        "reflect" => ", mode = \"reflect\"".into(),
        "edge" => ", mode = \"replicate\"".into(),
        "wrap" => ", mode = \"circular\"".into(),
        _ => value.or(node.optional_float("value")?.map(float)).map_or(String::new(), |value| format!(", {value}")),
    };
    let widths = axes.iter().enumerate().map(|(at, &axis)| (axis, widths[at].clone(), widths[axes.len() + at].clone()));
    one(builder.emit(x.ty, format!("{x}{}", padding(widths, &options))))
}

fn center_crop_pad(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, wanted) = (node.input(0)?, node.sizes(1)?);
    let (axes, mut calls) = (listed_axes(&x, node.ints("axes")?)?, String::new());
    if axes.len() != wanted.len() {
        refuse!("it has {} sizes for {} axes", wanted.len(), axes.len());
    }
    for (&axis, wanted) in axes.iter().zip(&wanted) {
        let (kept, two) = (x.shape[axis].minimum(wanted), Dim::from(2));
        let before = (wanted - &kept).div_floor(&two);
        let _ = write!(calls, ".narrow({axis}, {}, {})", size(&(&x.shape[axis] - &kept).div_floor(&two)), size(&kept));
        calls += &padding([(axis, before.clone(), wanted - &kept - before)], "");
    }
    one(builder.emit(x.ty, format!("{x}{calls}")))
}

fn range(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [start, limit, delta] = node.first()?;
    if start.ty.is_float() && limit.numbers().is_some() && start.numbers().is_some() {
        let steps = ((node.number(1)? - node.number(0)?) as f32 / node.number(2)? as f32).ceil().max(0.0) as i64;
        return one(builder.emit(start.ty, format!("arange({steps}) as f32 * {} + {}", delta.item(), start.item())));
    }
    let (first, end, step) = (node.size(0)?, node.size(1)?, node.constant(2)?);
    let end = if step > 0 { builder.greater(&end, &first) } else { builder.lesser(&end, &first) };
    let arguments =
        if first.is(0) && step == 1 { size(&end) } else { format!("{}, {}, {step}", size(&first), size(&end)) };
    one(builder.emit(start.ty, format!("arange({arguments})")))
}

fn eye_like(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let ([rows, columns], offset) = (x.dims()?.map(|dim| size(&dim)), node.int("k", 0)?);
    one(builder
        .emit(node.element("dtype", x.ty)?, format!("arange({rows}).unsqueeze(1) + {offset} == arange({columns})")))
}

fn trilu(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, is_upper) = (node.input(0)?, node.flag("upper", true)?);
    let diagonal = node.optional(1).map_or("0".into(), |k| k.item());
    let relation = if is_upper { ">=" } else { "<=" };
    let kept = format!("arange({x}.size(-1)) - arange({x}.size(-2)).unsqueeze(1) {relation} {diagonal}");
    one(builder.emit(x.ty, format!("select({kept}, {x}, zeros_like({x}))")))
}

fn depth_to_space(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, side) = (node.input(0)?, node.positive("blocksize", None)?);
    let [n, c, h, w] = x.dims()?.map(|dim| operand(&dim));
    let c = format!("{c} / ({side} * {side})");
    let (split, order) = match node.choice("mode", &["DCR", "CRD"])? {
        "DCR" => (format!("{side}, {side}, {c}"), [0, 3, 4, 1, 5, 2]),
        _ => (format!("{c}, {side}, {side}"), [0, 1, 4, 2, 5, 3]),
    };
    let moved = format!("{x}.reshape([{n}, {split}, {h}, {w}]).permute({order:?})");
    one(builder.emit(x.ty, format!("{moved}.reshape([{n}, {c}, {h} * {side}, {w} * {side}])")))
}

fn space_to_depth(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, side) = (node.input(0)?, node.positive("blocksize", None)?);
    let [n, c, h, w] = x.dims()?.map(|dim| operand(&dim));
    let order = if node.choice("mode", &["DCR", "CRD"])? == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let blocks = format!("{x}.reshape([{n}, {c}, {h} / {side}, {side}, {w} / {side}, {side}])");
    one(builder.emit(x.ty, format!("{blocks}.permute({order:?}).flatten(1, 3)")))
}
