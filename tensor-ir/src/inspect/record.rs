//! Each stage as JSON.

use std::collections::BTreeSet;

use super::json::{Json, object};
use super::launches::{self, callers, lines, loop_title, operators, phases, totals, workspace};
use super::values::{Values, operator_name, options, phase_name};
use super::{Dump, Stage, loops};
use crate::dim::Dim;
use crate::graph::{Id, Op};
use crate::program::Program;

pub(super) fn stage(dump: &Dump<'_>, stage: Stage, values: &Values<'_>) -> Result<Json, String> {
    Ok(match stage {
        Stage::Graph | Stage::Optimized => graph(values),
        Stage::Kernels => kernels(dump.program, values),
        Stage::Memory => memory(dump.program, values),
        _ => object! { function: &*dump.function.name, code: &*dump.code(stage)? },
    })
}

/// A fixed size is a number, and a symbolic one its formula.
fn extent(dim: &Dim) -> Json {
    dim.as_const().map_or_else(|| dim.to_string().into(), Json::from)
}

fn shape(shape: &[Dim]) -> Json {
    Json::list(shape.iter().map(extent))
}

fn ids(ids: &[Id]) -> Json {
    Json::list(ids.iter().map(|id| id.0))
}

fn places(lines: BTreeSet<(&str, u32)>) -> Json {
    Json::list(lines.into_iter().map(|(file, line)| object! { file: file, line: line }))
}

fn graph(values: &Values<'_>) -> Json {
    let function = values.function;
    let inputs = function.inputs.iter().map(|input| {
        object! {
            path: &*input.path,
            dtype: input.dtype.name(),
            shape: shape(&input.shape),
            mutable: input.mutable,
            update: input.update.map(|id| id.0),
        }
    });
    let nodes = values.live.iter().map(|&id| {
        let node = values.node(id);
        object! {
            id: id.0,
            name: values.label(id),
            op: operator_name(&node.op),
            options: json_options(&node.op),
            inputs: ids(&node.inputs),
            dtype: node.dtype.name(),
            shape: shape(&node.shape),
            phase: phase_name(node.origin.phase),
            file: &*node.origin.location.file,
            line: node.origin.location.line,
            column: node.origin.location.column,
        }
    });
    object! {
        function: &*function.name,
        inputs: Json::list(inputs),
        requirements: Json::list(function.requirements.iter().map(|requirement| &*requirement.message)),
        nodes: Json::list(nodes),
        outputs: Json::list(function.outputs.iter().map(|output| object! { path: &*output.path, node: output.value.0 })),
    }
}

pub(super) fn kernels(program: &Program, values: &Values<'_>) -> Json {
    let launches = program.launches.iter().map(|launch| {
        let boundaries = launch.boundaries.iter().map(|boundary| {
            let name = values.label(boundary.value);
            object! { node: boundary.value.0, name: name, producer: boundary.producer, reason: boundary.reason }
        });
        object! {
            kernel: launch.kernel,
            kind: launch.kind,
            shape: launches::extent(launch, values),
            phases: Json::list(phases(launch, values)),
            lines: places(lines(launch, values)),
            callers: places(callers(launch, values)),
            within: launch.within,
            operators: Json::object(operators(launch, values)),
            nodes: ids(&launch.nodes),
            arguments: Json::list(launch.arguments.iter().map(String::as_str)),
            flops: launch.flops.estimate(),
            bytes: launch.bytes.estimate(),
            repeats: launch.repeats.estimate(),
            formulas: object! { flops: extent(&launch.flops), bytes: extent(&launch.bytes), repeats: extent(&launch.repeats) },
            boundaries: Json::list(boundaries),
        }
    });
    let loops = program.loops.iter().map(|each| {
        let node = values.node(each.node);
        let (location, phase) = (&node.origin.location, phase_name(node.origin.phase));
        object! {
            node: each.node.0,
            title: loop_title(node),
            phase: phase,
            file: &*location.file,
            line: location.line,
            within: each.within,
        }
    });
    let (flops, bytes) = totals(program);
    object! {
        function: &*values.function.name,
        sizes: Json::object(values.typical_sizes()),
        flops: flops.estimate(),
        bytes: bytes.estimate(),
        launches: Json::list(launches),
        loops: Json::list(loops),
        kernels: Json::list(loops::kernels(program)),
    }
}

pub(super) fn memory(program: &Program, values: &Values<'_>) -> Json {
    let buffers = program.buffers.iter().map(|buffer| {
        let node = values.node(buffer.value);
        object! {
            node: buffer.value.0,
            name: values.label(buffer.value),
            dtype: buffer.dtype.name(),
            shape: shape(&buffer.shape),
            phase: phase_name(node.origin.phase),
            offset: buffer.offset.estimate(),
            bytes: buffer.bytes.estimate(),
            first: buffer.first,
            last: buffer.last,
        }
    });
    object! {
        function: &*values.function.name,
        sizes: Json::object(values.typical_sizes()),
        workspace: workspace(program),
        buffers: Json::list(buffers),
    }
}

/// Programs read these names, so the one that the text form spells `length` keeps its released name.
fn json_options(op: &Op) -> Json {
    let mut options = options(op);
    if matches!(op, Op::CheckIndices { .. }) {
        options[0].0 = "bound";
    }
    Json::object(options)
}
