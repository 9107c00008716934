//! Routines over integers and truth values, as plain loops that the compiler vectorises.

use super::{CONTINUES, cursors, routine};
use crate::math;
use crate::simd::LANES;

macro_rules! maps {
    ($($(#[$doc:meta])* $name:ident($($operand:ident: $type:ty),*) -> $result:ty = $value:expr;)*) => {$(
        routine!($(#[$doc])* $name, |n, output, operands, flags| {
            cursors!(operands, flags, LANES; $($operand: $type),*);
            let mut output = output.cast::<$result>();
            for _ in 0..n / LANES {
                // Copies, so that the compiler need not fear that a store changes them.
                $(let $operand = *$operand.take(LANES).cast::<[$type; LANES]>();)*
                let mut lanes = [<$result>::default(); LANES];
                for (lane, result) in lanes.iter_mut().enumerate() {
                    $(let $operand = $operand[lane];)*
                    *result = $value;
                }
                *output.cast() = lanes;
                output = output.add(LANES);
            }
            $(let $operand = $operand.take(LANES);)*
            for lane in 0..n % LANES {
                $(let $operand = *$operand.add(lane);)*
                *output.add(lane) = $value;
            }
        });
    )*};
}
maps! {
    NEG(a: i64) -> i64 = a.wrapping_neg();
    ABS(a: i64) -> i64 = a.wrapping_abs();
    ADD(a: i64, b: i64) -> i64 = a.wrapping_add(b);
    SUB(a: i64, b: i64) -> i64 = a.wrapping_sub(b);
    MUL(a: i64, b: i64) -> i64 = a.wrapping_mul(b);
    DIV(a: i64, b: i64) -> i64 = if b == 0 { 0 } else { a.wrapping_div(b) };
    REM(a: i64, b: i64) -> i64 = a.checked_rem(b).unwrap_or(0);
    FLOOR_DIV(a: i64, b: i64) -> i64 = tensor_abi::floor_div(a, b);
    MAX(a: i64, b: i64) -> i64 = a.max(b);
    MIN(a: i64, b: i64) -> i64 = a.min(b);
    AND(a: i64, b: i64) -> i64 = a & b;
    OR(a: i64, b: i64) -> i64 = a | b;
    XOR(a: i64, b: i64) -> i64 = a ^ b;
    LT(a: i64, b: i64) -> u8 = u8::from(a < b);
    LE(a: i64, b: i64) -> u8 = u8::from(a <= b);
    EQ(a: i64, b: i64) -> u8 = u8::from(a == b);
    NE(a: i64, b: i64) -> u8 = u8::from(a != b);
    SELECT(mask: u8, a: i64, b: i64) -> i64 = if mask != 0 { a } else { b };
    HASH(key: i64, counter: i64) -> i64 = math::hash(key, counter);
    UNIFORM(key: i64, counter: i64) -> f32 = math::uniform_one(key, counter);
    BOOL_AND(a: u8, b: u8) -> u8 = a & b;
    BOOL_OR(a: u8, b: u8) -> u8 = a | b;
    BOOL_XOR(a: u8, b: u8) -> u8 = a ^ b;
    FROM_I32(a: i32) -> i64 = a.into();
    FROM_I8(a: i8) -> i64 = a.into();
    FROM_U8(a: u8) -> i64 = a.into();
    /// Saturates; NaN gives 0.
    FROM_F32(a: f32) -> i64 = saturated(a);
    TO_I32(a: i64) -> i32 = a as i32;
    TO_U8(a: i64) -> u8 = a as u8;
    TO_F32(a: i64) -> f32 = a as f32;
}

/// `a as i64`, in a form that the compiler makes vectors of.
#[inline(always)]
fn saturated(a: f32) -> i64 {
    const LIMIT: f32 = -(i64::MIN as f32);
    // SAFETY: the number is not NaN, and is in range.
    let inside = unsafe { (if a.abs() < LIMIT { a } else { 0.0 }).to_int_unchecked() };
    if a >= LIMIT {
        i64::MAX
    } else if a <= -LIMIT {
        i64::MIN
    } else {
        inside
    }
}

routine!(
    /// Counts up from its one uniform operand.
    COUNT,
    |n, output, operands, _| {
        let first = *operands[0].cast::<i64>();
        for i in 0..n {
            *output.cast::<i64>().add(i) = first.wrapping_add(i as i64);
        }
    }
);

/// The flags of [`POSITION`]: whether it gives true before the bound, at it, and after it.
pub const BEFORE: usize = 1 << 4;
pub const AT: usize = 1 << 5;
pub const AFTER: usize = 1 << 6;

routine!(
    /// Compares the count from its first operand with a bound, its second. Both are uniform.
    POSITION,
    |n, output, operands, flags| {
        let at = (*operands[1].cast::<i64>()).saturating_sub(*operands[0].cast());
        let [first, after] = [at, at.saturating_add(1)].map(|at| at.clamp(0, n as i64) as usize);
        for (part, flag) in [(0..first, BEFORE), (first..after, AT), (after..n, AFTER)] {
            output.add(part.start).write_bytes(u8::from(flags & flag != 0), part.len());
        }
    }
);

macro_rules! reductions {
    ($($name:ident: $identity:expr, $combine:ident;)*) => {$(
        routine!($name, |n, output, operands, flags| {
            let (a, output, step) = (operands[0].cast::<i64>(), output.cast::<i64>(), !flags & 1);
            let mut result = if flags & CONTINUES == 0 { $identity } else { *output };
            for i in 0..n {
                result = result.$combine(*a.add(i * step));
            }
            *output = result;
        });
    )*};
}
reductions! {
    SUM: 0, wrapping_add;
    PRODUCT: 1, wrapping_mul;
    GREATEST: i64::MIN, max;
    LEAST: i64::MAX, min;
}
