//! Fourier transforms, and the windows and filters that go with them.

use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::node::Node;
use crate::spelling::{float, optional, size};
use crate::types::Type;

const NEEDS_FFT: &str = "Needs the feature `fft`";

pub const OPERATORS: &[Operator] = &[
    code("BlackmanWindow", "output_datatype periodic", |b, n| window(b, n, [0.42, 0.5, 0.08])),
    code("DFT", "axis inverse onesided", dft).limited(NEEDS_FFT),
    code("HammingWindow", "alpha beta output_datatype periodic", hamming),
    code("HannWindow", "output_datatype periodic", |b, n| window(b, n, [0.5, 0.5, 0.0])),
    code("MelWeightMatrix", "output_datatype", mel_weights),
    code("STFT", "onesided", stft).limited(NEEDS_FFT),
];

fn window(builder: &mut Builder, node: &Node<'_>, terms: [f32; 3]) -> Outputs {
    let ([a, b, c], is_periodic) = (terms.map(float), node.flag("periodic", true)?);
    let expression = format!("cosine_window({}, {is_periodic}, {a}, {b}, {c})", size(&node.size(0)?));
    one(builder.emit(node.element("output_datatype", Type::F32)?, expression))
}

fn hamming(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    // Opset 29 changed the coefficients, and made them attributes.
    let (alpha, beta) = if node.opset() < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    window(
        builder,
        node,
        [node.optional_float("alpha")?.unwrap_or(alpha), node.optional_float("beta")?.unwrap_or(beta), 0.0],
    )
}

fn dft(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let default = if node.opset() < 20 { 1 } else { -2 };
    let axis = x.axis(if node.optional(2).is_some() { node.constant(2)? } else { node.int("axis", default)? })?;
    let length = optional(node.optional(1).map(|_| node.size(1)).transpose()?.as_ref().map(size));
    let (is_inverse, is_onesided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    one(builder.emit(x.ty, format!("dft({x}, {axis}, {length}, inverse = {is_inverse}, onesided = {is_onesided})")))
}

fn stft(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, step, window) = (node.input(0)?, node.constant(1)?, node.optional(2));
    let length = match &window {
        Some(window) if node.optional(3).is_none() => format!("{window}.size(0)"),
        _ => node.constant(3)?.to_string(),
    };
    let frames = format!("windows_along({x}, 1, ({length}, {step}, 1, 0, 0), 0)");
    let weights = window.map_or(String::new(), |window| format!(" * {window}.unsqueeze(1)"));
    one(builder.emit(
        x.ty,
        format!("dft({frames}{weights}, 2, None, inverse = false, onesided = {})", node.flag("onesided", true)?),
    ))
}

/// The corners of the triangles are whole bins, and are found in `f64` so that none is off by one.
fn mel_weights(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (bands, length, rate) = (node.constant(0)?, node.constant(1)?, node.number(2)?);
    if !(0..=crate::limits::UNROLLED as i64).contains(&bands) {
        refuse!("it may have up to {} bands, not {bands}", crate::limits::UNROLLED);
    }
    // A mel is proportional to this logarithm of a frequency.
    let (low, high) = ((node.number(3)? / 700.0).ln_1p(), (node.number(4)? / 700.0).ln_1p());
    let hertz = |corner: i64| 700.0 * (low + corner as f64 * (high - low) / (bands + 2) as f64).exp_m1();
    let corners: Vec<i64> = (0..bands + 2).map(|corner| ((length + 1) as f64 * hertz(corner) / rate) as i64).collect();
    let expression = format!("triangles({}, {corners:?} as f32)", length / 2 + 1);
    one(builder.emit(node.element("output_datatype", Type::F32)?, expression))
}
