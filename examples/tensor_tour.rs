//! Tensors in plain Rust, outside the macro: `cargo run --example tensor_tour`.

use tensor_dsl::operators::VarOptions;
use tensor_dsl::prelude::*;

fn show(title: &str, tensor: &Tensor) {
    println!("{title}: {tensor:.4?}\n");
}

fn main() -> tensor_dsl::Result<()> {
    let a = Tensor::from([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    let counting = Tensor::arange(12);
    show("From nested arrays", &a);
    show("Counting", &counting);
    show("Normally distributed", &Tensor::normal([2, 3], &mut Rng::seed(0)));

    show("Reshaped", &counting.reshape([3, -1]));
    show("Transposed", &a.transpose(0, 1));
    show("A matmul", &a.matmul(counting.reshape([3, 4])));
    show("One matmul for each matrix of a batch", &counting.reshape([2, 2, 3]).matmul(a.transpose(0, 1)));
    show("A row broadcast over a matrix", &(&a * Tensor::from([1.0, 10.0, 100.0]) + 0.5));

    // `exp(300)` is far beyond f32, but softmax subtracts the maximum first.
    show("Softmax of 100, 200 and 300", &Tensor::from([100.0, 200.0, 300.0]).softmax(-1));
    show("Each row's mean", &a.mean_with(-1));
    show("Each row's variance", &a.var_with(VarOptions::new().axes(-1).correction(0.0)));
    show("Layer norm", &a.layer_norm());

    // Each position may attend to itself and to those before it.
    let future = !Tensor::<bool>::ones([4, 4]).tril();
    show(
        "Attention weights under a causal mask",
        &Tensor::zeros([4, 4]).masked_fill(&future, f32::NEG_INFINITY).softmax(-1),
    );

    let x = Tensor::from([1.0, 2.0, 3.0]).require_grad();
    x.square().sum().backward()?;
    show("The gradient of the sum of squares", &x.grad().unwrap_or_default());

    if let Err(error) = a.try_matmul(&a) {
        println!("An error: {error}");
    }
    Ok(())
}
