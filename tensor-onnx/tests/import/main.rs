//! Small graphs, written here, are imported and run.

mod compiled;
mod control;
mod files;
mod fuzz;
mod operators;
mod patterns;
mod sizes;
mod source;
mod writer;

use tensor_onnx::{Model, Options};
use tensor_runtime::{AnyTensor, DType, Tensor, Tensors};
use writer::Graph;

const OPSET: i64 = 21;

#[track_caller]
fn import(graph: &Graph) -> Model {
    Model::from_bytes(graph.file(OPSET), &Options::new()).unwrap()
}

#[track_caller]
fn refusal(graph: &Graph) -> String {
    Model::from_bytes(graph.file(OPSET), &Options::new()).unwrap_err().to_string()
}

/// The inputs, in the graph's order, under their names.
fn named(model: &Model, inputs: &[AnyTensor]) -> Tensors {
    model.inputs().iter().zip(inputs).map(|(port, tensor)| (&port.name, tensor.clone())).collect()
}

/// The first output.
#[track_caller]
fn run(model: &Model, inputs: &[AnyTensor]) -> AnyTensor {
    model.run(&named(model, inputs)).unwrap().get(&model.outputs()[0].name).unwrap().clone()
}

fn floats(shape: &[usize], values: &[f32]) -> AnyTensor {
    Tensor::from_fn(shape, |at| values[at]).into()
}

/// 0, 1, 2 and so on.
fn counting(shape: &[usize]) -> AnyTensor {
    Tensor::from_fn(shape, |at| at as f32).into()
}

/// Numbers from -1 to 1 in no order.
fn wavy(shape: &[usize]) -> AnyTensor {
    Tensor::from_fn(shape, |at| ((at * at + shape.len() + shape[0]) as f32).sin()).into()
}

fn numbers(tensor: &AnyTensor) -> Vec<f32> {
    tensor.to_dtype(DType::F32).unwrap().typed::<f32>().unwrap().as_slice().to_vec()
}

#[track_caller]
fn assert_close(found: &AnyTensor, shape: &[usize], expected: &[f32]) {
    let values = numbers(found);
    let agrees = values.len() == expected.len() && values.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(found.shape() == shape && agrees, "{:?} {values:?} is not {shape:?} {expected:?}", found.shape());
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

#[test]
fn the_manual_lists_the_operators() {
    const MARK: &str = "--test import`. -->\n\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/onnx.md");
    let page = std::fs::read_to_string(path).unwrap().replace('\r', "");
    let wanted = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, tensor_onnx::manual_table());
    if std::env::var_os("UPDATE_EXPECT").is_some() {
        std::fs::write(path, wanted).unwrap();
    } else {
        assert!(page == wanted, "docs/onnx.md is stale; run this test with UPDATE_EXPECT=1");
    }
}
