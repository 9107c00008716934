//! With fixed sizes, rustc checks the shape of an array.

tensor_dsl::tensor! {
    pub fn total(x: f32[2, 3]) -> f32 {
        x.sum()
    }
}

fn main() {
    let _ = total(&[[0.0f32; 2]; 3]);
}
