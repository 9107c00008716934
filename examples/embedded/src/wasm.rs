//! WebAssembly, started by `run.mjs`.

/// Makes a `fn() -> bool` the program.
#[macro_export]
macro_rules! entry {
    ($program:path) => {
        #[unsafe(no_mangle)]
        extern "C" fn succeeds() -> bool {
            $program()
        }
    };
}

pub fn print(text: &str) {
    #[link(wasm_import_module = "host")]
    unsafe extern "C" {
        safe fn print(start: *const u8, length: usize);
    }
    print(text.as_ptr(), text.len());
}

#[panic_handler]
fn trap(_: &core::panic::PanicInfo) -> ! {
    core::arch::wasm32::unreachable()
}
