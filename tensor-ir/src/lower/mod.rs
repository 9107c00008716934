//! Turns each group of a schedule into a kernel and a launch of it. `steps` walks the schedule for any machine, and the
//! rest makes the kernel form that CPUs and users' own backends run.

mod along;
mod builder;
pub mod cost;
mod finalize;
mod frame;
mod prefetch;
mod rows;
mod steps;
mod sweeps;

use rustc_hash::FxHashMap;
use tensor_abi::{Driver, Probe, Resolve};

use crate::dim::Dim;
use crate::fuse::{Call, Group, Kind, Region, Space, Storage};
use crate::graph::{Grid, Id};
use crate::kernel::Kernel;
use crate::options::Options;
use frame::Frame;
pub use frame::value_name;
pub use rows::{Pass, passes};
pub use steps::{Code, Launch, Locator, Lowered, LoweredStep, Lowering, Pointer, by_number, lower};
pub use sweeps::runs_of;

/// Makes kernels that run as tasks. They add storage for their partial sums to `storages`.
pub struct TaskLowering<'a> {
    storages: &'a mut Vec<Storage>,
    options: &'a Options,
    /// Each distinct kernel, with the routine's function that is its body, and its number.
    pub kernels: FxHashMap<(Kernel, Option<&'static str>), usize>,
    /// The bytes of scratch that a thread needs.
    pub scratch: Dim,
}

impl<'a> TaskLowering<'a> {
    pub fn new(storages: &'a mut Vec<Storage>, options: &'a Options) -> TaskLowering<'a> {
        TaskLowering { storages, options, kernels: FxHashMap::default(), scratch: Dim::ZERO }
    }

    fn number(&mut self, kernel: Kernel, function: Option<&'static str>) -> usize {
        let next = self.kernels.len();
        *self.kernels.entry((kernel, function)).or_insert(next)
    }

    /// A routine is launched as any kernel is, so a plan and its runner need not know of it.
    fn call(&mut self, region: &Region, group: &Group, call: &Call) -> Launch {
        let Grid { tasks, work, scratch, sizes } = call.grid.clone();
        self.scratch = self.scratch.maximum(&scratch);
        let buffers: Vec<Pointer> = call.buffers.iter().map(|buffer| Locator(region).pointer(buffer)).collect();
        let names = call.buffers.iter().map(|buffer| value_name(region.graph, region.slots[buffer.slot].node));
        let kernel = Kernel { buffers: buffers.iter().map(|buffer| buffer.dtype).collect(), ..Kernel::default() };
        Launch {
            kind: call.name,
            code: Code { kernel: self.number(kernel, Some(call.function)), sizes, finish: false },
            driver: Driver::Grid { tasks, work },
            buffers,
            names: names.collect(),
            flops: cost::flops(region, group),
            bytes: cost::bytes(region, group),
        }
    }
}

impl Lowering for TaskLowering<'_> {
    fn inspection(&mut self, _: &Probe<Dim>, _: &Pointer, _: Id, _: bool) -> Option<Vec<Launch>> {
        None
    }

    fn group(&mut self, region: &Region, group: &Group) -> Vec<Launch> {
        let mut frame = Frame::new(region, self.storages, self.options);
        let stages = || group.stages.iter().map(|&id| &region.stages[id]);
        let routine = stages().find(|stage| stage.is_heavy()).unwrap_or(&region.stages[group.stages[0]]);
        let grid = |tasks: Dim| Driver::Grid { tasks, work: cost::cycles(region, group) };
        let (kind, driver) = match (&routine.kind, &group.space) {
            (Kind::Call(call), _) => return vec![self.call(region, group, call)],
            (Kind::Attention(attention), _) => {
                ("attention", Driver::Attention(attention.resolve(&mut Locator(region))))
            }
            (Kind::Product(product), _) => {
                let mut product = product.resolve(&mut Locator(region));
                match group.stages.len() {
                    1 => product.output = Some(Locator(region).slot(routine.writes[0])),
                    _ => frame.epilogue(group, &(&product.batches * &product.m), &product.n),
                }
                ("product", Driver::Product(product))
            }
            (Kind::Scatter(_, span), _) => ("scatter", grid(frame.scatter(routine, span))),
            (Kind::Cumsum(span), _) => ("prefix sum", grid(frame.along(routine, None, span))),
            (Kind::Reduce(op, span), Space::Alone(_)) => ("reduction", grid(frame.along(routine, Some(*op), span))),
            (_, Space::Rows(_)) => ("rows", grid(frame.rows(group))),
            _ if stages().any(|stage| matches!(stage.kind, Kind::Reduce(..))) => ("reduction", grid(frame.rows(group))),
            _ => ("map", grid(frame.rows(group))),
        };
        self.scratch = self.scratch.maximum(&frame.code.scratch_bytes());
        let (buffers, names) = frame.arguments.into_iter().unzip();
        let kernel = finalize::finalize(frame.code.kernel, self.options);
        let sizes = kernel.symbols.iter().map(|name| Dim::symbol(name)).collect();
        let finish = !kernel.finish.is_empty();
        let code = Code { kernel: self.number(kernel, None), sizes, finish };
        let (flops, bytes) = (cost::flops(region, group), cost::bytes(region, group));
        vec![Launch { kind, code, driver, buffers, names, flops, bytes }]
    }
}
