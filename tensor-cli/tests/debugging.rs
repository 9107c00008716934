//! `print`, the search for NaN, profiles and dumps, as the command shows them.

use std::process::Command;

use serde_json::{Value, json};

const BACKENDS: &[&str] = if cfg!(feature = "jit") { &["eager", "jit"] } else { &["eager"] };

/// Runs the command on the function `f` of `source`. Gives whether it succeeded, its output and its standard error.
fn tensor(command: &str, source: &str, options: &str) -> (bool, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.tensor"), source).unwrap();
    let mut process = Command::new(env!("CARGO_BIN_EXE_tensor"));
    process.args([command, "m.tensor", "--fn", "f"]).args(options.split_whitespace()).current_dir(folder.path());
    let output = process.env("TENSOR_CACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/aot")).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.success(), out, errors)
}

#[track_caller]
fn output(command: &str, source: &str, options: &str) -> String {
    let (succeeded, out, errors) = tensor(command, source, options);
    assert!(succeeded, "{errors}");
    out
}

/// Each backend prints these lines, less their places and types, for a body in which `xs` is `[1.0, 2.0, 3.0]`.
#[track_caller]
fn assert_prints_on(backends: &[&str], body: &str, expected: &[&str]) {
    let source = format!("pub fn f(zeros: f32[3]) -> _ {{ let xs = zeros + [1.0, 2.0, 3.0]; {body} }}");
    let shortened = |line: &str| {
        let (label, rest) = line.split_once(" at m.tensor:1:").unwrap_or_else(|| panic!("{line}"));
        format!("{label}{}", rest.trim_start_matches(char::is_numeric).replace("f32[] ", ""))
    };
    // Whatever is printed, the results are those of the program without its prints.
    let silent = format!("{source} fn print(x: Tree, label: &str) {{}}");
    for backend in backends {
        let options = format!("--init zeros --backend {backend}");
        let (succeeded, results, printed) = tensor("run", &source, &options);
        assert!(succeeded, "{printed}");
        assert_eq!(printed.lines().map(shortened).collect::<Vec<_>>(), expected, "{backend}");
        assert_eq!(results, output("run", &silent, "--init zeros --backend eager"), "{backend}");
    }
}

#[track_caller]
fn assert_prints(body: &str, expected: &[&str]) {
    assert_prints_on(BACKENDS, body, expected);
}

#[test]
fn a_loop_prints_at_each_iteration_in_order() {
    assert_prints(
        r#"xs[0].print("a"); let s = scan(0.0, xs, |s, x| { x.print("x"); s.print("s"); (s + x, ()) }).0; s.print("b"); s"#,
        &[
            "a: 1.0",
            "x, iteration 0: 1.0",
            "s, iteration 0: 0.0",
            "x, iteration 1: 2.0",
            "s, iteration 1: 1.0",
            "x, iteration 2: 3.0",
            "s, iteration 2: 3.0",
            "b: 6.0",
        ],
    );
    assert_prints(
        r#"scan((), xs[1..], |_, x| { x.print("x"); ((), x) }, reverse = true).1"#,
        &["x, iteration 1: 3.0", "x, iteration 0: 2.0"],
    );
    // Nothing reads the loop, and what it prints is the same each time.
    assert_prints(
        r#"let _ = scan((), 0..2, |_, _| { xs[2].print("x"); ((), ()) }); xs"#,
        &["x, iteration 0: 3.0", "x, iteration 1: 3.0"],
    );
    assert_prints(
        r#"while_loop(xs[0], |y| { y.print("test"); y < 3.0 }, |y| { y.print("step"); y * 2.0 })"#,
        &[
            "test: 1.0",
            "step, iteration 0: 1.0",
            "test, iteration 0: 2.0",
            "step, iteration 1: 2.0",
            "test, iteration 1: 4.0",
        ],
    );
}

#[test]
fn only_the_branch_that_is_taken_prints() {
    let both = r#"cond(x > 1.5, || { x.print("yes"); x }, || { 7.0.print("no"); -x })"#;
    assert_prints(
        &format!("scan((), xs, |_, x| ((), {both})).1"),
        &["no, iteration 0: 7.0", "yes, iteration 1: 2.0", "yes, iteration 2: 3.0"],
    );
    assert_prints(&format!("vmap(xs, |x| {both})"), &["yes, row 1: 2.0", "yes, row 2: 3.0", "no, row 0: 7.0"]);
    assert_prints(r#"cond(xs[0] > 5.0, || xs[0].print("never"), || ()); xs[1].print("after"); xs"#, &["after: 2.0"]);
}

#[test]
fn vmap_prints_the_rows_that_take_a_step() {
    assert_prints_on(
        &[BACKENDS, &["aot"]].concat(),
        r#"vmap(xs, |x| while_loop(x, |y| y < 3.0, |y| { y.print("y"); y + 1.0 }))"#,
        &["y, iteration 0, row 0: 1.0", "y, iteration 0, row 1: 2.0", "y, iteration 1, row 0: 2.0"],
    );
    assert_prints(
        r#"vmap(xs, |x| cond(x != 2.0, || { let _ = vmap(xs[..2], |y| (10.0 * x + y).print("z")); x }, || 0.0))"#,
        &["z, row 0, row 0: 11.0", "z, row 0, row 1: 12.0", "z, row 2, row 0: 31.0", "z, row 2, row 1: 32.0"],
    );
    assert_prints(r#"let _ = vmap(xs[..0], |x| x.print("none")); xs[0].print("after"); xs"#, &["after: 1.0"]);
}

#[test]
fn a_gradient_prints_nothing_again() {
    let step = r#"|s, x| { x.print("x"); (s * x + 1.0, ()) }"#;
    let once = ["x, iteration 0: 1.0", "x, iteration 1: 2.0", "x, iteration 2: 3.0"];
    for body in [
        format!("grad(scan(1.0, xs, {step}).0, xs)"),
        format!("grad(grad(scan(1.0, xs, {step}).0, xs).square().sum(), xs)"),
        format!("jvp(scan(1.0, xs, {step}).0, xs, xs)"),
        format!("grad(checkpoint(|| scan(1.0, xs, {step}).0.square()), xs)"),
        format!("let y = scan(1.0, xs, {step}).0; cond(y > 0.0, || grad(y, xs), || xs)"),
    ] {
        assert_prints(&body, &once);
    }
    let nested = ["x, iteration 0, iteration 0: 1.0", "x, iteration 0, iteration 1: 2.0"];
    assert_prints(&format!("grad(scan(1.0, 0..1, |s, _| scan(s, xs[..2], {step})).0, xs)"), &nested);
    assert_prints(
        &format!("grad(scan(1.0, xs, {step}, checkpoint = 2).0, xs)"),
        &[nested[0], nested[1], "x, iteration 0: 3.0"],
    );
    let doubling = r#"while_loop(x, |y| y < 2.5, |y| { y.print("y"); y * y + 1.0 }, max = 4)"#;
    let rows = ["y, iteration 0, row 0: 1.0", "y, iteration 0, row 1: 2.0", "y, iteration 1, row 0: 2.0"];
    assert_prints(&format!("grad(vmap(xs, |x| {doubling}).sum(), xs)"), &rows);
    assert_prints(&format!("vmap(xs, |x| grad({doubling}, x))"), &rows);
}

#[track_caller]
fn assert_stops(source: &str, options: &str, expected: &str) {
    for backend in BACKENDS {
        let (succeeded, _, message) = tensor("run", source, &format!("--backend {backend} --init x {options}"));
        assert_eq!((succeeded, message.trim_end()), (false, expected), "{backend}");
    }
}

#[test]
fn the_first_nan_comes_with_its_operator_operands_iteration_and_caller() {
    let source = "
fn share(total: f32, part: f32[2]) -> f32[2] {
    let left = total - part;
    left.log()
}
pub fn f(x: f32[2]) -> _ {
    scan(3.5, 0..5, |total, _| (total - 1.0, share(total, x + [0.0, 2.0])))
}";
    let expected = "error: NaN first appears in the value at m.tensor:4:10, at element [1]
 4 |     left.log()
   |          ^^^^^
  operator: `log`, in the forward pass
  in `share`, called at m.tensor:7:46
  in iteration 2 of `scan` at m.tensor:7:5
  operand `left`: f32[2] from -0.5 to 1.5, with -0.5 at [1]";
    assert_stops(source, "--check-finite", expected);
    assert_stops(source, "--check-nan", expected);
}

#[test]
fn a_nan_in_a_mapped_branch_has_the_branchs_own_operand() {
    let source = "pub fn f(x: f32[3]) -> _ {\n    vmap(x + [1.0, -1.0, -3.0], |v| cond(v > -2.0, || v.log(), || v))\n}";
    let expected = "error: NaN first appears in the value at m.tensor:2:57, at element [1]
 2 |     vmap(x + [1.0, -1.0, -3.0], |v| cond(v > -2.0, || v.log(), || v))
   |                                                         ^^^^^
  operator: `log`, in the forward pass
  operand from `cond` at m.tensor:2:37: f32[3] from -1.0 to 1.0, with -1.0 at [1]";
    assert_stops(source, "--check-nan", expected);
}

#[test]
fn the_backward_pass_counts_iterations_as_the_forward_one_does() {
    let source = "
pub fn f(x: f32[4]) -> _ {
    let xs = x + [4.0, 0.0, 9.0, 1.0];
    grad(scan(0.0, xs, |sum, each| (sum + each.sqrt(), ())).0, x)
}";
    for backend in BACKENDS {
        let (_, _, message) = tensor("run", source, &format!("--backend {backend} --init x --check-finite"));
        for words in ["inf first appears", "the gradient of `sqrt`, in the backward pass", "in iteration 1 of `scan`"] {
            assert!(message.contains(words), "{message}");
        }
    }
}

#[test]
fn the_check_for_nan_lets_infinities_pass() {
    let source = "pub fn f(x: f32[2]) -> _ {\n    let far = 1.0 / x;\n    (-far).exp()\n}";
    assert_eq!(output("run", source, "--init x --check-nan"), "out: f32[2] [0. 0.]\n");
    assert!(tensor("run", source, "--init x --check-finite").2.contains("inf first appears in `far`"));

    let masked = "pub fn f(x: f32[2, 2]) -> _ {\n    let scores = x + [[0.0, 1.0], [-INFINITY, -INFINITY]];\n    scores.softmax(-1)\n}";
    let expected = "error: NaN first appears in the value at m.tensor:3:12, at element [1, 0]
 3 |     scores.softmax(-1)
   |            ^^^^^^^^^^^
  operator: `softmax`, in the forward pass
  operand `scores`: f32[2, 2] from -inf to 1.0, with -inf at [1, 0]";
    assert_stops(masked, "--check-nan", expected);
}

const RECURRENT: &str = "
pub struct Cell { weight: f32[8, 8] = ones(), gain: f32[8, 8] = ones() }
fn step(cell: &Cell, h: f32[B, 8]) -> f32[B, 8] {
    h.linear(cell.weight * cell.gain.exp()).tanh()
}
pub fn f(cell: &Cell, xs: f32[T, B, 8]) -> _ {
    let first = step(cell, xs.sum(0));
    scan((first, zeros([B, 8])), xs, |(h, older), x| ((step(cell, h + x) + older, h), ())).0.0.sum(0)
}";

#[test]
fn a_profile_has_call_sites_and_trip_counts() {
    let options = format!("--backend {} --dim T=5 --dim B=1 --seconds 0 --profile", BACKENDS[BACKENDS.len() - 1]);
    let rows: Value = serde_json::from_str(&output("bench", RECURRENT, &format!("{options} --json"))).unwrap();
    let launches = rows[0]["profile"].as_array().unwrap();
    let matmuls: Vec<&Value> = launches.iter().filter(|launch| launch["kind"] == "product").collect();
    let facts: Vec<_> = matmuls.iter().map(|launch| json!([launch["callers"], launch["runs"]])).collect();
    assert_eq!(facts, [json!([["m.tensor:7"], 1.0]), json!([["m.tensor:8"], 5.0])]);
    // The weights' own arithmetic was done when the model was bound.
    assert_eq!([&launches[0]["runs"], &launches[0]["flops"]], [&json!(0.0), &json!(0)]);

    let table = output("bench", RECURRENT, &options);
    assert!(table.contains(" from m.tensor:8"), "{table}");
    let last: Vec<&str> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!((&last[..5], last[7]), (&["-"; 5][..], "0"), "{table}");
}

#[test]
fn profiles_and_dumps_number_kernels_alike() {
    let backend = if cfg!(feature = "jit") { "jit" } else { "aot" };
    let kernels = |launches: &Value| -> Vec<Value> {
        launches.as_array().unwrap().iter().map(|launch| json!([launch["kernel"], launch["kind"]])).collect()
    };
    let [general, special] = ["--dim T=5 --dim B=1", "--dim T=5 --dim B=1 --specialize"].map(|sizes| {
        let profile = output("bench", RECURRENT, &format!("--backend {backend} --seconds 0 --profile --json {sizes}"));
        let dump = output("dump", RECURRENT, &format!("--stage kernels --format json {sizes}"));
        let [profile, dump] = [profile, dump].map(|text| serde_json::from_str::<Value>(&text).unwrap());
        assert_eq!(kernels(&profile[0]["profile"]), kernels(&dump["launches"]), "{sizes}");
        assert_eq!(dump["loops"][0]["title"], "scan of 5 iterations");
        kernels(&dump["launches"])
    });
    assert_ne!(general, special);
}

#[test]
fn the_memory_dump_gives_a_loops_state_its_name_and_type() {
    let dump = output("dump", RECURRENT, "--stage memory --dim B=3");
    let older = dump.lines().find(|line| line.starts_with("older ")).unwrap_or_else(|| panic!("{dump}"));
    assert!(older.contains("f32[3, 8]") && !dump.contains("bool"), "{dump}");
}

#[test]
fn bench_writes_the_page_with_its_times() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("page.html");
    output("bench", RECURRENT, &format!("--backend eager --dim T=5 --dim B=2 --seconds 0 --html {}", path.display()));
    let page = std::fs::read_to_string(path).unwrap();
    let data = page.split_once("type=\"application/json\">").unwrap().1.split_once("</script>").unwrap().0;
    let data: Value = serde_json::from_str(data).unwrap();
    let launches = data["kernels"]["launches"].as_array().unwrap();
    let looped = launches.iter().position(|launch| launch["within"] == 0).unwrap();
    assert_eq!(data["measured"].as_array().unwrap().len(), launches.len());
    assert_eq!([&data["measured"][looped]["runs"], &launches[looped]["repeats"]], [5, 5]);
}
