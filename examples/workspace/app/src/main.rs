//! Trains a model from the crate `layers` in one block, and scores it in another: `cargo run -p layers-app`.

use layers::Classifier;
use layers_app::{evaluation, training};
use tensor_dsl::prelude::*;

/// The corners of a square, and whether their coordinates differ.
const POINTS: [[f32; layers::FEATURES]; 4] = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]];
const LABELS: [i64; 4] = [0, 1, 1, 0];

fn trained() -> tensor_dsl::Result<Classifier> {
    let mut rng = Rng::seed(0);
    let (mut model, mut opt) = (Classifier::init(&mut rng), training::Optimizer::init(&mut rng));
    for _ in 0..100 {
        training::step(&mut model, &mut opt, &POINTS, &LABELS)?;
    }
    Ok(model)
}

fn main() -> tensor_dsl::Result<()> {
    let model = trained()?;
    println!("accuracy: {}", evaluation::score(&model, &POINTS, &LABELS)?);
    println!("effect of the first block: {}", evaluation::effect(&model.embed, &model.blocks[0], &POINTS)?);
    Ok(())
}

#[test]
fn one_model_serves_both_blocks() {
    let model = trained().unwrap();
    assert_eq!(evaluation::score(&model, &POINTS, &LABELS).unwrap(), 1.0);
    // All three crates' names for the layer are one type.
    let embed: (&layers::Linear_2_16, &training::Linear_2_16, &evaluation::Linear_2_16) =
        (&model.embed, &model.embed, &model.embed);
    assert!(evaluation::effect(embed.2, &model.blocks[0], &POINTS).unwrap() > 0.0);
}
