//! The manual against the product: its samples elaborate, and its reference is the library's. `UPDATE_EXPECT=1` rewrites that.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use tensor_ir::elaborate::{Declaration, DeclarationKind, Declared, chapters};

use crate::{accepted, module};

const INTRODUCTION: &str = "# Operators

<!-- Generated from tensor-ir/library by `UPDATE_EXPECT=1 cargo test -p tensor-ir --test language`. -->

Every function can be called as a method of its first argument: `relu(x)` is `x.relu()`. Any argument can be passed by
name. [The language](language.md#types) explains the parameters' types. A `Tree` is a tensor or any nest of
tuples, arrays and structs of them, as a pytree is in JAX.
";

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name)
}

pub fn page(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap_or_default().replace('\r', "")
}

fn declared(each: &Declared) -> String {
    let default = each.default.map(|default| format!(" = {default}")).unwrap_or_default();
    match each.name {
        "self" => each.ty.into(),
        name => format!("{}{name}: {}{default}", if each.variadic { ".." } else { "" }, each.ty),
    }
}

fn describe(text: &mut String, item: &Declaration, owner: &str) {
    let generics = item
        .generics
        .iter()
        .map(|(name, default)| default.map_or(name.to_string(), |value| format!("{name} = {value}")));
    let generics =
        if item.generics.is_empty() { String::new() } else { format!("<{}>", generics.collect::<Vec<_>>().join(", ")) };
    let parts: Vec<String> = item.parameters.iter().map(declared).collect();
    let lines: String =
        parts.iter().map(|part| format!("\n    {part},")).chain(parts.first().map(|_| "\n".into())).collect();
    let (name, result) = (item.name, item.result.map(|result| format!(" -> {result}")).unwrap_or_default());
    let signature = match item.kind {
        DeclarationKind::Constant => format!("const {name}: {}", item.result.unwrap_or_default()),
        DeclarationKind::Struct => format!("struct {name}{generics} {{{lines}}}"),
        DeclarationKind::Function if lines.len() > 110 => format!("fn {name}{generics}({lines}){result}"),
        DeclarationKind::Function => format!("fn {name}{generics}({}){result}", parts.join(", ")),
    };
    assert!(!item.docs.is_empty(), "`{name}` has no doc comment");
    let docs: Vec<&str> = item.docs.lines().map(str::trim).collect();
    let heading = if owner.is_empty() { format!("### {name}") } else { format!("#### {owner}::{name}") };
    write!(text, "\n{heading}\n\n```text\n{signature}\n```\n\n{}\n", docs.join("\n")).unwrap();
    item.methods.iter().for_each(|method| describe(text, method, name));
}

#[test]
fn the_operator_reference_is_current() {
    let mut text = format!("{INTRODUCTION}\n| Kind | Items |\n|---|---|\n");
    for chapter in chapters() {
        let links = chapter.items.iter().map(|item| format!("`{}`", item.name));
        let anchor = chapter.title.to_lowercase().replace(' ', "-");
        writeln!(text, "| [{}](#{anchor}) | {} |", chapter.title, links.collect::<Vec<_>>().join(" ")).unwrap();
    }
    for chapter in chapters() {
        writeln!(text, "\n{}", format!("## {}\n\n{}", chapter.title, chapter.introduction).trim_end()).unwrap();
        chapter.items.iter().for_each(|item| describe(&mut text, item, ""));
    }
    if std::env::var_os("UPDATE_EXPECT").is_some() {
        std::fs::write(path("operators.md"), &text).unwrap();
    }
    assert!(page("operators.md") == text, "docs/operators.md is stale; run this test with UPDATE_EXPECT=1");
}

/// The samples of one page form one module, so a later one may use an earlier one's items.
#[test]
fn the_samples_elaborate() {
    for name in ["language.md", "modules.md", "precision.md", "pytorch.md", "jax.md", "debugging.md"] {
        let page = page(name);
        let samples: Vec<&str> =
            page.split("```tensor\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!accepted(&module(&samples.concat())).functions.is_empty(), "{name} has no samples");
    }
}

#[test]
fn the_sample_mistake_is_reported_as_shown() {
    let page = page("language.md");
    let block =
        |kind: &str| page.split(&format!("```{kind}\n")).nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    assert_eq!(crate::mistakes(block("tensor,compile_fail")), block("text,report"));
}
