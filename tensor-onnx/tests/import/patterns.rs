//! Expanded layers are recovered, and give what the library's own give.

use tensor_runtime::{AnyTensor, Module, Tensor};

use crate::writer::{Graph, graph};
use crate::{assert_close, assert_has, import, named, numbers, run, wavy};

pub fn layer_norm() -> Graph {
    let nodes = "mean = ReduceMean(x, [-1]); centred = Sub(x, mean); squares = Pow(centred, 2.0)
        variance = ReduceMean(squares, [-1]); padded = Add(variance, 0.001); deviation = Sqrt(padded)
        unit = Div(centred, deviation); scaled = Mul(unit, w); y = Add(scaled, b)";
    graph("x: f32[B, 4], w: f32[4], b: f32[4] -> y", nodes)
}

pub fn attention() -> Graph {
    let nodes = "turned = Transpose(k) perm=[0,1,3,2]; raw = MatMul(q, turned); scaled = Div(raw, 2.0)
        masked = Add(scaled, mask); weights = Softmax(masked) axis=-1; y = MatMul(weights, v)";
    graph("q: f32[B, 2, T, 4], k: f32[B, 2, S, 4], v: f32[B, 2, S, 4], mask: f32[B, 1, 1, S] -> y", nodes)
}

/// The import has `call` in its source, and agrees with a function in the language.
#[track_caller]
fn assert_recovers(graph: &Graph, call: &str, inputs: &[AnyTensor], parameters: &str, body: &str) {
    let model = import(graph);
    assert_has(model.source(), call);
    let plain = Module::parse(&format!("pub fn f({parameters}) -> _ {{ {body} }}")).unwrap().function("f").unwrap();
    let results = plain.call(&mut named(&model, inputs)).unwrap();
    let expected = results.get("out").unwrap();
    assert_close(&run(&model, inputs), expected.shape(), &numbers(expected));
}

#[test]
fn layer_norm_is_recovered() {
    let body = "(x - x.mean(1, true)) / (x.var(1, 0, true) + 0.001).sqrt() * w + b";
    let inputs = [wavy(&[3, 4]), wavy(&[4]), crate::counting(&[4])];
    assert_recovers(
        &layer_norm(),
        "x.layer_norm(w, b, eps = 0.001)",
        &inputs,
        "x: f32[B, 4], w: f32[4], b: f32[4]",
        body,
    );
}

#[test]
fn both_forms_of_gelu_are_recovered_and_a_near_miss_is_not() {
    let check = |nodes: &str, call, body| {
        assert_recovers(&graph("x: f32[N] -> y", nodes), call, &[wavy(&[9])], "x: f32[N]", body);
    };
    let exact = "a = Div(x, 1.4142135); b = Erf(a); c = Add(b, 1.0); d = Mul(x, c); y = Mul(d, 0.5)";
    check(exact, "x.gelu()", "x.gelu()");
    check(&exact.replace("1.4142135", "1.4"), ".erf()", "0.5 * x * (1.0 + (x / 1.4).erf())");
    let rough = "half = Mul(x, 0.5); cube = Pow(x, 3.0); a = Mul(cube, 0.044715); b = Add(x, a)
        c = Mul(b, 0.7978846); d = Tanh(c); e = Add(d, 1.0); y = Mul(half, e)";
    check(rough, "x.gelu_tanh()", "x.gelu_tanh()");
}

#[test]
fn attention_is_recovered() {
    // The second sequence is all padding. Adding the least float makes its scores equal, and hides none.
    let mask = Tensor::from_fn([2, 1, 1, 5], |at| if at < 3 { 0.0 } else { f32::MIN });
    let inputs = [wavy(&[2, 2, 3, 4]), wavy(&[2, 2, 5, 4]), wavy(&[2, 2, 5, 4]), mask.into()];
    let parameters = "q: f32[B, 2, T, 4], k: f32[B, 2, S, 4], v: f32[B, 2, S, 4], mask: f32[B, 1, 1, S]";
    let body = "(q.matmul(k.transpose(2, 3)) / 2.0 + mask).softmax(-1).matmul(v)";
    assert_recovers(&attention(), "mask = mask, scale = 0.5)", &inputs, parameters, body);
}

#[test]
fn attention_is_recovered_where_heads_join_the_batch() {
    let nodes = "turned = Transpose(k) perm=[0,2,1]; raw = MatMul(q, turned); parted = Reshape(raw, [2, 2, 3, 5])
        masked = Add(parted, mask); joined = Reshape(masked, [4, 3, 5]); weights = Softmax(joined); y = MatMul(weights, v)";
    let parameters = "q: f32[4, 3, 2], k: f32[4, 5, 2], v: f32[4, 5, 6], mask: f32[2, 1, 3, 5]";
    let inputs = [wavy(&[4, 3, 2]), wavy(&[4, 5, 2]), wavy(&[4, 5, 6]), wavy(&[2, 1, 3, 5])];
    let body = "(q.matmul(k.transpose(1, 2)) + mask[.., 0].repeat_interleave(2, 0)).softmax(-1).matmul(v)";
    assert_recovers(&graph(&format!("{parameters} -> y"), nodes), "attention(", &inputs, parameters, body);
}
