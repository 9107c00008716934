//! How much a file may ask for. docs/onnx.md lists the limits that refuse a model.

/// Protocol Buffers allows no more, which is why larger models keep their weights in other files.
pub const FILE_BYTES: u64 = 1 << 31;
/// Nodes, attributes, names and the like. Two bytes of a file can ask for hundreds in memory.
pub const MESSAGES: usize = 2_000_000;
/// Messages inside one another. A subgraph takes three levels.
pub const MESSAGE_DEPTH: usize = 64;
/// Nodes, with functions inlined and loops unrolled. More would not fit in a source file of the language.
pub const NODES: usize = 100_000;
/// What the compiler may be asked while importing, in the units of `probe`: some seconds, and some hundred megabytes.
pub const WORK: usize = 2_000_000;
/// Subgraphs and function calls inside one another.
pub const NESTING: usize = 24;
/// Inputs or outputs of one node.
pub const PORTS: usize = 10_000;
/// Steps of a loop that must be unrolled, and tensors in a sequence.
pub const UNROLLED: usize = 1024;
/// Symbolic sizes of the inputs.
pub const SYMBOLS: usize = 1024;
/// The language's own limit on axes.
pub const RANK: usize = 16;
/// The language's own limit on a size. Attributes and sizes below it can be added and negated without overflow.
pub const SIZE: i64 = 1 << 40;
/// How many times over the tensors may read a file of external data. Tied weights may share their bytes.
pub const EXTERNAL_READS: u64 = 4;

/// A constant of up to this many elements is computed while importing, in case that it is used as a shape.
pub const FOLDED: usize = 256;
/// One of up to this many is written into the source, and a longer one into the weights.
pub const LITERAL: usize = 16;
