//! Correlates each channel of an image with a filter of its own. Vectors run along the channels, and each tap is loaded
//! once for several pixels, whose sums stay in registers.
#![allow(unsafe_op_in_unsafe_fn, reason = "every function here has the one contract of `depthwise`")]

use core::ptr::with_exposed_provenance_mut;

use crate::simd::{Isa, LANES, Simd, Task};

/// Two multiply-adds start in each cycle and take four, so eight sums keep them going.
const MOST_PIXELS: usize = 8;

/// The arguments after the buffers. Distances count elements, and a pair is for the height and the width.
#[repr(C)]
struct Sizes {
    channels: usize,
    task_channels: usize,
    /// Of one image's result.
    pixels: usize,
    task_pixels: usize,
    width: usize,
    taps: [usize; 2],
    /// From one image to the next, and from its filters to the next one's.
    image_step: usize,
    filter_step: usize,
    /// In the image, from one window to the next, and from one tap to the next.
    window_steps: [usize; 2],
    tap_steps: [usize; 2],
}

/// Takes the images, the filters and the results, all with channels last, and then the sizes.
///
/// # Safety
///
/// The instruction set is available, and the arguments and the task are those of the compiler's grid.
#[inline(always)]
pub unsafe fn depthwise<S: Simd>(arguments: *const usize, task: *const Task) {
    let [images, filters, results] = *arguments.cast::<[usize; 3]>();
    let sizes = &*arguments.add(3).cast::<Sizes>();
    let (groups, chunks) = (sizes.channels.div_ceil(sizes.task_channels), sizes.pixels.div_ceil(sizes.task_pixels));
    let (number, chunk, group) =
        ((*task).index / groups / chunks, (*task).index / groups % chunks, (*task).index % groups);
    let image = with_exposed_provenance_mut::<f32>(images).wrapping_add(number * sizes.image_step);
    let filter = with_exposed_provenance_mut::<f32>(filters).wrapping_add(number * sizes.filter_step);
    let result = with_exposed_provenance_mut::<f32>(results).add(number * sizes.pixels * sizes.channels);

    let channels = group * sizes.task_channels..sizes.channels.min((group + 1) * sizes.task_channels);
    let (mut pixel, end) = (chunk * sizes.task_pixels, sizes.pixels.min((chunk + 1) * sizes.task_pixels));
    let (mut row, mut column) = (pixel / sizes.width, pixel % sizes.width);
    while pixel < end {
        // A last block that is short repeats the image's first window, and stores nothing for it.
        let (mut windows, count) = ([image.cast_const(); MOST_PIXELS], block::<S>().min(end - pixel));
        for window in &mut windows[..count] {
            *window = image.wrapping_add(row * sizes.window_steps[0] + column * sizes.window_steps[1]);
            (row, column) = if column + 1 == sizes.width { (row + 1, 0) } else { (row, column + 1) };
        }
        for channel in channels.clone().step_by(LANES) {
            let (to, lanes) = (result.add(pixel * sizes.channels + channel), channels.end - channel);
            if lanes >= LANES {
                correlate::<S, false>(sizes, (&windows, filter, channel), (to, count), LANES);
            } else {
                correlate::<S, true>(sizes, (&windows, filter, channel), (to, count), lanes);
            }
        }
        pixel += count;
    }
}

/// The pixels whose sums fit in registers. Only AVX-512 holds a vector in one.
const fn block<S: Simd>() -> usize {
    if matches!(S::ISA, Isa::Avx512) { MOST_PIXELS } else { 6 }
}

#[inline(always)]
unsafe fn load<S: Simd, const PARTIAL: bool>(from: *const f32, lanes: usize) -> S::Float {
    if PARTIAL { S::load_partial(from, lanes) } else { S::load(from) }
}

/// One vector of channels, for the first `count` of the windows.
#[inline(always)]
unsafe fn correlate<S: Simd, const PARTIAL: bool>(
    sizes: &Sizes,
    (windows, filter, channel): (&[*const f32; MOST_PIXELS], *const f32, usize),
    (to, count): (*mut f32, usize),
    lanes: usize,
) {
    let (mut totals, mut tap) = ([S::splat(0.0); MOST_PIXELS], filter.wrapping_add(channel));
    for down in 0..sizes.taps[0] {
        // Each row is summed by itself. A gradient's filter is a whole image, and one chain would round too often.
        let (mut sums, mut offset) = ([S::splat(0.0); MOST_PIXELS], channel + down * sizes.tap_steps[0]);
        for _ in 0..sizes.taps[1] {
            let weight = load::<S, PARTIAL>(tap, lanes);
            for pixel in 0..block::<S>() {
                sums[pixel] = S::fma(load::<S, PARTIAL>(windows[pixel].add(offset), lanes), weight, sums[pixel]);
            }
            (tap, offset) = (tap.wrapping_add(sizes.channels), offset + sizes.tap_steps[1]);
        }
        for pixel in 0..block::<S>() {
            totals[pixel] = S::add(totals[pixel], sums[pixel]);
        }
    }
    for (pixel, &total) in totals.iter().enumerate().take(block::<S>()) {
        if pixel < count {
            let to = to.add(pixel * sizes.channels);
            if PARTIAL { S::store_partial(to, total, lanes) } else { S::store(to, total) }
        }
    }
}
