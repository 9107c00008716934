//! A program as it is at given sizes, for showing. Its kernels and their numbers stay those that run.

use crate::dim::{Atom, Dim};
use crate::graph::{Graph, Node};
use crate::program::Program;

/// `program` with these values for symbolic sizes in its graph and its reports. Only a dump should read the result.
pub fn at_sizes(mut program: Program, sizes: &[(&str, i64)]) -> Program {
    let value = |atom: &Atom| {
        let Atom::Symbol(name) = atom else { return None };
        sizes.iter().rfind(|(given, _)| **given == **name).map(|&(_, size)| Dim::from(size))
    };
    let fix = |dim: &Dim| dim.substitute(&value);
    let (old, mut graph) = (&program.optimized.graph, Graph::default());
    for node in old.ids().map(|id| &old[id]) {
        graph.push(Node { op: node.op.map_dims(&fix), shape: node.shape.iter().map(fix).collect(), ..node.clone() });
    }
    program.optimized.graph = graph;
    for launch in &mut program.launches {
        (launch.flops, launch.bytes, launch.repeats) = (fix(&launch.flops), fix(&launch.bytes), fix(&launch.repeats));
    }
    for buffer in &mut program.buffers {
        (buffer.offset, buffer.bytes) = (fix(&buffer.offset), fix(&buffer.bytes));
        buffer.shape = buffer.shape.iter().map(fix).collect();
    }
    program
}
