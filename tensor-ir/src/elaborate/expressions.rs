//! Evaluating an expression: the dispatch, names, fields and struct literals.

use std::rc::Rc;

use super::elaborator::{Callable, Elaborator, Exit, Frame, Outcome, repeat};
use super::foreign::advice;
use super::initialisers::Initialiser;
use super::places::{Access, Evaluated, Home};
use super::scope::Definition;
use super::spelling::{listed, suggest};
use super::types::{Generic, Ty, is_wildcard};
use super::value::{Kind, Range, Value};
use crate::syntax::Span;
use crate::syntax::tree::*;

impl<'m> Elaborator<'m> {
    pub(super) fn evaluate(&mut self, expr: &'m Expr) -> Outcome<Value> {
        Ok(self.operand(expr)?.value)
    }

    /// The value of an expression, and where it lives.
    pub(super) fn operand(&mut self, expr: &'m Expr) -> Outcome<Evaluated> {
        let operand = self.descend(self.focus(expr), |this| this.dispatch(expr))?;
        #[cfg(feature = "editor")]
        self.observe(expr.span, &operand.value);
        Ok(operand)
    }

    /// The part of an expression that a mistake in its own step is reported at.
    pub(super) fn focus(&self, expr: &Expr) -> Span {
        let line = |span: Span| self.module.sources.location(span.first).line;
        match &expr.kind {
            ExprKind::Method(_, name, ..) => name.span.to(expr.span),
            ExprKind::Field(_, name) => name.span,
            ExprKind::Binary(_, operator, ..) if !self.in_library() && line(*operator) != line(expr.span) => {
                operator.to(expr.span)
            }
            _ => expr.span,
        }
    }

    fn operands(&mut self, exprs: &'m [Expr]) -> Outcome<Vec<Evaluated>> {
        exprs.iter().map(|expr| self.operand(expr)).collect()
    }

    fn dispatch(&mut self, expr: &'m Expr) -> Outcome<Evaluated> {
        match &expr.kind {
            ExprKind::Name(name, generics) => self.named(name, generics),
            ExprKind::Method(receiver, name, generics, arguments) => self.method(receiver, name, generics, arguments),
            ExprKind::Call(callee, arguments) => self.call(callee, arguments),
            ExprKind::Field(owner, name) => self.operand(owner).and_then(|owner| self.field(&owner, name)),
            ExprKind::Index(owner, indices) => self.indexed(owner, indices),
            ExprKind::Tuple(parts) => self.operands(parts).and_then(|parts| self.gathered(Kind::Tuple, parts)),
            ExprKind::Array(parts) => self.operands(parts).and_then(|parts| self.gathered(Kind::Array, parts)),
            ExprKind::Unary(op, operand) => self.unary(*op, operand),
            ExprKind::Block(statements, tail) => self.block(statements, tail.as_deref()),
            ExprKind::If(condition, taken, otherwise) => self.branch(condition, taken, otherwise.as_deref()),
            ExprKind::Match(subject, arms) => self.choose(subject, arms),
            _ => self.compute(expr).map(Evaluated::from),
        }
    }

    /// The expressions whose values live nowhere.
    fn compute(&mut self, expr: &'m Expr) -> Outcome<Value> {
        let unit = |()| Value::unit();
        match &expr.kind {
            ExprKind::Int(value) => Ok(Value::int(*value)),
            ExprKind::Float(value) => Ok(Value::float(*value)),
            ExprKind::Bool(value) => Ok(Value::Bool(*value)),
            ExprKind::Text(text) => Ok(Value::Text(text.clone())),
            ExprKind::Binary(op, _, left, right) => self.operator(*op, left, right),
            ExprKind::Assign(place, op, value) => self.assignment(place, *op, value).map(unit),
            ExprKind::Cast(value, to) => self.evaluate(value).and_then(|value| self.cast(value, to)),
            ExprKind::Associated(owner, name) => self.associated_value(owner, name),
            ExprKind::Struct(literal) => self.struct_literal(literal),
            ExprKind::Repeat(element, length) => self.repeated(element, length),
            ExprKind::Range { start, end, inclusive } => self.range(start.as_deref(), end.as_deref(), *inclusive),
            ExprKind::Closure(closure) => self.closure(closure),
            ExprKind::Matches(pattern, subject) => {
                self.operand(subject).and_then(|subject| self.try_bind(pattern, subject)).map(Value::Bool)
            }
            ExprKind::For(pattern, items, body) => self.for_loop(pattern, items, body).map(unit),
            ExprKind::While(condition, body) => self.while_loop(condition, body).map(unit),
            ExprKind::Assert(condition, message) => self.assert(condition, message.as_deref()).map(unit),
            ExprKind::Return(value) => {
                let value = value.as_ref().map_or(Ok(Value::unit().into()), |value| self.operand(value))?;
                Err(Box::new(Exit::Return(value, expr.span)))
            }
            ExprKind::Break | ExprKind::Continue if self.frame.loops == 0 => refuse!(self, "this is not inside a loop"),
            ExprKind::Break => Err(Box::new(Exit::Break)),
            ExprKind::Continue => Err(Box::new(Exit::Continue)),
            ExprKind::Broken(mistake) => Err(repeat(mistake)),
            _ => unreachable!("`dispatch` has the other expressions"),
        }
    }

    fn indexed(&mut self, owner: &'m Expr, indices: &'m [Expr]) -> Outcome<Evaluated> {
        let owner = self.operand(owner)?;
        let indices: Vec<Value> = indices.iter().map(|index| self.evaluate(index)).collect::<Outcome<_>>()?;
        self.index(owner, &indices)
    }

    fn repeated(&mut self, element: &'m Expr, length: &'m Expr) -> Outcome<Value> {
        let (element, length) = (self.evaluate(element)?, self.evaluate(length)?);
        let length = self.count(&length, "an array's length")?;
        let copies = (0..length).map(|_| self.copied(&element)).collect::<Outcome<_>>()?;
        self.group(Kind::Array, copies)
    }

    fn range(&mut self, start: Option<&'m Expr>, end: Option<&'m Expr>, inclusive: bool) -> Outcome<Value> {
        let mut bound = |bound: Option<&'m Expr>| {
            bound
                .map(|bound| self.evaluate(bound).and_then(|value| self.integer(&value, "the end of a range")))
                .transpose()
        };
        let (start, end) = (bound(start)?, bound(end)?);
        Ok(Value::Range(Rc::new(Range { start, end: end.map(|end| end + i64::from(inclusive)), inclusive })))
    }

    fn closure(&mut self, closure: &'m Closure) -> Outcome<Value> {
        let mut frame = Frame { loops: 0, ..self.frame.clone() };
        self.spend(frame.variables.len() / 8)?;
        if closure.moves {
            for (name, place) in &mut frame.variables {
                // Moving a borrow moves the reference, not what it points to.
                let cell = &self.trace.cells[place.cell];
                if cell.access == Access::Local
                    && matches!(cell.source, Home::Temporary)
                    && !self.frame.borrowed.contains(name)
                {
                    let value = self.read(place)?;
                    *place = self.cell(name, value, Access::Local, Home::Temporary);
                }
            }
        }
        Ok(self.callable(Callable::Closure(closure, frame)))
    }

    pub(super) fn callable(&mut self, callable: Callable<'m>) -> Value {
        self.trace.callables.push(Rc::new(callable));
        Value::Callable(self.trace.callables.len() - 1)
    }

    fn unary(&mut self, op: Unary, expr: &'m Expr) -> Outcome<Evaluated> {
        let operand = self.operand(expr)?;
        Ok(match op {
            Unary::Neg => self.negated(operand.value)?.into(),
            Unary::Not => self.inverted(operand.value)?.into(),
            Unary::Deref => operand,
            Unary::BorrowMut => match operand.home {
                Home::Temporary => {
                    let place = self.cell("a temporary", operand.value.clone(), Access::Local, Home::Temporary);
                    Evaluated { home: Home::Borrowed(place), ..operand }
                }
                home => Evaluated { home: home.borrowed(), ..operand },
            },
            Unary::Borrow => {
                let name =
                    if let Home::Place(place) = &operand.home { self.trace.cells[place.cell].name } else { "it" };
                let place = self.cell(name, operand.value.clone(), Access::Shared, Home::Temporary);
                Evaluated { home: Home::Place(place), ..operand }
            }
        })
    }

    fn operator(&mut self, op: Binary, left: &'m Expr, right: &'m Expr) -> Outcome<Value> {
        let left = self.evaluate(left)?;
        match (op, &left) {
            (Binary::AndAlso, Value::Bool(false)) | (Binary::OrElse, Value::Bool(true)) => Ok(left),
            (Binary::AndAlso | Binary::OrElse, _) => {
                let right = self.evaluate(right)?;
                let op = if op == Binary::AndAlso { Binary::And } else { Binary::Or };
                if self.common_type(&[left.clone(), right.clone()])? != tensor_abi::DType::Bool {
                    refuse!(self, "`{0}{0}` takes `bool` on both sides", op.symbol());
                }
                self.binary(op, left, right)
            }
            _ => {
                let right = self.evaluate(right)?;
                if op == Binary::Sub && !self.in_library() {
                    self.check_difference(&left, &right);
                }
                self.binary(op, left, right)
            }
        }
    }

    fn assignment(&mut self, target: &'m Expr, op: Option<Binary>, source: &'m Expr) -> Outcome<()> {
        let source = self.operand(source)?;
        let Some(op) = op else {
            let fresh = matches!(source.home, Home::Temporary);
            let value = if fresh { source.value } else { self.copied(&source.value)? };
            return self.assign_to(target, value);
        };
        let old = self.target(target)?;
        let value = self.binary(op, old.value, source.value)?;
        self.name_after(target, &value);
        self.assign(&old.home, value)
    }

    fn assign_to(&mut self, target: &'m Expr, value: Value) -> Outcome<()> {
        match (&target.kind, value.sequence()) {
            _ if is_wildcard(target) => Ok(()),
            (ExprKind::Tuple(targets) | ExprKind::Array(targets), Some(parts)) if targets.len() == parts.len() => {
                targets.iter().zip(parts).try_for_each(|(target, part)| self.assign_to(target, part.clone()))
            }
            _ => {
                let home = self.target(target)?.home;
                self.name_after(target, &value);
                self.assign(&home, value)
            }
        }
    }

    fn target(&mut self, target: &'m Expr) -> Outcome<Evaluated> {
        let operand = self.operand(target)?;
        match (&target.kind, &operand.home) {
            (ExprKind::Name(name, _), Home::Place(place))
                if matches!(self.trace.cells[place.cell].source, Home::Place(_))
                    && place.path.is_empty()
                    && operand.value.instance().is_some() =>
            {
                refuse!(self, "cannot assign to `{0}`: declare it `mut {0}`, or write `*{0}` for its source", name.text)
            }
            _ => Ok(operand),
        }
    }

    fn name_after(&mut self, target: &Expr, value: &Value) {
        match &target.kind {
            ExprKind::Name(name, _) | ExprKind::Field(_, name) => self.name_value(name, value),
            ExprKind::Unary(_, inner) => self.name_after(inner, value),
            _ => {}
        }
    }

    /// Dumps and emitted code call a node by the first name that the user gave it.
    pub(super) fn name_value(&mut self, name: &Name, value: &Value) {
        if let (Value::Tensor(tensor), false) = (value, self.in_library()) {
            self.graph.origin_mut(tensor.id).name.get_or_insert_with(|| name.text.clone());
        }
    }

    pub(super) fn named(&mut self, name: &Name, generics: &'m [GenericArgument]) -> Outcome<Evaluated> {
        let text = &*name.text;
        if let Some(place) = self.variable(text) {
            return Ok(Evaluated { value: self.read(&place)?, home: Home::Place(place) });
        }
        let value = match self.generic(text) {
            Some(Generic::Size(dim)) => Value::Int(dim.clone()),
            Some(Generic::Bool(flag)) => Value::Bool(*flag),
            Some(Generic::Type(ty)) => refuse!(self, "`{text}` is the type {}, not a value", self.spell(ty)),
            None if text == "None" => Value::None,
            None => match self.module.lookup(self.frame.file, text) {
                Some(found) => self.item_value(found, Frame::new(found.file), generics)?,
                None => {
                    self.trace.misnamed = true;
                    let locals = self.frame.variables.iter().map(|(name, _)| *name);
                    let locals = locals.chain(self.frame.generics.iter().map(|(name, _)| *name));
                    refuse!(self, "there is no `{text}` here{}", self.value_hint(text, locals))
                }
            },
        };
        Ok(value.into())
    }

    pub(super) fn item_value(
        &mut self,
        found: Definition<'m>,
        frame: Frame<'m>,
        generics: &'m [GenericArgument],
    ) -> Outcome<Value> {
        let name = &found.item.name.text;
        match &found.item.kind {
            ItemKind::Const(ty, expr) => {
                if let Some(known) = self.trace.constants.get(&found.identity()) {
                    return Ok(known.clone());
                }
                let key = (self.module.scope(found.file).module, name.clone());
                let replaced = self.module.replaced.get(&key).filter(|_| found.within.is_none());
                let value = self.enter(Some(found), None, frame, |this| {
                    let value = replaced.map_or_else(|| this.evaluate(expr), |&literal| Ok(literal.into()))?;
                    let Some(ty) = ty else { return Ok(value) };
                    this.at(expr.span, |this| this.conform(ty, value, &|| format!("`{name}`")))
                })?;
                if found.within.is_none() {
                    self.trace.constants.insert(found.identity(), value.clone());
                }
                Ok(value)
            }
            ItemKind::Function(_) => {
                let given = self.resolve_generics(generics)?;
                Ok(self.callable(Callable::Function(found, frame, given)))
            }
            ItemKind::Broken(mistake) => Err(repeat(mistake)),
            _ => refuse!(self, "`{name}` is a type, not a value"),
        }
    }

    pub(super) fn field(&mut self, owner: &Evaluated, name: &Name) -> Outcome<Evaluated> {
        let text = &*name.text;
        if let Some(id) = owner.value.instance() {
            let instance = &self.instances[id];
            return match instance.field(text) {
                Some(index) => Ok(owner.part(index)),
                None if instance.declares(text) => Ok(Value::None.into()),
                None => {
                    let (all, nearest) = (listed(instance.field_names()), suggest(text, instance.field_names()));
                    refuse!(self, "`{}` has no field `{text}`; it has {all}{nearest}", instance.spelling)
                }
            };
        }
        match (owner.value.sequence(), text.parse::<usize>()) {
            (Some(parts), Ok(index)) if index < parts.len() => Ok(owner.part(index)),
            _ => {
                let callable = self.module.lookup(self.frame.file, text).is_some();
                let hint =
                    if callable { format!("; did you mean `{text}()`?") } else { advice(text).unwrap_or_default() };
                refuse!(self, "{} has no field `{text}`{hint}", self.describe(&owner.value))
            }
        }
    }

    fn struct_literal(&mut self, literal: &'m StructLiteral) -> Outcome<Value> {
        let mut given = Vec::new();
        for (name, expr) in &literal.fields {
            given.push((name, self.evaluate(expr)?));
        }
        if self.initialising {
            let fields = given.into_iter().map(|(name, value)| (name.clone(), value)).collect();
            let TypeKind::Named(name, _) = &literal.ty.kind else { unreachable!("a literal begins with a name") };
            let found = self.module.lookup(self.frame.file, &name.text);
            let of = found.filter(|found| !matches!(found.item.kind, ItemKind::Alias(_))).map(Definition::identity);
            if found.is_none() && self.generic(&name.text).is_none() {
                self.resolve(&literal.ty)?;
            }
            return Ok(Value::Initialiser(Rc::new(Initialiser::Fields { name: name.clone(), of, fields })));
        }
        let base = literal.base.as_ref().map(|base| self.evaluate(base)).transpose()?;
        let ty = match (base.as_ref().and_then(Value::instance), self.inferred_struct(&literal.ty, &given)) {
            (Some(id), _) if self.match_type(&literal.ty, &Generic::Type(Ty::Struct(id)), &mut Vec::new())? => {
                Ty::Struct(id)
            }
            (_, ty) if base.is_none() => ty?,
            _ => refuse!(self, "what follows `..` must be the same struct"),
        };
        let Ty::Struct(id) = ty else { refuse!(self, "`{}` is not a struct", self.spell(&ty)) };
        let instance = self.instances[id].clone();
        if let Some((name, _)) =
            given.iter().find(|(name, _)| !instance.declares(&name.text) && instance.field(&name.text).is_none())
        {
            let nearest = suggest(&name.text, instance.field_names());
            refuse!(self, "`{}` has no field `{}`{nearest}", instance.spelling, name.text);
        }
        let mut parts = Vec::new();
        for (index, (field, name)) in instance.fields.iter().zip(instance.field_names()).enumerate() {
            parts.push(match (given.iter().find(|(given, _)| *given.text == *name), &base) {
                (Some((given, value)), _) => {
                    self.at(given.span, |this| this.convert_tree(value.clone(), &field.ty, false))?
                }
                (None, Some(Value::Group(base))) => base.parts[index].clone(),
                _ => refuse!(self, "this `{}` lacks its field `{name}`", instance.spelling),
            });
        }
        self.group(Kind::Struct(id), parts)
    }

    /// The type of a struct literal, whose generic arguments may be left to its fields.
    fn inferred_struct(&mut self, ty: &'m TypeExpr, given: &[(&'m Name, Value)]) -> Outcome<Ty> {
        if let TypeKind::Named(name, arguments) = &ty.kind
            && let Some(found) = self.module.lookup(self.frame.file, &name.text).filter(|_| arguments.is_empty())
            && let ItemKind::Struct(fields) = &found.item.kind
        {
            let frame = Frame { inferred: [&found.item.generics, &[]], ..Frame::new(found.file) };
            let arguments = self.in_frame(frame, |this| {
                let mut deferred = Vec::new();
                for field in fields {
                    if let Some((_, value)) = given.iter().find(|(name, _)| name.text == field.name.text) {
                        this.match_value(&field.ty, value, &mut deferred)?;
                    }
                }
                this.settle(deferred)?;
                Outcome::Ok(found.item.generics.iter().map(|each| this.generic(&each.name.text).cloned()).collect())
            })?;
            return self.instantiate(found, arguments);
        }
        self.resolve(ty)
    }
}
