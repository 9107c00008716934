//! A Cortex-M, which talks to its debugger or emulator by semihosting.

pub use cortex_m_rt::entry as reset;
use cortex_m_rt::{STACK_PAINT_VALUE, exception};
use cortex_m_semihosting::{debug, hio};

/// Makes a `fn() -> bool` the program.
#[macro_export]
macro_rules! entry {
    ($program:path) => {
        #[$crate::reset]
        fn main() -> ! {
            $crate::finish($program())
        }
    };
}

pub fn print(text: &str) {
    let _ = hio::hstdout().and_then(|mut out| out.write_all(text.as_bytes()));
}

/// Says how deep the stack went, and stops.
pub fn finish(succeeded: bool) -> ! {
    unsafe extern "C" {
        static _stack_end: u32;
        static _stack_start: u32;
    }
    let mut deepest = &raw const _stack_end;
    // SAFETY: the walk starts at the stack's far end, and meets this function's own frame before it could leave it.
    while unsafe { deepest.read_volatile() } == STACK_PAINT_VALUE {
        deepest = deepest.wrapping_add(1);
    }
    for text in
        ["bytes of stack: ", itoa::Buffer::new().format((&raw const _stack_start).addr() - deepest.addr()), "\n"]
    {
        print(text);
    }
    stop(succeeded)
}

fn stop(succeeded: bool) -> ! {
    loop {
        debug::exit(if succeeded { debug::EXIT_SUCCESS } else { debug::EXIT_FAILURE });
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    print("panic\n");
    stop(false)
}

#[exception]
unsafe fn HardFault(_: &cortex_m_rt::ExceptionFrame) -> ! {
    print("hard fault\n");
    stop(false)
}
