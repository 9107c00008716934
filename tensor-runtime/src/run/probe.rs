//! Looking at a tensor between two launches.

use core::slice;

use tensor_abi::{Inspect, Inspected, Probe, Repr};

use super::Cursor;
use crate::error::{Error, Result, error};

/// Runs a step. `fetch` gives the address of a tensor's elements on the host; operands are fetched only if needed.
///
/// # Safety
///
/// The cursor is in the step's plan, and each address that `fetch` gives holds that tensor until this returns.
pub(crate) unsafe fn inspect(
    step: &Inspect,
    cursor: &Cursor<'_>,
    mut fetch: impl FnMut(&Inspected) -> Result<*const u8>,
) -> Result<()> {
    match step.probe {
        Probe::Indices { bound, ignore } => {
            let (data, count, bound) = (fetch(&step.value)?, count(&step.value, cursor), cursor.size(bound));
            // SAFETY: the plan says that `count` elements of this type lie at `data`.
            let found = unsafe {
                match step.value.dtype.repr() {
                    Repr::I64 => first_outside(elements::<i64>(data, count), bound, ignore),
                    Repr::I32 => first_outside(elements::<i32>(data, count), bound, ignore),
                    Repr::I8 => first_outside(elements::<i8>(data, count), bound, ignore),
                    Repr::U8 => first_outside(elements::<u8>(data, count), bound, ignore),
                    Repr::F32 | Repr::F16 | Repr::BF16 | Repr::Bool => unreachable!(),
                }
            };
            found.map_or(Ok(()), |index| Err(outside(index, bound, &step.value.label)))
        }
        // SAFETY: the caller's promise.
        #[cfg(feature = "std")]
        Probe::Finite { allows_infinity } => unsafe { super::show::check(step, cursor, allows_infinity, &mut fetch) },
        // SAFETY: the caller's promise.
        #[cfg(feature = "std")]
        Probe::Print => unsafe { super::show::print(step, cursor, &mut fetch) },
        // Only an executor can ask for the checking mode, and without `std` there is nowhere to print.
        #[cfg(not(feature = "std"))]
        Probe::Finite { .. } | Probe::Print => Ok(()),
    }
}

#[inline]
pub(crate) fn outside(index: i64, bound: i64, label: &str) -> Error {
    error!(Index, "the index {index} is outside 0..{bound}, in {label}")
}

/// The number of elements. Only an empty tensor's can wrap on the way.
pub(crate) fn count(tensor: &Inspected, cursor: &Cursor<'_>) -> usize {
    tensor.shape.iter().fold(1usize, |count, &extent| count.wrapping_mul(cursor.size(extent) as usize))
}

/// An empty tensor's address may point anywhere.
pub(super) unsafe fn elements<'a, E>(data: *const u8, count: usize) -> &'a [E] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(data.cast(), count) } }
}

fn first_outside<E: Copy + Into<i64>>(indices: &[E], bound: i64, ignore: Option<i64>) -> Option<i64> {
    indices.iter().map(|&index| index.into()).find(|&index| !(0..bound).contains(&index) && Some(index) != ignore)
}
