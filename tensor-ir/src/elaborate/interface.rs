//! What a module shows to its host: signatures, type trees, and each leaf's initial value.

use std::sync::Arc;

use tensor_abi::DType;
use tensor_abi::quantization::Quantization;

use crate::dim::{Atom, Dim};
use crate::graph::{Function, Shape};
use crate::syntax::{Diagnostic, Span};

/// Everything public in a module, and every mistake in it.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    /// Each `pub fn` whose signature is sound, in the order of the source.
    pub functions: Vec<Entry>,
    /// Each struct instance that anything here mentions, once, after those that its fields use.
    pub structs: Vec<Arc<Struct>>,
    /// Each `pub type` that did not give its name to a struct instance.
    pub aliases: Vec<Alias>,
    pub constants: Vec<Constant>,
    /// The public names of the top level, which another block may `use`.
    pub names: Vec<Arc<str>>,
    pub modules: Vec<Namespace>,
    pub diagnostics: Vec<Diagnostic>,
    /// Those of every function, called or not, in the order of the source.
    pub warnings: Vec<Diagnostic>,
}

/// A `mod`, with what is public in it.
#[derive(Clone, Debug)]
pub struct Namespace {
    pub name: Arc<str>,
    pub docs: String,
    pub span: Span,
    pub public: bool,
    /// Tells it from the other modules of its source. The top level's is 0.
    pub number: usize,
    /// Those that another block may `use`.
    pub names: Vec<Arc<str>>,
    /// Its structs and aliases that have no generic parameters.
    pub types: Vec<Alias>,
    pub constants: Vec<Constant>,
    pub modules: Vec<Namespace>,
}

/// One `pub fn`.
#[derive(Clone, Debug)]
pub struct Entry {
    pub signature: Signature,
    /// Its inputs are the leaves of the parameters in order, and its outputs those of the result.
    pub function: Result<Function, Diagnostic>,
    /// What compiles, but is probably not what was meant.
    pub warnings: Vec<Diagnostic>,
}

#[derive(Clone, Debug)]
pub struct Signature {
    /// `name`, or `Type::name` for a function in an `impl`, where `Type` is the owner's [`Struct::name`].
    pub name: String,
    pub owner: Option<Arc<Struct>>,
    /// Lines joined by newlines, each as it was after its `///`.
    pub docs: String,
    /// The function's name in the source.
    pub span: Span,
    /// A method's first parameter is named `self`.
    pub parameters: Vec<Parameter>,
    /// `None` only when it is `_` and the body has a mistake.
    pub result: Option<Type>,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Arc<str>,
    pub span: Span,
    pub passing: Passing,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    Value,
    Shared,
    Mutable,
}

/// A tree of tensors. Its sizes use the symbols of the function, or the open sizes of the struct, that it is in.
#[derive(Clone, Debug)]
pub enum Type {
    Tensor {
        dtype: DType,
        shape: Shape,
    },
    /// `usize`. Only ever a whole parameter, which is then the `Given` symbol of the same name and has no leaf.
    Size,
    Tuple(Vec<Type>),
    Array(Box<Type>, usize),
    /// `sizes` has the value of each of the struct's open sizes.
    Struct {
        instance: Arc<Struct>,
        sizes: Vec<Dim>,
    },
}

/// A struct with its generic parameters filled in or left open. Within a module, equal names mean the same instance.
#[derive(Clone, Debug)]
pub struct Struct {
    /// Its Rust name: that of its `pub type`; or else the struct's own, then `_` and each argument that is not the
    /// default, as in `Linear_784_256`, `Linear_7_3_BIAS_false`, `AdamW_Mlp` and `Grad_Mlp`.
    pub name: String,
    /// As the language writes it: `Linear<784, 256>`.
    pub spelling: String,
    pub docs: String,
    /// Its name in the user's source, unless it is the library's.
    pub span: Option<Span>,
    /// The same for one instance in every block that can name it.
    pub key: u64,
    /// Whether the top level declares it, or gives it its name by `pub type` or `pub use`.
    pub is_at_top: bool,
    /// Whether a block that is unaware of this one may make a Rust struct of the same instance, as of `Linear<4, 4>`.
    pub may_have_twins: bool,
    /// Whether this is the library's `Rng`, whose Rust type the runtime supplies. Its leaves are `seed` and `counter`.
    pub is_rng: bool,
    /// The symbols that its leaves' shapes and initial values use, named after its generic parameters.
    pub open_sizes: Vec<Arc<str>>,
    /// Without those whose `#[when]` is false. Names may be keywords.
    pub fields: Vec<Field>,
    /// The leaves of all fields in order. Only these know the initial values, since a field may override its type's.
    pub leaves: Vec<Leaf>,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: Arc<str>,
    pub docs: String,
    /// That of its name, unless the library declares it.
    pub span: Option<Span>,
    pub ty: Type,
}

#[derive(Clone, Debug)]
pub struct Leaf {
    /// Dotted, from the tree's root: `h.0.qkv.weight`. Empty when the tree is one tensor.
    pub path: String,
    pub dtype: DType,
    pub shape: Shape,
    pub trained: bool,
    /// If it holds the blocks of quantised weights. `init` then gives the values that are quantised.
    pub quantization: Option<Quantization>,
    pub init: Init,
}

/// How a leaf's elements start.
#[derive(Clone, Debug, PartialEq)]
pub enum Init {
    Constant(Number),
    /// From the first number up to the second.
    Uniform(Number, Number),
    /// With this mean and standard deviation.
    Normal(Number, Number),
    /// The `seed` of an `Rng`: 64 fresh random bits.
    Seed,
}

/// A parameter of an initialiser. It is a `Value` unless it depends on an open size.
#[derive(Clone, Debug, PartialEq)]
pub enum Number {
    Value(f64),
    Size(Dim),
    Binary(Arithmetic, Box<Number>, Box<Number>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
}

#[derive(Clone, Debug)]
pub struct Alias {
    pub name: Arc<str>,
    pub docs: String,
    pub span: Span,
    pub ty: Type,
}

/// A `pub const`.
#[derive(Clone, Debug)]
pub struct Constant {
    pub name: Arc<str>,
    pub docs: String,
    pub span: Span,
    /// The declared element type; `None` for `usize`.
    pub dtype: Option<DType>,
    pub value: Literal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Literal {
    Int(i64),
    Float(f64),
    Bool(bool),
}

impl Type {
    /// The leaves in order, with paths that begin with `prefix`, which may be empty.
    pub fn leaves(&self, prefix: &str) -> Vec<Leaf> {
        let mut leaves = Vec::new();
        self.collect_leaves(prefix, &mut leaves);
        leaves
    }

    fn collect_leaves(&self, prefix: &str, leaves: &mut Vec<Leaf>) {
        match self {
            Type::Tensor { dtype, shape } => leaves.push(Leaf {
                path: prefix.into(),
                dtype: *dtype,
                shape: shape.clone(),
                trained: dtype.is_float(),
                quantization: None,
                init: Init::Constant(Number::Value(0.0)),
            }),
            Type::Size => {}
            Type::Tuple(parts) => {
                for (index, part) in parts.iter().enumerate() {
                    part.collect_leaves(&join(prefix, index), leaves);
                }
            }
            Type::Array(part, length) => (0..*length).for_each(|at| part.collect_leaves(&join(prefix, at), leaves)),
            Type::Struct { instance, sizes } => {
                let size = |atom: &Atom| match atom {
                    Atom::Symbol(name) => instance.open_sizes.iter().position(|n| n == name).map(|i| sizes[i].clone()),
                    _ => None,
                };
                leaves.extend(instance.leaves.iter().map(|leaf| Leaf {
                    path: join(prefix, &leaf.path),
                    shape: leaf.shape.iter().map(|dim| dim.substitute(&size)).collect(),
                    init: leaf.init.map(&|number| number.substitute(&size)),
                    ..*leaf
                }));
            }
        }
    }
}

/// A dotted path, one step longer.
pub(super) fn join(prefix: &str, step: impl std::fmt::Display) -> String {
    if prefix.is_empty() { step.to_string() } else { format!("{prefix}.{step}") }
}

impl Init {
    fn map(&self, f: &dyn Fn(&Number) -> Number) -> Init {
        match self {
            Init::Constant(value) => Init::Constant(f(value)),
            Init::Uniform(low, high) => Init::Uniform(f(low), f(high)),
            Init::Normal(mean, deviation) => Init::Normal(f(mean), f(deviation)),
            Init::Seed => Init::Seed,
        }
    }
}

impl Number {
    /// The value when each symbol is what `size` says.
    pub fn evaluate(&self, size: &dyn Fn(&Atom) -> i64) -> f64 {
        match self {
            Number::Value(value) => *value,
            Number::Size(dim) => dim.evaluate(size) as f64,
            Number::Binary(op, a, b) => op.apply(a.evaluate(size), b.evaluate(size)),
        }
    }

    pub(super) fn size(dim: Dim) -> Number {
        dim.as_const().map_or(Number::Size(dim), |value| Number::Value(value as f64))
    }

    pub(super) fn binary(op: Arithmetic, a: Number, b: Number) -> Number {
        match (a, b) {
            (Number::Value(a), Number::Value(b)) => Number::Value(op.apply(a, b)),
            (a, b) => Number::Binary(op, Box::new(a), Box::new(b)),
        }
    }

    fn substitute(&self, size: &dyn Fn(&Atom) -> Option<Dim>) -> Number {
        match self {
            Number::Value(_) => self.clone(),
            Number::Size(dim) => Number::size(dim.substitute(size)),
            Number::Binary(op, a, b) => Number::binary(*op, a.substitute(size), b.substitute(size)),
        }
    }
}

impl Arithmetic {
    pub fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Arithmetic::Add => a + b,
            Arithmetic::Sub => a - b,
            Arithmetic::Mul => a * b,
            Arithmetic::Div => a / b,
            Arithmetic::Pow => a.powf(b),
        }
    }
}
