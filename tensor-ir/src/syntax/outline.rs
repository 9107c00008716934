//! What the formatter asks of the parser: whether a text is valid, and whether two texts say the same.

use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hasher};

use super::{Location, SourceMap, TokenKind, lex, limits, parse};

/// A digest of a text's tokens and syntax tree, which leaves out where the tokens lie. Or its syntax errors, rendered.
pub fn outline(name: &str, text: &str) -> Result<u64, String> {
    if text.len() > limits::FILE_BYTES {
        return Err(format!(
            "{name}:1:1: error: this file has {} bytes; the limit is {}\n",
            text.len(),
            limits::FILE_BYTES
        ));
    }
    let (mut sources, file) = (SourceMap::default(), std::sync::Arc::<str>::from(name));
    sources.add_text(file.clone(), text);
    let tokens =
        lex(text, &mut |line, column, width| sources.add(Location { file: file.clone(), line, column }, width));
    let tokens = tokens.map_err(|mistake| mistake.render(&sources))?;
    // The library's files are formatted too, and its grammar allows all that a user's does.
    let tree = parse(&tokens, true);
    if !tree.diagnostics.is_empty() {
        return Err(tree.diagnostics.iter().map(|mistake| mistake.render(&sources)).collect());
    }
    let mut digest = Digest(DefaultHasher::new());
    for token in &tokens {
        // Which characters form one operator shows in the tree.
        let _ = match &token.kind {
            TokenKind::Punct { character, .. } => digest.write_char(*character),
            kind => write!(digest, "{kind:?}"),
        };
    }
    let _ = write!(digest, "{tree:?}");
    Ok(digest.0.finish())
}

struct Digest(DefaultHasher);

impl Write for Digest {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write(text.as_bytes());
        Ok(())
    }
}
