//! Turns the nodes that compute with shapes into arithmetic on symbolic sizes.
//!
//! Constants are folded by the compiler's evaluator. It knows no symbols, so small tensors that hold some are folded here.

use tensor_ir::dim::Dim;
use tensor_ir::evaluate::Element;

use crate::builder::Builder;
use crate::error::Outcome;
use crate::limits;
use crate::node::Node;
use crate::operators::Operator;
use crate::sizes::{Relation, complexity};
use crate::types::{I32, I64, Type};
use crate::value::{Fraction, Known, Value, as_f64};

/// A size with more symbols than this is left to be computed at run time, since products of sums grow without bound.
const MAX_COMPLEXITY: usize = 32;

/// The node's outputs, if it reads symbolic sizes and they are known too.
pub fn fold(builder: &mut Builder, operator: &Operator, node: &Node<'_>) -> Outcome<Option<Vec<Value>>> {
    let inputs: Vec<&Value> = node.inputs.iter().flatten().collect();
    let is_symbolic = |value: &&Value| matches!(value.known, Some(Known::Sizes(_)));
    if !inputs.iter().any(is_symbolic) || inputs.iter().any(|value| value.known.is_none() || value.is_learnt) {
        return Ok(None);
    }
    // The inputs whose elements an operator only moves.
    let moved = match operator.name {
        "Gather" | "GatherElements" | "GatherND" | "Slice" | "Split" | "Reshape" | "Flatten" | "Squeeze" => vec![0],
        "Unsqueeze" | "Transpose" | "Expand" | "Tile" => vec![0],
        "Concat" => (0..node.inputs.len()).collect(),
        "Where" => vec![1, 2],
        "ScatterND" | "ScatterElements" if node.attributes.iter().all(|(name, _)| *name != "reduction") => vec![0, 2],
        _ => return Ok(compute(builder, node, &inputs)?.map(|output| vec![output])),
    };
    rearrange(builder, operator, node, &moved)
}

/// Runs the operator on the positions of the elements, which are constants, and then looks each one up.
fn rearrange(
    builder: &mut Builder,
    operator: &Operator,
    node: &Node<'_>,
    moved: &[usize],
) -> Outcome<Option<Vec<Value>>> {
    let (mut node, mut elements, ty) = (node.clone(), Vec::new(), node.input(moved[0])?.ty);
    for &at in moved {
        let input = node.input(at)?;
        let Some(own) = input.fractions().filter(|_| input.ty == ty) else { return Ok(None) };
        let positions = (elements.len()..elements.len() + own.len()).map(|at| Element::Int(at as i64)).collect();
        node.inputs[at] = Some(builder.literal(I64, input.shape.clone(), positions));
        elements.extend(own);
    }
    let mut outputs = Vec::new();
    for positions in operator.translate(builder, &node)? {
        let Some(found) = positions.numbers() else { return Ok(None) };
        let found = found.iter().map(|&at| elements[as_f64(at) as usize].clone()).collect();
        outputs.push(builder.fractions(ty, positions.shape.clone(), found));
    }
    Ok(Some(outputs))
}

fn compute(builder: &mut Builder, node: &Node<'_>, inputs: &[&Value]) -> Outcome<Option<Value>> {
    let (first, operator) = (inputs[0], node.operator());
    let Some(mut result) = first.fractions() else { return Ok(None) };
    let (mut ty, mut shape) = (first.ty, first.shape.clone());
    let floor = |each: &Fraction| Fraction::whole(each.top.div_floor(&each.bottom.into()));
    match (operator, inputs) {
        ("Cast", [_]) => match node.element("to", ty)? {
            to @ (I32 | I64) => {
                for each in result.iter().filter(|each| each.bottom != 1) {
                    builder.assume(&each.top, Relation::AtLeast, &Dim::ZERO);
                }
                (ty, result) = (to, result.iter().map(floor).collect());
            }
            to @ (Type::F32 | Type::F64) => ty = to,
            _ => return Ok(None),
        },
        ("Floor", [_]) => result = result.iter().map(floor).collect(),
        ("Ceil", [_]) => {
            result = result.iter().map(|each| Fraction::whole(each.top.div_ceil(&each.bottom.into()))).collect()
        }
        ("Neg", [_]) => result.iter_mut().for_each(|each| each.top = -&each.top),
        ("Abs" | "Relu", [_]) if result.iter().all(|each| each.top.is_non_negative()) => {}
        ("ReduceProd" | "ReduceSum", _) if first.rank() == 1 && !node.flag("noop_with_empty_axes", false)? => {
            let (operator, start) = if operator == "ReduceProd" { ("Mul", 1) } else { ("Add", 0) };
            let total =
                result.iter().try_fold(Fraction::whole(start.into()), |a, b| combine(builder, operator, ty, &a, b));
            let Some(total) = total else { return Ok(None) };
            (result, shape) = (vec![total], if node.flag("keepdims", true)? { vec![Dim::ONE] } else { Vec::new() });
        }
        (_, [a, b]) if a.ty == b.ty => {
            shape = builder.common_shape(&a.shape, &b.shape).unwrap_or_default();
            let Some(right) = b.fractions() else { return Ok(None) };
            let count = crate::value::count(&shape).unwrap_or_default();
            // Each operand must be one number, or as many as the result has.
            if [result.len(), right.len()].iter().any(|&own| own != 1 && own != count) {
                return Ok(None);
            }
            let pairs = result.iter().cycle().zip(right.iter().cycle()).take(count);
            let Some(all) = pairs.map(|(a, b)| combine(builder, operator, ty, a, b)).collect() else { return Ok(None) };
            result = all;
            if matches!(operator, "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual") {
                ty = Type::Bool;
            }
        }
        _ => return Ok(None),
    }
    Ok(Some(builder.fractions(ty, shape, result)))
}

/// `None` if it is no such operator, or if the result is not known.
fn combine(builder: &mut Builder, operator: &str, ty: Type, a: &Fraction, b: &Fraction) -> Option<Fraction> {
    // Over one denominator.
    let (left, right, bottom) = (&a.top * b.bottom, &b.top * a.bottom, a.bottom * b.bottom);
    let is_huge = |dim: &Dim| dim.as_const().is_some_and(|known| known > limits::SIZE);
    let (top, bottom) = match operator {
        "Min" if is_huge(&right) => (left, bottom),
        _ if !is_modest(&left) || !is_modest(&right) => return None,
        "Add" => (left + right, bottom),
        "Sub" => (left - right, bottom),
        "Mul" => (&a.top * &b.top, bottom),
        "Min" => (builder.lesser(&left, &right), bottom),
        "Max" => (builder.greater(&left, &right), bottom),
        "Div" if ty.is_float() => match left.div_exact(&right) {
            Some(whole) => (whole, 1),
            None => (left, right.as_const().filter(|&divisor| divisor > 0)?),
        },
        "Div" | "Mod" if !ty.is_float() => (divide(builder, operator, &left, &right)?, 1),
        _ => (i64::from(compare(builder, operator, &left, &right)?).into(), 1),
    };
    let (top, bottom) = top.div_exact(&bottom.into()).map_or((top, bottom), |whole| (whole, 1));
    (is_modest(&top) && bottom <= Fraction::MAX_BOTTOM).then_some(Fraction { top, bottom })
}

/// Whether the language can hold it. One that has overflowed cannot even be proved equal to itself.
fn is_modest(dim: &Dim) -> bool {
    let mut numbers = dim.terms().iter().map(|term| term.coefficient).chain([dim.constant_term()]);
    (-dim + dim).is(0)
        && complexity(dim) <= MAX_COMPLEXITY
        && numbers.all(|number| number.unsigned_abs() <= limits::SIZE as u64)
}

/// Sizes round down and ONNX's integers round toward zero, which agree unless one is negative.
fn divide(builder: &mut Builder, operator: &str, a: &Dim, b: &Dim) -> Option<Dim> {
    if b.as_const().is_some_and(|known| known <= 0) || (-a).is_non_negative() && !a.is(0) {
        return None;
    }
    for side in [a, b].into_iter().filter(|side| !side.is_non_negative()) {
        builder.assume(side, Relation::AtLeast, &Dim::ZERO);
    }
    Some(if operator == "Div" { a.div_floor(b) } else { a.remainder(b) })
}

fn compare(builder: &mut Builder, operator: &str, a: &Dim, b: &Dim) -> Option<bool> {
    let mut at_most = |a: &Dim, b: &Dim| {
        if builder.is_at_most(a, b) { Some(true) } else { builder.is_at_most(&(b + 1), a).then_some(false) }
    };
    match operator {
        "LessOrEqual" => at_most(a, b),
        "GreaterOrEqual" => at_most(b, a),
        "Less" => at_most(&(a + 1), b),
        "Greater" => at_most(&(b + 1), a),
        "Equal" if a == b => Some(true),
        // Exporters compare a shape with -1 before they expand to it.
        "Equal" if b.is(-1) && a.as_const().is_none() && !a.is_non_negative() => {
            builder.assume(a, Relation::AtLeast, &Dim::ZERO);
            Some(false)
        }
        "Equal" => (builder.is_at_most(&(a + 1), b) || builder.is_at_most(&(b + 1), a)).then_some(false),
        _ => None,
    }
}
