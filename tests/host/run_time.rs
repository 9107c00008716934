//! Source text compiled while the program runs.

use std::process::Command;
use std::{env, fs, thread};

use tensor_dsl::prelude::*;
use tensor_dsl::{DType, ErrorKind, Format, Function, Module, Stage, Tensors};

use crate::{RUN_TIME_BACKENDS, assert_refused, heap};

const STACK: &str = "
const LAYERS: usize = 1;
pub struct Stack<D> { layers: [Linear<D, D>; LAYERS] }
pub fn step(model: &mut Stack<D>, x: f32[B, D]) -> f32 {
    let mut y = x;
    for layer in model.layers { y = layer(y); }
    let loss = y.square().mean();
    sgd(model, grad(loss, model), lr = 0.1);
    loss
}";

const TAIL: &str = "pub fn tail(x: f32[N], skipped: usize) -> (f32, f32[N - skipped]) { (x.sum(), x[skipped..]) }";

fn tail_arguments(count: usize, skipped: usize) -> Tensors {
    let mut arguments = Tensors::from_iter([("x", Tensor::<f32>::arange(count))]);
    arguments.insert_size("skipped", skipped);
    arguments
}

fn tail() -> Function {
    Module::parse(TAIL).unwrap().function("tail").unwrap()
}

#[test]
fn constants_shape_the_model_which_then_trains() {
    let mut module = Module::parse(STACK).unwrap();
    module.set_const("LAYERS", 3).unwrap();
    let step = module.function("step").unwrap();
    let [model, x] = &step.arguments().unwrap()[..] else { panic!("there are two arguments") };
    assert_eq!((model.mutable, model.is_struct, model.leaves.len()), (true, true, 6));
    assert_eq!((model.leaves[5].path.as_str(), x.leaves[0].dtype), ("model.layers.2.bias", DType::F32));
    assert_eq!(x.leaves[0].shape, ["B", "D"]);

    let mut arguments = Tensors::new();
    assert_refused(step.init("model", &mut arguments, &mut Rng::seed(0)), ErrorKind::Name, &["`D`"]);
    arguments.insert("x", Tensor::<f32>::ones([2, 4]));
    assert_refused(step.call(&mut arguments), ErrorKind::Name, &["missing `model.layers.0.weight`"]);
    step.init("model", &mut arguments, &mut Rng::seed(0)).unwrap();
    let losses = [(); 20].map(|()| step.call(&mut arguments).unwrap().tensor::<f32>("out").unwrap().item());
    assert!(losses[19] < losses[0] / 10.0, "{losses:?}");
}

#[test]
fn mistakes_are_values() {
    assert_refused(Module::parse("pub fn f( {"), ErrorKind::Compile, &["<source>:1:"]);
    let mut module = Module::parse("pub fn f(a: f32[2], b: f32[3]) -> _ {\n a + b }").unwrap();
    assert_refused(module.function("f"), ErrorKind::Compile, &["<source>:2:", "[2]", "[3]"]);
    assert_refused(module.check(), ErrorKind::Compile, &["<source>:2:"]);
    assert_refused(module.function("g"), ErrorKind::Name, &["`pub fn g`", "`f`"]);
    assert_refused(module.set_const("N", 1), ErrorKind::Name, &["N"]);
    assert_refused(Module::open("no such file.tensor"), ErrorKind::Io, &["no such file.tensor"]);
    let mut arguments = tail_arguments(3, 1);
    arguments.insert("x", Tensor::<i32>::arange(3));
    assert_refused(tail().call(&mut arguments), ErrorKind::Type, &["`x`", "f32", "i32"]);
    let outcome = tail().call_into(&mut Executor::new().backend(Backend::Aot), &mut arguments, &mut Tensors::new());
    assert_refused(outcome, ErrorKind::Backend, &["no emitted kernels"]);
}

#[test]
fn includes_are_relative_to_their_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("my parts")).unwrap();
    fs::write(folder.path().join("main.tensor"), "include!(\"my parts/a.tensor\");\npub fn f() -> f32 { K }").unwrap();
    fs::write(folder.path().join("my parts/a.tensor"), "include!(\"b.tensor\"); include!(\"../main.tensor\");")
        .unwrap();
    fs::write(folder.path().join("my parts/b.tensor"), "const K: f32 = 7.0;").unwrap();
    let f = Module::open(folder.path().join("main.tensor")).unwrap().function("f").unwrap();
    assert_eq!(f.call(&mut Tensors::new()).unwrap().tensor::<f32>("out").unwrap().item(), 7.0);
}

#[test]
fn a_specialised_function_refuses_other_sizes() {
    let fixed = tail().specialize(&[("N", 4), ("skipped", 1)]).unwrap();
    assert_eq!(fixed.call(&mut tail_arguments(4, 1)).unwrap(), tail().call(&mut tail_arguments(4, 1)).unwrap());
    assert_refused(fixed.call(&mut tail_arguments(5, 1)), ErrorKind::Shape, &["5"]);
    assert_refused(fixed.call(&mut tail_arguments(4, 2)), ErrorKind::Shape, &["skipped"]);
    assert_refused(tail().specialize(&[("M", 4)]), ErrorKind::Name, &["`M`"]);
    assert!(fixed.dump(Stage::Optimized, Format::Text).unwrap().contains("f32[3]"));
}

#[test]
fn one_function_serves_every_size_on_four_threads() {
    for &backend in RUN_TIME_BACKENDS {
        let tail = tail();
        let check = || {
            let (mut executor, mut results) = (Executor::new().backend(backend), Tensors::new());
            for count in 1..40 {
                tail.call_into(&mut executor, &mut tail_arguments(count, count - 1), &mut results).unwrap();
                assert_eq!(results.tensor::<f32>("out.0").unwrap().item(), (count * (count - 1) / 2) as f32);
                assert_eq!(results.tensor::<f32>("out.1").unwrap().as_slice(), [(count - 1) as f32]);
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(check))));
    }
}

/// The compiler allocates on threads of its own, so this counts all threads, in a process that runs no other test.
#[test]
fn dropping_functions_leaves_the_heap_flat() {
    const ALONE: &str = "TENSOR_TEST_ALONE";
    if env::var_os(ALONE).is_none() {
        let mut command = Command::new(env::current_exe().unwrap());
        let report = command.arg("dropping_functions").env(ALONE, "1").output().unwrap().stdout;
        let report = String::from_utf8_lossy(&report);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    for &backend in RUN_TIME_BACKENDS {
        let (mut executor, mut results) = (Executor::new().backend(backend).threads(1), Tensors::new());
        let mut round =
            || (0..20).for_each(|_| tail().call_into(&mut executor, &mut tail_arguments(3, 1), &mut results).unwrap());
        round();
        assert_eq!(heap::left_by(round), 0);
    }
}
