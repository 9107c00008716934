//! What an executor keeps from call to call because a model's weights cannot have changed.
//!
//! It holds a clone of each bound leaf. That memory can then be neither freed nor written, as a write copies a shared
//! tensor first. So an operand at the address of a bound leaf holds what it held in the last call.

use std::collections::BTreeMap;
use std::vec::Vec;

use tensor_abi::{Address, Axis, Base, Product};
use tensor_kernels::product::{self, Rounding};
use tensor_kernels::simd::Isa;
use tensor_kernels::team::Team;

use super::session::Memory;
use super::{Frame, launches};
use crate::tensor::AnyTensor;
use crate::tensor::buffer::Buffer;

/// The bound leaves by address.
#[derive(Default)]
pub(crate) struct Bound(BTreeMap<i64, AnyTensor>);

impl Bound {
    pub(crate) fn insert(&mut self, leaf: &AnyTensor) {
        // An empty tensor's address may also be that of its neighbour, which is not bound.
        if leaf.is_pinned() && !leaf.is_empty() {
            self.0.entry(leaf.address().addr() as i64).or_insert_with(|| leaf.clone());
        }
    }

    fn covers(&self, address: i64, bytes: usize) -> bool {
        self.0.get(&address).is_some_and(|leaf| leaf.len() * leaf.dtype().size() >= bytes)
    }
}

/// What one function has computed from bound leaves.
#[derive(Default)]
pub(crate) struct Binding {
    pub(super) packs: Packs,
    pub(super) memory: Memory,
    pub(crate) preamble_done: bool,
}

impl Binding {
    /// Forgets all that was computed from other weights than this call's, and says whether every bindable leaf is bound.
    #[inline]
    pub(crate) fn refresh(&mut self, bound: &Bound, frame: &mut Frame<'_>) -> bool {
        !bound.0.is_empty() && self.compare(bound, frame)
    }

    fn compare(&mut self, bound: &Bound, frame: &mut Frame<'_>) -> bool {
        let (plan, held) = (frame.plan, &mut self.packs.held);
        let reshaped = core::mem::take(&mut frame.state.model_reshaped) || held.len() != plan.leaves.len();
        if reshaped {
            held.clear();
            held.resize(plan.leaves.len(), 0);
            self.packs.preamble_launches = launches(&plan.steps[..plan.preamble as usize]);
        }
        let (mut whole, mut stale) = (true, reshaped);
        for ((leaf, &address), held) in plan.leaves.iter().zip(&*frame.addresses).zip(held) {
            if leaf.bindable && *held != address {
                let bytes = frame.shape(leaf).fold(leaf.dtype.size(), usize::saturating_mul);
                let now = if bound.covers(address, bytes) { address } else { 0 };
                stale |= core::mem::replace(held, now) != now;
                whole &= now != 0 || bytes == 0;
            }
        }
        if stale {
            self.packs.packs.clear();
            self.preamble_done = false;
        }
        whole
    }
}

/// The bytes of a prepared right operand, which tell its layout, and the address and axes of the original.
type Key = (usize, usize, [Axis<isize>; 3]);

#[derive(Default)]
pub(super) struct Packs {
    /// For each leaf, its address if it is bound, and otherwise 0.
    held: Vec<i64>,
    preamble_launches: usize,
    /// By launch.
    packs: Vec<(Option<Key>, Option<Buffer>)>,
}

impl Packs {
    #[inline]
    pub(super) fn is_constant(&self, launch: usize, operand: &Address, frame: &Frame<'_>, preamble_bytes: i64) -> bool {
        let size = |register: u32| frame.sizes[register as usize];
        let constant = match operand.base {
            Base::Leaf(leaf) => self.held.get(leaf as usize).is_some_and(|&address| address != 0),
            Base::Workspace => size(operand.offset) < preamble_bytes,
        };
        constant && launch >= self.preamble_launches && operand.strides.iter().all(|&stride| size(stride) == 0)
    }

    /// # Safety
    ///
    /// The matmul's operands are valid, the team has its scratch, and its right operand is constant.
    #[inline]
    pub(super) unsafe fn prepared(
        &mut self,
        launch: usize,
        p: &Product<isize, *mut u8>,
        rounding: Rounding,
        team: &Team,
    ) -> Option<*const u8> {
        let bytes = product::prepared_bytes(p, Isa::detect(), rounding);
        if bytes == 0 {
            return None;
        }
        if self.packs.len() <= launch {
            self.packs.resize_with(launch + 1, Default::default);
        }
        let (packed_for, buffer) = &mut self.packs[launch];
        let key = (bytes, p.right.data.addr(), [p.right.batch, p.right.rows, p.right.columns]);
        if *packed_for != Some(key) {
            // Without memory for it, the matmul packs as it goes.
            *buffer = buffer.take().filter(|buffer| buffer.capacity() >= bytes).or_else(|| Buffer::zeroed(bytes).ok());
            if let Some(buffer) = buffer {
                // SAFETY: the caller's promise, and the buffer is aligned and large enough.
                unsafe { product::prepare(p, Isa::detect(), rounding, team, buffer.start()) };
            }
            *packed_for = Some(key);
        }
        buffer.as_ref().map(|buffer| buffer.start().cast_const())
    }
}
