//! Arithmetic on what is known while compiling, and assertions about it.

use super::elaborator::{Elaborator, Outcome};
use super::value::Value;
use super::{Arithmetic, Number};
use crate::dim::Dim;
use crate::graph::MapOp;
use crate::syntax::tree::{Binary, Expr, ExprKind};

fn compare<T: PartialOrd>(op: Binary, a: T, b: T) -> Option<bool> {
    Some(match op {
        Binary::Lt => a < b,
        Binary::Le => a <= b,
        Binary::Gt => a > b,
        Binary::Ge => a >= b,
        Binary::Eq => a == b,
        Binary::Ne => a != b,
        _ => return None,
    })
}

/// What is not negative exactly when an ordering holds.
fn slack(op: Binary, a: &Dim, b: &Dim) -> Option<Dim> {
    Some(match op {
        Binary::Lt => b - a - 1,
        Binary::Le => b - a,
        Binary::Gt => a - b - 1,
        Binary::Ge => a - b,
        _ => return None,
    })
}

/// The outcome of a comparison, if it is the same for every value of the symbols.
fn decide(op: Binary, a: &Dim, b: &Dim) -> Option<bool> {
    match slack(op, a, b) {
        Some(slack) if slack.is_non_negative() => Some(true),
        Some(slack) => (-&slack - 1).is_non_negative().then_some(false),
        None if a == b => Some(op == Binary::Eq),
        None => ((a + 1).at_most(b) || (b + 1).at_most(a)).then_some(op == Binary::Ne),
    }
}

fn operations(number: &Number) -> usize {
    if let Number::Binary(_, a, b) = number { 1 + operations(a) + operations(b) } else { 0 }
}

/// Arithmetic on floats that may depend on sizes. `None` once the formula is long enough to belong in the graph.
fn formula(op: Arithmetic, a: &Value, b: &Value) -> Option<Value> {
    let number = Number::binary(op, a.number()?, b.number()?);
    (operations(&number) <= 32).then_some(Value::Float(number))
}

/// An element-wise function of constants, if that is a constant.
pub(super) fn fold_map(op: MapOp, operands: &[Value]) -> Option<Value> {
    let (a, b) = (&operands[0], operands.last()?);
    match (op, a, b) {
        (MapOp::Max, Value::Int(a), Value::Int(b)) => return Some(Value::Int(a.maximum(b))),
        (MapOp::Min, Value::Int(a), Value::Int(b)) => return Some(Value::Int(a.minimum(b))),
        (MapOp::Abs, Value::Int(a), _) => return Some(Value::Int(a.maximum(&-a))),
        (MapOp::Floor | MapOp::Ceil | MapOp::Round, Value::Int(_), _) => return Some(a.clone()),
        (MapOp::Sqrt, ..) if a.known().is_none() => return formula(Arithmetic::Pow, a, &Value::float(0.5)),
        (MapOp::Pow, ..) => return formula(Arithmetic::Pow, a, b),
        _ => {}
    }
    let (a, b) = (a.known()?, b.known()?);
    Some(Value::float(match op {
        MapOp::Max | MapOp::Min if a.is_nan() || b.is_nan() => f64::NAN,
        MapOp::Max => a.max(b),
        MapOp::Min => a.min(b),
        MapOp::Abs => a.abs(),
        MapOp::Floor => a.floor(),
        MapOp::Ceil => a.ceil(),
        MapOp::Round => a.round_ties_even(),
        MapOp::Sqrt => a.sqrt(),
        MapOp::Exp => a.exp(),
        MapOp::Expm1 => a.exp_m1(),
        MapOp::Log => a.ln(),
        MapOp::Log1p => a.ln_1p(),
        MapOp::Sin => a.sin(),
        MapOp::Cos => a.cos(),
        MapOp::Tanh => a.tanh(),
        _ => return None,
    }))
}

impl<'m> Elaborator<'m> {
    /// `None` if the result is only known at run time.
    pub(super) fn fold(&mut self, op: Binary, a: &Value, b: &Value) -> Outcome<Option<Value>> {
        let equality = matches!(op, Binary::Eq | Binary::Ne);
        Ok(match (a, b) {
            (Value::Tensor(_), _) | (_, Value::Tensor(_)) => None,
            (Value::Int(a), Value::Int(b)) => self.fold_sizes(op, a, b)?,
            (Value::Bool(a), Value::Bool(b)) => match op {
                Binary::And => Some(a & b),
                Binary::Or => Some(a | b),
                Binary::Xor => Some(a ^ b),
                _ => compare(op, a, b),
            }
            .map(Value::Bool),
            (Value::Text(a), Value::Text(b)) => compare(op, a, b).map(Value::Bool),
            _ if equality && let (Some(a), Some(b)) = (a.sequence(), b.sequence()) => {
                self.spend(a.len())?;
                let mut equal = a.len() == b.len();
                for (a, b) in a.iter().zip(b) {
                    let Some(Value::Bool(same)) = self.fold(Binary::Eq, a, b)? else { return Ok(None) };
                    equal &= same;
                }
                Some(Value::Bool(equal == (op == Binary::Eq)))
            }
            _ => match op {
                Binary::Add => formula(Arithmetic::Add, a, b),
                Binary::Sub => formula(Arithmetic::Sub, a, b),
                Binary::Mul => formula(Arithmetic::Mul, a, b),
                Binary::Div => formula(Arithmetic::Div, a, b),
                Binary::Rem => a.known().zip(b.known()).map(|(a, b)| Value::float(a % b)),
                _ => a.known().zip(b.known()).and_then(|(a, b)| compare(op, a, b)).map(Value::Bool),
            },
        })
    }

    fn fold_sizes(&mut self, op: Binary, a: &Dim, b: &Dim) -> Outcome<Option<Value>> {
        let divides = matches!(op, Binary::Div | Binary::Rem);
        if divides && b.is(0) {
            refuse!(self, "this divides {a} by zero");
        } else if let (Some(a), Some(b)) = (a.as_const(), b.as_const()) {
            let bits = u32::try_from(b).ok();
            let exact = match op {
                Binary::Add => a.checked_add(b),
                Binary::Sub => a.checked_sub(b),
                Binary::Mul => a.checked_mul(b),
                Binary::Div => a.checked_div(b),
                Binary::Rem => a.checked_rem(b),
                Binary::And => Some(a & b),
                Binary::Or => Some(a | b),
                Binary::Xor => Some(a ^ b),
                Binary::Shl => bits.and_then(|bits| a.checked_shl(bits)).filter(|shifted| shifted >> b == a),
                Binary::Shr => bits.and_then(|bits| a.checked_shr(bits)),
                _ => return Ok(compare(op, a, b).map(Value::Bool)),
            };
            let Some(exact) = exact else { refuse!(self, "{a} {} {b} overflows an `i64`", op.symbol()) };
            return Ok(Some(Value::int(exact)));
        }
        let size = match op {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            // A size rounds down, which is what Rust does only when neither side is negative.
            _ if divides => {
                for side in [a, b] {
                    if !self.require(&Dim::ZERO, side, &|| format!("the division of {a} by {b}")) {
                        refuse!(self, "a symbolic size is divided only as a `usize` is, but {side} is negative");
                    }
                }
                if op == Binary::Div { a.div_floor(b) } else { a.remainder(b) }
            }
            _ if op.is_comparison() => return Ok(decide(op, a, b).map(Value::Bool)),
            _ => return Ok(None),
        };
        self.admit_size(&size)?;
        Ok(Some(Value::Int(size)))
    }

    /// A condition on sizes that cannot be decided now is checked on entry.
    pub(super) fn assert(&mut self, condition: &'m Expr, message: Option<&str>) -> Outcome<()> {
        let (holds, shown) = match &condition.kind {
            ExprKind::Binary(Binary::AndAlso, _, a, b) => {
                return self.assert(a, message).and_then(|()| self.assert(b, message));
            }
            ExprKind::Binary(op, _, a, b) if op.is_comparison() => {
                let (a, b) = (self.evaluate(a)?, self.evaluate(b)?);
                if let Some(Value::Bool(true)) = self.fold(*op, &a, &b)? {
                    return Ok(());
                }
                let shown = format!("`{} {} {}`", self.describe(&a), op.symbol(), self.describe(&b));
                let reason: String =
                    message.map_or("an assertion".into(), |text| format!("\"{}\"", self.interpolate(text)));
                (self.assert_comparison(*op, &a, &b, &shown, &reason)?, format!(": {shown} is false"))
            }
            _ => (self.condition(condition)?, String::new()),
        };
        match message {
            _ if holds => Ok(()),
            Some(text) => {
                let filled = self.interpolate(text);
                Err(self.mistake(filled))
            }
            None => refuse!(self, "this assertion fails{shown}"),
        }
    }

    fn assert_comparison(&mut self, op: Binary, a: &Value, b: &Value, shown: &str, reason: &str) -> Outcome<bool> {
        if let Some(Value::Bool(holds)) = self.fold(op, a, b)? {
            return Ok(holds);
        }
        let slacks = match (a, b) {
            (Value::Int(a), Value::Int(b)) if op == Binary::Eq => vec![a - b, b - a],
            (Value::Int(a), Value::Int(b)) => vec![slack(op, a, b).unwrap_or_else(|| (a - b).maximum(&(b - a)) - 1)],
            _ if let (Binary::Eq, Some(a), Some(b)) = (op, a.sequence(), b.sequence()) => {
                let mut pairs = a.iter().zip(b);
                return pairs.try_fold(a.len() == b.len(), |holds, (a, b)| {
                    match (a, b) {
                        _ if !holds => Ok(false),
                        // The library matches shapes as operators do.
                        (Value::Int(a), Value::Int(b)) if self.in_library() => self.equate(a, b),
                        _ => self.assert_comparison(op, a, b, shown, reason),
                    }
                });
            }
            _ => refuse!(self, "an assertion is about constants and sizes, not about what a tensor holds"),
        };
        Ok(slacks.into_iter().all(|slack| self.require_slack(slack, &|| shown.into(), &|| reason.into())))
    }

    /// Replaces each `{name}` by that variable.
    fn interpolate(&mut self, text: &str) -> String {
        let mut pieces = text.split('{');
        let mut filled = pieces.next().unwrap_or_default().to_string();
        for piece in pieces {
            let (name, rest) = piece.split_once('}').unwrap_or_default();
            let shown = match self.variable(name) {
                Some(place) => self.read(&place).ok().map(|value| self.describe(&value)),
                None => self.generic(name).map(|generic| self.spell_generic(generic)),
            };
            filled += &shown.map_or_else(|| format!("{{{piece}"), |shown| shown + rest);
        }
        filled
    }
}
