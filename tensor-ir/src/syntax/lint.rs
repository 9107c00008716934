//! The kinds of warning. `#[allow(NAME)]` on a function silences one there, and in all that it calls.

use super::Note;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lint {
    /// An optimizer writes a 16-bit weight, whose rounding loses every step that is small beside it.
    LostUpdates,
    /// A name in a signature became a symbolic size, but looks as if it meant a constant or another size.
    UndeclaredSize,
    /// A loss or a difference pairs every prediction with every target, as `[B, 1]` and `[B]` do.
    OuterBroadcast,
    /// A function that nothing calls has a name or an argument list that is wrong whatever it is given.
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
        Note { span: None, message: format!("`#[allow({})]` on the function silences this", self.name()) }
    }
}
