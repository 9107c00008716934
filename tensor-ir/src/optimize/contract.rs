//! Makes one fused multiply-add of a sum and a product that nothing else reads.
//!
//! A product with a second reader stays rounded, so `t - t.max()` is exactly zero at the maximum.

use tensor_abi::DType;

use super::rebuild::{reader_counts, rebuild};
use crate::graph::{Function, Id, MapOp, Op};

pub fn contract(function: &Function) -> Function {
    let (old, readers) = (&function.graph, reader_counts(function));
    let is_product = |id: Id| old[id].op == Op::Map(MapOp::Mul) && readers[id.index()] == 1;
    rebuild(function, &mut |graph, moved, id| {
        let node = &old[id];
        let (&Op::Map(op @ (MapOp::Add | MapOp::Sub)), DType::F32) = (&node.op, node.dtype) else { return None };
        let side = node.inputs.iter().rposition(|&input| is_product(input))?;
        let factors = &old[node.inputs[side]].inputs;
        let mut operands = [factors[0], factors[1], node.inputs[1 - side]].map(|operand| moved[operand.index()]);
        if op == MapOp::Sub {
            let negated = if side == 0 { 2 } else { 0 };
            operands[negated] = graph.map(MapOp::Neg, &[operands[negated]]);
        }
        Some(graph.map(MapOp::Fma, &operands))
    })
}
