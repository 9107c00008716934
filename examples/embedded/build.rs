//! Turns the checkpoint into images for the device to embed, beside this machine's answers.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use tensor_dsl::LoadOptions;
use tensor_dsl::prelude::*;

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

    fs::copy("memory.x", out.join("memory.x"))?;
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rerun-if-changed={CHECKPOINT}\ncargo::rerun-if-changed=memory.x");
    Ok(())
}

fn embed(folder: &Path, name: &str, tree: &impl Tree) -> Result<(), Box<dyn Error>> {
    Ok(fs::write(folder.join(name), tree.to_image()?)?)
}
