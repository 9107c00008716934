//! Turns each group of a schedule into launches of shaders, or into a call of cuBLAS or of the host.

mod check;
mod elements;
mod finish;
mod map;
mod prefix;
mod quantized;
mod rows;
mod scatter;
mod sort;

use rustc_hash::FxHashMap;
use tensor_abi::{DType, Driver, Probe, Resolve};

pub use elements::{Elements, Position};
pub use finish::{Finish, Sum, finish};
pub use rows::{SPLIT_WIDTH, SUMMED_WIDTH};

use super::attention::{self, Attention, Blocks};
use super::build::{Built, Context};
use super::matmul::{self, blas};
use super::program::{Kernel, OnHost};
use super::tiles::Engine;
use crate::dim::Dim;
use crate::fuse::{Group, Kind, Placement, Region, SlotOffset, Stage, Storage};
use crate::graph::{Callee, Function, Grid, Id, Op};
use crate::lower::{Code, Launch, Locator, Lowering, Pointer, cost, value_name};
use crate::options::Precision;
use crate::routines::argsort::Argsort;
use crate::routines::attention::AttentionOptions;
use crate::routines::quantized::Quantized;

/// Whether a routine has shaders, or else the host's code serves. Any other is decomposed.
pub fn has_code(callee: &Callee) -> bool {
    has_shaders(callee) || callee.cpu().is_some_and(|code| code.serves_gpus())
}

fn has_shaders(callee: &Callee) -> bool {
    AttentionOptions::is_everywhere(callee)
        || callee.downcast::<Argsort>().is_some()
        || callee.downcast::<Quantized>().is_some()
}

/// The threads of a workgroup, where nothing asks for another number. Every device allows as many.
pub const THREADS: i64 = 256;

/// The elements that a thread takes together: 16 bytes of `f32`.
pub const LANES: i64 = 4;

/// Lanes for a job of so many `elements` in rows of `width`. A small one is done sooner with a thread for each element.
fn lanes_for(context: Context, elements: i64, width: &Dim) -> i64 {
    let is_large = elements >= 2 * context.hardware.busy_threads();
    if is_large && context.sizes.is_multiple(width, LANES) { LANES } else { 1 }
}

/// Memory that lasts from one of a group's launches to the next.
pub struct Workspace<'s>(&'s mut Vec<Storage>);

impl Workspace<'_> {
    pub fn add(&mut self, value: Id, dtype: DType, count: Dim) -> Pointer {
        self.0.push(Storage::Workspace { value, dtype, count, permanent: false });
        Pointer { place: Placement::whole(self.0.len() - 1), dtype }
    }
}

pub struct GpuLowering<'a> {
    context: Context<'a>,
    function: &'a Function,
    precision: Precision,
    workspace: Workspace<'a>,
    pub kernels: FxHashMap<Kernel, usize>,
    /// The label of each check that the device makes.
    pub checks: Vec<String>,
    /// For each leaf, whether it is a `&mut` argument and such a check has come before.
    protected: Vec<bool>,
}

impl<'a> GpuLowering<'a> {
    pub fn new(
        context: Context<'a>,
        function: &'a Function,
        precision: Precision,
        storages: &'a mut Vec<Storage>,
    ) -> Self {
        let (kernels, checks, protected) = Default::default();
        GpuLowering { context, function, precision, workspace: Workspace(storages), kernels, checks, protected }
    }

    /// A launch that does no arithmetic to speak of, and reads and writes `bytes`.
    fn launch(&mut self, kind: &'static str, kernel: Kernel, groups: Dim, arguments: Arguments, bytes: Dim) -> Launch {
        let next = self.kernels.len();
        let code = Code { kernel: *self.kernels.entry(kernel).or_insert(next), sizes: arguments.1, finish: false };
        let (buffers, names) = arguments.0.into_iter().unzip();
        Launch {
            kind,
            code,
            driver: Driver::Grid { tasks: groups, work: Dim::ZERO },
            buffers,
            names,
            flops: Dim::ZERO,
            bytes,
        }
    }

    /// A shader's traffic is taken to be the memory that its group added for itself.
    fn shader(&mut self, built: Built, first_added: usize) -> Launch {
        let added = built.buffers.iter().filter(|(pointer, _)| pointer.place.storage >= first_added);
        let bytes = added.fold(Dim::ZERO, |bytes, (pointer, _)| match &self.workspace.0[pointer.place.storage] {
            Storage::Workspace { dtype, count, .. } => bytes + count * dtype.size() as i64,
            Storage::Leaf(_) => bytes,
        });
        self.launch(built.kind, Kernel::Shader(built.shader), built.groups, (built.buffers, built.words), bytes)
    }

    fn gemm(&mut self, region: &Region, stages: &[&Stage]) -> Option<Launch> {
        let ([stage], Kind::Product(product)) = (stages, &stages[0].kind) else { return None };
        let (matmul, result) = (product.resolve(&mut Locator(region)), Locator(region).slot(stage.writes[0]));
        let (gemm, words) = blas::gemm(self.context, self.precision, &matmul, result.dtype)?;
        if self.protected.get(result.place.storage) == Some(&true) {
            return None;
        }
        let buffers = [(matmul.right.data, "right"), (matmul.left.data, "left"), (result, "result")];
        let buffers = buffers.map(|(pointer, name)| (pointer, name.into())).into();
        Some(self.launch("cuBLAS", Kernel::Gemm(gemm), Dim::ONE, (buffers, words), Dim::ZERO))
    }

    fn on_host(&mut self, region: &Region, stages: &[&Stage]) -> Option<Launch> {
        let node = &region.graph[stages[0].node];
        let (Kind::Call(call), Op::Call(callee)) = (&stages[0].kind, &node.op) else { return None };
        if has_shaders(callee) {
            return None;
        }
        let operands = region.graph.nodes(&node.inputs);
        let results = callee.results(&operands).into_iter().map(|(_, shape)| Dim::product(shape.iter()));
        let counts = operands.iter().map(|operand| operand.count()).chain(results);
        let Grid { tasks, work, scratch, sizes } = call.grid.clone();
        let words = counts.chain([scratch]).chain(sizes).collect();
        let name = |buffer: &SlotOffset| value_name(region.graph, region.slots[buffer.slot].node);
        let buffers: Vec<_> =
            call.buffers.iter().map(|buffer| (Locator(region).pointer(buffer), name(buffer))).collect();
        let types = buffers.iter().map(|(pointer, _)| pointer.dtype).collect();
        let kernel = Kernel::OnHost(OnHost { function: call.function, buffers: types, operands: operands.len() });
        let launch = self.launch(call.name, kernel, Dim::ZERO, (buffers, words), Dim::ZERO);
        Some(Launch { driver: Driver::Grid { tasks, work }, ..launch })
    }

    fn shaders(&mut self, region: &Region, group: &Group, stages: &[&Stage]) -> Vec<Built> {
        let (context, workspace) = (Context { protected: &self.protected, ..self.context }, &mut self.workspace);
        let routine = stages.iter().find(|stage| stage.is_heavy()).unwrap_or(&stages[0]);
        match &routine.kind {
            Kind::Product(product) => matmul::matmul(
                context,
                self.precision,
                (region, stages),
                &product.resolve(&mut Locator(region)),
                workspace,
            ),
            Kind::Attention(own) => attend(context, self.precision, (region, routine.node), own, workspace),
            Kind::Call(call) if let Some(argsort) = region.graph[routine.node].op.routine() => {
                let [operand, result] = [0, 1].map(|at| Locator(region).pointer(&call.buffers[at]));
                let (node, shape) = (routine.node, &region.graph[region.graph[routine.node].inputs[0]].shape);
                sort::Sort { context, routine: argsort, node, shape, operand, result }.launches(workspace)
            }
            Kind::Call(call) if let Some(own) = region.graph[routine.node].op.routine() => {
                let pointers = [0, 1, 2].map(|at| Locator(region).pointer(&call.buffers[at]));
                let operands = region.graph.nodes(&region.graph[routine.node].inputs);
                vec![quantized::quantized(context, own, &operands, &pointers)]
            }
            Kind::Scatter(axis, span) => vec![scatter::scatter(context, region, routine, *axis, span)],
            Kind::Cumsum(span) => prefix::prefix_sum(context, region, routine, span, workspace),
            _ if stages.iter().any(|stage| matches!(stage.kind, Kind::Reduce(..))) => {
                rows::rows(context, region, group, workspace)
            }
            _ => vec![map::map(context, region, stages)],
        }
    }
}

/// A launch's buffers with their names, and its words.
type Arguments = (Vec<(Pointer, String)>, Vec<Dim>);

impl Lowering for GpuLowering<'_> {
    fn group(&mut self, region: &Region, group: &Group) -> Vec<Launch> {
        let (stages, first_added) = (group.stages.iter().map(|&id| &region.stages[id]), self.workspace.0.len());
        let stages: Vec<&Stage> = stages.collect();
        let mut launches = match self.gemm(region, &stages).or_else(|| self.on_host(region, &stages)) {
            Some(call) => vec![call],
            None => {
                self.shaders(region, group, &stages).into_iter().map(|built| self.shader(built, first_added)).collect()
            }
        };
        // The first launch does a group's work, but for the two halves of attention's gradient.
        let is_halved = matches!(&stages[0].kind, Kind::Attention(attention) if attention.gradient.is_some());
        let workers = 1 + usize::from(is_halved);
        for launch in &mut launches[..workers] {
            launch.flops = cost::flops(region, group).div_floor(&(workers as i64).into());
            launch.bytes = &launch.bytes + cost::bytes(region, group);
        }
        launches
    }

    fn inspection(&mut self, probe: &Probe<Dim>, indices: &Pointer, node: Id, in_loop: bool) -> Option<Vec<Launch>> {
        let Probe::Indices { bound, ignore } = probe else { return None };
        // The host has an argument's indices already, and can return an error before anything is launched.
        if !in_loop && self.function.inputs.get(indices.place.storage).is_some_and(|input| !input.mutable) {
            return None;
        }
        let (count, first_added) = (self.function.graph[node].count(), self.workspace.0.len());
        let check = check::Check { number: self.checks.len(), node, indices, count, bound, ignore: *ignore };
        self.checks.push(crate::compile::labels::value(&self.function.graph, node));
        self.protected = self.function.inputs.iter().map(|input| input.mutable).collect();
        let built = check.launches(self.context, &mut self.workspace);
        Some(built.into_iter().map(|built| self.shader(built, first_added)).collect())
    }
}

fn attend(
    context: Context,
    precision: Precision,
    (region, node): (&Region, Id),
    unplaced: &tensor_abi::Attention<Dim, SlotOffset>,
    workspace: &mut Workspace,
) -> Vec<Built> {
    let attention: Attention = unplaced.resolve(&mut Locator(region));
    let mut allocate = |count: Dim| workspace.add(node, DType::F32, count);
    // A gradient needs the very bits of the scores that its own tiles give.
    let log_sum = &region.slots[unplaced.log_sum.slot];
    if log_sum.readers.is_empty()
        && log_sum.export.is_none()
        && let Some(launches) = attention::decode(context, &attention, &mut allocate)
    {
        return launches;
    }
    let Attention { batches, group, queries, keys, q, k, v, .. } = &attention;
    let engine = Engine::new(context.hardware, precision, &[q.dtype, k.dtype, v.dtype]);
    let blocks =
        |sizes: [&Dim; 3]| Blocks::choose(context, engine, &attention, sizes.map(|size| context.sizes.bound(size)));
    let by_queries = blocks([batches, queries, keys]);
    let Some(own) = &attention.gradient else { return vec![attention::forward(context, &attention, by_queries)] };
    let by_keys = blocks([&batches.div_floor(group), keys, &(queries * group)]);
    let statistics = allocate(batches * queries * attention::STATISTICS);
    attention::gradient(context, (&attention, own), [by_queries, by_keys], &statistics).into()
}
