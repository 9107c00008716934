//! The devices of the built-in backends.

use std::string::String;
use std::sync::Mutex;
use std::vec::Vec;

use super::{Device, lock};
use crate::backends::Backend;
use crate::error::{Result, error};

/// The names of a backend's devices, best first, and what opens one of them.
pub(super) type Listing = (Vec<String>, std::boxed::Box<dyn FnOnce(usize) -> Result<Device, String>>);

fn listing(backend: Backend) -> Result<Listing> {
    let found: Result<Listing, String> = match backend {
        #[cfg(feature = "wgpu")]
        Backend::Wgpu => Ok(super::adapter::listing()),
        #[cfg(feature = "cuda")]
        Backend::Cuda => super::vendor::listing(&super::vendor::CUDA),
        #[cfg(feature = "hip")]
        Backend::Hip => super::vendor::listing(&super::vendor::HIP),
        Backend::Eager | Backend::Aot | Backend::Jit => Err("it runs on the CPU".into()),
        #[cfg(not(all(feature = "wgpu", feature = "cuda", feature = "hip")))]
        _ => return Err(backend.disabled()),
    };
    let found =
        found.and_then(|listing| if listing.0.is_empty() { Err("its drivers found none".into()) } else { Ok(listing) });
    found.map_err(|cause| error!(Backend, "the backend `{backend}` has no device: {cause}"))
}

impl Device {
    /// The names of a GPU backend's devices, best first; or why it has none.
    pub fn list(backend: Backend) -> Result<Vec<String>> {
        Ok(listing(backend)?.0)
    }

    /// The device that executors with this backend use: the first, or the one that `TENSOR_DEVICE` numbers. It is
    /// opened once.
    pub fn open(backend: Backend) -> Result<Device> {
        static OPEN: Mutex<Vec<(Backend, Device)>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some((_, device)) = open.iter().find(|(known, _)| *known == backend) {
            return Ok(device.clone());
        }
        let chosen = std::env::var_os("TENSOR_DEVICE").filter(|chosen| !chosen.is_empty()).unwrap_or("0".into());
        let number =
            chosen.to_string_lossy().parse().map_err(|_| error!(Backend, "TENSOR_DEVICE={chosen:?} is no number"));
        Device::open_new(backend, number?).inspect(|device| open.push((backend, device.clone())))
    }

    /// Opens a device by its place in [`Device::list`]. It shares no code or tensors with any that is already open.
    pub fn open_new(backend: Backend, number: usize) -> Result<Device> {
        let (names, open) = listing(backend)?;
        let Some(name) = names.get(number) else {
            return Err(error!(Backend, "the backend `{backend}` has no device {number}; it has {names:?}"));
        };
        open(number).map_err(|cause| error!(Backend, "cannot open `{name}`: {cause}"))
    }
}
