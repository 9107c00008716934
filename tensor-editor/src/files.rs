//! Finding and reading source files.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Well above the parser's own limit, which has the better message.
const MAX_FILE_BYTES: u64 = 1 << 26;

/// Adds the `.tensor` and `.rs` files in a folder and below it, in order. Hidden ones, links and Cargo's target folders
/// are left out.
pub fn gather(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, kind) = (entry.path(), entry.file_type()?);
        if kind.is_dir() && !is_target(&path) {
            gather(&path, files)?;
        } else if kind.is_file() && is_source(&path) {
            files.push(path);
        }
    }
    Ok(())
}

/// Cargo tags only a folder that it has made itself.
fn is_target(folder: &Path) -> bool {
    folder.join("CACHEDIR.TAG").exists() || folder.ends_with("target") && folder.with_file_name("Cargo.toml").exists()
}

pub(crate) fn is_source(path: &Path) -> bool {
    is_rust(path) || path.extension().is_some_and(|extension| extension == "tensor")
}

pub(crate) fn is_rust(path: impl AsRef<Path>) -> bool {
    path.as_ref().extension().is_some_and(|extension| extension == "rs")
}

/// The text of a file.
pub fn read_file(path: &Path) -> io::Result<String> {
    // Opening a pipe would wait.
    if path.metadata()?.is_file() { read(fs::File::open(path)?) } else { Err(io::Error::other("it is not a file")) }
}

/// The text of a stream.
pub fn read(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is too large to be source text"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))
}
