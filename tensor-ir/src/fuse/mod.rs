//! Decides what is computed together, in what order, and where each value lies.
//!
//! A region (the function, or a loop's body) goes through these in turn: `held` picks the values that get a name of
//! their own, `stages` says how each is computed, `order` sorts the stages, `groups` fuses them into kernels, and
//! `places` gives memory to whatever passes between kernels.

pub mod access;
mod early;
mod facts;
mod finite;
mod groups;
mod growth;
mod held;
mod legality;
mod machine;
mod order;
mod places;
mod position;
mod region;
mod routines;
mod stage;
mod stages;
mod survey;

use tensor_abi::DType;

use crate::dim::Dim;
use crate::graph::{Function, Id, Op};
use crate::options::Options;
use facts::Facts;
pub use groups::{Group, Space};
pub use machine::{Cpu, Machine};
use region::{Border, Export};
pub use region::{Placement, Region, SlotId};
pub use stage::{Call, Kind, Pattern, Role, SlotOffset, Span, Stage};

/// A block of memory that one or more values lie in, one after another.
#[derive(Clone, Debug)]
pub enum Storage {
    /// `Plan::leaves[n]`.
    Leaf(u32),
    Workspace {
        value: Id,
        dtype: DType,
        count: Dim,
        /// Whether the preamble leaves it for later calls.
        permanent: bool,
    },
}

pub struct Schedule<'a> {
    pub storages: Vec<Storage>,
    pub region: Region<'a>,
}

pub fn schedule<'a>(function: &'a Function, options: &Options, machine: &dyn Machine) -> Schedule<'a> {
    let graph = &function.graph;
    let facts = Facts::new(function, options, machine);
    let leaves = function.inputs.len() + function.outputs.len();
    let mut storages: Vec<Storage> = (0..leaves as u32).map(Storage::Leaf).collect();

    let mut input_nodes = vec![None; function.inputs.len()];
    for id in graph.ids() {
        if let Op::Input(input) = graph[id].op {
            input_nodes[input] = Some(id);
        }
    }
    let outputs = function.outputs.iter().enumerate().map(|(number, output)| Export {
        value: output.value,
        place: Placement::whole(function.inputs.len() + number),
        is_state: false,
        replaces: None,
    });
    let updates = function.inputs.iter().enumerate().filter_map(|(leaf, input)| {
        Some(Export {
            value: input.update?,
            place: Placement::whole(leaf),
            is_state: true,
            replaces: input_nodes[leaf],
        })
    });
    let border = Border {
        inputs: input_nodes.iter().enumerate().filter_map(|(leaf, &id)| Some((id?, Placement::whole(leaf)))).collect(),
        exports: outputs.chain(updates).collect(),
        token: function.token,
        depth: 0,
    };
    let region = Region::schedule(graph, &facts, border, &mut storages);
    Schedule { storages, region }
}
