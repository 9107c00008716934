//! Chooses the scales and codes of one block.

use half::f16;
use tensor_abi::quantization::{Block, GROUP};

use super::block::{code, scale_and_bias, write, zero};
use crate::error::{Result, error};

/// The most scales that a block has.
const MAX_PARTS: usize = 16;

/// Lengthening a part's range by one of these many codes clips its extremes, or leaves room beside them, and often
/// brings the other values nearer to a code.
const STRETCHES: [f32; 7] = [0.0, -0.9, -0.6, -0.3, 0.3, 0.6, 0.9];

/// Writes the block that stands for `values`.
pub(super) fn fit(block: &Block, values: &[f32], bytes: &mut [u8]) -> Result<()> {
    if let Some(value) = values.iter().find(|value| !value.is_finite()) {
        return Err(error!(NotFinite, "it holds {value}"));
    }
    bytes.fill(0);
    let common = if block.groups() == 1 { fit_group(block, values, bytes) } else { fit_groups(block, values, bytes) };
    if common.iter().any(|&scale| !f16::from_f32(scale).is_finite()) {
        return Err(error!(
            NotFinite,
            "it holds {:e}, which is too large for the scales of {}",
            extreme(values),
            block.name
        ));
    }
    Ok(())
}

/// The first value of the greatest size, with its sign.
fn extreme(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |most, &value| if value.abs() > most.abs() { value } else { most })
}

fn reciprocal(x: f32) -> f32 {
    if x == 0.0 { 0.0 } else { 1.0 / x }
}

/// The scale and the bias that spread the codes, and `stretch` more, over the values. The bias is at most `ceiling`.
fn spanning(block: &Block, values: &[f32], stretch: f32, ceiling: f32) -> (f32, f32) {
    if block.has_minimum() {
        let least = values.iter().copied().fold(ceiling, f32::min);
        let most = values.iter().copied().fold(least, f32::max);
        ((most - least) / (((1 << block.bits) - 1) as f32 + stretch), least)
    } else if block.bits == 8 {
        (extreme(values).abs() / 127.0, 0.0)
    } else {
        // There is one more code below zero than above, and the extreme takes it.
        (extreme(values) / -(block.zero as f32 + stretch), 0.0)
    }
}

/// The code nearest to a value, given the reciprocal of the scale.
fn nearest(block: &Block, value: f32, inverse: f32, bias: f32) -> i32 {
    let steps = (value - bias) * inverse;
    if block.bits == 8 {
        steps.round().clamp(-127.0, 127.0) as i32
    } else {
        ((steps + (block.zero as f32 + 0.5)) as i32).clamp(0, (1 << block.bits) - 1)
    }
}

/// Writes the scale and the minimum, and returns them as they are written.
fn write_common(block: &Block, bytes: &mut [u8], common: [f32; 2]) -> [f32; 2] {
    let rounded = common.map(f16::from_f32);
    for (place, half) in bytes[block.halves()].chunks_mut(2).zip(rounded) {
        place.copy_from_slice(&half.to_le_bytes());
    }
    rounded.map(f16::to_f32)
}

/// A block of one group spans its values, which gives the bytes that other tools give.
fn fit_group(block: &Block, values: &[f32], bytes: &mut [u8]) -> [f32; 2] {
    let (scale, bias) = spanning(block, values, 0.0, f32::INFINITY);
    for (element, &value) in values.iter().enumerate() {
        write(bytes, code(block, element), nearest(block, value, reciprocal(scale), bias));
    }
    write_common(block, bytes, [scale, bias])
}

/// Fits each part, rounds their scales and biases to multiples of common ones, and chooses the codes for what results.
fn fit_groups(block: &Block, values: &[f32], bytes: &mut [u8]) -> [f32; 2] {
    let length = GROUP / block.parts();
    let (mut scales, mut minima) = ([0.0; MAX_PARTS], [0.0; MAX_PARTS]);
    for (part, values) in values.chunks(length).enumerate() {
        let (scale, bias) = best_line(block, values);
        (scales[part], minima[part]) = (scale, -bias);
    }
    // Factors have six bits beside a minimum, and otherwise eight with a sign.
    let (reach, least, most) = if block.has_minimum() { (63.0, 0.0, 63.0) } else { (-128.0, -128.0, 127.0) };
    let common = write_common(block, bytes, [extreme(&scales) / reach, extreme(&minima) / reach]);
    let factor = |value: f32, common: f32| (value * reciprocal(common)).round().clamp(least, most) as i32;
    for (part, values) in values.chunks(length).enumerate() {
        write(bytes, block.factor(part / block.parts(), part % block.parts()), factor(scales[part], common[0]));
        if block.has_minimum() {
            write(bytes, block.factor(part, 1), factor(minima[part], common[1]));
        }
        let (scale, bias) = scale_and_bias(block, bytes, part);
        for (element, &value) in (part * length..).zip(values) {
            write(bytes, code(block, element), nearest(block, value, reciprocal(scale), bias));
        }
    }
    common
}

/// For each stretch, takes the codes that it gives and fits a line to them by least squares. Returns the scale and the
/// bias that leave the least error. The bias is never positive, since a block cannot hold one that is.
fn best_line(block: &Block, values: &[f32]) -> (f32, f32) {
    let (count, total) = (values.len() as f64, values.iter().copied().map(f64::from).sum::<f64>());
    let (mut best, mut most_explained) = (spanning(block, values, 0.0, 0.0), 0.0);
    for stretch in STRETCHES {
        let (scale, bias) = spanning(block, values, stretch, 0.0);
        let (inverse, mut codes, mut squares, mut products) = (reciprocal(scale), 0.0, 0.0, 0.0);
        for &value in values {
            let code = f64::from(nearest(block, value, inverse, bias) - zero(block));
            (codes, squares, products) = (codes + code, squares + code * code, products + code * f64::from(value));
        }
        let spread = count * squares - codes * codes;
        let bias =
            if block.has_minimum() && spread > 0.0 { (squares * total - codes * products) / spread } else { 0.0 };
        let bias = bias.min(0.0);
        let scale = if squares > 0.0 { (products - bias * codes) / squares } else { 0.0 };
        // The squared error is the sum of the values' squares, less this.
        let explained = scale * products + bias * total;
        if explained > most_explained {
            (best, most_explained) = ((scale as f32, bias as f32), explained);
        }
    }
    best
}
