//! Where tensors live, what is copied, and what a device refuses.

use tensor_runtime::device::{Device, Limits};
use tensor_runtime::{AnyTensor, Backend, ErrorKind, Executor, Rng, Tensor, Tensors, bf16};

use crate::interpreter::Interpreter;
use crate::{call, elements, function, gpus, vector};

fn interpreter(limits: Limits) -> Device {
    Device::new(Interpreter { limits, memory: 1 << 20 })
}

const TRAINING: &str = "
    pub struct Net { hidden: Linear<4, 6>, last: Linear<6, 1> }
    pub fn f(net: &mut Net, x: f32[8, 4], y: f32[8, 1]) -> f32 {
        let loss = (net.last(net.hidden(x).tanh()) - y).square().sum();
        sgd(net, grad(loss, net), 0.01);
        loss
    }";

/// The losses of ten steps, each on a new batch, and then the model.
fn train(mut executor: Executor) -> (Vec<f32>, Tensors) {
    let (f, mut arguments, mut results) = (function(TRAINING), Tensors::new(), Tensors::new());
    f.init("net", &mut arguments, &mut Rng::seed(1)).unwrap();
    let mut step = |step: usize| {
        arguments.insert("x", Tensor::from_fn([8, 4], |at| ((at + step) % 5) as f32 - 2.0));
        arguments.insert("y", Tensor::from_fn([8, 1], |at| ((at + step) % 2) as f32));
        f.call_into(&mut executor, &mut arguments, &mut results).unwrap();
        elements(&results, "out")[0]
    };
    ((0..10).map(&mut step).collect(), arguments)
}

#[test]
fn ten_training_steps_copy_the_model_once_and_then_only_batches_and_losses() {
    let close = |a: &[f32], b: &[f32]| a.iter().zip(b).all(|(a, b)| (a - b).abs() < 1e-4);
    let (expected_losses, expected) = train(Executor::new().backend(Backend::Eager));
    let (model_bytes, batch_bytes) = (4 * (24 + 6 + 6 + 1), 4 * (32 + 8));
    let devices = gpus().into_iter().map(|gpu| Device::open_new(gpu, 0).unwrap());
    for device in devices.chain([interpreter(Limits::default())]) {
        let (losses, model) = train(Executor::new().device(device.clone()));
        assert!(close(&losses, &expected_losses), "{losses:?} on {device:?}");
        let copied = device.transfers();
        assert_eq!((copied.uploads, copied.uploaded_bytes), (4 + 10 * 2, model_bytes + 10 * batch_bytes));
        assert_eq!((copied.downloads, copied.downloaded_bytes), (10, 10 * 4));
        for _ in 0..2 {
            assert!(close(elements(&model, "net.hidden.weight"), elements(&expected, "net.hidden.weight")));
        }
        assert_eq!(device.transfers().downloads, 11);
    }
}

#[test]
fn each_side_is_copied_only_when_the_other_has_changed() {
    let (f, [first, second]) =
        (function("pub fn f(x: &mut f32[N]) { *x += 1.0; }"), [(); 2].map(|()| interpreter(Limits::default())));
    let mut arguments: Tensors = [("x", vector([1f32, 2.0]))].into_iter().collect();
    let step = |arguments: &mut Tensors, executor: Executor| {
        f.call_into(&mut { executor }, arguments, &mut Tensors::new()).unwrap();
        [&first, &second].map(|device| (device.transfers().uploads, device.transfers().downloads))
    };
    let on = |device: &Device| Executor::new().device(device.clone());
    assert_eq!(step(&mut arguments, on(&first)), [(1, 0), (0, 0)]);
    assert_eq!(step(&mut arguments, on(&first)), [(1, 0), (0, 0)]);
    assert_eq!(step(&mut arguments, on(&second)), [(1, 1), (1, 0)]);
    assert_eq!(step(&mut arguments, Executor::new()), [(1, 1), (1, 1)]);
    assert_eq!(step(&mut arguments, on(&second)), [(1, 1), (2, 1)]);

    let snapshot = arguments.get("x").unwrap().clone();
    step(&mut arguments, on(&second));
    arguments.get_mut("x").unwrap().typed_mut::<f32>().unwrap().as_mut_slice()[0] = 0.0;
    step(&mut arguments, on(&second));
    assert_eq!(snapshot, vector([6f32, 7.0]));
    assert_eq!(Tensor::<f32>::try_from(arguments.remove("x").unwrap()).unwrap().into_vec(), [1.0, 9.0]);
}

#[test]
fn a_kernel_of_ones_own_reaches_the_buffer() {
    let (device, mut x) = (interpreter(Limits::default()), vector([bf16::ONE, bf16::ZERO]));
    device.buffer_mut::<Interpreter>(&mut x).unwrap().lock().unwrap().rotate_left(2);
    assert_eq!(x, vector([bf16::ZERO, bf16::ONE]));
    assert_eq!(*device.buffer::<Interpreter>(&x).unwrap().lock().unwrap(), x.as_bytes());
    assert_eq!((device.transfers().uploads, device.transfers().downloads), (1, 1));
    assert_eq!(device.backend::<Interpreter>().unwrap().memory, 1 << 20);
}

fn refusal(text: &str, device: Device, arguments: &mut Tensors) -> (ErrorKind, String) {
    let error =
        function(text).call_into(&mut Executor::new().device(device), arguments, &mut Tensors::new()).unwrap_err();
    (error.kind(), error.to_string())
}

#[test]
fn limits_and_failures_are_errors_that_name_their_cause() {
    let mut limits = Limits::default();
    (limits.tensor_bytes, limits.elements) = (2 << 20, 1 << 20);
    let refuse = |body: &str, count: usize| {
        let mut arguments = [("big", AnyTensor::from(Tensor::<f32>::zeros([count])))].into_iter().collect();
        refusal(&format!("pub fn f(big: f32[N]) -> _ {{ {body} }}"), interpreter(limits), &mut arguments).1
    };
    assert_eq!(refuse("-big", 1 << 20), "`big` of `f` takes 4194304 bytes, but `interpreter` binds at most 2097152");
    assert_eq!(refuse("-big", 1 << 19), "cannot allocate 2097152 bytes on `interpreter`: it is full");
    assert_eq!(refuse("big.sin()", 1), "on `interpreter`: it has no Sin");
    let outer = refuse("(big.unsqueeze(1) - big).tanh().sum()", 2000);
    assert_eq!(outer, "a value [N, N] in `f` has 4000000 elements, but `interpreter` counts to 1048576");
}

#[test]
fn a_gpu_refuses_bad_indices_and_too_much_memory_and_then_goes_on() {
    for device in gpus().into_iter().map(|gpu| Device::open(gpu).unwrap()) {
        let mut arguments: Tensors = [("x", vector([1f32, 2.0])), ("i", vector([1i64]))].into_iter().collect();
        let (kind, message) =
            refusal("pub fn f(x: f32[N], i: i64[1]) -> _ { x[i + 1] }", device.clone(), &mut arguments);
        assert!(kind == ErrorKind::Index && message.contains("the index 2 is outside 0..2"), "{message}");
        let huge = "pub fn f(x: f32[N]) -> _ { x.expand([30, 1000000000, N]).cumsum(1).sum() }";
        assert_eq!(refusal(huge, device.clone(), &mut arguments).0, ErrorKind::Memory);
        let double = function("pub fn f(x: f32[N]) -> _ { x + x }");
        let results = call(&double, &mut Executor::new().device(device), &[("x", vector([3f32]))]);
        assert_eq!(elements::<f32>(&results, "out"), [6.0]);
    }
    let missing = Device::open_new(Backend::Eager, 0).unwrap_err();
    assert_eq!(missing.to_string(), "the backend `eager` has no device: it runs on the processor");
}
