//! Runs a model that the build script has imported from `gesture.onnx`.
//!
//! It scores 16 readings of three axes: a convolution, batch norm, GELU, a mean over time, layer norm and a linear layer,
//! with random weights, as PyTorch exports them.
#![cfg_attr(any(target_os = "none", target_os = "unknown"), no_std, no_main)]

use tensor_dsl::prelude::*;
use tensor_dsl::{Image, Result, Workspace};
use tensor_embedded::{agree, built, entry, report};

tensor! {
    include!(env!("GESTURE"));
}

static WEIGHTS: &Image = &Image(built!("GESTURE/image"));

entry!(matches_the_host);

fn matches_the_host() -> bool {
    let (flat, expected): ([f32; 48], [f32; 4]) = include!(concat!(env!("OUT_DIR"), "/GESTURE/example.rs"));
    let readings = [core::array::from_fn(|axis| core::array::from_fn(|time| flat[16 * axis + time]))];
    report("the imported model matches the host", score(&readings).is_ok_and(|[scores]| agree(&scores, &expected)))
}

fn score(readings: &[[[f32; 16]; 3]; 1]) -> Result<[[f32; 4]; 1]> {
    let (mut workspace, mut scores) = (Workspace::<{ forward_workspace() }>::new(), [[0.0; 4]]);
    forward_into(&mut workspace, &Model::from_image(WEIGHTS)?, readings, &mut scores)?;
    Ok(scores)
}
