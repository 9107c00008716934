//! The arguments of an operator.

use std::borrow::Cow;
use std::vec::Vec;

use half::{bf16, f16};

use crate::element::Element;
use crate::tensor::{AnyTensor, Tensor};

#[derive(Clone, Debug, Default)]
pub enum Value<'a> {
    /// An option that keeps the library's default.
    #[default]
    Absent,
    Tensor(Cow<'a, AnyTensor>),
    Tensors(Vec<&'a AnyTensor>),
    /// Numbers that stand where a tensor may.
    WholeOperand(i64),
    FloatOperand(f32),
    /// Constants of the program.
    Whole(i64),
    Wholes(Vec<i64>),
    Float(f32),
    Bool(bool),
    Text(&'a str),
}

impl Value<'_> {
    pub(super) fn tensors(&self) -> impl Iterator<Item = &AnyTensor> + Clone {
        let (one, many) = match self {
            Value::Tensor(tensor) => (Some(&**tensor), &[][..]),
            Value::Tensors(tensors) => (None, &tensors[..]),
            _ => (None, &[][..]),
        };
        one.into_iter().chain(many.iter().copied())
    }
}

pub trait IntoValue {
    fn into_value<'a>(self) -> Value<'a>
    where
        Self: 'a;
}

/// What an operator takes for a tensor: a [`Tensor`], borrowed or not, or a number.
pub trait Operand: IntoValue {
    /// The type of its elements; `f32` for any float literal, and `i64` for any integer.
    type Element: Element;
}

impl<E: Element> IntoValue for &Tensor<E> {
    #[inline]
    fn into_value<'a>(self) -> Value<'a>
    where
        Self: 'a,
    {
        Value::Tensor(Cow::Borrowed(&self.any))
    }
}

impl<E: Element> IntoValue for Tensor<E> {
    #[inline]
    fn into_value<'a>(self) -> Value<'a>
    where
        Self: 'a,
    {
        Value::Tensor(Cow::Owned(self.any))
    }
}

impl<E: Element> Operand for &Tensor<E> {
    type Element = E;
}

impl<E: Element> Operand for Tensor<E> {
    type Element = E;
}

impl<E: Element> IntoValue for &[&Tensor<E>] {
    fn into_value<'a>(self) -> Value<'a>
    where
        Self: 'a,
    {
        Value::Tensors(self.iter().map(|tensor| &tensor.any).collect())
    }
}

macro_rules! numbers {
    ($($type:ty => $element:ty, $value:expr;)*) => {$(
        impl IntoValue for $type {
            #[inline]
            fn into_value<'a>(self) -> Value<'a> where Self: 'a {
                $value(self)
            }
        }

        impl Operand for $type {
            type Element = $element;
        }
    )*};
}

numbers! {
    f32 => f32, Value::FloatOperand;
    f64 => f32, |value| Value::FloatOperand(value as f32);
    f16 => f32, |value| Value::FloatOperand(f32::from(value));
    bf16 => f32, |value| Value::FloatOperand(f32::from(value));
    i64 => i64, Value::WholeOperand;
    i32 => i64, |value| Value::WholeOperand(i64::from(value));
    i8 => i64, |value| Value::WholeOperand(i64::from(value));
    u8 => i64, |value| Value::WholeOperand(i64::from(value));
    bool => bool, Value::Bool;
}

pub trait Whole: Copy {
    fn whole(self) -> i64;
}

pub trait Wholes {
    fn wholes<'a>(&self) -> Value<'a>;
}

/// An axis, an offset or a size: `i32`, `i64`, `isize` or `usize`.
pub trait Integer: Whole {}

/// Axes, a shape or a window: one [`Integer`], or an array, slice or vector of them.
pub trait Integers: Wholes {}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Whole for $type {
            fn whole(self) -> i64 {
                (self as i128).min(i64::MAX.into()) as i64
            }
        }

        impl Wholes for $type {
            fn wholes<'a>(&self) -> Value<'a> {
                Value::Whole(self.whole())
            }
        }

        impl Integer for $type {}
        impl Integers for $type {}
    )*};
}

integers!(i32, i64, isize, usize);

macro_rules! lists {
    ($($type:ty $(where $length:ident)?),*) => {$(
        impl<I: Integer $(, const $length: usize)?> Wholes for $type {
            fn wholes<'a>(&self) -> Value<'a> {
                Value::Wholes(self.iter().map(|integer| integer.whole()).collect())
            }
        }

        impl<I: Integer $(, const $length: usize)?> Integers for $type {}
    )*};
}

lists!([I; N] where N, &[I], Vec<I>);
