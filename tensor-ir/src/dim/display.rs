//! Symbolic integers as users write them.

use std::fmt;

use super::{Atom, Dim, Var};

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "i{}", self.0)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |dim: &Dim| match (dim.as_atom(), dim.as_const()) {
            (Some(Atom::Div(..)), _) | (None, None) => format!("({dim})"),
            _ => dim.to_string(),
        };
        match self {
            Atom::Symbol(name) => f.write_str(name),
            Atom::Var(var) => var.fmt(f),
            Atom::Div(a, b) => write!(f, "{} / {}", operand(a), operand(b)),
            Atom::Min(a, b) => write!(f, "min({a}, {b})"),
            Atom::Max(a, b) => write!(f, "max({a}, {b})"),
        }
    }
}

impl Dim {
    /// The sum of products, with each factor spelled by `atom`. Its flag is true when the factor is multiplied.
    pub fn spell(&self, atom: &mut dyn FnMut(&Atom, bool) -> String) -> String {
        let mut parts: Vec<(bool, String)> = Vec::new();
        for term in self.terms() {
            let size = term.coefficient.unsigned_abs();
            let multiplied = size != 1 || term.factors.len() > 1 || term.coefficient < 0;
            let coefficient = (size != 1).then(|| size.to_string());
            let factors: Vec<_> =
                coefficient.into_iter().chain(term.factors.iter().map(|a| atom(a, multiplied))).collect();
            parts.push((term.coefficient < 0, factors.join(" * ")));
        }
        if self.constant != 0 || parts.is_empty() {
            parts.push((self.constant < 0, self.constant.unsigned_abs().to_string()));
        }
        parts.sort_by_key(|(negative, _)| *negative);
        let mut text = String::new();
        for (negative, part) in parts {
            text += match (text.is_empty(), negative) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            text += &part;
        }
        text
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.spell(&mut |atom, multiplied| match atom {
            Atom::Div(..) if multiplied => format!("({atom})"),
            _ => atom.to_string(),
        }))
    }
}

/// The same as `Display`, so that `{:?}` prints a shape as `[B, 784]`.
impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
