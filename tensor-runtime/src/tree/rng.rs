//! The random generator that the language and the host share.

use core::fmt;

use tensor_abi::DType;
use tensor_kernels::math::hash;

use super::{Leaves, Tree};
use crate::schema::{Init, LeafSchema, Number, Schema};
use crate::tensor::{AnyTensor, or_panic};

/// A counter-based random generator: the language's `Rng`. It is a [`Tree`], so a checkpoint can hold it.
///
/// ```
/// # use tensor_runtime::Rng;
/// let mut rng = Rng::seed(7);
/// assert_eq!(rng.clone().below(100), rng.below(100));
/// ```
#[derive(PartialEq)]
pub struct Rng {
    seed: AnyTensor,
    counter: AnyTensor,
}

impl Rng {
    /// The same seed gives the same numbers.
    pub const fn seed(seed: u64) -> Rng {
        Rng::at(seed as i64, 0)
    }

    const fn at(seed: i64, counter: i64) -> Rng {
        Rng { seed: AnyTensor::word(seed), counter: AnyTensor::word(counter) }
    }

    fn state(&self) -> (i64, i64) {
        (self.seed.elements()[0], self.counter.elements()[0])
    }

    /// 64 random bits.
    pub fn bits(&mut self) -> u64 {
        let (seed, counter) = self.state();
        or_panic(self.counter.elements_mut())[0] = counter.wrapping_add(1);
        hash(seed, counter) as u64
    }

    /// A number in `0..bound`, as for choosing a batch.
    ///
    /// # Panics
    ///
    /// If `bound` is 0.
    #[track_caller]
    pub fn below(&mut self, bound: usize) -> usize {
        assert!(bound > 0, "there is no number below 0 to choose");
        ((u128::from(self.bits()) * bound as u128) >> 64) as usize
    }
}

impl Clone for Rng {
    fn clone(&self) -> Rng {
        let (seed, counter) = self.state();
        Rng::at(seed, counter)
    }
}

impl fmt::Debug for Rng {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seed, counter) = self.state();
        f.debug_struct("Rng").field("seed", &(seed as u64)).field("counter", &counter).finish()
    }
}

impl Leaves for Rng {
    fn empty() -> Rng {
        Rng::seed(0)
    }

    fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a AnyTensor)) {
        visit(&self.seed);
        visit(&self.counter);
    }

    fn visit_mut<'a>(&'a mut self, visit: &mut dyn FnMut(&'a mut AnyTensor)) {
        visit(&mut self.seed);
        visit(&mut self.counter);
    }
}

const fn scalar(path: &'static str, init: Init<Number>) -> LeafSchema {
    LeafSchema { path, dtype: DType::I64, shape: &[], trained: false, quantization: None, init }
}

impl Tree for Rng {
    const SCHEMA: &'static Schema = &Schema {
        name: "Rng",
        open_sizes: &[],
        leaves: &[scalar("seed", Init::Seed), scalar("counter", Init::Constant(Number::Value(0.0)))],
    };
}
