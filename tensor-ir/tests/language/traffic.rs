//! The bytes that everyday spellings move and hold: in proportion to their work, not to the tensors that they touch.

use tensor_ir::program::Program;

use crate::schedule::{at, fused, workspace};

/// What the launches read and write in a call, or those inside loops alone.
fn moved(program: &Program, t: i64, only_in_loops: bool) -> i64 {
    let launches = program.launches.iter().filter(|launch| !(only_in_loops && launch.repeats.is(1)));
    launches.map(|launch| at(&launch.bytes, t) * at(&launch.repeats, t)).sum()
}

/// `source` is given the rows of a table and the rows that it writes. The bytes of the table itself do not count.
#[track_caller]
fn moves_only_its_rows(only_in_loops: bool, source: impl Fn(i64, i64) -> String) {
    let bytes = |rows, written| moved(&fused(&source(rows, written)), 0, only_in_loops);
    let [few, more, most] = [2, 4, 6].map(|written| bytes(10_000, written));
    assert!(few < more && most - more == more - few, "{few}, {more} and {most} bytes");
    assert_eq!(bytes(1_000_000, 4), more);
}

#[test]
fn a_write_of_some_rows_moves_bytes_in_proportion_to_them() {
    for body in [
        "x[..K] += 1.0;",
        "x[..K] = 2.0 * x[1..K + 1];",
        "*x = x.index_add(0, rows, -0.1 * x[rows]);",
        "x[rows] = x[rows.flip(0)];",
        "*x -= 0.1 * grad(x[rows].tanh().sum(), x);",
    ] {
        moves_only_its_rows(false, |rows, written| {
            format!("const K: usize = {written}; pub fn f(x: &mut f32[{rows}, 32], rows: i64[K]) {{ {body} }}")
        });
    }
}

#[test]
fn so_does_each_step_of_a_scan_and_of_its_gradient() {
    for write in ["y[..K] += y[K..2 * K].tanh();", "y = y.index_add(0, own, y[own].tanh());", "y[own] = y[own].tanh();"]
    {
        for result in ["last", "grad(last.square().sum(), x)"] {
            moves_only_its_rows(true, |rows, written| {
                format!(
                    "const K: usize = {written};
                     pub fn f(x: f32[{rows}, 32], rows: i64[50, K]) -> _ {{
                         let last = scan(x, rows, |mut y, own| {{ {write} (y, ()) }}).0;
                         {result}
                     }}"
                )
            });
        }
    }
}

#[test]
fn a_pooling_gradient_holds_at_most_three_times_its_arguments_and_results() {
    for (size, stride, padding) in [(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 3, 2), (7, 2, 3), (13, 1, 6), (31, 1, 15)] {
        for pool in ["max_pool2d", "avg_pool2d"] {
            let side = (64 + 2 * padding - size) / stride + 1;
            let program = fused(&format!(
                "pub fn f(x: f32[4, 32, 64, 64], dy: f32[4, 32, {side}, {side}]) -> _ {{
                     vjp(x.{pool}({size}, {stride}, {padding}), x, dy)
                 }}"
            ));
            let (held, own) = (workspace(&program, 0), 4 * 32 * (2 * 64 * 64 + side * side) * 4);
            assert!(held <= 3 * own, "{pool}({size}, {stride}, {padding}) holds {held} bytes for {own}");
        }
    }
}

#[test]
fn so_does_a_gradient_over_pairwise_distances() {
    for (points, t) in [("T", 4096), ("2048", 2048)] {
        let program = fused(&format!(
            "pub fn f(x: f32[{points}, 3]) -> _ {{
                 grad(((x.unsqueeze(0) - x.unsqueeze(1)).square().sum(-1) + 0.1).rsqrt().sum(), x)
             }}"
        ));
        let (held, own) = (workspace(&program, t), 2 * t * 3 * 4);
        assert!(held <= 3 * own, "{points} points hold {held} bytes for {own}");
    }
}

#[test]
fn attention_under_a_float_mask_takes_memory_linear_in_the_length() {
    for mask in ["f32[4, T, T]", "bf16[B, 1, T, T]", "f32[B, 1, 1, T]"] {
        let program = fused(&format!(
            "pub fn f(q: f32[B, 4, T, 16], k: f32[B, 4, T, 16], v: f32[B, 4, T, 16], bias: {mask}) -> _ {{
                 grad(attention(q, k, v, mask = bias).square().sum(), (q, k, v))
             }}"
        ));
        let [short, medium, long] = [1024, 2048, 3072].map(|t| workspace(&program, t));
        assert!(short > 0 && long - medium == medium - short, "{mask}: {short}, {medium} and {long} bytes");
    }
}
