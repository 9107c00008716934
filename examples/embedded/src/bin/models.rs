//! Runs a convolutional classifier and a block of attention from flash, and trains a small network in RAM.
#![cfg_attr(any(target_os = "none", target_os = "unknown"), no_std, no_main)]

use static_cell::ConstStaticCell;
use tensor_dsl::prelude::*;
use tensor_dsl::{Image, Result, Workspace};
use tensor_embedded::{agree, built, entry, report};

tensor! {
    include!("models.tensor");
}

static CLASSIFIER: &Image = &Image(built!("classifier"));
static BLOCK: &Image = &Image(built!("block"));
static ANSWERS: &Image = &Image(built!("answers"));
static LEARNER: ConstStaticCell<Image<[u8; built!("learner").len()]>> = ConstStaticCell::new(Image(built!("learner")));

const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

/// The functions run one at a time, so they share a workspace.
const BYTES: usize = max(classify_workspace(), max(attend_workspace(), learn_workspace()));
static WORKSPACE: ConstStaticCell<Workspace<BYTES>> = ConstStaticCell::new(Workspace::new());

entry!(succeeds_throughout);

fn succeeds_throughout() -> bool {
    run().unwrap_or_else(|_| report("every call is accepted", false))
}

fn run() -> Result<bool> {
    let (workspace, answers) = (WORKSPACE.take(), Answers::from_image(ANSWERS)?);

    let mut classes = [0.0; 10];
    classify_into(workspace, &Classifier::from_image(CLASSIFIER)?, &answers.picture, &mut classes)?;
    let classifies = report("the classifier matches the host", agree(&classes, answers.classes.as_slice()));

    let mut attended = [[0.0; 16]; 8];
    attend_into(workspace, &Block::from_image(BLOCK)?, &answers.tokens, &mut attended)?;
    let attends = report("attention matches the host", agree(attended.as_flattened(), answers.attended.as_slice()));

    let (mut learner, mut losses) = (Learner::from_image_mut(LEARNER.take())?, [0.0; 100]);
    for loss in &mut losses {
        learn_into(workspace, &mut learner, &[[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]], &[0, 1, 1, 0], loss)?;
    }
    let learns = report("the loss falls from over 0.5 to under 0.01", losses[0] > 0.5 && losses[99] < 0.01);
    Ok(classifies && attends && learns)
}
