//! What a running function shows of its values: `print`, and the error at the first NaN or infinity.

use core::fmt::Write as _;
use std::format;
use std::io::Write as _;
use std::string::String;
use std::vec::Vec;

use tensor_abi::{Enclosing, Inspect, Inspected};

use super::Cursor;
use super::probe::{count, elements};
use crate::element::{Element, with_element};
use crate::error::{Result, error};
use crate::tensor::View;

/// As for [`inspect`](super::probe::inspect).
type Fetch<'a> = dyn FnMut(&Inspected) -> Result<*const u8> + 'a;

fn shape(tensor: &Inspected, cursor: &Cursor<'_>) -> Vec<usize> {
    tensor.shape.iter().map(|&extent| cursor.size(extent) as usize).collect()
}

/// The position along each axis of the element that is number `flat` in row-major order.
fn index(mut flat: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = std::vec![0; shape.len()];
    for (position, extent) in index.iter_mut().zip(shape).rev() {
        (*position, flat) = (flat % extent, flat / extent);
    }
    index
}

/// The position in the loop's sequences, so that a gradient's iteration has the number of the one that it belongs to.
fn iteration(enclosing: &Enclosing, cursor: &Cursor<'_>) -> i64 {
    let taken = cursor.steps_taken(enclosing.depth as usize);
    enclosing.reversed.map_or(taken, |length| cursor.size(length) - 1 - taken)
}

/// Prints a value, or under `vmap` each row that is really there.
///
/// # Safety
///
/// As for [`inspect`](super::probe::inspect).
pub(super) unsafe fn print(step: &Inspect, cursor: &Cursor<'_>, fetch: &mut Fetch<'_>) -> Result<()> {
    let mut heading = format!("{}", step.value.label);
    for enclosing in step.loops.iter() {
        let _ = write!(heading, ", iteration {}", iteration(enclosing, cursor));
    }
    let (tokens, mapped_axes) = match step.operands.first() {
        // SAFETY: the caller's promise, and tokens are `i64`.
        Some(tokens) => (unsafe { elements::<i64>(fetch(tokens)?, count(tokens, cursor)) }, tokens.shape.len()),
        None => (&[0][..], 0),
    };
    let (data, whole) = (fetch(&step.value)?, shape(&step.value, cursor));
    let (rows, own) = whole.split_at(mapped_axes);
    with_element!(step.value.dtype, E => {
        // SAFETY: the caller's promise.
        let all = unsafe { elements::<E>(data, count(&step.value, cursor)) };
        let each = all.len() / tokens.len().max(1);
        for row in (0..tokens.len()).filter(|&row| tokens[row] == row as i64) {
            let view = View::new(&all[row * each..][..each], own)?;
            let row: String = index(row, rows).iter().map(|position| format!(", row {position}")).collect();
            // Unlike `eprintln!`, this does not panic if nobody is reading.
            let _ = std::io::stderr().write_all(format!("{heading}{row}: {view:?}\n").as_bytes());
        }
    });
    Ok(())
}

/// Returns an error at the first element that is NaN, or that is infinite where that is not allowed.
///
/// # Safety
///
/// As for [`inspect`](super::probe::inspect).
pub(super) unsafe fn check(
    step: &Inspect,
    cursor: &Cursor<'_>,
    allows_infinity: bool,
    fetch: &mut Fetch<'_>,
) -> Result<()> {
    let data = fetch(&step.value)?;
    let found = with_element!(step.value.dtype, E => {
        // SAFETY: the caller's promise.
        let values = unsafe { elements::<E>(data, count(&step.value, cursor)) }.iter().map(|value| value.to_f64());
        values.enumerate().find(|(_, value)| value.is_nan() || value.is_infinite() && !allows_infinity)
    });
    let Some((flat, value)) = found else { return Ok(()) };
    let at = index(flat, &shape(&step.value, cursor));
    let element = if at.is_empty() { String::new() } else { format!(", at element {at:?}") };
    let mut message = format!("{value} first appears in {}{element}\n{}", step.value.label, step.notes);
    for enclosing in step.loops.iter().rev() {
        let _ = writeln!(message, "  in iteration {} of {}", iteration(enclosing, cursor), enclosing.label);
    }
    for operand in step.operands.iter() {
        let (data, shape) = (fetch(operand)?, shape(operand, cursor));
        let values = with_element!(operand.dtype, E => {
            // SAFETY: the caller's promise.
            summary(unsafe { elements::<E>(data, count(operand, cursor)) }, &shape, &at)
        });
        let _ = writeln!(message, "  operand {}: {}{shape:?}{values}", operand.label, operand.dtype);
    }
    Err(error!(NotFinite, "{message}"))
}

/// The range of an operand's elements, and the one that broadcasting pairs with the result's element `at`, if any does.
fn summary<E: Element>(values: &[E], shape: &[usize], at: &[usize]) -> String {
    let order = |a: &&E, b: &&E| a.to_f64().total_cmp(&b.to_f64());
    let numbers = || values.iter().filter(|value| !value.to_f64().is_nan());
    let mut text = match (values, numbers().min_by(order).zip(numbers().max_by(order))) {
        ([only], _) => return format!(" {only:?}"),
        (_, Some((least, greatest))) if order(&least, &greatest).is_eq() => return format!(", all {least:?}"),
        (_, Some((least, greatest))) => format!(" from {least:?} to {greatest:?}"),
        (_, None) => return String::new(),
    };
    let Some(skipped) = at.len().checked_sub(shape.len()) else { return text };
    let own: Vec<usize> =
        at[skipped..].iter().zip(shape).map(|(&at, &extent)| if extent == 1 { 0 } else { at }).collect();
    if own.iter().zip(shape).all(|(position, extent)| position < extent) {
        let flat = own.iter().zip(shape).fold(0, |flat, (position, extent)| flat * extent + position);
        let _ = write!(text, ", with {:?} at {own:?}", values[flat]);
    }
    text
}
