//! The kinds of warning. `#[allow(NAME)]` silences one in an item, and in all that the item calls.

use super::Note;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lint {
    /// An optimizer writes a 16-bit weight, whose rounding loses every step that is small beside it.
    LostUpdates,
    /// A name in a signature became a symbolic size, but looks as if it meant a constant or another size.
    UndeclaredSize,
    /// A loss or a difference pairs every prediction with every target, as `[B, 1]` and `[B]` do.
    OuterBroadcast,
    /// A function that nothing calls, or a type that nothing uses, has a name or an argument list that is wrong whatever it is given.
    UncalledMistake,
}

impl Lint {
    pub const ALL: &[Lint] = &[Lint::LostUpdates, Lint::UndeclaredSize, Lint::OuterBroadcast, Lint::UncalledMistake];

    pub fn name(self) -> &'static str {
        match self {
            Lint::LostUpdates => "lost_updates",
            Lint::UndeclaredSize => "undeclared_size",
            Lint::OuterBroadcast => "outer_broadcast",
            Lint::UncalledMistake => "uncalled_mistake",
        }
    }

    /// What each warning ends with.
    pub(crate) fn note(self) -> Note {
        let place = if self == Lint::UncalledMistake { "item" } else { "function" };
        Note { span: None, message: format!("`#[allow({})]` on the {place} silences this", self.name()) }
    }
}
