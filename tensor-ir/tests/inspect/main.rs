//! Every stage and format of the dumps. `UPDATE_EXPECT=1 cargo test -p tensor-ir --test inspect` rewrites the snapshots
//! and the manual's excerpts of them.

mod browser;
mod page;

use expect_test::{expect, expect_file};
use serde_json::{Value, json};
use tensor_ir::elaborate::{Module, NoFiles};
use tensor_ir::graph::Function;
use tensor_ir::inspect::{Dump, Format, Stage};
use tensor_ir::options::Options;
use tensor_ir::program::Program;

const MODEL: &str = include_str!("model.tensor");
const STAGES: [Stage; 5] = [Stage::Graph, Stage::Optimized, Stage::Kernels, Stage::Memory, Stage::Rust];

/// The first function of a module.
fn compiled(module: &Module) -> (Function, Program) {
    let function = module.function(&module.function_names()[0]).unwrap().unwrap().function.unwrap();
    let program = tensor_ir::compile(&function, &Options::default()).unwrap();
    (function, program)
}

fn render(file: &str, source: &str, stage: Stage, format: Format) -> Result<String, String> {
    let module = Module::from_text(file, source, &mut NoFiles);
    let (function, program) = compiled(&module);
    Dump::new(&function, &program).sources(module.sources()).render(stage, format)
}

fn model(stage: Stage, format: Format) -> String {
    render("model.tensor", MODEL, stage, format).unwrap()
}

#[test]
fn each_stage_as_text() {
    for stage in STAGES {
        expect_file![format!("snapshots/{stage}.txt")].assert_eq(&model(stage, Format::Text));
    }
}

#[test]
fn each_stage_for_graphviz() {
    for stage in [Stage::Optimized, Stage::Kernels, Stage::Memory] {
        expect_file![format!("snapshots/{stage}.dot")].assert_eq(&model(stage, Format::Dot));
    }
    let named = render("a\"b\\&lt;.tensor", MODEL, Stage::Graph, Format::Dot).unwrap();
    assert!(named.contains(r#"a\"b\\&amp;lt;.tensor:7""#), "{named}");
}

#[test]
fn json_stages_refer_to_one_another() {
    let [graph, optimized, kernels, memory, rust] =
        STAGES.map(|stage| serde_json::from_str::<Value>(&model(stage, Format::Json)).unwrap());
    let items = |record: &Value| record.as_array().unwrap().clone();
    let h = items(&graph["nodes"]).into_iter().find(|node| node["name"] == "h").unwrap();
    assert_eq!([&h["shape"], &h["phase"], &h["line"]], [&json!(["B", 4]), &json!("forward"), &json!(7)]);

    let node = |id: &Value| items(&optimized["nodes"]).into_iter().find(|node| node["id"] == *id).unwrap();
    let launched = items(&kernels["launches"]).into_iter().flat_map(|launch| items(&launch["nodes"]));
    assert_eq!(launched.filter(|id| node(id)["op"] == "matmul").count(), 2);
    assert_eq!(kernels["sizes"], json!({ "B": 64 }));
    for buffer in items(&memory["buffers"]) {
        assert_eq!(node(&buffer["node"])["name"], buffer["name"]);
    }
    assert_eq!(rust["code"], model(Stage::Rust, Format::Text));
}

#[test]
fn a_check_of_indices_gives_the_length_and_keeps_its_released_name_in_json() {
    let source = "pub fn rows(table: f32[7, 2], at: i64[3]) -> _ { table[at] }";
    let [text, json] = [Format::Text, Format::Json].map(|format| render("m.tensor", source, Stage::Graph, format));
    assert!(text.unwrap().contains("check_indices(at, length = 7)"));
    let graph: Value = serde_json::from_str(&json.unwrap()).unwrap();
    let check = graph["nodes"].as_array().unwrap().iter().find(|node| node["op"] == "check_indices").unwrap();
    assert_eq!(check["options"], json!({ "bound": "7" }));
}

#[test]
fn a_loop_is_shown_around_its_body() {
    let source = "pub fn total(xs: f32[T]) -> _ {\n    scan(xs.sum(), xs, |sum, x| (sum + x, sum * 2.0))\n}";
    expect![[r#"
        fn total(
            xs: f32[T],
        ) {
            // forward, loop.tensor:2: scan(xs.sum(), xs, |sum, x| (sum + x, sum * 2.0))
            %1: f32[1] = reduce_sum(xs, axes = [0])
            %2: f32 = reshape(%1)
            %8 = scan(length = T, reverse = false) |sum = %2, x in xs| {
                %5: f32 = add(sum, x)
                %7: f32 = mul(sum, 2.0)
                sum <- %5
                yield %7
            }
            %9: f32 = %8.0
            %10: f32[T] = %8.1
            // results
            out.0 <- %9
            out.1 <- %10
        }
    "#]]
    .assert_eq(&render("loop.tensor", source, Stage::Graph, Format::Text).unwrap());
}

#[test]
fn what_cannot_be_shown_is_refused() {
    let refusal = |stage, format| render("model.tensor", MODEL, stage, format).unwrap_err();
    assert_eq!(refusal(Stage::Rust, Format::Dot), "the stage `rust` is code, which has no `dot` form");
    assert_eq!(refusal(Stage::Cuda, Format::Text), "the stage `cuda` needs a backend that this build does not have");
}

/// A block of the manual after `<!-- STAGE: COUNT lines from TEXT -->` is that many lines of the stage's dump.
#[test]
fn the_manual_quotes_the_dumps() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/inspecting.md");
    let manual = std::fs::read_to_string(path).unwrap();
    let mut sections = manual.split("<!-- ");
    let mut fresh = sections.next().unwrap().to_string();
    for section in sections {
        let (marker, block) = section.split_once(" -->\n").unwrap();
        let (stage, rest) = marker.split_once(": ").unwrap();
        let (count, start) = rest.split_once(" lines from ").unwrap();
        let dump = Stage::from_name(stage).map_or(MODEL.to_string(), |stage| model(stage, Format::Text));
        let lines = dump.lines().skip_while(|line| !line.contains(start)).take(count.parse().unwrap());
        let excerpt = lines.collect::<Vec<_>>().join("\n");
        assert!(!excerpt.is_empty(), "`{stage}` has no `{start}`");
        let (fence, after) = (block.lines().next().unwrap(), block.split_once("\n```\n").unwrap().1);
        fresh += &format!("<!-- {marker} -->\n{fence}\n{}\n```\n{after}", excerpt.trim_end());
    }
    expect_file![path].assert_eq(&fresh);
}
