//! Whether two backends gave the same outputs, allowing for rounding.

use std::collections::HashMap;

use tensor_runtime::{AnyTensor, DType, Tensors};

use crate::Result;

/// A gradient that should be zero is all rounding error, which is this small beside the rest of its argument.
const NOISE: f32 = 1e-5;

fn floats(tensor: &AnyTensor) -> Result<Vec<f32>> {
    Ok(tensor.to_dtype(DType::F32)?.typed()?.as_slice().to_vec())
}

fn largest(values: &[f32]) -> f32 {
    values.iter().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most))
}

fn argument(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}

/// The first difference, in words. `tolerance` is a share of each tensor's largest value.
pub fn difference(expected: &Tensors, actual: &Tensors, tolerance: f32) -> Result<Option<String>> {
    let mut scales = HashMap::<&str, f32>::new();
    for (path, tensor) in expected.iter().filter(|(_, tensor)| tensor.dtype().is_float()) {
        let scale = scales.entry(argument(path)).or_default();
        *scale = scale.max(largest(&floats(tensor)?));
    }
    // A fused kernel may keep more precision than the 16 bits in which eager stores each value.
    let coarse = expected.iter().any(|(_, tensor)| tensor.dtype().is_half());
    let tolerance = if coarse { 16.0 * tolerance } else { tolerance };
    for ((path, expected), (_, actual)) in expected.iter().zip(actual.iter()).filter(|((_, a), (_, b))| a != b) {
        if !expected.dtype().is_float() {
            return Ok(Some(format!("`{path}` differs")));
        }
        let (expected, actual) = (floats(expected)?, floats(actual)?);
        let allowed = tolerance * largest(&expected) + NOISE * scales[argument(path)];
        let close = |a: f32, b: f32| a == b || (a - b).abs() <= allowed || a.is_nan() && b.is_nan();
        if let Some((at, (a, b))) = expected.iter().zip(&actual).enumerate().find(|(_, (a, b))| !close(**a, **b)) {
            return Ok(Some(format!("element {at} of `{path}` is {a} and {b}")));
        }
    }
    Ok(None)
}

#[test]
fn rounding_is_allowed_and_a_wrong_number_is_not() {
    let outputs = |last: f32| Tensors::from_iter([("out", tensor_runtime::Tensor::from([f32::NAN, 100.0, last]))]);
    let compare = |last| difference(&outputs(1.0), &outputs(last), 1e-3).unwrap();
    assert_eq!(compare(1.05), None);
    assert_eq!(compare(1.5).as_deref(), Some("element 2 of `out` is 1 and 1.5"));
    assert_eq!(compare(f32::NAN).as_deref(), Some("element 2 of `out` is 1 and NaN"));
}
