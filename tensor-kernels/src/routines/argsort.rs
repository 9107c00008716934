//! The positions of a row's first elements in sorted order, which serves both sorting and top-k.
//!
//! Each element becomes an entry of 64 bits: a key that orders as the element does, above the element's position. No two
//! entries are equal, so any way of ordering them is a stable sort.

use core::ptr::with_exposed_provenance_mut;
use core::slice::{from_raw_parts, from_raw_parts_mut};

use crate::simd::{LANES, Simd, Task};

/// From this many entries on, four passes by digit take less time than comparing does.
const RADIX_ENTRIES: usize = 512;

/// One task is one row.
///
/// # Safety
///
/// The arguments and the task are those that the `grid` of `tensor_ir::routines::argsort` describes.
#[inline(always)]
pub unsafe fn argsort<S: Simd>(arguments: *const usize, task: *const Task) {
    // SAFETY: the caller's promise.
    unsafe { sort_row(&*arguments.cast(), &*task) }
}

/// It has no vector code, so it is compiled once, here, and not in each program.
#[inline(never)]
unsafe fn sort_row(&[x, order, length, kept, room, is_float, is_wide, descending]: &[usize; 8], task: &Task) {
    if kept == 0 {
        return;
    }
    let (x, order) = (with_exposed_provenance_mut::<u32>(x), with_exposed_provenance_mut::<u64>(order));
    let (first, flip) = (task.index * length, if descending == 1 { u32::MAX } else { 0 });
    // SAFETY: the row lies inside the operand and the result, and the scratch has `room` entries.
    unsafe {
        let order = from_raw_parts_mut(order.add(task.index * kept), kept);
        let entries = from_raw_parts_mut(task.scratch.cast(), room);
        if is_wide == 1 {
            sort_wide(from_raw_parts(x.cast::<i64>().add(first), length), flip, entries, order);
        } else {
            let row = from_raw_parts(x.add(first), length);
            if is_float == 1 {
                keep_least(row, |bits| float_key(bits) ^ flip, entries, kept);
            } else {
                keep_least(row, |bits| bits ^ SIGN ^ flip, entries, kept);
            }
            sort(&mut entries[..kept], order);
        }
        for (position, &entry) in order.iter_mut().zip(&*entries) {
            *position = position_of(entry) as u64;
        }
    }
}

const SIGN: u32 = 1 << 31;

/// The two zeros are equal, and so are all NaNs, which come after infinity.
#[inline(always)]
fn float_key(bits: u32) -> u32 {
    let magnitude = bits & !SIGN;
    if magnitude > f32::INFINITY.to_bits() {
        u32::MAX
    } else if bits & SIGN == 0 {
        SIGN + magnitude
    } else {
        SIGN - magnitude
    }
}

#[inline(always)]
fn entry(key: u32, position: usize) -> u64 {
    u64::from(key) << 32 | position as u64
}

#[inline(always)]
fn key_of(entry: u64) -> u32 {
    (entry >> 32) as u32
}

#[inline(always)]
fn position_of(entry: u64) -> usize {
    entry as u32 as usize
}

/// Leaves the row's `kept` least entries at the start of `entries`: in the row's order if those are all of them.
///
/// Whenever `entries` is full, all but the least are dropped. The greatest key that stays is a bound which most later
/// elements do not pass, so top-k reads the row once and does little else.
#[inline(always)]
fn keep_least(row: &[u32], key: impl Fn(u32) -> u32, entries: &mut [u64], kept: usize) {
    for (position, (slot, &bits)) in entries.iter_mut().zip(row).enumerate() {
        *slot = entry(key(bits), position);
    }
    if kept == row.len() {
        return;
    }
    let (mut bound, mut count, seen) = (select(entries, kept), kept, entries.len());
    for (number, block) in row[seen..].chunks(LANES).enumerate() {
        // With no early exit, the test of a block becomes vector code.
        if !block.iter().fold(false, |passes, &bits| passes | (key(bits) < bound)) {
            continue;
        }
        for (offset, &bits) in block.iter().enumerate() {
            entries[count] = entry(key(bits), seen + number * LANES + offset);
            count += usize::from(key(bits) < bound);
            if count == entries.len() {
                (bound, count) = (select(entries, kept), kept);
            }
        }
    }
    select(&mut entries[..count], kept);
}

/// Moves the `kept` least entries to the start, and gives the greatest key among them.
#[inline(never)]
fn select(entries: &mut [u64], kept: usize) -> u32 {
    key_of(*entries.select_nth_unstable(kept - 1).1)
}

/// A key holds half of an `i64`, so this sorts by the high halves, and then each run of equal ones by the low halves.
fn sort_wide(row: &[i64], flip: u32, entries: &mut [u64], spare: &mut [u64]) {
    for (position, (slot, &element)) in entries.iter_mut().zip(row).enumerate() {
        *slot = entry((element >> 32) as u32 ^ SIGN ^ flip, position);
    }
    sort(entries, spare);
    for run in entries.chunk_by_mut(|&a, &b| key_of(a) == key_of(b)).filter(|run| run.len() > 1) {
        for slot in run.iter_mut() {
            *slot = entry(row[position_of(*slot)] as u32 ^ flip, position_of(*slot));
        }
        sort(run, spare);
    }
}

/// `spare` may be overwritten.
#[inline(never)]
fn sort(entries: &mut [u64], spare: &mut [u64]) {
    match spare.get_mut(..entries.len()) {
        // Sorting by digits looks at the keys alone, and leaves equal ones in the order that they had.
        Some(spare) if entries.len() >= RADIX_ENTRIES && entries.is_sorted_by_key(|&entry| position_of(entry)) => {
            sort_by_digits(entries, spare);
        }
        _ => entries.sort_unstable(),
    }
}

/// A radix sort by the four bytes of the keys, the lowest first. An even number of passes ends in `entries`.
#[inline(never)]
fn sort_by_digits<'a>(mut entries: &'a mut [u64], mut spare: &'a mut [u64]) {
    let mut counts = [[0u32; 256]; 4];
    for &entry in entries.iter() {
        for (counts, digit) in counts.iter_mut().zip(key_of(entry).to_le_bytes()) {
            counts[usize::from(digit)] += 1;
        }
    }
    for (pass, places) in counts.iter_mut().enumerate() {
        let mut before = 0;
        for place in places.iter_mut() {
            before += core::mem::replace(place, before);
        }
        for &entry in entries.iter() {
            let place = &mut places[usize::from((key_of(entry) >> (8 * pass)) as u8)];
            spare[*place as usize] = entry;
            *place += 1;
        }
        core::mem::swap(&mut entries, &mut spare);
    }
}
