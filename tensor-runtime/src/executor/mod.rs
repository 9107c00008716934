//! The executor: the memory, threads and backend of a series of calls.

#[cfg(feature = "eager")]
mod code;
#[cfg(feature = "eager")]
mod named;

use core::cell::RefCell;
use core::fmt;
use std::sync::OnceLock;
#[cfg(feature = "eager")]
use std::sync::{Arc, Weak};
use std::vec::Vec;

use tensor_abi::Plan;

use crate::backends::Backend;
#[cfg(feature = "device")]
use crate::backends::device::{self, Device};
use crate::call::{Call, Execute, Site};
use crate::element::sealed::Sealed;
use crate::error::{Error, Result};
use crate::function::Function;
#[cfg(feature = "eager")]
use crate::function::{Checks, Compiled, Engine, Format, Pass, Precision, Shown, Stage, Variant, gpu_of};
use crate::run::{Binding, Code, Frame, Resources, Session, State};
use crate::tensor::AnyTensor;
use crate::tree::Leaves;

/// How many functions an executor remembers the layout of.
const MAX_SLOTS: usize = 1024;
/// How many it finds without a search.
const HINTS: usize = 256;

/// What an executor remembers of one function.
struct Slot {
    words: Vec<i64>,
    state: State,
    binding: Binding,
    /// Whether it multiplies in `bf16` on the CPU, where one program serves every precision.
    in_bf16: bool,
    #[cfg(feature = "device")]
    gpu: device::Instance,
    /// `None` for emitted code. It is weak so that dropping the function frees the code.
    #[cfg(feature = "eager")]
    compiled: Option<Weak<Compiled>>,
}

/// Owns the workspace and chooses the backend and the threads for the calls made on it.
///
/// Once it has seen a function's largest shapes, a call allocates no tensor memory, and on one thread nothing at all.
/// Give each thread its own executor; they can all share one model.
///
/// ```
/// # use tensor_runtime::{Backend, Executor};
/// let executor = Executor::new().backend(Backend::Eager).threads(1);
/// ```
#[derive(Default)]
pub struct Executor {
    backend: Option<Backend>,
    #[cfg(feature = "eager")]
    disabled: Vec<Pass>,
    #[cfg(feature = "eager")]
    checks: Checks,
    #[cfg(feature = "eager")]
    precision: Option<Precision>,
    #[cfg(feature = "device")]
    device: Option<Device>,
    #[cfg(feature = "device")]
    pub(crate) device_workspace: device::Workspace,
    /// The id of each slot's function.
    ids: Vec<usize>,
    slots: Vec<Slot>,
    /// By a function's id, modulo their number, the slot in which it was last found.
    hints: Vec<usize>,
    last: usize,
    evictions: usize,
    /// Keeps the code of the last call alive.
    #[cfg(feature = "eager")]
    running: Option<Arc<Compiled>>,
    pub(crate) resources: Resources,
}

impl Executor {
    /// An executor with the default backend and every thread of the current rayon pool. It has no memory yet.
    pub fn new() -> Executor {
        Executor::default()
    }

    /// Chooses the backend.
    ///
    /// The default is the one that the variable `TENSOR_BACKEND` names; or else `aot` for a function whose kernels the
    /// macro emitted, and for any other `jit` if that feature is on and `eager` if not.
    #[must_use]
    pub fn backend(mut self, backend: Backend) -> Executor {
        self.backend = Some(backend);
        #[cfg(feature = "device")]
        self.device.take();
        self.forgetting()
    }

    /// Runs every function on this device, whatever drives it.
    #[cfg(feature = "device")]
    #[must_use]
    pub fn device(mut self, device: Device) -> Executor {
        self.device = Some(device);
        self.forgetting()
    }

    /// Uses at most this many threads, the caller's included; 0 stands for all of the current rayon pool.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Executor {
        self.resources.threads = threads;
        self
    }

    /// Switches an optimisation off, to narrow down a wrong result. Functions are then compiled at run time.
    #[cfg(feature = "eager")]
    #[must_use]
    pub fn without(mut self, pass: Pass) -> Executor {
        self.disabled.push(pass);
        self.forgetting()
    }

    /// Runs unfused, and returns an error at the first NaN or infinity, which says how it came about: the source
    /// line, the operator and its operands, the iteration of each loop, and whether it is in the backward pass.
    #[cfg(feature = "eager")]
    #[must_use]
    pub fn check_finite(mut self, check: bool) -> Executor {
        self.checks.finite = check;
        self.forgetting()
    }

    /// Like [`Executor::check_finite`], but lets infinities pass, for a program that computes with them on purpose.
    #[cfg(feature = "eager")]
    #[must_use]
    pub fn check_nan(mut self, check: bool) -> Executor {
        self.checks.nan = check;
        self.forgetting()
    }

    /// Chooses how exactly matmul, convolution and attention multiply, whatever a function's own `#[precision]` says.
    #[cfg(feature = "eager")]
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Executor {
        self.precision = Some(precision);
        self.forgetting()
    }

    /// Lets a call on a GPU return as soon as it is launched, so that the host can prepare the next meanwhile.
    ///
    /// Reading a result waits for it. So does a call that returns a plain number, or writes to a view or an array. An
    /// index that the device finds out of range is reported by the next such call, by [`Executor::wait`], or by
    /// reading a tensor that was written since, which can only panic with it. Until then, that function leaves its
    /// `&mut` arguments as they are. Other backends always wait.
    #[must_use]
    #[cfg_attr(not(feature = "device"), allow(unused_mut, unused_variables))]
    pub fn asynchronous(mut self, asynchronous: bool) -> Executor {
        #[cfg(feature = "device")]
        {
            self.device_workspace.asynchronous = asynchronous;
        }
        self
    }

    /// Waits for every [asynchronous](Executor::asynchronous) call, and returns the error of one that has failed.
    pub fn wait(&mut self) -> Result<()> {
        #[cfg(feature = "device")]
        self.device_workspace.wait()?;
        Ok(())
    }

    fn forgetting(mut self) -> Executor {
        self.ids.clear();
        self.slots.clear();
        self
    }

    /// Makes this the executor of this thread's plain calls, and returns the one that was.
    pub fn make_default(self) -> Executor {
        with_default(|executor| core::mem::replace(executor, self))
    }

    /// Binds a model, so that whatever depends on its weights alone, such as packing them, is done once.
    ///
    /// The executor shares the model's memory and copies none of it, so the model may be borrowed or owned, and may be
    /// used on other threads. The binding cannot go stale: writing to a shared leaf copies it, and the model then runs
    /// as if it were not bound. Several models can be bound at once.
    pub fn bind(&mut self, model: &impl Leaves) {
        model.visit(&mut |leaf| self.bind_tensor(leaf));
    }

    /// Binds one leaf of a model, as [`Executor::bind`] does for all of them.
    pub fn bind_tensor(&mut self, leaf: &AnyTensor) {
        self.resources.bound.insert(leaf);
    }

    /// Releases every bound model and all that was computed from them.
    pub fn unbind(&mut self) {
        self.resources.bound = Default::default();
        for slot in &mut self.slots {
            slot.binding = Binding::default();
            #[cfg(feature = "device")]
            slot.gpu.unbind();
        }
    }

    /// Compiles a function for this executor now, so that its first call does not have to.
    ///
    /// A GPU's kernels depend on the sizes, so there that takes a function whose sizes are all fixed or specialised.
    pub fn prepare(&mut self, function: &Function) -> Result<()> {
        self.begin(function).map(drop)
    }

    /// The bytes of workspace that the last call needed, without the threads' scratch.
    pub fn workspace_bytes(&self) -> usize {
        self.slots.get(self.last).map_or(0, |slot| slot.state.needs.workspace)
    }

    /// A stage of a function as this executor's backend and switches make it.
    #[cfg(feature = "eager")]
    pub fn dump(&self, function: &Function, stage: Stage, format: Format) -> Result<std::string::String> {
        self.dump_at(function, stage, format, &[])
    }

    /// Like [`Executor::dump`], with shapes, costs and memory for these values of symbolic sizes. The kernels and their
    /// numbers stay those that a call runs and that a profile names; [`Function::specialize`] compiles others.
    #[cfg(feature = "eager")]
    pub fn dump_at(
        &self,
        function: &Function,
        stage: Stage,
        format: Format,
        sizes: &[(&str, usize)],
    ) -> Result<std::string::String> {
        // That checks the names and the values, and compiles nothing.
        function.specialize(sizes)?;
        let sizes = sizes.iter().map(|&(name, size)| (name, size as i64)).collect();
        let backend = gpu_of(stage).or(self.backend).unwrap_or(Backend::Aot);
        let mut variant = Variant::new(backend, &self.disabled, self.checks);
        if backend.is_gpu() {
            variant.options.precision = self.precision_for(function)?;
        }
        let shown = Shown { sizes, measured: Vec::new() };
        function.dump_program(&variant, function.program(&variant)?, (stage, format), shown)
    }

    /// The backend that `function` runs on.
    pub(crate) fn backend_for(&self, function: &Function) -> Result<Backend> {
        static CHOSEN: OnceLock<Result<Option<Backend>>> = OnceLock::new();
        let chosen = CHOSEN.get_or_init(|| {
            let name = std::env::var_os("TENSOR_BACKEND").filter(|name| !name.is_empty());
            let backend = name.map(|name| name.to_string_lossy().parse::<Backend>()).transpose();
            backend.map_err(|error| Error::new(error.kind(), format_args!("TENSOR_BACKEND: {error}")))
        });
        if let Some(backend) = self.backend {
            return Ok(backend);
        }
        #[cfg(feature = "eager")]
        let emitted = function.is_emitted() && self.disabled.is_empty() && !self.checks.any();
        #[cfg(not(feature = "eager"))]
        let emitted = function.is_emitted();
        Ok(match chosen.clone()? {
            None | Some(Backend::Aot) if emitted => Backend::Aot,
            None | Some(Backend::Aot) => Backend::AT_RUN_TIME,
            Some(backend) => backend,
        })
    }

    fn is_in_bf16(&self, function: &Function) -> Result<bool> {
        #[cfg(feature = "eager")]
        match self.precision {
            Some(precision) => return Ok(precision == Precision::Bf16),
            None if !function.is_emitted() => return Ok(self.precision_for(function)? == Precision::Bf16),
            None => {}
        }
        Ok(function.in_bf16)
    }

    #[cfg(feature = "eager")]
    fn precision_for(&self, function: &Function) -> Result<Precision> {
        Ok(self.precision.or(function.elaborated()?.function.precision).unwrap_or_default())
    }

    #[cfg(feature = "eager")]
    pub(crate) fn variant_for(&self, function: &Function) -> Result<Variant> {
        let variant = |backend| Variant::new(backend, &self.disabled, self.checks);
        if let Some(backend) = function.definition.backend {
            // An operator is one step however many primitives define it, so it is fused even on the interpreter.
            return Ok(Variant { backend, ..variant(Backend::Jit) });
        }
        #[cfg(feature = "device")]
        if let Some(device) = &self.device {
            return Ok(variant(Backend::Jit).on(device.clone(), self.precision_for(function)?));
        }
        let backend = self.backend_for(function)?;
        #[cfg(feature = "device")]
        if backend.is_gpu() {
            return Ok(variant(backend).on(Device::open(backend)?, self.precision_for(function)?));
        }
        Ok(variant(backend))
    }

    /// Finds the function's slot, and holds on to its code.
    #[inline]
    fn find(&mut self, id: usize) -> Option<usize> {
        let at = match self.ids.get(self.last) {
            Some(&last) if last == id => return Some(self.last),
            _ => {
                let hinted = self.hints.get(id % HINTS).copied().filter(|&at| self.ids.get(at) == Some(&id));
                hinted.or_else(|| self.ids.iter().position(|&other| other == id))?
            }
        };
        self.hints[id % HINTS] = at;
        #[cfg(feature = "eager")]
        {
            self.running = match &self.slots[at].compiled {
                Some(compiled) => Some(compiled.upgrade()?),
                None => None,
            };
        }
        Some(at)
    }

    #[cold]
    fn add(&mut self, function: &Function) -> Result<usize> {
        #[cfg(feature = "eager")]
        let compiled = function.compiled(&self.variant_for(function)?)?;
        #[cfg(feature = "eager")]
        let plan: &Plan = match &compiled {
            Some(compiled) => compiled.plan(),
            None => function.emitted_code()?.plan,
        };
        #[cfg(not(feature = "eager"))]
        let plan: &Plan = match self.backend_for(function)? {
            Backend::Aot => function.emitted_code()?.plan,
            backend => return Err(backend.disabled()),
        };
        let slot = Slot {
            words: std::vec![0; Frame::words(plan)],
            state: State::default(),
            binding: Binding::default(),
            in_bf16: self.is_in_bf16(function)?,
            #[cfg(feature = "device")]
            gpu: Default::default(),
            #[cfg(feature = "eager")]
            compiled: compiled.as_ref().map(Arc::downgrade),
        };
        #[cfg(feature = "eager")]
        let vacant = {
            self.running = compiled;
            self.slots.iter().position(|slot| slot.compiled.as_ref().is_some_and(|code| code.strong_count() == 0))
        };
        #[cfg(not(feature = "eager"))]
        let vacant = None;
        self.hints.resize(HINTS, 0);
        let id = function.id();
        let at = match self.ids.iter().position(|&other| other == id).or(vacant) {
            Some(at) => at,
            None if self.slots.len() < MAX_SLOTS => {
                self.ids.push(id);
                self.slots.push(slot);
                return Ok(self.slots.len() - 1);
            }
            None => {
                self.evictions += 1;
                self.evictions % MAX_SLOTS
            }
        };
        (self.ids[at], self.slots[at]) = (id, slot);
        Ok(at)
    }
}

impl Sealed for Executor {}

impl Execute for Executor {
    fn begin<'a>(&'a mut self, function: &'a Function) -> Result<Call<'a>> {
        self.last = match self.find(function.id()) {
            Some(at) => at,
            None => self.add(function)?,
        };
        let slot = &mut self.slots[self.last];
        let Slot { words, state, binding, in_bf16, .. } = slot;
        let emitted = || function.emitted_code().map(|emitted| (emitted.plan, emitted as &dyn Code));
        #[cfg(feature = "eager")]
        let (plan, code) = match self.running.as_deref() {
            Some(Compiled { code: Engine::Host(program, code), .. }) => (&program.plan, &**code),
            #[cfg(feature = "device")]
            Some(Compiled { code: Engine::Device(code), .. }) => {
                let session = device::Session {
                    code,
                    workspace: &mut self.device_workspace,
                    instance: &mut slot.gpu,
                    binding,
                    resources: &mut self.resources,
                    function: self.ids[self.last],
                };
                return Ok(Call::new(function, Frame::new(code.plan(), words, state), Site::Device(session)));
            }
            None => emitted()?,
        };
        #[cfg(not(feature = "eager"))]
        let (plan, code) = emitted()?;
        let session =
            Session { resources: &mut self.resources, binding, function: self.ids[self.last], in_bf16: *in_bf16 };
        Ok(Call::new(function, Frame::new(plan, words, state), Site::Executor(session, code)))
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Executor");
        fields.field("backend", &self.backend).field("threads", &self.resources.threads).finish_non_exhaustive()
    }
}

/// Lends this thread's default executor; or a new one, if that is in use further up the stack or already destroyed.
#[inline]
pub fn with_default<R>(call: impl FnOnce(&mut Executor) -> R) -> R {
    std::thread_local! {
        static DEFAULT: RefCell<Executor> = RefCell::default();
    }
    let mut call = Some(call);
    let mut run = |executor: &mut Executor| call.take().expect("it runs once")(executor);
    match DEFAULT.try_with(|default| default.try_borrow_mut().map(|mut executor| run(&mut executor)).ok()) {
        Ok(Some(result)) => result,
        _ => run(&mut Executor::new()),
    }
}
