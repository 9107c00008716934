//! A graph as the user reads it: a name and an expression for each value, with closures nested in what binds them.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_abi::DType;

use super::list;
use crate::dim::Dim;
use crate::graph::{Closure, Combine, Function, Id, Node, Op, Phase, ScanParts, Steps};

pub(super) struct Values<'a> {
    pub function: &'a Function,
    /// The nodes that a root needs, in order.
    pub live: Vec<Id>,
    labels: Vec<String>,
}

/// One line of the listing.
pub(super) struct Row {
    pub id: Id,
    pub depth: usize,
    /// Whether it defines the node; if not, it ends the node's closure.
    pub defines: bool,
    pub text: String,
}

pub(super) fn phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Forward => "forward",
        Phase::Backward => "backward",
        Phase::Update => "update",
    }
}

pub(super) fn type_name(node: &Node) -> String {
    tensor_type(node.dtype, &node.shape)
}

pub(super) fn tensor_type(dtype: DType, shape: &[Dim]) -> String {
    if shape.is_empty() { dtype.to_string() } else { format!("{dtype}{shape:?}") }
}

pub(crate) fn operator_name(op: &Op) -> String {
    let name = match op {
        Op::Map(op) => return op.name(),
        Op::Reduce { op, .. } => return format!("reduce_{op:?}").to_lowercase(),
        Op::Input(_) => "input",
        Op::Placeholder => "placeholder",
        Op::Const(_) => "full",
        Op::Size(_) => "size",
        Op::Iota => "arange",
        Op::Cumsum { .. } => "cumsum",
        Op::Reshape => "reshape",
        Op::Permute(_) => "permute",
        Op::Expand => "expand",
        Op::Slice { .. } => "slice",
        Op::Windows { .. } => "windows",
        Op::Pad { .. } => "pad",
        Op::Concat { .. } => "cat",
        Op::Update { .. } => "write",
        Op::CheckIndices { .. } => "check_indices",
        Op::Gather { .. } => "gather",
        Op::Scatter { combine: Combine::Add, .. } => "scatter_add",
        Op::Scatter { combine: Combine::Max, .. } => "scatter_max",
        Op::Scatter { combine: Combine::Replace, .. } => "scatter",
        Op::Matmul => "matmul",
        Op::Call(callee) => callee.name(),
        Op::Scan(_) => "scan",
        Op::Field(_) => "field",
        Op::Detach => "detach",
        Op::WithGrad => "with_grad",
        Op::Checkpoint { .. } => "checkpoint",
        Op::Barrier => "barrier",
        Op::Print(_) => "print",
        Op::After => "after",
    };
    name.to_string()
}

/// The operator's fixed arguments, by name.
pub(super) fn options(op: &Op) -> Vec<(&'static str, String)> {
    let along = |axis: &usize| ("axis", axis.to_string());
    match op {
        Op::Const(value) => vec![("value", value.to_string())],
        Op::Size(dim) => vec![("value", dim.to_string())],
        Op::Reduce { axes, .. } => vec![("axes", format!("{axes:?}"))],
        Op::Permute(order) => vec![("order", format!("{order:?}"))],
        Op::Cumsum { axis } | Op::Concat { axis } | Op::Gather { axis } | Op::Scatter { axis, .. } => vec![along(axis)],
        Op::Slice { axis, start, step } | Op::Pad { axis, start, step } => {
            let step = (*step != 1).then(|| ("step", step.to_string()));
            [along(axis), ("start", start.to_string())].into_iter().chain(step).collect()
        }
        Op::Windows { axis, step, dilation } => {
            vec![along(axis), ("step", step.to_string()), ("dilation", dilation.to_string())]
        }
        Op::Update { starts } => vec![("starts", format!("{starts:?}"))],
        Op::CheckIndices { bound, ignore } => [("length", bound.to_string())]
            .into_iter()
            .chain(ignore.map(|index| ("ignore", index.to_string())))
            .collect(),
        Op::Call(callee) => callee.options(),
        Op::Scan(options) => {
            let steps = match options.steps {
                Steps::All => ("length", options.length.to_string()),
                Steps::Counted => ("max", options.length.to_string()),
                Steps::Unbounded => ("max", "None".to_string()),
            };
            vec![steps, ("reverse", options.reverse.to_string())]
        }
        Op::Field(field) => vec![("index", field.to_string())],
        Op::Print(label) => vec![("label", format!("{label:?}"))],
        _ => Vec::new(),
    }
}

impl<'a> Values<'a> {
    pub fn new(function: &'a Function) -> Values<'a> {
        let (graph, reachable) = (&function.graph, function.graph.reachable(function.roots()));
        let live: Vec<Id> = graph.ids().filter(|id| reachable[id.index()]).collect();
        let mut labels = vec![String::new(); graph.len()];
        let mut uses: FxHashMap<&str, usize> = function.inputs.iter().map(|input| (&*input.path, 1)).collect();
        for (position, &id) in live.iter().enumerate() {
            labels[id.index()] = match (&graph[id].op, graph[id].origin.name.as_deref()) {
                (Op::Input(n), _) => function.inputs[*n].path.to_string(),
                (Op::Const(value), _) => value.to_string(),
                (_, Some(name)) => match *uses.entry(name).and_modify(|count| *count += 1).or_insert(1) {
                    1 => name.to_string(),
                    count => format!("{name}#{count}"),
                },
                (_, None) => format!("%{position}"),
            };
        }
        Values { function, live, labels }
    }

    pub fn node(&self, id: Id) -> &'a Node {
        &self.function.graph[id]
    }

    /// The user's name for the value, a number if it has none, or the value itself if it is a constant.
    pub fn label(&self, id: Id) -> &str {
        &self.labels[id.index()]
    }

    /// Whether it has a line of its own. Other nodes appear only as operands.
    pub fn is_listed(&self, id: Id) -> bool {
        !matches!(self.node(id).op, Op::Input(_) | Op::Const(_) | Op::Placeholder)
    }

    fn labels(&self, ids: &[Id]) -> String {
        list(ids.iter().map(|&id| self.label(id)))
    }

    fn pairs(&self, left: &[Id], between: &str, right: &[Id]) -> Vec<String> {
        left.iter().zip(right).map(|(&a, &b)| format!("{}{between}{}", self.label(a), self.label(b))).collect()
    }

    /// The value that estimates assume for each symbolic size.
    pub fn typical_sizes(&self) -> Vec<(&str, i64)> {
        let mut used = FxHashSet::default();
        for extent in self.live.iter().flat_map(|&id| self.node(id).shape.iter()) {
            extent.visit(&mut |atom| _ = used.insert(Dim::from(atom.clone())));
        }
        let symbols = self.function.symbols.iter().map(|symbol| (&*symbol.name, Dim::symbol(&symbol.name)));
        symbols.filter(|(_, dim)| used.contains(dim)).map(|(name, dim)| (name, dim.estimate())).collect()
    }

    pub fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        self.add_rows(&self.live, 0, &mut rows);
        rows
    }

    fn add_rows(&self, nodes: &[Id], depth: usize, rows: &mut Vec<Row>) {
        let graph = &self.function.graph;
        let bodies: FxHashMap<Id, Vec<Id>> =
            nodes.iter().filter_map(|&id| Some((id, Closure::of(&graph[id])?.body(graph)))).collect();
        let nested: FxHashSet<Id> = bodies.values().flatten().copied().collect();
        for &id in nodes.iter().filter(|&&id| self.is_listed(id) && !nested.contains(&id)) {
            let node = &graph[id];
            let typed = if node.op.has_fields() { String::new() } else { format!(": {}", type_name(node)) };
            let (expression, ending) = self.expression(node);
            rows.push(Row { id, depth, defines: true, text: format!("{}{typed} = {expression}", self.label(id)) });
            if let Some(body) = bodies.get(&id) {
                self.add_rows(body, depth + 1, rows);
                rows.extend(ending.into_iter().map(|text| Row { id, depth: depth + 1, defines: false, text }));
                rows.push(Row { id, depth, defines: false, text: "}".to_string() });
            }
        }
    }

    /// What follows `=`, and the lines that end a closure.
    fn expression(&self, node: &Node) -> (String, Vec<String>) {
        let inputs = &node.inputs[..];
        let options = options(&node.op).into_iter().map(|(name, value)| format!("{name} = {value}"));
        match (&node.op, node.scan_parts()) {
            (_, Some(ScanParts { initial, xs, carry, x, next, ys, .. })) => {
                let bound = [self.pairs(carry, " = ", initial), self.pairs(x, " in ", xs)].concat();
                let mut ending = self.pairs(carry, " <- ", next);
                if !ys.is_empty() {
                    ending.push(format!("yield {}", self.labels(ys)));
                }
                (format!("scan({}) |{}| {{", list(options), list(bound)), ending)
            }
            (Op::WithGrad, _) => {
                let (xs, dxs) = inputs[2..].split_at(inputs.len() / 2 - 1);
                let ending = self.pairs(xs, " gets ", dxs);
                (format!("with_grad({}) |{}| {{", self.label(inputs[0]), self.label(inputs[1])), ending)
            }
            (&Op::Checkpoint { results }, _) => {
                let (results, captures) = inputs.split_at(results);
                (format!("checkpoint({}) from ({})", self.labels(results), self.labels(captures)), Vec::new())
            }
            (Op::Field(field), _) => (format!("{}.{field}", self.label(inputs[0])), Vec::new()),
            _ => {
                let operands = inputs.iter().map(|&id| self.label(id).to_string());
                (format!("{}({})", operator_name(&node.op), list(operands.chain(options))), Vec::new())
            }
        }
    }
}
