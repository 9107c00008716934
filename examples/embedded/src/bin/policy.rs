//! The smallest useful program: one call of the `policy` workload.
#![cfg_attr(any(target_os = "none", target_os = "unknown"), no_std, no_main)]

use tensor_dsl::prelude::*;
use tensor_dsl::{Image, Result, Workspace};
use tensor_embedded::{agree, built, entry, report};

tensor! {
    include!("../../benches/workloads/small.tensor");
}

static WEIGHTS: &Image = &Image(built!("policy"));

entry!(matches_the_host);

fn matches_the_host() -> bool {
    let expected = include!(concat!(env!("OUT_DIR"), "/action.rs"));
    report("the policy matches the host", act(&[[0.5; 24]]).is_ok_and(|[action]| agree(&action, &expected)))
}

fn act(observation: &[[f32; 24]; 1]) -> Result<[[f32; 6]; 1]> {
    let (mut workspace, mut action) = (Workspace::<{ policy_workspace() }>::new(), [[0.0; 6]]);
    policy_into(&mut workspace, &Policy::from_image(WEIGHTS)?, observation, &mut action)?;
    Ok(action)
}
