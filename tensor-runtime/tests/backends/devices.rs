//! Where tensors live, what is copied, and what a device refuses.

use tensor_runtime::device::ir::Unit;
use tensor_runtime::device::{Device, DeviceBackend, Launch, Limits, Slice};
use tensor_runtime::{AnyTensor, Backend, ErrorKind, Executor, Function, Rng, Tensor, Tensors, bf16};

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
#[ignore = "needs TENSOR_TEST_GPUS"]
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
    assert_eq!(missing.to_string(), "the backend `eager` has no device: it runs on the CPU");
}

fn floats(count: usize, seed: usize) -> AnyTensor {
    vector((0..count).map(|at| ((at * 7 + seed) % 11) as f32 - 5.0))
}

/// Asserts that the results, and the arguments as the call left them, are those of the CPU.
fn assert_as_on_the_cpu(f: &Function, executor: &mut Executor, arguments: &[(&str, AnyTensor)]) -> Tensors {
    let (got, expected) = (call(f, executor, arguments), call(f, &mut Executor::new(), arguments));
    for (name, tensor) in expected.iter() {
        assert_eq!(got.get(name), Some(tensor), "`{name}` on {executor:?}");
    }
    got
}

#[test]
#[ignore = "needs TENSOR_TEST_GPUS"]
fn a_replayed_call_follows_new_tensors_and_sizes() {
    let f = function(
        "pub fn f(x: f32[N], total: &mut f32[N], by: f32) -> _ {
            *total += x.cumsum(0) * by;
            (x.unsqueeze(1).matmul(x.unsqueeze(0)).sum(0), (x - x.max()).sum())
        }",
    );
    for gpu in gpus() {
        // Keeping the results gives each call new addresses.
        let (mut executor, mut kept) = (Executor::new().backend(gpu), Vec::new());
        for (step, count) in [40, 40, 40, 40, 48, 56, 41, 43, 45, 1, 40].into_iter().enumerate() {
            let by = Tensor::from_fn([], |_| step as f32).into();
            let arguments = [("x", floats(count, step)), ("total", floats(count, 3)), ("by", by)];
            kept.push(assert_as_on_the_cpu(&f, &mut executor, &arguments));
        }
    }
}

#[test]
#[ignore = "needs TENSOR_TEST_GPUS"]
fn an_asynchronous_call_reports_a_bad_index_once_and_updates_nothing_until_then() {
    let f = function("pub fn f(total: &mut f32[1], x: f32[N], i: i64[1]) { *total += x[i + 1]; }");
    let fresh = || Tensors::from_iter([("total", vector([0f32])), ("x", vector([1f32, 10.0]))]);
    let step = |executor: &mut Executor, arguments: &mut Tensors, index: i64| {
        arguments.insert("i", vector([index]));
        f.call_into(executor, arguments, &mut Tensors::new())
    };
    let expected = step(&mut Executor::new(), &mut fresh(), -5 << 32).unwrap_err();
    for gpu in gpus() {
        let (mut executor, mut arguments) = (Executor::new().backend(gpu), fresh());
        assert_eq!(step(&mut executor, &mut arguments, -5 << 32), Err(expected.clone()));

        executor = executor.asynchronous(true);
        for index in [0, 0, 0, -5 << 32, 7, 0] {
            step(&mut executor, &mut arguments, index).unwrap();
        }
        assert_eq!([executor.wait(), executor.wait()], [Err(expected.clone()), Ok(())]);
        assert_eq!(elements::<f32>(&arguments, "total"), [30.0]);

        for index in [-1, -5 << 32] {
            step(&mut executor, &mut arguments, index).unwrap();
        }
        assert_eq!(Device::download(arguments.tensor::<f32>("total").unwrap()), Err(expected.clone()));
        assert_eq!(elements::<f32>(&arguments, "total"), [31.0]);
        assert_eq!(executor.wait(), Ok(()));
    }
}

#[test]
#[ignore = "needs TENSOR_TEST_GPUS"]
fn work_on_a_bound_model_is_done_once_for_each_model() {
    let f = function(
        "pub struct Model { w: f32[64] }
        pub fn f(model: &Model, x: f32[N, 64]) -> _ { x * model.w.cumsum(0) }",
    );
    let other = function("pub fn f(x: f32[N]) -> _ { x.cumsum(0).cumsum(0) }");
    let (models, x) = ([floats(64, 0), floats(64, 1)], AnyTensor::from(Tensor::<f32>::ones([3, 64])));
    for gpu in gpus() {
        let mut executor = Executor::new().backend(gpu);
        models.iter().for_each(|model| executor.bind_tensor(model));
        let mut launches_run = |model: &AnyTensor| {
            let arguments = [("model.w", model.clone()), ("x", x.clone())];
            call(&other, &mut executor, &[("x", floats(64, 2))]);
            let profile = executor.profile(&f, |executor| {
                assert_as_on_the_cpu(&f, executor, &arguments);
                Ok(())
            });
            profile.unwrap().launches.iter().filter(|launch| launch.workgroups > Some(0)).count()
        };
        let unbound = floats(64, 2);
        let counts = [&models[0], &models[0], &models[1], &models[1], &unbound, &unbound].map(&mut launches_run);
        let all = counts[0];
        assert!(all > 1 && counts == [all, 1, all, 1, all, all], "{counts:?} on {gpu}");
    }
}

#[test]
#[ignore = "needs TENSOR_TEST_GPUS"]
fn a_profile_names_each_shader_and_the_device() {
    let f = function("pub fn f(x: f32[N]) -> _ { x.cumsum(0) }");
    let run = |executor: &mut Executor| {
        call(&f, executor, &[("x", floats(100, 0))]);
        Ok(())
    };
    for gpu in gpus() {
        let profile = Executor::new().backend(gpu).profile(&f, |executor| run(executor).and(run(executor))).unwrap();
        let (table, device) = (profile.to_string(), Device::open(gpu).unwrap());
        assert!(profile.calls == 2 && table.contains(&format!("limits of {}", device.name())), "{table}");
        for launch in &profile.launches {
            assert!(launch.workgroups > Some(0) && table.contains(launch.shader.as_ref().unwrap()), "{table}");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_tensor_on_a_device_has_no_pages_on_the_host_until_it_is_read() {
    const COUNT: usize = 64 << 10;
    let mut arguments = Tensors::from_iter([("x", Tensor::<f32>::ones([COUNT]))]);
    let start = arguments.get("x").unwrap().as_bytes().as_ptr();
    let is_in_memory = || {
        let (page, mut flags) = (start.wrapping_add(start.align_offset(COUNT)), [0u8; 1]);
        // SAFETY: the page lies in the tensor, and the system writes one byte for it.
        assert_eq!(unsafe { libc::mincore(page.cast_mut().cast(), 1, flags.as_mut_ptr()) }, 0);
        flags[0] & 1 == 1
    };
    let (f, mut executor) = (function("pub fn f(x: &mut f32[N]) { *x += 1.0; }"), Executor::new());
    executor = executor.device(interpreter(Limits::default()));
    assert!(is_in_memory());
    f.call_into(&mut executor, &mut arguments, &mut Tensors::new()).unwrap();
    assert!(!is_in_memory());
    assert_eq!(elements::<f32>(&arguments, "x"), [2.0; COUNT]);
    assert!(is_in_memory());
}

/// A backend of the user's own that hands everything to a built-in one.
struct Wrapper<B>(Device, std::marker::PhantomData<B>);

impl<B: DeviceBackend> Wrapper<B> {
    fn around(device: &Device) -> Option<Device> {
        device.backend::<B>().map(|_| Device::new(Wrapper::<B>(device.clone(), Default::default())))
    }

    fn inner(&self) -> &B {
        self.0.backend().unwrap()
    }
}

impl<B: DeviceBackend> DeviceBackend for Wrapper<B> {
    type Buffer = B::Buffer;
    type Code = B::Code;

    fn name(&self) -> String {
        self.inner().name()
    }

    fn limits(&self) -> Limits {
        self.inner().limits()
    }

    fn lower(&self, units: &[Unit<'_>]) -> Result<B::Code, String> {
        self.inner().lower(units)
    }

    fn allocate(&self, bytes: usize) -> Result<B::Buffer, String> {
        self.inner().allocate(bytes)
    }

    fn upload(&self, buffer: &B::Buffer, bytes: &[u8]) -> Result<(), String> {
        self.inner().upload(buffer, bytes)
    }

    fn download(&self, from: Slice<'_, B::Buffer>, bytes: &mut [u8]) -> Result<(), String> {
        self.inner().download(from, bytes)
    }

    unsafe fn launch(&self, code: &B::Code, launch: &Launch<'_, B::Buffer>) -> Result<(), String> {
        // SAFETY: the caller's promise.
        unsafe { self.inner().launch(code, launch) }
    }

    fn synchronize(&self) -> Result<(), String> {
        self.inner().synchronize()
    }
}

#[test]
fn a_built_in_backend_still_trains_when_it_is_wrapped() {
    let wrappers: &[fn(&Device) -> Option<Device>] = &[
        Wrapper::<Interpreter>::around,
        #[cfg(feature = "wgpu")]
        Wrapper::<tensor_runtime::device::Wgpu>::around,
        #[cfg(any(feature = "cuda", feature = "hip"))]
        Wrapper::<tensor_runtime::device::Vendor>::around,
    ];
    let (expected, _) = train(Executor::new().backend(Backend::Eager));
    for device in gpus().into_iter().map(|gpu| Device::open(gpu).unwrap()).chain([interpreter(Limits::default())]) {
        let (losses, _) = train(Executor::new().device(wrappers.iter().find_map(|around| around(&device)).unwrap()));
        assert!(losses.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{losses:?} on {device:?}");
    }
}

#[test]
fn a_device_prints_in_a_loop_and_describes_an_overflow_as_the_cpu_does() {
    let f = function(
        "pub fn f(x: f32[N], total: &mut f32[N]) {
            *total = vmap(x, |x| scan(x, 0..2, |y, _| { y.print(); (y * y, ()) }).0);
        }",
    );
    let run = |executor: Executor, x: [f32; 2]| {
        let mut arguments: Tensors = [("x", vector(x)), ("total", vector([7f32; 2]))].into_iter().collect();
        let outcome = f.call_into(&mut { executor }, &mut arguments, &mut Tensors::new());
        (outcome.map_err(|error| error.to_string()), elements::<f32>(&arguments, "total").to_vec())
    };
    let (expected, total) = run(Executor::new().backend(Backend::Eager).check_finite(true), [-1.0, 1e10]);
    assert!(expected.as_ref().is_err_and(|message| message.contains("in iteration 1 of `scan`")), "{expected:?}");
    assert_eq!(total, [7.0; 2]);
    let devices = gpus().into_iter().map(|gpu| Device::open_new(gpu, 0).unwrap());
    for device in devices.chain([interpreter(Limits::default())]) {
        let executor = || Executor::new().device(device.clone());
        assert_eq!(run(executor(), [-1.0, 2.0]), (Ok(()), vec![1.0, 16.0]), "{device:?}");
        assert_eq!(run(executor().check_finite(true), [-1.0, 1e10]), (expected.clone(), total.clone()), "{device:?}");
    }
}
