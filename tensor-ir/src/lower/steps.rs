//! Walks a schedule's groups and loops in order, and makes steps of the launches that a [`Lowering`] gives for each.

use rustc_hash::FxHashMap;
use tensor_abi::{Counting, DType, Driver, Probe, Resolve};

use crate::dim::Dim;
use crate::fuse::{Group, Kind, Placement, Region, SlotId, SlotOffset};
use crate::graph::{Id, ScanParts, Steps};
use crate::program::{Boundary, LaunchReport, LoopReport};

/// Where a tensor's elements begin.
#[derive(Clone, Debug, PartialEq)]
pub struct Pointer {
    pub place: Placement,
    pub dtype: DType,
}

/// Which kernel a launch runs, and the sizes that it is given.
pub struct Code {
    pub kernel: usize,
    pub sizes: Vec<Dim>,
    pub finish: bool,
}

/// A step of a plan whose sizes are still symbolic and whose workspace is not yet laid out.
pub enum LoweredStep {
    Launch {
        code: Code,
        driver: Box<Driver<Dim, Pointer>>,
        buffers: Vec<Pointer>,
    },
    Inspect {
        probe: Probe<Dim>,
        /// The value, and then its operands.
        values: Vec<(Id, Pointer)>,
        node: Id,
    },
    /// What the loop shares with the region around it, `outer`, stays alive from its first step to its last.
    Repeat {
        count: Dim,
        counted: Option<(Pointer, Counting)>,
        body: Vec<LoweredStep>,
        outer: Vec<Pointer>,
        node: Id,
    },
}

#[derive(Default)]
pub struct Lowered {
    pub steps: Vec<LoweredStep>,
    /// How many leading steps are the preamble.
    pub preamble: usize,
    pub reports: Vec<LaunchReport>,
    pub loops: Vec<LoopReport>,
}

/// A launch, and what its report says of it.
pub struct Launch {
    pub kind: &'static str,
    pub code: Code,
    pub driver: Driver<Dim, Pointer>,
    pub buffers: Vec<Pointer>,
    pub names: Vec<String>,
    pub flops: Dim,
    pub bytes: Dim,
}

/// Makes the kernels of one kind of machine.
pub trait Lowering {
    fn group(&mut self, region: &Region, group: &Group) -> Vec<Launch>;

    /// The launches that inspect `data` for `node`, unless the runtime is to do that.
    fn inspection(&mut self, probe: &Probe<Dim>, data: &Pointer, node: Id, in_loop: bool) -> Option<Vec<Launch>>;
}

/// Distinct kernels, which were numbered as they were met, in that order.
pub fn by_number<K>(kernels: FxHashMap<K, usize>) -> Vec<K> {
    let mut kernels: Vec<(K, usize)> = kernels.into_iter().collect();
    kernels.sort_by_key(|(_, number)| *number);
    kernels.into_iter().map(|(kernel, _)| kernel).collect()
}

/// Finds a routine's operands in memory.
pub struct Locator<'r, 'a>(pub &'r Region<'a>);

impl Locator<'_, '_> {
    pub fn slot(&self, slot: SlotId) -> Pointer {
        Pointer { place: self.0.place(slot).clone(), dtype: self.0.slots[slot].dtype }
    }
}

impl Resolve<Dim, SlotOffset> for Locator<'_, '_> {
    type Integer = Dim;
    type Pointer = Pointer;

    fn integer(&mut self, integer: &Dim) -> Dim {
        integer.clone()
    }

    fn pointer(&mut self, operand: &SlotOffset) -> Pointer {
        let mut pointer = self.slot(operand.slot);
        pointer.place.offset = pointer.place.offset + &operand.offset;
        pointer
    }
}

pub fn lower(region: &Region, lowering: &mut dyn Lowering) -> Lowered {
    let mut walk = Walk { lowering, lowered: Lowered::default(), counted: false, within: None };
    let steps = walk.region(region, None);
    Lowered { steps, ..walk.lowered }
}

struct Walk<'a> {
    lowering: &'a mut dyn Lowering,
    lowered: Lowered,
    /// Whether a loop that is open counts its steps at run time.
    counted: bool,
    /// The innermost loop that is open.
    within: Option<usize>,
}

fn counting(parts: ScanParts<'_>) -> Option<Counting> {
    Some(match parts.options.steps {
        Steps::All => return None,
        Steps::Unbounded => Counting::Unbounded,
        Steps::Counted if parts.options.reverse => Counting::Last,
        Steps::Counted if parts.keeps(0) => Counting::First,
        Steps::Counted => Counting::Rising,
    })
}

impl Walk<'_> {
    /// A loop's body has `repeats`: how often it runs in a call.
    fn region(&mut self, region: &Region, repeats: Option<&Dim>) -> Vec<LoweredStep> {
        let (mut steps, in_loop, repeats) = (Vec::new(), repeats.is_some(), repeats.cloned().unwrap_or(Dim::ONE));
        // The last launch so far, as each group ends.
        let mut last_launches = Vec::new();
        for group in &region.groups {
            let (id, stage) = (group.stages[0], &region.stages[group.stages[0]]);
            let mut launches = Vec::new();
            match (&stage.kind, region.graph[stage.node].scan_parts()) {
                _ if region.is_idle(group) => {}
                (Kind::Inspect(probe, values), _) => {
                    let values: Vec<_> = values.iter().map(|&(id, slot)| (id, Locator(region).slot(slot))).collect();
                    match self.lowering.inspection(probe, &values[0].1, stage.node, in_loop) {
                        Some(own) => launches = own,
                        None => steps.push(LoweredStep::Inspect { probe: probe.clone(), values, node: stage.node }),
                    }
                }
                (Kind::Loop { carries, .. }, Some(parts)) => {
                    let count = parts.options.length.clone();
                    let shared = stage.reads.iter().map(|(slot, _)| slot).chain(&stage.writes);
                    let outer = shared.map(|&slot| Locator(region).slot(slot)).collect();
                    let counted = counting(parts).map(|counting| (Locator(region).slot(carries[0]), counting));
                    let around = (self.counted, self.within);
                    self.lowered.loops.push(LoopReport { node: stage.node, within: self.within });
                    self.within = Some(self.lowered.loops.len() - 1);
                    self.counted |= counted.is_some();
                    let body = self.region(&region.bodies[&id], Some(&(&repeats * &count)));
                    (self.counted, self.within) = around;
                    if !body.is_empty() || counted.is_none() {
                        steps.push(LoweredStep::Repeat { count, counted, body, outer, node: stage.node });
                    }
                }
                _ => launches = self.lowering.group(region, group),
            }
            for (position, Launch { kind, code, driver, buffers, names, flops, bytes }) in
                launches.into_iter().enumerate()
            {
                let boundaries = group.boundaries.iter().filter(|_| position == 0).map(|&(slot, earlier, reason)| {
                    Boundary { value: region.slots[slot].node, producer: last_launches[earlier], reason }
                });
                self.lowered.reports.push(LaunchReport {
                    kernel: code.kernel,
                    kind,
                    nodes: nodes_of(region, group),
                    arguments: names,
                    layouts: if let Kind::Call(call) = &stage.kind { call.layouts.clone() } else { Vec::new() },
                    flops,
                    bytes,
                    repeats: repeats.clone(),
                    counted: self.counted,
                    within: self.within,
                    boundaries: boundaries.collect(),
                });
                steps.push(LoweredStep::Launch { code, driver: Box::new(driver), buffers });
            }
            last_launches.push(self.lowered.reports.len().saturating_sub(1));
            if group.is_preamble(region) {
                self.lowered.preamble = steps.len();
            }
        }
        steps
    }
}

fn nodes_of(region: &Region, group: &Group) -> Vec<Id> {
    let mut nodes: Vec<Id> = group.stages.iter().flat_map(|&id| region.stages[id].nodes.iter().copied()).collect();
    // A stage that gives a loop's carry its first value computes that carry, and not the loop.
    for stage in group.stages.iter().map(|&id| &region.stages[id]) {
        if region.graph[stage.node].scan_parts().is_some() {
            nodes.retain(|&id| id != stage.node);
            nodes.push(region.slots[stage.writes[0]].node);
        }
    }
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}
