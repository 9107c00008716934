#![deny(deprecated)]

tensor_dsl::tensor! {
    pub fn train(w: &mut bf16[2]) {
        sgd(w, grad(w.sum(), w));
    }
}

fn main() {}
