//! The gradient of a call: the routine's own rule, or else that of its decomposition.

use rustc_hash::FxHashMap;

use super::reverse::Sweep;
use crate::graph::{Callee, Differentiated, Graph, Id, Op};

impl Sweep<'_> {
    /// `gradients` has that of each result that something reads.
    pub(super) fn call_rule(&mut self, call: Id, callee: &Callee, operands: &[Id], gradients: &FxHashMap<usize, Id>) {
        let results = &results_of(self.graph, call, callee);
        let d_results: Vec<Option<Id>> = (0..results.len()).map(|field| gradients.get(&field).copied()).collect();
        let wanted: Vec<bool> = operands.iter().map(|&operand| self.is_active(operand)).collect();
        let call = Differentiated { operands, results, d_results: &d_results, wanted: &wanted };
        if let Some(own) = callee.gradient(self.graph, call) {
            return self.give_each(operands, &own);
        }
        let first = self.graph.len();
        let decomposed = callee.decompose(self.graph, operands);
        let region: Vec<Id> = (first as u32..self.graph.len() as u32).map(Id).collect();
        self.activate(&region);
        self.give_each(&decomposed, &d_results);
        self.run(&region);
    }

    fn give_each(&mut self, values: &[Id], gradients: &[Option<Id>]) {
        for (&value, &gradient) in values.iter().zip(gradients) {
            if let Some(gradient) = gradient {
                self.give(value, |_| gradient);
            }
        }
    }
}

/// The nodes that read a call's results: those made with it, unless a copy has left them out.
fn results_of(graph: &mut Graph, call: Id, callee: &Callee) -> Vec<Id> {
    let types = callee.results(&graph.nodes(&graph[call].inputs));
    let following: Vec<Id> = (call.0 + 1..graph.len() as u32).take(types.len()).map(Id).collect();
    let mut results = Vec::new();
    for (field, (dtype, shape)) in types.into_iter().enumerate() {
        let made = following.iter().copied().find(|&id| graph[id].op == Op::Field(field) && graph[id].inputs == [call]);
        results.push(made.unwrap_or_else(|| graph.add(Op::Field(field), &[call], dtype, shape)));
    }
    results
}
