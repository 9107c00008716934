//! Whether two groups can be one kernel: only if whatever one reads from the other was written by the same task.
//! Each rejection says why, for the dump.

use rustc_hash::FxHashSet;

use super::facts::Facts;
use super::groups::{Group, Space};
use super::region::Region;
use super::stage::{Kind, Pattern, Role, Stage, StageId};
use crate::dim::Dim;
use crate::options::{Options, Pass};

/// Beyond this a kernel runs out of registers and is slow to compile.
const MAX_STAGES: usize = 48;
/// The longest row that one task takes on without having to.
const SHORT_ROW: i64 = 16384;

fn is_short(count: &Dim) -> bool {
    count.as_const().is_some_and(|count| count <= SHORT_ROW)
}

/// The space of a kernel that holds both groups, of which `first` now runs earlier.
pub fn joint_space(region: &Region, first: &Group, second: &Group, facts: &Facts) -> Result<Space, &'static str> {
    let options = facts.options;
    let all = || first.stages.iter().chain(&second.stages).map(|&id| &region.stages[id]);
    if !options.enabled(Pass::Fuse) || options.check_finite {
        return Err("fusion is switched off");
    } else if all().any(|stage| stage.part != region.stages[first.stages[0]].part) {
        return Err("it is computed ahead of the main work");
    }
    let reads_total =
        links(region, first, second).any(|(writer, reader, _)| writer.role() == Role::Total && !reader.in_finish);
    let space = match (&first.space, &second.space) {
        (Space::Alone(reason), _) | (_, Space::Alone(reason)) => return Err(reason),
        _ if all().all(Stage::is_border) => Space::Rows(border_rows(region, all())),
        (Space::Tile(_), Space::Tile(_)) => return Err("a kernel holds one matmul"),
        (Space::Tile(_), Space::Rows(_)) => return Err("a matmul finishes tiles, and a reduction needs whole rows"),
        (Space::Rows(_), Space::Tile(_)) => return Err("a matmul reads each element many times, from many tasks"),
        (Space::Tile(columns), _) | (_, Space::Tile(columns)) => Space::Tile(columns.clone()),
        (Space::Rows(a), Space::Rows(b)) if a != b => return Err("the two divide their elements into different rows"),
        (Space::Rows(rows), _) | (_, Space::Rows(rows)) => Space::Rows(rows.clone()),
        _ if reads_total && all().all(|stage| is_short(&stage.count) && !stage.in_finish) => Space::Rows(Dim::ONE),
        _ => Space::Flat,
    };
    for (writer, reader, pattern) in links(region, first, second) {
        let has_company = first.stages.iter().any(|&id| region.stages[id].count == reader.count);
        check_link(writer, reader, pattern, &space, has_company)?;
    }
    let changes = |stage: &Stage| {
        let fillers = stage.writes.iter().map(|&slot| region.slots[slot].writers[0]);
        fillers.filter(|&filler| region.stages[filler].is_dense()).any(|filler| first.stages.contains(&filler))
    };
    if second.stages.iter().any(|&id| changes(&region.stages[id])) {
        return Err("it is filled first and then changed");
    }
    check_space(&all().filter(|stage| !stage.in_finish).collect::<Vec<_>>(), &space)?;
    facts.machine.check(region, &all().collect::<Vec<_>>(), &space)?;
    if !fits(region, &[&first.stages[..], &second.stages[..]].concat(), options) {
        return Err("the kernel would be too large");
    }
    Ok(space)
}

/// Borders differ in size, and share nothing but the leading axis of the value that they frame.
fn border_rows<'r>(region: &Region, borders: impl Iterator<Item = &'r Stage>) -> Dim {
    let rows = |stage: &Stage| stage.count.common_factor(&region.graph[stage.node].shape[0]);
    borders.map(rows).reduce(|a, b| a.common_factor(&b)).unwrap_or(Dim::ONE)
}

/// Each read by `second` of something that `first` writes.
fn links<'r>(
    region: &'r Region,
    first: &'r Group,
    second: &'r Group,
) -> impl Iterator<Item = (&'r Stage, &'r Stage, Pattern)> {
    second.stages.iter().map(|&id| &region.stages[id]).flat_map(move |reader| {
        reader.reads.iter().flat_map(move |&(slot, pattern)| {
            let writers = region.slots[slot].writers.iter().filter(|writer| first.stages.contains(writer));
            writers.map(move |&writer| (&region.stages[writer], reader, pattern))
        })
    })
}

fn check_link(
    writer: &Stage,
    reader: &Stage,
    pattern: Pattern,
    space: &Space,
    has_company: bool,
) -> Result<(), &'static str> {
    let rows = if let Space::Rows(rows) = space { Some(rows) } else { None };
    let per_row = match writer.role() {
        _ if reader.in_finish => return Ok(()),
        _ if writer.in_finish => return Err("it follows from a sum over all tasks"),
        _ if matches!(writer.kind, Kind::Piece { .. }) => return Err("it is assembled from pieces"),
        Role::Total if rows.is_some_and(|rows| rows.is(1)) => true,
        Role::Total | Role::Column => return Err("it is a sum over all tasks"),
        Role::Row => true,
        _ => rows == Some(&writer.count),
    };
    match pattern {
        Pattern::Same => Ok(()),
        _ if matches!(reader.kind, Kind::Product(_)) => Err("a matmul reads each element many times, from many tasks"),
        Pattern::Repeat if !per_row => Err("it is broadcast, and would be computed again for each copy"),
        Pattern::Repeat => match rows.and_then(|rows| reader.count.div_exact(rows)) {
            Some(width) if is_short(&width) || has_company => Ok(()),
            _ => Err("it is broadcast over more elements than one task should take"),
        },
        Pattern::Other => Err("it is read in another order than it is written"),
    }
}

fn check_space(stages: &[&Stage], space: &Space) -> Result<(), &'static str> {
    let matrices = || stages.iter().filter_map(|stage| stage.column_span()).map(|span| &span.outer);
    match space {
        _ if matrices().any(|count| Some(count) != matrices().next()) => {
            Err("the two sum their columns over different rows")
        }
        Space::Rows(rows) if stages.iter().any(|stage| stage.count.div_exact(rows).is_none()) => {
            Err("the two divide their elements into different rows")
        }
        Space::Rows(_) => Ok(()),
        _ if stages.iter().any(|stage| stage.count != stages[0].count) => {
            Err("the two have different numbers of elements")
        }
        Space::Tile(_) if stages.iter().any(|stage| stage.role() == Role::Total) => {
            Err("a matmul finishes tiles, and a reduction needs whole rows")
        }
        _ => Ok(()),
    }
}

/// Whether one kernel can hold these stages and be given all the buffers that they might need.
pub fn fits(region: &Region, members: &[StageId], options: &Options) -> bool {
    let (mut buffers, mut partials) = (FxHashSet::default(), 0);
    let inside = |id: &StageId| members.contains(id) && !region.stages[*id].in_finish;
    for stage in members.iter().map(|&id| &region.stages[id]) {
        partials += 2 * usize::from(matches!(stage.role(), Role::Column | Role::Total));
        for id in stage.reads.iter().map(|&(slot, _)| slot).chain(stage.writes.iter().copied()) {
            let slot = &region.slots[id];
            if slot.export.is_some() || slot.writers.is_empty() || !slot.writers.iter().chain(&slot.readers).all(inside)
            {
                buffers.insert(id);
            }
        }
    }
    members.len() <= MAX_STAGES && buffers.len() + partials <= options.target.buffers
}
