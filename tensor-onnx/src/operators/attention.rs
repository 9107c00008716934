//! Attention, and the operators that go with it.

use tensor_ir::dim::Dim;

use super::shape::concat;
use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::error::Outcome;
use crate::node::Node;
use crate::spelling::{float, operand, optional, size};
use crate::types::Type;
use crate::value::Value;

const ATTENTION: &str = "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale \
    softcap softmax_precision";

pub const OPERATORS: &[Operator] = &[
    code("Attention", ATTENTION, attention),
    code("LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", linear_attention),
    code("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", rotary),
];

/// `[B, H, T, D]`, from that or from `[B, T, H * D]` with the heads in an attribute.
fn with_heads(builder: &mut Builder, node: &Node<'_>, input: usize, attribute: &str) -> Outcome<Value> {
    let x = node.input(input)?;
    if x.rank() != 3 {
        return x.dims::<4>().map(|_| x);
    }
    builder.emit(x.ty, format!("split_heads({x}, {})", node.positive(attribute, None)?))
}

/// The conditions, beside the mask, under which a query sees a key. `past` is how many keys came from a cache.
fn visibility(node: &Node<'_>, [queries, keys, past]: [&Dim; 3], is_causal: bool) -> Outcome<Vec<String>> {
    let (lengths, key) =
        (node.optional(6).map(|all| format!("{all}.reshape([-1, 1, 1, 1])")), format!("arange({})", size(keys)));
    let offset = lengths.as_ref().map_or(operand(past), |lengths| format!("({lengths} - {})", operand(queries)));
    let query = format!("arange({}).unsqueeze(1) + {offset}", size(queries));
    let mut conditions = Vec::from_iter(lengths.map(|lengths| format!("({key} < {lengths})")));
    if is_causal {
        conditions.push(format!("({key} <= {query})"));
    }
    if let left @ 0.. = node.int("left_window_size", -1)? {
        conditions.push(format!("({key} >= {query} - {left})"));
    }
    if let right @ 0.. = node.int("right_window_size", -1)? {
        conditions.push(format!("({key} <= {query} + {right})"));
    }
    Ok(conditions)
}

/// The node's mask and the `conditions` as one, which is `bool` unless the node's is to be added.
fn mask(
    builder: &mut Builder,
    node: &Node<'_>,
    scores: &[Dim; 4],
    mut conditions: Vec<String>,
) -> Outcome<Option<Value>> {
    let mut added = None;
    if let Some(mut given) = node.optional(3) {
        // One that is too short hides the remaining keys.
        if let Some(missing @ 1..) = given.shape.last().and_then(|own| (&scores[3] - own).as_const()) {
            let hidden = if given.ty == Type::Bool { "false" } else { "-INFINITY" };
            given = builder.emit(given.ty, format!("{given}.pad(-1, 0, {missing}, {hidden})"))?;
        }
        match builder.aligned(&given, scores)? {
            given if given.ty == Type::Bool => conditions.push(given.to_string()),
            given => added = Some(builder.cast(&given, Type::F32)?),
        }
    }
    let allowed = conditions.join(" & ");
    match added {
        _ if conditions.is_empty() => Ok(added),
        Some(added) => builder.emit(Type::F32, format!("select({allowed}, {added}, -INFINITY)")).map(Some),
        None => builder.emit(Type::Bool, allowed).map(Some),
    }
}

fn attention(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let q = with_heads(builder, node, 0, "q_num_heads")?;
    let (mut k, mut v) = (with_heads(builder, node, 1, "kv_num_heads")?, with_heads(builder, node, 2, "kv_num_heads")?);
    let mut past = Dim::ZERO;
    if let Some(past_keys) = node.optional(4) {
        [_, _, past, _] = past_keys.dims()?;
        (k, v) = (concat(builder, &[past_keys, k], 2)?, concat(builder, &[node.input(5)?, v], 2)?);
    }
    let ([batch, heads, queries, depth], [_, groups, keys, _], [_, _, _, width]) = (q.dims()?, k.dims()?, v.dims()?);
    let k = builder.with_shape(&k, &[batch.clone(), groups.clone(), keys.clone(), depth.clone()])?;
    let v = builder.with_shape(&v, &[batch.clone(), groups, keys.clone(), width])?;

    let cap = node.optional_float("softcap")?.filter(|&cap| cap > 0.0);
    let is_fused = cap.is_none() && !node.wants(3);
    // The language's `causal` lets the last query see the last key.
    let is_causal = node.flag("is_causal", false)?;
    let ends_align = is_fused && is_causal && node.optional(6).is_none() && &past + &queries == keys;
    let conditions = visibility(node, [&queries, &keys, &past], is_causal && !ends_align)?;
    let mask = optional(mask(builder, node, &[batch, heads, queries, keys], conditions)?);
    let scale = node.optional_float("scale")?.map_or(format!("1.0 / ({} as f32).sqrt()", operand(&depth)), float);
    let merge = if node.input(0)?.rank() == 3 { ".transpose(1, 2).flatten(2)" } else { "" };
    if is_fused {
        let y = builder
            .emit(q.ty, format!("attention({q}, {k}, {v}, {mask}, causal = {ends_align}, scale = {scale}){merge}"))?;
        return Ok(vec![y, k, v]);
    }
    let expression = format!("attention_in_steps({q}, {k}, {v}, {mask}, {scale}, {})", optional(cap.map(float)));
    let steps = builder.emit_all(&[q.ty; 5], expression)?;
    let stage = usize::try_from(node.int("qk_matmul_output_mode", 0)?).ok().and_then(|mode| steps[1..].get(mode));
    let scores = stage.ok_or("`qk_matmul_output_mode` must be from 0 to 3")?.clone();
    Ok(vec![builder.emit(q.ty, format!("{}{merge}", steps[0]))?, k, v, scores])
}

fn rotary(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, [original, cos, sin]) = (with_heads(builder, node, 0, "num_heads")?, node.first()?);
    let pick = node.optional(3).map_or(String::new(), |positions| format!("[{positions}]"));
    let turned = match node.int("rotary_embedding_dim", 0)? {
        0 => size(&x.shape[3]),
        turned => turned.to_string(),
    };
    let merge = if original.rank() == 3 { ".transpose(1, 2).flatten(2)" } else { "" };
    let is_interleaved = node.flag("interleaved", false)?;
    one(builder.emit(x.ty, format!("rotate_pairs({x}, {cos}{pick}, {sin}{pick}, {turned}, {is_interleaved}){merge}")))
}

fn linear_attention(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [q, k, v] = node.first()?;
    let (past, decay, beta) = (node.optional(3), node.optional(4), node.optional(5));
    let rule = node.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    if decay.is_some() != rule.contains("gated") || beta.is_some() != rule.contains("delta") {
        refuse!("its inputs do not suit the rule `{rule}`");
    }
    let key_heads = node.positive("kv_num_heads", None)?;
    let value_heads = Some(node.int("v_num_heads", 0)?).filter(|&heads| heads != 0).unwrap_or(key_heads);
    let heads = [node.positive("q_num_heads", None)?, key_heads, value_heads];
    let scale = optional(node.optional_float("scale")?.filter(|&scale| scale != 0.0).map(float));
    let state = past.as_ref().map_or(q.ty, |past| past.ty);
    let [past, decay, beta] = [past, decay, beta].map(optional);
    builder.emit_all(
        &[q.ty, state, state],
        format!("linear_attention({q}, {k}, {v}, {past}, {decay}, {beta}, {heads:?}, {scale})"),
    )
}
