//! Every backend that compiles at run time, against plain Rust.
//!
//! A GPU backend is tested when `TENSOR_TEST_GPUS` names it, as in `wgpu,cuda`; it must then have a device.

mod arithmetic;
mod bytes;
mod control;
#[cfg(feature = "device")]
mod devices;
#[cfg(feature = "device")]
mod interpreter;
mod loops;
mod master_weights;
mod numerics;
mod quantized;
mod rounding;
mod routine;
mod sorting;
mod spellings;

use tensor_runtime::{AnyTensor, Backend, Element, Executor, Function, Module, Tensor, Tensors};

fn gpus() -> Vec<Backend> {
    let names = std::env::var("TENSOR_TEST_GPUS").unwrap_or_default();
    if names.is_empty() {
        eprintln!("skipped on GPUs: TENSOR_TEST_GPUS names none");
    }
    names.split_terminator(',').map(|name| name.parse().unwrap()).collect()
}

fn backends() -> Vec<Backend> {
    [Backend::Eager].into_iter().chain(cfg!(feature = "jit").then_some(Backend::Jit)).chain(gpus()).collect()
}

/// The function `f` of `text`.
fn function(text: &str) -> Function {
    Module::parse(text).and_then(|module| module.function("f")).unwrap()
}

fn vector<E: Element>(elements: impl IntoIterator<Item = E>) -> AnyTensor {
    let elements: Vec<E> = elements.into_iter().collect();
    Tensor::from_slice(&elements, [elements.len()]).unwrap().into()
}

/// The results, and then the arguments as the call left them.
fn call(function: &Function, executor: &mut Executor, arguments: &[(&str, AnyTensor)]) -> Tensors {
    let (mut arguments, mut results): (Tensors, _) = (arguments.iter().cloned().collect(), Tensors::new());
    function.call_into(executor, &mut arguments, &mut results).unwrap();
    results.extend(arguments.iter().map(|(name, tensor)| (name, tensor.clone())));
    results
}

fn elements<'a, E: Element>(tensors: &'a Tensors, name: &str) -> &'a [E] {
    tensors.tensor(name).unwrap().as_slice()
}
