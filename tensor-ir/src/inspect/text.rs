//! Each stage as plain text.

use super::launches::{
    self, callers, cost, extent, loop_title, operator_list, phases, places, quantity, totals, workspace,
};
use super::values::{Values, phase_name, tensor_type};
use super::{Dump, list, loops};
use crate::program::{Program, kind_in_words};

/// The most characters in the bar that shows when a buffer is alive.
const TIMELINE: usize = 48;

pub(super) fn graph(dump: &Dump<'_>, values: &Values<'_>) -> String {
    let function = values.function;
    let mut lines = vec![format!("fn {}(", function.name)];
    lines.extend(function.inputs.iter().map(|input| {
        let shape = if input.shape.is_empty() { String::new() } else { format!("{:?}", input.shape) };
        format!("    {}: {}{}{shape},", input.path, if input.mutable { "&mut " } else { "" }, input.dtype)
    }));
    lines.push(") {".to_string());
    lines.extend(function.requirements.iter().map(|requirement| format!("    require {}", requirement.message)));
    let mut previous = None;
    for row in values.rows() {
        let (origin, indent) = (&values.node(row.id).origin, "    ".repeat(row.depth + 1));
        let place = (origin.phase, &origin.location.file, origin.location.line);
        if row.defines && previous.replace(place) != Some(place) {
            let quoted = dump.source_line(&origin.location).map(|line| format!(": {line}")).unwrap_or_default();
            lines.push(format!("{indent}// {}, {}:{}{quoted}", phase_name(origin.phase), place.1, place.2));
        }
        lines.push(indent + &row.text);
    }
    let updates = function.inputs.iter().filter_map(|input| Some((&input.path, input.update?)));
    let results = updates.chain(function.outputs.iter().map(|output| (&output.path, output.value)));
    lines.push("    // results".to_string());
    lines.extend(results.map(|(path, value)| format!("    {path} <- {}", values.label(value))));
    lines.join("\n") + "\n}\n"
}

/// ` at B = 64`, or nothing if all sizes are fixed.
fn at_typical_sizes(values: &Values<'_>) -> String {
    let sizes = list(values.typical_sizes().iter().map(|(name, size)| format!("{name} = {size}")));
    if sizes.is_empty() { sizes } else { format!(" at {sizes}") }
}

fn count(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// `scan of T iterations at model.tensor:5`, and then each loop around that.
fn loop_place(program: &Program, innermost: usize, values: &Values<'_>) -> String {
    let numbers = std::iter::successors(Some(innermost), |&number| program.loops[number].within);
    let nodes = numbers.map(|number| values.node(program.loops[number].node));
    list(
        nodes
            .map(|node| format!("{} at {}:{}", loop_title(node), node.origin.location.file, node.origin.location.line)),
    )
}

pub(super) fn kernels(program: &Program, values: &Values<'_>) -> String {
    let (flops, bytes) = totals(program);
    let mut lines = vec![format!(
        "{}: {} of {}; {}{}",
        values.function.name,
        count(program.launches.len(), "launch", "launches"),
        count(program.kernels.len(), "kernel", "kernels"),
        cost(&flops, &bytes),
        at_typical_sizes(values)
    )];
    for (number, launch) in program.launches.iter().enumerate() {
        lines.push(format!("\nlaunch {number}: {}, kernel {}", kind_in_words(launch.kind), launch.kernel));
        let repeats = match &launch.repeats {
            _ if launch.counted => ", as often as the data asks".to_string(),
            once if once.is(1) => String::new(),
            repeats => format!(", {repeats} times"),
        };
        let facts = [
            ("source", places(launches::lines(launch, values))),
            ("called", places(callers(launch, values))),
            ("inside", launch.within.map(|within| loop_place(program, within, values)).unwrap_or_default()),
            ("phase", list(phases(launch, values))),
            ("shape", extent(launch, values)),
            ("fuses", operator_list(launch, values)),
            ("values", list(launch.nodes.iter().filter(|&&id| values.is_listed(id)).map(|&id| values.label(id)))),
            ("cost", cost(&launch.flops, &launch.bytes) + &repeats),
        ];
        lines
            .extend(facts.iter().filter(|(_, fact)| !fact.is_empty()).map(|(key, fact)| format!("    {key:7} {fact}")));
        lines.extend(launch.boundaries.iter().map(|boundary| {
            format!(
                "    reads   {} from launch {}: {}",
                values.label(boundary.value),
                boundary.producer,
                boundary.reason
            )
        }));
    }
    lines.extend(loops::kernels(program).iter().map(|code| format!("\n{}", code.trim_end())));
    lines.join("\n") + "\n"
}

pub(super) fn memory(program: &Program, values: &Values<'_>) -> String {
    let apart = program.buffers.iter().fold(0, |sum: i64, buffer| sum.saturating_add(buffer.bytes.estimate()));
    let summary = format!(
        "{}: {} of {} in a workspace of {}{}\n",
        values.function.name,
        count(program.buffers.len(), "buffer", "buffers"),
        quantity(apart, "B"),
        quantity(workspace(program), "B"),
        at_typical_sizes(values)
    );
    if program.buffers.is_empty() {
        return summary;
    }
    let launches = program.launches.len().max(1);
    let width = launches.min(TIMELINE);
    let mut table = vec![["value", "type", "offset", "bytes", "launches", "alive", "source"].map(String::from)];
    table.extend(program.buffers.iter().map(|buffer| {
        let (node, alive) =
            (values.node(buffer.value), buffer.first * width / launches..=buffer.last * width / launches);
        let location = &node.origin.location;
        [
            values.label(buffer.value).to_string(),
            tensor_type(buffer.dtype, &buffer.shape),
            buffer.offset.estimate().to_string(),
            buffer.bytes.estimate().to_string(),
            format!("{}..={}", buffer.first, buffer.last),
            (0..width).map(|column| if alive.contains(&column) { '#' } else { '.' }).collect(),
            format!("{}, {}:{}", phase_name(node.origin.phase), location.file, location.line),
        ]
    }));
    let widths: [usize; 7] =
        std::array::from_fn(|column| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    table.iter().fold(summary + "\n", |text, row| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match column {
            2 | 3 => format!("{cell:>width$}"),
            _ => format!("{cell:width$}"),
        });
        text + cells.collect::<Vec<_>>().join("  ").trim_end() + "\n"
    })
}
