//! Where a function's time goes, launch by launch.

#[cfg(feature = "device")]
mod device;
mod limits;
mod table;

#[cfg(feature = "device")]
use core::panic::AssertUnwindSafe;
use core::time::Duration;
use std::collections::BTreeSet;
use std::string::{String, ToString};
use std::vec::Vec;

pub use limits::Limits;
use tensor_ir::dim::{Atom, Dim};
use tensor_ir::graph::{Location, Origin, Phase};
use tensor_ir::inspect::Measured;
use tensor_ir::program::Program;

use crate::error::{Result, error};
use crate::executor::Executor;
use crate::function::{Format, Function, Shown, Stage};
use crate::run::Timings;
#[cfg(feature = "device")]
use crate::{backends::device::Device, function::Precision};

/// The time of each launch of a function, from [`Executor::profile`].
///
/// Printing it gives a table, slowest first, set against [`Profile::limits`], which the first printing measures.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The function's name.
    pub function: String,
    /// How many calls were timed.
    pub calls: u32,
    /// The most threads that they could use.
    pub threads: usize,
    /// In the order in which they run, which on the CPU is that of the `kernels` stage. The body of a loop stands once.
    pub launches: Vec<LaunchProfile>,
    /// The value of each symbolic size in the last call.
    sizes: Vec<(String, i64)>,
    /// Where they ran, if not on the CPU. A profile only ever makes whole calls there, so a panic harms nothing.
    #[cfg(feature = "device")]
    device: Option<std::sync::Arc<AssertUnwindSafe<(Device, Precision)>>>,
}

/// One launch's share of a call: means over the calls, and counts for the sizes of the last.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaunchProfile {
    /// The kernel's number in the dumps. Launches of equal code have the same.
    pub kernel: usize,
    /// What it is, such as `map`, `rows`, `attention` or, for a matmul, `product`.
    pub kind: &'static str,
    /// `forward`, `backward` or `update`: the latest part of a training step that it has work from.
    pub phase: &'static str,
    /// The file and number of each source line that it has work from.
    pub lines: Vec<(String, u32)>,
    /// The lines that call the functions which those lie in, and the lines that call those in turn.
    pub callers: Vec<(String, u32)>,
    /// How often it runs in a call: once for each iteration of the loops around it. It is 0 for a branch that is never
    /// taken, and for work on a bound model's weights that an earlier call has done.
    pub runs: f64,
    /// The time of all those runs.
    pub time: Duration,
    /// Its floating-point operations.
    pub flops: u64,
    /// The bytes that it reads and writes.
    pub bytes: u64,
    /// On a GPU, the name of its shader in the dumps. A call of cuBLAS has none.
    pub shader: Option<String>,
    /// The workgroups of that shader.
    pub workgroups: Option<u64>,
}

impl Profile {
    /// The time of all launches in one call.
    pub fn total(&self) -> Duration {
        self.launches.iter().map(|launch| launch.time).sum()
    }

    /// The limits of the device or the threads that ran the calls, at their precision. They are measured once.
    pub fn limits(&self) -> Result<Limits> {
        #[cfg(feature = "device")]
        if let Some(AssertUnwindSafe((device, precision))) = self.device.as_deref() {
            return Limits::of_device(device, *precision);
        }
        Limits::measure(self.threads)
    }

    /// What the limits are those of.
    fn machine(&self) -> String {
        #[cfg(feature = "device")]
        if let Some(AssertUnwindSafe((device, _))) = self.device.as_deref() {
            return std::format!("of {}", device.name());
        }
        std::format!("with threads = {}", self.threads)
    }
}

impl Executor {
    /// Times each launch in the calls of `function` that `calls` makes on this executor.
    ///
    /// Call the function once beforehand, so that first touches of memory are not counted. Outside this method a
    /// launch reads no clock. A GPU times its launches itself, one at a time, and if the sizes change so much that it
    /// takes other kernels, only the calls since then count.
    pub fn profile(&mut self, function: &Function, calls: impl FnOnce(&mut Executor) -> Result<()>) -> Result<Profile> {
        let variant = self.variant_for(function)?;
        let compiled = function.compiled(&variant)?;
        let recompiled;
        let program = match &compiled {
            Some(compiled) => compiled.program(),
            None => {
                // The macro keeps no record of what each launch is, but the same source compiles to the same program.
                recompiled = function.program(&variant)?;
                if crate::run::launches(&function.emitted_code()?.plan.steps) != recompiled.launches.len() {
                    return Err(error!(Backend, "`{}` was built with passes switched off", function.name()));
                }
                Some(&recompiled)
            }
        };
        let launches = std::vec![Duration::ZERO; program.map_or(0, |program| program.launches.len())];
        self.resources.timings = Some(Timings { function: function.id(), launches, ..Timings::default() });
        #[cfg(feature = "device")]
        self.device_workspace.timed.take();
        let outcome = calls(self);
        let timings = self.resources.timings.take().filter(|timings| timings.calls > 0);
        #[cfg(feature = "device")]
        let timed = self.device_workspace.timed.take();
        outcome?;
        let uncalled = || error!(Name, "`{}` was not called on this executor", function.name());
        let timings = timings.ok_or_else(uncalled)?;
        #[cfg(feature = "device")]
        let program = program.or(timed.as_ref().map(|timed| timed.program()));
        let program = program.ok_or_else(uncalled)?;
        let describe = |launch| {
            #[cfg(feature = "device")]
            let shader = timed.as_ref().and_then(|timed| timed.shader(launch));
            #[cfg(not(feature = "device"))]
            let shader = None;
            describe(program, launch, &timings, shader)
        };
        Ok(Profile {
            function: function.name().into(),
            calls: timings.calls,
            threads: self.resources.threads(),
            launches: (0..program.launches.len()).map(describe).collect(),
            sizes: program.plan.symbols.iter().map(|symbol| symbol.name.to_string()).zip(timings.symbols).collect(),
            #[cfg(feature = "device")]
            device: variant.device.map(|device| AssertUnwindSafe((device, variant.options.precision)).into()),
        })
    }

    /// The page of [`Format::Html`], with each launch's time from a profile that this executor took of `function`, and
    /// with the sizes of that profile's last call. A GPU's profile has no page.
    pub fn profile_page(&self, function: &Function, profile: &Profile) -> Result<String> {
        let variant = self.variant_for(function)?;
        if variant.backend.is_gpu() {
            return Err(error!(Backend, "the page shows the CPU's kernels, so it cannot show a profile of a GPU"));
        }
        let program = function.program(&variant)?;
        let kernels = program.launches.iter().map(|launch| (launch.kernel, launch.kind));
        if profile.function != function.name() || !kernels.eq(profile.launches.iter().map(|it| (it.kernel, it.kind))) {
            return Err(error!(Name, "the profile is not of `{}` as this executor compiles it", function.name()));
        }
        let shown = Shown {
            sizes: profile.sizes.iter().map(|(name, size)| (name.as_str(), *size)).collect(),
            measured: profile.launches.iter().map(|launch| Measured { time: launch.time, runs: launch.runs }).collect(),
        };
        function.dump_program(&variant, program, (Stage::Kernels, Format::Html), shown)
    }
}

/// Each line once, in order.
fn lines<'a>(places: impl Iterator<Item = &'a Location>) -> Vec<(String, u32)> {
    let lines: BTreeSet<_> = places.map(|place| (&*place.file, place.line)).collect();
    lines.into_iter().map(|(file, line)| (file.to_string(), line)).collect()
}

/// On a GPU, `shader` is the launch's name and workgroups.
fn describe(program: &Program, launch: usize, timings: &Timings, shader: Option<(&str, u32)>) -> LaunchProfile {
    let report = &program.launches[launch];
    let symbol = |atom: &Atom| {
        let named = |symbol: &tensor_abi::Symbol| matches!(atom, Atom::Symbol(name) if **name == *symbol.name);
        program.plan.symbols.iter().position(named).map_or(0, |at| timings.symbols[at])
    };
    let runs = timings.runs.get(launch).copied().unwrap_or(0) as f64 / f64::from(timings.calls);
    let in_a_call = |once: &Dim| (once.evaluate(&symbol).max(0) as f64 * runs).round() as u64;
    let origins = || report.origins(&program.optimized.graph);
    LaunchProfile {
        kernel: report.kernel,
        kind: report.kind,
        phase: match origins().map(|origin| origin.phase).max().unwrap_or_default() {
            Phase::Forward => "forward",
            Phase::Backward => "backward",
            Phase::Update => "update",
        },
        lines: lines(origins().map(|origin| &origin.location)),
        callers: lines(origins().flat_map(Origin::calls).map(|call| &call.location)),
        runs,
        time: timings.launches[launch] / timings.calls,
        flops: in_a_call(&report.flops),
        bytes: in_a_call(&report.bytes),
        shader: shader.map(|(name, _)| name.into()),
        workgroups: shader.map(|(_, groups)| groups.into()),
    }
}
