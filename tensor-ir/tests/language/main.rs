//! The front end and the library, through the `f64` evaluator. The cases are `.tensor` files beside this one.

mod checked;
mod files;
mod interface;
mod limits;
mod manual;
mod mutation;
mod schedule;
mod traffic;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use tensor_ir::elaborate::{Interface, Module, NoFiles};
use tensor_ir::evaluate::{Array, Element, Evaluation, evaluate};
use tensor_ir::graph::{Function, SymbolSource};
use tensor_ir::syntax::Diagnostic;

/// The value of each symbolic dimension and `usize` argument.
const SYMBOL: i64 = 4;

fn cases(folder: &str) -> Vec<(PathBuf, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/language").join(folder);
    let paths: BTreeSet<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn module(text: &str) -> Module {
    Module::from_text("model.tensor", text, &mut NoFiles)
}

fn rendered(module: &Module, interface: &Interface) -> String {
    interface.diagnostics.iter().map(|mistake| mistake.render(module.sources())).collect()
}

fn mistakes(text: &str) -> String {
    let module = module(text);
    rendered(&module, &module.interface())
}

/// The interface of a module that must have no mistake, with each of its graphs verified.
fn accepted(module: &Module) -> Interface {
    let interface = module.interface();
    assert!(interface.diagnostics.is_empty(), "{}", rendered(module, &interface));
    for entry in &interface.functions {
        let verdict = tensor_ir::verify(entry.function.as_ref().unwrap());
        assert_eq!(verdict, Ok(()), "{}", entry.signature.name);
    }
    interface
}

/// Calls a function with 0, 1, 2 and so on in each input; a `bool` alternates.
fn call(function: &Function) -> Result<Evaluation, String> {
    call_at(function, SYMBOL)
}

fn call_at(function: &Function, symbol_value: i64) -> Result<Evaluation, String> {
    let (inputs, given) = arguments(function, symbol_value);
    evaluate(function, &inputs, &given)
}

/// The inputs of [`call`], and the sizes that no shape binds.
fn arguments(function: &Function, symbol_value: i64) -> (Vec<Array>, Vec<(&str, i64)>) {
    let counting = |input: &tensor_ir::graph::Input| {
        let shape: Vec<usize> = input.shape.iter().map(|dim| dim.evaluate(&|_| symbol_value) as usize).collect();
        let element = |n: usize| match input.dtype {
            tensor_abi::DType::Bool => Element::Int(n as i64 % 2),
            dtype if dtype.is_float() => Element::Float(n as f64),
            _ => Element::Int(n as i64),
        };
        Array { elements: (0..shape.iter().product()).map(element).collect(), shape }
    };
    let given = function.symbols.iter().filter(|symbol| matches!(symbol.source, SymbolSource::Given));
    let given: Vec<(&str, i64)> = given.map(|symbol| (&*symbol.name, symbol_value)).collect();
    (function.inputs.iter().map(counting).collect(), given)
}

fn close(a: &Array, b: &Array) -> bool {
    let near = |pair: (&Element, &Element)| match pair {
        (Element::Float(a), Element::Float(b)) => {
            a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= 1e-6 * b.abs().max(1.0)
        }
        (a, b) => a == b,
    };
    a.shape == b.shape && a.elements.iter().zip(&b.elements).all(near)
}

/// Each `pub fn` gives `(found, expected)`: two trees whose leaves must agree in type, shape and value.
#[test]
fn accepted_programs_compute_what_they_expect() {
    let mut failures = Vec::new();
    for (path, text) in cases("accepted") {
        for entry in accepted(&Module::from_text(&path.to_string_lossy(), &text, &mut NoFiles)).functions {
            let function = entry.function.unwrap();
            let outputs = call(&function).unwrap_or_else(|refusal| panic!("{}: {refusal}", function.name)).outputs;
            let half = function.outputs.iter().filter(|output| output.path.starts_with("out.0")).count();
            assert!(half > 0 && outputs.len() == 2 * half, "{} must give two trees of as many leaves", function.name);
            for at in 0..half {
                let [found, expected] = [at, half + at].map(|at| function.graph[function.outputs[at].value].dtype);
                if found != expected || !close(&outputs[at], &outputs[half + at]) {
                    let (name, path) = (&function.name, &function.outputs[at].path);
                    failures.push(format!(
                        "{name}, {path}: {found} {:?}, not {expected} {:?}",
                        outputs[at],
                        outputs[half + at]
                    ));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn refused_programs_are_reported_at_the_marked_lines() {
    reported_at_the_marked_lines("refused", |module| module.interface().diagnostics);
}

#[test]
fn likely_mistakes_are_warned_of_at_the_marked_lines() {
    reported_at_the_marked_lines("warned", |module| accepted(module).warnings);
}

/// A line that ends in `//~ WORDS` must be reported with those words, and no other line may be.
fn reported_at_the_marked_lines(folder: &str, reports: impl Fn(&Module) -> Vec<Diagnostic>) {
    let mut failures = Vec::new();
    for (path, text) in cases(folder) {
        let module = module(&text);
        let found = reports(&module);
        for (number, line) in (1..).zip(text.lines()) {
            let here = found.iter().filter(|mistake| module.sources().location(mistake.span.first).line == number);
            let messages: Vec<&str> = here.map(|mistake| &*mistake.message).collect();
            match (line.split_once("//~ "), &messages[..]) {
                (None, []) => {}
                (Some((_, words)), [message]) if message.contains(words) => {}
                _ => failures.push(format!("{}:{number}: {line}\n    {messages:?}", path.display())),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_users_own_name_is_not_taken_for_one_of_pytorchs() {
    for body in ["zeros([T])", "x * norm", "layer.norm(x)", "x as T"] {
        let report = mistakes(&format!("pub fn f(layer: &Linear<2, 2>, x: f32[2]) -> _ {{ {body} }}"));
        assert!(report.contains("error") && !report.contains("; write"), "{report}");
    }
}

#[test]
fn another_operator_with_a_near_spelling_is_not_suggested() {
    let operators =
        "asinh erfc sinc selu celu fmax hstack pmean pdist cov svd conv3d max_pool1d max_unpool2d istft log3";
    let calls = operators.split(' ').map(|name| format!("pub fn f(x: f32[2]) -> _ {{ x.{name}() }}"));
    for text in calls.chain(["Conv3d", "PReLU", "RAdam", "RNN"].map(|name| format!("pub fn f(x: &{name}<2>) {{}}"))) {
        let report = mistakes(&text);
        assert!(report.contains("error") && !report.contains("did you mean"), "{report}");
    }
}
