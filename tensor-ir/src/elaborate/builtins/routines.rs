//! Calls of routines by name.

use crate::elaborate::calls::Given;
use crate::elaborate::elaborator::{Elaborator, Outcome};
use crate::elaborate::scope::LIBRARY;
use crate::elaborate::value::{Kind, Tensor, Value};
use crate::routines::{BINDINGS, Binding, Setting};

impl Elaborator<'_> {
    /// The routine that the current file can call by this name.
    pub(in crate::elaborate) fn routine_named(&self, name: &str) -> Option<Binding> {
        let visible = if self.frame.file == LIBRARY { BINDINGS } else { &self.module.routines };
        visible.iter().copied().find(|binding| binding.name == name)
    }

    /// Gives its one result, or a tuple of several.
    pub(in crate::elaborate) fn call_routine(&mut self, binding: Binding, given: &[Given<'_>]) -> Outcome<Value> {
        let (name, mut operands, mut options) = (binding.name, Vec::new(), Vec::new());
        for argument in given {
            match &argument.operand.value {
                _ if argument.name.is_some() => refuse!(self, "the arguments of `{name}` have no names"),
                Value::Tensor(tensor) => operands.push(tensor.id),
                Value::Bool(flag) => options.push(Setting::Bool(*flag)),
                Value::Int(size) => options.push(Setting::Size(size.clone())),
                value @ Value::Float(_) if let Some(number) = value.known() => {
                    options.push(Setting::Float(number as f32));
                }
                other => refuse!(self, "`{name}` takes tensors, sizes and constants, not {}", self.describe(other)),
            }
        }
        let callee = (binding.with_options)(&options).map_err(|message| self.mistake(message))?;
        callee.check(&self.graph.nodes(&operands)).map_err(|message| self.mistake(message))?;
        let mut results = Vec::new();
        for id in self.graph.call(callee, &operands) {
            self.admit_shape(&self.graph[id].shape)?;
            results.push(Value::Tensor(Tensor { id, dtype: self.graph[id].dtype }));
        }
        if results.len() == 1 { Ok(results.remove(0)) } else { self.group(Kind::Tuple, results) }
    }
}
