//! Attention and its gradient, one query at a time.

use super::array::for_each_index;
use super::rounding::Rounding;
use super::{Array, Element};
use crate::routines::attention::AttentionOptions;

/// A batch, a head, and a query or a key.
type Row = [usize; 3];

/// The fields of `Attention`, or with `d_result` those of `AttentionGrad`.
pub(crate) fn attention(
    qkv: &[&Array],
    mask: Option<&Array>,
    d_result: Option<&Array>,
    options: AttentionOptions,
    rounding: &mut Rounding<'_>,
) -> Vec<Array> {
    let (q, k, v, scale) = (qkv[0], qkv[1], qkv[2], Element::from(options.scale).float());
    let zeros = |shape: &[usize]| Array::from_fn(shape, |_| Element::Float(0.0));
    let (mut result, mut log_sum) = (zeros(&[&q.shape[..3], &v.shape[3..]].concat()), zeros(&q.shape[..3]));
    let (mut dq, mut dk, mut dv) = (zeros(&q.shape), zeros(&k.shape), zeros(&v.shape));
    for_each_index(&q.shape[..3], |index| {
        let query @ [b, h, t] = [index[0], index[1], index[2]];
        let mut scores: Vec<(Row, f64)> = Vec::new();
        for s in 0..k.shape[2] {
            let key = [b, h / (q.shape[1] / k.shape[1]), s];
            let is_early = !options.causal || s + q.shape[2] <= t + k.shape[2];
            let mask = mask.map(|mask| mask.at([b, h, t, s]));
            if is_early && (options.biased || mask.is_none_or(|mask| mask.int() != 0)) {
                let product = dot(rounding, (q, query), (k, key));
                let bias = mask.filter(|_| options.biased).map_or(0.0, |mask| mask.float());
                scores.push((key, rounding.round(scale * product + bias)));
            } else if !rounding.is_exact() {
                // A backend may multiply a hidden key by its weight of 0, which makes NaN of an infinity.
                scores.push((key, f64::NEG_INFINITY));
            }
        }
        let greatest = scores.iter().map(|&(_, score)| score).fold(f64::NEG_INFINITY, f64::max);
        let sum: f64 = scores.iter().map(|(_, score)| (score - greatest).exp()).sum();
        // As in PyTorch, such a query has nothing to attend to, and gives zeros.
        let is_empty = scores.iter().all(|&(_, score)| score == f64::NEG_INFINITY);
        *log_sum.at_mut(query) = Element::Float(if is_empty { f64::NEG_INFINITY } else { greatest + sum.ln() });
        if is_empty && rounding.is_exact() {
            return;
        }
        let mut weigh = |score: f64| if is_empty { 0.0 } else { rounding.round((score - greatest).exp() / sum) };
        let weights: Vec<(Row, f64)> = scores.into_iter().map(|(key, score)| (key, weigh(score))).collect();
        for &(key, weight) in &weights {
            add_row((&mut result, query), weight, (v, key));
        }
        let Some(dy) = d_result else { return };
        // Where one key has nearly all the weight, subtracting this cancels, and its rounding is what is left.
        let mean = dot(rounding, (dy, query), (&result, query));
        let mean = rounding.round(mean);
        for (key, weight) in weights {
            let d_product = scale * weight * (dot(rounding, (dy, query), (v, key)) - mean);
            add_row((&mut dq, query), d_product, (k, key));
            add_row((&mut dk, key), d_product, (q, query));
            add_row((&mut dv, key), weight, (dy, query));
        }
    });
    if d_result.is_some() { vec![dq, dk, dv] } else { vec![result, log_sum] }
}

fn dot(rounding: &mut Rounding<'_>, (x, [b, h, t]): (&Array, Row), (y, [_, g, s]): (&Array, Row)) -> f64 {
    rounding.sum((0..x.shape[3]).map(|d| x.at([b, h, t, d]).float() * y.at([b, g, s, d]).float()))
}

fn add_row((to, [b, h, t]): (&mut Array, Row), weight: f64, (from, [_, g, s]): (&Array, Row)) {
    for d in 0..from.shape[3] {
        let place = to.at_mut([b, h, t, d]);
        *place = Element::Float(place.float() + weight * from.at([b, g, s, d]).float());
    }
}
