//! Data-parallel training over MPI.

use core::fmt;
use core::hash::{Hash, Hasher};
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Range;
use std::hash::DefaultHasher;
use std::vec::Vec;

use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use crate::error::{Result, error};
use crate::tensor::AnyTensor;
use crate::tree::Leaves;

/// The most elements in one message, since MPI counts them in an `i32`.
const MESSAGE: usize = 1 << 28;

/// This process among those that `mpirun` started. Each must make the same calls in the same order.
///
/// A process that ends without [`Cluster::finish`] counts as failed, and `mpirun` stops the others.
///
/// ```no_run
/// # use tensor_runtime::{Cluster, Tensor};
/// # let (mut model, mut grads) = (Tensor::<f32>::ones([3]), Tensor::<f32>::ones([3]));
/// let mut cluster = Cluster::join()?;
/// cluster.broadcast(&mut model)?;
/// let my_rows = cluster.shard(64)?;
/// // Compute `grads` from those rows of the batch.
/// cluster.average(&mut grads)?;
/// cluster.finish();
/// # Ok::<(), tensor_runtime::Error>(())
/// ```
pub struct Cluster {
    /// Dropping it waits for every other process, which after an error here would be for ever.
    universe: ManuallyDrop<Universe>,
    world: SimpleCommunicator,
    sent: Vec<f32>,
    received: Vec<f32>,
    /// Only the thread that joined may call MPI.
    thread: PhantomData<*const ()>,
}

impl Cluster {
    /// Starts MPI, which a process can do once. Without `mpirun` the cluster is this process alone.
    pub fn join() -> Result<Cluster> {
        let Some((universe, _)) = mpi::initialize_with_threading(mpi::Threading::Funneled) else {
            return Err(error!(Backend, "MPI has already been started in this process"));
        };
        let (world, universe) = (universe.world(), ManuallyDrop::new(universe));
        Ok(Cluster { universe, world, sent: Vec::new(), received: Vec::new(), thread: PhantomData })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.world.rank() as usize
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.world.size() as usize
    }

    /// This process's share of a batch. The shares must be equal, or the mean of their means is not the batch's mean.
    pub fn shard(&self, batch: usize) -> Result<Range<usize>> {
        let (rank, size) = (self.rank(), self.size());
        if !batch.is_multiple_of(size) {
            return Err(error!(Shape, "a batch of {batch} cannot be shared equally among {size} processes"));
        }
        Ok(batch / size * rank..batch / size * (rank + 1))
    }

    /// Gives every process the values that process 0 has in a tree. Their shapes must already be equal.
    pub fn broadcast(&mut self, tree: &mut impl Leaves) -> Result<()> {
        let leaves = self.agreed_leaves(tree)?;
        for leaf in leaves {
            let length = leaf.as_bytes().len();
            // SAFETY: the leaf has this many bytes, and they are replaced by those of a leaf of the same type.
            let bytes = unsafe { core::slice::from_raw_parts_mut(leaf.pointer_mut()?, length) };
            bytes.chunks_mut(MESSAGE).for_each(|part| self.world.process_at_rank(0).broadcast_into(part));
        }
        Ok(())
    }

    /// Replaces each leaf of a tree of `f32`, such as a `Grad`, by its mean over the processes, in one all-reduce.
    pub fn average(&mut self, tree: &mut impl Leaves) -> Result<()> {
        let leaves = self.agreed_leaves(tree)?.into_iter().map(AnyTensor::elements_mut);
        let leaves: Vec<&mut [f32]> = leaves.collect::<Result<_>>()?;
        self.sent.clear();
        leaves.iter().for_each(|leaf| self.sent.extend_from_slice(leaf));
        self.received.resize(self.sent.len(), 0.0);
        for (sent, received) in self.sent.chunks(MESSAGE).zip(self.received.chunks_mut(MESSAGE)) {
            self.world.all_reduce_into(sent, received, SystemOperation::sum());
        }
        let (size, mut sums) = (self.size() as f32, &self.received[..]);
        for leaf in leaves {
            leaf.iter_mut().zip(sums).for_each(|(mean, sum)| *mean = sum / size);
            sums = &sums[leaf.len()..];
        }
        Ok(())
    }

    /// Waits for the other processes, and ends MPI.
    pub fn finish(self) {
        drop(self.world);
        drop(ManuallyDrop::into_inner(self.universe));
    }

    /// The leaves, if their types and shapes are the same in every process. If not, every process gets the error.
    fn agreed_leaves<'a>(&self, tree: &'a mut impl Leaves) -> Result<Vec<&'a mut AnyTensor>> {
        let (mut leaves, mut hasher) = (Vec::new(), DefaultHasher::new());
        tree.visit_mut(&mut |leaf| leaves.push(leaf));
        leaves.iter().for_each(|leaf| (leaf.dtype(), leaf.shape()).hash(&mut hasher));
        let mine = (hasher.finish() >> 1) as i64;
        let mut extremes = [0i64; 2];
        self.world.all_reduce_into(&[mine, -mine], &mut extremes, SystemOperation::max());
        if extremes[0] != -extremes[1] {
            return Err(error!(Shape, "the processes hold tensors of different types or shapes"));
        }
        Ok(leaves)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}
