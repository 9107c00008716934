//! The text that a plan holds for its prints and its errors.

use std::fmt::Write;

use crate::graph::{Function, Graph, Id, Node, Op, Phase};
use crate::inspect::operator_name;
use crate::syntax::quote;

/// The most calls that an error lists.
const MOST_CALLS: usize = 8;

/// What the user called, or else the primitive.
fn operator(node: &Node) -> String {
    node.origin.operator.as_deref().map_or_else(|| operator_name(&node.op), str::to_string)
}

/// The value that `id` prints, checks the indices of, or is.
pub fn value(graph: &Graph, id: Id) -> String {
    let (node, location) = (&graph[id], &graph[id].origin.location);
    let named = match &node.op {
        Op::Print(label) => return format!("{label} at {location}"),
        Op::CheckIndices { .. } => &graph[node.inputs[0]],
        _ => node,
    };
    match &named.origin.name {
        Some(name) => format!("`{name}` at {location}"),
        None => format!("the value at {location}"),
    }
}

/// One operand of an expression that may give NaN.
pub fn operand(node: &Node) -> String {
    let location = &node.origin.location;
    match (&node.origin.name, node.origin.phase) {
        (Some(name), _) => format!("`{name}`"),
        _ if node.op == Op::Placeholder => format!("from the loop at {location}"),
        (None, Phase::Backward) => format!("from the gradient of `{}` at {location}", operator(node)),
        (None, _) => format!("from `{}` at {location}", operator(node)),
    }
}

pub fn enclosing_loop(node: &Node) -> String {
    format!("`{}` at {}", operator(node), node.origin.location)
}

/// Where a NaN in `id` comes from, as far as that is known before the call. Each line ends in a newline.
pub fn notes(function: &Function, id: Id) -> String {
    let node = &function.graph[id];
    let mut notes = quote(node.origin.span, &function.sources).unwrap_or_default();
    let operator = operator(node);
    let _ = match node.origin.phase {
        _ if matches!(node.op, Op::Input(_)) => writeln!(notes, "  the argument held it when the call began"),
        Phase::Forward => writeln!(notes, "  operator: `{operator}`, in the forward pass"),
        Phase::Backward => writeln!(notes, "  operator: the gradient of `{operator}`, in the backward pass"),
        Phase::Update => writeln!(notes, "  operator: `{operator}`, in the update after the backward pass"),
    };
    for call in node.origin.calls().take(MOST_CALLS) {
        let _ = writeln!(notes, "  in `{}`, called at {}", call.function, call.location);
    }
    notes
}
