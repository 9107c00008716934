//! Finds the Rust constants that seem to be in scope around a block. Only a warning depends on it, so it reads lines.

use crate::text::Text;

pub fn rust_constants(block: &Text) -> Vec<String> {
    let file = block.path.as_ref().and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
    let ((first, column), (last, _)) = block.extent();
    let mut names = Vec::new();
    for (_, line) in
        (1..).zip(file.trim_start_matches('\u{feff}').lines()).filter(|(at, _)| !(first..=last).contains(at))
    {
        let mut words =
            line.split(|letter: char| !unicode_ident::is_xid_continue(letter)).filter(|word| !word.is_empty());
        let (indent, is_public) = (line.len() - line.trim_start().len(), line.trim_start().starts_with("pub"));
        // What lies as deep as the block's own items is in a function or another block, and only `pub` leaves those.
        if line.trim_start().starts_with('/') || indent + usize::from(!is_public) >= column as usize {
            continue;
        }
        match words.find(|word| !matches!(*word, "pub" | "crate" | "super")) {
            Some("const" | "static") => names.extend(words.next().map(String::from)),
            Some("use") => names.extend(words.map(String::from)),
            _ => {}
        }
    }
    names
}
