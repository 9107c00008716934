//! Asks the compiler what an expression gives.
//!
//! The importer has no shape inference and no evaluator of its own. Each expression is wrapped in a small function and
//! elaborated, which checks it and gives its shapes; if its operands are constants, that function is evaluated too.

use std::collections::HashMap;
use std::rc::Rc;

use tensor_ir::dim::Dim;
use tensor_ir::elaborate::{Module, NoFiles};
use tensor_ir::evaluate::{Array, Element, evaluate};
use tensor_ir::graph::{Function, Op};
use tensor_runtime::DType;

use crate::code::Piece;
use crate::error::Outcome;
use crate::spelling::{sizes, words};
use crate::value::{Value, count};
use crate::{library, limits};

/// Folding is given up if the function computes more elements than this on the way, since the evaluator is slow.
const MAX_FOLDING_WORK: usize = 64 * limits::FOLDED;

/// The work of any question, of one that is new, and of one that fails, perhaps after reaching a limit of the language.
/// A new one also costs 1 for each primitive operator.
const ASKING: usize = 10;
const ELABORATING: usize = 100;
const FAILING: usize = 5000;

/// One result of an expression.
pub struct Found {
    pub dtype: DType,
    pub shape: Vec<Dim>,
    pub numbers: Option<Vec<Element>>,
}

#[derive(Default)]
pub struct Prober {
    /// By their source. The layers of a model repeat, and so do the functions that are asked about.
    functions: HashMap<String, Outcome<Rc<Function>>>,
    work: usize,
}

impl Prober {
    pub fn check_work(&self) -> Outcome<()> {
        if self.work > limits::WORK {
            refuse!("it takes too much work to import: more than 200,000 expressions, or about 15,000 different ones");
        }
        Ok(())
    }
    /// `values` has every value by its id, and `symbols` every symbolic size.
    pub fn probe(&mut self, expression: &[Piece], values: &[Value], symbols: &[String]) -> Outcome<Vec<Found>> {
        self.work += ASKING;
        self.check_work()?;
        let (mut operands, mut places, mut body) = (Vec::<&Value>::new(), HashMap::new(), String::new());
        for piece in expression {
            match piece {
                Piece::Text(text) => body += text,
                Piece::Value(id) => {
                    let place = *places.entry(id).or_insert(operands.len());
                    if place == operands.len() {
                        operands.push(&values[*id]);
                    }
                    body += &format!("v{place}");
                }
                Piece::Block(_) => unreachable!("loops and branches work out their own types"),
            }
        }
        // A signature cannot spell every size, so only constants are parameters.
        let (mut parameters, mut locals) = (Vec::new(), String::new());
        for (place, operand) in operands.iter().enumerate() {
            let (dtype, shape) = (operand.ty.held_as(), sizes(&operand.shape));
            match operand.numbers() {
                Some(_) if operand.rank() == 0 => parameters.push(format!("v{place}: {dtype}")),
                Some(_) => parameters.push(format!("v{place}: {dtype}{shape}")),
                None => locals += &format!("let v{place} = zeros({shape}) as {dtype}; "),
            }
        }
        let body = locals + &body;
        let named: Vec<&str> = words(&body).filter(|word| word.starts_with(char::is_uppercase)).collect();
        let used = symbols.iter().filter(|symbol| named.contains(&symbol.as_str()));
        parameters.extend(used.map(|symbol| format!("{symbol}: usize")));
        let source = format!("pub fn probe({}) -> _ {{ {body} }}", parameters.join(", "));
        let function = self.functions.entry(source).or_insert_with_key(|source| {
            let function = elaborate(source);
            self.work += function.as_ref().map_or(FAILING, |function| ELABORATING + function.graph.len());
            function
        });
        let function = function.clone()?;

        let mut folded = fold(&function, &operands).map(Vec::into_iter);
        let results = function.outputs.iter().map(|output| {
            let node = &function.graph[output.value];
            let numbers = folded.as_mut().and_then(Iterator::next).filter(|all| all.len() <= limits::FOLDED);
            Found { dtype: node.dtype, shape: node.shape.to_vec(), numbers }
        });
        Ok(results.collect())
    }
}

fn elaborate(source: &str) -> Outcome<Rc<Function>> {
    let module = Module::from_text("probe", &(library::called_by(source) + source), &mut NoFiles);
    if let Some(mistake) = module.diagnostics().first() {
        return Err(mistake.message.clone());
    }
    let entry = module.function("probe").expect("the source has this function");
    entry.and_then(|entry| entry.function).map(Rc::new).map_err(|mistake| mistake.message)
}

/// The elements of each result, if they follow from constants with little work.
fn fold(function: &Function, operands: &[&Value]) -> Option<Vec<Vec<Element>>> {
    let array = |operand: &&Value| {
        let shape = operand.shape.iter().map(|dim| Some(dim.as_const()? as usize)).collect::<Option<_>>()?;
        Some(Array { shape, elements: operand.numbers()?.to_vec() })
    };
    let inputs: Vec<Array> = operands.iter().map(array).collect::<Option<_>>()?;
    let mut work = 0_usize;
    for node in function.graph.ids().map(|id| &function.graph[id]) {
        // The work of a loop or a routine does not show in its shape.
        if matches!(node.op, Op::Scan { .. } | Op::Call { .. }) {
            return None;
        }
        work = work.saturating_add(count(&node.shape)?);
    }
    if work > MAX_FOLDING_WORK || !function.symbols.is_empty() {
        return None;
    }
    // The evaluator works in `f64`, and the model would have rounded.
    let rounded =
        |number| if let Element::Float(value) = number { Element::Float(f64::from(value as f32)) } else { number };
    let outputs = evaluate(function, &inputs, &[]).ok()?.outputs;
    Some(outputs.into_iter().map(|array| array.elements.into_iter().map(rounded).collect()).collect())
}
