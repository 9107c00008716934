//! Calls: finding the callee, matching arguments to parameters, and inlining the body.

use super::control::{Binding, last_expression};
use super::elaborator::{Callable, Elaborator, Exit, Frame, Outcome, repeat};
use super::initialisers::is_initialiser;
use super::places::{Access, Evaluated, Home};
use super::scope::{Definition, LIBRARY, TOP};
use super::spelling::{listed, suggest};
use super::types::{Generic, Ty};
use super::value::{Kind, Value};
use crate::syntax::Span;
use crate::syntax::tree::*;

/// An argument, evaluated.
#[derive(Clone)]
pub(super) struct Given<'m> {
    pub name: Option<&'m Name>,
    pub operand: Evaluated,
}

impl From<Evaluated> for Given<'_> {
    fn from(operand: Evaluated) -> Self {
        Given { name: None, operand }
    }
}

/// The names that PyTorch gives to the library's parameters, where they differ.
const PYTORCH_NAMES: [(&str, &[&str]); 22] = [
    ("axis1", &["dim1"]),
    ("axis2", &["dim2"]),
    ("q", &["query"]),
    ("k", &["key"]),
    ("v", &["value"]),
    ("axis", &["dim", "dims"]),
    ("axes", &["dim", "dims", "axis"]),
    ("a", &["dim0"]),
    ("b", &["dim1", "other"]),
    ("start", &["start_dim"]),
    ("end", &["end_dim"]),
    ("kernel", &["kernel_size"]),
    ("mask", &["attn_mask"]),
    ("causal", &["is_causal"]),
    ("max", &["max_norm"]),
    ("n", &["num_classes", "chunks", "repeats"]),
    ("shift", &["shifts"]),
    ("indices", &["index"]),
    ("source", &["src"]),
    ("labels", &["target"]),
    ("factor", &["scale_factor"]),
    ("value", &["fill_value"]),
];

impl<'m> Elaborator<'m> {
    fn arguments(&mut self, receiver: Option<Evaluated>, arguments: &'m [Argument]) -> Outcome<Vec<Given<'m>>> {
        let mut given: Vec<Given<'m>> = Vec::with_capacity(arguments.len() + 1);
        given.extend(receiver.map(Given::from));
        for argument in arguments {
            given.push(Given { name: argument.name.as_ref(), operand: self.operand(&argument.value)? });
        }
        Ok(given)
    }

    pub(super) fn resolve_generics(
        &mut self,
        written: &'m [GenericArgument],
    ) -> Outcome<Vec<(&'m GenericArgument, Generic)>> {
        written.iter().map(|argument| Ok((argument, self.resolve_argument(&argument.value)?))).collect()
    }

    pub(super) fn call(&mut self, callee: &'m Expr, arguments: &'m [Argument]) -> Outcome<Evaluated> {
        if let ExprKind::Name(name, generics) = &callee.kind {
            // A tensor that shares a function's name does not hide it: `let grad = grad(loss, model)`.
            let local = self.variable(&name.text).map(|place| self.read(&place)).transpose()?;
            if !local.as_ref().is_some_and(|local| matches!(local, Value::Callable(_)) || local.instance().is_some()) {
                let found = self.module.lookup(self.frame.file, &name.text);
                if self.initialising && found.is_none_or(|found| found.file == LIBRARY) && is_initialiser(&name.text) {
                    let given = self.arguments(None, arguments)?;
                    return self.initialiser(&name.text, given).map(Evaluated::from);
                } else if let Some(found) = found {
                    let given = self.arguments(None, arguments)?;
                    return self.call_item(found, Frame::new(found.file), generics, given);
                } else if let ("Some", [only]) = (&*name.text, arguments) {
                    return self.operand(&only.value);
                } else if local.is_none() {
                    let given = self.arguments(None, arguments)?;
                    if let Some(result) = self.intrinsic(&name.text, &given)? {
                        return Ok(result);
                    } else if let Some(routine) = self.routine_named(&name.text) {
                        return self.call_routine(routine, &given).map(Evaluated::from);
                    }
                    self.trace.misnamed = !is_initialiser(&name.text);
                    refuse!(self, "there is no function `{}`{}", name.text, self.function_hint(&name.text, [], false));
                }
            }
        }
        let callee = self.operand(callee)?;
        let given = self.arguments(None, arguments)?;
        self.invoke(callee, given)
    }

    pub(super) fn method(
        &mut self,
        receiver: &'m Expr,
        name: &'m Name,
        generics: &'m [GenericArgument],
        arguments: &'m [Argument],
    ) -> Outcome<Evaluated> {
        let (receiver, text) = (self.operand(receiver)?, &*name.text);
        let mut given = self.arguments(Some(receiver.clone()), arguments)?;
        let instance = receiver.value.instance();
        if let Some(id) = instance {
            if let Some((found, frame)) = self.member(&Ty::Struct(id), text)? {
                return self.call_item(found, frame, generics, given);
            }
            let field = self.instances[id].field(text).map(|index| receiver.part(index));
            let hides_function = field.as_ref().is_some_and(|field| field.value.instance().is_none())
                && self.module.lookup(self.frame.file, text).is_some_and(|found| {
                    found.file != LIBRARY || !field.as_ref().is_some_and(|field| is_layer(&field.value))
                });
            if let Some(field) = field.filter(|_| !hides_function) {
                given.remove(0);
                return self.invoke(field, given);
            } else if self.instances[id].declares(text) && !hides_function {
                refuse!(self, "`{}` has no `{text}`: its `#[when]` is false", self.instances[id].spelling);
            }
        }
        // These are a tensor's own methods, so no function of the user's hides them.
        let is_own = matches!(receiver.value, Value::Tensor(_)) && matches!(text, "size" | "shape" | "rank");
        let found = self.module.lookup(if is_own { LIBRARY } else { self.frame.file }, text);
        if found.is_none_or(|found| found.file == LIBRARY)
            && let Some(result) = self.intrinsic(text, &given)?
        {
            return Ok(result);
        }
        match found.or_else(|| self.module.lookup(LIBRARY, rust_spelling(text)?)) {
            Some(found) => self.call_item(found, Frame::new(found.file), generics, given),
            // A gradient has the methods of its model.
            None if let Some(model) = instance.and_then(|id| self.model_of(id))
                && let Some((found, frame)) = self.member(&Ty::Struct(model), text)? =>
            {
                self.call_item(found, frame, generics, given)
            }
            None => {
                let mut known = instance.map(|id| self.member_names(&Ty::Struct(id))).unwrap_or_default();
                let methods = if known.is_empty() {
                    String::new()
                } else {
                    format!("; it has {}", listed(known.iter().copied()))
                };
                known.extend(instance.iter().flat_map(|&id| self.instances[id].field_names()));
                self.trace.misnamed = true;
                if let Some(id) = instance {
                    self.refuse_private(&Ty::Struct(id), text)?;
                }
                let nearest = self.function_hint(text, known, instance.is_some());
                refuse!(self, "{} has no method `{text}`{methods}{nearest}", self.describe(&receiver.value))
            }
        }
    }

    /// Calls a closure, a function, a layer's `forward`, or each of a tuple of those.
    pub(super) fn invoke(&mut self, callee: Evaluated, mut given: Vec<Given<'m>>) -> Outcome<Evaluated> {
        if let Value::Callable(index) = callee.value {
            return match &*self.trace.callables[index].clone() {
                Callable::Closure(closure, frame) => self.call_closure(closure, frame.clone(), given),
                Callable::Function(found, frame, generics) => self.inline(*found, frame.clone(), generics, given),
            };
        }
        if let Some(layers) = callee.value.sequence().filter(|_| is_layer(&callee.value))
            && !given.is_empty()
        {
            // Each takes the result of the one before it, and any further arguments as they were given.
            let first = given.remove(0).operand;
            return (0..layers.len()).try_fold(first, |x, at| {
                self.spend(1)?;
                self.invoke(callee.part(at), [x.into()].into_iter().chain(given.iter().cloned()).collect())
            });
        }
        let Some(ty) = callee.value.instance().map(Ty::Struct) else {
            refuse!(self, "{} cannot be called", self.describe(&callee.value))
        };
        // The library calls what the user hands it, so the search is the user's. A layer can be called wherever it is
        // seen, so its `forward` need not be `pub`.
        let callers = self.calls.iter().rev().filter_map(|call| Some(call.callee?.file));
        let user = [self.frame.file].into_iter().chain(callers).find(|&file| file != LIBRARY).unwrap_or(TOP);
        let found = self.in_frame(Frame::new(user), |this| this.any_member(&ty, "forward"))?;
        let Some((found, frame)) = found else {
            let methods = listed(self.member_names(&ty));
            refuse!(self, "`{}` has no `forward`, so it cannot be called; its methods: {methods}", self.spell(&ty))
        };
        given.insert(0, callee.into());
        self.call_item(found, frame, &[], given)
    }

    pub(super) fn apply(&mut self, callee: &Value, arguments: impl IntoIterator<Item = Value>) -> Outcome<Value> {
        let given = arguments.into_iter().map(|argument| Evaluated::from(argument).into()).collect();
        Ok(self.invoke(callee.clone().into(), given)?.value)
    }

    fn call_closure(&mut self, closure: &'m Closure, frame: Frame<'m>, given: Vec<Given<'m>>) -> Outcome<Evaluated> {
        if given.len() != closure.parameters.len() {
            refuse!(self, "the closure takes {} arguments, but is given {}", closure.parameters.len(), given.len());
        } else if let Some(name) = given.iter().find_map(|argument| argument.name) {
            refuse!(self, "a closure's arguments have no names, so `{} =` means nothing", name.text);
        }
        self.spend(frame.variables.len() / 8)?;
        self.enter(None, None, frame, |this| {
            for ((pattern, ty), Given { mut operand, .. }) in closure.parameters.iter().zip(given) {
                if let Some(ty) = ty {
                    operand.value =
                        this.at(pattern.span, |this| this.conform(ty, operand.value, &|| "this argument".into()))?;
                }
                let borrows = ty.as_ref().is_some_and(|ty| matches!(ty.kind, TypeKind::Borrow { mutable: true, .. }));
                this.bind(pattern, operand, if borrows { Binding::Linked } else { Binding::Layers })?;
            }
            Ok(this.body(&closure.body)?.0.value.into())
        })
    }

    /// A body's value, and the expression that gave it.
    pub(super) fn body(&mut self, body: &'m Expr) -> Outcome<(Evaluated, Span)> {
        match self.operand(body) {
            Ok(result) => Ok((result, last_expression(body).span)),
            Err(exit) => match *exit {
                Exit::Return(result, span) => Ok((result, span)),
                _ => Err(exit),
            },
        }
    }

    fn call_item(
        &mut self,
        found: Definition<'m>,
        frame: Frame<'m>,
        generics: &'m [GenericArgument],
        given: Vec<Given<'m>>,
    ) -> Outcome<Evaluated> {
        let generics = if generics.is_empty() { Vec::new() } else { self.resolve_generics(generics)? };
        self.inline(found, frame, &generics, given)
    }

    fn inline(
        &mut self,
        found: Definition<'m>,
        mut frame: Frame<'m>,
        generics: &[(&'m GenericArgument, Generic)],
        given: Vec<Given<'m>>,
    ) -> Outcome<Evaluated> {
        let name = &*found.item.name.text;
        let function = match &found.item.kind {
            ItemKind::Function(function) => function,
            ItemKind::Broken(mistake) => return Err(repeat(mistake)),
            _ => refuse!(self, "`{name}` is not a function"),
        };
        if found.file == LIBRARY
            && matches!(name, "max" | "min")
            && let Some(result) = self.intrinsic(name, &given)?
        {
            return Ok(result);
        }
        if found.file != LIBRARY {
            self.inlined.insert(found.identity());
        }
        frame.inferred[0] = &found.item.generics;
        if !generics.is_empty() {
            let positions =
                self.generic_positions(name, &found.item.generics, generics.iter().map(|(written, _)| *written))?;
            let names = positions.into_iter().map(|position| &*found.item.generics[position].name.text);
            frame.generics.extend(names.zip(generics.iter().map(|(_, value)| value.clone())));
        }
        let given = if found.file == LIBRARY { self.listed_sizes(function, given)? } else { given };
        let slots = self.slots(found, function, given)?;
        // The library declares it for tensors, which is what define-by-run offers.
        if let (LIBRARY, "select", [Some(condition), Some(a), Some(b)]) = (found.file, name, &slots[..])
            && (self.is_tree(&a.value) || self.is_tree(&b.value))
        {
            return self.tree_select(&condition.value, &a.value, &b.value).map(Evaluated::from);
        }
        let owner = match frame.generics.iter().find(|(name, _)| *name == "Self") {
            Some((_, Generic::Type(Ty::Struct(id)))) => Some(*id),
            _ => None,
        };
        self.enter(Some(found), owner, frame, |this| {
            let arguments = this.receive(found, function, slots)?;
            let Some(body) = &function.body else { return this.builtin(name, arguments) };
            let (result, span) = this.body(body)?;
            if found.file == LIBRARY {
                return Ok(result.value.into());
            }
            this.at(span, |this| this.returned(function, result))
        })
    }

    /// Checks the number and the names of a call's arguments, without their values. `leading` counts the receiver.
    pub(super) fn check_arguments(
        &self,
        found: Definition<'m>,
        leading: usize,
        written: &'m [Argument],
    ) -> Outcome<()> {
        let ItemKind::Function(function) = &found.item.kind else { return Ok(()) };
        let names = std::iter::repeat_n(None, leading).chain(written.iter().map(|argument| argument.name.as_ref()));
        let given = names.map(|name| Given { name, operand: Value::int(0).into() }).collect();
        let given = if found.file == LIBRARY { self.listed_sizes(function, given)? } else { given };
        self.slots(found, function, given).map(drop)
    }

    /// As in PyTorch, a shape that comes last needs no brackets: `x.reshape(B, -1)`.
    fn listed_sizes(&self, function: &FunctionDeclaration, mut given: Vec<Given<'m>>) -> Outcome<Vec<Given<'m>>> {
        let Some(last) = function.parameters.last().filter(|last| !last.variadic) else { return Ok(given) };
        let first = function.parameters.len() - 1;
        let is_size = |each: &Given<'m>| each.name.is_none() && matches!(each.operand.value, Value::Int(_));
        if matches!(last.ty.kind, TypeKind::Array(_, None)) && given.len() > first && given[first..].iter().all(is_size)
        {
            let sizes = given.drain(first..).map(|each| each.operand).collect();
            given.push(self.gathered(Kind::Array, sizes)?.into());
        }
        Ok(given)
    }

    /// What is given for each parameter.
    fn slots(
        &self,
        found: Definition<'m>,
        function: &'m FunctionDeclaration,
        given: Vec<Given<'m>>,
    ) -> Outcome<Vec<Option<Evaluated>>> {
        let (name, parameters) = (&found.item.name.text, &function.parameters);
        let names = || parameters.iter().filter_map(ParameterDeclaration::name).map(|name| &*name.text);
        let mut slots: Vec<Option<Evaluated>> = vec![None; parameters.len()];
        let (mut rest, mut by_name, count) = (Vec::new(), false, given.len());
        let fixed = parameters.len() - usize::from(parameters.last().is_some_and(|last| last.variadic));
        for (position, argument) in given.into_iter().enumerate() {
            let slot = match argument.name {
                None if by_name => refuse!(self, "an argument without a name cannot follow one with a name"),
                None if position < fixed => position,
                None if fixed < parameters.len() => {
                    rest.push(argument.operand);
                    continue;
                }
                None => refuse!(self, "`{name}` is given {count} arguments, but takes only {}", listed(names())),
                Some(Name { text, .. }) => {
                    by_name = true;
                    let aliased = |own: &str| {
                        PYTORCH_NAMES.iter().any(|(ours, theirs)| *ours == own && theirs.contains(&&**text))
                    };
                    let position = |test: &dyn Fn(&str) -> bool| {
                        parameters[..fixed].iter().position(|each| each.name().is_some_and(|own| test(&own.text)))
                    };
                    match position(&|own| *own == **text)
                        .or_else(|| position(&aliased).filter(|_| found.file == LIBRARY))
                    {
                        Some(slot) if slots[slot].is_some() => refuse!(self, "`{text}` is given to `{name}` twice"),
                        Some(slot) => slot,
                        None => refuse!(
                            self,
                            "`{name}` has no parameter `{text}`; it takes {}{}",
                            listed(names()),
                            suggest(text, names())
                        ),
                    }
                }
            };
            slots[slot] = Some(argument.operand);
        }
        if fixed < parameters.len() {
            slots[fixed] = Some(self.gathered(Kind::Tuple, rest)?);
        }
        if let Some(missing) = (0..fixed).find(|&slot| slots[slot].is_none() && parameters[slot].default.is_none()) {
            let missing =
                parameters[missing].name().map_or(format!("{}", missing + 1), |name| format!("`{}`", name.text));
            refuse!(self, "`{name}` needs its argument {missing}");
        }
        Ok(slots)
    }

    /// Checks each argument and binds its parameter. A builtin's are handed back instead.
    fn receive(
        &mut self,
        found: Definition<'m>,
        function: &'m FunctionDeclaration,
        slots: Vec<Option<Evaluated>>,
    ) -> Outcome<Vec<Evaluated>> {
        let (mut received, mut deferred, mut unsettled) = (Vec::new(), Vec::new(), Vec::new());
        let what = |parameter: &ParameterDeclaration| {
            let own = parameter.name().map_or("an argument".into(), |name| format!("`{}`", name.text));
            if found.file == LIBRARY { own } else { format!("{own} of `{}`", found.item.name.text) }
        };
        // A shape may use a `usize` that is declared after it.
        for (parameter, slot) in function.parameters.iter().zip(&slots).filter(|_| found.file != LIBRARY) {
            if let (Some(name), Some(Evaluated { value: size @ Value::Int(_), .. })) = (parameter.name(), slot) {
                self.declare(&name.text, size.clone(), Access::Immutable);
            }
        }
        for (parameter, slot) in function.parameters.iter().zip(slots) {
            let mut operand = match (slot, &parameter.default) {
                (Some(operand), _) => operand,
                (None, default) => self.evaluate(default.as_ref().expect("`slots` found every argument"))?.into(),
            };
            let borrow = borrow_in(&parameter.ty);
            // Evaluating a later argument may have written to it.
            if let (Some(true), Home::Place(place) | Home::Borrowed(place)) = (borrow, &operand.home) {
                operand.value = self.read(place)?;
            }
            let waiting = deferred.len();
            let Some(value) = self.match_value(&parameter.ty, &operand.value, &mut deferred)? else {
                return self.mismatch(&parameter.ty, &operand.value, &|| what(parameter));
            };
            if deferred.len() > waiting {
                unsettled.push((parameter, value.clone()));
            }
            operand.value = value;
            match borrow {
                _ if function.body.is_none() => received.push(operand),
                Some(true) => {
                    if matches!(operand.home, Home::Temporary) {
                        operand.home = Home::Place(self.cell(
                            "a temporary",
                            operand.value.clone(),
                            Access::Local,
                            Home::Temporary,
                        ));
                    }
                    self.bind(
                        &parameter.pattern,
                        Evaluated { home: operand.home.borrowed(), ..operand },
                        Binding::Linked,
                    )?;
                }
                Some(false) => self.bind(&parameter.pattern, operand.value.into(), Binding::Shared)?,
                None => self.bind(&parameter.pattern, operand.value.into(), Binding::Copy)?,
            }
        }
        if !self.settle(deferred)? {
            for (parameter, value) in unsettled {
                self.conform(&parameter.ty, value, &|| what(parameter))?;
            }
            refuse!(self, "the arguments' shapes do not fit the signature of `{}`", found.item.name.text);
        }
        for parameter in &found.item.generics {
            if let (None, Some(default)) = (self.generic(&parameter.name.text), &parameter.default) {
                let value = self.resolve_argument(default)?;
                self.frame.generics.push((&parameter.name.text, value));
            }
        }
        Ok(received)
    }

    pub(super) fn returned(&mut self, function: &'m FunctionDeclaration, result: Evaluated) -> Outcome<Evaluated> {
        let Some(ty) = &function.result else {
            if !result.value.is_unit() {
                refuse!(
                    self,
                    "this gives {}, but the function has no `->`; declare it, or `-> _`",
                    self.describe(&result.value)
                );
            }
            return Ok(result);
        };
        let value = self.conform(ty, result.value, &|| "the result".into())?;
        Ok(Evaluated {
            value,
            home: if borrow_in(ty) == Some(true) { result.home.borrowed() } else { Home::Temporary },
        })
    }
}

/// Whether it is a struct or a closure, or a tuple or an array of those. `()` is none: it holds the place of an
/// activation that would be left out.
fn is_layer(value: &Value) -> bool {
    match value.sequence() {
        Some(parts) => !value.is_unit() && parts.iter().all(is_layer),
        None => matches!(value, Value::Callable(_)) || value.instance().is_some(),
    }
}

/// Whether a type holds a borrow, and if so whether any is mutable.
fn borrow_in(ty: &TypeExpr) -> Option<bool> {
    match &ty.kind {
        TypeKind::Borrow { mutable, .. } => Some(*mutable),
        TypeKind::Named(name, inner) if inner.len() == 1 && *name.text == *"Option" => borrow_in(&inner[0].value),
        TypeKind::Tuple(parts) => parts.iter().filter_map(borrow_in).max(),
        TypeKind::Array(element, _) => borrow_in(element),
        _ => None,
    }
}

/// The library's name for one of the methods that Rust's numbers have.
pub(super) fn rust_spelling(name: &str) -> Option<&'static str> {
    Some(match name {
        "powi" | "powf" => "pow",
        "ln" => "log",
        "ln_1p" => "log1p",
        "exp_m1" => "expm1",
        "recip" => "reciprocal",
        _ => return None,
    })
}
