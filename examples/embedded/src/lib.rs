//! Starts a program and shows its text: on a Cortex-M under a debugger or QEMU, in WebAssembly, or on a system.
#![cfg_attr(any(target_os = "none", target_os = "unknown"), no_std)]

#[cfg_attr(target_os = "none", path = "cortex_m.rs")]
#[cfg_attr(target_os = "unknown", path = "wasm.rs")]
mod platform;

pub use platform::*;

/// The bytes of a file that the build script wrote.
#[macro_export]
macro_rules! built {
    ($name:literal) => {
        *include_bytes!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

/// Shows whether something holds, and passes that on.
pub fn report(claim: &str, holds: bool) -> bool {
    for text in [claim, if holds { ": yes\n" } else { ": NO\n" }] {
        print(text);
    }
    holds
}

/// Whether the numbers agree but for rounding.
pub fn agree(ours: &[f32], theirs: &[f32]) -> bool {
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| (ours - theirs).abs() < 1e-5)
}
