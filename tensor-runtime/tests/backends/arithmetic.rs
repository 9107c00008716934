//! Each operator on awkward values.

use tensor_runtime::{Executor, Rng, bf16, f16};

use crate::{backends, call, elements, function, vector};

/// Checks each expression of the language against one of Rust, for every pair of the values.
macro_rules! check {
    ($dtype:ident, $values:expr, $same:expr, |$a:ident, $b:ident| { $($text:literal => $rust:expr,)* }) => {{
        let values: Vec<$dtype> = $values.into_iter().collect();
        let pairs: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).collect();
        let (dtype, body) = (stringify!($dtype), [$($text),*].join(", "));
        let f = function(&format!("pub fn f(a: {dtype}[N], b: {dtype}[N]) -> _ {{ ({body}) }}"));
        let arguments = [("a", vector(pairs.iter().map(|pair| pair.0))), ("b", vector(pairs.iter().map(|pair| pair.1)))];
        for backend in backends() {
            let results = call(&f, &mut Executor::new().backend(backend), &arguments);
            let mut names = (0..).map(|position| format!("out.{position}"));
            $(
                let name = names.next().unwrap();
                for (at, &($a, $b)) in pairs.iter().enumerate() {
                    let mut both = [$rust; 2];
                    both[1] = elements(&results, &name)[at];
                    assert!($same(both), "{} of {dtype} {:?} on {backend}: {both:?}", $text, ($a, $b));
                }
            )*
        }
    }};
}

/// Prints alike, which tells the zeros apart and makes NaN equal to itself.
fn exact<T: std::fmt::Debug>([expected, actual]: [T; 2]) -> bool {
    format!("{expected:?}") == format!("{actual:?}")
}

fn near([expected, actual]: [f32; 2]) -> bool {
    exact([expected, actual]) || (expected - actual).abs() <= 2e-5 * expected.abs().min(f32::MAX) + 1e-37
}

macro_rules! integers {
    ($($test:ident: $dtype:ident,)*) => {$(
        #[test]
        #[allow(clippy::unnecessary_cast, reason = "one of the casts is to the type itself")]
        fn $test() {
            let values = [0, 1, -1, 2, 7, -7, 200, 0x1234_5678, 0x0100_0001_0000_0001, -0x1_0000_0003i64];
            check!($dtype, values.map(|x| x as $dtype).into_iter().chain([$dtype::MIN, $dtype::MAX]), exact, |a, b| {
                "a + b" => a.wrapping_add(b),
                "a - b" => a.wrapping_sub(b),
                "a * b" => a.wrapping_mul(b),
                "a / b" => if b == 0 { 0 } else { a.wrapping_div(b) },
                "a % b" => a.checked_rem(b).unwrap_or(0),
                "(a * b).maximum(b)" => a.wrapping_mul(b).max(b),
                "a.minimum(b)" => a.min(b),
                "(a ^ b) | (!a & b)" => (a ^ b) | (!a & b),
                "(a < b) ^ (a == b)" => a <= b,
                "select(a <= b, a != b, a > 1)" => if a <= b { a != b } else { a > 1 },
                "a as f32" => a as f32,
                "a as u8" => a as u8,
                "a as i32" => a as i32,
                "a as i64" => a as i64,
                "a as bool" => a != 0,
            });
        }
    )*};
}
integers! {
    u8_wraps_as_in_rust: u8,
    i32_wraps_as_in_rust: i32,
    i64_wraps_as_in_rust: i64,
}

fn floats() -> impl Iterator<Item = f32> {
    let sizes = [0.0, 6e-8, 1e-3, 0.5, 1.0, 2.5, 3.0, 11.0, 257.0, 2049.0, 65520.0, 3e9, 1e19, f32::INFINITY];
    sizes.into_iter().flat_map(|x| [x, -x]).chain([f32::NAN])
}

#[test]
fn floats_compare_round_and_saturate_exactly() {
    check!(f32, floats(), exact, |a, b| {
        "a < b" => a < b,
        "a >= b" => a >= b,
        "a != b" => a != b,
        "a.maximum(b).abs()" => if a.is_nan() || b.is_nan() { f32::NAN } else { a.max(b).abs() },
        "a.minimum(b).abs()" => if a.is_nan() || b.is_nan() { f32::NAN } else { a.min(b).abs() },
        "a % b" => a % b,
        "a * 0.0" => a * 0.0,
        "a.floor()" => a.floor(),
        "a.round()" => a.round_ties_even(),
        "a as f16" => f16::from_f32(a),
        "a as bf16 as f32" => bf16::from_f32(a).to_f32(),
        "a as u8" => a as u8,
        "a as i32" => a as i32,
        "a as i64" => a as i64,
        "a as bool" => a != 0.0,
    });
}

#[test]
fn functions_have_their_special_values() {
    check!(f32, floats(), near, |a, b| {
        "a / b" => a / b,
        "a.pow(b)" => a.powf(b),
        "a.sqrt()" => a.sqrt(),
        "a.exp()" => a.exp(),
        "a.expm1()" => a.exp_m1(),
        "a.log()" => a.ln(),
        "a.log1p()" => a.ln_1p(),
        "a.tanh()" => a.tanh(),
    });
}

#[test]
fn a_seed_gives_the_same_uniform_numbers_on_every_backend() {
    let f = function("pub fn f(rng: &mut Rng) -> _ { (rng.uniform([1500]), rng.uniform([3])) }");
    let mut arguments = tensor_runtime::Tensors::new();
    f.init("rng", &mut arguments, &mut Rng::seed(7)).unwrap();
    let arguments: Vec<_> = arguments.iter().map(|(name, tensor)| (name, tensor.clone())).collect();
    let draws = backends().into_iter().map(|backend| call(&f, &mut Executor::new().backend(backend), &arguments));
    let draws: Vec<_> = draws.collect();
    assert_ne!(elements::<f32>(&draws[0], "out.0")[..3], elements::<f32>(&draws[0], "out.1")[..]);
    assert!(draws.iter().all(|draw| draw.iter().eq(draws[0].iter())));
}
