//! What the compiler needs to know of a routine: an operator that a backend may run with code of its own.

use std::any::Any;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use tensor_abi::DType;

use super::{Graph, Id, Layout, Node, Shape};
use crate::dim::Dim;

/// The whole description of a routine. Its fields are its options.
///
/// The four required methods make it work on every backend and under every transformation, through its decomposition.
/// Each of the others makes something faster.
pub trait Routine: SameRoutine + Debug + Send + Sync + RefUnwindSafe {
    /// What dumps and profiles call it.
    fn name(&self) -> &'static str;

    /// Says why it cannot take operands of these types and shapes. The other methods may assume that it can.
    fn check(&self, operands: &[&Node]) -> Result<(), String>;

    /// The type and shape of each result. None is a 16-bit float.
    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)>;

    /// Its definition: adds nodes that compute each result. They may call other routines, but never lead back to this.
    fn decompose(&self, graph: &mut Graph, operands: &[Id]) -> Vec<Id>;

    /// Its options by name, for dumps.
    fn options(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// The same routine with `f` applied to each size among its options. It must be given if one may be symbolic.
    fn map_dims(&self, _f: &dyn Fn(&Dim) -> Dim) -> Option<Callee> {
        None
    }

    /// The `f32` gradient of each operand that has one, given that of each result that has one. With `None`, the
    /// decomposition is differentiated instead.
    fn gradient(&self, _graph: &mut Graph, _call: Differentiated<'_>) -> Option<Vec<Option<Id>>> {
        None
    }

    /// Whether the first axis of this operand, like that of every result, runs over independent problems. `vmap` makes
    /// that axis longer if only such operands vary, and maps the decomposition otherwise.
    fn is_batched(&self, _operand: usize) -> bool {
        false
    }

    /// Whether its code can read this operand where it lies. If not, it is given a contiguous copy of the node's own
    /// type, which it must always take.
    fn accepts(&self, _position: usize, operand: &Stored<'_>) -> bool {
        operand.is_plain()
    }

    /// Its code for the CPU's backends. Without any, they run the decomposition.
    fn cpu(&self) -> Option<&dyn CpuCode> {
        None
    }
}

/// A call whose gradient is asked for.
#[derive(Clone, Copy)]
pub struct Differentiated<'a> {
    pub operands: &'a [Id],
    pub results: &'a [Id],
    /// The gradient of each result, unless nothing reads it.
    pub d_results: &'a [Option<Id>],
    /// For each operand, whether its gradient is asked for.
    pub wanted: &'a [bool],
}

/// An operand as it lies in memory.
pub struct Stored<'a> {
    pub node: &'a Node,
    pub layout: Layout,
    /// The type of the elements there: the node's, or a 16-bit float that the node widens.
    pub dtype: DType,
    pub on_gpu: bool,
}

impl Stored<'_> {
    /// Whether it is contiguous and of the node's own type.
    pub fn is_plain(&self) -> bool {
        self.dtype == self.node.dtype && self.layout.is_contiguous()
    }
}

/// How to launch a function of `tensor_kernels::routines` or of `tensor_numerics`.
///
/// It is called as a generated kernel is, once for each task. Its arguments are the address of each operand's first
/// element, that of each contiguous result, and then [`Grid::sizes`].
pub trait CpuCode {
    /// The function's name. That of one in `tensor_numerics` begins with its feature, as in `linalg::lu`.
    fn function(&self) -> &'static str;

    /// Any symbolic size may be zero at run time.
    fn grid(&self, operands: &[Stored<'_>]) -> Grid;

    /// Whether a GPU that has no shaders for the routine is better off with a round trip to the host than with the
    /// decomposition. Its operands are then contiguous, and its results must not be of a type narrower than 4 bytes.
    fn serves_gpus(&self) -> bool {
        false
    }
}

/// The tasks of one call. Together they write every element of every result, and no two write the same.
#[derive(Clone, Debug)]
pub struct Grid {
    pub tasks: Dim,
    /// Roughly the cycles of all tasks together, which decides whether threads repay their start.
    pub work: Dim,
    /// The bytes of scratch that each task needs.
    pub scratch: Dim,
    /// Whatever else the function must be told: extents, strides and options.
    pub sizes: Vec<Dim>,
}

/// Compares routines of any two types. Deriving `PartialEq` provides it, so that no option can be left out.
pub trait SameRoutine: Any {
    fn is_same(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> SameRoutine for T {
    fn is_same(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// A routine with its options, as a graph holds it.
#[derive(Clone, Debug)]
pub struct Callee(Arc<dyn Routine>);

impl Callee {
    pub fn new(routine: impl Routine) -> Callee {
        Callee(Arc::new(routine))
    }

    pub fn downcast<R: Routine>(&self) -> Option<&R> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

impl Deref for Callee {
    type Target = dyn Routine;

    fn deref(&self) -> &dyn Routine {
        &*self.0
    }
}

impl PartialEq for Callee {
    fn eq(&self, other: &Callee) -> bool {
        self.0.is_same(&*other.0 as &dyn Any)
    }
}

impl Eq for Callee {}

impl Hash for Callee {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}
