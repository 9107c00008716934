//! A function's gradient as a function of its own, for calls that are recorded at run time.

use tensor_abi::DType;

use crate::graph::{Function, Id, Input, Op, Output, Shape, Symbol, SymbolSource};
use crate::optimize::prune;
use crate::transform::vjp;

pub struct Pullback {
    /// It takes the saved inputs, then each gradient of a result that it reads, and is given the value of every symbol.
    /// It recomputes what it needs of the forward pass, so a recorded call keeps nothing but some of its inputs.
    pub function: Function,
    /// Which inputs it reads.
    pub saved: Vec<usize>,
    /// For each float result, its shape, and whether its gradient is read.
    pub seeds: Vec<(Shape, bool)>,
}

/// `wanted` says which inputs to give the gradients of.
pub fn pullback(forward: &Function, wanted: &[bool]) -> Result<Pullback, String> {
    let (mut graph, mut inputs) = (forward.graph.clone(), forward.inputs.clone());
    let mut nodes = vec![None; inputs.len()];
    for id in graph.ids() {
        if let Op::Input(input) = graph[id].op {
            nodes[input] = Some(id);
        }
    }
    let differentiated = inputs.iter().enumerate().filter(|(at, _)| wanted[*at]);
    let node = |(at, input): (usize, &Input)| {
        nodes[at].unwrap_or_else(|| graph.add(Op::Input(at), &[], input.dtype, input.shape.clone()))
    };
    let xs: Vec<Id> = differentiated.map(node).collect();

    let results: Vec<&Output> = forward.outputs.iter().filter(|out| graph[out.value].dtype.is_float()).collect();
    let seed = |out: &&Output| {
        let (path, dtype, shape) = (format!("d.{}", out.path).into(), DType::F32, graph.shape(out.value));
        inputs.push(Input { path, dtype, shape: shape.clone(), mutable: false, bindable: false, update: None });
        graph.add(Op::Input(inputs.len() - 1), &[], dtype, shape)
    };
    let seeds: Vec<Id> = results.iter().map(seed).collect();
    let ys: Vec<Id> = results.iter().map(|out| out.value).collect();
    let gradients = vjp(&mut graph, &ys, &xs, &seeds)?;

    let given = |symbol: &Symbol| Symbol { name: symbol.name.clone(), source: SymbolSource::Given };
    let output = |(at, value)| Output { path: format!("out.{at}").into(), value };
    let plain = |input: &Input| Input { mutable: false, bindable: false, update: None, ..input.clone() };
    let mut function = prune(&Function {
        name: format!("the gradient of {}", forward.name),
        graph,
        inputs: inputs.iter().map(plain).collect(),
        outputs: gradients.into_iter().enumerate().map(output).collect(),
        token: None,
        symbols: forward.symbols.iter().map(given).collect(),
        requirements: forward.requirements.clone(),
        precision: forward.precision,
        sources: forward.sources.clone(),
    });
    let read = drop_unread_inputs(&mut function);
    Ok(Pullback {
        function,
        saved: read.iter().copied().filter(|&at| at < wanted.len()).collect(),
        seeds: (wanted.len()..inputs.len()).map(|at| (inputs[at].shape.clone(), read.contains(&at))).collect(),
    })
}

/// Returns the old numbers of the inputs that stay, in order.
fn drop_unread_inputs(function: &mut Function) -> Vec<usize> {
    let old = std::mem::take(&mut function.graph);
    let input_of = |id: Id| if let Op::Input(input) = old[id].op { Some(input) } else { None };
    let mut read: Vec<usize> = old.ids().filter_map(input_of).collect();
    read.sort_unstable();
    read.dedup();
    for id in old.ids() {
        let mut node = old[id].clone();
        match &mut node.op {
            Op::Input(input) => *input = read.partition_point(|other| other < input),
            // The forward pass has printed it. Nothing is differentiated again, so this only passes the token on.
            Op::Print(_) | Op::After => (node.op, node.inputs) = (Op::Detach, vec![node.inputs[0]]),
            _ => {}
        }
        function.graph.push(node);
    }
    function.inputs = read.iter().map(|&at| function.inputs[at].clone()).collect();
    read
}
