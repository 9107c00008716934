//! The formatter: its layout, and that it keeps what the repository's sources mean however they are spaced.

use std::fs;
use std::path::{Path, PathBuf};

use tensor_editor::files::gather;
use tensor_editor::{format_file, format_rust, format_tensor};
use tensor_ir::elaborate::{Loader, Module, SourceFile};
use tensor_ir::syntax::pieces;

#[track_caller]
fn formatted(text: &str) -> String {
    let once = format_tensor("test.tensor", text).unwrap_or_else(|message| panic!("{message}\n{text}"));
    assert_eq!(format_tensor("test.tensor", &once).unwrap(), once, "a second run changed it");
    once
}

fn words(text: &str) -> Vec<&str> {
    let pieces = pieces(text).unwrap().into_iter().map(|(range, _)| text[range].trim());
    pieces.filter(|piece| !piece.is_empty()).collect()
}

const TIDY: &str = include_str!("tidy.tensor");

#[test]
fn a_tidy_source_stays_as_it_is() {
    assert_eq!(formatted(TIDY), TIDY);
}

#[test]
fn an_untidy_source_gets_the_same_layout() {
    assert_eq!(formatted(include_str!("untidy.txt")), TIDY);
}

#[test]
fn line_endings_and_a_byte_order_mark_are_kept() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(formatted(&windows(include_str!("untidy.txt"))), windows(TIDY));
    assert_eq!(["", " \n\n", "\n// alone"].map(formatted), ["", "", "// alone\n"]);
}

#[test]
fn a_syntax_error_is_reported_at_its_place() {
    let error = format_tensor("m.tensor", "fn f() {\n    let x = ;\n}").unwrap_err();
    assert!(error.starts_with("m.tensor:2:13: error: expected an expression"), "{error}");
    let error = format_rust("m.rs", "fn main() {}\n\n/* é */ tensor! { fn f(x) {} }").unwrap_err();
    assert!(error.starts_with("m.rs:3:25: error: expected `:`"), "{error}");
    let deep = format!("fn f(g: Fn{}{}) {{}}", "(".repeat(100_000), ")".repeat(100_000));
    assert!(format_tensor("m.tensor", &deep).is_err());
}

#[test]
fn only_the_blocks_of_a_rust_file_change() {
    let rust = |first: &str, second: &str| {
        let others = r##"const  TEXT: &str = r#"tensor! { fn  a(){} }"#; // tensor! { fn  b(){} }
macro_rules! make { ($name:ident) => { tensor! { fn  $name(){} } }; }
#[rustfmt::skip]
tensor_dsl::tensor! { fn  c(){} }
fn é<'a>(_: &'a u8) -> char { '{' }
"##;
        format!("\u{feff}{others}mod inner {{\n    tensor! {first}\n}}\ntensor_dsl::tensor!{second};\n")
    };
    let untidy = rust("{#![aot]\nconst N:usize=2; fn f(x:f32[N])->_{\nx}}", "( fn  g(){} )");
    let first = "{\n        #![aot]\n        const N: usize = 2;\n        fn f(x: f32[N]) -> _ {\n            x\n        }\n    }";
    assert_eq!(format_rust("m.rs", &untidy).unwrap(), rust(first, "(fn g() {})"));
}

/// Each source file of the repository that has this extension, with its text.
fn repository(extension: &str) -> Vec<(PathBuf, String)> {
    let mut paths = Vec::new();
    gather(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap(), &mut paths).unwrap();
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    assert!(paths.len() > 50);
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn the_repository_is_formatted() {
    let mut files = [repository("tensor"), repository("rs")].concat();
    files.retain(|(path, text)| format_file(path.to_str().unwrap(), text).as_ref() != Ok(text));
    let untidy: Vec<_> = files.into_iter().map(|(path, _)| path).collect();
    assert!(untidy.is_empty(), "run `cargo run -p tensor-cli -- fmt`: {untidy:#?}");
}

/// Changes each run of blanks, and adds some around brackets and commas. `choose` picks among that many ways.
fn scrambled(text: &str, choose: &mut dyn FnMut(usize) -> usize) -> String {
    const BLANKS: [&str; 12] = [" ", " ", " ", " ", " ", " ", "   ", "\t", "\n", "\n\n\n", " /* a */ ", " // b\n"];
    let mut result = String::new();
    for (range, _) in pieces(text).unwrap() {
        match &text[range] {
            piece if piece.trim().is_empty() => result += BLANKS[choose(BLANKS.len())],
            piece if piece.starts_with("//") => result.extend([piece, "\n"]),
            piece if "([{,;".contains(piece) && choose(4) == 0 => result.extend([piece, BLANKS[choose(BLANKS.len())]]),
            piece if ")]},;".contains(piece) && choose(4) == 0 => result.extend([BLANKS[choose(BLANKS.len())], piece]),
            piece => result += piece,
        }
    }
    result
}

#[test]
fn any_spacing_of_the_repository_keeps_its_tokens_and_comments() {
    let mut state = 1u64;
    let mut random = |count: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % count
    };
    for (path, text) in repository("tensor") {
        // With every blank a single space, each item is one long line that has to be wrapped.
        for text in [scrambled(&text, &mut |_| 1), scrambled(&text, &mut random)] {
            assert!(words(&formatted(&text)) == words(&text), "{}", path.display());
        }
    }
}

/// Reads includes from one folder.
struct Folder<'a>(&'a Path);

impl Loader for Folder<'_> {
    fn load(&mut self, _: Option<&str>, path: &str) -> Result<SourceFile, String> {
        let text = fs::read_to_string(self.0.join(path)).map_err(|error| error.to_string())?;
        Ok(SourceFile { key: path.into(), name: path.into(), text: text.into() })
    }

    fn variable(&mut self, name: &str) -> Result<String, String> {
        Err(format!("`{name}` is not set"))
    }
}

/// Each function's nodes, without the places that they came from.
fn graphs(path: &Path, text: &str) -> Vec<String> {
    let interface = Module::from_text("test.tensor", text, &mut Folder(path.parent().unwrap())).interface();
    let functions = interface.functions.iter().filter_map(|entry| entry.function.as_ref().ok());
    let nodes = |function: &tensor_ir::graph::Function| {
        let nodes = function.graph.ids().map(|id| &function.graph[id]);
        let nodes: Vec<_> = nodes.map(|node| (&node.op, &node.inputs, node.dtype, &node.shape)).collect();
        format!("{} {nodes:?} {:?}", function.name, function.outputs)
    };
    functions.map(nodes).collect()
}

#[test]
fn formatting_the_repository_leaves_each_graph_the_same() {
    let mut compared = 0;
    for (path, text) in repository("tensor") {
        let before = graphs(&path, &text);
        assert!(graphs(&path, &formatted(&scrambled(&text, &mut |_| 1))) == before, "{}", path.display());
        compared += before.len();
    }
    assert!(compared > 500, "only {compared} graphs");
}
