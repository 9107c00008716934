//! Includes, modules in files, and files as people save them.

use std::sync::Arc;

use tensor_ir::elaborate::{Literal, Loader, Module, SourceFile};
use tensor_ir::evaluate::Element;

use crate::{accepted, call, mistakes, module, rendered};

struct Files<'a>(&'a [(&'a str, &'a str)]);

impl Loader for Files<'_> {
    fn load(&mut self, _: Option<&str>, path: &str) -> Result<SourceFile, String> {
        let found = self.0.iter().find(|(name, _)| *name == path.trim_start_matches("./"));
        let (name, text) = found.ok_or(format!("cannot read `{path}`"))?;
        Ok(SourceFile { key: (*name).into(), name: (*name).into(), text: (*text).into() })
    }

    fn variable(&mut self, name: &str) -> Result<String, String> {
        Ok(name.to_lowercase())
    }

    fn root_key(&self) -> Option<Arc<str>> {
        Some(self.0[0].0.into())
    }
}

fn from_files(files: &[(&str, &str)]) -> Module {
    Module::from_text(files[0].0, files[0].1, &mut Files(files))
}

fn results(module: &Module, name: &str) -> Vec<Element> {
    accepted(module);
    let function = module.function(name).unwrap().unwrap().function.unwrap();
    call(&function).unwrap().outputs.into_iter().flat_map(|output| output.elements).collect()
}

#[test]
fn a_file_sees_its_own_names_then_its_includes_then_the_library() {
    let module = from_files(&[
        (
            "root",
            r#"include!("a b"); include!(env!("DEEP")); const N: usize = 1; pub fn f() -> _ { (N, own(), relu(), M) }"#,
        ),
        ("a b", r#"include!("./deep"); include!("root"); const N: usize = 2; fn own() -> _ { N }"#),
        ("deep", "const M: usize = 4; fn relu() -> _ { 3 } pub fn g() {}"),
    ]);
    assert_eq!(results(&module, "f"), [1, 2, 3, 4].map(Element::Int));
    assert_eq!(module.function_names(), ["f", "g"], "a file included twice counts once");
}

#[test]
fn a_mistake_in_an_included_file_is_reported_there() {
    let module =
        from_files(&[("root", "include!(\"part\");\nconst N: usize = 1;"), ("part", "\npub fn f() -> _ { N }")]);
    let interface = module.interface();
    assert!(rendered(&module, &interface).starts_with("part:2:19: error: there is no `N` here"));
    let include = module.sources().included_by(interface.diagnostics[0].span.first).unwrap();
    assert_eq!(module.sources().location(include).to_string(), "root:1:10");
}

#[test]
fn a_file_that_two_mods_name_is_one_module() {
    let mut module = from_files(&[
        (
            "root",
            "mod a; #[path = \"other\"] mod b; pub use a::{f as renamed, open}; pub fn g() -> _ { b::size(a::make()) }",
        ),
        (
            "a.tensor",
            "mod shared; pub fn make() -> _ { shared::S { n: shared::N } } pub fn f() -> _ { 7 } pub fn open(x: Tensor) {}",
        ),
        ("other", "mod shared; include!(\"part\"); pub fn size(s: S) -> _ { s.n + M }"),
        ("part", "use crate::a::make; const M: usize = 10; type S = Same; use self::shared::S as Same; mod shared;"),
        ("shared.tensor", "\u{feff}#![module]\r\npub const N: usize = 1;\r\npub struct S { n: i64 }"),
    ]);
    assert_eq!(module.function_names(), ["g", "renamed"]);
    assert_eq!([results(&module, "g"), results(&module, "renamed")].concat(), [11, 7].map(Element::Int));
    module.set_constant("a::shared::N", Literal::Int(2)).unwrap();
    module.set_constant("b::M", Literal::Int(20)).unwrap();
    assert_eq!(results(&module, "g"), [Element::Int(22)]);
    assert!(module.set_constant("M", Literal::Int(0)).is_err());
}

#[test]
fn a_mistake_in_a_module_knows_the_call_that_led_there() {
    let module = from_files(&[
        ("root", "mod a;\npub fn f(x: f32[2]) -> _ { a::g(x) }"),
        ("a.tensor", "pub fn g(x: Tensor) -> _ { x.sum(3) }"),
    ]);
    let mistake = &module.interface().diagnostics[0];
    let places = [mistake.span, mistake.site.unwrap()].map(|span| module.sources().location(span.first).to_string());
    assert_eq!(places, ["a.tensor:1:30", "root:2:28"]);
}

#[test]
fn line_endings_marks_tabs_and_other_scripts_change_nothing() {
    let text = "\u{feff}// größe 大小\r\n/* a /* nested */\r\n comment */\r\n/// Docs.\r\npub fn f(größe: f32[2]) -> _ {\r\n\tgröße + 1.\r\n}";
    assert_eq!(results(&module(text), "f"), [1.0, 2.0].map(Element::Float));
    assert_eq!(accepted(&module(text)).functions[0].signature.docs, " Docs.");
    assert_eq!(
        mistakes(&text.replace("1.", "größe.sum(3)")),
        "model.tensor:6:16: error: in `sum`: axis 3 is out of range for the shape [2]\n \
         6 | \tgröße + größe.sum(3)\n   | \t              ^^^^^^\n"
    );
}

#[test]
fn what_cannot_be_split_into_tokens_is_refused_where_it_starts() {
    for (text, report) in [
        ("\n /* open", "2:2: error: this comment is never closed"),
        ("const A: _ = \"open", "1:14: error: this string is never closed"),
        ("const A: _ = \"\\q\";", "1:14: error: unknown escape `\\q`"),
        ("const A: _ = 'a';", "1:14: error: unexpected `'`"),
        ("const A: _ = 1 − 2;", "1:16: error: unexpected character `−`"),
        ("\0", "1:1: error: unexpected character `\\0`"),
        ("fn f() {\n g(1;\n}", "2:3: error: this `(` is never closed"),
        ("fn f() {\n g(1));\n}", "2:6: error: this `)` closes nothing"),
        ("fn f() {", "1:8: error: this `{` is never closed"),
        ("pub", "1:1: error: expected `fn`"),
    ] {
        assert!(mistakes(text).starts_with(&format!("model.tensor:{report}")), "{}", mistakes(text));
    }
    assert_eq!(mistakes(""), "");
}
