//! Square brackets: parts of arrays, regions of tensors, and lookups by index.

use std::rc::Rc;

use tensor_abi::DType;

use super::elaborator::{Elaborator, Outcome};
use super::places::{Evaluated, Projection};
use super::types::is_negative;
use super::value::{Kind, Tensor, Value, computed};
use crate::dim::Dim;
use crate::graph::{Combine, Id, Op, Shape};
use crate::syntax::tree::Binary;

/// What a region takes of one axis, known to lie inside it.
pub(super) struct Subscript {
    start: Dim,
    /// `None` for a single position, whose axis is dropped.
    length: Option<Dim>,
    /// The positions that are picked from the whole axis, already checked.
    indices: Option<Tensor>,
}

/// Each tensor of indices, and which of the axes that the region keeps it stands for.
fn lookups(region: &[Subscript]) -> Vec<(usize, Tensor)> {
    let kept = region.iter().filter(|subscript| subscript.length.is_some());
    kept.enumerate().filter_map(|(axis, subscript)| Some((axis, subscript.indices?))).collect()
}

/// As in NumPy, the axes of the indices take the place of those that they index if these are neighbours, and come
/// first otherwise.
fn are_neighbours(lookups: &[(usize, Tensor)]) -> bool {
    lookups.windows(2).all(|pair| pair[1].0 == pair[0].0 + 1)
}

impl Elaborator<'_> {
    pub(super) fn index(&mut self, owner: Evaluated, indices: &[Value]) -> Outcome<Evaluated> {
        if let Some(parts) = owner.value.sequence() {
            return self.index_sequence(&owner, parts.len(), indices);
        } else if let Some(weights) = self.weights(&owner.value) {
            return self.quantized_rows(&weights, indices).map(|rows| Value::Tensor(rows).into());
        }
        let Value::Tensor(tensor) = owner.value else { refuse!(self, "cannot index {}", self.describe(&owner.value)) };
        let shape = self.shape(tensor);
        if indices.iter().filter(|index| !matches!(index, Value::None)).count() > shape.len() {
            refuse!(self, "{} indices are too many for the shape {shape:?}", indices.len());
        }
        let mut region = Vec::new();
        for (axis, index) in indices.iter().enumerate() {
            region.push(match index {
                Value::None => refuse!(self, "an index cannot be `None`; `unsqueeze` adds an axis"),
                Value::Int(at) => {
                    let start = self.counted(at, &shape[axis]);
                    let reason = || format!("an index into axis {axis} of {shape:?}");
                    if !self.require(&Dim::ZERO, &start, &reason) || !self.require(&(&start + 1), &shape[axis], &reason)
                    {
                        refuse!(self, "index {at} is out of range for axis {axis} of {shape:?}");
                    }
                    Subscript { start, length: None, indices: None }
                }
                Value::Range(range) => {
                    let (start, length) = self.range_within(&shape, axis, range.start.as_ref(), range.limit())?;
                    Subscript { start, length: Some(length), indices: None }
                }
                _ => {
                    let indices = self.indices(index)?;
                    let indices = Some(self.checked(indices, &shape[axis], None));
                    Subscript { start: Dim::ZERO, length: Some(shape[axis].clone()), indices }
                }
            });
        }
        let value = self.region(tensor, &region)?.into();
        Ok(Evaluated { value, home: owner.home.step(Projection::Region(Rc::from(region))) })
    }

    fn index_sequence(&mut self, owner: &Evaluated, length: usize, indices: &[Value]) -> Outcome<Evaluated> {
        let shape = [Dim::constant(length as i64)];
        match indices {
            [Value::Range(range)] => {
                let (start, count) = self.range_within(&shape, 0, range.start.as_ref(), range.limit())?;
                let start = self.count(&Value::Int(start), "the start of an array's slice")?;
                let count = self.count(&Value::Int(count), "the length of an array's slice")?;
                self.spend(count)?;
                self.gathered(Kind::Array, (start..start + count).map(|at| owner.part(at)).collect())
            }
            [index] => {
                let written = self.constant(index, "an array's index")?;
                if !(-(length as i64)..length as i64).contains(&written) {
                    refuse!(self, "index {written} is out of range for an array of {length}");
                }
                Ok(owner.part(written.rem_euclid(length as i64) as usize))
            }
            _ => refuse!(self, "an array takes one index, not {}", indices.len()),
        }
    }

    /// The start and the length of `start..end` along an axis.
    pub(super) fn range_within(
        &mut self,
        shape: &[Dim],
        axis: usize,
        start: Option<&Dim>,
        end: Option<&Dim>,
    ) -> Outcome<(Dim, Dim)> {
        let extent = &shape[axis];
        let first = start.map_or(Dim::ZERO, |start| self.counted(start, extent));
        let last = end.map_or(extent.clone(), |end| self.counted(end, extent));
        let reason = || format!("a slice of axis {axis} of {shape:?}");
        if !(self.require(&Dim::ZERO, &first, &reason)
            && self.require(&first, &last, &reason)
            && self.require(&last, extent, &reason))
        {
            let [start, end] = [start, end].map(|bound| bound.map(Dim::to_string).unwrap_or_default());
            refuse!(self, "the range {start}..{end} is out of range for axis {axis} of {shape:?}");
        }
        let length = last - &first;
        Ok((first, length))
    }

    fn narrowed(&mut self, mut tensor: Tensor, region: &[Subscript]) -> Tensor {
        let mut shape = Vec::new();
        for (axis, extent) in self.shape(tensor).iter().enumerate() {
            let Some(Subscript { start, length, .. }) = region.get(axis) else {
                shape.push(extent.clone());
                continue;
            };
            shape.extend(length.clone());
            let length = length.clone().unwrap_or(Dim::ONE);
            if length != *extent {
                tensor.id = self.graph.slice(tensor.id, axis, start.clone(), 1, length);
            }
        }
        self.reshaped(tensor, &shape)
    }

    pub(super) fn region(&mut self, tensor: Tensor, region: &[Subscript]) -> Outcome<Tensor> {
        // A borrowed region is read again later, by when its tensor may be another.
        let shape = self.shape(tensor);
        for (axis, Subscript { start, length, .. }) in region.iter().enumerate() {
            let end = start + length.as_ref().unwrap_or(&Dim::ONE);
            if !shape.get(axis).is_some_and(|extent| self.require(&end, extent, &|| "a borrowed slice".into())) {
                refuse!(self, "this tensor changed its shape to {shape:?} while part of it was borrowed");
            }
        }
        let (part, lookups) = (self.narrowed(tensor, region), lookups(region));
        if !lookups.is_empty() {
            return self.look_up(part, &lookups);
        }
        Ok(if part.id == tensor.id {
            Tensor { id: self.graph.add_like(Op::Reshape, &[part.id]), ..part }
        } else {
            part
        })
    }

    /// `base` with `part`, which has the region's shape, written into it.
    pub(super) fn with_region(&mut self, base: Tensor, region: &[Subscript], part: Tensor) -> Outcome<Tensor> {
        // A 16-bit tensor is updated as it is stored, so that the rest of it is neither widened nor rounded again.
        let (whole, part) = (self.cast_node(base.id, base.dtype), self.cast_node(part.id, base.dtype));
        let updated = if lookups(region).is_empty() {
            let mut shape = self.shape(base).to_vec();
            let mut starts = vec![Dim::ZERO; shape.len()];
            for (axis, Subscript { start, length, .. }) in region.iter().enumerate() {
                (starts[axis], shape[axis]) = (start.clone(), length.clone().unwrap_or(Dim::ONE));
            }
            let part = self.graph.reshape(part, shape);
            self.graph.add_like(Op::Update { starts }, &[whole, part])
        } else {
            self.with_lookups(whole, region, part)?
        };
        Ok(Tensor { id: self.cast_node(updated, computed(base.dtype)), ..base })
    }

    /// A write at tensors of indices, as one scatter.
    ///
    /// The axes from the first to the last that the region does not take whole are merged, and each element's place
    /// along them is worked out. So `cache[rows, .., at]` of `[3, 2, 8, 4]` scatters 3 × 2 rows into `[48, 4]`. That
    /// takes only a reshape of the base, which can therefore be written in place.
    fn with_lookups(&mut self, base: Id, region: &[Subscript], mut part: Id) -> Outcome<Id> {
        let (shape, lookups) = (self.graph.shape(base), lookups(region));
        let is_cut =
            |axis: &usize| region[*axis].indices.is_some() || region[*axis].length.as_ref() != Some(&shape[*axis]);
        let cut: Vec<usize> = (0..region.len()).filter(is_cut).collect();
        let (first, end) = (cut[0], cut[cut.len() - 1] + 1);
        let picked = self.shape_of_lookups(&lookups)?;
        if !are_neighbours(&lookups) {
            let mut order: Vec<usize> = (0..self.graph[part].shape.len()).collect();
            order[..picked.len() + lookups[0].0].rotate_left(picked.len());
            part = self.graph.permute(part, &order);
        }

        // The places have an axis for each range, and the axes of the indices where the first of those stands.
        let is_range = |subscript: &&Subscript| subscript.length.is_some() && subscript.indices.is_none();
        let first_lookup = region.iter().take_while(|subscript| subscript.indices.is_none()).count();
        let ranges_from = |axis: usize| region[axis..end].iter().filter(is_range).count();
        let mut places = None;
        for (axis, subscript) in region.iter().enumerate().take(end).skip(first) {
            let start = Value::Int(subscript.start.clone());
            let position = match (subscript.indices, &subscript.length) {
                (Some(indices), _) => {
                    let indices = self.cast_tensor(indices, DType::I64);
                    self.with_trailing_axes(indices, ranges_from(first_lookup)).into()
                }
                (None, Some(length)) => {
                    let steps = Tensor { id: self.graph.iota(length.clone()), dtype: DType::I64 };
                    let later = ranges_from(axis + 1) + if axis < first_lookup { picked.len() } else { 0 };
                    let steps = self.with_trailing_axes(steps, later);
                    self.binary(Binary::Add, steps.into(), start)?
                }
                (None, None) => start,
            };
            places = Some(self.appended(places, position, &shape[axis])?);
        }
        let places = self.tensor(&places.expect("an axis is cut"))?;
        let merged = [&shape[..first], &[Dim::product(&shape[first..end])], &shape[end..]].concat();
        let indices = self.spread_along(places, &merged, first);
        let (base, part) = (self.graph.reshape(base, merged), self.graph.reshape(part, self.graph.shape(indices)));
        let written = self.graph.scatter(Combine::Replace, base, indices, part, first);
        Ok(self.graph.reshape(written, shape))
    }

    /// The shape that the tensors of indices broadcast to.
    fn shape_of_lookups(&mut self, lookups: &[(usize, Tensor)]) -> Outcome<Shape> {
        let first = self.shape(lookups[0].1);
        lookups.iter().try_fold(first, |shape, &(_, indices)| self.common_shape(&shape, &self.shape(indices)))
    }

    fn with_trailing_axes(&mut self, tensor: Tensor, count: usize) -> Tensor {
        self.reshaped(tensor, &[&self.shape(tensor)[..], &vec![Dim::ONE; count]].concat())
    }

    /// The place along merged axes, once one more of this `extent` has joined them.
    fn appended(&mut self, place: Option<Value>, position: Value, extent: &Dim) -> Outcome<Value> {
        let Some(place) = place else { return Ok(position) };
        let scaled = self.binary(Binary::Mul, place, Value::Int(extent.clone()))?;
        self.binary(Binary::Add, scaled, position)
    }

    /// A value as `i32` or `i64` indices.
    pub(super) fn indices(&mut self, value: &Value) -> Outcome<Tensor> {
        match self.try_tensor(value)? {
            Some(tensor) if matches!(tensor.dtype, DType::I8 | DType::U8) => Ok(self.cast_tensor(tensor, DType::I32)),
            Some(tensor) if tensor.dtype.is_integer() => Ok(tensor),
            Some(tensor) if tensor.dtype == DType::Bool => {
                refuse!(self, "a mask cannot index, since the result's shape would depend on it; use `select`")
            }
            _ => refuse!(self, "indices must be integers, but are {}", self.describe(value)),
        }
    }

    pub(super) fn checked(&mut self, indices: Tensor, bound: &Dim, ignore: Option<i64>) -> Tensor {
        Tensor { id: self.graph.add_like(Op::CheckIndices { bound: bound.clone(), ignore }, &[indices.id]), ..indices }
    }

    /// Several tensors of indices pick one element each, as in NumPy.
    fn look_up(&mut self, mut source: Tensor, lookups: &[(usize, Tensor)]) -> Outcome<Tensor> {
        let mut axis = lookups[0].0;
        if let [(_, only)] = *lookups {
            return self.take(source, axis, only);
        } else if !are_neighbours(lookups) {
            let mut order: Vec<usize> = (0..self.rank(source)).collect();
            order.sort_by_key(|&axis| lookups.iter().all(|&(indexed, _)| indexed != axis));
            (source.id, axis) = (self.graph.permute(source.id, &order), 0);
        }
        let (mut shape, mut places) = (self.shape(source).to_vec(), None);
        for (&(_, indices), extent) in lookups.iter().zip(&shape[axis..]) {
            let indices = self.cast_tensor(indices, DType::I64);
            places = Some(self.appended(places, indices.into(), extent)?);
        }
        let (places, indexed) = (self.tensor(&places.expect("there are several"))?, axis..axis + lookups.len());
        shape.splice(indexed.clone(), [Dim::product(&shape[indexed])]);
        let source = self.reshaped(source, &shape);
        self.take(source, axis, places)
    }

    /// `length` slices along `axis`, from a start that is known only at run time.
    pub(super) fn window(&mut self, source: Tensor, axis: usize, start: Tensor, length: Dim) -> Outcome<Tensor> {
        let shape = self.shape(source);
        if !self.require(&length, &shape[axis], &|| format!("a slice of axis {axis} of {shape:?}")) {
            refuse!(self, "{length} elements do not fit axis {axis} of {shape:?}");
        }
        let start = self.indices(&start.into())?;
        let start = self.checked(start, &(&shape[axis] - &length + 1), None);
        let (start, steps) = (self.cast_tensor(start, DType::I64), self.graph.iota(length));
        let places = self.binary(Binary::Add, Tensor { id: steps, ..start }.into(), start.into())?;
        let places = self.tensor(&places)?;
        self.take(source, axis, places)
    }

    /// Replaces `axis` by the axes of `indices`, which are known to be in range.
    pub(super) fn take(&mut self, source: Tensor, axis: usize, indices: Tensor) -> Outcome<Tensor> {
        let mut shape = self.shape(source).to_vec();
        let spread = self.spread_along(indices, &shape, axis);
        shape.splice(axis..=axis, self.shape(indices).iter().cloned());
        self.admit_shape(&shape)?;
        let found = Tensor { id: self.graph.gather(source.id, spread, axis), ..source };
        Ok(self.reshaped(found, &shape))
    }

    /// The indices in a row along `axis`, repeated over the other axes of `shape`.
    pub(super) fn spread_along(&mut self, indices: Tensor, shape: &[Dim], axis: usize) -> Id {
        let (mut line, mut whole) = (vec![Dim::ONE; shape.len()], shape.to_vec());
        line[axis] = self.graph[indices.id].count();
        whole[axis] = line[axis].clone();
        let line = self.reshaped(indices, &line);
        self.graph.broadcast(line.id, &whole)
    }
}

impl Elaborator<'_> {
    /// A negative position counts from the end. So does `-N`, where 0 would be ambiguous and is refused on entry.
    pub(super) fn counted(&mut self, position: &Dim, extent: &Dim) -> Dim {
        let is_negated = position.as_const().is_none() && (-position).is_non_negative();
        if is_negated {
            self.require(&Dim::ONE, &-position, &|| format!("`{position}` to count from the end"));
        }
        if is_negated || is_negative(position) { extent + position } else { position.clone() }
    }
}
