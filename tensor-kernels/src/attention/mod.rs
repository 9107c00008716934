//! Attention and its gradient, a block of scores at a time, so that memory grows only with the sequence's length.
//!
//! The unsafe functions within all have the contract of [`attention`].
#![allow(unsafe_op_in_unsafe_fn, reason = "every function here works on raw operands under that one contract")]

mod backward;
mod forward;
mod head;
mod scores;
mod single;
#[cfg(test)]
mod tests;

use tensor_abi::Attention;

use self::backward::Part;
use self::head::{Head, KEY_BLOCK, QUERY_BLOCK, ScratchLayout};
use crate::Scratch;
use crate::product::Rounding;
use crate::scratch::{SMALL_TARGET, Shared};
use crate::simd::Isa;
use crate::team::Team;

/// Up to this many queries are taken one by one, as they would leave most lanes of a block idle.
const FEW_QUERIES: usize = 4;

/// Whether the queries are taken one by one. Both directions must agree on it, since it decides how scores are rounded.
const fn is_few(queries: usize) -> bool {
    queries <= FEW_QUERIES && !SMALL_TARGET
}

/// Enough scratch for all attention of at most these sizes.
pub const fn scratch(queries: usize, keys: usize, depth: usize, value_depth: usize) -> Scratch {
    Scratch::of_floats(ScratchLayout::new(queries, keys, depth, value_depth).floats(), 0)
}

/// Computes attention, or its gradient. The bits do not depend on the number of threads.
///
/// # Safety
///
/// `isa` is available, and has given `rounding`. No size is negative, `group` divides `batches`, and every element described is valid and
/// aligned. What is written overlaps nothing else. The team's scratch is as large as [`scratch`] says.
pub unsafe fn attention(attention: &Attention<isize, *mut u8>, isa: Isa, rounding: Rounding, team: &Team) {
    let [batches, group, queries, keys] =
        [attention.batches, attention.group, attention.queries, attention.keys].map(|size| size as usize);
    if batches == 0 {
        return;
    }
    let per_score = (attention.depth + attention.value_depth) as usize + 16;
    let work = (batches * queries).saturating_mul(keys).saturating_mul(per_score) / 32;
    let job = Shared::new(attention);
    // A few queries read each key about once, so rounding it first would only add work.
    let rounding = if is_few(queries) { Rounding::None } else { rounding };
    let head = |batch, scratch: *mut u8| Head::new(job.get(), isa, rounding, batch, scratch.cast());
    if attention.gradient.is_some() {
        // Tasks for the keys and tasks for the queries would each compute the weights, which makes seven matmuls of
        // five. That pays only if the key heads leave enough of the threads idle.
        let (key_heads, threads) = (batches / group, team.threads_for(work.saturating_mul(2)));
        let is_split = 7 * key_heads < 5 * threads && queries > 0;
        let shares = threads.div_ceil(key_heads).min(keys.div_ceil(KEY_BLOCK)).max(1);
        let parts = if is_split { 2 * shares } else { 1 };
        team.run(key_heads * parts, work.saturating_mul(2), |task, scratch| {
            let part = match task / key_heads {
                _ if !is_split => Part::All,
                share if share < shares => Part::Keys { share, shares },
                number => Part::Queries { share: number - shares, shares },
            };
            for member in 0..group {
                backward::run(&head(task % key_heads * group + member, scratch), member == 0, part);
            }
        });
    } else if is_few(queries) {
        team.run(batches, work.saturating_mul(6), |batch, scratch| single::run(&head(batch, scratch)));
    } else {
        let blocks = queries.div_ceil(QUERY_BLOCK);
        team.run(batches * blocks, work, |task, scratch| {
            let first = task % blocks * QUERY_BLOCK;
            forward::run(&head(task / blocks, scratch), first..queries.min(first + QUERY_BLOCK));
        });
    }
}
