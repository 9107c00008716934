//! What compiled programs run on. The core needs neither `std` nor an allocator.
#![no_std]

#[cfg(any(feature = "std", test))]
extern crate std;
