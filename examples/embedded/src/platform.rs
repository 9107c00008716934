//! A target with an operating system. Only this file uses `std`.

/// Makes a `fn() -> bool` the program.
#[macro_export]
macro_rules! entry {
    ($program:path) => {
        fn main() -> std::process::ExitCode {
            u8::from(!$program()).into()
        }
    };
}

pub fn print(text: &str) {
    print!("{text}");
}
