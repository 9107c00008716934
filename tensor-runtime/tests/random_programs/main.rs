//! Random programs, run in the checked mode and on each backend, against the `f64` evaluator.
//!
//! `RANDOM_PROGRAMS=FIRST..END` picks the seeds, and `RANDOM_EMITTED` likewise those to build through the macro.
//! A program that fails is shrunk and printed; once the fault is mended it
//! goes into `found.tensor`.

mod builder;
mod emitted;
mod gpu;
mod operators;
mod oracle;
mod program;

use std::ops::Range;
use std::panic::{UnwindSafe, catch_unwind};

use tensor_ir::options::Options;
use tensor_runtime::{Backend, Executor, Module, Pass};

use oracle::Oracle;
use program::Program;

const BACKENDS: &[Backend] = if cfg!(feature = "jit") { &[Backend::Eager, Backend::Jit] } else { &[Backend::Eager] };

fn seeds(variable: &str) -> Option<Range<u64>> {
    let text = std::env::var(variable).ok()?;
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    Some(range.unwrap_or_else(|| panic!("{variable} must be a range, such as 0..1000")))
}

fn found() -> impl Iterator<Item = &'static str> {
    include_str!("found.tensor").split("\n\n").filter(|part| part.starts_with("// sizes:"))
}

fn check(source: &str) -> Result<(), String> {
    let run = || {
        let oracle = Oracle::new(source)?;
        let module = Module::parse(source).map_err(|error| error.to_string())?;
        let function = module.function(&module.function_names()[0]).map_err(|error| error.to_string())?;
        let pass = Pass::ALL[oracle::hash(function.name()) as usize % Pass::ALL.len()];
        // First, so that a bad index is named before any backend trusts it. Small tasks divide even small tensors.
        let mut small_tasks = Options::default();
        small_tasks.target.task_elements = 64;
        let without = Options { disabled: vec![pass], ..Options::default() };
        for options in [Options::default(), small_tasks, Options::eager(), without] {
            oracle.check_kernels(&options).map_err(|fault| format!("checked, with {options:?}: {fault}"))?;
        }
        BACKENDS.iter().try_for_each(|&backend| oracle.check_backend(&function, backend))?;
        let executor = Executor::new().backend(BACKENDS[BACKENDS.len() - 1]).without(pass);
        oracle.check(&function, executor).map(drop).map_err(|fault| format!("without {}: {fault}", pass.name()))
    };
    without_panic(run)
}

fn without_panic(run: impl FnOnce() -> Result<(), String> + UnwindSafe) -> Result<(), String> {
    catch_unwind(run).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("panic: {}", message.unwrap_or_default()))
    })
}

/// The simplest program near `program` that fails in the same way, and its fault.
fn shrink(mut program: Program, mut fault: String) -> String {
    let kind = |fault: &str| fault.chars().take_while(char::is_ascii_alphabetic).collect::<String>();
    while let Some(found) = program.simpler().into_iter().find_map(|simpler| {
        let own = check(&simpler.source()).err().filter(|own| kind(own) == kind(&fault))?;
        Some((simpler, own))
    }) {
        (program, fault) = found;
    }
    format!("{}{fault}\n", program.source())
}

#[test]
fn random_programs_agree_with_the_evaluator() {
    let failed = seeds("RANDOM_PROGRAMS").unwrap_or(0..60).filter(|&seed| {
        let program = builder::generate(seed);
        check(&program.source()).map_err(|fault| println!("{}", shrink(program, fault))).is_err()
    });
    assert_eq!(failed.take(20).collect::<Vec<_>>(), [0; 0], "these seeds fail");
}

#[test]
#[ignore = "it builds a package with cargo"]
fn random_programs_agree_as_emitted_rust() {
    let random = seeds("RANDOM_EMITTED").unwrap_or(0..20).map(|seed| builder::generate(seed).source());
    // The package would build `faer` once more. The conformance cases call it from emitted code.
    let random = random.filter(|source| !Oracle::new(source).is_ok_and(|oracle| oracle.needs_a_feature()));
    emitted::check(&random.chain(found().map(String::from)).collect::<Vec<_>>());
}

#[test]
fn programs_that_once_failed_agree_with_the_evaluator() {
    for source in found() {
        assert_eq!(check(source), Ok(()), "{source}");
    }
}
