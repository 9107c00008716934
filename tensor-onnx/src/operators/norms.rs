//! Norms and losses.

use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::error::Outcome;
use crate::node::{Kind, Node};
use crate::spelling::{array, optional, sizes};
use crate::types::Type;
use crate::value::Value;

pub const OPERATORS: &[Operator] = &[
    code("BatchNormalization", "epsilon momentum training_mode spatial", batch_norm),
    code("GroupNormalization", "epsilon num_groups stash_type", group_norm),
    code("InstanceNormalization", "epsilon", instance_norm),
    code("LayerNormalization", "axis epsilon stash_type", layer_norm),
    code("LpNormalization", "axis p", lp_norm),
    code("LRN", "alpha beta bias size", local_response),
    code("MeanVarianceNormalization", "axes epsilon", mean_variance),
    code("NegativeLogLikelihoodLoss", "ignore_index reduction", |b, n| one(likelihood(b, n, &n.input(0)?))),
    code("RMSNormalization", "axis epsilon stash_type", rms_norm),
    code("SimplifiedLayerNormalization", "axis epsilon stash_type", rms_norm),
    code("SoftmaxCrossEntropyLoss", "ignore_index reduction", cross_entropy),
];

fn epsilon(node: &Node<'_>) -> Outcome<String> {
    node.float("epsilon", 1e-5)
}

fn batch_norm(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let ([x, scale, bias, mean, variance], eps) = (node.first()?, epsilon(node)?);
    if !node.flag("spatial", true)? {
        refuse!("only statistics for whole channels are supported");
    } else if !node.flag("training_mode", false)? {
        return one(builder.emit(x.ty, format!("batch_norm({x}, {scale}, {bias}, {mean}, {variance}, {eps})")));
    }
    let (axes, momentum) = (array((0..x.rank()).filter(|&axis| axis != 1)), node.float("momentum", 0.9)?);
    let own_mean = builder.emit(Type::F32, format!("({x} as f32).mean({axes})"))?;
    let own_variance = builder.emit(Type::F32, format!("({x} as f32).var({axes}, correction = 0)"))?;
    Ok(vec![
        builder.emit(x.ty, format!("batch_norm({x}, {scale}, {bias}, {own_mean}, {own_variance}, {eps})"))?,
        builder.emit(mean.ty, format!("{own_mean}.lerp({mean}, {momentum})"))?,
        builder.emit(variance.ty, format!("{own_variance}.lerp({variance}, {momentum})"))?,
    ])
}

fn group_norm(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let ([x, scale, bias], groups) = (node.first()?, node.positive("num_groups", None)?);
    // Before opset 21 each group has one scale.
    let spread =
        if node.opset() < 21 { format!(".repeat_interleave({x}.size(1) / {scale}.size(0))") } else { String::new() };
    one(builder.emit(x.ty, format!("{x}.group_norm({groups}, {scale}{spread}, {bias}{spread}, {})", epsilon(node)?)))
}

fn instance_norm(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, scale, bias] = node.first()?;
    one(builder.emit(x.ty, format!("{x}.group_norm({x}.size(1), {scale}, {bias}, {})", epsilon(node)?)))
}

/// A norm of the axes from `axis` on. Its scale and its bias may broadcast, which those of the language do not.
fn trailing(builder: &mut Builder, node: &Node<'_>, function: &str, ty: Type) -> Outcome<Value> {
    let (x, eps) = (node.input(0)?, epsilon(node)?);
    let axis = x.axis(node.int("axis", -1)?)?;
    let factors: Vec<Value> = [node.input(1)?].into_iter().chain(node.optional(2)).collect();
    if factors.iter().all(|factor| factor.shape == x.shape[axis..]) {
        let factors: String = factors.iter().map(|factor| format!("{factor}, ")).collect();
        return builder.emit(ty, format!("{x}.{function}({factors}eps = {eps})"));
    }
    let mut expression = format!("{x}.flatten({axis}).{function}(eps = {eps}).reshape({})", sizes(&x.shape));
    for (operator, factor) in ["*", "+"].into_iter().zip(factors) {
        expression = format!("{expression} {operator} {}", builder.aligned(&factor, &x.shape)?);
    }
    builder.emit(ty, expression)
}

fn layer_norm(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let x = node.input(0)?;
    let mut outputs = vec![trailing(builder, node, "layer_norm", x.ty)?];
    if node.wants(1) || node.wants(2) {
        let (axes, ty) = (array(x.axis(node.int("axis", -1)?)?..x.rank()), node.element("stash_type", Type::F32)?);
        outputs.push(builder.emit(ty, format!("({x} as f32).mean({axes}, keepdim = true)"))?);
        let variance = format!("({x} as f32).var({axes}, correction = 0, keepdim = true)");
        outputs.push(builder.emit(ty, format!("({variance} + {}).rsqrt()", epsilon(node)?))?);
    }
    Ok(outputs)
}

fn rms_norm(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    one(trailing(builder, node, "rms_norm", node.input(1)?.ty))
}

fn lp_norm(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, axis) = (node.input(0)?, node.int("axis", -1)?);
    let length = match node.int("p", 2)? {
        1 => "abs().sum",
        2 => "vector_norm",
        p => refuse!("`p` is 1 or 2, not {p}"),
    };
    one(builder.emit(x.ty, format!("divide_or_zero({x}, {x}.{length}({axis}, keepdim = true))")))
}

fn local_response(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, size) = (node.input(0)?, node.positive("size", None)?);
    let (alpha, beta, bias) = (node.float("alpha", 1e-4)?, node.float("beta", 0.75)?, node.float("bias", 1.0)?);
    let squares = format!("windows_along({x}.square(), 1, ({size}, 1, 1, {}, {}), 0).sum(2)", (size - 1) / 2, size / 2);
    one(builder.emit(x.ty, format!("{x} / ({bias} + {alpha} / {size}.0 * {squares}).pow({beta})")))
}

fn mean_variance(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, axes) = (node.input(0)?, node.ints("axes")?.unwrap_or(vec![0, 2, 3]));
    let spread = format!("{x}.std({axes:?}, correction = 0, keepdim = true) + {}", node.float("epsilon", 1e-9)?);
    one(builder.emit(x.ty, format!("({x} - {x}.mean({axes:?}, keepdim = true)) / ({spread})")))
}

fn likelihood(builder: &mut Builder, node: &Node<'_>, log_probabilities: &Value) -> Outcome<Value> {
    let (labels, weights) = (node.input(1)?, optional(node.optional(2)));
    let ignored = optional(node.attribute("ignore_index", Kind::Int)?.map(|found| found.int));
    let reduction = node.choice("reduction", &["mean", "sum", "none"])?;
    builder.emit(
        log_probabilities.ty,
        format!("nll_loss({log_probabilities}, {labels}, {weights}, {ignored}, {reduction:?})"),
    )
}

fn cross_entropy(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let scores = node.input(0)?;
    let log_probabilities = builder.emit(scores.ty, format!("{scores}.log_softmax(1)"))?;
    Ok(vec![likelihood(builder, node, &log_probabilities)?, log_probabilities])
}
