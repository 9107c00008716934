//! Fourier transforms of any length, by `rustfft`.

use std::cell::RefCell;
use std::ptr::with_exposed_provenance_mut;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;

use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};
use tensor_abi::Task;

/// How many lengths a thread keeps plans for. A program has a few, but a symbolic length may take any number of values.
const MAX_PLANS: usize = 16;

/// A transform with its tables, and the memory that it works in. Only the plan knows how much that is.
struct Plan {
    forward: Arc<dyn Fft<f32>>,
    row: Vec<Complex32>,
    scratch: Vec<Complex32>,
}

thread_local! {
    /// The latest first.
    static PLANS: RefCell<Vec<Plan>> = const { RefCell::new(Vec::new()) };
}

fn with_plan(length: usize, run: impl Fn(&mut Plan)) {
    let find = |plans: &mut Vec<Plan>| {
        let at = plans.iter().position(|plan| plan.row.len() == length).unwrap_or_else(|| {
            let forward = FftPlanner::new().plan_fft_forward(length);
            let [row, scratch] = [length, forward.get_inplace_scratch_len()].map(|count| vec![Complex32::ZERO; count]);
            plans.truncate(MAX_PLANS - 1);
            plans.push(Plan { forward, row, scratch });
            plans.len() - 1
        });
        plans[..=at].rotate_right(1);
        run(&mut plans[0]);
    };
    // A thread that is ending keeps nothing.
    PLANS.try_with(|plans| find(&mut plans.borrow_mut())).unwrap_or_else(|_| find(&mut Vec::new()));
}

/// One task is one row.
///
/// # Safety
///
/// The arguments and the task are those that the `grid` of `tensor_ir::routines::fourier` describes.
pub unsafe extern "C" fn fourier(arguments: *const usize, task: *const Task) {
    // SAFETY: the caller's promise.
    let (&[re, im, re_out, im_out, length, is_real], task) = unsafe { (&*arguments.cast::<[usize; 6]>(), &*task) };
    if length == 0 {
        return;
    }
    let row = |start: usize| with_exposed_provenance_mut::<f32>(start).wrapping_add(task.index * length);
    with_plan(length, |plan| {
        // SAFETY: the row lies inside each operand and result, and no other task writes it.
        let ([re, im], [re_out, im_out]) = unsafe {
            let operands = [re, im].map(|start| from_raw_parts(row(start), length));
            (operands, [re_out, im_out].map(|start| from_raw_parts_mut(row(start), length)))
        };
        for ((number, &re), &im) in plan.row.iter_mut().zip(re).zip(im) {
            *number = Complex32::new(re, if is_real == 1 { 0.0 } else { im });
        }
        plan.forward.process_with_scratch(&mut plan.row, &mut plan.scratch);
        for ((number, re), im) in plan.row.iter().zip(re_out).zip(im_out) {
            (*re, *im) = (number.re, number.im);
        }
    });
}
