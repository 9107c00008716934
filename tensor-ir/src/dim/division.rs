//! Division of symbolic integers, simplified as far as the ranges of the variables allow.

use tensor_abi::floor_div;

use super::{Atom, Dim, Extents, Term};

fn gcd(a: i64, b: i64) -> i64 {
    // The size of `i64::MIN` does not fit, so its greatest divisor that does stands for it.
    if b == 0 { a.checked_abs().unwrap_or(1 << 62) } else { gcd(b, a.wrapping_rem(b)) }
}

impl Term {
    fn divided_by(&self, divisor: &Term) -> Option<Term> {
        if self.coefficient.checked_rem(divisor.coefficient) != Some(0) {
            return None;
        }
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        Some(Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }
}

#[doc(hidden)]
impl Dim {
    fn all_terms(&self) -> impl Iterator<Item = Term> {
        let constant = (self.constant != 0).then_some(Term { factors: Vec::new(), coefficient: self.constant });
        self.terms().iter().cloned().chain(constant)
    }

    /// `(quotient, rest)` with `self == quotient * divisor + rest`, moving whole terms into the quotient.
    fn split(&self, divisor: &Dim) -> (Dim, Dim) {
        let Some(leading) = divisor.all_terms().max_by_key(|term| term.factors.len()) else {
            return (Dim::ZERO, self.clone());
        };
        if divisor.all_terms().count() == 1 {
            let (mut quotient, mut rest) = (Vec::new(), Vec::new());
            for term in self.all_terms() {
                match term.divided_by(&leading) {
                    Some(part) => quotient.push(part),
                    None => rest.push(term),
                }
            }
            return (Dim::from_terms(quotient, 0), Dim::from_terms(rest, 0));
        }
        // Long division, taking only steps that leave fewer terms, so that it ends.
        let (mut quotient, mut rest) = (Dim::ZERO, self.clone());
        loop {
            let step = rest.all_terms().filter_map(|term| term.divided_by(&leading)).find_map(|part| {
                let part = Dim::from_terms(vec![part], 0);
                let smaller = &rest - &part * divisor;
                (smaller.all_terms().count() < rest.all_terms().count()).then_some((part, smaller))
            });
            let Some((part, smaller)) = step else { return (quotient, rest) };
            (quotient, rest) = (quotient + part, smaller);
        }
    }

    /// The quotient, if `divisor` is known to divide this.
    pub fn div_exact(&self, divisor: &Dim) -> Option<Dim> {
        if let (Some(a), Some(b)) = (self.as_const(), divisor.as_const()) {
            return (a.checked_rem(b) == Some(0)).then(|| a / b.max(i64::MIN + 1)).map(Dim::constant);
        } else if divisor.is(0) || self.is_overflow() || divisor.is_overflow() {
            return None;
        }
        let (quotient, rest) = self.split(divisor);
        rest.is(0).then_some(quotient)
    }

    /// The greatest constant that is known to divide this, or 0 if this is 0.
    pub fn content(&self) -> i64 {
        self.all_terms().map(|term| term.coefficient).fold(0, gcd)
    }

    /// A large size that is known to divide both.
    pub fn common_factor(&self, other: &Dim) -> Dim {
        if other.div_exact(self).is_some() {
            self.clone()
        } else if self.div_exact(other).is_some() {
            other.clone()
        } else {
            Dim::constant(gcd(self.content(), other.content()))
        }
    }

    /// Rounds down. A symbolic divisor is taken to be positive when factors cancel: `(B * T) / T` is `B`.
    pub fn div_floor(&self, divisor: &Dim) -> Dim {
        self.div_within(divisor, &Extents::default())
    }

    pub fn div_ceil(&self, divisor: &Dim) -> Dim {
        self.div_exact(divisor).unwrap_or_else(|| (self + divisor - 1).div_floor(divisor))
    }

    /// What [`Dim::div_floor`] leaves.
    pub fn remainder(&self, divisor: &Dim) -> Dim {
        self - self.div_floor(divisor) * divisor
    }

    /// [`Dim::div_floor`], knowing the extents of the variables.
    pub fn div_within(&self, divisor: &Dim, extents: &Extents) -> Dim {
        if let (Some(a), Some(b)) = (self.as_const(), divisor.as_const()) {
            return Dim::constant(floor_div(a, b));
        } else if self.is_overflow() || divisor.is_overflow() {
            return Dim::overflow();
        } else if divisor.is(0) {
            return Dim::ZERO;
        } else if divisor.is(1) {
            return self.clone();
        }
        let (mut quotient, mut rest) = self.split(divisor);
        if let Some(known) = divisor.as_const() {
            let whole = floor_div(rest.constant, known);
            (quotient, rest) = (quotient + whole, rest - divisor * whole);
        }
        if rest.is_overflow() {
            return rest;
        } else if rest.is(0) || extents.within(&rest, divisor) {
            return quotient;
        }
        if let Some(Atom::Div(inner, first)) = rest.as_atom()
            && divisor.is_non_negative()
        {
            return quotient + inner.div_within(&(first * divisor), extents);
        }
        quotient + cancel_factor(&rest, divisor, extents).unwrap_or_else(|| Atom::Div(rest, divisor.clone()).into())
    }
}

/// `(x * k + y) / (m * k)` is `x / m` when `0 <= y < k`.
fn cancel_factor(dividend: &Dim, divisor: &Dim, extents: &Extents) -> Option<Dim> {
    // What all the divisor's terms have in common: `V` for `V * T - V`.
    let mut whole = Term { coefficient: divisor.content(), ..divisor.all_terms().next()? };
    whole.factors.retain(|atom| divisor.all_terms().all(|term| term.factors.contains(atom)));
    dividend.terms().iter().find_map(|term| {
        let mut factors: Vec<Atom> = whole.factors.iter().filter(|atom| term.factors.contains(atom)).cloned().collect();
        factors.dedup();
        let common = Dim::from_terms(vec![Term { factors, coefficient: gcd(whole.coefficient, term.coefficient) }], 0);
        if common.is(1) || !common.is_non_negative() {
            return None;
        }
        let (x, y) = dividend.split(&common);
        let m = divisor.div_exact(&common)?;
        (y.is(0) || extents.within(&y, &common)).then(|| x.div_within(&m, extents))
    })
}
