//! Checks the invariants that every stage may assume of a [`Function`]. Nodes that no root needs are not looked at.
//!
//! - Each node stands after its inputs, and has the operands, type and shape that its [`Op`] describes. Sizes that a
//!   requirement may make equal are compared only where both are constants.
//! - No constant extent is negative, every size uses declared symbols only, and no constant view leaves its input.
//! - A 16-bit float is never computed with: only stored, moved and cast to or from `f32`.
//! - An operator with fields is read only through `Field`.
//! - A closure binds placeholders, and no placeholder reaches a root without passing through a node that binds it.
//! - A loop that counts its steps has an `i64` of rank 0 as its first carry, and changes it only if it runs forward.
//! - An argument's new value has the argument's type and shape, and only a `&mut` argument has one.

use std::collections::BTreeSet;

use tensor_abi::DType;

use crate::dim::{Atom, Dim};
use crate::graph::{Closure, Function, Graph, Id, MapOp, Node, Op, ScanParts, Steps};

/// Whether the compiler, and Cranelift after it, check what each of their passes gives. Tests turn this on.
pub const VERIFIES_PASSES: bool = cfg!(feature = "verify");

type Checked = Result<(), String>;

/// Names the first broken invariant, and the node that breaks it.
pub fn verify(function: &Function) -> Checked {
    let graph = &function.graph;
    require(function.roots().all(|root| root.index() < graph.len()), "a root is not in the graph")?;
    for id in graph.ids() {
        require(graph[id].inputs.iter().all(|&input| input < id), &format!("node {} stands before an input", id.0))?;
    }
    let live = graph.reachable(function.roots());
    let mut free: Vec<BTreeSet<Id>> = vec![BTreeSet::new(); graph.len()];
    for id in graph.ids().filter(|id| live[id.index()]) {
        let node = &graph[id];
        check_node(function, node).map_err(|fault| {
            let typed = |node: &Node| format!("{}{:?}", node.dtype, node.shape);
            let operands: Vec<String> = node.inputs.iter().map(|&input| typed(&graph[input])).collect();
            let (op, location) = (&node.op, &node.origin.location);
            format!("node {} at {location}, {op:?}({}) -> {}: {fault}", id.0, operands.join(", "), typed(node))
        })?;
        let bound = Closure::of(node).map_or(&[][..], |closure| closure.placeholders);
        let read = node.inputs.iter().flat_map(|input| &free[input.index()]).filter(|id| !bound.contains(id));
        free[id.index()] = read.copied().chain((node.op == Op::Placeholder).then_some(id)).collect();
    }
    for root in function.roots() {
        require(!graph[root].op.has_fields(), "a root is an operator with fields")?;
        if let Some(placeholder) = free[root.index()].first() {
            return Err(format!("node {} needs the placeholder {}, which nothing binds", root.0, placeholder.0));
        }
    }
    for input in &function.inputs {
        let fits = input.update.is_none_or(|new| input.mutable && has_type(&graph[new], input.dtype, &input.shape));
        require(fits, &format!("`{}` cannot take its new value", input.path))?;
    }
    Ok(())
}

fn require(holds: bool, fault: &str) -> Checked {
    if holds { Ok(()) } else { Err(fault.to_string()) }
}

fn has_type(node: &Node, dtype: DType, shape: &[Dim]) -> bool {
    node.dtype == dtype && *node.shape == *shape
}

fn alike(a: &Node, b: &Node) -> bool {
    has_type(a, b.dtype, &b.shape)
}

/// Whether the shapes have `axis` and differ nowhere else.
fn alike_beside(a: &Node, b: &Node, axis: usize) -> bool {
    let same = |other: usize| other == axis || a.shape[other] == b.shape[other];
    axis < a.shape.len() && a.shape.len() == b.shape.len() && (0..a.shape.len()).all(same)
}

fn may_be_non_negative(slack: &Dim) -> bool {
    slack.as_const().is_none_or(|slack| slack >= 0)
}

/// Whether `count` positions from `start`, `step` apart, may all lie in `0..length`.
fn may_fit(start: &Dim, step: i64, count: &Dim, length: &Dim) -> bool {
    let inside = |position: &Dim| may_be_non_negative(position) && may_be_non_negative(&(length - position - 1));
    count.as_const().is_none_or(|count| count == 0 || inside(start) && inside(&(start + (count - 1) * step)))
}

fn is_index(node: &Node) -> bool {
    matches!(node.dtype, DType::I32 | DType::I64)
}

fn is_number(dtype: DType) -> bool {
    dtype == DType::F32 || dtype.is_integer()
}

fn check_sizes(function: &Function, node: &Node) -> Checked {
    let declared = std::cell::Cell::new(true);
    let check = |dim: &Dim| {
        dim.visit(&mut |atom| match atom {
            Atom::Symbol(name) if function.symbols.iter().any(|symbol| symbol.name == *name) => {}
            Atom::Symbol(_) | Atom::Var(_) => declared.set(false),
            _ => {}
        });
        dim.clone()
    };
    node.op.map_dims(&check);
    for extent in node.shape.iter() {
        check(extent);
    }
    require(declared.get(), "a size uses a symbol that is not declared")?;
    require(node.shape.iter().all(may_be_non_negative), "an extent is negative")
}

fn check_node(function: &Function, y: &Node) -> Checked {
    check_sizes(function, y)?;
    let graph = &function.graph;
    let inputs: Vec<&Node> = y.inputs.iter().map(|&input| &graph[input]).collect();
    let reads_fields = matches!(y.op, Op::Field(_));
    require(inputs.iter().all(|x| x.op.has_fields() == reads_fields), "fields are read through `Field` alone")?;
    let moves = |x: &Node, axis: usize| x.dtype == y.dtype && alike_beside(x, y, axis);
    let rank = y.shape.len();
    let fits = match (&y.op, &inputs[..]) {
        (Op::Input(n), []) => function.inputs.get(*n).is_some_and(|input| has_type(y, input.dtype, &input.shape)),
        (Op::Placeholder, []) => true,
        (Op::Const(value), []) => !y.dtype.is_half() && value.cast(y.dtype) == *value,
        (Op::Size(_), []) => has_type(y, DType::I64, &[]),
        (Op::Iota, []) => y.dtype == DType::I64 && rank == 1,
        (&Op::Map(op), operands) => {
            operands.len() == op.arity() && operands.iter().all(|x| x.shape == y.shape) && map_types(op, operands, y)
        }
        (Op::Reduce { axes, .. }, [x]) => {
            let kept = |(axis, extent): (usize, &Dim)| if axes.contains(&axis) { Dim::ONE } else { extent.clone() };
            let shape: Vec<Dim> = x.shape.iter().enumerate().map(kept).collect();
            let valid = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < rank);
            valid && is_number(y.dtype) && has_type(y, x.dtype, &shape)
        }
        (&Op::Cumsum { axis }, [x]) => axis < rank && is_number(y.dtype) && alike(x, y),
        (Op::Reshape, [x]) => {
            x.dtype == y.dtype && x.count().as_const().zip(y.count().as_const()).is_none_or(|(a, b)| a == b)
        }
        (Op::Permute(order), [x]) => {
            let whole = order.len() == x.shape.len() && (0..order.len()).all(|axis| order.contains(&axis));
            whole && has_type(y, x.dtype, &order.iter().map(|&axis| x.shape[axis].clone()).collect::<Vec<_>>())
        }
        (Op::Expand, [x]) => {
            let stretches = x.shape.iter().zip(y.shape.iter()).all(|(from, to)| from == to || from.is(1));
            x.dtype == y.dtype && x.shape.len() == rank && stretches
        }
        (&Op::Slice { axis, ref start, step }, [x]) => {
            step != 0 && moves(x, axis) && may_fit(start, step, &y.shape[axis], &x.shape[axis])
        }
        (&Op::Windows { axis, step, dilation }, [x]) if axis + 1 < rank && x.shape.len() + 1 == rank => {
            let last = y.shape[axis + 1].as_const().map(|size| Dim::from((size - 1).max(0) * dilation));
            let others = x.shape[..axis] == y.shape[..axis] && x.shape[axis + 1..] == y.shape[axis + 2..];
            let inside = last.is_some_and(|last| may_fit(&last, step, &y.shape[axis], &x.shape[axis]));
            x.dtype == y.dtype && step > 0 && dilation > 0 && others && inside
        }
        (&Op::Pad { axis, ref start, step }, [x]) => {
            step > 0 && moves(x, axis) && may_fit(start, step, &x.shape[axis], &y.shape[axis])
        }
        (&Op::Concat { axis }, parts @ [_, ..]) => {
            parts.iter().all(|part| moves(part, axis))
                && parts.iter().fold(Dim::ZERO, |sum, part| sum + &part.shape[axis]) == y.shape[axis]
        }
        (Op::Update { starts }, [base, part]) if starts.len() == rank && part.shape.len() == rank => {
            let inside = (0..rank).all(|axis| may_fit(&starts[axis], 1, &part.shape[axis], &y.shape[axis]));
            alike(base, y) && part.dtype == y.dtype && inside
        }
        (Op::CheckIndices { .. }, [x]) => is_index(x) && alike(x, y),
        (&Op::Gather { axis }, [source, indices]) => {
            moves(source, axis) && is_index(indices) && indices.shape == y.shape
        }
        (&Op::Scatter { axis, combine }, [base, indices, source]) => {
            let indexed = is_index(indices) && indices.shape == source.shape;
            (is_number(y.dtype) || combine.reduction().is_none()) && alike(base, y) && moves(source, axis) && indexed
        }
        (Op::Matmul, [left, right]) if rank >= 2 && y.dtype == DType::F32 => {
            moves(left, rank - 1) && moves(right, rank - 2) && left.shape[rank - 1] == right.shape[rank - 2]
        }
        (Op::Call(callee), operands) => return callee.check(operands),
        (Op::Scan(options), _) if inputs.len() >= 3 * options.carries + 2 * options.sequences => {
            y.scan_parts().is_some_and(|parts| scan_operands(graph, parts))
        }
        (&Op::Field(field), [whole]) => field_type(graph, whole, field, y),
        (&Op::Checkpoint { results }, _) => results <= inputs.len(),
        (Op::Detach | Op::Barrier, [x]) => alike(x, y),
        (Op::Print(_) | Op::After, [token, x]) => {
            y.dtype == DType::I64 && alike(token, y) && x.shape.starts_with(&y.shape)
        }
        (Op::WithGrad, [x, dy, pairs @ ..]) if pairs.len() % 2 == 0 => {
            let (xs, dxs) = pairs.split_at(pairs.len() / 2);
            let matched = xs.iter().zip(dxs).all(|(x, dx)| x.shape == dx.shape);
            alike(x, y) && dy.op == Op::Placeholder && dy.shape == y.shape && matched
        }
        _ => false,
    };
    require(fits, "its operands and result do not fit the operator")
}

fn map_types(op: MapOp, operands: &[&Node], y: &Node) -> bool {
    use MapOp::*;
    let (condition, values) = operands.split_at(usize::from(op == Select));
    let dtype = values[0].dtype;
    let allowed = match op {
        Cast(to) => !(to.is_half() || dtype.is_half()) || to == DType::F32 || dtype == DType::F32,
        Sqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf | Pow | Floor | Ceil | Round => dtype == DType::F32,
        Neg | Abs | Add | Sub | Mul | Div | Rem | Max | Min | Fma => is_number(dtype),
        Not | And | Or | Xor => !dtype.is_float(),
        Hash | Uniform => dtype == DType::I64,
        Lt | Le | Eq | Ne | Select => !dtype.is_half(),
    };
    let uniform = values.iter().all(|x| x.dtype == dtype) && condition.iter().all(|x| x.dtype == DType::Bool);
    allowed && uniform && y.dtype == op.result(dtype)
}

fn is_stacked(stacked: &Node, step: &Node, length: &Dim) -> bool {
    stacked.dtype == step.dtype && stacked.shape.split_first() == Some((length, &step.shape))
}

fn scan_operands(graph: &Graph, parts: ScanParts<'_>) -> bool {
    let carried = |values: &[Id]| values.iter().zip(parts.carry).all(|(&a, &b)| alike(&graph[a], &graph[b]));
    let is_count = |&id: &Id| has_type(&graph[id], DType::I64, &[]) && (parts.keeps(0) || !parts.options.reverse);
    let counts = match parts.options.steps {
        Steps::All => true,
        Steps::Counted => parts.carry.first().is_some_and(is_count),
        Steps::Unbounded => parts.carry.first().is_some_and(is_count) && parts.xs.is_empty() && parts.ys.is_empty(),
    };
    counts
        && parts.carry.iter().chain(parts.x).all(|&id| graph[id].op == Op::Placeholder)
        && carried(parts.initial)
        && carried(parts.next)
        && parts.xs.iter().zip(parts.x).all(|(&xs, &x)| is_stacked(&graph[xs], &graph[x], &parts.options.length))
}

fn field_type(graph: &Graph, whole: &Node, field: usize, y: &Node) -> bool {
    let input = |position: usize| &graph[whole.inputs[position]];
    match (&whole.op, whole.scan_parts()) {
        (_, Some(parts)) if field < parts.carry.len() => alike(input(field), y),
        (_, Some(parts)) => parts
            .ys
            .get(field - parts.carry.len())
            .is_some_and(|&step| is_stacked(y, &graph[step], &parts.options.length)),
        (&Op::Checkpoint { results }, _) => field < results && alike(input(field), y),
        (Op::Call(callee), _) => {
            let results = callee.results(&graph.nodes(&whole.inputs));
            results.get(field).is_some_and(|(dtype, shape)| !dtype.is_half() && has_type(y, *dtype, shape))
        }
        _ => false,
    }
}
