//! The application's two blocks. They are in its library, so that an edit to `main.rs` compiles no kernel again.

pub mod training {
    tensor_dsl::tensor! {
        use layers::{Classifier, FEATURES};

        pub type Optimizer = AdamW<Classifier>;

        pub fn step(model: &mut Classifier, opt: &mut Optimizer, x: f32[B, FEATURES], y: i64[B]) -> f32 {
            let loss = model(x).cross_entropy(y);
            opt.step(model, grad(loss, model), lr = 0.01);
            loss
        }
    }
}

pub mod evaluation {
    tensor_dsl::tensor! {
        use layers::residual::Residual;
        use layers::{Classifier, FEATURES, accuracy};

        pub fn score(model: &Classifier, x: f32[B, FEATURES], y: i64[B]) -> f32 {
            model(x).accuracy(y)
        }

        /// How much a block changes what it is given, on average.
        pub fn effect(embed: &Linear<FEATURES, 16>, block: &Residual<16>, x: f32[B, FEATURES]) -> f32 {
            (block(embed(x)) - embed(x)).abs().mean()
        }
    }
}
