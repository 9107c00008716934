//! A tensor's copy on a device, and which of the two is newer.

use core::slice;
use core::sync::atomic::{AtomicU8, Ordering};
use std::sync::Mutex;

use tensor_abi::DType;

use super::{Device, Memory, lock};
use crate::error::Result;

/// The device's copy, if there is one, is out of date.
const HOST: u8 = 0;
const BOTH: u8 = 1;
/// The host's bytes are out of date. This begins only while one owner has them, so nobody is still reading them.
const DEVICE: u8 = 2;

struct Replica {
    device: Device,
    memory: Memory,
    capacity: usize,
    /// What it holds.
    dtype: DType,
    bytes: usize,
}

/// Part of each heap buffer. The device's memory is kept for as long as the host's.
#[derive(Default)]
pub(crate) struct Mirror {
    newest: AtomicU8,
    replica: Mutex<Option<std::boxed::Box<Replica>>>,
}

impl Mirror {
    /// Says that the device's copy no longer matters.
    #[inline]
    pub(crate) fn outdate(&self) {
        self.newest.store(HOST, Ordering::Release);
    }

    /// # Safety
    ///
    /// `host` is the start of this mirror's buffer, which has at least `bytes` bytes.
    #[inline]
    pub(crate) unsafe fn resident(&self, host: *mut u8, dtype: DType, bytes: usize) -> Resident<'_> {
        Resident { mirror: self, host, dtype, bytes }
    }
}

/// A tensor that can stay on a device.
#[derive(Clone, Copy)]
pub(crate) struct Resident<'a> {
    mirror: &'a Mirror,
    host: *mut u8,
    dtype: DType,
    bytes: usize,
}

impl Resident<'_> {
    /// Where the host's bytes are, which may be out of date.
    pub(crate) fn host(self) -> *mut u8 {
        self.host
    }

    /// Brings the host's bytes up to date.
    #[inline]
    pub(crate) fn fetch(self) -> Result<()> {
        if self.mirror.newest.load(Ordering::Acquire) != DEVICE {
            return Ok(());
        }
        self.fetch_from(lock(&self.mirror.replica).as_deref())
    }

    #[cold]
    fn fetch_from(self, replica: Option<&Replica>) -> Result<()> {
        if let (Some(replica), DEVICE) = (replica, self.mirror.newest.load(Ordering::Acquire)) {
            // SAFETY: the buffer has held this many bytes, and whoever wants to read them waits for the lock.
            let bytes = unsafe { slice::from_raw_parts_mut(self.host, replica.bytes) };
            replica.device.read(&replica.memory, 0, replica.dtype, bytes)?;
            self.mirror.newest.store(BOTH, Ordering::Release);
        }
        Ok(())
    }

    /// Readies the host's bytes for writing.
    #[inline]
    pub(crate) fn reclaim(self) -> Result<()> {
        self.fetch().map(|()| self.mirror.outdate())
    }

    /// Its memory on `device`, which holds its elements if `filled`. Otherwise they are about to be overwritten.
    pub(super) fn on(self, device: &Device, filled: bool) -> Result<Memory> {
        let Resident { mirror, host, dtype, bytes } = self;
        let mut slot = lock(&mirror.replica);
        let same = |replica: &Replica| replica.device == *device && (replica.dtype, replica.bytes) == (dtype, bytes);
        if !filled || !slot.as_deref().is_some_and(same) {
            if filled {
                self.fetch_from(slot.as_deref())?;
            }
            mirror.outdate();
        }
        let kept = slot.take().filter(|replica| replica.device == *device && replica.capacity >= bytes);
        let replica = slot.insert(match kept {
            Some(replica) => replica,
            None => Replica { device: device.clone(), memory: device.allocate(bytes)?, capacity: bytes, dtype, bytes }
                .into(),
        });
        (replica.dtype, replica.bytes) = (dtype, bytes);
        if filled && mirror.newest.load(Ordering::Acquire) == HOST {
            // SAFETY: the promise of `Mirror::resident`.
            device.write(&replica.memory, unsafe { slice::from_raw_parts(host, bytes) })?;
            mirror.newest.store(BOTH, Ordering::Release);
        }
        Ok(replica.memory.clone())
    }

    /// Says that the memory from [`Resident::on`] is being written. The caller must be the tensor's only owner.
    pub(super) fn written(self) {
        self.mirror.newest.store(DEVICE, Ordering::Release);
    }
}
