//! The six lessons of Andrej Karpathy's "Neural Networks: Zero to Hero". The models are in `lessons.tensor`.

#[path = "../support/mod.rs"]
mod support;
mod words;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use support::progress::Progress;
use support::schedule::StepDown;
use support::{Result, plot};
use tensor_dsl::prelude::*;
use words::{BOUNDARY_TOKEN, Examples, Words};

tensor! {
    include!("examples/zero_to_hero/lessons.tensor");
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Lesson {
    /// The gradient of one neuron, then a tiny network
    Autograd,
    /// The next letter from the last one
    Bigram,
    /// A hidden layer over three letters
    Mlp,
    /// Careful initial values and batch normalisation
    #[value(alias = "batch-norm", alias = "batch_norm")]
    Batchnorm,
    /// That model's backward pass by hand, checked against `grad`
    Backprop,
    /// Eight letters, joined two at a time
    Wavenet,
}

/// Learns to make up words, in six lessons
#[derive(Parser)]
#[command(name = "zero_to_hero")]
struct Arguments {
    /// Which lesson to run [default: all, in order]
    lesson: Option<Lesson>,
    /// A UTF-8 list with one word a line [default: the words of this project's manual]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// How many batches of 32 to train on [default: 200000 with --data, otherwise 2000]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// Decides the split, the initial weights and the batches
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let lessons = arguments.lesson.as_ref().map_or(Lesson::value_variants(), std::slice::from_ref);
    support::exit(lessons.iter().try_for_each(|&lesson| teach(lesson, &arguments)))
}

fn teach(lesson: Lesson, arguments: &Arguments) -> Result {
    let mut rng = Rng::seed(arguments.seed);
    let words = Words::read(arguments.data.as_deref(), &mut rng)?;
    let (letters, rng) = (words.vocabulary.size(), &mut rng);
    let steps = arguments.steps.unwrap_or(if arguments.data.is_some() { 200_000 } else { 2000 });
    let halfway = StepDown { before: 0.1, after: 0.01, at: steps / 2 };
    let course = |context, rate| Course { words: &words, context, steps, rate };
    println!("\n== {lesson:?} ==");
    match lesson {
        Lesson::Autograd => autograd(arguments.steps.unwrap_or(500), rng),
        Lesson::Bigram => {
            let rate = StepDown { before: 5.0, after: 0.5, ..halfway };
            course(1, rate).train(Bigram::init(letters, rng)?, bigram_step, bigram, rng)
        }
        Lesson::Mlp => course(3, halfway).train(Mlp::init(letters, rng)?, mlp_step, mlp, rng),
        Lesson::Batchnorm => course(3, halfway).train(Normed::init(letters, rng)?, normed_step, normed, rng),
        Lesson::Backprop => {
            let model = Normed::init(letters, rng)?;
            check_by_hand(model.clone(), &words.split(3).0, rng)?;
            course(3, halfway).train(model, by_hand_step, normed, rng)
        }
        Lesson::Wavenet => {
            let rate = StepDown { at: steps / 4 * 3, ..halfway };
            course(8, rate).train(WaveNet::init(letters, rng)?, wavenet_step, wavenet, rng)
        }
    }
}

fn autograd(steps: usize, rng: &mut Rng) -> Result {
    let (out, (w1, w2, b)) = neuron(2.0, 0.0, -3.0, 1.0, 6.881_373_4)?;
    println!("tanh(x1 w1 + x2 w2 + b) = {out:.4}, with the slopes {w1:.4} (w1), {w2:.4} (w2) and {b:.4} (b)");

    let x = [[2.0, 3.0, -1.0], [3.0, -1.0, 0.5], [0.5, 1.0, 1.0], [1.0, 1.0, -1.0]];
    let y = [1.0, -1.0, -1.0, 1.0];
    let (mut model, mut losses) = (Tiny::init(rng), Vec::new());
    for _ in 0..steps {
        losses.push(tiny_step(&mut model, &x, &y, 0.05)?.0);
    }
    let (loss, predicted) = tiny_step(&mut model, &x, &y, 0.0)?;
    println!("{}wanted {y:?}, predicted {predicted}\ntraining loss: {loss:.4}", plot::losses(&losses, 0));
    Ok(())
}

fn check_by_hand(mut model: Normed, examples: &Examples, rng: &mut Rng) -> Result {
    let (x, y) = examples.random_batch(rng);
    let gaps = compare_gradients(&mut model, &x, &y)?;
    for (name, gap) in ["embed", "w1", "norm.weight", "norm.bias", "w2", "b2"].iter().zip(gaps.as_slice()) {
        println!("{name:12} differs from grad by at most {gap:.1e}");
    }
    if gaps.as_slice().iter().all(|&gap| gap < 1e-6) { Ok(()) } else { Err("the backward pass is wrong".into()) }
}

type Step<M> = fn(&mut M, &Tensor<i64>, &Tensor<i64>, f32) -> tensor_dsl::Result<f32>;
type Logits<M> = fn(&M, &Tensor<i64>) -> tensor_dsl::Result<Tensor>;

/// How a model is taught.
struct Course<'a> {
    words: &'a Words,
    /// How many letters the model sees.
    context: usize,
    steps: usize,
    rate: StepDown,
}

impl Course<'_> {
    fn train<M>(&self, mut model: M, step: Step<M>, logits: Logits<M>, rng: &mut Rng) -> Result {
        let (training, validation) = self.words.split(self.context);
        let (mut progress, mut losses) = (Progress::new(0..self.steps), Vec::new());
        for at in 0..self.steps {
            let (x, y) = training.random_batch(rng);
            let loss = step(&mut model, &x, &y, self.rate.at(at))?;
            progress.update(at, loss);
            losses.push(loss);
        }
        let made = (0..10).map(|_| self.make_up(&model, logits, rng)).collect::<Result<Vec<_>>>()?;
        println!("{}{}", plot::losses(&losses, 0), made.join(" "));
        println!("training loss: {:.4}", mean_loss(&model, logits, &training)?);
        println!("validation loss: {:.4}", mean_loss(&model, logits, &validation)?);
        Ok(())
    }

    fn make_up<M>(&self, model: &M, logits: Logits<M>, rng: &mut Rng) -> Result<String> {
        let mut letters = vec![BOUNDARY_TOKEN; self.context];
        for start in 0..30 {
            match draw(&logits(model, &Tensor::from_slice(&letters[start..], [1, self.context])?)?, rng)?.item() {
                BOUNDARY_TOKEN => break,
                letter => letters.push(letter),
            }
        }
        Ok(self.words.vocabulary.decode(&letters[self.context..]))
    }
}

fn mean_loss<M>(model: &M, logits: Logits<M>, examples: &Examples) -> Result<f64> {
    let mut total = 0.0;
    for rows in Vec::from_iter(0..examples.count()).chunks(1024) {
        let (x, y) = examples.batch(rows);
        total += f64::from(judge(&logits(model, &x)?, &y)?) * rows.len() as f64;
    }
    Ok(total / examples.count() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_lesson_runs_and_the_backward_pass_by_hand_is_right() {
        let arguments = Arguments::parse_from(["zero_to_hero", "--steps", "3"]);
        Lesson::value_variants().iter().for_each(|&lesson| teach(lesson, &arguments).unwrap());
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let examples = |text: &str| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            let words = Words::read(Some(file.path()), &mut Rng::seed(0)).unwrap();
            let training = words.split(3).0;
            (words.vocabulary, training.batch(&Vec::from_iter(0..training.count())))
        };
        let untidy = format!("\u{feff}{}", "Zoe\u{308}\r\n\r\n  ANA \r\n".repeat(5));
        assert_eq!(examples(&untidy), examples(&"zoë\nana\n".repeat(5)));
    }
}
