//! Attention's gradient is one operator. The gradient of that operator comes from writing it out in primitives.

use rustc_hash::FxHashMap;
use tensor_abi::DType;

use super::cast;
use super::reverse::Sweep;
use super::rules::{formula, spread};
use crate::dim::Dim;
use crate::graph::{AttentionOptions, Graph, Id, MapOp, Node, Op, ReduceOp};

impl Sweep<'_> {
    pub(super) fn attention_rule(&mut self, whole: Id, node: &Node, options: AttentionOptions, dy: Id) {
        let (g, (qkv, mask)) = (&mut *self.graph, node.inputs.split_at(3));
        let shape = g.shape(dy);
        let (result, log_sum) = (field(g, whole, 0, &shape), field(g, whole, 1, &shape[..3]));
        let inputs = [qkv, &[result, log_sum, dy], mask].concat();
        let gradients = g.add(Op::AttentionGrad(options), &inputs, DType::Bool, []);
        for (position, &x) in qkv.iter().enumerate() {
            self.give(x, |g| g.add(Op::Field(position), &[gradients], DType::F32, g.shape(x)));
        }
    }

    pub(super) fn attention_grad_rule(&mut self, node: &Node, options: AttentionOptions, of: &FxHashMap<usize, Id>) {
        let first = self.graph.len();
        let fields = attention_grad_in_primitives(self.graph, &node.inputs, options);
        let region: Vec<Id> = (first as u32..self.graph.len() as u32).map(Id).collect();
        self.activate(&region);
        for (position, field) in fields.into_iter().enumerate() {
            if let Some(&gradient) = of.get(&position) {
                self.give(field, |_| gradient);
            }
        }
        self.run(&region);
    }
}

/// The node that reads a field of attention: the one made with it, unless a copy has left that out.
fn field(g: &mut Graph, whole: Id, position: usize, shape: &[Dim]) -> Id {
    let made = (whole.0 + 1..g.len() as u32).take(2).map(Id);
    let found = made.into_iter().find(|&id| g[id].op == Op::Field(position) && g[id].inputs == [whole]);
    found.unwrap_or_else(|| g.add(Op::Field(position), &[whole], DType::F32, shape))
}

/// `dq`, `dk` and `dv` from the queries, keys, values and the result's gradient alone.
fn attention_grad_in_primitives(g: &mut Graph, inputs: &[Id], options: AttentionOptions) -> [Id; 3] {
    let (q_shape, k_shape) = (g.shape(inputs[0]), g.shape(inputs[1]));
    let (queries, keys) = (&q_shape[2], &k_shape[2]);
    // The query heads that share a key head are stacked as more rows of one matrix.
    let rows = q_shape[1].div_floor(&k_shape[1]) * queries;
    let grouped = |g: &mut Graph, x: Id| {
        g.reshape(x, [k_shape[0].clone(), k_shape[1].clone(), rows.clone(), g[x].shape[3].clone()])
    };
    let [q, k, v] = [0, 1, 2].map(|position| cast(g, inputs[position], DType::F32));
    let (q, dy) = (grouped(g, q), grouped(g, inputs[5]));
    let (k_transposed, v_transposed) = (g.transpose(k), g.transpose(v));
    let products = g.matmul(q, k_transposed);
    let scale = g.constant(options.scale, DType::F32, g.shape(products));
    let mut scores = g.map(MapOp::Mul, &[products, scale]);
    let causal = options.causal.then(|| {
        let mask = causal_mask(g, queries, keys);
        g.broadcast(mask, &[&q_shape[..3], &k_shape[2..3]].concat())
    });
    for &mask in inputs.get(6).into_iter().chain(&causal) {
        let (mask, hidden) = (grouped(g, mask), g.full_like(scores, f32::NEG_INFINITY));
        scores = g.map(MapOp::Select, &[mask, scores, hidden]);
    }
    let weights = softmax_or_zeros(g, scores);
    let d_weights = g.matmul(dy, v_transposed);
    let weighted = g.map(MapOp::Mul, &[weights, d_weights]);
    let mean = spread(g, ReduceOp::Sum, weighted, &[3]);
    let d_products = formula!(g, scores: Mul(Mul(weights, Sub(d_weights, mean)), scale));
    let dq = g.matmul(d_products, k);
    let (d_products, weights) = (g.transpose(d_products), g.transpose(weights));
    [g.reshape(dq, q_shape.clone()), g.matmul(d_products, q), g.matmul(weights, dy)]
}

fn causal_mask(g: &mut Graph, queries: &Dim, keys: &Dim) -> Id {
    let shape = [queries.clone(), keys.clone()];
    let (rows, columns, shift) = (g.iota(queries.clone()), g.iota(keys.clone()), g.size(keys - queries));
    let rows = g.reshape(rows, [queries.clone(), Dim::ONE]);
    let [rows, columns, shift] = [rows, columns, shift].map(|x| g.broadcast(x, &shape));
    formula!(g, rows: Le(columns, Add(rows, shift)))
}

/// The softmax over the last of four axes, or zeros for a row of minus infinities.
fn softmax_or_zeros(g: &mut Graph, scores: Id) -> Id {
    let constant = g.add_like(Op::Detach, &[scores]);
    let (greatest, lowest) = (spread(g, ReduceOp::Max, constant, &[3]), g.full_like(scores, f32::MIN));
    let powers = formula!(g, scores: Exp(Sub(scores, Max(greatest, lowest))));
    let sum = spread(g, ReduceOp::Sum, powers, &[3]);
    formula!(g, scores: Div(powers, Select(Eq(sum, 0.0), 1.0, sum)))
}
