//! Element-wise operators on tensors: element types, casts and broadcasting.

use std::sync::Arc;

use tensor_abi::{DType, Repr};

use super::elaborator::{Elaborator, Outcome};
use super::value::{Tensor, Value, computed};
use super::{Arithmetic, Number};
use crate::dim::Dim;
use crate::graph::{Id, MapOp, Op, Scalar, Shape};
use crate::syntax::tree::{Binary, Name};

impl<'m> Elaborator<'m> {
    /// The type that a value takes when it stands alone. An array of numbers is a tensor of them.
    pub(super) fn own_type(value: &Value) -> Option<DType> {
        match value {
            Value::Tensor(tensor) => Some(tensor.dtype),
            Value::Int(_) => Some(DType::I64),
            Value::Float(_) => Some(DType::F32),
            Value::Bool(_) => Some(DType::Bool),
            _ => {
                let parts = value.sequence().filter(|_| value.is_array())?;
                let types: Option<Vec<DType>> = parts.iter().map(Self::own_type).collect();
                types.filter(|_| super::trees::leaves(value).is_empty())?.into_iter().min()
            }
        }
    }

    pub(super) fn try_tensor(&mut self, value: &Value) -> Outcome<Option<Tensor>> {
        Self::own_type(value).map_or(Ok(None), |dtype| self.try_element(value, dtype, false))
    }

    pub(super) fn tensor(&mut self, value: &Value) -> Outcome<Tensor> {
        match self.try_tensor(value)? {
            Some(tensor) => Ok(tensor),
            None => self.not_a_tensor(value),
        }
    }

    fn not_a_tensor(&self, value: &Value) -> Outcome<Tensor> {
        let hint = match self.weights(value) {
            Some(_) => "; quantised weights serve in `linear` and are indexed by rows, and `as f32` expands them",
            None => "",
        };
        refuse!(self, "expected a tensor, found {}{hint}", self.describe(value))
    }

    /// The value as a tensor of `dtype`, if that needs no `as`.
    pub(super) fn try_element(&mut self, value: &Value, dtype: DType, stored: bool) -> Outcome<Option<Tensor>> {
        let tensor = match value {
            Value::Tensor(tensor) if tensor.dtype == dtype && !stored => return Ok(Some(*tensor)),
            Value::Tensor(tensor) if computed(tensor.dtype) == computed(dtype) => Tensor { dtype, ..*tensor },
            _ if value.is_scalar() => match self.filled(value, dtype, &[])? {
                Some(tensor) => tensor,
                None => return Ok(None),
            },
            _ if value.sequence().is_some() && Self::own_type(value).is_some() => {
                let mut rows: Vec<Id> = Vec::new();
                for part in value.sequence().unwrap_or_default() {
                    let Some(row) = self.try_element(part, dtype, false)? else { return Ok(None) };
                    let shape: Shape = [Dim::ONE].iter().chain(self.shape(row).iter()).cloned().collect();
                    if rows.first().is_some_and(|&first| self.graph[first].shape != shape) {
                        refuse!(self, "the rows of {} differ in length", self.describe(value));
                    }
                    self.admit_shape(&shape)?;
                    rows.push(self.graph.reshape(row.id, shape));
                }
                Tensor { id: self.graph.concat(&rows, 0), dtype }
            }
            _ => return Ok(None),
        };
        Ok(Some(self.rounded(tensor)))
    }

    pub(super) fn converted(&mut self, value: Value, dtype: DType, stored: bool) -> Outcome<Tensor> {
        match self.try_element(&value, dtype, stored)? {
            Some(tensor) => Ok(tensor),
            None => {
                refuse!(self, "expected a tensor of {dtype}, found {}; convert it with `as`", self.describe(&value))
            }
        }
    }

    fn require_fit(&mut self, size: &Dim, dtype: DType) -> Outcome<()> {
        let (least, most): (i64, i64) = match dtype.repr() {
            Repr::I8 => (i8::MIN.into(), i8::MAX.into()),
            Repr::U8 => (0, u8::MAX.into()),
            Repr::I32 => (i32::MIN.into(), i32::MAX.into()),
            Repr::I64 | Repr::F32 | Repr::F16 | Repr::BF16 | Repr::Bool => return Ok(()),
        };
        let reason = || format!("it to fit in `{dtype}`");
        if !self.require(&least.into(), size, &reason) || !self.require(size, &most.into(), &reason) {
            refuse!(self, "{size} does not fit in `{dtype}`");
        }
        Ok(())
    }

    /// A constant in every element, if it can take this type.
    pub(super) fn filled(&mut self, value: &Value, dtype: DType, shape: &[Dim]) -> Outcome<Option<Tensor>> {
        let node = computed(dtype);
        let id = match value {
            Value::Bool(flag) if dtype == DType::Bool => self.graph.constant(Scalar::Bool(*flag), node, shape),
            Value::Int(dim) if dtype.is_integer() => match dim.as_const().map(Scalar::Int) {
                Some(known) if known.cast(dtype) != known => refuse!(self, "{known} does not fit in `{dtype}`"),
                Some(known) => self.graph.constant(known, node, shape),
                None => {
                    self.require_fit(dim, dtype)?;
                    let size = self.graph.size(dim.clone());
                    let size = self.cast_node(size, node);
                    self.graph.broadcast(size, shape)
                }
            },
            _ if let Some(number) = value.number().filter(|_| dtype.is_float()) => match number {
                Number::Value(known) => self.graph.constant(Scalar::Float(known as f32), node, shape),
                _ => {
                    let scalar = self.number_node(&number);
                    self.graph.broadcast(scalar, shape)
                }
            },
            _ => return Ok(None),
        };
        Ok(Some(Tensor { id, dtype }))
    }

    fn number_node(&mut self, number: &Number) -> Id {
        match number {
            Number::Value(value) => self.graph.constant(Scalar::Float(*value as f32), DType::F32, []),
            Number::Size(dim) => {
                let size = self.graph.size(dim.clone());
                self.cast_node(size, DType::F32)
            }
            Number::Binary(Arithmetic::Pow, base, half) if **half == Number::Value(0.5) => {
                let base = self.number_node(base);
                self.graph.map(MapOp::Sqrt, &[base])
            }
            Number::Binary(op, a, b) => {
                let operands = [self.number_node(a), self.number_node(b)];
                self.graph.map([MapOp::Add, MapOp::Sub, MapOp::Mul, MapOp::Div, MapOp::Pow][*op as usize], &operands)
            }
        }
    }

    pub(super) fn cast_node(&mut self, id: Id, to: DType) -> Id {
        if self.graph[id].dtype == to { id } else { self.graph.map(MapOp::Cast(to), &[id]) }
    }

    /// The node that holds the tensor as it is stored: for a 16-bit float, one of that type.
    pub(super) fn stored(&mut self, tensor: Tensor) -> Id {
        self.widened_from(tensor).unwrap_or_else(|| self.cast_node(tensor.id, tensor.dtype))
    }

    fn widened_from(&self, tensor: Tensor) -> Option<Id> {
        let node = &self.graph[tensor.id];
        (node.op == Op::Map(MapOp::Cast(DType::F32)) && self.graph[node.inputs[0]].dtype == tensor.dtype)
            .then(|| node.inputs[0])
    }

    /// Drops the precision that a 16-bit float has no room for.
    pub(super) fn rounded(&mut self, tensor: Tensor) -> Tensor {
        if !tensor.dtype.is_half() || self.widened_from(tensor).is_some() {
            return tensor;
        }
        let narrow = self.cast_node(tensor.id, tensor.dtype);
        Tensor { id: self.cast_node(narrow, DType::F32), ..tensor }
    }

    pub(super) fn cast(&mut self, value: Value, to: &'m Name) -> Outcome<Value> {
        let is_size = matches!(&*to.text, "usize" | "isize");
        let dtype = if is_size { DType::I64 } else { self.element(to)? };
        Ok(match (&value, dtype) {
            (Value::Int(_), DType::I64) | (Value::Float(_), DType::F32) | (Value::Bool(_), DType::Bool) => value,
            (Value::Int(dim), DType::F32) => Value::Float(Number::size(dim.clone())),
            (Value::Bool(flag), DType::I64) => Value::int(i64::from(*flag)),
            (Value::Bool(flag), DType::F32) => Value::float(f64::from(*flag)),
            (Value::Float(Number::Value(known)), DType::I64) => {
                let whole = *known as f32 as i64;
                Value::int(if *to.text == *"usize" { whole.max(0) } else { whole })
            }
            _ if is_size => {
                let found = self.describe(&value);
                refuse!(self, "{found} cannot become a size: a size is known before any tensor is read")
            }
            _ if let Some(weights) = self.weights(&value) => {
                let values = self.dequantized(&weights)?;
                self.cast_tensor(values, dtype).into()
            }
            (Value::Group(_), _) if !super::trees::leaves(&value).is_empty() => self.cast_tree(&value, dtype)?,
            _ => {
                let tensor = self.tensor(&value)?;
                self.cast_tensor(tensor, dtype).into()
            }
        })
    }

    pub(super) fn cast_tensor(&mut self, tensor: Tensor, dtype: DType) -> Tensor {
        let id = match self.cast_node(tensor.id, computed(dtype)) {
            // A new node keeps the gradients of the two types apart.
            same if same == tensor.id && tensor.dtype != dtype => self.graph.add_like(Op::Reshape, &[same]),
            id => id,
        };
        self.rounded(Tensor { id, dtype })
    }

    /// The type in which operands meet.
    pub(super) fn common_type(&self, operands: &[Value]) -> Outcome<DType> {
        let mut common: Option<Tensor> = None;
        for operand in operands {
            let Value::Tensor(tensor) = *operand else { continue };
            common = Some(match common {
                None => tensor,
                Some(first) if first.dtype == tensor.dtype => first,
                Some(first) if first.dtype == DType::F32 && tensor.dtype.is_half() => first,
                Some(first) if first.dtype.is_half() && tensor.dtype == DType::F32 => tensor,
                Some(first) => {
                    let (a, b) = (self.describe(&first.into()), self.describe(operand));
                    refuse!(self, "{a} and {b} have different element types; convert one with `as`")
                }
            });
        }
        Ok(common
            .map(|tensor| tensor.dtype)
            .or_else(|| operands.iter().filter_map(Self::own_type).min())
            .unwrap_or(DType::F32))
    }

    /// The operands as tensors of one type, each with its own shape.
    pub(super) fn alike(&mut self, operands: &[Value]) -> Outcome<Vec<Tensor>> {
        let dtype = self.common_type(operands)?;
        operands.iter().map(|operand| self.operand_of(operand, dtype, &[])).collect()
    }

    /// A constant takes `shape`; a tensor keeps its own.
    fn operand_of(&mut self, operand: &Value, dtype: DType, shape: &[Dim]) -> Outcome<Tensor> {
        let tensor = match operand {
            Value::Tensor(tensor) => Some(Tensor { dtype, ..*tensor }),
            _ if operand.is_scalar() => self.filled(operand, dtype, shape)?,
            _ => self.try_element(operand, computed(dtype), false)?.map(|tensor| Tensor { dtype, ..tensor }),
        };
        match (tensor, Self::own_type(operand)) {
            (Some(tensor), _) => Ok(tensor),
            (_, Some(own)) => {
                let found = self.describe(operand);
                refuse!(self, "{found} ({own}) does not mix with a tensor of {dtype}; convert one with `as`")
            }
            _ => self.not_a_tensor(operand),
        }
    }

    /// The operands as nodes of one type and one shape, which is at least `shape`.
    pub(super) fn broadcast_together(&mut self, operands: &[Value], mut shape: Shape) -> Outcome<(Vec<Id>, DType)> {
        let dtype = self.common_type(operands)?;
        let mut tensors = Vec::with_capacity(operands.len());
        for operand in operands {
            let tensor = if operand.is_scalar() { None } else { Some(self.operand_of(operand, dtype, &[])?) };
            if let Some(tensor) = tensor {
                let own = self.shape(tensor);
                shape = if shape.is_empty() { own } else { self.common_shape(&shape, &own)? };
            }
            tensors.push(tensor);
        }
        let mut ids = Vec::with_capacity(operands.len());
        for (operand, tensor) in operands.iter().zip(tensors) {
            ids.push(match tensor {
                Some(tensor) => self.stretched(tensor, &shape, "broadcast", "to")?.id,
                None => self.operand_of(operand, dtype, &shape)?.id,
            });
        }
        Ok((ids, dtype))
    }

    /// `what` names the operator in a refusal.
    pub(super) fn elementwise(&mut self, op: MapOp, operands: &[Value], what: &str) -> Outcome<Tensor> {
        use MapOp::*;
        let (mut ids, dtype) = self.broadcast_together(operands, Arc::new([]))?;
        let op = match (op, dtype) {
            (Max, DType::Bool) => Or,
            (Min, DType::Bool) => And,
            (Floor | Ceil | Round, _) if dtype.is_integer() => return Ok(Tensor { id: ids[0], dtype }),
            _ => op,
        };
        let (allowed, wanted) = match op {
            Lt | Le | Eq | Ne => (true, ""),
            And | Or | Xor | Not => (!dtype.is_float(), "`bool` or integers"),
            Neg | Abs | Add | Sub | Mul | Div | Rem | Max | Min | Hash | Uniform => (dtype != DType::Bool, "numbers"),
            Floor | Ceil | Round | Sqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf | Pow => {
                (dtype.is_float(), "floats")
            }
            Cast(_) | Select | Fma => (dtype.is_float(), "floats"),
        };
        if !allowed {
            refuse!(self, "`{what}` takes {wanted}, not {dtype}; convert with `as`");
        } else if dtype == DType::Bool && op.is_comparison() {
            ids = ids.into_iter().map(|id| self.cast_node(id, DType::F32)).collect();
        } else if op.is_comparison() {
            // A literal must be rounded as the tensor was, or `x == 0.1` could never hold of a 16-bit float.
            for (id, _) in ids.iter_mut().zip(operands).filter(|(_, operand)| operand.is_number()) {
                *id = self.rounded(Tensor { id: *id, dtype }).id;
            }
        }
        Ok(Tensor { id: self.graph.map(op, &ids), dtype: op.result(dtype) })
    }

    pub(super) fn binary(&mut self, op: Binary, a: Value, b: Value) -> Outcome<Value> {
        if let Some(folded) = self.fold(op, &a, &b)? {
            return Ok(folded);
        }
        let is_arithmetic = matches!(op, Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Rem);
        if is_arithmetic && (self.is_tree(&a) || self.is_tree(&b)) {
            return self.tree_arithmetic(op, &a, &b);
        }
        let map = match op {
            Binary::Add => MapOp::Add,
            Binary::Sub => MapOp::Sub,
            Binary::Mul => MapOp::Mul,
            Binary::Div => MapOp::Div,
            Binary::Rem => MapOp::Rem,
            Binary::And | Binary::AndAlso => MapOp::And,
            Binary::Or | Binary::OrElse => MapOp::Or,
            Binary::Xor => MapOp::Xor,
            Binary::Lt | Binary::Gt => MapOp::Lt,
            Binary::Le | Binary::Ge => MapOp::Le,
            Binary::Eq => MapOp::Eq,
            Binary::Ne => MapOp::Ne,
            Binary::Shl | Binary::Shr => return self.shift(op, a, &b),
        };
        let operands = if matches!(op, Binary::Gt | Binary::Ge) { [b, a] } else { [a, b] };
        self.elementwise(map, &operands, op.symbol()).map(Value::Tensor)
    }

    /// A shift is a product, or a division that rounds down.
    fn shift(&mut self, op: Binary, value: Value, by: &Value) -> Outcome<Value> {
        let (bits, dtype) = (self.constant(by, "a shift")?, self.common_type(std::slice::from_ref(&value))?);
        let most = dtype.size() as i64 * 8 - if dtype == DType::U8 { 1 } else { 2 };
        if !dtype.is_integer() || !(0..=most).contains(&bits) {
            refuse!(self, "cannot shift {} by {bits} bits", self.describe(&value));
        }
        let power = Value::int(1 << bits);
        if op == Binary::Shl {
            return self.binary(Binary::Mul, value, power);
        }
        let low = self.binary(Binary::And, value.clone(), Value::int((1 << bits) - 1))?;
        let whole = self.binary(Binary::Sub, value, low)?;
        self.binary(Binary::Div, whole, power)
    }

    pub(super) fn negated(&mut self, value: Value) -> Outcome<Value> {
        if value.is_number() || self.is_tree(&value) {
            return self.binary(Binary::Mul, value, Value::int(-1));
        }
        self.elementwise(MapOp::Neg, &[value], "-").map(Value::Tensor)
    }

    pub(super) fn inverted(&mut self, value: Value) -> Outcome<Value> {
        match value {
            Value::Bool(flag) => Ok(Value::Bool(!flag)),
            Value::Int(_) => self.binary(Binary::Sub, Value::int(-1), value),
            _ => self.elementwise(MapOp::Not, &[value], "!").map(Value::Tensor),
        }
    }

    pub(super) fn select(&mut self, condition: &Value, branches: &[Value]) -> Outcome<Tensor> {
        let Some(condition) = self.try_element(condition, DType::Bool, false)? else {
            refuse!(self, "a condition must be `bool`, but is {}", self.describe(condition))
        };
        let (ids, dtype) = self.broadcast_together(branches, self.shape(condition))?;
        let condition = self.stretched(condition, &self.graph.shape(ids[0]), "broadcast", "to")?;
        Ok(Tensor { id: self.graph.map(MapOp::Select, &[condition.id, ids[0], ids[1]]), dtype })
    }
}
