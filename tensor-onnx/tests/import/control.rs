//! Branches, loops and functions.

use tensor_runtime::Tensor;

use crate::writer::{Graph, graph};
use crate::{assert_close, assert_has, counting, floats, import, refusal, run};

pub fn branch() -> Graph {
    graph("x: f32[N], flag: bool[] -> y", "y = If(flag)")
        .subgraph("then_branch", &graph("-> a", "a = Neg(x)"))
        .subgraph("else_branch", &graph("-> b", "b = Add(x, 1.0)"))
}

/// Doubles `x` until it passes 100.
pub fn open_loop() -> Graph {
    let body = graph("turn, on, a -> again, b", "b = Mul(a, 2.0); again = Less(b, 100.0)");
    graph("x: f32[] -> y", "y = Loop(, true, x)").subgraph("body", &body)
}

/// Its carry grows, so it is unrolled.
pub fn growing_loop() -> Graph {
    let body = graph("turn, on, a -> on, b", "b = Concat(a, x) axis=0");
    graph("x: f32[2] -> y", "y = Loop(2, , x)").subgraph("body", &body)
}

pub fn running_sums() -> Graph {
    let body = graph("total, row -> next, next", "next = Add(total, row)");
    graph("x: f32[T] -> y", "last, y = Scan(0.0, x) num_scan_inputs=1 scan_input_directions=[1]")
        .subgraph("body", &body)
}

pub fn calls() -> Graph {
    graph("x: f32[2] -> y", "a = local.Leak(x) slope=0.5; y = local.Leak(a) slope=2.0")
        .function("Leak", &graph("p -> q", "n = Neg(p); q = LeakyRelu(n) alpha=@slope"))
}

#[test]
fn if_becomes_cond() {
    let model = import(&branch());
    assert_has(model.source(), "cond(flag, ");
    assert_close(&run(&model, &[counting(&[2]), Tensor::scalar(true).into()]), &[2], &[0., -1.]);
    assert_close(&run(&model, &[counting(&[2]), Tensor::scalar(false).into()]), &[2], &[1., 2.]);
}

#[test]
fn loops_become_ours_or_are_unrolled() {
    let (open, sums) = (import(&open_loop()), import(&running_sums()));
    assert_has(open.source(), "while_loop(");
    assert_close(&run(&open, &[floats(&[], &[3.0])]), &[], &[192.0]);
    assert_has(sums.source(), "scan(");
    assert_close(&run(&sums, &[counting(&[4])]), &[4], &[3., 5., 6., 6.]);
    assert_close(&run(&import(&growing_loop()), &[counting(&[2])]), &[6], &[0., 1., 0., 1., 0., 1.]);
}

#[test]
fn functions_are_inlined_with_their_attributes() {
    assert_close(&run(&import(&calls()), &[floats(&[2], &[4.0, -4.0])]), &[2], &[2., -8.]);
}

#[test]
fn a_function_that_calls_itself_is_refused() {
    let endless = graph("x -> y", "y = local.F(x)").function("F", &graph("p -> q", "q = local.F(p)"));
    assert_has(&refusal(&endless), "nest more than 24 deep");
}
