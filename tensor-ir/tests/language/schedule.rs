//! What programs compile to: how many launches, what is written in place, and how much workspace.

use tensor_abi::DType;
use tensor_ir::dim::{Atom, Dim};
use tensor_ir::graph::Op;
use tensor_ir::options::{Options, Pass};
use tensor_ir::program::Program;

use super::{accepted, module};

const GPT: &str = include_str!("../../../benches/workloads/gpt.tensor");

fn compiled(text: &str, name: &str, options: &Options) -> Program {
    let interface = accepted(&module(text));
    let entry = interface.functions.iter().find(|entry| entry.signature.name == name).unwrap();
    let program = tensor_ir::compile(entry.function.as_ref().unwrap(), options).unwrap();
    assert_eq!(tensor_ir::verify(&program.optimized), Ok(()));
    program
}

pub fn fused(text: &str) -> Program {
    compiled(text, "f", &Options::default())
}

fn kinds(program: &Program) -> Vec<&str> {
    program.launches.iter().map(|launch| launch.kind).collect()
}

/// With `T` as given and any other size 12.
pub fn at(dim: &Dim, t: i64) -> i64 {
    dim.evaluate(&|atom| if *atom == Atom::Symbol("T".into()) { t } else { 12 })
}

pub fn workspace(program: &Program, t: i64) -> i64 {
    program.buffers.iter().map(|buffer| at(&buffer.offset, t) + at(&buffer.bytes, t)).max().unwrap_or(0)
}

#[test]
fn a_weight_is_updated_in_the_epilogue_of_its_gradient() {
    let program =
        fused("pub fn f(w: &mut f32[64, 32], x: f32[B, 32], dy: f32[B, 64]) { *w -= 0.1 * vjp(x.linear(w), w, dy); }");
    assert_eq!((kinds(&program), program.buffers.len()), (vec!["product"], 0));
}

#[test]
fn a_cache_is_appended_to_without_a_copy() {
    let text = "pub fn f(cache: &mut f16[99, 8], new: f16[1, 8], past: usize) { cache[past..past + 1] = new; }";
    let program = fused(text);
    assert_eq!((kinds(&program), program.buffers.len()), (vec!["map"], 0));
    let copying = compiled(text, "f", &Options { disabled: vec![Pass::InPlace], ..Options::default() });
    assert_eq!(workspace(&copying, 0), 1600);
}

#[test]
fn state_that_is_read_out_of_step_waits_in_the_workspace() {
    let program = fused("pub fn f(x: &mut f32[32]) { *x += x.flip(0); }");
    assert_eq!((kinds(&program), workspace(&program, 0)), (vec!["map", "map"], 128));
}

#[test]
fn state_waits_for_a_check_that_could_return_an_error() {
    let program = fused(
        "pub fn f(w: &mut f32[16, 16], table: f32[4, 2]) -> _ { *w += 1.0; table[w.matmul(w).argmax(-1)[..2] * 2] }",
    );
    assert_eq!(program.launches.last().unwrap().arguments.len(), 2);
    assert!(program.launches.last().unwrap().boundaries[0].reason.contains("may yet return an error"));
}

#[test]
fn work_on_the_weights_alone_is_the_preamble() {
    let program = fused(
        "pub struct Net { norm: BatchNorm<32> }
         pub fn f(net: &Net, x: f32[B, 32]) -> _ { net.norm.eval(x) }",
    );
    assert_eq!((program.plan.preamble, program.launches.len()), (1, 2));
}

#[test]
fn a_costly_function_of_narrow_rows_runs_across_the_rows() {
    let of_width =
        |width: usize| fused(&format!("pub fn f(x: f32[B, {width}]) -> _ {{ x.square().sum(-1).pow(-1.5) }}"));
    assert_eq!((of_width(3).launches.len(), of_width(64).launches.len()), (2, 1));
}

#[test]
fn a_deeper_model_has_no_more_kernels() {
    let kernels = |layers: &str| {
        let text = GPT.replace("Gpt<65, 64, 128, 4, 4>", &format!("Gpt<65, 64, 128, 4, {layers}>"));
        compiled(&text, "gpt_step", &Options::default()).kernels.len()
    };
    assert_eq!(kernels("3"), kernels("6"));
}

#[test]
fn a_training_step_takes_at_most_two_thirds_of_the_unfused_memory() {
    let unfused = compiled(GPT, "gpt_step", &Options::eager());
    let alive = |launch: usize| -> i64 {
        let buffers = unfused.buffers.iter().filter(|buffer| (buffer.first..=buffer.last).contains(&launch));
        buffers.map(|buffer| at(&buffer.bytes, 64)).sum()
    };
    let peak = (0..unfused.launches.len()).map(alive).max().unwrap();
    let fused = workspace(&compiled(GPT, "gpt_step", &Options::default()), 64);
    assert!(3 * fused <= 2 * peak, "{fused} bytes fused, {peak} unfused");
}

#[test]
fn attention_and_its_gradient_take_memory_linear_in_the_length() {
    let program = fused(
        "pub fn f(q: f32[B, 4, T, 16], k: f32[B, 4, T, 16], v: f32[B, 4, T, 16]) -> _ {
             grad(attention(q, k, v, causal = true).square().sum(), (q, k, v))
         }",
    );
    let [short, medium, long] = [1024, 2048, 3072].map(|t| workspace(&program, t));
    assert!(short > 0);
    assert_eq!(long - medium, medium - short);
}

#[test]
fn rounds_of_views_that_do_not_cancel_compile_to_a_few_short_kernels() {
    for (count, rows) in [("6", 2), ("30000", 3), ("3 * N", 3)] {
        let round = format!("y = y.reshape([{rows}, -1]).transpose(0, 1).flatten();");
        let program = fused(&format!("pub fn f(mut y: f32[{count}]) -> _ {{ for _ in 0..1000 {{ {round} }} y }}"));
        let longest = program.kernels.iter().map(|kernel| format!("{kernel:?}").len()).max().unwrap();
        assert!(program.launches.len() <= 1000 && program.kernels.len() <= 3 && longest < 5000, "{count}: {longest}");
    }
}

#[test]
fn transposes_cancel_through_reshapes() {
    let convolutions = fused(
        "pub fn f(x: f32[B, T, 64], w: f32[64, 64, 3]) -> _ {
             (0..3).fold(x.transpose(1, 2), |x, _| x.conv1d(w, stride = 2).gelu()).transpose(1, 2)
         }",
    );
    assert_eq!(kinds(&convolutions), ["product"; 3]);
    let patches = fused(
        "pub fn f(x: f32[B, 8, 8, 32]) -> _ {
             let squares = x.permute([0, 3, 1, 2]).reshape([B * 32 * 4, 2, 4, 2]).transpose(1, 2);
             squares.reshape([B, 32, 16, 4]).transpose(1, 3).flatten(0, 1).relu()
         }",
    );
    let graph = &patches.optimized.graph;
    assert_eq!(graph.ids().filter(|&id| matches!(graph[id].op, Op::Permute(_))).count(), 1);
}

#[test]
fn a_convolution_copies_frames_that_it_cannot_read_and_not_their_patches() {
    let program = fused(
        "pub fn f(x: f32[B, 3, 4, 32, 32], w: f32[1, 3, 7, 7]) -> _ { x.transpose(1, 2).flatten(0, 1).conv2d(w) }",
    );
    let largest = program.buffers.iter().map(|buffer| at(&buffer.bytes, 0)).max();
    assert_eq!(largest, Some(12 * 3 * 4 * 32 * 32 * 4));
}

#[test]
fn a_loop_whose_carries_are_all_read_carries_no_flag_backward() {
    let flags = |step: &str| {
        let program = fused(&format!(
            "pub fn f(h: f32[4], xs: f32[T, 4]) -> _ {{ grad(scan(h, xs, |h, x| {step}).1.sum(), xs) }}"
        ));
        let graph = &program.optimized.graph;
        graph.ids().filter(|&id| graph[id].op == Op::Placeholder && graph[id].dtype == DType::Bool).count()
    };
    assert_eq!([flags("{ let h = h / x; (h, h) }"), flags("(h / x, h)")], [0, 1]);
}

#[test]
fn a_checkpointed_simulation_stores_about_twice_the_root_of_its_steps() {
    let bytes = |options: &str| {
        let program = fused(&format!(
            "pub fn f(u: f32[256, 256], speed: f32[256, 256]) -> _ {{
                 let around = |u| u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4.0 * u;
                 let (last, _) = scan(u, 0..2000, |u, _| (u + speed * around(u), ()), {options});
                 grad(last.square().sum(), speed)
             }}"
        ));
        workspace(&program, 0)
    };
    let (whole, pieces) = (bytes("reverse = false"), bytes("checkpoint = 45"));
    assert!(whole > 500_000_000 && pieces < 30_000_000, "{whole} bytes without checkpoints, and {pieces} with");
}

#[test]
fn a_checkpoint_around_each_block_cuts_the_workspace_of_a_deep_model_threefold() {
    let deep = GPT.replace("Gpt<65, 64, 128, 4, 4>", "Gpt<65, 64, 128, 4, 12>");
    let bytes = |text: &str| workspace(&compiled(text, "gpt_step", &Options::default()), 64);
    let (whole, blocks) = (bytes(&deep), bytes(&deep.replace("x = block(x)", "x = checkpoint(|| block(x))")));
    assert!(3 * blocks <= whole, "{whole} bytes without checkpoints, and {blocks} with");
}

#[test]
fn a_checkpoint_in_a_scan_stores_only_the_carry_of_each_step() {
    let program = fused(
        "pub fn f(x: f32[8], up: f32[512, 8], down: f32[8, 512], steps: f32[T]) -> _ {
             let (y, _) = scan(x, steps, |x, _| (checkpoint(|| x.linear(up).tanh().linear(down)), ()));
             grad(y.sum(), (up, down))
         }",
    );
    assert_eq!(workspace(&program, 2000) - workspace(&program, 1000), 1000 * 8 * 4);
}

#[test]
fn a_branch_copies_nothing_that_it_captures_or_changes_in_place() {
    let program = fused(
        "pub fn f(log: &mut f32[4096, 8], w: f16[4096, 8], x: f32[8], at: usize) -> _ {
             let turned = w.transpose(0, 1);
             let append = || { let mut log = *log; log[at] = x; log };
             *log = cond(x.sum() > 0.0, append, || *log);
             cond(x.min() > 0.0, || x.matmul(turned[.., ..8]), || x.exp())
         }",
    );
    assert!(workspace(&program, 0) < 1024, "{:?}", program.buffers);
    let mut maps = program.launches.iter().filter(|launch| launch.kind == "map");
    assert!(maps.all(|launch| at(&launch.bytes, 0) < 1024), "{:?}", program.launches);
}

#[test]
fn the_gradient_of_a_loop_does_nothing_for_the_steps_that_are_not_taken() {
    let program = fused(
        "pub fn f(x: f32[8], w: f32[8, 8]) -> _ {
             let y = while_loop(x, |x| x.sum() < 9.0, |x| x + x.linear(w).exp(), max = 100000);
             (y, grad(y.sum(), w))
         }",
    );
    let loops = program.plan.steps.iter().filter(|step| matches!(step, tensor_abi::Step::Repeat { .. }));
    assert_eq!(loops.count(), 2);
    assert!(program.launches.iter().all(|launch| at(&launch.bytes, 0) < 1024), "{:?}", program.launches);
}

#[test]
fn a_step_on_a_short_vector_is_one_launch() {
    let program = fused(
        "pub fn f(y: f32[2]) -> _ {
             let slope = |y| stack([y[1], -y[0].sin()], 0);
             let step = |(t, y)| (t + 0.1, y + 0.1 * slope(y + 0.05 * slope(y)));
             while_loop((0.0, y), |(_, y)| y.square().sum() < 9.0, step)
         }",
    );
    assert_eq!(program.launches.iter().filter(|launch| launch.counted).count(), 1);
}

/// A loop over `rows: f32[T, 16]` that carries a `&mut` buffer and a count `n`.
fn replay(step: &str) -> Program {
    fused(&format!(
        "pub fn f(buffer: &mut f32[5000, 16], count: &mut i64, rows: f32[T, 16]) {{
            (*buffer, *count) = scan((*buffer, *count), rows, |(mut buffer, n), row| {{ {step} }}).0;
        }}"
    ))
}

#[test]
fn a_loop_that_only_writes_rows_is_one_scatter() {
    let program = replay("buffer[n % 5000] = row; ((buffer, n + 1), ())");
    assert!(program.launches.iter().all(|launch| launch.repeats.is(1)) && kinds(&program).contains(&"scatter"));
    assert!(workspace(&program, 100) < 2 * 8 * 100, "it keeps only the indices");
}

#[test]
fn a_loop_that_also_reads_its_buffer_writes_it_in_place() {
    let program = replay("buffer[n] = row + buffer[n / 2]; ((buffer, (n + 1) % 5000), ())");
    assert!(workspace(&program, 100) < 4 * 8 * 100, "it keeps only the indices");
}

#[test]
fn a_cache_is_written_at_indices_without_a_copy() {
    let program =
        fused("pub fn f(cache: &mut f16[B, 2, 99, 8], at: i64[B], k: f16[B, 2, 8]) { cache[arange(B), .., at] += k; }");
    assert!(workspace(&program, 0) <= 12 * 2 * (8 * 4 + 3 * 8), "it keeps only the rows and their places");
}
