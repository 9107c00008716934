//! Counter-based random bits: Threefry-2x32 with 20 rounds, low words first.

use crate::simd::Simd;

/// The rotations of each four rounds, after which the key is added again.
const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];

/// The spacing of uniform numbers, which keep the top 24 bits of a hash.
const UNIT: f32 = 1.0 / (1 << 24) as f32;

/// The two words to add to the state before the first round and after each fourth.
#[inline(always)]
fn schedule(key: i64) -> [[i32; 2]; 6] {
    let (low, high) = (key as i32, (key >> 32) as i32);
    let words = [low, high, low ^ high ^ 0x1bd1_1bda];
    core::array::from_fn(|i| [words[i % 3], words[(i + 1) % 3].wrapping_add(i as i32)])
}

/// 64 random bits.
#[inline(always)]
pub fn hash(key: i64, counter: i64) -> i64 {
    let keys = schedule(key);
    let (mut low, mut high) =
        ((counter as i32).wrapping_add(keys[0][0]), ((counter >> 32) as i32).wrapping_add(keys[0][1]));
    for (group, key) in keys[1..].iter().enumerate() {
        for rotation in ROTATIONS[group % 2] {
            low = low.wrapping_add(high);
            high = high.rotate_left(rotation) ^ low;
        }
        (low, high) = (low.wrapping_add(key[0]), high.wrapping_add(key[1]));
    }
    i64::from(high) << 32 | i64::from(low as u32)
}

/// A random number in `[0, 1)`.
#[inline(always)]
pub fn uniform_one(key: i64, counter: i64) -> f32 {
    (hash(key, counter) as u64 >> 40) as f32 * UNIT
}

/// [`uniform_one`] of sixteen consecutive counters.
#[inline(always)]
pub unsafe fn uniform<S: Simd>(key: i64, first_counter: i64) -> S::Float {
    let keys = schedule(key);
    let first = first_counter as i32;
    let low = S::int_add(S::int_splat(first), S::lane_numbers());
    // The top bit of the low word falls exactly where it has wrapped.
    let carry = S::int_shr(S::int_and(S::int_xor(low, S::int_splat(-1)), S::int_splat(first)), 31);
    let mut high = S::int_add(carry, S::int_splat(((first_counter >> 32) as i32).wrapping_add(keys[0][1])));
    let mut low = S::int_add(low, S::int_splat(keys[0][0]));
    for (group, key) in keys[1..].iter().enumerate() {
        for rotation in ROTATIONS[group % 2] {
            low = S::int_add(low, high);
            high = S::int_xor(S::int_rotate_left(high, rotation), low);
        }
        (low, high) = (S::int_add(low, S::int_splat(key[0])), S::int_add(high, S::int_splat(key[1])));
    }
    S::mul(S::from_int(S::int_shr(high, 8)), S::splat(UNIT))
}
