//! The routines, one a file. [`Routine`](crate::graph::Routine) says what describes one.

pub mod argsort;
pub mod attention;
pub mod byte_matmul;
mod depthwise;
pub mod fourier;
pub mod linalg;
pub mod quantized;
pub mod transpose;

use crate::dim::Dim;
use crate::graph::Callee;

/// An argument of a routine that is no tensor.
#[derive(Clone, Debug)]
pub enum Setting {
    /// A constant integer, or a symbolic size.
    Size(Dim),
    Float(f32),
    Bool(bool),
}

/// How the language calls a routine. The arguments that are tensors become its operands, and the rest its options.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    pub name: &'static str,
    /// Gives the routine with these options, or says what is wrong with them.
    pub with_options: fn(&[Setting]) -> Result<Callee, String>,
}

/// What the library can call, and users only through it. Attention is not here: its operands are first broadcast, and
/// so it has a builtin of its own.
pub const BINDINGS: &[Binding] = &[
    argsort::ARGSORT,
    depthwise::DEPTHWISE,
    fourier::FOURIER,
    linalg::cholesky::CHOLESKY,
    linalg::lu::LU,
    linalg::solve::SOLVE,
    linalg::triangular::SOLVE_TRIANGULAR,
];
