//! What a tensor carries for define-by-run gradients. The call that computed it is opaque here.

use core::any::Any;
use core::cell::Cell;
use core::marker::PhantomData;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{AnyTensor, Tensor};
use crate::error::{Result, error};

/// One result of a node.
#[derive(Clone)]
pub(crate) struct History {
    pub(crate) node: Arc<Node>,
    /// Among the node's float results.
    pub(crate) result: usize,
}

/// A marked tensor, whose origin is its [`Gradient`], or else a recorded call.
pub(crate) struct Node<Origin: ?Sized = dyn Any + Send + Sync + UnwindSafe + RefUnwindSafe> {
    /// Higher than that of each node it was computed from, and unique.
    pub(crate) order: u64,
    origin: Origin,
}

/// The sum so far.
type Gradient = Mutex<Option<AnyTensor>>;

impl Node {
    pub(crate) fn new(origin: impl Any + Send + Sync + UnwindSafe + RefUnwindSafe) -> Arc<Node> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Node { order: NEXT.fetch_add(1, Relaxed), origin })
    }

    pub(crate) fn origin<T: Any>(&self) -> Option<&T> {
        (&self.origin as &dyn Any).downcast_ref()
    }

    pub(crate) fn origin_mut<T: Any>(&mut self) -> Option<&mut T> {
        (&mut self.origin as &mut dyn Any).downcast_mut()
    }
}

impl History {
    fn leaf() -> History {
        History { node: Node::new(Gradient::new(None)), result: 0 }
    }

    pub(crate) fn is_leaf(&self) -> bool {
        self.node.origin::<Gradient>().is_some()
    }

    pub(crate) fn gradient(&self) -> Option<MutexGuard<'_, Option<AnyTensor>>> {
        Some(self.node.origin::<Gradient>()?.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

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
    /// Rejects a change in place that a recording would miss.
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
