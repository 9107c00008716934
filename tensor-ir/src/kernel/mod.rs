//! The one kernel form: the loops that a task runs. Emitters translate it and decide nothing.
//!
//! Values are in SSA form and visible to the end of the block that defines them, nested blocks included. A value in
//! a register is `f32`, `i32`, `i64`, `u8` or `bool`; a 16-bit float is held as the `f32` that it rounds to, so that
//! loading one widens, casting to one rounds, and storing one narrows (rounding if need be).

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tensor_abi::DType;

use crate::dim::{Atom, Dim, Var};
use crate::graph::{MapOp, ReduceOp, Scalar};

/// An index into `Kernel::values`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub u32);

/// `Task::index`: the task's number, or a tile's first row.
pub const TASK_INDEX: Var = Var(0);
/// `Task::rows`.
pub const TILE_ROWS: Var = Var(1);
/// `Task::column`.
pub const TILE_COLUMN: Var = Var(2);
/// `Task::columns`.
pub const TILE_COLUMNS: Var = Var(3);
/// `Task::stride`.
pub const TILE_STRIDE: Var = Var(4);
/// Variables from here on are defined by statements.
pub const FIRST_LOCAL: u32 = 5;

/// Where a load or a store goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Memory {
    /// `Kernel::buffers[n]`.
    Buffer(usize),
    /// Memory private to the task, from `offset` bytes past `Task::scratch`. The offset uses symbols only.
    /// Each such block is padded to a multiple of [`tensor_abi::LANES`] elements.
    Scratch {
        /// In bytes.
        offset: Dim,
        /// The type of its elements.
        dtype: DType,
    },
}

/// How a value is computed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Expr {
    /// Of the type that `Kernel::values` gives the value.
    Const(Scalar),
    /// An index as an `i64`.
    Index(Dim),
    /// The element at that index.
    Load(Memory, Dim),
    /// An operator on earlier values.
    Map(MapOp, Vec<Value>),
}

/// A loop whose iterations are independent of one another but for `Stmt::Reduce`, and may run in any order or at once.
///
/// Its body holds no loop. Whatever does not vary with `var` has been computed before it, so every value defined in
/// the body varies and every value from outside is uniform.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sweep {
    /// Runs over `0..length`. The length may be zero.
    pub var: Var,
    /// The number of iterations.
    pub length: Dim,
    /// Whether the body is fit for float vectors. If so it has no `Bind`; loads and stores are of floats or `bool`,
    /// at indices linear in `var`; reductions are of `f32`; and its only integers are `Expr::Index`es that step by 1,
    /// used only in a comparison with a uniform `i64` or as the counter of a `Uniform` with a uniform key.
    pub vector: bool,
    /// One iteration.
    pub body: Vec<Stmt>,
    /// A hint: each iteration may fetch these elements of these buffers into the cache. They need not exist.
    pub ahead: Vec<(usize, Dim)>,
}

/// One step of a task.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stmt {
    /// Defines a value.
    Let(Value, Expr),
    /// Makes an `i32` or `i64`, known to be in range, usable in indices.
    Bind(Var, Value),
    /// Writes a value to the element at that index.
    Store(Memory, Dim, Value),
    /// Only in a sweep: combines `value` over all iterations, in a fixed order of the backend's choice. `result` is
    /// defined after the sweep, in the block around it.
    Reduce {
        /// How two values are joined.
        op: ReduceOp,
        /// What each iteration gives.
        value: Value,
        /// The value that it defines.
        result: Value,
    },
    /// Runs the body in order for `var` in `0..count`.
    For {
        /// The counter.
        var: Var,
        /// It may be zero.
        count: Dim,
        /// One round.
        body: Vec<Stmt>,
    },
    /// An innermost loop.
    Sweep(Sweep),
}

/// Code that one or more launches share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Kernel {
    /// The element type of each buffer argument. Two arguments never overlap unless both are only read.
    pub buffers: Vec<DType>,
    /// The symbols that its indices use: the arguments after the buffers.
    pub symbols: Vec<Arc<str>>,
    /// The type of each value of both `body` and `finish`.
    pub values: Vec<DType>,
    /// Run for each task. Empty if a routine does all the work.
    pub body: Vec<Stmt>,
    /// Run once after all tasks, with scratch, to combine their partial results. Often empty.
    pub finish: Vec<Stmt>,
}

impl Kernel {
    /// The type of a value.
    pub fn dtype(&self, value: Value) -> DType {
        self.values[value.0 as usize]
    }

    /// The type that elements are stored as there.
    pub fn element(&self, memory: &Memory) -> DType {
        match memory {
            Memory::Buffer(buffer) => self.buffers[*buffer],
            Memory::Scratch { dtype, .. } => *dtype,
        }
    }

    /// The scratch of floats that `block` writes, and reaches only at its first element and outside sweeps.
    #[doc(hidden)]
    pub fn cells(&self, block: &[Stmt]) -> Vec<Memory> {
        fn access(stmt: &Stmt) -> Option<(&Memory, &Dim)> {
            match stmt {
                Stmt::Let(_, Expr::Load(memory, index)) | Stmt::Store(memory, index, _) => Some((memory, index)),
                _ => None,
            }
        }
        let (mut cells, mut others) = (Vec::new(), FxHashSet::default());
        walk(block, &mut |stmt| match (stmt, access(stmt)) {
            (Stmt::Sweep(sweep), _) => others.extend(sweep.body.iter().filter_map(access).map(|(memory, _)| memory)),
            (_, Some((memory, index))) if !index.is(0) => others.extend([memory]),
            (Stmt::Store(memory @ Memory::Scratch { .. }, ..), _) if !cells.contains(memory) => {
                cells.push(memory.clone())
            }
            _ => {}
        });
        cells.retain(|memory| !others.contains(memory) && self.element(memory) == DType::F32);
        cells
    }
}

/// Visits each statement of `block`, outer ones before those that they hold.
pub fn walk<'a>(block: &'a [Stmt], visit: &mut dyn FnMut(&'a Stmt)) {
    for stmt in block {
        visit(stmt);
        if let Stmt::For { body, .. } | Stmt::Sweep(Sweep { body, .. }) = stmt {
            walk(body, visit);
        }
    }
}

impl Stmt {
    /// Visits the atoms of this statement's own indices, not those of a loop's body.
    #[doc(hidden)]
    pub fn visit_atoms(&self, visit: &mut dyn FnMut(&Atom)) {
        match self {
            Stmt::Let(_, Expr::Load(memory, index)) | Stmt::Store(memory, index, _) => {
                if let Memory::Scratch { offset, .. } = memory {
                    offset.visit(visit);
                }
                index.visit(visit);
            }
            Stmt::Let(_, Expr::Index(dim)) | Stmt::For { count: dim, .. } | Stmt::Sweep(Sweep { length: dim, .. }) => {
                dim.visit(visit);
            }
            _ => {}
        }
    }

    /// The values that this statement itself reads.
    pub fn operands(&self) -> &[Value] {
        match self {
            Stmt::Let(_, Expr::Map(_, operands)) => operands,
            Stmt::Bind(_, value) | Stmt::Store(_, _, value) | Stmt::Reduce { value, .. } => std::slice::from_ref(value),
            _ => &[],
        }
    }
}
