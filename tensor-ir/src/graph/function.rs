//! A graph with its arguments and results flattened to leaves: one `pub fn`, ready to compile.

use std::sync::Arc;

use tensor_abi::DType;

use super::{Graph, Id, Location, Shape};
use crate::dim::Dim;
use crate::options::Precision;
use crate::syntax::SourceMap;

/// One leaf of an argument.
#[derive(Clone, Debug)]
pub struct Input {
    /// The dotted path, beginning with the argument's name.
    pub path: Arc<str>,
    pub dtype: DType,
    pub shape: Shape,
    /// Whether the argument is `&mut`.
    pub mutable: bool,
    /// Whether the argument is a shared borrow of a struct: a model that an executor can be bound to.
    pub bindable: bool,
    /// The leaf's new value, if it is written; of the same type and shape.
    pub update: Option<Id>,
}

/// One leaf of the result: `out`, `out.0`, `out.1.weight`.
#[derive(Clone, Debug)]
pub struct Output {
    pub path: Arc<str>,
    pub value: Id,
}

#[derive(Clone, Debug)]
pub enum SymbolSource {
    /// The caller gives it: a `usize` argument, or a size that no shape binds.
    Given,
    /// `inputs[input].shape[axis]` is `scale * symbol + offset`, where `offset` uses only earlier symbols.
    Extent { input: usize, axis: usize, scale: i64, offset: Dim },
}

#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: Arc<str>,
    pub source: SymbolSource,
}

/// A condition checked on entry: `slack >= 0`. An equality is two of them.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub slack: Dim,
    /// The condition and its reason: "`T <= 1024`, for `narrow` of [1024, 768]".
    pub message: String,
    pub location: Location,
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    pub graph: Graph,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// The token that its last `Print` gives, which is computed though nothing reads it.
    pub token: Option<Id>,
    pub symbols: Vec<Symbol>,
    /// With these, no extent is negative and every view stays inside its input.
    pub requirements: Vec<Requirement>,
    /// What its source asks for. A GPU uses it unless the executor has a precision of its own.
    pub precision: Option<Precision>,
    /// The text that errors at run time quote. It is empty until whoever will run the function sets it.
    pub sources: Arc<SourceMap>,
}

impl Function {
    /// The nodes that must be computed.
    pub fn roots(&self) -> impl Iterator<Item = Id> {
        let updates = self.inputs.iter().filter_map(|input| input.update);
        self.outputs.iter().map(|output| output.value).chain(updates).chain(self.token)
    }

    /// The same function over another graph, where `moved` gives each root's new place.
    pub fn with_graph(&self, graph: Graph, moved: impl Fn(Id) -> Id) -> Function {
        Function {
            name: self.name.clone(),
            graph,
            inputs: self
                .inputs
                .iter()
                .map(|input| Input { update: input.update.map(&moved), ..input.clone() })
                .collect(),
            outputs: self
                .outputs
                .iter()
                .map(|out| Output { path: out.path.clone(), value: moved(out.value) })
                .collect(),
            token: self.token.map(&moved),
            symbols: self.symbols.clone(),
            requirements: self.requirements.clone(),
            precision: self.precision,
            sources: self.sources.clone(),
        }
    }
}
