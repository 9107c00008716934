//! Past each limit comes a refusal that names it, even on the small stack of a test's thread.

use tensor_ir::syntax::limits::*;

use crate::mistakes;

fn body(text: impl AsRef<str>) -> String {
    format!("pub fn f(x: f32[2], n: usize) -> _ {{ {} }}", text.as_ref())
}

fn nest(open: &str, middle: &str, close: &str, depth: usize) -> String {
    open.repeat(depth) + middle + &close.repeat(depth)
}

#[track_caller]
fn refused(text: &str, words: &str) {
    let report = mistakes(text);
    assert!(report.contains(words) && report.len() < 5000, "{}", report.chars().take(500).collect::<String>());
}

/// Items 1 to `count`, each written by `item` from its own number and the one before.
fn numbered(count: usize, item: impl Fn(usize, usize) -> String) -> String {
    (1..=count).map(|n| item(n, n - 1)).collect()
}

#[test]
fn nesting_and_chains() {
    for (open, close) in [
        ("(", ")"),
        ("[", "]"),
        ("{", "}"),
        ("-", ""),
        ("|a| ", ""),
        ("relu(", ")"),
        ("if true {", "}"),
        ("x = ", ""),
        ("return ", ""),
        ("..", ""),
        ("x[", "]"),
    ] {
        refused(&body(nest(open, "x", close, 5000)), "nested more than 64 deep");
    }
    refused(&format!("pub fn f(x: {}) {{}}", nest("Grad<", "f32", ">", 5000)), "nested more than 64 deep");
    refused(&body(format!("let {} = x;", nest("(", "a", ",)", 5000))), "nested more than 64 deep");
    for link in [" + x", ".sin()", "[..]", " as f32", ".0.0"] {
        refused(&body(format!("x{}", link.repeat(5000))), "operators are chained");
    }
    refused(&body("if false { x } else ".repeat(5000) + "{ x }"), "operators are chained");
    refused(&body(nest("(", "x", &(".sin()".repeat(100) + ")"), 50)), "operators are chained");
    assert_eq!(mistakes(&body(nest("relu(", "x", ")", NESTING - 2))), "");
    assert_eq!(mistakes(&body(format!("x{}", ".sin()".repeat(CHAIN)))), "");
}

#[test]
fn inlining() {
    let calls = |depth: usize, tail: &str| {
        numbered(depth, |n, before| format!("fn g{n}(x: Tensor) -> _ {{ g{before}(x){tail} }}\n"))
            + "fn g0(x: Tensor) -> _ { x }"
            + &body(format!("g{depth}(x)"))
    };
    assert_eq!(mistakes(&calls(INLINING - 2, "")), "");
    refused(&calls(INLINING, ""), "calls lie more than 128 deep");
    refused(&calls(10, &".sin()".repeat(400)), "lies too deep");
    refused("struct A<N> { a: A<N + 1> } pub fn f(a: A<0>) {}", "recursive");
}

#[test]
fn modules() {
    refused(&nest("mod a { ", "", "}", 5000), "nested more than 64 deep");
    refused(&format!("use {};", nest("{", "a", "}", 5000)), "nested more than 64 deep");
    refused(&format!("use {}a;", "a::".repeat(5000)), "more than 64 names");
    refused(&numbered(FILES, |n, _| format!("mod m{n} {{}}\n")), "more than 256 files");
    let chain =
        |length| numbered(length, |n, before| format!("use self::C{before} as C{n};\n")) + "const C0: usize = 0;";
    assert_eq!(mistakes(&chain(NESTING - 2)), "");
    refused(&chain(5000), "lead to one another");
    let globs = numbered(200, |n, _| format!("mod m{n} {{ use super::*; }}\n"));
    refused(&(numbered(1000, |n, _| format!("const C{n}: usize = 0;\n")) + &globs), "more than 100000 names");
    refused("mod a { pub use crate::b::X; } mod b { pub use crate::a::X; }", "there is no `X`");
}

#[test]
fn unrolling() {
    refused(&body(format!("for _ in 0..{} {{}}", LOOP + 1)), "use `scan`");
    refused(&body("for _ in i64::MIN..i64::MAX {}"), "use `scan`");
    refused(&body("loop {}"), "use `scan`");
    refused(&body("for _ in 0..9999 { for _ in 0..9999 {} }"), "more than 100000 iterations");
    refused(&body("for _ in 0..9999 { let _ = [0; 9999]; }"), "too large once inlined and unrolled");
}

#[test]
fn trees() {
    refused(&body("let mut t = x; ".to_string() + &"let t = (t, t); ".repeat(40)), "more than 100000 parts");
    refused(&body("let mut t = (x,); for _ in 0..999 { t = (t,); }"), "nested more than 64 deep");
    refused(&body("let mut t = ((), ()); for _ in 0..40 { t.0 = t; t.1 = t; }"), "more than 100000 parts");
    refused("pub fn f(x: [[f32; 99999]; 99999]) {}", "more than 100000 parts");
    refused(&body("[x; 1000000000000]"), "must be from 0 to 100000");
    refused(&format!("type P<T> = (T, T); pub fn f(x: {}) {{}}", nest("P<", "f32", ">", 40)), "more than 100000 parts");
}

#[test]
fn tensors_and_sizes() {
    refused(&body("zeros([1; 17])"), "17 axes; the limit is 16");
    refused(&body("let mut y = x; loop { y = y.unsqueeze(0); }"), "17 axes");
    refused("pub fn f(x: f32[4294967296, 4294967296]) {}", "is too large");
    refused(&body("let mut y = x; loop { y = cat([y, y]); }"), "is too large");
    refused(&body("zeros([1 << 30, 1]) + zeros([1 << 30])"), "is too large");
    refused(&body("x.pad(0, i64::MAX, 1)"), "overflows an `i64`");
    refused(&body("let mut m = n + 1; loop { m *= m; }"), "too large or too complicated");
    refused(&body("let mut m = n; loop { m = m / 2 + m / 3; }"), "too large or too complicated");
    refused(&body("i64::MAX.div_ceil(2)"), "too large or too complicated");
    refused(&" ".repeat(FILE_BYTES + 1), "the limit is 4194304");
}

#[test]
fn the_manual_states_each_limit() {
    let page = crate::manual::page("limits.md").replace(',', "");
    let all = [
        FILE_BYTES, FILES, IMPORTS, NESTING, CHAIN, INLINING, DEPTH, LOOP, TURNS, STEPS, NODES, TREE, RANK, SIZE_TERMS,
    ];
    let of_plans = [tensor_abi::MAX_LOOP_DEPTH, tensor_abi::MAX_ARGUMENTS];
    for limit in all.into_iter().chain(of_plans).map(|limit| limit as i64).chain([ELEMENTS]) {
        assert!(page.contains(&format!("| {limit} |")), "docs/limits.md does not state {limit}");
    }
}
