//! Named dimensions stay symbolic, and what is assumed of them is checked.

use tensor_onnx::{Model, Options};
use tensor_runtime::Tensor;

use crate::writer::{Graph, graph};
use crate::{OPSET, assert_close, assert_has, counting, import, named, refusal, run};

/// Splits heads and adds positions, as exporters spell that.
pub fn heads() -> Graph {
    let nodes = "shape = Shape(x)
        batch = Gather(shape, [0]); length = Gather(shape, 1); lengths = Unsqueeze(length, [0])
        wanted = Concat(batch, lengths, [2, -1]) axis=0
        split = Reshape(x, wanted)
        steps = Range(0, length, 1); floats = Cast(steps) to=1; column = Unsqueeze(floats, [1, 2])
        y = Add(split, column)";
    graph("x: f32[batch, length, 2] -> y", nodes)
}

#[test]
fn chains_of_shapes_become_arithmetic_and_one_import_serves_every_size() {
    let model = import(&heads());
    assert_has(model.source(), "x.reshape([BATCH, LENGTH, 2, -1])");
    assert_close(&run(&model, &[counting(&[1, 2, 2])]), &[1, 2, 2, 1], &[0., 1., 3., 4.]);
    assert_close(&run(&model, &[counting(&[3, 1, 2])]), &[3, 1, 2, 1], &[0., 1., 2., 3., 4., 5.]);
}

#[test]
fn a_dimension_can_be_fixed() {
    let fixed = |name| Model::from_bytes(heads().file(OPSET), &Options::new().size(name, 3));
    assert_has(fixed("batch").unwrap().source(), "x: f32[3, LENGTH, 2]");
    assert_has(&fixed("width").unwrap_err().to_string(), r#"its sizes are ["batch", "length"]"#);
}

#[test]
fn inputs_that_break_an_assumption_are_refused_and_can_be_imported_for() {
    let sum = graph("a: f32[n], b: f32[m] -> y", "y = Add(a, b)");
    let model = import(&sum);
    assert!(model.accepts(&named(&model, &[counting(&[2]), counting(&[2])])));
    let inputs = [counting(&[2]), Tensor::from([5.0_f32]).into()];
    assert!(!model.accepts(&named(&model, &inputs)));
    assert_has(&model.run(&named(&model, &inputs)).unwrap_err().to_string(), "assumed");
    let fixed = Model::from_bytes(sum.file(OPSET), &Options::new().shapes_of(&named(&model, &inputs))).unwrap();
    assert_close(&run(&fixed, &inputs), &[2], &[5., 6.]);
}

#[test]
fn an_input_that_is_made_a_constant_may_decide_a_shape() {
    let top = graph("x: f32[4], k: i64[1] -> y", "y, at = TopK(x, k)");
    assert_has(&refusal(&top), r#"depends on the data of "k""#);
    let with = |name, value| Model::from_bytes(top.file(OPSET), &Options::new().constant(name, value));
    assert_close(&run(&with("k", 2.0).unwrap(), &[counting(&[4])]), &[2], &[3., 2.]);
    assert_has(&with("k", 2.5).unwrap_err().to_string(), "2.5 is no int64");
    assert_has(&with("x", 1.0).unwrap_err().to_string(), "only one number");
    assert_has(&with("j", 1.0).unwrap_err().to_string(), r#"no input "j""#);
}

#[test]
fn symbolic_sizes_stay_simple_through_many_pools_and_crops() {
    let layers = [
        ("MaxPool(IN) kernel_shape=[3] strides=[2] ceil_mode=1", 40, vec![30., 39.]),
        ("MaxPool(IN) kernel_shape=[3] strides=[2] auto_pad=SAME_UPPER", 32, vec![30., 31.]),
        ("Slice(IN, [1], [-2], [2])", 14, vec![4., 5.]),
    ];
    for (layer, length, expected) in layers {
        let nodes: String =
            (0..4).map(|at| format!("t{} = {};", at + 1, layer.replace("IN", &format!("t{at}")))).collect();
        let model = import(&graph("t0: f32[1, 1, length] -> t4", &nodes));
        assert_close(&run(&model, &[counting(&[1, 1, length])]), &[1, 1, 2], &expected);
    }
}
