//! How a tensor was computed.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::boxed::Box;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::vec::Vec;

use super::Pullback;
use crate::tensor::AnyTensor;

/// One result of a node.
#[derive(Clone)]
pub(crate) struct History {
    pub(super) node: Arc<Node>,
    /// Among the node's float results.
    pub(super) result: usize,
}

pub(super) struct Node {
    /// Higher than that of each node it was computed from, and unique.
    pub(super) order: u64,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// A marked tensor, with its gradient so far.
    Leaf(Mutex<Option<AnyTensor>>),
    Step(Step),
}

/// A recorded call.
pub(super) struct Step {
    pub(super) pullback: Arc<Pullback>,
    /// The inputs that the pullback reads, as they were and without their histories.
    pub(super) saved: Box<[AnyTensor]>,
    pub(super) sizes: Box<[usize]>,
    /// Where each of the pullback's results goes.
    pub(super) sources: Vec<History>,
}

impl Node {
    pub(super) fn new(kind: Kind) -> Arc<Node> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Node { order: NEXT.fetch_add(1, Relaxed), kind })
    }
}

impl History {
    pub(super) fn leaf() -> History {
        History { node: Node::new(Kind::Leaf(Mutex::new(None))), result: 0 }
    }

    pub(crate) fn is_leaf(&self) -> bool {
        matches!(self.node.kind, Kind::Leaf(_))
    }

    pub(super) fn gradient(&self) -> Option<MutexGuard<'_, Option<AnyTensor>>> {
        match &self.node.kind {
            Kind::Leaf(gradient) => Some(gradient.lock().unwrap_or_else(PoisonError::into_inner)),
            Kind::Step(_) => None,
        }
    }
}

/// A loop, since a long recording would overflow the stack if each step dropped the one before it.
impl Drop for Step {
    fn drop(&mut self) {
        while let Some(source) = self.sources.pop() {
            if let Some(Node { kind: Kind::Step(mut step), .. }) = Arc::into_inner(source.node) {
                self.sources.append(&mut step.sources);
            }
        }
    }
}
