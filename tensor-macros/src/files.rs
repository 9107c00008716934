//! Finds and reads the files that a block names.

use std::path::{Path, PathBuf};

use tensor_ir::elaborate::{Loader, SourceFile};

/// The folder of the crate being compiled, where a block's paths start.
pub fn crate_root() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from).unwrap_or_default()
}

/// Reads includes from disk. A file's key is its full path.
pub struct Files;

impl Loader for Files {
    fn load(&mut self, from: Option<&str>, path: &str) -> Result<SourceFile, String> {
        let root = crate_root();
        let joined = from.and_then(|file| Path::new(file).parent()).unwrap_or(&root).join(path);
        let failed = |error| format!("cannot read `{}`: {error}", joined.display());
        let full = joined.canonicalize().map_err(failed)?;
        let text = std::fs::read_to_string(&full).map_err(failed)?;
        let name = root.canonicalize().ok().and_then(|root| full.strip_prefix(root).ok()).unwrap_or(&full);
        Ok(SourceFile { key: full.to_string_lossy().into(), name: name.to_string_lossy().into(), text: text.into() })
    }

    fn variable(&mut self, name: &str) -> Result<String, String> {
        std::env::var(name).map_err(|error| format!("cannot read `{name}` while compiling: {error}"))
    }
}
