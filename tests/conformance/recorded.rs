//! Runs a group's cases. Its file holds `CASE/given/…` and `CASE/expected/…`, and each case's settings as metadata.

use std::error::Error;
use std::path::Path;

use serde_json::{Map, Value};
use tensor_dsl::{AnyTensor, Backend, DType, Executor, Function, Precision, Rng, Tensors};

type Outcome = Result<(), Box<dyn Error>>;

pub fn check(group: &str, functions: &[fn() -> &'static Function], backend: Backend) {
    check_in(Precision::F32, group, functions, backend);
}

pub fn check_in(precision: Precision, group: &str, functions: &[fn() -> &'static Function], backend: Backend) {
    let path = crate::cases().join(group).with_extension("safetensors");
    let (tensors, mut cases) = (Tensors::load(&path).unwrap(), settings(&path));
    assert_eq!(cases.len(), functions.len(), "each function has one case");
    for settings in cases.values_mut() {
        settings["tol"] = (settings["tol"].as_f64().unwrap() + allowance(precision)).into();
    }
    let mut executor = Executor::new().backend(backend).precision(precision);
    // Only the CPU promises a bound in ULP.
    let promised = |function: &&Function| !backend.is_gpu() || cases[function.name()]["ulps"] == 0;
    let failure = |function: &Function| {
        let outcome = run(function, &cases[function.name()], &tensors, &mut executor);
        outcome.err().map(|error| format!("{group}/{} on {backend} in {precision}: {error}", function.name()))
    };
    let failures: Vec<_> = functions.iter().map(|function| function()).filter(promised).filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// What rounding the operands and the results of two matmuls in a row may add to the error.
fn allowance(precision: Precision) -> f64 {
    match precision {
        Precision::F32 => 0.0,
        Precision::Tf32 => 6.0 * 2f64.powi(-11),
        _ => 6.0 * 2f64.powi(-8),
    }
}

fn settings(path: &Path) -> Map<String, Value> {
    let bytes = std::fs::read(path).unwrap();
    let (length, rest) = bytes.split_first_chunk().unwrap();
    let header: Value = serde_json::from_slice(&rest[..u64::from_le_bytes(*length) as usize]).unwrap();
    serde_json::from_str(header["__metadata__"]["cases"].as_str().unwrap()).unwrap()
}

fn run(function: &Function, settings: &Value, tensors: &Tensors, executor: &mut Executor) -> Outcome {
    let part = |part: &str| -> Tensors {
        let prefix = format!("{}/{part}/", function.name());
        tensors.iter().filter_map(|(name, tensor)| Some((name.strip_prefix(&prefix)?, tensor.clone()))).collect()
    };
    let (mut arguments, expected, mut calls) = (part("given"), part("expected"), 1);
    let flags: Vec<String> = serde_json::from_value(settings["flags"].clone())?;
    for [flag, value] in flags.as_chunks().0 {
        match (flag.as_str(), value.split_once('=')) {
            ("--dim", Some((name, size))) => arguments.insert_size(name, size.parse()?),
            ("--init", _) => function.init(value, &mut arguments, &mut Rng::seed(0))?,
            ("--repeat", _) => calls = value.parse()?,
            _ => return Err(format!("unknown flag {flag}").into()),
        }
    }
    let mut results = Tensors::new();
    for _ in 0..calls {
        function.call_into(executor, &mut arguments, &mut results)?;
    }
    if let Some((name, _)) = results.iter().find(|(name, _)| expected.get(name).is_none()) {
        return Err(format!("`{name}` was not expected").into());
    }
    expected.iter().try_for_each(|(name, expected)| {
        let actual = results.get(name).or(arguments.get(name)).ok_or(format!("`{name}` is missing"))?;
        compare(actual, expected, settings).map_err(|error| format!("`{name}`: {error}").into())
    })
}

/// `tol` is relative to the largest expected value; `ulps`, unless it is 0, to each element.
fn compare(actual: &AnyTensor, expected: &AnyTensor, settings: &Value) -> Outcome {
    if (actual.dtype(), actual.shape()) != (expected.dtype(), expected.shape()) {
        let describe = |tensor: &AnyTensor| format!("{}{:?}", tensor.dtype(), tensor.shape());
        return Err(format!("it is {}, not {}", describe(actual), describe(expected)).into());
    }
    if !expected.dtype().is_float() {
        return if actual == expected { Ok(()) } else { Err(format!("it is {actual:?}, not {expected:?}").into()) };
    }
    let widen = |tensor: &AnyTensor| -> tensor_dsl::Result<Vec<f64>> {
        Ok(tensor.to_dtype(DType::F32)?.typed::<f32>()?.as_slice().iter().map(|&x| f64::from(x)).collect())
    };
    let (actual, expected) = (widen(actual)?, widen(expected)?);
    let [tol, ulps] = ["tol", "ulps"].map(|name| settings[name].as_f64().unwrap());
    let largest = expected.iter().filter(|x| x.is_finite()).fold(0.0, |largest, x| x.abs().max(largest));
    let agree = |actual: f64, expected: f64| {
        let allowed = if ulps > 0.0 { ulps * f64::from(f32::EPSILON) * expected.abs() } else { tol * largest };
        let near = expected.is_finite() && (actual - expected).abs() <= allowed.max(1e-37);
        near || actual == expected || (actual.is_nan() && expected.is_nan())
    };
    match actual.iter().zip(&expected).position(|(&actual, &expected)| !agree(actual, expected)) {
        Some(at) => Err(format!("element {at} is {}, not {}", actual[at], expected[at]).into()),
        None => Ok(()),
    }
}
