//! Routines over floats and their masks, written on the logical vector.

use super::{CONTINUES, cursors, routine};
use crate::math;
use crate::simd::{LANES, Simd};

/// Does what [`super::fetch_flags`] ask of vector number `at`, for the operands after the first `used`.
#[inline(always)]
unsafe fn fetch<S: Simd>(operands: [*const u8; 3], used: usize, flags: usize, at: usize) {
    for (number, spare) in operands.iter().enumerate().skip(used) {
        S::prefetch(spare.wrapping_add(at * (flags >> (8 * number) & 0xff)));
    }
}

/// Names how an element type is held in memory and moved to and from a vector.
macro_rules! elements {
    ($($name:ident: $stored:ty, $load:ident, $load_partial:ident, $store:ident, $store_partial:ident;)*) => {
        macro_rules! element {
            $(
                ($name) => { $stored };
                ($name load $from:expr) => { S::$load($from) };
                ($name load $from:expr, $n:expr) => { S::$load_partial($from, $n) };
                ($name store $to:expr, $value:expr) => { S::$store($to, $value) };
                ($name store $to:expr, $value:expr, $n:expr) => { S::$store_partial($to, $value, $n) };
            )*
        }
    };
}
elements! {
    f32: f32, load, load_partial, store, store_partial;
    f16: u16, load_f16, load_f16_partial, store_f16, store_f16_partial;
    bf16: u16, load_bf16, load_bf16_partial, store_bf16, store_bf16_partial;
    bool: u8, load_bool, load_bool_partial, store_bool, store_bool_partial;
}

/// `$unroll` vectors share one round of the loop.
macro_rules! maps {
    ($unroll:literal; $($name:ident($($operand:ident: $kind:ident),*) -> $result:ident = $value:expr;)*) => {$(
        routine!($name, |n, output, operands, flags| {
            cursors!(operands, flags, $unroll * LANES; $($operand: element!($kind)),*);
            let mut output = output.cast::<element!($result)>();
            let rounds = if $unroll > 1 { n / ($unroll * LANES) } else { 0 };
            let used = [$(stringify!($operand)),*].len();
            for round in 0..rounds {
                $(let $operand = $operand.take($unroll * LANES);)*
                // The stores come last, which lets the compiler interleave the vectors' chains.
                let mut results = [core::mem::MaybeUninit::uninit(); $unroll];
                for (vector, result) in results.iter_mut().enumerate() {
                    fetch::<S>(operands, used, flags, round * $unroll + vector);
                    $(let $operand = element!($kind load $operand.add(vector * LANES));)*
                    result.write($value);
                }
                for result in results {
                    element!($result store output, result.assume_init());
                    output = output.add(LANES);
                }
            }
            for at in rounds * $unroll..n / LANES {
                fetch::<S>(operands, used, flags, at);
                $(let $operand = element!($kind load $operand.take(LANES));)*
                element!($result store output, $value);
                output = output.add(LANES);
            }
            let rest = n % LANES;
            if rest > 0 {
                $(let $operand = element!($kind load $operand.take(LANES), rest);)*
                element!($result store output, $value, rest);
            }
        });
    )*};
}
maps! {
    4;
    NEG(a: f32) -> f32 = S::neg(a);
    ABS(a: f32) -> f32 = S::abs(a);
    ADD(a: f32, b: f32) -> f32 = S::add(a, b);
    SUB(a: f32, b: f32) -> f32 = S::sub(a, b);
    MUL(a: f32, b: f32) -> f32 = S::mul(a, b);
    DIV(a: f32, b: f32) -> f32 = S::div(a, b);
    MAX(a: f32, b: f32) -> f32 = S::maximum(a, b);
    MIN(a: f32, b: f32) -> f32 = S::minimum(a, b);
    LT(a: f32, b: f32) -> bool = S::lt(a, b);
    LE(a: f32, b: f32) -> bool = S::le(a, b);
    EQ(a: f32, b: f32) -> bool = S::eq(a, b);
    NE(a: f32, b: f32) -> bool = S::ne(a, b);
    FMA(a: f32, b: f32, c: f32) -> f32 = S::fma(a, b, c);
    SUBTRACT_PRODUCT(a: f32, b: f32, c: f32) -> f32 = S::fma(S::neg(a), b, c);
    SUBTRACT_FROM_PRODUCT(a: f32, b: f32, c: f32) -> f32 = S::fma(a, b, S::neg(c));
    SELECT(mask: bool, a: f32, b: f32) -> f32 = S::select(mask, a, b);
    EXP(a: f32) -> f32 = math::exp::<S>(a);
    EXP_OF_DIFFERENCE(a: f32, b: f32) -> f32 = math::exp::<S>(S::sub(a, b));
    LOGISTIC(a: f32) -> f32 = math::logistic::<S>(a);
    FROM_BOOL(mask: bool) -> f32 = S::select(mask, S::splat(1.0), S::splat(0.0));
}
maps! {
    1;
    FLOOR(a: f32) -> f32 = S::floor(a);
    CEIL(a: f32) -> f32 = S::ceil(a);
    ROUND(a: f32) -> f32 = S::round(a);
    SQRT(a: f32) -> f32 = S::sqrt(a);
    EXPM1(a: f32) -> f32 = math::expm1::<S>(a);
    LOG(a: f32) -> f32 = math::log::<S>(a);
    LOG1P(a: f32) -> f32 = math::log1p::<S>(a);
    SIN(a: f32) -> f32 = math::sin::<S>(a);
    COS(a: f32) -> f32 = math::cos::<S>(a);
    TANH(a: f32) -> f32 = math::tanh::<S>(a);
    ERF(a: f32) -> f32 = math::erf::<S>(a);
    REM(a: f32, b: f32) -> f32 = math::rem::<S>(a, b);
    POW_OF_MANY(a: f32, b: f32) -> f32 = math::pow::<S>(a, b);
    FROM_F16(a: f16) -> f32 = a;
    FROM_BF16(a: bf16) -> f32 = a;
    TO_F16(a: f32) -> f16 = a;
    TO_BF16(a: f32) -> bf16 = a;
}

routine!(POW, |n, output, operands, flags| {
    let [a, b, c] = operands;
    if n == 1 {
        *output.cast() = math::pow_one::<S>(*a.cast(), *b.cast());
    } else {
        POW_OF_MANY.get(S::ISA)(n, output, a, b, c, flags);
    }
});

/// Each writes one word, whose first four bytes are the result.
macro_rules! reductions {
    ($($name:ident: $identity:expr, $combine:ident, $across:ident, $finish:expr;)*) => {$(
        routine!($name, |n, output, operands, flags| {
            cursors!(operands, flags, 4 * LANES; a: f32);
            let identity = S::splat($identity);
            // Four chains hide the operation's latency. Each is the second operand, which no test for NaN waits for.
            let mut chains = [identity; 4];
            for _ in 0..n / (4 * LANES) {
                let vectors = a.take(4 * LANES);
                for (vector, chain) in chains.iter_mut().enumerate() {
                    *chain = S::$combine(S::load(vectors.add(vector * LANES)), *chain);
                }
            }
            let mut lanes = S::$combine(S::$combine(chains[0], chains[1]), S::$combine(chains[2], chains[3]));
            for _ in 0..n / LANES % 4 {
                lanes = S::$combine(S::load(a.take(LANES)), lanes);
            }
            let rest = n % LANES;
            if rest > 0 {
                lanes = S::$combine(lanes, S::select(S::mask_first(rest), S::load_partial(a.take(LANES), rest), identity));
            }
            let (block, output) = (S::$across(lanes), output.cast::<[f32; 2]>());
            let finish: fn([f32; 2], f32) -> [f32; 2] = $finish;
            *output = if flags & CONTINUES == 0 { [block, 0.0] } else { finish(*output, block) };
        });
    )*};
}
reductions! {
    SUM: 0.0, add, reduce_sum, compensated_sum;
    PRODUCT: 1.0, mul, reduce_product, |[a, _], b| [a * b, 0.0];
    GREATEST: f32::NEG_INFINITY, maximum, reduce_max, |[a, _], b| [if a > b || a.is_nan() { a } else { b }, 0.0];
    LEAST: f32::INFINITY, minimum, reduce_min, |[a, _], b| [if a < b || a.is_nan() { a } else { b }, 0.0];
}

/// Carries what rounding lost into the next block, so that a sum's error does not grow with its length.
#[inline(always)]
fn compensated_sum([sum, lost]: [f32; 2], block: f32) -> [f32; 2] {
    let exact = f64::from(sum) + (f64::from(lost) + f64::from(block));
    let sum = exact as f32;
    [sum, if sum.is_finite() { (exact - f64::from(sum)) as f32 } else { 0.0 }]
}
