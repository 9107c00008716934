//! Matmuls against sums in `f64`, over every layout, instruction set and way of delivering the result.

use std::sync::Mutex;
use std::vec::Vec;

use tensor_abi::{Axis, DType, Product, Task};

use super::{Epilogue, Rounding, plain, prepare, prepared_bytes, product, scratch};
use crate::math::{from_bf16, to_bf16};
use crate::simd::{Isa, LANES};
use crate::testing::{Memory, TestMatrix, axis, bits, offsets, with_team};

struct Case {
    left: TestMatrix,
    right: TestMatrix,
    sizes: [usize; 4],
    rounding: Rounding,
}

impl Case {
    fn new(dtypes: [DType; 2], left: [Axis<isize>; 3], right: [Axis<isize>; 3]) -> Self {
        let sizes = [&left[0], &left[1], &left[2], &right[2]].map(|axis| offsets(axis).len());
        Self {
            left: TestMatrix::new(1, dtypes[0], left),
            right: TestMatrix::new(2, dtypes[1], right),
            sizes,
            rounding: Rounding::None,
        }
    }

    fn dense(dtypes: [DType; 2], [batches, m, k, n]: [usize; 4], transposed: [bool; 2]) -> Self {
        let axes = |rows: usize, columns: usize, transposed: bool| {
            let strides = if transposed { [1, rows as isize] } else { [columns as isize, 1] };
            [(batches, (rows * columns) as isize), (rows, strides[0]), (columns, strides[1])].map(|run| axis(&[run]))
        };
        Self::new(dtypes, axes(m, k, transposed[0]), axes(k, n, transposed[1]))
    }

    fn expected(&self) -> Vec<f64> {
        let [batches, m, k, n] = self.sizes;
        let (left, right, mut sums) = (self.left.values(), self.right.values(), std::vec![0.0; batches * m * n]);
        let rounded = |x: f32| if self.rounding == Rounding::None { x } else { from_bf16(to_bf16(x)) };
        for (index, &x) in left.iter().enumerate() {
            let (row, step) = (index / k, index % k);
            for (sum, &y) in sums[row * n..][..n].iter_mut().zip(&right[(row / m * k + step) * n..]) {
                *sum += f64::from(rounded(x)) * f64::from(rounded(y));
            }
        }
        sums
    }

    /// The result of `run`, through the output or through an epilogue that must see each element once.
    fn result(&self, fused: bool, run: impl FnOnce(&Product<isize, *mut u8>, Option<&Epilogue>)) -> Vec<f32> {
        let [batches, m, k, n] = self.sizes.map(|size| size as isize);
        let mut job = Product { batches, m, k, n, left: self.left.matrix, right: self.right.matrix, output: None };
        let [batches, m, _, n] = self.sizes;
        if !fused {
            let mut output = Memory::new(batches * m * n * 4);
            job.output = Some(output.start());
            run(&job, None);
            // SAFETY: the memory holds that many floats.
            return unsafe { core::slice::from_raw_parts(output.start().cast(), batches * m * n) }.to_vec();
        }
        let results = Mutex::new(std::vec![None; batches * m * n]);
        let epilogue = |task: &Task| {
            assert!([task.column, task.stride, task.scratch as usize / 4].iter().all(|x| x % LANES == 0));
            assert!(task.column + task.columns <= n && task.index % m + task.rows <= m);
            let mut results = results.lock().unwrap();
            for (i, j) in (0..task.rows).flat_map(|i| (0..task.columns).map(move |j| (i, j))) {
                // SAFETY: the tile has these rows and columns.
                let value = unsafe { *task.scratch.cast::<f32>().add(i * task.stride + j) };
                assert!(results[(task.index + i) * n + task.column + j].replace(value).is_none());
            }
        };
        run(&job, Some(&epilogue));
        results.into_inner().unwrap().into_iter().map(Option::unwrap).collect()
    }

    fn run(&self, isa: Isa, threads: usize, fused: bool, bound: bool) -> Vec<f32> {
        let [batches, m, k, n] = self.sizes;
        let needed = scratch(batches, m, k, n);
        self.result(fused, |job, epilogue| {
            let bytes = if bound { prepared_bytes(job, isa, self.rounding) } else { 0 };
            let (mut shared, mut prepared) = (Memory::new(needed.shared), Memory::new(bytes));
            let prepared = (bytes > 0).then(|| prepared.start());
            // SAFETY: the operands are as described, and each buffer has the size asked for.
            with_team(threads, needed.per_thread, |team| unsafe {
                prepared.inspect(|&into| prepare(job, isa, self.rounding, team, into));
                product(job, isa, self.rounding, team, shared.start(), prepared.map(<*mut u8>::cast_const), epilogue);
            })
        })
    }

    fn check(&self) {
        let (expected, [batches, m, k, n]) = (self.expected(), self.sizes);
        let compare = |actual: &[f32], what: &str| {
            let tolerance = |expected: f64| 4e-6 * ((k as f64).sqrt() + expected.abs());
            let wrong =
                actual.iter().zip(&expected).position(|(&a, e)| a.is_nan() || (f64::from(a) - e).abs() > tolerance(*e));
            assert_eq!(wrong, None, "{what}: {:?}\n{:?}\n{:?}", self.sizes, self.left.matrix, self.right.matrix);
        };
        let small = batches * m * k * n < 1 << 20;
        for isa in Isa::available().filter(|&isa| small || isa != Isa::Portable || Isa::available().count() == 1) {
            let first = self.run(isa, 1, false, false);
            compare(&first, isa.name());
            for (threads, fused) in [(1, true), (2, false), (5, true)] {
                assert!(
                    bits(&self.run(isa, threads, fused, false)) == bits(&first),
                    "{isa:?} {threads} {:?}",
                    self.sizes
                );
            }
            let bound = self.run(isa, 1, false, true);
            compare(&bound, "prepared");
            assert!(bits(&self.run(isa, 3, true, true)) == bits(&bound), "{isa:?} prepared {:?}", self.sizes);
        }
        for fused in
            [false, true].into_iter().filter(|_| small && self.rounding == Rounding::None && batches * m * n > 0)
        {
            let mut tile = Memory::new(plain::TILE * 4);
            // SAFETY: the operands are as described, and the scratch holds a tile.
            let run =
                |job: &_, epilogue: Option<&Epilogue>| unsafe { plain::product(job, tile.start().cast(), epilogue) };
            compare(&self.result(fused, run), "plain");
        }
    }
}

const F32: [DType; 2] = [DType::F32; 2];

fn check_layouts(dtypes: [DType; 2], shapes: &[[usize; 4]]) {
    for &sizes in shapes {
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            Case::dense(dtypes, sizes, transposed).check();
        }
    }
}

#[test]
fn every_tile_shape() {
    for m in 1..=17 {
        check_layouts(F32, &[1, 15, 16, 30, 48, 64, 81].map(|n| [1, m, 19, n]));
    }
}

#[test]
fn any_size_may_be_zero() {
    check_layouts(F32, &[[0, 3, 3, 3], [2, 0, 3, 3], [2, 3, 0, 3], [2, 3, 3, 0], [1, 300, 0, 200], [1, 1, 0, 1]]);
}

#[test]
fn several_blocks_along_each_axis() {
    check_layouts(
        F32,
        &[[1, 130, 530, 270], [1, 1100, 20, 70], [1, 40, 33, 1100], [3, 50, 70, 64], [1, 33, 1100, 300]],
    );
}

#[test]
fn thin_shapes() {
    let shapes = [
        [1, 1, 300, 2100],
        [1, 2100, 70, 1],
        [2, 3, 520, 304],
        [1, 90, 130, 4],
        [1, 1, 4200, 5],
        [9, 1, 24, 6],
        [1, 2, 300, 1001],
        [1, 1, 24, 6],
        [1, 1, 64, 3],
        [1, 1, 64, 9],
        [1, 2, 40, 7],
        [1, 1, 100, 4],
        [1, 1, 9, 1500],
    ];
    check_layouts(F32, &shapes);
}

#[test]
fn long_sums_with_few_results() {
    check_layouts(F32, &[[1, 9, 5000, 16], [2, 5, 3001, 20], [1, 1, 70_000, 1], [1, 2, 1030, 1100], [1, 700, 1024, 3]]);
}

#[test]
fn many_tiny_batches() {
    check_layouts(F32, &[[3000, 3, 3, 1], [300, 4, 4, 4], [600, 1, 1, 1], [5, 2, 1, 40]]);
}

#[test]
fn sixteen_bit_operands() {
    for dtypes in [[DType::F32, DType::BF16], [DType::F16, DType::F32], [DType::BF16, DType::F16]] {
        check_layouts(
            dtypes,
            &[[1, 1, 100, 70], [2, 20, 37, 110], [1, 101, 600, 35], [1, 2, 400, 400], [1, 1, 700, 333]],
        );
    }
}

#[test]
fn broadcast_and_reversed_axes() {
    for (m, k, n) in [(7, 9, 32), (70, 150, 130), (1, 40, 20)] {
        let [wide, long] = [n, k].map(|size| size as isize);
        let batch = [axis(&[(2, 0), (2, 40_000)]), axis(&[(4, 0)])];
        let left = [batch[0], axis(&[(m, -long)]), axis(&[(k, 1)])];
        Case::new(F32, left, [batch[1], axis(&[(k, -wide)]), axis(&[(n, 1)])]).check();
        Case::new(F32, left, [batch[0], axis(&[(k, -1)]), axis(&[(n, -long)])]).check();
        let constant = [batch[1], axis(&[(m, 0)]), axis(&[(k, 0)])];
        Case::new(F32, constant, [batch[1], axis(&[(k, 0)]), axis(&[(n, 2)])]).check();
    }
}

/// Channels-last patches against weights `[out, channels, window, window]`, and the weights' gradient.
fn convolution(images: usize, side: usize, channels: usize, window: usize, stride: isize, out: usize) -> [Case; 3] {
    let (pixel, area) = (channels as isize, (window * window) as isize);
    let row = ((side as isize - 1) * stride + window as isize) * pixel;
    let pixels = axis(&[(images, row * row / pixel), (side, stride * row), (side, stride * pixel)]);
    let (patch, one) = (axis(&[(window, row), (window, pixel), (channels, 1)]), axis(&[]));
    let taps = axis(&[(window, window as isize), (window, 1), (channels, area)]);
    let (results, features) = (axis(&[(images * side * side, out as isize)]), axis(&[(out, 1)]));
    [
        Case::new(F32, [one, pixels, patch], [one, taps, axis(&[(out, area * pixel)])]),
        Case::new(F32, [one, patch, pixels], [one, results, features]),
        Case::new(F32, [one, features, results], [one, pixels, patch]),
    ]
}

#[test]
fn convolution_patches() {
    convolution(3, 20, 1, 3, 1, 16).iter().for_each(Case::check);
    convolution(2, 9, 3, 7, 2, 20).iter().for_each(Case::check);
    convolution(1, 14, 64, 3, 1, 80).iter().for_each(Case::check);
    convolution(2, 7, 20, 1, 2, 33).iter().for_each(Case::check);
    // Dilated, in two dimensions and in one.
    let (one, pixels) = (axis(&[]), axis(&[(5, 200), (4, 10)]));
    for (taps, patch) in [(6, axis(&[(2, 400), (3, 20), (10, 1)])), (3, axis(&[(3, 20), (10, 1)]))] {
        let weights = [one, axis(&[(taps, 1), (10, taps as isize)]), axis(&[(24, 10 * taps as isize)])];
        Case::new(F32, [one, pixels, patch], weights).check();
    }
}

#[test]
fn winograd_convolutions_over_whole_and_partial_squares() {
    for (images, side, channels, out) in
        [(3, 16, 32, 64), (2, 13, 48, 150), (5, 6, 64, 40), (4, 5, 528, 64), (4, 21, 32, 48)]
    {
        convolution(images, side, channels, 3, 1, out)[0].check();
    }
}

#[test]
fn only_weights_that_would_be_packed_are_prepared() {
    let prepared = |case: Case| {
        let [batches, m, k, n] = case.sizes.map(|size| size as isize);
        let job = Product { batches, m, k, n, left: case.left.matrix, right: case.right.matrix, output: None };
        prepared_bytes(&job, Isa::Avx2, Rounding::None) / 4
    };
    assert_eq!(prepared(Case::dense(F32, [1, 128, 1500, 1000], [false, true])), 0);
    assert_eq!(prepared(Case::dense(F32, [1, 128, 300, 200], [false, true])), 300 * 208);
    assert_eq!(prepared(Case::dense(F32, [1, 128, 300, 200], [false, false])), 300 * 208);
    // The points of each size of Winograd's square, and then the taps themselves.
    for (side, stride, each) in [(16, 1, 36), (6, 1, 16), (16, 2, 9)] {
        let [forward, ..] = convolution(1, side, 128, 3, stride, 128);
        assert_eq!(prepared(forward), each * 128 * 128);
    }
}

#[test]
fn a_long_sum_stays_accurate() {
    let (k, one) = (4_000_000, axis(&[]));
    let case = Case::new(F32, [one, one, axis(&[(k, 0)])], [one, axis(&[(k, 0)]), one]);
    case.left.set([0; 3], 0.1);
    case.right.set([0; 3], 1.0);
    let sum = case.run(Isa::detect(), 2, false, false)[0];
    assert!((sum / 400_000.0 - 1.0).abs() < 2e-5, "{sum}");
}

#[test]
fn in_bf16_both_operands_are_rounded_at_any_size_and_layout() {
    let shapes =
        [[1, 17, 1, 17], [2, 23, 33, 50], [1, 18, 0, 20], [1, 131, 1043, 270], [1, 19, 4099, 35], [1, 1100, 21, 70]];
    for rounding in [Rounding::Widened, Rounding::Paired] {
        for (sizes, layout) in shapes.into_iter().flat_map(|sizes| (0..4).map(move |layout| (sizes, layout))) {
            let dtypes = if layout == 1 { [DType::F16, DType::BF16] } else { F32 };
            Case { rounding, ..Case::dense(dtypes, sizes, [layout / 2 == 1, layout % 2 == 1]) }.check();
        }
        for case in convolution(2, 9, 3, 7, 2, 20).into_iter().chain(convolution(2, 7, 20, 3, 2, 33)) {
            Case { rounding, ..case }.check();
        }
    }
}
