//! What tells one compiled form of an operator from another, and the source text of that form.
//!
//! Sizes that are equal get one symbol, and an extent of 1 stays 1. That is all that broadcasting and matmuls need to
//! know, so one form serves all shapes of a pattern.

use core::fmt::Write;
use std::format;
use std::string::{String, ToString};
use std::vec::Vec;

use tensor_abi::DType;

use super::dispatch::Operator;
use super::value::Value;
use crate::tensor::AnyTensor;

/// A whole-number argument up to this is a constant of the program, as an axis or a stride must be.
const LARGEST_CONSTANT: i64 = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Token {
    Operator(usize, DType),
    /// Starts an argument of this kind.
    Value(u8),
    Tensor(DType),
    Symbol(usize),
    Literal(i64),
}

/// One call. It is filled again for each, so that finding its form allocates nothing.
#[derive(Default)]
pub(super) struct Pattern {
    pub(super) key: Vec<Token>,
    /// The value of each symbol. Those that shapes bind come first.
    symbols: Vec<usize>,
    bound: usize,
    symbolic: bool,
}

impl Pattern {
    /// Unless `symbolic`, every size is a literal.
    pub(super) fn fill(&mut self, operator: &'static Operator, result: DType, values: &[Value<'_>], symbolic: bool) {
        self.key.clear();
        self.symbols.clear();
        self.symbolic = symbolic;
        self.key.push(Token::Operator(core::ptr::from_ref(operator).addr(), result));
        for tensor in values.iter().flat_map(Value::tensors) {
            self.key.push(Token::Tensor(tensor.dtype()));
            tensor.shape().iter().for_each(|&extent| self.push(extent as i64, extent != 1));
        }
        self.bound = self.symbols.len();
        for value in values {
            match value {
                Value::Absent => self.key.push(Token::Value(0)),
                Value::Tensor(_) => self.key.push(Token::Value(1)),
                Value::Tensors(tensors) => self.key.extend([Token::Value(2), Token::Literal(tensors.len() as i64)]),
                Value::WholeOperand(whole) => self.key.extend([Token::Value(3), Token::Literal(*whole)]),
                Value::Float(float) | Value::FloatOperand(float) => {
                    self.key.extend([Token::Value(4), Token::Literal(float.to_bits().into())])
                }
                Value::Bool(flag) => self.key.extend([Token::Value(5), Token::Literal((*flag).into())]),
                Value::Text(text) => {
                    self.key.push(Token::Value(6));
                    self.key.extend(text.bytes().map(|byte| Token::Literal(byte.into())));
                }
                Value::Whole(whole) => {
                    self.key.push(Token::Value(7));
                    self.push(*whole, *whole > LARGEST_CONSTANT);
                }
                Value::Wholes(wholes) => {
                    self.key.push(Token::Value(8));
                    wholes.iter().for_each(|&whole| self.push(whole, whole > LARGEST_CONSTANT));
                }
            }
        }
    }

    #[inline]
    fn push(&mut self, size: i64, may_vary: bool) {
        if !(self.symbolic && may_vary) {
            return self.key.push(Token::Literal(size));
        }
        let symbol = self.symbols.iter().position(|&known| known == size as usize).unwrap_or_else(|| {
            self.symbols.push(size as usize);
            self.symbols.len() - 1
        });
        self.key.push(Token::Symbol(symbol));
    }

    /// The values of the form's `usize` parameters.
    pub(super) fn given(&self) -> &[usize] {
        &self.symbols[self.bound..]
    }

    fn size(&self, size: i64, may_vary: bool) -> String {
        match self.symbols.iter().position(|&known| may_vary && known == size as usize) {
            Some(symbol) if symbol < self.bound => format!("S{symbol}"),
            Some(symbol) => format!("n{symbol}"),
            None => size.to_string(),
        }
    }

    /// The parameters of a function for this call, and its body.
    pub(super) fn source(&self, operator: &Operator, result: DType, values: &[Value<'_>]) -> (Vec<String>, String) {
        let mut parameters = Vec::new();
        let mut declare = |tensor: &AnyTensor| {
            let extents: Vec<_> = tensor.shape().iter().map(|&extent| self.size(extent as i64, extent != 1)).collect();
            let shape = if extents.is_empty() { String::new() } else { format!("[{}]", extents.join(", ")) };
            parameters.push(format!("x{}: {}{shape}", parameters.len(), tensor.dtype()));
            format!("x{}", parameters.len() - 1)
        };
        let whole = |&whole: &i64| self.size(whole, whole > LARGEST_CONSTANT);
        let spell = |value: &Value<'_>| match value {
            Value::Absent => String::new(),
            Value::Tensor(_) | Value::Tensors(_) => value.tensors().map(&mut declare).collect::<Vec<_>>().join(", "),
            Value::WholeOperand(whole) => format!("({whole})"),
            Value::Float(float) | Value::FloatOperand(float) => {
                format!("({float:?})").replace("inf", "INFINITY").replace("NaN", "NAN")
            }
            Value::Bool(flag) => flag.to_string(),
            Value::Text(text) => format!("{text:?}"),
            Value::Whole(size) => whole(size),
            Value::Wholes(sizes) => format!("[{}]", sizes.iter().map(whole).collect::<Vec<_>>().join(", ")),
        };
        let arguments: Vec<String> = values.iter().map(spell).collect();
        parameters.extend((self.bound..self.symbols.len()).map(|symbol| format!("n{symbol}: usize")));

        let mut pieces = operator.template.split('$');
        let mut body = pieces.next().unwrap_or_default().to_string();
        for (mark, rest) in pieces.map(|piece| piece.split_at(1)) {
            match (mark, usize::from_str_radix(mark, 16)) {
                (_, Ok(position)) => body += &arguments[position],
                ("T", _) => body += result.name(),
                _ => {
                    let options = operator.options.iter().zip(&arguments[arguments.len() - operator.options.len()..]);
                    for (name, argument) in options.filter(|(_, argument)| !argument.is_empty()) {
                        let _ = write!(body, "{}{name} = {argument}", if body.ends_with('(') { "" } else { ", " });
                    }
                }
            }
            body += rest;
        }
        (parameters, body)
    }
}
