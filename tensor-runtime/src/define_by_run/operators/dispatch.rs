//! Finding, compiling and running the form of an operator that a call needs.

use core::cell::Cell;
use core::panic::Location;
use std::borrow::Cow;
use std::boxed::Box;
use std::format;
use std::string::String;
use std::vec::Vec;

use rustc_hash::FxHashMap;
use tensor_abi::DType;
use tensor_ir::elaborate::{Module, NoFiles};
use tensor_ir::graph;

use super::pattern::{Pattern, Token};
use super::value::Value;
use crate::backends::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result, error};
use crate::function::Derived;
use crate::tensor::{AnyTensor, Tensor};
use crate::tree::Rng;

/// How many forms a thread keeps. It then forgets them all, and compiles again those that are still in use.
const MAX_FORMS: usize = 1024;
/// A whole operand up to this is a constant of the program, so that `pow(2)` is a product. Others are inputs.
const LARGEST_LITERAL: f32 = 4.0;

pub(super) struct Operator {
    pub(super) name: &'static str,
    /// The call in the language. `$0` is the first value, `$*` the options that are given, and `$T` the result's type.
    pub(super) template: &'static str,
    /// The names of the last values.
    pub(super) options: &'static [&'static str],
}

#[derive(Default)]
struct Forms {
    /// `None` for a pattern whose sizes have to be literals.
    functions: FxHashMap<Box<[Token]>, Option<Derived>>,
    pattern: Pattern,
}

std::thread_local! {
    static FORMS: Cell<Option<Box<Forms>>> = const { Cell::new(None) };
}

/// Runs an operator that has one result.
#[inline]
#[track_caller]
pub(super) fn single<E: Element>(
    operator: &'static Operator,
    values: &mut [Value<'_>],
    rng: Option<&mut Rng>,
) -> Result<Tensor<E>> {
    let mut result = Tensor::default();
    run(Application { operator, dtype: E::DTYPE, values, rng, results: Results::One(&mut result.any) })?;
    Ok(result)
}

/// Runs an operator that has two results.
#[track_caller]
pub(super) fn pair<A: Element, B: Element>(
    operator: &'static Operator,
    values: &mut [Value<'_>],
    rng: Option<&mut Rng>,
) -> Result<(Tensor<A>, Tensor<B>)> {
    let mut results = [A::DTYPE, B::DTYPE].map(AnyTensor::empty);
    run(Application { operator, dtype: A::DTYPE, values, rng, results: Results::Pair(&mut results) })?;
    let [first, second] = results;
    Ok((Tensor::wrap(first), Tensor::wrap(second)))
}

/// Runs an operator whose result is an array of tensors.
#[track_caller]
pub(super) fn several<E: Element>(
    operator: &'static Operator,
    values: &mut [Value<'_>],
    rng: Option<&mut Rng>,
) -> Result<Vec<Tensor<E>>> {
    let mut results = Vec::new();
    run(Application { operator, dtype: E::DTYPE, values, rng, results: Results::Many(&mut results) })?;
    Ok(results.into_iter().map(Tensor::wrap).collect())
}

enum Results<'a> {
    One(&'a mut AnyTensor),
    /// Each has the type that it must keep.
    Pair(&'a mut [AnyTensor; 2]),
    Many(&'a mut Vec<AnyTensor>),
}

struct Application<'a, 'b> {
    operator: &'static Operator,
    /// Of the results, or of the first of a pair.
    dtype: DType,
    values: &'a mut [Value<'b>],
    rng: Option<&'a mut Rng>,
    results: Results<'a>,
}

#[track_caller]
fn run(mut application: Application<'_, '_>) -> Result<()> {
    let mut forms = FORMS.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let outcome = application.pass_numbers().and_then(|()| match forms.run(&mut application, true) {
        // Literal sizes either succeed, or give a message in the caller's own numbers.
        Err(error) if error.kind() == ErrorKind::Shape => forms.run(&mut application, false),
        Err(error) if error.kind() == ErrorKind::Compile => {
            forms.functions.insert(forms.pattern.key[..].into(), None);
            forms.run(&mut application, false)
        }
        outcome => outcome,
    });
    // A thread that is ending keeps nothing.
    let _ = FORMS.try_with(|kept| kept.set(Some(forms)));
    let caller = Location::caller();
    outcome.map_err(|error| application.explain(error, caller))
}

impl Forms {
    fn run(&mut self, call: &mut Application<'_, '_>, symbolic: bool) -> Result<()> {
        self.pattern.fill(call.operator, call.dtype, call.values, symbolic);
        let function = match self.functions.get(&self.pattern.key[..]).filter(|function| symbolic || function.is_some())
        {
            Some(function) => function,
            None => {
                let function = match call.elaborate(&self.pattern) {
                    Err(error) if symbolic && error.kind() == ErrorKind::Shape => None,
                    function => Some(function?),
                };
                if self.functions.len() == MAX_FORMS {
                    self.functions.clear();
                }
                let function = function.map(|function| Derived::new(function, Backend::Eager));
                &*self.functions.entry(self.pattern.key[..].into()).insert_entry(function).into_mut()
            }
        };
        let Some(function) = function else { return self.run(call, false) };
        let results = match &mut call.results {
            Results::One(result) => core::slice::from_mut(&mut **result),
            Results::Pair(results) => &mut results[..],
            Results::Many(results) => {
                results.resize(function.results, AnyTensor::empty(call.dtype));
                results
            }
        };
        function.call(
            call.values.iter().flat_map(Value::tensors),
            call.rng.as_deref_mut(),
            self.pattern.given(),
            results,
        )
    }
}

impl Application<'_, '_> {
    /// Makes inputs of the numbers that may differ from call to call, such as a learning rate.
    #[inline]
    fn pass_numbers(&mut self) -> Result<()> {
        for at in 0..self.values.len() {
            let is_literal = |x: f32| x.abs() <= LARGEST_LITERAL && x.fract() == 0.0;
            let scalar = match self.values[at] {
                Value::FloatOperand(float) if !is_literal(float) => Tensor::scalar(float).any,
                Value::WholeOperand(whole) if !is_literal(whole as f32) => {
                    let mut numeric = self.values.iter().flat_map(Value::tensors).map(AnyTensor::dtype);
                    let dtype = numeric.find(|&dtype| dtype != DType::Bool).unwrap_or(self.dtype);
                    let misfit = |_| error!(Type, "{whole} does not fit {dtype}");
                    match dtype {
                        DType::I8 => Tensor::scalar(i8::try_from(whole).map_err(misfit)?).any,
                        DType::U8 => Tensor::scalar(u8::try_from(whole).map_err(misfit)?).any,
                        DType::I32 => Tensor::scalar(i32::try_from(whole).map_err(misfit)?).any,
                        _ if dtype.is_float() => Tensor::scalar(whole as f32).any,
                        _ => AnyTensor::word(whole),
                    }
                }
                _ => continue,
            };
            self.values[at] = Value::Tensor(Cow::Owned(scalar));
        }
        Ok(())
    }

    #[cold]
    fn elaborate(&self, pattern: &Pattern) -> Result<graph::Function> {
        let (mut parameters, body) = pattern.source(self.operator, self.dtype, self.values);
        parameters.extend(self.rng.as_ref().map(|_| "rng: &mut Rng".into()));
        let with_body = |body: &str| {
            let text = format!("pub fn call({}) -> _ {{ {body} }}", parameters.join(", "));
            let module = Module::from_text(self.operator.name, &text, &mut NoFiles);
            let function = match (module.diagnostics(), module.function("call")) {
                ([], Some(entry)) => entry.and_then(|entry| entry.function).map_err(|mistake| mistake.message),
                (mistakes, _) => Err(mistakes.iter().map(|mistake| &*mistake.message).collect()),
            };
            // `explain` names the operator.
            let named = format!("in `{}`: ", self.operator.name);
            let function =
                function.map_err(|message| Error::new(ErrorKind::Shape, message.trim_start_matches(&named)))?;
            Ok(graph::Function { name: self.operator.name.into(), ..function })
        };
        let function = with_body(&body)?;
        let wanted = |at: usize| if let Results::Pair(pair) = &self.results { pair[at].dtype() } else { self.dtype };
        let found = function.outputs.iter().map(|out| function.graph[out.value].dtype);
        match (found.enumerate().find(|&(at, dtype)| dtype != wanted(at)), &self.results) {
            (None, _) => Ok(function),
            (Some((at, dtype)), _) if !wanted(at).is_float() => {
                Err(error!(Type, "its result is {dtype}, not {}: `cast` the tensor first", wanted(at)))
            }
            (_, Results::Pair(_)) => {
                with_body(&format!("let (a, b) = {body}; (a as {}, b as {})", wanted(0), wanted(1)))
            }
            _ => with_body(&format!("({body}) as {}", self.dtype)),
        }
    }

    #[cold]
    fn explain(&self, error: Error, caller: &Location<'_>) -> Error {
        let tensors = self.values.iter().flat_map(Value::tensors);
        let types: Vec<String> = tensors.map(|tensor| format!("{}{:?}", tensor.dtype(), tensor.shape())).collect();
        let of = if types.is_empty() { "" } else { " of " };
        Error::new(error.kind(), format_args!("{caller}: `{}`{of}{}: {error}", self.operator.name, types.join(" and ")))
    }
}
