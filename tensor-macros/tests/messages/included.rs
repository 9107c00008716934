//! A mistake in a file is quoted at the `include!` that led to it.

tensor_dsl::tensor! {
    include!(env!("INCLUDED"));
}

fn main() {}
