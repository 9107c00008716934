//! The function that a command works on: a `pub fn` of a `.tensor` file, or the graph of an ONNX model.

use tensor_runtime::{Function, Tensors};

use crate::inputs::{Missing, gather};
use crate::usage::{Inputs, Target};
use crate::{Result, onnx};

pub enum Program {
    Source(Function),
    /// With the inputs that were read before it.
    Onnx(Box<tensor_onnx::Model>, Tensors),
}

impl Program {
    pub fn open(target: &Target, inputs: &Inputs) -> Result<Program> {
        if !target.is_onnx() {
            return Ok(Program::Source(target.open(&inputs.sizes)?));
        }
        let given = onnx::read(inputs)?;
        Ok(Program::Onnx(Box::new(target.open_onnx(&inputs.sizes, &given)?), given))
    }

    pub fn function(&self) -> &Function {
        match self {
            Program::Source(function) => function,
            Program::Onnx(model, _) => model.function(),
        }
    }

    pub fn arguments(&self, inputs: &Inputs, missing: Missing) -> Result<Tensors> {
        match self {
            Program::Source(function) => gather(function, inputs, missing),
            Program::Onnx(model, given) => onnx::arguments(model, given, inputs, missing),
        }
    }

    /// The outputs, under the names that the user knows them by.
    pub fn named(&self, outputs: Tensors) -> Tensors {
        match self {
            Program::Source(_) => outputs,
            Program::Onnx(model, _) => onnx::outputs(model, &outputs),
        }
    }
}
