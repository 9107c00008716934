//! The typed dataflow graph that the front end builds and every later stage reads.
//!
//! There is one flat list of nodes, each after its inputs. A closure is traced into the same list from placeholders,
//! and its body is whatever depends on them; so captures need no handling, and what a loop's body does not need the
//! placeholders for is already outside the loop.

mod build;
mod closed;
mod closure;
mod decompose;
mod formula;
mod function;
mod layout;
mod op;
mod open_scan;
mod query;
mod routine;
mod scalar;

use std::ops::Index;
use std::sync::Arc;

use tensor_abi::DType;

use crate::dim::Dim;
pub use crate::syntax::Location;
use crate::syntax::Span;
pub use closed::ClosedOp;
pub use closure::body_of;
pub(crate) use closure::{Closure, Moved, ancestors, captures, made_since, made_since_but};
pub use decompose::decompose;
pub(crate) use formula::{cast, formula, spread};
pub use function::{Function, Input, Output, Requirement, Symbol, SymbolSource};
pub use layout::{Layout, Run, matrix_runs};
pub use op::{Combine, MapOp, Op, ReduceOp, ScanOptions, Steps};
pub(crate) use open_scan::OpenScan;
pub use query::{Segments, inverse, is_short_reduction, is_transparent, reshape_groups, strides};
pub use routine::{Callee, CpuCode, Differentiated, Grid, Routine, Stored};
pub use scalar::Scalar;

/// A node's position in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u32);

impl Id {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Extents, outermost first. `{:?}` prints `[B, 784]`.
pub type Shape = Arc<[Dim]>;

/// The part of a training step that a node belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    #[default]
    Forward,
    /// Made by differentiation.
    Backward,
    /// Made after the backward pass, on the way to a `&mut` argument.
    Update,
}

/// Where a node came from. It never affects what is computed.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The user's own expression, even for a node made inside the library.
    pub location: Location,
    /// All of that expression.
    pub span: Span,
    /// Tells one evaluation of that expression from another, as in an unrolled loop.
    pub evaluation: u32,
    /// The library function that the expression calls. For a gradient, what it is the gradient of.
    pub operator: Option<Arc<str>>,
    /// The call of the user's function that holds the expression, unless that is the `pub fn` itself.
    pub call: Option<Arc<CallSite>>,
    /// The user's variable or field that holds the value.
    pub name: Option<Arc<str>>,
    pub phase: Phase,
}

impl Origin {
    /// The calls that led here, innermost first.
    pub fn calls(&self) -> impl Iterator<Item = &CallSite> {
        std::iter::successors(self.call.as_deref(), |call| call.outer.as_deref())
    }

    /// Whether both come from one evaluation of one of the user's expressions, or both from its gradient.
    pub fn is_same_expression(&self, other: &Origin) -> bool {
        self.evaluation == other.evaluation && self.phase == other.phase
    }
}

/// One inlined call of a function of the user's.
#[derive(Debug)]
pub struct CallSite {
    pub function: Arc<str>,
    pub location: Location,
    pub outer: Option<Arc<CallSite>>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Id>,
    pub dtype: DType,
    pub shape: Shape,
    pub origin: Origin,
}

impl Node {
    /// The number of elements.
    pub fn count(&self) -> Dim {
        Dim::product(self.shape.iter())
    }

    /// The inputs of a scan by their meaning, or `None` for any other node.
    pub fn scan_parts(&self) -> Option<ScanParts<'_>> {
        let Op::Scan(options) = &self.op else { return None };
        let (initial, rest) = self.inputs.split_at(options.carries);
        let (xs, rest) = rest.split_at(options.sequences);
        let (carry, rest) = rest.split_at(options.carries);
        let (x, rest) = rest.split_at(options.sequences);
        let (next, ys) = rest.split_at(options.carries);
        Some(ScanParts { options, initial, xs, carry, x, next, ys })
    }
}

/// The inputs of [`Op::Scan`], in order.
#[derive(Clone, Copy, Debug)]
pub struct ScanParts<'a> {
    pub options: &'a ScanOptions,
    pub initial: &'a [Id],
    /// Each has the loop's length as its leading extent.
    pub xs: &'a [Id],
    /// Placeholders for the carries on entry to a step.
    pub carry: &'a [Id],
    /// Placeholders for one step of each of `xs`.
    pub x: &'a [Id],
    /// The carries on leaving a step.
    pub next: &'a [Id],
    /// What one step adds to each stacked result.
    pub ys: &'a [Id],
}

impl ScanParts<'_> {
    /// Whether every step leaves the carry at `position` as it is.
    pub fn keeps(&self, position: usize) -> bool {
        self.carry[position] == self.next[position]
    }

    /// Whether the number of steps is known only at run time.
    pub fn is_counted(&self) -> bool {
        self.options.steps != Steps::All
    }

    /// Whether it is a branch of `cond`, or the gradient of one.
    pub fn is_branch(&self) -> bool {
        self.is_counted() && self.is_single() && self.keeps(0)
    }

    /// Whether no step follows another, as in a branch of `cond`.
    pub fn is_single(&self) -> bool {
        self.options.length.is(1) && self.options.steps != Steps::Unbounded
    }
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    /// What [`Graph::viewed`] gives for each node. Walking back each time would be quadratic in a long chain of views.
    viewed: Vec<Id>,
    /// The origin given to each node added from now on.
    pub origin: Origin,
}

impl Graph {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = Id> + use<> {
        (0..self.nodes.len() as u32).map(Id)
    }

    pub fn nodes(&self, ids: &[Id]) -> Vec<&Node> {
        ids.iter().map(|&id| &self[id]).collect()
    }

    pub fn origin_mut(&mut self, id: Id) -> &mut Origin {
        &mut self.nodes[id.index()].origin
    }

    /// Appends a node as it is. The caller has checked the types; the verifier checks again in tests.
    pub fn push(&mut self, node: Node) -> Id {
        let id = Id(self.nodes.len() as u32);
        self.viewed.push(if node.op.is_view() { self.viewed(node.inputs[0]) } else { id });
        self.nodes.push(node);
        id
    }

    /// Which nodes `roots` depend on, themselves included.
    pub fn reachable(&self, roots: impl IntoIterator<Item = Id>) -> Vec<bool> {
        let mut live = vec![false; self.len()];
        for root in roots {
            live[root.index()] = true;
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if live[index] {
                for input in node.inputs.iter() {
                    live[input.index()] = true;
                }
            }
        }
        live
    }
}

impl Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.index()]
    }
}
