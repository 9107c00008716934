//! What the importer knows of a tensor: its type and shape, and perhaps its elements.

use std::fmt;
use std::ops::Deref;
use std::rc::Rc;

use tensor_ir::dim::Dim;
use tensor_ir::evaluate::Element;
use tensor_runtime::DType;

use crate::error::Outcome;
use crate::spelling::{self, array, operand};
use crate::types::Type;

/// A size over a positive constant. Exporters work sizes out in floats too, as in `floor(H * 0.5)`.
#[derive(Clone, PartialEq)]
pub struct Fraction {
    pub top: Dim,
    pub bottom: i64,
}

impl Fraction {
    /// Small enough that products of two stay far from overflow.
    pub const MAX_BOTTOM: i64 = 1 << 16;

    pub fn whole(top: Dim) -> Fraction {
        Fraction { top, bottom: 1 }
    }

    pub fn of(number: Element) -> Option<Fraction> {
        match number {
            Element::Int(whole) => Some(Fraction::whole(whole.into())),
            Element::Float(value) => {
                let mut bottoms = (0..=Fraction::MAX_BOTTOM.ilog2()).map(|power| 1_i64 << power);
                let bottom = bottoms.find(|&bottom| (value * bottom as f64).fract() == 0.0)?;
                let top = value * bottom as f64;
                (top.abs() < crate::limits::SIZE as f64).then(|| Fraction { top: (top as i64).into(), bottom })
            }
        }
    }
}

/// The elements of a small tensor, in row-major order.
#[derive(Clone)]
pub enum Known {
    Numbers(Vec<Element>),
    /// At least one is symbolic.
    Sizes(Vec<Fraction>),
}

pub struct Facts {
    pub id: usize,
    pub ty: Type,
    pub shape: Vec<Dim>,
    pub known: Option<Known>,
    /// Whether it is written out wherever it is used, and so has no name.
    pub is_literal: bool,
    /// Whether it follows from a weight. Training changes it, so it is no literal even if it is known.
    pub is_learnt: bool,
    /// The tensors of a sequence, whose other facts mean nothing.
    pub items: Option<Vec<Value>>,
}

/// Its `Display` is an expression: a literal, or `$ID`, which stands for the name that the value will get.
#[derive(Clone)]
pub struct Value(pub Rc<Facts>);

impl Deref for Value {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.0
    }
}

/// The number of elements, if the shape is constant.
pub fn count(shape: &[Dim]) -> Option<usize> {
    shape.iter().try_fold(1_usize, |count, dim| count.checked_mul(usize::try_from(dim.as_const()?).ok()?))
}

pub fn as_f64(number: Element) -> f64 {
    match number {
        Element::Float(value) => value,
        Element::Int(value) => value as f64,
    }
}

/// An axis that may count from the end.
pub fn axis_within(axis: i64, rank: usize) -> Outcome<usize> {
    if !(-(rank as i64)..rank as i64).contains(&axis) {
        refuse!("axis {axis} is out of range for {rank} axes");
    }
    Ok(axis.rem_euclid(rank as i64) as usize)
}

impl Value {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn axis(&self, axis: i64) -> Outcome<usize> {
        axis_within(axis, self.rank())
    }

    /// The shape, which must have `N` axes.
    pub fn dims<const N: usize>(&self) -> Outcome<[Dim; N]> {
        self.shape.clone().try_into().map_err(|shape| format!("a tensor of shape {shape:?} must have {N} axes"))
    }

    pub fn numbers(&self) -> Option<&[Element]> {
        match &self.known {
            Some(Known::Numbers(numbers)) => Some(numbers),
            _ => None,
        }
    }

    pub fn fractions(&self) -> Option<Vec<Fraction>> {
        match self.known.as_ref()? {
            Known::Numbers(numbers) => numbers.iter().map(|&number| Fraction::of(number)).collect(),
            Known::Sizes(sizes) => Some(sizes.clone()),
        }
    }

    /// The elements, if they are whole numbers or sizes.
    pub fn sizes(&self) -> Option<Vec<Dim>> {
        self.fractions()?.into_iter().map(|each| (each.bottom == 1).then_some(each.top)).collect()
    }

    /// The one element of a literal.
    pub fn scalar(&self) -> Option<f64> {
        match self.numbers()? {
            &[only] if self.is_literal => Some(as_f64(only)),
            _ => None,
        }
    }

    fn elements(&self) -> Vec<String> {
        let size = |each: &Fraction| match (self.ty.is_float(), each.bottom) {
            (false, _) => operand(&each.top),
            (true, 1) => format!("({} as f32)", operand(&each.top)),
            (true, bottom) => format!("({} as f32 / {bottom}.0)", operand(&each.top)),
        };
        match &self.known {
            Some(Known::Numbers(flags)) if self.ty == Type::Bool => {
                flags.iter().map(|&flag| (flag != Element::Int(0)).to_string()).collect()
            }
            Some(Known::Numbers(numbers)) => numbers.iter().map(|&number| spelling::number(number)).collect(),
            Some(Known::Sizes(sizes)) => sizes.iter().map(size).collect(),
            None => Vec::new(),
        }
    }

    /// A plain number if it is one. That takes the type of a tensor beside it, so there must be one.
    pub fn bare(&self) -> String {
        if self.is_literal && self.rank() == 0 { self.elements().concat() } else { self.to_string() }
    }

    /// The only element, as an expression with no axes, which may be a plain number.
    pub fn item(&self) -> String {
        match count(&self.shape) {
            Some(1) if self.is_literal => self.elements().concat(),
            _ if self.rank() == 0 => self.to_string(),
            _ => format!("{self}.reshape([])"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_literal {
            return write!(f, "${}", self.id);
        }
        let (dtype, shape, elements) = (self.ty.held_as(), spelling::sizes(&self.shape), self.elements());
        match &elements[..] {
            [] => write!(f, "(zeros({shape}) as {dtype})"),
            [first, rest @ ..] if rest.iter().all(|other| other == first) => match dtype {
                DType::F32 | DType::I64 | DType::Bool => write!(f, "full({shape}, {first})"),
                _ => write!(f, "(full({shape}, {first}) as {dtype})"),
            },
            _ if self.rank() == 1 => write!(f, "({} as {dtype})", array(elements)),
            _ => write!(f, "({} as {dtype}).reshape({shape})", array(elements)),
        }
    }
}
