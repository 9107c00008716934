//! Symbolic integers: sizes and the indices computed from them.
//!
//! A [`Dim`] is a polynomial in canonical form, so `==` proves two sizes equal. A remainder is `a - b * (a / b)`, which
//! lets an index that was split into digits fall back together when it is flattened.
//!
//! Arithmetic is exact or says that it is not. A result that does not fit in `i64` is one special value, the overflow,
//! which absorbs whatever it is combined with as NaN does. A program that would have to compute it does not compile.

mod bounds;
mod display;
mod division;

use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

pub use bounds::Extents;

/// The symbol that stands for an overflow. No source can spell it.
const OVERFLOW: &str = "<overflow>";

/// An index variable of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(pub u32);

/// A factor that is not a polynomial of anything simpler.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Atom {
    /// A size given at run time; never negative.
    Symbol(Arc<str>),
    /// An index inside a kernel; never negative.
    Var(Var),
    /// Rounds down, and is 0 for a divisor of 0.
    Div(Dim, Dim),
    /// The lesser.
    Min(Dim, Dim),
    /// The greater.
    Max(Dim, Dim),
}

/// A coefficient times sorted factors.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Term {
    /// Never empty.
    pub factors: Vec<Atom>,
    /// Never zero.
    pub coefficient: i64,
}

/// A constant plus sorted terms.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim {
    terms: Option<Arc<[Term]>>,
    constant: i64,
}

impl Dim {
    /// The constant 0.
    pub const ZERO: Dim = Dim::constant(0);
    /// The constant 1.
    pub const ONE: Dim = Dim::constant(1);

    /// A size that is known while compiling.
    pub const fn constant(constant: i64) -> Dim {
        Dim { terms: None, constant }
    }

    #[doc(hidden)]
    pub fn symbol(name: &str) -> Dim {
        Atom::Symbol(name.into()).into()
    }

    fn overflow() -> Dim {
        Dim::symbol(OVERFLOW)
    }

    /// Whether some step on the way to this value did not fit in `i64`.
    pub(crate) fn is_overflow(&self) -> bool {
        self.as_atom().is_some_and(Atom::is_overflow)
    }

    #[doc(hidden)]
    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Dim::ONE, |product, dim| &product * dim)
    }

    /// The value, if it is known while compiling.
    pub fn as_const(&self) -> Option<i64> {
        if self.terms.is_none() { Some(self.constant) } else { None }
    }

    /// Whether this is known to be `value` while compiling.
    pub fn is(&self, value: i64) -> bool {
        self.terms.is_none() && self.constant == value
    }

    #[doc(hidden)]
    pub fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { factors, coefficient: 1 }] if self.constant == 0 && factors.len() == 1 => Some(&factors[0]),
            _ => None,
        }
    }

    /// The terms that are not constant.
    pub fn terms(&self) -> &[Term] {
        match &self.terms {
            Some(terms) => terms,
            None => &[],
        }
    }

    /// What is added to the terms.
    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    fn from_terms(terms: Vec<Term>, constant: i64) -> Dim {
        Dim::checked_from_terms(terms, constant).unwrap_or_else(Dim::overflow)
    }

    fn checked_from_terms(mut terms: Vec<Term>, mut constant: i64) -> Option<Dim> {
        terms.sort_unstable();
        let mut merged: Vec<Term> = Vec::with_capacity(terms.len());
        for term in terms {
            match merged.last_mut() {
                _ if term.factors.is_empty() => constant = constant.checked_add(term.coefficient)?,
                Some(last) if last.factors == term.factors => {
                    last.coefficient = last.coefficient.checked_add(term.coefficient)?;
                }
                _ => merged.push(term),
            }
        }
        merged.retain(|term| term.coefficient != 0);
        Some(Dim { terms: (!merged.is_empty()).then(|| merged.into()), constant })
    }

    /// Visits every atom, nested ones included.
    pub fn visit(&self, visit: &mut dyn FnMut(&Atom)) {
        for atom in self.terms().iter().flat_map(|term| &term.factors) {
            atom.visit(visit);
        }
    }

    /// Whether `var` occurs anywhere in it.
    pub fn uses(&self, var: Var) -> bool {
        self.terms().iter().any(|term| term.factors.iter().any(|atom| atom.uses(var)))
    }

    /// Replaces the symbols and variables for which `value` answers.
    #[doc(hidden)]
    pub fn substitute(&self, value: &dyn Fn(&Atom) -> Option<Dim>) -> Dim {
        let mut sum = Dim::constant(self.constant);
        for term in self.terms() {
            let mut product = Dim::constant(term.coefficient);
            for atom in &term.factors {
                product = product
                    * match atom {
                        Atom::Symbol(_) | Atom::Var(_) => value(atom).unwrap_or_else(|| atom.clone().into()),
                        Atom::Div(a, b) => a.substitute(value).div_floor(&b.substitute(value)),
                        Atom::Min(a, b) => a.substitute(value).minimum(&b.substitute(value)),
                        Atom::Max(a, b) => a.substitute(value).maximum(&b.substitute(value)),
                    };
            }
            sum = sum + product;
        }
        sum
    }

    /// The value when each symbol and variable is what `value` says, or the nearest `i64` to it.
    pub fn evaluate(&self, value: &dyn Fn(&Atom) -> i64) -> i64 {
        // Terms may be larger than their sum, so they are added in more bits.
        let mut sum = i128::from(self.constant);
        for term in self.terms() {
            let mut product = i128::from(term.coefficient);
            for atom in &term.factors {
                product = product.saturating_mul(i128::from(match atom {
                    Atom::Symbol(_) if atom.is_overflow() => i64::MAX,
                    Atom::Symbol(_) | Atom::Var(_) => value(atom),
                    Atom::Div(a, b) => tensor_abi::floor_div(a.evaluate(value), b.evaluate(value)),
                    Atom::Min(a, b) => a.evaluate(value).min(b.evaluate(value)),
                    Atom::Max(a, b) => a.evaluate(value).max(b.evaluate(value)),
                }));
            }
            sum = sum.saturating_add(product);
        }
        sum.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// A typical value, for weighing choices that are right at any size.
    #[doc(hidden)]
    pub fn estimate(&self) -> i64 {
        self.evaluate(&|_| 64)
    }

    /// `(base, step)` such that this is `base + step * var` and neither uses `var`.
    pub fn linear_in(&self, var: Var) -> Option<(Dim, Dim)> {
        let (mut base, mut step) = (Vec::new(), Vec::new());
        for term in self.terms() {
            let Some(position) = term.factors.iter().position(|atom| atom.uses(var)) else {
                base.push(term.clone());
                continue;
            };
            let mut rest = term.clone();
            if rest.factors.remove(position) != Atom::Var(var) || rest.factors.iter().any(|atom| atom.uses(var)) {
                return None;
            }
            step.push(rest);
        }
        Some((Dim::from_terms(base, self.constant), Dim::from_terms(step, 0)))
    }
}

impl Atom {
    fn is_overflow(&self) -> bool {
        matches!(self, Atom::Symbol(name) if **name == *OVERFLOW)
    }

    fn visit(&self, visit: &mut dyn FnMut(&Atom)) {
        visit(self);
        if let Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) = self {
            a.visit(visit);
            b.visit(visit);
        }
    }

    /// Whether it is `var`, or holds it.
    pub fn uses(&self, var: Var) -> bool {
        match self {
            Atom::Symbol(_) => false,
            Atom::Var(own) => *own == var,
            Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => a.uses(var) || b.uses(var),
        }
    }
}

impl From<i64> for Dim {
    fn from(constant: i64) -> Dim {
        Dim::constant(constant)
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Dim {
        Dim { terms: Some(Arc::new([Term { factors: vec![atom], coefficient: 1 }])), constant: 0 }
    }
}

impl From<Var> for Dim {
    fn from(var: Var) -> Dim {
        Atom::Var(var).into()
    }
}

/// The terms of `dim`, each times `by`.
fn scaled(dim: &Dim, by: i64) -> Option<Vec<Term>> {
    let scale =
        |term: &Term| Some(Term { factors: term.factors.clone(), coefficient: term.coefficient.checked_mul(by)? });
    if by == 0 { Some(Vec::new()) } else { dim.terms().iter().map(scale).collect() }
}

fn add(a: &Dim, b: &Dim) -> Option<Dim> {
    let constant = a.constant.checked_add(b.constant)?;
    match (&a.terms, &b.terms) {
        (terms, None) | (None, terms) => Some(Dim { terms: terms.clone(), constant }),
        (Some(a), Some(b)) => Dim::checked_from_terms([&a[..], &b[..]].concat(), constant),
    }
}

fn sub(a: &Dim, b: &Dim) -> Option<Dim> {
    let constant = a.constant.checked_sub(b.constant)?;
    if b.terms.is_none() {
        return Some(Dim { terms: a.terms.clone(), constant });
    }
    let mut terms = scaled(b, -1)?;
    terms.extend_from_slice(a.terms());
    Dim::checked_from_terms(terms, constant)
}

fn mul(a: &Dim, b: &Dim) -> Option<Dim> {
    let constant = a.constant.checked_mul(b.constant)?;
    if a.terms.is_none() && b.terms.is_none() {
        return Some(Dim::constant(constant));
    } else if a.is(1) {
        return Some(b.clone());
    } else if b.is(1) {
        return Some(a.clone());
    }
    let mut terms = scaled(a, b.constant)?;
    terms.extend(scaled(b, a.constant)?);
    for x in a.terms() {
        for y in b.terms() {
            let mut factors = [&x.factors[..], &y.factors[..]].concat();
            factors.sort_unstable();
            terms.push(Term { factors, coefficient: x.coefficient.checked_mul(y.coefficient)? });
        }
    }
    Dim::checked_from_terms(terms, constant)
}

/// The result of `operation`, or the overflow if it has none or an operand is one.
fn checked(operation: fn(&Dim, &Dim) -> Option<Dim>, a: &Dim, b: &Dim) -> Dim {
    if a.is_overflow() || b.is_overflow() {
        return Dim::overflow();
    }
    operation(a, b).unwrap_or_else(Dim::overflow)
}

macro_rules! operator {
    ($Trait:ident $name:ident for $($Left:ty),*) => {$(
        impl $Trait<&Dim> for $Left {
            type Output = Dim;
            fn $name(self, other: &Dim) -> Dim {
                checked($name, &self, other)
            }
        }
        impl $Trait<Dim> for $Left {
            type Output = Dim;
            fn $name(self, other: Dim) -> Dim {
                checked($name, &self, &other)
            }
        }
        impl $Trait<i64> for $Left {
            type Output = Dim;
            fn $name(self, other: i64) -> Dim {
                checked($name, &self, &Dim::constant(other))
            }
        }
    )*};
}
operator!(Add add for Dim, &Dim);
operator!(Sub sub for Dim, &Dim);
operator!(Mul mul for Dim, &Dim);

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self * -1
    }
}

#[cfg(test)]
mod tests;
