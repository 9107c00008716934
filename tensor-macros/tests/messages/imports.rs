//! A `use` of what another block keeps private, and a mistake that lies in an imported function.

mod layers {
    tensor_dsl::tensor! {
        const T: usize = 4;

        pub mod shapes {
            pub fn square(x: Tensor) -> Tensor {
                x.reshape([super::T, super::T])
            }
        }
    }
}

tensor_dsl::tensor! {
    use layers::T;
}

tensor_dsl::tensor! {
    use layers::shapes::square;

    pub fn run(x: f32[15]) -> _ {
        square(x)
    }
}

fn main() {}
