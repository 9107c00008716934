//! The kinds of warning. `#[allow(NAME)]` on a function silences one there, and in all that it calls.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lint {
    /// An optimizer writes a 16-bit weight, whose rounding loses every step that is small beside it.
    LostUpdates,
}

impl Lint {
    pub const ALL: &[Lint] = &[Lint::LostUpdates];

    pub fn name(self) -> &'static str {
        match self {
            Lint::LostUpdates => "lost_updates",
        }
    }
}
