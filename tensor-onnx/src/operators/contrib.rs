//! The simplest of ONNX Runtime's own operators, which its optimisers write into models.

use super::quantized::{DEQUANTIZE, QUANTIZE};
use super::{Operator, Outputs, code, formula, one};
use crate::builder::Builder;
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    DEQUANTIZE,
    QUANTIZE,
    formula("BiasGelu", "({0} + {1}).gelu()"),
    code("FastGelu", "", fast_gelu),
    code("FusedMatMul", "alpha transA transB transBatchA transBatchB", fused_matmul).limited("No transposed batch"),
    formula("Gelu", "{0}.gelu()"),
    formula("QuickGelu", "{0} * ({alpha=1.702} * {0}).sigmoid()"),
];

fn fast_gelu(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let biased = node.optional(1).map_or(x.to_string(), |bias| format!("({x} + {bias})"));
    one(builder.emit(x.ty, format!("{biased}.gelu_tanh()")))
}

fn fused_matmul(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    if node.flag("transBatchA", false)? || node.flag("transBatchB", false)? {
        refuse!("a transposed batch is not supported");
    }
    let [a, b] = node.first()?;
    let [turn_a, turn_b] = [node.flag("transA", false)?, node.flag("transB", false)?]
        .map(|turns| if turns { ".transpose(-1, -2)" } else { "" });
    one(builder.emit(a.ty, format!("{} * {a}{turn_a}.matmul({b}{turn_b})", node.float("alpha", 1.0)?)))
}
