//! A block's warnings stay warnings where Rust's own are errors.
#![deny(warnings, deprecated)]

const WIDTH: usize = 4;

tensor_dsl::tensor! {
    pub fn train(w: &mut bf16[2]) {
        sgd(w, grad(w.sum(), w));
    }

    pub fn total(x: f32[B, WIDTH]) -> f32 {
        x.sum()
    }

    #[allow(undeclared_size)]
    pub fn any_total(x: f32[B, WIDTH]) -> f32 {
        x.sum()
    }
}

fn main() {
    let unused = WIDTH;
}
