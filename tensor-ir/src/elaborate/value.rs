//! What expressions evaluate to while compiling.

use std::rc::Rc;
use std::sync::Arc;

use tensor_abi::DType;

use super::elaborator::{Elaborator, Outcome};
use super::initialisers::Initialiser;
use super::types::InstanceId;
use super::{Literal, Number};
use crate::dim::Dim;
use crate::graph::Id;
use crate::syntax::limits;

/// A node and its type in the language. The node of a 16-bit float is `f32`, and is rounded only where it is stored.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tensor {
    pub id: Id,
    pub dtype: DType,
}

/// The type of the nodes that compute `dtype`.
pub(super) fn computed(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Tensor(Tensor),
    /// A constant or a size. Like `Float`, it takes the type of the tensor that it meets.
    Int(Dim),
    Float(Number),
    Bool(bool),
    Text(Arc<str>),
    /// An absent `Option`, or a field whose `#[when]` is false. `Some(x)` is just `x`.
    None,
    Group(Rc<Group>),
    Range(Rc<Range>),
    /// An index into `Trace::callables`.
    Callable(usize),
    Initialiser(Rc<Initialiser>),
}

#[derive(Debug)]
pub(super) struct Range {
    pub start: Option<Dim>,
    /// The first that is left out.
    pub end: Option<Dim>,
    /// Whether it was written with `..=`.
    pub inclusive: bool,
}

impl Range {
    /// The end as a position along an axis, where `..=-1` reaches the last element.
    pub fn limit(&self) -> Option<&Dim> {
        self.end.as_ref().filter(|end| !(self.inclusive && end.is(0)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Tuple,
    Array,
    Struct(InstanceId),
}

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub kind: Kind,
    pub parts: Vec<Value>,
    /// Groups share their parts, so a few lines can describe a vast tree. These are kept to refuse it in time.
    pub weight: usize,
    pub depth: usize,
}

impl Value {
    pub fn unit() -> Value {
        Value::Group(Rc::new(Group { kind: Kind::Tuple, parts: Vec::new(), weight: 1, depth: 1 }))
    }

    pub fn int(value: i64) -> Value {
        Value::Int(Dim::constant(value))
    }

    pub fn float(value: f64) -> Value {
        Value::Float(Number::Value(value))
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Value::Group(group) if group.kind == Kind::Tuple && group.parts.is_empty())
    }

    pub fn is_array(&self) -> bool {
        matches!(self, Value::Group(group) if group.kind == Kind::Array)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Value::Int(_) | Value::Float(_))
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self, Value::Int(_) | Value::Float(_) | Value::Bool(_))
    }

    pub fn number(&self) -> Option<Number> {
        match self {
            Value::Int(dim) => Some(Number::size(dim.clone())),
            Value::Float(number) => Some(number.clone()),
            _ => None,
        }
    }

    /// A number that is known while compiling.
    pub fn known(&self) -> Option<f64> {
        match self.number()? {
            Number::Value(value) => Some(value),
            _ => None,
        }
    }

    /// The parts of a tuple or an array.
    pub fn sequence(&self) -> Option<&[Value]> {
        match self {
            Value::Group(group) if !matches!(group.kind, Kind::Struct(_)) => Some(&group.parts),
            _ => None,
        }
    }

    pub fn instance(&self) -> Option<InstanceId> {
        match self {
            Value::Group(group) if let Kind::Struct(instance) = group.kind => Some(instance),
            _ => None,
        }
    }

    /// The weight and the depth.
    pub fn bulk(&self) -> (usize, usize) {
        match self {
            Value::Group(group) => (group.weight, group.depth),
            _ => (1, 0),
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Value {
        Value::Tensor(tensor)
    }
}

impl From<Literal> for Value {
    fn from(literal: Literal) -> Value {
        match literal {
            Literal::Int(value) => Value::int(value),
            Literal::Float(value) => Value::float(value),
            Literal::Bool(value) => Value::Bool(value),
        }
    }
}

impl Elaborator<'_> {
    pub(super) fn group(&self, kind: Kind, parts: Vec<Value>) -> Outcome<Value> {
        let (mut weight, mut depth) = (1, 1);
        for part in &parts {
            let bulk = part.bulk();
            (weight, depth) = (weight + bulk.0, depth.max(bulk.1 + 1));
        }
        self.admit_tree(weight, depth)?;
        Ok(Value::Group(Rc::new(Group { kind, parts, weight, depth })))
    }

    pub(super) fn admit_tree(&self, weight: usize, depth: usize) -> Outcome<()> {
        if weight > limits::TREE {
            refuse!(self, "this tree has more than {} parts", limits::TREE);
        } else if depth > limits::NESTING {
            refuse!(self, "this tree is nested more than {} deep", limits::NESTING);
        }
        Ok(())
    }

    /// What a message calls a value: its type, or itself if it is a constant.
    pub(super) fn describe(&self, value: &Value) -> String {
        match value {
            Value::Tensor(tensor) if self.rank(*tensor) == 0 => tensor.dtype.to_string(),
            Value::Tensor(tensor) => format!("{}{:?}", tensor.dtype, self.shape(*tensor)),
            Value::Int(dim) => dim.to_string(),
            Value::Float(Number::Value(value)) => format!("{value:?}"),
            Value::Float(_) => "f32".into(),
            Value::Bool(value) => value.to_string(),
            Value::Text(text) => format!("{text:?}"),
            Value::None => "None".into(),
            Value::Range(_) => "a range".into(),
            Value::Callable(_) => "a closure".into(),
            Value::Initialiser(_) => "an initialiser".into(),
            Value::Group(group) => {
                let parts = group.parts.iter().map(|part| self.describe(part));
                match group.kind {
                    Kind::Struct(instance) => self.instances[instance].spelling.clone(),
                    Kind::Tuple => format!("({})", abridged(parts)),
                    Kind::Array => format!("[{}]", abridged(parts)),
                }
            }
        }
    }
}

/// Joins with commas, and stops once the text is too long to read.
pub(super) fn abridged(parts: impl Iterator<Item = String>) -> String {
    let mut text = String::new();
    for part in parts {
        if text.len() > 200 {
            return text + ", …";
        }
        text += if text.is_empty() { "" } else { ", " };
        text += &part;
    }
    text
}
