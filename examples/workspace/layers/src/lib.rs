//! A crate of layers. Another crate's `tensor!` block imports them with `use layers::Classifier;`.
#![warn(missing_docs)]

tensor_dsl::tensor! {
    // Its `pub fn`s are for other blocks, so they may leave shapes open. None becomes a Rust function.
    #![module]

    /// Residual blocks of any width, from `residual.tensor`.
    pub mod residual;

    use residual::Residual;

    /// The numbers that describe a point.
    pub const FEATURES: usize = 2;

    /// This is private, so a `[B, T]` in another crate is still symbolic.
    const T: usize = 16;

    /// Sorts points into two classes.
    pub struct Classifier {
        embed: Linear<FEATURES, T>,
        blocks: [Residual<T>; 2],
        head: Linear<T, 2>,
    }

    impl Classifier {
        pub fn forward(&self, x: f32[.., FEATURES]) -> f32[.., 2] {
            self.head(self.blocks(self.embed(x)))
        }
    }

    /// The share of rows whose largest logit is at the label.
    pub fn accuracy(logits: Tensor, labels: Tensor) -> f32 {
        ((logits.argmax(-1) == labels) as f32).mean()
    }
}
