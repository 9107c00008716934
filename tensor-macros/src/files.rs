//! Finds and reads the files that a block names.

use std::path::{Path, PathBuf};

use tensor_ir::elaborate::{Loader, SourceFile};

/// The folder of the crate being compiled, where the paths of a block's `include!`s start.
pub fn crate_root() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from).unwrap_or_default()
}

/// The most folders that are searched for a module's file. A package may hold a data set.
const MAX_FOLDERS: usize = 1000;

/// rust-analyzer does not say which file a block is in. This is the package's outermost Rust file that has `path` beside it
/// and mentions its name.
fn guess_rust_file(path: &str) -> PathBuf {
    let stem = Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
    let mentions = |file: &&PathBuf| {
        file.extension().is_some_and(|extension| extension == "rs")
            && file.is_file()
            && std::fs::read_to_string(file).is_ok_and(|text| text.contains(&*stem))
    };
    let (mut folders, mut next) = (vec![crate_root()], 0);
    while let Some(folder) = folders.get(next).filter(|_| next < MAX_FOLDERS) {
        let mut entries: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        entries.sort();
        if folder.join(path).is_file()
            && let Some(file) = entries.iter().find(mentions)
        {
            return file.clone();
        }
        let is_own = |entry: &PathBuf| {
            !(entry.ends_with("target") || entry.ends_with(".git") || entry.join("Cargo.toml").exists())
        };
        folders.extend(entries.into_iter().filter(|entry| entry.is_dir() && is_own(entry)));
        next += 1;
    }
    crate_root().join("src/lib.rs")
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
        match from.map(Path::new).or(self.rust_file) {
            Some(beside) => Files::read(Some(beside), path),
            None => Files::read(Some(&guess_rust_file(path)), path),
        }
    }

    fn variable(&mut self, name: &str) -> Result<String, String> {
        std::env::var(name).map_err(|error| format!("cannot read `{name}` while compiling: {error}"))
    }
}
