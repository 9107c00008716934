//! Reasoning about symbolic sizes. Whatever is assumed here is checked when the model is called.

use std::collections::HashMap;
use std::fmt;

use tensor_ir::dim::{Atom, Dim};

use crate::builder::Builder;
use crate::error::Outcome;
use crate::spelling::{size, sizes};
use crate::value::Value;

/// How many symbols and roundings a size has.
pub fn complexity(dim: &Dim) -> usize {
    let mut atoms = 0;
    dim.visit(&mut |_| atoms += 1);
    atoms
}

#[derive(Clone, Copy)]
pub enum Relation {
    Equal,
    Unequal,
    AtMost,
    AtLeast,
}

/// A condition on sizes that the source relies on. Its `Display` is source.
pub struct Assumption(Dim, Relation, Dim);

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.1 {
            Relation::Equal => "==",
            Relation::Unequal => "!=",
            Relation::AtMost => "<=",
            Relation::AtLeast => ">=",
        };
        write!(f, "{} {sign} {}", size(&self.0), size(&self.2))
    }
}

/// Whether inputs of the `given` shapes fit the declared ones and meet the assumptions, as far as they tell.
pub fn are_met<'a>(assumptions: &[Assumption], shapes: impl Iterator<Item = (&'a [Dim], &'a [usize])>) -> bool {
    let mut values = HashMap::new();
    for (declared, &given) in shapes.flat_map(|(declared, given)| declared.iter().zip(given)) {
        if *values.entry(declared.clone()).or_insert(given) != given {
            return false;
        }
    }
    let value = |atom: &Atom| values.get(&Dim::from(atom.clone())).map(|&given| Dim::from(given as i64));
    assumptions.iter().all(|Assumption(a, relation, b)| {
        (a - b).substitute(&value).as_const().is_none_or(|difference| match relation {
            Relation::Equal => difference == 0,
            Relation::Unequal => difference != 0,
            Relation::AtMost => difference <= 0,
            Relation::AtLeast => difference >= 0,
        })
    })
}

impl Builder {
    pub fn assume(&mut self, a: &Dim, relation: Relation, b: &Dim) {
        self.assumptions.push(Assumption(a.clone(), relation, b.clone()));
    }

    /// Whether `a <= b` for all sizes, or at least for all that are not 0.
    pub fn is_at_most(&mut self, a: &Dim, b: &Dim) -> bool {
        if a.at_most(b) {
            return true;
        }
        let raised = |atom: &Atom| matches!(atom, Atom::Symbol(_)).then(|| Dim::from(atom.clone()) + 1);
        let holds = (b - a).substitute(&raised).is_non_negative();
        if holds {
            self.assume(a, Relation::AtMost, b);
        }
        holds
    }

    pub fn lesser(&mut self, a: &Dim, b: &Dim) -> Dim {
        if b.at_most(a) {
            b.clone()
        } else if self.is_at_most(a, b) {
            a.clone()
        } else if self.is_at_most(b, a) {
            b.clone()
        } else {
            a.minimum(b)
        }
    }

    pub fn greater(&mut self, a: &Dim, b: &Dim) -> Dim {
        match self.lesser(a, b) {
            lesser if lesser == *a => b.clone(),
            lesser if lesser == *b => a.clone(),
            _ => a.maximum(b),
        }
    }

    /// The simpler of two sizes that must be equal. Exporters often give one size several names.
    pub fn equal(&mut self, a: &Dim, b: &Dim) -> Outcome<Dim> {
        if a == b {
            return Ok(a.clone());
        } else if (a - b).as_const().is_some() {
            refuse!("the sizes {a} and {b} must be equal");
        }
        self.assume(a, Relation::Equal, b);
        Ok(if (complexity(a), a) <= (complexity(b), b) { a.clone() } else { b.clone() })
    }

    /// `value`, with its shape spelt as `shape`.
    pub fn with_shape(&mut self, value: &Value, shape: &[Dim]) -> Outcome<Value> {
        if value.shape == shape {
            return Ok(value.clone());
        } else if value.rank() != shape.len() {
            refuse!("a tensor of shape {:?} must have the shape {shape:?}", value.shape);
        }
        for (own, wanted) in value.shape.iter().zip(shape) {
            self.equal(own, wanted).map_err(|_| format!("the shapes {:?} and {shape:?} do not fit", value.shape))?;
        }
        self.emit(value.ty, format!("{value}.reshape({})", sizes(shape)))
    }

    /// What two shapes broadcast to. As in the language, a symbolic size does not stretch.
    pub fn common_shape(&mut self, a: &[Dim], b: &[Dim]) -> Outcome<Vec<Dim>> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = long.to_vec();
        for (own, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if own.is(1) {
                *own = other.clone();
            } else if !other.is(1) {
                *own = self.equal(own, other).map_err(|_| format!("the shapes {a:?} and {b:?} do not broadcast"))?;
            }
        }
        Ok(shape)
    }

    /// `value`, spelt so that the language broadcasts it to `shape`.
    pub fn aligned(&mut self, value: &Value, shape: &[Dim]) -> Outcome<Value> {
        let mut own = value.shape.clone();
        for (own, wanted) in own.iter_mut().rev().zip(shape.iter().rev()).filter(|(own, _)| !own.is(1)) {
            *own = wanted.clone();
        }
        self.with_shape(value, &own)
    }

    /// The values, spelt so that the language broadcasts them together.
    pub fn broadcast(&mut self, values: &[Value]) -> Outcome<Vec<Value>> {
        let shape = values.iter().try_fold(Vec::new(), |shape, value| self.common_shape(&shape, &value.shape))?;
        values.iter().map(|value| self.aligned(value, &shape)).collect()
    }
}
