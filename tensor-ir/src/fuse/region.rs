//! A straight run of kernels: the whole function, or the body of one of its loops.

use rustc_hash::FxHashMap;
use tensor_abi::DType;

use super::facts::Facts;
use super::groups::{self, Group};
use super::held::Held;
use super::stage::{Kind, Stage, StageId};
use super::{Storage, order, places, stages};
use crate::dim::Dim;
use crate::graph::{Graph, Id};

/// An index into `Region::slots`.
pub type SlotId = usize;

/// Where a contiguous value lies: `offset` elements into a storage, plus `strides[d]` for each step of the loop at
/// depth `d`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    pub storage: usize,
    pub offset: Dim,
    pub strides: Vec<Dim>,
}

impl Placement {
    pub fn whole(storage: usize) -> Placement {
        Placement { storage, offset: Dim::ZERO, strides: Vec::new() }
    }
}

/// A value that stages pass to one another.
#[derive(Clone, Debug)]
pub struct Slot {
    pub node: Id,
    pub dtype: DType,
    pub count: Dim,
    pub writers: Vec<StageId>,
    pub readers: Vec<StageId>,
    /// The index of the export that it is the value of.
    pub export: Option<usize>,
    /// None if it never leaves one kernel.
    pub place: Option<Placement>,
}

/// A value that must end up at a given place.
pub struct Export {
    pub value: Id,
    pub place: Placement,
    /// Whether the place holds an old value, which a failed call must leave as it is.
    pub is_state: bool,
    /// That old value, if the region reads it.
    pub replaces: Option<Id>,
}

/// What a region is given and what it owes.
pub struct Border {
    pub inputs: Vec<(Id, Placement)>,
    pub exports: Vec<Export>,
    /// The function's last print. That of a loop's body is one of its carries.
    pub token: Option<Id>,
    /// The number of loops around it.
    pub depth: usize,
}

pub struct Region<'a> {
    pub graph: &'a Graph,
    /// The slot of each held node. Any other node is computed by whatever reads it.
    pub slot_of: Vec<Option<SlotId>>,
    pub slots: Vec<Slot>,
    /// Each after those that it needs.
    pub stages: Vec<Stage>,
    /// In the order in which they run.
    pub groups: Vec<Group>,
    /// The body of each stage that is a loop.
    pub bodies: FxHashMap<StageId, Region<'a>>,
}

impl<'a> Region<'a> {
    pub(super) fn schedule(graph: &'a Graph, facts: &Facts, border: Border, storages: &mut Vec<Storage>) -> Region<'a> {
        let mut region = Region {
            graph,
            slot_of: vec![None; graph.len()],
            slots: Vec::new(),
            stages: Vec::new(),
            groups: Vec::new(),
            bodies: FxHashMap::default(),
        };
        stages::build(&mut region, facts, &border, &Held::new(graph, facts, &border));
        order::sort(&mut region, facts, &border);
        region.groups = groups::fuse(&mut region, facts);
        places::assign(&mut region, facts, &border, storages);
        for id in 0..region.stages.len() {
            if let Some(inner) = region.loop_border(id, facts, border.depth) {
                region.bodies.insert(id, Region::schedule(graph, facts, inner, storages));
            }
        }
        region
    }

    pub(super) fn add_slot(&mut self, node: Id, dtype: DType, count: Dim) -> SlotId {
        let (writers, readers) = (Vec::new(), Vec::new());
        self.slots.push(Slot { node, dtype, count, writers, readers, export: None, place: None });
        self.slots.len() - 1
    }

    /// Where a slot lies that more than one kernel uses.
    pub fn place(&self, slot: SlotId) -> &Placement {
        self.slots[slot].place.as_ref().expect("a slot that leaves its kernel has a place")
    }

    /// Whether `group` only copies a value to where it lies already.
    pub fn is_idle(&self, group: &Group) -> bool {
        let stage = &self.stages[group.stages[0]];
        matches!(stage.kind, Kind::Copy(from) if self.place(from) == self.place(stage.writes[0]))
    }

    fn loop_border(&self, stage: StageId, facts: &Facts, depth: usize) -> Option<Border> {
        let stage = &self.stages[stage];
        let (Kind::Loop { carries: state, xs, ys: stacked }, Some(parts)) =
            (&stage.kind, self.graph[stage.node].scan_parts())
        else {
            return None;
        };
        let body = &facts.bodies[&stage.node];
        let one_step = |slot: SlotId, element: Id| {
            let (mut place, count) = (self.place(slot).clone(), self.graph[element].count());
            place.strides.resize(depth, Dim::ZERO);
            if parts.options.reverse {
                place.offset = place.offset + (&parts.options.length - 1) * &count;
            }
            place.strides.push(if parts.options.reverse { -&count } else { count });
            place
        };
        let carries = parts.carry.iter().zip(state).map(|(&id, &slot)| (id, self.place(slot).clone()));
        let steps = parts.x.iter().zip(xs).map(|(&id, &slot)| (id, one_step(slot, id)));
        let captures = body.captures.iter().filter_map(|&id| Some((id, self.place(self.slot_of[id.index()]?).clone())));
        let ys = parts.ys.iter().zip(stacked).map(|(&value, &slot)| Export {
            value,
            place: one_step(slot, value),
            is_state: false,
            replaces: None,
        });
        let next = parts.next.iter().zip(carries.clone()).map(|(&value, (old, place))| Export {
            value,
            place,
            is_state: true,
            replaces: Some(old),
        });
        Some(Border {
            exports: ys.chain(next).collect(),
            inputs: carries.chain(steps).chain(captures).collect(),
            token: None,
            depth: depth + 1,
        })
    }
}
