//! How large a source may be. `docs/limits.md` states each of these, and a test holds it to them.

/// Bytes in one file.
pub const FILE_BYTES: usize = 4 << 20;
/// Files and `mod`s in one source.
pub const FILES: usize = 256;
/// Names that all the `use`s of a source bring in, with each glob written out.
pub const IMPORTS: usize = 100_000;
/// Brackets, blocks and prefix operators inside one another. The parser recurses this deep on its caller's stack.
pub const NESTING: usize = 64;
/// Operators and method calls in one chain.
pub const CHAIN: usize = 500;
/// Calls inside one another.
pub const INLINING: usize = 128;
/// Expressions and types inside one another, across all the calls that are being inlined.
pub const DEPTH: usize = 2048;
/// Turns of one unrolled loop.
pub const LOOP: usize = 10_000;
/// Turns of all the unrolled loops of one function.
pub const TURNS: usize = 100_000;
/// Expressions evaluated for one function.
pub const STEPS: usize = 4_000_000;
/// Primitive operators in one function.
pub const NODES: usize = 1_000_000;
/// Tensors, tuples, arrays and structs in one tree.
pub const TREE: usize = 100_000;
/// Axes of one tensor.
pub const RANK: usize = 16;
/// Elements of one tensor, counting each symbolic dimension as 1.
pub const ELEMENTS: i64 = 1 << 40;
/// Symbols in one size, once it is multiplied out.
pub const SIZE_TERMS: usize = 256;
