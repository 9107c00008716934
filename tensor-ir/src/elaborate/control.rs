//! Statements, patterns, branches and unrolled loops.

use super::elaborator::{Elaborator, Exit, Outcome};
use super::places::{Access, Evaluated};
use super::value::{Kind, Value};
use crate::syntax::limits;
use crate::syntax::tree::*;

/// What a name that is not `mut` is to the value that it is bound to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Binding {
    /// A copy, as a parameter passed by value is. What was borrowed with `&mut` stays borrowed.
    Copy,
    /// A tensor is a copy, but a layer still belongs to its model: `let (conv, norm) = self.downsample`.
    Layers,
    /// A way to write to it, as a loop's variable is.
    Linked,
    Shared,
}

fn holds_struct(value: &Value) -> bool {
    value.instance().is_some() || value.sequence().is_some_and(|parts| parts.iter().any(holds_struct))
}

impl<'m> Elaborator<'m> {
    /// Runs `work`, then forgets the names that it declared.
    pub(super) fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let lengths = (self.frame.variables.len(), self.frame.generics.len(), self.frame.borrowed.len());
        let result = work(self);
        self.frame.variables.truncate(lengths.0);
        self.frame.generics.truncate(lengths.1);
        self.frame.borrowed.truncate(lengths.2);
        result
    }

    pub(super) fn block(&mut self, statements: &'m [Statement], tail: Option<&'m Expr>) -> Outcome<Evaluated> {
        self.scoped(|this| {
            for statement in statements {
                match statement {
                    Statement::Let(binding) => this.let_statement(binding)?,
                    Statement::Expr(expr) => this.effect(expr)?,
                }
            }
            tail.map_or_else(|| Ok(Value::unit().into()), |tail| this.operand(tail))
        })
    }

    fn effect(&mut self, expr: &'m Expr) -> Outcome<()> {
        let value = self.evaluate(expr)?;
        if value.is_unit() {
            return Ok(());
        }
        self.at(self.focus(last_expression(expr)), |this| {
            let found = this.describe(&value);
            refuse!(
                this,
                "this result ({found}) is unused; operators change nothing in place, so assign it, or `let _ =`"
            )
        })
    }

    fn let_statement(&mut self, (pattern, ty, expr): &'m (Pattern, Option<TypeExpr>, Expr)) -> Outcome<()> {
        let mut operand = self.operand(expr)?;
        if let Some(ty) = ty {
            operand.value =
                self.at(self.focus(expr), |this| this.conform(ty, operand.value, &|| "this value".into()))?;
            if matches!(ty.kind, TypeKind::Borrow { mutable: true, .. }) {
                operand.home = operand.home.borrowed();
            }
        }
        let binding = match (&pattern.kind, &expr.kind) {
            (_, ExprKind::Unary(Unary::Deref, _)) => Binding::Copy,
            (PatternKind::Parts(_) | PatternKind::Struct(..), _) if self.is_borrowed(expr) => Binding::Linked,
            _ => Binding::Layers,
        };
        self.bind(pattern, operand, binding)
    }

    /// Whether this is a `&mut` variable or part of one. As in Rust, its parts are then `&mut` too.
    fn is_borrowed(&self, mut expr: &Expr) -> bool {
        while let ExprKind::Field(owner, _) | ExprKind::Index(owner, _) = &expr.kind {
            expr = owner;
        }
        matches!(&expr.kind, ExprKind::Name(name, _) if self.frame.borrowed.contains(&&*name.text))
    }

    pub(super) fn bind(&mut self, pattern: &'m Pattern, operand: Evaluated, binding: Binding) -> Outcome<()> {
        let value = operand.value.clone();
        if self.destructure(pattern, operand, binding)? {
            return Ok(());
        }
        self.at(pattern.span, |this| refuse!(this, "this pattern does not match {}", this.describe(&value)))
    }

    pub(super) fn try_bind(&mut self, pattern: &'m Pattern, operand: Evaluated) -> Outcome<bool> {
        self.destructure(pattern, operand, Binding::Linked)
    }

    fn destructure(&mut self, pattern: &'m Pattern, operand: Evaluated, binding: Binding) -> Outcome<bool> {
        match &pattern.kind {
            PatternKind::Name { name, mutable } => {
                self.name_value(name, &operand.value);
                #[cfg(feature = "editor")]
                self.observe(name.span, &operand.value);
                let linked = binding == Binding::Linked || binding == Binding::Layers && holds_struct(&operand.value);
                match binding {
                    Binding::Shared if !mutable => self.declare(&name.text, operand.value, Access::Shared),
                    _ if operand.home.has_borrow() || linked && !mutable => self.declare_linked(&name.text, operand),
                    _ if *mutable => {
                        let copy = self.own_copy(operand.value)?;
                        self.declare(&name.text, copy, Access::Local);
                    }
                    _ => self.declare(&name.text, operand.value, Access::Immutable),
                }
                Ok(true)
            }
            PatternKind::Ignore | PatternKind::Rest => Ok(true),
            PatternKind::None => Ok(matches!(operand.value, Value::None)),
            PatternKind::Some(inner) => {
                Ok(!matches!(operand.value, Value::None) && self.destructure(inner, operand, binding)?)
            }
            PatternKind::Either(patterns) => patterns
                .iter()
                .try_fold(false, |found, each| Ok(found || self.destructure(each, operand.clone(), binding)?)),
            PatternKind::Literal(literal) => {
                self.at(pattern.span, |this| this.matches_literal(literal, &operand.value))
            }
            PatternKind::Parts(patterns) => {
                let rest = patterns.iter().position(|each| matches!(each.kind, PatternKind::Rest));
                let length = operand.value.sequence().map(<[Value]>::len);
                let Some(length) = length.filter(|&n| n == patterns.len() || rest.is_some() && n + 1 >= patterns.len())
                else {
                    let hint =
                        if matches!(operand.value, Value::Tensor(_)) { "; `unbind` splits a tensor" } else { "" };
                    let (parts, found) = (patterns.len(), self.describe(&operand.value));
                    return self.at(pattern.span, |this| {
                        refuse!(this, "this pattern has {parts} parts, but the value is {found}{hint}")
                    });
                };
                let mut fits = true;
                for (index, each) in patterns.iter().enumerate().filter(|&(index, _)| Some(index) != rest) {
                    let at =
                        if rest.is_some_and(|rest| index > rest) { index + length - patterns.len() } else { index };
                    fits = fits && self.destructure(each, operand.part(at), binding)?;
                }
                Ok(fits)
            }
            PatternKind::Struct(name, fields) => {
                let found = self.module.lookup(self.frame.file, &name.text);
                let named = found.filter(|found| matches!(found.item.kind, ItemKind::Struct(_)));
                let own = operand.value.instance().map(|id| self.instances[id].definition.identity());
                let mut fits = own.is_some_and(|own| named.is_none_or(|named| named.identity() == own));
                for (field, each) in fields {
                    fits = fits && {
                        let part = self.at(field.span, |this| this.field(&operand, field))?;
                        self.destructure(each, part, binding)?
                    };
                }
                Ok(fits)
            }
        }
    }

    fn matches_literal(&mut self, literal: &'m Expr, value: &Value) -> Outcome<bool> {
        let tests = match self.evaluate(literal)? {
            Value::Range(range) => {
                let bounds = [(Binary::Ge, range.start.clone()), (Binary::Lt, range.end.clone())];
                bounds.into_iter().filter_map(|(op, bound)| Some((op, Value::Int(bound?)))).collect()
            }
            literal => vec![(Binary::Eq, literal)],
        };
        tests.into_iter().try_fold(true, |fits, (op, bound)| {
            let outcome = self.binary(op, value.clone(), bound)?;
            Ok(fits & self.decided(&outcome)?)
        })
    }

    /// A condition that is known while compiling.
    pub(super) fn condition(&mut self, expr: &'m Expr) -> Outcome<bool> {
        let value = self.evaluate(expr)?;
        self.at(expr.span, |this| this.decided(&value))
    }

    pub(super) fn decided(&self, condition: &Value) -> Outcome<bool> {
        match condition {
            Value::Bool(known) => Ok(*known),
            Value::Tensor(tensor) if tensor.dtype == tensor_abi::DType::Bool => refuse!(
                self,
                "this condition is only known at run time, and a branch is taken while compiling; use `select(condition, a, b)`, `cond` or `while_loop`"
            ),
            _ => refuse!(self, "a condition must be `bool`, but is {}", self.describe(condition)),
        }
    }

    pub(super) fn branch(
        &mut self,
        condition: &'m Expr,
        taken: &'m Expr,
        otherwise: Option<&'m Expr>,
    ) -> Outcome<Evaluated> {
        let result = self.scoped(|this| this.condition(condition)?.then(|| this.operand(taken)).transpose())?;
        match (result, otherwise) {
            (Some(result), _) => Ok(result),
            (None, Some(otherwise)) => self.operand(otherwise),
            (None, None) => Ok(Value::unit().into()),
        }
    }

    pub(super) fn choose(&mut self, subject: &'m Expr, arms: &'m [Arm]) -> Outcome<Evaluated> {
        let subject = self.operand(subject)?;
        for arm in arms {
            let result = self.scoped(|this| {
                let fits = this.try_bind(&arm.pattern, subject.clone())?
                    && arm.guard.as_ref().map_or(Ok(true), |guard| this.condition(guard))?;
                fits.then(|| this.operand(&arm.body)).transpose()
            })?;
            if let Some(result) = result {
                return Ok(result);
            }
        }
        refuse!(self, "no arm of this `match` takes {}", self.describe(&subject.value))
    }

    /// The items of a range, an array or a tuple.
    pub(super) fn items(&mut self, sequence: &Evaluated, step: usize) -> Outcome<Vec<Evaluated>> {
        let items: Vec<Evaluated> = match &sequence.value {
            Value::Range(range) if let (Some(start), Some(end)) = (&range.start, &range.end) => {
                let Some(count) = (end - start).as_const() else {
                    refuse!(
                        self,
                        "a loop is unrolled, so its length must be a constant, not {}; use `scan`",
                        end - start
                    )
                };
                let turns = (count.max(0) as u64).div_ceil(step as u64);
                if turns > limits::LOOP as u64 {
                    refuse!(
                        self,
                        "{turns} iterations are too many to unroll (the limit is {}); use `scan`",
                        limits::LOOP
                    );
                }
                (0..count).step_by(step).map(|offset| Value::Int(start + offset).into()).collect()
            }
            Value::Range(_) => refuse!(self, "this range needs both of its ends"),
            Value::Tensor(_) => refuse!(self, "a tensor is not looped over; use `scan`, `vmap` or `unbind`"),
            other => match other.sequence() {
                Some(parts) => (0..parts.len()).step_by(step).map(|index| sequence.part(index)).collect(),
                None => refuse!(self, "expected a range, an array or a tuple, found {}", self.describe(other)),
            },
        };
        self.spend(items.len())?;
        Ok(items)
    }

    /// Runs a loop's body once, and says whether to go on.
    fn turn(&mut self, body: &'m Expr) -> Outcome<bool> {
        self.trace.turns += usize::from(!self.in_library());
        if self.trace.turns > limits::TURNS {
            refuse!(self, "this function unrolls more than {} iterations of its loops; use `scan`", limits::TURNS);
        }
        self.frame.loops += 1;
        let outcome = self.effect(body);
        self.frame.loops -= 1;
        match outcome {
            Err(exit) if matches!(*exit, Exit::Break | Exit::Continue) => Ok(matches!(*exit, Exit::Continue)),
            other => other.map(|()| true),
        }
    }

    pub(super) fn for_loop(&mut self, pattern: &'m Pattern, sequence: &'m Expr, body: &'m Expr) -> Outcome<()> {
        let operand = self.operand(sequence)?;
        for item in self.at(sequence.span, |this| this.items(&operand, 1))? {
            if !self.scoped(|this| this.bind(pattern, item, Binding::Linked).and_then(|()| this.turn(body)))? {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn while_loop(&mut self, condition: &'m Expr, body: &'m Expr) -> Outcome<()> {
        for _ in 0..=limits::LOOP {
            if !self.scoped(|this| Outcome::Ok(this.condition(condition)? && this.turn(body)?))? {
                return Ok(());
            }
        }
        refuse!(self, "this loop is still unrolling after {} iterations; use `scan`", limits::LOOP)
    }

    pub(super) fn pair(&self, first: Evaluated, second: Evaluated) -> Outcome<Evaluated> {
        self.gathered(Kind::Tuple, vec![first, second])
    }
}

/// The expression that gives a block its value.
pub(super) fn last_expression(mut expr: &Expr) -> &Expr {
    while let ExprKind::Block(_, Some(tail)) = &expr.kind {
        expr = tail;
    }
    expr
}
