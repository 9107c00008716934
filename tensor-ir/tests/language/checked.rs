//! The checked mode passes what the compiler makes, and finds each kind of fault that is put into a program.

use tensor_ir::checked;
use tensor_ir::dim::Dim;
use tensor_ir::graph::Op;
use tensor_ir::kernel::{Expr, Stmt, Sweep, TASK_INDEX};
use tensor_ir::options::{Options, Target};
use tensor_ir::program::Program;

use crate::{SYMBOL, accepted, arguments, call, cases, module};

#[test]
fn accepted_programs_keep_the_rules_fused_and_unfused() {
    for (_, text) in cases("accepted") {
        for function in accepted(&module(&text)).functions.into_iter().map(|entry| entry.function.unwrap()) {
            let ((inputs, given), exact) = (arguments(&function, SYMBOL), call(&function).unwrap());
            let mut all = vec![Options::default(), Options::eager()];
            // A user's own backend is given the routines' decompositions.
            if function.graph.ids().any(|id| matches!(function.graph[id].op, Op::Call(_))) {
                all.push(Options { target: Target { calls_routines: false, ..Target::CPU }, ..Options::default() });
            }
            for options in all {
                let program = tensor_ir::compile(&function, &options).unwrap();
                let found = checked::run(&program, &inputs, &given);
                let found = found.unwrap_or_else(|fault| panic!("{}: {fault}", function.name));
                for (found, exact) in found.outputs.iter().zip(&exact.outputs) {
                    let mut pairs = found.elements.iter().zip(&exact.elements).map(|(a, b)| (a.float(), b.float()));
                    // Some take the sines of hundreds, which `f32` knows to four digits.
                    let near = |(a, b): (f64, f64)| {
                        a == b || a.is_nan() && b.is_nan() || (a - b).abs() < 1e-3 * (1.0 + b.abs())
                    };
                    assert_eq!(found.shape, exact.shape, "{}", function.name);
                    assert_eq!(pairs.find(|&pair| !near(pair)), None, "{}", function.name);
                }
            }
        }
    }
}

#[test]
fn a_product_reads_through_a_long_chain_of_views() {
    let text = "pub fn f(x: f32[5, 7]) -> _ {
        let y = (0..100).fold(x, |y, _| y.transpose(0, 1).reshape([5, 7]));
        y.matmul(x.transpose(0, 1))
    }";
    let function = accepted(&module(text)).functions.remove(0).function.unwrap();
    let program = tensor_ir::compile(&function, &Options::default()).unwrap();
    let found = checked::run(&program, &arguments(&function, SYMBOL).0, &[]).unwrap();
    // The sums are of small whole numbers, so they are exact.
    assert_eq!(found.outputs[0].elements, call(&function).unwrap().outputs[0].elements);
}

/// What the checked mode says of `*x += y` in two tasks, once `damage` has changed its one sweep.
fn fault(damage: impl Fn(&mut Sweep)) -> String {
    let text = "pub fn f(x: &mut f32[16384], y: f32[16384]) -> _ { *x += y; -y }";
    let function = accepted(&module(text)).functions.remove(0).function.unwrap();
    let mut program: Program = tensor_ir::compile(&function, &Options::default()).unwrap();
    let [kernel] = &mut program.kernels[..] else { panic!("it is one kernel") };
    let Some(Stmt::Sweep(sweep)) = kernel.body.last_mut() else { panic!("it ends in a sweep") };
    damage(sweep);
    checked::run(&program, &arguments(&function, SYMBOL).0, &[]).err().unwrap_or_default()
}

/// Changes the index of the first load, which is of `x`.
fn moving_a_load(to: impl Fn(&Dim, Dim) -> Dim) -> String {
    fault(|sweep| {
        let Stmt::Let(_, Expr::Load(_, index)) = &mut sweep.body[0] else { panic!("it begins with a load") };
        *index = to(index, sweep.var.into());
    })
}

#[test]
fn each_kind_of_fault_is_named() {
    let into_y = |sweep: &mut Sweep| {
        let Stmt::Let(value, Expr::Load(y, index)) = sweep.body[1].clone() else { panic!("it loads `y` second") };
        sweep.body.push(Stmt::Store(y, index, value));
    };
    assert_eq!(fault(|_| ()), "");
    for (found, words) in [
        (moving_a_load(|index, _| index + 16384), "reads f32 at byte 65536 of Leaf(0), outside 0..65536"),
        (moving_a_load(|index, _| index - 1), "reads f32 at byte -4"),
        (moving_a_load(|_, column| column), "one task writes byte 0 of Leaf(0) while another uses it"),
        (moving_a_load(|_, _| Dim::from(TASK_INDEX) * 8192), "one iteration of a sweep writes byte 0"),
        (fault(|sweep| sweep.length = &sweep.length - 1), "no f32 has been written"),
        (fault(into_y), "only to be read"),
    ] {
        assert!(found.contains(words), "{found:?} lacks {words:?}");
    }
}
