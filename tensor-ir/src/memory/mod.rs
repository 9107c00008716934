//! Lays out the workspace. Values that are never alive together share a part of it.

use tensor_abi::{ALIGNMENT, Resolve};

use crate::dim::Dim;
use crate::fuse::Storage;
use crate::lower::{Pointer, Step};
use crate::options::{Options, Pass};

/// Added after each large part, so that buffers walked in step do not fall in the same sets of the cache.
const STAGGER: i64 = 5 * ALIGNMENT as i64;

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
    fn visit(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Launch { driver, buffers, .. } => {
                    driver.resolve(self);
                    buffers.iter().for_each(|buffer| self.pointer(buffer));
                }
                Step::Inspect { data, .. } => self.pointer(data),
                Step::Repeat { body, outer, .. } => {
                    outer.iter().for_each(|pointer| self.pointer(pointer));
                    self.visit(body);
                    outer.iter().for_each(|pointer| self.pointer(pointer));
                }
            }
            self.launches.push(self.launched);
            self.launched += usize::from(matches!(step, Step::Launch { .. }));
        }
    }
}

/// A stretch of the workspace that storages take turns in.
struct Part {
    bytes: Dim,
    /// The last moment of its latest tenant.
    busy_until: usize,
}

pub fn lay_out(steps: &[Step], storages: &[Storage], options: &Options) -> Workspace {
    let mut liveness = Liveness { spans: vec![None; storages.len()], launches: Vec::new(), launched: 0 };
    liveness.visit(steps);
    let mut tenants = Vec::new();
    for (number, (storage, span)) in storages.iter().zip(&liveness.spans).enumerate() {
        if let (Storage::Workspace { dtype, count, permanent, .. }, Some((first, last))) = (storage, *span) {
            let bytes = (count * dtype.size() as i64).div_ceil(&(ALIGNMENT as i64).into()) * ALIGNMENT as i64;
            tenants.push((!permanent, first, last, number, bytes));
        }
    }
    tenants.sort();

    let (mut parts, mut part_of): (Vec<Part>, Vec<usize>) = (Vec::new(), Vec::new());
    for (is_temporary, first, last, _, bytes) in &tenants {
        let reused = (*is_temporary && options.enabled(Pass::Reuse)).then(|| best_fit(&parts, *first, bytes)).flatten();
        let part = reused.unwrap_or_else(|| {
            parts.push(Part { bytes: bytes.clone(), busy_until: 0 });
            parts.len() - 1
        });
        parts[part].bytes = parts[part].bytes.maximum(bytes);
        parts[part].busy_until = if *is_temporary { *last } else { usize::MAX };
        part_of.push(part);
    }
    let mut offsets = vec![Dim::ZERO];
    for part in &parts {
        let stagger = if part.bytes.estimate() >= 16384 { STAGGER } else { 0 };
        offsets.push(&offsets[offsets.len() - 1] + &part.bytes + stagger);
    }

    let launch = |moment: usize| liveness.launches[moment].min(liveness.launched.saturating_sub(1));
    let mut allocations = vec![None; storages.len()];
    for ((is_temporary, first, last, number, bytes), part) in tenants.iter().zip(part_of) {
        let last = if *is_temporary { launch(*last) } else { liveness.launched.saturating_sub(1) };
        let (offset, bytes) = (offsets[part].clone(), bytes.clone());
        allocations[*number] = Some(Allocation { offset, bytes, first: launch(*first), last });
    }
    let permanent = offsets[tenants.iter().filter(|tenant| !tenant.0).count()].clone();
    Workspace { allocations, permanent, bytes: offsets[parts.len()].clone() }
}

/// The free part closest in size, and of those the one freed last, which is likeliest to be in the cache.
fn best_fit(parts: &[Part], now: usize, bytes: &Dim) -> Option<usize> {
    let wanted = bytes.estimate();
    let mut free: Vec<(bool, i64, usize, usize)> = Vec::new();
    for (number, part) in parts.iter().enumerate().filter(|(_, part)| part.busy_until < now) {
        let size = part.bytes.estimate();
        // A small value in a large part would keep a large one out.
        if size / 8 <= wanted {
            free.push((size < wanted, size.abs_diff(wanted) as i64, now - part.busy_until, number));
        }
    }
    free.sort_unstable();
    let comparable = |&number: &usize| bytes.at_most(&parts[number].bytes) || parts[number].bytes.at_most(bytes);
    free.into_iter().map(|(.., number)| number).find(comparable)
}
