//! Finds and reads the files that a block names.

use std::path::{Path, PathBuf};

use tensor_ir::elaborate::{Loader, SourceFile};

/// The folder of the crate being compiled, where the paths of a block's `include!`s start.
pub fn crate_root() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from).unwrap_or_default()
}

/// Reads includes and modules from disk. A file's key is its full path.
pub struct Files<'a> {
    pub rust_file: Option<&'a Path>,
}

impl Files<'_> {
    /// Reads `path` from the folder of `beside`, or else from the crate's.
    fn read(beside: Option<&Path>, path: &str) -> Result<SourceFile, String> {
        let root = crate_root();
        let joined = beside.and_then(Path::parent).unwrap_or(&root).join(path);
        let failed = |error| format!("cannot read `{}`: {error}", joined.display());
        let full = joined.canonicalize().map_err(failed)?;
        let text = std::fs::read_to_string(&full).map_err(failed)?;
        let name = root.canonicalize().ok().and_then(|root| full.strip_prefix(root).ok()).unwrap_or(&full);
        Ok(SourceFile { key: full.to_string_lossy().into(), name: name.to_string_lossy().into(), text: text.into() })
    }
}

impl Loader for Files<'_> {
    fn load(&mut self, from: Option<&str>, path: &str) -> Result<SourceFile, String> {
        Files::read(from.map(Path::new), path)
    }

    fn load_module(&mut self, from: Option<&str>, path: &str) -> Result<SourceFile, String> {
        // An editor may not say which file a block is in, and most are in `src`.
        let guess = crate_root().join("src/lib.rs");
        Files::read(from.map(Path::new).or(self.rust_file).or(Some(&guess)), path)
    }

    fn variable(&mut self, name: &str) -> Result<String, String> {
        std::env::var(name).map_err(|error| format!("cannot read `{name}` while compiling: {error}"))
    }
}
