//! How many kernels the single operators among the workloads become.

use tensor_dsl::{Format, Module, Stage};

#[test]
fn operators_fuse() {
    let module = Module::open(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/workloads/kernels.tensor")).unwrap();
    let launches = |name| {
        let dump = module.function(name).unwrap().dump(Stage::Kernels, Format::Json).unwrap();
        serde_json::from_str::<serde_json::Value>(&dump).unwrap()["launches"].as_array().unwrap().len()
    };
    assert_eq!(["bias_gelu", "masked_softmax", "adam_update"].map(launches), [1; 3]);
    for name in ["residual_norm", "classifier_loss"] {
        assert!(launches(name) <= 2, "`{name}` is {} kernels", launches(name));
    }
}
