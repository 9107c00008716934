//! The definition of quantised weights: all their values, in other operators.

use std::ops::Range;

use tensor_abi::DType;
use tensor_abi::quantization::{Bits, Block, Field, PANEL, Quantization, STEPS};

use super::{constant, matrix_shape};
use crate::dim::Dim;
use crate::graph::{Graph, Id, MapOp, Scalar, cast, formula};

/// `f32 [rows, columns]`.
pub fn decode(g: &mut Graph, quantization: Quantization, weights: Id) -> Id {
    let (block, shape) = (quantization.block(), matrix_shape(quantization, &g[weights]));
    let bytes = by_rows(g, block, weights);
    let bytes = cast(g, bytes, DType::I32);
    let mut reader = Reader { g, bytes };
    let mut values = Vec::new();
    for group in 0..block.groups() {
        for part in 0..block.parts() {
            let steps = part * STEPS / block.parts()..(part + 1) * STEPS / block.parts();
            let codes: Vec<Id> = steps.map(|step| reader.number(block.code(group, step), 4)).collect();
            let scale = reader.scale(block, group, part);
            let bias = block.has_minimum().then(|| reader.scale(block, group, 1));
            let g = &mut *reader.g;
            let codes = g.concat(&codes, 2);
            let zero = g.full_like(codes, if block.bits == 8 { 0.0 } else { block.zero as f32 });
            let scale = g.broadcast(scale, &g.shape(codes));
            let scaled = formula!(g, codes: Mul(scale, Sub(codes, zero)));
            values.push(bias.map_or(scaled, |bias| {
                let bias = g.broadcast(bias, &g.shape(codes));
                formula!(g, codes: Add(scaled, bias))
            }));
        }
    }
    let values = g.concat(&values, 2);
    g.reshape(values, shape)
}

/// Undoes the interleaving, of the whole panels and of the last one.
fn by_rows(g: &mut Graph, block: &Block, weights: Id) -> Id {
    let (rows, blocks) = (g[weights].shape[0].clone(), g[weights].shape[1].clone());
    let whole = rows.div_floor(&constant(PANEL));
    let last = &whole * PANEL as i64;
    let parts =
        [(Dim::ZERO, whole, constant(PANEL)), (last.clone(), Dim::ONE, rows - last)].map(|(first, panels, lanes)| {
            let own = g.slice(weights, 0, first, 1, &panels * &lanes);
            let own = g.reshape(own, [panels.clone(), blocks.clone(), &lanes * block.bytes as i64]);
            let mut fields: [(Range<usize>, usize); 2] = [(block.halves(), 2), (block.words(), 4)];
            fields.sort_by_key(|(bytes, _)| bytes.start);
            let fields = fields.map(|(bytes, size)| {
                let run = g.slice(own, 2, &lanes * bytes.start as i64, 1, &lanes * bytes.len() as i64);
                let axes =
                    [panels.clone(), blocks.clone(), constant(bytes.len() / size), lanes.clone(), constant(size)];
                let run = g.reshape(run, axes);
                let run = g.permute(run, &[0, 3, 1, 2, 4]);
                g.reshape(run, [&panels * &lanes, blocks.clone(), constant(bytes.len())])
            });
            g.concat(&fields, 2)
        });
    g.concat(&parts, 0)
}

/// Reads numbers from every block at once.
struct Reader<'g> {
    g: &'g mut Graph,
    /// `i32 [rows, blocks, bytes]`.
    bytes: Id,
}

impl Reader<'_> {
    /// From each of `count` bytes, as a float.
    fn bits(&mut self, bits: Bits, count: usize) -> Id {
        let g = &mut *self.g;
        let bytes = g.slice(self.bytes, 2, constant(bits.offset), 1, constant(count));
        let [unit, mask] =
            [1 << bits.shift, (1 << bits.width) - 1].map(|n| g.constant(Scalar::Int(n), DType::I32, g.shape(bytes)));
        let whole = formula!(g, bytes: And(Div(bytes, unit), mask));
        cast(g, whole, DType::F32)
    }

    /// A code or a factor. One of eight bits is signed.
    fn number(&mut self, [low, high]: Field, count: usize) -> Id {
        let value = self.bits(low, count);
        if high.width > 0 {
            let (above, g) = (self.bits(high, count), &mut *self.g);
            return formula!(g, value: Add(value, Mul(above, 16.0)));
        }
        let g = &mut *self.g;
        if low.width == 8 { formula!(g, value: Select(Lt(value, 128.0), value, Sub(value, 256.0))) } else { value }
    }

    /// The `f16` at `offset`. No operator reinterprets bits, so it is worked out, in steps that are all exact.
    fn half(&mut self, offset: usize) -> Id {
        let low = self.bits(Bits { offset, shift: 0, width: 8 }, 1);
        let mut above = |shift, width| self.bits(Bits { offset: offset + 1, shift, width }, 1);
        let (top, exponent, sign) = (above(0, 2), above(2, 5), above(7, 1));
        let exponent_bits = [0, 1, 2, 3, 4].map(|bit| above(2 + bit, 1));
        let g = &mut *self.g;
        let fraction = formula!(g, low: Add(low, Mul(top, 256.0)));
        let significand = formula!(g, low: Select(Eq(exponent, 0.0), Mul(fraction, 2.0), Add(fraction, 1024.0)));
        let mut value = formula!(g, low: Div(significand, 33554432.0));
        for (bit, is_set) in exponent_bits.into_iter().enumerate() {
            let power = g.full_like(low, (1u32 << (1 << bit)) as f32);
            value = formula!(g, low: Select(Eq(is_set, 0.0), value, Mul(value, power)));
        }
        let [infinity, nan] = [f32::INFINITY, f32::NAN].map(|special| g.full_like(low, special));
        let size = formula!(g, low: Select(Eq(exponent, 31.0), Select(Eq(fraction, 0.0), infinity, nan), value));
        formula!(g, low: Select(Eq(sign, 0.0), size, Neg(size)))
    }

    /// The scale for `which` 0. For 1, the bias or the second scale.
    fn scale(&mut self, block: &Block, group: usize, which: usize) -> Id {
        let is_bias = which == 1 && block.has_minimum();
        let common = self.half(block.scale + if is_bias { 2 } else { 0 });
        if block.groups() == 1 {
            return common;
        }
        let (factor, g) = (self.number(block.factor(group, which), 1), &mut *self.g);
        let product = formula!(g, common: Mul(common, factor));
        if is_bias { formula!(g, common: Neg(product)) } else { product }
    }
}
