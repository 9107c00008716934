//! Reductions and prefix sums across the threads of a workgroup. Their order is fixed, so results repeat bit for bit.

use tensor_abi::DType;

use super::memory::through_words;
use super::{Builder, map};
use crate::gpu::form::{Expr, Stmt, Type, WARP};
use crate::graph::ReduceOp;

/// The most values that a thread reads from shared memory in one round of a reduction: three bits of its number.
const ROUND_BITS: usize = 3;

/// The shared memory that one round may take: half of the least that any device has.
const ROUND_BYTES: i64 = 8 << 10;

/// One thread's share of a reduction.
#[derive(Clone)]
pub struct Partial {
    pub op: ReduceOp,
    pub dtype: DType,
    pub value: Expr,
}

impl Partial {
    pub fn joined(&self, other: &Expr) -> Expr {
        map(self.op.combine(), self.dtype, &[&self.value, other])
    }
}

/// The bits of a thread's number that tell apart `count` threads, `stride` apart. Both are powers of two.
pub fn thread_bits(count: i64, stride: i64) -> i64 {
    (count - 1) * stride
}

impl Builder<'_> {
    /// Combines each of `partials` over the threads whose numbers differ only in `bits`, and gives all of them the
    /// results. The whole workgroup must take part.
    pub fn reduce(&mut self, mut partials: Vec<Partial>, bits: i64) -> Vec<Expr> {
        let masks = (0..i64::BITS).map(|bit| 1 << bit).filter(|mask| bits & mask != 0);
        let (near, far): (Vec<i64>, Vec<i64>) =
            masks.partition(|&mask| mask < WARP && self.context.hardware.has_shuffles());
        for partial in &mut partials {
            partial.value = self.name(partial.value.clone());
        }
        for mask in near {
            for partial in &mut partials {
                let other = through_words(&partial.value, partial.dtype, |value| {
                    let result = self.fresh(Type::U32);
                    self.push(Stmt::Shuffle { result, value, mask });
                    result.into()
                });
                partial.value = self.name(partial.joined(&other));
            }
        }
        let widest = partials.iter().map(|partial| partial.dtype.size().max(4) as i64).max().unwrap_or(4);
        for masks in far.chunks(ROUND_BITS) {
            for batch in partials.chunks_mut((ROUND_BYTES / (widest * self.threads)).max(1) as usize) {
                self.with_shared(|this| this.round_in_shared(batch, masks));
            }
        }
        partials.into_iter().map(|partial| partial.value).collect()
    }

    fn round_in_shared(&mut self, partials: &mut [Partial], masks: &[i64]) {
        self.barrier();
        let mut arrays = Vec::new();
        for partial in partials.iter() {
            // WGSL cannot store a single byte of shared memory.
            let array = self.shared(
                if matches!(partial.dtype, DType::I8 | DType::U8) { DType::I32 } else { partial.dtype },
                self.threads,
            );
            self.store(array, &self.thread(), &partial.value);
            arrays.push(array);
        }
        self.barrier();
        let first = self.name(self.thread() & !masks.iter().sum::<i64>());
        let offsets = masks.iter().fold(vec![0], |offsets, mask| {
            offsets.iter().copied().chain(offsets.iter().map(|offset| offset + mask)).collect()
        });
        for (partial, array) in partials.iter_mut().zip(arrays) {
            partial.value = self.load(array, &first);
            for &offset in &offsets[1..] {
                let other = self.load(array, &(&first + offset));
                partial.value = self.name(partial.joined(&other));
            }
        }
    }

    /// The sum of the index `value` over the threads before this one, and over all of them.
    pub fn count_before(&mut self, value: &Expr) -> (Expr, Expr) {
        // Two levels of sixteen take three barriers, where doubling the distance would take sixteen.
        const FAN: i64 = 16;
        assert!(self.threads <= FAN * FAN && self.threads % FAN == 0);
        self.with_shared(|this| {
            let (own, fans) = (this.shared(DType::I32, this.threads), this.shared(DType::I32, FAN));
            let sums = |this: &mut Self, array, first: Expr, count: i64, position: Expr| {
                let values = this.load_run(array, &first, count, &true.into());
                let before = values.iter().zip(0..).map(|(x, at)| Expr::from(at).less(&position).select(x, 0));
                let before = before.fold(Expr::from(0), |sum, x| sum + x);
                (this.name(before), this.name(values.iter().fold(Expr::from(0), |sum, x| sum + x)))
            };
            let (fan, position) = (this.name(this.thread() / FAN), this.name(this.thread() % FAN));
            this.barrier();
            this.store(own, &this.thread(), value);
            this.barrier();
            let (near, total) = sums(this, own, &fan * FAN, FAN, position.clone());
            this.when(&position.equals(0), |this| this.store(fans, &fan, &total));
            this.barrier();
            let (far, total) = sums(this, fans, 0.into(), this.threads / FAN, fan);
            (this.name(near + far), total)
        })
    }
}
