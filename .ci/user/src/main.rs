//! Trains the library's model until it knows two pictures.

use renamed::prelude::*;
use user::{Mlp, Optimizer, RATE, train};

fn main() -> renamed::Result<()> {
    let mut rng = Rng::seed(0);
    let (mut model, mut opt) = (Mlp::init(&mut rng), Optimizer::init(&mut rng));
    let (images, labels) = (Tensor::from_fn([2, 784], |_| f32::from(rng.below(2) == 0)), [3, 8]);
    for _ in 0..5 {
        train(&mut model, &mut opt, &images, &labels, RATE)?;
    }
    assert_eq!(model.predict(&images)?.as_slice(), labels);
    Ok(())
}
