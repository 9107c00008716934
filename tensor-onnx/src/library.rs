//! Operators that the language's library lacks, written in the language. A model's source gets a copy of those it calls.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::spelling::words;

/// In each, a blank line ends a function.
const FILES: [&str; 7] = [
    include_str!("../library/arithmetic.tensor"),
    include_str!("../library/index.tensor"),
    include_str!("../library/networks.tensor"),
    include_str!("../library/recurrent.tensor"),
    include_str!("../library/resample.tensor"),
    include_str!("../library/signal.tensor"),
    include_str!("../library/windows.tensor"),
];

/// The name and the text of each function.
static FUNCTIONS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let all = FILES.join("\n").replace('\r', "");
    let named = |text: &str| {
        let name = text.lines().find_map(|line| words(line.strip_prefix("fn ")?).next())?;
        Some((name.to_string(), format!("\n{}\n", text.trim())))
    };
    all.split("\n\n").filter_map(named).collect()
});

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    FUNCTIONS.iter().map(|(name, _)| name.as_str())
}

/// The text of every function that `source` calls, directly or not.
pub fn called_by(source: &str) -> String {
    let (mut pending, mut found) = (vec![source], BTreeSet::new());
    while let Some(text) = pending.pop() {
        let called: BTreeSet<&str> = text.split('(').filter_map(|before| words(before).last()).collect();
        for (at, (name, text)) in FUNCTIONS.iter().enumerate() {
            if called.contains(name.as_str()) && found.insert(at) {
                pending.push(text);
            }
        }
    }
    found.into_iter().map(|at| FUNCTIONS[at].1.as_str()).collect()
}
