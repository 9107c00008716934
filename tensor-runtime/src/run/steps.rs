//! Launching a plan's steps in order.

use core::mem::MaybeUninit;
use core::ptr::with_exposed_provenance_mut;

use tensor_abi::{
    Address, Attention, Base, Driver, Launch, MAX_ARGUMENTS, MAX_LOOP_DEPTH, Product, Register, Resolve, Step, Task,
};
use tensor_kernels::simd::Isa;
use tensor_kernels::team::Team;
use tensor_kernels::{attention, product};

use super::{Code, Frame, probe};
use crate::error::Result;

/// What an executor adds to a run. Launches are numbered as they stand in the plan, a loop's body counting once.
pub(crate) trait Observer {
    /// The right operand of a product in the routine's own layout, if it is constant.
    ///
    /// # Safety
    ///
    /// `resolved` is `product` as it is about to be launched.
    #[inline]
    unsafe fn prepared(
        &mut self,
        _launch: usize,
        _product: &Product<Register, Address>,
        _resolved: &Product<isize, *mut u8>,
        _team: &Team,
    ) -> Option<*const u8> {
        None
    }

    #[inline]
    fn launched(&mut self, _launch: usize) {}
}

impl Observer for () {}

/// How many launches stand in `steps`.
pub(crate) fn launches(steps: &[Step]) -> usize {
    let count = |step: &Step| match step {
        Step::Launch(_) => 1,
        Step::Inspect(_) => 0,
        Step::Repeat { body, .. } => launches(body),
    };
    steps.iter().map(count).sum()
}

pub(crate) struct Job<'a> {
    pub(crate) frame: &'a Frame<'a>,
    pub(crate) code: &'a dyn Code,
    pub(crate) memory: *mut u8,
    pub(crate) threads: usize,
}

impl Job<'_> {
    /// Runs all steps but the first `skipped`.
    ///
    /// # Safety
    ///
    /// The frame is laid out and its addresses are valid. `memory` is aligned, has the bytes that the frame needs for
    /// these threads, and holds what the skipped steps leave.
    pub(crate) unsafe fn run(&self, skipped: usize, observer: &mut impl Observer) -> Result<()> {
        let needs = self.frame.state.needs;
        let shared = self.memory.wrapping_add(needs.workspace);
        // SAFETY: the threads' scratch is the last part of the memory.
        let team = unsafe { Team::new(self.threads, shared.wrapping_add(needs.shared), needs.per_thread) };
        let (sizes, addresses) = (&*self.frame.sizes, &*self.frame.addresses);
        let operands = Operands { sizes, addresses, workspace: self.memory, counters: [0; MAX_LOOP_DEPTH] };
        let (before, steps) = self.frame.plan.steps.split_at(skipped);
        let mut run = Run { operands, code: self.code, team: &team, shared, launch: launches(before), observer };
        // SAFETY: the caller's promise.
        unsafe { run.steps(steps, 0) }
    }
}

/// Turns registers and addresses into numbers and pointers.
pub struct Operands<'a> {
    sizes: &'a [i64],
    addresses: &'a [i64],
    workspace: *mut u8,
    counters: [isize; MAX_LOOP_DEPTH],
}

impl Resolve<Register, Address> for Operands<'_> {
    type Integer = isize;
    type Pointer = *mut u8;

    #[inline]
    fn integer(&mut self, &register: &Register) -> isize {
        // SAFETY: a plan's steps name only its own registers, and the frame holds them all.
        unsafe { *self.sizes.get_unchecked(register as usize) as isize }
    }

    #[inline(always)]
    fn pointer(&mut self, address: &Address) -> *mut u8 {
        let mut pointer = match address.base {
            Base::Leaf(leaf) => with_exposed_provenance_mut(self.addresses[leaf as usize] as usize),
            Base::Workspace => self.workspace,
        };
        for (depth, stride) in address.strides.iter().enumerate() {
            pointer = pointer.wrapping_offset(self.integer(stride).wrapping_mul(self.counters[depth]));
        }
        pointer.wrapping_offset(self.integer(&address.offset))
    }
}

/// Runs one launch of attention. It is reached through [`Code`], so that a program without any is linked without it.
pub type Attend = unsafe fn(&Attention<Register, Address>, &mut Operands<'_>, &Team);

/// # Safety
///
/// The operands are valid, and the team's scratch was sized for this launch.
pub(crate) unsafe fn attend(launch: &Attention<Register, Address>, operands: &mut Operands<'_>, team: &Team) {
    // SAFETY: the caller's promise.
    unsafe { attention::attention(&launch.resolve(operands), Isa::detect(), team) }
}

pub(crate) const fn has_attention(mut steps: &[Step]) -> bool {
    while let [step, rest @ ..] = steps {
        match step {
            Step::Launch(Launch { driver: Driver::Attention(_), .. }) => return true,
            Step::Repeat { body, .. } if has_attention(body.as_slice()) => return true,
            _ => steps = rest,
        }
    }
    false
}

/// A launch's words, which its tasks only read.
struct Arguments([MaybeUninit<usize>; MAX_ARGUMENTS]);

impl Arguments {
    fn start(&self) -> *const usize {
        self.0.as_ptr().cast()
    }
}

struct Run<'a, O> {
    operands: Operands<'a>,
    code: &'a dyn Code,
    team: &'a Team,
    shared: *mut u8,
    launch: usize,
    observer: &'a mut O,
}

impl<O: Observer> Run<'_, O> {
    unsafe fn steps(&mut self, steps: &[Step], depth: usize) -> Result<()> {
        for step in steps {
            match step {
                Step::Launch(launch) => {
                    // SAFETY: the plan's steps stay inside the memory that `Job::run` was promised.
                    unsafe { self.launch(launch) };
                    self.observer.launched(self.launch);
                    self.launch += 1;
                }
                // SAFETY: as above.
                Step::Inspect(inspect) => unsafe {
                    probe::inspect(inspect, self.operands.sizes, self.operands.pointer(&inspect.data))?
                },
                Step::Repeat { count, body } => {
                    let first = self.launch;
                    for counter in 0..self.operands.integer(count) {
                        (self.operands.counters[depth], self.launch) = (counter, first);
                        // SAFETY: as above.
                        unsafe { self.steps(body, depth + 1)? };
                    }
                    self.launch = first + launches(body);
                }
            }
        }
        Ok(())
    }

    #[inline]
    unsafe fn launch(&mut self, launch: &Launch) {
        let mut arguments = Arguments([MaybeUninit::uninit(); MAX_ARGUMENTS]);
        let (buffers, sizes) =
            arguments.0[..launch.buffers.len() + launch.sizes.len()].split_at_mut(launch.buffers.len());
        for (word, address) in buffers.iter_mut().zip(launch.buffers.iter()) {
            word.write(self.operands.pointer(address).expose_provenance());
        }
        for (word, register) in sizes.iter_mut().zip(launch.sizes.iter()) {
            word.write(self.operands.integer(register) as usize);
        }
        let (code, kernel, team, arguments) = (self.code, launch.kernel as usize, self.team, &arguments);
        let task = |index, scratch| Task { scratch, index, rows: 0, column: 0, columns: 0, stride: 0 };
        // SAFETY: these are the kernel's arguments, and each driver below makes the tasks that it expects.
        let body = move |task: &Task| unsafe { code.body(kernel, arguments.start(), task) };
        match &launch.driver {
            Driver::Grid { tasks, work } => {
                let mut count = |register| self.operands.integer(register).max(0) as usize;
                team.run(count(tasks), count(work), |index, scratch| body(&task(index, scratch)));
            }
            Driver::Product(product) => {
                let resolved = product.resolve(&mut self.operands);
                let epilogue = resolved.output.is_none().then_some(&body as &(dyn Fn(&Task) + Sync));
                // SAFETY: the operands are valid, and the scratch was sized for this product.
                unsafe {
                    let prepared = self.observer.prepared(self.launch, product, &resolved, team);
                    product::product(&resolved, Isa::detect(), team, self.shared, prepared, epilogue);
                }
            }
            Driver::Attention(attention) => {
                let attend = code.attention().expect("the code of a plan with attention has the routine");
                // SAFETY: as above.
                unsafe { attend(attention, &mut self.operands, team) }
            }
            _ => unreachable!(),
        }
        if launch.finish {
            // SAFETY: these are the kernel's arguments, and all its tasks are done.
            unsafe { code.finish(kernel, arguments.start(), &task(0, team.scratch())) };
        }
    }
}
