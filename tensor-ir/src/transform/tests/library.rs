//! Transformations of programs in the language: the gradients that the library writes by hand, and long loops.

use super::bench::{Bench, arbitrary};
use crate::elaborate::{Module, NoFiles};
use crate::graph::{Function, Op};
use crate::options::Options;

fn elaborate(parameters: &str, body: &str) -> Function {
    let module = Module::from_text("rule.tensor", &format!("pub fn f({parameters}) -> _ {{ {body} }}"), &mut NoFiles);
    let function = module.function("f").unwrap().and_then(|entry| entry.function);
    function.unwrap_or_else(|mistake| panic!("{}", mistake.render(module.sources())))
}

fn check(parameters: &str, expressions: &[&str]) {
    check_orders(2, parameters, expressions);
}

/// Differentiates each of `expressions` that many times by all of `parameters`.
fn check_orders(orders: usize, parameters: &str, expressions: &[&str]) {
    for expression in expressions {
        let function = elaborate(parameters, expression);
        let arrays = function.inputs.iter().enumerate().map(|(seed, input)| {
            arbitrary(&input.shape.iter().map(|extent| extent.estimate() as usize).collect::<Vec<_>>(), seed)
        });
        let xs = function.graph.ids().filter(|&id| matches!(function.graph[id].op, Op::Input(_))).collect();
        let (y, arrays) = (function.outputs[0].value, arrays.collect());
        Bench { function, arrays }.check_orders(y, xs, orders, expression);
    }
}

#[test]
fn activations() {
    check("x: f32[5]", &["x.relu()", "x.leaky_relu()", "x.elu(0.5)", "x.sigmoid()", "x.silu()", "x.softplus(2.0)"]);
    check("x: f32[5]", &["x.log_sigmoid()", "x.gelu()", "x.gelu_tanh()", "x.exp().rsqrt()", "x.clamp(-0.5, 0.75)"]);
}

#[test]
fn rows() {
    check("x: f32[2, 3]", &["x.softmax(0)", "x.log_softmax(-1)", "x.logsumexp(1)", "x.std(1)", "x.vector_norm()"]);
    check("x: f32[2, 3], w: f32[3]", &["x.layer_norm(w, w)", "x.rms_norm(w)", "x.unsqueeze(0).group_norm(1) * w"]);
}

#[test]
fn losses() {
    check("x: f32[3, 3]", &["x.cross_entropy(arange(3))", "x.cross_entropy(arange(3), 1, label_smoothing = 0.25)"]);
    check("x: f32[4], target: f32[4]", &["x.binary_cross_entropy_with_logits(target)"]);
}

#[test]
fn rules_hold_for_the_third_order() {
    let gates = ["x.sigmoid()", "x.silu()", "x.softplus()", "x.log_sigmoid()", "x.gelu()", "x.gelu_tanh()", "x.elu()"];
    check_orders(3, "x: f32[2]", &gates);
    check_orders(3, "x: f32[3]", &["x.layer_norm()", "x.rms_norm()", "x.std()", "x.softmax(0)", "x.log_softmax(0)"]);
    check_orders(3, "x: f32[1, 3]", &["x.cross_entropy([1])", "x.binary_cross_entropy_with_logits(0.25)"]);
}

#[test]
fn options_known_at_run_time_have_gradients() {
    let norms = ["x.layer_norm(eps = e * e)", "(x * e).rms_norm(eps = e * e)", "x.group_norm(1, eps = e * e)"];
    check("x: f32[2, 3], e: f32", &norms);
    let others = ["x.cross_entropy([2, -100], label_smoothing = e)", "x.softplus(e)", "x.elu(e)", "x.leaky_relu(e)"];
    check("x: f32[2, 3], e: f32", &others);
}

#[test]
fn images() {
    check("x: f32[1, 2, 3, 2], w: f32[2, 2, 2, 1]", &["x.conv2d(w)", "x.conv2d(w, stride = 2, padding = 1)"]);
    check("x: f32[1, 2, 4, 1], w: f32[2, 1, 2, 1]", &["x.conv2d(w, dilation = 2, groups = 2)"]);
    check("x: f32[1, 1, 2, 2], w: f32[1, 2, 3, 1]", &["x.conv_transpose2d(w, stride = 2, padding = [1, 0])"]);
    check("x: f32[1, 1, 2, 2], w: f32[1, 1, 3, 2]", &["x.conv_transpose2d(w, stride = [2, 3], dilation = [3, 2])"]);
    check("x: f32[1, 1, 3, 4]", &["x.max_pool2d(2)", "x.max_pool2d(3, 2, 1)", "x.resize_bilinear([2, 3])"]);
}

#[test]
fn loops_on_data_branches_and_checkpoints() {
    let grow = "while_loop(x.abs(), |h| h.sum() < 4.0, |h| h + 0.5 * h.linear(w).sigmoid(), max = 9)";
    let branches = ["x.min() > -9.0", "x.min() > 9.0"]
        .map(|test| format!("cond({test}, || x.linear(w).sin(), || x * w[0].exp())"));
    let blocks = "checkpoint(|| checkpoint(|| x.linear(w).tanh()).linear(w).sin()) * x";
    let pieces = "scan(x, w.repeat([2, 1])[..3], |h, r| ((h.linear(w) + r).tanh(), h), checkpoint = 2).1";
    check("x: f32[2], w: f32[2, 2]", &[grow, &branches[0], &branches[1], blocks, pieces]);
    let rows = ["cond(x.sum() > 0.0, || x.sum().sqrt() * w[0], || x.linear(w))", grow, blocks]
        .map(|row| format!("vmap(xs, |x| {row})"));
    check("xs: f32[3, 2], w: f32[2, 2]", &rows.each_ref().map(String::as_str));
}

#[test]
fn a_loop_and_its_gradient_compile_to_one_size_of_program_at_any_length() {
    let body = "let (last, _) = scan(h, xs, |h, x| ((h.linear(w) + x).tanh(), ())); grad(last.sum(), (h, xs, w))";
    let [short, long] = [10, 10_000].map(|steps| {
        let function = elaborate(&format!("h: f32[8, 64], xs: f32[{steps}, 8, 64], w: f32[64, 64]"), body);
        let program = crate::compile(&function, &Options::default()).unwrap();
        let mut statements = 0;
        program.kernels.iter().for_each(|kernel| crate::kernel::walk(&kernel.body, &mut |_| statements += 1));
        let loops = program.plan.steps.iter().filter(|step| matches!(step, tensor_abi::Step::Repeat { .. })).count();
        [loops, function.graph.len(), program.launches.len(), statements]
    });
    assert_eq!(short, long);
    assert_eq!(short[0], 2, "one loop forward and one backward");
}
