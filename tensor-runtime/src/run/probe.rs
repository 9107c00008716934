//! Looking at a tensor between two launches.

use core::slice;

use tensor_abi::{Inspect, Probe, Register, Repr};

use crate::element::{Element, with_element};
use crate::error::{Error, Result, error};

/// # Safety
///
/// `sizes` are the registers of the step's plan, and `data` holds the step's tensor.
pub(crate) unsafe fn inspect(step: &Inspect, sizes: &[i64], data: *const u8) -> Result<()> {
    let size = |&register: &Register| sizes[register as usize];
    let count = step.shape.iter().fold(1usize, |count, extent| count.wrapping_mul(size(extent) as usize));
    let label = &step.label;
    // SAFETY: the plan says that `count` elements of `step.dtype` lie at `data`.
    unsafe {
        match step.probe {
            Probe::Indices { bound, ignore } => {
                let bound = size(&bound);
                let found = match step.dtype.repr() {
                    Repr::I64 => first_outside(elements::<i64>(data, count), bound, ignore),
                    Repr::I32 => first_outside(elements::<i32>(data, count), bound, ignore),
                    Repr::I8 => first_outside(elements::<i8>(data, count), bound, ignore),
                    Repr::U8 => first_outside(elements::<u8>(data, count), bound, ignore),
                    Repr::F32 | Repr::F16 | Repr::BF16 | Repr::Bool => unreachable!(),
                };
                found.map_or(Ok(()), |index| Err(outside(index, bound, label)))
            }
            // Only an executor can ask for the checking mode, and without `std` there is nowhere to print.
            _ if !cfg!(feature = "std") => Ok(()),
            Probe::Finite => with_element!(step.dtype, E => {
                let mut values = elements::<E>(data, count).iter().map(|value| value.to_f64()).enumerate();
                let found = values.find(|(_, value)| !value.is_finite());
                found.map_or(Ok(()), |(at, value)| Err(error!(NotFinite, "{value} first appears in {label}, at element {at}")))
            }),
            Probe::Print => {
                #[cfg(feature = "std")]
                with_element!(step.dtype, E => {
                    let shape = step.shape.iter().map(|extent| size(extent) as usize);
                    let shape = crate::tensor::shape::Shape::collect(shape)?;
                    let view = crate::tensor::View::new(elements::<E>(data, count), &*shape)?;
                    // Unlike `eprintln!`, this does not panic if nobody is reading.
                    let _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{label}: {view:?}\n"));
                });
                Ok(())
            }
        }
    }
}

#[inline]
pub(crate) fn outside(index: i64, bound: i64, label: &str) -> Error {
    error!(Index, "the index {index} is outside 0..{bound}, in {label}")
}

/// An empty tensor's address may point anywhere.
unsafe fn elements<'a, E>(data: *const u8, count: usize) -> &'a [E] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(data.cast(), count) } }
}

fn first_outside<E: Copy + Into<i64>>(indices: &[E], bound: i64, ignore: Option<i64>) -> Option<i64> {
    indices.iter().map(|&index| index.into()).find(|&index| !(0..bound).contains(&index) && Some(index) != ignore)
}
