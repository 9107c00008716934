//! Each function's first mistake is reported, and the Rust code that calls the functions adds no errors.

tensor_dsl::tensor! {
    pub struct Net {
        fc1: Linear<784, 256>,
        fc2: Linear<128, 10>,
    }

    pub fn inside_a_layer(net: &Net, x: f32[B, 784]) -> f32[B, 10] {
        net.fc2(net.fc1(x).relu())
    }

    /// A comment between the functions moves nothing.
    pub fn inner_dimension(a: f32[B, 784], b: f32[256, 10]) -> _ {
        a.matmul(b)
    }

    pub fn misspelt(x: f32[4]) -> f32[4] {
        x.sofmax(-1)
    }

    pub fn unknown_type(x: Lineer<2, 2>) {}

    pub fn sound(x: f32) -> f32 {
        -x
    }
}

fn main() -> tensor_dsl::Result<()> {
    let net = Net::init(&mut tensor_dsl::Rng::seed(0));
    let logits = inside_a_layer(&net, &[[0.0; 784]])?;
    inner_dimension(&logits, &logits)?.anything();
    misspelt(&[sound(1.0)?; 4])?;
    unknown_type(&net)
}
