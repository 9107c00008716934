//! Replacing a file so that it is at every moment either wholly old or wholly new.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::ffi::OsStr;
use std::format;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::string::String;

const SUFFIX: &str = ".partial";
/// Linux follows as many before it takes them for a loop.
const MAX_LINKS: usize = 40;

type Contents<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

pub(super) fn write(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    write_with(path, &|output| parts.iter().try_for_each(|part| output.write_all(part)))
}

/// Writes the contents beside `path`, makes sure they are on the disk, and renames them over it.
pub(super) fn write_with(path: &Path, contents: Contents<'_>) -> io::Result<()> {
    static SAVES: AtomicUsize = AtomicUsize::new(0);
    let old = path.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A device or a pipe is written to, not replaced.
        return fill(&File::create(path)?, contents);
    }
    let path = behind_links(path)?;
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::Error::other("it is not the name of a file"));
    };
    // Cut short, so that the temporary name is not too long where the real one is not.
    let prefix = format!(".{}.", name.to_string_lossy().chars().take(48).collect::<String>());
    remove_abandoned(folder, &prefix);

    let (temporary, file) = loop {
        let temporary = folder.join(format!("{prefix}{}-{}{SUFFIX}", std::process::id(), SAVES.fetch_add(1, Relaxed)));
        match File::create_new(&temporary) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => break (temporary, file?),
        }
    };
    // Where there are no locks or permissions, nothing is ever taken for abandoned, and nothing needs to be kept.
    let _ = file.lock();
    let _ = old.map(|old| file.set_permissions(old.permissions()));
    let written = fill(&file, contents).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&temporary, &path));
    if written.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    // Not every system can open a folder. Without this a power cut may bring back the old file, which is still whole.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    written
}

/// The file to replace, so that a link keeps pointing where it did. Unlike for `canonicalize`, it need not exist yet.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(io::Error::other(format!("it leads through more than {MAX_LINKS} symbolic links")))
}

fn fill(file: &File, contents: Contents<'_>) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    contents(&mut writer)?;
    writer.flush()
}

/// Removes what killed saves left. A living one locks its file before it writes the first byte.
fn remove_abandoned(folder: &Path, prefix: &str) {
    let is_ours = |name: &OsStr| {
        let middle = name.to_str().and_then(|name| name.strip_prefix(prefix)?.strip_suffix(SUFFIX)?.split_once('-'));
        middle.is_some_and(|(process, save)| process.parse::<u32>().is_ok() && save.parse::<usize>().is_ok())
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| is_ours(&entry.file_name())) {
        let begun = entry.metadata().is_ok_and(|kind| kind.is_file() && kind.len() > 0);
        // NFS locks only a file that is open for writing. Elsewhere reading will do, for the copy of a read-only file.
        let open = || File::options().write(true).open(entry.path()).or_else(|_| File::open(entry.path()));
        if begun && open().is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
