//! The command as a user runs it, from a folder of their own.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tensor_runtime::{Tensor, Tensors};

const MODEL: &str = "
const GAIN: f32 = 2.0;
pub struct Scale { weight: f32[2] = ones() }
pub fn accumulate(model: &Scale, total: &mut f32[2], x: f32[B, 2]) -> (f32, f32[B, 2]) {
    let y = GAIN * x * model.weight;
    *total += y.sum(0);
    (y.sum(), y.log())
}
pub fn pick(x: f32[N], at: usize) -> f32 { x[at] }
";

const BACKENDS: &[&str] = if cfg!(feature = "jit") { &["eager", "aot", "jit"] } else { &["eager", "aot"] };

struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        let path = |name| folder.0.path().join(name);
        fs::write(path("m.tensor"), MODEL).unwrap();
        Tensor::from([[1.0f32, 2.0], [3.0, 4.0]]).save_npy(path("x.npy")).unwrap();
        Tensor::from([[-1.0f32, 2.0]]).save_npy(path("negative.npy")).unwrap();
        Tensors::from_iter([("weight", Tensor::from([1.0f32, 10.0]))]).save(path("scale.safetensors")).unwrap();
        let all = [("total", Tensor::from([0.5f32, 0.5])), ("x", Tensor::ones([1, 2])), ("other", Tensor::ones([9]))];
        Tensors::from_iter(all).save(path("all.safetensors")).unwrap();
        folder
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tensor"));
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command.env("TENSOR_CACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/aot"));
        command
    }

    #[track_caller]
    fn output(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, words: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && message.contains(words), "{}: {message}", output.status);
}

#[test]
fn run_carries_state_and_saves_it_on_each_backend() {
    let folder = Folder::new();
    for backend in BACKENDS {
        let inputs = "--input all.safetensors --input x=x.npy --input model=scale.safetensors";
        folder.output(&format!("run m.tensor --fn accumulate --backend {backend} {inputs} --repeat 3 --output o"));
        let outputs = Tensors::load(folder.0.path().join("o")).unwrap();
        assert_eq!(outputs.len(), 3);
        assert_eq!(outputs.tensor::<f32>("out.0").unwrap().item(), 128.0);
        assert_eq!(outputs.tensor::<f32>("total").unwrap().as_slice(), [24.5, 360.5]);
    }
}

#[test]
fn run_reads_pytorch_and_writes_npz() {
    let folder = Folder::new();
    let path = |name| folder.0.path().join(name);
    let saved = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tensor-runtime/tests/foreign_files/files/tensor.pt");
    fs::copy(saved, path("x.pt")).unwrap();
    folder.output("run m.tensor --fn pick --backend eager --input x=x.pt --dim at=2 --output o.npz");
    assert!(fs::read(path("o.npz")).unwrap().starts_with(b"PK"));
    assert_eq!(Tensors::load(path("o.npz")).unwrap().tensor::<f32>("out").unwrap().item(), 2.0);
}

#[test]
fn run_prints_without_an_output_file() {
    let text =
        Folder::new().output("run m.tensor --fn accumulate --const GAIN=1.0 --init model --input all.safetensors");
    assert_eq!(text, "out.0: f32[] 2.0\nout.1: f32[1, 2]\n[[0. 0.]]\ntotal: f32[2] [1.5 1.5]\n");
}

#[test]
fn bench_makes_up_inputs_and_reports_each_backend() {
    let folder = Folder::new();
    let json = folder.output("bench m.tensor --fn accumulate --dim B=3 --threads 1 --seconds 0 --json");
    let rows: Vec<serde_json::Value> = serde_json::from_str(&json).unwrap();
    assert_eq!(rows.iter().map(|row| row["backend"].as_str().unwrap()).collect::<Vec<_>>(), BACKENDS);
    assert!(rows.iter().all(|row| ["median_s", "compile_s", "workspace_bytes"].iter().all(|key| row[key].is_number())));
    assert!(rows[1]["kernels"].as_u64() < rows[0]["kernels"].as_u64());
    let table = folder.output("bench m.tensor --fn accumulate --backend eager --seconds 0 --profile");
    assert!(["over eager", "GFLOP/s", "m.tensor:7"].iter().all(|words| table.contains(words)), "{table}");
}

#[test]
fn dump_follows_the_switches() {
    let folder = Folder::new();
    assert!(folder.output("dump m.tensor --fn accumulate").contains("model.weight"));
    let kernels = |switch| folder.output(&format!("dump m.tensor --fn accumulate --stage kernels {switch}"));
    assert!(kernels("").len() < kernels("--without fuse,recompute").len());
}

#[test]
fn the_cpu_rounds_operands_only_in_bf16() {
    let folder = Folder::new();
    let text = "pub fn f(x: f32[17, 32]) -> _ { (x + 257.0).linear(x + 1.0).max() }";
    fs::write(folder.0.path().join("b.tensor"), text).unwrap();
    for (flag, product) in [("", "8224."), ("--precision tf32", "8224."), ("--precision bf16", "8192.")] {
        assert!(folder.output(&format!("run b.tensor --fn f --init x {flag}")).contains(product), "{flag}");
    }
}

#[test]
fn refusals_exit_with_1_and_wrong_usage_with_2() {
    let folder = Folder::new();
    fs::write(folder.0.path().join("bad.tensor"), "pub fn f(x: f32[2]) -> f32[3] {\n    x\n}").unwrap();
    assert_eq!(folder.output("check m.tensor"), "");
    let all = "run m.tensor --fn accumulate --init model --input all.safetensors";
    for (line, status, words) in [
        ("check bad.tensor", 1, "bad.tensor:2:5: error:"),
        ("check absent.tensor", 1, "cannot read `absent.tensor`"),
        ("check x.npy", 1, "not UTF-8"),
        ("run m.tensor --fn nothing", 1, "`accumulate`, `pick`"),
        ("run m.tensor --fn accumulate --input all.safetensors", 1, "--init model"),
        ("run m.tensor --fn pick --init x --dim N=2", 1, "--dim at=SIZE"),
        ("run m.tensor --fn pick --init x --dim N=2 --dim at=2", 1, "at = 2"),
        (&format!("{all} --dim B=5"), 1, "B = 1"),
        (&format!("{all} --dim Q=5"), 1, "no size `Q`"),
        (&format!("{all} --init nothing"), 1, "no argument `nothing`"),
        (&format!("{all} --input y=x.npy"), 1, "no argument `y`"),
        (&format!("{all} --input x.npy"), 1, "ARG=x.npy"),
        (&format!("{all} --input total=x.npy"), 1, "[2, 2]"),
        (&format!("{all} --output absent/o"), 1, "cannot write"),
        (&format!("{all} --input x=negative.npy --check-finite"), 1, "m.tensor:7:"),
        ("", 2, "Usage"),
        ("run m.tensor", 2, "--fn"),
        (&format!("{all} --backend abacus"), 2, "eager"),
        (&format!("{all} --precision f16"), 2, "f32, tf32, bf16"),
        (&format!("{all} --dim B"), 2, "B=32"),
        (&format!("{all} --threads 0"), 2, "--threads"),
    ] {
        assert_fails(&mut folder.command(line), status, words);
    }
}

#[test]
fn check_reports_each_limit_with_its_line() {
    let nested = (0..9).fold("c + x".to_string(), |inner, _| format!("scan(c, 0..n, |c, _| ({inner}, ())).0"));
    let sizes = |each: fn(usize) -> String, between: &str| (0..97).map(each).collect::<Vec<_>>().join(between);
    let (parameters, sum) = (sizes(|n| format!("n{n}: usize"), ", "), sizes(|n| format!("n{n}"), " + "));
    let calls: String =
        (1..10).map(|n| format!("fn g{n}(x: f32) -> _ {{ g{}(x){} }} ", n - 1, ".sin()".repeat(400))).collect();
    let far = ".slice(0, step = 1 << 40)".repeat(2);
    let folder = Folder::new();
    for (text, words) in [
        (format!("pub fn f(c: f32, x: f32, n: usize) -> _ {{\n{nested} }}"), "`scan` is nested more than 8 deep"),
        (
            format!("pub fn f(x: i64[4], {parameters}) -> _ {{\nx * ({sum}) }}"),
            "more than 96 tensors and symbolic sizes",
        ),
        ("pub fn f(n: usize) -> _ {\nn * (1 << 41) }".into(), "too large or too complicated"),
        (format!("fn g0(x: f32) -> _ {{ x }}\n{calls}\npub fn f(x: f32) -> _ {{ g9(x) }}"), "lies too deep"),
        (
            format!("pub fn f(x: f32[N, 4], w: f32[4, 4]) -> _ {{\nx{far}.matmul(w) }}"),
            "too large to compute in 64 bits",
        ),
    ] {
        fs::write(folder.0.path().join("large.tensor"), text).unwrap();
        for words in [words, "large.tensor:2:"] {
            assert_fails(&mut folder.command("check large.tensor"), 1, words);
        }
    }
}

#[test]
fn aot_says_when_cargo_is_missing() {
    let folder = Folder::new();
    let mut command = folder.command("run m.tensor --fn pick --backend aot --init x --dim N=1 --dim at=0");
    assert_fails(
        command.env("PATH", folder.0.path()).env("TENSOR_CACHE", folder.0.path()),
        1,
        "cargo, which is not on",
    );
}

#[test]
fn a_named_input_is_converted_whatever_its_tensor_is_called() {
    let folder = Folder::new();
    let path = |name| folder.0.path().join(name);
    fs::write(path("c.tensor"), "pub fn f(x: f32[2], i: u8[1]) -> _ { x + i as f32 }").unwrap();
    let bytes = Tensor::from([3u8, 250]);
    bytes.save_npy(path("bytes.npy")).unwrap();
    Tensors::from_iter([("x", bytes.clone())]).save(path("x")).unwrap();
    Tensors::from_iter([("pixels", bytes.clone())]).save(path("pixels")).unwrap();
    for (name, index) in [("both", 1i64), ("large", 256)] {
        let mut tensors = Tensors::from_iter([("x", bytes.clone())]);
        tensors.insert("i", Tensor::from([index]));
        tensors.save(path(name)).unwrap();
    }
    for file in ["bytes.npy", "x", "pixels", "both"] {
        assert_eq!(
            folder.output(&format!("run c.tensor --fn f --input x={file} --input i=both")),
            "out: f32[2] [  4. 251.]\n"
        );
    }
    for (file, words) in [("large", "fit u8"), ("x.npy", "f32, not u8"), ("all.safetensors", "3 tensors, not one")] {
        assert_fails(&mut folder.command(&format!("run c.tensor --fn f --init x --input i={file}")), 1, words);
    }
}

#[test]
fn a_damaged_library_is_built_again() {
    let folder = Folder::new();
    let cache = Path::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/aot"));
    fs::write(folder.0.path().join("d.tensor"), "pub fn f(damaged: f32[2]) -> _ { damaged + 7.0 }").unwrap();
    let run = || assert_eq!(folder.output("run d.tensor --fn f --backend aot --init damaged"), "out: f32[2] [7. 7.]\n");
    run();
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries(cache).flat_map(|workspace| entries(&workspace.join("libraries")));
    let sources = files.filter(|path| fs::read_to_string(path).is_ok_and(|text| text.contains("damaged")));
    let libraries: Vec<_> = sources.map(|source| source.with_extension(std::env::consts::DLL_EXTENSION)).collect();
    assert!(!libraries.is_empty());
    for library in libraries {
        fs::File::options().write(true).open(library).unwrap().set_len(5000).unwrap();
    }
    run();
}

#[test]
fn printing_to_a_reader_that_has_gone_is_no_error() {
    let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
    drop(reader);
    fs::write(folder.0.path().join("p.tensor"), "pub fn f(x: f32) -> f32 { x.print(); x + 1.0 }").unwrap();
    let output = folder.command("run p.tensor --fn f --init x").stderr(writer).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"out: f32[] 1.0\n"[..]));
}

#[test]
#[cfg_attr(not(feature = "jit"), ignore = "needs the feature `jit`")]
fn the_clif_dump_names_its_routines_and_is_the_same_in_every_run() {
    let folder = Folder::new();
    let [first, second] = [(); 2].map(|()| folder.output("dump m.tensor --fn accumulate --stage clif"));
    assert!(first == second && !first.contains("call_indirect"), "{first}");
    // The logarithm is a routine, unless the CPU has wide loops.
    assert!(first.contains("%map_log_f32") || first.contains("_loop_0") && first.contains("vfmadd"), "{first}");
}

#[test]
fn a_warning_goes_to_standard_error_and_stops_nothing() {
    let folder = Folder::new();
    let text = "pub fn f(w: &mut bf16[2]) {\n    sgd(w, grad(w.sum(), w));\n}";
    fs::write(folder.0.path().join("w.tensor"), text).unwrap();
    for line in ["check w.tensor", "run w.tensor --fn f --init w"] {
        let output = folder.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && message.starts_with("w.tensor:2:5: warning: in `sgd`"), "{message}");
    }
}

#[test]
fn fmt_checks_and_rewrites_a_folder() {
    let folder = Folder::new();
    let path = |name| folder.0.path().join(name);
    fs::write(path("a.rs"), "fn  main() {}\ntensor! { const N:usize=2; }\n").unwrap();
    let checked = folder.command("fmt --check").output().unwrap();
    let listed = String::from_utf8(checked.stdout).unwrap();
    assert!(checked.status.code() == Some(1) && listed.contains("a.rs:2: not formatted"), "{listed}");
    // A file with a syntax error is left alone, and does not keep the others from being formatted.
    fs::write(path("0.tensor"), "const  = ;").unwrap();
    assert_eq!(folder.command("fmt").output().unwrap().status.code(), Some(1));
    assert_eq!(fs::read_to_string(path("0.tensor")).unwrap(), "const  = ;");
    assert_eq!(fs::read_to_string(path("a.rs")).unwrap(), "fn  main() {}\ntensor! { const N: usize = 2; }\n");
    assert_eq!(folder.output("fmt --check a.rs m.tensor"), "");
}

#[test]
fn lsp_speaks_over_standard_input_and_output() {
    let folder = Folder::new();
    let messages = [
        r#""id":1,"method":"initialize","params":{"capabilities":{}}"#,
        r#""method":"initialized","params":{}"#,
        r#""method":"textDocument/didOpen","params":{"textDocument":{"uri":"untitled:1","text":"pub fn f(x: f32[B, 2]) -> _ { x }"}}"#,
        r#""id":2,"method":"textDocument/hover","params":{"textDocument":{"uri":"untitled:1"},"position":{"line":0,"character":30}}"#,
        r#""id":3,"method":"shutdown""#,
        r#""method":"exit""#,
    ];
    let bodies = messages.map(|fields| format!(r#"{{"jsonrpc":"2.0",{fields}}}"#));
    let framed = bodies.map(|body| format!("Content-Length: {}\r\n\r\n{body}", body.len()));
    let serve = |input: String| {
        let path = folder.0.path().join("messages");
        fs::write(&path, input).unwrap();
        folder.command("lsp --stdio").stdin(fs::File::open(path).unwrap()).output().unwrap()
    };
    let whole = serve(framed.concat());
    let answers = String::from_utf8(whole.stdout).unwrap();
    assert!(whole.status.success() && answers.contains(r"```tensor\nf32[B, 2]\n```"), "{answers}");
    let garbled = serve(framed[..2].concat() + "no header\r\n\r\n");
    assert!(garbled.status.code() == Some(1) && garbled.stderr.starts_with(b"error: the editor's messages"));
}

/// `y:0 = x:0 * gain + shift`, where `x:0` is `[batch, 2]`, `gain` is the weight `[1, 10]` and `shift` is `[n]`.
const ONNX: &[u8] = include_bytes!("scale.onnx");

#[test]
fn an_onnx_model_runs_under_its_own_names_and_is_imported() {
    let folder = Folder::new();
    let path = |name| folder.0.path().join(name);
    fs::write(path("m.onnx"), ONNX).unwrap();
    let result = |line: &str, name: &str| {
        folder.output(&format!("run {line} --output o"));
        Tensors::load(path("o")).unwrap().tensor::<f32>(name).unwrap().as_slice().to_vec()
    };
    // One shift broadcasts, which a symbolic size does not, so the model is imported again for this shape.
    Tensor::from([0.5f32]).save_npy(path("one.npy")).unwrap();
    assert_eq!(result("m.onnx --input x:0=x.npy --input shift=one.npy", "y:0"), [1.5, 20.5, 3.5, 40.5]);

    folder.output("import m.onnx --output new/folder --const shift=-1");
    let imported = "new/folder/model.tensor --fn forward --input model=new/folder/model.safetensors --input x_0=x.npy";
    assert_eq!(result(imported, "out"), [0.0, 19.0, 2.0, 39.0]);

    folder.output("check m.onnx");
    assert!(folder.output("dump m.onnx --stage graph --dim batch=7").contains("[7, 2]"));
    assert!(folder.output("bench m.onnx --backend eager --dim n=2 --seconds 0 --json").contains("median_s"));
    assert_fails(&mut folder.command("run m.onnx --input x:0=x.npy"), 1, "the input \"shift\" is missing");
    assert_fails(&mut folder.command("run m.onnx --fn other"), 2, "leave out --fn");
    fs::write(path("cut.onnx"), &ONNX[..40]).unwrap();
    assert_fails(&mut folder.command("import cut.onnx --output never"), 1, "damaged");
    assert!(!path("never").exists());
}
