//! A stage: the unit that fusion moves about. It fills one slot, or a piece of one, and reads others.

use tensor_abi::{Attention, Probe, Product};

use super::region::SlotId;
use crate::dim::Dim;
use crate::graph::{Grid, Id, Layout, ReduceOp};

/// An index into `Region::stages`.
pub type StageId = usize;

/// A slot from `offset` elements in.
#[derive(Clone, Debug, PartialEq)]
pub struct SlotOffset {
    pub slot: SlotId,
    pub offset: Dim,
}

/// A shape seen as `[outer, length, inner]` around the axes that an operator works along.
#[derive(Clone, Debug)]
pub struct Span {
    pub outer: Dim,
    pub length: Dim,
    pub inner: Dim,
}

/// A call of a routine's code for the CPU.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: &'static str,
    /// The function of `tensor_kernels::routines`.
    pub function: &'static str,
    /// The operands, then the results.
    pub buffers: Vec<SlotOffset>,
    /// How each operand lies from its buffer on.
    pub layouts: Vec<Layout>,
    pub grid: Grid,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// Computes the stage's own node, element by element.
    Compute,
    /// Copies a slot. It is dropped if the two can share their memory.
    Copy(SlotId),
    /// Writes all of `source`.
    Fill(Id),
    /// Writes zeros.
    Zero,
    /// Writes element `i` of `source` at `starts + i * steps` of the stage's node.
    Piece {
        source: Id,
        starts: Vec<Dim>,
        steps: Vec<i64>,
    },
    Reduce(ReduceOp, Span),
    Cumsum(Span),
    /// Scatters along that axis into a slot that an earlier stage has filled.
    Scatter(usize, Span),
    Product(Box<Product<Dim, SlotOffset>>),
    Attention(Box<Attention<Dim, SlotOffset>>),
    Call(Box<Call>),
    /// Looks at the first of these values. The others are its operands.
    Inspect(Probe<Dim>, Vec<(Id, SlotId)>),
    /// Writes the carries that it changes, which earlier stages have filled, and the stacked `ys`.
    Loop {
        carries: Vec<SlotId>,
        xs: Vec<SlotId>,
        ys: Vec<SlotId>,
    },
}

/// How a stage fits into a kernel that works row by row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One result for each element.
    Element,
    /// One for each row.
    Row,
    /// One for each column, which takes every task's share.
    Column,
    /// One in all, which also takes every task's share.
    Total,
    /// It does not.
    Other,
}

/// Which element of a slot a stage reads for its own element `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// Element `i`, of as many.
    Same,
    /// Each in order, for a run of its own.
    Repeat,
    Other,
}

/// The part of a region that a stage runs in. Stages of different parts are never fused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// Depends on a bound model alone.
    Preamble,
    /// Checks indices, or computes them.
    Checks,
    /// Works on single numbers and integers that later kernels share, such as a step count.
    Prelude,
    Main,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub node: Id,
    pub kind: Kind,
    pub writes: Vec<SlotId>,
    pub reads: Vec<(SlotId, Pattern)>,
    /// The `CheckIndices` nodes that it relies on.
    pub checks: Vec<Id>,
    /// The nodes that it computes.
    pub nodes: Vec<Id>,
    /// The elements that it visits.
    pub count: Dim,
    /// A divisor of `count`: along each run of that many elements, every address that it uses has a fixed step.
    pub run: Dim,
    /// Whether some address steps by more than one element along a run.
    pub strided: bool,
    /// Whether it reduces the columns of several matrices, each as those of a single one would be.
    pub batched: bool,
    /// Whether it cannot be vector code.
    pub scalar: bool,
    /// Roughly the instructions for one element, and the floating-point operations among them.
    pub cost: i64,
    pub flops: i64,
    pub part: Part,
    /// The stages that must run before it, and those that it must run before.
    pub needs: Vec<StageId>,
    pub feeds: Vec<StageId>,
    /// Its index in `Region::groups`.
    pub group: usize,
    /// Whether it runs once after all of its kernel's tasks.
    pub in_finish: bool,
    /// How many row reductions of its own kernel lie one after another before it.
    pub level: usize,
}

impl Stage {
    pub fn new(node: Id, kind: Kind, writes: Vec<SlotId>, count: Dim) -> Stage {
        Stage {
            node,
            kind,
            writes,
            reads: Vec::new(),
            checks: Vec::new(),
            nodes: Vec::new(),
            run: count.clone(),
            count,
            strided: false,
            batched: false,
            scalar: false,
            cost: 1,
            flops: 0,
            part: Part::Main,
            needs: Vec::new(),
            feeds: Vec::new(),
            group: 0,
            in_finish: false,
            level: 0,
        }
    }

    pub fn role(&self) -> Role {
        match &self.kind {
            _ if self.is_dense() => Role::Element,
            Kind::Piece { .. } => Role::Element,
            Kind::Reduce(_, span) => match (span.outer.is(1), span.inner.is(1)) {
                (true, true) => Role::Total,
                (false, true) => Role::Row,
                (true, false) => Role::Column,
                (false, false) if self.batched => Role::Column,
                (false, false) => Role::Other,
            },
            _ => Role::Other,
        }
    }

    /// The matrices, and the rows and columns of each, if it reduces their columns.
    pub fn column_span(&self) -> Option<&Span> {
        match &self.kind {
            Kind::Reduce(_, span) if self.role() == Role::Column => Some(span),
            _ => None,
        }
    }

    /// Whether it writes each element `i` of its slot for its own element `i`.
    pub fn is_dense(&self) -> bool {
        matches!(self.kind, Kind::Compute | Kind::Copy(_) | Kind::Fill(_) | Kind::Zero)
    }

    /// Whether it is a piece that reads nothing, such as padding.
    pub fn is_border(&self) -> bool {
        matches!(self.kind, Kind::Piece { .. }) && self.reads.is_empty()
    }

    /// Whether so much work lies in it that nothing stays in a register or the nearest cache across it.
    pub fn is_heavy(&self) -> bool {
        matches!(self.kind, Kind::Product(_) | Kind::Attention(_) | Kind::Call(_) | Kind::Loop { .. })
    }
}
