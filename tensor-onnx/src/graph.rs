//! Walks a graph's nodes in order, inlines functions, and gathers all that cannot be imported.

use std::collections::HashMap;

use crate::builder::{Builder, Origin};
use crate::error::{Outcome, quoted};
use crate::node::Node;
use crate::operators::{self, Operator};
use crate::spelling::identifier;
use crate::value::Value;

use crate::{limits, proto, recover, symbolic, weights};

/// How many problems a message lists.
const LISTED: usize = 100;

/// A model's functions, by domain, name and overload.
pub type Functions<'a> = HashMap<(&'a str, &'a str, &'a str), &'a proto::Function>;

/// What a name stands for.
#[derive(Clone)]
enum Slot {
    Value(Value),
    /// An optional input that a function's caller left out, or an optional value that is empty.
    Absent,
    /// A problem has been noted, and what reads this is passed over without another.
    Failed,
}

/// The names of one graph or one call of a function.
pub struct Scope<'a> {
    /// The graph around a subgraph.
    outer: Option<&'a Scope<'a>>,
    slots: HashMap<&'a str, Slot>,
    /// The attributes that the enclosing function was called with.
    attributes: &'a [(&'a str, &'a proto::Attribute)],
    functions: &'a Functions<'a>,
    pub opset: i64,
    depth: usize,
    problems: Vec<String>,
}

impl<'a> Scope<'a> {
    pub fn new(functions: &'a Functions<'a>, opset: i64) -> Scope<'a> {
        Scope { outer: None, slots: HashMap::new(), attributes: &[], functions, opset, depth: 0, problems: Vec::new() }
    }

    fn inner(&'a self) -> Outcome<Scope<'a>> {
        if self.depth == limits::NESTING {
            refuse!("subgraphs and functions nest more than {} deep", limits::NESTING);
        }
        let depth = self.depth + 1;
        Ok(Scope { outer: Some(self), attributes: self.attributes, depth, ..Scope::new(self.functions, self.opset) })
    }

    fn find(&self, name: &str) -> Option<&Slot> {
        self.slots.get(name).or_else(|| self.outer?.find(name))
    }

    /// Gives a name its value, or notes why it has none. `what` is a word such as "input".
    pub fn define(&mut self, what: &str, name: &'a str, value: Outcome<Value>) {
        let slot = value.map(Slot::Value).unwrap_or_else(|reason| {
            self.problems.push(format!("the {what} {}: {reason}", quoted(name)));
            Slot::Failed
        });
        self.slots.insert(name, slot);
    }

    /// The outputs of a subgraph of one of this scope's nodes.
    pub fn subgraph(&'a self, builder: &mut Builder, graph: &'a proto::Graph, inputs: &[Value]) -> Outcome<Vec<Value>> {
        if graph.inputs.len() != inputs.len() {
            refuse!("its subgraph takes {} inputs, not {}", graph.inputs.len(), inputs.len());
        }
        let mut scope = self.inner()?;
        for (input, value) in graph.inputs.iter().zip(inputs) {
            scope.define("input", &input.name, Ok(value.clone()));
        }
        let hint = builder.hint.clone();
        let outputs = scope.outputs_of(builder, graph).map_err(|problems| format!("in its subgraph:{problems}"));
        builder.hint = hint;
        outputs
    }

    /// The graph's inputs are defined already. An error lists the problems, each on an indented line.
    pub fn outputs_of(mut self, builder: &mut Builder, graph: &'a proto::Graph) -> Outcome<Vec<Value>> {
        let metadata: HashMap<&str, &[proto::Entry]> =
            graph.described.iter().map(|each| (&*each.name, &*each.metadata)).collect();
        for tensor in &graph.initializers {
            let (name, role) = weights::identify(tensor, metadata.get(&*tensor.name).copied().unwrap_or_default());
            self.define("initializer", &tensor.name, builder.stored(tensor, name, role));
        }
        for sparse in &graph.sparse_initializers {
            self.define("initializer", &sparse.values.name, Err("sparse tensors are not supported".into()));
        }
        builder.nodes +=
            graph.initializers.len() + graph.sparse_initializers.len() + graph.described.len() / limits::RANK;
        let outputs = self.run(builder, &graph.nodes, graph.outputs.iter().map(|output| output.name.as_str()))?;
        outputs.into_iter().collect::<Option<_>>().ok_or_else(|| "\n  an output is an empty optional".into())
    }

    /// A problem matters only if an output depends on it.
    fn run(
        mut self,
        builder: &mut Builder,
        nodes: &'a [proto::Node],
        outputs: impl Iterator<Item = &'a str>,
    ) -> Outcome<Vec<Option<Value>>> {
        for (position, node) in nodes.iter().enumerate() {
            // A node with thousands of inputs or outputs is as much work as many nodes.
            builder.nodes += 1 + (node.inputs.len() + node.outputs.len() + node.attributes.len()) / limits::RANK;
            if builder.nodes > limits::NODES {
                refuse!("\n  it has more than {} nodes, with functions inlined and loops unrolled", limits::NODES);
            }
            let slots = self.node(builder, node).unwrap_or_else(|reason| {
                let name = if node.name.is_empty() { position.to_string() } else { quoted(&node.name) };
                self.problems.push(format!("node {name} ({}): {reason}", operator_name(node)));
                Vec::new()
            });
            builder.prober.check_work().map_err(|reason| format!("\n  {reason}"))?;
            let mut slots = slots.into_iter().chain(std::iter::repeat(Slot::Failed));
            self.slots.extend(node.outputs.iter().map(String::as_str).zip(&mut slots));
        }
        let (mut values, mut has_failed) = (Vec::new(), false);
        for name in outputs {
            match self.find(name) {
                Some(Slot::Value(value)) => values.push(Some(value.clone())),
                Some(Slot::Absent) => values.push(None),
                Some(Slot::Failed) => has_failed = true,
                None => {
                    self.problems.push(format!("no node gives the output {}", quoted(name)));
                    has_failed = true;
                }
            }
        }
        if has_failed { Err(listed(&self.problems)) } else { Ok(values) }
    }

    /// Gives no slots if an input has failed.
    fn node(&self, builder: &mut Builder, proto: &proto::Node) -> Outcome<Vec<Slot>> {
        if proto.inputs.len().max(proto.outputs.len()) > limits::PORTS {
            refuse!("it has more than {} inputs or outputs", limits::PORTS);
        }
        let function = self.functions.get(&(&proto.domain, &proto.operator, &proto.overload));
        // An operator that is not supported is worth reporting even behind another problem.
        let operator = match function {
            Some(function) => Err(function),
            None => Ok(operators::find(&proto.domain, &proto.operator)?),
        };
        let mut inputs = Vec::new();
        for name in &proto.inputs {
            inputs.push(match self.find(name) {
                _ if name.is_empty() => None,
                Some(Slot::Value(value)) => Some(value.clone()),
                Some(Slot::Absent) => None,
                Some(Slot::Failed) => return Ok(Vec::new()),
                None => refuse!("no earlier node gives its input {}", quoted(name)),
            });
        }
        let attributes = proto.attributes.iter().filter_map(|attribute| match attribute.refers_to.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            outer => Some((attribute.name.as_str(), self.attributes.iter().find(|(name, _)| *name == outer)?.1)),
        });
        let node = Node { proto, scope: self, inputs, attributes: attributes.collect() };
        builder.hint = hint(proto).into();
        let outputs = match operator {
            Ok(operator) => translate(builder, operator, &node)?.into_iter().map(Some).collect(),
            Err(function) => self.inline(builder, function, &node)?,
        };
        if proto.operator == "Optional" && outputs.is_empty() {
            return Ok(vec![Slot::Absent]);
        } else if let Some(extra) = (outputs.len()..proto.outputs.len()).find(|&at| node.wants(at)) {
            refuse!("its output {extra} is not supported");
        }
        Ok(outputs.into_iter().map(|output| output.map_or(Slot::Absent, Slot::Value)).collect())
    }

    fn inline(
        &self,
        builder: &mut Builder,
        function: &proto::Function,
        call: &Node<'_>,
    ) -> Outcome<Vec<Option<Value>>> {
        let defaults = function.defaults.iter().map(|attribute| (attribute.name.as_str(), attribute));
        let attributes: Vec<_> = call.attributes.iter().copied().chain(defaults).collect();
        let opset = proto::standard_version(&function.opsets).unwrap_or(self.opset);
        let mut scope = Scope { outer: None, attributes: &attributes, opset, ..self.inner()? };
        builder.nodes += (function.inputs.len() + function.outputs.len() + attributes.len()) / limits::RANK;
        for (at, name) in function.inputs.iter().enumerate() {
            scope.slots.insert(name, call.optional(at).map_or(Slot::Absent, Slot::Value));
        }
        let outputs = scope.run(builder, &function.nodes, function.outputs.iter().map(String::as_str));
        outputs.map_err(|problems| format!("in its function:{problems}"))
    }
}

fn translate(builder: &mut Builder, operator: &'static Operator, node: &Node<'_>) -> Outcome<Vec<Value>> {
    operator.check(node)?;
    weights::note_uses(builder, node);
    if let Some(outputs) = symbolic::fold(builder, operator, node)? {
        return Ok(outputs);
    } else if let Some(output) = recover::recover(builder, node)? {
        return Ok(vec![output]);
    }
    let first_new = builder.values.len();
    let outputs = operator.translate(builder, node)?;
    if let [output] = &outputs[..]
        && output.id >= first_new
        && !output.is_literal
    {
        let inputs = node.inputs.iter().flatten().cloned().collect();
        builder.origins.entry(output.id).or_insert(Origin { operator: operator.name, inputs, epsilon: 0.0 });
    }
    Ok(outputs)
}

/// What to call a node's result: `/encoder/layer.0/Add_output_0` becomes `encoder_layer_0_add`.
fn hint(node: &proto::Node) -> String {
    let name = node.outputs.iter().find(|name| !name.is_empty()).map_or("", String::as_str);
    let says_nothing = name.trim_start_matches("val_").bytes().all(|letter| letter.is_ascii_digit());
    identifier(if says_nothing { &node.operator } else { name.trim_end_matches("_output_0") }).to_lowercase()
}

fn operator_name(node: &proto::Node) -> String {
    let domain = if proto::is_standard(&node.domain) { String::new() } else { format!("{}.", node.domain) };
    quoted(&(domain + &node.operator)).replace('"', "")
}

fn listed(problems: &[String]) -> String {
    /// Problems inside functions inside functions multiply.
    const MAX_BYTES: usize = 64 * 1024;
    let (mut text, mut shown) = (String::new(), 0);
    while shown < problems.len().min(LISTED) && text.len() < MAX_BYTES {
        text += &format!("\n{}", problems[shown]).replace('\n', "\n  ");
        shown += 1;
    }
    if shown < problems.len() {
        text += &format!("\n  and {} more", problems.len() - shown);
    }
    text
}
