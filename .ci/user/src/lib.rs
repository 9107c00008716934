//! A library with a model, and with every kind of signature.

renamed::tensor! {
    include!("src/the model.tensor");

    pub const RATE: f32 = 1e-3;
    pub type Optimizer = AdamW<Mlp>;

    /// Takes one step.
    pub fn train(model: &mut Mlp, opt: &mut Optimizer, x: f32[B, 784], y: i64[B], lr: f32) -> f32 {
        let loss = model(x).cross_entropy(y);
        opt.step(model, grad(loss, model), lr = lr);
        loss
    }
}

/// Nothing here is ever used.
mod unused {
    renamed::tensor! {
        pub const lower: usize = 3;
        pub type Pair = (Linear<2, 2>, f16[3]);

        pub struct open<N> {
            Upper: bf16[N],
            empty: (),
        }

        pub fn Many(a: &open<N>, b: &mut Pair, c: (f32, bool[2]), d: [f32; 2], e: usize, F: u8, g: &mut i32) -> _ {
            *g += 1;
            (a.Upper, (c.1, d), arange(e), F)
        }

        pub fn nothing() {}
    }

    renamed::tensor! {}
}
