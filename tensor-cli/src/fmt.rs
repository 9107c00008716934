//! `tensor fmt`: finding the files, and replacing them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tensor_editor::files::{gather, read, read_file};

use crate::{Result, print};

/// One file that cannot be formatted does not keep the others from it.
pub fn fmt(paths: &[PathBuf], check: bool) -> Result {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            gather(path, &mut files).map_err(|error| format!("cannot read `{}`: {error}", path.display()))?;
        } else {
            files.push(path.clone());
        }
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

/// With `check`, the first line that would change, if any.
fn format_file(path: &Path, check: bool) -> std::result::Result<Option<usize>, String> {
    let (name, is_piped) = (path.to_string_lossy(), path == "-");
    let cannot = |action: &str, error: io::Error| format!("error: cannot {action} `{name}`: {error}");
    let text = if is_piped { read(io::stdin()) } else { read_file(path) }.map_err(|error| cannot("read", error))?;
    let formatted = tensor_editor::format_file(&name, &text)?;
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
