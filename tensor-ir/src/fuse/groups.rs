//! Fuses stages into groups, one for each kernel. Each stage in turn joins the groups that it reads from, and then
//! those that read what it reads, wherever that is legal and saves memory traffic.

use rustc_hash::FxHashSet;

use super::facts::Facts;
use super::legality::{fits, joint_space};
use super::region::{Region, SlotId};
use super::stage::{Kind, Part, Pattern, Role, Stage, StageId};
use crate::dim::Dim;
use crate::options::Pass;

/// The most elements that one thread finishes after a kernel's tasks, to save a launch.
const FINISH_ELEMENTS: i64 = 4096;

/// How a group's elements are divided among tasks.
#[derive(Clone, Debug, PartialEq)]
pub enum Space {
    /// Every stage has as many elements as the others, and they may be divided anywhere.
    Flat,
    /// Into this many rows, each whole in one task. Stages may differ in width.
    Rows(Dim),
    /// Into the tiles of a matmul with this many columns.
    Tile(Dim),
    /// One stage that divides its work in its own way, for this reason.
    Alone(&'static str),
}

#[derive(Clone, Debug)]
pub struct Group {
    /// In order. Empty once it has joined another.
    pub stages: Vec<StageId>,
    pub space: Space,
    /// Each slot that it reads from an earlier group, that group, and why they are not one.
    pub boundaries: Vec<(SlotId, usize, &'static str)>,
}

impl Group {
    pub fn of(id: StageId, stage: &Stage) -> Group {
        let space = match (&stage.kind, stage.role()) {
            (Kind::Copy(_), _) => Space::Alone("it is changed in place afterwards"),
            (Kind::Reduce(_, span), Role::Row) => Space::Rows(span.outer.clone()),
            (Kind::Reduce(_, span), Role::Column) => Space::Rows(&span.outer * &span.length),
            (_, Role::Element | Role::Total) => Space::Flat,
            (Kind::Product(product), _) => Space::Tile(product.n.clone()),
            (Kind::Attention(_), _) => Space::Alone("attention is a routine of its own"),
            (Kind::Call(_), _) => Space::Alone("it is a routine of its own"),
            (Kind::Scatter(..), _) => Space::Alone("a scatter writes wherever its indices say"),
            (Kind::Loop { .. }, _) => Space::Alone("it crosses the edge of a loop"),
            (Kind::Inspect(..), _) => Space::Alone("it is inspected as a whole"),
            _ => Space::Alone("it accumulates along an axis in order"),
        };
        Group { stages: vec![id], space, boundaries: Vec::new() }
    }

    pub fn is_preamble(&self, region: &Region) -> bool {
        region.stages[self.stages[0]].part == Part::Preamble
    }
}

/// While fusing, a group is known by its position in the order, which is that of one of its stages.
struct Fuser<'r, 'a> {
    region: &'r mut Region<'a>,
    facts: &'r Facts<'r>,
    groups: Vec<Group>,
    /// How many heavy stages stand at or before each position.
    heavy: Vec<usize>,
}

pub fn fuse(region: &mut Region, facts: &Facts) -> Vec<Group> {
    let groups = region.stages.iter().enumerate().map(|(id, stage)| Group::of(id, stage)).collect();
    let mut heavy = Vec::new();
    for (id, stage) in region.stages.iter_mut().enumerate() {
        stage.group = id;
        heavy.push(heavy.last().unwrap_or(&0) + usize::from(stage.is_heavy()));
    }
    let mut fuser = Fuser { region, facts, groups, heavy };
    if facts.options.enabled(Pass::Fuse) && !facts.options.check_finite {
        for id in 0..fuser.groups.len() {
            fuser.settle(id);
        }
    }
    let mut groups = fuser.groups;
    groups.retain(|group| !group.stages.is_empty());
    for (number, group) in groups.iter().enumerate() {
        for &id in &group.stages {
            region.stages[id].group = number;
            region.stages[id].level = level(region, id, &group.stages);
        }
    }
    for number in 0..groups.len() {
        groups[number].boundaries = boundaries(region, &groups, number, facts);
    }
    groups
}

fn level(region: &Region, id: StageId, group: &[StageId]) -> usize {
    let writers = region.stages[id].reads.iter().flat_map(|&(slot, _)| &region.slots[slot].writers);
    let writers = writers.filter(|writer| group.contains(writer)).map(|&writer| &region.stages[writer]);
    writers.map(|writer| writer.level + usize::from(matches!(writer.kind, Kind::Reduce(..)))).max().unwrap_or(0)
}

fn boundaries(region: &Region, groups: &[Group], own: usize, facts: &Facts) -> Vec<(SlotId, usize, &'static str)> {
    let mut boundaries: Vec<(SlotId, usize, &'static str)> = Vec::new();
    for &(slot, _) in groups[own].stages.iter().flat_map(|&id| &region.stages[id].reads) {
        let Some(&writer) = region.slots[slot].writers.last() else { continue };
        let earlier = region.stages[writer].group;
        if earlier != own && boundaries.iter().all(|&(seen, ..)| seen != slot) {
            let refusal = joint_space(region, &groups[earlier], &groups[own], facts).err();
            boundaries.push((slot, earlier, refusal.unwrap_or("other work has to run between the two")));
        }
    }
    boundaries
}

impl Fuser<'_, '_> {
    fn group_of(&self, id: StageId) -> usize {
        self.region.stages[id].group
    }

    fn settle(&mut self, id: StageId) {
        let (stage, slots) = (&self.region.stages[id], &self.region.slots);
        let mut writers: Vec<StageId> =
            stage.reads.iter().flat_map(|&(slot, _)| slots[slot].writers.last()).copied().collect();
        writers.sort_by_key(|&writer| std::cmp::Reverse(self.group_of(writer)));
        let shares = |other: &&StageId, slot: SlotId| {
            **other < id && self.region.stages[**other].reads.contains(&(slot, Pattern::Same))
        };
        let streamed = stage.reads.iter().filter(|(_, pattern)| *pattern == Pattern::Same);
        let co_readers =
            streamed.filter_map(|&(slot, _)| slots[slot].readers.iter().rfind(|other| shares(other, slot)));
        let is_alike = |&&other: &&StageId| other < id && self.region.stages[other].is_border() == stage.is_border();
        let co_writers = stage.writes.iter().filter_map(|&slot| slots[slot].writers.iter().rfind(is_alike));
        let mut neighbours: Vec<StageId> = co_readers.chain(co_writers).copied().collect();
        // Work on single numbers costs less than its launch, so it need share nothing. A GPU packs such launches later.
        let is_single = |stage: &Stage| stage.is_dense() && stage.count.is(1);
        if id > 0 && is_single(stage) && is_single(&self.region.stages[id - 1]) && !self.facts.machine.is_gpu() {
            neighbours.push(id - 1);
        }

        let mut joined = false;
        for &writer in &writers {
            joined |= self.try_merge(writer, id, true);
        }
        if !joined && writers.iter().any(|&writer| self.try_finish(writer, id)) {
            return;
        }
        for neighbour in neighbours {
            self.try_merge(neighbour, id, false);
        }
    }

    /// Whether all that the group at `late` needs has run by the end of the group at `early`.
    fn can_rise(&self, late: usize, early: usize) -> bool {
        let mut needs = self.groups[late].stages.iter().flat_map(|&id| &self.region.stages[id].needs);
        needs.all(|&need| self.group_of(need) <= early || self.group_of(need) == late)
    }

    fn can_sink(&self, early: usize, late: usize) -> bool {
        let mut feeds = self.groups[early].stages.iter().flat_map(|&id| &self.region.stages[id].feeds);
        feeds.all(|&fed| self.group_of(fed) >= late || self.group_of(fed) == early)
    }

    /// Whether running the group at `late` as early as `early` leaves no more values waiting in memory than before.
    fn pays_to_rise(&self, late: usize, early: usize) -> bool {
        let (stages, slots) = (&self.region.stages, &self.region.slots);
        let members = || self.groups[late].stages.iter().map(|&id| &stages[id]);
        let inside = |id: &StageId| [early, late].contains(&self.group_of(*id));
        let waits = |stage: &&Stage| {
            let slot = &slots[stage.writes[0]];
            !matches!(stage.kind, Kind::Reduce(..)) && slot.export.is_none() && !slot.readers.iter().all(inside)
        };
        let frees = |&&(slot, pattern): &&(SlotId, Pattern)| {
            let slot = &slots[slot];
            let is_early = |writer: &StageId| self.group_of(*writer) == early;
            pattern == Pattern::Same && slot.writers.iter().any(is_early) && slot.readers.iter().all(inside)
        };
        let freed: FxHashSet<_> = members().flat_map(|stage| &stage.reads).filter(frees).collect();
        members().filter(waits).count() <= freed.len()
    }

    /// Joins the groups of two stages, of which one reads the other if they are `linked`.
    fn try_merge(&mut self, a: StageId, b: StageId, linked: bool) -> bool {
        let (early, late) = (self.group_of(a).min(self.group_of(b)), self.group_of(a).max(self.group_of(b)));
        let is_near = self.heavy[late.max(1) - 1] <= self.heavy[early];
        if early == late || !(linked || is_near) {
            return false;
        }
        let Ok(space) = joint_space(self.region, &self.groups[early], &self.groups[late], self.facts) else {
            return false;
        };
        let (from, to) = if !linked && matches!(space, Space::Tile(_)) {
            return false;
        } else if self.can_rise(late, early) && (is_near || self.pays_to_rise(late, early)) {
            (late, early)
        } else if self.can_sink(early, late) {
            (early, late)
        } else {
            return false;
        };
        self.groups[to].space = space;
        self.join(from, to);
        true
    }

    /// Lets a small stage run in the finish of the kernel whose sum over all tasks it reads.
    fn try_finish(&mut self, writer: StageId, id: StageId) -> bool {
        let (stage, source, group) = (&self.region.stages[id], &self.region.stages[writer], self.group_of(writer));
        let joins = (source.in_finish || matches!(source.role(), Role::Column | Role::Total))
            && matches!(stage.kind, Kind::Compute | Kind::Fill(_))
            && stage.count.as_const().is_some_and(|count| count <= FINISH_ELEMENTS)
            && stage.part == source.part
            && self.groups[group].space != Space::Rows(Dim::ONE)
            && self.can_rise(id, group);
        if !joins {
            return false;
        }
        self.region.stages[id].in_finish = true;
        let members = [&self.groups[group].stages[..], &[id]].concat();
        let stages: Vec<&Stage> = members.iter().map(|&member| &self.region.stages[member]).collect();
        let fits = fits(self.region, &members, self.facts.options)
            && self.facts.machine.check(self.region, &stages, &self.groups[group].space).is_ok();
        self.region.stages[id].in_finish = fits;
        if fits {
            self.join(id, group);
        }
        fits
    }

    fn join(&mut self, from: usize, to: usize) {
        let moved = std::mem::take(&mut self.groups[from].stages);
        for &id in moved.iter() {
            self.region.stages[id].group = to;
        }
        self.groups[to].stages.extend(moved);
        self.groups[to].stages.sort_unstable();
    }
}
