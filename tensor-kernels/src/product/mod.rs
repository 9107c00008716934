//! The matmul: any strides and float types, on any number of threads with the same bits.
//!
//! | Shape | Way |
//! |---|---|
//! | Most | `blocked`, by a `schedule`, from register `tile`s; `pack` rearranges one operand if need be |
//! | A few rows against weights `[out, in]` | `dot` |
//! | A few elements in each batch | `scalar` |
//! | A long sum with few results | `split`, around `blocked` or `dot` |
//! | The patches of a convolution of three by three | `winograd` |
//! | Any, on a microcontroller | `plain` |
//!
//! In `bf16`, `blocked` packs both operands with a `rounding`. The other ways are limited by memory or save more than it
//! would, and so stay `f32`.
//!
//! The unsafe functions within all have the contract of [`product`], for the part of the operands that they are given.
#![allow(unsafe_op_in_unsafe_fn, reason = "every function here works on raw operands under that one contract")]
#![allow(clippy::needless_range_loop, reason = "arrays of registers are indexed in step, and must unroll")]

pub(crate) mod axis;
mod blocked;
pub(crate) mod dot;
mod element;
mod job;
pub(crate) mod pack;
mod plain;
mod reader;
pub(crate) mod rounding;
mod scalar;
mod schedule;
mod split;
#[cfg(test)]
mod tests;
pub(crate) mod tile;
mod winograd;

use tensor_abi::{Product, Task};

use self::job::Job;
pub use self::rounding::Rounding;
use self::schedule::{Schedule, ScratchLayout};
use self::winograd::Winograd;
use crate::Scratch;
use crate::scratch::{SMALL_TARGET, max, min, padded};
use crate::simd::{Isa, LANES};
use crate::team::Team;

/// Receives each finished tile, on the thread that computed it. Its first column is a multiple of sixteen, and its
/// rows are aligned and can be read in whole vectors.
pub type Epilogue<'a> = dyn Fn(&Task) + Sync + 'a;

/// Enough scratch for every matmul of at most these sizes.
pub const fn scratch(batches: usize, m: usize, k: usize, n: usize) -> Scratch {
    if SMALL_TARGET {
        return Scratch::of_floats(padded(min(n, plain::TILE)), 0);
    }
    let parts = ScratchLayout::new(m, k, n);
    let partials = split::partials(batches.saturating_mul(m).saturating_mul(n), k);
    Scratch::of_floats(parts.packed + parts.tile + parts.strip, max(partials, schedule::shared_floats(m, k, n)))
}

/// Computes a matmul into its output, or else passes each element of the result to `epilogue` once.
///
/// # Safety
///
/// `isa` is available, and has given `rounding`. No size is negative, each axis is as long as its size says, and every element described is
/// valid and aligned. Nothing writes the operands meanwhile. The team's scratch and `shared` are aligned and as large
/// as [`scratch`] says. `prepared`, if given, was filled by [`prepare`] for this right operand, `isa` and `rounding`, with the size
/// that [`prepared_bytes`] gives for this matmul.
#[inline]
pub unsafe fn product(
    product: &Product<isize, *mut u8>,
    isa: Isa,
    rounding: Rounding,
    team: &Team,
    shared: *mut u8,
    prepared: Option<*const u8>,
    epilogue: Option<&Epilogue>,
) {
    if product.batches == 0 || product.m == 0 || product.n == 0 {
        return;
    }
    if SMALL_TARGET {
        return plain::product(product, team.scratch().cast(), epilogue);
    }
    if dot::is_tiny(product) {
        return dot::run_tiny(product, isa, team.scratch().cast(), epilogue);
    }
    launch(product, isa, rounding, team, shared.cast(), prepared.map(<*const u8>::cast), epilogue)
}

unsafe fn launch(
    product: &Product<isize, *mut u8>,
    isa: Isa,
    rounding: Rounding,
    team: &Team,
    shared: *mut f32,
    prepared: Option<*const f32>,
    epilogue: Option<&Epilogue>,
) {
    let mut job = Job::new(product, isa, rounding, epilogue);
    if let Some(prepared) = prepared {
        return match Winograd::new(&job, true) {
            Some(winograd) => winograd.run(team, prepared),
            None => blocked::run(&job, team, shared, Some(prepared)),
        };
    }
    if let Some(winograd) = Winograd::new(&job, false) {
        winograd.prepare(team, shared);
        return winograd.run(team, shared);
    }
    if job.right.length > job.left.length / 8 {
        job.follow_weights();
    }
    match split::parts(job.results(), job.k) {
        1 if scalar::suits(&job) => scalar::run(&job, team),
        1 => run(&job, team, shared),
        parts => {
            run(&Job { parts, output: Some(shared), ..job }, team, shared);
            split::combine(&job, parts, shared, team.scratch().cast());
        }
    }
}

#[inline(always)]
unsafe fn run(job: &Job, team: &Team, shared: *mut f32) {
    match dot::Thin::new(job) {
        Some(thin) => thin.run(team),
        None => blocked::run(job, team, shared, None),
    }
}

/// The bytes that [`prepare`] fills, or 0 where preparing would not pay. It reads no operand.
///
/// For one right operand, `isa` and `rounding`, the same number means the same contents, whatever the left operand is.
#[inline]
pub fn prepared_bytes(product: &Product<isize, *mut u8>, isa: Isa, rounding: Rounding) -> usize {
    // So few rows read the right operand about once, which takes as long from any layout.
    if SMALL_TARGET || product.m <= LANES as isize {
        return 0;
    }
    prepared_floats(&Job::new(product, isa, rounding, None)) * size_of::<f32>()
}

fn prepared_floats(job: &Job) -> usize {
    match Winograd::new(job, true) {
        _ if job.results() == 0 => 0,
        Some(winograd) => winograd.prepared_floats(),
        None if split::parts(job.results(), job.k) == 1 && schedule::repays_preparing(job) => {
            blocked::whole_floats(job, &job.right, job.k)
        }
        None => 0,
    }
}

/// Rearranges a right operand that will be used many times.
///
/// # Safety
///
/// As for [`product`], though only the right operand is read. [`prepared_bytes`] is not 0, and `into` is aligned like
/// scratch and has room for that many.
pub unsafe fn prepare(product: &Product<isize, *mut u8>, isa: Isa, rounding: Rounding, team: &Team, into: *mut u8) {
    if SMALL_TARGET {
        return;
    }
    let job = Job::new(product, isa, rounding, None);
    match Winograd::new(&job, true) {
        Some(winograd) => winograd.prepare(team, into.cast()),
        None => blocked::pack_whole(&job, &job.right, Schedule::whole_depth(&job), team, into.cast()),
    }
}
