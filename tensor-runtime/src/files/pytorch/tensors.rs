//! Finding the tensors in a checkpoint's pickle, and naming each by the keys that lead to it.

use std::string::{String, ToString};
use std::vec::Vec;

use super::names::{Element, Name};
use super::pickle::{Id, Object, Pickle};
use crate::error::{Result, error};
use crate::files::archive::MAX_RANK;

/// Containers inside one another. It also ends the walk of one that holds itself.
const MAX_DEPTH: usize = 64;
/// A pickle can use a container many times, so a short one can describe a vast tree. The names and shapes in that tree may
/// take this many bytes for each byte of the pickle. Those of a plain state dict take about two.
const MAX_GROWTH: u64 = 32;
/// About what it takes to list a tensor, beside its name and its axes.
const TENSOR_BYTES: usize = 64;

/// A run of elements outside the pickle, which several tensors may share.
#[derive(Clone, Copy)]
pub(super) struct Storage<'a> {
    pub(super) key: &'a str,
    pub(super) element: &'static Element,
}

pub(super) struct Tensor<'a> {
    pub(super) name: String,
    pub(super) storage: &'a str,
    pub(super) element: &'static Element,
    /// In elements, as the strides are.
    pub(super) offset: usize,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
    /// Whether its values are the negatives of the stored ones, as those of `z.conj().imag` are.
    pub(super) is_negated: bool,
}

/// In the order in which they were saved. `length` is the file's, which is less than the pickle's if that is compressed.
pub(super) fn find(pickle: &Pickle, length: u64) -> Result<Vec<Tensor<'_>>> {
    let mut walk =
        Walk { pickle, path: String::new(), found: Vec::new(), budget: pickle.bytes.min(length) * MAX_GROWTH };
    walk.visit(pickle.root, 0)?;
    Ok(walk.found)
}

impl Pickle {
    pub(super) fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self.objects[id] { Some(items) } else { None }
    }

    pub(super) fn text(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = &self.objects[id] { Some(text) } else { None }
    }

    fn size(&self, id: Id) -> Option<usize> {
        if let Object::Integer(value) = self.objects[id] { value.try_into().ok() } else { None }
    }

    fn sizes(&self, id: Id) -> Option<Vec<usize>> {
        self.sequence(id).filter(|sizes| sizes.len() <= MAX_RANK)?.iter().map(|&size| self.size(size)).collect()
    }

    fn element(&self, id: Id) -> Option<&'static Element> {
        if let Object::Name(Name::Element(element)) = self.objects[id] { Some(element) } else { None }
    }

    /// It is described as `("storage", class, key, device, count)`. The old format adds `None`, where PyTorch 0.3 could
    /// describe a part of another storage.
    pub(super) fn storage(&self, id: Id) -> Option<Storage<'_>> {
        let Object::External(description) = self.objects[id] else { return None };
        let [_, class, key, _, _, rest @ ..] = self.sequence(description)? else { return None };
        let is_whole = rest.first().is_none_or(|&part| matches!(self.objects[part], Object::Nothing));
        Some(Storage { key: self.text(*key).filter(|_| is_whole)?, element: self.element(*class)? })
    }

    fn tensor(&self, maker: Name, arguments: Id) -> Option<Tensor<'_>> {
        let [storage, offset, shape, strides, rest @ ..] = self.sequence(arguments)? else { return None };
        let storage = self.storage(*storage)?;
        // `requires_grad` and the hooks come first.
        let (element, flags) = match maker {
            Name::TensorWithType => (self.element(*rest.get(2)?)?, rest.get(3)),
            _ => (storage.element, rest.get(2)),
        };
        // The flags are `conj`, which leaves a real number as it is, and `neg`. Only those that hold are listed.
        let is_negated = match flags.map(|&flags| &self.objects[flags]) {
            Some(Object::Dict(flags)) => flags.iter().take(4).any(|&flag| self.text(flag) == Some("neg")),
            _ => false,
        };
        let (offset, shape, strides) = (self.size(*offset)?, self.sizes(*shape)?, self.sizes(*strides)?);
        let tensor = Tensor { name: String::new(), storage: storage.key, element, offset, shape, strides, is_negated };
        (tensor.shape.len() == tensor.strides.len()).then_some(tensor)
    }
}

struct Walk<'a> {
    pickle: &'a Pickle,
    /// The keys so far, each followed by a dot.
    path: String,
    found: Vec<Tensor<'a>>,
    /// Bytes.
    budget: u64,
}

impl Walk<'_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.budget.checked_sub(bytes as u64);
        self.budget =
            left.ok_or_else(|| error!(Format, "its pickle unfolds to more than {MAX_GROWTH} times its size"))?;
        Ok(())
    }

    fn visit(&mut self, id: Id, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(error!(Format, "its pickle is nested more than {MAX_DEPTH} deep"));
        }
        self.spend(1)?;
        let pickle = self.pickle;
        match &pickle.objects[id] {
            Object::Sequence(items) => {
                for (index, &item) in items.iter().enumerate() {
                    self.visit_part(&index.to_string(), item, depth)?;
                }
            }
            Object::Dict(items) => {
                for (index, &[key, value]) in items.as_chunks().0.iter().enumerate() {
                    match &pickle.objects[key] {
                        Object::Text(key) => self.visit_part(key, value, depth)?,
                        Object::Integer(key) => self.visit_part(&key.to_string(), value, depth)?,
                        _ => self.visit_part(&index.to_string(), value, depth)?,
                    }
                }
            }
            &Object::Call(name, arguments) => self.visit_call(name, arguments, depth)?,
            _ => {}
        }
        Ok(())
    }

    fn visit_part(&mut self, key: &str, part: Id, depth: usize) -> Result<()> {
        self.spend(key.len())?;
        let outer = self.path.len();
        self.path.extend([key, "."]);
        self.visit(part, depth + 1)?;
        self.path.truncate(outer);
        Ok(())
    }

    fn visit_call(&mut self, name: Name, arguments: Id, depth: usize) -> Result<()> {
        let pickle = self.pickle;
        let tensor = match (name, pickle.sequence(arguments).unwrap_or_default()) {
            (Name::Parameter, &[data, ..]) => return self.visit(data, depth + 1),
            (Name::TensorWithAttributes, &[function, _, arguments, ..]) => match pickle.objects[function] {
                Object::Name(maker @ (Name::Tensor | Name::TensorWithType)) => pickle.tensor(maker, arguments),
                _ => None,
            },
            (Name::Tensor | Name::TensorWithType, _) => pickle.tensor(name, arguments),
            _ => return Ok(()),
        };
        let name = String::from(self.path.strip_suffix('.').unwrap_or_default());
        let Some(tensor) = tensor else {
            return Err(error!(Format, "`{name}` is no valid tensor of up to {MAX_RANK} axes"));
        };
        self.spend(TENSOR_BYTES + name.len() + tensor.storage.len() + 16 * tensor.shape.len())?;
        self.found.push(Tensor { name, ..tensor });
        Ok(())
    }
}
