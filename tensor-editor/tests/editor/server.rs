//! The language server, driven over its protocol.

use lsp_server::ErrorCode;
use serde_json::{Value, json};

use crate::client::Client;

const MAIN: &str = "main.tensor";
const LAYERS: &str = "layers.tensor";

const MAIN_TEXT: &str = "mod layers;
include!(\"more/sizes.tensor\");
use layers::{Mlp, swish as gate};

pub struct Model {
    wide: Mlp<WIDTH>,
    narrow: Mlp<2>,
}

pub fn run(model: &Model, x: f32[B, WIDTH]) -> f32[B] {
    /* 𝒳 é */ let hidden = model.wide(x).gate();
    let mut hidden = model.narrow.forward(hidden[.., ..2]);
    for _ in 0..2 {
        hidden = vmap(hidden, |row| layers::swish(row));
    }
    hidden.sum(axis = 1) / B
}
";

/// It makes no sense alone: its `pub fn`s are open, and it names the module above it.
const LAYERS_TEXT: &str = "use super::GROWTH;

pub struct Mlp<D> {
    /// Widens.
    up: Linear<D, GROWTH * D>,
    down: Linear<GROWTH * D, D>,
}

impl<D> Mlp<D> {
    pub fn forward(&self, x: f32[.., D]) -> f32[.., D] {
        self.down(self.up(x))
    }
}

/// A smooth `relu`.
pub fn swish(x: Tensor, beta: f32 = 1.0) -> Tensor {
    x * (beta * x).sigmoid()
}

fn unused(y: Tensor) -> Tensor {
    let z = y;
    z
}
";

fn project() -> Client {
    let sizes = "const WIDTH: usize = 8;\nconst GROWTH: usize = 4;\n";
    Client::new(&[(MAIN, MAIN_TEXT), (LAYERS, LAYERS_TEXT), ("more/sizes.tensor", sizes)])
}

impl Client {
    /// Waits for the next list of a file.
    fn published(&mut self, name: &str) -> Vec<Value> {
        let uri = self.uri(name);
        while !self.diagnostics.contains_key(&uri) {
            self.receive();
        }
        self.diagnostics.remove(&uri).unwrap().as_array().unwrap().clone()
    }

    #[track_caller]
    fn assert_leads(&mut self, (name, marked): (&str, &str), (target, declared): (&str, &str)) {
        let position = self.position(target, declared);
        let expected = json!([{ "uri": self.uri(target), "range": { "start": position, "end": position } }]);
        assert_eq!(self.ask("definition", name, marked), expected, "from `{marked}`");
    }

    /// What is offered once `old` has become `typed`, where `^` is the cursor.
    fn offers(&mut self, name: &str, old: &str, typed: &str) -> Vec<String> {
        let new = typed.replace('^', "");
        self.edit(name, old, &new);
        let items = self.ask("completion", name, typed);
        self.edit(name, &new, old);
        items.as_array().into_iter().flatten().map(|item| item["label"].as_str().unwrap().into()).collect()
    }
}

#[test]
fn errors_and_warnings_come_and_go_with_edits() {
    let mut client = project();
    client.open(MAIN);
    assert_eq!(client.published(MAIN), [] as [Value; 0]);

    client.edit(MAIN, "wide(x)", "wide(y)");
    let [error] = &client.published(MAIN)[..] else { panic!("there is not one error") };
    let range = json!({ "start": client.position(MAIN, "wide(^y)"), "end": client.position(MAIN, "wide(y^)") });
    assert_eq!((&error["range"], &error["severity"]), (&range, &json!(1)));
    assert!(error["message"].as_str().unwrap().starts_with("there is no `y` here"));

    client.edit(MAIN, "wide(y)", "wide(x)");
    client.edit(MAIN, "pub fn run", "pub fn other(x: f32[WIDHT]) -> _ { x }\npub fn run");
    let [warning] = &client.published(MAIN)[..] else { panic!("there is not one warning") };
    assert_eq!((&warning["range"]["start"], &warning["severity"]), (&client.position(MAIN, "^WIDHT"), &json!(2)));

    client.notify("textDocument/didClose", json!({ "textDocument": { "uri": client.uri(MAIN) } }));
    assert!(client.published(MAIN).is_empty());
}

#[test]
fn a_module_is_checked_as_part_of_the_file_that_declares_it() {
    let mut client = project();
    client.open(LAYERS);
    assert_eq!(client.published(LAYERS), [] as [Value; 0]);
    client.edit(LAYERS, "self.down(self.up(x))", "self.up(self.up(x))");
    let (inside, site) = (client.published(LAYERS), client.published(MAIN));
    assert_eq!(inside[0]["range"]["start"], client.position(LAYERS, "self.^up(self"));
    assert_eq!(site[0]["range"]["start"], client.position(MAIN, "model.^wide"));
    assert_eq!(site[0]["relatedInformation"][0]["location"]["uri"], client.uri(LAYERS));
}

#[test]
fn hover_gives_shapes_signatures_and_docs() {
    let mut client = project();
    client.open(MAIN);
    assert_eq!(client.hover(MAIN, "let ^hidden"), ["f32[B, 8]"]);
    assert_eq!(client.hover(MAIN, "mut hidden^ ="), ["f32[B, 2]"]);
    assert_eq!(client.hover(MAIN, "hidden^[.., ..2]"), ["f32[B, 2]"]);
    assert_eq!(client.hover(MAIN, "|^row|"), ["f32[2]"]);
    assert_eq!(client.hover(MAIN, "^/ B"), ["f32[B]"]);
    assert_eq!(client.hover(MAIN, "run(^model"), ["Model"]);
    assert_eq!(client.hover(MAIN, "model.^narrow"), ["Mlp<2>", "narrow: Mlp<2>"]);
    let swish = ["f32[2]", "fn swish(x: Tensor, beta: f32 = 1.0) -> Tensor", "A smooth `relu`."];
    assert_eq!(client.hover(MAIN, "layers::^swish(row)"), swish);
    let sum = client.hover(MAIN, "hidden.^sum");
    assert!(sum[0] == "f32[B]" && sum[1].starts_with("fn sum(x: Tensor") && sum.len() > 2, "{sum:?}");
    // A generic function has a shape for each way that it is called.
    assert_eq!(
        client.hover(LAYERS, "self.^up(x)"),
        ["f32[B, 32]", "f32[B, 8]", "up: Linear<D, GROWTH * D>", "Widens."]
    );
    assert!(client.ask("hover", MAIN, "^let hidden").is_null() && client.ask("hover", MAIN, "^𝒳").is_null());
    // What comes before an error still has its shape.
    client.edit(MAIN, "/ B", "/ missing");
    assert_eq!(client.hover(MAIN, "let ^hidden"), ["f32[B, 8]"]);
}

#[test]
fn definitions_are_found_across_files() {
    let mut client = project();
    client.open(MAIN);
    let cases = [
        ((MAIN, "forward(^hidden"), (MAIN, "let ^hidden")),
        ((MAIN, "^hidden.sum"), (MAIN, "mut ^hidden")),
        ((MAIN, "swish(^row)"), (MAIN, "|^row|")),
        ((MAIN, "/ ^B"), (MAIN, "f32[^B, WIDTH]")),
        ((MAIN, "model.^wide"), (MAIN, "^wide: ")),
        ((MAIN, "Mlp<^WIDTH>"), ("more/sizes.tensor", "const ^WIDTH")),
        ((MAIN, "^\"more"), ("more/sizes.tensor", "^const WIDTH")),
        ((MAIN, "mod ^layers"), (LAYERS, "^use super")),
        ((MAIN, "^layers::swish(row)"), (LAYERS, "^use super")),
        ((MAIN, "{^Mlp,"), (LAYERS, "struct ^Mlp")),
        ((MAIN, "narrow: ^Mlp"), (LAYERS, "struct ^Mlp")),
        ((MAIN, ".^gate()"), (LAYERS, "fn ^swish")),
        ((MAIN, "narrow.^forward"), (LAYERS, "fn ^forward")),
        ((LAYERS, "self.^down"), (LAYERS, "^down: ")),
        ((LAYERS, "-> f32[.., ^D]"), (LAYERS, "impl<^D>")),
        ((LAYERS, "Linear<^GROWTH"), ("more/sizes.tensor", "const ^GROWTH")),
        ((LAYERS, "    ^z\n"), (LAYERS, "let ^z")),
    ];
    cases.into_iter().for_each(|(from, to)| client.assert_leads(from, to));
    assert!(client.ask("definition", MAIN, "sum(^axis").is_null());
}

#[test]
fn completion_works_in_a_line_that_is_not_finished() {
    let mut client = project();
    client.open(MAIN);
    client.open(LAYERS);
    let last = "hidden.sum(axis = 1) / B";
    assert_eq!(client.offers(MAIN, last, "(model.^)")[..2], ["wide", "narrow"]);
    assert_eq!(client.offers(MAIN, "for _", "let y = model.wide.u^\n    for _")[..3], ["up", "down", "forward"]);
    assert_eq!(client.offers(LAYERS, "self.down(self.up(x))", "relu(self.up.^")[..2], ["weight", "bias"]);
    assert_eq!(client.offers(MAIN, last, "1 + layers::^"), ["Mlp", "swish"]);
    let methods = client.offers(MAIN, last, "hidden.so^");
    assert!(["softmax", "gate"].iter().all(|name| methods.contains(&name.to_string())));
    assert!(!methods.contains(&"Linear".into()));
    let names = client.offers(MAIN, last, "1 + ^");
    assert_eq!(names[..4], ["hidden", "x", "model", "B"]);
    assert!(["WIDTH", "layers", "zeros"].iter().all(|name| names.contains(&name.to_string())));
    assert!(!names.contains(&"row".into()));
    assert!(client.offers(MAIN, last, "// so^").is_empty());
}

#[test]
fn formatting_replaces_the_lines_that_change() {
    let mut client = project();
    client.open(MAIN);
    let format = |client: &mut Client| client.ask("formatting", MAIN, "^mod");
    assert_eq!(format(&mut client), json!([]));
    client.edit(MAIN, "    narrow: Mlp<2>,", "narrow:Mlp< 2 >,");
    let range = json!({ "start": client.position(MAIN, "^narrow:"), "end": client.position(MAIN, "^}\n\npub fn") });
    assert_eq!(format(&mut client), json!([{ "range": range, "newText": "    narrow: Mlp<2>,\n" }]));
    client.edit(MAIN, "narrow:", "narrow");
    assert!(format(&mut client).is_null());
}

#[test]
fn blocks_are_served_with_what_they_import() {
    const APP: &str = "app/src/main.rs";
    const LIBRARY: &str = "library/src/lib.rs";
    let app = "tensor! {
    use my_layers::{Small, parts::double};
    pub fn run(small: &Small, x: f32[B, 4]) -> _ { small.fc(x).double() }
}
/* 𝒳 */ tensor! { #![aot] include!(\"one.tensor\"); pub fn wrong() -> _ { ONE + missing } }
tensor! { use elsewhere::Unknown; }
";
    let mut client = Client::new(&[
        ("app/Cargo.toml", "[package]\nname = \"app\""),
        ("app/one.tensor", "const ONE: usize = 1;"),
        (APP, app),
        ("library/Cargo.toml", "[package]\nname = \"my-layers\""),
        (LIBRARY, "tensor_dsl::tensor! { pub mod parts; pub struct Small { fc: Linear<4, 3> } }"),
        ("library/src/parts.tensor", "pub fn double(x: Tensor) -> Tensor { cat([x, x], -1) }"),
    ]);
    client.open(APP);
    let [error] = &client.published(APP)[..] else { panic!("there is not one error") };
    assert_eq!(error["range"]["start"], client.position(APP, "^missing"));
    assert_eq!(client.hover(APP, ".^double()")[0], "f32[B, 6]");
    client.assert_leads((APP, "small.^fc"), (LIBRARY, "^fc:"));
    client.assert_leads((APP, ".^double()"), ("library/src/parts.tensor", "fn ^double"));
    assert_eq!(client.offers(APP, "small.fc(x).double()", "(small.^)")[0], "fc");
}

#[test]
fn a_file_from_windows_has_the_same_places() {
    let mut client =
        Client::new(&[(MAIN, "\u{feff}const N: usize = 2;\r\npub fn f(x: f32[N]) -> _ {\r\n    x\r\n}\r\n")]);
    client.open(MAIN);
    assert_eq!(client.hover(MAIN, "    x^\r"), ["f32[2]"]);
    client.assert_leads((MAIN, "[^N]"), (MAIN, "const ^N"));
}

#[test]
fn bad_requests_get_an_error_or_nothing() {
    let mut client = project();
    client.open(MAIN);
    assert_eq!(client.request("textDocument/rename", json!({})).unwrap_err().code, ErrorCode::MethodNotFound as i32);
    assert_eq!(client.request("textDocument/hover", json!(3)).unwrap_err().code, ErrorCode::InvalidParams as i32);
    client.notify("textDocument/didChange", json!({ "textDocument": {} }));
    for uri in [client.uri(MAIN), client.uri("absent.tensor"), "untitled:1".into()] {
        for position in [json!({ "line": 9999, "character": u32::MAX }), json!({ "line": -1 })] {
            let params = json!({ "textDocument": { "uri": uri }, "position": position });
            assert!(client.request("textDocument/hover", params).unwrap().is_null());
        }
    }
}

/// The server answers a panic with an error, which `ask` does not accept.
#[test]
fn a_source_can_be_asked_about_while_it_is_typed() {
    const TYPED: &str =
        "mod m{pub const N=2;}use m::*;struct S{a:f32[N]}impl S{fn f(&self)->_{let é=self.a;Self::g(é)}}";
    let mut client = Client::new(&[(MAIN, "")]);
    client.open(MAIN);
    for (at, character) in TYPED.char_indices() {
        let typed = &TYPED[..at + character.len_utf8()];
        client.edit(MAIN, &TYPED[..at], typed);
        for method in ["hover", "definition"] {
            client.ask(method, MAIN, &format!("{typed}^"));
        }
    }
    for (at, _) in TYPED.char_indices() {
        for method in ["hover", "definition"].into_iter().chain((at % 4 == 0).then_some("completion")) {
            client.ask(method, MAIN, &format!("{}^", &TYPED[..at]));
        }
    }
    client.assert_leads((MAIN, "g(^é)"), (MAIN, "let ^é"));
}
