//! A program as the body of a Rust module, in which `rt` names the runtime's support for emitted code.

mod kernel;
mod operators;
mod plan;

use std::fmt::Write;

use crate::kernel::Stmt;
use crate::program::{Program, kind_in_words};

/// Defines `PLAN`, and `KERNELS` with each kernel compiled for each instruction set.
pub fn rust(program: &Program) -> String {
    let mut text = String::from("use rt::simd::{Simd, Task};\n");
    let mut table = String::new();
    let mut described = vec![None; program.kernels.len()];
    for launch in program.launches.iter().rev() {
        described[launch.kernel] = Some(launch);
    }
    for (number, (code, launch)) in program.kernels.iter().zip(described).enumerate() {
        let (kind, names) = launch.map_or(("kernel", &[][..]), |launch| (launch.kind, &launch.arguments));
        let mut define = |block: &[Stmt], suffix: &str| {
            if block.is_empty() {
                return "None".to_string();
            }
            let name = format!("kernel_{number}_{}{suffix}", identifier(kind_in_words(kind)));
            text += &kernel::function(&name, code, block, names);
            format!("Some(rt::per_isa!({name}))")
        };
        let body = match program.routines[number] {
            Some(function) if let Some((feature, name)) = function.split_once("::") => {
                format!("rt::{feature}!({name})")
            }
            Some(function) => format!("Some(rt::per_isa!(rt::routines::{function}))"),
            None => define(&code.body, ""),
        };
        let finish = define(&code.finish, "_finish");
        let _ = writeln!(table, "    rt::KernelCode {{ body: {body}, finish: {finish} }},");
    }
    let _ = write!(text, "\npub static KERNELS: &[rt::KernelCode] = &[\n{table}];\n\n{}", plan::statics(&program.plan));
    text
}

/// A user's name with all but ASCII letters and digits made underscores.
fn identifier(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}
