//! Operators that work on each element alone, and broadcast their inputs.

use super::{Operator, Outputs, code, formula, one, test};
use crate::builder::Builder;
use crate::error::Outcome;
use crate::node::Node;
use crate::spelling::float;
use crate::types::Type;
use crate::value::Value;

pub const OPERATORS: &[Operator] = &[
    formula("Abs", "{0}.abs()"),
    formula("Acos", "{0}.acos()"),
    formula("Acosh", "acosh({0})"),
    formula("Add", "{0} + {1}"),
    formula("And", "{0} & {1}"),
    formula("Asin", "{0}.asin()"),
    formula("Asinh", "asinh({0})"),
    formula("Atan", "{0}.atan()"),
    formula("Atanh", "0.5 * ({0}.log1p() - (-{0}).log1p())"),
    formula("BitwiseAnd", "{0} & {1}"),
    formula("BitwiseNot", "!{0}"),
    formula("BitwiseOr", "{0} | {1}"),
    formula("BitwiseXor", "{0} ^ {1}"),
    formula("Ceil", "{0}.ceil()"),
    formula("Celu", "select({0} > 0.0, {0}, {alpha=1.0} * ({0} / {alpha=1.0}).expm1())"),
    formula("Cos", "{0}.cos()"),
    formula("Cosh", "{0}.cosh()"),
    formula("Div", "{0} / {1}"),
    formula("Elu", "{0}.elu({alpha=1.0})"),
    formula("Erf", "{0}.erf()"),
    formula("Exp", "{0}.exp()"),
    formula("Expm1", "{0}.expm1()"),
    formula("Floor", "{0}.floor()"),
    formula("HardSigmoid", "({alpha=0.2} * {0} + {beta=0.5}).clamp(0.0, 1.0)"),
    formula("HardSwish", "{0}.hardswish()"),
    formula("LeakyRelu", "{0}.leaky_relu({alpha=0.01})"),
    formula("Log", "{0}.log()"),
    formula("Mish", "{0}.mish()"),
    formula("Mul", "{0} * {1}"),
    formula("Neg", "-{0}"),
    formula("Not", "!{0}"),
    formula("Or", "{0} | {1}"),
    formula("PRelu", "select({0} < 0, {1} * {0}, {0})"),
    formula("Reciprocal", "{0}.reciprocal()"),
    formula("Relu", "{0}.relu()"),
    formula("Round", "{0}.round()"),
    formula("Selu", "{gamma=1.050701} * {0}.elu({alpha=1.6732632})"),
    formula("Shrink", "shrink({0} as f32, {lambd=0.5}, {bias=0.0})"),
    formula("Sigmoid", "{0}.sigmoid()"),
    formula("Sign", "select({0}.is_nan(), {0}, {0}.sign())"),
    formula("Sin", "{0}.sin()"),
    formula("Sinh", "{0}.sinh()"),
    formula("Softplus", "{0}.softplus()"),
    formula("Softsign", "{0} / (1.0 + {0}.abs())"),
    formula("Sqrt", "{0}.sqrt()"),
    formula("Sub", "{0} - {1}"),
    formula("SwiGLU", "{0} * ({alpha=1.0} * {0}).sigmoid() * {1}"),
    formula("Swish", "{0} * ({alpha=1.0} * {0}).sigmoid()"),
    formula("Tan", "{0}.tan()"),
    formula("Tanh", "{0}.tanh()"),
    formula("ThresholdedRelu", "select({0} > {alpha=1.0}, {0}, 0.0)"),
    formula("Xor", "{0} ^ {1}"),
    test("Equal", "{0} == {1}"),
    test("Greater", "{0} > {1}"),
    test("GreaterOrEqual", "{0} >= {1}"),
    test("IsNaN", "{0}.is_nan()"),
    test("Less", "{0} < {1}"),
    test("LessOrEqual", "{0} <= {1}"),
    code("BitCast", "to", bit_cast).limited("Only between integers"),
    code("BitShift", "direction", bit_shift),
    code("Cast", "to saturate round_mode", cast),
    code("CastLike", "saturate round_mode", |b, n| one(b.cast(&n.input(0)?, n.input(1)?.ty))),
    code("Clip", "min max", clip),
    code("Dropout", "seed ratio", dropout).limited("Not in training mode"),
    code("GeGLU", "approximate", |b, n| one(apply(b, n, &format!("{{0}}.{}() * {{1}}", gelu(n)?), false))),
    code("Gelu", "approximate", |b, n| one(apply(b, n, &format!("{{0}}.{}()", gelu(n)?), false))),
    code("IsInf", "detect_negative detect_positive", is_inf),
    code("Log1p", "", log1p).limited("Not of `double`"),
    code("Max", "", |b, n| joined(b, n, |x, y| format!("{x}.maximum({y})"), 1)),
    code("Mean", "", |b, n| joined(b, n, |x, y| format!("{x} + {y}"), n.inputs.len())),
    code("Min", "", |b, n| joined(b, n, |x, y| format!("{x}.minimum({y})"), 1)),
    code("Mod", "fmod", |b, n| {
        one(apply(b, n, if n.flag("fmod", false)? { "{0} % {1}" } else { "modulo({0}, {1})" }, false))
    }),
    code("Pow", "", pow),
    code("Sum", "", |b, n| joined(b, n, |x, y| format!("{x} + {y}"), 1)),
    code("Where", "", select),
];

fn of_one_type(values: &[Value]) -> Outcome<Type> {
    match values.iter().find(|other| other.ty != values[0].ty) {
        Some(other) => refuse!("its inputs are of two types, {} and {}", values[0].ty, other.ty),
        None => Ok(values[0].ty),
    }
}

/// Fills in a formula.
pub fn apply(builder: &mut Builder, node: &Node<'_>, template: &str, is_test: bool) -> Outcome<Value> {
    let inputs = builder.broadcast(&node.all()?)?;
    let ty = of_one_type(&inputs)?;
    if !template.contains(&format!("{{{}}}", inputs.len() - 1)) {
        refuse!("it has too many inputs");
    }
    // Beside an operator and a tensor, a constant reads best as a plain number.
    let is_infix =
        template.starts_with("{0} ") && !template.contains('(') && !inputs.iter().all(|input| input.is_literal);
    let mut parts = template.split('{');
    let mut expression = parts.next().unwrap_or_default().to_string();
    for (hole, rest) in parts.filter_map(|part| part.split_once('}')) {
        expression += &match hole.split_once('=') {
            Some((name, default)) => node.optional_float(name)?.map_or(default.into(), float),
            None => match hole.parse().ok().and_then(|at: usize| inputs.get(at)) {
                Some(input) if is_infix => input.bare(),
                Some(input) => input.to_string(),
                None => refuse!("its input {hole} is missing"),
            },
        };
        expression += rest;
    }
    builder.emit(if is_test { Type::Bool } else { ty }, expression)
}

fn gelu(node: &Node<'_>) -> Outcome<&'static str> {
    Ok(if node.choice("approximate", &["none", "tanh"])? == "tanh" { "gelu_tanh" } else { "gelu" })
}

/// Folds any number of inputs, and divides by `count`.
fn joined(builder: &mut Builder, node: &Node<'_>, join: fn(&Value, &str) -> String, count: usize) -> Outputs {
    let inputs = builder.broadcast(&node.all()?)?;
    let (ty, mut result) = (of_one_type(&inputs)?, inputs[0].clone());
    for input in &inputs[1..] {
        result = builder.emit(ty, join(&result, &input.bare()))?;
    }
    if count == 1 { Ok(vec![result]) } else { one(builder.emit(ty, format!("{result} / {count}"))) }
}

fn select(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let inputs = builder.broadcast(&node.first::<3>()?)?;
    let (test, ty) = (&inputs[0], of_one_type(&inputs[1..])?);
    let [yes, no] = [&inputs[1], &inputs[2]].map(|side| match side.scalar() {
        Some(_) if side.rank() <= test.rank() => side.item(),
        _ => side.to_string(),
    });
    one(builder.emit(ty, format!("select({test}, {yes}, {no})")))
}

fn cast(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    one(builder.cast(&node.input(0)?, Type::numbered(node.int("to", 0)?)?))
}

fn bit_cast(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, to) = (node.input(0)?, Type::numbered(node.int("to", 0)?)?);
    if !x.ty.is_integer() || !to.is_integer() || x.ty.bits() != to.bits() {
        refuse!("only integers of one width can be reinterpreted, not {} as {to}", x.ty);
    }
    one(builder.cast(&x, to))
}

fn bit_shift(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let function =
        if node.choice("direction", &["", "LEFT", "RIGHT"])? == "LEFT" { "shift_left" } else { "shift_right" };
    one(apply(builder, node, &format!("{function}({{0}} as i64, {{1}} as i64)"), false))
}

fn clip(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, mut bounds) = (node.input(0)?, Vec::new());
    for (at, name) in [(1, "min"), (2, "max")] {
        let bound = node.optional(at).map(|bound| bound.item()).or(node.optional_float(name)?.map(float));
        bounds.extend(bound.map(|bound| format!("{name} = {bound}")));
    }
    if bounds.is_empty() { Ok(vec![x]) } else { one(builder.emit(x.ty, format!("{x}.clamp({})", bounds.join(", ")))) }
}

fn dropout(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let is_training = node.optional(2).is_some() && node.number(2)? != 0.0;
    if is_training && (node.optional(1).is_none() || node.number(1)? != 0.0) {
        refuse!("it is in training mode; export the model for inference");
    }
    let mask = builder.emit(if node.opset() < 10 { x.ty } else { Type::Bool }, format!("full({x}.shape(), true)"))?;
    Ok(vec![x, mask])
}

fn is_inf(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let template = match (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?) {
        (true, true) => "{0}.abs() == INFINITY",
        (true, false) => "{0} == -INFINITY",
        (false, true) => "{0} == INFINITY",
        (false, false) => "full({0}.shape(), false)",
    };
    one(apply(builder, node, template, true))
}

fn log1p(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    if x.ty == Type::F64 {
        refuse!(
            "f32 cannot stand in for `double` here: an input close to -1 would round to it, and give minus infinity"
        );
    }
    one(builder.emit(x.ty, format!("{x}.log1p()")))
}

fn pow(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let inputs = builder.broadcast(&node.first::<2>()?)?;
    let (x, y) = (&inputs[0], &inputs[1]);
    let expression = match y.scalar().filter(|_| y.rank() <= x.rank()) {
        Some(power) if x.ty.is_float() => format!("{x}.pow({})", float(power as f32)),
        Some(power) if power.fract() == 0.0 && (0.0..64.0).contains(&power) => format!("{x}.pow({})", power as i64),
        _ if x.ty.is_float() => format!("{x}.pow({y} as f32)"),
        _ if y.ty.is_float() => format!("mixed_pow({x} as i64, {y} as f32)"),
        _ => format!("integer_pow({x} as i64, {y} as i64)"),
    };
    one(builder.emit(x.ty, expression))
}
