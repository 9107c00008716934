//! Writes every stage of each function to the folder that `TENSOR_DUMP` names.

use std::path::{Path, PathBuf};

use tensor_ir::graph::Function;
use tensor_ir::inspect::{Dump, Format, Stage};
use tensor_ir::program::Program;
use tensor_ir::syntax::SourceMap;

use crate::files::crate_root;

pub const VARIABLE: &str = "TENSOR_DUMP";

const STAGES: [Stage; 5] = [Stage::Graph, Stage::Optimized, Stage::Kernels, Stage::Memory, Stage::Rust];

/// Where the dumps of the blocks in the Rust file `file` go, if anywhere: `FOLDER/CRATE/FILE_STEM`.
pub fn folder(file: &str) -> Option<PathBuf> {
    let folder = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty())?;
    let krate = std::env::var_os("CARGO_CRATE_NAME").unwrap_or_default();
    Some(crate_root().join(folder).join(krate).join(Path::new(file).file_stem().unwrap_or_default()))
}

pub fn write(folder: &Path, function: &Function, program: &Program, sources: &SourceMap) -> Result<(), String> {
    let failed = |error| format!("cannot write to `{}`, for `{VARIABLE}`: {error}", folder.display());
    std::fs::create_dir_all(folder).map_err(failed)?;
    let dump = Dump::new(function, program).sources(sources);
    let write = |ending: &str, text| {
        std::fs::write(folder.join(format!("{}.{ending}", function.name.replace("::", "."))), text).map_err(failed)
    };
    for stage in STAGES {
        write(&format!("{}.txt", stage.name()), dump.render(stage, Format::Text)?)?;
    }
    write("html", dump.render(Stage::Kernels, Format::Html)?)
}
