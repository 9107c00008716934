// What WGSL lacks: 64-bit integers, some functions, and any promise about NaN, which is therefore told by its bits.

fn barrier() { storageBarrier(); workgroupBarrier(); }
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn to_bits(x: f32) -> u32 { return bitcast<u32>(x); }
fn constant_f32(bits: u32) -> f32 { return from_bits(bits | opaque_zero); }

fn join(low: u32, high: u32) -> wide { return wide(low, high); }
fn low_word(a: wide) -> u32 { return a.x; }
fn high_word(a: wide) -> u32 { return a.y; }
fn add_i64(a: wide, b: wide) -> wide { return wide(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }
fn mul_i64(a: wide, b: wide) -> wide {
    let first = (a.x >> 16u) * (b.x & 0xffffu) + (((a.x & 0xffffu) * (b.x & 0xffffu)) >> 16u);
    let second = (a.x & 0xffffu) * (b.x >> 16u) + (first & 0xffffu);
    return wide(a.x * b.x, (a.x >> 16u) * (b.x >> 16u) + (first >> 16u) + (second >> 16u) + a.x * b.y + a.y * b.x);
}
fn doubled(a: wide, bit: u32) -> wide { return wide((a.x << 1u) | bit, (a.y << 1u) | (a.x >> 31u)); }
fn unsigned_quotient(a: wide, b: wide) -> wide {
    if ((a.y | b.y) == 0u) { return wide(a.x / b.x, 0u); }
    var quotient = a;
    var rest = wide(0u, 0u);
    for (var i = 0; i < 64; i += 1) {
        rest = doubled(rest, quotient.y >> 31u);
        let fits = rest.y > b.y || (rest.y == b.y && rest.x >= b.x);
        rest = select(rest, sub_i64(rest, b), fits);
        quotient = doubled(quotient, u32(fits));
    }
    return quotient;
}
fn f32_of_i64(a: wide) -> f32 {
    let size = abs_i64(a);
    var x = f32(size.x);
    if (size.y != 0u) {
        // The top 32 bits, and one that says whether any below them is set, round as the whole does.
        let shift = countLeadingZeros(size.y);
        let top = (size.y << shift) | ((size.x >> 1u) >> (31u - shift)) | u32((size.x << shift) != 0u);
        x = f32(top) * from_bits((159u - shift) << 23u);
    }
    return with_sign(x, a.y);
}

fn ordered(a: f32, b: f32) -> bool { return !is_nan(a) && !is_nan(b); }
fn lt_f32(a: f32, b: f32) -> bool { return ordered(a, b) && (a < b); }
fn le_f32(a: f32, b: f32) -> bool { return ordered(a, b) && (a <= b); }
fn eq_f32(a: f32, b: f32) -> bool { return ordered(a, b) && (a == b); }
fn fma_f32(a: f32, b: f32, c: f32) -> f32 { return fma(a, b, c); }
fn floor_f32(x: f32) -> f32 { return floor(x); }
fn ceil_f32(x: f32) -> f32 { return ceil(x); }
fn round_f32(x: f32) -> f32 { return round(x); }

fn not_a_number() -> f32 { return constant_f32(0x7fc00000u); }
fn infinity() -> f32 { return constant_f32(0x7f800000u); }
fn is_finite(x: f32) -> bool { return (to_bits(x) & 0x7fffffffu) < 0x7f800000u; }
fn keep_nan(x: f32, result: f32) -> f32 { return select(result, x, is_nan(x)); }

fn sqrt_f32(x: f32) -> f32 { return select(select(x, sqrt(x), is_finite(x)), not_a_number(), x < 0.0f); }
// The polynomials are those of the processor's kernels.
fn reduced_expm1(r: f32) -> f32 {
    return r + r * r * (0.49999997f + r * (0.16666546f + r * (0.041667435f + r * (0.008366259f + r * 0.0013870646f))));
}
fn exp_f32(x: f32) -> f32 {
    let bounded = clamp(x, -87.3f, 89.0f);
    let n = round(bounded * 1.442695f);
    let r = fma(n, -1.4286068e-6f, fma(n, -0.69314575f, bounded));
    let result = from_bits(u32(i32(n) + 126) << 23u) * fma(2.0f, reduced_expm1(r), 2.0f);
    return keep_nan(x, select(result, infinity(), x > 88.72283f));
}
fn expm1_f32(x: f32) -> f32 { return select(exp_f32(x) - 1.0f, reduced_expm1(x), le_f32(abs(x), 0.3465f)); }
fn reduced_log1p(f: f32) -> f32 {
    let high = 0.1996215f + f * (-0.16570106f + f * (0.14916946f + f * (-0.14309408f + f * 0.08739429f)));
    return f + f * f * (-0.4999999f + f * (0.33333948f + f * (-0.25001782f + f * high)));
}
fn log_f32(x: f32) -> f32 {
    let n = i32(to_bits(x) - 0x3f3504f3u) >> 23u;
    let result = fma(f32(n), 0.6931472f, reduced_log1p(from_bits(to_bits(x) - (u32(n) << 23u)) - 1.0f));
    if (x < 0.0f) { return not_a_number(); }
    return select(x, select(result, neg_f32(infinity()), x < 1.1754944e-38f), is_finite(x));
}
fn log1p_f32(x: f32) -> f32 { return select(log_f32(1.0f + x), reduced_log1p(x), le_f32(abs(x), 0.29f)); }
fn sin_f32(x: f32) -> f32 { return select(not_a_number(), sin(x), is_finite(x)); }
fn cos_f32(x: f32) -> f32 { return select(not_a_number(), cos(x), is_finite(x)); }
fn tanh_f32(x: f32) -> f32 {
    let e = expm1_f32(2.0f * min(abs(x), 10.0f));
    return keep_nan(x, with_sign(select(e / (e + 2.0f), 1.0f, abs(x) >= 9.1f), to_bits(x)));
}
fn erf_f32(x: f32) -> f32 {
    let a = min(abs(x), 4.0f);
    let high = 0.00032086277f + a * (0.001151269f + a * (-0.00033930823f + a * 3.416621e-5f));
    let slope = 1.12837923f + a * (0.63661504f + a * (0.1028308f + a * (-0.019386366f + a * high)));
    return keep_nan(x, with_sign(expm1_f32(-a * slope), to_bits(x)));
}
fn pow_f32(x: f32, y: f32) -> f32 {
    if (eq_f32(x, 1.0f) || eq_f32(y, 0.0f) || (eq_f32(x, -1.0f) && !is_finite(y) && !is_nan(y))) { return 1.0f; }
    let whole = floor(y) == y;
    if (!ordered(x, y) || ((x < 0.0f) && is_finite(x) && !whole)) { return not_a_number(); }
    var size = exp_f32(y * log_f32(abs(x)));
    if (whole && (abs(y) <= 64.0f)) {
        // By squaring, so that small powers of small integers are exact.
        var power = select(abs(x), 1.0f / abs(x), y < 0.0f);
        size = 1.0f;
        for (var rest = u32(abs(y)); rest != 0u; rest = rest >> 1u) {
            size = select(size, size * power, (rest & 1u) != 0u);
            power = power * power;
        }
    }
    return with_sign(size, select(0u, to_bits(x), whole && floor(0.5f * y) != 0.5f * y));
}
fn rem_f32(x: f32, y: f32) -> f32 {
    if (!is_finite(x) || is_nan(y) || abs(y) < 1.1754944e-38f) { return not_a_number(); }
    let a = to_bits(abs_f32(x));
    let b = to_bits(abs_f32(y));
    if (a < b) { return x; }
    // Long division of the significands, which is exact.
    let divisor = (b & 0x7fffffu) | 0x800000u;
    var rest = ((a & 0x7fffffu) | 0x800000u) % divisor;
    for (var bits = (a >> 23u) - (b >> 23u); bits != 0u; bits -= min(bits, 8u)) {
        rest = (rest << min(bits, 8u)) % divisor;
    }
    return with_sign(from_bits(b & 0x7f800000u) * from_bits(to_bits(f32(rest)) - select(0u, 23u << 23u, rest != 0u)), to_bits(x));
}
