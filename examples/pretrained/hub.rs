//! Finds a published model's files: in a folder that the user names, or downloaded once from Hugging Face.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{env, io};

use ureq::tls::{RootCerts, TlsConfig};

use crate::support::Result;

pub fn file(folder: Option<&Path>, repository: &str, name: &str) -> Result<PathBuf> {
    if let Some(folder) = folder {
        return Ok(folder.join(name));
    }
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = cache.ok_or("there is no home folder to download into; pass --model")?.join("tensor-dsl/models");
    let path = folder.join(repository).join(name);
    if !path.exists() {
        let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let address = format!("{hub}/{repository}/resolve/main/{name}");
        eprintln!("downloading {address} to {}", path.display());
        std::fs::create_dir_all(folder.join(repository))?;
        // An interrupted download must not be taken for the whole file.
        let partial = path.with_extension(format!("{}.partial", std::process::id()));
        if let Err(error) = download(&address, &partial) {
            let _ = std::fs::remove_file(&partial);
            return Err(format!("cannot download {address}: {error}; or pass --model FOLDER").into());
        }
        std::fs::rename(partial, &path)?;
    }
    Ok(path)
}

fn download(address: &str, path: &Path) -> Result {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let response = ureq::Agent::config_builder().tls_config(tls).build().new_agent().get(address).call()?;
    let mut file = File::create(path)?;
    io::copy(&mut response.into_body().into_reader(), &mut file)?;
    Ok(file.sync_all()?)
}
