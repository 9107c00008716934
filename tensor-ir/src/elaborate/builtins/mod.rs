//! The functions that the library declares without a body. Their arguments arrive checked against those declarations.

mod control;
mod einsum;
mod print;
mod products;
mod routines;
mod shapes;
mod transformations;

use tensor_abi::DType;

use super::constants::fold_map;
use super::elaborator::{Elaborator, Outcome};
use super::places::Evaluated;
use super::value::{Kind, Tensor, Value};
use crate::dim::Dim;
use crate::graph::{MapOp, Op, ReduceOp};
use crate::syntax::Lint;
use crate::syntax::tree::Binary;

impl Elaborator<'_> {
    pub(super) fn builtin(&mut self, name: &str, arguments: Vec<Evaluated>) -> Outcome<Evaluated> {
        match name {
            "leaves" | "all_leaves" => return self.zip_leaves(&arguments[0], name == "leaves"),
            "paths" => return self.paths(&arguments[0]).map(Evaluated::from),
            "next_key" => return self.next_key(&arguments[0]).map(Evaluated::from),
            "warn_of_rounding" => {
                if let Value::Tensor(Tensor { dtype, .. }) = arguments[0].value
                    && dtype.is_half()
                    && self.is_argument(&arguments[0].home)
                {
                    let cure = "give the optimizer master weights, as in `AdamW<Model, MASTER = true>`";
                    self.warn(
                        Lint::LostUpdates,
                        format!("weights of {dtype} lose each step that is small beside them; {cure}"),
                    );
                }
                return Ok(Value::unit().into());
            }
            "warn_of_broadcast" => {
                self.check_loss(&arguments[0].value, &arguments[1].value);
                return Ok(Value::unit().into());
            }
            "is_argument" => return Ok(Value::Bool(self.is_argument(&arguments[0].home)).into()),
            _ => {}
        }
        let values: Vec<Value> = arguments.into_iter().map(|argument| argument.value).collect();
        let result = match name {
            "size" | "shape" | "rank" | "numel" => self.measure(name, &values)?,
            "axis_of" => Value::int(self.axis(&self.shape_of(&values[0]), &values[1], 0)? as i64),
            "is_float" => Value::Bool(self.common_type(&values)?.is_float()),
            "is_half" => Value::Bool(self.common_type(&values)?.is_half()),
            "is_bool" => Value::Bool(self.common_type(&values)? == DType::Bool),
            "element_bytes" => Value::int(self.common_type(&values)?.size() as i64),
            "is_list" => Value::Bool(values[0].sequence().is_some()),
            "is_closure" => Value::Bool(matches!(values[0], Value::Callable(_))),
            "is_known" => Value::Bool(values[0].known().is_some()),
            "pow" => self.pow(&values)?,
            "while_loop" => self.loop_on_data(&values)?,
            "cond" => self.cond(&values[0], &values[1], &values[2])?,
            "checkpoint" => self.checkpoint(&values[0])?,
            "grad" | "vjp" | "jvp" | "with_grad" | "detach" | "vmap" | "scan" | "map_leaves" | "print" => {
                self.transformation(name, &values)?
            }
            _ if let Some(op) = map_named(name) => match fold_map(op, &values) {
                Some(constant) => constant,
                None => self.elementwise(op, &self.as_floats(op, values), name)?.into(),
            },
            _ => {
                let tensor = self.tensor_builtin(name, &values)?;
                self.admit_shape(&self.shape(tensor))?;
                tensor.into()
            }
        };
        Ok(result.into())
    }

    fn paths(&mut self, tree: &Evaluated) -> Outcome<Value> {
        let mut named = Vec::new();
        self.type_of(&tree.value)?;
        self.spend(tree.value.bulk().0)?;
        self.named_leaves(tree, "", true, &mut named);
        self.group(Kind::Array, named.into_iter().map(|(path, _)| Value::Text(path.into())).collect())
    }

    fn tensor_builtin(&mut self, name: &str, values: &[Value]) -> Outcome<Tensor> {
        match name {
            "select" => return self.select(&values[0], &values[1..]),
            "full" => return self.full(&values[0], &values[1]),
            "iota" => {
                let length = self.length(&values[0], "the length")?;
                return Ok(Tensor { id: self.graph.iota(length), dtype: DType::I64 });
            }
            "cat" => return self.cat(&values[0], &values[1]),
            "matmul" | "linear" | "fused_attention" => return self.product(name, values),
            "einsum" => return self.einsum(&values[0], &values[1]),
            _ => {}
        }
        let (x, rest) = (self.tensor(&values[0])?, &values[1..]);
        match name {
            "sum" => self.reduce(ReduceOp::Sum, x, rest),
            "prod" => self.reduce(ReduceOp::Prod, x, rest),
            "max" => self.reduce(ReduceOp::Max, x, rest),
            "min" => self.reduce(ReduceOp::Min, x, rest),
            "cumsum" => {
                let (axis, x) = (self.axis(&self.shape(x), &rest[0], 0)?, self.countable(x));
                Ok(Tensor { id: self.graph.add_like(Op::Cumsum { axis }, &[x.id]), ..x })
            }
            "like" => {
                let dtype = self.common_type(rest)?;
                let same_nodes = dtype.is_float() && x.dtype.is_float();
                Ok(if same_nodes { Tensor { dtype, ..x } } else { self.cast_tensor(x, dtype) })
            }
            _ => self.rearrange(name, x, rest),
        }
    }

    /// A size is a float to the functions that take only floats.
    fn as_floats(&self, op: MapOp, values: Vec<Value>) -> Vec<Value> {
        match &values[..] {
            [size @ Value::Int(_)] if op.arity() == 1 => size.number().map(Value::Float).into_iter().collect(),
            _ => values,
        }
    }

    fn pow(&mut self, operands: &[Value]) -> Outcome<Value> {
        let (base, dtype) = (&operands[0], self.common_type(operands)?);
        let exponent = operands[1].known().filter(|_| dtype.is_float() || matches!(operands[1], Value::Int(_)));
        let whole = exponent.filter(|n| n.fract() == 0.0 && *n >= 0.0 && (dtype.is_integer() || *n <= 4.0));
        if let Some(folded) = fold_map(MapOp::Pow, operands).filter(|_| whole.is_none() || dtype.is_float()) {
            return Ok(folded);
        }
        let root = |this: &mut Self| this.elementwise(MapOp::Sqrt, &operands[..1], "pow").map(Value::Tensor);
        match (whole.map(|n| n as u64), exponent) {
            (Some(0), _) if let Value::Tensor(base) = base => {
                let ones = self.filled(&Value::int(1), dtype, &self.shape(*base))?;
                ones.map_or_else(|| refuse!(self, "`pow` takes numbers, not {dtype}"), |ones| Ok(ones.into()))
            }
            (Some(0), _) => Ok(Value::int(1)),
            (Some(whole), _) => {
                let mut power = self.copied(base)?;
                for bit in (0..whole.ilog2()).rev() {
                    power = self.binary(Binary::Mul, power.clone(), power)?;
                    if whole >> bit & 1 == 1 {
                        power = self.binary(Binary::Mul, power, base.clone())?;
                    }
                }
                Ok(power)
            }
            (_, Some(..0.0)) if dtype.is_integer() => {
                refuse!(self, "integers take no negative power; convert with `as f32`")
            }
            (_, Some(0.5)) => root(self),
            (_, Some(-0.5)) => root(self).and_then(|root| self.binary(Binary::Div, Value::float(1.0), root)),
            (_, Some(-1.0)) => self.binary(Binary::Div, Value::float(1.0), base.clone()),
            _ => self.elementwise(MapOp::Pow, operands, "pow").map(Value::Tensor),
        }
    }

    /// `bool` counts as `i64`.
    fn countable(&mut self, x: Tensor) -> Tensor {
        if x.dtype == DType::Bool { self.cast_tensor(x, DType::I64) } else { x }
    }

    fn reduce(&mut self, op: ReduceOp, x: Tensor, options: &[Value]) -> Outcome<Tensor> {
        let shape = self.shape(x);
        let (axes, keep) = (self.axes(&shape, &options[0])?, self.decided(&options[1])?);
        let logical = x.dtype == DType::Bool && matches!(op, ReduceOp::Max | ReduceOp::Min);
        let x = if logical { self.cast_tensor(x, DType::F32) } else { self.countable(x) };
        let id = if axes.is_empty() {
            self.graph.add_like(Op::Reshape, &[x.id])
        } else {
            self.graph.reduce(op, x.id, &axes)
        };
        let mut result = Tensor { id, ..x };
        if !keep {
            let kept: Vec<Dim> =
                (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis].clone()).collect();
            result = self.reshaped(result, &kept);
        }
        // Over no elements the extremes are infinite, which makes `any` false and `all` true.
        if logical { self.elementwise(MapOp::Lt, &[Value::float(0.0), result.into()], "<") } else { Ok(result) }
    }
}

fn map_named(name: &str) -> Option<MapOp> {
    Some(match name {
        "abs" => MapOp::Abs,
        "floor" => MapOp::Floor,
        "ceil" => MapOp::Ceil,
        "round" => MapOp::Round,
        "sqrt" => MapOp::Sqrt,
        "exp" => MapOp::Exp,
        "expm1" => MapOp::Expm1,
        "log" => MapOp::Log,
        "log1p" => MapOp::Log1p,
        "sin" => MapOp::Sin,
        "cos" => MapOp::Cos,
        "tanh" => MapOp::Tanh,
        "erf" => MapOp::Erf,
        "maximum" => MapOp::Max,
        "minimum" => MapOp::Min,
        "hash" => MapOp::Hash,
        "uniform_at" => MapOp::Uniform,
        _ => return None,
    })
}
