//! The methods that Rust's arrays, ranges, options, strings and numbers have. A sequence of any kind becomes an array.

use super::calls::Given;
use super::constants::fold_map;
use super::elaborator::{Elaborator, Outcome};
use super::places::Evaluated;
use super::value::{Kind, Value};
use crate::graph::MapOp;
use crate::syntax::tree::Binary;

/// Whether [`Elaborator::intrinsic`] knows this name, for some receiver.
pub(super) fn is_intrinsic(name: &str) -> bool {
    const NAMES: &str = "clone is_some is_none unwrap unwrap_or starts_with ends_with contains max min div_ceil \
        rem_euclid saturating_sub iter iter_mut into_iter collect len rev step_by skip take chain enumerate zip map fold \
        sum product";
    NAMES.split(' ').any(|known| known == name)
}

impl<'m> Elaborator<'m> {
    /// `None` if the receiver has no such method of its own.
    pub(super) fn intrinsic(&mut self, name: &str, given: &[Given<'m>]) -> Outcome<Option<Evaluated>> {
        let Some((first, rest)) = given.split_first() else { return Ok(None) };
        let (receiver, absent) = (&first.operand, matches!(first.operand.value, Value::None));
        let value = match (name, rest) {
            ("clone", []) => self.copied(&receiver.value)?,
            ("is_some" | "is_none", []) => Value::Bool(absent == (name == "is_none")),
            ("unwrap", []) if absent => refuse!(self, "this is `None`"),
            ("unwrap", []) => return Ok(Some(receiver.clone())),
            ("unwrap_or", [other]) => return Ok(Some(if absent { &other.operand } else { receiver }.clone())),
            (_, [part]) if let (Value::Text(text), Value::Text(part)) = (&receiver.value, &part.operand.value) => {
                Value::Bool(match name {
                    "starts_with" => text.starts_with(&**part),
                    "ends_with" => text.ends_with(&**part),
                    "contains" => text.contains(&**part),
                    _ => return Ok(None),
                })
            }
            (_, [other]) if receiver.value.is_number() && other.name.is_none() => {
                return Ok(self.number_method(name, &receiver.value, &other.operand.value)?.map(Evaluated::from));
            }
            _ if receiver.value.sequence().is_some() || matches!(receiver.value, Value::Range(_)) => {
                return self.sequence_method(name, receiver, rest);
            }
            _ => return Ok(None),
        };
        Ok(Some(value.into()))
    }

    fn number_method(&mut self, name: &str, a: &Value, b: &Value) -> Outcome<Option<Value>> {
        let size = match (name, a, b) {
            ("max" | "min", ..) => {
                let (op, operands) = (if name == "max" { MapOp::Max } else { MapOp::Min }, [a.clone(), b.clone()]);
                match fold_map(op, &operands) {
                    Some(Value::Int(size)) => size,
                    Some(folded) => return Ok(Some(folded)),
                    None => return Ok(Some(self.elementwise(op, &operands, name)?.into())),
                }
            }
            ("div_ceil" | "rem_euclid", Value::Int(a), Value::Int(b)) if b.is(0) => {
                refuse!(self, "this divides {a} by zero")
            }
            ("div_ceil", Value::Int(a), Value::Int(b)) => a.div_ceil(b),
            ("rem_euclid", Value::Int(a), Value::Int(b)) => a.remainder(b),
            ("saturating_sub", Value::Int(a), Value::Int(b)) => (a - b).maximum(&0.into()),
            _ => return Ok(None),
        };
        self.admit_size(&size)?;
        Ok(Some(Value::Int(size)))
    }

    fn sequence_method(&mut self, name: &str, receiver: &Evaluated, rest: &[Given<'m>]) -> Outcome<Option<Evaluated>> {
        let items: Vec<Evaluated> = match (name, rest) {
            ("iter" | "iter_mut" | "into_iter" | "collect", []) => return Ok(Some(receiver.clone())),
            ("len", []) => return Ok(Some(Value::int(self.items(receiver, 1)?.len() as i64).into())),
            ("rev", []) => self.items(receiver, 1)?.into_iter().rev().collect(),
            ("step_by", [step]) => self.items(receiver, self.positive(&step.operand.value, "a step")? as usize)?,
            ("skip" | "take", [count]) => {
                let (count, mut head) = (self.count(&count.operand.value, "a count")?, self.items(receiver, 1)?);
                let tail = head.split_off(count.min(head.len()));
                if name == "skip" { tail } else { head }
            }
            ("chain", [other]) => [self.items(receiver, 1)?, self.items(&other.operand, 1)?].concat(),
            ("enumerate", []) => {
                let numbered = (0..).zip(self.items(receiver, 1)?);
                numbered.map(|(at, item)| self.pair(Value::int(at).into(), item)).collect::<Outcome<_>>()?
            }
            ("zip", [other]) => {
                let pairs = self.items(receiver, 1)?.into_iter().zip(self.items(&other.operand, 1)?);
                pairs.map(|(first, second)| self.pair(first, second)).collect::<Outcome<_>>()?
            }
            ("map", [map]) => {
                let items = self.items(receiver, 1)?.into_iter();
                items.map(|item| self.invoke(map.operand.clone(), vec![item.into()])).collect::<Outcome<_>>()?
            }
            ("fold", [initial, step]) => {
                let mut items = self.items(receiver, 1)?.into_iter();
                let initial = Evaluated::from(self.own_copy(initial.operand.value.clone())?);
                return items
                    .try_fold(initial, |sum, item| self.invoke(step.operand.clone(), vec![sum.into(), item.into()]))
                    .map(Some);
            }
            ("sum" | "product", []) => {
                let (op, neutral) = if name == "sum" { (Binary::Add, 0) } else { (Binary::Mul, 1) };
                let mut items = self.items(receiver, 1)?.into_iter().map(|item| item.value);
                let first = items.next().unwrap_or(Value::int(neutral));
                return Ok(Some(items.try_fold(first, |sum, item| self.binary(op, sum, item))?.into()));
            }
            _ => return Ok(None),
        };
        self.gathered(Kind::Array, items).map(Some)
    }
}
