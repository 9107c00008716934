//! The builtins that measure, view, join and index tensors.

use std::sync::Arc;

use crate::dim::Dim;
use crate::elaborate::elaborator::{Elaborator, Outcome};
use crate::elaborate::sizes::always_differ;
use crate::elaborate::value::{Kind, Tensor, Value};
use crate::graph::{Combine, Id, Op, Shape};

/// One size or a list of them.
fn sizes(list: &Value) -> Vec<Dim> {
    let all = list.sequence().unwrap_or(std::slice::from_ref(list));
    all.iter().filter_map(|size| if let Value::Int(dim) = size { Some(dim.clone()) } else { None }).collect()
}

impl Elaborator<'_> {
    /// A constant has no axes.
    pub(super) fn shape_of(&self, value: &Value) -> Shape {
        match value {
            Value::Tensor(tensor) => self.shape(*tensor),
            _ => self.weights(value).map_or(Arc::new([]), |weights| weights.shape),
        }
    }

    pub(super) fn measure(&mut self, name: &str, values: &[Value]) -> Outcome<Value> {
        let shape = self.shape_of(&values[0]);
        Ok(match (name, values.get(1)) {
            ("rank", _) => Value::int(shape.len() as i64),
            ("numel", Some(axes)) => {
                Value::Int(Dim::product(self.axes(&shape, axes)?.iter().map(|&axis| &shape[axis])))
            }
            (_, Some(axis)) => Value::Int(shape[self.axis(&shape, axis, 0)?].clone()),
            _ => self.group(Kind::Array, shape.iter().cloned().map(Value::Int).collect())?,
        })
    }

    fn extents(&mut self, shape: Vec<Dim>) -> Outcome<Vec<Dim>> {
        self.admit_shape(&shape)?;
        shape.into_iter().map(|dim| self.length(&Value::Int(dim), "a dimension")).collect()
    }

    pub(super) fn full(&mut self, shape: &Value, value: &Value) -> Outcome<Tensor> {
        let shape = self.extents(sizes(shape))?;
        let dtype = self.common_type(std::slice::from_ref(value))?;
        if let Some(constant) = self.filled(value, dtype, &shape)? {
            return Ok(constant);
        }
        let copy = self.copied(value).and_then(|copy| self.tensor(&copy))?;
        self.stretched(copy, &shape, "repeat", "to fill")
    }

    pub(super) fn rearrange(&mut self, name: &str, x: Tensor, rest: &[Value]) -> Outcome<Tensor> {
        let shape = self.shape(x);
        let id = match name {
            "reshape" => self.reshape(x, sizes(&rest[0]))?,
            "flatten" => self.flatten(x, rest)?,
            "expand" => self.expand(x, sizes(&rest[0]))?,
            "unsqueeze" => {
                let mut longer = shape.to_vec();
                longer.insert(self.axis(&shape, &rest[0], 1)?, Dim::ONE);
                self.graph.reshape(x.id, longer)
            }
            "squeeze" => {
                let axes = self.axes(&shape, &rest[0])?;
                let mut kept = Vec::new();
                for (axis, extent) in shape.iter().enumerate() {
                    // A symbolic axis that is named must go, since the rank cannot depend on it.
                    let named = axes.contains(&axis) && !matches!(rest[0], Value::None) && extent.as_const().is_none();
                    if named && !self.require_equal(extent, &Dim::ONE, &|| format!("axis {axis} of {shape:?}")) {
                        refuse!(self, "axis {axis} of {shape:?} is not 1");
                    } else if !(named || axes.contains(&axis) && extent.is(1)) {
                        kept.push(extent.clone());
                    }
                }
                self.graph.reshape(x.id, kept)
            }
            "permute" => {
                let order = self.axes(&shape, &rest[0])?;
                if order.len() != shape.len() {
                    refuse!(self, "the order {} must name each axis of {shape:?}", self.describe(&rest[0]));
                }
                self.graph.permute(x.id, &order)
            }
            "transpose" | "movedim" => {
                let (a, b) = (self.axis(&shape, &rest[0], 0)?, self.axis(&shape, &rest[1], 0)?);
                let mut order: Vec<usize> = (0..shape.len()).collect();
                if name == "transpose" {
                    order.swap(a, b);
                } else {
                    order.remove(a);
                    order.insert(b, a);
                }
                self.graph.permute(x.id, &order)
            }
            "flip" => self.axes(&shape, &rest[0])?.into_iter().fold(x.id, |id, axis| self.graph.flip(id, axis)),
            "check_indices" => {
                let ignore =
                    (!matches!(rest[1], Value::None)).then(|| self.constant(&rest[1], "`ignore_index`")).transpose()?;
                let (indices, bound) = (self.indices(&x.into())?, self.length(&rest[0], "the number of classes")?);
                return Ok(self.checked(indices, &bound, ignore));
            }
            _ => return self.along_axis(name, x, self.axis(&shape, &rest[0], 0)?, &rest[1..]),
        };
        Ok(Tensor { id, ..x })
    }

    /// The builtins whose second parameter is an axis.
    fn along_axis(&mut self, name: &str, x: Tensor, axis: usize, rest: &[Value]) -> Outcome<Tensor> {
        let shape = self.shape(x);
        let id = match (name, rest) {
            ("narrow", [Value::Int(start), length]) => {
                let (start, length) = (self.counted(start, &shape[axis]), self.length(length, "the length")?);
                let reason = || format!("a slice of axis {axis} of {shape:?}");
                if !self.require(&Dim::ZERO, &start, &reason)
                    || !self.require(&(&start + &length), &shape[axis], &reason)
                {
                    refuse!(self, "{length} elements from {start} on do not fit axis {axis} of {shape:?}");
                }
                self.graph.slice(x.id, axis, start, 1, length)
            }
            ("narrow", [Value::Tensor(start), length]) => {
                let length = self.length(length, "the length")?;
                return self.window(x, axis, *start, length);
            }
            ("slice", [start, end, step]) => {
                let step = self.positive(step, "the step")?;
                let (start, length) = self.range_within(&shape, axis, sizes(start).first(), sizes(end).first())?;
                self.graph.slice(x.id, axis, start, step, length.div_ceil(&step.into()))
            }
            ("spread", [Value::Int(start), step, Value::Int(length)]) => {
                let step = self.positive(step, "the step")?;
                let (reason, end) = (|| format!("the padding of {shape:?}"), start + (&shape[axis] - 1) * step + 1);
                if !self.require(&Dim::ZERO, start, &reason) || !self.require(&end, length, &reason) {
                    refuse!(self, "the padding of {shape:?} cannot be negative");
                }
                self.graph.pad(x.id, axis, start.clone(), step, length.clone())
            }
            ("windows", [size, step, dilation]) => {
                let size = self.positive(size, "a window's size")?;
                let (step, dilation) = (self.positive(step, "the stride")?, self.positive(dilation, "the dilation")?);
                let reach = Dim::constant(size - 1) * dilation + 1;
                if !self.require(&reach, &shape[axis], &|| format!("a window to fit in {}", shape[axis])) {
                    refuse!(self, "a window that spans {reach} does not fit in {} elements", shape[axis]);
                }
                let count = (&shape[axis] - reach).div_floor(&step.into()) + 1;
                self.graph.windows(x.id, axis, count, size, step, dilation)
            }
            ("index_select" | "take_unchecked", [indices]) => {
                let mut indices = self.indices(indices)?;
                if name == "index_select" {
                    indices = self.checked(indices, &shape[axis], None);
                    if self.rank(indices) == 0 {
                        indices = self.reshaped(indices, &[Dim::ONE]);
                    }
                }
                return self.take(x, axis, indices);
            }
            ("gather" | "gather_unchecked", [indices]) => {
                let mut indices = self.indices(indices)?;
                let source = self.cropped(x, indices, Some(axis))?;
                if name == "gather" {
                    indices = self.checked(indices, &shape[axis], None);
                }
                self.graph.gather(source.id, indices.id, axis)
            }
            ("scatter" | "scatter_add" | "scatter_max" | "index_add", [indices, source]) => {
                return self.scatter(name, x, axis, indices, source);
            }
            _ => unreachable!("the library declares `{name}` without a body, but it is no builtin"),
        };
        Ok(Tensor { id, ..x })
    }

    /// The corner of `x` that `indices` covers, along every axis but one.
    fn cropped(&mut self, mut x: Tensor, indices: Tensor, except: Option<usize>) -> Outcome<Tensor> {
        let (shape, wanted) = (self.shape(x), self.shape(indices));
        let reason = || format!("indices of shape {wanted:?} into {shape:?}");
        if shape.len() != wanted.len() {
            refuse!(self, "indices of shape {wanted:?} must have as many axes as {shape:?}");
        }
        for axis in (0..shape.len()).filter(|&axis| Some(axis) != except && shape[axis] != wanted[axis]) {
            if !self.require(&wanted[axis], &shape[axis], &reason) {
                refuse!(self, "indices of shape {wanted:?} reach beyond {shape:?} along axis {axis}");
            }
            x.id = self.graph.slice(x.id, axis, Dim::ZERO, 1, wanted[axis].clone());
        }
        Ok(x)
    }

    fn scatter(&mut self, name: &str, x: Tensor, axis: usize, indices: &Value, source: &Value) -> Outcome<Tensor> {
        let (shape, indices) = (self.shape(x), self.indices(indices)?);
        let indices = self.checked(indices, &shape[axis], None);
        let [x, source] = self.alike(&[x.into(), source.clone()])?[..] else { unreachable!("two were given") };
        let (combine, verb) = match name {
            "scatter" => (Combine::Replace, "written"),
            "scatter_max" => (Combine::Max, "compared"),
            _ => (Combine::Add, "added"),
        };
        if x.dtype == tensor_abi::DType::Bool && combine != Combine::Replace {
            refuse!(self, "`bool` cannot be {verb}; convert with `as`");
        }
        let (part, indices, source) = if name == "index_add" {
            if self.rank(indices) > 1 {
                refuse!(self, "the indices must have one axis, but are {}", self.describe(&indices.into()));
            }
            let spread = self.spread_along(indices, &shape, axis);
            (x, spread, self.stretched(source, &self.graph.shape(spread), "add", "in place of")?)
        } else {
            let source = match self.rank(source) {
                0 => self.stretched(source, &self.shape(indices), "put", "at")?,
                _ => self.cropped(source, indices, None)?,
            };
            (self.cropped(x, indices, Some(axis))?, indices.id, source)
        };
        let mut id = self.graph.scatter(combine, part.id, indices, source.id, axis);
        if part.id != x.id {
            id = self.graph.add_like(Op::Update { starts: vec![Dim::ZERO; shape.len()] }, &[x.id, id]);
        }
        Ok(Tensor { id, ..x })
    }

    fn reshape(&mut self, x: Tensor, mut wanted: Vec<Dim>) -> Outcome<Id> {
        self.admit_shape(&wanted)?;
        let (shape, count, written) = (self.shape(x), self.graph[x.id].count(), wanted.clone());
        if let Some(open) = wanted.iter().position(|dim| dim.is(-1)) {
            wanted.remove(open);
            let rest = Dim::product(&wanted);
            if wanted.iter().any(|dim| dim.is(-1) || dim.is(0)) {
                refuse!(self, "the -1 in {written:?} could be anything; give its size");
            } else if count.as_const().and(rest.as_const()).is_some() && count.div_exact(&rest).is_none() {
                refuse!(self, "{shape:?} has {count} elements, which is no multiple of the {rest} in {written:?}");
            }
            wanted.insert(open, count.div_floor(&rest));
        }
        let wanted = self.extents(wanted)?;
        let total = Dim::product(&wanted);
        let emptied = always_differ(&count, &total) && !count.is(0) && !total.is(0);
        // Dimensions that both shapes have are left out of the condition, which is then about those that change.
        let (mut before, mut after) = (shape.to_vec(), wanted.clone());
        before.retain(|dim| {
            dim.is(0) || after.iter().position(|other| other == dim).map(|at| after.remove(at)).is_none()
        });
        if emptied
            || count != total
                && !self.require_equal(&Dim::product(&before), &Dim::product(&after), &|| {
                    format!("{shape:?} to become {wanted:?}")
                })
        {
            refuse!(self, "{shape:?} has {count} elements, but {wanted:?} has {total}");
        }
        Ok(self.graph.reshape(x.id, wanted))
    }

    fn flatten(&mut self, x: Tensor, range: &[Value]) -> Outcome<Id> {
        let mut shape = if self.rank(x) == 0 { vec![Dim::ONE] } else { self.shape(x).to_vec() };
        let (start, end) = (self.axis(&shape, &range[0], 0)?, self.axis(&shape, &range[1], 0)?);
        if start > end {
            refuse!(self, "the first axis, {start}, comes after the last, {end}, of {shape:?}");
        }
        let merged = Dim::product(&shape[start..=end]);
        shape.splice(start..=end, [merged]);
        Ok(self.graph.reshape(x.id, shape))
    }

    fn expand(&mut self, x: Tensor, mut wanted: Vec<Dim>) -> Outcome<Id> {
        for (wanted, own) in wanted.iter_mut().rev().zip(self.shape(x).iter().rev()).filter(|(wanted, _)| wanted.is(-1))
        {
            *wanted = own.clone();
        }
        let wanted = self.extents(wanted)?;
        let id = self.stretched(x, &wanted, "expand", "to")?.id;
        Ok(if id == x.id { self.graph.add_like(Op::Reshape, &[id]) } else { id })
    }

    pub(super) fn cat(&mut self, list: &Value, axis: &Value) -> Outcome<Tensor> {
        let parts = self.alike(list.sequence().unwrap_or_default())?;
        let Some(&first) = parts.first() else { refuse!(self, "there are no tensors to join") };
        let shape = self.shape(first);
        let axis = self.axis(&shape, axis, 0)?;
        let mut ids = Vec::new();
        for part in parts {
            let (own, mut wanted) = (self.shape(part), shape.to_vec());
            wanted[axis] = own.get(axis).cloned().unwrap_or(Dim::ONE);
            match self.with_shape(part, &wanted)? {
                Some(part) => ids.push(part.id),
                None => refuse!(self, "{shape:?} and {own:?} must agree on every axis but axis {axis}"),
            }
        }
        Ok(Tensor { id: self.graph.concat(&ids, axis), ..first })
    }
}
