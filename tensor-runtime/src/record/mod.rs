//! Define-by-run gradients. Each call on a tensor that needs a gradient is recorded as one step, whether it is a
//! single operator or a whole `tensor!` function, and is differentiated by the compiler like any other program.

mod backward;
mod capture;
mod history;
mod pullback;

use core::cell::Cell;
use core::marker::PhantomData;

pub(crate) use capture::around;
pub(crate) use history::History;
pub(crate) use pullback::Pullback;

use crate::element::Float;
use crate::error::{Result, error};
use crate::tensor::{AnyTensor, Tensor};

std::thread_local! {
    /// How many [`NoGrad`] guards this thread holds.
    static GUARDS: Cell<usize> = const { Cell::new(0) };
}

#[inline]
pub(crate) fn is_recording() -> bool {
    GUARDS.get() == 0
}

/// While it lives, this thread records nothing. It comes from [`no_grad`].
#[derive(Debug)]
#[must_use = "recording resumes as soon as the guard is dropped"]
pub struct NoGrad(PhantomData<*const ()>);

/// Turns recording off on this thread until the guard is dropped, as for evaluation or for updating weights.
pub fn no_grad() -> NoGrad {
    GUARDS.set(GUARDS.get() + 1);
    NoGrad(PhantomData)
}

impl Drop for NoGrad {
    fn drop(&mut self) {
        GUARDS.set(GUARDS.get() - 1);
    }
}

impl AnyTensor {
    /// Refuses a change in place that a recording would miss.
    #[inline]
    pub(crate) fn check_untracked(&self) -> Result<()> {
        match &self.history {
            Some(history) if !history.is_leaf() && is_recording() => Err(error!(
                Gradient,
                "a recorded result cannot be changed in place, as its gradient would be wrong: `detach` it first"
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn detached(&self) -> AnyTensor {
        let mut tensor = self.clone();
        tensor.history = None;
        tensor
    }

    /// Starts a new, empty gradient, unless this tensor already collects one.
    pub(crate) fn require_grad(&mut self) {
        if !self.history.as_ref().is_some_and(History::is_leaf) {
            self.history = Some(History::leaf());
        }
    }

    /// What [`Tensor::grad`] gives for this tensor.
    pub fn grad(&self) -> Option<Tensor<f32>> {
        self.history.as_ref()?.gradient()?.clone().map(Tensor::wrap)
    }

    pub(crate) fn clear_grad(&self) {
        drop(self.history.as_ref().and_then(History::gradient).and_then(|mut gradient| gradient.take()));
    }
}

impl<E: Float> Tensor<E> {
    /// Marks the tensor as one whose gradient is wanted. What is then computed from it is recorded.
    ///
    /// Its clones share its gradient. If it was itself a recorded result, gradients stop here.
    ///
    /// ```
    /// # use tensor_runtime::{Operators, Tensor};
    /// let x = Tensor::from([1.0f32, 2.0]).require_grad();
    /// (&x * &x).sum().backward()?;
    /// assert_eq!(x.grad().unwrap().as_slice(), [2.0, 4.0]);
    /// # Ok::<(), tensor_runtime::Error>(())
    /// ```
    #[must_use]
    pub fn require_grad(mut self) -> Self {
        self.any.require_grad();
        self
    }

    /// Whether it is marked by [`Tensor::require_grad`], or was recorded as computed from one that is.
    pub fn requires_grad(&self) -> bool {
        self.any.history.is_some()
    }

    /// Adds this scalar's gradient to that of each marked tensor that it was computed from.
    ///
    /// After an error no gradient has changed. The recording lasts until its results are dropped.
    pub fn backward(&self) -> Result<()> {
        if self.len() != 1 {
            return Err(error!(Gradient, "`backward` needs a scalar, but the shape is {:?}", self.shape()));
        }
        let unrecorded =
            || error!(Gradient, "nothing was recorded: call `require_grad` on an input, outside `no_grad`");
        backward::run(self.any.history.as_ref().ok_or_else(unrecorded)?, Tensor::<f32>::ones(self.shape()).into())
    }

    /// The sum of the gradients that have reached this marked tensor since it was last cleared. It is always `f32`.
    pub fn grad(&self) -> Option<Tensor<f32>> {
        self.any.grad()
    }

    /// Forgets the gradient.
    pub fn clear_grad(&self) {
        self.any.clear_grad();
    }
}
