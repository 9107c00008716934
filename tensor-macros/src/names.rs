//! Gives the names in a block their Rust spelling.

use std::collections::{HashMap, HashSet};

use proc_macro2::{Ident, Span};

/// Not even a raw identifier can be one of the first five, and the rest would be read as patterns.
const UNSPELLABLE: [&str; 9] = ["_", "crate", "self", "Self", "super", "None", "Some", "Ok", "Err"];

/// One Rust namespace. The user's names come first, and whatever would collide gains underscores.
#[derive(Clone)]
pub struct Scope {
    spellings: HashMap<String, String>,
    taken: HashSet<String>,
}

impl Scope {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Scope {
        let (kept, changed): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|&name| !UNSPELLABLE.contains(&name) && lettered(name) == name);
        let taken = kept.into_iter().chain(UNSPELLABLE).map(String::from).collect();
        let mut scope = Scope { spellings: HashMap::new(), taken };
        for name in changed {
            let spelling = scope.reserve(name);
            scope.spellings.insert(name.into(), spelling);
        }
        scope
    }

    /// One of the names that the scope was made with.
    pub fn user(&self, name: &str, place: Span) -> Ident {
        identifier(self.spellings.get(name).map_or(name, String::as_str), place)
    }

    /// A new name, as near to `wanted` as is free.
    pub fn fresh(&mut self, wanted: &str, place: Span) -> Ident {
        identifier(&self.reserve(wanted), place)
    }

    fn reserve(&mut self, wanted: &str) -> String {
        let mut name = lettered(wanted);
        while !self.taken.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

/// Raw, since it may be a keyword in some edition. An editor finds it at `place`, but lints see the macro's own code.
fn identifier(name: &str, place: Span) -> Ident {
    Ident::new_raw(name, Span::call_site().located_at(place))
}

/// With `_` for each character that Rust does not allow where it stands.
pub fn lettered(name: &str) -> String {
    let allowed = |at, letter| match at {
        0 => unicode_ident::is_xid_start(letter),
        _ => unicode_ident::is_xid_continue(letter),
    };
    name.char_indices().map(|(at, letter)| if allowed(at, letter) { letter } else { '_' }).collect()
}
