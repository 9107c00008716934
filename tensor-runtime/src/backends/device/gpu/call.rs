//! One call on a GPU. While the sizes hold, it only places the operands and replays the last call's commands.

use std::boxed::Box;
use std::sync::Arc;
use std::time::Instant;
use std::vec::Vec;

use tensor_abi::{Address, Launch, Step};
use tensor_ir::gpu::{Kernel, OnHost};
use tensor_ir::program::Program;

use super::layout::Layout;
use super::programs::{Loaded, is_early_check};
use super::status::{Status, Words};
use super::{Batch, Commands, Programs, host};
use crate::backends::device::backend::Opaque;
use crate::backends::device::operands::{Memories, Operands};
use crate::backends::device::{Memory, Session, Workspace, replica};
use crate::error::Result;
use crate::run::{Cursor, Visit, walk};
use crate::run::{Frame, Timings};
use crate::tensor::mirror::Resident;

/// A call with more launches than this is run in pieces and not replayed: a graph takes kilobytes a node.
const MAX_COMMANDS: usize = 8192;

/// How many of a function's programs an executor keeps ready to replay: enough for the alignments that a size goes
/// through as it counts up.
const MAX_PREPARED: usize = 8;

/// What an executor remembers of one function on a GPU.
#[derive(Default)]
pub(crate) struct Instance {
    /// The last program that it ran comes first.
    prepared: Vec<Prepared>,
    kept: Kept,
}

struct Prepared {
    /// It refers to the code, and so is dropped first.
    replay: Option<Box<Opaque>>,
    loaded: Arc<Loaded>,
    layout: Layout,
    commands: Commands,
    /// If the commands are a whole call for this layout, how many steps that skips.
    whole: Option<usize>,
    status: Option<Arc<Status>>,
}

/// The workspace of a function whose model is bound, where no other function overwrites what the preamble left.
#[derive(Default)]
struct Kept {
    parts: Memories,
    /// Whose preamble that was.
    loaded: Option<Arc<Loaded>>,
}

/// The program whose launches are being timed.
pub(crate) struct Timed {
    loaded: Arc<Loaded>,
    /// By launch.
    groups: Vec<u32>,
}

impl Timed {
    pub(crate) fn program(&self) -> &Program {
        &self.loaded.schedule.program
    }

    /// The name and the workgroups of a launch's shader, unless it is cuBLAS's or the host's.
    pub(crate) fn shader(&self, launch: usize) -> Option<(&str, u32)> {
        match &self.loaded.schedule.kernels[self.program().launches[launch].kernel] {
            Kernel::Shader(shader) => Some((&shader.name, self.groups[launch])),
            Kernel::Gemm(_) | Kernel::OnHost(_) => None,
        }
    }

    /// Counts a call. Launches of different programs cannot be added up, so a new one starts the count again.
    fn begin<'a>(
        (timings, timed): (&'a mut Timings, &'a mut Option<Timed>),
        loaded: &Arc<Loaded>,
        frame: &Frame<'_>,
    ) -> (&'a mut Timings, &'a mut Timed) {
        timed.take_if(|timed| !Arc::ptr_eq(&timed.loaded, loaded));
        let timed = timed.get_or_insert_with(|| {
            let launches = loaded.schedule.program.launches.len();
            (timings.calls, timings.launches) = (0, std::vec![Default::default(); launches]);
            timings.runs.clear();
            Timed { loaded: loaded.clone(), groups: std::vec![0; launches] }
        });
        (timings.begin(frame), timed)
    }
}

impl Instance {
    /// Lets go of what was computed from a bound model.
    pub(crate) fn unbind(&mut self) {
        self.kept = Kept::default();
    }
}

impl Prepared {
    /// The one of `all` that suits the frame, which is added if there is none.
    fn find<'a>(all: &'a mut Vec<Prepared>, programs: &Programs, frame: &Frame<'_>) -> Result<&'a mut Prepared> {
        let device = &programs.device;
        let at = match all.iter().position(|known| frame.symbols().eq(known.layout.symbols.iter().copied())) {
            Some(at) => at,
            None => {
                let loaded = programs.suited_to(&frame.symbols().collect::<Vec<_>>())?;
                let layout = Layout::new(device, &loaded, frame)?;
                if let Some(at) = all.iter().position(|known| Arc::ptr_eq(&known.loaded, &loaded)) {
                    (all[at].layout, all[at].whole) = (layout, None);
                    at
                } else {
                    let schedule = &loaded.schedule;
                    let takes_status = |kernel: &_| matches!(kernel, Kernel::Shader(shader) if shader.interface.status);
                    let status =
                        schedule.kernels.iter().any(takes_status).then(|| Status::new(device, &schedule.checks));
                    let (status, commands) = (status.transpose()?.map(Arc::new), Commands::default());
                    all.truncate(MAX_PREPARED - 1);
                    all.push(Prepared { loaded, layout, commands, whole: None, replay: None, status });
                    all.len() - 1
                }
            }
        };
        all[..=at].rotate_right(1);
        Ok(&mut all[0])
    }
}

impl Programs {
    /// # Safety
    ///
    /// As for [`Session::run`].
    pub(in crate::backends::device) unsafe fn call(
        &self,
        session: &mut Session<'_>,
        frame: &mut Frame<'_>,
    ) -> Result<()> {
        let Session { workspace, instance, binding, resources, function, .. } = session;
        let device = &self.device;
        if workspace.busy.as_ref().is_some_and(|busy| busy != device) {
            workspace.wait()?;
        }
        let (prepared, kept) = (Prepared::find(&mut instance.prepared, self, frame)?, &mut instance.kept);
        let Prepared { loaded, layout, status, .. } = &*prepared;
        let plan = &loaded.schedule.program.plan;
        frame.state.needs.workspace = layout.parts.iter().sum();
        let keeps = binding.refresh(&resources.bound, frame) && plan.preamble > 0;

        // SAFETY: the caller's promise.
        let operands = unsafe { Operands::new(device, frame) };
        for &at in &loaded.early_checks {
            if let Step::Inspect(step) = &plan.steps[at] {
                operands.inspect(step, &Cursor::new(&layout.sizes), |_| unreachable!("it checks an argument"))?;
            }
        }
        operands.place(&mut workspace.placed)?;
        let mut skips = core::mem::take(&mut binding.preamble_done)
            && keeps
            && kept.loaded.as_ref().is_some_and(|known| Arc::ptr_eq(known, loaded));
        let parts = if keeps { &mut kept.parts } else { &mut workspace.parts };
        for (at, &bytes) in layout.parts.iter().enumerate() {
            let (memory, intact) = parts.reserve(device, at, bytes)?;
            workspace.placed.memories.push(memory);
            skips &= intact;
        }
        workspace.placed.memories.extend(status.iter().map(|status| status.memory.clone()));
        operands.written().for_each(Resident::written);

        let skipped = if skips { plan.preamble as usize } else { 0 };
        let (timed, threads) = (&mut workspace.timed, resources.threads());
        let timings = resources.timings_of(*function).map(|timings| Timed::begin((timings, timed), loaded, frame));
        // A preamble's results are kept only once its checks are known to have passed.
        let waits = !workspace.asynchronous || !workspace.placed.downloads.is_empty() || keeps && !skips;
        let mut run = Run { programs: self, memories: &workspace.placed.memories, threads, timings };
        // SAFETY: the plan's checks have passed, each memory has the size that it says, and the preamble is skipped
        // only if it ran in this workspace on these very weights.
        unsafe { run.call(prepared, operands, skipped) }?;

        let status = prepared.status.as_ref().filter(|status| status.has_checks());
        if waits {
            // SAFETY: a leaf that the plan writes is borrowed mutably.
            unsafe { self.finish(workspace, status) }?;
        } else {
            self.leave_running(workspace, status, operands);
        }
        if keeps && !skips {
            kept.loaded = Some(prepared.loaded.clone());
        }
        binding.preamble_done = keeps;
        Ok(())
    }

    /// Brings back the operands that cannot stay on the device, and the status, with one wait.
    ///
    /// # Safety
    ///
    /// The destinations of the workspace's downloads may be written.
    unsafe fn finish(&self, workspace: &mut Workspace, status: Option<&Arc<Status>>) -> Result<()> {
        let (placed, mut words) = (&mut workspace.placed, Words::default());
        let leaves = placed.downloads.len();
        if status.is_some() {
            placed.downloads.push(Status::download(placed.memories.len() - 1, &mut words));
        }
        // SAFETY: the caller's promise, and `words` outlives the copy.
        let outcome = unsafe { self.gpu().finish(&placed.memories, &placed.downloads) };
        for download in &placed.downloads[..leaves] {
            // SAFETY: the caller's promise.
            self.device.received(download.dtype, unsafe { download.destination() });
        }
        outcome.map_err(|cause| self.device.failed(cause))?;
        let own = status.map_or(Ok(()), |status| status.report(words));
        workspace.wait().and(own)
    }

    /// Arranges for a failure of this call, or of one before it, to be reported by whatever next waits for it.
    fn leave_running(&self, workspace: &mut Workspace, status: Option<&Arc<Status>>, operands: Operands<'_>) {
        workspace.busy.get_or_insert_with(|| self.device.clone());
        if let Some(status) = status {
            workspace.unchecked.get_or_insert_default().insert(status);
        }
        if let Some(unchecked) = workspace.unchecked.as_ref().filter(|unchecked| !unchecked.is_empty()) {
            operands.written().for_each(|resident| replica::depend_on(resident, unchecked));
        }
    }
}

struct Run<'a> {
    programs: &'a Programs,
    memories: &'a [Memory],
    /// For the routines that the host runs.
    threads: usize,
    timings: Option<(&'a mut Timings, &'a mut Timed)>,
}

impl Run<'_> {
    /// Starts all steps but the first `skipped`.
    ///
    /// # Safety
    ///
    /// The memories are those that the layout asks for, and hold what the skipped steps leave.
    unsafe fn call(&mut self, prepared: &mut Prepared, operands: Operands<'_>, skipped: usize) -> Result<()> {
        let Prepared { loaded, layout, commands, whole, replay, status } = prepared;
        let (program, device) = (&loaded.schedule.program, &self.programs.device);
        if *whole != Some(skipped) {
            let mut in_pieces = false;
            *whole = None;
            commands.clear();
            let on_host = |launch: &Launch| match &loaded.schedule.kernels[launch.kernel as usize] {
                Kernel::OnHost(call) => Some(call),
                Kernel::Shader(_) | Kernel::Gemm(_) => None,
            };
            walk(&program.plan, &layout.sizes, skipped, &mut |step, cursor| {
                match step {
                    Visit::Inspect(step) if cursor.depth == 0 && is_early_check(&program.plan, step) => return Ok(()),
                    Visit::Launch(launch) if on_host(launch).is_some() => {}
                    Visit::Launch(launch) => {
                        commands.push(loaded, layout, launch, cursor).map_err(|cause| device.failed(cause))?;
                        if commands.len() < MAX_COMMANDS {
                            return Ok(());
                        }
                    }
                    Visit::Inspect(_) | Visit::Read(..) => {}
                }
                in_pieces = true;
                // SAFETY: the caller's promise.
                unsafe { self.start(loaded, commands, None) }?;
                commands.clear();
                // What follows a failed check is not worth looking at, and could keep a loop going for ever.
                let check = || status.as_ref().map_or(Ok(()), |status| status.check());
                let locate = |address: &Address| {
                    let place =
                        layout.place(&loaded.parts, address, layout.inspected(program, address, cursor), cursor);
                    (&self.memories[place.memory], place.offset.max(0) as usize)
                };
                match step {
                    Visit::Launch(launch) if let Some(call) = on_host(launch) => {
                        check()?;
                        // SAFETY: the caller's promise, and the launches before it have just been started.
                        unsafe { self.on_host(loaded, layout, call, (launch, cursor)) }
                    }
                    Visit::Launch(_) => Ok(()),
                    Visit::Inspect(step) => {
                        check()?;
                        operands.inspect(step, cursor, locate)
                    }
                    Visit::Read(address, number) => {
                        check()?;
                        let (memory, offset) = locate(address);
                        device.read_count(memory, offset).map(|found| *number = found)
                    }
                }
            })?;
            *whole = (!in_pieces).then_some(skipped);
        }
        // SAFETY: the caller's promise.
        unsafe { self.start(loaded, commands, whole.map(|_| replay)) }
    }

    /// # Safety
    ///
    /// As for [`Run::call`], and all earlier launches have been started.
    unsafe fn on_host(
        &mut self,
        loaded: &Loaded,
        layout: &Layout,
        call: &OnHost,
        (launch, cursor): (&Launch, &Cursor<'_>),
    ) -> Result<()> {
        let places = launch.buffers.iter().zip(&loaded.schedule.values[cursor.launch]).map(|(address, &value)| {
            let place = layout.place(&loaded.parts, address, value, cursor);
            (&self.memories[place.memory], place.offset.max(0) as usize)
        });
        let (places, started) = (places.collect::<Vec<_>>(), Instant::now());
        // SAFETY: the caller's promise.
        unsafe { host::run(&self.programs.device, call, (launch, cursor), &places, self.threads) }?;
        if let Some((timings, _)) = &mut self.timings {
            timings.add(cursor.launch, started.elapsed());
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Gpu::run`](super::Gpu::run).
    unsafe fn start(
        &mut self,
        loaded: &Loaded,
        commands: &Commands,
        replay: Option<&mut Option<Box<Opaque>>>,
    ) -> Result<()> {
        if commands.len() == 0 {
            return Ok(());
        }
        let (gpu, failed) = (self.programs.gpu(), |cause| self.programs.device.failed(cause));
        let batch = Batch { code: &*loaded.code, commands, memories: self.memories };
        let Some((timings, timed)) = &mut self.timings else {
            // SAFETY: the caller's promise.
            return unsafe { gpu.run(batch, replay) }.map_err(failed);
        };
        // SAFETY: the caller's promise.
        let times = unsafe { gpu.time(batch) }.map_err(failed)?;
        for (command, time) in commands.iter().zip(times) {
            timings.add(command.launch, time);
            timed.groups[command.launch] = command.groups;
        }
        Ok(())
    }
}
