//! Loops and branches on data. The values are whole numbers, so each result is exact.

use tensor_runtime::{ErrorKind, Executor, Tensor, Tensors};

use crate::{backends, call, elements, function, vector};

/// One for each backend, and one for a backend of a user's own.
fn executors() -> Vec<Executor> {
    let built_in = backends().into_iter().map(|backend| Executor::new().backend(backend));
    #[cfg(feature = "device")]
    let built_in = built_in.chain({
        let own = crate::interpreter::Interpreter { limits: Default::default(), memory: 1 << 20 };
        [Executor::new().device(tensor_runtime::device::Device::new(own))]
    });
    built_in.collect()
}

#[test]
fn each_call_takes_the_steps_and_the_branch_of_its_own_data() {
    let f = function(
        "pub fn f(x: f32[N], limit: f32) -> _ {
            let grown = while_loop(x, |x| x.sum() < limit, |x| 2.0 * x, max = 8);
            let y = cond(limit < 20.0, || grown * x, || -grown);
            (y, grad(y.sum(), x))
        }",
    );
    for mut executor in executors() {
        // Calls repeat, since a GPU replays the commands of a call that it has seen.
        for (limit, y, slope) in
            [(0f32, 9.0, 6.0), (9.0, 36.0, 24.0), (768.0, -768.0, -256.0), (40.0, -48.0, -16.0)].repeat(2)
        {
            let results = call(&f, &mut executor, &[("x", vector([3f32])), ("limit", Tensor::scalar(limit).into())]);
            assert_eq!(["out.0", "out.1"].map(|name| elements::<f32>(&results, name)[0]), [y, slope], "{executor:?}");
        }
    }
}

#[test]
fn a_loop_that_passes_its_max_refuses_the_call_and_changes_nothing() {
    let f = function(
        "pub fn f(x: &mut f32[1], calls: &mut f32) {
            *calls += 1.0;
            *x = while_loop(*x, |x| x.sum() < 100.0, |x| 2.0 * x, max = 3);
        }",
    );
    for mut executor in executors() {
        let mut arguments: Tensors =
            [("x", vector([7f32])), ("calls", Tensor::scalar(0f32).into())].into_iter().collect();
        let error = f.call_into(&mut executor, &mut arguments, &mut Tensors::new()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Loop);
        assert!(error.to_string().ends_with(":3:18 has not ended after `max = 3` steps"), "{error}");
        assert_eq!(["x", "calls"].map(|name| elements::<f32>(&arguments, name)[0]), [7.0, 0.0]);

        arguments.insert("x", vector([13f32]));
        f.call_into(&mut executor, &mut arguments, &mut Tensors::new()).unwrap();
        assert_eq!(["x", "calls"].map(|name| elements::<f32>(&arguments, name)[0]), [104.0, 1.0]);
    }
}

#[test]
fn an_index_is_checked_where_it_is_used_and_ends_an_endless_loop() {
    let f = function(
        "pub fn f(next: i64[N], start: i64) -> _ {
            cond(start >= 0, || while_loop(start, |at| at != 0, |at| next[at]), || -1)
        }",
    );
    for backend in backends() {
        let mut executor = Executor::new().backend(backend);
        let mut follow = |start: i64| {
            let arguments = [("next", vector([0i64, 0, 1, 9])), ("start", Tensor::scalar(start).into())];
            let (mut arguments, mut results) = (arguments.into_iter().collect(), Tensors::new());
            let outcome = f.call_into(&mut executor, &mut arguments, &mut results);
            outcome.map(|()| elements::<i64>(&results, "out")[0]).map_err(|error| error.kind())
        };
        assert_eq!([2, -5, 3, 1].map(&mut follow), [Ok(0), Ok(-1), Err(ErrorKind::Index), Ok(0)], "{backend}");
    }
}

#[test]
fn a_profile_counts_the_steps_that_were_taken() {
    let f = function("pub fn f(x: f32[64]) -> _ { while_loop(x, |x| x[0] < 30.0, |x| 2.0 * x, max = 1000) }");
    for mut executor in executors() {
        let mut flops = |start: f32| -> u64 {
            let calls = |executor: &mut Executor| Ok(_ = call(&f, executor, &[("x", vector([start; 64]))]));
            executor.profile(&f, calls).unwrap().launches.iter().map(|launch| launch.flops).sum()
        };
        let [none, one, five] = [32.0, 16.0, 1.0].map(&mut flops);
        assert!(one - none >= 64 && five - none == 5 * (one - none), "{none}, {one}, {five}");
    }
}
