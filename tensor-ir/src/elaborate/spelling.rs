//! What to suggest for a name that means nothing. A near spelling with another meaning is worse than no suggestion.

use tensor_abi::DType;

use super::elaborator::Elaborator;
use super::foreign::{advice, is_method_of_a_model, is_value};
use super::scope::{Definition, LIBRARY, TOP};
use super::types::LOOSE_TYPES;
use crate::syntax::tree::ItemKind;

/// Longer names are not compared, since that takes the product of the lengths.
const LONGEST: usize = 64;

/// Each hint is the end of a message, or empty.
impl<'m> Elaborator<'m> {
    /// `nearer` has the methods and fields of the receiver, and `on_struct` says whether that is known to be a struct.
    pub(super) fn function_hint(
        &self,
        wrong: &str,
        nearer: impl IntoIterator<Item = &'m str>,
        on_struct: bool,
    ) -> String {
        let functions = self.names_of(|kind| matches!(kind, ItemKind::Function(_)));
        self.hint(wrong, nearer.into_iter().chain(functions), !on_struct || is_method_of_a_model(wrong))
    }

    /// `nearer` has the variables and the generic parameters.
    pub(super) fn value_hint(&self, wrong: &str, nearer: impl IntoIterator<Item = &'m str>) -> String {
        let nearer: Vec<&str> = nearer.into_iter().chain(["true", "false"]).collect();
        // A variable is likelier to be misspelt than to be named after another library's operator.
        let own = suggest(wrong, nearer.iter().copied());
        if own.is_empty() { self.hint(wrong, self.names_of(|_| true), is_value(wrong)) } else { own }
    }

    pub(super) fn type_hint(&self, wrong: &str) -> String {
        let types = self.names_of(|kind| !matches!(kind, ItemKind::Function(_)));
        let hint = self.hint(wrong, types.chain(DType::ALL.iter().map(|dtype| dtype.name())).chain(LOOSE_TYPES), true);
        // PyTorch has a layer for many a function, such as `MaxPool2d`.
        match self.names_of(|kind| matches!(kind, ItemKind::Function(_))).find(|name| letters(name) == letters(wrong)) {
            Some(function) if hint.is_empty() => format!("; it has no weights, so call the function `{function}`"),
            _ => hint,
        }
    }

    fn names_of<F: Fn(&ItemKind) -> bool>(&self, wanted: F) -> impl Iterator<Item = &'m str> + use<'m, F> {
        self.module.items(self.frame.file).filter(move |(_, found)| wanted(&found.item.kind)).map(|(name, _)| name)
    }

    /// `may_be_foreign` says whether PyTorch or JAX would have a name of theirs where this one stands.
    fn hint(&self, wrong: &str, known: impl Iterator<Item = &'m str>, may_be_foreign: bool) -> String {
        if wrong.contains(':') {
            return self.path_hint(wrong);
        } else if let Some(found) = self.unimported(wrong) {
            let module = self.module.scope(self.module.scope(found.file).module);
            return match (self.module.is_own(found.file), module.module) {
                (true, TOP) => format!("; the top level's needs `use crate::{wrong};`"),
                (true, _) => format!("; a module's needs `use crate::{}{wrong};`", module.prefix),
                (false, _) => "; that of an imported block needs a `use` of its own".into(),
            };
        } else if let Some(stem) = wrong.strip_suffix('_').filter(|stem| self.module.lookup(LIBRARY, stem).is_some()) {
            return format!("; no operator works in place, so assign the result of `{stem}`");
        }
        advice(wrong).filter(|_| may_be_foreign).unwrap_or_else(|| suggest(wrong, known))
    }

    /// An item of this name that a `use` could bring in from another module.
    fn unimported(&self, name: &str) -> Option<Definition<'m>> {
        let (module, from) = (self.module, self.frame.file);
        let mut same = module.all_items().filter(|found| *found.item.name.text == *name && found.file != LIBRARY);
        same.find(|found| {
            let is_elsewhere = module.scope(found.file).module != module.scope(from).module;
            is_elsewhere && (found.item.public || module.is_inside(from, found.file))
        })
    }
}

/// "; did you mean `name`?", or nothing unless one name is nearer than all others.
pub(super) fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let near = known.into_iter().filter(|&name| name != wrong).filter_map(|name| Some((slips(wrong, name)?, name)));
    let mut near: Vec<_> = near.collect();
    near.sort_by_key(|&(slips, _)| slips);
    match near.split_first() {
        Some((&(least, best), rest))
            if rest.iter().all(|&(slips, name)| slips > least || letters(name) == letters(best)) =>
        {
            format!("; did you mean `{best}`?")
        }
        _ => String::new(),
    }
}

/// A name without its case and its underscores.
fn letters(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

/// How many slips of the hand make `wrong` of `name`, if that is how it may have come about. Names in this field differ
/// on purpose by a digit (`conv3d`), a first letter (`celu`, `hstack`) or a short word (`scatter_min`), so those are none.
pub(super) fn slips(wrong: &str, name: &str) -> Option<usize> {
    let digits = |name: &str| name.matches(char::is_numeric).collect::<String>();
    if wrong.len() > LONGEST || name.len().abs_diff(wrong.len()) > 4 || digits(wrong) != digits(name) {
        return None;
    } else if letters(wrong) == letters(name) {
        return Some(0);
    }
    let (wrong, name) = (wrong.to_lowercase(), name.to_lowercase());
    if wrong.split('_').count() != name.split('_').count() {
        return None;
    }
    let each = wrong.split('_').zip(name.split('_')).map(|(wrong, word)| {
        let allowed = match wrong.len().min(word.len()) {
            ..3 => 0,
            3..9 => 1,
            _ => 2,
        };
        let start = |word: &str| word.bytes().take(2).collect::<Vec<_>>();
        let (a, b) = (start(wrong), start(word));
        let starts_alike = a.first() == b.first() || a.iter().eq(b.iter().rev());
        Some(distance(wrong, word)).filter(|&edits| edits <= allowed && starts_alike)
    });
    each.sum()
}

/// Insertions, deletions, replacements and swaps of neighbours.
fn distance(a: &str, b: &str) -> usize {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let mut table = vec![vec![0; b.len() + 1]; a.len() + 1];
    for i in 0..=a.len() {
        for j in 0..=b.len() {
            table[i][j] = if i == 0 || j == 0 {
                i + j
            } else {
                let swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
                let replace = table[i - 1][j - 1] + usize::from(a[i - 1] != b[j - 1]);
                let best = replace.min(table[i - 1][j] + 1).min(table[i][j - 1] + 1);
                if swapped { best.min(table[i - 2][j - 2] + 1) } else { best }
            };
        }
    }
    table[a.len()][b.len()]
}

/// "`a`, `b`, `c`", cut short if there are many.
pub(super) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut quoted: Vec<String> = names.into_iter().take(13).map(|name| format!("`{name}`")).collect();
    if quoted.len() == 13 {
        quoted[12] = "…".into();
    }
    if quoted.is_empty() { "none".into() } else { quoted.join(", ") }
}
