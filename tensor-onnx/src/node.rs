//! A node as an operator's translation sees it: its inputs as values, and its attributes with their types checked.

use tensor_ir::dim::Dim;

use crate::error::{Outcome, quoted};
use crate::graph::Scope;
use crate::spelling;
use crate::types::Type;
use crate::value::{Value, as_f64};
use crate::{limits, proto};

/// Values of `AttributeProto.AttributeType`.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
}

#[derive(Clone)]
pub struct Node<'a> {
    pub proto: &'a proto::Node,
    pub scope: &'a Scope<'a>,
    /// `None` for one that is left out.
    pub inputs: Vec<Option<Value>>,
    /// With references to a function's attributes resolved.
    pub attributes: Vec<(&'a str, &'a proto::Attribute)>,
}

impl<'a> Node<'a> {
    pub fn operator(&self) -> &'a str {
        &self.proto.operator
    }

    pub fn opset(&self) -> i64 {
        self.scope.opset
    }

    /// Whether the graph names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.proto.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    pub fn optional(&self, at: usize) -> Option<Value> {
        self.inputs.get(at)?.clone()
    }

    pub fn input(&self, at: usize) -> Outcome<Value> {
        self.optional(at).ok_or_else(|| format!("its input {at} is missing"))
    }

    pub fn first<const N: usize>(&self) -> Outcome<[Value; N]> {
        let inputs: Vec<Value> = (0..N).map(|at| self.input(at)).collect::<Outcome<_>>()?;
        Ok(std::array::from_fn(|at| inputs[at].clone()))
    }

    /// Every input, of which there is at least one.
    pub fn all(&self) -> Outcome<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|at| self.input(at)).collect()
    }

    fn depends_on_data(&self, at: usize) -> String {
        let name = quoted(self.proto.inputs.get(at).map_or("", String::as_str));
        format!("a shape or an option depends on the data of {name}, which must be a constant or follow from shapes")
    }

    /// The elements of an input that gives a shape, without a limit on their values.
    pub fn unbounded_sizes(&self, at: usize) -> Outcome<Vec<Dim>> {
        self.input(at)?.sizes().ok_or_else(|| self.depends_on_data(at))
    }

    pub fn sizes(&self, at: usize) -> Outcome<Vec<Dim>> {
        let sizes = self.unbounded_sizes(at)?;
        sizes.iter().try_for_each(|size| bounded(size.constant_term()).map(drop))?;
        Ok(sizes)
    }

    pub fn size(&self, at: usize) -> Outcome<Dim> {
        only(self.sizes(at)?)
    }

    pub fn constants(&self, at: usize) -> Outcome<Vec<i64>> {
        self.sizes(at)?.iter().map(Dim::as_const).collect::<Option<_>>().ok_or_else(|| self.depends_on_data(at))
    }

    pub fn constant(&self, at: usize) -> Outcome<i64> {
        only(self.constants(at)?)
    }

    pub fn numbers(&self, at: usize) -> Outcome<Vec<f64>> {
        let input = self.input(at)?;
        Ok(input.numbers().ok_or_else(|| self.depends_on_data(at))?.iter().copied().map(as_f64).collect())
    }

    pub fn number(&self, at: usize) -> Outcome<f64> {
        only(self.numbers(at)?)
    }

    /// A list that was an attribute in early opsets, and is an input in later ones.
    pub fn ints_or_input(&self, name: &str, at: usize) -> Outcome<Option<Vec<i64>>> {
        if self.optional(at).is_some() { self.constants(at).map(Some) } else { self.ints(name) }
    }

    pub fn attribute(&self, name: &str, kind: Kind) -> Outcome<Option<&'a proto::Attribute>> {
        match self.attributes.iter().find(|(own, _)| *own == name) {
            // The first version of the format had no types.
            Some((_, found)) if ![0, kind as i64].contains(&found.kind) => {
                refuse!("its attribute `{name}` must be of type {kind:?}")
            }
            found => Ok(found.map(|(_, found)| *found)),
        }
    }

    pub fn required(&self, name: &str, kind: Kind) -> Outcome<&'a proto::Attribute> {
        self.attribute(name, kind)?.ok_or_else(|| format!("its attribute `{name}` is missing"))
    }

    pub fn optional_int(&self, name: &str) -> Outcome<Option<i64>> {
        self.attribute(name, Kind::Int)?.map(|found| bounded(found.int)).transpose()
    }

    pub fn int(&self, name: &str, default: i64) -> Outcome<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    /// An attribute that counts something.
    pub fn positive(&self, name: &str, default: Option<i64>) -> Outcome<i64> {
        match self.optional_int(name)?.or(default) {
            Some(count @ 1..) => Ok(count),
            _ => refuse!("its attribute `{name}` must be a positive number"),
        }
    }

    pub fn flag(&self, name: &str, default: bool) -> Outcome<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn ints(&self, name: &str) -> Outcome<Option<Vec<i64>>> {
        self.attribute(name, Kind::Ints)?.map(|found| found.ints.iter().copied().map(bounded).collect()).transpose()
    }

    pub fn optional_float(&self, name: &str) -> Outcome<Option<f32>> {
        Ok(self.attribute(name, Kind::Float)?.map(|found| found.float))
    }

    /// As source.
    pub fn float(&self, name: &str, default: f32) -> Outcome<String> {
        Ok(spelling::float(self.optional_float(name)?.unwrap_or(default)))
    }

    /// One of some words, of which the first is the default. What is returned is safe to write into source.
    pub fn choice(&self, name: &str, words: &[&'static str]) -> Outcome<&'static str> {
        let Some(found) = self.attribute(name, Kind::String)? else { return Ok(words[0]) };
        words.iter().copied().find(|word| word.as_bytes() == found.text).ok_or_else(|| {
            let found = quoted(&String::from_utf8_lossy(&found.text));
            format!("its attribute `{name}` is {found}, but must be one of {}", words.join(", "))
        })
    }

    /// An attribute that names an element type.
    pub fn element(&self, name: &str, default: Type) -> Outcome<Type> {
        match self.int(name, 0)? {
            0 => Ok(default),
            number => Type::numbered(number),
        }
    }

    pub fn graph(&self, name: &str) -> Outcome<&'a proto::Graph> {
        self.required(name, Kind::Graph)?.graph.as_deref().ok_or_else(|| format!("its attribute `{name}` is empty"))
    }
}

fn bounded(value: i64) -> Outcome<i64> {
    if !(-limits::SIZE..=limits::SIZE).contains(&value) {
        refuse!("the number {value} is too large; the limit is {}", limits::SIZE);
    }
    Ok(value)
}

pub fn only<T>(mut items: Vec<T>) -> Outcome<T> {
    let count = items.len();
    items.pop().filter(|_| count == 1).ok_or_else(|| format!("it needs one number where it has {count}"))
}
