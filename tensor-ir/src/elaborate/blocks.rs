//! What one `tensor!` block knows of the blocks that it imports, and the string that carries that between crates.

use std::fmt::Write;
use std::sync::Arc;

use super::{Include, SourceFile};

/// A block's text with all that is needed to read it again. The key of its `file` tells it from every other block.
#[derive(Clone, Debug)]
pub struct Block {
    pub file: SourceFile,
    pub includes: Vec<Include>,
    pub links: Vec<Link>,
}

/// A `use` that leads out of its block, so that only rustc can follow it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RustPath {
    /// A Rust module, as seen from where the block stands: `super::layers`. Empty for a lone name.
    pub module: Arc<str>,
    /// `*` for a glob.
    pub item: Arc<str>,
}

/// Where a [`RustPath`] led.
#[derive(Clone, Debug)]
pub struct Link {
    pub path: RustPath,
    /// The block's key.
    pub block: Arc<str>,
    /// The module in that block, by [`Namespace::number`](super::Namespace::number).
    pub module: usize,
}

/// A block's own links, and each block that they lead to, directly or not.
#[derive(Clone, Debug, Default)]
pub struct Imports {
    pub links: Vec<Link>,
    pub blocks: Vec<Block>,
}

impl Imports {
    /// A row of fields, each as its length in bytes, `:` and its text. No imports make an empty string.
    pub fn encode(&self) -> String {
        let mut writer = Writer(String::new());
        if !self.blocks.is_empty() {
            writer.list(&self.links, Writer::link);
            writer.list(&self.blocks, Writer::block);
        }
        writer.0
    }

    /// `None` if [`Imports::encode`] did not write the text.
    pub fn decode(text: &str) -> Option<Imports> {
        if text.is_empty() {
            return Some(Imports::default());
        }
        let mut reader = Reader(text);
        let imports = Imports { links: reader.list(Reader::link)?, blocks: reader.list(Reader::block)? };
        reader.0.is_empty().then_some(imports)
    }
}

struct Writer(String);

impl Writer {
    fn text(&mut self, text: &str) {
        let _ = write!(self.0, "{}:{text}", text.len());
    }

    fn list<T>(&mut self, items: &[T], each: impl Fn(&mut Self, &T)) {
        self.text(&items.len().to_string());
        items.iter().for_each(|item| each(self, item));
    }

    fn link(&mut self, Link { path, block, module }: &Link) {
        [&*path.module, &path.item, block, &module.to_string()].iter().for_each(|text| self.text(text));
    }

    fn file(&mut self, SourceFile { key, name, text }: &SourceFile) {
        [key, name, text].iter().for_each(|text| self.text(text));
    }

    fn include(&mut self, Include { from, path, variable, is_module, file }: &Include) {
        self.list(from.as_slice(), |writer, text| writer.text(text));
        self.text(path);
        self.list(variable.as_slice(), |writer, text| writer.text(text));
        self.text(&is_module.to_string());
        self.file(file);
    }

    fn block(&mut self, Block { file, includes, links }: &Block) {
        self.file(file);
        self.list(includes, Self::include);
        self.list(links, Self::link);
    }
}

struct Reader<'a>(&'a str);

impl Reader<'_> {
    fn text(&mut self) -> Option<Arc<str>> {
        let (length, rest) = self.0.split_once(':')?;
        let (text, rest) = rest.split_at_checked(length.parse().ok()?)?;
        self.0 = rest;
        Some(text.into())
    }

    fn list<T>(&mut self, each: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.text()?.parse::<usize>().ok()?).map(|_| each(self)).collect()
    }

    fn link(&mut self) -> Option<Link> {
        let path = RustPath { module: self.text()?, item: self.text()? };
        Some(Link { path, block: self.text()?, module: self.text()?.parse().ok()? })
    }

    fn file(&mut self) -> Option<SourceFile> {
        Some(SourceFile { key: self.text()?, name: self.text()?, text: self.text()? })
    }

    fn include(&mut self) -> Option<Include> {
        let (from, path, variable) = (self.list(Self::text)?.pop(), self.text()?, self.list(Self::text)?.pop());
        Some(Include { from, path, variable, is_module: self.text()?.parse().ok()?, file: self.file()? })
    }

    fn block(&mut self) -> Option<Block> {
        Some(Block { file: self.file()?, includes: self.list(Self::include)?, links: self.list(Self::link)? })
    }
}
