//! What holds for a node whichever region it is computed in.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_abi::DType;

use super::finite;
use super::held::without_reshapes;
use super::machine::Machine;
use crate::graph::{Function, Graph, Id, MapOp, Op, Segments, Steps, is_transparent};
use crate::optimize::SHORT_AXIS;
use crate::options::{Options, Pass};

/// The most instructions that index arithmetic may take and still be redone by each reader.
const FREE_COST: i64 = 12;
/// A value of this many elements would leave the first-level cache if it were stored.
const LARGE: i64 = 16384;
/// A gather of blocks this large spends nothing to speak of on its indices.
const LARGE_BLOCK: i64 = 1024;

pub struct Facts<'a> {
    pub options: &'a Options,
    pub machine: &'a dyn Machine,
    /// Cheap arithmetic on constants, sizes and indices, which each reader does for itself.
    pub free: Vec<bool>,
    /// Large values that follow cheaply from far smaller ones, such as the differences of all pairs. Each reader
    /// computes them for itself, but unlike the free ones they read memory.
    pub repeatable: Vec<bool>,
    pub segments: Segments,
    /// Decided by a bound model's weights alone.
    pub fixed: Vec<bool>,
    /// Values to search for NaN and infinity.
    pub probed: Vec<bool>,
    pub bodies: FxHashMap<Id, Body>,
    /// Whether something reads the value other than a loop that counts its steps, as a sequence.
    pub read_whole: Vec<bool>,
}

/// How the body of a loop meets the region around it.
#[derive(Default)]
pub struct Body {
    /// Values computed before the loop that its body reads.
    pub captures: Vec<Id>,
    /// Whether a step can return an error.
    pub checks: bool,
    /// For each carry, whether the steps only read it. It then needs no memory of its own.
    pub borrowed: Vec<bool>,
}

impl<'a> Facts<'a> {
    pub fn new(function: &Function, options: &'a Options, machine: &'a dyn Machine) -> Facts<'a> {
        let graph = &function.graph;
        let mut facts = Facts {
            options,
            machine,
            free: free(graph, options),
            repeatable: repeatable(graph),
            segments: Segments::new(graph),
            fixed: fixed(function, options),
            probed: if options.check_finite { finite::probed(function, options) } else { vec![false; graph.len()] },
            bodies: FxHashMap::default(),
            read_whole: read_whole(function),
        };
        let field =
            |id: Id| if let Op::Field(field) = graph[id].op { Some((graph[id].inputs[0], field)) } else { None };
        let fields: FxHashSet<(Id, usize)> = graph.ids().filter_map(field).collect();
        for id in graph.ids().filter(|&id| matches!(graph[id].op, Op::Scan(_))) {
            let body = facts.body(graph, id, &fields);
            facts.bodies.insert(id, body);
        }
        facts
    }

    /// The values that `id` reads in its own region: for a loop, nothing of its body.
    pub fn operands<'b>(&'b self, graph: &'b Graph, id: Id) -> impl Iterator<Item = Id> + 'b {
        let (own, captures) = match graph[id].scan_parts() {
            Some(parts) => (parts.initial.len() + parts.xs.len(), &self.bodies[&id].captures[..]),
            None => (graph[id].inputs.len(), &[][..]),
        };
        graph[id].inputs[..own].iter().chain(captures).copied()
    }

    /// Which of the nodes before `end` are seeds or depend on one.
    fn dependents(&self, graph: &Graph, is_seed: impl Fn(Id) -> bool, end: Id) -> Vec<bool> {
        let mut depends = vec![false; graph.len()];
        for id in graph.ids().take(end.index()) {
            depends[id.index()] = is_seed(id) || self.operands(graph, id).any(|input| depends[input.index()]);
        }
        depends
    }

    /// `fields` has each result of a loop that is read.
    fn body(&self, graph: &Graph, scan: Id, fields: &FxHashSet<(Id, usize)>) -> Body {
        let Some(parts) = graph[scan].scan_parts() else { return Body::default() };
        let inside = self.dependents(graph, |id| parts.carry.contains(&id) || parts.x.contains(&id), scan);
        let mut needed = vec![false; scan.index()];
        for root in parts.next.iter().chain(parts.ys) {
            needed[root.index()] = true;
        }
        let borrowed = (0..parts.carry.len()).map(|at| parts.keeps(at) && !fields.contains(&(scan, at))).collect();
        let may_pass_max = parts.options.steps == Steps::Counted && !parts.keeps(0);
        let mut body = Body { borrowed, checks: may_pass_max, captures: Vec::new() };
        for index in (0..scan.index()).rev() {
            let id = Id(index as u32);
            if !needed[index] {
                continue;
            } else if inside[index] || self.free[index] || is_transparent(graph, id) {
                for input in self.operands(graph, id) {
                    needed[input.index()] = true;
                }
                body.checks |= matches!(graph[id].op, Op::CheckIndices { .. })
                    || self.bodies.get(&id).is_some_and(|inner| inner.checks);
            } else {
                body.captures.push(id);
            }
        }
        body
    }
}

fn read_whole(function: &Function) -> Vec<bool> {
    let (graph, mut read) = (&function.graph, vec![false; function.graph.len()]);
    let mut mark = |id: Id| read[without_reshapes(graph, id).index()] = true;
    function.roots().for_each(&mut mark);
    for node in graph.ids().map(|id| &graph[id]).filter(|node| node.op != Op::Reshape) {
        let counted = node.scan_parts().filter(|parts| parts.is_counted());
        let sequences = counted.map_or(0..0, |parts| parts.initial.len()..parts.initial.len() + parts.xs.len());
        for (_, &input) in node.inputs.iter().enumerate().filter(|(at, _)| !sequences.contains(at)) {
            mark(input);
        }
    }
    read
}

fn free(graph: &Graph, options: &Options) -> Vec<bool> {
    let mut costs: Vec<i64> = Vec::with_capacity(graph.len());
    for id in graph.ids() {
        let node = &graph[id];
        let operands = node.inputs.iter().fold(0i64, |sum, input| sum.saturating_add(costs[input.index()]));
        // Any other use of a row of integers would keep its readers from being vector code.
        let suits_vectors = |op: MapOp| {
            let is_linear = op.is_comparison() || matches!(op, MapOp::Add | MapOp::Sub) && node.dtype == DType::I64;
            is_linear || node.count().is(1) || node.inputs.iter().all(|&input| !graph[input].dtype.is_integer())
        };
        costs.push(match node.op {
            Op::Const(_) | Op::Size(_) | Op::Iota => 0,
            Op::Map(op) if options.enabled(Pass::Fuse) && suits_vectors(op) => operands.saturating_add(op.cost()),
            _ if node.op.is_view() => operands,
            _ => i64::MAX,
        });
    }
    costs.into_iter().map(|cost| cost <= FREE_COST).collect()
}

fn repeatable(graph: &Graph) -> Vec<bool> {
    let size = |id: Id| graph[id].count().estimate();
    let mut costs = vec![i64::MAX; graph.len()];
    for id in graph.ids() {
        let node = &graph[id];
        costs[id.index()] = match node.op {
            Op::Const(_) => 0,
            Op::Expand if size(id) >= LARGE && size(node.inputs[0]) < size(id) / SHORT_AXIS => 0,
            Op::Map(op) => node.inputs.iter().fold(op.cost(), |sum, input| sum.saturating_add(costs[input.index()])),
            // It is as cheap as a read can be, but arithmetic on it is worth keeping.
            Op::Gather { .. } if size(graph.viewed(node.inputs[1])) <= size(id) / LARGE_BLOCK => FREE_COST,
            _ => continue,
        };
    }
    costs.into_iter().map(|cost| cost <= FREE_COST).collect()
}

fn fixed(function: &Function, options: &Options) -> Vec<bool> {
    let graph = &function.graph;
    let mut fixed = vec![false; graph.len()];
    if options.check_finite || !function.inputs.iter().any(|input| input.bindable) {
        return fixed;
    }
    // A result lies in the caller's memory, which is not the same from call to call.
    let mut is_result = vec![false; graph.len()];
    for root in function.roots() {
        is_result[graph.viewed(root).index()] = true;
    }
    for id in graph.ids() {
        let node = &graph[id];
        let own = match &node.op {
            Op::Input(input) => function.inputs[*input].bindable,
            Op::Placeholder | Op::CheckIndices { .. } | Op::Print(_) | Op::After => false,
            op if op.has_fields() || is_result[id.index()] => false,
            op => op.map_dims(&|dim| dim.constant_term().into()) == *op,
        };
        fixed[id.index()] = own
            && node.shape.iter().all(|extent| extent.as_const().is_some())
            && node.inputs.iter().all(|input| fixed[input.index()]);
    }
    fixed
}
