//! The interpreter's state: frames, the graph being traced, and where a mistake is reported.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Module;
use super::export::Exports;
use super::library::is_library;
use super::places::{Cell, Evaluated, Place};
use super::scope::{Definition, FileId, LIBRARY};
use super::types::{Generic, Instance, InstanceId, Ty};
use super::value::{Tensor, Value};
use crate::dim::Dim;
use crate::graph::{CallSite, Graph, Id, Origin, Requirement, Shape};
use crate::syntax::tree::{Closure, GenericArgument, GenericParameter, ItemKind};
use crate::syntax::{Diagnostic, Lint, Note, Span, limits};

/// Why evaluation left an expression early.
pub(super) enum Exit {
    Mistake(Diagnostic),
    Return(Evaluated, Span),
    Break,
    Continue,
}

pub(super) type Outcome<T> = Result<T, Box<Exit>>;

/// The names that a piece of code sees. Later ones shadow earlier ones.
#[derive(Clone, Default)]
pub(super) struct Frame<'m> {
    pub file: FileId,
    pub variables: Vec<(&'m str, Place)>,
    /// Generic parameters, symbolic dimensions and `Self`.
    pub generics: Vec<(&'m str, Generic)>,
    /// The generic parameters that are bound by matching: an item's own, and its `impl`'s.
    pub inferred: [&'m [GenericParameter]; 2],
    /// The variables that are `&mut` borrows of others.
    pub borrowed: Vec<&'m str>,
    /// How many loops of this function enclose the current expression.
    pub loops: usize,
}

impl Frame<'_> {
    pub fn new(file: FileId) -> Self {
        Frame { file, ..Frame::default() }
    }
}

pub(super) enum Callable<'m> {
    Closure(&'m Closure, Frame<'m>),
    /// A function, with the frame that its `impl` gives it and the generic arguments named so far.
    Function(Definition<'m>, Frame<'m>, Vec<(&'m GenericArgument, Generic)>),
}

/// A function being inlined, or an item being worked out.
pub(super) struct Call<'m> {
    /// `None` for a closure.
    pub callee: Option<Definition<'m>>,
    pub owner: Option<InstanceId>,
    pub site: Span,
}

/// The closure of a transformation such as `vmap` or `scan`, while it is traced.
pub(super) struct Traced {
    pub transformation: &'static str,
    /// Earlier cells are captured.
    pub first_cell: usize,
    /// The placeholder for the row's or step's number, if it runs more than once.
    pub position: Option<Id>,
    /// Whether a random draw has used that.
    pub draws: bool,
}

/// What belongs to the one function being traced.
#[derive(Default)]
pub(super) struct Trace<'m> {
    pub requirements: Vec<Requirement>,
    pub required: FxHashSet<Dim>,
    /// What the next `print` waits for, if anything has been printed; see `Op::Print`.
    pub token: Option<Id>,
    pub cells: Vec<Cell<'m>>,
    pub callables: Vec<Rc<Callable<'m>>>,
    pub closures: Vec<Traced>,
    pub constants: FxHashMap<usize, Value>,
    /// For each leaf of a `mut` variable as it was bound, the node that it is a copy of.
    pub originals: FxHashMap<Id, Id>,
    /// The graph's length after the last gradient was taken.
    pub backward_end: Option<usize>,
    pub steps: usize,
    pub turns: usize,
    /// Whether a name was not found, which is a mistake whatever the arguments are.
    pub misnamed: bool,
    pub warnings: Vec<Diagnostic>,
}

/// A struct's identity, its generic arguments, and its fields' types if they are not those it declares.
pub(super) type InstanceKey = (usize, Vec<Generic>, Vec<Ty>);

pub(super) struct Elaborator<'m> {
    pub module: &'m Module,
    pub graph: Graph,
    pub trace: Trace<'m>,
    pub frame: Frame<'m>,
    pub calls: Vec<Call<'m>>,
    /// The innermost expression of the user's that is being evaluated.
    pub span: Span,
    pub depth: usize,
    /// Whether a field's initialiser is being evaluated.
    pub initialising: bool,
    pub instances: Vec<Rc<Instance<'m>>>,
    pub instance_ids: FxHashMap<InstanceKey, InstanceId>,
    pub exports: Exports,
    /// The user's functions that have been called.
    pub inlined: FxHashSet<usize>,
    #[cfg(feature = "editor")]
    pub observations: Option<super::editor::Observations>,
}

impl<'m> Elaborator<'m> {
    pub fn new(module: &'m Module) -> Self {
        Elaborator {
            module,
            graph: Graph::default(),
            trace: Trace::default(),
            frame: Frame::default(),
            calls: Vec::new(),
            span: Span::default(),
            depth: 0,
            initialising: false,
            instances: Vec::new(),
            instance_ids: FxHashMap::default(),
            exports: Exports::default(),
            inlined: FxHashSet::default(),
            #[cfg(feature = "editor")]
            observations: None,
        }
    }

    pub fn shape(&self, tensor: Tensor) -> Shape {
        self.graph.shape(tensor.id)
    }

    pub fn rank(&self, tensor: Tensor) -> usize {
        self.graph[tensor.id].shape.len()
    }

    pub fn in_library(&self) -> bool {
        self.frame.file == LIBRARY
    }

    /// Runs one item's worth of work on a fresh graph.
    pub fn afresh<T>(&mut self, span: Span, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Result<T, Diagnostic> {
        (self.graph, self.trace, self.span) = (Graph::default(), Trace::default(), span);
        self.graph.origin = Origin { location: self.module.sources.location(span.first), span, ..Origin::default() };
        work(self).map_err(|exit| self.diagnostic(*exit))
    }

    pub fn diagnostic(&self, exit: Exit) -> Diagnostic {
        match exit {
            Exit::Mistake(diagnostic) => diagnostic,
            _ => Diagnostic::new(self.span, "`return`, `break` and `continue` belong in a function's body"),
        }
    }

    /// Runs `work` with mistakes and new nodes attributed to `span`, unless that is in the library.
    pub fn at<T>(&mut self, span: Span, work: impl FnOnce(&mut Self) -> T) -> T {
        if is_library(span) {
            return work(self);
        }
        let (location, call) = (self.module.sources.location(span.first), self.graph.origin.call.clone());
        let origin = Origin { location, span, evaluation: self.trace.steps as u32, call, ..Origin::default() };
        let outer = (std::mem::replace(&mut self.span, span), std::mem::replace(&mut self.graph.origin, origin));
        let result = work(self);
        (self.span, self.graph.origin) = outer;
        result
    }

    /// Counts one step of work and one level of recursion.
    pub fn descend<T>(&mut self, span: Span, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.spend(1)?;
        if self.depth == limits::DEPTH {
            refuse!(self, "this lies too deep inside other expressions and calls; the limit is {}", limits::DEPTH);
        }
        self.depth += 1;
        let result = self.at(span, work);
        self.depth -= 1;
        result
    }

    pub fn spend(&mut self, steps: usize) -> Outcome<()> {
        self.trace.steps += steps;
        if self.trace.steps > limits::STEPS || self.graph.len() > limits::NODES {
            refuse!(self, "this function is too large once inlined and unrolled; use `scan` for what repeats");
        }
        Ok(())
    }

    pub fn in_frame<T>(&mut self, frame: Frame<'m>, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.frame, frame);
        let result = work(self);
        self.frame = outer;
        result
    }

    /// Runs `work` as part of `callee`, refusing one that needs itself.
    pub fn enter<T>(
        &mut self,
        callee: Option<Definition<'m>>,
        owner: Option<InstanceId>,
        frame: Frame<'m>,
        work: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        if let Some(callee) = callee.filter(|callee| callee.file != LIBRARY) {
            // Calling a function again from a closure that it was given is no recursion.
            let mut open = self.calls.iter().rev().map_while(|call| Some((call.callee?, call.owner)));
            if open.any(|(outer, of)| outer.identity() == callee.identity() && of == owner) {
                let name = &callee.item.name.text;
                let hides =
                    callee.within.is_none() && self.module.lookup(LIBRARY, name).is_some_and(|own| own.item.public);
                let hint = if hides {
                    "it hides the library's, so rename it"
                } else {
                    "everything is expanded while compiling"
                };
                refuse!(self, "`{name}` is recursive, which is not allowed: {hint}");
            }
        }
        if self.calls.len() == limits::INLINING {
            refuse!(self, "calls lie more than {} deep here; is something recursive?", limits::INLINING);
        }
        let outer = callee.and_then(|callee| self.note_call(callee, owner));
        self.calls.push(Call { callee, owner, site: self.span });
        let result = self.in_frame(frame, work);
        self.calls.pop();
        if let Some(outer) = outer {
            self.graph.origin = outer;
        }
        result
    }

    /// Records in the origin of new nodes that they are made inside `callee`. Gives the old origin, if that changes it.
    fn note_call(&mut self, callee: Definition<'m>, owner: Option<InstanceId>) -> Option<Origin> {
        let is_inner = callee.file == LIBRARY && self.graph.origin.operator.is_some();
        if is_inner || self.calls.is_empty() || !matches!(callee.item.kind, ItemKind::Function(_)) {
            return None;
        }
        let (outer, function) = (self.graph.origin.clone(), self.call_name(callee, owner).into());
        if callee.file == LIBRARY {
            self.graph.origin.operator = Some(function);
        } else {
            let site = CallSite { function, location: outer.location.clone(), outer: outer.call.clone() };
            self.graph.origin.call = Some(site.into());
        }
        Some(outer)
    }

    /// A function as messages name it: a layer's `forward` goes by the layer's type.
    fn call_name(&self, callee: Definition<'m>, owner: Option<InstanceId>) -> String {
        let name = &callee.item.name.text;
        match owner {
            Some(owner) if &**name == "forward" => self.instances[owner].spelling.clone(),
            Some(owner) => format!("{}::{name}", self.instances[owner].spelling),
            None => name.to_string(),
        }
    }

    /// The library function that the user called, if evaluation is inside one.
    pub fn library_call(&self) -> Option<String> {
        let inside = self.calls.iter().rev().take_while(|call| call.callee.is_none_or(|callee| callee.file == LIBRARY));
        let call = inside.take_while(|call| call.site == self.span).filter(|call| call.callee.is_some()).last()?;
        Some(self.call_name(call.callee?, call.owner))
    }

    pub fn mistake(&self, message: String) -> Box<Exit> {
        Box::new(Exit::Mistake(self.here(message)))
    }

    /// Warns at the user's current expression, once, unless a function on the way there allows it.
    pub fn warn(&mut self, lint: Lint, message: String) {
        let allows = |call: &Call<'_>| call.callee.is_some_and(|callee| callee.item.allowed.contains(&lint));
        if !self.calls.iter().any(allows) && self.trace.warnings.iter().all(|known| known.span != self.span) {
            let mut warning = self.here(message);
            warning.notes.push(lint.note());
            self.trace.warnings.push(warning);
        }
    }

    /// A message at the user's current expression, with the calls that led there.
    fn here(&self, message: String) -> Diagnostic {
        let message = match self.library_call() {
            Some(name) => format!("in `{name}`: {message}"),
            None => message,
        };
        let inlined = self.calls.iter().skip(1).rev().filter_map(|call| Some((call.callee?, call.site)));
        let notes = inlined.filter(|&(callee, site)| callee.file != LIBRARY && site != self.span).take(4);
        let notes = notes.map(|(callee, site)| {
            let (name, from) = (&callee.item.name.text, self.module.sources.location(site.first));
            // rust-analyzer tells a macro neither its file nor its lines.
            let place = if from.file.is_empty() {
                String::new()
            } else {
                format!(", as used on line {} of {}", from.line, from.file)
            };
            Note { span: None, message: format!("in `{name}`{place}") }
        });
        let is_root = |span: &Span| self.module.sources.included_by(span.first).is_none();
        let site = self.calls.iter().rev().map(|call| call.site).find(is_root).filter(|_| !is_root(&self.span));
        Diagnostic { span: self.span, message, notes: notes.collect(), site }
    }
}

/// Reports again a mistake that the parser found.
pub(super) fn repeat(diagnostic: &Diagnostic) -> Box<Exit> {
    Box::new(Exit::Mistake(diagnostic.clone()))
}
