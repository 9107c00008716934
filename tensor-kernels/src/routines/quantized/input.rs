//! Rounds the input of a matmul to eight bits, with a scale for each group.

use tensor_abi::quantization::{GROUP, LEAST_PEAK, Quantization, STATISTICS};

use super::buffer;
use crate::simd::{LANES, Simd, Task};

/// A task is a row.
#[inline(always)]
pub unsafe fn round_to_bytes<S: Simd>(arguments: *const usize, task: *const Task) {
    let (block, columns) = (Quantization::ALL[*arguments.add(3)].block(), *arguments.add(4));
    let first = (*task).index * columns;
    let (x, codes) = (buffer::<f32>(arguments, 0).add(first), buffer::<i8>(arguments, 1).add(first));
    let statistics = buffer::<[f32; STATISTICS]>(arguments, 2).add(first / GROUP);
    for group in 0..columns / GROUP {
        let halves = [S::load(x.add(group * GROUP)), S::load(x.add(group * GROUP + LANES))];
        // A NaN or an infinity reaches the result through the scale.
        let peak = S::reduce_max(S::maximum(S::abs(halves[0]), S::abs(halves[1])));
        let peak = if peak < LEAST_PEAK { LEAST_PEAK } else { peak };
        let (scale, inverse) = (peak / 127.0, S::splat(127.0 / peak));
        let rounded = [S::round(S::mul(halves[0], inverse)), S::round(S::mul(halves[1], inverse))];
        let mut whole = [0; GROUP];
        S::store_int(whole.as_mut_ptr(), S::to_int(rounded[0]));
        S::store_int(whole.as_mut_ptr().add(LANES), S::to_int(rounded[1]));
        for at in 0..GROUP {
            *codes.add(group * GROUP + at) = whole[at] as i8;
        }
        let (sum, zero) = (S::reduce_sum(S::add(rounded[0], rounded[1])), block.zero as f32);
        let second = if block.parts() == 2 { S::reduce_sum(rounded[1]) } else { 0.0 };
        *statistics.add(group) = [scale, scale * sum, zero * (sum - second), zero * second];
    }
}
