//! A slow, plain interpreter of the graph in `f64`: the oracle that the tests hold every backend to.
//!
//! It shares no code with the compiler's later stages. Each operator is its definition, one element at a time.

mod array;
mod attention;
mod element;
mod operators;
mod rounding;

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use tensor_abi::DType;

use crate::dim::{Atom, Dim};
use crate::graph::{
    Callee, Closure, Function, Id, Input, Op, Output, ScanParts, Shape, Steps, SymbolSource, decompose,
};
use crate::routines::attention::AttentionOptions;
pub use array::Array;
pub use element::Element;
pub(crate) use rounding::Rounding;
#[cfg(feature = "verify")]
pub(crate) use {attention::attention, element::map};

/// What a call leaves.
#[derive(Clone, Debug)]
pub struct Evaluation {
    /// One for each of `Function::outputs`.
    pub outputs: Vec<Array>,
    /// Each of `Function::inputs` after the call.
    pub inputs: Vec<Array>,
}

/// Calls `function` on one array for each input leaf. `given` has the sizes that no shape binds.
pub fn evaluate(function: &Function, inputs: &[Array], given: &[(&str, i64)]) -> Result<Evaluation, String> {
    run(&defined(function), inputs, given, Rounding::Exact)
}

/// [`evaluate`], with `round` applied to every float that arithmetic gives. Comparing the results with and without
/// a disturbance shows which of them `f32` can be expected to get right.
pub fn evaluate_with(
    function: &Function,
    inputs: &[Array],
    given: &[(&str, i64)],
    round: &mut dyn FnMut(f64) -> f64,
) -> Result<Evaluation, String> {
    run(&defined(function), inputs, given, Rounding::Disturbed(round))
}

/// The results of a routine whose options hold no symbolic size.
#[cfg_attr(not(feature = "verify"), expect(dead_code, reason = "only `checked` calls it"))]
pub(crate) fn call(callee: &Callee, operands: Vec<(DType, Array)>) -> Result<Vec<Array>, String> {
    let (mut function, mut ids, mut arrays) = (Function::default(), Vec::new(), Vec::new());
    for (dtype, array) in operands {
        let shape: Shape = array.shape.iter().map(|&extent| Dim::from(extent as i64)).collect();
        ids.push(function.graph.add(Op::Input(ids.len()), &[], dtype, shape.clone()));
        function.inputs.push(Input { path: "x".into(), dtype, shape, mutable: false, bindable: false, update: None });
        arrays.push(array);
    }
    let results = function.graph.call(callee.clone(), &ids);
    function.outputs = results.into_iter().map(|value| Output { path: "y".into(), value }).collect();
    Ok(evaluate(&function, &arrays, &[])?.outputs)
}

/// A routine is defined by its decomposition. Attention has a definition here, which that is tested against.
fn defined(function: &Function) -> Cow<'_, Function> {
    decompose(function, &|callee| AttentionOptions::of(callee).is_some())
}

fn run<'a>(
    function: &'a Function,
    inputs: &'a [Array],
    given: &[(&str, i64)],
    rounding: Rounding<'a>,
) -> Result<Evaluation, String> {
    let values = vec![None; function.graph.len()];
    let mut machine = Machine { function, inputs, sizes: FxHashMap::default(), values, rounding };
    machine.bind_sizes(given)?;
    machine.compute(&function.roots().collect::<Vec<_>>())?;
    let after = function.inputs.iter().zip(inputs);
    Ok(Evaluation {
        outputs: function.outputs.iter().map(|output| machine.value(output.value).clone()).collect(),
        inputs: after.map(|(input, old)| input.update.map_or(old, |new| machine.value(new)).clone()).collect(),
    })
}

struct Machine<'a> {
    function: &'a Function,
    inputs: &'a [Array],
    sizes: FxHashMap<&'a str, i64>,
    /// By node: its fields, or its one value.
    values: Vec<Option<Vec<Array>>>,
    rounding: Rounding<'a>,
}

impl Machine<'_> {
    fn size(&self, dim: &Dim) -> i64 {
        dim.evaluate(&|atom| match atom {
            Atom::Symbol(name) => self.sizes[&**name],
            _ => unreachable!("a graph has no index variables"),
        })
    }

    fn shape(&self, shape: &[Dim]) -> Vec<usize> {
        shape.iter().map(|extent| self.size(extent) as usize).collect()
    }

    fn fields(&self, id: Id) -> &[Array] {
        self.values[id.index()].as_deref().expect("inputs are computed first")
    }

    fn value(&self, id: Id) -> &Array {
        &self.fields(id)[0]
    }

    fn bind_sizes(&mut self, given: &[(&str, i64)]) -> Result<(), String> {
        let function = self.function;
        let ranks = function.inputs.iter().map(|input| input.shape.len());
        if !ranks.eq(self.inputs.iter().map(|array| array.shape.len())) {
            return Err("the arrays differ from the inputs in number or rank".to_string());
        }
        for symbol in &function.symbols {
            let value = match &symbol.source {
                SymbolSource::Given => given.iter().find(|(name, _)| **name == *symbol.name).map(|(_, value)| *value),
                SymbolSource::Extent { input, axis, scale, offset } => {
                    Some((self.inputs[*input].shape[*axis] as i64 - self.size(offset)) / scale)
                }
            };
            self.sizes.insert(&symbol.name, value.ok_or_else(|| format!("`{}` is not given", symbol.name))?);
        }
        for (input, array) in function.inputs.iter().zip(self.inputs) {
            if self.shape(&input.shape) != array.shape {
                return Err(format!("`{}` is {:?}, not {:?}", input.path, array.shape, input.shape));
            }
        }
        let unmet = function.requirements.iter().find(|requirement| self.size(&requirement.slack) < 0);
        unmet.map_or(Ok(()), |requirement| Err(requirement.message.clone()))
    }

    /// Computes `roots` and whatever they need that has no value yet.
    fn compute(&mut self, roots: &[Id]) -> Result<(), String> {
        let mut pending = roots.to_vec();
        while let Some(&id) = pending.last() {
            if self.values[id.index()].is_some() {
                pending.pop();
                continue;
            }
            let node = &self.function.graph[id];
            let operands = match &node.op {
                Op::Scan(options) => &node.inputs[..options.carries + options.sequences],
                Op::WithGrad => &node.inputs[..1],
                &Op::Checkpoint { results } => &node.inputs[..results],
                _ => &node.inputs,
            };
            let waiting = pending.len();
            pending.extend(operands.iter().filter(|input| self.values[input.index()].is_none()));
            if pending.len() == waiting {
                self.values[id.index()] = Some(match (node.scan_parts(), Closure::of(node)) {
                    (Some(parts), Some(closure)) => self.scan(parts, &closure)?,
                    _ => self.apply(node, operands)?,
                });
            }
        }
        Ok(())
    }

    fn scan(&mut self, parts: ScanParts<'_>, closure: &Closure<'_>) -> Result<Vec<Array>, String> {
        let (graph, length) = (&self.function.graph, self.size(&parts.options.length) as usize);
        let body = closure.body(graph);
        let mut carries: Vec<Array> = parts.initial.iter().map(|&id| self.value(id).clone()).collect();
        let count =
            |carries: &[Array]| if parts.is_counted() { carries[0].elements[0].int().max(0) as usize } else { length };
        let zeros = |&y: &Id| Array::from_fn(&self.shape(&graph[y].shape), |_| Element::Int(0).cast(graph[y].dtype));
        let mut steps: Vec<Vec<Array>> = vec![parts.ys.iter().map(zeros).collect(); length];
        for taken in 0.. {
            if taken >= count(&carries) {
                break;
            } else if taken == length && parts.options.steps != Steps::Unbounded {
                return Err(format!("a loop has not ended after {length} steps"));
            }
            let step = if parts.options.reverse { count(&carries) - 1 - taken } else { taken };
            for id in body.iter() {
                self.values[id.index()] = None;
            }
            carries.extend(parts.xs.iter().map(|&xs| self.value(xs).row(step)));
            for (placeholder, value) in closure.placeholders.iter().zip(carries) {
                self.values[placeholder.index()] = Some(vec![value]);
            }
            self.compute(closure.results)?;
            carries = parts.next.iter().map(|&id| self.value(id).clone()).collect();
            for (position, &y) in parts.ys.iter().enumerate() {
                steps[step][position] = self.value(y).clone();
            }
        }
        let stacked = parts.ys.iter().enumerate().map(|(position, &y)| Array {
            shape: [vec![length], self.shape(&graph[y].shape)].concat(),
            elements: steps.iter().flat_map(|step| &step[position].elements).copied().collect(),
        });
        Ok(carries.into_iter().chain(stacked).collect())
    }
}
