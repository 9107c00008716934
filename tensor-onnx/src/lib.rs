//! Imports ONNX models: a graph becomes readable source in the language of `tensor-dsl`, and its weights.
//!
//! ```no_run
//! use tensor_dsl::{Tensor, Tensors};
//!
//! let model = tensor_onnx::Model::open("classifier.onnx")?;
//! let inputs = Tensors::from_iter([("pixel_values", Tensor::<f32>::zeros([1, 3, 224, 224]))]);
//! println!("{:?}", model.run(&inputs)?.get("logits"));
//! model.save("classifier")?;
//! # Ok::<(), tensor_onnx::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[macro_use]
mod error;

mod builder;
mod code;
mod graph;
mod import;
mod library;
mod limits;
mod node;
mod operators;
mod print;
mod probe;
mod proto;
mod recover;
mod sizes;
mod spelling;
mod stored;
mod symbolic;
mod types;
mod value;
mod weights;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use tensor_runtime::{ErrorKind, Executor, Function, Image, Module, Tensors};

pub use error::Error;
use import::Imported;
#[doc(hidden)]
pub use operators::manual_table;

#[cfg(doctest)]
#[doc = include_str!("../../docs/onnx.md")]
mod manual {}

/// Choices for an import.
#[derive(Clone, Debug, Default)]
pub struct Options {
    sizes: Vec<(String, usize)>,
    shapes: Vec<(String, Vec<usize>)>,
    constants: Vec<(String, f64)>,
}

impl Options {
    /// Every named dimension stays symbolic.
    pub fn new() -> Options {
        Options::default()
    }

    /// Fixes a named dimension. One without a name is called after its input and its axis, as in `x_0`.
    pub fn size(mut self, name: &str, size: usize) -> Options {
        self.sizes.push((name.into(), size));
        self
    }

    /// Makes a constant of an input that is one number, so that a shape or a branch may depend on it. `true` is 1.
    pub fn constant(mut self, input: &str, value: f64) -> Options {
        self.constants.push((input.into(), value));
        self
    }

    /// Fixes the shape of each input to that of the example with its name, if there is one.
    pub fn shapes_of(mut self, examples: &Tensors) -> Options {
        self.shapes.extend(examples.iter().map(|(name, tensor)| (name.into(), tensor.shape().to_vec())));
        self
    }
}

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// What the graph calls it, which may be any text.
    pub name: String,
    /// What the function `forward` calls it: a parameter, or `out`, `out.0` and so on.
    pub path: String,
}

/// An imported model: the source of `pub struct Model` and `pub fn forward`, and the weights of that struct.
pub struct Model {
    imported: Imported,
    function: Function,
    /// The weights as `forward` takes them. They share their memory with the others.
    arguments: Tensors,
}

impl Model {
    /// Imports a file, with any external data in its folder. An error lists all that cannot be imported.
    pub fn open(path: impl AsRef<Path>) -> Result<Model, Error> {
        Model::open_with(path, &Options::new())
    }

    /// [`Model::open`], with options.
    pub fn open_with(path: impl AsRef<Path>, options: &Options) -> Result<Model, Error> {
        let path = path.as_ref();
        let bytes = read(path).map_err(|error| failed(ErrorKind::Io, "read", path, error))?;
        Model::import(bytes, Some(path), options)
    }

    /// Imports the contents of a file that has no external data.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>, options: &Options) -> Result<Model, Error> {
        Model::import(bytes.into(), None, options)
    }

    fn import(bytes: Vec<u8>, path: Option<&Path>, options: &Options) -> Result<Model, Error> {
        let name = path.map_or("the model".into(), |path| format!("`{}`", path.display()));
        let refused = |kind, reason: &str| Error::new(kind, format!("cannot import {name}:{reason}"));
        let model = proto::decode(bytes.into()).map_err(|reason| refused(ErrorKind::Format, &format!(" {reason}")))?;
        let graph = model
            .graph
            .as_ref()
            .ok_or_else(|| refused(ErrorKind::Format, " it has no graph, so it is no ONNX model"))?;
        let imported = import::import(&model, graph, stored::Reader::new(path), options)
            .map_err(|reason| refused(ErrorKind::Compile, &reason))?;
        // Each statement has been checked alone, but some limits of the language hold for the whole.
        let function = Module::parse(&imported.source).and_then(|module| module.function("forward"));
        let function =
            function.map_err(|error| refused(ErrorKind::Compile, &format!(" its source is refused\n{error}")))?;
        let arguments =
            imported.weights.iter().map(|(path, tensor)| (format!("model.{path}"), tensor.clone())).collect();
        Ok(Model { imported, function, arguments })
    }

    /// The contents of `model.tensor`.
    pub fn source(&self) -> &str {
        &self.imported.source
    }

    /// The leaves of `Model`, by their paths. Without any, the source has no such struct.
    pub fn weights(&self) -> &Tensors {
        &self.imported.weights
    }

    /// The graph's inputs, in the order of the parameters after `model`.
    pub fn inputs(&self) -> &[Port] {
        &self.imported.inputs
    }

    /// The graph's outputs, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.imported.outputs
    }

    /// Where the import is less exact than the model asks for.
    pub fn warnings(&self) -> &[String] {
        &self.imported.warnings
    }

    /// Whether these inputs meet what the import assumed of symbolic sizes, such as that two with one name are equal and
    /// that none broadcasts. If not, a call returns an error, and [`Options::shapes_of`] gives a model that takes them.
    pub fn accepts(&self, inputs: &Tensors) -> bool {
        let declared = self.inputs().iter().zip(&self.imported.shapes);
        let shapes = declared.filter_map(|(port, shape)| Some((&shape[..], inputs.get(&port.name)?.shape())));
        sizes::are_met(&self.imported.assumptions, shapes)
    }

    /// The function `forward`, for dumps and profiles.
    pub fn function(&self) -> &Function {
        &self.function
    }

    /// Writes `model.tensor` and `model.safetensors` into a folder, which is made if need be.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<(), Error> {
        let folder = folder.as_ref();
        let (source, partial) =
            (folder.join("model.tensor"), folder.join(format!(".model.{}.partial", std::process::id())));
        let unwritten = |error| failed(ErrorKind::Io, "write", &source, error);
        // The source takes its place only once the weights have, so a full disk leaves an older pair as it was.
        let saved = fs::create_dir_all(folder)
            .and_then(|()| fs::write(&partial, self.source()))
            .map_err(unwritten)
            .and_then(|()| Ok(self.weights().save(folder.join("model.safetensors"))?))
            .and_then(|()| fs::rename(&partial, &source).map_err(unwritten));
        saved.inspect_err(|_| drop(fs::remove_file(&partial)))
    }

    /// For a build script: saves the model in the folder `name` of `OUT_DIR`, and returns that folder.
    ///
    /// The crate can then write `include!(env!("NAME"))` in `tensor!`. Cargo runs the script again if the ONNX file or its
    /// external data changes.
    pub fn save_for_build(&self, name: &str) -> Result<PathBuf, Error> {
        if name.is_empty() || !name.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'_') {
            return Err(Error::new(ErrorKind::Name, format!("{name:?} must be a name of letters, digits and `_`")));
        }
        let unset = || Error::new(ErrorKind::Io, "`OUT_DIR` is not set; outside a build script, use `save`");
        let folder = PathBuf::from(std::env::var_os("OUT_DIR").ok_or_else(unset)?).join(name);
        self.save(&folder)?;
        println!("cargo::rustc-env={name}={}", folder.join("model.tensor").display());
        // The model chooses the names of its data's files, and a line break would begin an instruction of its own.
        for file in &self.imported.files {
            println!("cargo::rerun-if-changed={}", file.display().to_string().replace(['\n', '\r'], " "));
        }
        for warning in self.warnings() {
            println!("cargo::warning={warning}");
        }
        Ok(folder)
    }

    /// The weights as bytes for a program to embed, which `Tree::from_image` reads in place without `std`.
    pub fn to_image(&self) -> Result<Vec<u8>, Error> {
        let arguments = self.function.arguments()?;
        let paths =
            arguments.iter().flat_map(|argument| &argument.leaves).filter_map(|leaf| leaf.path.strip_prefix("model."));
        let leaves: Vec<_> = paths.filter_map(|path| Some((path, self.weights().get(path)?))).collect();
        Ok(Image::bytes_of(&leaves)?)
    }

    /// Runs the model on this thread's default executor. Inputs and outputs have the graph's own names.
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors, Error> {
        Ok(self.named(&self.function.call(&mut self.arguments(inputs)?)?))
    }

    /// Lets an executor do once whatever depends only on the weights, which makes [`Model::run_on`] faster.
    pub fn bind(&self, executor: &mut Executor) {
        self.arguments.iter().for_each(|(_, weight)| executor.bind_tensor(weight));
    }

    /// [`Model::run`], on an executor.
    pub fn run_on(&self, executor: &mut Executor, inputs: &Tensors) -> Result<Tensors, Error> {
        let mut results = Tensors::new();
        self.function.call_into(executor, &mut self.arguments(inputs)?, &mut results)?;
        Ok(self.named(&results))
    }

    fn arguments(&self, inputs: &Tensors) -> Result<Tensors, Error> {
        let mut arguments = self.arguments.clone();
        for Port { name, path } in self.inputs() {
            let missing = || Error::new(ErrorKind::Name, format!("the input {} is missing", error::quoted(name)));
            arguments.insert(path, inputs.get(name).ok_or_else(missing)?.clone());
        }
        Ok(arguments)
    }

    fn named(&self, results: &Tensors) -> Tensors {
        self.outputs().iter().filter_map(|port| Some((&port.name, results.get(&port.path)?.clone()))).collect()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}

fn failed(kind: ErrorKind, action: &str, path: &Path, error: io::Error) -> Error {
    Error::new(kind, format!("cannot {action} `{}`: {error}", path.display()))
}

/// A pipe has no length to check beforehand, so the reading is bounded too.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let length = file.metadata()?.len();
    if length <= limits::FILE_BYTES {
        bytes.try_reserve_exact(length as usize)?;
        file.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if length.max(bytes.len() as u64) > limits::FILE_BYTES {
        return Err(io::Error::other(format!("an ONNX file has at most {} bytes", limits::FILE_BYTES)));
    }
    Ok(bytes)
}
