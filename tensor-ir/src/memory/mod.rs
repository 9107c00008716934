//! Lays out the workspace. Values that are never alive together share a part of it.

mod packing;

use std::collections::BTreeMap;

use tensor_abi::{ALIGNMENT, Resolve};

use crate::dim::Dim;
use crate::fuse::Storage;
use crate::lower::{LoweredStep, Pointer};
use crate::options::{Options, Pass};
use packing::Block;

/// Added before each large value, so that buffers walked in step do not fall in the same sets of the cache.
const STAGGER: i64 = 5 * ALIGNMENT as i64;
const STAGGERED_BYTES: i64 = 16384;

/// Where a storage lies in the workspace, and the first and last launch during which it is alive.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub offset: Dim,
    pub bytes: Dim,
    pub first: usize,
    pub last: usize,
}

pub struct Workspace {
    /// For each storage that lies in the workspace and is used.
    pub allocations: Vec<Option<Allocation>>,
    /// The bytes at the start that the preamble leaves for later calls.
    pub permanent: Dim,
    pub bytes: Dim,
}

/// The first and last moment at which each storage is used. Each step is a moment.
struct Liveness {
    spans: Vec<Option<(usize, usize)>>,
    /// The number of launches before each moment.
    launches: Vec<usize>,
    launched: usize,
}

impl Resolve<Dim, Pointer> for Liveness {
    type Integer = ();
    type Pointer = ();

    fn integer(&mut self, _: &Dim) {}

    fn pointer(&mut self, pointer: &Pointer) {
        let now = self.launches.len();
        self.spans[pointer.place.storage].get_or_insert((now, now)).1 = now;
    }
}

impl Liveness {
    fn visit(&mut self, steps: &[LoweredStep]) {
        for step in steps {
            match step {
                LoweredStep::Launch { driver, buffers, .. } => {
                    driver.resolve(self);
                    for buffer in buffers.iter() {
                        self.pointer(buffer);
                    }
                }
                LoweredStep::Inspect { values, .. } => {
                    for (_, pointer) in values {
                        self.pointer(pointer);
                    }
                }
                LoweredStep::Repeat { body, outer, .. } => {
                    for pointer in outer.iter() {
                        self.pointer(pointer);
                    }
                    self.visit(body);
                    for pointer in outer.iter() {
                        self.pointer(pointer);
                    }
                }
            }
            self.launches.push(self.launched);
            self.launched += usize::from(matches!(step, LoweredStep::Launch { .. }));
        }
    }
}

pub fn lay_out(steps: &[LoweredStep], storages: &[Storage], options: &Options) -> Workspace {
    let mut liveness = Liveness { spans: vec![None; storages.len()], launches: Vec::new(), launched: 0 };
    liveness.visit(steps);
    // Sizes that are multiples of one unit can be compared, and so can be packed together. Permanent values sort first.
    let mut arenas: BTreeMap<(bool, Dim), Vec<Block>> = BTreeMap::new();
    for (number, (storage, span)) in storages.iter().zip(&liveness.spans).enumerate() {
        if let (Storage::Workspace { dtype, count, permanent, .. }, Some((first, last))) = (storage, *span) {
            let bytes = (count * dtype.size() as i64).div_ceil(&(ALIGNMENT as i64).into()) * ALIGNMENT as i64;
            let size = bytes.content();
            let unit = bytes.div_exact(&size.into()).unwrap_or(Dim::ONE);
            let last = if *permanent { liveness.launches.len() - 1 } else { last };
            arenas.entry((!permanent, unit)).or_default().push(Block { storage: number, first, last, size, start: 0 });
        }
    }

    let launch = |moment: usize| liveness.launches[moment].min(liveness.launched.saturating_sub(1));
    let mut workspace = Workspace { allocations: vec![None; storages.len()], permanent: Dim::ZERO, bytes: Dim::ZERO };
    for ((is_temporary, unit), mut blocks) in arenas {
        let units = packing::pack(&mut blocks, is_temporary && options.enabled(Pass::Reuse));
        let is_large = |block: &&Block| block.size.saturating_mul(unit.estimate()) >= STAGGERED_BYTES;
        let mut starts: Vec<i64> = blocks.iter().filter(is_large).map(|block| block.start).collect();
        starts.sort_unstable();
        starts.dedup();
        for block in &blocks {
            let stagger = starts.partition_point(|&start| start <= block.start) as i64 * STAGGER;
            workspace.allocations[block.storage] = Some(Allocation {
                offset: &workspace.bytes + &unit * block.start + stagger,
                bytes: &unit * block.size,
                first: launch(block.first),
                last: launch(block.last),
            });
        }
        workspace.bytes = &workspace.bytes + unit * units + starts.len() as i64 * STAGGER;
        if !is_temporary {
            workspace.permanent = workspace.bytes.clone();
        }
    }
    workspace
}
