//! Attention and its gradient against their definitions in `f64`.

use std::vec::Vec;

use tensor_abi::{Attention, AttentionGradient, DType};

use super::{attention, scratch};
use crate::product::Rounding;
use crate::simd::Isa;
use crate::testing::{TestMatrix, axis, bits, with_team};

const BATCHES: usize = 4;
const SCALE: f32 = 0.7;

struct Case {
    /// Queries, keys, depth and the values' depth.
    sizes: [usize; 4],
    group: usize,
    causal: bool,
    q: TestMatrix,
    k: TestMatrix,
    v: TestMatrix,
    d_output: TestMatrix,
    mask: Option<TestMatrix>,
    rounding: Rounding,
}

/// Heads that interleave within each row, as a fused projection leaves them.
fn heads(seed: i64, dtype: DType, batches: usize, rows: usize, width: usize) -> TestMatrix {
    let stride = (batches * width + 3) as isize;
    TestMatrix::new(seed, dtype, [(batches, width as isize), (rows, stride), (width, 1)].map(|run| axis(&[run])))
}

impl Case {
    fn new(sizes: [usize; 4], group: usize, causal: bool, dtype: DType) -> Self {
        let [queries, keys, depth, value_depth] = sizes;
        let (q, d_output) =
            (heads(1, dtype, BATCHES, queries, depth), heads(2, DType::F32, BATCHES, queries, value_depth));
        let (k, v) =
            (heads(3, dtype, BATCHES / group, keys, depth), heads(4, dtype, BATCHES / group, keys, value_depth));
        Self { sizes, group, causal, q, k, v, d_output, mask: None, rounding: Rounding::None }
    }

    fn masked(self, dtype: DType, strides: [isize; 3]) -> Self {
        let runs = [(BATCHES, strides[0]), (self.sizes[0], strides[1]), (self.sizes[1], strides[2])];
        Self { mask: Some(TestMatrix::new(5, dtype, runs.map(|run| axis(&[run])))), ..self }
    }

    fn bias(&self, score: [usize; 3]) -> f64 {
        match &self.mask {
            Some(mask) if mask.matrix.dtype.is_float() => mask.get(score).into(),
            Some(mask) if mask.get(score) == 0.0 => f64::NEG_INFINITY,
            _ => 0.0,
        }
    }

    /// The output, `log_sum`, `dq`, `dk` and `dv`.
    fn expected(&self) -> [Vec<f64>; 5] {
        let [queries, keys, depth, wide] = self.sizes;
        let [q, k, v, d_output] = [&self.q, &self.k, &self.v, &self.d_output]
            .map(|x| x.values().into_iter().map(f64::from).collect::<Vec<_>>());
        let [mut output, mut dq, mut dk, mut dv] = [&d_output, &q, &k, &v].map(|like| std::vec![0.0; like.len()]);
        let dot = |a: &[f64], b: &[f64], n: usize| a[..n].iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let add = |to: &mut [f64], factor: f64, from: &[f64], n: usize| (0..n).for_each(|i| to[i] += factor * from[i]);
        let (scale, mut log_sum) = (f64::from(SCALE), Vec::new());
        for row in 0..BATCHES * queries {
            let (batch, query) = (row / queries, row % queries);
            let seen = (0..keys)
                .filter(|&key| !self.causal || key + queries <= query + keys)
                .map(|key| (batch / self.group * keys + key, self.bias([batch, query, key])))
                .filter(|&(_, bias)| bias > f64::NEG_INFINITY);
            let weigh = |j: usize, bias: f64| (scale * dot(&q[row * depth..], &k[j * depth..], depth) + bias).exp();
            let weights: Vec<_> = seen.map(|(j, bias)| (j, weigh(j, bias))).collect();
            let sum: f64 = weights.iter().map(|(_, weight)| weight).sum();
            log_sum.push(sum.ln());
            weights.iter().for_each(|&(j, weight)| add(&mut output[row * wide..], weight / sum, &v[j * wide..], wide));
            let gradient = &d_output[row * wide..];
            let mean = dot(gradient, &output[row * wide..], wide);
            for (j, weight) in weights {
                let d_score = scale * weight / sum * (dot(gradient, &v[j * wide..], wide) - mean);
                add(&mut dv[j * wide..], weight / sum, gradient, wide);
                add(&mut dq[row * depth..], d_score, &k[j * depth..], depth);
                add(&mut dk[j * depth..], d_score, &q[row * depth..], depth);
            }
        }
        [output, log_sum, dq, dk, dv]
    }

    fn run(&self, isa: Isa, threads: usize) -> [Vec<f32>; 5] {
        let ([queries, keys, depth, wide], key_batches) = (self.sizes, BATCHES / self.group);
        let [output, log_sum, dq, dk, dv] = [
            (BATCHES, queries, wide),
            (1, 1, BATCHES * queries),
            (BATCHES, queries, depth),
            (key_batches, keys, depth),
            (key_batches, keys, wide),
        ]
        .map(|(batches, rows, width)| heads(6, DType::F32, batches, rows, width));
        let forward = Attention {
            batches: BATCHES as isize,
            group: self.group as isize,
            queries: queries as isize,
            keys: keys as isize,
            depth: depth as isize,
            value_depth: wide as isize,
            scale: SCALE,
            causal: self.causal,
            q: self.q.matrix,
            k: self.k.matrix,
            v: self.v.matrix,
            mask: self.mask.as_ref().map(|mask| mask.matrix),
            output: output.matrix,
            log_sum: log_sum.matrix.data,
            gradient: None,
        };
        let gradient =
            AttentionGradient { d_output: self.d_output.matrix, dq: dq.matrix, dk: dk.matrix, dv: dv.matrix };
        // SAFETY: the operands are as described, and the scratch has the size asked for.
        with_team(threads, scratch(queries, keys, depth, wide).per_thread, |team| unsafe {
            attention(&forward, isa, self.rounding, team);
            attention(&Attention { gradient: Some(gradient), ..forward }, isa, self.rounding, team);
        });
        [output, log_sum, dq, dk, dv].map(|result| result.values())
    }

    fn check(&self) {
        let expected = self.expected();
        for isa in Isa::available() {
            let actual = self.run(isa, 1);
            for (name, (actual, expected)) in
                ["output", "log_sum", "dq", "dk", "dv"].iter().zip(actual.iter().zip(&expected))
            {
                let tolerance = if self.rounding == Rounding::None { 2e-5 } else { 2e-2 };
                let agree = |a: f64, e: f64| a == e || (a - e).abs() < tolerance * (1.0 + e.abs());
                let wrong = actual.iter().zip(expected).position(|(&a, &e)| !agree(a.into(), e));
                assert_eq!(wrong, None, "{name} on {isa:?}: {:?}, causal {}", self.sizes, self.causal);
            }
            assert!(self.run(isa, 3).map(|x| bits(&x)) == actual.map(|x| bits(&x)), "{isa:?} {:?}", self.sizes);
        }
    }
}

#[test]
fn blocks_whole_and_partial() {
    for sizes in
        [[64, 64, 32, 32], [77, 77, 8, 5], [150, 270, 16, 16], [140, 33, 7, 20], [5, 19, 140, 130], [17, 1, 1, 1]]
    {
        for causal in [false, true] {
            Case::new(sizes, 1, causal, DType::F32).check();
        }
    }
}

#[test]
fn few_queries() {
    for sizes in [[1, 300, 64, 64], [3, 9, 8, 8], [4, 2, 5, 3], [2, 129, 20, 70]] {
        for causal in [false, true] {
            Case::new(sizes, 2, causal, DType::F32).check();
        }
    }
}

#[test]
fn any_size_may_be_zero() {
    for sizes in [[0, 5, 4, 4], [9, 0, 4, 4], [1, 0, 4, 4], [9, 5, 0, 4], [2, 5, 0, 4], [9, 5, 4, 0]] {
        for causal in [false, true] {
            Case::new(sizes, 2, causal, DType::F32).check();
        }
    }
}

#[test]
fn grouped_sixteen_bit_keys() {
    Case::new([70, 140, 16, 24], 2, true, DType::BF16).check();
    Case::new([1, 140, 24, 16], 4, false, DType::F16).check();
}

#[test]
fn masks_of_any_strides() {
    // The last hides whole rows.
    for (strides, causal) in [([0, 150, 1], true), ([150, 0, 1], false), ([9, 1, 70], false), ([70, 1, 0], true)] {
        for queries in [2, 70] {
            for dtype in [DType::Bool, DType::F32, if causal { DType::BF16 } else { DType::F16 }] {
                Case::new([queries, 150, 8, 8], 2, causal, DType::F32).masked(dtype, strides).check();
            }
        }
    }
}

#[test]
fn one_key_head_is_shared_among_threads_with_the_same_bits() {
    for causal in [false, true] {
        Case::new([200, 300, 16, 16], BATCHES, causal, DType::F32).check();
    }
}

#[test]
fn nan_reaches_exactly_the_queries_that_see_it() {
    for (queries, isa) in [2, 40].into_iter().flat_map(|queries| Isa::available().map(move |isa| (queries, isa))) {
        let case = Case::new([queries, 200, 4, 1], 1, true, DType::F32);
        case.k.set([0, 199, 2], f32::NAN);
        case.q.set([1, 0, 0], f32::NAN);
        case.k.set([2, 0, 0], f32::NAN);
        let expected = |row: usize| row == queries - 1 || row == queries || row / queries == 2;
        let [output, ..] = case.run(isa, 1);
        assert!(output.iter().enumerate().all(|(row, value)| value.is_nan() == expected(row)), "{isa:?} {output:?}");
    }
}

#[test]
fn the_gradients_weights_sum_to_one_however_large_the_scores() {
    for (queries, size) in [1, 4, 5, 70].into_iter().flat_map(|queries| [30.0, 3e3, 1e5].map(|size| (queries, size))) {
        let (keys, depth) = (150, 64);
        let case = Case::new([queries, keys, depth, 1], 1, queries == 4, DType::F32);
        for (batch, column) in (0..BATCHES).flat_map(|batch| (0..depth).map(move |column| (batch, column))) {
            for query in 0..queries {
                case.q.set([batch, query, column], size * case.q.get([batch, query, column]));
                case.d_output.set([batch, query, 0], 1.0);
            }
            // Each key has a twin, with which it must share its weight.
            for key in 0..keys / 2 {
                let value = size * case.k.get([batch, key, column]);
                [key, key + keys / 2].into_iter().for_each(|key| case.k.set([batch, key, column], value));
            }
        }
        for isa in Isa::available() {
            let [.., dv] = case.run(isa, 1);
            for total in dv.chunks(keys).map(|weights| weights.iter().sum::<f32>() / queries as f32) {
                assert!((total - 1.0).abs() < 1e-4, "{total} for {queries} queries of size {size} on {isa:?}");
            }
        }
    }
}

#[test]
fn in_bf16_the_results_are_near_and_pairs_change_only_the_order_of_sums() {
    for (sizes, causal) in
        [([205, 205, 9, 5], true), ([70, 141, 16, 70], false), ([5, 19, 141, 130], true), ([9, 0, 4, 4], false)]
    {
        let case = |rounding| Case { rounding, ..Case::new(sizes, 2, causal, DType::F32) };
        case(Rounding::Widened).check();
        case(Rounding::Paired).check();
        let [exact, widened, paired] =
            [Rounding::None, Rounding::Widened, Rounding::Paired].map(|rounding| case(rounding).run(Isa::detect(), 1));
        let distance = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum::<f32>();
        for result in [0, 2, 3, 4].into_iter().filter(|_| sizes[1] > 0) {
            let (order, rounding) =
                (distance(&widened[result], &paired[result]), distance(&widened[result], &exact[result]));
            assert!(order < 0.05 * rounding, "{sizes:?}, result {result}: {order} and {rounding}");
        }
    }
}
