#[rustfmt::skip] tensor_dsl::tensor! {
    pub fn f(x: f32[4]) -> f32[4] {
        let y = x + ;
        y
    }
}

#[rustfmt::skip] tensor_dsl::tensor! {
    #![fast]
}

fn main() {}
