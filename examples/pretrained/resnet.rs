//! Says what is in a picture, with a ResNet-18 trained on ImageNet.

mod hub;
#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};
use support::{Result, text};
use tensor_dsl::prelude::*;

tensor! {
    include!("../../benches/workloads/resnet.tensor");

    /// The logits and the probabilities of ImageNet's classes.
    pub fn classify(
        model: &ResNet18,
        pixels: u8[224, 224, 3],
        mean: f32[3],
        deviation: f32[3],
    ) -> (f32[1000], f32[1000]) {
        let x = (pixels as f32 / 255.0 - mean) / deviation;
        let logits = resnet18(model, x.permute([2, 0, 1]).unsqueeze(0))[0];
        (logits, logits.softmax(0))
    }
}

/// How the checkpoint's pictures were prepared: the share of the shorter side that is kept, and each colour's statistics.
const CROP: f64 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// Classifies a picture with timm/resnet18.a1_in1k
#[derive(Parser)]
#[command(name = "resnet")]
struct Arguments {
    /// A JPEG or PNG file
    picture: PathBuf,
    /// A folder with model.safetensors [default: downloaded once, 47 MB]
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
    /// The names of ImageNet's 1,000 classes, one a line; the checkpoint has only their numbers
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Save the `pixels` that the model saw and its `logits`
    #[arg(long, value_name = "FILE.safetensors")]
    save: Option<PathBuf>,
}

fn main() -> ExitCode {
    support::exit(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result {
    let picture = &arguments.picture;
    let pixels = read(picture).map_err(|error| format!("cannot read {}: {error}", picture.display()))?;
    let labels = arguments.labels.as_deref().map(text::read).transpose()?.unwrap_or_default();
    let labels: Vec<&str> = labels.trim().lines().collect();
    if ![0, 1000].contains(&labels.len()) {
        return Err(format!("--labels has {} lines, but there are 1000 classes", labels.len()).into());
    }
    let model = ResNet18::load(hub::file(arguments.model.as_deref(), "timm/resnet18.a1_in1k", "model.safetensors")?)?;

    let (logits, probabilities) = classify(&model, &pixels, &MEAN, &DEVIATION)?;
    let mut classes: Vec<(usize, &f32)> = probabilities.as_slice().iter().enumerate().collect();
    classes.sort_by(|a, b| b.1.total_cmp(a.1));
    for &(class, probability) in &classes[..5] {
        println!("{:5.1}%  class {class}  {}", 100.0 * probability, labels.get(class).unwrap_or(&""));
    }
    if let Some(path) = &arguments.save {
        let mut saved = tensor_dsl::Tensors::from_iter([("logits", logits)]);
        saved.insert("pixels", pixels);
        saved.save(path)?;
    }
    Ok(())
}

/// The square in the middle of the picture, upright.
fn read(path: &Path) -> Result<Tensor<u8>> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let (width, height) = (picture.width(), picture.height());
    let side = (f64::from(width.min(height)) * CROP).ceil() as u32;
    let square = picture.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    Ok(Tensor::from_vec(square.resize_exact(224, 224, FilterType::CatmullRom).into_rgb8().into_raw(), [224, 224, 3])?)
}
