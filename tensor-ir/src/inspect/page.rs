//! The web page: a fixed document, style and script around the program as JSON.
//!
//! The user's text reaches the page only inside that JSON, and the script shows it only as text nodes.

use super::json::{Json, object};
use super::launches::is_work;
use super::values::{Values, phase_name};
use super::{Dump, Stage, record};

const DOCUMENT: &str = include_str!("page/document.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPTS: [&str; 4] = [
    include_str!("page/parts.js"),
    include_str!("page/launches.js"),
    include_str!("page/panes.js"),
    include_str!("page/selection.js"),
];

pub(super) fn page(dump: &Dump<'_>, stage: Stage) -> String {
    let (graph, optimized) = (Values::new(dump.function), Values::new(&dump.program.optimized));
    let mut files: Vec<&str> = Vec::new();
    let graphs = object! { graph: rows(&graph, &mut files), optimized: rows(&optimized, &mut files) };
    let files = files.iter().map(|&name| {
        let lines = dump.files.iter().find(|(file, _)| *file == name).map_or(&[][..], |(_, lines)| lines);
        object! { name: name, lines: Json::list(lines.iter().copied()) }
    });
    let listings = Stage::ALL.iter().filter_map(|&stage| Some((stage, dump.code(stage).ok()?.into_owned())));
    let data = object! {
        stage: stage.name(),
        files: Json::list(files),
        graphs: graphs,
        kernels: record::kernels(dump.program, &optimized),
        measured: Json::list(dump.measured.iter().map(|it| object! { seconds: it.time.as_secs_f64(), runs: it.runs })),
        memory: record::memory(dump.program, &optimized),
        listings: Json::object(listings),
    };
    let scripts = SCRIPTS.concat();
    format!(
        "{DOCUMENT}<style>\n{STYLE}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>\n\
         <script>\n{scripts}</script>\n"
    )
}

/// A row refers to its file by its position in `files`, which gains those that are new.
fn rows<'a>(values: &Values<'a>, files: &mut Vec<&'a str>) -> Json {
    Json::list(values.rows().into_iter().map(|row| {
        let node = values.node(row.id);
        let location = &node.origin.location;
        let file = files.iter().position(|&file| *file == *location.file).unwrap_or_else(|| {
            files.push(&location.file);
            files.len() - 1
        });
        object! {
            node: row.id.0,
            depth: row.depth,
            text: row.text,
            work: row.defines && is_work(&node.op),
            phase: phase_name(node.origin.phase),
            file: file,
            line: location.line,
        }
    }))
}
