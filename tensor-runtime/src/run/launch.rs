//! Launching a plan's kernels on the CPU.

use core::mem::MaybeUninit;
use core::ptr::with_exposed_provenance_mut;

use tensor_abi::{Address, Attention, Base, Driver, Launch, MAX_ARGUMENTS, Product, Register, Resolve, Step, Task};
use tensor_kernels::product::Rounding;
use tensor_kernels::simd::Isa;
use tensor_kernels::team::Team;
use tensor_kernels::{attention, product};

use super::{Code, Cursor, Frame, Visit, probe, walk};
use crate::error::Result;

/// What an executor adds to a run. Launches are numbered as they stand in the plan, a loop's body counting once.
pub(crate) trait Observer {
    /// The right operand of a matmul in the routine's own layout, if it is constant.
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
        _rounding: Rounding,
        _team: &Team,
    ) -> Option<*const u8> {
        None
    }

    #[inline]
    fn launched(&mut self, _launch: usize) {}
}

impl Observer for () {}

pub(crate) struct Job<'a> {
    pub(crate) frame: &'a Frame<'a>,
    pub(crate) code: &'a dyn Code,
    pub(crate) memory: *mut u8,
    pub(crate) threads: usize,
    /// Whether matmuls and attention multiply in `bf16`.
    pub(crate) in_bf16: bool,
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
        let arguments = Arguments([MaybeUninit::uninit(); MAX_ARGUMENTS]);
        let mut launcher = Launcher {
            code: self.code,
            team: &team,
            shared,
            in_bf16: self.in_bf16,
            observer,
            arguments,
            still_valid_for: None,
        };
        walk(self.frame.plan, self.frame.sizes, skipped, &mut |step, cursor| {
            let mut operands = Operands { cursor, addresses: self.frame.addresses, workspace: self.memory };
            match step {
                // SAFETY: the plan's steps stay inside the memory that the caller has promised.
                Visit::Launch(launch) => unsafe { launcher.launch(launch, &mut operands) },
                // SAFETY: as above.
                Visit::Inspect(step) => unsafe {
                    probe::inspect(step, cursor, |tensor| Ok(operands.pointer(&tensor.data).cast_const()))?
                },
                // SAFETY: as above, and an earlier step has written an `i64` there.
                Visit::Read(address, number) => *number = unsafe { operands.pointer(address).cast::<i64>().read() },
            }
            Ok(())
        })
    }
}

/// Turns registers and addresses into numbers and pointers.
pub struct Operands<'a> {
    cursor: &'a Cursor<'a>,
    addresses: &'a [i64],
    workspace: *mut u8,
}

impl Resolve<Register, Address> for Operands<'_> {
    type Integer = isize;
    type Pointer = *mut u8;

    #[inline]
    fn integer(&mut self, &register: &Register) -> isize {
        // SAFETY: a plan's steps name only its own registers, and the frame holds them all.
        unsafe { *self.cursor.sizes.get_unchecked(register as usize) as isize }
    }

    #[inline(always)]
    fn pointer(&mut self, address: &Address) -> *mut u8 {
        let base = match address.base {
            Base::Leaf(leaf) => with_exposed_provenance_mut(self.addresses[leaf as usize] as usize),
            Base::Workspace => self.workspace,
        };
        base.wrapping_offset(self.cursor.offset(address) as isize)
    }
}

/// Runs one launch of attention. It is reached through [`Code`], so that a program without any is linked without it.
pub type Attend = unsafe fn(&Attention<Register, Address>, &mut Operands<'_>, bool, &Team);

/// # Safety
///
/// The operands are valid, and the team's scratch was sized for this launch.
pub(crate) unsafe fn attend(
    launch: &Attention<Register, Address>,
    operands: &mut Operands<'_>,
    in_bf16: bool,
    team: &Team,
) {
    let isa = Isa::detect();
    // SAFETY: the caller's promise.
    unsafe { attention::attention(&launch.resolve(operands), isa, Rounding::new(in_bf16, isa), team) }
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

struct Launcher<'a, O> {
    code: &'a dyn Code,
    team: &'a Team,
    shared: *mut u8,
    in_bf16: bool,
    observer: &'a mut O,
    /// Those of the last launch.
    arguments: Arguments,
    /// That launch, if its addresses are the same at every step. A loop of one launch then works them out once.
    still_valid_for: Option<usize>,
}

impl<O: Observer> Launcher<'_, O> {
    #[inline]
    fn resolve(&mut self, launch: &Launch, operands: &mut Operands<'_>) {
        let (buffers, sizes) =
            self.arguments.0[..launch.buffers.len() + launch.sizes.len()].split_at_mut(launch.buffers.len());
        let mut moves = false;
        for (word, address) in buffers.iter_mut().zip(launch.buffers.iter()) {
            word.write(operands.pointer(address).expose_provenance());
            moves |= !address.strides.is_empty();
        }
        for (word, register) in sizes.iter_mut().zip(launch.sizes.iter()) {
            word.write(operands.integer(register) as usize);
        }
        self.still_valid_for = (!moves).then_some(operands.cursor.launch);
    }

    #[inline]
    unsafe fn launch(&mut self, launch: &Launch, operands: &mut Operands<'_>) {
        let number = operands.cursor.launch;
        if self.still_valid_for != Some(number) {
            self.resolve(launch, operands);
        }
        let (code, kernel, team, arguments) = (self.code, launch.kernel as usize, self.team, &self.arguments);
        let task = |index, scratch| Task { scratch, index, rows: 0, column: 0, columns: 0, stride: 0 };
        // SAFETY: these are the kernel's arguments, and each driver below makes the tasks that it expects.
        let body = move |task: &Task| unsafe { code.body(kernel, arguments.start(), task) };
        match &launch.driver {
            Driver::Grid { tasks, work } => {
                let mut count = |register| operands.integer(register).max(0) as usize;
                team.run(count(tasks), count(work), |index, scratch| body(&task(index, scratch)));
            }
            Driver::Product(product) => {
                let resolved = product.resolve(operands);
                let epilogue = resolved.output.is_none().then_some(&body as &(dyn Fn(&Task) + Sync));
                let isa = Isa::detect();
                let rounding = Rounding::new(self.in_bf16, isa);
                // SAFETY: the operands are valid, and the scratch was sized for this matmul.
                unsafe {
                    let prepared = self.observer.prepared(number, product, &resolved, rounding, team);
                    product::product(&resolved, isa, rounding, team, self.shared, prepared, epilogue);
                }
            }
            Driver::Attention(attention) => {
                let attend = code.attention().expect("the code of a plan with attention has the routine");
                // SAFETY: as above.
                unsafe { attend(attention, operands, self.in_bf16, team) }
            }
            _ => unreachable!(),
        }
        if launch.finish {
            // SAFETY: these are the kernel's arguments, and all its tasks are done.
            unsafe { code.finish(kernel, arguments.start(), &task(0, team.scratch())) };
        }
        self.observer.launched(number);
    }
}
