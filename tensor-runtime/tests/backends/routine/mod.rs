//! A routine that the product does not have, added with one file for the compiler and one for the CPU's backends.
//!
//! Each test holds it to the same program written with ordinary operators. All numbers are small and exact.

pub mod cpu;
mod description;

use tensor_ir::gpu::{self, Dialect};
use tensor_ir::options::Options;
use tensor_ir::{elaborate, emit};
use tensor_runtime::emitted::simd::Isa;
use tensor_runtime::emitted::{Code, Task, per_isa};
use tensor_runtime::{AnyTensor, Backend, Error, Executor, Function, Module, Tensor, Tensors};

use crate::{call, function};

const PLAIN: &str = "fn weigh(x: Tensor, w: Tensor, scale: f32) -> (Tensor, Tensor) {
    (scale * x * w, (scale * x * w).sum(1))
}";

fn source(result: &str, body: &str) -> String {
    format!("pub fn f(x: f32[R, C], w: f32[C]) -> {result} {{ {body} }}")
}

fn with_routine(text: &str) -> Result<Function, Error> {
    let mut module = Module::parse(text)?;
    module.add_routine(description::WEIGH);
    module.function("f")
}

fn graph(text: &str) -> tensor_ir::graph::Function {
    let mut module = elaborate::Module::from_text("f.tensor", text, &mut elaborate::NoFiles);
    module.add_routine(description::WEIGH);
    module.function("f").unwrap().unwrap().function.unwrap()
}

fn run(function: &Function, executor: &mut Executor, [rows, columns]: [usize; 2]) -> Vec<(String, AnyTensor)> {
    let x = Tensor::from_fn([rows, columns], |at| (at % 7) as f32 - 2.0);
    let w = Tensor::from_fn([columns], |at| at as f32 + 1.0);
    let results: Tensors = call(function, executor, &[("x", x.into()), ("w", w.into())]);
    results.iter().map(|(name, tensor)| (name.to_string(), tensor.clone())).collect()
}

/// The CPU's code must weigh `rows` rows when `x` is `[3, 5]`. Every other backend runs the decomposition.
fn check(result: &str, body: &str, rows: usize) {
    let text = source(result, body);
    let (routine, plain) = (with_routine(&text).unwrap(), function(&format!("{PLAIN} {text}")));
    let agrees = |mut executor: Executor, rows: usize| {
        for shape in [[0, 2], [2, 0], [1, 1], [3, 5]] {
            cpu::ROWS.set(0);
            assert_eq!(run(&routine, &mut executor, shape), run(&plain, &mut Executor::new(), shape), "{body}");
        }
        assert_eq!(cpu::ROWS.get(), rows, "{body}");
    };
    for backend in crate::backends() {
        let executor = Executor::new().backend(backend);
        // SAFETY: this is the function that the routine describes.
        unsafe { routine.link_routines(&executor, &[("weigh", per_isa!(cpu::weigh))]) }.unwrap();
        agrees(executor, if backend.is_gpu() { 0 } else { rows });
    }
    #[cfg(feature = "device")]
    {
        let interpreter = crate::interpreter::Interpreter { limits: Default::default(), memory: 1 << 20 };
        agrees(Executor::new().device(tensor_runtime::device::Device::new(interpreter)), 0);
    }
}

#[test]
fn it_gives_each_of_its_results() {
    check("(f32[R, C], f32[R])", "weigh(x + 1.0, w, 0.5)", 3);
    check("f32[R]", "weigh(x, w, 0.5).1 + 1.0", 3);
}

#[test]
fn only_calls_with_equal_options_are_merged() {
    check("f32[R]", "weigh(x, w, 0.5).1 + weigh(x, w, 0.5).1 + weigh(x, w, 2.0).1", 2 * 3);
}

#[test]
fn only_an_operand_in_a_layout_that_it_refuses_is_copied() {
    for (body, launches) in [("weigh(x.flip(1), w, 2.0).0", 1), ("weigh(x, w.flip(0), 2.0).0", 2)] {
        check("f32[R, C]", body, 3);
        let program = tensor_ir::compile(&graph(&source("f32[R, C]", body)), &Options::default()).unwrap();
        assert_eq!(program.launches.len(), launches, "{body}");
    }
}

#[test]
fn its_gradient_is_its_own_rule_or_else_that_of_its_decomposition() {
    let gradients = "(f32[R, C], f32[C])";
    check(gradients, "grad(weigh(x, w, 0.5).0.square().sum(), (x, w))", 3 + 3 + 5);
    check(gradients, "grad(weigh(x, w, 0.5).1.square().sum(), (x, w))", 3);
    // The inner gradient calls the routine as the forward pass did, so each order takes one call.
    check("f32[C]", "grad(grad((weigh(x, w, 0.5).0 * x).sum(), x).square().sum(), w)", 3 + 5);
}

#[test]
fn vmap_makes_one_call_or_else_maps_its_decomposition() {
    check("f32[2, R]", "vmap(stack([x, x + 1.0]), |each| weigh(each, w, 0.5).1)", 2 * 3);
    check("f32[R, R]", "vmap(x, |row| weigh(x, row, 0.5).1)", 0);
}

#[test]
fn it_is_called_in_each_step_of_a_loop() {
    check("f32[R, C]", "scan(x, x, |carry, row| (weigh(carry, row, 0.5).0, ())).0", 3 * 3);
}

#[test]
fn a_gpu_is_given_its_decomposition() {
    let listing = gpu::listing(&graph(&source("f32[R]", "weigh(x, w, 0.375).1")), &Options::default(), Dialect::Wgsl);
    assert!(listing.unwrap().contains("0.375"));
}

#[test]
fn mistakes_are_errors() {
    let refusal = |body| with_routine(&source("f32[R]", body)).err().unwrap().to_string();
    assert!(refusal("weigh(x, x, 1.0).1").contains("a weight for each column"));
    assert!(refusal("weigh(x, w).1").contains("takes one scale"));
    assert!(refusal("weigh(x, w, (1, 2)).1").contains("takes tensors, sizes and constants"));

    let f = with_routine(&source("f32[R]", "weigh(x, w, 1.0).1")).unwrap();
    // SAFETY: there is no function to be wrong.
    let unlinked = unsafe { f.link_routines(&Executor::new().backend(Backend::Eager), &[]) };
    assert!(unlinked.unwrap_err().to_string().contains("`weigh` has no code for the CPU"));
}

/// What the compiler emits for the next test, built as the macro's output is.
#[allow(warnings, clippy::all)]
mod emitted {
    mod rt {
        pub use tensor_runtime::emitted::*;

        pub(crate) use crate::routine::cpu as routines;
    }

    include!("emitted.rs.in");
}

struct Emitted;

impl Code for Emitted {
    unsafe fn body(&self, kernel: usize, arguments: *const usize, task: &Task) {
        // SAFETY: the caller passes what the kernel takes.
        unsafe { emitted::KERNELS[kernel].body.unwrap().get(Isa::detect())(arguments, task) }
    }

    unsafe fn finish(&self, _: usize, _: *const usize, _: &Task) {
        unreachable!("no kernel of this program has a finish")
    }
}

#[test]
fn emitted_rust_calls_it() {
    let text = source("f32[R]", "weigh(x, w, 0.5).1 + 1.0");
    let snapshot = expect_test::expect_file!["emitted.rs.in"];
    snapshot.assert_eq(&emit::rust(&tensor_ir::compile(&graph(&text), &Options::default()).unwrap()));

    let (f, mut executor) = (with_routine(&text).unwrap(), Executor::new().backend(Backend::Aot));
    let build = |source: &str| {
        assert_eq!(source, include_str!("emitted.rs.in"), "build the tests again");
        Ok::<Box<dyn Code>, Error>(Box::new(Emitted))
    };
    // SAFETY: `build` has checked that these kernels are those of the source.
    unsafe { f.link(&executor, build) }.unwrap();
    cpu::ROWS.set(0);
    let plain = function(&format!("{PLAIN} {text}"));
    assert_eq!(run(&f, &mut executor, [3, 5]), run(&plain, &mut Executor::new(), [3, 5]));
    assert_eq!(cpu::ROWS.get(), 3);
}
