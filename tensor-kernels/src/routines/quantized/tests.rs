//! Every set of instructions that this CPU has, against sums of the weights as `decode` gives them.
//! `tensor-runtime/tests/backends/quantized.rs` holds `decode` to the definition of each quantisation.

use std::vec;
use std::vec::Vec;

use tensor_abi::quantization::{GROUP, PANEL, Quantization, STATISTICS, TASK_COLUMNS, TASK_ROWS};

use super::dot::Dot;
use super::product::{CODES, run};
use super::{quantized_rows, round_to_bytes};
use crate::math::to_f16;
use crate::simd::{Extension, Isa, Portable, Task};

/// VNNI as it is defined, so that a CPU without it tests unsigned codes and tiles of two panels.
pub struct EmulatedVnni;

impl Dot for EmulatedVnni {
    type S = Portable;
    const UNSIGNED: bool = true;

    unsafe fn add(sums: [i32; PANEL], codes: [i32; PANEL], inputs: i32, _: u32) -> [i32; PANEL] {
        let product = |(code, input): (u8, u8)| i32::from(code) * i32::from(input as i8);
        let dot = |codes: i32| codes.to_ne_bytes().into_iter().zip(inputs.to_ne_bytes()).map(product).sum::<i32>();
        core::array::from_fn(|lane| sums[lane] + dot(codes[lane]))
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it is reached through a pointer")] [u8; 64]);

fn launch(tasks: usize, arguments: &[usize], kernel: impl Fn(*const usize, &Task)) {
    let mut scratch = vec![Line([0xff; 64]); 1024];
    for index in 0..tasks {
        let task = Task { scratch: scratch.as_mut_ptr().cast(), index, rows: 0, column: 0, columns: 0, stride: 0 };
        kernel(arguments.as_ptr(), &task);
    }
}

fn address<T>(elements: &mut [T]) -> usize {
    elements.as_mut_ptr().expose_provenance()
}

/// Any bytes are weights, so long as the scales are finite.
fn weights(quantization: Quantization, rows: usize, columns: usize, byte: &mut dyn FnMut() -> u8) -> Vec<u8> {
    let (block, mut bytes) = (quantization.block(), Vec::new());
    for lanes in (0..rows).step_by(PANEL).map(|first| PANEL.min(rows - first)) {
        for _ in 0..columns / block.elements {
            for offset in (0..block.bytes).step_by(2) {
                for _ in 0..lanes {
                    let is_scale = block.halves().contains(&offset);
                    let pair =
                        if is_scale { to_f16(f32::from(byte() as i8) / 64.0).to_le_bytes() } else { [byte(), byte()] };
                    bytes.extend(pair);
                }
            }
        }
    }
    bytes
}

fn check(quantization: Quantization, [height, rows, columns]: [usize; 3], byte: &mut dyn FnMut() -> u8) {
    let (mut packed, number) = (weights(quantization, rows, columns, byte), quantization as usize);
    let mut x: Vec<f32> = (0..height * columns).map(|_| f32::from(byte()) - 100.0).collect();
    let (mut codes, mut statistics) = (vec![0i8; x.len()], vec![0f32; x.len() / GROUP * STATISTICS]);
    let arguments = [address(&mut x), address(&mut codes), address(&mut statistics), number, columns];
    // SAFETY: these are the routine's arguments.
    launch(height, &arguments, |arguments, task| unsafe { round_to_bytes::<Portable>(arguments, task) });
    let (mut indices, mut decoded) = (Vec::from_iter(0..rows as i64), vec![0f32; rows * columns]);
    let arguments = [address(&mut indices), address(&mut packed), address(&mut decoded), number, rows, columns];
    // SAFETY: as above.
    launch(rows, &arguments, |arguments, task| unsafe { quantized_rows::<Portable>(arguments, task) });

    let mut fused: Option<Vec<f32>> = None;
    for (isa, extension, code) in CODES {
        if !isa.is_available() || !extension.is_none_or(Extension::is_available) {
            continue;
        }
        let mut out = vec![f32::NAN; height * rows];
        let buffers = [address(&mut codes), address(&mut statistics), address(&mut packed), address(&mut out)];
        let (arguments, tasks) = (
            [buffers, [number, rows, columns, height]].concat(),
            height.div_ceil(TASK_ROWS) * rows.div_ceil(TASK_COLUMNS),
        );
        // SAFETY: as above, and the instructions are available.
        launch(tasks, &arguments, |arguments, task| unsafe { run(code, arguments, task) });
        for (at, &found) in out.iter().enumerate() {
            let terms = (0..columns).map(|column| {
                let input = at / rows * columns + column;
                let rounded = f64::from(codes[input]) * f64::from(statistics[input / GROUP * STATISTICS]);
                rounded * f64::from(decoded[at % rows * columns + column])
            });
            let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
            let case = (quantization, isa, extension, height, rows, columns);
            assert!((f64::from(found) - sum).abs() <= 2e-6 * size, "{case:?}: {found} at {at}, not {sum}");
        }
        if *isa != Isa::Portable {
            assert_eq!(*fused.get_or_insert_with(|| out.clone()), out, "{quantization} {isa:?} {extension:?}");
        }
    }
}

#[test]
fn products_are_sums_of_the_decoded_weights_with_the_same_bits_everywhere() {
    let mut state = 1u32;
    let mut byte = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    };
    for &quantization in Quantization::ALL {
        for sizes in [[1, 32, 256], [3, 21, 1024], [4, 16, 256], [7, 53, 1024], [258, 3, 256], [5, 17, 0]] {
            check(quantization, sizes, &mut byte);
        }
    }
}

#[test]
fn the_largest_codes_and_inputs_overflow_nothing() {
    for &quantization in Quantization::ALL {
        for byte in [0xff, 0x80, 0x7f, 0x33] {
            for height in [1, 4] {
                check(quantization, [height, 16, 256], &mut || byte);
            }
        }
    }
}

#[test]
fn matmuls_of_bytes_are_exact_whatever_their_signs_and_strides() {
    use tensor_abi::quantization::byte_matmul::{TASK_COLUMNS, TASK_ROWS};

    let available = |(isa, extension, _): &&(Isa, Option<Extension>, _)| {
        isa.is_available() && extension.is_none_or(Extension::is_available)
    };
    // The extremes come often, since they are what overflows.
    let byte = |at: usize| [0x80, 0xff, 0x7f, (at * 37 + at / 7) as u8, 0x80][at * at % 11 % 5];
    let widen = |byte: u8, signed: usize| if signed == 1 { i32::from(byte as i8) } else { i32::from(byte) };
    for [m, k, n] in [[1, 4, 64], [7, 391, 83], [130, 9, 17], [3, 0, 5]] {
        let (mut a, mut b) = (Vec::from_iter((0..2 * m * k).map(byte)), Vec::from_iter((3..3 + 2 * k * n).map(byte)));
        for [a_signed, b_signed, turned] in (0..8).map(|case| [case & 1, case >> 1 & 1, case >> 2]) {
            let ([a_row, a_step], [b_step, b_column]) = if turned == 1 { ([1, m], [1, k]) } else { ([k, 1], [n, 1]) };
            let expected = Vec::from_iter((0..2 * m * n).map(|at| {
                let (a, b) = (&a[at / (m * n) * m * k..], &b[at / (m * n) * k * n..]);
                let product = |step| {
                    widen(a[at / n % m * a_row + step * a_step], a_signed)
                        * widen(b[step * b_step + at % n * b_column], b_signed)
                };
                (0..k).map(product).sum::<i32>()
            }));
            for (isa, extension, code) in super::byte_matmul::CODES.iter().filter(available) {
                let mut out = vec![i32::MIN; expected.len()];
                let buffers = [address(&mut a), address(&mut b), address(&mut out)];
                let sizes = [m, k, n, a_signed, m * k, a_row, a_step, b_signed, k * n, b_step, b_column];
                let tasks = 2 * m.div_ceil(TASK_ROWS) * n.div_ceil(TASK_COLUMNS);
                // SAFETY: these are the routine's arguments, and the instructions are available.
                launch(tasks, &[&buffers[..], &sizes].concat(), |arguments, task| unsafe { code(arguments, task) });
                assert!(out == expected, "{isa:?} {extension:?} with {sizes:?}");
            }
        }
    }
}
