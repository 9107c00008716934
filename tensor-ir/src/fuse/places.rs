//! Gives memory to each value that leaves its kernel: the place that it is owed to if nothing still reads what lies
//! there, the place of a value that it follows from and outlives, or else a new part of the workspace.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_abi::Probe;

use super::Storage;
use super::facts::Facts;
use super::groups::Group;
use super::region::{Border, Placement, Region, SlotId};
use super::stage::{Kind, Part, Pattern, Stage, StageId};
use super::survey::survey;
use crate::options::Pass;

struct Placer<'r, 'a> {
    region: &'r mut Region<'a>,
    border: &'r Border,
    in_place: bool,
    /// Whether the stages of a finish run one after another, each over all its elements.
    finishes_in_order: bool,
    /// The first group that may change the caller's state: none after it can return an error.
    committed: usize,
    /// The storages that hold state.
    state: FxHashSet<usize>,
    /// The latest slot in each storage that may yet be overwritten.
    tenants: FxHashMap<usize, Option<SlotId>>,
}

pub fn assign(region: &mut Region, facts: &Facts, border: &Border, storages: &mut Vec<Storage>) {
    let may_refuse = |stage: &&Stage| match stage.kind {
        Kind::Inspect(Probe::Indices { .. }, _) => true,
        Kind::Loop { .. } => facts.bodies[&stage.node].checks,
        _ => false,
    };
    let refusals = region.stages.iter().filter(may_refuse).filter(|_| border.depth == 0);
    let committed = refusals.map(|stage| stage.group + 1).max().unwrap_or(0);
    let state = border.exports.iter().enumerate().filter(|(_, export)| export.is_state);
    let mut is_written = vec![false; border.exports.len()];
    for export in region.slots.iter().filter_map(|slot| slot.export) {
        is_written[export] = true;
    }
    let tenants: FxHashMap<_, _> = state
        .filter(|&(number, _)| is_written[number])
        .map(|(_, export)| (export.place.storage, export.replaces.and_then(|old| region.slot_of[old.index()])))
        .collect();
    let in_place = facts.options.enabled(Pass::InPlace) && !facts.options.check_finite;
    let (finishes_in_order, state) = (!facts.machine.is_gpu(), tenants.keys().copied().collect());
    let mut placer = Placer { region, border, in_place, finishes_in_order, committed, state, tenants };

    let mut slots: Vec<SlotId> = (0..placer.region.slots.len()).filter(|&slot| placer.needs_place(slot)).collect();
    slots.sort_by_key(|&slot| placer.first_writer(slot).map(|id| (placer.region.stages[id].group, id)));
    for slot in slots {
        let place = placer.owed(slot).or_else(|| placer.inherited(slot)).or_else(|| placer.vacated(slot));
        let place = place.unwrap_or_else(|| placer.fresh(slot, storages));
        placer.region.slots[slot].place = Some(place);
    }
    for slot in 0..placer.region.slots.len() {
        placer.deliver(slot);
    }
}

impl Placer<'_, '_> {
    fn first_writer(&self, slot: SlotId) -> Option<StageId> {
        self.region.slots[slot].writers.iter().copied().min_by_key(|&id| (self.region.stages[id].group, id))
    }

    fn needs_place(&self, id: SlotId) -> bool {
        let (slot, stages) = (&self.region.slots[id], &self.region.stages);
        let stays_inside = match slot.writers[..] {
            [writer] => {
                let mut users = slot.readers.iter().chain([&writer]).map(|&id| &stages[id]);
                !slot.readers.is_empty() && users.all(|stage| stage.group == stages[writer].group && !stage.in_finish)
            }
            _ => false,
        };
        slot.place.is_none() && (slot.export.is_some() || !stays_inside)
    }

    /// Whether `slot` may be written over what now lies in `storage`.
    fn may_overwrite(&self, slot: SlotId, storage: usize) -> bool {
        let (Some(tenant), Some(writer)) = (self.tenants.get(&storage), self.first_writer(slot)) else { return false };
        let stages = &self.region.stages;
        let write = &stages[writer];
        let Some(tenant) = *tenant else { return self.in_place && write.group >= self.committed };
        let is_done = |&reader: &StageId| {
            let read = &stages[reader];
            let in_step = || read.reads.iter().all(|&(slot, pattern)| slot != tenant || pattern == Pattern::Same);
            match (read.in_finish, write.in_finish) {
                _ if read.group != write.group => read.group < write.group,
                (false, true) => true,
                (true, true) => reader < writer && self.finishes_in_order || reader <= writer && in_step(),
                (true, false) => false,
                (false, false) => write.is_dense() && in_step() && read.level <= write.level,
            }
        };
        let old = &self.region.slots[tenant];
        self.in_place
            && (write.group >= self.committed || !self.state.contains(&storage))
            && old.writers.iter().all(|&earlier| stages[earlier].group < write.group)
            && old.readers.iter().all(is_done)
    }

    fn owed(&mut self, slot: SlotId) -> Option<Placement> {
        let export = &self.border.exports[self.region.slots[slot].export?];
        if export.is_state && !self.may_overwrite(slot, export.place.storage) {
            return None;
        }
        self.tenants.remove(&export.place.storage);
        Some(export.place.clone())
    }

    fn inherited(&mut self, slot: SlotId) -> Option<Placement> {
        let Kind::Copy(base) = self.region.stages[self.first_writer(slot)?].kind else { return None };
        let place = self.region.place(base).clone();
        // A value that is owed elsewhere is copied there last, so it cannot wait where other state will go.
        if self.region.slots[slot].export.is_some() || !self.may_overwrite(slot, place.storage) {
            return None;
        }
        self.tenants.insert(place.storage, Some(slot));
        Some(place)
    }

    /// The place of a value that this one's kernel is the last to read, element by element. Its lines are in the cache.
    fn vacated(&mut self, id: SlotId) -> Option<Placement> {
        let (region, slot) = (&*self.region, &self.region.slots[id]);
        let write = &region.stages[self.first_writer(id)?];
        if slot.export.is_some() || write.part != Part::Main || write.in_finish || !write.is_dense() {
            return None;
        }
        let reads = region.groups[write.group].stages.iter().flat_map(|&stage| &region.stages[stage].reads);
        let place =
            reads.filter_map(|&(old, _)| Some((old, region.slots[old].place.as_ref()?))).find(|&(old, place)| {
                (region.slots[old].dtype, &region.slots[old].count) == (slot.dtype, &slot.count)
                    && self.tenants.get(&place.storage) == Some(&Some(old))
                    && !self.state.contains(&place.storage)
                    && self.may_overwrite(id, place.storage)
            });
        let place = place?.1.clone();
        self.tenants.insert(place.storage, Some(id));
        Some(place)
    }

    fn fresh(&mut self, id: SlotId, storages: &mut Vec<Storage>) -> Placement {
        let slot = &self.region.slots[id];
        let in_preamble = |stage: &StageId| self.region.stages[*stage].part == Part::Preamble;
        let is_early = slot.writers.iter().any(in_preamble);
        let permanent = is_early && !slot.readers.iter().all(in_preamble);
        if !is_early && slot.export.is_none() {
            self.tenants.insert(storages.len(), Some(id));
        }
        storages.push(Storage::Workspace { value: slot.node, dtype: slot.dtype, count: slot.count.clone(), permanent });
        Placement::whole(storages.len() - 1)
    }

    /// Copies an export that had to wait in the workspace to its place, after everything else.
    fn deliver(&mut self, id: SlotId) {
        let slot = self.region.slots[id].clone();
        let Some(export) = slot.export.map(|export| &self.border.exports[export]) else { return };
        if slot.place.as_ref() == Some(&export.place) || slot.count.is(0) {
            return;
        }
        let (target, number) =
            (self.region.add_slot(slot.node, slot.dtype, slot.count.clone()), self.region.stages.len());
        self.region.slots[target].place = Some(export.place.clone());
        self.region.slots[target].writers.push(number);
        self.region.slots[id].readers.push(number);
        let mut stage = Stage::new(slot.node, Kind::Copy(id), vec![target], slot.count);
        survey(self.region, &mut stage);
        stage.group = self.region.groups.len();
        let mut group = Group::of(number, &stage);
        let reason = "the old value is still needed, or the call may yet return an error, when the new one is ready";
        group.boundaries.extend(slot.writers.last().map(|&writer| (id, self.region.stages[writer].group, reason)));
        self.region.groups.push(group);
        self.region.stages.push(stage);
    }
}
