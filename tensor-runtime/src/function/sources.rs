//! Where included files come from: the disk, or the copies that the macro kept.

use std::format;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::string::String;
use std::sync::Arc;
use std::vec::Vec;

use tensor_ir::elaborate::{self, Imports, Loader, Recorded, SourceFile};

use crate::function::{Include, Source};

/// Well above the parser's own limit, which has the better message.
const MAX_FILE_BYTES: u64 = 1 << 26;

/// Reads a source file. Its key is its full path, and its name the path as given.
pub(super) fn read(path: &Path) -> Result<SourceFile, String> {
    let text = || {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        let mut bytes = Vec::new();
        if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is too large to be source text"));
        }
        let text = String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))?;
        Ok((path.canonicalize()?, text))
    };
    let (full, text) = text().map_err(|error| format!("cannot read `{}`: {error}", path.display()))?;
    Ok(SourceFile { key: full.to_string_lossy().into(), name: path.to_string_lossy().into(), text: text.into() })
}

/// Without a root file, paths start at the current folder.
pub(super) struct Disk<'a> {
    pub(super) root: Option<&'a SourceFile>,
}

impl Loader for Disk<'_> {
    fn load(&mut self, from: Option<&str>, path: &str) -> Result<SourceFile, String> {
        let including = from.or(self.root.map(|root| &*root.name));
        read(&including.and_then(|file| Path::new(file).parent()).unwrap_or(Path::new("")).join(path))
    }

    fn variable(&mut self, name: &str) -> Result<String, String> {
        std::env::var(name).map_err(|error| format!("cannot read the variable `{name}`: {error}"))
    }

    fn root_key(&self) -> Option<Arc<str>> {
        self.root.map(|root| root.key.clone())
    }
}

/// Reads a `tensor!` block again, from what the macro kept.
pub(super) fn block(source: &Source) -> elaborate::Module {
    let includes = source.includes.iter().map(|&Include { from, path, variable, is_module, key, name, text }| {
        let file = SourceFile { key: key.into(), name: name.into(), text: text.into() };
        elaborate::Include {
            from: from.map(Arc::from),
            path: path.into(),
            variable: variable.map(Arc::from),
            is_module,
            file,
        }
    });
    let root = SourceFile { key: "".into(), name: source.name.into(), text: source.text.into() };
    let imports = Imports::decode(source.imports).expect("the macro encoded the imports");
    elaborate::Module::from_block(&root, &imports, &mut Recorded(&includes.collect::<Vec<_>>()))
}
