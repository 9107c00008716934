//! Training 16-bit weights, the warning where that would lose steps, and `as` on a whole model.

use tensor_runtime::{DType, Executor, Rng, Tensor, Tensors, bf16};

use super::{backends, call, elements, function};

/// The weight, which starts at the `bf16` nearest 0.1, after a hundred steps of 1e-5 down a constant slope.
fn trained(optimizer: &str, element: &str, executor: &mut Executor) -> f32 {
    let f = function(&format!(
        "struct Model {{ w: {element}[20] = 0.10009765625 }}
        pub fn f(model: &mut Model, opt: &mut {optimizer}) {{ opt.step(model, grad(model.w.sum(), model), lr = 1e-5) }}"
    ));
    let mut arguments = Tensors::new();
    for name in ["model", "opt"] {
        f.init(name, &mut arguments, &mut Rng::seed(0)).unwrap();
    }
    for _ in 0..100 {
        f.call_into(executor, &mut arguments, &mut Tensors::new()).unwrap();
    }
    let weight = arguments.get("model.w").unwrap().to_dtype(DType::F32).unwrap().typed::<f32>().unwrap().as_slice()[19];
    weight + arguments.tensor::<f32>("opt.residual.w").map_or(0.0, |residual| residual.as_slice()[19])
}

#[test]
fn master_weights_move_as_f32_weights_do() {
    let start = bf16::from_f32(0.1).to_f32();
    for backend in backends() {
        let executor = &mut Executor::new().backend(backend);
        for optimizer in ["AdamW", "Adam", "Momentum", "Muon"] {
            let exact = trained(&format!("{optimizer}<Model>"), "f32", executor);
            assert!(start - exact > 0.00099, "{optimizer} on {backend}: {exact}");
            for element in ["bf16", "f16", "f32"] {
                let kept = trained(&format!("{optimizer}<Model, MASTER = true>"), element, executor);
                assert!((kept - exact).abs() < 1e-7, "{optimizer} of {element} on {backend}: {kept}, not {exact}");
            }
            assert_eq!(trained(&format!("{optimizer}<Model>"), "bf16", executor), start, "{optimizer} on {backend}");
        }
    }
}

#[test]
fn an_optimizer_that_would_lose_steps_is_warned_of_once() {
    let warnings = |attribute: &str, element: &str, master: bool, body: &str| {
        let f = function(&format!(
            "type Model = Linear<2, 2, E = {element}>;
            {attribute} pub fn f(model: &mut Model, opt: &mut AdamW<Model, {master}>, g: &Grad<Model>) {{ {body} }}"
        ));
        f.warnings().unwrap().to_vec()
    };
    let [warning] = &warnings("#[allow(dead_code)]", "bf16", false, "opt.step(model, g)")[..] else { panic!() };
    for words in [":2:", "warning: in `AdamW", "weights of bf16", "MASTER = true", "#[allow(lost_updates)]"] {
        assert!(warning.contains(words), "{warning}");
    }
    assert_eq!(warnings("", "f16", true, "sgd(model, g)").len(), 1);
    assert!(warnings("#[allow(unused, lost_updates)]", "bf16", false, "opt.step(model, g)").is_empty());
    assert!(warnings("", "bf16", true, "opt.step(model, g)").is_empty());
    assert!(warnings("", "f32", false, "opt.step(model, g)").is_empty());
    // A local keeps all its bits.
    assert!(warnings("", "bf16", false, "let mut fast = model; sgd(fast, g);").is_empty());
}

#[test]
fn a_model_is_converted_as_a_whole_and_its_gradient_passes_through() {
    let f = function(
        "struct Generic<E> { scale: E[1], exact: f32[1] }
        struct Plain { generic: Generic<f32>, layer: Linear<1, 1, false>, count: i64 }
        pub fn f(model: &Plain) -> _ {
            let half = model as bf16;
            let generic: Generic<bf16> = half.generic;
            let back: Plain = half as f32;
            (half, grad(half.layer(generic.scale).sum(), model), back.layer.weight)
        }",
    );
    let (third, rounded) = (1.0f32 / 3.0, bf16::from_f32(1.0 / 3.0));
    let arguments = [
        ("model.generic.scale", Tensor::from([third]).into()),
        ("model.generic.exact", Tensor::from([third]).into()),
        ("model.layer.weight", Tensor::from([[third]]).into()),
        ("model.count", Tensor::scalar(7i64).into()),
    ];
    for backend in backends() {
        let results = call(&f, &mut Executor::new().backend(backend), &arguments);
        assert_eq!(elements::<bf16>(&results, "out.0.generic.scale"), [rounded]);
        assert_eq!(elements::<bf16>(&results, "out.0.layer.weight"), [rounded]);
        assert_eq!(elements::<f32>(&results, "out.0.generic.exact"), [third]);
        assert_eq!(elements::<i64>(&results, "out.0.count"), [7]);
        assert_eq!(elements::<f32>(&results, "out.1.layer.weight"), [rounded.to_f32()]);
        assert_eq!(elements::<f32>(&results, "out.2"), [rounded.to_f32()]);
    }
}
