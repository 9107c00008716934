//! Reads text files as people save them, and numbers their characters.

use std::collections::BTreeSet;
use std::path::Path;

use super::Result;

/// The text that the examples learn from when they are given none.
pub const MANUAL: &[&str] = &[
    include_str!("../../README.md"),
    include_str!("../../docs/tutorial.md"),
    include_str!("../../docs/language.md"),
    include_str!("../../docs/operators.md"),
    include_str!("../../docs/pytorch.md"),
    include_str!("../../docs/rust.md"),
    include_str!("../../docs/define-by-run.md"),
    include_str!("../../docs/files.md"),
    include_str!("../../docs/command.md"),
    include_str!("../../docs/architecture.md"),
    include_str!("../../docs/examples.md"),
    include_str!("../../docs/embedded.md"),
    include_str!("../../docs/cluster.md"),
    include_str!("../../docs/limits.md"),
];

/// The file's text, without a byte-order mark and with `\n` for every line ending.
pub fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    let text = String::from_utf8(bytes).map_err(|error| {
        format!("{name} is not UTF-8 text: byte {} is not part of a character", error.utf8_error().valid_up_to())
    })?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    if text.trim().is_empty() {
        return Err(format!("{name} is empty").into());
    }
    Ok(text)
}

/// The distinct characters of a text, numbered in sorted order.
#[derive(Clone, Debug, PartialEq)]
pub struct Vocabulary {
    characters: Vec<char>,
}

impl Vocabulary {
    pub fn of(text: &str) -> Vocabulary {
        Vocabulary { characters: text.chars().collect::<BTreeSet<_>>().into_iter().collect() }
    }

    pub fn size(&self) -> usize {
        self.characters.len()
    }

    pub fn characters(&self) -> impl Iterator<Item = char> {
        self.characters.iter().copied()
    }

    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        let token = |character| match self.characters.binary_search(&character) {
            Ok(index) => Ok(index as i64),
            Err(_) => Err(format!("the training text has no {character:?}").into()),
        };
        text.chars().map(token).collect()
    }

    pub fn decode(&self, tokens: &[i64]) -> String {
        tokens.iter().map(|&token| self.characters[token as usize]).collect()
    }
}
