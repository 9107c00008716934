//! Finds a published model's files: in a folder that the user names, or downloaded once from Hugging Face.
//!
//! It heeds the variables of the hub's own client: `HF_HOME`, `HF_TOKEN`, `HF_ENDPOINT` and `HF_HUB_DOWNLOAD_TIMEOUT`.
#![allow(dead_code, reason = "each example uses a part of this")]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use ureq::tls::{RootCerts, TlsConfig};

use crate::support::Result;

/// The seconds for which the hub may be silent. A whole download has no limit, since a model may be large.
const PATIENCE: u64 = 30;
const PIECE_BYTES: usize = 1 << 16;

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether this is a repository or a file in one, and so stays inside a folder and inside an address.
pub fn is_name(name: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    name.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.chars().all(is_plain))
}

pub fn file(folder: Option<&Path>, repository: &str, name: &str) -> Result<PathBuf> {
    match folder {
        Some(folder) => Ok(folder.join(name)),
        None => {
            optional_file(repository, name)?.ok_or_else(|| format!("the hub has no `{name}` in `{repository}`").into())
        }
    }
}

/// `None` if the repository has no such file.
pub fn optional_file(repository: &str, name: &str) -> Result<Option<PathBuf>> {
    if !is_name(repository) || !is_name(name) {
        return Err(format!("`{repository}/{name}` is not the name of a file on the hub").into());
    }
    let cache = || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let home = variable("HF_HOME").map(PathBuf::from).or_else(cache);
    let folder = home.ok_or("there is no home folder to download into; set HF_HOME")?.join("tensor-dsl/models");
    let path = folder.join(repository).join(name);
    // A file that the hub lacks is noted too, so that a second run needs no network.
    let absent = path.with_added_extension("absent");
    if path.exists() || absent.exists() {
        return Ok(path.exists().then_some(path));
    }
    let hub = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let address = format!("{}/{repository}/resolve/main/{name}", hub.trim_end_matches('/'));
    // An interrupted download must not be taken for the whole file.
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    match download(&address, &partial) {
        Ok(()) => Ok(fs::rename(partial, &path).map(|()| Some(path))?),
        Err(error) => {
            let _ = fs::remove_file(&partial);
            let hint = match error.downcast_ref() {
                Some(ureq::Error::StatusCode(404)) => {
                    // This fails where nothing of the repository has been found yet, which may be its name's fault.
                    let _ = File::create(absent);
                    return Ok(None);
                }
                Some(ureq::Error::StatusCode(401 | 403)) => "check the name, and set HF_TOKEN if the model is gated",
                _ => "or pass --model FOLDER",
            };
            Err(format!("cannot download {address}: {error}; {hint}").into())
        }
    }
}

fn download(address: &str, path: &Path) -> Result {
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok()).unwrap_or(PATIENCE);
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let mut request = ureq::Agent::config_builder().tls_config(tls).build().new_agent().get(address);
    // The client does not pass it on when it is redirected.
    if let Some(token) = variable("HF_TOKEN") {
        request = request.header("Authorization", format!("Bearer {}", token.trim()));
    }
    // The client can limit only the time of a whole body. So a thread receives, and this one waits for each piece.
    let (sender, pieces) = mpsc::sync_channel(16);
    let receiver = thread::spawn(move || -> std::result::Result<(), ureq::Error> {
        let mut body = request.call()?.into_body().into_reader();
        loop {
            let mut piece = vec![0; PIECE_BYTES];
            let length = body.read(&mut piece)?;
            piece.truncate(length);
            if sender.send(piece).is_err() || length == 0 {
                return Ok(());
            }
        }
    });
    let mut file = None;
    loop {
        let piece = match pieces.recv_timeout(Duration::from_secs(seconds)) {
            Ok(piece) => piece,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                return Err(format!("it timed out: nothing came for {seconds} s").into());
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        };
        let file = match &mut file {
            Some(file) => file,
            None => {
                eprintln!("downloading {address}");
                fs::create_dir_all(path.with_file_name(""))?;
                file.insert(File::create(path)?)
            }
        };
        file.write_all(&piece)?;
    }
    receiver.join().map_err(|_| "the download has panicked")??;
    Ok(file.map_or(Ok(()), |file: File| file.sync_all())?)
}
