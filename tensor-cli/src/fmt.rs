//! `tensor fmt`: finding the files, and replacing them.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tensor_editor::{format_rust, format_tensor};

use crate::{Result, print};

/// Well above the parser's own limit, which has the better message.
const MAX_FILE_BYTES: u64 = 1 << 26;

/// One file that cannot be formatted does not keep the others from it.
pub fn fmt(paths: &[PathBuf], check: bool) -> Result {
    let mut files = Vec::new();
    for path in paths {
        gather(path, &mut files).map_err(|error| format!("cannot read `{}`: {error}", path.display()))?;
    }
    let (mut failed, mut untidy) = (0, 0);
    for file in &files {
        match format_file(file, check) {
            Ok(None) => {}
            Ok(Some(line)) => {
                untidy += 1;
                print(format_args!("{}:{line}: not formatted", file.display()))?;
            }
            Err(message) => {
                failed += 1;
                let _ = writeln!(io::stderr(), "{}", message.trim_end());
            }
        }
    }
    let count = |count| if count == 1 { "1 file".into() } else { format!("{count} files") };
    match (failed, untidy) {
        (0, 0) => Ok(()),
        (0, _) => Err(format!("`tensor fmt` would change {}", count(untidy)).into()),
        _ => Err(format!("{} could not be formatted", count(failed)).into()),
    }
}

/// A folder stands for its `.tensor` and `.rs` files. Hidden ones, links and Cargo's target folders are left out.
fn gather(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if !path.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, kind) = (entry.path(), entry.file_type()?);
        if kind.is_dir() && !path.join("CACHEDIR.TAG").exists() {
            gather(&path, files)?;
        } else if kind.is_file() && path.extension().is_some_and(|extension| extension == "tensor" || extension == "rs")
        {
            files.push(path);
        }
    }
    Ok(())
}

/// With `check`, the first line that would change, if any.
fn format_file(path: &Path, check: bool) -> std::result::Result<Option<usize>, String> {
    let (name, is_piped) = (path.to_string_lossy(), path == "-");
    let cannot = |action: &str, error: io::Error| format!("error: cannot {action} `{name}`: {error}");
    let text =
        if is_piped { read(io::stdin()) } else { open(path).and_then(read) }.map_err(|error| cannot("read", error))?;
    let is_rust = path.extension().is_some_and(|extension| extension == "rs");
    let formatted = if is_rust { format_rust(&name, &text) } else { format_tensor(&name, &text) }?;
    let same_lines =
        text.split_inclusive('\n').zip(formatted.split_inclusive('\n')).take_while(|(old, new)| old == new);
    if check {
        return Ok((formatted != text).then(|| same_lines.count() + 1));
    } else if is_piped {
        io::stdout().write_all(formatted.as_bytes()).map_err(|error| cannot("write", error))?;
    } else if formatted != text {
        replace(path, &formatted).map_err(|error| cannot("write", error))?;
    }
    Ok(None)
}

fn open(path: &Path) -> io::Result<fs::File> {
    // Opening a pipe would wait.
    if path.metadata()?.is_file() { fs::File::open(path) } else { Err(io::Error::other("it is not a file")) }
}

fn read(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is too large to be source text"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))
}

/// The file is at every moment wholly old or wholly new. It keeps its permissions, and a link to it stays a link.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let permissions = path.metadata()?.permissions();
    if permissions.readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(permissions)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}
