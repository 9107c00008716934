//! Attention and its gradient, which a plan launches as `Driver::Attention`. Every backend has code for both, but only
//! the CPU's takes a float mask.

use tensor_abi::{DType, MAX_RUNS};

use crate::dim::Dim;
use crate::graph::{
    Callee, Differentiated, Graph, Id, MapOp, Node, Op, ReduceOp, Routine, Scalar, Shape, Stored, cast, formula,
    matrix_runs, spread,
};

/// The fixed options of attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionOptions {
    /// A `Scalar::Float`. A scale known only at run time is multiplied into the queries instead.
    pub scale: Scalar,
    /// Query `i` of `T` attends to keys `0..=i + S - T`.
    pub causal: bool,
    /// Whether there is a mask of floats, which is added to the scores.
    pub biased: bool,
}

impl AttentionOptions {
    /// Those of a call of attention or of its gradient.
    pub fn of(callee: &Callee) -> Option<AttentionOptions> {
        let forward = callee.downcast().map(|Attention(options)| *options);
        forward.or(callee.downcast().map(|AttentionGrad(options)| *options))
    }

    /// Whether `callee` is attention or its gradient, in a form that every backend has code for.
    pub fn is_everywhere(callee: &Callee) -> bool {
        AttentionOptions::of(callee).is_some_and(|options| !options.biased)
    }

    fn by_name(self) -> Vec<(&'static str, String)> {
        vec![("scale", self.scale.to_string()), ("causal", self.causal.to_string())]
    }
}

/// Takes `(q [B, H, T, D], k [B, G, S, D], v [B, G, S, E])` and perhaps `mask [B, H, T, S]`; `G` divides `H`.
/// Gives the result `[B, H, T, E]` and the rows' log-sum-exp `[B, H, T]`, which only the gradient reads.
#[derive(Debug, PartialEq)]
pub struct Attention(pub AttentionOptions);

/// Takes `(q, k, v, result, log_sum, d_result)` and perhaps the mask. Gives `dq`, `dk` and `dv`.
#[derive(Debug, PartialEq)]
pub struct AttentionGrad(pub AttentionOptions);

impl Routine for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        self.0.by_name()
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        match operands {
            [q, k, v, mask @ ..] if operands_fit(q, k, v, mask, self.0) => Ok(()),
            _ => Err("the queries, keys, values and mask do not fit together".into()),
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        let rows = &operands[0].shape[..3];
        vec![(DType::F32, [rows, &operands[2].shape[3..]].concat().into()), (DType::F32, rows.into())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let types = self.results(&g.nodes(operands));
        let heads = Heads { q: g.shape(operands[0]), k: g.shape(operands[1]) };
        let [q, k, v] = [0, 1, 2].map(|position| cast(g, operands[position], DType::F32));
        let (q, k_transposed) = (heads.grouped(g, q), g.transpose(k));
        let (scores, _) = heads.scores(g, [q, k_transposed], operands.get(3), self.0);
        let (weights, log_sums) = softmax_or_zeros(g, scores);
        // The greatest of a row's equal values is also right for a row without keys.
        let (result, log_sum) = (g.matmul(weights, v), g.reduce(ReduceOp::Max, log_sums, &[3]));
        [result, log_sum].into_iter().zip(types).map(|(value, (_, shape))| g.reshape(value, shape)).collect()
    }

    fn gradient(&self, g: &mut Graph, call: Differentiated<'_>) -> Option<Vec<Option<Id>>> {
        // The gradient of a mask is that of all the scores, which the decomposition has anyway.
        let (&[Some(d_result), None], None | Some(false)) = (call.d_results, call.wanted.get(3)) else { return None };
        let (qkv, mask) = call.operands.split_at(3);
        let operands = [qkv, call.results, &[d_result], mask].concat();
        Some(g.call(Callee::new(AttentionGrad(self.0)), &operands).into_iter().map(Some).collect())
    }

    fn is_batched(&self, _: usize) -> bool {
        true
    }

    fn accepts(&self, position: usize, operand: &Stored<'_>) -> bool {
        accepts_matrices(position, operand, position == 3)
    }
}

/// It has no gradient rule: higher orders differentiate its decomposition.
impl Routine for AttentionGrad {
    fn name(&self) -> &'static str {
        "attention_grad"
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        self.0.by_name()
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        let &[q, k, v, result, log_sum, d_result, ref mask @ ..] = operands else {
            return Err("the gradient of attention takes six operands and a mask".into());
        };
        let (forward, inputs) = (Attention(self.0), [&[q, k, v], mask].concat());
        forward.check(&inputs)?;
        let (types, type_of) = (forward.results(&inputs), |node: &Node| (node.dtype, node.shape.clone()));
        let fits = types == [type_of(result), type_of(log_sum)] && type_of(d_result) == type_of(result);
        if fits { Ok(()) } else { Err("these are not the results of that attention".into()) }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        operands[..3].iter().map(|operand| (DType::F32, operand.shape.clone())).collect()
    }

    /// It starts from the queries, keys, values and `d_result` alone, so that no gradient reaches the log-sum-exp.
    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let heads = Heads { q: g.shape(operands[0]), k: g.shape(operands[1]) };
        let [q, k, v] = [0, 1, 2].map(|position| cast(g, operands[position], DType::F32));
        let (q, dy) = (heads.grouped(g, q), heads.grouped(g, operands[5]));
        let (k_transposed, v_transposed) = (g.transpose(k), g.transpose(v));
        let (scores, scale) = heads.scores(g, [q, k_transposed], operands.get(6), self.0);
        let (weights, _) = softmax_or_zeros(g, scores);
        let d_weights = g.matmul(dy, v_transposed);
        let weighted = g.map(MapOp::Mul, &[weights, d_weights]);
        let mean = spread(g, ReduceOp::Sum, weighted, &[3]);
        let d_products = formula!(g, scores: Mul(Mul(weights, Sub(d_weights, mean)), scale));
        let dq = g.matmul(d_products, k);
        let (d_products, weights) = (g.transpose(d_products), g.transpose(weights));
        vec![g.reshape(dq, heads.q), g.matmul(d_products, q), g.matmul(weights, dy)]
    }

    fn is_batched(&self, _: usize) -> bool {
        true
    }

    fn accepts(&self, position: usize, operand: &Stored<'_>) -> bool {
        const LOG_SUM: usize = 4;
        position != LOG_SUM && accepts_matrices(position, operand, position == 6)
    }
}

fn operands_fit(q: &Node, k: &Node, v: &Node, mask: &[&Node], options: AttentionOptions) -> bool {
    let ([batch, heads, queries, depth], [_, groups, keys, _]) = (&q.shape[..], &k.shape[..]) else { return false };
    let scores = [batch, heads, queries, keys].map(Dim::clone);
    let mask_type = if options.biased { DType::F32 } else { DType::Bool };
    [q, k, v].iter().all(|x| x.dtype.is_float())
        && (&k.shape[0], &k.shape[3]) == (batch, depth)
        && v.shape.len() == 4
        && v.shape[..3] == k.shape[..3]
        && heads.remainder(groups).as_const().is_none_or(|rest| rest == 0)
        && (usize::from(options.biased)..=1).contains(&mask.len())
        && mask.iter().all(|mask| mask.dtype == mask_type && *mask.shape == scores)
}

/// What [`tensor_abi::Attention`] asks of a matrix. A CPU reads only the queries, keys, values and mask in 16 bits.
fn accepts_matrices(position: usize, operand: &Stored<'_>, is_mask: bool) -> bool {
    let [batch, rows, columns] = matrix_runs(&operand.layout);
    let has_dense_rows = is_mask || columns.iter().all(|(_, stride)| stride.is(1));
    let has_its_type = operand.on_gpu || position < 3 || is_mask || !operand.dtype.is_half();
    batch.len() <= MAX_RUNS && rows.len() <= 1 && columns.len() <= 1 && has_dense_rows && has_its_type
}

/// The shapes of the queries and of the keys.
struct Heads {
    q: Shape,
    k: Shape,
}

impl Heads {
    /// Stacks the query heads that share a key head as more rows of one matrix.
    fn grouped(&self, g: &mut Graph, x: Id) -> Id {
        let rows = self.q[1].div_floor(&self.k[1]) * &self.q[2];
        g.reshape(x, [self.k[0].clone(), self.k[1].clone(), rows, g[x].shape[3].clone()])
    }

    /// The scaled and masked scores of grouped queries, and the scale in their shape.
    fn scores(
        &self,
        g: &mut Graph,
        [q, k_transposed]: [Id; 2],
        mask: Option<&Id>,
        options: AttentionOptions,
    ) -> (Id, Id) {
        let products = g.matmul(q, k_transposed);
        let scale = g.constant(options.scale, DType::F32, g.shape(products));
        let mut scores = g.map(MapOp::Mul, &[products, scale]);
        let causal = options.causal.then(|| {
            let mask = causal_mask(g, &self.q[2], &self.k[2]);
            g.broadcast(mask, &[&self.q[..3], &self.k[2..3]].concat())
        });
        for &mask in mask.into_iter().chain(&causal) {
            let mask = self.grouped(g, mask);
            scores = if g[mask].dtype == DType::Bool {
                let hidden = g.full_like(scores, f32::NEG_INFINITY);
                g.map(MapOp::Select, &[mask, scores, hidden])
            } else {
                g.map(MapOp::Add, &[scores, mask])
            };
        }
        (scores, scale)
    }
}

fn causal_mask(g: &mut Graph, queries: &Dim, keys: &Dim) -> Id {
    let shape = [queries.clone(), keys.clone()];
    let (rows, columns, shift) = (g.iota(queries.clone()), g.iota(keys.clone()), g.size(keys - queries));
    let rows = g.reshape(rows, [queries.clone(), Dim::ONE]);
    let [rows, columns, shift] = [rows, columns, shift].map(|x| g.broadcast(x, &shape));
    formula!(g, rows: Le(columns, Add(rows, shift)))
}

/// The softmax over the last of four axes, or zeros for a row of minus infinities; and its row's log-sum-exp for
/// each element.
fn softmax_or_zeros(g: &mut Graph, scores: Id) -> (Id, Id) {
    let constant = g.add_like(Op::Detach, &[scores]);
    let (greatest, lowest) = (spread(g, ReduceOp::Max, constant, &[3]), g.full_like(scores, f32::MIN));
    let powers = formula!(g, scores: Exp(Sub(scores, Max(greatest, lowest))));
    let sum = spread(g, ReduceOp::Sum, powers, &[3]);
    (formula!(g, scores: Div(powers, Select(Eq(sum, 0.0), 1.0, sum))), formula!(g, scores: Add(greatest, Log(sum))))
}
