//! The data, schedule and checkpoints of a run, whether one process trains or several.

use std::path::PathBuf;

use tensor_dsl::prelude::*;

use crate::support::schedule::Cosine;
use crate::support::text::{self, Vocabulary};
use crate::support::{Result, batches};
use crate::{CONTEXT, Training, loss};

/// The windows of text in one step.
pub const BATCH: usize = 12;

#[derive(clap::Args)]
pub struct Recipe {
    /// A UTF-8 text to learn [default: this project's manual]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// How many steps the whole run takes
    #[arg(long, value_name = "N", default_value_t = 2000)]
    pub steps: usize,
    /// Decides the initial weights and the batches
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Where the model, the optimizer and the random state are saved
    #[arg(long, value_name = "FILE", default_value = "train_gpt.safetensors")]
    checkpoint: PathBuf,
    /// How many steps lie between two checkpoints
    #[arg(long, value_name = "N", default_value = "250")]
    save_every: std::num::NonZeroUsize,
    /// Go on from the checkpoint. With the same --data and --steps, the run ends as if it had never stopped
    #[arg(long)]
    resume: bool,
}

/// A text as tokens, with its last tenth held out.
pub struct Data {
    pub vocabulary: Vocabulary,
    pub training: Vec<i64>,
    validation: Vec<i64>,
}

impl Data {
    pub fn validation_loss(&self, run: &Training) -> Result<f32> {
        batches::mean_loss(&self.validation, CONTEXT, |x, y| loss(&run.model, x, y))
    }
}

impl Recipe {
    pub fn data(&self) -> Result<Data> {
        let text = self.data.as_deref().map_or_else(|| Ok(text::MANUAL.concat()), text::read)?;
        let vocabulary = Vocabulary::of(&text);
        let mut training = vocabulary.encode(&text)?;
        let (length, least) = (training.len(), 10 * (CONTEXT + 1));
        if length < least {
            return Err(format!("the text is too short: it has {length} characters, and training needs {least}").into());
        }
        let validation = training.split_off(length * 9 / 10);
        Ok(Data { vocabulary, training, validation })
    }

    /// A new run, or the one in the checkpoint.
    pub fn start(&self, data: &Data) -> Result<Training> {
        let alphabet: Tensor<i32> = data.vocabulary.characters().map(|character| character as i32).collect();
        if !self.resume {
            return Ok(Training { alphabet, ..Training::init(data.vocabulary.size(), &mut Rng::seed(self.seed))? });
        }
        let (run, name) = (Training::load(&self.checkpoint)?, self.checkpoint.display());
        if run.alphabet != alphabet {
            return Err(format!("{name} was trained on a text with other characters; pass the same --data").into());
        }
        match run.steps.item() {
            taken if (0..=self.steps as i64).contains(&taken) => Ok(run),
            taken => Err(format!("{name} has taken {taken} steps, but --steps is {}", self.steps).into()),
        }
    }

    pub fn rate(&self, step: usize) -> f32 {
        Cosine { peak: 1e-3, floor: 1e-4, warmup: 100, steps: self.steps }.at(step)
    }

    pub fn save_if_due(&self, run: &Training) -> Result {
        let taken = run.steps.item() as usize;
        if taken % self.save_every == 0 || taken == self.steps {
            run.save(&self.checkpoint)?;
        }
        Ok(())
    }
}
