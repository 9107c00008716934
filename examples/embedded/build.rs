//! Turns the checkpoint into images for the device to embed, beside this machine's answers.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use tensor_dsl::prelude::*;
use tensor_dsl::{LoadOptions, Tensors};

tensor! {
    include!("models.tensor");
    include!("../../benches/workloads/small.tensor");
}

const CHECKPOINT: &str = "weights.safetensors";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let classifier = Classifier::load_with(CHECKPOINT, LoadOptions::new().prefix("classifier"))?;
    // The checkpoint has this block's matrices as `[in, out]`. They are turned here, and never on the device.
    let block = Block::load_with(CHECKPOINT, LoadOptions::new().prefix("block").transpose(|_| true))?;
    embed(&out, "classifier", &classifier)?;
    embed(&out, "block", &block)?;

    let mut rng = Rng::seed(0);
    let mut answers = Answers::init(&mut rng);
    answers.classes = classify(&classifier, &answers.picture)?;
    answers.attended = attend(&block, &answers.tokens)?;
    embed(&out, "answers", &answers)?;
    embed(&out, "learner", &Learner::init(&mut rng))?;

    let controller = Policy::init(&mut rng);
    embed(&out, "policy", &controller)?;
    fs::write(out.join("action.rs"), format!("{:?}", policy(&controller, &[[0.5; 24]])?.as_slice()))?;

    import_gesture()?;

    fs::copy("memory.x", out.join("memory.x"))?;
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rerun-if-changed={CHECKPOINT}\ncargo::rerun-if-changed=memory.x");
    Ok(())
}

/// Imports an ONNX model for one reading at a time, and keeps this machine's answer for one.
fn import_gesture() -> Result<(), Box<dyn Error>> {
    let model = tensor_onnx::Model::open_with("gesture.onnx", &tensor_onnx::Options::new().size("batch", 1))?;
    let folder = model.save_for_build("GESTURE")?;
    fs::write(folder.join("image"), model.to_image()?)?;

    let readings = Tensor::from_fn([1, 3, 16], |at| (at as f32).sin());
    let outputs = model.run(&Tensors::from_iter([("readings", readings.clone())]))?;
    let scores = outputs.tensor::<f32>("scores")?;
    Ok(fs::write(folder.join("example.rs"), format!("{:?}", (readings.as_slice(), scores.as_slice())))?)
}

fn embed(folder: &Path, name: &str, tree: &impl Tree) -> Result<(), Box<dyn Error>> {
    Ok(fs::write(folder.join(name), tree.to_image()?)?)
}
