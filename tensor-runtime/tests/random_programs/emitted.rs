//! Builds many functions through the macro at once, as a package of their own, and runs the oracle on each.

use std::path::Path;
use std::process::Command;

const MAIN: &str = r#"
fn main() {
    let sources = include_str!("programs.tensor").split("\n\n");
    let faults = sources.zip(functions()).filter_map(|(source, function)| {
        let fault = oracle::Oracle::new(source).and_then(|oracle| oracle.check_backend(function, tensor_dsl::Backend::Aot));
        Some(format!("{source}\n{}\n", fault.err()?))
    });
    assert_eq!(faults.inspect(|fault| println!("{fault}")).count(), 0);
}
"#;

/// Each of `sources` is one function.
pub fn check(sources: &[String]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let package = Path::new(env!("CARGO_TARGET_TMPDIR")).join("random");
    let write = |name: &str, text: String| std::fs::write(package.join(name), text).unwrap();
    std::fs::create_dir_all(package.join("src")).unwrap();
    let [ir, runtime] = ["tensor-ir", "tensor-runtime"].map(|name| format!("{name}.path = {:?}", root.join(name)));
    let dependencies = format!("tensor-dsl.path = {root:?}\n{ir}\ntensor-ir.features = ['verify']\n{runtime}");
    write(
        "Cargo.toml",
        format!("[workspace]\n[package]\nname = 'random'\nedition = '2024'\n[dependencies]\n{dependencies}\n"),
    );
    write("Cargo.lock", std::fs::read_to_string(root.join("Cargo.lock")).unwrap());
    write("src/oracle.rs", include_str!("oracle.rs").to_string());
    write("src/programs.tensor", sources.iter().map(|source| source.trim_end()).collect::<Vec<_>>().join("\n\n"));
    let names = sources.iter().filter_map(|source| Some(source.split_once("pub fn ")?.1.split_once('(')?.0));
    let functions: String = names.map(|name| format!("{name}_function(), ")).collect();
    let items = "#[expect(dead_code)]\nmod oracle;\ntensor_dsl::tensor! { #![aot] include!(\"src/programs.tensor\"); }";
    write(
        "src/main.rs",
        format!("{items}\nfn functions() -> Vec<&'static tensor_dsl::Function> {{ vec![{functions}] }}{MAIN}"),
    );
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--target-dir", "../.."]).args((!cfg!(debug_assertions)).then_some("--release"));
    assert!(cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").current_dir(&package).status().unwrap().success());
}
