//! Finds layer norm, GELU and attention in the forms that exporters expand them to.
//!
//! Each pattern is matched from its last node backward. The steps that it replaces have been emitted already, and are
//! dropped later unless something else reads them.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use tensor_ir::dim::Dim;

use crate::builder::{Builder, Origin};
use crate::error::Outcome;
use crate::node::Node;
use crate::spelling::{float, sizes};
use crate::value::Value;

/// The origin of a mean or a softmax along the last axis. Those operators note it themselves.
pub const LAST_MEAN: &str = "mean of the last axis";
pub const LAST_SOFTMAX: &str = "softmax of the last axis";
/// The origins of a recovered norm before its weight, and before its bias.
const NORMALISED: &str = "normalised";
const SCALED: &str = "normalised and scaled";

/// Exporters write constants such as the root of 2 with as few as five digits.
const CONSTANT_TOLERANCE: f64 = 2e-5;
/// A score that is added to this, or anything lower, is lost in the rounding of `f32`.
const ABSORBING: f64 = -1e30;
/// How many products or reshapes inside one another are followed.
const MAX_FACTORS: usize = 4;

pub fn recover(builder: &mut Builder, node: &Node<'_>) -> Outcome<Option<Value>> {
    let [Some(a), Some(b)] = &node.inputs[..] else { return Ok(None) };
    let graph = Matcher(builder);
    let found = match node.operator() {
        _ if !a.ty.is_float() || a.ty != b.ty => None,
        "Div" => graph.layer_norm(a, b),
        "Mul" => {
            [(a, b), (b, a)].into_iter().find_map(|(a, b)| graph.affine(NORMALISED, a, b)).or_else(|| graph.gelu(a, b))
        }
        "Add" => [(a, b), (b, a)].into_iter().find_map(|(a, b)| graph.affine(SCALED, a, b)),
        "MatMul" => return attention(builder, a, b),
        _ => None,
    };
    let Some((expression, origin)) = found else { return Ok(None) };
    let value = builder.emit(a.ty, expression)?;
    builder.origins.extend(origin.map(|origin| (value.id, origin)));
    Ok(Some(value))
}

/// An expression, and the origin by which a later pattern continues it.
type Match = Option<(String, Option<Origin>)>;

struct Mask<'a> {
    value: &'a Value,
    /// What to add.
    expression: String,
    /// The result, whose shape it broadcasts to.
    scores: &'a Value,
}

#[derive(Clone, Copy)]
struct Matcher<'a>(&'a Builder);

fn is_near(value: f64, wanted: f64) -> bool {
    (value - wanted).abs() <= CONSTANT_TOLERANCE * wanted.abs()
}

/// The value of `constant`, if it is one number that does not add axes to `other`.
fn scalar_beside(constant: &Value, other: &Value) -> Option<f64> {
    constant.scalar().filter(|_| constant.rank() <= other.rank())
}

impl<'a> Matcher<'a> {
    /// The inputs of `value`, if this operator computed it.
    fn inputs(self, value: &Value, operator: &str) -> Option<&'a [Value]> {
        self.0.origins.get(&value.id).filter(|origin| origin.operator == operator).map(|origin| &origin.inputs[..])
    }

    fn unary(self, value: &Value, operator: &str) -> Option<&'a Value> {
        self.inputs(value, operator)?.first()
    }

    /// Both orders of the operands of a sum or a product.
    fn commuted(self, value: &Value, operator: &str) -> Vec<(&'a Value, &'a Value)> {
        match self.inputs(value, operator) {
            Some([a, b]) => vec![(a, b), (b, a)],
            _ => Vec::new(),
        }
    }

    /// `(x, c)` where `value` is `x + c`.
    fn shifted(self, value: &Value) -> Option<(&'a Value, f64)> {
        self.commuted(value, "Add").into_iter().find_map(|(x, constant)| Some((x, scalar_beside(constant, x)?)))
    }

    /// `(x, c)` where `value` is `x * c`, one step back.
    fn scaled(self, value: &Value) -> Option<(&'a Value, f64)> {
        if let Some([x, divisor]) = self.inputs(value, "Div") {
            return Some((x, 1.0 / scalar_beside(divisor, x)?));
        }
        self.commuted(value, "Mul").into_iter().find_map(|(x, constant)| Some((x, scalar_beside(constant, x)?)))
    }

    /// The same through any number of steps, which may be none.
    fn unscaled(self, value: &'a Value) -> (&'a Value, f64) {
        let (mut value, mut scale) = (value, 1.0);
        for _ in 0..MAX_FACTORS {
            let Some((inner, factor)) = self.scaled(value) else { break };
            (value, scale) = (inner, scale * factor);
        }
        (value, scale)
    }

    /// The coefficients of `value` as a polynomial in `x`, up to the third power.
    fn cubic(self, value: &Value, x: &Value, depth: usize) -> Option<[f64; 4]> {
        if value.id == x.id {
            return Some([0.0, 1.0, 0.0, 0.0]);
        } else if let Some(constant) = scalar_beside(value, x) {
            return Some([constant, 0.0, 0.0, 0.0]);
        }
        let Origin { operator, inputs, .. } = self.0.origins.get(&value.id)?;
        let [a, b] = &inputs[..] else { return None };
        let (a, b) = (self.cubic(a, x, depth.checked_sub(1)?)?, self.cubic(b, x, depth - 1)?);
        let times = |a: [f64; 4], b: [f64; 4]| {
            let term =
                |power: usize| (power.saturating_sub(3)..=power.min(3)).map(|at| a[at] * b[power - at]).sum::<f64>();
            (4..=6).all(|power| term(power) == 0.0).then(|| std::array::from_fn(term))
        };
        match (*operator, b) {
            ("Add", _) => Some(std::array::from_fn(|power| a[power] + b[power])),
            ("Mul", _) => times(a, b),
            ("Div", [divisor, 0.0, 0.0, 0.0]) => Some(a.map(|each| each / divisor)),
            ("Pow", [2.0, 0.0, 0.0, 0.0]) => times(a, a),
            ("Pow", [3.0, 0.0, 0.0, 0.0]) => times(times(a, a)?, a),
            _ => None,
        }
    }

    /// `centred / sqrt(mean(centred²) + epsilon)`, where `centred` is `x - mean(x)`.
    fn layer_norm(self, centred: &Value, deviation: &Value) -> Match {
        let centre_of = |value: &Value| match self.inputs(value, "Sub")? {
            [x, mean] if self.unary(mean, LAST_MEAN)?.id == x.id => Some(x),
            _ => None,
        };
        let x = centre_of(centred)?;
        let (variance, epsilon) = self.shifted(self.unary(deviation, "Sqrt")?)?;
        let squares = self.unary(variance, LAST_MEAN)?;
        // The difference may have been computed twice.
        let base = self.unary(squares, "Pow").or(self.unary(squares, "Mul"))?;
        if centre_of(base)?.id != x.id || self.cubic(squares, base, 1)? != [0.0, 0.0, 1.0, 0.0] {
            return None;
        }
        let origin = Origin { operator: NORMALISED, inputs: vec![x.clone()], epsilon: epsilon as f32 };
        Some((format!("{x}.layer_norm(eps = {})", float(origin.epsilon)), Some(origin)))
    }

    /// A norm at this `stage`, with its weight or its bias.
    fn affine(self, stage: &str, normed: &Value, vector: &Value) -> Match {
        let Origin { inputs, epsilon, .. } =
            self.0.origins.get(&normed.id).filter(|origin| origin.operator == stage)?;
        if vector.rank() != 1 || vector.shape.last() != normed.shape.last() {
            return None;
        }
        let operands: String = inputs[1..].iter().chain([vector]).map(|operand| format!("{operand}, ")).collect();
        let next = Origin { operator: SCALED, inputs: vec![inputs[0].clone(), vector.clone()], epsilon: *epsilon };
        let expression = format!("{}.layer_norm({operands}eps = {})", inputs[0], float(*epsilon));
        Some((expression, (stage == NORMALISED).then_some(next)))
    }

    /// A product of `x`, a half and `1 + erf(x / sqrt(2))` in any order, or the same with the `tanh` of a cubic.
    fn gelu(self, a: &'a Value, b: &'a Value) -> Match {
        for (first, second) in [(a, b), (b, a)] {
            let outside = scalar_beside(second, first);
            let pairs = if outside.is_some() { self.commuted(first, "Mul") } else { vec![(first, second)] };
            for (linear, gate) in pairs {
                let (gate, scale) = self.unscaled(gate);
                let scale = scale * outside.unwrap_or(1.0);
                let Some((curve, 1.0)) = self.shifted(gate) else { continue };
                for (x, own_scale) in [(linear, 1.0)].into_iter().chain(self.scaled(linear)) {
                    let fits = |function, wanted: [f64; 4]| {
                        let found = self.unary(curve, function).and_then(|inner| self.cubic(inner, x, 2 * MAX_FACTORS));
                        scale * own_scale == 0.5
                            && found.is_some_and(|found| (0..4).all(|at| is_near(found[at], wanted[at])))
                    };
                    let slope = (2.0 / PI).sqrt();
                    if fits("Erf", [0.0, FRAC_1_SQRT_2, 0.0, 0.0]) {
                        return Some((format!("{x}.gelu()"), None));
                    } else if fits("Tanh", [0.0, slope, 0.0, 0.044715 * slope]) {
                        return Some((format!("{x}.gelu_tanh()"), None));
                    }
                }
            }
        }
        None
    }

    /// `value` before any reshapes of its leading axes. Some models join the batch and the heads, and part them for a mask.
    fn regrouped(self, mut value: &'a Value) -> &'a Value {
        for _ in 0..MAX_FACTORS {
            match self.unary(value, "Reshape") {
                Some(inner) if inner.shape.last_chunk::<2>() == value.shape.last_chunk() => value = inner,
                _ => break,
            }
        }
        value
    }

    /// The scores under a softmax, which PyTorch follows with `where(isnan(p), 0, p)` for rows that see no key.
    fn scores(self, weights: &'a Value) -> Option<&'a Value> {
        let weights = self.regrouped(weights);
        let weights = match self.inputs(weights, "Where") {
            Some([test, zero, kept])
                if scalar_beside(zero, kept)? == 0.0 && self.unary(test, "IsNaN")?.id == kept.id =>
            {
                kept
            }
            _ => weights,
        };
        self.unary(weights, LAST_SOFTMAX)
    }

    /// `(queries, transposed keys, scale)`
    fn product(self, scores: &'a Value) -> Option<(&'a Value, &'a Value, f64)> {
        let (product, scale) = self.unscaled(scores);
        let [queries, keys] = self.inputs(product, "MatMul")? else { return None };
        let ((queries, query_scale), (keys, key_scale)) = (self.unscaled(queries), self.unscaled(keys));
        Some((queries, keys, scale * query_scale * key_scale))
    }

    /// The scores before any mask, and each mask that is added to them.
    fn unmasked(self, scores: &'a Value, depth: usize) -> Option<(&'a Value, Vec<Mask<'a>>)> {
        let scores = self.regrouped(scores);
        if self.product(scores).is_some() {
            return Some((scores, Vec::new()));
        }
        let absorbing =
            |fill: &Value| scalar_beside(fill, scores).filter(|&fill| fill <= ABSORBING).map(|_| fill.item());
        let candidates = match self.inputs(scores, "Where") {
            Some([test, kept, fill]) if let Some(fill) = absorbing(fill) => {
                vec![(kept, test, format!("select({test}, 0.0, {fill})"))]
            }
            Some([test, fill, kept]) if let Some(fill) = absorbing(fill) => {
                vec![(kept, test, format!("select({test}, {fill}, 0.0)"))]
            }
            _ => self.commuted(scores, "Add").into_iter().map(|(rest, mask)| (rest, mask, mask.to_string())).collect(),
        };
        candidates.into_iter().filter(|(rest, ..)| rest.shape == scores.shape).find_map(|(rest, value, expression)| {
            let (product, mut masks) = self.unmasked(rest, depth.checked_sub(1)?)?;
            masks.push(Mask { value, expression, scores });
            Some((product, masks))
        })
    }

    /// The test of a mask that is 0 where it holds and minus infinity elsewhere.
    fn as_boolean(self, mask: &Value) -> Option<&'a Value> {
        let [test, zero, fill] = self.inputs(mask, "Where")? else { return None };
        (zero.scalar()? == 0.0 && fill.scalar()? == f64::NEG_INFINITY).then_some(test)
    }

    fn attention(self, weights: &'a Value, values: &Value) -> Option<String> {
        let scores = self.scores(weights)?;
        let (product, masks) = self.unmasked(scores, 2)?;
        let (queries, keys, scale) = self.product(product)?;
        // The matmuls may have broadcast their leading axes, which attention does not.
        let leading = |value: &Value| value.shape[..value.rank().saturating_sub(2)].to_vec();
        let operands = [(queries, product), (keys, product), (values, weights)];
        let common = leading(masks.first().map_or(weights, |mask| mask.scores));
        if operands.iter().any(|(each, scores)| each.rank() < 2 || leading(each) != leading(scores))
            || masks.iter().any(|mask| leading(mask.scores) != common)
        {
            return None;
        }
        let mask = match &masks[..] {
            [] => String::new(),
            [only] if let Some(test) = self.as_boolean(only.value) => format!("mask = {test}, "),
            _ => format!("mask = {}, ", masks.iter().map(|each| &*each.expression).collect::<Vec<_>>().join(" + ")),
        };
        let regroup = |from: &[Dim], to: &[Dim], last: &[Dim]| {
            if from == to { String::new() } else { format!(".reshape({})", sizes(&[to, last].concat())) }
        };
        let [q, k, v] = operands.map(|(each, _)| {
            let (own, last) = each.shape.split_at(each.rank() - 2);
            format!("{each}{}", regroup(own, &common, last))
        });
        let last = [queries.shape[queries.rank() - 2].clone(), values.shape[values.rank() - 1].clone()];
        let (scale, back) = (float(scale as f32), regroup(&common, &leading(weights), &last));
        Some(format!("attention({q}, {k}.transpose(-1, -2), {v}, {mask}scale = {scale}){back}"))
    }
}

fn attention(builder: &mut Builder, weights: &Value, values: &Value) -> Outcome<Option<Value>> {
    let Some(expression) = Matcher(builder).attention(weights, values) else { return Ok(None) };
    // Where sizes have two names the compiler refuses this, and the plain steps serve.
    Ok(builder.emit(values.ty, expression).ok())
}

impl Builder {
    pub fn note_origin(&mut self, value: &Value, operator: &'static str, input: &Value) {
        self.origins.insert(value.id, Origin { operator, inputs: vec![input.clone()], epsilon: 0.0 });
    }
}
