//! Learning rates as functions of the step, which counts from 0.

use std::f32::consts::PI;

/// Rises in a line to `peak` over `warmup` steps, then falls along half a cosine to `floor` at `steps`.
#[derive(Clone, Copy, Debug)]
pub struct Cosine {
    pub peak: f32,
    pub floor: f32,
    pub warmup: usize,
    pub steps: usize,
}

impl Cosine {
    pub fn at(&self, step: usize) -> f32 {
        if step < self.warmup {
            return self.peak * (step + 1) as f32 / (self.warmup + 1) as f32;
        }
        let decayed = (step - self.warmup) as f32 / self.steps.saturating_sub(self.warmup).max(1) as f32;
        self.floor + (self.peak - self.floor) * 0.5 * (1.0 + (PI * decayed.min(1.0)).cos())
    }
}

/// `before` until step `at`, and `after` from then on.
#[derive(Clone, Copy, Debug)]
pub struct StepDown {
    pub before: f32,
    pub after: f32,
    pub at: usize,
}

impl StepDown {
    pub fn at(&self, step: usize) -> f32 {
        if step < self.at { self.before } else { self.after }
    }
}
