//! ONNX models: `tensor import`, and a `.onnx` file given in place of a `.tensor` one.

use std::io::{self, Write};
use std::path::Path;

use tensor_onnx::{Model, Options};
use tensor_runtime::{ErrorKind, Tensors};

use crate::Result;
use crate::inputs::{Missing, complete, converted};
use crate::usage::{Import, Inputs, Setting};

pub fn is_model(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

pub fn import(import: &Import) -> Result {
    Ok(open(&import.file, &import.sizes, &import.constants, &Tensors::new())?.save(&import.output)?)
}

/// A graph that cannot be imported for every size may still be for those of the `given` inputs.
pub fn open(path: &Path, sizes: &[(String, usize)], constants: &[Setting], given: &Tensors) -> Result<Model> {
    let options = sizes.iter().fold(Options::new(), |options, (name, size)| options.size(name, *size));
    let options = constants.iter().fold(options, |options, setting| options.constant(&setting.name, setting.number));
    let for_given = || Model::open_with(path, &options.clone().shapes_of(given));
    let model = match Model::open_with(path, &options) {
        Err(error) if error.kind() == ErrorKind::Compile && !given.is_empty() => for_given()?,
        Ok(model) if !model.accepts(given) => for_given()?,
        model => model?,
    };
    for warning in model.warnings() {
        let _ = writeln!(io::stderr(), "warning: {warning}");
    }
    Ok(model)
}

/// Every tensor of the `--input` files, under the graph's names.
pub fn read(inputs: &Inputs) -> Result<Tensors> {
    let mut given = Tensors::new();
    for input in &inputs.files {
        let Some((name, file)) = named(input) else {
            if input.extension().is_some_and(|extension| extension == "npy") {
                return Err(format!("say which input this is for: --input NAME={}", input.display()).into());
            }
            given.extend(Tensors::load(input)?.iter().map(|(name, tensor)| (name, tensor.clone())));
            continue;
        };
        let all = Tensors::load(file)?;
        let only = all.iter().next().filter(|_| all.len() == 1).map(|(_, tensor)| tensor);
        let tensor = only.or(all.get(name)).ok_or_else(|| format!("`{file}` has no tensor `{name}`"))?;
        given.insert(name, tensor.clone());
    }
    Ok(given)
}

/// The two parts of `NAME=FILE`.
fn named(input: &Path) -> Option<(&str, &str)> {
    input.to_str().filter(|_| !input.exists())?.split_once('=')
}

/// The weights and the inputs, as the model's function takes them.
pub fn arguments(model: &Model, given: &Tensors, inputs: &Inputs, missing: Missing) -> Result<Tensors> {
    let names: Vec<&str> = model.inputs().iter().map(|port| port.name.as_str()).collect();
    if let Some((name, _)) =
        inputs.files.iter().filter_map(|input| named(input)).find(|(name, _)| !names.contains(name))
    {
        return Err(format!("the model has no input `{name}`; its inputs are {names:?}").into());
    }
    let mut tensors: Tensors =
        model.weights().iter().map(|(path, weight)| (format!("model.{path}"), weight.clone())).collect();
    let (parameters, mut init) = (model.function().arguments()?, inputs.init.clone());
    for (port, parameter) in model.inputs().iter().zip(&parameters[parameters.len() - names.len()..]) {
        let name = &port.name;
        match (init.iter_mut().find(|own| *own == name), given.get(name)) {
            (Some(own), _) => own.clone_from(&port.path),
            (_, Some(tensor)) => {
                let tensor = converted(tensor, parameter.leaves[0].dtype);
                tensors.insert(&port.path, tensor.map_err(|error| format!("cannot read the input {name:?}: {error}"))?);
            }
            _ if missing == Missing::Refuse => {
                return Err(format!("the input {name:?} is missing: give it with --input").into());
            }
            _ => {}
        }
    }
    complete(model.function(), tensors, &init, inputs.seed, missing)
}

/// The function's results, under the graph's names.
pub fn outputs(model: &Model, results: &Tensors) -> Tensors {
    model.outputs().iter().filter_map(|port| Some((&port.name, results.get(&port.path)?.clone()))).collect()
}
