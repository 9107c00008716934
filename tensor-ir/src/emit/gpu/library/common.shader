// Each operator that every dialect defines alike, named for it and for the type of its last operand. A `u8` is held
// in an `i32`, and `wide` is the dialect's `i64`.

fn is_nan(x: f32) -> bool { return (to_bits(x) & 0x7fffffffu) > 0x7f800000u; }
fn with_sign(size: f32, sign_bits: u32) -> f32 { return from_bits((to_bits(size) & 0x7fffffffu) | (sign_bits & 0x80000000u)); }
fn neg_f32(x: f32) -> f32 { return from_bits(to_bits(x) ^ 0x80000000u); }
fn abs_f32(x: f32) -> f32 { return with_sign(x, 0u); }
fn ne_f32(a: f32, b: f32) -> bool { return !eq_f32(a, b); }
fn max_f32(a: f32, b: f32) -> f32 { return select(b, a, lt_f32(b, a) || is_nan(a)); }
fn min_f32(a: f32, b: f32) -> f32 { return select(b, a, lt_f32(a, b) || is_nan(a)); }

fn floor_div(a: i32, b: i32) -> i32 { return div_i32(a, b) - i32(rem_i32(a, b) != 0 && (a ^ b) < 0); }
fn neg_i32(a: i32) -> i32 { return i32(0u - u32(a)); }
fn abs_i32(a: i32) -> i32 { return select(a, neg_i32(a), a < 0); }
fn not_i32(a: i32) -> i32 { return ~a; }
fn add_i32(a: i32, b: i32) -> i32 { return i32(u32(a) + u32(b)); }
fn sub_i32(a: i32, b: i32) -> i32 { return i32(u32(a) - u32(b)); }
fn mul_i32(a: i32, b: i32) -> i32 { return i32(u32(a) * u32(b)); }
fn div_i32(a: i32, b: i32) -> i32 {
    if (b == 0 || b == -1) { return mul_i32(a, b); }
    return a / b;
}
fn rem_i32(a: i32, b: i32) -> i32 { return select(sub_i32(a, mul_i32(div_i32(a, b), b)), 0, b == 0); }
fn max_i32(a: i32, b: i32) -> i32 { return select(a, b, a < b); }
fn min_i32(a: i32, b: i32) -> i32 { return select(b, a, a < b); }

fn is_negative(a: wide) -> bool { return i32(high_word(a)) < 0; }
fn not_i64(a: wide) -> wide { return ~a; }
fn neg_i64(a: wide) -> wide { return add_i64(~a, join(1u, 0u)); }
fn abs_i64(a: wide) -> wide { return select(a, neg_i64(a), is_negative(a)); }
fn sub_i64(a: wide, b: wide) -> wide { return add_i64(a, neg_i64(b)); }
fn eq_i64(a: wide, b: wide) -> bool { return low_word(a) == low_word(b) && high_word(a) == high_word(b); }
fn ne_i64(a: wide, b: wide) -> bool { return !eq_i64(a, b); }
fn lt_i64(a: wide, b: wide) -> bool {
    if (high_word(a) == high_word(b)) { return low_word(a) < low_word(b); }
    return i32(high_word(a)) < i32(high_word(b));
}
fn le_i64(a: wide, b: wide) -> bool { return !lt_i64(b, a); }
fn max_i64(a: wide, b: wide) -> wide { return select(a, b, lt_i64(a, b)); }
fn min_i64(a: wide, b: wide) -> wide { return select(b, a, lt_i64(a, b)); }
fn div_i64(a: wide, b: wide) -> wide {
    if (eq_i64(b, join(0u, 0u))) { return b; }
    let size = unsigned_quotient(abs_i64(a), abs_i64(b));
    return select(size, neg_i64(size), is_negative(a ^ b));
}
fn rem_i64(a: wide, b: wide) -> wide { return select(sub_i64(a, mul_i64(div_i64(a, b), b)), b, eq_i64(b, join(0u, 0u))); }

fn i64_of_i32(a: i32) -> wide { return join(u32(a), u32(a >> 31u)); }
fn i32_of_i64(a: wide) -> i32 { return i32(low_word(a)); }
fn i64_of_f32(x: f32) -> wide {
    let exponent = (to_bits(x) >> 23u) & 0xffu;
    let negative = i32(to_bits(x)) < 0;
    if (exponent < 127u || is_nan(x)) { return join(0u, 0u); }
    if (exponent >= 190u) { return select(join(0xffffffffu, 0x7fffffffu), join(0u, 0x80000000u), negative); }
    let top = (to_bits(x) << 8u) | 0x80000000u;
    let shift = (190u - exponent) & 31u;
    let size = select(join((top << 1u) << (31u - shift), top >> shift), join(top >> shift, 0u), exponent <= 158u);
    return select(size, neg_i64(size), negative);
}
fn i32_of_f32(x: f32) -> i32 {
    return i32_of_i64(min_i64(max_i64(i64_of_f32(x), join(0x80000000u, 0xffffffffu)), join(0x7fffffffu, 0u)));
}
fn u8_of_f32(x: f32) -> i32 { return min_i32(max_i32(i32_of_f32(x), 0), 255); }

// Drops the low bits, rounding to the nearest and ties to even.
fn shift_rounding(bits: u32, shift: u32) -> u32 { return (bits + (1u << (shift - 1u)) - 1u + ((bits >> shift) & 1u)) >> shift; }
fn from_bf16(bits: u32) -> f32 { return from_bits(bits << 16u); }
fn to_bf16(x: f32) -> u32 { return select(shift_rounding(to_bits(x), 16u), 0x7fc0u, is_nan(x)); }
fn from_f16(bits: u32) -> f32 {
    let size = bits & 0x7fffu;
    let normal = from_bits((size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u));
    return with_sign(select(normal, f32(size) * 5.9604645e-8f, size < 0x400u), bits << 16u);
}
fn to_f16(x: f32) -> u32 {
    let size = to_bits(x) & 0x7fffffffu;
    var bits = 0u;
    if (size >= 0x47800000u) {
        bits = select(0x7c00u, 0x7e00u, is_nan(x));
    } else if (size >= 0x38800000u) {
        bits = shift_rounding(size - 0x38000000u, 13u);
    } else if (size >= 0x33000000u) {
        bits = shift_rounding((size & 0x7fffffu) | 0x800000u, 126u - (size >> 23u));
    }
    return bits | ((to_bits(x) >> 16u) & 0x8000u);
}

// Threefry-2x32 with 20 rounds. A constant holds the rotations of four rounds, one in each byte.
fn hash_i64(key: wide, counter: wide) -> wide {
    var first = low_word(key);
    var second = high_word(key);
    var low = low_word(counter) + first;
    var high = high_word(counter) + second;
    for (var injection = 1u; injection <= 5u; injection += 1u) {
        let rotations = select(0x18101d11u, 0x061a0f0du, (injection & 1u) != 0u);
        for (var shift = 0u; shift != 32u; shift += 8u) {
            let rotation = (rotations >> shift) & 31u;
            low += high;
            high = ((high << rotation) | (high >> (32u - rotation))) ^ low;
        }
        let third = first ^ second ^ 0x1bd11bdau;
        first = second;
        second = third;
        low += first;
        high += second + injection;
    }
    return join(low, high);
}
fn uniform_i64(key: wide, counter: wide) -> f32 { return f32(high_word(hash_i64(key, counter)) >> 8u) * 5.9604645e-8f; }

// The offset of index `i` along an axis of three runs. The first run's extent is never needed.
fn axis_offset(i: i32, middle: i32, inner: i32, outer_stride: i32, middle_stride: i32, inner_stride: i32) -> i32 {
    if (i < inner) { return i * inner_stride; }
    let rest = i / inner;
    return rest / middle * outer_stride + rest % middle * middle_stride + (i - rest * inner) * inner_stride;
}
