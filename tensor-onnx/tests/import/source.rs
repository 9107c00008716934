//! The generated source: its names, and what a user adds beside it.

use tensor_onnx::{Model, Options};
use tensor_runtime::{Module, Rng, Tensor, Tensors};

use crate::writer::{Graph, graph};
use crate::{OPSET, assert_close, assert_has, counting, import, run, wavy};

pub fn network() -> Graph {
    let nodes = "a = Gemm(x, layers.0.weight, layers.0.bias) transB=1
        b = BatchNormalization(a, norm.weight, norm.bias, norm.running_mean, norm.running_var); c = Tanh(b)
        y = Gemm(c, layers.1.weight, layers.1.bias) transB=1";
    let mut network = graph("x: f32[batch, 4] -> y", nodes);
    for layer in ["layers.0", "layers.1"] {
        network =
            network.weight(&format!("{layer}.weight"), wavy(&[4, 4])).weight(&format!("{layer}.bias"), wavy(&[4]));
    }
    for name in ["weight", "bias", "running_mean", "running_var"] {
        network = network.weight(&format!("norm.{name}"), Tensor::<f32>::ones([4]));
    }
    network
}

#[test]
fn weights_keep_their_names_and_nesting() {
    let model = import(&network());
    assert_has(model.source(), "layers: [LayersWeights; 2],");
    assert_has(model.source(), "#[frozen]\n    running_mean: f32[4],");
    assert_eq!(model.weights().get("layers.1.weight"), Some(&wavy(&[4, 4])));
}

#[test]
fn pytorchs_notes_name_a_folded_matrix_and_freeze_a_buffer() {
    const KIND: &str = "pkg.torch.export.graph_signature.InputSpec.kind";
    let noted = graph("x: f32[2] -> y", "a = MatMul(x, val_7); b = Mul(a, rope.frequencies); y = Mul(b, gain)")
        .weight("val_7", wavy(&[2, 2]))
        .note("val_7", "pkg.onnxscript.optimizer.folded_from", "['proj.weight']")
        .weight("rope.frequencies", wavy(&[2]))
        .note("rope.frequencies", KIND, "BUFFER")
        .weight("gain", Tensor::scalar(2.0_f32))
        .note("gain", KIND, "PARAMETER");
    let model = import(&noted);
    assert_has(model.source(), "x.matmul(model.proj.kernel)");
    assert_has(model.source(), "#[frozen]\n    frequencies: f32[2],");
    assert_has(model.source(), "rope: RopeWeights,\n    gain: f32,");
}

#[test]
fn a_function_beside_the_saved_model_fine_tunes_it() {
    let folder = tempfile::tempdir().unwrap();
    import(&network()).save(folder.path()).unwrap();
    let training = r#"
        include!("model.tensor");
        pub fn train(model: &mut Model, opt: &mut AdamW<Model>, x: f32[B, 4], y: i64[B]) -> f32 {
            let loss = forward(model, x).cross_entropy(y);
            opt.step(model, grad(loss, model), lr = 0.05);
            loss
        }"#;
    std::fs::write(folder.path().join("train.tensor"), training).unwrap();
    let train = Module::open(folder.path().join("train.tensor")).unwrap().function("train").unwrap();
    let weights = Tensors::load(folder.path().join("model.safetensors")).unwrap();
    let mut arguments: Tensors = weights.iter().map(|(path, leaf)| (format!("model.{path}"), leaf.clone())).collect();
    arguments.insert("x", wavy(&[4, 4]));
    arguments.insert("y", Tensor::from([0_i64, 1, 2, 3]));
    train.init("opt", &mut arguments, &mut Rng::seed(0)).unwrap();
    let mut step = |_| train.call(&mut arguments).unwrap().tensor::<f32>("out").unwrap().item();
    let losses: Vec<f32> = (0..60).map(&mut step).collect();
    assert!(losses[0] > 1.0 && losses[59] < 0.1, "{losses:?}");
    assert_eq!(arguments.get("model.norm.running_var"), weights.get("norm.running_var"));
}

#[test]
fn any_name_stays_text() {
    let names = ["fn", "model", "relu", "B", "0", "_", "$7", "é\u{2028}", "a\npub fn b() {}", "*/ \"); //", "{x}"];
    for name in names {
        // The writer's own syntax cannot spell such names, so they replace others of the same length.
        let [input, size, weight, output] = ["I", "S", "W", "O"].map(|letter| letter.repeat(name.len() + 3));
        let (signature, node) =
            (format!("{input}: f32[{size}, 20] -> {output}"), format!("{output} = Add({input}, {weight})"));
        let mut file = graph(&signature, &node).weight(&weight, counting(&[20])).file(OPSET);
        for (old, ending) in [(input, "   "), (size, "   "), (weight, " . "), (output, "\r\n ")] {
            while let Some(at) = file.windows(old.len()).position(|window| window == old.as_bytes()) {
                file[at..][..old.len()].copy_from_slice(format!("{name}{ending}").as_bytes());
            }
        }
        let model = Model::from_bytes(file, &Options::new()).unwrap();
        assert_eq!(Module::parse(model.source()).unwrap().function_names(), ["forward"]);
        assert_eq!(model.outputs()[0].name, format!("{name}\r\n "));
        let doubled: Vec<f32> = (0..20).map(|at| 2.0 * at as f32).collect();
        assert_close(&run(&model, &[counting(&[1, 20])]), &[1, 20], &doubled);
    }
}

#[test]
fn an_attribute_cannot_add_source() {
    let einsum = graph("x: f32[2] -> y", "y = Einsum(x) equation=i\"+x");
    assert_has(&crate::refusal(&einsum), "may hold only letters");
}
