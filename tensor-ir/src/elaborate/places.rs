//! Variables, borrows and assignment.
//!
//! Every variable owns a copy of its value, so nothing changes under it. One that was bound to part of another, as in
//! `for block in self.blocks`, also remembers where it came from, and a write to it goes there too.

use std::rc::Rc;

use tensor_abi::DType;

use super::elaborator::{Elaborator, Outcome};
use super::indexing::Subscript;
use super::trees::leaves;
use super::value::{Kind, Tensor, Value};
use crate::graph::{Id, Op};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// A `mut` local, whose shape may change.
    Local,
    /// A `&mut` argument of the `pub fn`: the caller's memory, which keeps its type.
    Argument,
    Immutable,
    Shared,
}

pub(super) struct Cell<'m> {
    pub value: Value,
    pub name: &'m str,
    pub access: Access,
    pub source: Home,
}

#[derive(Clone)]
pub(super) enum Projection {
    Part(usize),
    Region(Rc<[Subscript]>),
}

#[derive(Clone)]
pub(super) struct Place {
    pub cell: usize,
    pub path: Vec<Projection>,
}

/// Where a value was read from.
#[derive(Clone)]
pub(super) enum Home {
    Temporary,
    Place(Place),
    /// Written with `&mut`, so that a variable bound to it is that very place.
    Borrowed(Place),
    /// A tuple or an array put together from other values.
    Parts(Rc<[Home]>),
}

#[derive(Clone)]
pub(super) struct Evaluated {
    pub value: Value,
    pub home: Home,
}

impl From<Value> for Evaluated {
    fn from(value: Value) -> Evaluated {
        Evaluated { value, home: Home::Temporary }
    }
}

impl Place {
    fn then(&self, steps: &[Projection]) -> Place {
        Place { cell: self.cell, path: [&self.path[..], steps].concat() }
    }
}

impl Home {
    pub fn step(&self, step: Projection) -> Home {
        match (self, step) {
            (Home::Place(place) | Home::Borrowed(place), step) => Home::Place(place.then(&[step])),
            (Home::Parts(parts), Projection::Part(index)) => parts[index].clone(),
            _ => Home::Temporary,
        }
    }

    pub fn borrowed(self) -> Home {
        match self {
            Home::Place(place) => Home::Borrowed(place),
            Home::Parts(parts) => Home::Parts(parts.iter().cloned().map(Home::borrowed).collect()),
            other => other,
        }
    }

    pub fn has_borrow(&self) -> bool {
        matches!(self, Home::Borrowed(_)) || matches!(self, Home::Parts(parts) if parts.iter().any(Home::has_borrow))
    }
}

impl Evaluated {
    /// Part `index` of a group.
    pub fn part(&self, index: usize) -> Evaluated {
        let Value::Group(group) = &self.value else { unreachable!("only groups have parts") };
        let home = self.home.step(Projection::Part(index));
        let home = if matches!(self.home, Home::Borrowed(_)) { home.borrowed() } else { home };
        Evaluated { value: group.parts[index].clone(), home }
    }
}

/// Whether two trees hold different tensors somewhere.
fn differ(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Tensor(a), Value::Tensor(b)) => a.id != b.id,
        (Value::Group(a), Value::Group(b)) => {
            !Rc::ptr_eq(a, b) && a.parts.iter().zip(&b.parts).any(|(a, b)| differ(a, b))
        }
        _ => false,
    }
}

/// An `f32` that is given to a local of a 16-bit `dtype`. A local is no storage, so it takes the type and keeps the bits.
fn unrounded(value: Value, dtype: DType) -> Value {
    match value {
        Value::Tensor(tensor) if tensor.dtype == DType::F32 && dtype.is_half() => Tensor { dtype, ..tensor }.into(),
        other => other,
    }
}

impl<'m> Elaborator<'m> {
    pub(super) fn gathered(&self, kind: Kind, parts: Vec<Evaluated>) -> Outcome<Evaluated> {
        let placed = parts.iter().any(|part| !matches!(part.home, Home::Temporary));
        let home =
            if placed { Home::Parts(parts.iter().map(|part| part.home.clone()).collect()) } else { Home::Temporary };
        Ok(Evaluated { value: self.group(kind, parts.into_iter().map(|part| part.value).collect())?, home })
    }

    pub(super) fn cell(&mut self, name: &'m str, value: Value, access: Access, source: Home) -> Place {
        self.trace.cells.push(Cell { value, name, access, source });
        Place { cell: self.trace.cells.len() - 1, path: Vec::new() }
    }

    pub(super) fn declare(&mut self, name: &'m str, value: Value, access: Access) {
        let place = self.cell(name, value, access, Home::Temporary);
        self.frame.variables.push((name, place));
    }

    /// Declares a variable through which `operand`'s home can be written.
    pub(super) fn declare_linked(&mut self, name: &'m str, operand: Evaluated) {
        let place = match operand.home {
            Home::Borrowed(place) => {
                self.frame.borrowed.push(name);
                place
            }
            Home::Temporary => self.cell(name, operand.value, Access::Immutable, Home::Temporary),
            source => self.cell(name, operand.value, Access::Local, source),
        };
        self.frame.variables.push((name, place));
    }

    pub(super) fn variable(&self, name: &str) -> Option<Place> {
        let mut index = self.frame.variables.len();
        while index > 0 {
            index -= 1;
            if self.frame.variables[index].0 == name {
                return Some(self.frame.variables[index].1.clone());
            }
        }
        None
    }

    pub(super) fn read(&mut self, place: &Place) -> Outcome<Value> {
        let mut value = self.trace.cells[place.cell].value.clone();
        for step in &place.path {
            value = match (step, &value) {
                (Projection::Part(index), Value::Group(group)) if *index < group.parts.len() => {
                    group.parts[*index].clone()
                }
                (Projection::Region(region), Value::Tensor(tensor)) => self.region(*tensor, region)?.into(),
                _ => refuse!(self, "`{}` changed its type while it was borrowed", self.trace.cells[place.cell].name),
            };
        }
        Ok(value)
    }

    /// The place that a write to `place` ends up in.
    pub(super) fn origin_of(&self, place: &Place) -> Place {
        let mut place = place.clone();
        loop {
            let (mut source, mut path) = (&self.trace.cells[place.cell].source, &place.path[..]);
            while let (Home::Parts(parts), [Projection::Part(index), rest @ ..]) = (source, path) {
                (source, path) = (parts.get(*index).unwrap_or(&Home::Temporary), rest);
            }
            match source {
                Home::Place(outer) | Home::Borrowed(outer) => place = outer.then(path),
                _ => return place,
            }
        }
    }

    pub(super) fn is_argument(&self, home: &Home) -> bool {
        match home {
            Home::Place(place) | Home::Borrowed(place) => {
                let cell = &self.trace.cells[self.origin_of(place).cell];
                cell.access == Access::Argument || self.is_argument(&cell.source)
            }
            Home::Parts(parts) => parts.iter().any(|part| self.is_argument(part)),
            Home::Temporary => false,
        }
    }

    /// Rejects a write through a variable whose source has changed since it was declared, as that change would be lost.
    fn check_current(&mut self, place: &Place) -> Outcome<()> {
        let origin = self.origin_of(place);
        let is_whole = origin.path.iter().all(|step| matches!(step, Projection::Part(_)));
        if origin.cell != place.cell && is_whole && differ(&self.read(place)?, &self.read(&origin)?) {
            let (name, source) = (self.trace.cells[place.cell].name, self.trace.cells[origin.cell].name);
            refuse!(
                self,
                "cannot write through `{name}`: `{source}` has changed since it was declared; borrow it with `&mut`"
            );
        }
        Ok(())
    }

    pub(super) fn assign(&mut self, home: &Home, value: Value) -> Outcome<()> {
        match (home, &value) {
            (Home::Place(place) | Home::Borrowed(place), _) => {
                let cell = &self.trace.cells[place.cell];
                // A whole variable that mirrors several places is written place by place, since each has its own rules.
                if place.path.is_empty() && matches!(cell.source, Home::Parts(_)) {
                    self.assign(&cell.source.clone(), value.clone())?;
                    self.trace.cells[place.cell].value = value;
                    return Ok(());
                }
                let fitted = self.fit(place, value)?;
                self.write(place, fitted, true)
            }
            (Home::Parts(homes), Value::Group(group)) if homes.len() == group.parts.len() => {
                homes.iter().zip(&group.parts).try_for_each(|(home, part)| self.assign(home, part.clone()))
            }
            (Home::Parts(homes), _) => {
                refuse!(self, "cannot assign {} to {} places", self.describe(&value), homes.len())
            }
            (Home::Temporary, _) => refuse!(self, "only a variable, a field, or a slice of one can be assigned to"),
        }
    }

    /// What `place` holds once `value` is assigned to it.
    fn fit(&mut self, place: &Place, value: Value) -> Outcome<Value> {
        let old = self.read(place)?;
        let origin = self.origin_of(place);
        self.check_writable(origin.cell, true)?;
        let is_region = matches!(place.path.last(), Some(Projection::Region(_)));
        let keeps_type = is_region || self.trace.cells[origin.cell].access == Access::Argument;
        let value = match (&old, value) {
            (Value::None, _) if !origin.path.is_empty() => {
                refuse!(self, "this field is absent: its `#[when]` is false")
            }
            (Value::Tensor(old), value) => {
                let keeps_shape = keeps_type || value.is_scalar() && !origin.path.is_empty();
                let value = if keeps_type { value } else { unrounded(value, old.dtype) };
                let mut new = self.converted(value, old.dtype, keeps_type)?;
                if keeps_shape {
                    new = self.stretched(new, &self.shape(*old), "assign", "to")?;
                }
                new.into()
            }
            (Value::Group(_), value) if keeps_type => {
                let ty = self.type_of(&old)?;
                self.coerce(value, &ty)?
            }
            (_, value) => value,
        };
        Ok(value)
    }

    /// The same value in new nodes, so that a gradient can tell a copy from its original.
    pub(super) fn copied(&mut self, value: &Value) -> Outcome<Value> {
        self.map_leaves(value, &mut |this, leaf| {
            Ok(Tensor { id: this.graph.add_like(Op::Reshape, &[leaf.id]), ..leaf })
        })
    }

    /// What a variable that will change starts as. The library differentiates by none of its own.
    pub(super) fn own_copy(&mut self, value: Value) -> Outcome<Value> {
        if self.in_library() {
            return Ok(value);
        }
        let copy = self.copied(&value)?;
        let pairs = leaves(&copy).into_iter().zip(leaves(&value));
        self.trace.originals.extend(pairs.map(|(copy, original)| (copy.id, original.id)));
        Ok(copy)
    }

    /// Goes back from `id` through the copies of [`Self::own_copy`] that were made after `last`.
    pub(super) fn original_at(&self, mut id: Id, last: Id) -> Id {
        while let Some(&original) = self.trace.originals.get(&id).filter(|_| id > last) {
            id = original;
        }
        id
    }

    fn check_writable(&self, cell: usize, guard_captures: bool) -> Outcome<()> {
        let Cell { name, access, .. } = self.trace.cells[cell];
        match (access, self.trace.closures.last()) {
            (Access::Shared, _) => refuse!(self, "cannot write to `{name}`: it is borrowed with `&`, and needs `&mut`"),
            (Access::Immutable, _) => {
                refuse!(self, "cannot write to `{name}`: declare it `mut {name}`, or borrow its source with `&mut`")
            }
            (_, Some(closure)) if guard_captures && cell < closure.first_cell => {
                let transformation = closure.transformation;
                refuse!(self, "the closure of `{transformation}` may not assign to `{name}`, which it captures")
            }
            _ => Ok(()),
        }
    }

    /// Replaces what `place` holds. Only a random draw may write to what a closure captures.
    pub(super) fn write(&mut self, place: &Place, value: Value, guard_captures: bool) -> Outcome<()> {
        if let [outer @ .., Projection::Region(region)] = &place.path[..] {
            let outer = Place { cell: place.cell, path: outer.to_vec() };
            let (Value::Tensor(base), Value::Tensor(part)) = (self.read(&outer)?, value) else {
                unreachable!("reading the place showed it to be a tensor")
            };
            let updated = self.with_region(base, region, part)?;
            return self.write(&outer, updated.into(), guard_captures);
        }
        self.check_writable(place.cell, guard_captures)?;
        self.check_current(place)?;
        let source = self.trace.cells[place.cell].source.clone();
        self.write_home(&source, &place.path, &value, guard_captures)?;
        let mut root = std::mem::replace(&mut self.trace.cells[place.cell].value, Value::None);
        let written = self.replace_part(&mut root, &place.path, value);
        self.trace.cells[place.cell].value = root;
        written
    }

    fn write_home(&mut self, home: &Home, path: &[Projection], value: &Value, guard_captures: bool) -> Outcome<()> {
        match (home, path, value) {
            (Home::Place(place) | Home::Borrowed(place), ..) => {
                self.descend(self.span, |this| this.write(&place.then(path), value.clone(), guard_captures))
            }
            (Home::Parts(homes), [Projection::Part(index), rest @ ..], _) if *index < homes.len() => {
                self.write_home(&homes[*index], rest, value, guard_captures)
            }
            (Home::Parts(_), ..) => self.assign(home, value.clone()),
            (Home::Temporary, ..) => Ok(()),
        }
    }

    /// Returns with `tree` changed along `path`, and each struct on the way retyped if a leaf changed its shape.
    fn replace_part(&mut self, tree: &mut Value, path: &[Projection], value: Value) -> Outcome<()> {
        let [Projection::Part(index), rest @ ..] = path else {
            *tree = value;
            return Ok(());
        };
        let group = match tree {
            Value::Group(group) if *index < group.parts.len() => Rc::make_mut(group),
            _ => refuse!(self, "this changed its type while it was borrowed"),
        };
        let before = group.parts[*index].bulk().0;
        let retyped = matches!(group.kind, Kind::Struct(_)) && !self.same_type_at(&group.parts[*index], rest, &value);
        self.replace_part(&mut group.parts[*index], rest, value)?;
        let (weight, depth) = group.parts[*index].bulk();
        (group.weight, group.depth) = (group.weight - before + weight, group.depth.max(depth + 1));
        if let (Kind::Struct(instance), true) = (group.kind, retyped) {
            group.parts[*index] = self.materialised(&group.parts[*index])?;
            group.kind = Kind::Struct(self.instance_holding(instance, &group.parts)?);
        }
        self.admit_tree(group.weight, group.depth)
    }

    fn same_type_at(&self, mut tree: &Value, path: &[Projection], value: &Value) -> bool {
        for step in path {
            match (step, tree) {
                (Projection::Part(index), Value::Group(group)) if *index < group.parts.len() => {
                    tree = &group.parts[*index]
                }
                _ => return false,
            }
        }
        match (tree, value) {
            (Value::Tensor(old), Value::Tensor(new)) => old.dtype == new.dtype && self.shape(*old) == self.shape(*new),
            _ => false,
        }
    }
}
