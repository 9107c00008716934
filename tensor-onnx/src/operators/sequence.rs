//! Sequences and optionals. Both exist only while importing, so their lengths and positions must be constants.

use tensor_ir::dim::Dim;
use tensor_ir::evaluate::Element;

use super::shape::{concat, split_into};
use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::error::Outcome;
use crate::limits;
use crate::node::{Kind, Node};
use crate::types::Type;
use crate::value::Value;

pub const OPERATORS: &[Operator] = &[
    code("ConcatFromSequence", "axis new_axis", concat_sequence).with_sequences(),
    code("Optional", "type", |_, n| Ok(Vec::from_iter(n.optional(0)))).with_sequences(),
    code("OptionalGetElement", "", |_, n| one(n.input(0))).with_sequences(),
    code("OptionalHasElement", "", has_element).with_sequences(),
    code("SequenceAt", "", |_, n| Ok(vec![items(n)?.swap_remove(position(n, 1, 0)?)])).with_sequences(),
    code("SequenceConstruct", "", |b, n| one(b.sequence(n.all()?))),
    code("SequenceEmpty", "dtype", |b, _| one(b.sequence(Vec::new()))),
    code("SequenceErase", "", erase).with_sequences(),
    code("SequenceInsert", "", insert).with_sequences(),
    code("SequenceLength", "", |b, n| Ok(vec![b.sizes(Vec::new(), &[Dim::from(items(n)?.len() as i64)])]))
        .with_sequences(),
    code("SequenceMap", "body", map).with_sequences(),
    code("SplitToSequence", "axis keepdims", split),
];

fn items(node: &Node<'_>) -> Outcome<Vec<Value>> {
    node.input(0)?.items.clone().ok_or_else(|| "its first input must be a sequence".into())
}

/// A position in the sequence, or among `extra` more. Without one it is the last.
fn position(node: &Node<'_>, input: usize, extra: i64) -> Outcome<usize> {
    let length = items(node)?.len() as i64;
    let given = if node.optional(input).is_some() { node.constant(input)? } else { length + extra - 1 };
    if !(-length..length + extra).contains(&given) {
        refuse!("position {given} is out of range for a sequence of {length}");
    }
    Ok((if given < 0 { given + length } else { given }) as usize)
}

fn has_element(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    Ok(vec![builder.literal(Type::Bool, Vec::new(), vec![Element::Int(node.optional(0).is_some().into())])])
}

fn erase(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let mut items = items(node)?;
    items.remove(position(node, 1, 0)?);
    one(builder.sequence(items))
}

fn insert(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let mut items = items(node)?;
    items.insert(position(node, 2, 1)?, node.input(1)?);
    one(builder.sequence(items))
}

fn concat_sequence(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (mut items, axis) = (items(node)?, node.required("axis", Kind::Int)?.int);
    if node.flag("new_axis", false)? {
        items = items
            .iter()
            .map(|item| builder.emit(item.ty, format!("{item}.unsqueeze({axis})")))
            .collect::<Outcome<_>>()?;
    }
    one(concat(builder, &items, axis))
}

fn split(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let axis = x.axis(node.int("axis", 0)?)?;
    let lengths = match node.optional(1) {
        Some(lengths) if lengths.rank() > 0 => node.sizes(1)?,
        given => match (x.shape[axis].as_const(), if given.is_some() { node.constant(1)? } else { 1 }) {
            (Some(total), each @ 1..) if total / each <= limits::UNROLLED as i64 => {
                (0..total).step_by(each as usize).map(|start| each.min(total - start).into()).collect()
            }
            _ => refuse!("it must give a fixed number of parts, up to {}", limits::UNROLLED),
        },
    };
    let mut parts = split_into(builder, &x, axis, &lengths)?;
    if node.optional(1).is_none() && !node.flag("keepdims", true)? {
        parts =
            parts.iter().map(|part| builder.emit(x.ty, format!("{part}.squeeze({axis})"))).collect::<Outcome<_>>()?;
    }
    one(builder.sequence(parts))
}

fn map(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (body, inputs) = (node.graph("body")?, node.all()?);
    let mut results = vec![Vec::new(); body.outputs.len()];
    for at in 0..items(node)?.len() {
        let own = inputs.iter().map(|input| input.items.as_ref().map_or(Some(input), |items| items.get(at)).cloned());
        let own: Vec<Value> = own.collect::<Option<_>>().ok_or("its sequences differ in length")?;
        for (all, result) in results.iter_mut().zip(node.scope.subgraph(builder, body, &own)?) {
            all.push(result);
        }
    }
    results.into_iter().map(|items| builder.sequence(items)).collect()
}
