//! Each stage for Graphviz.

use super::launches::{cost, lines, operator_list, phases, places, quantity};
use super::values::{Values, operator_name, phase_name, tensor_type, type_name};
use crate::graph::Op;
use crate::program::{Program, kind_in_words};

struct Digraph(String);

/// A string literal of these lines. Graphviz reads escapes and HTML entities even between quotes.
fn quoted(lines: &[impl AsRef<str>]) -> String {
    let escaped = |line: &str| line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', " ");
    format!("\"{}\"", lines.iter().map(AsRef::as_ref).map(escaped).collect::<Vec<_>>().join("\\n"))
}

impl Digraph {
    fn new(values: &Values<'_>) -> Digraph {
        let style = "node [shape=box, style=\"filled,rounded\", fontname=Helvetica];\n    edge [fontname=Helvetica];";
        Digraph(format!("digraph {} {{\n    {style}\n", quoted(&[&values.function.name])))
    }

    fn node(&mut self, id: &str, phase: Option<&str>, lines: &[impl AsRef<str>]) {
        let colour = match phase {
            Some("forward") => "#dbeafe",
            Some("backward") => "#ffedd5",
            Some(_) => "#dcfce7",
            None => "#f4f4f5",
        };
        self.0 += &format!("    {id} [label={}, fillcolor=\"{colour}\"];\n", quoted(lines));
    }

    fn edge(&mut self, from: &str, to: &str, lines: &[&str]) {
        let label = if lines.is_empty() { String::new() } else { format!(" [label={}]", quoted(lines)) };
        self.0 += &format!("    {from} -> {to}{label};\n");
    }

    fn launches(&mut self, program: &Program, values: &Values<'_>) {
        for (number, launch) in program.launches.iter().enumerate() {
            let (title, cost) =
                (format!("launch {number}: {}", kind_in_words(launch.kind)), cost(&launch.flops, &launch.bytes));
            let label = [title, operator_list(launch, values), cost, places(lines(launch, values))];
            self.node(&format!("launch{number}"), phases(launch, values).last().copied(), &label);
        }
    }

    fn finish(self) -> String {
        self.0 + "}\n"
    }
}

pub(super) fn graph(values: &Values<'_>) -> String {
    let (mut dot, function) = (Digraph::new(values), values.function);
    let is_constant = |id| matches!(values.node(id).op, Op::Const(_));
    for &id in values.live.iter().filter(|&&id| !is_constant(id)) {
        let (node, name) = (values.node(id), format!("n{}", id.0));
        let (constants, operands): (Vec<_>, Vec<_>) = node.inputs.iter().partition(|&&input| is_constant(input));
        let call = constants.iter().fold(operator_name(&node.op), |call, &id| call + " " + values.label(id));
        let typed = if node.op.has_fields() { String::new() } else { format!(": {}", type_name(node)) };
        let (title, location) = (format!("{}{typed}", values.label(id)), &node.origin.location);
        match node.op {
            Op::Input(_) => dot.node(&name, None, &[&title]),
            _ => {
                let place = format!("{}:{}", location.file, location.line);
                dot.node(&name, Some(phase_name(node.origin.phase)), &[&title, &call, &place]);
            }
        }
        for input in operands.iter() {
            dot.edge(&format!("n{}", input.0), &name, &[]);
        }
    }
    let updates = function.inputs.iter().filter_map(|input| Some((&input.path, input.update?)));
    let results = updates.chain(function.outputs.iter().map(|output| (&output.path, output.value)));
    for (number, (path, value)) in results.enumerate() {
        let name = format!("result{number}");
        dot.node(&name, None, &[&format!("{path} <- {}", values.label(value))]);
        if !is_constant(value) {
            dot.edge(&format!("n{}", value.0), &name, &[]);
        }
    }
    dot.finish()
}

pub(super) fn kernels(program: &Program, values: &Values<'_>) -> String {
    let mut dot = Digraph::new(values);
    dot.launches(program, values);
    for (number, launch) in program.launches.iter().enumerate() {
        for boundary in &launch.boundaries {
            let lines = [values.label(boundary.value), boundary.reason];
            dot.edge(&format!("launch{}", boundary.producer), &format!("launch{number}"), &lines);
        }
    }
    dot.finish()
}

pub(super) fn memory(program: &Program, values: &Values<'_>) -> String {
    let mut dot = Digraph::new(values);
    dot.launches(program, values);
    for (number, buffer) in program.buffers.iter().enumerate() {
        let name = format!("buffer{number}");
        let place = format!("{} at offset {}", quantity(buffer.bytes.estimate(), "B"), buffer.offset.estimate());
        dot.node(&name, None, &[values.label(buffer.value), &tensor_type(buffer.dtype, &buffer.shape), &place]);
        dot.edge(&format!("launch{}", buffer.first), &name, &[]);
        dot.edge(&name, &format!("launch{}", buffer.last), &["until"]);
    }
    dot.finish()
}
