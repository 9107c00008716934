//! Recurrent layers, as a `scan` for each direction.

use super::{Operator, Outputs, code};
use crate::builder::Builder;
use crate::error::{Outcome, quoted};
use crate::node::{Kind, Node};
use crate::spelling::{array, float, optional};
use crate::types::Type;

pub const OPERATORS: &[Operator] = &[
    code(
        "GRU",
        "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
        layer,
    ),
    code("LSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget layout", layer),
    code("RNN", "activation_alpha activation_beta activations clip direction hidden_size layout", layer),
];

/// A closure for each activation of each direction. Those that take an alpha or a beta use the lists up in order.
fn activations(node: &Node<'_>, defaults: &[&str], directions: usize) -> Outcome<Vec<String>> {
    let names: Vec<String> = match node.attribute("activations", Kind::Strings)? {
        Some(found) => found.texts.iter().map(|name| String::from_utf8_lossy(name).to_lowercase()).collect(),
        None => defaults.repeat(directions).into_iter().map(String::from).collect(),
    };
    if names.len() < defaults.len() * directions {
        refuse!("it needs {} activations", defaults.len() * directions);
    }
    let list = |name| Outcome::Ok(node.attribute(name, Kind::Floats)?.into_iter().flat_map(|found| &found.floats));
    let (mut alphas, mut betas) = (list("activation_alpha")?, list("activation_beta")?);
    let z = node
        .optional_float("clip")?
        .map_or("z".into(), |bound| format!("z.clamp({}, {})", float(-bound), float(bound)));
    let mut closures = Vec::new();
    for name in &names {
        let mut alpha = |default| float(alphas.next().copied().unwrap_or(default));
        let mut beta = |default| float(betas.next().copied().unwrap_or(default));
        let body = match name.as_str() {
            "sigmoid" | "tanh" | "relu" | "softplus" => format!("{z}.{name}()"),
            "softsign" => format!("{z} / (1.0 + {z}.abs())"),
            "affine" => format!("{} * {z} + {}", alpha(1.0), beta(0.0)),
            "leakyrelu" => format!("{z}.leaky_relu({})", alpha(0.01)),
            "thresholdedrelu" => format!("select({z} > {}, {z}, 0.0)", alpha(1.0)),
            "scaledtanh" => format!("{} * ({} * {z}).tanh()", alpha(1.0), beta(1.0)),
            "hardsigmoid" => format!("({} * {z} + {}).clamp(0.0, 1.0)", alpha(0.2), beta(0.5)),
            "elu" => format!("{z}.elu({})", alpha(1.0)),
            _ => refuse!("the activation {} is unknown", quoted(name)),
        };
        closures.push(format!("|z| {body}"));
    }
    Ok(closures)
}

fn layer(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, w, r] = node.first()?;
    let (function, defaults, variant): (_, &[&str], _) = match node.operator() {
        "LSTM" => ("lstm", &["sigmoid", "tanh", "tanh"], Some(node.flag("input_forget", false)?)),
        "GRU" => ("gru", &["sigmoid", "tanh"], Some(node.flag("linear_before_reset", false)?)),
        _ => ("rnn", &["tanh"], None),
    };
    let backward: &[bool] = match node.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let closures = activations(node, defaults, backward.len())?;
    let is_batch_first = node.flag("layout", false)?;
    let turn = if is_batch_first { ".transpose(0, 1)" } else { "" };
    let states = if function == "lstm" { 2 } else { 1 };

    let mut directions = Vec::new();
    for (at, is_backward) in backward.iter().enumerate() {
        let own = |input: usize, turn: &str| optional(node.optional(input).map(|value| format!("{value}{turn}[{at}]")));
        let mut arguments = vec![format!("{x}{turn}, {w}[{at}], {r}[{at}]"), own(3, ""), optional(node.optional(4))];
        arguments.push(array((5..5 + states).map(|input| own(input, turn))));
        arguments.extend([is_backward.to_string()].into_iter().chain(variant.map(|flag| flag.to_string())));
        arguments.extend((function == "lstm").then(|| own(7, "")));
        arguments.extend_from_slice(&closures[at * defaults.len()..][..defaults.len()]);
        directions
            .push(builder.emit_all(&vec![Type::F32; 1 + states], format!("{function}({})", arguments.join(", ")))?);
    }
    let joined = |output: usize| {
        let parts = array(directions.iter().map(|results| &results[output]));
        let (axis, order) = if output == 0 { (1, ".movedim(2, 0)") } else { (0, turn) };
        builder.emit(x.ty, format!("stack({parts}, {axis}){}", if is_batch_first { order } else { "" }))
    };
    (0..=states).map(joined).collect()
}
