//! Cuts a text into the batches that a language model learns from.

use tensor_dsl::{Rng, Tensor};

use super::Result;

/// Windows of a text, and the same windows one token later: each token's target is the next.
pub fn windows(tokens: &[i64], starts: &[usize], length: usize) -> (Tensor<i64>, Tensor<i64>) {
    let shifted = |by| Tensor::from_fn([starts.len(), length], |at| tokens[starts[at / length] + at % length + by]);
    (shifted(0), shifted(1))
}

/// Where `count` windows of `length` tokens start, chosen at random.
pub fn random_starts(tokens: &[i64], count: usize, length: usize, rng: &mut Rng) -> Vec<usize> {
    (0..count).map(|_| rng.below(tokens.len() - length)).collect()
}

/// The mean loss over every token but the first, given the mean `loss` of a batch of windows.
pub fn mean_loss(
    tokens: &[i64],
    length: usize,
    mut loss: impl FnMut(&Tensor<i64>, &Tensor<i64>) -> tensor_dsl::Result<f32>,
) -> Result<f32> {
    let targets = tokens.len() - 1;
    let whole: Vec<usize> = (0..targets / length).map(|window| window * length).collect();
    let rest = [whole.len() * length];
    let batches = whole.chunks(16).map(|starts| (starts, length)).chain([(&rest[..], targets % length)]);
    let mut total = 0.0;
    for (starts, length) in batches.filter(|&(_, length)| length > 0) {
        let (x, y) = windows(tokens, starts, length);
        total += f64::from(loss(&x, &y)?) * y.len() as f64;
    }
    Ok((total / targets as f64) as f32)
}
