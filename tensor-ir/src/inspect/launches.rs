//! What every format says of a launch and of the workspace.

use std::collections::BTreeSet;

use super::list;
use super::values::{Values, operator_name, phase_name};
use crate::dim::Dim;
use crate::graph::{Node, Op, Origin, Phase, Steps};
use crate::program::{LaunchReport, Program};

/// The source lines that a launch computes, by file.
pub(super) fn lines<'a>(launch: &LaunchReport, values: &Values<'a>) -> BTreeSet<(&'a str, u32)> {
    launch.origins(&values.function.graph).map(|origin| (&*origin.location.file, origin.location.line)).collect()
}

/// The lines that call the functions which those lie in, and the lines that call those in turn.
pub(super) fn callers<'a>(launch: &LaunchReport, values: &Values<'a>) -> BTreeSet<(&'a str, u32)> {
    let calls = launch.origins(&values.function.graph).flat_map(Origin::calls);
    calls.map(|call| (&*call.location.file, call.location.line)).collect()
}

/// What a loop is, and how often its body runs each time that it is reached: `scan of T iterations`.
pub(super) fn loop_title(node: &Node) -> String {
    let Some(parts) = node.scan_parts() else { return String::new() };
    let length = &parts.options.length;
    match parts.options.steps {
        _ if parts.is_branch() => "branch of cond".to_string(),
        Steps::All => format!("scan of {length} iterations"),
        Steps::Counted => format!("while_loop of at most {length} iterations"),
        Steps::Unbounded => "while_loop".to_string(),
    }
}

/// `model.tensor:12, 13`.
pub(super) fn places(lines: BTreeSet<(&str, u32)>) -> String {
    let mut previous = None;
    list(lines.into_iter().map(|(file, line)| match previous.replace(file) == Some(file) {
        true => line.to_string(),
        false => format!("{file}:{line}"),
    }))
}

pub(super) fn phases(launch: &LaunchReport, values: &Values<'_>) -> Vec<&'static str> {
    let nodes = launch.nodes.iter().map(|&id| values.node(id)).filter(|node| is_work(&node.op));
    let phases: BTreeSet<Phase> = nodes.map(|node| node.origin.phase).collect();
    phases.into_iter().map(phase_name).collect()
}

/// Whether it takes instructions of its own.
pub(super) fn is_work(op: &Op) -> bool {
    !op.is_view()
        && !op.passes_token()
        && !matches!(op, Op::Input(_) | Op::Const(_) | Op::Placeholder | Op::Field(_) | Op::Size(_))
}

/// The operators of a launch in the order of their first use, each with its count.
pub(super) fn operators(launch: &LaunchReport, values: &Values<'_>) -> Vec<(String, usize)> {
    let mut counts: Vec<(String, usize)> = Vec::new();
    for name in launch.nodes.iter().map(|&id| &values.node(id).op).filter(|op| is_work(op)).map(operator_name) {
        match counts.iter_mut().find(|(known, _)| *known == name) {
            Some((_, count)) => *count += 1,
            None => counts.push((name, 1)),
        }
    }
    counts
}

/// What a launch works on: the shapes that it multiplies, or else the largest that it computes with.
pub(super) fn extent(launch: &LaunchReport, values: &Values<'_>) -> String {
    let nodes = || launch.nodes.iter().map(|&id| values.node(id));
    let operand = |node: &Node, position: usize| &values.node(node.inputs[position]).shape;
    if let Some(product) = nodes().find(|node| node.op == Op::Matmul) {
        return format!("{:?} × {:?}", operand(product, 0), operand(product, 1));
    }
    let shapes = nodes().map(|node| match node.op {
        Op::Reduce { .. } | Op::Call(_) if !node.inputs.is_empty() => operand(node, 0),
        _ => &node.shape,
    });
    let largest = shapes.max_by_key(|shape| Dim::product(shape.iter()).estimate());
    largest.filter(|shape| !shape.is_empty()).map_or("single numbers".to_string(), |shape| format!("{shape:?}"))
}

/// `matmul, add ×2`.
pub(super) fn operator_list(launch: &LaunchReport, values: &Values<'_>) -> String {
    let counted = |(name, count)| if count == 1 { name } else { format!("{name} ×{count}") };
    let operators = list(operators(launch, values).into_iter().map(counted));
    if operators.is_empty() { "copy".to_string() } else { operators }
}

/// The arithmetic and the traffic of one call.
pub(super) fn totals(program: &Program) -> (Dim, Dim) {
    program.launches.iter().fold((Dim::ZERO, Dim::ZERO), |(flops, bytes), launch| {
        (flops + &launch.flops * &launch.repeats, bytes + &launch.bytes * &launch.repeats)
    })
}

/// The workspace's bytes at typical sizes.
pub(super) fn workspace(program: &Program) -> i64 {
    program.buffers.iter().map(|buffer| (&buffer.offset + &buffer.bytes).estimate()).max().unwrap_or(0)
}

/// `1.25 MB`, to three digits.
pub(super) fn quantity(amount: i64, unit: &str) -> String {
    let (mut amount, mut prefix) = (amount as f64, "");
    for larger in ["k", "M", "G", "T", "P"] {
        if amount >= 999.5 {
            (amount, prefix) = (amount / 1000.0, larger);
        }
    }
    let decimals = if prefix.is_empty() { 0 } else { usize::from(amount < 99.95) + usize::from(amount < 9.995) };
    format!("{amount:.decimals$} {prefix}{unit}")
}

/// `12.8 MFLOP, 1.25 MB`.
pub(super) fn cost(flops: &Dim, bytes: &Dim) -> String {
    format!("{}, {}", quantity(flops.estimate(), "FLOP"), quantity(bytes.estimate(), "B"))
}
