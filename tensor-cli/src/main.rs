//! The `tensor` command: checks, shows, runs and times the functions of a `.tensor` file.

mod agreement;
mod aot;
mod bench;
mod fmt;
mod inputs;
mod onnx;
mod program;
mod run;
mod usage;

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tensor_runtime::device::Device;
use tensor_runtime::{Backend, Error, ErrorKind, Executor, Module, Tensors};
use usage::Command;

/// An error in a program or an input.
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let Err(error) = execute(Command::parse().checked()) else { return ExitCode::SUCCESS };
    // A mistake in the source says `error:` itself, after its place.
    let placed = error.downcast_ref::<Error>().is_some_and(|error| error.kind() == ErrorKind::Compile);
    let _ = writeln!(io::stderr(), "{}{error}", if placed { "" } else { "error: " });
    ExitCode::FAILURE
}

fn execute(command: Command) -> Result {
    match command {
        Command::Check(source) => check(&source.open()?),
        Command::Dump { function, stage, format, sizes } => {
            let executor = function.configure(Executor::new());
            let text = if function.is_onnx() {
                // The import fixes the sizes.
                executor.dump(function.open_onnx(&sizes, &Tensors::new())?.function(), stage, format)?
            } else {
                executor.dump_at(&function.open(&sizes)?, stage, format, &usage::borrowed(&sizes))?
            };
            print(text.trim_end())
        }
        Command::Run(run) => run::run(&run),
        Command::Bench(bench) => bench::bench(&bench),
        Command::Import(import) => onnx::import(&import),
        Command::Fmt { paths, check } => fmt::fmt(&paths, check),
        Command::Lsp { stdio: _ } => tensor_editor::serve_stdio(),
        Command::Devices => devices(),
    }
}

fn check(module: &Module) -> Result {
    warn(&module.warnings());
    Ok(module.check()?)
}

fn warn<'a>(warnings: impl IntoIterator<Item = &'a String>) {
    let mut seen = HashSet::new();
    for warning in warnings.into_iter().filter(|&warning| seen.insert(warning)) {
        let _ = write!(io::stderr(), "{warning}");
    }
}

/// Each GPU backend's devices, numbered as `TENSOR_DEVICE` takes them, or why it has none.
fn devices() -> Result {
    for &backend in Backend::ALL.iter().filter(|backend| backend.is_gpu()) {
        match Device::list(backend) {
            Ok(names) => {
                (0..).zip(names).try_for_each(|(number, name)| print(format!("{backend:5} {number}  {name}")))?
            }
            Err(error) => print(format!("{backend:5} -  {error}"))?,
        }
    }
    Ok(())
}

/// Writes a line to standard output. A reader that has gone away, as `head` does, is no error.
fn print(text: impl Display) -> Result {
    let mut out = io::BufWriter::new(io::stdout());
    match writeln!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(format!("cannot print: {error}").into()),
        _ => Ok(()),
    }
}
