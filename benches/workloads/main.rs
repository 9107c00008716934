//! Times the sixteen workloads, fused and eager: `cargo bench`, or `cargo bench -- gpt` for those whose name has `gpt`.

use std::time::{Duration, Instant};

use tensor_dsl::{Backend, DType, Executor, Function, Result, Rng, Tensor, Tensors};

tensor_dsl::tensor! {
    include!("benches/workloads/kernels.tensor");
    include!("benches/workloads/small.tensor");
    include!("benches/workloads/gpt.tensor");
    include!("benches/workloads/resnet.tensor");
}

/// Each function with its symbolic sizes, as `torch_peer.py` has them.
const WORKLOADS: [(&Function, &[(&str, usize)]); 16] = [
    (bias_gelu_function(), &[("N", 4096)]),
    (masked_softmax_function(), &[("N", 48)]),
    (residual_norm_function(), &[("N", 4096)]),
    (classifier_loss_function(), &[("N", 1024)]),
    (adam_update_function(), &[("N", 1 << 22)]),
    (square_matmul_function(), &[]),
    (causal_attention_function(), &[("B", 4), ("T", 256)]),
    (makemore_step_function(), &[("B", 32)]),
    (mlp_step_function(), &[("B", 128)]),
    (cnn_step_function(), &[("B", 64)]),
    (lstm_step_function(), &[("T", 32), ("B", 32)]),
    (gpt_step_function(), &[("B", 12), ("T", 64)]),
    (policy_function(), &[]),
    (gpt2_prefill_function(), &[("T", 128)]),
    (gpt2_decode_function(), &[("past", 128)]),
    (resnet18_function(), &[("B", 1)]),
];

/// Every workload has at least this many classes.
const LABELS: usize = 10;

fn main() -> Result<()> {
    let filters: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    println!("{:18}{:>12}{:>12}{:>10}", "workload", "fused", "eager", "speed-up");
    for (function, sizes) in WORKLOADS {
        if filters.is_empty() || filters.iter().any(|filter| function.name().contains(filter)) {
            let arguments = make_up(function, sizes)?;
            let (fused, expected) = time(function, Backend::Aot, arguments.clone())?;
            let (eager, actual) = time(function, Backend::Eager, arguments)?;
            assert_agree(function, &expected, &actual)?;
            println!("{:18}{fused:>12.2?}{eager:>12.2?}{:>9.2}x", function.name(), eager.div_duration_f64(fused));
        }
    }
    Ok(())
}

/// Structs start as their initialisers say, and other tensors are random.
fn make_up(function: &Function, sizes: &[(&str, usize)]) -> Result<Tensors> {
    let (mut arguments, mut rng) = (Tensors::new(), Rng::seed(0));
    sizes.iter().for_each(|&(name, size)| arguments.insert_size(name, size));
    for argument in function.arguments()? {
        function.init(&argument.name, &mut arguments, &mut rng)?;
        for leaf in argument.leaves.iter().filter(|_| !argument.is_struct) {
            let shape = arguments.get(&leaf.path).expect("`init` made it").shape().to_vec();
            match leaf.dtype {
                DType::I64 => arguments.insert(&leaf.path, Tensor::from_fn(shape, |_| rng.below(LABELS) as i64)),
                DType::Bool => arguments.insert(&leaf.path, Tensor::from_fn(shape, |_| rng.below(2) == 0)),
                _ => arguments.insert(&leaf.path, Tensor::from_fn(shape, |_| rng.below(1 << 20) as f32 / 1e6)),
            }
        }
    }
    Ok(arguments)
}

/// The median time of a call, and the first call's results.
fn time(function: &Function, backend: Backend, mut arguments: Tensors) -> Result<(Duration, Tensors)> {
    let (mut executor, mut results) = (Executor::new().backend(backend), Tensors::new());
    for model in function.arguments()?.iter().filter(|argument| argument.is_struct && !argument.mutable) {
        model.leaves.iter().filter_map(|leaf| arguments.get(&leaf.path)).for_each(|leaf| executor.bind_tensor(leaf));
    }
    function.call_into(&mut executor, &mut arguments, &mut results)?;
    let (first, begun, mut times) = (results.clone(), Instant::now(), Vec::new());
    while times.len() < 7 || begun.elapsed() < Duration::from_secs(1) {
        let start = Instant::now();
        function.call_into(&mut executor, &mut arguments, &mut results)?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok((times[times.len() / 2], first))
}

/// A time counts only if the answer is right.
fn assert_agree(function: &Function, fused: &Tensors, eager: &Tensors) -> Result<()> {
    for (name, _) in eager.iter() {
        let (fused, eager) = (fused.tensor::<f32>(name)?.as_slice(), eager.tensor::<f32>(name)?.as_slice());
        let largest = eager.iter().fold(0.0, |largest, x| x.abs().max(largest));
        let agree = fused.iter().zip(eager).all(|(fused, eager)| (fused - eager).abs() <= 1e-3 * largest);
        assert!(agree, "the backends disagree on `{name}` of `{}`", function.name());
    }
    Ok(())
}
