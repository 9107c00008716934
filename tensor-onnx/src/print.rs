//! Prints the finished function, its structs and the operators that it calls as one source file.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use tensor_ir::dim::Atom;
use tensor_runtime::Tensors;

use crate::builder::Builder;
use crate::code::{Block, Piece};
use crate::error::quoted;
use crate::spelling::{Names, sizes, tuple};
use crate::value::Value;
use crate::weights::Layout;
use crate::{Port, library};

/// The function's interface: each input and output, with its value.
pub struct Signature<'a> {
    pub producer: &'a str,
    pub inputs: Vec<(Port, Value)>,
    pub outputs: Vec<(Port, Value)>,
}

/// The source, and the weights by their paths.
pub fn print(builder: &Builder, signature: &Signature<'_>, mut body: Block, mut names: Names) -> (String, Tensors) {
    let mut live = HashSet::new();
    body.prune(&mut live);
    let mut weights: Vec<_> =
        builder.weights.iter().filter(|(id, _)| live.contains(id)).map(|(&id, weight)| (id, weight)).collect();
    weights.sort_by_key(|(id, _)| *id);
    let Layout { structs, mut places, tensors, .. } = Layout::new(&weights, &mut names);
    places.extend(signature.inputs.iter().map(|(port, value)| (value.id, port.path.clone())));

    let mut function = String::from("pub fn forward(\n");
    if !tensors.is_empty() {
        function += "    model: &Model,\n";
    }
    for (port, value) in &signature.inputs {
        let _ = writeln!(function, "    {}: {},", port.path, type_of(value));
    }
    let _ = writeln!(function, ") -> {} {{", tuple(signature.outputs.iter().map(|(_, value)| type_of(value))));
    let mut seen = HashSet::new();
    for assumption in builder.assumptions.iter().map(ToString::to_string).filter(|text| seen.insert(text.clone())) {
        let _ = writeln!(function, "    assert!({assumption}, \"the import assumed this of the sizes\");");
    }
    Printer { builder, live: &live, names, places }.block(&body, 1, &mut function);
    function += "}\n";

    let mut source = format!(
        "// Imported from an ONNX model by {}. Importing again replaces this file.\n//\n",
        quoted(signature.producer)
    );
    for (what, ports) in [("input", &signature.inputs), ("output", &signature.outputs)] {
        for (port, _) in ports {
            let _ = writeln!(source, "// `{}` is the {what} {}.", port.path, quoted(&port.name));
        }
    }
    for item in structs.iter().rev().chain([&function]) {
        let _ = write!(source, "\n{item}");
    }
    (source + &library::called_by(&function), tensors)
}

/// A size that a signature cannot spell, or that may round below zero, is left to the compiler.
fn type_of(value: &Value) -> String {
    let mut is_plain = true;
    value.shape.iter().for_each(|dim| dim.visit(&mut |atom| is_plain &= matches!(atom, Atom::Symbol(_))));
    match value.rank() {
        0 => value.ty.held_as().to_string(),
        _ if is_plain => format!("{}{}", value.ty.held_as(), sizes(&value.shape)),
        _ => "_".into(),
    }
}

struct Printer<'a> {
    builder: &'a Builder,
    live: &'a HashSet<usize>,
    names: Names,
    /// By id, what each value is called.
    places: HashMap<usize, String>,
}

impl Printer<'_> {
    fn name(&mut self, id: usize) -> String {
        self.places.entry(id).or_insert_with(|| self.names.fresh(&self.builder.hints[id])).clone()
    }

    fn block(&mut self, block: &Block, depth: usize, text: &mut String) {
        let indent = "    ".repeat(depth);
        for statement in &block.statements {
            let _ = write!(text, "{indent}let ");
            self.expression(&statement.pattern, depth, text);
            *text += " = ";
            self.expression(&statement.expression, depth, text);
            *text += ";\n";
        }
        *text += &indent;
        self.expression(&block.result, depth, text);
        *text += "\n";
    }

    fn expression(&mut self, pieces: &[Piece], depth: usize, text: &mut String) {
        for piece in pieces {
            match piece {
                Piece::Text(own) => *text += own,
                Piece::Value(id) if !self.live.contains(id) => *text += "_",
                Piece::Value(id) => *text += &self.name(*id),
                Piece::Block(block) => {
                    *text += "{\n";
                    self.block(block, depth + 1, text);
                    *text += &format!("{}}}", "    ".repeat(depth));
                }
            }
        }
    }
}
