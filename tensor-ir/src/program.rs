//! What compiling a function gives: its plan, its kernels, and the record that explains them.

use tensor_abi::{DType, Plan};

use crate::dim::Dim;
use crate::graph::{Function, Graph, Id, Layout, Op, Origin, Shape};
use crate::kernel::Kernel;

#[derive(Clone, Debug)]
pub struct Program {
    pub plan: Plan,
    /// Indexed by `Launch::kernel`; no two that are generated are equal.
    pub kernels: Vec<Kernel>,
    /// For each kernel, the function of `tensor_kernels::routines` that is its body, if it is not generated.
    pub routines: Vec<Option<&'static str>>,
    /// The graph that was scheduled, which the reports' ids refer to.
    pub optimized: Function,
    /// One for each launch, in the order in which they stand in the plan; a loop's body counts once.
    pub launches: Vec<LaunchReport>,
    /// One for each loop and each branch of a `cond`, in the order in which they begin.
    pub loops: Vec<LoopReport>,
    /// One for each value held in the workspace.
    pub buffers: Vec<BufferReport>,
}

#[derive(Clone, Debug)]
pub struct LaunchReport {
    pub kernel: usize,
    /// What it is, in a word or two: `map`, `rows`, `product` for a matmul, or a routine's name.
    pub kind: &'static str,
    /// The nodes that it computes, in order.
    pub nodes: Vec<Id>,
    /// The names of the kernel's buffer arguments.
    pub arguments: Vec<String>,
    /// If it calls a routine, how each operand lies from its buffer on.
    pub layouts: Vec<Layout>,
    /// Floating-point operations and bytes of memory traffic, for one run.
    pub flops: Dim,
    pub bytes: Dim,
    /// How often it runs in a call: more than once inside a loop.
    pub repeats: Dim,
    /// Whether it stands in a `while_loop` or a `cond`. `repeats` then counts `max` steps, or one, and the data decides.
    pub counted: bool,
    /// The innermost loop around it, as an index into `Program::loops`.
    pub within: Option<usize>,
    pub boundaries: Vec<Boundary>,
}

impl LaunchReport {
    /// Where its work comes from. An argument or a constant is shared by all its readers, so its place says nothing.
    pub fn origins<'a>(&self, graph: &'a Graph) -> impl Iterator<Item = &'a Origin> {
        let own =
            self.nodes.iter().map(|&id| &graph[id]).filter(|node| !matches!(node.op, Op::Input(_) | Op::Const(_)));
        own.map(|node| &node.origin).filter(|origin| origin.location.line > 0)
    }
}

#[derive(Clone, Debug)]
pub struct LoopReport {
    pub node: Id,
    /// The innermost loop around it.
    pub within: Option<usize>,
}

/// How a launch's `kind` is shown to people. Programs compare it in JSON and in profiles, so there it stays `product`.
pub fn kind_in_words(kind: &str) -> &str {
    if kind == "product" { "matmul" } else { kind }
}

/// A value that a launch reads from memory because it was not fused with the launch that wrote it.
#[derive(Clone, Debug)]
pub struct Boundary {
    pub value: Id,
    /// An index into `Program::launches`.
    pub producer: usize,
    /// In plain words.
    pub reason: &'static str,
}

#[derive(Clone, Debug)]
pub struct BufferReport {
    pub name: String,
    pub value: Id,
    pub dtype: DType,
    pub shape: Shape,
    pub offset: Dim,
    pub bytes: Dim,
    /// The first and last launch during which it is alive.
    pub first: usize,
    pub last: usize,
}
