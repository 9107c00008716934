//! The sources that the command carries are whole, even those that only another CPU builds.

use std::path::Path;

#[test]
fn every_module_that_a_carried_file_declares_is_carried() {
    for sources in [tensor_abi::sources::SOURCES, tensor_kernels::sources::SOURCES] {
        for (path, text) in sources {
            let declarations = text.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
            for module in declarations.filter_map(|rest| rest.strip_suffix(';')).filter(|&name| name != "tests") {
                let folder = Path::new(path).with_file_name(module);
                let files = [folder.with_extension("rs"), folder.join("mod.rs")];
                let is_carried = sources.iter().any(|(other, _)| files.iter().any(|file| file == Path::new(other)));
                assert!(is_carried, "`{path}` declares `{module}`, which `sources.rs` does not list");
            }
        }
    }
}
