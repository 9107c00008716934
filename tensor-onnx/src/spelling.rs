//! Numbers, sizes and names as the language writes them.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use tensor_ir::dim::{Atom, Dim};
use tensor_ir::evaluate::Element;

pub fn float(value: f32) -> String {
    match value {
        f32::INFINITY => "INFINITY".into(),
        f32::NEG_INFINITY => "-INFINITY".into(),
        _ if value.is_nan() => "NAN".into(),
        _ => format!("{value:?}"),
    }
}

pub fn number(value: Element) -> String {
    match value {
        Element::Float(value) => float(value as f32),
        // Its digits alone would overflow.
        Element::Int(i64::MIN) => format!("({} - 1)", i64::MIN + 1),
        Element::Int(value) => value.to_string(),
    }
}

/// The same size, with nothing subtracted inside a division. A `Dim` rounds a negative quotient down, where the language
/// refuses it: `(1 - N) / 2` is written `(N + 1) / 2 - N`.
fn with_positive_dividends(dim: &Dim) -> Dim {
    let rewritten = |atom: &Atom| match atom {
        Atom::Div(dividend, divisor) if let Some(step @ 1..) = divisor.as_const() => {
            let (dividend, mut borrowed) = (with_positive_dividends(dividend), Dim::ZERO);
            for term in dividend.terms().iter().filter(|term| term.coefficient < 0) {
                let factors: Vec<Dim> = term.factors.iter().cloned().map(Dim::from).collect();
                borrowed = borrowed - Dim::product(&factors) * term.coefficient.div_euclid(step);
            }
            (dividend + &borrowed * step).div_floor(divisor) - borrowed
        }
        Atom::Min(a, b) => with_positive_dividends(a).minimum(&with_positive_dividends(b)),
        Atom::Max(a, b) => with_positive_dividends(a).maximum(&with_positive_dividends(b)),
        _ => Dim::from(atom.clone()),
    };
    dim.terms().iter().fold(dim.constant_term().into(), |sum: Dim, term| {
        sum + Dim::product(&term.factors.iter().map(rewritten).collect::<Vec<_>>()) * term.coefficient
    })
}

/// A size, where it stands alone.
pub fn size(dim: &Dim) -> String {
    with_positive_dividends(dim).spell(&mut |atom, is_multiplied| match atom {
        Atom::Div(a, b) if is_multiplied => format!("({} / {})", operand(a), operand(b)),
        Atom::Div(a, b) => format!("{} / {}", operand(a), operand(b)),
        Atom::Min(a, b) => format!("{}.min({})", operand(b), size(a)),
        Atom::Max(a, b) => format!("{}.max({})", operand(b), size(a)),
        _ => atom.to_string(),
    })
}

/// A size, where an operator is beside it.
pub fn operand(dim: &Dim) -> String {
    let is_simple = dim.as_const().is_some_and(|known| known >= 0) || matches!(dim.as_atom(), Some(Atom::Symbol(_)));
    if is_simple { size(dim) } else { format!("({})", size(dim)) }
}

pub fn sizes(dims: &[Dim]) -> String {
    array(dims.iter().map(size))
}

fn joined(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

pub fn array(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", joined(items).join(", "))
}

/// One item stands for itself.
pub fn tuple(items: impl IntoIterator<Item = impl Display>) -> String {
    match &joined(items)[..] {
        [only] => only.clone(),
        all => format!("({})", all.join(", ")),
    }
}

/// An optional argument.
pub fn optional(item: Option<impl Display>) -> String {
    item.map_or("None".into(), |item| item.to_string())
}

/// The names and numbers in some source.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// Any text as a name: ASCII letters and digits, with one `_` for each run of anything else.
pub fn identifier(text: &str) -> String {
    /// A longer name keeps its end, which says most.
    const LONGEST: usize = 96;
    let name = words(text).collect::<Vec<_>>().join("_");
    match &name[name.len().saturating_sub(LONGEST)..] {
        name if name.bytes().all(|letter| letter == b'_') => "unnamed".into(),
        name if name.starts_with(|letter: char| letter.is_ascii_digit()) => format!("_{name}"),
        name => name.into(),
    }
}

/// Words that the language or Rust gives a meaning, and the names that generated source has of its own.
const RESERVED: &str = "as async await break const continue crate dyn else enum extern false fn for if impl in let loop \
    match mod move mut pub ref return self Self static struct super trait true type unsafe use where while \
    bool f16 bf16 f32 i8 i32 i64 u8 usize isize None Some Option Tensor Tree Axes Pair Position Fn consts \
    assert include model Model forward";

/// Gives out names that differ from each other.
#[derive(Default)]
pub struct Names {
    taken: HashSet<String>,
    /// The last suffix of each name that was asked for twice.
    suffixes: HashMap<String, usize>,
}

impl Names {
    /// For variables and types, which must hide no keyword and nothing of the libraries.
    pub fn global() -> Names {
        let chapters = tensor_ir::elaborate::chapters();
        let library = chapters.iter().flat_map(|chapter| &chapter.items).map(|item| item.name);
        let taken = library.chain(words(RESERVED)).chain(crate::library::names()).map(String::from).collect();
        Names { taken, suffixes: HashMap::new() }
    }

    /// `wanted` is an identifier.
    pub fn fresh(&mut self, wanted: &str) -> String {
        self.numbered(wanted, "_")
    }

    /// `joint` goes before the number of a name that is taken.
    pub fn numbered(&mut self, wanted: &str, joint: &str) -> String {
        let mut name = wanted.to_string();
        while !self.taken.insert(name.clone()) {
            let suffix = self.suffixes.entry(wanted.into()).or_default();
            *suffix += 1;
            name = format!("{wanted}{joint}{suffix}");
        }
        name
    }
}
